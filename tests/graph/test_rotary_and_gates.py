"""Rotary embedding and gated projections become one operator each, in every spelling, and near misses do not."""

import numpy as np
import pytest
from sketch import DOUBLE, FLOAT, FLOAT16, MASK, Sketch, heads, key_bias, softmax

END = 1 << 30


@pytest.fixture
def s():
    return Sketch()


def cut(x, start, end=END, step=1, axis=-1):
    return x.op("Slice", [start], [end], [axis], [step])


def join(a, b, axis=-1):
    return a.op("Concat", b, axis=axis)


def weave(a, b):
    return join(a.unsqueeze(-1), b.unsqueeze(-1)).reshape(0, 0, 0, -1)


def angles(x, pairs=4):
    """[1, 1, length, pairs] for x [batch, length, ...]."""
    code = FLOAT16 if x.sketch.dtype == np.float16 else FLOAT
    return x.positions().cast(code).unsqueeze(0, 1, 3) * x.sketch.weight(pairs)


def halves(x, a, pairs=4, swap=lambda a, b: join(b.op("Neg"), a), double=lambda a: join(a, a)):
    both = double(a)
    return x * both.op("Cos") + swap(cut(x, 0, pairs), cut(x, pairs)) * both.op("Sin")


def interleaved(x, a, double=lambda a: weave(a, a)):
    return x * double(a.op("Cos")) + weave(cut(x, 1, step=2).op("Neg"), cut(x, 0, step=2)) * double(a.op("Sin"))


def paired(real, imaginary, a, together):
    cos, sin = a.op("Cos"), a.op("Sin")
    return together(real * cos - imaginary * sin, imaginary * cos + real * sin)


def as_complex(x, a):
    split = x.reshape(0, 0, 0, 4, 2)
    return paired(split.op("Gather", 0, axis=4), split.op("Gather", 1, axis=4), a, weave)


def stored(x, rows, double=lambda table: np.tile(table, 2)):
    """From tables with a row for each position."""
    table = double(x.sketch.random.normal(size=(9, 4))).astype(x.sketch.dtype)
    cos, sin = (x.sketch.constant(f(table)).op("Gather", rows.positions()) for f in (np.cos, np.sin))
    return x * cos + join(cut(x, 4) * -1.0, cut(x, 0, 4)) * sin


def standard(x, rows, pairs=4, **attributes):
    s = x.sketch
    return x.op("RotaryEmbedding", s.weight(9, pairs), s.weight(9, pairs), s.ids(9), **attributes)


