"""remove_padding packs where that is proved right, and says why not elsewhere."""

import numpy as np
import pytest
import serrate
from sketch import (
    BOOL,
    FLOAT,
    INT64,
    LOWEST,
    MASK,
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


def encoder(s, bias, between=lambda x: x):
    """Two layers of BERT. `bias` makes what is added to the scores from the ids."""
    ids = s.ids(9)
    added = bias(ids)

    def norm(x):
        return x.op("LayerNormalization", 1.0 + s.weight(8), s.weight(8))

    def layer(x):
        x = norm(x + s.linear(self_attention(x, lambda products: softmax(products * 0.5 + added)), 8, 8))
        return norm(x + s.linear(s.linear(x, 8, 12).op("Gelu"), 12, 8))

    return layer(between(layer(norm(s.weight(9, 8).op("Gather", ids) + s.weight(9, 8).op("Gather", ids.positions())))))


def keys_of(mask):
    return mask.cast(BOOL).unsqueeze(1, 2)


def looked_up(mask, batch_step=None):
    """mask[b, j] by a flat index, as newer exports have it."""
    index = mask.positions(0).unsqueeze(1, 2, 3) * (batch_step or mask.size(1)) + mask.positions()
    return mask.cast(BOOL).reshape(-1).op("Gather", index)


PROVED = {
    "additive": lambda m, ids: key_bias(m),
    "chosen": lambda m, ids: m.op("Equal", 0).unsqueeze(1, 2).where(LOWEST, 0.0),
    "looked up": lambda m, ids: looked_up(m).where(0.0, LOWEST),
    "logarithm": lambda m, ids: (m.cast(FLOAT).unsqueeze(1, 2).op("Log")).op("Max", LOWEST),
    "both sides": lambda m, ids: (keys_of(m) & m.cast(BOOL).unsqueeze(1, 3)).where(0.0, LOWEST),
    "causal": lambda m, ids: (keys_of(m) & (distances(ids) <= 0)).where(0.0, LOWEST),
    "causal apart": lambda m, ids: key_bias(m) + (distances(ids) <= 0).where(0.0, -1e9),
}
BY_POSITION = {
    "relative": lambda m, ids: bucket_bias(ids) + key_bias(m),
    "window": lambda m, ids: (keys_of(m) & (distances(ids).op("Abs") <= 2)).where(0.0, LOWEST),
    "relative and causal": lambda m, ids: bucket_bias(ids) + PROVED["causal"](m, ids),
    "absolute": lambda m, ids: m.sketch.weight(9).op("Gather", ids.positions()) + key_bias(m),
}


@pytest.mark.parametrize("form", [*PROVED, *BY_POSITION])
def test_left_padding_holes_and_empty_rows(backend, s, form):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: (PROVED | BY_POSITION)[form](mask, ids)), real=MASK)
    assert "remove_padding: attention 2" in outcome.report
    assert ("only padding at the ends" in outcome.report) == (form == "absolute")
    assert ("holes between a row's tokens stay" in outcome.report) == form.startswith(("relative", "window"))
    assert outcome.operators["unpack"] == 1
    if form in PROVED:
        assert outcome.operators["offsets"] == 1
        # The ids and the positions; nothing is left of the mask's expression.
        assert outcome.operators["pack"] == 2
        assert not {"where", "cast", "multiply", "transpose"} & outcome.operators.keys()


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int32, np.float32])
def test_masks_of_any_type(backend, s, dtype):
    mask = s.mask(MASK.astype(dtype))
    s.check(backend, encoder(s, lambda ids: key_bias(mask)), real=MASK)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_mask_that_must_be_zero_or_one_is_checked(backend, s, dtype):
    mask = s.mask(MASK.astype(dtype))
    outcome = s.check(backend, encoder(s, lambda ids: key_bias(mask)), real=MASK)
    assert "must hold only 0 and 1" in outcome.report
    with pytest.raises(serrate.Error, match="only 0 and 1"):
        outcome.model.run(s.inputs | {"mask": (MASK * (2 if dtype == np.int64 else 0.5)).astype(dtype)})


