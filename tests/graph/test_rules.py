"""Each rewrite rule but attention's fires, refuses near misses, and keeps the numbers."""

import math

import numpy as np
import pytest
import serrate
from sketch import DOUBLE, FLOAT, FLOAT16, INT64, Sketch, softmax


@pytest.fixture
def s():
    return Sketch()


def cube(s):
    return s.input(4, 4, 4)


# rule: (what it takes, a near miss, the operators that it leaves of the first)
NORMAL_FORMS = {
    "drop_identity": (
        lambda s: cube(s).transpose(0, 2, 1).transpose(0, 2, 1).op("Neg"),
        lambda s: cube(s).transpose(0, 2, 1).op("Slice", [-1], [-9], [0], [-1]),
        {"negate": 1},
    ),
    "drop_neutral_operand": (
        lambda s: (1.0 * cube(s) / 1.0 + 0.0).op("Neg"),
        lambda s: 1.0 / (0.0 - cube(s)) * s.constant(np.ones((1, 1, 1, 1), np.float32)),
        {"negate": 1},
    ),
    "merge_reshapes": (
        lambda s: cube(s).reshape(16, 4).reshape(2, 32),
        lambda s: cube(s).reshape(16, 4).transpose(1, 0).reshape(2, 32),
        {"reshape": 1},
    ),
    "merge_transposes": (
        lambda s: cube(s).transpose(1, 0, 2).transpose(0, 2, 1),
        lambda s: cube(s).transpose(1, 0, 2).reshape(8, 2, 4).transpose(0, 2, 1),
        {"transpose": 1},
    ),
    "unflatten_transpose": (
        lambda s: s.input(2, 3, 4, 5).reshape(6, 4, 5).transpose(0, 2, 1).reshape(2, 3, 5, 4),
        lambda s: s.input(2, 3, 4, 5).reshape(6, 4, 5).transpose(0, 2, 1).reshape(2, 3, 4, 5),
        {"transpose": 1},
    ),
    "unflatten_stack": (
        lambda s: softmax(s.input(2, 3, 4, 4).reshape(6, 4, 4) @ s.input(4, 4) * 2.0).reshape(2, 3, 4, 4),
        lambda s: (
            softmax(s.input(6, 4, 4), 0).reshape(2, 3, 4, 4) + softmax(s.input(6, 4, 4)).reshape(2, 4, 4, 3).mean(1, 3)
        ),
        {"matmul": 1, "multiply": 1, "softmax": 1},
    ),
    "flatten_last": (
        lambda s: s.input(3, 3, 3, 3).transpose(2, 0, 3, 1).reshape(9, 3, 3).transpose(1, 2, 0),
        lambda s: s.input(2, 3, 4).transpose(1, 0, 2).reshape(2, 3, 4).transpose(1, 2, 0),
        {"transpose": 1, "reshape": 1},
    ),
    "merge_casts": (
        lambda s: cube(s).cast(DOUBLE).cast(FLOAT16),
        lambda s: cube(s).cast(INT64).cast(FLOAT),
        {"cast": 1},
    ),
    "move_scale": (
        lambda s: (cube(s).transpose(1, 0, 2) / 3.0).transpose(1, 0, 2),
        lambda s: (3.0 / cube(s) * s.weight(4)).transpose(2, 0, 1),
        {"divide": 1},
    ),
    "fold_constants": (
        lambda s: cube(s) + (s.weight(4) * 2.0).op("Exp"),
        lambda s: s.input(99, 99) + s.weight(99, 1) * s.weight(1, 99),
        {"add": 1},
    ),
    "merge_duplicates": (
        lambda s: ((x := cube(s)) * 2.0) * (x * 2.0),
        lambda s: softmax(x := cube(s), 1) * 2.0 + softmax(x, 2) * 3.0,
        {"multiply": 2},
    ),
}


@pytest.mark.parametrize("rule", NORMAL_FORMS)
def test_normal_forms(backend, s, rule):
    outcome = s.check(backend, NORMAL_FORMS[rule][0](s))
    assert outcome.fired(rule)
    assert outcome.operators == NORMAL_FORMS[rule][2]


