"""The operators' formulas for PyTorch's FLOP counter, each a function of the arguments by name.

They count as PyTorch's own do: products only, and every pair of a query and a key, whatever the mask. The counter
reads the lengths where they have values. On fake tensors and in a capture, sequences count as equally long.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from ._library import Arguments, Tensor


def _can_read(indices: Tensor) -> bool:
    return not (indices.is_meta or is_fake(indices) or (indices.is_cuda and torch.cuda.is_current_stream_capturing()))


def _lengths(offsets: Tensor | None, lengths: Tensor | None, batch: int, even: int) -> list[int] | int:
    """Each sequence's, or one number for all. Without offsets there is room for `even` rows in each of `batch`."""
    if lengths is not None and _can_read(lengths):
        return list(lengths.tolist())
    if offsets is None:
        return even
    return list(offsets.diff().tolist()) if _can_read(offsets) else even // torch.sym_max(batch, 1)


def _sum_of_products(batch: int, first: list[int] | int, second: list[int] | int) -> int:
    if not isinstance(first, list):
        return first * (sum(second) if isinstance(second, list) else batch * second)
    return sum(map(int.__mul__, first, second)) if isinstance(second, list) else sum(first) * second


def _batch(rows: Tensor, offsets: Tensor | None, packed_rank: int) -> int:
    if rows.dim() > packed_rank:
        return rows.size(0)  # type: ignore[no-any-return]
    return 1 if offsets is None else offsets.size(0) - 1


def _pairs(given: Arguments) -> int:
    """Of a query and a key, over all heads. The keys' offsets and lengths default as in `serrate.attention`."""
    q, k, table = given["q"], given["k"], given.get("page_table")
    q_offsets, q_lengths = given["q_offsets"], given.get("q_lengths")
    kv_offsets, kv_lengths = given.get("kv_offsets"), given.get("kv_lengths")
    if kv_offsets is None:
        kv_lengths = q_lengths if kv_lengths is None and q.dim() == k.dim() else kv_lengths
        kv_offsets = q_offsets if k.dim() == 3 else None
    batch, room = _batch(q, q_offsets, 3), k.size(-3) * (1 if table is None else table.size(1))
    queries, keys = _lengths(q_offsets, q_lengths, batch, q.size(-3)), _lengths(kv_offsets, kv_lengths, batch, room)
    return _sum_of_products(batch, queries, keys) * q.size(-2)  # type: ignore[no-any-return]


def attention(given: Arguments) -> Any:
    """The scores, and their product with v."""
    return 2 * _pairs(given) * (given["q"].size(-1) + given["v"].size(-1))


def attention_backward(given: Arguments) -> Any:
    """The scores again, and two gradients for each product."""
    return 2 * _pairs(given) * (3 * given["q"].size(-1) + 2 * given["v"].size(-1))


def cached_attention(given: Arguments) -> Any:
    """Over the keys after the left padding, the new ones included."""
    lengths, new = given["cache_lengths"], given["k"]
    if new is not None:
        lengths = lengths + (new.size(1) if given["new_offsets"] is None else given["new_offsets"].diff())
    if given["leftpad"] is not None:
        lengths = (lengths - given["leftpad"]).clamp(min=0)
    return attention(given | {"k": given["k_cache"], "v": given["v_cache"], "kv_lengths": lengths})


def _linear_layers(given: Arguments, *weights: str) -> Any:
    tokens = given["x"].shape[:-1].numel()
    return 2 * tokens * sum(given[name].numel() for name in weights if given[name] is not None)


def _not_repeated(given: Arguments, last_weight: str) -> Any:
    """A block's backward pass repeats its last product only for a norm that follows."""
    return _linear_layers(given, last_weight) if given["pre_norm"] else 0


def _block_scores(given: Arguments) -> Any:
    """One of attention's products."""
    x, offsets = given["x"], given["offsets"]
    batch = _batch(x, offsets, 2)
    lengths = _lengths(offsets, given["lengths"], batch, x.size(-2))
    return 2 * _sum_of_products(batch, lengths, lengths) * (given["out_weight"].numel() // x.size(-1))


def fused_attention(given: Arguments) -> Any:
    """Two projections and attention."""
    return _linear_layers(given, "qkv_weight", "out_weight") + 2 * _block_scores(given)


def fused_attention_backward(given: Arguments) -> Any:
    """The forward pass again, and then its gradients."""
    projections = 3 * _linear_layers(given, "qkv_weight", "out_weight") - _not_repeated(given, "out_weight")
    return projections + 7 * _block_scores(given)


def fused_feedforward(given: Arguments) -> Any:
    """Two products, or three with a gate."""
    return _linear_layers(given, "up_weight", "gate_weight", "down_weight")


def fused_feedforward_backward(given: Arguments) -> Any:
    """The forward pass again, and two gradients for each product."""
    return 3 * fused_feedforward(given) - _not_repeated(given, "down_weight")


def _jagged(rows: str, widths: tuple[str, ...]) -> Callable[[Arguments], Any]:
    """A product over each segment's rows. With one width, it is over each pair of them."""

    def count(given: Arguments) -> Any:
        offsets, limit = given["offsets"], given["max_length"]
        batch = offsets.size(0) - 1
        lengths = _lengths(offsets, None, batch, given[rows].size(0))
        if limit is not None and isinstance(lengths, list):
            lengths = [min(length, limit) for length in lengths]
        elif limit is not None:
            lengths = torch.sym_min(lengths, limit)
        total = 2 * _sum_of_products(batch, lengths, lengths if len(widths) == 1 else 1)
        for name in widths:
            total = total * given[name].size(-1)
        return total

    return count


JAGGED_PRODUCTS = {
    "jagged_jagged_bmm": _jagged("x", ("x", "y")),
    "jagged_dense_bmm": _jagged("x", ("x", "y")),
    "jagged_pairwise_bmm": _jagged("x", ("x",)),
    "square_jagged_bmm": _jagged("y", ("y",)),
}
