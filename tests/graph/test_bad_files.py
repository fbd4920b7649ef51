"""Every file that is damaged, foreign or beyond a limit gets an error that says so."""

import gzip
import io
import os
import pickle
import random
import re
import zipfile

import numpy as np
import onnx
import pytest
import serrate
from onnx import TensorProto, helper
from onnx_files import load, parse

WEIGHT = np.arange(12, dtype=np.float32).reshape(3, 4)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"


def product():
    return parse("(float[n, 3] x) => (float[n, 4] y) { y = MatMul(x, w) }", w=WEIGHT)


def refuses(source, text, error=serrate.FileError):
    with pytest.raises(error, match=re.escape(text)):
        serrate.Model.load(source.SerializeToString() if isinstance(source, onnx.ModelProto) else source)


def field(tag, contents):
    """A length-delimited protobuf field."""
    size, digits = len(contents), []
    while size > 127:
        size, digits = size >> 7, [*digits, size & 127 | 128]
    return bytes([tag << 3 | 2, *digits, size]) + contents


def checkpoint():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("contents", "text"),
    [
        (LFS_POINTER, "a Git LFS pointer"),
        (b"", "it is empty"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps({"a": 1}), "pickle"),
        (gzip.compress(b"model"), "gzip"),
        ((2).to_bytes(8, "little") + b"{}", "safetensors"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x14\0\0\0ORTM\0\0", "ONNX Runtime's own format"),
        (b"<!DOCTYPE html><title>404</title>", "HTML"),
        (b'{"model_type": "bert"}', "JSON"),
        (b"Entry not found", "not ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, contents, text):
    (tmp_path / "model.onnx").write_bytes(contents)
    refuses(tmp_path / "model.onnx", text)
    refuses(contents, text)


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    refuses(tmp_path / "absent.onnx", "absent.onnx: No such file")
    refuses(tmp_path, "config.json: No such file")
    refuses(tmp_path / "pipe", "not a regular file")
    refuses("model\0.onnx", "no NUL", serrate.InvalidArgumentError)
    refuses(3, "path is 3", serrate.InvalidArgumentError)


def test_every_truncation_is_refused():
    contents = product().SerializeToString()
    for size in range(1, len(contents)):
        refuses(contents[:size], "truncated")


def test_damaged_bytes_load_or_give_an_error():
    model = parse(
        """(float[b, s, 8] x, int64[b, s] ids) => (float[b, s, 8] y) {
            e = Gather(table, ids)
            sum = Add(x, e)
            n = LayerNormalization<epsilon = 0.001>(sum, scale)
            lead = Shape<end = 2>(n)
            sizes = Concat<axis = 0>(lead, heads)
            split = Reshape(n, sizes)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            a = Attention<is_causal = 1>(q, q, q)
            cut = Slice(a, zero, end, axis)
            back = Transpose<perm = [0, 2, 1, 3]>(cut)
            whole = Shape(x)
            y = Reshape(back, whole)
        }""",
        table=np.ones((2, 8), np.float32),
        scale=np.ones(8, np.float32),
        **{"heads": [2, -1], "zero": [0], "end": [2**63 - 1], "axis": [2]},
    )
    contents, generator, outcomes = model.SerializeToString(), random.Random(0), set()
    for _ in range(4000):
        damaged = bytearray(contents)
        for _ in range(generator.choice([1, 1, 2, 5])):
            damaged[generator.randrange(len(damaged))] = generator.choice([0, 1, 2, 127, 255, generator.randrange(256)])
        try:
            outcomes.add(type(serrate.Model.load(bytes(damaged))))
        except (serrate.FileError, serrate.UnsupportedError) as error:
            outcomes.add(type(error))
    assert outcomes == {serrate.Model, serrate.FileError, serrate.UnsupportedError}


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("a = Add(x, y) y = Relu(a)", "it has a cycle: node"),
        ("y = Add(x, y)", "it has a cycle: node 'y' (Add) reads 'y'"),
        ("y = Add(x, z)", "node 'y' (Add) reads 'z', which nothing defines"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("x = Relu(y) y = Neg(x)", "'x' is defined twice"),
        ("z = Relu(x)", "nothing defines the output 'y'"),
        ("y = Add(x, i)", "add(float32[2, 3], int64[2, 3]): the operands must be of one type"),
        ("y = Sqrt(i)", "it takes floating-point numbers"),
        ("y = Gather(x, x)", "indices must be int32 or int64"),
        ("y = Where(i, x, x)", "a condition must be bool"),
        ("y = Identity(i)", "'y' is declared as float32, but is int64[2, 3]"),
        ("y = MatMul(x, x)", "matmul(float32[2, 3], float32[2, 3]): the shapes must be"),
        ("t = Transpose(x) y = Add(x, t)", "[2, 3] and [3, 2] do not broadcast"),
        ("y = Transpose<perm = [0, 0]>(x)", "name each axis once"),
        ("y = Softmax<axis = 2>(x)", "the axis is 2, but the rank is 2"),
        ('y = Softmax<axis = "last">(x)', "'axis' has the wrong type"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Relu(x, x)", "it has 2 inputs, but takes at most 1"),
        ("y, z = Relu(x)", "it has 2 outputs, but gives at most 1"),
        ("y = Reshape(x, x)", "its shape must be int64 or int32"),
        ("s = Constant<value_ints = [4, -1]>() y = Reshape(x, s)", "cannot be reshaped to [4, 1]"),
        ("s = Constant<value_ints = [-2, -3]>() y = Reshape(x, s)", "a size must not be negative"),
        ("s = Constant<value_ints = [4294967296, 4294967296]>() y = Reshape(x, s)", "overflows"),
        ("s = Constant<value_ints = [1099511627776, 1099511627776]>() y = ConstantOfShape(s)", "overflows"),
        ("a = Constant<value_ints = [1, -3]>() y = Unsqueeze(x, a)", "the axes must differ"),
        ("a = Constant<value_ints = [0]>() y = Squeeze(x, a)", "a squeezed axis must have size 1"),
    ],
)
def test_malformed_graphs(body, text):
    refuses(parse(f"(float[2, 3] x, int64[2, 3] i) => (float[2, 3] y) {{ {body} }}"), text)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"dims": [3, 5]}, "tensor 'w': float32[3, 5] takes 60 bytes, but it has 48"),
        ({"dims": [-3, -4]}, "has a negative size"),
        ({"dims": [2**62, 4]}, "overflows"),
        ({"dims": [2**32, 2**32, 0]}, "overflows"),
        ({"dims": [2**40], "raw_data": None, "float_data": [1]}, "does not match its 1 elements"),
        ({"data_type": 0}, "element type is not set"),
    ],
)
def test_malformed_weights(fields, text):
    model = product()
    whole = {"name": "w", "data_type": TensorProto.FLOAT, "dims": [3, 4], "raw_data": WEIGHT.tobytes()}
    model.graph.initializer[0].CopyFrom(TensorProto(**whole | fields))
    refuses(model, text)