@pytest.mark.parametrize("rule", NORMAL_FORMS)
def test_near_misses_of_normal_forms(backend, s, rule):
    assert not s.check(backend, NORMAL_FORMS[rule][1](s)).fired(rule)


def rms_norm(x, *, axis=-1, power=2.0, epsilon=1e-2):
    return x / ((x**power).mean(axis) + epsilon).op("Sqrt")


def layer_norm(x, *, axis=-1):
    return rms_norm(x - x.mean(axis))


def norm(x):
    return x.op("LayerNormalization", x.sketch.weight(8), x.sketch.weight(8))


def gelu(x, *, root=2**0.5, one=1.0, half=0.5):
    return x * ((x / root).op("Erf") + one) * half


def gelu_tanh(x, *, slope=(2 / math.pi) ** 0.5, cubic=0.044715, power=3.0):
    return 0.5 * x * (1.0 + (slope * (x + cubic * x**power)).op("Tanh"))


def embeddings(s, tables):
    total = s.weight(9, 8).op("Gather", ids := s.ids(9))
    for other in [ids.positions(), s.ids(9), s.ids(9), s.ids(9)][: tables - 1]:
        total = s.weight(9, 8).op("Gather", other) + total
    return total


def gemm(s, x):
    return x.reshape(-1, 8).op("Gemm", s.weight(8, 8), s.weight(8), transB=1)


FIRES = [
    ("layer_norm", lambda s, x: layer_norm(x), "norm"),
    ("layer_norm", lambda s, x: (1e-3 + ((c := x - x.mean(2)) * c).mean(2)) ** -0.5 * (x - x.mean(2)), "norm"),
    ("rms_norm", lambda s, x: rms_norm(x), "norm"),
    ("rms_norm", lambda s, x: ((x * x).mean(-1) + 0.1).op("Sqrt").op("Reciprocal") * x, "norm"),
    ("norm_scale", lambda s, x: s.weight(1, 1, 8) * rms_norm(x), "norm"),
    ("norm_bias", lambda s, x: s.weight(8) + layer_norm(x) * s.weight(8), "norm"),
    ("norm_bias", lambda s, x: layer_norm(x) + s.weight(8), "norm"),
    ("gelu", lambda s, x: gelu(x), "activation"),
    ("gelu", lambda s, x: 0.5 * x * (1.0 + (0.70710678 * x).op("Erf")), "activation"),
    ("gelu", lambda s, x: x * (0.5 * (1.0 + (x / 1.414214).op("Erf"))), "activation"),
    ("gelu_tanh", lambda s, x: gelu_tanh(x), "activation"),
    ("gelu_tanh", lambda s, x: 0.5 * x * (1.0 + (x * 0.79788456 * (1.0 + 0.044715 * x * x)).op("Tanh")), "activation"),
    ("silu", lambda s, x: x.op("Sigmoid") * x, "activation"),
    ("linear", lambda s, x: x @ s.weight(8, 8), "linear"),
    ("linear", lambda s, x: x @ s.weight(8, 8).transpose(1, 0), "linear"),
    ("linear_bias", lambda s, x: s.weight(1, 5) + x @ s.weight(8, 5), "linear"),
    ("linear_activation", lambda s, x: gelu(s.linear(x, 8, 5)), "linear"),
    ("linear_activation", lambda s, x: (x @ s.weight(8, 5)).op("Relu"), "linear"),
    ("unflatten_linear", lambda s, x: gelu_tanh(gemm(s, x).op("Reshape", x.op("Shape"))), "linear"),
    ("residual_norm", lambda s, x: norm(x + s.rows()), "norm"),
    ("residual_norm", lambda s, x: rms_norm(x + x), "norm"),
    *[("embedding_norm", lambda s, x, n=n: norm(embeddings(s, n)), "embedding_norm") for n in (1, 2, 3, 4)],
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("rule", "formula", "operator"), FIRES)
def test_fires(backend, dtype, rule, formula, operator):
    s = Sketch(dtype)
    outcome = s.check(backend, formula(s, s.rows()))
    assert outcome.fired(rule) == 1
    outcome.operators.pop("range", None)
    assert outcome.operators == {operator: 1}


