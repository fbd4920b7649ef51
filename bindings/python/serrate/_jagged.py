"""Jagged tensors: the rows of many segments, end to end.

Every function takes `out`, where to write its result, and `status` as `attention` does. `offsets` is [batch + 1],
int32 or int64. `max_length` uses only so many rows of each segment, and zeroes a jagged result's other rows.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _native
from ._call import Array, ArrayT, Call, Operation
from ._dtypes import INT32, INT64
from ._errors import InvalidArgumentError
from ._faults import check_status
from ._options import choose, count

Reduction: TypeAlias = Literal["sum", "mean", "max"]

_LENGTHS_TO_OFFSETS = Operation("lengths_to_offsets")
_MASK_TO_OFFSETS = Operation("mask_to_offsets")
_JAGGED_JAGGED = Operation("jagged_jagged_bmm")
_JAGGED_DENSE = Operation("jagged_dense_bmm")
_PAIRWISE = Operation("jagged_pairwise_bmm")
_SQUARE_JAGGED = Operation("square_jagged_bmm")
_SOFTMAX = Operation("jagged_softmax")
_SOFTMAX_BACKWARD = Operation("jagged_softmax_backward")
_REDUCE = Operation("jagged_reduce")
_REDUCE_BACKWARD = Operation("jagged_reduce_backward")
_TO_PADDED = Operation("jagged_to_padded")
_TO_JAGGED = Operation("padded_to_jagged")
_ELEMENTWISE = Operation("jagged_elementwise")
_SELECT = Operation("jagged_select")
_SELECT_BACKWARD = Operation("jagged_select_backward")

_REDUCTIONS = {
    "sum": _native.SERRATE_REDUCE_SUM,
    "mean": _native.SERRATE_REDUCE_MEAN,
    "max": _native.SERRATE_REDUCE_MAX,
}


def _limit(max_length: int | None) -> int | None:
    # In the struct, zero means no limit.
    return None if max_length is None else count("max_length", max_length) or _native.SERRATE_NO_ROWS


def _batch(call: Call) -> int:
    return max(call.shape("offsets", 1)[0] - 1, 0)


def _rows(call: Call, field: str, total: int | None, out: Array | None) -> int:
    """The rows of a new jagged result: `total`, or else the last of the offsets in `field`, which waits."""
    if total is not None:
        return count("total", total)
    if out is not None or call.dtype(field) not in (INT32, INT64):  # The C entry names a wrong type.
        return 0
    return int(call.read(field).reshape(-1)[-1:].max(initial=0))


def _run(
    call: Call,
    field: str,
    out: Array | None,
    shape: Sequence[int],
    status: Array | None,
    dtype: int | None = None,
    **options: Any,
) -> Any:
    result = call.output(field, out, shape, dtype)
    if status is not None:
        call.output("status", status)
    call.run(options)
    return result


def lengths_to_offsets(lengths: ArrayT, *, out: Array | None = None, status: Array | None = None) -> ArrayT:
    """0 and the running sums of `lengths`, of its type: [batch] gives [batch + 1], and [lists, batch] a row each."""
    call = Call(_LENGTHS_TO_OFFSETS, {"lengths": lengths})
    shape = call.shape("lengths")
    result: ArrayT = _run(call, "offsets", out, (*shape[:-1], *(size + 1 for size in shape[-1:])), status)
    return result


def mask_to_offsets(mask: ArrayT, *, out: Array | None = None, status: Array | None = None) -> ArrayT:
    """The offsets of the positions that a [batch, positions] mask keeps: int32, unless it has 2^31 elements or more.

    Give them, with the mask, to `padded_to_jagged` to pack and to `jagged_to_padded` to unpack.
    """
    call = Call(_MASK_TO_OFFSETS, {"mask": mask})
    shape = call.shape("mask", 2)
    result: ArrayT = _run(call, "offsets", out, (shape[0] + 1,), status, INT32 if math.prod(shape) < 2**31 else INT64)
    return result


def jagged_jagged_bmm(
    x: ArrayT,
    y: Array,
    offsets: Array,
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """X^T Y for each segment: x [rows, m] and y [rows, n] give [batch, m, n]. An empty segment gives zeros.

    With g the result's gradient, x's is `jagged_dense_bmm(y, offsets, g.mT)` and y's `jagged_dense_bmm(x, offsets, g)`.
    """
    call = Call(_JAGGED_JAGGED, {"x": x, "y": y, "offsets": offsets})
    shape = (_batch(call), call.shape("x", 2)[1], call.shape("y", 2)[1])
    result: ArrayT = _run(call, "out", out, shape, status, max_length=_limit(max_length))
    return result


def jagged_dense_bmm(
    x: ArrayT,
    offsets: Array,
    y: Array,
    max_length: int | None = None,
    *,
    bias: Array | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """X y[b] + bias for each segment b: x [rows, k] and y [batch, k, n] give [rows, n].

    y may be a transposed view, which is not copied. `bias` is [n] or [batch, n]. With g the result's gradient, x's is
    `jagged_dense_bmm(g, offsets, y.mT)`, y's `jagged_jagged_bmm(x, g, offsets)` and the bias's
    `jagged_reduce(g, offsets)`.
    """
    call = Call(_JAGGED_DENSE, {"x": x, "offsets": offsets, "y": y, "bias": bias})
    shape = (call.shape("x", 2)[0], call.shape("y", 3)[2])
    result: ArrayT = _run(call, "out", out, shape, status, max_length=_limit(max_length))
    return result


def jagged_pairwise_bmm(
    x: ArrayT,
    y: Array,
    offsets: Array,
    max_length: int | None = None,
    *,
    total: int | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """X Y^T for each segment: x and y [rows, k] give row-major L x L blocks end to end, as `block_bias` takes them.

    `total` is the result's length, at least the sum of L^2. Without it or `out`, the call waits to read the offsets.
    With g the result's gradient, x's is `square_jagged_bmm(g, y, offsets)`, and y's the same with x and `transpose`.
    """
    call = Call(_PAIRWISE, {"x": x, "y": y, "offsets": offsets})
    elements = 0 if total is None else count("total", total)
    if total is None and out is None and _batch(call) and call.dtype("offsets") in (INT32, INT64):
        # Bad offsets are for the C entry to report; they must not ask for a huge result first.
        ends = np.maximum.accumulate(call.read("offsets").astype(np.int64).clip(0, call.shape("x", 2)[0]))
        elements = int(np.square(np.diff(ends)).sum())
    result: ArrayT = _run(call, "out", out, (elements,), status, max_length=_limit(max_length))
    return result


def square_jagged_bmm(
    blocks: ArrayT,
    y: Array,
    offsets: Array,
    max_length: int | None = None,
    *,
    transpose: bool = False,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """A Y for each segment, or A^T Y with `transpose`. A is its L x L block of `blocks`, and y is [rows, n].

    With g the gradient of A Y, that of the blocks is `jagged_pairwise_bmm(g, y, offsets)`, and y's is A^T g.
    """
    call = Call(_SQUARE_JAGGED, {"blocks": blocks, "y": y, "offsets": offsets})
    result: ArrayT = _run(
        call, "out", out, call.shape("y"), status, max_length=_limit(max_length), transpose=bool(transpose)
    )
    return result


def jagged_softmax(
    values: ArrayT,
    offsets: Array,
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The softmax down the rows of each segment, for each column of `values` [rows, ...]. `out` may be `values`."""
    call = Call(_SOFTMAX, {"values": values, "offsets": offsets})
    result: ArrayT = _run(call, "out", out, call.shape("values"), status, max_length=_limit(max_length))
    return result


