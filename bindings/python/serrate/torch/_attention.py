"""Attention, alone and as a block."""

from typing import Any

import torch

from .. import _blocks as blocks
from .._attention import TERMS, Align, Term, Window, attention_backward
from .._attention import attention as plain_attention
from .._blocks import WeightLayout
from .._errors import InvalidArgumentError, UnsupportedError
from .._norm import NormKind
from .._serving import scale_input
from . import _flops as flops
from ._blocks import FRAME_PARAMETERS, frame_arguments, present
from ._library import Arguments, Operator, Saved, Tensor, dropout_arguments, with_dropout
from ._tensors import as_parameters, autocast, nested_like, rows_beside, sequences_of

_SCORE_PARAMETERS = (
    "Tensor? bias, Tensor? block_bias, Tensor? relative_bias, Tensor? sinks, Tensor? alibi_slopes, float? scale, "
    "bool causal, int[]? window, float? softcap, Tensor? dropout_state, float dropout_p, bool deterministic, "
    "bool allow_tf32"
)
_PARAMETERS = (
    "Tensor q, Tensor k, Tensor v, Tensor? q_offsets, Tensor? kv_offsets, Tensor? q_lengths, Tensor? kv_lengths, "
    f"str align, bool batch_invariant, {_SCORE_PARAMETERS}"
)
_FLOAT8 = torch.float8_e4m3fn
_SCALES = ("q_scale", "k_scale", "v_scale")
_BLOCK_PARAMETERS = (
    "Tensor x, Tensor qkv_weight, Tensor out_weight, Tensor? qkv_bias, Tensor? out_bias, Tensor? offsets, "
    f"Tensor? lengths, int? heads, int? kv_heads, float attention_dropout_rate, {FRAME_PARAMETERS}, {_SCORE_PARAMETERS}"
)


def _term_arguments(rows: Tensor, *terms: Tensor | None) -> Arguments:
    """Takes those of TERMS, and then ALiBi's slopes."""
    return dict(zip((*TERMS, "alibi_slopes"), as_parameters(rows, *terms), strict=True))


def _scale_arguments(rows: Tensor, *scales: Tensor | float | None) -> Arguments:
    """Takes those of _SCALES. A number is filled in on the device, which a CUDA graph can capture."""
    arguments = {}
    for name, scale in zip(_SCALES, scales, strict=True):
        if isinstance(scale, int | float):
            scale_input(name, scale)
            arguments[name] = torch.full((1,), scale, dtype=torch.float32, device=rows.device)
        elif scale is None or isinstance(scale, torch.Tensor):
            arguments[name] = scale
        else:
            raise InvalidArgumentError(f"{name} is a {type(scale).__name__}; it must be a tensor, an int or a float")
    return arguments


def _window_sides(window: Window) -> list[int]:
    """As an operator takes them."""
    return [-1 if side is None else side for side in window]


def _forward_options(options: Arguments) -> Arguments:
    """Turns the values of _SCORE_PARAMETERS into keywords."""
    options.pop("deterministic", None)
    return with_dropout(options)


def _backward_options(options: Arguments) -> Arguments:
    """The same for a backward pass. Its term_mask says which of TERMS need a gradient."""
    if torch.are_deterministic_algorithms_enabled():
        options["deterministic"] = True
    if mask := options.pop("term_mask", None):
        options["grad_terms"] = [term for term, is_chosen in zip(TERMS, mask, strict=True) if is_chosen]
    return with_dropout(options)


def _backward_arguments(saved: Saved, grad_out: Tensor) -> tuple[Arguments, list[Term]]:
    """The arguments of a backward operator, and the terms whose gradients it will give last."""
    if "alibi_slopes" in saved.needed:
        raise UnsupportedError("alibi_slopes requires grad, and has no gradient; detach it, or use relative_bias")
    arguments = {"grad_out": grad_out, **saved}
    if saved.needed.isdisjoint(TERMS):
        return arguments, []
    arguments["term_mask"] = [term in saved.needed for term in TERMS]
    return arguments, [term for term in TERMS if term in saved.needed]


