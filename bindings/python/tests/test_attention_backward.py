"""Each keyword reaches the backward pass: its gradients predict how the float64 reference changes."""

import attention_reference as reference
import numpy as np
import pytest
import serrate
from attention_reference import make_qkv, normal, offsets_of

Q_OFFSETS, KV_OFFSETS = offsets_of([5, 0, 20, 3]), offsets_of([9, 4, 31, 0])
OPTIONS = {
    "plain": {},
    "scale": {"scale": 0.05},
    "top left": {"causal": True, "align": "top_left"},
    "window": {"window": (3, 1)},
    "softcap": {"softcap": 1.5},
    "alibi": {"alibi_slopes": np.float32([0.5, 0.25, 0.1, 0.01])},
    "terms": {
        "sinks": normal(4),
        "bias": normal(1, 4, 20, 31),
        "block_bias": normal(5 * 9 + 20 * 31),
        "relative_bias": normal(4, 9),
    },
}


@pytest.mark.parametrize("name", OPTIONS)
def test_gradients_match_finite_differences(backend, name):
    values = {"q": normal(30, 4, 16, seed=1), "k": normal(44, 2, 16, seed=2), "v": normal(44, 2, 16, seed=3)}
    values |= {"q_offsets": Q_OFFSETS, "kv_offsets": KV_OFFSETS, **OPTIONS[name]}
    terms = list(OPTIONS[name]) if name == "terms" else []
    out, lse = backend.run(serrate.attention, return_lse=True, **values)
    grad_out, grad_lse = normal(*out.shape, seed=4), normal(*lse.shape, seed=5)
    gradients = backend.run(
        serrate.attention_backward, grad_out, out=out, lse=lse, grad_lse=grad_lse, grad_terms=terms, **values
    )

    def loss(**changed):
        moved_out, moved_lse = reference.packed(**values | changed)
        return (moved_out * grad_out).sum() + (np.where(np.isfinite(moved_lse), moved_lse, 0) * grad_lse).sum()

    for key, gradient in zip(["q", "k", "v", *terms], gradients, strict=True):
        step = 1e-6 * normal(*gradient.shape, dtype=np.float64, seed=6)
        wanted = (loss(**{key: values[key] + step}) - loss(**{key: values[key] - step})) / 2
        assert (gradient * step).sum() == pytest.approx(wanted, rel=1e-4, abs=1e-10), key


@pytest.mark.parametrize(("mode", "kept"), [("upscale_in_train", 4 / 3), ("downscale_in_infer", 1)])
def test_dropout_is_the_same_in_both_passes_and_on_the_cpu(backend, mode, kept):
    zeros, identity = np.zeros((64, 1, 64), np.float32), np.eye(64, dtype=np.float32)[:, None]
    dropout = serrate.Dropout(0.25, seed=-5, offset=1, state=backend.put(np.int64([2, 3])), mode=mode)
    out, lse = backend.run(serrate.attention, zeros, zeros, identity, dropout=dropout, return_lse=True)
    on_cpu = serrate.attention(zeros, zeros, identity, dropout=serrate.Dropout(0.25, seed=-3, offset=4, mode=mode))
    np.testing.assert_allclose(np.unique(on_cpu), [0, kept / 64], rtol=1e-6)
    np.testing.assert_allclose(out, on_cpu, rtol=1e-5)
    assert 0.22 < (out == 0).mean() < 0.28
    gradients = backend.run(serrate.attention_backward, identity, zeros, zeros, identity, out, lse, dropout=dropout)
    np.testing.assert_allclose(gradients[2][:, 0], out[:, 0].T, rtol=1e-5)


def test_gradients_go_where_the_caller_says():
    q, k, v = make_qkv(9)
    out, lse = serrate.attention(q, k, v, return_lse=True)
    fused = np.full((9, 3, 2, 16), np.nan, np.float32)
    places = {"grad_q": fused[:, 0], "grad_k": fused[:, 1], "grad_v": fused[:, 2]}
    serrate.attention_backward(q, q, k, v, out, lse, deterministic=True, **places)
    np.testing.assert_array_equal(fused, np.stack(serrate.attention_backward(q, q, k, v, out, lse), axis=1))


def test_both_passes_can_share_batch_invariant():
    q, k, v = make_qkv(9)
    results = serrate.attention(q, k, v, batch_invariant=True, return_lse=True)
    found = serrate.attention_backward(q, q, k, v, *results, batch_invariant=True)
    np.testing.assert_array_equal(found, serrate.attention_backward(q, q, k, v, *results))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grad_terms": ["alibi_slopes"]}, "grad_terms is"),
        ({"grad_terms": "bias"}, "grad_terms is 'bias'"),
        ({"grad_terms": ["sinks"]}, "grad_sinks is given without sinks"),
        ({"dropout": 0.1}, "must be a serrate.Dropout"),
    ],
)
def test_refusals(options, message):
    q, k, v = make_qkv(9)
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        serrate.attention_backward(q, q, k, v, *serrate.attention(q, k, v, return_lse=True), **options)


@pytest.mark.parametrize("dim", [8, 32, 100])
def test_on_the_cpu_a_query_with_one_key_gets_exactly_no_gradient(dim):
    q, k, v, grad_out = np.random.default_rng(0).standard_normal((4, 40, 2, dim), dtype=np.float32)
    out, lse = serrate.attention(q, k, v, window=(0, 0), return_lse=True)
    grad_q, grad_k, _ = serrate.attention_backward(grad_out, q, k, v, out, lse, window=(0, 0))
    assert not grad_q.any()
    assert not grad_k.any()
