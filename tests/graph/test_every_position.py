"""With default options a model gives what its graph says: at padded positions, and for masks and ids of any value."""

import numpy as np
import pytest
import serrate
from sketch import FLOAT, LOWEST, MASK, Sketch, distances, heads, key_bias, self_attention, softmax
from test_remove_padding import BY_POSITION, POOLINGS, PROVED, encoder, keys_of


@pytest.fixture
def s():
    return Sketch()


def test_an_output_that_masks_itself(backend, s):
    mask = s.mask()
    logits = encoder(s, lambda ids: key_bias(mask)) - 20.0
    outcome = s.check(backend, logits + (1.0 - mask.cast(FLOAT).unsqueeze(2)) * -10000.0)
    (found,) = outcome.model.run(s.inputs).values()
    assert (found[MASK == 0] < -10000).all()
    assert "zero_padding saves their work" in outcome.report


def test_a_late_interaction_query_reads_its_padded_rows(backend, s):
    mask = s.mask(np.tile(np.arange(6) < 2, (5, 1)).astype(np.int64))
    similarities = encoder(s, lambda ids: key_bias(mask)) @ s.input("batch", 8, 7)
    outcome = s.check(backend, similarities.op("ReduceMax", [2]).op("ReduceSum", [1]))
    assert "attention without padded keys 2" in outcome.report


@pytest.mark.parametrize("form", [*PROVED, *BY_POSITION])
def test_padded_rows_are_queries_only(backend, s, form):
    mask = s.mask()
    outcome = s.check(backend, encoder(s, lambda ids: (PROVED | BY_POSITION)[form](mask, ids)), real=MASK).by_default
    # In these two a padded query may see no key, and then takes the mean of all.
    if form in ("both sides", "window"):
        assert "pack" not in outcome.operators
    else:
        assert "attention without padded keys 2" in outcome.report
        assert outcome.model.dump().count("float32[tokens, 16]") == 2, "keys and values are projected when packed"
        assert ", 24]" not in outcome.model.dump()


@pytest.mark.parametrize("form", ["additive", "causal apart", "relative"])
@pytest.mark.parametrize("other", [2.0, 0.5, 0.9997, -1.0])
def test_masks_of_other_values(backend, s, form, other):
    values = np.where(np.arange(6) == 1, other, MASK).astype(np.float32)
    values[2] = [other, other, 0, 0, 0, 0]
    mask = s.mask(values)
    output = encoder(s, lambda ids: (PROVED | BY_POSITION)[form](mask, ids))
    s.graph.add_output(output.name)
    (found,), (wanted,) = (
        serrate.Model(s.graph, backend.device, optimize=optimize).run(s.inputs).values() for optimize in (True, False)
    )
    # A score keeps three decimals beside 10,000.
    np.testing.assert_allclose(found, wanted, atol=5e-3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 7), (2, 0), (0, 4), (3, 70)])
@pytest.mark.parametrize("form", ["chosen", "causal"])
def test_other_sizes_from_one_load(backend, s, form, shape):
    mask = s.mask()
    output = self_attention(s.rows(), lambda p: softmax(p + PROVED[form](mask, mask)))
    model, plain = s.check(backend, output).model, serrate.Model(s.graph, optimize=False)
    for share in (0, 0.5, 1):
        inputs = {"mask": (s.random.random(shape) < share).astype(np.int64)}
        inputs["input1"] = s.random.normal(size=(*shape, 8)).astype(np.float32)
        np.testing.assert_allclose(*model.run(inputs).values(), *plain.run(inputs).values(), atol=1e-4)


def test_keys_that_share_a_projection_in_another_way(backend, s):
    mask, x = s.mask(), s.rows()
    together = heads(s.linear(x, 8, 24))
    q, k, v = (together.op("Slice", [i], [i + 4], [3]) for i in (0, 4, 8))
    outcome = s.check(backend, softmax(q @ k.transpose(0, 1, 3, 2) + key_bias(mask, LOWEST)) @ v)
    assert (outcome.operators["linear"], "attention without padded keys 1" in outcome.report) == (1, True)


