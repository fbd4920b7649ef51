"""Public models in 16 bits: one whose positions go through a product, and one whose stream leaves float16's range."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import serrate
from exports import export_module

pytestmark = pytest.mark.frameworks


def exported(name, kind, folder):
    transformers = pytest.importorskip("transformers")
    model = getattr(transformers, kind).from_pretrained(name, dtype="float32", use_cache=False)
    return export_module(folder / "model.onnx", model), transformers.AutoTokenizer.from_pretrained(name), model


def reference(model, inputs):
    import torch

    with torch.no_grad():
        return model(**{name: torch.from_numpy(array) for name, array in inputs.items()})[0].numpy()


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    path, tokenizer, model = exported(
        "HuggingFaceTB/SmolLM2-135M", "AutoModelForCausalLM", tmp_path_factory.mktemp("smollm")
    )
    text = " ".join(topics["specialnames"].split())
    inputs = dict(tokenizer([text], truncation=True, max_length=1024, return_tensors="np"))
    assert inputs["input_ids"].shape == (1, 1024)
    yield path, inputs, perplexity(reference(model, inputs), inputs)
    path.unlink()


def perplexity(logits, inputs):
    logits = logits[0, :-1] - logits[0, :-1].max(-1, keepdims=True)
    return np.exp(np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(1023), inputs["input_ids"][0, 1:]]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_smollm2_keeps_its_perplexity(backend, smollm, dtype):
    path, inputs, wanted = smollm
    (logits,) = serrate.Model.load(path, backend.device, dtype=dtype).run(inputs).values()
    found = perplexity(logits, inputs)
    print(f"SmolLM2 in {dtype} on {backend.device}: {found:.4f}, in float32: {wanted:.4f}")
    assert found == pytest.approx(wanted, rel=0.01)


@pytest.fixture(scope="module")
def flan_t5(tmp_path_factory):
    path, tokenizer, model = exported("google/flan-t5-small", "T5EncoderModel", tmp_path_factory.mktemp("t5"))
    texts = ["The cat sat on the mat.", "Translate to German: how old are you?", topics["truth"]]
    inputs = dict(tokenizer(texts, padding=True, return_tensors="np"))
    yield path, inputs, reference(model, inputs)
    path.unlink()


@pytest.mark.parametrize("options", [{}, {"zero_padding": True}, {"optimize": False}], ids=str)
def test_flan_t5_stays_finite_in_float16(backend, flan_t5, options):
    path, inputs, wanted = flan_t5
    (found,) = serrate.Model.load(path, backend.device, dtype="float16", **options).run(inputs).values()
    if "zero_padding" in options:
        found, wanted = (states[inputs["attention_mask"] == 1] for states in (found, wanted))
    cosines = (found * wanted).sum(-1) / np.linalg.norm(found, axis=-1) / np.linalg.norm(wanted, axis=-1)
    print(f"flan-t5-small in float16 on {backend.device}, {options}: least cosine {cosines.min():.6f}")
    assert cosines.min() >= 0.999
