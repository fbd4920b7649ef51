"""A window in a mask becomes the kernel's, over one row of keys, and every position keeps its numbers."""

import re

import numpy as np
import pytest
import serrate
from sketch import BOOL, FLOAT, LOWEST, MASK, Sketch, bucket_bias, distances, heads, key_bias, softmax
from test_remove_padding import encoder, keys_of, looked_up


@pytest.fixture
def s():
    return Sketch()


def near(x, reach=1):
    return distances(x).op("Abs") <= reach


def behind(x, span=2):
    queries = x.positions().unsqueeze(1)
    return (queries - span < x.positions()) & (x.positions() <= queries)


def by_value(mask):
    """As exports before Transformers 5 have it."""
    inverted = 1.0 - mask.unsqueeze(1, 2).cast(FLOAT)
    return inverted.cast(BOOL).where(LOWEST, inverted)


def options_of(outcome):
    """The first attention's left span, right span and causal flag."""
    line = re.search(r"attention\(.*", outcome.model.dump())[0]
    return tuple(
        int((re.search(rf"{name}=(\d+)", line) or [0, 0])[1]) for name in ("left_span", "right_span", "causal")
    )


WINDOWS = {
    "both sides": (lambda m, x: (keys_of(m) & near(x)).where(0.0, LOWEST), (2, 2, 0)),
    "looked up": (lambda m, x: (near(x, 2) & looked_up(m)).where(0.0, LOWEST), (3, 3, 0)),
    "uneven": (lambda m, x: (keys_of(m) & (distances(x) < 3) & (distances(x) > -2)).where(0.0, LOWEST), (2, 3, 0)),
    "left only": (lambda m, x: (keys_of(m) & (distances(x) > -2)).where(0.0, LOWEST), (2, 0, 0)),
    "causal": (lambda m, x: (keys_of(m) & behind(x)).where(0.0, LOWEST), (2, 0, 1)),
    "causal and endless": (lambda m, x: (keys_of(m) & (distances(x) <= 0)).where(0.0, LOWEST), (0, 0, 1)),
    "itself": (lambda m, x: (keys_of(m) & near(x, 0)).where(0.0, LOWEST), (1, 0, 1)),
    "by value": (lambda m, x: near(x).op("Not").where(LOWEST, by_value(m)), (2, 2, 0)),
    "added": (lambda m, x: keys_of(m).where(0.0, LOWEST) + near(x).where(0.0, -np.inf), (2, 2, 0)),
    "relative": (lambda m, x: bucket_bias(x) + (keys_of(m) & near(x)).where(0.0, LOWEST), (2, 2, 0)),
}


@pytest.mark.parametrize("form", WINDOWS)
def test_windows_over_padding(backend, s, form):
    mask, (bias, wanted) = s.mask(), WINDOWS[form]
    packed = s.check(backend, encoder(s, lambda ids: bias(mask, ids)), real=MASK)
    assert "remove_padding: attention 2" in packed.report
    assert "averages_keyless" not in packed.model.dump()
    for outcome in (packed, packed.by_default):
        assert (outcome.fired("window_mask"), options_of(outcome)) == (2, wanted)
        assert "length, length" not in outcome.model.dump()


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf, -10000.0])
def test_a_window_alone_leaves_no_bias(backend, s, hidden):
    outcome = s.check(backend, encoder(s, lambda ids: near(ids).where(0.0, hidden)))
    assert options_of(outcome) == (2, 2, 0)
    assert "where" not in outcome.operators


def test_a_window_from_a_stored_band(backend, s):
    band = s.constant(np.triu(np.tril(np.ones((9, 9), bool)), -2))

    def bias(ids):
        length = ids.size(1).unsqueeze(0)
        return band.op("Slice", [0, 0], length.op("Concat", length, axis=0)).where(0.0, LOWEST)

    assert options_of(s.check(backend, encoder(s, bias))) == (3, 0, 1)


def test_a_first_token_that_sees_no_key(backend, s):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: WINDOWS["both sides"][0](mask, ids)).op("Gather", 0, axis=1))
    assert outcome.fired("window_mask") == 2
    assert "remove_padding: attention 2" in outcome.report


@pytest.mark.parametrize("keys", ["length", "keys"])
@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ({"left_window_size": 1, "right_window_size": 2}, (2, 3, 0)),
        ({"left_window_size": 2, "is_causal": 1}, (3, 0, 1)),
        ({"right_window_size": 0}, (0, 0, 1)),
    ],
)
def test_the_standard_operators_windows(backend, s, attributes, wanted, keys):
    q, k, v = heads(s.rows()), *(heads(s.input("batch", keys, 8)) for _ in range(2))
    mask = keys_of(s.mask()) if keys == "length" else None
    assert options_of(s.check(backend, q.op("Attention", k, v, mask, **attributes))) == wanted


NEAR_MISSES = {
    "mild": lambda m, x: near(x).where(0.0, -5.0),
    "dilated": lambda m, x: (near(x, 4) & distances(x).op("Abs").op("Equal", 1).op("Not")).where(0.0, LOWEST),
    "with a global token": lambda m, x: near(x).op("Or", x.positions() < 1).where(0.0, LOWEST),
    "in blocks": lambda m, x: (x.positions().unsqueeze(1) / 3).op("Equal", x.positions() / 3).where(0.0, LOWEST),
    "sloped": lambda m, x: near(x).where(distances(x).cast(FLOAT), LOWEST),
    "by the query": lambda m, x: (near(x) & m.cast(BOOL).unsqueeze(1, 3)).where(0.0, LOWEST),
    "unlike on each side": lambda m, x: (near(x) & keys_of(m).op("Or", distances(x) <= 0)).where(0.0, LOWEST),
    "as wide as half the text": lambda m, x: near(x, x.size(1) / 2).where(0.0, LOWEST),
    "not proved to outweigh": lambda m, x: key_bias(m) + near(x).where(0.0, -10000.0),
}


@pytest.mark.parametrize("form", NEAR_MISSES)
def test_other_masks_stay_whole(backend, s, form):
    mask = s.mask(np.maximum(MASK, np.arange(6) % 2))
    assert not s.check(backend, encoder(s, lambda ids: NEAR_MISSES[form](mask, ids))).fired("window_mask")


def test_a_mild_window_needs_bounded_scores(backend, s):
    q, k, v = (heads(s.rows()) for _ in range(3))
    outcome = s.check(backend, softmax(q @ k.transpose(0, 1, 3, 2) + near(s.mask()).where(0.0, -10000.0)) @ v)
    assert (outcome.fired("attention"), outcome.fired("window_mask")) == (1, 0)


def test_zero_padding_trusts_a_mild_window(backend, s):
    mask = s.mask()
    output = encoder(s, lambda ids: NEAR_MISSES["not proved to outweigh"](mask, ids))
    assert options_of(s.check(backend, output, real=MASK)) == (2, 2, 0)


def test_memory_is_linear_in_the_length(backend, s):
    mask = s.mask()
    x = s.rows()
    weights = softmax(heads(x) @ heads(x).transpose(0, 1, 3, 2) + WINDOWS["both sides"][0](mask, x))
    s.graph.add_output((weights @ heads(x)).name)
    model = serrate.Model(s.graph, backend.device)
    model.run({"mask": np.ones((1, 8192), np.int64), x.name: np.ones((1, 8192, 8), np.float32)})
    assert model.memory_statistics().peak_used_bytes < 16 << 20