def _forward(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    results: tuple[Tensor, Tensor] = plain_attention(q, k, v, return_lse=True, **_forward_options(options))
    return results


def _backward(
    grad_out: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, **options: Any
) -> list[Tensor]:
    return list(attention_backward(grad_out, q, k, v, out, lse, **_backward_options(options)))


def _pages_in_use(saved: Saved) -> Tensor:
    """The page table, with a page that exists in every entry. The forward pass has reported the bad ones."""
    return saved["page_table"].long().clamp(0, len(saved["k"]) - 1)


def _gradient(saved: Saved, grad_out: Tensor, grad_lse: Tensor | None) -> Arguments:
    for name in "qk":
        if saved[name].dtype == _FLOAT8:
            raise UnsupportedError(f"{name} is float8_e4m3fn, and attention has no gradient in FP8; train in 16 bits")
    arguments, terms = _backward_arguments(saved, grad_out)
    for name in (*_SCALES, "dtype"):
        arguments.pop(name, None)
    if grad_lse is not None:
        arguments["grad_lse"] = grad_lse
    # The backward kernels read no pages, so they get a padded copy of each sequence's.
    pages = None if arguments.pop("page_table", None) is None else _pages_in_use(saved)
    if pages is not None:
        arguments |= {name: saved[name][pages].flatten(1, 2) for name in "kv"}
    found = _BACKWARD.run(arguments)
    gradients = {"q": found[0], "k": found[1], "v": found[2]}
    for index, term in enumerate(terms, 3):
        gradients[term] = found[index].to(saved[term].dtype)
    if pages is not None:
        for name in "kv":
            rows = gradients[name].unflatten(1, (pages.shape[1], saved[name].shape[1]))
            gradients[name] = torch.zeros_like(saved[name]).index_put((pages,), rows, accumulate=True)
    return gradients


def _block_gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    arguments, terms = _backward_arguments(saved, grad_out)
    names = (*present(blocks.ATTENTION_TRAINED, saved), *terms)
    gradients = dict(zip(names, _BLOCK_BACKWARD.run(arguments), strict=True))
    for term in terms:
        gradients[term] = gradients[term].to(saved[term].dtype)
    return gradients


_BACKWARD = Operator(
    "attention_backward",
    f"Tensor grad_out, Tensor? grad_lse, Tensor out, Tensor lse, bool[]? term_mask, {_PARAMETERS}",
    "Tensor[]",
    _backward,
    flops=flops.attention_backward,
)
_FORWARD = Operator(
    "attention",
    f"{_PARAMETERS}, Tensor? page_table, Tensor? q_scale, Tensor? k_scale, Tensor? v_scale, ScalarType? dtype",
    "(Tensor, Tensor)",
    _forward,
    flops=flops.attention,
    splits_heads=True,
)
_FORWARD.differentiate(_gradient, results=("out", "lse"), forgets=())
_BLOCK_BACKWARD = Operator(
    "fused_attention_backward",
    f"Tensor grad_out, bool[]? term_mask, {_BLOCK_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(blocks.fused_attention_backward(**_backward_options(options)).values()),
    flops=flops.fused_attention_backward,
)
_BLOCK = Operator(
    "fused_attention",
    _BLOCK_PARAMETERS,
    "Tensor",
    lambda **options: blocks.fused_attention(**_forward_options(options)),
    flops=flops.fused_attention,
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
    q_scale: Tensor | float | None = None,
    k_scale: Tensor | float | None = None,
    v_scale: Tensor | float | None = None,
    dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    batch_invariant: bool = False,
    deterministic: bool = False,
    allow_tf32: bool = False,
    return_lse: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    """`serrate.attention`, with gradients for q, k, v, the biases and the sinks, through both results.

    Nested tensors are [batch, ragged, heads, dim], and the result is then nested like q. FP8 inputs have no
    gradient, and autocast leaves them as they are.

    Args:
        page_table: The forward pass reads the pages in place, and the backward pass copies them.
        dropout_p: The probability that a weight is dropped. Pass 0 when not training.
        dropout_state: The mask's seed and offset, as two int64 on the device. By default they are drawn from
            PyTorch's generator.
        deterministic: The gradients have the same bits on every run, as under `torch.use_deterministic_algorithms`.
    """
    queries, q_offsets, q_lengths = sequences_of(q, "q", q_offsets, q_lengths)
    keys, kv_offsets, kv_lengths = sequences_of(k, "k", kv_offsets, kv_lengths)
    values = rows_beside(v, "v", k)
    if keys.dtype != _FLOAT8:
        queries, keys, values = autocast(queries, keys, values)
    elif queries.dtype != _FLOAT8:
        (queries,) = autocast(queries)
    arguments = {"q": queries, "k": keys, "v": values, "q_offsets": q_offsets, "align": align}
    if causal:
        arguments["causal"] = True
    if scale is not None:
        arguments["scale"] = scale
    if window:
        arguments["window"] = _window_sides(window)
    if kv_offsets is not None:
        arguments["kv_offsets"] = kv_offsets
    if q_lengths is not None or kv_lengths is not None or page_table is not None:
        arguments |= {"q_lengths": q_lengths, "kv_lengths": kv_lengths, "page_table": page_table}
    if not (q_scale is None and k_scale is None and v_scale is None and dtype is None):
        arguments |= _scale_arguments(queries, q_scale, k_scale, v_scale) | {"dtype": dtype}
    if not (bias is None and block_bias is None and relative_bias is None and sinks is None and alibi_slopes is None):
        arguments |= _term_arguments(queries, bias, block_bias, relative_bias, sinks, alibi_slopes)
    if dropout_p != 0 or dropout_state is not None:
        arguments |= dropout_arguments(queries, dropout_p, dropout_state)
    if softcap is not None or batch_invariant:
        arguments |= {"softcap": softcap, "batch_invariant": batch_invariant}
    if deterministic or allow_tf32:
        arguments |= {"deterministic": deterministic, "allow_tf32": allow_tf32}
    out, lse = _FORWARD.run(arguments)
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
    rows, qkv_weight, out_weight = autocast(rows, qkv_weight, out_weight)
    arguments = {"x": rows, "qkv_weight": qkv_weight, "out_weight": out_weight, "offsets": offsets, "lengths": lengths}
    arguments |= {"heads": heads, "kv_heads": kv_heads, "causal": causal}
    arguments |= frame_arguments(rows, norm_scale, norm_bias, norm, epsilon, pre_norm, add_residual, weight_layout)
    if qkv_bias is not None or out_bias is not None:
        arguments["qkv_bias"], arguments["out_bias"] = as_parameters(rows, qkv_bias, out_bias)
    if scale is not None or softcap is not None or window:
        arguments |= {"scale": scale, "softcap": softcap, "window": _window_sides(window) if window else None}
    if not (bias is None and block_bias is None and relative_bias is None and sinks is None and alibi_slopes is None):
        arguments |= _term_arguments(rows, bias, block_bias, relative_bias, sinks, alibi_slopes)
    if dropout_p != 0 or attention_dropout_p != 0 or dropout_state is not None:
        arguments |= dropout_arguments(rows, dropout_p, dropout_state) | {"attention_dropout_rate": attention_dropout_p}
    if deterministic or allow_tf32:
        arguments |= {"deterministic": deterministic, "allow_tf32": allow_tf32}
    return nested_like(_BLOCK.run(arguments), x)
