"""FlashAttention's functions and PyTorch's `varlen_attn`, with their arguments and their meaning.

Arguments by position are in the order of FlashAttention 2. The keywords of versions 3 and 4 arrive in `more`, where
each is applied, or known not to bear on the result, or refused. The longest lengths are never read.
"""

from typing import Any, NamedTuple

import torch

from .._attention import Window
from .._errors import InvalidArgumentError, UnsupportedError
from ._attention import attention
from ._cache import cached_attention
from ._library import Arguments, Tensor

_SCHEDULING = ("pack_gqa", "sm_margin", "scheduler_metadata", "min_seqlen_k")
_LACKING = (
    *("qv", "q_descale", "k_descale", "v_descale", "attention_chunk", "num_heads_q", "rotary_seqlens"),
    *("score_mod", "score_mod_bwd", "mask_mod", "aux_tensors", "aux_scalars", "gather_kv_indices"),
    *("block_sparse_tensors", "block_sparse_tensors_bwd"),
)
"""Taken only where they are off: None, or 0."""


class AuxRequest(NamedTuple):
    """What `varlen_attn` returns beside its result. PyTorch's own class of this name serves too."""

    lse: bool = False


def _refuse_others(function: str, others: Arguments) -> None:
    for name, value in others.items():
        is_off = value is None or (isinstance(value, int) and value == 0)
        if name not in _SCHEDULING and not (name in _LACKING and is_off):
            raise UnsupportedError(f"{function}: {name} is given, and serrate has no such argument")


def _require_axes(function: str, name: str, tensor: Tensor, axes: str) -> None:
    """A size in `axes` is checked where it is a number."""
    sizes = axes.split(", ")
    if not isinstance(tensor, torch.Tensor):
        raise InvalidArgumentError(f"{function}: {name} is a {type(tensor).__name__}; it must be a tensor")
    if tensor.dim() != len(sizes) or (sizes[-3].isdigit() and tensor.shape[-3] != int(sizes[-3])):
        raise InvalidArgumentError(f"{function}: {name} has shape {list(tensor.shape)}; it must be [{axes}]")


def _require_indices(function: str, name: str, indices: Tensor, k: Tensor, batch: int, rank: int = 1) -> None:
    if not isinstance(indices, torch.Tensor):
        problem = f"is a {type(indices).__name__}; it must be a tensor"
    elif indices.dtype not in (torch.int32, torch.int64):
        problem = f"is {indices.dtype}; it must be int32 or int64"
    elif indices.dim() != rank or indices.shape[0] != batch:
        axes = "[batch]" if rank == 1 else "[batch, columns]"
        problem = f"has shape {list(indices.shape)}; it must be {axes}, and batch is {batch}"
    elif indices.device != k.device:
        problem = f"is on {indices.device}; it must be on k's device, {k.device}"
    else:
        return
    raise InvalidArgumentError(f"{function}: {name} {problem}")


def _page_table(function: str, block_table: Tensor | None, more: Arguments) -> Tensor | None:
    """Under either of its names."""
    page_table = more.pop("page_table", None)
    if block_table is not None and page_table is not None:
        raise InvalidArgumentError(f"{function}: block_table and page_table are both given; they mean the same")
    return block_table if page_table is None else page_table


def _window(function: str, window_size: Window) -> Any:
    if window_size == (-1, -1):
        return None
    if not isinstance(window_size, tuple | list) or len(window_size) != 2:
        raise InvalidArgumentError(f"{function}: window_size is {window_size!r}; it must be (left, right)")
    left, right = [-1 if side is None or side < 0 else side for side in window_size]
    return None if left < 0 and right < 0 else [left, right]


def _as_version_2(lse: Tensor) -> Tensor:
    """There a row that sees no key has +inf."""
    return lse.masked_fill(lse == -torch.inf, torch.inf)


