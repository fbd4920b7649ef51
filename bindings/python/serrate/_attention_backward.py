"""The gradients of attention."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

from ._attention import Align, Window, score_fields
from ._call import Array, Call, Operation
from ._dropout import Dropout, dropout_fields, dropout_state
from ._dtypes import FLOAT32
from ._errors import InvalidArgumentError

Term: TypeAlias = Literal["bias", "block_bias", "relative_bias", "sinks"]

_BACKWARD = Operation("attention_backward")


def term_gradients(call: Call, terms: Sequence[Term]) -> list[Any]:
    """Makes the outputs for the gradients of these score terms."""
    if isinstance(terms, str) or any(term not in get_args(Term) or terms.count(term) > 1 for term in terms):
        raise InvalidArgumentError(
            f"grad_terms is {terms!r}; it must be a list of distinct names from {get_args(Term)}"
        )
    return [call.output(f"grad_{term}", None, call.shape(term), FLOAT32) for term in terms]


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
    inputs = {"grad_out": grad_out, "q": q, "k": k, "v": v, "out": out, "lse": lse, "grad_lse": grad_lse}
    inputs |= {"q_offsets": q_offsets, "kv_offsets": kv_offsets, "q_lengths": q_lengths, "kv_lengths": kv_lengths}
    inputs |= {"bias": bias, "block_bias": block_bias, "relative_bias": relative_bias, "sinks": sinks}
    call = Call(_BACKWARD, inputs | {"alibi_slopes": alibi_slopes, "dropout_state": dropout_state(dropout)})
    gradients = [
        call.output("grad_q", grad_q, call.shape("q")),
        call.output("grad_k", grad_k, call.shape("k")),
        call.output("grad_v", grad_v, call.shape("v")),
    ]
    if grad_terms:
        gradients += term_gradients(call, grad_terms)
    if status is not None:
        call.output("status", status)
    flags = {"causal": bool(causal), "deterministic": bool(deterministic), "allow_tf32": bool(allow_tf32)}
    call.run(score_fields(scale, align, window) | dropout_fields(dropout) | flags | {"softcap": softcap})
    return tuple(gradients)
