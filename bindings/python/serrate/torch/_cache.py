"""One step over a KV cache as one operator: rotate, append and attend. It has no backward pass."""

import math
from typing import Any

import torch

from .._attention import attention
from .._errors import UnsupportedError
from .._serving import KVCache, Rotation, append_to_cache, rotary
from . import _flops as flops
from ._library import Arguments, Operator, Tensor


def _rotated_queries(q: Tensor, offsets: Tensor | None, starts: Tensor, rotation: Rotation, advances: bool) -> Tensor:
    """Unless their positions advance, all of a sequence's queries stand at its start."""
    if advances:
        return rotary(q, rotation, offsets, start_positions=starts)
    if offsets is None:
        positions = starts[:, None].expand(q.shape[:2]).flatten()
    else:
        tokens = torch.arange(len(q), dtype=offsets.dtype, device=q.device)
        positions = torch.nn.functional.pad(starts, (1, 1))[torch.searchsorted(offsets, tokens, right=True)]
    return rotary(q.flatten(0, -3)[:, None], rotation, start_positions=positions).view(q.shape)


def _as_rows(cache: Tensor) -> tuple[Tensor, int, int]:
    """A view in which row j of entry b is row b * entry_step + j * row_step, and those steps."""
    (entries, size, *head), (entry_stride, row_stride, *head_strides) = cache.shape, cache.stride()
    # The stride of an axis of size 1 is arbitrary.
    row_stride = row_stride if size > 1 else entry_stride
    entry_stride = entry_stride if entries > 1 else row_stride * size
    stride = math.gcd(entry_stride, row_stride) or 1
    entry_step, row_step = entry_stride // stride, row_stride // stride
    rows = (entries - 1) * entry_step + (size - 1) * row_step + 1 if cache.numel() else 0
    return cache.as_strided((rows, *head), (stride, *head_strides)), entry_step, row_step


def _after_padding(cache: KVCache, leftpad: Tensor) -> Arguments:
    """The keys from `leftpad` on, in place, as arguments of attention. A mask would let NaN in the padding through."""
    (k, *steps), (v, *value_steps) = _as_rows(cache.k), _as_rows(cache.v)
    if steps != value_steps:
        raise UnsupportedError(
            f"k_cache has the strides {cache.k.stride()} and v_cache {cache.v.stride()}; "
            "with cache_leftpad, their first two axes must be laid out alike"
        )
    (entries, size), (entry_step, row_step), table = cache.k.shape[:2], steps, cache.page_table
    capacity = size if table is None else size * table.shape[1]
    starts = leftpad.minimum(cache.lengths).clamp(0, capacity)
    # These two would reach another sequence's rows. The library reports the -1.
    lengths = (cache.lengths - starts).masked_fill((leftpad < 0) | (cache.lengths > capacity), -1)
    if table is None and row_step == 1 and entry_step >= size:
        offsets = torch.arange(entries + 1, device=k.device) * entry_step + torch.nn.functional.pad(starts, (0, 1))
        return {"k": k, "v": v, "kv_offsets": offsets.clamp(max=len(k)), "kv_lengths": lengths}
    # Offsets must rise, so otherwise each row is a page.
    table = torch.arange(entries, device=k.device)[:, None] if table is None else table.long()
    columns = (starts[:, None] + torch.arange(capacity, device=k.device)).clamp(max=capacity - 1)
    pages = table.gather(1, columns // size)
    rows = (pages * entry_step + columns % size * row_step).masked_fill((pages < 0) | (pages >= entries), -1)
    return {"k": k[:, None], "v": v[:, None], "page_table": rows, "kv_lengths": lengths}


def _step(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    cache_lengths: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    q_offsets: Tensor | None,
    new_offsets: Tensor | None,
    page_table: Tensor | None,
    leftpad: Tensor | None,
    cos: Tensor | None,
    sin: Tensor | None,
    interleaved: bool,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    if page_table is None and len(k_cache) > len(cache_lengths):
        k_cache, v_cache = k_cache[: len(cache_lengths)], v_cache[: len(cache_lengths)]
    cache = KVCache(k_cache, v_cache, cache_lengths, page_table)
    if k is not None:
        rotation = None if cos is None else Rotation(cos, sin, interleaved)
        advances = options["causal"] or options["window"] is not None or (q_offsets is None and q.shape[1] == 1)
        is_fused = rotation is not None and advances and q_offsets is new_offsets and q.shape[:-2] == k.shape[:-2]
        if rotation is not None and not is_fused:
            q = _rotated_queries(q, q_offsets, cache_lengths, rotation, advances)
        lengths = cache_lengths.new_empty(len(cache_lengths))
        rotated = append_to_cache(
            k, v, cache, new_offsets, rotation=rotation, q=q if is_fused else None, new_lengths=lengths
        )
        q, cache = rotated if is_fused else q, KVCache(k_cache, v_cache, lengths, page_table)
    if leftpad is None:
        options |= {"k": k_cache, "v": v_cache, "kv_lengths": cache.lengths, "page_table": page_table}
    else:
        options |= _after_padding(cache, leftpad)
    results: tuple[Tensor, Tensor] = attention(q, q_offsets=q_offsets, return_lse=True, **options)
    return results


def _make_offset_static(cache: Tensor) -> None:
    """Inductor 2.11 takes the offset of a written view, such as caches[layer], for 0 if it is a formula of sizes."""
    offset = cache.storage_offset()
    if isinstance(offset, torch.SymInt) and not offset.node.expr.is_Atom:
        for size in offset.node.expr.free_symbols:
            offset.node.shape_env.evaluate_expr(size)


def _fake_step(q: Tensor, k_cache: Tensor, v_cache: Tensor, k: Tensor | None, **_: Any) -> tuple[Tensor, Tensor]:
    if k is not None:
        _make_offset_static(k_cache)
        _make_offset_static(v_cache)
    *batch, tokens, heads, _ = q.shape
    dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
    out = q.new_empty((*batch, tokens, heads, v_cache.shape[-1]), dtype=dtype)
    return out, q.new_empty((*batch, heads, tokens), dtype=torch.float32)


def _define(name: str, caches: str) -> Operator:
    parameters = (
        f"Tensor q, {caches}, Tensor cache_lengths, Tensor? k, Tensor? v, Tensor? q_offsets, Tensor? new_offsets, "
        "Tensor? page_table, Tensor? leftpad, Tensor? cos, Tensor? sin, bool interleaved, Tensor? alibi_slopes, "
        "Tensor? sinks, float? scale, bool causal, int[]? window, float? softcap, bool batch_invariant"
    )
    return Operator(
        name, parameters, "(Tensor, Tensor)", _step, _fake_step, flops=flops.cached_attention, splits_heads=True
    )


_READ = _define("attend_to_cache", "Tensor k_cache, Tensor v_cache")
_APPEND = _define("append_and_attend", "Tensor(a!) k_cache, Tensor(b!) v_cache")


def cached_attention(arguments: Arguments) -> tuple[Tensor, Tensor]:
    """Takes all of the operator's arguments by name, and gives the result and its log-sum-exp."""
    results: tuple[Tensor, Tensor] = (_READ if arguments["k"] is None else _APPEND).run(arguments)
    return results
