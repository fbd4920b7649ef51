"""A real model, with serrate doing its attention."""

import runpy
import sys
from pathlib import Path

import attention_reference as reference
import ml_dtypes
import numpy as np
import pytest
import serrate

pytestmark = pytest.mark.frameworks

EXAMPLE = Path(__file__).parents[3] / "examples/python/minilm.py"


@pytest.fixture(scope="module")
def example():
    pytest.importorskip("transformers")
    return runpy.run_path(str(EXAMPLE))


def texts(example):
    """The example's sentences, and two passages that need more than one tile of keys."""
    sentences = example["SENTENCES"]
    return [*sentences, " ".join(sentences + sentences[:4]), " ".join(sentences[::-1] * 3)]


@pytest.fixture(scope="module")
def activations(example):
    """Offsets, and each layer's q, k and v."""
    tokenizer = example["AutoTokenizer"].from_pretrained(example["MODEL"])
    model = example["AutoModel"].from_pretrained(example["MODEL"]).requires_grad_(False)
    outputs = []
    for name, module in model.named_modules():
        if name.endswith(("query", "key", "value")):
            module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output.numpy()))
    token_ids = tokenizer(texts(example), truncation=True, max_length=example["MAX_TOKENS"])["input_ids"]
    example["embed_packed"](model, token_ids)
    offsets = reference.offsets_of(map(len, token_ids))
    return offsets, np.reshape(outputs, (-1, 3, offsets[-1], model.config.num_attention_heads, 32))


def test_the_example_matches_the_stock_model(example, tmp_path, monkeypatch, capsys):
    text = tmp_path / "sentences.txt"
    text.write_text("\r\n\r\n".join(texts(example)[:7] + texts(example)[8:]), encoding="utf-8-sig")
    monkeypatch.setattr(sys, "argv", ["minilm.py", str(text)])
    example["main"]()
    output = capsys.readouterr().out
    assert "nearest to 'How do I keep bread fresh?': 'A loaf stays soft" in output
    assert float(output.split()[-1]) < 1e-5


def plain_attention(q, k, v):
    """One sequence, with the scores, weights and result each rounded to the inputs' type."""

    def rounded(array):
        return array.astype(q.dtype).astype(np.float32)

    scores = rounded(np.einsum("ihd,jhd->hij", rounded(q), rounded(k)) * q.shape[2] ** -0.5)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return rounded(np.einsum("hij,jhd->ihd", rounded(weights / weights.sum(2, keepdims=True)), rounded(v)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_real_activations_in_16_bits(backend, activations, dtype):
    offsets, layers = activations
    assert max(np.diff(offsets)) > 128
    for qkv in layers.astype(dtype):
        wanted, _ = reference.packed(*qkv, offsets)
        plain = np.concatenate([plain_attention(*sequence) for sequence in np.split(qkv, offsets[1:-1], axis=1)])
        found = backend.run(serrate.attention, *qkv, offsets).astype(np.float64)
        assert np.abs(found - wanted).max() <= 2 * np.abs(plain - wanted).max()
