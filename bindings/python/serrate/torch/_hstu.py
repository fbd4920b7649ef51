"""HSTU attention."""

import numbers
from typing import Any

import torch

from .. import _hstu as plain
from . import _flops as flops
from ._library import Arguments, Operator, Saved, Tensor
from ._tensors import as_indices, as_parameters, autocast, nested_like, packed_of, rows_beside

# An operator's parameter is a tensor or a number, so each count has two.
_PARAMETERS = (
    "Tensor q, Tensor k, Tensor v, Tensor? q_offsets, Tensor? kv_offsets, Tensor? contexts, Tensor? targets, "
    "Tensor? position_bias, Tensor? time_bias, Tensor? timestamps, Tensor? q_timestamps, float scale, float? alpha, "
    "SymInt? context_count, SymInt? target_count, int? target_group_size, int? window, int? full_attention_rows, "
    "bool deterministic, bool allow_tf32"
)


def _with_counts(options: Arguments) -> Arguments:
    for name, common in plain.COUNTS:
        if (number := options.pop(common, None)) is not None:
            options[name] = number
    return options


def _forward(deterministic: bool = False, **options: Any) -> Any:
    return plain.hstu_attention(**_with_counts(options))


def _backward(term_mask: list[bool], **options: Any) -> list[Tensor]:
    if torch.are_deterministic_algorithms_enabled():
        options["deterministic"] = True
    terms = [term for term, is_chosen in zip(plain.HSTU_TERMS, term_mask, strict=True) if is_chosen]
    return list(plain.hstu_attention_backward(grad_terms=terms, **_with_counts(options)))


def _gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    mask = [term in saved.needed for term in plain.HSTU_TERMS]
    names = ("q", "k", "v", *(term for term in plain.HSTU_TERMS if term in saved.needed))
    found = _BACKWARD.run({"grad_out": grad_out, "term_mask": mask, **saved})
    return {name: gradient.to(saved[name].dtype) for name, gradient in zip(names, found, strict=True)}


_BACKWARD = Operator(
    "hstu_attention_backward",
    f"Tensor grad_out, bool[] term_mask, {_PARAMETERS}",
    "Tensor[]",
    _backward,
    flops=flops.attention_backward,
)
_FORWARD = Operator("hstu_attention", _PARAMETERS, "Tensor", _forward, flops=flops.attention)
_FORWARD.differentiate(_gradient)


def hstu_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_offsets: Tensor | None = None,
    kv_offsets: Tensor | None = None,
    *,
    scale: float,
    alpha: float | None = None,
    contexts: Tensor | int | None = None,
    targets: Tensor | int | None = None,
    target_group_size: int | None = None,
    window: int | None = None,
    full_attention_rows: int | None = None,
    position_bias: Tensor | None = None,
    time_bias: Tensor | None = None,
    timestamps: Tensor | None = None,
    q_timestamps: Tensor | None = None,
    deterministic: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    """`serrate.hstu_attention`, with gradients for q, k, v and both biases. It does not keep its result alive.

    Nested tensors are [batch, ragged, heads, dim], and the result is then nested like q.

    Args:
        deterministic: The gradients have the same bits on every run, as under `torch.use_deterministic_algorithms`.
    """
    queries, q_offsets = packed_of(q, "q", q_offsets)
    keys, kv_offsets = packed_of(k, "k", kv_offsets)
    queries, keys, values = autocast(queries, keys, rows_beside(v, "v", k))
    arguments = {"q": queries, "k": keys, "v": values, "q_offsets": q_offsets, "scale": scale}
    options = {"kv_offsets": kv_offsets, "alpha": alpha, "target_group_size": target_group_size, "window": window}
    options["full_attention_rows"] = full_attention_rows
    for (name, common), value in zip(plain.COUNTS, (contexts, targets), strict=True):
        if isinstance(value, (int, numbers.Integral, torch.SymInt)):
            options[common] = value
        else:
            options[name] = as_indices(value, queries)
    options["position_bias"], options["time_bias"] = as_parameters(queries, position_bias, time_bias)
    for name, times, rows in (("timestamps", timestamps, k), ("q_timestamps", q_timestamps, q)):
        if times is not None:
            options[name] = rows_beside(as_indices(times, queries), name, rows)
    arguments |= {name: value for name, value in options.items() if value is not None}
    if deterministic or allow_tf32:
        arguments |= {"deterministic": deterministic, "allow_tf32": allow_tf32}
    return nested_like(_FORWARD.run(arguments), q)
