"""Attention over sequences of unequal length, and its gradients."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, get_args, overload

from . import _native
from ._call import Array, Arrays, ArrayT, operation, run_to_type
from ._dropout import Dropout, dropout_fields
from ._dtypes import FLOAT8
from ._errors import InvalidArgumentError
from ._options import choose, explicit
from ._serving import cache_inputs, scale_input

Align: TypeAlias = Literal["bottom_right", "top_left"]
Window: TypeAlias = tuple[int | None, int | None]
Term: TypeAlias = Literal["bias", "block_bias", "relative_bias", "sinks"]
TERMS: tuple[Term, ...] = get_args(Term)


class _KeepsCaches(Arrays):
    def copy(self, name: str) -> Any:
        is_cache = name in ("k", "v") and (
            self.arguments.get("page_table") is not None or self.peek("k").dtype == FLOAT8
        )
        return None if is_cache else super().copy(name)


_ATTENTION = operation("attention", _KeepsCaches)
_PADDED_ATTENTION = operation("padded_attention")
_BACKWARD = operation("attention_backward")
_ALIGNS = {"bottom_right": _native.SERRATE_ALIGN_BOTTOM_RIGHT, "top_left": _native.SERRATE_ALIGN_TOP_LEFT}
_LONGEST_SPAN = 2**62


class _Options(TypedDict, total=False):
    q_lengths: Array | None
    kv_lengths: Array | None
    scale: float | None
    causal: bool
    align: Align
    window: Window | None
    softcap: float | None
    alibi_slopes: Array | None
    sinks: Array | None
    bias: Array | None
    block_bias: Array | None
    relative_bias: Array | None
    page_table: Array | None
    q_scale: Array | float | None
    k_scale: Array | float | None
    v_scale: Array | float | None
    dropout: Dropout | None
    batch_invariant: bool
    allow_tf32: bool
    dtype: Any
    out: Array | None
    status: Array | None


def _spans(window: Window) -> list[int]:
    try:
        sides = [-1 if side is None else operator.index(side) for side in window]
    except TypeError:
        sides = []
    if len(sides) != 2 or min(sides) < -1:
        raise InvalidArgumentError(
            f"attention: window is {window!r}; it must be (left, right), each a count of keys, or None or -1 for all"
        )
    return [min(side + 1, _LONGEST_SPAN) for side in sides]


def _converted(scale: float | None, align: Align, window: Window | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"scale": explicit(scale)}
    if align != "bottom_right":
        fields["align"] = choose("attention: align", align, _ALIGNS)
    if window is not None:
        fields["left_span"], fields["right_span"] = _spans(window)
    return fields


def score_fields(given: dict[str, Any]) -> dict[str, Any]:
    """The fields that the block shares with attention, from its arguments by name."""
    fields = {"causal": bool(given["causal"]), **_converted(given["scale"], "bottom_right", given["window"])}
    for name in (*TERMS, "alibi_slopes", "softcap", "status"):
        fields[name] = given[name]
    return fields


def term_outputs(given: dict[str, Any], terms: Sequence[str], known: Sequence[str] = TERMS) -> dict[str, None]:
    """Asks for the gradients of these score terms."""
    if isinstance(terms, str) or any(term not in known or terms.count(term) > 1 for term in terms):
        raise InvalidArgumentError(f"grad_terms is {terms!r}; it must be a list of distinct names from {known}")
    for term in terms:
        if given[term] is None:
            raise InvalidArgumentError(f"grad_{term} is given without {term}; leave it out of grad_terms")
    return {f"grad_{term}": None for term in terms}


@overload
def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_Options],
) -> ArrayT: ...
@overload
def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    *,
    return_lse: Literal[True],
    **options: Unpack[_Options],
) -> tuple[ArrayT, ArrayT]: ...
@overload
def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    *,
    return_lse: bool,
    **options: Unpack[_Options],
) -> ArrayT | tuple[ArrayT, ArrayT]: ...
def attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    *,
    q_lengths: Array | None = None,
    kv_lengths: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    align: Align = "bottom_right",
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    bias: Array | None = None,
    block_bias: Array | None = None,
    relative_bias: Array | None = None,
    page_table: Array | None = None,
    q_scale: Array | float | None = None,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    dropout: Dropout | None = None,
    batch_invariant: bool = False,
    allow_tf32: bool = False,
    return_lse: bool = False,
    dtype: Any = None,
    out: Array | None = None,
    status: Array | None = None,
) -> Any:
    """Computes softmax(scores) @ v for each sequence and head, without padding and without storing the scores.

    Each side is packed, [tokens, heads, dim] with offsets, or padded, [batch, tokens, heads, dim] with lengths.
    Query i of a sequence stands at position p among its keys, and its score for key j is

        cap(scale * dot(q[i], k[j])) - slope * abs(j - p) + bias + block_bias + relative_bias

    A row that sees no key, and a row that belongs to no sequence, gives zeros.

    Args:
        q: [..., heads, dim]; float32, float16, bfloat16 or float8_e4m3fn. dim is 1 to 576.
        k: [..., kv_heads, dim], where kv_heads divides heads. Of q's type, or float8_e4m3fn.
        v: [..., kv_heads, value_dim], of k's type. value_dim is 1 to 576. It may be a view of k's first columns.
        q_offsets: [batch + 1] integers: the row where each packed sequence starts, then the end of the last.
            Without them a packed tensor is one sequence.
        kv_offsets: The same for k and v. Defaults to q_offsets.
        q_lengths: [batch] integers: the rows that count, from the start of each sequence.
        kv_lengths: The same for k and v. Defaults to q_lengths where q and k are stored alike.
        scale: Defaults to 1 / sqrt(dim).
        causal: Keeps j <= p.
        align: With Lq queries and Lk keys, "bottom_right" is p = i + Lk - Lq and "top_left" is p = i.
        window: (left, right) keeps p - left <= j <= p + right. None or -1 leaves a side open.
        softcap: c makes cap(s) = c * tanh(s / c).
        alibi_slopes: [heads] or [batch, heads]; float32.
        sinks: [heads]: a score that joins each row's denominator only.
        bias: Broadcasts to [batch, heads, queries, keys], with i and j counted within the sequence. Of q's type or
            float32 it is added; as bool, False hides the key.
        block_bias: [elements] or [heads, elements], typed like bias: each sequence's Lq x Lk block, end to end.
        relative_bias: [2R + 1] or [heads, 2R + 1]. Entry R + d is added where j - p = d; greater distances take
            the nearer end.
        page_table: Makes k and v a paged cache, whose key counts are kv_lengths. See `KVCache`.
        q_scale: An FP8 q stands for q * q_scale: a number, or [1] or [heads] of float32. Defaults to 1.
        k_scale: The scale of an FP8 k, as in `KVCache`.
        v_scale: The same for v.
        dropout: Applied to the weights. The log-sum-exp does not change.
        batch_invariant: A sequence's result has the same bits whatever else is in the batch.
        allow_tf32: A GPU may round float32 operands to TF32, which is faster.
        return_lse: Also return the logarithm of each row's softmax denominator: float32, [heads, tokens] if q is
            packed, else [batch, heads, tokens]. It is -inf, or the sink, where a row sees no key.
        dtype: For an FP8 q, the result's type or its name: float32, float16 or bfloat16. By default it is the last,
            unless a bias or the sinks are float16. "q's type" then means this one.
        out: Where to write the result. It must not overlap an input.
        status: Four int64 that receive this call's fault on a GPU, for `check_status`.

    Returns:
        [..., heads, value_dim], of q's kind, type and device; with return_lse, that and the log-sum-exp.
    """
    # Host time counts here, so arguments that are not given cost as little as they can.
    fields = {"q": q, "k": k, "v": v, "q_offsets": q_offsets}
    if causal:
        fields["causal"] = True
    if status is not None:
        fields["status"] = status
    if kv_offsets is not None or q_lengths is not None or kv_lengths is not None:
        fields |= {"kv_offsets": kv_offsets, "q_lengths": q_lengths, "kv_lengths": kv_lengths}
    if bias is not None or block_bias is not None or relative_bias is not None:
        fields |= {"bias": bias, "block_bias": block_bias, "relative_bias": relative_bias}
    if alibi_slopes is not None or sinks is not None:
        fields |= {"alibi_slopes": alibi_slopes, "sinks": sinks}
    if softcap is not None or batch_invariant or allow_tf32:
        fields |= {"softcap": softcap, "batch_invariant": bool(batch_invariant), "allow_tf32": bool(allow_tf32)}
    if scale is not None or window is not None or align != "bottom_right":
        fields |= _converted(scale, align, window)
    if page_table is not None or k_scale is not None or v_scale is not None:
        fields |= cache_inputs(page_table, k_scale, v_scale)
    if q_scale is not None:
        fields["q_scale"] = scale_input("q_scale", q_scale)
    if dropout is not None:
        fields |= dropout_fields(dropout)
    outputs = {"out": out, "lse": None} if return_lse else {"out": out}
    return _ATTENTION(fields, outputs) if dtype is None else run_to_type(_ATTENTION, fields, outputs, dtype)


def attention_backward(
    grad_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    *,
    q_lengths: Array | None = None,
    kv_lengths: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    align: Align = "bottom_right",
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    bias: Array | None = None,
    block_bias: Array | None = None,
    relative_bias: Array | None = None,
    dropout: Dropout | None = None,
    batch_invariant: bool = False,
    allow_tf32: bool = False,
    grad_lse: Array | None = None,
    grad_terms: Sequence[Term] = (),
    deterministic: bool = False,
    grad_q: Array | None = None,
    grad_k: Array | None = None,
    grad_v: Array | None = None,
    status: Array | None = None,
) -> tuple[Any, ...]:
    """The gradients of `attention`, given its `out` and `lse`. The arguments that it has too take the same values.

    The weights and the dropout mask are computed again. Rows that belong to no sequence get zeros.

    Args:
        grad_out: The gradient of `out`, with its shape and type.
        batch_invariant: Concerns the forward pass alone. It is taken so that both passes can share their options.
        grad_lse: The gradient of `lse`, if that was used too.
        grad_terms: Which of "bias", "block_bias", "relative_bias" and "sinks" need a gradient. Each is float32, and has
            the shape of its term.
        deterministic: The same call gives the same bits. The CPU always does.
        grad_q: Where to write that gradient. It must not overlap an input.
        grad_k: The same.
        grad_v: The same.

    Returns:
        The gradients of q, k and v, and then those of `grad_terms` in their order.
    """
    fields = {
        "grad_out": grad_out,
        "q": q,
        "k": k,
        "v": v,
        "out": out,
        "lse": lse,
        "grad_lse": grad_lse,
        "q_offsets": q_offsets,
        "kv_offsets": kv_offsets,
        "q_lengths": q_lengths,
        "kv_lengths": kv_lengths,
        "bias": bias,
        "block_bias": block_bias,
        "relative_bias": relative_bias,
        "sinks": sinks,
        "alibi_slopes": alibi_slopes,
        "softcap": softcap,
        "status": status,
        "causal": bool(causal),
        "allow_tf32": bool(allow_tf32),
        "deterministic": bool(deterministic),
    }
    if scale is not None or window is not None or align != "bottom_right":
        fields |= _converted(scale, align, window)
    if dropout is not None:
        fields |= dropout_fields(dropout)
    outputs = {"grad_q": grad_q, "grad_k": grad_k, "grad_v": grad_v}
    if grad_terms:
        outputs |= term_outputs(fields, grad_terms)
    return _BACKWARD(fields, outputs)


def variable_length_memory_efficient_attention(
    query: ArrayT,
    key: Array,
    value: Array,
    seq_lens: Array,
    kv_seq_lens: Array,
    mask: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
    *,
    allow_tf32: bool = False,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """Attention with the layout and rules of Paddle's function of this name. Heads come before tokens.

    Errors use the C names: q, k, v, q_lengths and kv_lengths.

    Args:
        query: [batch, heads, queries, dim].
        key: [batch, kv_heads, keys, dim].
        value: [batch, kv_heads, keys, value_dim].
        seq_lens: [batch] or [batch, 1] integers: each sequence's queries.
        kv_seq_lens: The same for the keys, leaving out the pre-cache.
        mask: Added to the scores; as `bias` of `attention`.
        scale: Defaults to 1 / sqrt(dim).
        causal: Keeps j <= i. Neither the lengths nor the pre-cache move the diagonal.
        pre_cache_length: Added to the key count of each sequence. key and value hold those rows.
        allow_tf32: As in `attention`.
        out: Where to write the result.
        status: As in `attention`.

    Returns:
        [batch, heads, queries, value_dim]. Padding rows are zeros.
    """
    inputs = {"q": query, "k": key, "v": value, "q_lengths": seq_lens, "kv_lengths": kv_seq_lens, "mask": mask}
    flags = {"causal": bool(causal), "allow_tf32": bool(allow_tf32)}
    options = {"scale": explicit(scale), "pre_cache_length": pre_cache_length, "status": status}
    return _PADDED_ATTENTION({**inputs, **flags, **options}, {"out": out})
