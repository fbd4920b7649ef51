"""Small ONNX models, written in its text form."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import serrate
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).parents[2]


def listed_operators():
    """Those that the manual lists as supported."""
    return re.findall(r"\w+", (ROOT / "docs/models.md").read_text().partition("## Operators")[2].split("\n\n")[1])


def parse(text, opset=23, **constants):
    """`text` is a graph from its inputs on: "(float[n] x) => (y) { y = Relu(x) }"."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model


def load(model, **options):
    return serrate.Model.load(model.SerializeToString(), **options)


def assert_matches_reference(model, *runs, **options):
    """One load, and a run for each dictionary of inputs."""
    loaded, reference = load(model, **options), ReferenceEvaluator(model)
    for inputs in runs:
        for found, wanted in zip(loaded.run(inputs).values(), reference.run(None, inputs), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, strict=True)
    return loaded
