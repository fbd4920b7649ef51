"""The rules of attention_fuse. Padding stays in here, so every row must keep its numbers."""

import numpy as np
import pytest
from sketch import (
    BOOL,
    DOUBLE,
    FLOAT,
    FLOAT16,
    LOWEST,
    Sketch,
    bucket_bias,
    distances,
    heads,
    key_bias,
    self_attention,
    softmax,
)


@pytest.fixture
def s():
    return Sketch()


def check(s, backend, *outputs):
    return s.check(backend, *outputs, disabled_passes=["remove_padding"])


def guarded(weights, instead=0.0):
    return weights.op("IsNaN").where(instead, weights)


def keys_of(mask):
    return mask.cast(BOOL).unsqueeze(1, 2)


WEIGHTS = {
    "plain": lambda s, p: softmax(p),
    "divided": lambda s, p: softmax(p / 2.0 / 3.0),
    "negative scale": lambda s, p: softmax(-0.7 * p, 3),
    "zero scale": lambda s, p: softmax(p * 0.0),
    "capped": lambda s, p: softmax((p * 0.5 / 3.0).op("Tanh") * 3.0),
    "additive mask": lambda s, p: softmax(key_bias(s.mask(), LOWEST) + p * 0.5),
    "bias input": lambda s, p: softmax(p + s.input("batch", 1, "length", "length")),
    "bias of low rank": lambda s, p: softmax(p + s.input(2, 1, "length") + s.input("length") + s.input("length", 1)),
    "kept": lambda s, p: softmax(keys_of(s.mask()).where(p * 0.5, -1e9)),
    "filled": lambda s, p: softmax(keys_of(s.mask()).op("Not").where(LOWEST, p + s.input(2, "length", "length"))),
    "filled twice": lambda s, p: softmax(keys_of(m := s.mask()).where((distances(m) <= 0).where(p, -1e9), -1e9)),
    "clamped": lambda s, p: softmax((p + keys_of(s.mask()).where(0.0, -np.inf)).op("Max", LOWEST)),
    "guarded": lambda s, p: guarded(softmax(p + keys_of(s.mask()).where(0.0, -np.inf))),
    "widened": lambda s, p: softmax(p.cast(DOUBLE)).cast(FLOAT),
}


@pytest.mark.parametrize("form", WEIGHTS)
def test_fires(backend, s, form):
    outcome = check(s, backend, self_attention(s.rows(), lambda products: WEIGHTS[form](s, products)))
    assert (outcome.operators["attention"], outcome.operators["linear"]) == (1, 1)
    assert not {"softmax", "matmul", "transpose"} & outcome.operators.keys()


def test_fires_in_float16_with_a_wider_softmax(backend):
    s = Sketch(np.float16)
    bias = s.input("length")
    outcome = check(
        s, backend, self_attention(s.rows(), lambda p: softmax((p * 0.25 + bias).cast(FLOAT)).cast(FLOAT16))
    )
    assert outcome.fired("attention") == 1


def test_scales_before_the_heads_are_split(backend, s):
    q, k, v = heads(s.rows() * 0.3), heads(s.rows()).transpose(0, 1, 3, 2) / 2.0, heads(s.rows())
    assert not {"multiply", "divide", "softmax"} & check(s, backend, softmax(q @ k) @ v).operators.keys()


@pytest.mark.parametrize(
    ("q", "k", "v"),
    [
        (("length", 4), (4, "keys"), ("keys", 3)),
        (("batch", "length", 4), ("batch", 4, "keys"), ("batch", "keys", 3)),
        (("batch", 2, "length", 4), ("batch", 1, 4, "keys"), ("batch", 1, "keys", 3)),
    ],
)
def test_other_ranks_and_lengths(backend, s, q, k, v):
    assert check(s, backend, softmax(s.input(*q) @ s.input(*k) + s.input("keys")) @ s.input(*v)).fired("attention") == 1


