"""Jagged tensors: the rows of many segments, end to end.

Every function takes `out`, where to write its result, and `status` as `attention` does. `offsets` is [batch + 1],
int32 or int64. `max_length` uses only so many rows of each segment, and zeroes a jagged result's other rows.
"""

from typing import Any, Literal, TypeAlias

import numpy as np

from . import _native
from ._call import Array, ArrayT, Operation, operation, peek, read_offsets
from ._dtypes import INT64
from ._errors import InvalidArgumentError
from ._faults import check_status
from ._options import choose, count

Reduction: TypeAlias = Literal["sum", "mean", "max"]
Broadcast: TypeAlias = Literal["per_segment", "per_row"]

_LENGTHS_TO_OFFSETS = operation("lengths_to_offsets")
_MASK_TO_OFFSETS = operation("mask_to_offsets")
_JAGGED_JAGGED = operation("jagged_jagged_bmm")
_JAGGED_DENSE = operation("jagged_dense_bmm")
_PAIRWISE = operation("jagged_pairwise_bmm")
_SQUARE_JAGGED = operation("square_jagged_bmm")
_SOFTMAX = operation("jagged_softmax")
_SOFTMAX_BACKWARD = operation("jagged_softmax_backward")
_REDUCE = operation("jagged_reduce")
_REDUCE_BACKWARD = operation("jagged_reduce_backward")
_TO_PADDED = operation("jagged_to_padded")
_TO_JAGGED = operation("padded_to_jagged")
_ELEMENTWISE = operation("jagged_elementwise")
_SELECT = operation("jagged_select")
_SELECT_BACKWARD = operation("jagged_select_backward")
_CONCAT = operation("jagged_concat")
_SPLIT = operation("jagged_split")

_BROADCASTS = {"per_segment": _native.SERRATE_BROADCAST_PER_SEGMENT, "per_row": _native.SERRATE_BROADCAST_PER_ROW}
_REDUCTIONS = {
    "sum": _native.SERRATE_REDUCE_SUM,
    "mean": _native.SERRATE_REDUCE_MEAN,
    "max": _native.SERRATE_REDUCE_MAX,
}


def _segments(offsets: Array, max_length: int | None, status: Array | None) -> dict[str, Any]:
    # In the struct, zero means no limit.
    limit = None if max_length is None else count("max_length", max_length) or _native.SERRATE_NO_ROWS
    return {"offsets": offsets, "max_length": limit, "status": status}


def _total(run: Operation, fields: dict[str, Any], total: int | None, out: Array | None) -> int | None:
    """The rows of a new jagged result: `total`, or else the last of the offsets, which waits."""
    if total is not None:
        return count("total", total)
    return None if out is not None else int(read_offsets(run, fields)[-1:].max(initial=0))


def lengths_to_offsets(lengths: ArrayT, *, out: Array | None = None, status: Array | None = None) -> ArrayT:
    """0 and the running sums of `lengths`, of its type: [batch] gives [batch + 1], and [lists, batch] a row each."""
    return _LENGTHS_TO_OFFSETS({"lengths": lengths, "status": status}, {"offsets": out})


def mask_to_offsets(mask: ArrayT, *, out: Array | None = None, status: Array | None = None) -> ArrayT:
    """The offsets of the positions that a [batch, positions] mask keeps: int32, unless it has 2^31 elements or more.

    Give them, with the mask, to `padded_to_jagged` to pack and to `jagged_to_padded` to unpack.
    """
    return _MASK_TO_OFFSETS({"mask": mask, "status": status}, {"offsets": out})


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
    fields = {"x": x, "y": y} | _segments(offsets, max_length, status)
    return _JAGGED_JAGGED(fields, {"out": out})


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
    fields = {"x": x, "y": y, "bias": bias} | _segments(offsets, max_length, status)
    return _JAGGED_DENSE(fields, {"out": out})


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
    fields = {"x": x, "y": y} | _segments(offsets, max_length, status)
    if total is None and out is None:
        # Bad offsets are for the C entry to report; they must not ask for a huge result first.
        rows = sum(peek(_PAIRWISE, "x", x).shape[:1])
        total = int(np.square(np.diff(np.maximum.accumulate(read_offsets(_PAIRWISE, fields).clip(0, rows)))).sum())
    return _PAIRWISE(fields, {"out": out}, _total(_PAIRWISE, fields, total, out))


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
    fields = {"blocks": blocks, "y": y} | _segments(offsets, max_length, status)
    return _SQUARE_JAGGED(fields | {"transpose": bool(transpose)}, {"out": out})


