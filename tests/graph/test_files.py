"""Reading a model's files: while they change, from a download cache, and within bounded memory."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import serrate
from onnx_files import parse

PARTS, WIDTH = 16, 1 << 15


def save(folder, value, external):
    """A model whose output is its weights, which are all `value`."""
    weights = {f"w{i}": np.full(WIDTH, value, np.float32) for i in range(PARTS)}
    folder.mkdir(exist_ok=True)
    model = parse(f"() => (y) {{ y = Concat<axis = 0>({', '.join(weights)}) }}", **weights)
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="data")
    return folder / "model.onnx"


def values_of(model):
    y = model.run({})["y"]
    return {y.min(), y.max()}


def copy_over(path, contents):
    path.write_bytes(contents)


def write_in_place(path, contents):
    with path.open("r+b", buffering=0) as file:
        file.write(contents)


def rename_over(path, contents):
    path.with_suffix(".new").write_bytes(contents)
    path.with_suffix(".new").replace(path)


@pytest.mark.parametrize("write", [copy_over, write_in_place, rename_over])
@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_changes_gives_a_file_error_or_a_whole_model(tmp_path, external, write):
    name = "data" if external else "model.onnx"
    versions = [save(tmp_path / str(value), value, external).with_name(name).read_bytes() for value in (1, 2)]
    path = save(tmp_path / "live", 1, external)
    for turn in range(30):
        # A load waits until a new file is 20 ms old, so the writes fall around its reads.
        path.with_name(name).write_bytes(versions[0])
        writer = threading.Timer(0.014 + turn * 0.0003, write, (path.with_name(name), versions[1]))
        writer.start()
        try:
            assert values_of(serrate.Model.load(path)) in ({1}, {2})
        except serrate.FileError:
            assert external or write is not rename_over
        finally:
            writer.join()
        assert values_of(serrate.Model.load(path)) == {2}


@pytest.mark.parametrize("external", [False, True])
def test_a_file_that_keeps_changing_is_named_as_the_cause(tmp_path, external):
    path, done = save(tmp_path, 1, external), threading.Event()

    def touch():
        while not done.wait(0.001):
            os.utime(path.with_name("data") if external else path)

    writer = threading.Thread(target=touch)
    writer.start()
    try:
        with pytest.raises(serrate.FileError, match="changed while it was read"):
            for _ in range(1000):
                serrate.Graph.load(path)
    finally:
        done.set()
        writer.join()


@pytest.mark.parametrize("external", [False, True])
def test_a_graph_does_not_depend_on_its_files(tmp_path, external):
    graph = serrate.Graph.load(save(tmp_path, 3, external))
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    for _ in range(2):
        assert values_of(serrate.Model(graph)) == {3}


class TestHubCache:
    """huggingface_hub links a snapshot into its repository's blobs, and some of those into a store for all."""

    @staticmethod
    def link(path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent))

    def make(self, root, shared):
        snapshot = root / "hub/models--a--b/snapshots/0/onnx"
        save(root / "saved", 5, external=True)
        for name, digits in (("model.onnx", "ab"), ("data", "cd")):
            blob = root / "hub/models--a--b/blobs" / (digits * 20)
            stored = root / "hub/blobs" / digits / (digits * 32) if name in shared else blob
            stored.parent.mkdir(parents=True, exist_ok=True)
            stored.write_bytes((root / "saved" / name).read_bytes())
            if name in shared:
                self.link(blob, stored)
            self.link(snapshot / name, blob)
        return snapshot / "model.onnx"

    @pytest.mark.parametrize("shared", [(), ("data",), ("model.onnx",), ("model.onnx", "data")])
    def test_either_file_may_be_in_the_shared_store(self, tmp_path, shared):
        assert values_of(serrate.Model.load(self.make(tmp_path, shared))) == {5}

    @pytest.mark.parametrize(
        ("link", "target"),
        [
            ("snapshots/0/onnx/data", "saved/data"),
            ("snapshots/0/onnx/data", "hub/token"),
            ("snapshots/0/onnx/data", "hub/blobs/ef/another"),
            ("snapshots/0/onnx/data", "hub/models--c--d/blobs/another"),
            ("blobs/" + "cd" * 20, "saved/data"),
            ("blobs/" + "cd" * 20, "hub/token"),
            ("blobs/" + "cd" * 20, "elsewhere/blobs/cd/another"),
        ],
    )
    def test_a_link_to_an_unrelated_file_is_refused(self, tmp_path, link, target):
        path = self.make(tmp_path, ("model.onnx", "data"))
        (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / target).write_bytes((tmp_path / "saved/data").read_bytes())
        self.link(tmp_path / "hub/models--a--b" / link, tmp_path / target)
        with pytest.raises(serrate.FileError, match="leaves the model's folder through a link"):
            serrate.Model.load(path)