def test_a_mask_that_is_tested_against_zero_may_hold_anything(backend, s):
    mask = s.mask(MASK * np.array([7, -1, 2, 1, 3, 9]))
    assert "0 and 1" not in s.check(backend, encoder(s, lambda ids: PROVED["chosen"](mask, ids)), real=MASK).report


def test_a_mask_that_is_computed_from_the_ids(backend, s):
    ids = s.input("batch", "length", values=np.where(MASK, np.arange(2, 8), 1))
    bias = ids.op("Equal", 1).op("Not").unsqueeze(1, 2).where(0.0, LOWEST)
    s.check(backend, self_attention(s.weight(9, 8).op("Gather", ids), lambda p: softmax(p + bias)), real=MASK)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 7), (2, 0), (0, 4)])
@pytest.mark.parametrize("form", ["additive", "relative"])
def test_other_sizes_from_one_load(backend, s, form, shape):
    mask = s.mask()
    model = s.check(backend, encoder(s, lambda ids: (PROVED | BY_POSITION)[form](mask, ids)), real=MASK).model
    plain = serrate.Model(s.graph, optimize=False)
    for fill in (0, 1):
        inputs = {name: np.full(shape, fill) for name in s.inputs}
        for found, wanted in zip(model.run(inputs).values(), plain.run(inputs).values(), strict=True):
            np.testing.assert_allclose(found, wanted * fill, atol=1e-4)


@pytest.mark.parametrize("rows", [slice(None), slice(3, 4)])
def test_fixed_shapes(backend, s, rows):
    real = MASK[rows]
    mask = s.input(*real.shape, values=real)
    bias = (looked_up(mask) & s.constant(np.tri(6, dtype=bool))).where(0.0, LOWEST)
    s.check(backend, self_attention(s.input(*real.shape, 8), lambda p: softmax(p + bias)), real=real)


def test_padding_stays_if_an_outputs_shape_would_mislead(backend, s):
    bias = key_bias(s.input(5, 5, values=MASK[:, 1:].copy()), LOWEST)
    output = self_attention(s.input(5, 5, 8), lambda p: softmax(p + bias)).transpose(1, 0, 2)
    assert "does not show where its tokens are" in s.check(backend, output).report


def test_the_attention_operator(backend, s):
    x, mask = s.rows(), s.mask()
    q, k, v = (s.linear(x, 8, 8) for _ in range(3))
    keeps = keys_of(mask) & (x.positions() < 0).op("Not").unsqueeze(1)
    outcome = s.check(backend, s.op("Attention", q, k, v, keeps, q_num_heads=2, kv_num_heads=2, is_causal=1), real=MASK)
    assert (outcome.operators["linear"], outcome.operators["pack"]) == (1, 1)


def test_heads_that_are_merged_with_the_batch(backend, s):
    x, mask = s.rows(), s.mask()

    def shape(*sizes):
        return s.op("Concat", *(size if isinstance(size, list) else size.unsqueeze(0) for size in sizes), axis=0)

    batch, length = x.size(0), x.size(1)
    q, k, v = (heads(s.linear(x, 8, 8)).op("Reshape", shape([-1], length, [4])) for _ in range(3))
    scores = (q @ k.transpose(0, 2, 1)).op("Reshape", shape(batch, [2], length, length)) + key_bias(mask)
    stacked = softmax(scores.op("Reshape", shape([-1], length, length))) @ v
    output = stacked.op("Reshape", shape(batch, [2], length, [4])).transpose(0, 2, 1, 3)
    assert "transpose" not in s.check(backend, output, real=MASK).operators


def rotated(x):
    """Rotary positions, on [batch, heads, length, dim]."""
    angles = x.positions(2).cast(FLOAT).unsqueeze(1) * x.sketch.weight(4)
    halves = x.op("Slice", [2], [4], [3]).op("Neg").op("Concat", x.op("Slice", [0], [2], [3]), axis=3)
    return x * angles.op("Cos") + halves * angles.op("Sin")


