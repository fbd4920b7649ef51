"""What the functions do to their tensors before an operator sees them: autocast, and opening nested tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C import _is_any_autocast_enabled

from .._errors import InvalidArgumentError, UnsupportedError
from ._library import Tensor


def autocast(*tensors: Tensor | None) -> Sequence[Any]:
    """Under autocast, the operands of a product in its type. As in PyTorch, float64 is left alone."""
    return [_lowered(tensor) for tensor in tensors] if _is_any_autocast_enabled() else tensors


def _lowered(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device_type = _autocast_device(tensor)
    return tensor if device_type is None else tensor.to(dtype=torch.get_autocast_dtype(device_type))


def _autocast_device(tensor: Tensor) -> str | None:
    """The type of the tensor's device, if autocast is on for it."""
    device_type = "cuda" if tensor.is_cuda else tensor.device.type  # The first is several times quicker.
    return device_type if device_type != "meta" and torch.is_autocast_enabled(device_type) else None


def as_parameters(rows: Tensor, *tensors: Tensor | None) -> Sequence[Tensor | None]:
    """Under autocast, biases and scales in a type that goes with `rows`. float32 always does."""
    if not _is_any_autocast_enabled():
        return tensors
    return [_widened(tensor, rows) for tensor in tensors]


def _widened(tensor: Tensor | None, rows: Tensor) -> Tensor | None:
    if tensor is None or tensor.dtype == rows.dtype or tensor.element_size() != 2 or not _autocast_device(rows):
        return tensor
    return tensor.float()


def promoted(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Under autocast, the operands of a sum in the wider of their types."""
    if not _is_any_autocast_enabled() or not _autocast_device(x):
        return x, y
    dtype = torch.promote_types(x.dtype, y.dtype)
    return x.to(dtype), y.to(dtype)


def rows_of(tensor: Tensor, name: str) -> Tensor:
    """The packed rows of a nested tensor of shape [batch, ragged, ...], or a plain tensor as it is."""
    if not tensor.is_nested:
        return tensor
    if tensor.layout != torch.jagged:
        raise UnsupportedError(f"{name} is a nested tensor of the strided layout; make it with layout=torch.jagged")
    if tensor._ragged_idx != 1:
        raise UnsupportedError(f"{name} is ragged along axis {tensor._ragged_idx}; transpose it so that this is axis 1")
    return tensor.values()


def as_indices(indices: Any, like: Tensor) -> Any:
    """They may be a list or a NumPy array, as in `serrate`, but an operator takes only tensors."""
    if indices is None or isinstance(indices, torch.Tensor):
        return indices
    return torch.as_tensor(indices, device=like.device)


def sequences_of(tensor: Tensor, name: str, offsets: Tensor | None, lengths: Tensor | None) -> tuple[Any, Any, Any]:
    """The rows, offsets and lengths of a nested tensor, or those that were given with a plain one."""
    if not tensor.is_nested:
        return tensor, as_indices(offsets, tensor), as_indices(lengths, tensor)
    if offsets is not None or lengths is not None:
        raise InvalidArgumentError(f"{name} is a nested tensor, which has its own offsets and lengths; pass no others")
    return rows_of(tensor, name), tensor.offsets(), tensor.lengths()


def packed_of(tensor: Tensor, name: str, offsets: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same for the operations that take no lengths."""
    rows, offsets, lengths = sequences_of(tensor, name, offsets, None)
    if lengths is not None:
        raise UnsupportedError(f"{name} is a nested tensor with gaps between its sequences; pack it without lengths")
    return rows, offsets


def segments_of(tensor: Tensor, name: str, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    """The same for those that need offsets."""
    rows, offsets = packed_of(tensor, name, offsets)
    if offsets is None:
        raise InvalidArgumentError(f"offsets is None; it is needed unless {name} is a nested tensor")
    return rows, offsets


def rows_beside(tensor: Tensor, name: str, first: Tensor) -> Tensor:
    """The rows of a second operand, which must be divided like the first if both are nested."""
    if not tensor.is_nested:
        return tensor
    rows = rows_of(tensor, name)
    if first.is_nested and tensor.shape[1] != first.shape[1]:
        raise InvalidArgumentError(
            f"{name} is a nested tensor with offsets of its own; make both from the same offsets"
        )
    return rows


def nested_like(rows: Tensor, model: Tensor) -> Tensor:
    """Rows that are divided as `model` is, if that is nested."""
    if not model.is_nested:
        return rows
    return torch.nested.nested_tensor_from_jagged(rows, model.offsets(), model.lengths())
