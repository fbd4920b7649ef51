"""run_packed gives the real rows of a padded run."""

import numpy as np
import pytest
import serrate
from small_encoder import VOCABULARY, Encoder, batch

ENCODER = Encoder()
OPTIONS = [{}, {"zero_padding": True}, {"optimize": False}, {"disabled_passes": ["remove_padding"]}]


def packed(lengths):
    inputs = batch(lengths)
    return inputs, inputs["ids"][inputs["mask"] != 0], np.cumsum([0, *lengths])


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_real_rows(backend, options):
    model = serrate.Model(ENCODER.graph, backend.device, **options)
    for lengths in ([5, 0, 70, 1], [3], [3], [3], [0, 0], [], [300, 2] * 8):
        inputs, ids, offsets = packed(lengths)
        wanted = ENCODER.reference(**inputs)[inputs["mask"] != 0]
        for put, dtype in ((np.asarray, np.int32), (backend.put, np.int32), (backend.put, np.int64)):
            found = model.run_packed({"ids": put(ids.astype(dtype))}, put(offsets.astype(dtype)))["states"]
            np.testing.assert_allclose(backend.get(found), wanted, atol=1e-4)


@pytest.mark.parametrize("zero_padding", [False, True])
def test_memory_goes_by_the_tokens(backend, zero_padding):
    def peak(lengths):
        model = serrate.Model(ENCODER.graph, backend.device, zero_padding=zero_padding)
        _, ids, offsets = packed(lengths)
        model.run_packed({"ids": ids}, offsets)
        return model.memory_statistics().peak_used_bytes

    assert peak([1000] + [10] * 99) < 2 * peak([20] * 100)


def test_inputs_and_outputs_with_other_axes(backend):
    graph = serrate.Graph()
    graph.add_input("x", "float32", ("batch", "length", 2))
    graph.add_input("attention_mask", "float32", ("batch", "length"))
    graph.add_input("gain", "float32", ("batch", 1, 1))
    graph.add_constant("axis", [1])
    graph.add_node("Mul", ["x", "gain"], "y")
    graph.add_node("ReduceSum", ["attention_mask", "axis"], "lengths", keepdims=0)
    graph.add_output("y")
    graph.add_output("lengths")
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    found = serrate.Model(graph, backend.device).run_packed({"x": x, "gain": [[[2.0]], [[3.0]]]}, [0, 1, 4])
    np.testing.assert_array_equal(found["y"], x * [[2], [3], [3], [3]])
    np.testing.assert_array_equal(found["lengths"], [1, 3])


@pytest.mark.parametrize(
    ("inputs", "offsets", "message"),
    [
        ({"ids": [1, 2]}, [0, 3], "'ids' has 2 tokens, and the offsets end at 3"),
        ({"ids": [1, 2]}, [1, 2], r"offsets\[0\] is 1"),
        ({"ids": [1, 2]}, [0, 3, 2], r"offsets\[2\] is 2"),
        ({"ids": [1, 2]}, [], "offsets is empty"),
        ({"ids": [1, 2]}, None, "offsets is None"),
        ({"ids": [[1, 2]]}, [0, 2], r"'ids' is int64\[1, 2\]; the model takes int64\[tokens\]"),
        ({}, [0, 2], "'ids' is absent"),
        ({"ids": [1], "mask": [1]}, [0, 1], "the offsets take its place"),
        ({"words": [1]}, [0, 1], "the model takes a mapping of"),
        ({"ids": [VOCABULARY]}, [0, 1], "out of range"),
    ],
)
def test_bad_calls(backend, inputs, offsets, message):
    with pytest.raises(serrate.Error, match=message):
        serrate.Model(ENCODER.graph, backend.device).run_packed(inputs, offsets)


def test_a_model_with_no_mask_is_refused():
    graph = serrate.Graph()
    graph.add_input("x", "float32", ("batch", "length"))
    graph.add_output("x")
    with pytest.raises(serrate.UnsupportedError, match=r"no input .* padding mask"):
        serrate.Model(graph).run_packed({"x": [1.0]}, [0, 1])


def test_large_host_arrays_arrive_whole(backend):
    """On a GPU they pass through pinned blocks, in turns."""
    graph = serrate.Graph()
    graph.add_input("x", "int32", ("count",))
    graph.add_node("Neg", "x", "y")
    graph.add_output("y")
    model = serrate.Model(graph, backend.device)
    for count in (600_000, 4 << 20, 13_000_001):
        x = np.arange(count, dtype=np.int32)
        assert np.array_equal(model.run({"x": x})["y"], -x)
