"""Model and Graph as a user meets them."""

import concurrent.futures
import pickle
import re
import weakref

import numpy as np
import pytest
import serrate
from onnx_files import ROOT, listed_operators

RANDOM = np.random.default_rng(0)
WEIGHT, BIAS = RANDOM.standard_normal((8, 4), dtype=np.float32), RANDOM.standard_normal(4, dtype=np.float32)
X = RANDOM.standard_normal((3, 5, 8), dtype=np.float32)


def wanted(x):
    return np.maximum(x @ WEIGHT + BIAS, 0)


@pytest.fixture(scope="module")
def graph():
    graph = serrate.Graph()
    graph.add_input("x", np.float32, ("batch", "length", 8))
    graph.add_constant("weight", np.asfortranarray(WEIGHT))
    graph.add_constant("bias", BIAS.astype(">f4"))
    graph.add_node("MatMul", ["x", "weight"], "product")
    graph.add_node("Add", ["product", "bias"], "sum")
    graph.add_node("Relu", "sum", "y")
    graph.add_node("Transpose", "y", "turned", perm=[2, 0, 1])
    graph.add_output("y")
    graph.add_output("turned")
    return graph


def test_results_are_of_the_inputs_kind(graph, place):
    model = serrate.Model(graph, place.device)
    for x in (X, X[:1, :2].copy(), X[:0]):
        given = place.put(x)
        results = model.run({"x": given})
        assert list(results) == ["y", "turned"]
        assert type(results["y"]) is type(serrate.round(given))
        np.testing.assert_allclose(place.get(results["y"]), wanted(x), atol=1e-5, strict=True)
        np.testing.assert_allclose(place.get(results["turned"]), wanted(x).transpose(2, 0, 1), atol=1e-5, strict=True)


def test_host_arrays_of_any_layout_go_to_any_device(graph, backend):
    model = serrate.Model(graph, backend.device)
    for x in (X, X[::-1, ::2], np.asfortranarray(X), np.broadcast_to(X[0, 0], X.shape), X.tolist()):
        np.testing.assert_allclose(model.run({"x": x})["y"], wanted(np.asarray(x)), atol=1e-5)


def test_out_is_written(graph):
    out = np.empty((3, 5, 4), np.float32)
    assert serrate.Model(graph).run({"x": X}, out={"y": out})["y"] is out
    np.testing.assert_allclose(out, wanted(X), atol=1e-5)


def test_threads_share_a_model(graph, backend):
    model = serrate.Model(graph, backend.device)
    batches = [X[: 1 + i % 3, : 1 + i % 5] * i for i in range(60)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, results in zip(batches, pool.map(lambda x: model.run({"x": x}), batches), strict=True):
            np.testing.assert_allclose(results["y"], wanted(x), atol=1e-3)


def test_descriptions(graph):
    model = serrate.Model(graph)
    assert model.inputs == {"x": serrate.TensorInfo("float32", (None, None, 8))}
    assert [info.shape for info in model.outputs.values()] == [(None, None, 4), (4, None, None)]
    assert model.operator_counts() == {"linear": 1, "transpose": 1}
    assert "linear" in model.report()
    assert model.dump().startswith("input x: float32[batch, length, 8]\n")
    assert "= linear(x" in model.dump()
    assert "= matmul(x" in model.dump(imported=True)
    assert re.findall(r"(\w+) -> (\w+)", model.graphviz()) == [
        ("v0", "v3"),
        ("v3", "v4"),
        ("v3", "out0"),
        ("v4", "out1"),
    ]


@pytest.mark.parametrize("options", [{"optimize": False}, {"disabled_passes": ["linear_fuse", "remove_padding"]}])
def test_passes_can_be_left_out(graph, options):
    model = serrate.Model(graph, **options)
    assert model.operator_counts() == {"activation": 1, "add": 1, "matmul": 1, "transpose": 1}
    np.testing.assert_allclose(model.run({"x": X})["y"], wanted(X), atol=1e-5)


def test_every_pass_has_a_name(graph):
    with pytest.raises(serrate.InvalidArgumentError, match=r"the passes are .*attention_fuse") as refusal:
        serrate.Model(graph, disabled_passes=["fuse"])
    names = str(refusal.value).partition("the passes are ")[2].split(", ")
    assert serrate.Model(graph, disabled_passes=names).dump() == serrate.Model(graph, optimize=False).dump()


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"dtype": "bfloat16"}, {"int8_linears": True}])
def test_lower_precision_keeps_the_types(graph, backend, options):
    y = serrate.Model(graph, backend.device, **options).run({"x": X})["y"]
    assert y.dtype == np.float32
    assert 1e-5 < np.abs(y - wanted(X)).max() < 0.1


def test_int8_is_refused_where_it_would_do_nothing(graph):
    with pytest.raises(serrate.InvalidArgumentError, match="needs the pass linear_fuse"):
        serrate.Model(graph, int8_linears=True, optimize=False)