def test_a_shape_from_an_index_out_of_range():
    body = "a = Gather(sizes, at) s = Cast<to = 7>(a) y = Reshape(x, s)"
    model = parse(f"(float[6] x) => (y) {{ {body} }}", sizes=np.float32([6]), at=[7])
    refuses(model, "is 7, out of range")
    refuses(model, "it comes from the model's constants")


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("Attention<left_window_size = -2>(x, x, x)", "left_window_size is -2"),
        ("Attention<right_window_size = -2>(x, x, x)", "right_window_size is -2"),
        ("Attention(x, x, x, , x, x, counts)", "past_key and nonpad_kv_seqlen exclude each other"),
    ],
)
def test_malformed_attention(node, text):
    refuses(parse(f"(float[1, 1, 2, 4] x, int64[1] counts) => (y) {{ y = {node} }}", opset=25), text)


def test_nodes_that_need_different_sizes():
    body = "y = Add(x, eight) z = MatMul(x, w)"
    model = parse(f"(float[n] x) => (y, z) {{ {body} }}", eight=np.ones(8, np.float32), w=WEIGHT)
    refuses(model, "node 'y', with the sizes that other nodes need")


def test_malformed_fields():
    refuses(parse("(float[4294967296, 4294967296] x) => (y) { y = Relu(x) }"), "input 'x': the shape")
    refuses(product().SerializeToString() + bytes([7 << 3, 1]), "field 7 has the wrong encoding")
    for name in (b"Mat\xff\0l", b"Mat\0ul", b"Mat\xc0\xafl", b"Mat\xed\xa0\x80"):
        refuses(product().SerializeToString().replace(b"MatMul", name), "not UTF-8")


