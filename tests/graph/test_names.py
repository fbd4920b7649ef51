"""A model's names stay text in all that serrate writes, and errors and reports stay short."""

import re

import numpy as np
import onnx
import pytest
import serrate
from onnx import helper
from onnx_files import load, parse

NAME = "a\nforged\x1b[2J\r\t\x7f\x85\u2028\u202e\u2066\U000e0041z"
SHOWN = r"a\nforged\x1b[2J\r\t\x7f\u0085\u2028\u202e\u2066\U000e0041z"


def assert_is_text(text):
    assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n")), text


def message_of(action, *arguments):
    with pytest.raises(serrate.Error) as refusal:
        action(*arguments)
    assert_is_text(str(refusal.value))
    return str(refusal.value)


def renamed(model, prefix=NAME):
    """The model with `prefix` before the name of each node, value and size."""
    graph = model.graph
    for node in graph.node:
        node.name = prefix + node.name
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
    for each in (*graph.input, *graph.output, *graph.initializer):
        each.name = prefix + each.name
    for size in (size for port in graph.input for size in port.type.tensor_type.shape.dim if size.dim_param):
        size.dim_param = prefix + size.dim_param
    return model


def busy_model():
    return parse(
        """(float[n, 8] x, float[m, 8] z, int64[k] ids) => (y, rows) {
            sum = Add(x, z)
            scaled = Mul(sum, w)
            [soft] y = Softmax(scaled)
            [look] rows = Gather(w, ids)
        }""",
        w=np.arange(8, dtype=np.float32),
    )


def test_reports_dumps_and_drawings_escape_names():
    plain, model = load(busy_model()), load(renamed(busy_model()))
    for write in (serrate.Model.report, serrate.Model.dump, lambda m: m.dump(imported=True), serrate.Model.graphviz):
        text = write(model)
        assert_is_text(text)
        assert text.count("\n") == write(plain).count("\n")
        assert (SHOWN.replace("\\", "\\\\") if write is serrate.Model.graphviz else SHOWN) in text


def test_the_names_of_inputs_and_outputs_stay_exact():
    model = load(renamed(busy_model()))
    assert list(model.inputs) == [NAME + name for name in ("x", "z", "ids")]
    x = np.ones((2, 8), np.float32)
    assert model.run(dict(zip(model.inputs, (x, x, [3]), strict=True)))[NAME + "rows"].tolist() == [3]


def test_the_errors_of_a_run_escape_names():
    model, x = load(renamed(busy_model())), np.ones((2, 8), np.float32)
    for inputs in [(x, x[:1], [3]), (x, x, [8]), (x, x.astype(float), [3])]:
        assert SHOWN in message_of(model.run, dict(zip(model.inputs, inputs, strict=True)))
    message_of(model.run, {})


@pytest.mark.parametrize("part", ["name", "op_type", "domain", "attribute", "input", "output", "tensor", "location"])
def test_the_errors_of_a_load_escape_names(part, tmp_path):
    model = parse("(float[2] x) => (y) { y = Add(x, w) }", w=np.ones(2, np.float32))
    node, weight = model.graph.node[0], model.graph.initializer[0]
    if part == "name":
        node.name, node.op_type = NAME, "Det"
    elif part == "attribute":
        node.attribute.append(helper.make_attribute(NAME, 1))
    elif part == "input":
        node.input[0] = NAME
    elif part == "output":
        model.graph.output[0].name = NAME
    elif part == "tensor":
        weight.name, weight.data_type = NAME, onnx.TensorProto.UINT32
    elif part == "location":
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value=NAME)
    else:
        setattr(node, part, NAME)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert SHOWN in message_of(serrate.Model.load, tmp_path / "model.onnx")


@pytest.mark.parametrize("contents", [b"{}", parse("(float[2] x) => (y) { y = Det(x) }").SerializeToString()])
def test_errors_escape_paths(contents, tmp_path):
    path = tmp_path / NAME
    assert SHOWN in message_of(serrate.Model.load, path)
    path.write_bytes(contents)
    assert SHOWN in message_of(serrate.Model.load, path)


def test_letters_of_any_script_are_kept():
    name = "Größe_层_\u0645\u06cc\u200c\u0631\u0648\u062f_\N{GRINNING FACE}\\"
    assert f"input {name}x" in load(renamed(busy_model(), name)).dump()


def test_a_drawing_takes_no_markup_from_a_name():
    assert r'label="\"]; &amp;#10; \\Nx"' in load(renamed(busy_model(), r'"]; &#10; \N')).graphviz()


def many(node, count=1000):
    model = parse("(float[2, 2] v0) => (v1) { v1 = Neg(v0) }")
    model.graph.node.extend(node(i, [f"v{i}"], [f"v{i + 1}"]) for i in range(1, count + 1))
    model.graph.output[0].name = f"v{count + 1}"
    return model


def test_an_error_names_a_few_nodes_for_each_cause():
    model = many(lambda i, *ports: helper.make_node(["Det", "Selu"][i % 2], *ports))
    for i in range(100):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, np.uint16), f"it's {i}"))
    assert message_of(load, model).splitlines()[1:] == [
        "  operator Det, at node 'v3', 'v5', 'v7', 'v9', 'v11' and 495 more",
        "  operator Selu, at node 'v2', 'v4', 'v6', 'v8', 'v10' and 495 more",
        *(f"  tensor 'it's {i}': the type uint16 is not supported" for i in range(5)),
        "  and 95 more like that",
    ]


def test_an_error_names_only_so_many_causes():
    lines = message_of(load, many(lambda i, *ports: helper.make_node(f"Op{i}", *ports))).splitlines()
    assert sum(map(len, lines)) < 5000
    assert lines[-1] == f"  and {1000 - (len(lines) - 2)} more, of other causes"


def test_an_error_cuts_a_long_name_and_keeps_its_cause():
    model = parse("(float[2] x) => (y) { y = Neg(x) }")
    model.graph.node[0].input[0] = "\N{EURO SIGN}" * 100_000
    message = message_of(load, model)
    assert len(message.encode()) < 2200
    assert re.search("node 'y' .* reads '€+[.]{3}€+', which nothing defines", message)


def test_the_report_names_a_few_nodes_for_each_cause():
    report = load(many(lambda i, *ports: helper.make_node("Softmax", *ports))).report()
    assert len(report) < 3000
    counted = sum(map(int, re.findall(r"and (\d+) more like that", report)))
    assert report.count("attention left softmax") + counted == 1000