@pytest.mark.parametrize("wrong", range(4))
@pytest.mark.parametrize("permutation", [(0, 1, 2, 3), (2, 0, 1, 3), (0, 3, 2, 1)])
def test_unusual_permutations_keep_their_meaning(backend, s, wrong, permutation):
    # With every size equal, only the numbers can tell.
    orders = [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3), (0, 2, 1, 3)]
    orders[wrong] = permutation
    q, k, v = (s.input(4, 4, 4, 4).transpose(*order) for order in orders[:3])
    assert check(s, backend, (softmax(q @ k) @ v).transpose(*orders[3])).fired("attention") == 1


@pytest.mark.parametrize("shape", [(4, 1, 1, 4), (1, 1, 4, 4), (4, 1, 4, 4), (4, 4), (1, 4, 1, 4), (4, 1, 4, 1)])
def test_a_bias_is_read_by_its_shape(backend, s, shape):
    q, k, v = (s.input(4, 4, 4, 4) for _ in range(3))
    assert check(s, backend, softmax(q @ k + s.input(*shape)) @ v).fired("attention") == 1


REFUSES = [
    (lambda s, p: softmax(p, 2), "the softmax is not over the keys"),
    (lambda s, p: softmax(p * s.weight(2, 1, 1)), "expected one constant number, found a constant float32[2, 1, 1]"),
    (lambda s, p: softmax((p + s.input("length")) * 0.5), "expected matmul, found add"),
    (lambda s, p: softmax(keys_of(s.mask()).where(p, -2.0)), "not low enough to hide them"),
    (lambda s, p: softmax((p * 0.1).op("Tanh") * -2.0), "the soft cap is not positive"),
    (lambda s, p: softmax(p.op("Abs") + key_bias(s.mask(), LOWEST)), "expected matmul, found abs"),
    (lambda s, p: softmax(p.op("Max", -1.0)), "the scores are clamped above"),
    (lambda s, p: guarded(softmax(p), 1.0), "NaN weights are not replaced by zero"),
    (lambda s, p: softmax(p) * s.weight(2, 1, 1), "its result does not lead into the matmul"),
]


@pytest.mark.parametrize(("weigh", "reason"), REFUSES)
def test_refuses_with_the_reason(backend, s, weigh, reason):
    outcome = check(s, backend, self_attention(s.rows(), lambda products: weigh(s, products)))
    assert outcome.refused("attention", reason)
    assert "Softmaxes left: 1" in outcome.report


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ([(2, 1, 3, 4), (2, 1, 4, 3), (2, 5, 3, 3), (2, 1, 3, 4)], "broadcasts the scores to a larger shape"),
        ([(2, 2, 3, 4), (1, 2, 4, 3), (3,), (2, 2, 3, 4)], "differ in batch size"),
        ([(2, 1, 3, 4), (2, 2, 4, 3), (3,), (2, 2, 3, 4)], "do not pair up"),
        ([(2, 3, 4), (2, 4, 3), (3,), (2, 3, 257)], "the head size is not a constant from 1 to 256"),
        ([(2, 2, 2, 3, 4), (2, 2, 2, 4, 3), (3,), (2, 2, 2, 3, 4)], "more than four axes"),
    ],
)
def test_refuses_shapes(backend, s, shapes, reason):
    q, k, bias, v = (s.input(*shape) for shape in shapes)
    assert check(s, backend, softmax(q @ k + bias) @ v).refused("attention", reason)


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda q, k, v: softmax(q.cast(DOUBLE) @ k.cast(DOUBLE)) @ v.cast(DOUBLE), "there is no kernel for float64"),
        (lambda q, k, v: softmax((q @ k).cast(FLOAT16)).cast(FLOAT) @ v, "a cast rounds the scores"),
        (lambda q, k, v: softmax(q @ k).cast(DOUBLE) @ v.cast(DOUBLE), "the values and the queries differ in type"),
        (lambda q, k, v: guarded(softmax(q @ k), np.zeros((1, 1, 1, 1), np.float32)) @ v, "the guard against NaN adds"),
    ],
)
def test_refuses_types(backend, s, formula, reason):
    # Small whole numbers keep their products exact in float16.
    q, k = (s.input(2, 4, 4, values=s.random.integers(-1, 2, (2, 4, 4)).astype(np.float32)) for _ in range(2))
    assert check(s, backend, formula(q, k, s.input(2, 4, 4) * 0.1)).refused("attention", reason)


