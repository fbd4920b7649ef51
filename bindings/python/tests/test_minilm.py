"""Attention on a real model's activations."""

import attention_reference as reference
import ml_dtypes
import numpy as np
import pytest
import serrate

pytestmark = pytest.mark.frameworks

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I keep bread fresh?",
    "A loaf stays soft for days if it is wrapped in cloth and kept out of the refrigerator.",
    "The ferry to the island was cancelled because of high winds.",
    "No boats sailed during the storm.",
    "Thanks!",
    "Padding a batch to its longest sentence wastes most of the work when one sentence is much longer than the others, "
    "as this one is, because every short sentence is then filled up with tokens whose results are thrown away.",
    "Packing the tokens end to end avoids that waste.",
]
# The last two need more than one tile of keys.
TEXTS = [*SENTENCES, " ".join(SENTENCES + SENTENCES[:4]), " ".join(SENTENCES[::-1] * 3)]


@pytest.fixture(scope="module")
def activations():
    """Offsets, and each layer's q, k and v."""
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL).requires_grad_(False)
    inputs = tokenizer(TEXTS, truncation=True, max_length=256, padding=True, return_tensors="pt")
    is_real, outputs = inputs["attention_mask"].bool(), []
    for name, module in model.named_modules():
        if name.endswith(("query", "key", "value")):
            module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[is_real].numpy()))
    model(**inputs)
    offsets = reference.offsets_of(is_real.sum(1).tolist())
    return offsets, np.reshape(outputs, (-1, 3, offsets[-1], model.config.num_attention_heads, 32))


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