def jagged_softmax(
    values: ArrayT,
    offsets: Array,
    max_length: int | None = None,
    *,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """The softmax down the rows of each segment, for each column of `values` [rows, ...]. `out` may be `values`."""
    fields = {"values": values} | _segments(offsets, max_length, status)
    return _SOFTMAX(fields, {"out": out})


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
    fields = {"grad_out": grad_out, "out": softmax} | _segments(offsets, max_length, status)
    return _SOFTMAX_BACKWARD(fields, {"grad_values": out})


def _reduced(values: Array, reduction: str) -> dict[str, Any]:
    return {"values": values, "reduction": choose("reduction", reduction, _REDUCTIONS)}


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
    return _REDUCE(_reduced(values, reduction) | _segments(offsets, max_length, status), {"out": out})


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
    fields = {"grad_out": grad_out} | _reduced(values, reduction) | _segments(offsets, max_length, status)
    return _REDUCE_BACKWARD(fields, {"grad_values": out})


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
    try:
        padding = float(padding_value)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgumentError(f"padding_value is {padding_value!r}; it must be a number") from None
    is_inexact = isinstance(padding_value, (int, np.integer)) and padding != int(padding_value)
    if is_inexact and peek(_TO_PADDED, "values", values).dtype == INT64:
        raise InvalidArgumentError(f"padding_value is {padding_value}; it must be exact as a float64")
    fields = {"values": values, "offsets": offsets, "mask": mask, "padding_value": padding, "status": status}
    return _TO_PADDED(fields, {"out": out}, count("max_length", max_length))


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
    fields = {"padded": dense, "offsets": offsets, "mask": mask, "status": status}
    return _TO_JAGGED(fields, {"out": out}, _total(_TO_JAGGED, fields, total, out))


def _elementwise(code: int, x: ArrayT, given: dict[str, Any]) -> ArrayT:
    fields = {"x": x, "operation": code} | {name: given[name] for name in ("offsets", "y", "status")}
    if given["broadcast"] is not None:
        fields["broadcast"] = choose("broadcast", given["broadcast"], _BROADCASTS)
    positions = given["positions"]
    return _ELEMENTWISE(fields, {"out": given["out"]}, None if positions is None else count("positions", positions))


def jagged_add(
    x: ArrayT,
    offsets: Array,
    y: Array,
    *,
    positions: int | None = None,
    broadcast: Broadcast | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """x + y, where x is [rows, ...] and y is [batch, positions, ...] or like x.

    The result is like x, or padded to `positions` if that is given. Where one operand has no row, it is the other.
    `out` may be x or y.

    With `broadcast="per_segment"`, y is [batch, ...]: one row for all the rows of a segment. With "per_row" it is
    [rows] or [rows, 1]: one value for all the elements of a row. The result is then like x, and `out` may not be y.
    """
    return _elementwise(_native.SERRATE_ELEMENTWISE_ADD, x, locals())


def jagged_multiply(
    x: ArrayT,
    offsets: Array,
    y: Array,
    *,
    positions: int | None = None,
    broadcast: Broadcast | None = None,
    out: Array | None = None,
    status: Array | None = None,
) -> ArrayT:
    """x * y, shaped as in `jagged_add`. Where one operand has no row, the result is zero."""
    return _elementwise(_native.SERRATE_ELEMENTWISE_MULTIPLY, x, locals())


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
    fields = {"values": values, "indices": indices, "starts": starts} | _segments(offsets, max_length, status)
    counted = fields
    if total is None and out is None:
        counted = fields | {"offsets": _SELECT(fields, {"out_offsets": out_offsets})}
        if status is not None:  # After a fault the count means nothing.
            check_status(status)
    outputs = {"out": out, "out_offsets": out_offsets}
    return _SELECT(fields, outputs, _total(_SELECT, counted, total, out))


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
    fields = {"grad_out": grad_out, "offsets": offsets, "out_offsets": out_offsets, "indices": indices}
    fields |= {"starts": starts, "status": status}
    return _SELECT_BACKWARD(fields, {"grad_values": out}, _total(_SELECT_BACKWARD, fields, total, out))


def jagged_concat(
    x: ArrayT,
    x_offsets: Array,
    y: Array,
    y_offsets: Array,
    *,
    total: int | None = None,
    out: Array | None = None,
    out_offsets: Array | None = None,
    status: Array | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Puts each segment of y after that of x. Both are [rows, ...], of any one type. The gradient is `jagged_split`.

    Returns:
        The rows, and their offsets, which are x_offsets + y_offsets. There are `total` rows: by default as many as x
        and y have together, so the call never waits.
    """
    fields = {"x": x, "x_offsets": x_offsets, "y": y, "y_offsets": y_offsets, "status": status}
    return _CONCAT(fields, {"out": out, "out_offsets": out_offsets}, None if total is None else count("total", total))


def jagged_split(
    values: ArrayT,
    x_offsets: Array,
    y_offsets: Array,
    *,
    x_total: int | None = None,
    y_total: int | None = None,
    x_out: Array | None = None,
    y_out: Array | None = None,
    status: Array | None = None,
) -> tuple[ArrayT, ArrayT]:
    """Undoes `jagged_concat`, which is also its gradient. The offsets of `values` are x_offsets + y_offsets.

    Args:
        x_total: The rows of x, at least its last offset. Without it or `x_out`, the call waits to read that.
        y_total: The same for y.
        x_out: Where to write x.
        y_out: The same for y.

    Returns:
        x, which has the first rows of each segment, and y, which has the others.
    """
    fields = {"values": values, "x_offsets": x_offsets, "y_offsets": y_offsets, "status": status}

    def rows(side: str, total: int | None, out: Array | None) -> int | None:
        if total is not None or out is not None:
            return None if total is None else count(f"{side}_total", total)
        last = int(read_offsets(_SPLIT, fields, f"{side}_offsets")[-1:].max(initial=0))
        # Bad offsets are for the C entry to report; they must not ask for a huge result first.
        return min(last, sum(peek(_SPLIT, "values", fields["values"]).shape[:1]))

    return _SPLIT(fields, {"x": x_out, "y": y_out}, (rows("x", x_total, x_out), rows("y", y_total, y_out)))
