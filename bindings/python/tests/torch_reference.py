"""Attention and rotary embedding for one sequence, in plain PyTorch and float64, as FlashAttention defines them."""

import torch


def attend(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, **terms):
    """Returns out [queries, heads, value_dim] and lse [heads, queries], which is -inf for a row that sees no key."""
    q, k, v = (rows.double().repeat_interleave(q.shape[1] // rows.shape[1], 1) for rows in (q, k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) * (softmax_scale or q.shape[2] ** -0.5)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    distance = (torch.arange(-len(k), 0) - torch.arange(-len(q), 0)[:, None]).to(q.device)
    if "alibi_slopes" in terms:
        scores = scores - terms.pop("alibi_slopes")[:, None, None] * distance.abs()
    scores = scores + terms.pop("bias", 0)
    left, right = (torch.inf if side in (None, -1) else side for side in window_size)
    weights = scores.exp() * ((distance >= -left) & (distance <= (0 if causal else right)))
    total = weights.sum(2) + (terms.pop("learnable_sink").double().exp()[:, None] if "learnable_sink" in terms else 0)
    assert not terms
    return torch.einsum("hij,jhd->ihd", weights / total.masked_fill(total == 0, 1)[..., None], v), total.log()


def packed(q, k, v, q_ends, kv_ends, q_used=None, kv_used=None, **options):
    """The same for sequences that lie end to end. Rows that are not used get zeros."""
    out, lse = q.new_zeros((*q.shape[:2], v.shape[2])).double(), q.new_zeros(q.shape[1::-1]).double()
    for b in range(len(q_ends) - 1):
        rows = slice(q_ends[b], q_ends[b + 1] if q_used is None else q_ends[b] + q_used[b])
        keys = slice(kv_ends[b], kv_ends[b + 1] if kv_used is None else kv_ends[b] + kv_used[b])
        out[rows], lse[:, rows] = attend(q[rows], k[keys], v[keys], **options)
    return out, lse


def rotate(x, cos, sin, positions, interleaved):
    """For [tokens, heads, dim]."""
    pairs, x = cos.shape[1], x.double()
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    cos, sin = (table.double()[list(positions), None] for table in (cos, sin))
    rotated = x.clone()
    rotated[..., first] = x[..., first] * cos - x[..., second] * sin
    rotated[..., second] = x[..., first] * sin + x[..., second] * cos
    return rotated


def assert_close(found, wanted):
    """For inputs of unit variance: a few roundings of the type."""
    tolerance = 4e-2 if found.dtype == torch.bfloat16 else 5e-5
    torch.testing.assert_close(found.double(), wanted.double(), rtol=tolerance, atol=tolerance)


def assert_close_with_gradients(found, wanted, leaves):
    assert_close(found, wanted)
    weights = torch.randn_like(found)
    gradients = (torch.autograd.grad(out, leaves, weights.to(out.dtype)) for out in (found, wanted))
    for own, exact in zip(*gradients, strict=True):
        assert_close(own, exact)
