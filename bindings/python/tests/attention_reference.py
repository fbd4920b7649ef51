"""Attention in float64 NumPy, one sequence at a time, from the definitions in the docs."""

import ml_dtypes
import numpy as np

# For inputs of unit variance: a few roundings of the type.
_TOLERANCES = {np.dtype(np.float32): 2e-5, np.dtype(np.float16): 3e-3, np.dtype(ml_dtypes.bfloat16): 2e-2}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def make_qkv(rows, heads=2, dim=16, dtype=np.float32, seed=0):
    return tuple(normal(3, rows, heads, dim, dtype=dtype, seed=seed))


def offsets_of(lengths, dtype=np.int32):
    return np.cumsum([0, *lengths]).astype(dtype)


def assert_close(found, wanted):
    tolerance = _TOLERANCES[found.dtype]
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=tolerance, atol=tolerance, equal_nan=False)


def _as_term(bias):
    return np.where(bias, 0.0, -np.inf) if bias.dtype == bool else bias.astype(np.float64)


def attend(q, k, v, *, terms=(), scale=None, causal=False, align="bottom_right", window=None, softcap=None, **tables):
    """One sequence. Returns out [queries, heads, value_dim] and lse [heads, queries]."""
    q, k, v = (array.astype(np.float64) for array in (q, k, v))
    k, v = (np.repeat(array, q.shape[1] // array.shape[1], axis=1) for array in (k, v))
    scores = np.einsum("ihd,jhd->hij", q, k) * (q.shape[2] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    positions = np.arange(len(q)) + (len(k) - len(q) if align == "bottom_right" else 0)
    distance = np.arange(len(k)) - positions[:, None]
    if (slopes := tables.pop("alibi_slopes", None)) is not None:
        scores -= slopes[:, None, None] * np.abs(distance)
    if (table := tables.pop("relative_bias", None)) is not None:
        radius = table.shape[-1] // 2
        scores += _as_term(table)[..., radius + np.clip(distance, -radius, radius)]
    for term in terms:
        scores += _as_term(term)
    left, right = (np.inf if side in (None, -1) else side for side in window or (None, None))
    scores[:, (distance < -left) | (distance > (0 if causal else right))] = -np.inf
    lse = np.logaddexp.reduce(scores, axis=2, initial=-np.inf)
    if (sinks := tables.pop("sinks", None)) is not None:
        lse = np.logaddexp(lse, sinks.astype(np.float64)[:, None])
    assert not tables
    weights = np.exp(scores - np.where(np.isfinite(lse), lse, 0)[..., None])
    return np.einsum("hij,jhd->ihd", weights, v), lse


def packed(q, k, v, q_offsets, kv_offsets=None, *, bias=None, block_bias=None, **options):
    kv_offsets = q_offsets if kv_offsets is None else kv_offsets
    out = np.zeros((*q.shape[:2], v.shape[2]))
    lse = np.zeros((q.shape[1], q.shape[0]))
    block_start = 0
    for b in range(len(q_offsets) - 1):
        rows, keys = slice(*q_offsets[b : b + 2]), slice(*kv_offsets[b : b + 2])
        height, width = len(q[rows]), len(k[keys])
        terms = [] if bias is None else [bias[b % len(bias), :, :height, :width]]
        if block_bias is not None:
            block = block_bias[..., block_start : block_start + height * width]
            terms.append(block.reshape(*block.shape[:-1], height, width))
            block_start += height * width
        out[rows], lse[:, rows] = attend(q[rows], k[keys], v[keys], terms=terms, **options)
    return out, lse


def padded(q, k, v, q_lengths, kv_lengths, *, bias=None, **options):
    out = np.zeros((*q.shape[:3], v.shape[3]))
    lse = np.zeros((q.shape[0], q.shape[2], q.shape[1]))
    for b, (height, width) in enumerate(zip(q_lengths, kv_lengths, strict=True)):
        terms = [] if bias is None else [bias[b % len(bias), :, :height, :width]]
        out[b, :height], lse[b, :, :height] = attend(q[b, :height], k[b, :width], v[b, :width], terms=terms, **options)
    return out, lse