TOKEN_WISE = {
    "over channels": lambda s, x: softmax(x).op("CumSum", 2) - x.op("ReduceMax", [2]),
    "heads first": lambda s, x: rotated(heads(x)).transpose(0, 2, 1, 3).reshape(0, 0, 8),
    "length first": lambda s, x: (x.transpose(1, 2, 0) * s.weight(8, 1)).transpose(2, 0, 1),
    "flat": lambda s, x: (x.reshape(-1, 8).op("Tanh") + s.rows().reshape(-1, 8)).op("Reshape", x.op("Shape")),
    "for each sequence": lambda s, x: x + s.input("batch", 1, 8) * s.input("length", 1),
    "channels picked": lambda s, x: x.op("Gather", [7, 0, 1, 1, 2, 3, 5, 4], axis=2),
    "an axis in front": lambda s, x: (x * s.weight(3, 1, 1, 8)).op("ReduceSum", [0], keepdims=0),
    "looked up again": lambda s, x: s.weight(2, 8).op("Gather", (x.op("Gather", 0, axis=2) < 100.0).cast(INT64)) + x,
}


@pytest.mark.parametrize("form", TOKEN_WISE)
def test_token_wise_operators_run_packed(backend, s, form):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: key_bias(mask), lambda x: TOKEN_WISE[form](s, x)), real=MASK)
    assert outcome.operators["unpack"] == 1


READERS = {
    "reduce_mean": lambda s, x: x - x.mean(1),
    "reduce_max": lambda s, x: x - x.op("ReduceMax", [0]),
    "softmax": lambda s, x: softmax(x, 1),
    "cumulative_sum": lambda s, x: x.op("CumSum", 1),
    "slice": lambda s, x: x.op("Slice", [-1], [-99], [1], [-1]),
    "gather": lambda s, x: x + x.op("Gather", [0, -1], axis=1).mean(1),
    "reshape": lambda s, x: x.reshape(0, 8, -1).transpose(0, 2, 1),
    "matmul": lambda s, x: s.input("length", "length") @ x,
    "add": lambda s, x: ((column := x.mean(2)) + column.transpose(0, 2, 1)).mean(2) + x,
    "attention": lambda s, x: self_attention(x, softmax),
}


@pytest.mark.parametrize("reader", READERS)
def test_padding_stays_where_it_would_be_read(backend, s, reader):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: key_bias(mask, LOWEST), lambda x: READERS[reader](s, x)))
    assert f"padding stays for the mask 'mask': {reader} '" in outcome.report
    assert "unpack" not in outcome.operators
    assert "attention without padded keys 2" in outcome.report


UNPROVED = {
    "all hidden": lambda m: keys_of(m).where(LOWEST, LOWEST),
    "too mild": lambda m: key_bias(m, -3.0),
    "inverted": lambda m: keys_of(m).where(LOWEST, 0.0),
    "on queries": lambda m: m.cast(BOOL).unsqueeze(1, 3).where(0.0, LOWEST),
    "reversed": lambda m: key_bias(m.op("Slice", [-1], [-99], [1], [-1]), LOWEST),
    "of another row": lambda m: looked_up(m, 1).where(0.0, LOWEST),
    "only ahead": lambda m: keys_of(m).op("Or", distances(m) <= 0).where(0.0, LOWEST),
    "and anything": lambda m: key_bias(m, LOWEST) + m.sketch.input("length"),
}


@pytest.mark.parametrize("form", UNPROVED)
def test_padding_stays_unless_the_mask_hides_it(backend, s, form):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: UNPROVED[form](mask)))
    assert outcome.report.count("no [batch, length] mask is proved to hide its padded keys") == 2