def test_the_report_names_the_softmax_and_the_node_at_fault(backend, s):
    scores = s.op("MatMul", s.input(2, 3, 4), s.input(2, 4, 3), name="scores")
    output = scores.op("Softmax", name="weights") @ s.input(2, 3, 4)
    report = check(s, backend, output, scores.op("Neg", name="spy")).report
    assert "attention left softmax 'weights': an inner value is also read by negate 'spy', at matmul 'scores'" in report


def repeated(s, axis):
    x = heads(s.rows())
    copies = [1, 1, 1, 1, 1]
    copies[axis] = 2
    shape = s.op("Concat", x.size(0).unsqueeze(0), [4], x.size(2).unsqueeze(0), [4], axis=0)
    return x.unsqueeze(axis).op("Expand", copies).op("Reshape", shape)


@pytest.mark.parametrize("axis", [2, 1])
def test_grouped_heads(backend, s, axis):
    outcome = check(
        s, backend, softmax(heads(s.rows(16), 4) @ repeated(s, axis).transpose(0, 1, 3, 2)) @ repeated(s, axis)
    )
    if axis == 2:
        assert outcome.fired("grouped_heads") == 1
        assert "expand" not in outcome.operators
    else:
        assert outcome.refused("grouped_heads", "a key head's copies are not neighbours")


@pytest.mark.parametrize(("heads_first", "bias_axes"), [(False, 1), (False, 3), (True, 3)])
def test_stacked_heads(backend, s, heads_first, bias_axes):
    def stacked(width):
        x = s.input(*((3, "batch") if heads_first else ("batch", 3)), 6, width)
        return x.reshape(-1, 6, width)

    bias = stacked(6) if bias_axes == 3 else s.input(6)
    outcome = check(s, backend, softmax(stacked(4) @ stacked(4).transpose(0, 2, 1) + bias) @ stacked(2))
    assert outcome.fired("unstack_heads") == 1


def test_a_batch_with_no_constant_factor_is_not_split(backend, s):
    outcome = check(s, backend, softmax(s.rows() @ s.rows().transpose(0, 2, 1)) @ s.rows())
    assert (outcome.fired("attention"), outcome.fired("unstack_heads")) == (1, 0)


def stored(s, x, matrix):
    ends = s.op("Concat", x.size(1).unsqueeze(0), x.size(1).unsqueeze(0), axis=0)
    return s.constant(matrix).op("Slice", [0, 0], ends)


def flawed_triangle():
    matrix = np.tri(40, dtype=bool)
    matrix[31, 17] = False
    return matrix


def square(s, x):
    return x.positions().unsqueeze(0) + x.positions().unsqueeze(1)


def alibi(s, offsets):
    return s.weight(2, 1, 1) * offsets.op("Abs").cast(FLOAT)


def every_query(x):
    return (x.positions() < 0).op("Not").unsqueeze(1)