def _attend(
    function: str,
    tensors: tuple[Any, ...],
    scores: tuple[Any, ...],
    more: Arguments,
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
) -> Any:
    """`tensors` are the first five arguments of `attention`, and `scores` the eight that the functions share."""
    dropout_p, scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs = scores
    if dropout_p is None or type(scale) is bool or (type(dropout_p) is torch.Tensor and dropout_p.dim()):
        raise InvalidArgumentError(
            f"{function}: dropout_p and softmax_scale must be numbers; "
            "arguments by position are in FlashAttention 2's order, so pass those of a later version by name"
        )
    if not 0 <= dropout_p < 1:
        raise InvalidArgumentError(f"{function}: dropout_p is {dropout_p}; it must be in [0, 1)")
    return_lse, sinks, batch_invariant = False, None, False
    if more:
        return_lse = more.pop("return_lse", False)
        sinks, batch_invariant = more.pop("learnable_sink", None), more.pop("num_splits", 0) == 1
        _refuse_others(function, more)
    q, k, v, q_offsets, kv_offsets = tensors
    out, lse = attention(
        q,
        k,
        v,
        q_offsets,
        kv_offsets,
        scale=scale,
        causal=causal,
        window=_window(function, window_size),
        softcap=softcap if softcap and softcap > 0 else None,
        alibi_slopes=alibi_slopes,
        dropout_p=dropout_p,
        deterministic=deterministic,
        return_lse=True,
        q_lengths=q_lengths,
        kv_lengths=kv_lengths,
        page_table=page_table,
        sinks=sinks,
        batch_invariant=batch_invariant,
    )
    if return_attn_probs:
        return out, _as_version_2(lse), None
    return (out, lse) if return_lse else out


