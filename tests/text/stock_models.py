"""Folders that transformers saves, of tiny models with random weights, and what it computes with them."""

import json
import string

import numpy as np

SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
VOCABULARY = [*SPECIAL, *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase), ".", ":"]
TEXTS = [
    "the cat sat",
    "",
    "a",
    "pack my box with five dozen jugs. " * 4,
    "a literal [PAD] is a token too [PAD]",
    "unknown 字 and MORE",
]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))

_SIZES = {"hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": 3, "intermediate_size": 80}
_DECODER = {**_SIZES, "num_key_value_heads": 1}
_QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
_GEMMA = {**_DECODER, "head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 8, "sliding_window_pattern": 2}
_LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
# Each name starts with its model_type.
FAMILIES = {
    "bert": _SIZES,
    "bert, one type": {**_SIZES, "type_vocab_size": 1, "hidden_act": "gelu_new"},
    "bloom": {"hidden_size": 48, "n_head": 6, "n_layer": 3},
    "camembert": _SIZES,
    "distilbert": {"dim": 48, "n_heads": 3, "n_layers": 3, "hidden_dim": 80},
    "gemma3_text": _GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gemma3_text, both ways": _GEMMA | {"use_bidirectional_attention": True},
    "llama": _DECODER,
    "llama, scaled": _DECODER
    | {"rope_scaling": {"rope_type": "llama3", **_LLAMA_3}, "attention_bias": True, "mlp_bias": True},
    "llama, both ways": _DECODER | {"is_causal": False},
    "mistral": _DECODER | {"sliding_window": 9},
    "modernbert": _SIZES | {"local_attention": 8, "global_attn_every_n_layers": 2},
    "modernbert, biases": _SIZES
    | dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
    | {"classifier_pooling": "mean"},
    "mpnet": _SIZES,
    "nomic_bert": _SIZES,
    "qwen2": _DECODER | _QWEN_WINDOW,
    "qwen3": _DECODER | {"head_dim": 32},
    "roberta": _SIZES | {"type_vocab_size": 1},
    "xlm-roberta": _SIZES,
}


def save_tokenizer(folder, *, has_types=False):
    import tokenizers
    import transformers

    ids = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair=f"[CLS] $A [SEP] $B:{has_types:d} [SEP]:{has_types:d}",
        special_tokens=[("[CLS]", 0), ("[SEP]", 2)],
    )
    names = ["input_ids", "attention_mask", *["token_type_ids"] * has_types]
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", sep_token="[SEP]", model_input_names=names
    )
    wrapped.save_pretrained(folder)
    return wrapped


def save_model(folder, family, head="", settings=None, dtype="float32", **saving):
    """The model, as transformers reads it back in float32, and its tokenizer."""
    import torch
    import transformers

    special = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0) | {"pad_token_id": 1}
    configuration = transformers.AutoConfig.for_model(
        family.partition(",")[0], vocab_size=len(VOCABULARY), num_labels=3, **special, **(settings or FAMILIES[family])
    )
    kind = getattr(transformers, f"AutoModel{head}")
    torch.manual_seed(0)
    model = kind.from_config(configuration)
    with torch.no_grad():
        # As they are made, biases are zeros, scales are ones, and attention is nearly even.
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.15
    model.to(getattr(torch, dtype)).save_pretrained(folder, **saving)
    tokenizer = save_tokenizer(folder, has_types=family in ("bert", "nomic_bert"))
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval(), tokenizer


def each_alone(model, tokenizer, items, output):
    """An output's rows for each text or pair, end to end."""
    import torch

    with torch.no_grad():
        batches = (tokenizer([item], return_tensors="pt") for item in items)
        return np.vstack([model(**batch)[output][0].numpy() for batch in batches])


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def assert_close(found, wanted, tolerance=1e-4):
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * max(1, np.abs(wanted).max(initial=0)))


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
