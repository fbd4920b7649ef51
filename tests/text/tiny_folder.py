"""A tiny sentence-transformers folder with random weights: BERT, then pooling, Dense and Normalize.

A folder is a dictionary of files by their paths, so that a test can change it before it is written. A file is bytes,
a dictionary of arrays if its name ends in .safetensors, or else JSON.
"""

import json
import string
from pathlib import Path

import numpy as np

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "é", *string.ascii_lowercase, *string.digits]
MAX_TOKENS = 24
DIMENSIONS = 6
PROMPTS = {"query": "q "}
INDEX = "model.safetensors.index.json"
SHARDS = ["model-1.safetensors", "model-2.safetensors"]


def random_weights(shapes, biases=True):
    """A weight for each module, and a bias for each that is no table."""
    generator, weights = np.random.default_rng(0), {}
    for module, shape in shapes.items():
        weights[f"{module}.weight"] = generator.normal(len(shape) == 1, 0.4, shape).astype(np.float32)
        if biases and not module.endswith("_embeddings"):
            weights[f"{module}.bias"] = generator.normal(0, 0.1, shape[0]).astype(np.float32)
    return weights


def bert_weights(width):
    square, row = (width, width), (width,)
    layer = {f"attention.{name}": square for name in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"attention.output.LayerNorm": row, "output.LayerNorm": row}
    layer |= {"intermediate.dense": (2 * width, width), "output.dense": (width, 2 * width)}
    tables = {"word": len(TOKENS), "position": MAX_TOKENS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings": (rows, width) for name, rows in tables.items()}
    shapes["embeddings.LayerNorm"] = row
    return random_weights(shapes | {f"encoder.layer.0.{name}": shape for name, shape in layer.items()})


def tokenizer():
    """It keeps every character, so that a stray one changes a vector."""
    ids = {token: number for number, token in enumerate(TOKENS)}
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "", "max_input_chars_per_word": 100, "vocab": ids}
    return {
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "Removed", "invert": False},
        "model": {"type": "WordPiece", **model},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    }


def files(width=16, sharded=False):
    stages = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    folder = {
        "config.json": {
            "model_type": "bert",
            "vocab_size": len(TOKENS),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "max_position_embeddings": MAX_TOKENS,
        },
        "tokenizer.json": tokenizer(),
        "modules.json": [{"type": f"sentence_transformers.models.{kind}", "path": at} for kind, at in stages.items()],
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
        "config_sentence_transformers.json": {"prompts": dict(PROMPTS)},
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "2_Dense/config.json": {"in_features": width, "out_features": DIMENSIONS},
        "2_Dense/model.safetensors": random_weights({"linear": (DIMENSIONS, width)}),
    }
    weights = bert_weights(width)
    if not sharded:
        return folder | {"model.safetensors": weights}
    places = {name: SHARDS[number % 2] for number, name in enumerate(weights)}
    shards = {shard: {name: weights[name] for name in weights if places[name] == shard} for shard in SHARDS}
    return folder | shards | {INDEX: {"weight_map": places}}


def header_and_data(arrays):
    header, data = {}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": list(array.shape), "data_offsets": offsets}
        data += array.tobytes()
    return header, data


def safetensors(header, data):
    text = encoded("", header)
    return len(text).to_bytes(8, "little") + text + data


def encoded(name, content):
    if isinstance(content, bytes):
        return content
    if name.endswith(".safetensors"):
        return safetensors(*header_and_data(content))
    return json.dumps(content, separators=(",", ":")).encode()


def write(path, folder=None):
    """Writes these files, or else the usual ones, and returns the path."""
    for name, content in (files() if folder is None else folder).items():
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(path, name).write_bytes(encoded(name, content))
    return path
