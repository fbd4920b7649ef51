"""Views of memory, and serrate's own array for those who have no GPU framework."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._allocator import allocator_of
from ._devices import CPU, current_context, device_name, parse_device, raise_faults
from ._dtypes import NAMES, code_of, numpy_dtype, size_of
from ._errors import InvalidArgumentError

# DLPack's numbers.
DLPACK_VERSION = (1, 1)
DLPACK_CPU = 1
DLPACK_CUDA = 2
DLPACK_CUDA_MANAGED = 13
DLPACK_LEGACY_STREAM = 1
DLPACK_NO_ORDERING = -1

# cudaStreamPerThread. A buffer that records it is reused only after a wait for the whole device.
_ANY_STREAM = 2


class View(NamedTuple):
    """What the wrapper turns into a serrate_tensor. Strides are in elements."""

    address: int
    dtype: int
    device: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    owner: object = None
    """Keeps the memory alive."""


def to_host(view: View, stream: int) -> NDArray[Any]:
    """A contiguous NumPy copy of any view, made after the stream's work."""
    dtype = numpy_dtype(view.dtype)
    if 0 in view.shape:
        return np.empty(view.shape, dtype)
    strides = [stride * dtype.itemsize for stride in view.strides]
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, strides, strict=True)]
    before = sum(-reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    context = current_context(view.device)
    _native.serrate_copy_to_host(context, span.ctypes.data, view.address - before, span.size, stream)
    raise_faults()
    return np.asarray(np.ndarray(view.shape, dtype, span, before, strides), order="C")


class DeviceArray:
    """A contiguous array in serrate's own memory, which lets a NumPy program use a GPU with no other package.

    Operations on it run on the default stream. Any DLPack consumer can share it without a copy. Its memory
    comes from `get_allocator`, and is reused when nothing refers to it and the device has finished with it.

    Args:
        array: What to copy to the device.
        device: "cuda", "cuda:N" or "cpu".
    """

    def __init__(self, array: ArrayLike, device: object = "cuda") -> None:
        host = np.asarray(array)
        host = np.asarray(host, host.dtype.newbyteorder("="), order="C")
        try:
            dtype = code_of(host.dtype)
        except ValueError as error:
            raise InvalidArgumentError(f"array cannot be used: {error}") from None
        self._allocate(host.shape, dtype, parse_device(device))
        context = current_context(self._view.device)
        _native.serrate_copy_to_device(context, self._view.address, host.ctypes.data, host.nbytes, None)
        _native.serrate_stream_synchronize(context, None)  # The source may be page-locked.

    @classmethod
    def _empty(cls, shape: Sequence[int], dtype: int, device: int) -> Self:
        array = cls.__new__(cls)
        array._allocate(tuple(shape), dtype, device)
        return array

    def _allocate(self, shape: tuple[int, ...], dtype: int, device: int) -> None:
        self._buffer = allocator_of(device).allocate(math.prod(shape) * size_of(dtype))
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        self._view = View(self._buffer.address, dtype, device, shape, strides)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The element type, as NumPy names it."""
        return numpy_dtype(self._view.dtype)

    @property
    def device(self) -> str:
        """Where it is: "cpu" or "cuda:N"."""
        return device_name(self._view.device)

    def numpy(self) -> NDArray[Any]:
        """Waits for the work on the array, raises any fault, and returns a copy on the host."""
        return to_host(self._view, 0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidArgumentError("a DeviceArray reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[type[Self], tuple[NDArray[Any], str]]:
        # The default would duplicate the address, and not the memory.
        return type(self), (self.numpy(), self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CPU, 0) if self._view.device == CPU else (DLPACK_CUDA, self._view.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        moves = dl_device not in (None, self.__dlpack_device__())
        if moves and dl_device != (DLPACK_CPU, 0):
            raise BufferError(f"dl_device is {dl_device}; a DeviceArray goes only to its own device or the CPU")
        if moves and copy is False:
            raise BufferError("copy is False, and a GPU's array reaches the CPU only as a copy")
        is_copy = moves or bool(copy)
        array = type(self)(self.numpy(), "cpu" if moves else self.device) if is_copy else self
        return array._capsule(stream, max_version is not None and max_version[0] >= DLPACK_VERSION[0], is_copy)

    def _capsule(self, stream: int | None, is_versioned: bool, is_copy: bool) -> Any:
        if stream not in (None, DLPACK_LEGACY_STREAM, DLPACK_NO_ORDERING):
            _native.serrate_stream_synchronize(current_context(self._view.device), None)
        self._buffer.record_stream(_ANY_STREAM)  # The consumer may use any.
        view = self._view._replace(address=0) if 0 in self.shape else self._view
        return _native.make_capsule(view, self, is_versioned, is_copy)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={NAMES[self._view.dtype]}, device={self.device!r})"