def test_every_unsupported_operator_and_node_is_named():
    model = parse("""(float[2, 3] x) => (y) {
        [first] a = Det(x)
        [second] b = Det(a)
        [fused] c = com.microsoft.MoE(b)
        [odd] d = Relu<leak = 1>(x)
        [narrow] e = Cast<to = 5>(x)
        y = Add(c, d)
    }""")
    with pytest.raises(serrate.UnsupportedError) as refusal:
        load(model)
    assert str(refusal.value).splitlines()[1:] == [
        "  Cast (the type int16 is not supported), at node 'narrow'",
        "  Relu (the attribute 'leak' is not supported), at node 'odd'",
        "  operator Det, at node 'first', 'second'",
        "  operator com.microsoft.MoE, at node 'fused'",
    ]


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (parse("(float[2] x) => (y) { y = Relu(x) }", opset=10), "its opset is 10"),
        (parse("(string[2] x) => (y) { y = Identity(x) }"), "input 'x': the type string is not supported"),
        (parse("(float[] x) => (y) { y = Relu(x) }"), "input 'x', whose rank is not given"),
        (parse("(seq(float[2]) x) => (y) { y = Identity(x) }"), "input 'x', which is not a tensor"),
        (parse("(float[1,1,1,1,1,1,1,1,1] x) => (y) { y = Relu(x) }"), "more than 8 axes"),
        (parse("(float[2] x) => (y) { s = Cast<to = 7>(x) y = Reshape(x, s) }"), "its shape must follow by integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_models(model, text):
    refuses(model, text, serrate.UnsupportedError)


def test_versions_of_unknown_meaning():
    model = product()
    model.opset_import.add(domain="unused", version=99)
    model.ir_version, model.opset_import[0].version = 14, 28
    load(model)
    for version in (15, 99, -1):
        model.ir_version = version
        refuses(model, f"its IR version is {version}, and the newest supported is 14", serrate.UnsupportedError)
    for version in (29, 99, 2**40):
        refuses(parse("(float[2] x) => (y) { y = Relu(x) }", version), f"opset is {version}", serrate.UnsupportedError)
        with pytest.raises(serrate.UnsupportedError, match="the newest supported is 28"):
            serrate.Graph(version)
    model = product()
    model.opset_import.insert(0, helper.make_opsetid("ai.onnx", 99))
    refuses(model, "its opset is 99, and the newest supported is 28", serrate.UnsupportedError)


def chain(length):
    model = parse(f"(float[2] v0) => (float[2] v{length}) {{ v1 = Neg(v0) }}")
    model.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(1, length))
    return model


def test_the_limit_on_depth():
    assert load(chain(32768)).run({"v0": [1, 2]})["v32768"].tolist() == [1, 2]
    refuses(chain(32769), "the limit is a chain of 32768 nodes", serrate.UnsupportedError)


def test_the_limit_on_nodes():
    refuses(
        field(7, field(1, b"") * 262145) + field(8, b"\x10\x17"), "more than 262144 nodes", serrate.UnsupportedError
    )


def test_the_limit_on_outputs():
    model = chain(4097)
    model.graph.output.extend(onnx.ValueInfoProto(name=f"v{i}") for i in range(1, 4097))
    refuses(model, "more than 4096 outputs", serrate.UnsupportedError)
    model.graph.output.pop()
    assert len(load(model).outputs) == 4096


