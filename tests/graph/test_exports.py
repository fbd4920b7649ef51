"""Real exports have every attention fused and their padding removed, and match ONNX Runtime."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import serrate
from exports import LAYERS, PAD_ID, VOCABULARY, export

pytestmark = pytest.mark.frameworks

MASKS = [
    np.array([[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [0, 0, 0, 0, 0, 0], [1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 1, 1]]),
    # Beyond the distance at which relative buckets stop growing.
    (np.arange(150) < np.array([[150], [1], [70]])).astype(np.int64),
    np.ones((1, 1), np.int64),
]

# MPNet has no SDPA form. Opset 14 spells out norms and GELU, and 23 has an Attention operator.
FORMS = [(family, attention) for family in ("bert", "distilbert", "roberta", "gpt2") for attention in ("eager", "sdpa")]
FORMS.append(("mpnet", "eager"))
EXPORTS = [
    (*form, "torchscript", opset) for form in [*FORMS, ("llama", "sdpa"), ("t5", "eager")] for opset in (14, None)
]
EXPORTS += [(*form, "dynamo", None) for form in FORMS]
EXPORTS += [("t5", "sdpa", "torchscript", None)]
EXPORTS += [("bert", "sdpa", "dynamo", 23), ("gpt2", "sdpa", "dynamo", 23)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Exports once. SERRATE_TEST_EXPORTS names a folder that keeps the files for later runs, or another machine."""
    folder = Path(os.environ.get("SERRATE_TEST_EXPORTS") or tmp_path_factory.mktemp("exports"))
    folder.mkdir(parents=True, exist_ok=True)

    def path_of(*form):
        path = folder / ("-".join(str(part) for part in form if part) + ".onnx")
        if not path.exists():
            pytest.importorskip("onnxscript")
            export(path, *form)
        return path

    return path_of


def load(path, backend, layers=LAYERS, zero_padding=True, **options):
    model = serrate.Model.load(path, backend.device, zero_padding=zero_padding, **options)
    assert model.operator_counts()["attention"] == layers, model.report()
    assert "softmax" not in model.operator_counts(), model.report()
    return model


