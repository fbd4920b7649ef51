"""What serrate needs of each kind of array. No framework is imported until one of its arrays is seen."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import CPU, current_context, device_name
from ._dtypes import NAMES, UINT8, code_of, numpy_dtype
from ._errors import UnsupportedError
from ._memory import (
    DLPACK_CUDA,
    DLPACK_CUDA_MANAGED,
    DLPACK_LEGACY_STREAM,
    DLPACK_VERSION,
    DeviceArray,
    View,
    to_host,
)
from ._result_pool import LARGE_BYTES, prefer_huge_pages


class Hooks(NamedTuple):
    """What call.h needs to serve a framework's plain tensors without Python code. It reads these by position."""

    device_type: int
    current_device: Callable[[], int]
    current_stream: Callable[[int], int]
    allocate: Callable[[int, int], int]
    """From bytes and a stream to an address on the current device."""
    release: Callable[[int], None]
    mark_written: Callable[[Any], None]
    is_grad_enabled: Callable[[], bool]
    empty: Callable[[tuple[int, ...], tuple[int, ...], Any], Any]
    """From sizes, strides and a dtype to a tensor on the current device."""
    dtypes: dict[int, Any]
    """The framework's type for each code."""


HOOKS: dict[type, Hooks] = {}


class Kind:
    """Any DLPack tensor. Subclasses know a framework's streams and allocator.

    `like` is an array of the kind; new arrays go on its device.
    """

    has_values = True
    """If not, a call makes its results and runs nothing."""

    def device(self, array: Any) -> int:
        """Where the array is."""
        device_type, index = array.__dlpack_device__()
        return int(index) if device_type in (DLPACK_CUDA, DLPACK_CUDA_MANAGED) else CPU

    def stream(self, device: int) -> int | None:
        """The framework's current stream on a GPU, or None if it does not tell."""
        return None

    def wait(self, device: int) -> None:
        """Waits for all that serrate may have enqueued on a GPU for this kind."""
        _native.serrate_stream_synchronize(current_context(device), None)

    def view(self, array: Any, stream: int) -> Any:
        """What the wrapper can read as a serrate_tensor. It keeps the memory alive."""
        return self._share(array, stream)[0]

    def view_new(self, array: Any, stream: int) -> Any:
        """The same for a result of `empty`, which may be of another kind."""
        return kind_of(array).view(array, stream)

    def output_view(self, array: Any, stream: int) -> Any:
        """The same for a caller's array that is to be written."""
        view, writable = self._share(array, stream)
        if not writable:
            raise ValueError("it is read-only")
        return view

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        """A new row-major array."""
        device = self.device(like)
        has_namespace = hasattr(like, "__array_namespace__")
        if device == CPU and not has_namespace:
            return np.empty(shape, numpy_dtype(dtype))
        array = DeviceArray._empty(shape, dtype, device)
        return like.__array_namespace__().from_dlpack(array) if has_namespace else array

    def workspace(self, like: Any, size: int, stream: int) -> tuple[int, object]:
        """The address of `size` new bytes, and what keeps them alive."""
        array = self.empty(like, (size,), UINT8)
        view = self.view_new(array, stream)
        return view.address, (array, view)

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        """A copy of host values on `like`'s device."""
        return DeviceArray(values, device_name(self.device(like)))

    def contiguous(self, array: Any, stream: int) -> Any:
        """The array, or a copy of it, in row-major order with no gaps."""
        return self.from_host(array, to_host(self.view(array, stream), stream))

    def _share(self, array: Any, stream: int) -> tuple[View, bool]:
        ordering = {} if self.device(array) == CPU else {"stream": stream or DLPACK_LEGACY_STREAM}
        try:
            capsule = array.__dlpack__(max_version=DLPACK_VERSION, **ordering)
        except TypeError:  # A producer from before DLPack 1.0.
            capsule = array.__dlpack__(**ordering)
        fields, writable = _native.read_capsule(capsule)
        return View(*fields)._replace(owner=capsule), writable


class _DeviceArrayKind(Kind):
    def stream(self, device: int) -> int:
        return 0

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        return DeviceArray._empty(shape, dtype, like._view.device)

    def _share(self, array: Any, stream: int) -> tuple[View, bool]:
        if array._view.device != CPU:
            array._buffer.record_stream(0)  # Under a green context, this is not the stream that it was made on.
        return array._view._replace(owner=array), True


def _strided_view(array: Any, address: int, device: int) -> View:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(address, code_of(array.dtype), device, array.shape, strides, array)


class _NumpyKind(Kind):
    def device(self, array: Any) -> int:
        return CPU

    def view(self, array: Any, stream: int) -> View:
        if not self._is_addressable(array):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return _strided_view(array, array.ctypes.data, CPU)

    def output_view(self, array: Any, stream: int) -> View:
        if not array.flags.writeable:
            raise ValueError("it is read-only")
        if not self._is_addressable(array):
            raise ValueError("its elements are misaligned or byte-swapped")
        return self.view(array, stream)

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        return np.empty(shape, numpy_dtype(dtype))

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        return values

    def contiguous(self, array: Any, stream: int) -> Any:
        return np.asarray(array, order="C")

    @staticmethod
    def _is_addressable(array: Any) -> bool:
        return bool(array.flags.aligned and array.dtype.isnative)


