"""Public models, by their names on the hub, against sentence-transformers and transformers."""

import numpy as np
import pytest
import serrate
from stock_models import assert_close, cosines

pytestmark = pytest.mark.frameworks

TEXTS = [
    "The cat sat on the mat.",
    "",
    "  spaces around  ",
    "今日は天気がいいですね。",
    "Съешь же ещё этих мягких французских булок",
    "¿Dónde está la biblioteca? 🙂 مرحبا بالعالم",
    " ".join(f"Sentence number {number} makes this text long." for number in range(70)),
]


@pytest.mark.parametrize(
    ("name", "max_tokens"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256),
        ("sentence-transformers/all-mpnet-base-v2", 384),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
        ("answerdotai/ModernBERT-base", 8192),
    ],
)
def test_vectors(name, max_tokens):
    import torch
    from sentence_transformers import SentenceTransformer

    wanted = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32}).encode(TEXTS, batch_size=1)
    model = serrate.TextModel.load(name, "cpu")
    assert (model.max_tokens, model.dtype) == (max_tokens, "float32")
    np.testing.assert_allclose(model.embed(TEXTS), wanted, rtol=0, atol=1e-4)
    # On a GPU if there is one.
    assert cosines(serrate.TextModel.load(name, dtype="float16").embed(TEXTS), wanted).min() > 0.9999


@pytest.mark.parametrize(
    ("name", "items", "labels"),
    [
        ("cross-encoder/ms-marco-MiniLM-L6-v2", [("where did the cat sit?", text) for text in TEXTS], ("LABEL_0",)),
        # It has a vocab.txt, and no tokenizer.json.
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS, ("NEGATIVE", "POSITIVE")),
    ],
)
def test_classifiers(name, items, labels):
    import transformers

    stock = transformers.AutoModelForSequenceClassification.from_pretrained(name).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    wanted = np.vstack([stock(**tokenizer([item], truncation=True, return_tensors="pt")).logits for item in items])
    model = serrate.TextModel.load(name, "cpu")
    assert model.labels == labels
    assert_close(model.score(items), wanted, 2e-5)


def test_a_folder_with_only_an_onnx_file():
    wanted = serrate.TextModel.load("sentence-transformers/all-MiniLM-L6-v2", "cpu").embed_tokens(TEXTS[:-1])
    assert_close(
        serrate.TextModel.load("Xenova/all-MiniLM-L6-v2", "cpu").embed_tokens(TEXTS[:-1]).values, wanted.values
    )


@pytest.mark.parametrize("option", ["int8_linears", "fp8_linears"])
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "all-mpnet-base-v2"])
def test_eight_bits_keep_each_vector(name, option):
    """The shortest texts lose the most, for their mean has few tokens."""
    texts = [*TEXTS, "a", "?", "ok.", "42", "dog food", "who won"]
    wanted = serrate.TextModel.load(f"sentence-transformers/{name}", "cpu").embed(texts)
    model = serrate.TextModel.load(f"sentence-transformers/{name}", **{option: True})
    # On a GPU, the copies take the batch to the size of the chained products.
    for copies in (1, 30) if serrate.devices()[1:] else (1,):
        found = cosines(model.embed(texts * copies), np.tile(wanted, (copies, 1)))
        assert 0.995 <= found.min() < 0.99999
