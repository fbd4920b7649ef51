"""What the functions do to their tensors before an operator sees them: autocast, and opening nested tensors."""

from typing import Any

import torch

from .._errors import InvalidArgumentError, UnsupportedError
from ._library import Tensor


def autocast(*tensors: Tensor | None) -> list[Any]:
    """Under autocast, the operands of a product in its type. As in PyTorch, float64 is left alone."""
    return [_lowered(tensor) for tensor in tensors]


def _lowered(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64 or not is_autocast(tensor):
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def is_autocast(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device."""
    return tensor.device.type != "meta" and bool(torch.is_autocast_enabled(tensor.device.type))


def as_parameters(rows: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
    """Under autocast, biases and scales in a type that goes with `rows`. float32 always does."""
    return [_widened(tensor, rows) for tensor in tensors]


def _widened(tensor: Tensor | None, rows: Tensor) -> Tensor | None:
    if tensor is None or tensor.dtype == rows.dtype or tensor.element_size() != 2 or not is_autocast(rows):
        return tensor
    return tensor.float()


def promoted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Under autocast, the operands of a sum in the wider of their types."""
    dtype = torch.promote_types(x.dtype, y.dtype)
    return (x.to(dtype), y.to(dtype)) if is_autocast(x) else (x, y)


def rows_of(tensor: Tensor, name: str) -> Tensor:
    """The packed rows of a nested tensor of shape [batch, ragged, ...], or a plain tensor as it is."""
    if not tensor.is_nested:
        return tensor
    if tensor.layout != torch.jagged:
        raise UnsupportedError(f"{name} is a nested tensor of the strided layout; make it with layout=torch.jagged")
    if tensor._ragged_idx != 1:
        raise UnsupportedError(f"{name} is ragged along axis {tensor._ragged_idx}; transpose it so that this is axis 1")
    return tensor.values()


def _as_tensor(values: Any, like: Tensor) -> Any:
    """Offsets and lengths may be lists or NumPy arrays, as in `serrate`, but an operator takes only tensors."""
    return values if values is None or isinstance(values, torch.Tensor) else torch.as_tensor(values, device=like.device)


def sequences_of(tensor: Tensor, name: str, offsets: Tensor | None, lengths: Tensor | None) -> tuple[Any, Any, Any]:
    """The rows, offsets and lengths of a nested tensor, or those that were given with a plain one."""
    if not tensor.is_nested:
        return tensor, _as_tensor(offsets, tensor), _as_tensor(lengths, tensor)
    if offsets is not None or lengths is not None:
        raise InvalidArgumentError(f"{name} is a nested tensor, which has its own offsets and lengths; pass no others")
    return rows_of(tensor, name), tensor.offsets(), tensor.lengths()


def segments_of(tensor: Tensor, name: str, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    """The same for the operations that need offsets and take no lengths."""
    rows, offsets, lengths = sequences_of(tensor, name, offsets, None)
    if offsets is None:
        raise InvalidArgumentError(f"offsets is None; it is needed unless {name} is a nested tensor")
    if lengths is not None:
        raise UnsupportedError(f"{name} is a nested tensor with gaps between its sequences; pack it without lengths")
    return rows, offsets


def rows_beside(tensor: Tensor, name: str, first: Tensor) -> Tensor:
    """The rows of a second operand, which must be divided like the first if both are nested."""
    rows = rows_of(tensor, name)
    if tensor.is_nested and first.is_nested and tensor.shape[1] != first.shape[1]:
        raise InvalidArgumentError(
            f"{name} is a nested tensor with offsets of its own; make both from the same offsets"
        )
    return rows


def nested_like(rows: Tensor, model: Tensor) -> Tensor:
    """Rows that are divided as `model` is, if that is nested."""
    if not model.is_nested:
        return rows
    return torch.nested.nested_tensor_from_jagged(rows, model.offsets(), model.lengths())
