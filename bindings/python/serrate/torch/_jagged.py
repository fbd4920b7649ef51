"""The jagged operations. A nested tensor or a JaggedTensor needs no `offsets`, and a jagged result is of its kind.

Where `total` is left out, the call waits to read the offsets, which `torch.compile` cannot do in a whole graph.
"""

from collections.abc import Callable, Sequence

import torch

from .. import _jagged as plain
from .._errors import InvalidArgumentError
from .._jagged import Broadcast, Reduction
from . import _flops as flops
from ._library import Arguments, Operator, Saved, Tensor
from ._tensors import (
    as_indices,
    autocast,
    divided_anew,
    is_ragged,
    nested_like,
    promoted,
    require_no_weights,
    rows_beside,
    segments_of,
)


def _define(
    name: str,
    parameters: str,
    gradient: Callable[[Saved, Tensor], Arguments] | None = None,
    forgets: Sequence[str] = ("out",),
) -> Operator:
    """An operator that runs its namesake, which has one result."""
    operator = Operator(name, parameters, "Tensor", getattr(plain, name), flops=flops.JAGGED_PRODUCTS.get(name))
    if gradient:
        operator.differentiate(gradient, forgets=forgets)
    return operator


def _needed(saved: Saved, **formulas: Callable[[], Tensor]) -> Arguments:
    return {name: formula() for name, formula in formulas.items() if name in saved.needed}


def _jagged_jagged_gradient(saved: Saved, grad: Tensor) -> Arguments:
    x, y, offsets, limit = saved.pick("x", "y", "offsets", "max_length")
    return _needed(
        saved,
        x=lambda: _JAGGED_DENSE_BMM(y, offsets, grad.mT, limit, None),
        y=lambda: _JAGGED_DENSE_BMM(x, offsets, grad, limit, None),
    )


def _jagged_dense_gradient(saved: Saved, grad: Tensor) -> Arguments:
    x, y, offsets, limit = saved.pick("x", "y", "offsets", "max_length")
    return _needed(
        saved,
        x=lambda: _JAGGED_DENSE_BMM(grad, offsets, y.mT, limit, None),
        y=lambda: _JAGGED_JAGGED_BMM(x, grad, offsets, limit),
        bias=lambda: _JAGGED_REDUCE(grad, offsets, "sum", limit).sum_to_size(saved.shape("bias")),
    )


def _pairwise_gradient(saved: Saved, grad: Tensor) -> Arguments:
    x, y, offsets, limit = saved.pick("x", "y", "offsets", "max_length")
    return _needed(
        saved,
        x=lambda: _SQUARE_JAGGED_BMM(grad, y, offsets, limit, False),
        y=lambda: _SQUARE_JAGGED_BMM(grad, x, offsets, limit, True),
    )


def _square_gradient(saved: Saved, grad: Tensor) -> Arguments:
    blocks, y, offsets, limit, transpose = saved.pick("blocks", "y", "offsets", "max_length", "transpose")
    pair = (y, grad) if transpose else (grad, y)
    return _needed(
        saved,
        blocks=lambda: _JAGGED_PAIRWISE_BMM(*pair, offsets, limit, blocks.shape[0]),
        y=lambda: _SQUARE_JAGGED_BMM(blocks, grad, offsets, limit, not transpose),
    )


def _as_rows(saved: Saved, grad: Tensor) -> Tensor:
    """The gradient of an elementwise result for each row of x."""
    if saved["positions"] is None:
        return grad
    return _PADDED_TO_JAGGED(grad, saved["offsets"], saved.shape("x")[0], None)


def _like_y(saved: Saved, rows: Tensor) -> Tensor:
    if saved["broadcast"] == "per_segment":
        return _JAGGED_REDUCE(rows, saved["offsets"], "sum", None)
    if saved["broadcast"] == "per_row":
        return rows.unsqueeze(-1).flatten(1).sum(1).reshape(saved.shape("y"))
    if len(saved.shape("y")) == rows.dim():
        return rows
    return _JAGGED_TO_PADDED(rows, saved["offsets"], saved.shape("y")[1], 0, None)


def _add_gradient(saved: Saved, grad: Tensor) -> Arguments:
    rows, y_shape = _as_rows(saved, grad), saved.shape("y")
    if saved["positions"] is None:  # Adding no positions clears the rows that belong to no segment.
        rows = _JAGGED_ADD(
            rows, saved["offsets"], rows.new_empty((saved["offsets"].shape[0] - 1, 0, *rows.shape[1:])), None
        )
    elif len(y_shape) == grad.dim():
        change = (0, 0) * (grad.dim() - 2) + (0, y_shape[1] - grad.shape[1])
        return {"x": rows, "y": torch.nn.functional.pad(grad, change)}
    return _needed(saved, x=lambda: rows, y=lambda: _like_y(saved, rows))


