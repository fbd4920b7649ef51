"""HSTU, the attention of generative recommenders, and its gradients."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

from ._attention import term_outputs
from ._call import Array, ArrayT, operation
from ._options import count, explicit

HstuTerm: TypeAlias = Literal["position_bias", "time_bias"]
HSTU_TERMS: tuple[HstuTerm, ...] = get_args(HstuTerm)

_FORWARD = operation("hstu_attention")
_BACKWARD = operation("hstu_attention_backward")
_ARRAYS = ("q", "k", "v", "q_offsets", "kv_offsets", *HSTU_TERMS, "timestamps", "q_timestamps", "status")
COUNTS = (("contexts", "context_count"), ("targets", "target_count"))


def _fields(given: dict[str, Any]) -> dict[str, Any]:
    """The fields that both passes have, from their arguments by name."""
    fields = {name: given[name] for name in _ARRAYS}
    for name, common in COUNTS:
        if isinstance(value := given[name], numbers.Number):
            fields[common] = count(name, value)
        else:
            fields[name] = value
    for name in ("target_group_size", "window", "full_attention_rows"):
        fields[name] = given[name]
    fields |= {"scale": explicit(given["scale"]), "alpha": explicit(given["alpha"])}
    fields["allow_tf32"] = bool(given["allow_tf32"])
    return fields


def hstu_attention(
    q: ArrayT,
    k: Array,
    v: Array,
    q_offsets: Array | None,
    kv_offsets: Array | None = None,
    *,
    scale: float,
    alpha: float | None = None,
    contexts: Array | int | None = None,
    targets: Array | int | None = None,
    target_group_size: int | None = None,
    window: int | None = None,
    full_attention_rows: int | None = None,
    position_bias: Array | None = None,
    time_bias: Array | None = None,
    timestamps: Array | None = None,
    q_timestamps: Array | None = None,
    allow_tf32: bool = False,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """HSTU attention over packed sequences, without storing the scores or the biases. For each sequence and head,

        out[p] = scale * sum over visible j of silu(alpha * (dot(q[p], k[j]) + position_bias + time_bias)) * v[j]

    A sequence's keys are its contextual tokens, its history, and then its targets. Its queries are its last positions,
    and may be fewer than its keys. A contextual token sees every key but the targets. The history sees the keys up to
    itself. A target sees every key but the targets, and those of its own group up to itself.

    Args:
        q: [tokens, heads, dim]; float32, float16 or bfloat16. dim is 1 to 256.
        k: [kv_tokens, kv_heads, dim], where kv_heads divides heads.
        v: [kv_tokens, kv_heads, value_dim]. value_dim is 1 to 256.
        q_offsets: [batch + 1] integers: the row where each sequence starts, then the end of the last. With None, q is
            one sequence.
        kv_offsets: The same for k and v. Defaults to q_offsets.
        scale: The model's constant, usually 1 / its longest length. It does not depend on the batch.
        alpha: Defaults to 1 / sqrt(dim).
        contexts: How many tokens are contextual: [batch] integers, or one number for every sequence that is not empty.
        targets: The same for the targets.
        target_group_size: Targets form groups of this many, from the first on. Defaults to 1.
        window: A query that is not contextual sees only so many positions before its own. The targets share one
            position, and so do the contextual tokens. None or 0 is no window.
        full_attention_rows: If positive, the last so many rows of the history have no window, nor have the targets.
        position_bias: [2R + 1] or [heads, 2R + 1], of q's type or float32, and finite. Entry R + d is added where
            j - p = d; greater distances take the nearer end.
        time_bias: [buckets] or [heads, buckets], typed like position_bias. Where a query and a key are d apart in time,
            entry floor(ln(max(abs(d), 1)) / 0.301) is added, or the last if there are fewer.
        timestamps: [kv_tokens] integers: each key's time, for time_bias.
        q_timestamps: [tokens] integers: each query's time. Defaults to that of key p + 1, the event to be predicted,
            and for a sequence's last position to its own.
        allow_tf32: As in `attention`.

    Returns:
        [tokens, heads, value_dim], of q's kind, type and device. Rows that belong to no sequence are zeros.
    """
    return _FORWARD(_fields(locals()), {"out": out})


def hstu_attention_backward(
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array | None,
    kv_offsets: Array | None = None,
    *,
    scale: float,
    alpha: float | None = None,
    contexts: Array | int | None = None,
    targets: Array | int | None = None,
    target_group_size: int | None = None,
    window: int | None = None,
    full_attention_rows: int | None = None,
    position_bias: Array | None = None,
    time_bias: Array | None = None,
    timestamps: Array | None = None,
    q_timestamps: Array | None = None,
    allow_tf32: bool = False,
    grad_terms: Sequence[HstuTerm] = (),
    deterministic: bool = False,
    grad_q: Array | None = None,
    grad_k: Array | None = None,
    grad_v: Array | None = None,
    status: Array | None = None,
) -> tuple[Any, ...]:
    """The gradients of `hstu_attention`, whose result is not needed. Its arguments take the same values.

    Args:
        grad_out: The gradient of the result, with its shape and type.
        grad_terms: Which of "position_bias" and "time_bias" need a gradient. Each is float32, shaped like its table.
        deterministic: The same call gives the same bits. The CPU always does.
        grad_q: Where to write that gradient. It must not overlap an input.
        grad_k: The same.
        grad_v: The same.

    Returns:
        The gradients of q, k and v, and then those of `grad_terms` in their order.
    """
    fields = {"grad_out": grad_out, **_fields(locals()), "deterministic": bool(deterministic)}
    outputs = {"grad_q": grad_q, "grad_k": grad_k, "grad_v": grad_v}
    return _BACKWARD(fields, outputs | term_outputs(fields, grad_terms, HSTU_TERMS))