def _attend_packed(
    function: str,
    tensors: tuple[Any, ...],
    seqused_q: Tensor | None,
    seqused_k: Tensor | None,
    block_table: Tensor | None,
    scores: tuple[Any, ...],
    more: Arguments,
) -> Any:
    """`tensors` are q, k, v and both sides' offsets. A side without offsets is padded, as in FlashAttention 4."""
    if seqused_q is None and seqused_k is None and block_table is None and not more:  # Host time counts here.
        return _attend(function, tensors, scores, more)
    q, k, v, q_offsets, kv_offsets = tensors
    table = _page_table(function, block_table, more)
    if table is not None:
        batch = q.shape[0] if q_offsets is None else q_offsets.numel() - 1
        _require_indices(function, "block_table", table, k, batch, rank=2)
        if k.dim() != 4:
            axes = "[pages, page_size, kv_heads, dim]"
            raise InvalidArgumentError(f"{function}: k has shape {list(k.shape)}; with a block_table it must be {axes}")
        if seqused_k is None:
            if kv_offsets is None:
                raise InvalidArgumentError(f"{function}: block_table is given without seqused_k, which counts the keys")
            seqused_k = kv_offsets.diff()
        kv_offsets = None
    elif seqused_q is not None and seqused_k is None and kv_offsets is None:  # Or the keys would be cut alike.
        if k.dim() == 4:
            seqused_k = torch.full_like(seqused_q, k.shape[1])
        else:
            kv_offsets = q_offsets
    tensors = (q, k, v, q_offsets, kv_offsets)
    return _attend(function, tensors, scores, more, seqused_q, seqused_k, table)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **more: Any,
) -> Any:
    """FlashAttention's function of this name, for [batch, tokens, heads, dim].

    With `return_attn_probs` the result is (out, lse, None): the weights are never stored. As in version 2, that
    log-sum-exp is +inf for a row that sees no key.

    Args:
        more: Keywords of versions 3 and 4. `learnable_sink` is `sinks` of `attention`, `num_splits=1` is
            `batch_invariant`, and `return_lse` gives (out, lse) as there. Those that only schedule the work, such as
            `pack_gqa`, change nothing. Any other is refused, unless it is off.
    """
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    _require_axes("flash_attn_func", "q", q, "batch, tokens, heads, dim")
    return _attend("flash_attn_func", (q, k, v, None, None), scores, more)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **more: Any,
) -> Any:
    """`flash_attn_func` on the slices of [batch, tokens, 3, heads, dim], which are not copied."""
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    _require_axes("flash_attn_qkvpacked_func", "qkv", qkv, "batch, tokens, 3, heads, dim")
    return _attend("flash_attn_qkvpacked_func", (*qkv.unbind(2), None, None), scores, more)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **more: Any,
) -> Any:
    """`flash_attn_func` with k and v as the slices of [batch, tokens, 2, kv_heads, dim]."""
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    _require_axes("flash_attn_kvpacked_func", "q", q, "batch, tokens, heads, dim")
    _require_axes("flash_attn_kvpacked_func", "kv", kv, "batch, tokens, 2, kv_heads, dim")
    return _attend("flash_attn_kvpacked_func", (q, *kv.unbind(2), None, None), scores, more)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    **more: Any,
) -> Any:
    """`flash_attn_func` for packed sequences, [tokens, heads, dim]. The longest lengths go unused.

    A fault calls `block_table` page_table, and the counts of rows q_lengths and kv_lengths.

    Args:
        block_table: Makes k and v [pages, page_size, kv_heads, dim]. `page_table` is another name for it.
        seqused_q: [batch]: the queries that count, from the start of each sequence. The others get zeros.
        seqused_k: The same for the keys.
    """
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    tensors = (q, k, v, cu_seqlens_q, cu_seqlens_k)
    return _attend_packed("flash_attn_varlen_func", tensors, seqused_q, seqused_k, block_table, scores, more)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    **more: Any,
) -> Any:
    """`flash_attn_varlen_func` on the slices of [tokens, 3, heads, dim]."""
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    _require_axes("flash_attn_varlen_qkvpacked_func", "qkv", qkv, "tokens, 3, heads, dim")
    tensors = (*qkv.unbind(1), cu_seqlens, cu_seqlens)
    return _attend_packed("flash_attn_varlen_qkvpacked_func", tensors, seqused_q, seqused_k, None, scores, more)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    *,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    **more: Any,
) -> Any:
    """`flash_attn_varlen_func` with k and v as the slices of [tokens, 2, kv_heads, dim]."""
    scores = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs)
    _require_axes("flash_attn_varlen_kvpacked_func", "kv", kv, "tokens, 2, kv_heads, dim")
    tensors = (q, *kv.unbind(1), cu_seqlens_q, cu_seqlens_k)
    return _attend_packed("flash_attn_varlen_kvpacked_func", tensors, seqused_q, seqused_k, None, scores, more)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    *,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    learnable_sink: Tensor | None = None,
    **more: Any,
) -> Any:
    """FlashAttention's function of this name: writes k and v into the caches, and attends. It has no backward pass.

    Args:
        q: [batch, tokens, heads, dim], or packed with `cu_seqlens_q`.
        k_cache: [entries, capacity, kv_heads, dim], or [pages, page_size, kv_heads, dim] with `block_table`.
        k: [batch, new, kv_heads, dim], or packed with `cu_seqlens_k_new`. Written from row `cache_seqlens` on.
        rotary_cos: [positions, pairs]. Rotates k and q from the position `cache_seqlens` on. With neither `causal` nor
            a window, every query stands at that first position.
        cache_seqlens: The row after each sequence's last key; by default the capacity. It is not advanced.
        cache_batch_idx: [batch]: each sequence's entry of the cache.
        cache_leftpad: [batch]: the row of each sequence's first key. The rows before it may hold anything. One that is
            negative is a fault, which says that kv_lengths holds -1.
        return_softmax_lse: The result is (out, lse), with +inf for a row that sees no key.
        more: As in `flash_attn_func`, and `page_table` for `block_table`.
    """
    function = "flash_attn_with_kvcache"
    table = _page_table(function, block_table, more)
    _refuse_others(function, more)
    _require_axes(function, "q", q, "batch, tokens, heads, dim" if cu_seqlens_q is None else "tokens, heads, dim")
    _require_axes(function, "k_cache", k_cache, "entries, rows, kv_heads, dim")
    _require_axes(function, "v_cache", v_cache, "entries, rows, kv_heads, dim")
    for name, value, other, needed in (
        ("k", k, "v", v),
        ("v", v, "k", k),
        ("k", k, "cache_seqlens", cache_seqlens),
        ("cu_seqlens_k_new", cu_seqlens_k_new, "k", k),
        ("rotary_cos", rotary_cos, "rotary_sin", rotary_sin),
        ("rotary_sin", rotary_sin, "rotary_cos", rotary_cos),
        ("rotary_cos", rotary_cos, "k", k),
    ):
        if value is not None and needed is None:
            raise InvalidArgumentError(f"{function}: {name} is given without {other}")
    if k is not None:
        _require_axes(function, "k", k, "batch, new, heads, dim" if cu_seqlens_k_new is None else "new, heads, dim")

    batch = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
    if table is not None:
        _require_indices(function, "block_table", table, k_cache, batch, rank=2)
        if cache_batch_idx is not None:
            raise UnsupportedError(f"{function}: cache_batch_idx is given with block_table; pass the table's own rows")
    elif cache_batch_idx is not None:
        _require_indices(function, "cache_batch_idx", cache_batch_idx, k_cache, batch)
        table = cache_batch_idx[:, None]
    elif k_cache.shape[0] < batch:
        raise InvalidArgumentError(f"{function}: k_cache has {k_cache.shape[0]} entries, and q {batch} sequences")
    if cache_seqlens is None:
        cache_seqlens = k_cache.shape[1] * (1 if table is None else table.shape[1])
    if isinstance(cache_seqlens, int | torch.SymInt):
        cache_seqlens = torch.full((batch,), cache_seqlens, dtype=torch.int32, device=k_cache.device)
    _require_indices(function, "cache_seqlens", cache_seqlens, k_cache, batch)
    if cache_leftpad is not None:
        _require_indices(function, "cache_leftpad", cache_leftpad, k_cache, batch)
    if v_cache.shape[:3] != k_cache.shape[:3]:
        shapes = f"k_cache has shape {list(k_cache.shape)} and v_cache {list(v_cache.shape)}"
        raise InvalidArgumentError(f"{function}: {shapes}; only the last size may differ")

    out, lse = cached_attention(
        {
            "q": q,
            "k_cache": k_cache,
            "v_cache": v_cache,
            "cache_lengths": cache_seqlens,
            "k": k,
            "v": v,
            "q_offsets": cu_seqlens_q,
            "new_offsets": cu_seqlens_k_new,
            "page_table": table,
            "leftpad": cache_leftpad,
            "cos": rotary_cos,
            "sin": rotary_sin,
            "interleaved": rotary_interleaved,
            "alibi_slopes": alibi_slopes,
            "sinks": learnable_sink,
            "scale": softmax_scale,
            "causal": causal,
            "window": _window(function, window_size),
            "softcap": softcap if softcap and softcap > 0 else None,
            "batch_invariant": num_splits == 1,
        }
    )
    return (out, _as_version_2(lse)) if return_softmax_lse else out


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    *,
    return_aux: AuxRequest | None = None,
    scale: float | None = None,
    window_size: Window = (-1, -1),
    enable_gqa: bool = False,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
    **more: Any,
) -> Any:
    """`torch.nn.attention.varlen.varlen_attn`. A `window_size` of (-1, 0) is causal.

    Grouped heads are taken with or without `enable_gqa`. The log-sum-exp is [heads, tokens], with +inf for a row that
    sees no key.
    """
    _refuse_others("varlen_attn", more)
    _require_axes("varlen_attn", "query", query, "tokens, heads, dim")
    wants_lse = return_aux is not None and return_aux.lse
    scores = (0.0, scale, False, window_size, 0.0, None, False, wants_lse)
    tensors = (query, key, value, cu_seq_q, cu_seq_k)
    found = _attend_packed("varlen_attn", tensors, None, seqused_k, block_table, scores, {"num_splits": num_splits})
    return found[:2] if wants_lse else found
