"""Exports of image, speech and text towers have every attention fused, and match ONNX Runtime."""

import os
from pathlib import Path

import numpy as np
import pytest
import serrate
from exports import LAYERS
from towers import END_ID, FRAMES, MEL_BINS, export_tower

pytestmark = pytest.mark.frameworks

EXPORTERS = ["torchscript", "dynamo"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = Path(os.environ.get("SERRATE_TEST_EXPORTS") or tmp_path_factory.mktemp("towers"))
    folder.mkdir(parents=True, exist_ok=True)

    def path_of(name, exporter):
        path = folder / f"{name}-{exporter}.onnx"
        if not path.exists():
            pytest.importorskip("onnxscript")
            export_tower(path, name, exporter)
        return path

    return path_of


def check(path, backend, runs, tolerance=1e-3, **options):
    """Each run lists the inputs in order. Returns the counts of operators."""
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    model = serrate.Model.load(path, backend.device, **options)
    counts = model.operator_counts()
    assert (counts.get("attention"), counts.get("softmax")) == (LAYERS, None), model.report()
    for run in runs:
        inputs = dict(zip(model.inputs, run, strict=True))
        (found,), (wanted,) = model.run(inputs).values(), session.run(None, inputs)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, equal_nan=False, strict=True)
    return counts


def noise(*shapes):
    return [[np.random.default_rng(0).standard_normal(shape, np.float32)] for shape in shapes]


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(("name", "other_linears"), [("vit", 1), ("clip_vision", 2)])
def test_image_towers(backend, exported, name, other_linears, exporter):
    path, runs = exported(name, exporter), noise((3, 3, 32, 32), (1, 3, 32, 32))
    counts = check(path, backend, runs)
    assert (counts["linear"], counts.get("matmul")) == (4 * LAYERS + other_linears, None)
    check(path, backend, runs, tolerance=5e-2, dtype="float16")


def test_positions_are_resized_to_the_image(backend, exported):
    check(exported("vit_any_size", "torchscript"), backend, noise((2, 3, 32, 32), (1, 3, 75, 19), (2, 3, 8, 24)))


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_clips_text_tower(backend, exported, exporter):
    mask = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 1]])
    ids = np.where(mask, np.random.default_rng(0).integers(2, END_ID, mask.shape), 1)
    ids[range(4), [5, 2, 5, 5]] = END_ID
    for zero_padding in (False, True):
        runs = [(ids, mask), (ids[1:2, :3], mask[1:2, :3])]
        check(exported("clip_text", exporter), backend, runs, zero_padding=zero_padding)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_whispers_encoder(backend, exported, exporter):
    counts = check(exported("whisper", exporter), backend, noise((3, MEL_BINS, FRAMES), (1, MEL_BINS, FRAMES)))
    assert "matmul" not in counts


def test_wav2vec2(backend, exported):
    check(exported("wav2vec2", "torchscript"), backend, noise((2, 400), (1, 733), (3, 41)))
