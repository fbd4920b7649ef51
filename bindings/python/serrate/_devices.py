"""Devices, and the C contexts that calls run in.

Inside the package a device is a number: CPU, or a CUDA device's index.
"""

import contextlib
import contextvars
import dataclasses
import json
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from . import _native, _structs
from ._errors import InvalidArgumentError

CPU = -1

KernelPath = Literal["cpu", "portable", "hopper"]
_PATHS: dict[int, KernelPath] = {
    _native.SERRATE_PATH_CPU: "cpu",
    _native.SERRATE_PATH_PORTABLE: "portable",
    _native.SERRATE_PATH_HOPPER: "hopper",
}


class _Options(NamedTuple):
    threads: int = 0
    force_portable: bool = False


_DEFAULTS = _Options()
_options = contextvars.ContextVar("serrate options", default=_DEFAULTS)
options_in_force = _options.get


class _Traceable(threading.local):
    def __init__(self) -> None:
        self.spelled_options: str | None = None


TRACEABLE = _Traceable()
"""A copy for torch.compile, which can neither read a context variable nor guard on one."""

# Contexts live as long as the process: a captured CUDA graph holds the address of its context's fault record.
_contexts: dict[tuple[int, _Options], Any] = {}
# Replaced, never changed, so that a thread can walk it with no lock.
_cuda_contexts: tuple[tuple[int, Any], ...] = ()


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """What a device is."""

    device: str
    """"cpu" or "cuda:N"."""
    name: str
    """The card's name, or the CPU's instruction set in use."""
    path: KernelPath | None
    """The kernels that it runs; None if the card is too old."""
    compute_capability: tuple[int, int] | None
    """None for the CPU."""
    processors: int
    """Multiprocessors, or the CPU threads in use."""
    memory_bytes: int


@dataclasses.dataclass(frozen=True)
class CudaInfo:
    """What this machine offers of CUDA."""

    device_count: int
    """0 without a driver that is new enough, and in a CPU-only library."""
    driver_version: tuple[int, int] | None
    """The CUDA version that the driver supports; None without a driver, and in a CPU-only library."""
    required_driver_version: tuple[int, int] | None
    """The least that this library needs; None in a CPU-only library."""


def parse_device(device: object) -> int:
    """The number of "cpu", "cuda" or "cuda:N", or of an object that prints so."""
    match = re.fullmatch(r"cpu|cuda(?::(\d{1,9}))?", str(device))
    if match is None:
        raise InvalidArgumentError(f"device is {device!r}; it must be 'cpu', 'cuda' or 'cuda:N'")
    return CPU if match[0] == "cpu" else int(match[1] or 0)


def default_device() -> int:
    """The first GPU that serrate can use, or else the CPU."""
    return next((parse_device(each.device) for each in devices() if each.path not in ("cpu", None)), CPU)


def device_name(device: int) -> str:
    """The inverse of `parse_device`."""
    return "cpu" if device == CPU else f"cuda:{device}"


def _type_and_index(device: int) -> tuple[int, int]:
    return (_native.SERRATE_DEVICE_CPU, 0) if device == CPU else (_native.SERRATE_DEVICE_CUDA, device)


def _open_context(device: int, chosen: _Options) -> Any:
    global _cuda_contexts
    wanted = _structs.serrate_context_options()
    wanted.device_type, wanted.device_index = _type_and_index(device)
    wanted.threads, wanted.force_portable = chosen
    made = _native.serrate_context_create(wanted)
    context = _contexts.setdefault((device, chosen), made)
    if context is not made:  # Another thread was first.
        _native.serrate_context_destroy(made)
    elif device != CPU:
        _cuda_contexts += ((device, context),)
    return context


def current_context(device: int) -> Any:
    """The C context of a device, under the options in force."""
    key = (device, _options.get())
    context = _contexts.get(key)
    return _open_context(*key) if context is None else context


def used_cuda_devices() -> set[int]:
    """The GPUs that serrate has worked on."""
    return {device for device, _ in _cuda_contexts}


def raise_faults() -> None:
    """Raises the first fault that finished GPU work has recorded, and clears it. It never waits."""
    for _, context in _cuda_contexts:
        _native.serrate_context_poll_error(context)


def ready_context(device: int) -> Any:
    """The context for a call that is about to run, once earlier calls' faults have been raised."""
    for _, context in _cuda_contexts:  # Host time counts here, so this is raise_faults() written out.
        _native.serrate_context_poll_error(context)
    context = _contexts.get((device, _options.get()))
    return current_context(device) if context is None else context


@contextlib.contextmanager
def options(*, threads: int | None = None, force_portable: bool | None = None) -> Iterator[None]:
    """Sets how the calls inside a `with` block run, on this thread alone. What is not given stays as it was.

    In `serrate.torch`, a backward pass runs under the options of its forward pass.

    Args:
        threads: The most CPU threads for each call. 0 is the default: the process's cores, or OMP_NUM_THREADS.
        force_portable: Run the portable CUDA kernels on a Hopper card too.
    """
    chosen = _options.get()
    if threads is not None:
        if not hasattr(threads, "__index__") or not 0 <= threads < 2**31:
            raise InvalidArgumentError(f"threads is {threads!r}; it must be a count, or 0 for the default")
        chosen = chosen._replace(threads=int(threads))
    if force_portable is not None:
        chosen = chosen._replace(force_portable=bool(force_portable))
    token = _options.set(chosen)
    TRACEABLE.spelled_options = spelled_options()
    try:
        yield
    finally:
        _options.reset(token)
        TRACEABLE.spelled_options = spelled_options()


def spelled_options() -> str | None:
    """The options as a text that a graph can hold, or None if none were set."""
    chosen = _options.get(None)
    return None if chosen is None else json.dumps(chosen)


def parse_options(text: str | None) -> _Options:
    """The inverse of `spelled_options`."""
    return _DEFAULTS if text is None else _Options(*json.loads(text))


def call_under(chosen: _Options, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function under options that were in force at another time, or on another thread."""
    token = _options.set(chosen)
    try:
        return function(*arguments)
    finally:
        _options.reset(token)


def _device_info(device: int, info: Any) -> DeviceInfo:
    capability = None if device == CPU else divmod(info.compute_capability, 10)
    path = _PATHS.get(info.path)
    return DeviceInfo(device_name(device), info.name, path, capability, info.processors, info.memory_bytes)


def devices() -> list[DeviceInfo]:
    """The CPU, then every GPU. No GPU is started."""
    found = []
    for device in (CPU, *range(cuda_info().device_count)):
        info = _structs.serrate_device_info()
        _native.serrate_device_describe(*_type_and_index(device), info)
        found.append(_device_info(device, info))
    return found


def device_info(device: object = "cpu") -> DeviceInfo:
    """Describes "cpu", "cuda" or "cuda:N" with the path and threads that a call would take now, under `options`."""
    number = parse_device(device)
    info = _structs.serrate_device_info()
    _native.serrate_context_describe(current_context(number), info)
    return _device_info(number, info)


def _version(encoded: int) -> tuple[int, int] | None:
    return (encoded // 1000, encoded % 1000 // 10) if encoded else None


def cuda_info() -> CudaInfo:
    """Describes the driver. A missing driver is not an error."""
    info = _structs.serrate_cuda_info()
    _native.serrate_cuda_describe(info)
    return CudaInfo(info.device_count, _version(info.driver_version), _version(info.required_driver_version))