def test_cross_attention_of_equal_lengths_keeps_every_query(backend, s):
    q, memory = heads(s.rows()), heads(s.rows())
    outcome = s.check(backend, softmax(q @ memory.transpose(0, 1, 3, 2) + key_bias(s.mask(), LOWEST)) @ memory)
    assert "do not come from the same tokens" in outcome.report


POOLINGS = {
    "mean": lambda x, m: (
        (x * (w := m.unsqueeze(2).cast(FLOAT))).op("ReduceSum", [1]) / w.op("ReduceSum", [1]).op("Max", 1.0)
    ),
    "max": lambda x, m: m.op("Equal", 0).unsqueeze(2).where(-9.0, x).op("ReduceMax", [1]),
    "product": lambda x, m: m.unsqueeze(1).cast(FLOAT) @ x,
    "first token": lambda x, m: x.op("Gather", 0, axis=1).op("Tanh"),
    "first slice": lambda x, m: x.op("Slice", [0], [1], [1]),
}


@pytest.mark.parametrize("form", ["chosen", "causal"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooled_outputs_are_unchanged_in_every_row(backend, s, pooling, form):
    mask = s.mask()
    outcome = s.check(backend, POOLINGS[pooling](encoder(s, lambda ids: PROVED[form](mask, ids)), mask))
    assert "remove_padding: attention 2" in outcome.report


def test_pooling_by_another_mask_keeps_padding(backend, s):
    mask = s.mask()
    pooled = POOLINGS["mean"](encoder(s, lambda ids: key_bias(mask, LOWEST)), s.ids(2))
    assert "would read padded rows" in s.check(backend, pooled).report


def test_two_towers_are_packed_each_by_its_mask(backend, s):
    masks = [s.mask(), s.input("batch", "length", values=MASK[::-1].copy())]
    towers = [POOLINGS["mean"](encoder(s, lambda ids, m=m: key_bias(m)), m) for m in masks]
    assert s.check(backend, towers[0] * towers[1]).operators["offsets"] == 2


PASSES = [
    "normalize",
    "norm_fuse",
    "activation_fuse",
    "linear_fuse",
    "attention_fuse",
    "embedding_norm_fuse",
    "residual_norm_fuse",
    "remove_padding",
]


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_can_be_switched_off(backend, s, name):
    mask = s.mask()
    output = encoder(s, lambda ids: key_bias(mask, LOWEST))
    packs = name not in ("attention_fuse", "remove_padding")
    outcome = s.check(backend, output, real=MASK if packs else None, disabled_passes=[name])
    assert outcome.report.count("switched off") == 1
    assert f"{name}: switched off" in outcome.report
    assert ("pack" in outcome.operators) == packs


def random_condition(s, mask, depth):
    """A bool that broadcasts to [batch, 1, queries, keys]."""
    pick, bound = s.random.integers(0 if depth else 4, 10), int(s.random.integers(-2, 3))
    if pick < 4:
        operator = ["And", "And", "Or", "Xor"][pick]
        return random_condition(s, mask, depth - 1).op(operator, random_condition(s, mask, depth - 1))
    leaves = [
        lambda: keys_of(mask),
        lambda: looked_up(mask),
        lambda: mask.cast(BOOL).unsqueeze(1, 3),
        lambda: distances(mask) <= 0,
        lambda: distances(mask).op(["Less", "Greater", "Equal"][s.random.integers(3)], bound),
        lambda: mask.positions().op("GreaterOrEqual", bound),
    ]
    leaf = leaves[pick - 4]()
    return leaf.op("Not") if s.random.random() < 0.15 else leaf


def test_random_masks_keep_real_tokens(backend):
    packed = 0
    for seed in range(150):
        s = Sketch(seed=seed)
        mask = s.mask()
        bias = random_condition(s, mask, 3).where(0.0, LOWEST)
        x = self_attention(s.rows(), lambda products, bias=bias: softmax(products + bias))
        packed += "unpack" in s.check(backend, x * mask.unsqueeze(2).cast(FLOAT)).operators
    assert 10 < packed < 140