def _multiply_gradient(saved: Saved, grad: Tensor) -> Arguments:
    rows = _as_rows(saved, grad)
    return _needed(
        saved,
        x=lambda: _JAGGED_MULTIPLY(rows, saved["offsets"], saved["y"], None, saved["broadcast"]),
        y=lambda: _like_y(saved, _JAGGED_MULTIPLY(rows, saved["offsets"], saved["x"], None)),
    )


def _select_gradient(saved: Saved, grad: Tensor, _: None) -> Arguments:
    taken = saved.pick("offsets", "out_offsets", "indices", "starts")
    return {"values": _JAGGED_SELECT_BACKWARD(grad, *taken, saved.shape("values")[0])}


def _concat_gradient(saved: Saved, grad: Tensor, _: None) -> Arguments:
    x, y = _JAGGED_SPLIT(grad, *saved.pick("x_offsets", "y_offsets"), saved.shape("x")[0], saved.shape("y")[0])
    return {"x": x, "y": y}


def _split_gradient(saved: Saved, x: Tensor, y: Tensor | None) -> Arguments:
    if y is None:
        y = x.new_zeros(saved.shape("y"))
    # The offsets' sums are not wanted, and as int64 they always fit.
    return {"values": _JAGGED_CONCAT(x, saved["x_offsets"].long(), y, saved["y_offsets"], saved.shape("values")[0])[0]}


def _fake_mask_to_offsets(mask: Tensor) -> Tensor:
    """The type depends on the sizes, so a compiled graph needs a guard on them."""
    return mask.new_empty(mask.shape[0] + 1, dtype=torch.int32 if mask.numel() < 2**31 else torch.int64)


_LIMITED = "Tensor offsets, SymInt? max_length"
_ELEMENTWISE = "Tensor x, Tensor offsets, Tensor y, SymInt? positions, str? broadcast"
_REDUCE = "Tensor values, Tensor offsets, str reduction, SymInt? max_length"
_SELECT = "Tensor values, Tensor offsets, Tensor? indices, Tensor? starts, SymInt? max_length, SymInt total"

_LENGTHS_TO_OFFSETS = _define("lengths_to_offsets", "Tensor lengths")
_MASK_TO_OFFSETS = Operator("mask_to_offsets", "Tensor mask", "Tensor", plain.mask_to_offsets, _fake_mask_to_offsets)
_JAGGED_JAGGED_BMM = _define("jagged_jagged_bmm", f"Tensor x, Tensor y, {_LIMITED}", _jagged_jagged_gradient)
_JAGGED_DENSE_BMM = _define(
    "jagged_dense_bmm", "Tensor x, Tensor offsets, Tensor y, SymInt? max_length, Tensor? bias", _jagged_dense_gradient
)
_JAGGED_PAIRWISE_BMM = _define(
    "jagged_pairwise_bmm", f"Tensor x, Tensor y, {_LIMITED}, SymInt total", _pairwise_gradient
)
_SQUARE_JAGGED_BMM = _define(
    "square_jagged_bmm", f"Tensor blocks, Tensor y, {_LIMITED}, bool transpose", _square_gradient
)
_JAGGED_SOFTMAX_BACKWARD = _define("jagged_softmax_backward", f"Tensor grad_out, Tensor softmax, {_LIMITED}")
_JAGGED_SOFTMAX = _define(
    "jagged_softmax",
    f"Tensor values, {_LIMITED}",
    lambda saved, grad: {"values": _JAGGED_SOFTMAX_BACKWARD(grad, *saved.pick("out", "offsets", "max_length"))},
    forgets=("values",),
)
_JAGGED_REDUCE_BACKWARD = _define("jagged_reduce_backward", f"Tensor grad_out, {_REDUCE}")
_JAGGED_REDUCE: Operator = _define(
    "jagged_reduce",
    _REDUCE,
    lambda saved, grad: {"values": _JAGGED_REDUCE_BACKWARD(grad, *saved.pick(*_JAGGED_REDUCE.names))},
)
_JAGGED_TO_PADDED = _define(
    "jagged_to_padded",
    "Tensor values, Tensor offsets, SymInt max_length, Scalar padding_value, Tensor? mask",
    lambda saved, grad: {"values": _PADDED_TO_JAGGED(grad, saved["offsets"], saved.shape("values")[0], saved["mask"])},
    forgets=("values", "out"),
)
_PADDED_TO_JAGGED: Operator = _define(
    "padded_to_jagged",
    "Tensor dense, Tensor offsets, SymInt total, Tensor? mask",
    lambda saved, grad: {"dense": _JAGGED_TO_PADDED(grad, saved["offsets"], saved.shape("dense")[1], 0, saved["mask"])},
    forgets=("dense", "out"),
)
_JAGGED_ADD = _define("jagged_add", _ELEMENTWISE, _add_gradient, forgets=("x", "y", "out"))
_JAGGED_MULTIPLY = _define("jagged_multiply", _ELEMENTWISE, _multiply_gradient)
_JAGGED_SELECT_BACKWARD = _define(
    "jagged_select_backward",
    "Tensor grad_out, Tensor offsets, Tensor out_offsets, Tensor? indices, Tensor? starts, SymInt total",
)
_JAGGED_SELECT = Operator("jagged_select", _SELECT, "(Tensor, Tensor)", plain.jagged_select)
_JAGGED_SELECT.differentiate(_select_gradient, results=("out", "out_offsets"), forgets=("values", "out"))
_JAGGED_CONCAT = Operator(
    "jagged_concat",
    "Tensor x, Tensor x_offsets, Tensor y, Tensor y_offsets, SymInt total",
    "(Tensor, Tensor)",
    plain.jagged_concat,
)
_JAGGED_CONCAT.differentiate(_concat_gradient, results=("out", "out_offsets"), forgets=("x", "y", "out", "out_offsets"))
_JAGGED_SPLIT = Operator(
    "jagged_split",
    "Tensor values, Tensor x_offsets, Tensor y_offsets, SymInt x_total, SymInt y_total",
    "(Tensor, Tensor)",
    plain.jagged_split,
)
_JAGGED_SPLIT.differentiate(_split_gradient, results=("x", "y"), forgets=("values", "x", "y"))