ROTATIONS = {
    "halves": lambda x, rows: halves(x, angles(rows)),
    "tiled": lambda x, rows: halves(x, angles(rows), double=lambda a: a.op("Tile", [1, 1, 1, 2])),
    "stored": stored,
    "interleaved": lambda x, rows: interleaved(x, angles(rows)),
    "repeated": lambda x, rows: interleaved(
        x, angles(rows), lambda a: a.unsqueeze(4).op("Tile", [1, 1, 1, 1, 2]).reshape(0, 0, 0, 8)
    ),
    "gathered": lambda x, rows: interleaved(x, angles(rows), lambda a: a.op("Gather", np.arange(8) // 2, axis=3)),
    "paired": lambda x, rows: paired(cut(x, 0, 4), cut(x, 4), angles(rows), join),
    "complex": lambda x, rows: as_complex(x, angles(rows)),
    "partial": lambda x, rows: join(halves(cut(x, 0, 6), angles(rows, 3), 3), cut(x, 6)),
    "standard": standard,
    "standard interleaved": lambda x, rows: standard(x, rows, interleaved=1),
    "standard partial": lambda x, rows: standard(x, rows, 2, rotary_embedding_dim=4, interleaved=1),
    "after a norm": lambda x, rows: halves(x.op("RMSNormalization", x.sketch.weight(8)), angles(rows)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("form", ROTATIONS)
def test_rotations(backend, form, dtype):
    s = Sketch(dtype)
    rows = s.rows(16)
    outcome = s.check(backend, ROTATIONS[form](heads(rows), rows).transpose(0, 2, 1, 3))
    assert outcome.operators.get("rotary") == 1, outcome
    assert not {"transpose", "concat", "add", "subtract", "negate"} & outcome.operators.keys(), outcome


def test_a_rotation_without_heads(backend, s):
    x = s.rows()
    assert s.check(backend, halves(x, angles(x).reshape(-1, 4))).operators["rotary"] == 1


def test_casts_around_a_16_bit_rotation_go(backend):
    s = Sketch(np.float16)
    rows = s.rows(16)
    turned = halves(heads(rows).cast(FLOAT), angles(rows).cast(FLOAT))
    assert s.check(backend, turned.cast(FLOAT16)).fired("rotary_casts") == 1


NOT_PAIRED = "the two channels of a pair are not proved to have one angle"
NOT_SWAPPED = "the channels that are swapped are not pairs"
NOT_MIXED = "the channels that are mixed are not pairs"
REFUSES = [
    ("rotary", lambda x, r: halves(x, angles(r), double=lambda a: join(a, a * 2.0)), NOT_PAIRED),
    ("rotary", lambda x, r: halves(x, angles(r), double=lambda a: weave(a, a)), NOT_PAIRED),
    ("rotary", lambda x, r: halves(x, angles(r, 8), double=lambda a: a), NOT_PAIRED),
    ("rotary", lambda x, r: interleaved(x, angles(r), lambda a: join(a, a)), NOT_PAIRED),
    ("rotary", lambda x, r: interleaved(x, angles(r), lambda a: a.op("Tile", [1, 1, 1, 2])), NOT_PAIRED),
    ("rotary", lambda x, r: stored(x, r, lambda table: np.repeat(table, 2, 1)), NOT_PAIRED),
    ("rotary", lambda x, r: halves(x, angles(r), swap=lambda a, b: join(a.op("Neg"), b)), NOT_SWAPPED),
    ("rotary", lambda x, r: halves(x, angles(r), swap=lambda a, b: weave(b.op("Neg"), a)), NOT_SWAPPED),
    ("rotary", lambda x, r: halves(x, angles(r), pairs=3), NOT_SWAPPED),
    ("rotary", lambda x, r: halves(x, angles(r), swap=lambda a, b: join(cut(x * x, 4).op("Neg"), a)), NOT_SWAPPED),
    ("rotary", lambda x, r: halves(x, angles(r), swap=lambda a, b: join(b * -2.0, a)), "is not negated"),
    ("rotary", lambda x, r: halves(x, x.sketch.input(3, 1, 1, 1, 4)), "to a larger shape"),
    ("rotary", lambda x, r: halves(x.cast(DOUBLE), angles(r).cast(DOUBLE)), "there is no kernel for float64"),
    ("rotary", lambda x, r: halves(x.sketch.input(2, 2, 260), x.sketch.input(130), 130), "up to 256"),
    ("rotary_pairs", lambda x, r: paired(cut(x, 0, 4), cut(x, 4), angles(r), weave), NOT_MIXED),
    ("rotary_pairs", lambda x, r: paired(cut(x, 4), cut(x, 0, 4), angles(r), join), NOT_MIXED),
    ("rotary_pairs", lambda x, r: paired(cut(x, 0, 4), cut(x, 4), angles(r, 1), join), "not one angle for each pair"),
]


@pytest.mark.parametrize(("rule", "formula", "reason"), REFUSES)
def test_near_misses_of_rotations(backend, s, rule, formula, reason):
    rows = s.rows(16)
    outcome = s.check(backend, formula(heads(rows), rows))
    assert outcome.refused(rule, reason), outcome


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("partial_rotary", lambda x, r: join(halves(cut(x, 0, 6), angles(r, 3), 3), cut(x, 0, 2))),
        ("partial_rotary", lambda x, r: join(halves(cut(x, 2), angles(r, 3), 3), cut(x, 6))),
        ("rotary_casts", lambda x, r: halves(x.cast(FLOAT16).cast(FLOAT), angles(r)).cast(DOUBLE)),
        ("norm_transposes", lambda x, r: x.op("RMSNormalization", x.sketch.weight(8)).transpose(1, 0, 2, 3)),
        (
            "norm_transposes",
            lambda x, r: r.transpose(0, 2, 1).op("RMSNormalization", r.positions().cast(FLOAT)).transpose(0, 2, 1),
        ),
    ],
)
def test_what_stands_around_a_rotation_may_stay(backend, s, rule, formula):
    rows = s.rows(16)
    assert not s.check(backend, formula(heads(rows), rows)).fired(rule)


@pytest.mark.parametrize(("order", "other_angles", "calls"), [("qkv", False, 1), ("qvk", False, 2), ("qkv", True, 2)])
def test_neighbouring_queries_and_keys_rotate_at_once(backend, s, order, other_angles, calls):
    x, mask = s.rows(), s.mask()
    both, turns = s.linear(x, 8, 48), angles(x)
    q, k, v = (heads(cut(both, 16 * order.index(name), 16 * order.index(name) + 16)) for name in "qkv")
    products = halves(q, turns) @ halves(k, angles(x) if other_angles else turns).transpose(0, 1, 3, 2)
    output = (softmax(products * 0.1 + key_bias(mask)) @ v).transpose(0, 2, 1, 3)
    outcome = s.check(backend, output, real=MASK)
    assert (outcome.operators["rotary"], outcome.operators["unpack"]) == (calls, 1)


def silu(x):
    return x * x.op("Sigmoid")


GATES = {
    "two": lambda s, x: silu(x @ s.weight(8, 5)) * (x @ s.weight(8, 5)),
    "unlike": lambda s, x: s.linear(x, 8, 5) * (x @ s.weight(5, 8).transpose(1, 0)).op("Gelu"),
    "split": lambda s, x: cut(y := s.linear(x, 8, 10), 0, 5).op("Gelu") * cut(y, 5),
    "gate last": lambda s, x: cut(y := s.linear(x, 8, 10), 0, 5) * silu(cut(y, 5)),
    "alternate": lambda s, x: cut(y := x @ s.weight(10, 8).transpose(1, 0), 0, step=2).op("Relu") * cut(y, 1, step=2),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("form", GATES)
def test_gates(backend, form, dtype):
    s = Sketch(dtype)
    assert s.check(backend, GATES[form](s, s.rows())).operators == {"gated_linear": 1}


@pytest.mark.parametrize(
    ("rule", "formula", "reason"),
    [
        ("gated_linear", lambda s, x: s.linear(x, 8, 5) * s.linear(x, 8, 5), "neither projection has an activation"),
        ("gated_linear", lambda s, x: silu(s.linear(x, 8, 1)) * s.linear(x, 8, 5), "the projections differ in width"),
        ("gated_linear", lambda s, x: silu(s.linear(x, 8, 5)) * (y := s.linear(x, 8, 5)) - y, "also read by subtract"),
        ("split_gated_linear", lambda s, x: silu(cut(y := s.linear(x, 8, 6), 0, 1)) * cut(y, 1), "are not halves"),
        (
            "split_gated_linear",
            lambda s, x: silu(cut(y := s.linear(s.input(4, 8), 8, 4), 0, 2, axis=0)) * cut(y, 2, axis=0),
            "are not halves",
        ),
    ],
)
def test_near_misses_of_gates(backend, s, rule, formula, reason):
    outcome = s.check(backend, formula(s, s.rows()))
    assert outcome.refused(rule, reason), outcome


@pytest.mark.parametrize("up", [lambda s, x: s.linear(s.rows(), 8, 5), lambda s, x: silu(s.linear(x, 8, 5))])
def test_other_products_are_no_gates(backend, s, up):
    x = s.rows()
    assert "gated_linear" not in s.check(backend, silu(s.linear(x, 8, 5)) * up(s, x)).operators


@pytest.mark.parametrize("fires", [1, 0])
def test_tables_with_their_channels_first(backend, s, fires):
    """As ONNX Runtime's optimiser leaves them."""
    rows = s.rows(16)
    x, a = heads(rows), angles(rows).transpose(0, 1, 3, 2)
    both = join(a, a if fires else a * 2.0, 2)
    cos, sin = (both.op(name).transpose(0, 1, 3, 2) for name in ("Cos", "Sin"))
    assert s.check(backend, x * cos + join(cut(x, 4).op("Neg"), cut(x, 0, 4)) * sin).fired("rotary") == fires
