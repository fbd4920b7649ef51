"""Attention, alone and as a block, and FlashAttention's entry for packed sequences."""

from typing import Any

import torch

from .. import _blocks as blocks
from .._attention import Align, Term, Window, attention_backward
from .._attention import attention as plain_attention
from .._blocks import WeightLayout
from .._errors import InvalidArgumentError, UnsupportedError
from .._norm import NormKind
from ._blocks import FRAME_PARAMETERS, present
from ._library import Arguments, Operator, Saved, Tensor, draw_dropout_state, with_dropout
from ._tensors import as_parameters, autocast, nested_like, rows_beside, sequences_of

_TERMS: tuple[Term, ...] = ("bias", "block_bias", "relative_bias", "sinks")
_SCORE_PARAMETERS = (
    "Tensor? bias, Tensor? block_bias, Tensor? relative_bias, Tensor? sinks, Tensor? alibi_slopes, float? scale, "
    "bool causal, int[] window, float? softcap, Tensor? dropout_state, float dropout_p, bool deterministic, "
    "bool allow_tf32"
)
_PARAMETERS = (
    "Tensor q, Tensor k, Tensor v, Tensor? q_offsets, Tensor? kv_offsets, Tensor? q_lengths, Tensor? kv_lengths, "
    f"str align, bool batch_invariant, {_SCORE_PARAMETERS}"
)
_BLOCK_PARAMETERS = (
    "Tensor x, Tensor qkv_weight, Tensor out_weight, Tensor? qkv_bias, Tensor? out_bias, Tensor? offsets, "
    f"Tensor? lengths, int? heads, int? kv_heads, float attention_dropout_rate, {FRAME_PARAMETERS}, {_SCORE_PARAMETERS}"
)


def _window_sides(window: Window | None) -> list[int]:
    """As an operator takes them."""
    return [-1 if side is None else side for side in window or (None, None)]


def _kernel_options(options: Arguments, *, is_backward: bool) -> Arguments:
    """Turns the values of _SCORE_PARAMETERS into keywords."""
    deterministic = options.pop("deterministic")
    if is_backward:
        options["deterministic"] = deterministic or torch.are_deterministic_algorithms_enabled()
        options["grad_terms"] = _chosen_terms(options.pop("term_mask"))
    return with_dropout(options)


def _chosen_terms(mask: list[bool]) -> list[Term]:
    """Those of _TERMS whose entry is true."""
    return [term for term, is_chosen in zip(_TERMS, mask, strict=True) if is_chosen]


def _term_mask(saved: Saved) -> list[bool]:
    """Which of _TERMS need a gradient."""
    if "alibi_slopes" in saved.needed:
        raise UnsupportedError("alibi_slopes requires grad, and has no gradient; detach it, or use relative_bias")
    return [term in saved.needed for term in _TERMS]


def _forward(**options: Any) -> tuple[Tensor, Tensor]:
    results: tuple[Tensor, Tensor] = plain_attention(**_kernel_options(options, is_backward=False), return_lse=True)
    return results


def _pages_in_use(saved: Saved) -> Tensor:
    """The page table, with a page that exists in every entry. The forward pass has reported the bad ones."""
    return saved["page_table"].long().clamp(0, len(saved["k"]) - 1)


def _gradient(saved: Saved, grad_out: Tensor, grad_lse: Tensor | None) -> Arguments:
    mask = _term_mask(saved)
    arguments = dict(saved)
    # The backward kernels read no pages, so they get a padded copy of each sequence's.
    pages = None if saved["page_table"] is None else _pages_in_use(saved)
    if pages is not None:
        arguments |= {name: saved[name][pages].flatten(1, 2) for name in "kv"}
    found = _BACKWARD(grad_out, grad_lse, saved["out"], saved["lse"], mask, *map(arguments.get, _FORWARD.names[:-1]))
    names = ("q", "k", "v", *_chosen_terms(mask))
    gradients = {name: gradient.to(saved[name].dtype) for name, gradient in zip(names, found, strict=True)}
    if pages is not None:
        for name in "kv":
            rows = gradients[name].unflatten(1, (pages.shape[1], saved[name].shape[1]))
            gradients[name] = torch.zeros_like(saved[name]).index_put((pages,), rows, accumulate=True)
    return gradients


def _block_gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    mask = _term_mask(saved)
    gradients = _BLOCK_BACKWARD(grad_out, mask, *saved.pick(*_BLOCK.names))
    names = (*present(blocks.ATTENTION_TRAINED, saved), *_chosen_terms(mask))
    return {name: gradient.to(saved[name].dtype) for name, gradient in zip(names, gradients, strict=True)}