def lengths_to_offsets(lengths: Tensor) -> Tensor:
    """`serrate.lengths_to_offsets`."""
    return _LENGTHS_TO_OFFSETS(lengths)


def mask_to_offsets(mask: Tensor) -> Tensor:
    """`serrate.mask_to_offsets`."""
    return _MASK_TO_OFFSETS(mask)


def jagged_jagged_bmm(x: Tensor, y: Tensor, offsets: Tensor | None = None, max_length: int | None = None) -> Tensor:
    """`serrate.jagged_jagged_bmm`, with gradients."""
    rows, offsets = segments_of(x, "x", offsets)
    return _JAGGED_JAGGED_BMM(*autocast(rows, rows_beside(y, "y", x)), offsets, max_length)


def jagged_dense_bmm(
    x: Tensor, offsets: Tensor | None, y: Tensor, max_length: int | None = None, *, bias: Tensor | None = None
) -> Tensor:
    """`serrate.jagged_dense_bmm`, with gradients."""
    rows, offsets = segments_of(x, "x", offsets)
    rows, y, bias = autocast(rows, y, bias)
    return nested_like(_JAGGED_DENSE_BMM(rows, offsets, y, max_length, bias), x)


def jagged_pairwise_bmm(
    x: Tensor, y: Tensor, offsets: Tensor | None = None, max_length: int | None = None, *, total: int | None = None
) -> Tensor:
    """`serrate.jagged_pairwise_bmm`, with gradients."""
    rows, offsets = segments_of(x, "x", offsets)
    if total is None:  # Bad offsets are for the operator to report; they must not ask for a huge result first.
        total = int(offsets.long().clamp(0, len(rows)).cummax(0).values.diff().square().sum())
    return _JAGGED_PAIRWISE_BMM(*autocast(rows, rows_beside(y, "y", x)), offsets, max_length, total)


def square_jagged_bmm(
    blocks: Tensor, y: Tensor, offsets: Tensor | None = None, max_length: int | None = None, *, transpose: bool = False
) -> Tensor:
    """`serrate.square_jagged_bmm`, with gradients. Here it is y that may be nested."""
    rows, offsets = segments_of(y, "y", offsets)
    return nested_like(_SQUARE_JAGGED_BMM(*autocast(blocks, rows), offsets, max_length, transpose), y)


def jagged_softmax(values: Tensor, offsets: Tensor | None = None, max_length: int | None = None) -> Tensor:
    """`serrate.jagged_softmax`, with its gradient."""
    return nested_like(_JAGGED_SOFTMAX(*segments_of(values, "values", offsets), max_length), values)


def jagged_reduce(
    values: Tensor, offsets: Tensor | None = None, reduction: Reduction = "sum", max_length: int | None = None
) -> Tensor:
    """`serrate.jagged_reduce`, with its gradient."""
    return _JAGGED_REDUCE(*segments_of(values, "values", offsets), reduction, max_length)