MEASURE = """
import json, re, sys, serrate
def kilobytes(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kilobytes("VmRSS")
serrate.Model.load(sys.argv[1], **json.loads(sys.argv[2]))
print(1024 * (kilobytes("VmHWM") - before))
"""
BYTES = 96 << 20
# The body, the type, the weights' shapes, and the load's options.
HEAVY = {
    "one weight": ("y = MatMul(x, w0)", np.float32, [(4096, 6144)], {}),
    "float16": ("y = MatMul(x, w0)", np.float16, [(4096, 12288)], {}),
    "float16, as Gemm's": ("y = Gemm<transB = 1>(x, w0)", np.float16, [(12288, 4096)], {}),
    "int8": ("y = MatMul(x, w0)", np.float32, [(4096, 6144)], {"int8_linears": True}),
    "widened": ("y = Add(x, w0)", np.float16, [(12288, 1, 4096)], {"dtype": "float32"}),
    "folded": ("a = Neg(w0) b = Abs(a) c = Neg(b) y = MatMul(x, c)", np.float32, [(4096, 6144)], {}),
    "merged": (
        "q = MatMul(x, w0) k = MatMul(x, w1) v = MatMul(x, w2) y = Max(q, k, v)",
        np.float32,
        [(4096, 2048)] * 3,
        {},
    ),
}


@pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="a sanitizer has memory of its own")
@pytest.mark.parametrize("name", HEAVY)
def test_a_load_takes_under_twice_the_weights(tmp_path, name):
    body, dtype, shapes, options = HEAVY[name]
    weights = {f"w{i}": np.ones(shape, dtype) for i, shape in enumerate(shapes)}
    assert sum(weight.nbytes for weight in weights.values()) == BYTES
    model = parse(f"({'float16' if dtype == np.float16 else 'float'}[n, 4096] x) => (y) {{ {body} }}", **weights)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=name in ("int8", "merged"), location="data")
    peak = subprocess.check_output(
        [sys.executable, "-c", MEASURE, tmp_path / "model.onnx", json.dumps(options)], timeout=300
    )
    for path in tmp_path.iterdir():
        path.unlink()
    assert BYTES <= int(peak) < 2 * BYTES + 50e6


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("shape", [(1500, 3001), (65537, 1)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_weight_that_is_prepared_in_slices_is_whole(backend, tmp_path, transposed, shape, int8):
    """Quantising is exact for whole numbers whose greatest is 127, at a depth whose channels are not mixed."""
    generator = np.random.default_rng(0)
    weight, x = (generator.integers(-3, 4, size).astype(np.float32) for size in (shape, (2, shape[0])))
    weight[0] = x[:, 1] = 127
    text = f"(float[n, {shape[0]}] x) => (y) {{ y = Gemm<transB = {transposed}>(x, w) }}"
    onnx.save(parse(text, w=weight.T if transposed else weight), tmp_path / "model.onnx")
    graph = serrate.Graph.load(tmp_path / "model.onnx")
    for load, source in ((serrate.Model.load, tmp_path / "model.onnx"), (serrate.Model, graph), (serrate.Model, graph)):
        np.testing.assert_array_equal(load(source, backend.device, int8_linears=int8).run({"x": x})["y"], x @ weight)


def test_a_constant_that_is_converted_in_slices_is_whole(tmp_path):
    weight = np.random.default_rng(0).integers(-999, 999, 5_000_001).astype(np.float16)
    onnx.save(parse("(float16[1] x) => (y) { y = Add(x, w) }", w=weight), tmp_path / "model.onnx")
    found = serrate.Model.load(tmp_path / "model.onnx", dtype="float32").run({"x": np.float16([1])})["y"]
    np.testing.assert_array_equal(found, weight + 1, strict=True)
