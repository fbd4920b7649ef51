"""The onnx package's own node tests, for every operator and type that the manual lists."""

import collections
import re
import warnings

import ml_dtypes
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
    r"test_einsum_batch_diagonal": "a diagonal is not supported",
    r"test_resize_tf_crop": "tf_crop_and_resize is not supported",
}
REFUSED_UNLESS_CONSTANT = {
    r"test_range_b?float": "a range of floats must be constant",
    r"test_resize_.*_scales_": "its scales must be constant",
    r"test_affine_grid_3d_align_corners_expanded": "its condition must follow from constants and shapes",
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


def allowed_types(schema):
    """The listed types that an operator's first input may have."""
    allowed = {name for each in schema.inputs[:1] for name in each.types}
    return [code for code in sorted(TYPES) if f"tensor({TensorProto.DataType.Name(code).lower()})" in allowed]


def retyped(case, schema, dtype):
    """The case's node, with whole numbers from 1 to 3 in each input that shares the first one's type."""
    model, inputs, node = onnx.ModelProto(), {}, case.model.graph.node[0]
    model.CopyFrom(case.model)
    generator = np.random.default_rng(0)
    for port, value in zip(model.graph.input, map(as_array, case.data_sets[0][0]), strict=True):
        formal = schema.inputs[min(list(node.input).index(port.name), len(schema.inputs) - 1)]
        follows = value.dtype.kind == "f" and schema.name != "DequantizeLinear"  # Its scale is always a float.
        is_shared = formal.type_str == schema.inputs[0].type_str or follows
        inputs[port.name] = np.asarray(generator.integers(1, 4, value.shape)).astype(dtype) if is_shared else value
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(inputs[port.name].dtype)
    for port in model.graph.output:
        port.ClearField("type")
    return model, inputs


@pytest.mark.parametrize("operator", sorted(set(listed_operators()) - {"Constant", "ConstantOfShape", "Range"}))
def test_each_type_that_onnx_allows(cases, backend, operator):
    """Most node cases are in float32 alone. The three operators left out take no data."""
    taken = [each for each in cases[operator] if not re.match("|".join(REFUSED | REFUSED_UNLESS_CONSTANT), each.name)]
    case = min(taken, key=lambda each: sum(as_array(value).size or 1000 for value in each.data_sets[0][0]))
    schema = onnx.defs.get_schema(operator, case.model.opset_import[0].version)
    for dtype in map(onnx.helper.tensor_dtype_to_np_dtype, allowed_types(schema)):
        model, inputs = retyped(case, schema, dtype)
        is_integer = dtype.kind in "iub"
        if is_integer and operator in ("Einsum", "Gemm", "MatMul"):
            with pytest.raises(serrate.UnsupportedError, match="a product of integers"):
                load(model)
            continue
        if (operator, dtype.kind) == ("Resize", "b"):
            continue  # The reference cannot.
        exact_model, exact_inputs = retyped(case, schema, dtype if is_integer else np.float64)
        wanted = ReferenceEvaluator(exact_model).run(None, exact_inputs)[0]
        found = next(iter(load(model, device=backend.device).run(inputs).values()))
        rounding = 0 if is_integer else 4 * float(ml_dtypes.finfo(dtype).eps)
        rounding = max(rounding, 1e-7)  # Attributes, and the reference's Erf, are float32.
        np.testing.assert_allclose(found.astype(float), wanted, rounding, rounding, err_msg=dtype.name)


def schemas_of(operator):
    """Each version of the operator that is in force in some supported opset, with the first such opset."""
    versions = {each.since_version for each in onnx.defs.get_all_schemas_with_history() if each.name == operator}
    opsets = sorted({max(version, 11) for version in versions})
    return [(opset, onnx.defs.get_schema(operator, opset)) for opset in opsets]


def as_of(case, opset, schema):
    """The case's node in another opset, without the attributes that have a default."""
    given = dict(zip((port.name for port in case.model.graph.input), map(as_array, case.data_sets[0][0]), strict=True))
    node, newest = case.model.graph.node[0], onnx.defs.get_schema(schema.name)
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    attributes |= {formal.name: given[name].tolist() for formal, name in zip(newest.inputs, node.input) if name}  # noqa: B905
    required = [name for name, each in schema.attributes.items() if not each.default_value.type]
    kept = {name: attributes[name] for name in required if attributes.get(name, []) != []}
    names = node.input[: schema.max_input]
    inputs = {name: given[name] for name in names if name}
    ports = [port for port in case.model.graph.input if port.name in inputs]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(schema.name, names, node.output, **kept)],
        "node",
        ports,
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=10), inputs


def outcome(model, inputs):
    try:
        return [(value.shape, value.tobytes()) for value in load(model).run(inputs).values()]
    except serrate.Error:
        return None  # The case's shapes need the attribute that it gave.


def test_an_absent_attribute_has_the_default_of_its_opset(cases):
    for operator in listed_operators():
        for opset, schema in schemas_of(operator):
            defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
            ran = 0
            for case in cases[operator][:20] if defaults else []:
                model, inputs = as_of(case, opset, schema)
                without = outcome(model, inputs)
                model.graph.node[0].attribute.extend(defaults)
                assert outcome(model, inputs) == without, f"{case.name} in opset {opset}"
                ran += without is not None
            assert ran or not defaults, f"{operator} in opset {opset}"