def results(path, model):
    """For each mask: the mask, our output and ONNX Runtime's."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    # The reference is the file as it stands, not ONNX Runtime's own fusions.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    random = np.random.default_rng(0)
    for mask in MASKS:
        inputs = {
            "input_ids": np.where(mask, random.integers(PAD_ID + 1, VOCABULARY, mask.shape), PAD_ID),
            "attention_mask": mask,
            "token_type_ids": random.integers(2, size=mask.shape),
        }
        inputs = {name: inputs[name] for name in model.inputs}
        (found,), (wanted,) = model.run(inputs).values(), session.run(None, inputs)
        yield mask, found, wanted


def assert_close(found, wanted, tolerance=1e-3):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False)


def check_packed(path, model, tolerance=1e-3):
    counts = model.operator_counts()
    assert counts.get("unpack") == 1, model.report()
    assert not {"reduce_mean", "erf", "tanh"} & counts.keys(), model.report()
    for mask, found, wanted in results(path, model):
        assert_close(found[mask == 1], wanted[mask == 1], tolerance)
        assert not found[mask == 0].any()
    return counts


def check_every_position(path, model, layers=LAYERS):
    assert f"attention without padded keys {layers}" in model.report()
    assert "zero_padding saves their work" in model.report()
    for _, found, wanted in results(path, model):
        assert_close(found, wanted)


@pytest.mark.parametrize(("family", "attention", "exporter", "opset"), EXPORTS)
def test_fresh_exports(backend, exported, family, attention, exporter, opset):
    path = exported(family, attention, exporter, opset)
    counts = check_packed(path, load(path, backend))
    # One product for q, k and v, one after attention, and two in the feed-forward block.
    assert counts["linear"] + counts.get("gated_linear", 0) == LAYERS * 4
    assert "sequence, sequence" not in load(path, backend).dump() or family == "gpt2"
    check_every_position(path, load(path, backend, zero_padding=False))


# ALiBi from the mask's sums, slices from the end, and embeddings that read their neighbours.
@pytest.mark.parametrize("family", ["bloom", "xlm", "mobilebert"])
def test_unusual_families_lose_their_padding(backend, exported, family):
    path = exported(family, "eager", "torchscript")
    check_packed(path, load(path, backend))
    for _, found, wanted in results(path, load(path, backend, zero_padding=False)):
        assert_close(found, wanted)


# The newer exporter is slow, so it takes each family once a form.
ROTARY_EXPORTS = [
    (family, *form)
    for family in ("modernbert", "gemma3_text", "qwen3")
    for form in [("eager", "torchscript", None), ("sdpa", "torchscript", None), ("sdpa", "dynamo", None)]
]
ROTARY_EXPORTS += [("modernbert", "eager", "dynamo", None)]


@pytest.mark.parametrize(("family", "attention", "exporter", "opset"), ROTARY_EXPORTS)
def test_windows_rotations_and_gates(backend, exported, family, attention, exporter, opset):
    path = exported(family, attention, exporter, opset)
    packed, whole = load(path, backend), load(path, backend, zero_padding=False)
    counts = check_packed(path, packed)
    # Queries and keys are rotated in one call, unless a norm comes between.
    rotations = LAYERS * (1 if family == "modernbert" else 2)
    assert (counts["linear"], counts["gated_linear"], counts["rotary"]) == (LAYERS * 3, LAYERS, rotations)
    assert not {"concat", "negate", "activation"} & counts.keys()
    assert not re.search(r"transpose\(.*, 16\]  # (?!.*(Softmax|Attention))", packed.dump())
    for model in (packed, whole):
        assert "sequence, sequence" not in model.dump()
        assert len(re.findall("left_span=[45]", model.dump())) == (family != "qwen3")
    for _, found, wanted in results(path, whole):
        assert_close(found, wanted)


@pytest.mark.parametrize("zero_padding", [False, True])
def test_a_long_text_takes_no_square_of_memory(backend, exported, zero_padding):
    model = load(exported("modernbert", "eager", "torchscript"), backend, zero_padding=zero_padding)
    peaks = []
    for length in (1024, 8192):
        model.run(dict.fromkeys(model.inputs, np.ones((1, length), np.int64)))
        peaks.append(model.memory_statistics().peak_used_bytes)
    # A square of bytes would be 64 MB. The difference leaves out a GPU's fixed workspace.
    assert peaks[1] - peaks[0] < 32 << 20


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_pytorchs_own_attention_module(backend, exported, attention):
    path = exported("torch", attention, "dynamo")
    assert check_packed(path, load(path, backend))["linear"] == LAYERS * 2


# The older exporter cannot take GPT-2 without a mask.
@pytest.mark.parametrize(
    "form",
    [("bert", "eager", "torchscript"), ("bert", "sdpa", "torchscript"), ("gpt2", "sdpa", "dynamo")],
    ids="-".join,
)
def test_exports_without_a_mask(backend, exported, form):
    path = exported(*form, None, "unmasked")
    for _, found, wanted in results(path, load(path, backend)):
        assert_close(found, wanted)


@pytest.mark.parametrize(
    ("family", "head"), [("bert", "mean"), ("mpnet", "mean"), ("bert", "classifier"), ("roberta", "classifier")]
)
def test_pooled_exports_match_in_every_row(backend, exported, family, head):
    path = exported(family, "eager", "torchscript", None, head)
    model = load(path, backend, zero_padding=False)
    assert f"remove_padding: attention {LAYERS}," in model.report()
    for _, found, wanted in results(path, model):
        assert_close(found, wanted)


@pytest.mark.parametrize("family", ["bert", "mpnet", "gpt2"])
def test_with_padding_left_in_every_position_matches(backend, exported, family):
    path = exported(family, "eager", "torchscript")
    for options in ({"disabled_passes": ["remove_padding"]}, {"optimize": False}):
        for _, found, wanted in results(path, serrate.Model.load(path, backend.device, **options)):
            assert_close(found, wanted)


@pytest.mark.parametrize("family", ["bert", "mpnet", "gpt2"])
def test_float16_keeps_the_masks_meaning(backend, exported, family):
    path = exported(family, "eager", "torchscript")
    check_packed(path, load(path, backend, dtype="float16"), tolerance=5e-2)


@pytest.mark.parametrize(("family", "attention"), [("bert", "eager"), ("mpnet", "eager"), ("qwen3", "sdpa")])
def test_float16_files(backend, exported, family, attention):
    path = exported(family, attention, "torchscript", None, "float16")
    model = load(path, backend)
    assert model.outputs["last_hidden_state"].dtype == "float16"
    check_packed(path, model, tolerance=5e-2)


def test_the_public_minilm(backend):
    path = pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    counts = check_packed(path, load(path, backend, 6))
    assert (counts["linear"], counts["norm"], counts["embedding_norm"]) == (24, 12, 1)
    assert not {"add", "multiply", "activation", "transpose"} & counts.keys()
    check_every_position(path, load(path, backend, 6, zero_padding=False), 6)