class _TorchKind(Kind):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._dtypes = {code: getattr(torch, name) for code, name in NAMES.items()}
        self._describes_itself: bool = _native.has_exchange_api(torch.Tensor)
        # What torch.cuda's public functions call, without the microseconds that they add.
        names = (
            "getDevice",
            "getCurrentRawStream",
            "cudaCachingAllocator_raw_alloc",
            "cudaCachingAllocator_raw_delete",
        )
        raw: list[Any] = [getattr(torch._C, f"_cuda_{name}", None) for name in names]
        empty = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
        if self._describes_itself and all(raw) and empty:
            autograd = (torch.autograd.graph.increment_version, torch.is_grad_enabled)
            hooks = Hooks._make((_native.SERRATE_DEVICE_CUDA, *raw, *autograd, empty, self._dtypes))
            HOOKS[torch.Tensor] = HOOKS[torch.nn.Parameter] = hooks
        if raw[1]:
            self.stream = raw[1]  # type: ignore[method-assign]

    def device(self, array: Any) -> int:
        return array.get_device() if array.is_cuda else CPU

    def stream(self, device: int) -> int:
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def wait(self, device: int) -> None:
        if self._torch.cuda.is_initialized():
            self._torch.cuda.synchronize(device)

    def view(self, array: Any, stream: int) -> Any:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise UnsupportedError(
                "it requires grad, and this call records no gradient; use serrate.torch, torch.no_grad() or detach()"
            )
        if array.is_neg():
            array = array.resolve_neg()
        if self._describes_itself:
            return array
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"it is on {array.device}, neither the CPU nor CUDA")
        return (array.data_ptr(), code_of(array.dtype), self.device(array), array.shape, array.stride(), array)

    def view_new(self, array: Any, stream: int) -> Any:
        return array if self._describes_itself else self.view(array, stream)

    def output_view(self, array: Any, stream: int) -> Any:
        if array.is_neg():
            raise ValueError("it is a negated view")
        view = self.view(array, stream)
        if not array.is_inference():  # So that autograd notices if it had saved the old values.
            self._torch.autograd.graph.increment_version(array)
        return view

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        sizes = shape or ((),)  # PyTorch parses separate sizes in half the time of a tuple.
        array = like.new_empty(*sizes, dtype=self._dtypes[dtype])
        if array.nbytes >= LARGE_BYTES and array.is_cpu:
            prefer_huge_pages(array.data_ptr(), array.nbytes)
        return array

    def workspace(self, like: Any, size: int, stream: int) -> tuple[int, object]:
        array = like.new_empty(size, dtype=self._torch.uint8)
        return array.data_ptr(), array

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        if like.is_cuda and self._torch.cuda.is_current_stream_capturing():
            raise UnsupportedError("a list cannot be captured in a CUDA graph; pass a tensor on the device")
        return self._torch.from_numpy(values).to(like.device, non_blocking=True)

    def contiguous(self, array: Any, stream: int) -> Any:
        dense = array.contiguous()
        return dense.clone() if dense.data_ptr() % dense.element_size() else dense


class _CupyKind(Kind):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def device(self, array: Any) -> int:
        return int(array.device.id)

    def stream(self, device: int) -> int:
        with self._cupy.cuda.Device(device):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def wait(self, device: int) -> None:
        self._cupy.cuda.Device(device).synchronize()

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        with like.device:
            return self._cupy.empty(shape, numpy_dtype(dtype))

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        with like.device:
            return self._cupy.asarray(values)

    def contiguous(self, array: Any, stream: int) -> Any:
        with array.device:
            return self._cupy.asarray(array, order="C")

    def _share(self, array: Any, stream: int) -> tuple[View, bool]:
        if any(stride % array.itemsize for stride in array.strides):
            raise ValueError("its strides are not whole elements")
        return _strided_view(array, array.data.ptr, array.device.id), True


class _JaxKind(Kind):
    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def device(self, array: Any) -> int:
        if isinstance(array, self._jax.core.Tracer):
            raise UnsupportedError("it is a JAX tracer; call serrate outside jit, grad and vmap")
        return super().device(array)

    def output_view(self, array: Any, stream: int) -> Any:
        raise ValueError("JAX arrays are immutable")

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        with self._keeping_64_bits():
            return self._jax.numpy.empty(shape, numpy_dtype(dtype), device=like.device)

    def workspace(self, like: Any, size: int, stream: int) -> tuple[int, object]:
        # JAX compiles a program for each size that it allocates.
        return super().workspace(like, 1 << (size - 1).bit_length(), stream)

    def from_host(self, like: Any, values: NDArray[Any]) -> Any:
        with self._keeping_64_bits():
            return self._jax.device_put(values, like.device)

    def _keeping_64_bits(self) -> Any:
        home = self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental
        return home.enable_x64(True)


_FRAMEWORKS = (("torch", "Tensor", _TorchKind), ("cupy", "ndarray", _CupyKind), ("jax", "Array", _JaxKind))
_DLPACK = Kind()

KINDS: dict[type, Kind] = {np.ndarray: _NumpyKind(), DeviceArray: _DeviceArrayKind()}
"""The kind of each type seen so far."""


def _find_kind(array: object) -> Kind:
    for module_name, type_name, make_kind in _FRAMEWORKS:
        module = sys.modules.get(module_name)
        base = getattr(module, type_name, None)
        if base is not None and isinstance(array, base):
            # Such a subclass only wraps other tensors, and its own address is meaningless.
            if getattr(type(array), "__torch_dispatch__", None) != getattr(base, "__torch_dispatch__", None):
                raise TypeError(f"it is a {type(array).__name__}, not a plain tensor; pass the tensor that it wraps")
            return KINDS.get(base) or KINDS.setdefault(base, make_kind(module))
    for own in (np.ndarray, DeviceArray):
        if isinstance(array, own):
            return KINDS[own]
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return _DLPACK
    raise TypeError(f"it is a {type(array).__name__}, not a NumPy array, a DLPack tensor or a list")


def kind_of(array: object) -> Kind:
    """Raises TypeError for what is no array."""
    return KINDS.get(type(array)) or KINDS.setdefault(type(array), _find_kind(array))