def jagged_to_padded(
    values: Tensor, offsets: Tensor | None, max_length: int, padding_value: float = 0, *, mask: Tensor | None = None
) -> Tensor:
    """`serrate.jagged_to_padded`, with its gradient."""
    return _JAGGED_TO_PADDED(*segments_of(values, "values", offsets), max_length, padding_value, mask)


def padded_to_jagged(dense: Tensor, offsets: Tensor, total: int | None = None, *, mask: Tensor | None = None) -> Tensor:
    """`serrate.padded_to_jagged`, with its gradient."""
    return _PADDED_TO_JAGGED(dense, offsets, max(int(offsets[-1:].sum()), 0) if total is None else total, mask)


def _elementwise(
    operator: Operator, x: Tensor, offsets: Tensor | None, y: Tensor, positions: int | None, broadcast: Broadcast | None
) -> Tensor:
    rows, offsets = segments_of(x, "x", offsets)
    rows, other = promoted(rows, rows_beside(y, "y", x))
    result = operator(rows, offsets, other, positions, broadcast)
    return nested_like(result, x) if positions is None else result


def jagged_add(
    x: Tensor, offsets: Tensor | None, y: Tensor, *, positions: int | None = None, broadcast: Broadcast | None = None
) -> Tensor:
    """`serrate.jagged_add`, with gradients."""
    return _elementwise(_JAGGED_ADD, x, offsets, y, positions, broadcast)


def jagged_multiply(
    x: Tensor, offsets: Tensor | None, y: Tensor, *, positions: int | None = None, broadcast: Broadcast | None = None
) -> Tensor:
    """`serrate.jagged_multiply`, with gradients."""
    return _elementwise(_JAGGED_MULTIPLY, x, offsets, y, positions, broadcast)


def jagged_select(
    values: Tensor,
    offsets: Tensor | None = None,
    indices: Tensor | None = None,
    *,
    starts: Tensor | None = None,
    max_length: int | None = None,
    total: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`serrate.jagged_select`, with its gradient. It returns the rows, of the kind of `values`, and their offsets."""
    rows, offsets = segments_of(values, "values", offsets)
    require_no_weights(values, "values")
    if total is None:
        column = offsets.new_empty(len(rows), dtype=torch.uint8)
        total = len(plain.jagged_select(column, offsets, indices, starts=starts, max_length=max_length)[0])
    out, out_offsets = _JAGGED_SELECT(rows, offsets, indices, starts, max_length, total)
    return divided_anew(out, out_offsets, values), out_offsets


def jagged_concat(
    x: Tensor, x_offsets: Tensor | None, y: Tensor, y_offsets: Tensor | None, *, total: int | None = None
) -> tuple[Tensor, Tensor]:
    """`serrate.jagged_concat`, with gradients. It returns the rows, of the kind of x, and their offsets."""
    first, x_offsets = segments_of(x, "x", x_offsets, "x_offsets")
    second, y_offsets = segments_of(y, "y", y_offsets, "y_offsets")
    require_no_weights(x, "x")
    require_no_weights(y, "y")
    first, second = promoted(first, second)
    if total is None:
        total = sum(first.shape[:1]) + sum(second.shape[:1])
    out, out_offsets = _JAGGED_CONCAT(first, x_offsets, second, y_offsets, total)
    return divided_anew(out, out_offsets, x), out_offsets


def jagged_split(
    values: Tensor,
    x_offsets: Tensor | None = None,
    y_offsets: Tensor | None = None,
    *,
    x_total: int | None = None,
    y_total: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`serrate.jagged_split`, with its gradient. If `values` has offsets of its own, give those of only one part."""
    rows, whole = segments_of(values, "values", None) if is_ragged(values) else (values, None)
    require_no_weights(values, "values")
    first, second = as_indices(x_offsets, rows), as_indices(y_offsets, rows)
    given = [offsets for offsets in (whole, first, second) if offsets is not None]
    if len(given) != 2:
        raise InvalidArgumentError("a plain tensor needs both x_offsets and y_offsets, and a ragged one exactly one")
    if whole is not None:
        if whole.shape != given[1].shape:
            raise InvalidArgumentError(
                f"values has {len(whole)} offsets, and its part's have shape {list(given[1].shape)}"
            )
        first, second = (whole - second, second) if first is None else (first, whole - first)

    def rows_for(offsets: Tensor, total: int | None) -> int:
        # Bad offsets are for the operator to report; they must not ask for a huge result first.
        return min(max(int(offsets[-1:].sum()), 0), len(rows)) if total is None else total

    x, y = _JAGGED_SPLIT(rows, first, second, rows_for(first, x_total), rows_for(second, y_total))
    return divided_anew(x, first, values), divided_anew(y, second, values)