MILD = {
    "added": lambda m, p: p + key_bias(m),
    "added, 1e9": lambda m, p: p * 1e6 + key_bias(m, -1e9),
    "causal": lambda m, p: p + (distances(m) <= 0).where(0.0, -1e4),
    "overwritten": lambda m, p: keys_of(m).where(p, -1e4),
    "overwritten twice": lambda m, p: keys_of(m).where((distances(m) <= 0).where(p, -1e4), -2e4),
    "overwritten, then added": lambda m, p: (distances(m) <= 0).where(p, -1e4) + key_bias(m),
}


@pytest.mark.parametrize("normed", [False, True])
@pytest.mark.parametrize("form", MILD)
def test_scores_that_outweigh_a_mild_mask(backend, s, form, normed):
    mask, x = s.mask(), s.rows()
    x = x.op("LayerNormalization", s.constant(np.full(8, 300, np.float32))) if normed else x * 300.0
    q, k = (heads(s.linear(x, 8, 8)) for _ in range(2))
    mixed = softmax(MILD[form](mask, q @ k.transpose(0, 1, 3, 2))) @ heads(x / 300.0)
    outcome = s.check(backend, mixed * mask.cast(FLOAT).unsqueeze(1, 3))
    assert (outcome.operators["attention"], outcome.fired("causal_mask")) == (1, 0)
    assert ("not proved to outweigh the scores; zero_padding" in outcome.report) == (form != "causal")


@pytest.mark.parametrize("form", ["added", "causal", "overwritten"])
def test_a_norm_bounds_the_scores(backend, s, form):
    mask, x = s.mask(), s.rows().op("LayerNormalization", 1.0 + s.weight(8), s.weight(8))
    outcome = s.check(backend, POOLINGS["mean"](self_attention(x, lambda p: softmax(MILD[form](mask, p))), mask))
    assert outcome.fired("causal_mask") if form == "causal" else "remove_padding: attention 1," in outcome.report


@pytest.mark.parametrize("fill", [LOWEST, -np.inf])
def test_a_bias_that_is_nan_where_it_is_overwritten(backend, s, fill):
    x = s.rows()
    decay = (1.0 - distances(x).cast(FLOAT)).op("Log") * -1.0
    outcome = s.check(backend, self_attention(x, lambda p: softmax((distances(x) <= 0).where(p + decay, fill))))
    assert outcome.fired("attention")


def test_the_first_slice_of_no_tokens_is_empty(backend, s):
    mask = s.mask()
    model = s.check(backend, POOLINGS["first slice"](encoder(s, lambda ids: key_bias(mask, LOWEST)), mask)).model
    (found,) = model.run({name: np.zeros((2, 0), np.int64) for name in s.inputs}).values()
    assert found.shape == (2, 0, 8)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_negative_id_counts_from_the_end(backend, s, dtype):
    ids = s.input("tokens", values=np.array([-1, 0, -9, 8], dtype))
    outcome = s.check(backend, s.weight(9, 8).op("Gather", ids).op("LayerNormalization", 1.0 + s.weight(8)))
    assert outcome.operators == {"embedding_norm": 1}
    with pytest.raises(serrate.FaultError, match="id is -10"):
        outcome.model.run({ids.name: np.array([-10], dtype)})


@pytest.mark.parametrize("passes", [[], ["embedding_norm_fuse"]])
def test_a_bad_id_in_removed_padding_is_a_fault(backend, s, passes):
    mask = s.mask()
    pooled = POOLINGS["mean"](encoder(s, lambda ids: key_bias(mask)), mask)
    outcome = s.check(backend, pooled, disabled_passes=passes)
    assert "remove_padding: attention 2," in outcome.report
    bad = s.inputs | {"input1": np.where(MASK, s.inputs["input1"], 9)}
    with pytest.raises(serrate.FaultError, match=r"is 9, .* 9 entries; it comes from the input 'input1'"):
        outcome.model.run(bad)
    unread = serrate.Model(s.graph, backend.device, zero_padding=True).run(bad)
    np.testing.assert_allclose(unread[pooled.name], outcome.model.run(s.inputs)[pooled.name], atol=1e-5)


def test_a_constant_near_gelus_is_not_replaced(backend, s):
    x = s.rows()
    assert not s.check(backend, x * (0.5 * (1.0 + (x / 1.41421).op("Erf")))).fired("gelu")
