"""A pytest plugin that saves the small graphs of the tests it runs as ONNX files, to seed the ONNX fuzzer."""

import hashlib
import os
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import serrate
from onnx import helper

MOST_BYTES = 12_000
MOST_PER_TEST = 4


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


# What each method of serrate.Graph adds to an onnx.GraphProto.
ADDITIONS = {
    "add_input": lambda graph, name, dtype, shape: graph.input.append(
        helper.make_tensor_value_info(name, element_type(dtype), shape)
    ),
    "add_constant": lambda graph, name, value: graph.initializer.append(
        onnx.numpy_helper.from_array(np.asarray(value), name)
    ),
    "add_node": lambda graph, operator, inputs, outputs, **attributes: graph.node.append(
        helper.make_node(operator, names(inputs), names(outputs), **attributes)
    ),
    "add_output": lambda graph, name: graph.output.add(name=name),
}


def names(items):
    return [items] if isinstance(items, str) else [item or "" for item in items]


def as_model(calls):
    """None for arguments that only serrate's spelling allows."""
    model = onnx.ModelProto(ir_version=10, opset_import=[helper.make_opsetid("", 23)])
    try:
        for method, arguments, keywords in calls:
            ADDITIONS[method](model.graph, *arguments, **keywords)
    except (TypeError, ValueError):
        return None
    return model.SerializeToString()


def save(contents):
    # onnx.cpp reads its options from model_version, field 5. Half of the seeds keep the defaults.
    choices = zlib.crc32(contents) % 256
    contents += bytes([5 << 3, choices if choices < 128 else 0])
    folder = Path(os.environ["SERRATE_FUZZ_SEEDS"])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha256(contents).hexdigest()[:16]).write_bytes(contents)


@pytest.fixture(autouse=True)
def record_models():
    files, graphs = [], {}

    def recording(method):
        original = getattr(serrate.Graph, method)

        def call(graph, *arguments, **keywords):
            original(graph, *arguments, **keywords)
            graphs.setdefault(graph, []).append((method, arguments, keywords))

        return call

    def load(cls, source, original=serrate.Graph.load):
        if isinstance(source, bytes):
            files.append(source)
        return original(source)

    with pytest.MonkeyPatch.context() as patch:
        for method in ADDITIONS:
            patch.setattr(serrate.Graph, method, recording(method))
        patch.setattr(serrate.Graph, "load", classmethod(load))
        yield
    for contents in [*files[:MOST_PER_TEST], *map(as_model, list(graphs.values())[:MOST_PER_TEST])]:
        if contents and len(contents) <= MOST_BYTES:
            save(contents)