def test_dumps_are_written_once_for_each_program(graph, tmp_path):
    folder = tmp_path / "new/dumps"
    model = serrate.Model(graph, dump_directory=folder)
    after, before = sorted(folder.iterdir())
    assert (before.read_text(), after.read_text()) == (model.dump(imported=True), model.dump())
    after.write_text("seen")
    serrate.Model(graph, dump_directory=str(folder))
    assert (sorted(folder.iterdir()), after.read_text()) == ([after, before], "seen")
    serrate.Model(graph, optimize=False, dump_directory=folder)
    assert len(list(folder.iterdir())) == 4
    with pytest.raises(serrate.FileError, match="cannot write"):
        serrate.Model(graph, dump_directory=after)


@pytest.mark.parametrize(
    ("inputs", "out", "text"),
    [
        ({}, None, "inputs is []; the model takes a mapping of ['x']"),
        ({"x": X, "z": X}, None, "inputs is ['x', 'z']"),
        (X, None, "inputs is a ndarray"),
        ({"x": None}, None, "input 'x' cannot be used"),
        ({"x": X[0]}, None, "input 'x' is float32[5, 8]; the model takes float32[batch, length, 8]"),
        ({"x": X[..., :7]}, None, "input 'x' is float32[3, 5, 7]"),
        ({"x": X.astype(float)}, None, "input 'x' is float64[3, 5, 8]"),
        ({"x": X}, X, "out is a ndarray; it must map the names of outputs to arrays"),
        ({"x": X}, [X], "out is a list"),
        ({"x": X}, {"z": X}, "the model's outputs are ['y', 'turned']"),
        ({"x": X}, {"y": X.copy()}, "output 'y' is float32[3, 5, 8]; these inputs give float32[3, 5, 4]"),
        ({"x": X}, {"y": X.reshape(-1)[:60].reshape(3, 5, 4)}, "output 'y' overlaps 'x'"),
    ],
)
def test_bad_runs(graph, inputs, out, text):
    with pytest.raises(serrate.InvalidArgumentError, match=re.escape(text)):
        serrate.Model(graph).run(inputs, out=out)


@pytest.mark.parametrize(
    ("action", "text"),
    [
        (lambda graph: serrate.Model(graph), "the graph: it has no output"),
        (lambda graph: serrate.Model("model.onnx"), "Model.load takes a file"),
        (lambda graph: serrate.Model(graph, "gpu"), "device is 'gpu'"),
        (lambda graph: serrate.Model(graph, dtype="half"), "dtype cannot be used"),
        (lambda graph: graph.add_input("x", "float32", [-2]), "holds '-2'"),
        (lambda graph: graph.add_input("x", "float32", ["a,b"]), "no name may hold a comma"),
        (lambda graph: graph.add_constant("c", ["text"]), "value cannot be used"),
        (lambda graph: graph.add_node("Relu", "x", []), "outputs is empty"),
    ],
)
def test_bad_graphs(action, text):
    with pytest.raises(serrate.InvalidArgumentError, match=re.escape(text)):
        action(serrate.Graph())


def test_only_floats_are_types_to_compute_in(graph):
    with pytest.raises(serrate.InvalidArgumentError, match="dtype is int32; it must be float32, float16 or bfloat16"):
        serrate.Model(graph, dtype=np.int32)


def test_a_model_stays_in_its_process(graph):
    for each in (graph, serrate.Model(graph)):
        with pytest.raises(TypeError, match="load it again"):
            pickle.dumps(each)


def test_the_manual_lists_every_operator():
    tables = "".join(path.read_text() for path in ROOT.glob("src/graph/import/onnx/lower_*.cpp"))
    rows = (ROOT / "docs/onnx-runtime-files.md").read_text().partition("|---|---|\n")[2].partition("\n\n")[0]
    contributed = re.findall(r"\w+", " ".join(row.split("|")[1] for row in rows.splitlines()))
    found = re.findall(r'(?:^    |= \{)\{"([A-Z]\w+)",', tables, re.MULTILINE)
    assert {*listed_operators(), *contributed, "ReduceProd"} == set(found)


def test_a_large_result_is_reused_once_no_view_of_it_is_left(backend):
    graph = serrate.Graph()
    graph.add_input("x", "float32", ("rows", 1024))
    graph.add_node("Neg", "x", "y")
    graph.add_output("y")
    model, ones = serrate.Model(graph, backend.device), np.ones((8192, 1024), np.float32)
    view = model.run({"x": ones})["y"].reshape(-1)[:5]
    other = model.run({"x": ones * 2})["y"]
    assert (view.tolist(), other.min(), other.max(), other.flags.writeable) == ([-1] * 5, -2, -2, True)
    address, block = view.ctypes.data, weakref.ref(view.base.base.block)
    del view
    assert model.run({"x": ones})["y"].ctypes.data == address
    assert block() is not None
    model.trim()
    assert block() is None