@pytest.mark.parametrize(
    ("operator", "cause"), [(b"Loop", "operator Loop, at node 'outer'"), (b"If", "nested more than 16 deep")]
)
def test_nested_subgraphs_are_not_followed_far(operator, cause):
    graph = b""
    for _ in range(5000):
        body = field(5, field(1, b"body") + field(6, graph))
        graph = field(1, field(1, b"x" if operator == b"If" else b"") + field(3, b"outer") + field(4, operator) + body)
    refuses(field(7, graph) + field(8, b"\x10\x17"), cause, serrate.UnsupportedError)


def test_sizes_cannot_grow_without_bound():
    steps = " ".join(f"a{i} = Div(s{i}, three) s{i + 1} = Mul(a{i}, s{i})" for i in range(40))
    model = parse(f"(float[n] x) => (y) {{ s0 = Shape(x) {steps} y = Expand(x, s40) }}", three=[3])
    refuses(model, "its shape must follow", serrate.UnsupportedError)


def test_the_limit_on_the_factors_of_a_size():
    def power(squarings):
        steps = " ".join(f"s{i + 1} = Mul(s{i}, s{i})" for i in range(squarings))
        return parse(f"(float[n] x) => (y) {{ s0 = Shape(x) {steps} y = Expand(x, s{squarings}) }}")

    assert load(power(6)).run({"x": [5]})["y"].tolist() == [5]
    refuses(power(7), "its shape must follow", serrate.UnsupportedError)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("arity", [1, 2])
def test_the_limits_on_working_out_a_shape(given, arity):
    """A chain that is too long, or a tree that is too large; of a given shape, or of floats."""
    count = 70 if arity == 1 else 1100
    operands = [
        [f"v{i}" if i < count else "s" for i in range(arity * n + 1, arity * n + 1 + arity)] for n in range(count)
    ]
    steps = " ".join(f"v{n} = {'Abs' if arity == 1 else 'Max'}({', '.join(x)})" for n, x in enumerate(operands))
    ports, constants = (", int64[1] s", {}) if given else ("", {"s": np.float32([6])})
    model = parse(f"(float[6] x{ports}) => (y) {{ {steps} c = Cast<to = 7>(v0) y = Reshape(x, c) }}", **constants)
    refuses(model, "more than 1024 nodes or a chain of 64", serrate.UnsupportedError)


def test_a_large_size_is_not_written_out_for_each_value():
    """It has 8,000 parts. The last node renames its symbol, in 200 shapes."""
    steps = [f"a{i} = Div(s{i}, two) b{i} = Div(s{i}, three) s{i + 1} = Max(a{i}, b{i})" for i in range(11)]
    steps += ["v0 = ConstantOfShape(s11)", *(f"v{i + 1} = Abs(v{i})" for i in range(200))]
    body = f"s0 = Shape(z) {' '.join(steps)} y = Add(x, z)"
    model = load(parse(f"(float[m] x, float[n] z) => (y, v200) {{ {body} }}", two=[2], three=[3]), optimize=False)
    assert len(model.dump()) < 200 * 1000
    assert model.run(dict.fromkeys("xz", np.ones(3 << 11, np.float32)))["v200"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("long", ["input", "size", "node"])
def test_a_long_name_is_not_repeated_for_each_use(long):
    model = parse(f"(float[n] x) => (y) {{ a = Identity(x) y = Sum({', '.join('a' * 100)}) }}")
    name = "\N{EURO SIGN}" * 10_000
    if long == "input":
        model.graph.input[0].name = model.graph.node[0].input[0] = name
    elif long == "size":
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    else:
        model.graph.node[1].name = name
    loaded = load(model)
    assert f"{name[:170]}..." in loaded.dump()
    assert len(loaded.dump()) < 4 * len(name)
    assert loaded.run({model.graph.input[0].name: [2]})["y"].tolist() == [200]


def test_folding_makes_only_so_many_copies_of_a_weight():
    steps = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(301))
    model = load(parse(f"() => (v301) {{ {steps} }}", v0=np.ones(1 << 16, np.int8)))
    assert model.operator_counts() == {"negate": 301 - 32 - (1 << 24 >> 16)}
    assert "stopped folding" in model.report()
    assert (model.run({})["v301"] == -1).all()


