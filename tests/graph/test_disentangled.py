"""DeBERTa's relative terms are looked up by the kernel, and its mask is proved."""

import numpy as np
import pytest
from exports import LAYERS
from sketch import BOOL, LOWEST, MASK, Sketch, distances, heads, softmax
from test_exports import assert_close, check_packed, exported, load, results  # noqa: F401
from test_pooling import check_memory

ROWS = 6


@pytest.fixture
def s():
    return Sketch()


def clipped(indices, most=ROWS - 1):
    return indices.op("Max", 0).op("Min", most)


def looked_up(x, table, indices):
    """x[i] . table[indices[i, j]]"""
    products = x @ table
    shape = x.sketch.op("Concat", *(products.size(axis).unsqueeze(0) for axis in (0, 1, 2, 2)), axis=0)
    return products.op("GatherElements", indices.op("Expand", shape), axis=-1)


def by_query(q, _, ids):
    return looked_up(q, q.sketch.weight(2, 4, ROWS), clipped(3 - distances(ids))) * 0.5


def by_key(_, k, ids):
    return looked_up(k, k.sketch.weight(2, 4, ROWS), clipped(distances(ids) + 2)).transpose(0, 1, 3, 2) / 3.0


def layer(s, terms, fill=LOWEST, mask=MASK, tokens=None):
    mask, ids = s.mask(mask), s.ids(9) if tokens is None else s.input("batch", "length", values=tokens)
    x = s.weight(9, 8).op("Gather", ids)
    q, k, v = (heads(s.linear(x, 8, 8)) for _ in range(3))
    is_seen = (mask.unsqueeze(1, 2) * mask.unsqueeze(1, 3)).cast(BOOL)
    scores = is_seen.where(q @ k.transpose(0, 1, 3, 2) * 0.5 + terms(q, k, ids), fill)
    return (softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(0, 0, 8)


TERMS = {"by query": by_query, "by key": by_key, "both": lambda *x: by_query(*x) + by_key(*x)}


@pytest.mark.parametrize("terms", TERMS)
def test_the_terms_leave_the_bias(backend, s, terms):
    packed = s.check(backend, layer(s, TERMS[terms]), real=MASK)
    assert "remove_padding: attention 1" in packed.report
    for outcome in (packed, packed.by_default):
        assert outcome.fired("disentangled_bias") == 1
        assert "2, length, length" not in outcome.model.dump()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 2e-2), ("bfloat16", 1e-1)])
def test_sequences_of_several_tiles(backend, s, dtype, tolerance):
    mask = (np.arange(300) < np.array([[300], [1], [130], [65], [0]])).astype(np.int64)
    mask[2] = mask[2, ::-1]
    plain = s.check(backend, layer(s, TERMS["both"], mask=mask, tokens=s.random.integers(9, size=mask.shape))).model
    packed = type(plain)(s.graph, backend.device, dtype=dtype, zero_padding=True)
    (found,), (wanted,) = packed.run(s.inputs).values(), plain.run(s.inputs).values()
    assert_close(found, wanted * mask[..., None], tolerance)


def positions_of(ids):
    return ids.positions().unsqueeze(0) + ids.positions().unsqueeze(1)


NEAR_MISSES = {
    "by the sum of positions": lambda q, _, ids: looked_up(q, q.sketch.weight(2, 4, ROWS), clipped(positions_of(ids))),
    "from the table's end": lambda q, _, ids: looked_up(q, q.sketch.weight(2, 4, ROWS), clipped(distances(ids)) - 2),
    "of the key, by the query's place": lambda _, k, ids: by_query(k, k, ids),
    "of another value": lambda q, k, ids: by_query(q + k, k, ids),
    "a table for each sequence": lambda q, _, ids: looked_up(
        q, q.sketch.input("batch", 2, 4, ROWS), clipped(distances(ids))
    ),
    "squared": lambda *x: by_query(*x) ** 2.0,
}


@pytest.mark.parametrize("terms", NEAR_MISSES)
def test_near_misses_stay_in_the_bias(backend, s, terms):
    assert not s.check(backend, layer(s, NEAR_MISSES[terms])).fired("disentangled_bias")


def test_a_mild_fill_would_not_swallow_the_terms(backend, s):
    assert not s.check(backend, layer(s, by_query, fill=-10000.0)).fired("disentangled_bias")


def test_a_second_term_of_one_side_stays_in_the_bias(backend, s):
    outcome = s.check(backend, layer(s, lambda *x: by_query(*x) + by_query(*x)))
    assert (outcome.fired("disentangled_bias"), outcome.operators["gather_elements"]) == (1, 1)


@pytest.mark.frameworks
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_exports(backend, exported, exporter):  # noqa: F811
    path = exported("deberta-v2", "eager", exporter)
    packed, whole = load(path, backend), load(path, backend, zero_padding=False)
    assert check_packed(path, packed)["linear"] == 4 * LAYERS
    assert f"disentangled_bias {LAYERS}" in whole.report()
    for _, found, wanted in results(path, whole):
        assert_close(found, wanted)
    check_packed(path, load(path, backend, dtype="float16"), tolerance=5e-2)
    for side in ("left", "right"):
        check_memory(backend, packed, side)


@pytest.mark.frameworks
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_a_classifier_loses_its_padding_by_default(backend, exported, exporter):  # noqa: F811
    path = exported("deberta-v2", "eager", exporter, None, "classifier")
    model = load(path, backend, zero_padding=False)
    assert f"remove_padding: attention {LAYERS}," in model.report()
    for _, found, wanted in results(path, model):
        assert_close(found, wanted)
    check_memory(backend, model, "right")