BIASES = [
    ("drop_zero_bias", True, lambda s, x: every_query(x).where(0.0, LOWEST)),
    ("drop_zero_bias", False, lambda s, x: (x.positions() < 1000).where(0.0, LOWEST)),
    ("drop_zero_bias", False, lambda s, x: distances(x).op("Equal", 0).where(1.0, 0.0)),
    ("causal_mask", True, lambda s, x: (distances(x) <= 0).where(0.0, LOWEST)),
    ("causal_mask", True, lambda s, x: (distances(x) < 1).op("Not").cast(FLOAT) * -1e30),
    ("causal_mask", False, lambda s, x: (distances(x) < 1).op("Not").cast(FLOAT) * -1e4),  # Scores have no bound.
    ("causal_mask", True, lambda s, x: stored(s, x, np.tri(40, dtype=bool)).where(0.0, -np.inf)),
    ("causal_mask", True, lambda s, x: s.constant(LOWEST).op("Expand", distances(x).op("Shape")).op("Trilu", 1)),
    ("causal_mask", False, lambda s, x: (distances(x) <= 1).where(0.0, LOWEST)),
    ("causal_mask", False, lambda s, x: (distances(x) < 0).where(0.0, LOWEST)),
    ("causal_mask", False, lambda s, x: (distances(x) < 0).where(LOWEST, 0.0)),
    ("causal_mask", False, lambda s, x: (distances(x) <= 0).where(0.0, -5.0)),
    ("causal_mask", False, lambda s, x: ((distances(x) <= 0) & (0 - distances(x) < 100)).where(0.0, LOWEST)),
    ("causal_mask", False, lambda s, x: stored(s, x, flawed_triangle()).where(0.0, LOWEST)),
    ("causal_mask", False, lambda s, x: ((distances(x) <= 0) & keys_of(s.mask())).where(0.0, LOWEST)),
    ("key_mask", True, lambda s, x: (every_query(x) & keys_of(s.mask())).where(0.0, LOWEST)),
    ("key_mask", True, lambda s, x: (every_query(x) & keys_of(s.mask())).where(0.0, -2.0)),
    ("key_mask", False, lambda s, x: (keys_of(m := s.mask()) & m.cast(BOOL).unsqueeze(1, 3)).where(0.0, LOWEST)),
    ("key_mask", False, lambda s, x: (every_query(x) & keys_of(s.mask())).transpose(0, 1, 3, 2).where(0.0, LOWEST)),
    ("key_mask", False, lambda s, x: every_query(x).cast(FLOAT) * key_bias(s.mask(), -2.0)),
    ("relative_bias", True, lambda s, x: bucket_bias(x)),
    ("relative_bias", True, lambda s, x: bucket_bias(x, 1, 1 - distances(x) * 2)),
    ("relative_bias", True, lambda s, x: key_bias(s.mask(), LOWEST) + bucket_bias(x).unsqueeze(0)),
    ("relative_bias", True, lambda s, x: alibi(s, distances(x))),
    ("relative_bias", False, lambda s, x: alibi(s, square(s, x))),
    ("relative_bias", False, lambda s, x: bucket_bias(x, 2, square(s, x))),
    ("relative_bias", False, lambda s, x: bucket_bias(x, 2, distances(x) + x.size(1) - 6)),
    (
        "relative_bias",
        False,
        lambda s, x: bucket_bias(x, 2, (ids := s.input("length", values=np.arange(6) ** 2)) - ids.unsqueeze(1)),
    ),
    ("relative_bias", False, lambda s, x: bucket_bias(x).op("Slice", [-1], [-9], [0], [-1])),
]


@pytest.mark.parametrize(("rule", "fires", "bias"), BIASES)
def test_biases_are_proved_not_guessed(backend, s, rule, fires, bias):
    x = s.rows()
    outcome = check(s, backend, self_attention(x, lambda products: softmax(products * 0.5 + bias(s, x))))
    assert outcome.fired("attention") == 1
    assert outcome.fired(rule) == fires


def test_weights_that_are_stacked_for_their_product(backend, s):
    q, k, v = (s.input("batch", 2, "length", 4) for _ in range(3))
    stacked = lambda x: x.op("Reshape", s.op("Concat", [-1], x.op("Shape", start=2), axis=0))  # noqa: E731
    outcome = s.check(backend, (stacked(softmax(q @ k.transpose(0, 1, 3, 2))) @ stacked(v)).op("Tanh"))
    assert (outcome.fired("unflatten_weights"), outcome.fired("attention")) == (1, 1)


@pytest.mark.parametrize(("fill", "fires"), [(LOWEST, 1), (-20.0, 0)])
def test_a_mask_that_overwrites_a_relative_bias(backend, s, fill, fires):
    x, is_real = s.rows(), s.mask().unsqueeze(1, 2).cast(BOOL)
    output = self_attention(x, lambda scores: softmax(scores * 0.1 + is_real.where(bucket_bias(x), fill)))
    assert s.check(backend, output).fired("relative_bias") == fires