REFUSES = [
    ("layer_norm", lambda s, x: layer_norm(x, axis=1), "the mean is not over the last axis alone"),
    ("layer_norm", lambda s, x: rms_norm(c := x - x.mean(-1)) + c, "an inner value is also read by add"),
    ("rms_norm", lambda s, x: rms_norm(x, axis=1), "the mean square is not over the last axis alone"),
    ("rms_norm", lambda s, x: rms_norm(x, power=4.0), "the power is not 2"),
    ("rms_norm", lambda s, x: rms_norm(x, epsilon=-1e-3), "epsilon is negative"),
    ("rms_norm", lambda s, x: x * (2.0 / ((x * x).mean(-1) + 0.1).op("Sqrt")), "the root is not inverted"),
    ("rms_norm", lambda s, x: x * ((x * x).mean(-1) + 0.1) ** 0.5, "the power is not -0.5"),
    (
        "norm_casts",
        lambda s, x: rms_norm(x.cast(DOUBLE), epsilon=np.array(0.1)).cast(FLOAT),
        "the casts do not go from 16 bits",
    ),
    (
        "norm_scale",
        lambda s, x: rms_norm(s.input(8, 8)) * s.weight(8, 1),
        "the scale is not one number for each column",
    ),
    ("norm_scale", lambda s, x: (y := rms_norm(x)) * s.weight(8) - y, "an inner value is also read by subtract"),
    ("norm_bias", lambda s, x: rms_norm(s.input(8, 8)) + s.weight(8, 8), "the bias is not one number for each column"),
    ("gelu", lambda s, x: gelu(x, root=1.4), "x is not divided by sqrt(2)"),
    ("gelu", lambda s, x: gelu(x, one=2.0), "the term beside erf is not 1"),
    ("gelu", lambda s, x: gelu(x, half=0.51), "the factor is not 0.5"),
    ("gelu_tanh", lambda s, x: gelu_tanh(x, slope=0.8), "the slope is not sqrt(2 / pi)"),
    ("gelu_tanh", lambda s, x: gelu_tanh(x, cubic=0.045), "the cube's factor is not 0.044715"),
    ("gelu_tanh", lambda s, x: gelu_tanh(x, power=2.0), "the power is not 3"),
    ("silu", lambda s, x: (gate := x.op("Sigmoid")) * x + gate, "an inner value is also read by add"),
    ("linear", lambda s, x: s.input(2, 3, 8) @ s.weight(2, 8, 4), "the weight is not one matrix"),
    ("linear", lambda s, x: x.cast(DOUBLE) @ s.weight(8, 4).cast(DOUBLE), "there is no kernel for float64"),
    ("linear_bias", lambda s, x: s.input(8, 8) @ s.weight(8, 8) + s.weight(8, 1), "the bias is not one number"),
    (
        "linear_activation",
        lambda s, x: (y := s.linear(x, 8, 8)).op("Relu") * y,
        "an inner value is also read by multiply",
    ),
    ("residual_norm", lambda s, x: norm(x + s.weight(8)), "the terms differ in shape"),
    (
        "embedding_norm",
        lambda s, x: norm(s.weight(8, 9).op("Gather", s.input(8, values=np.arange(8)), axis=1)),
        "rows of",
    ),
    ("embedding_norm", lambda s, x: norm(embeddings(s, 1) + s.weight(9, 1).op("Gather", s.ids(9))), "differ in width"),
]