_BACKWARD = Operator(
    "attention_backward",
    f"Tensor grad_out, Tensor? grad_lse, Tensor out, Tensor lse, bool[] term_mask, {_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(attention_backward(**_kernel_options(options, is_backward=True))),
)
_FORWARD = Operator("attention", f"{_PARAMETERS}, Tensor? page_table", "(Tensor, Tensor)", _forward)
_FORWARD.differentiate(_gradient, results=("out", "lse"), forgets=())
_BLOCK_BACKWARD = Operator(
    "fused_attention_backward",
    f"Tensor grad_out, bool[] term_mask, {_BLOCK_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(blocks.fused_attention_backward(**_kernel_options(options, is_backward=True)).values()),
)
_BLOCK = Operator(
    "fused_attention",
    _BLOCK_PARAMETERS,
    "Tensor",
    lambda **options: blocks.fused_attention(**_kernel_options(options, is_backward=False)),
)
_BLOCK.differentiate(_block_gradient)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_offsets: Tensor | None = None,
    kv_offsets: Tensor | None = None,
    *,
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    scale: float | None = None,
    causal: bool = False,
    align: Align = "bottom_right",
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    bias: Tensor | None = None,
    block_bias: Tensor | None = None,
    relative_bias: Tensor | None = None,
    page_table: Tensor | None = None,
    dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    batch_invariant: bool = False,
    deterministic: bool = False,
    allow_tf32: bool = False,
    return_lse: bool = False,
) -> Any:
    """`serrate.attention`, with gradients for q, k, v, the biases and the sinks, through both results.

    Nested tensors are [batch, ragged, heads, dim], and the result is then nested like q.

    Args:
        page_table: The forward pass reads the pages in place, and the backward pass copies them.
        dropout_p: The probability that a weight is dropped. Pass 0 when not training.
        dropout_state: The mask's seed and offset, as two int64 on the device. By default they are drawn from
            PyTorch's generator.
        deterministic: The gradients have the same bits on every run, as under `torch.use_deterministic_algorithms`.
    """
    queries, q_offsets, q_lengths = sequences_of(q, "q", q_offsets, q_lengths)
    keys, kv_offsets, kv_lengths = sequences_of(k, "k", kv_offsets, kv_lengths)
    queries, keys, values = autocast(queries, keys, rows_beside(v, "v", k))
    terms = as_parameters(queries, bias, block_bias, relative_bias, sinks, alibi_slopes)
    dropout = (draw_dropout_state(queries, dropout_state, dropout_p != 0), dropout_p)
    sequences = (q_offsets, kv_offsets, q_lengths, kv_lengths)
    scores = (*terms, scale, causal, _window_sides(window), softcap)
    options = (align, batch_invariant, *scores, *dropout, deterministic, allow_tf32)
    out, lse = _FORWARD(queries, keys, values, *sequences, *options, page_table)
    return (nested_like(out, q), lse) if return_lse else nested_like(out, q)


def fused_attention(
    x: Tensor,
    qkv_weight: Tensor,
    out_weight: Tensor,
    offsets: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    qkv_bias: Tensor | None = None,
    out_bias: Tensor | None = None,
    norm_scale: Tensor | None = None,
    norm_bias: Tensor | None = None,
    norm: NormKind = "layer",
    epsilon: float | None = None,
    pre_norm: bool = False,
    add_residual: bool = True,
    weight_layout: WeightLayout = "torch",
    scale: float | None = None,
    causal: bool = False,
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    bias: Tensor | None = None,
    block_bias: Tensor | None = None,
    relative_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    attention_dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    deterministic: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    """`serrate.fused_attention`, with gradients.

    `dropout_p` is for the result of f, and `attention_dropout_p` for attention's weights.
    """
    rows, offsets, lengths = sequences_of(x, "x", offsets, lengths)
    rows, *weights = autocast(rows, qkv_weight, out_weight)
    own = (*weights, *as_parameters(rows, qkv_bias, out_bias), offsets, lengths, heads, kv_heads, attention_dropout_p)
    frame = (*as_parameters(rows, norm_scale, norm_bias), norm, epsilon, pre_norm, add_residual, weight_layout)
    terms = as_parameters(rows, bias, block_bias, relative_bias, sinks, alibi_slopes)
    scores = (*terms, scale, causal, _window_sides(window), softcap)
    state = draw_dropout_state(rows, dropout_state, dropout_p != 0 or attention_dropout_p != 0)
    out = _BLOCK(rows, *own, *frame, *scores, state, dropout_p, deterministic, allow_tf32)
    return nested_like(out, x)


def _check_block_table(block_table: Tensor, k: Tensor, batch: int) -> None:
    if not isinstance(block_table, torch.Tensor):
        problem = f"block_table is a {type(block_table).__name__}; it must be a tensor"
    elif block_table.dtype not in (torch.int32, torch.int64):
        problem = f"block_table is {block_table.dtype}; it must be int32 or int64"
    elif block_table.dim() != 2 or block_table.shape[0] != batch:
        problem = f"block_table has shape {list(block_table.shape)}; it must be [batch, columns], and batch is {batch}"
    elif block_table.device != k.device:
        problem = f"block_table is on {block_table.device}; it must be on k's device, {k.device}"
    elif k.dim() != 4:
        problem = f"k has shape {list(k.shape)}; with a block_table it must be [pages, page_size, kv_heads, dim]"
    else:
        return
    raise InvalidArgumentError(f"flash_attn_varlen_func: {problem}")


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
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """FlashAttention 2's function of this name, with its arguments and their meaning. The longest lengths go unused.

    With `return_attn_probs` the result is (out, lse, None): the weights are never stored. As there, the log-sum-exp
    of a row that sees no key is +inf. A fault calls `block_table` page_table, and the key counts kv_lengths.
    """
    if not 0 <= dropout_p < 1:
        raise InvalidArgumentError(f"flash_attn_varlen_func: dropout_p is {dropout_p}; it must be in [0, 1)")
    kv_offsets, kv_lengths = cu_seqlens_k, None
    if block_table is not None:
        kv_offsets, kv_lengths = None, cu_seqlens_k.diff()
        _check_block_table(block_table, k, cu_seqlens_q.numel() - 1)
    out, lse = attention(
        q,
        k,
        v,
        cu_seqlens_q,
        kv_offsets,
        kv_lengths=kv_lengths,
        scale=softmax_scale,
        causal=causal,
        window=(max(window_size[0], -1), max(window_size[1], -1)),
        softcap=softcap if softcap > 0 else None,
        alibi_slopes=alibi_slopes,
        page_table=block_table,
        dropout_p=dropout_p,
        deterministic=deterministic,
        return_lse=True,
    )
    return (out, lse.masked_fill(lse == -torch.inf, torch.inf), None) if return_attn_probs else out
