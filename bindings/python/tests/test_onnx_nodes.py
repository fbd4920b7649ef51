"""The onnx package's own node tests, for every operator and type that the manual lists."""

import collections
import re
import warnings

import numpy as np
import onnx
import pytest
import serrate
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_files import listed_operators, load

pytestmark = pytest.mark.frameworks

TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL")
}
# ONNX also spells out each function, such as Attention, in plainer operators.
SPELLED_OUT = "spelled-out functions"
# The forms that the manual's table leaves out, by the name of the case. They must be refused.
REFUSED = {
    r"test_training_dropout": "training mode is not supported",
}
REFUSED_UNLESS_CONSTANT = {
    r"test_range_b?float": "a range of floats must be constant",
}


def has_listed_types(model):
    ports = [*model.graph.input, *model.graph.output]
    return {port.type.tensor_type.elem_type for port in ports} <= TYPES


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    listed, groups = set(listed_operators()), collections.defaultdict(list)
    for case in collected:
        operators = [node.op_type for node in case.model.graph.node]
        if set(operators) <= listed and has_listed_types(case.model):
            groups[operators[0] if len(operators) == 1 else SPELLED_OUT].append(case)
    return groups


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def with_constants(model, inputs):
    frozen = onnx.ModelProto()
    frozen.CopyFrom(model)
    frozen.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in inputs.items())
    return frozen


def exact_attention(case, inputs):
    """ONNX works out its float16 answers in float16, which alone takes up most of the tolerance."""
    widened = {name: value.astype(float) if value.dtype == np.float16 else value for name, value in inputs.items()}
    return ReferenceEvaluator(case.model).run(None, widened)


def assert_close(found, wanted, case, exact=None):
    """By the tolerances of ONNX's own runner. Each element may be that close to the exact answer instead."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind in "iub":
        np.testing.assert_array_equal(found, wanted)
        return
    rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
    if exact is not None:
        wanted = np.where(np.isclose(found, exact, rtol, case.atol), exact, wanted)
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=rtol, atol=case.atol)


def check(case, device, form, attentions):
    """Returns whether the case ran, rather than being refused as the manual says."""
    given, wanted = (list(map(as_array, values)) for values in case.data_sets[0])
    model, inputs = case.model, dict(zip((port.name for port in case.model.graph.input), given, strict=True))
    exact = [None] * len(wanted)
    if wanted[0].dtype == np.float16 and (whole := attentions.get(case.name.removesuffix("_expanded"))):
        exact = exact_attention(whole, inputs)
    if form == "constant":
        model, inputs = with_constants(model, inputs), {}
    for pattern, reason in (REFUSED | ({} if form == "constant" else REFUSED_UNLESS_CONSTANT)).items():
        if re.match(pattern, case.name):
            with pytest.raises(serrate.UnsupportedError, match=reason):
                load(model, device=device)
            return False
    found = load(model, device=device, optimize=form != "plain").run(inputs)
    for port, value, exact_value in zip(model.graph.output, wanted, exact, strict=True):
        assert_close(found[port.name], value, case, exact_value)
    return True


@pytest.mark.parametrize("form", ["plain", "optimised", "constant"])
@pytest.mark.parametrize("operator", [*listed_operators(), SPELLED_OUT])
def test_node_cases(cases, backend, operator, form):
    ran, failures, attentions = 0, [], {case.name: case for case in cases["Attention"]}
    for case in cases[operator]:
        try:
            ran += check(case, backend.device, form, attentions)
        except (AssertionError, serrate.Error, pytest.fail.Exception) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:400]}")
    assert not failures, "\n".join(failures)
    assert ran > 0
