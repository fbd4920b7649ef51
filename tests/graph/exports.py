"""Fresh ONNX exports of small transformers with random weights."""

import warnings

LAYERS = 2
VOCABULARY = 100
PAD_ID = 1
_ENCODER = {"hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": LAYERS, "intermediate_size": 80}
_DECODER = {**_ENCODER, "num_key_value_heads": 1, "head_dim": 16, "use_cache": False}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"]}
_MARKS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
_DEBERTA_V3 = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
CONFIGURATIONS = {
    "bert": _ENCODER,
    "distilbert": {"dim": 48, "n_heads": 3, "n_layers": LAYERS, "hidden_dim": 80},
    "roberta": _ENCODER,
    "mpnet": _ENCODER,
    "gpt2": {"n_embd": 48, "n_head": 3, "n_layer": LAYERS, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0},
    "llama": {**_ENCODER, "num_key_value_heads": 1, "use_cache": False},
    "t5": {"d_model": 48, "num_heads": 3, "d_kv": 16, "num_layers": LAYERS, "d_ff": 80, "use_cache": False},
    "modernbert": {**_ENCODER, **_WINDOWS, **_MARKS, "local_attention": 8, "max_position_embeddings": 8192},
    "gemma3_text": {**_DECODER, **_WINDOWS, "sliding_window": 4, "query_pre_attn_scalar": 16},
    "qwen3": _DECODER,
    "bloom": {"hidden_size": 48, "n_head": 3, "n_layer": LAYERS, "use_cache": False},
    "xlm": {"emb_dim": 48, "n_heads": 3, "n_layers": LAYERS},
    # Its own norm does not normalise, so the noise on its weights would make it diverge.
    "mobilebert": {**_ENCODER, "embedding_size": 16, "intra_bottleneck_size": 24, "normalization_type": "layer_norm"},
    "deberta-v2": {**_ENCODER, **_DEBERTA_V3, "position_buckets": 16, "max_position_embeddings": 128},
}


def _stock_model(family, attention, head):
    import transformers

    configuration = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, pad_token_id=PAD_ID, **CONFIGURATIONS[family]
    )
    kind = transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel
    if head == "classifier":
        kind = transformers.AutoModelForSequenceClassification
    return kind.from_config(configuration, attn_implementation=attention)


def _torch_model(attention):
    """PyTorch's own MultiheadAttention, without biases. It is eager when asked for its weights."""
    import torch

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = torch.nn.Embedding(VOCABULARY, 48)
            self.layers = torch.nn.ModuleList(torch.nn.MultiheadAttention(48, 3, bias=False) for _ in range(LAYERS))

        def forward(self, input_ids, attention_mask):
            x = self.embedding(input_ids).transpose(0, 1)
            for layer in self.layers:
                y = torch.nn.functional.layer_norm(x, [48])
                x = x + layer(y, y, y, key_padding_mask=attention_mask == 0, need_weights=attention == "eager")[0]
            return (x.transpose(0, 1),)

    return Encoder()


def export(path, family, attention, exporter, opset=None, head=None):
    """`attention` is eager or sdpa; `exporter` is torchscript or dynamo.

    The output is the last hidden state, unless `head` is "mean" or "classifier". With "unmasked" there is no mask,
    and with "float16" the whole file is of that type.
    """
    import torch

    torch.manual_seed(0)
    model = _torch_model(attention) if family == "torch" else _stock_model(family, attention, head)
    model.requires_grad_(False)
    # The stock initialisation has zero biases, unit scales and almost uniform attention, which would hide faults.
    for parameter in model.parameters():
        parameter += 0.15 * torch.randn_like(parameter)
    if head == "float16":
        model.half()
    return export_module(path, model, exporter, opset, head)


def export_module(path, model, exporter="torchscript", opset=None, head=None):
    """Exports the first output of a module that takes ids and a mask."""
    import torch

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask=None):
            output = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
            if head != "mean":
                return output
            weights = attention_mask.unsqueeze(-1).expand(output.size()).float()
            return torch.nn.functional.normalize((output * weights).sum(1) / weights.sum(1).clamp(min=1e-9))

    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    inputs = {"input_ids": torch.randint(2, VOCABULARY, (2, 7)), "attention_mask": mask}
    if head == "unmasked":
        del inputs["attention_mask"]
    axes = {0: "batch", 1: "sequence"}
    output = {"mean": "embedding", "classifier": "logits"}.get(head, "last_hidden_state")
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": dict.fromkeys(inputs, axes), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)}
        options["dynamic_axes"][output] = axes if output == "last_hidden_state" else {0: "batch"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Whole().eval().requires_grad_(False),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=[output],
            opset_version=opset,
            **options,
        )
    return path