def jagged_softmax_backward(
    grad_out: ArrayT,
    softmax: Array,
    offsets: Array,
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The gradient of `jagged_softmax`, whose result was `softmax`. Errors call that `out`, and `out` grad_values."""
    call = Call(_SOFTMAX_BACKWARD, {"grad_out": grad_out, "out": softmax, "offsets": offsets})
    result: ArrayT = _run(call, "grad_values", out, call.shape("grad_out"), status, max_length=_limit(max_length))
    return result


def jagged_reduce(
    values: ArrayT,
    offsets: Array,
    reduction: Reduction = "sum",
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The sum, mean or maximum of each segment: [rows, ...] gives [batch, ...]. An empty segment gives zeros."""
    call = Call(_REDUCE, {"values": values, "offsets": offsets})
    shape = (_batch(call), *call.shape("values")[1:])
    result: ArrayT = _run(
        call,
        "out",
        out,
        shape,
        status,
        max_length=_limit(max_length),
        reduction=choose("reduction", reduction, _REDUCTIONS),
    )
    return result


def jagged_reduce_backward(
    grad_out: ArrayT,
    values: Array,
    offsets: Array,
    reduction: Reduction = "sum",
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The gradient of `jagged_reduce`. Rows that tie for a maximum share it; a sum or mean uses only values' shape."""
    call = Call(_REDUCE_BACKWARD, {"grad_out": grad_out, "values": values, "offsets": offsets})
    options = {"max_length": _limit(max_length), "reduction": choose("reduction", reduction, _REDUCTIONS)}
    result: ArrayT = _run(call, "grad_values", out, call.shape("values"), status, **options)
    return result


def jagged_to_padded(
    values: ArrayT,
    offsets: Array,
    max_length: int,
    padding_value: float = 0,
    *,
    mask: Array | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """Pads or cuts each segment: [rows, ...] of any type gives [batch, max_length, ...].

    With a [batch, max_length] `mask`, row i goes to the i-th kept position. The gradient is `padded_to_jagged`.
    """
    call = Call(_TO_PADDED, {"values": values, "offsets": offsets, "mask": mask})
    shape = (_batch(call), count("max_length", max_length), *call.shape("values")[1:])
    try:
        padding = float(padding_value)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgumentError(f"padding_value is {padding_value!r}; it must be a number") from None
    if call.dtype("values") == INT64 and isinstance(padding_value, (int, np.integer)) and padding != int(padding_value):
        raise InvalidArgumentError(f"padding_value is {padding_value}; it must be exact as a float64")
    result: ArrayT = _run(call, "out", out, shape, status, padding_value=padding)
    return result


def padded_to_jagged(
    dense: ArrayT,
    offsets: Array,
    total: int | None = None,
    *,
    mask: Array | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """Packs: [batch, positions, ...] of any type gives [total, ...]. Rows that find no position are zeros.

    `total` is at least the last offset. Without it or `out`, the call waits to read that. `mask` is as in
    `jagged_to_padded`, which is the gradient. Errors call `dense` padded.
    """
    call = Call(_TO_JAGGED, {"padded": dense, "offsets": offsets, "mask": mask})
    result: ArrayT = _run(call, "out", out, (_rows(call, "offsets", total, out), *call.shape("padded")[2:]), status)
    return result


def _elementwise(
    operation: int, inputs: dict[str, Array], positions: int | None, out: Array | None, status: Array | None
) -> Any:
    call = Call(_ELEMENTWISE, inputs)
    shape = call.shape("x")
    if positions is not None:
        shape = (_batch(call), count("positions", positions), *shape[1:])
    return _run(call, "out", out, shape, status, operation=operation)


def jagged_add(
    x: ArrayT,
    offsets: Array,
    y: Array,
    *,
    positions: int | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """x + y, where x is [rows, ...] and y is [batch, positions, ...] or like x.

    The result is like x, or padded to `positions` if that is given. Where one operand has no row, it is the other.
    `out` may be x or y.
    """
    result: ArrayT = _elementwise(
        _native.SERRATE_ELEMENTWISE_ADD, {"x": x, "offsets": offsets, "y": y}, positions, out, status
    )
    return result


def jagged_multiply(
    x: ArrayT,
    offsets: Array,
    y: Array,
    *,
    positions: int | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """x * y, shaped as in `jagged_add`. Where one operand has no row, the result is zero."""
    inputs = {"x": x, "offsets": offsets, "y": y}
    result: ArrayT = _elementwise(_native.SERRATE_ELEMENTWISE_MULTIPLY, inputs, positions, out, status)
    return result


def jagged_select(
    values: ArrayT,
    offsets: Array,
    indices: Array | None = None,
    *,
    starts: Array | None = None,
    max_length: int | None = None,
    total: int | None = None,
    out: Array | None = None,
    out_offsets: Array | None = None,
    status: Array | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Selects and slices: new segment j is segment indices[j], from row starts[j] on, and at most `max_length` long.

    Args:
        values: [rows, ...], of any type.
        offsets: [batch + 1].
        indices: Segments to take, repeats allowed. By default, all.
        starts: For each, from 0 to its length. By default, zeros.
        max_length: The most rows taken from each start.
        total: The result's rows, at least as many as are taken. Without it or `out`, the call waits to count them.
        out: Where to write the rows.
        out_offsets: Where to write their offsets.
        status: As in `attention`.

    Returns:
        The rows, and their offsets.
    """
    call = Call(_SELECT, {"values": values, "offsets": offsets, "indices": indices, "starts": starts})
    selected = _batch(call) if indices is None else call.shape("indices", 1)[0]
    out_offsets = call.output(
        "out_offsets", out_offsets, (selected + 1,), INT32 if call.dtype("offsets") == INT32 else INT64
    )
    limit = _limit(max_length)
    if status is not None:
        call.output("status", status)
    if total is None and out is None:
        call.run({"max_length": limit})
        if status is not None:  # After a fault the count means nothing.
            check_status(status)
    shape = (_rows(call, "out_offsets", total, out), *call.shape("values")[1:])
    return _run(call, "out", out, shape, None, max_length=limit), out_offsets


def jagged_select_backward(
    grad_out: ArrayT,
    offsets: Array,
    out_offsets: Array,
    indices: Array | None = None,
    *,
    starts: Array | None = None,
    total: int | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The gradient of `jagged_select`, which adds up repeats. `total` is the rows of its `values`.

    Without `total` or `out`, the call waits to read the last offset.
    """
    inputs = {
        "grad_out": grad_out,
        "offsets": offsets,
        "out_offsets": out_offsets,
        "indices": indices,
        "starts": starts,
    }
    call = Call(_SELECT_BACKWARD, inputs)
    result: ArrayT = _run(
        call, "grad_values", out, (_rows(call, "offsets", total, out), *call.shape("grad_out")[1:]), status
    )
    return result
