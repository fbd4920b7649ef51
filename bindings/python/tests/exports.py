"""Fresh ONNX exports of small transformers with random weights."""

import warnings

LAYERS = 2
VOCABULARY = 100
PAD_ID = 1
_ENCODER = {"hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": LAYERS, "intermediate_size": 80}
CONFIGURATIONS = {
    "bert": _ENCODER,
    "distilbert": {"dim": 48, "n_heads": 3, "n_layers": LAYERS, "hidden_dim": 80},
    "roberta": _ENCODER,
    "mpnet": _ENCODER,
    "gpt2": {"n_embd": 48, "n_head": 3, "n_layer": LAYERS, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0},
    "llama": {**_ENCODER, "num_key_value_heads": 1, "use_cache": False},
    "t5": {"d_model": 48, "num_heads": 3, "d_kv": 16, "num_layers": LAYERS, "d_ff": 80, "use_cache": False},
}


def export(path, family, attention, exporter, opset=None):
    """`attention` is eager or sdpa; `exporter` is torchscript or dynamo."""
    import torch
    import transformers

    class LastHiddenState(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, input_ids, attention_mask):
            return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    torch.manual_seed(0)
    configuration = transformers.AutoConfig.for_model(
        family, vocab_size=VOCABULARY, pad_token_id=PAD_ID, **CONFIGURATIONS[family]
    )
    kind = transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel
    model = LastHiddenState(kind.from_config(configuration, attn_implementation=attention)).eval().requires_grad_(False)
    # The stock initialisation has zero biases, unit scales and almost uniform attention, which would hide faults.
    for parameter in model.parameters():
        parameter += 0.15 * torch.randn_like(parameter)

    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    inputs = {"input_ids": torch.randint(2, VOCABULARY, (2, 7)), "attention_mask": mask}
    axes = {0: "batch", 1: "sequence"}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": dict.fromkeys(inputs, axes), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys([*inputs, "last_hidden_state"], axes)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["last_hidden_state"],
            opset_version=opset,
            **options,
        )
    return path
