"""What the functions do to their tensors before an operator sees them: autocast, and opening ragged tensors."""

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


def is_ragged(tensor: Any) -> bool:
    """Whether it must bring its own offsets: it is a nested tensor, or no tensor, as TorchRec's JaggedTensor is."""
    return not isinstance(tensor, torch.Tensor) or tensor.is_nested


def _jagged_values(tensor: Any, name: str) -> Tensor:
    """A JaggedTensor is known by its methods, so that TorchRec need not be installed."""
    kind = type(tensor).__name__
    if not all(hasattr(tensor, method) for method in ("values", "offsets", "lengths", "weights_or_none")):
        raise InvalidArgumentError(f"{name} is a {kind}; it must be a tensor, or a JaggedTensor of TorchRec's")
    if hasattr(tensor, "keys"):
        raise UnsupportedError(f"{name} is a {kind}, which holds many features; pass the JaggedTensor of one key")
    return tensor.values()


def rows_of(tensor: Tensor, name: str) -> Tensor:
    """The packed rows of a JaggedTensor or of a nested tensor [batch, ragged, ...], or a plain tensor as it is."""
    if not isinstance(tensor, torch.Tensor):
        return _jagged_values(tensor, name)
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
    tensor = torch.as_tensor(indices, device=like.device)
    return tensor if tensor.numel() else tensor.long()  # An empty list would be floats.


def sequences_of(tensor: Tensor, name: str, offsets: Tensor | None, lengths: Tensor | None) -> tuple[Any, Any, Any]:
    """The rows, offsets and lengths of a ragged tensor, or those that were given with a plain one."""
    if not is_ragged(tensor):
        return tensor, as_indices(offsets, tensor), as_indices(lengths, tensor)
    rows = rows_of(tensor, name)
    if offsets is not None or lengths is not None:
        raise InvalidArgumentError(f"{name} has its own offsets and lengths; pass no others")
    return rows, tensor.offsets(), tensor.lengths() if isinstance(tensor, torch.Tensor) else None


def packed_of(tensor: Tensor, name: str, offsets: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same for the operations that take no lengths."""
    rows, offsets, lengths = sequences_of(tensor, name, offsets, None)
    if lengths is not None:
        raise UnsupportedError(f"{name} is a nested tensor with gaps between its sequences; pack it without lengths")
    return rows, offsets


def segments_of(
    tensor: Tensor, name: str, offsets: Tensor | None, offsets_name: str = "offsets"
) -> tuple[Tensor, Tensor]:
    """The same for those that need offsets."""
    if isinstance(offsets, torch.Tensor) and not is_ragged(tensor):
        return tensor, offsets
    rows, offsets = packed_of(tensor, name, offsets)
    if offsets is None:
        raise InvalidArgumentError(f"{offsets_name} is None; it is needed unless {name} is nested or a JaggedTensor")
    return rows, offsets


def _are_divided_alike(a: Any, b: Any) -> bool:
    """As far as shows without reading the device."""
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return bool(a.shape[1] == b.shape[1])
    return a.offsets() is b.offsets() or a.lengths() is b.lengths()


def rows_beside(tensor: Tensor, name: str, first: Tensor) -> Tensor:
    """The rows of a second operand, which must be divided like the first if both are ragged."""
    if not is_ragged(tensor):
        return tensor
    rows = rows_of(tensor, name)
    if is_ragged(first) and not _are_divided_alike(tensor, first):
        kind = "nested tensor" if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise InvalidArgumentError(
            f"{name} is a {kind} with offsets of its own; make both from the same offsets, or pass its values()"
        )
    return rows


def nested_like(rows: Tensor, model: Tensor) -> Tensor:
    """Rows that are divided as `model` is, if that is ragged. A JaggedTensor's weights stay with their rows."""
    if not isinstance(model, torch.Tensor):
        weights = model.weights_or_none()
        return type(model)(values=rows, weights=weights, lengths=model.lengths(), offsets=model.offsets())
    if not model.is_nested:
        return rows
    return torch.nested.nested_tensor_from_jagged(rows, model.offsets(), model.lengths())


def require_no_weights(tensor: Tensor, name: str) -> None:
    """For an operation that moves rows, and would leave a JaggedTensor's weights behind."""
    if not isinstance(tensor, torch.Tensor) and tensor.weights_or_none() is not None:
        raise UnsupportedError(f"{name} has weights; pass its values() and its weights() in turn, with its offsets()")


def divided_anew(rows: Tensor, offsets: Tensor, model: Tensor) -> Tensor:
    """Rows of the same kind as `model`, with offsets of their own."""
    if not isinstance(model, torch.Tensor):
        return type(model)(values=rows, offsets=offsets)
    return torch.nested.nested_tensor_from_jagged(rows, offsets) if model.is_nested else rows
