"""Allocators: the pools that serrate's own arrays come from. A framework's arrays stay with its own allocator."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, Literal

from . import _native, _structs
from ._devices import current_context, device_name, parse_device
from ._errors import InvalidArgumentError
from ._options import choose, count

_KINDS: dict[str, int] = {"caching": _native.SERRATE_ALLOCATOR_CACHING, "driver": _native.SERRATE_ALLOCATOR_DRIVER}
_in_use: dict[int, "Allocator"] = {}


@dataclasses.dataclass(frozen=True)
class AllocatorStatistics:
    """What an allocator holds."""

    used_bytes: int
    """The sizes of the live buffers, summed."""
    peak_used_bytes: int
    reserved_bytes: int
    """Held from the device: live buffers, their rounding, and what is kept for reuse."""
    limit_bytes: int | None
    live_buffers: int
    allocations: int
    """Buffers handed out so far."""


def read_statistics(entry: Callable[[Any, Any], None], handle: Any) -> AllocatorStatistics:
    """What a C entry reports of its handle's memory."""
    found = _structs.serrate_allocator_statistics()
    entry(handle, found)
    sizes = found.used_bytes, found.peak_used_bytes, found.reserved_bytes, found.limit_bytes or None
    return AllocatorStatistics(*sizes, found.live_buffers, found.allocations)


class Buffer:
    """Memory from `Allocator.allocate`. It goes back, in stream order, when nothing refers to this object."""

    address: int
    """Of its first byte on the device; 0 if it is empty."""
    size: int

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        # At exit, other threads may still be using it.
        weakref.finalize(self, _native.serrate_buffer_destroy, handle).atexit = False
        self.address = _native.serrate_buffer_address(handle)
        self.size = _native.serrate_buffer_size(handle)

    def __reduce__(self) -> str:
        raise TypeError("a Buffer cannot be copied or pickled")

    def record_stream(self, stream: int) -> None:
        """Declares that another stream, given as its cudaStream_t, uses the buffer. The stream must outlive it."""
        _native.serrate_buffer_record_stream(self._handle, count("stream", stream))


class Allocator:
    """A pool of memory on one device, whose buffers are made and freed without waiting.

    Args:
        device: "cuda", "cuda:N" or "cpu".
        kind: "caching" keeps freed blocks itself; "driver" is a cudaMallocAsync pool, or on the CPU the system's heap.
        limit_bytes: As in `set_limit`.
    """

    def __init__(
        self,
        device: object = "cuda",
        kind: Literal["caching", "driver"] = "caching",
        limit_bytes: int | None = None,
    ) -> None:
        options = _structs.serrate_allocator_options()
        options.kind = choose("kind", kind, _KINDS)
        self._device = parse_device(device)
        self._handle = _native.serrate_allocator_create(current_context(self._device), options)
        weakref.finalize(self, _native.serrate_allocator_destroy, self._handle).atexit = False
        self.set_limit(limit_bytes)

    def __reduce__(self) -> str:
        raise TypeError("an Allocator cannot be copied or pickled")

    @property
    def device(self) -> str:
        """Where it allocates: "cpu" or "cuda:N"."""
        return device_name(self._device)

    def allocate(self, size: int, stream: int = 0) -> Buffer:
        """`size` bytes, not cleared, for work on a cudaStream_t that outlives them."""
        return Buffer(_native.serrate_allocator_allocate(self._handle, count("size", size), count("stream", stream)))

    def statistics(self) -> AllocatorStatistics:
        """What it holds now."""
        return read_statistics(_native.serrate_allocator_describe, self._handle)

    def trim(self, keep_bytes: int = 0) -> None:
        """Gives kept memory back to the device, until at most `keep_bytes` are reserved. It may wait."""
        _native.serrate_allocator_trim(self._handle, count("keep_bytes", keep_bytes))

    def set_limit(self, limit_bytes: int | None) -> None:
        """Sets the most that live buffers may total, beyond which `OutOfMemoryError` is raised. None lifts it."""
        limit = 0 if limit_bytes is None else count("limit_bytes", limit_bytes, 1)
        _native.serrate_allocator_set_limit(self._handle, limit)


def allocator_of(device: int) -> Allocator:
    """`get_allocator`, for a device's number."""
    return _in_use.get(device) or _in_use.setdefault(device, Allocator(device_name(device)))


def get_allocator(device: object = "cuda") -> Allocator:
    """The allocator of the device's `DeviceArray`s and their workspaces: a caching one, unless `set_allocator` ran."""
    return allocator_of(parse_device(device))


def set_allocator(allocator: Allocator) -> None:
    """Makes later `DeviceArray`s on the allocator's device come from it."""
    if not isinstance(allocator, Allocator):
        raise InvalidArgumentError(f"allocator is {allocator!r}; it must be a serrate.Allocator")
    _in_use[allocator._device] = allocator