@pytest.mark.parametrize(("rule", "formula", "reason"), REFUSES)
def test_refuses_with_the_reason(backend, s, rule, formula, reason):
    assert s.check(backend, formula(s, s.rows())).refused(rule, reason)


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("layer_norm", lambda s, x: rms_norm(x - s.rows().mean(-1))),
        ("layer_norm", lambda s, x: rms_norm(x.mean(-1) - x)),
        ("norm_scale", lambda s, x: (rms_norm(x) + s.weight(8)) * s.weight(8)),
        ("gelu", lambda s, x: x * ((s.rows() / 2**0.5).op("Erf") + 1.0) * 0.5),
        ("silu", lambda s, x: x * s.rows().op("Sigmoid")),
        ("linear", lambda s, x: x @ s.input(8, 8)),
        ("linear_bias", lambda s, x: (x @ s.weight(8, 8)).op("Relu") + s.weight(8)),
        ("unflatten_linear", lambda s, x: gemm(s, x).reshape(-1, 2, 4)),
        ("embedding_norm", lambda s, x: norm(embeddings(s, 5))),
        ("residual_norm", lambda s, x: norm(x - s.rows())),
    ],
)
def test_other_formulas_are_left(backend, s, rule, formula):
    assert not s.check(backend, formula(s, s.rows())).fired(rule)


def test_casts_around_a_16_bit_norm_go(backend):
    s = Sketch(np.float16)
    wide = s.rows().cast(FLOAT)
    unit = wide / ((wide * wide).mean(-1) + np.float32(1e-6)).op("Sqrt")
    outcome = s.check(backend, s.weight(8) * unit.cast(FLOAT16))
    assert outcome.fired("norm_casts") == 1
    assert outcome.operators == {"norm": 1}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_layer_norm_that_widens_its_centred_values(backend, dtype):
    s = Sketch(dtype)
    x = s.rows()
    unit = rms_norm((x - x.mean(-1)).cast(DOUBLE), epsilon=np.array(1e-3))
    outcome = s.check(backend, unit.cast(FLOAT16 if dtype == np.float16 else FLOAT) * s.weight(8))
    if dtype == np.float16:
        assert outcome.operators == {"norm": 1}
    else:
        assert outcome.refused("layer_norm", "the cast does not go from 16 bits")


def test_an_inner_value_that_is_an_output_stays(backend, s):
    layer = s.linear(s.rows(), 8, 8)
    outcome = s.check(backend, layer, layer.op("Relu"))
    assert outcome.refused("linear_activation", "an inner value is an output of the graph")


def test_sums_are_second_outputs(backend, s):
    first = embeddings(s, 2)
    second = first + norm(first)
    outcome = s.check(backend, second, norm(second) * first)
    assert (outcome.fired("embedding_norm"), outcome.fired("residual_norm")) == (1, 1)
    assert "add" not in outcome.operators


def test_three_projections_merge(backend, s):
    x = s.rows()
    outcome = s.check(backend, s.linear(x, 8, 8), x @ s.weight(4, 8).transpose(1, 0), s.linear(x, 8, 6))
    assert outcome.operators == {"linear": 1, "slice": 3}


@pytest.mark.parametrize("third", [lambda s, x: s.linear(s.rows(), 8, 8), lambda s, x: s.linear(x, 8, 8).op("Relu")])
def test_unlike_projections_do_not_merge(backend, s, third):
    x = s.rows()
    assert s.check(backend, s.linear(x, 8, 8), s.linear(x, 8, 8), third(s, x)).operators == {"linear": 3}


def test_a_fault_in_constants_is_left_for_the_run(s):
    s.graph.add_output((s.input(8) + s.weight(3, 8).op("Gather", 3)).name)
    with pytest.raises(serrate.Error, match="3"):
        serrate.Model(s.graph).run(s.inputs)


def test_a_pass_that_does_not_settle_stops_and_says_so(s):
    x = cube(s)
    for _ in range(200):
        x = (x * 1.01).transpose(1, 2, 0)
    s.graph.add_output(x.name)
    model = serrate.Model(s.graph)
    assert model.report().count("stopped after 32 rounds") == 1
    np.testing.assert_allclose(model.run(s.inputs)[x.name], s.inputs["input0"].transpose(2, 0, 1) * 1.01**200, 1e-4)
