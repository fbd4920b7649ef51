"""Exports of small models that end in a pooling, in the spellings that people use."""

import warnings

import exports

NAMES = ["splade", "colbert", "qwen3_classifier", "qwen3_last", "sentence_transformers"]
DECODER = {**exports.CONFIGURATIONS["llama"], "head_dim": 16}


def _stock(kind, family, configuration):
    import transformers

    made = transformers.AutoConfig.for_model(
        family, vocab_size=exports.VOCABULARY, pad_token_id=exports.PAD_ID, **configuration
    )
    return getattr(transformers, kind).from_config(made)


def save_classifier(folder, family):
    """A Hugging Face folder."""
    import torch

    encoder = exports.CONFIGURATIONS["bert"]
    marks = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    windows = {"layer_types": ["sliding_attention", "full_attention"], **marks}
    configuration = {
        "modernbert": {**encoder, **windows, "local_attention": 8},
        "mpnet": encoder,
        "gemma3_text": {**DECODER, **windows, "sliding_window": 4},
        "bloom": {"hidden_size": 48, "n_head": 3, "n_layer": exports.LAYERS},
    }[family]
    torch.manual_seed(0)
    _shaken(_stock("AutoModelForSequenceClassification", family, configuration)).save_pretrained(folder)


def _shaken(model):
    """As it is made, a model's attention is almost even, which would hide faults."""
    import torch

    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.15 * torch.randn_like(parameter)
    return model


def _parts(name):
    """The network, a module that follows it, and a function of that, the network's output and the mask."""
    import torch

    bert = exports.CONFIGURATIONS["bert"]
    if name == "splade":
        return (
            _stock("AutoModelForMaskedLM", "bert", bert),
            None,
            lambda _, x, m: (x.relu().log1p() * m[..., None]).amax(1),
        )
    if name == "colbert":
        normalize = torch.nn.functional.normalize
        head = torch.nn.Linear(48, 16, bias=False)
        return _stock("AutoModel", "bert", bert), head, lambda head, x, m: normalize(head(x) * m[..., None], dim=2)
    if name == "qwen3_classifier":
        return _stock("AutoModelForSequenceClassification", "qwen3", DECODER), None, lambda _, x, m: x
    if name == "qwen3_last":
        rows = torch.arange
        both = lambda _, x, m: torch.cat([x[:, -1], x[rows(x.shape[0]), m.sum(1) - 1]], 1)  # noqa: E731
        return _stock("AutoModel", "qwen3", DECODER), None, both
    from sentence_transformers.sentence_transformer.modules import Pooling

    head = Pooling(48, ("cls", "max", "mean", "weightedmean", "lasttoken"))
    pool = lambda head, x, m: head({"token_embeddings": x, "attention_mask": m})["sentence_embedding"]  # noqa: E731
    return _stock("AutoModel", "mpnet", bert), head, pool


def export(path, name, exporter):
    import torch

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network, self.head, self.finish = _parts(name)

        def forward(self, input_ids, attention_mask):
            x = self.network(input_ids=input_ids, attention_mask=attention_mask)[0]
            return (self.finish(self.head, x, attention_mask),)

    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = _shaken(Pooled())
    return exports.export_module(path, model, exporter, head=None if name == "colbert" else "classifier")