class TestExternalData:
    @pytest.fixture
    def folder(self, tmp_path):
        (tmp_path / "model").mkdir()
        for path in (tmp_path / "model/weights.bin", tmp_path / "outside.bin", tmp_path / "model-weights.bin"):
            path.write_bytes(b"pad" + WEIGHT.tobytes())
        return tmp_path / "model"

    @staticmethod
    def save(folder, **entries):
        model = product()
        weight = model.graph.initializer[0]
        weight.ClearField("raw_data")
        weight.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": "weights.bin", "offset": 3} | entries).items():
            weight.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    @staticmethod
    def assert_has_the_weight(model):
        np.testing.assert_array_equal(model.run({"x": np.eye(3, dtype=np.float32)})["y"], WEIGHT)

    def test_it_is_read_at_any_offset_and_not_needed_afterwards(self, folder, monkeypatch):
        (folder / "sub").mkdir()
        (folder / "sub/aligned.bin").write_bytes(WEIGHT.tobytes())
        monkeypatch.chdir(folder)
        self.assert_has_the_weight(serrate.Model.load(self.save(folder, length=48).name))
        model = serrate.Model.load(self.save(folder, location="./sub/../sub/aligned.bin", offset=0))
        for path in (folder / "sub/aligned.bin", folder / "model.onnx"):
            path.write_bytes(b"")
        self.assert_has_the_weight(model)

    def test_a_download_caches_links_are_followed(self, folder):
        snapshot = folder.parent / "snapshot"
        snapshot.mkdir()
        (snapshot / "model.onnx").symlink_to(self.save(folder, location="data"))
        (snapshot / "data").symlink_to(folder / "weights.bin")
        self.assert_has_the_weight(serrate.Model.load(snapshot / "model.onnx"))

    def test_it_cannot_leave_the_folder(self, folder):
        (folder / "link.bin").symlink_to(folder.parent / "model-weights.bin")
        (folder / "up").symlink_to(folder.parent)
        for location in ("../outside.bin", "a/../../outside.bin", folder.parent / "outside.bin", "../absent.bin"):
            refuses(self.save(folder, location=location), f"'{location}' leaves the model's folder")
        for location in ("link.bin", "up/outside.bin"):
            refuses(self.save(folder, location=location), "leaves the model's folder through a link")

    @pytest.mark.parametrize(
        ("entries", "text"),
        [
            ({"location": "absent.bin"}, "absent.bin: No such file"),
            ({"location": ""}, "has no location"),
            ({"location": "pointer.bin"}, "'pointer.bin' is a Git LFS pointer"),
            ({"offset": 4}, "48 bytes at offset 4 of 'weights.bin', which has only 51"),
            ({"offset": 2**64 - 1}, "which has only 51"),
            ({"offset": -1}, "offset is '-1', not a count"),
            ({"length": 44}, "takes 48 bytes, but it has 44"),
        ],
    )
    def test_bad_entries(self, folder, entries, text):
        (folder / "pointer.bin").write_bytes(LFS_POINTER)
        refuses(self.save(folder, **entries), text)

    def test_weights_may_share_bytes_but_not_without_end(self, folder):
        (folder / "exact.bin").write_bytes(WEIGHT.tobytes())
        path = self.save(folder, location="exact.bin", offset=0)
        model = onnx.load(path, load_external_data=False)
        for count in range(2, 66):
            twin = model.graph.initializer.add()
            twin.CopyFrom(model.graph.initializer[0])
            twin.name, twin.external_data[0].value = f"w{count}", "./" * count + "exact.bin"
            path.write_bytes(model.SerializeToString())
            if count == 64:
                self.assert_has_the_weight(serrate.Model.load(path))
        refuses(path, "add up to more than 64 times its size", serrate.UnsupportedError)

    def test_bytes_have_no_folder(self, folder):
        refuses(self.save(folder).read_bytes(), "must be loaded by its path")
