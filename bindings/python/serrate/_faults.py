"""Waiting for GPU work, and learning of the bad offsets that it found."""

from . import _native
from ._call import Array
from ._devices import CPU, raise_faults, used_cuda_devices
from ._dtypes import INT64
from ._errors import InvalidArgumentError
from ._kinds import KINDS, kind_of
from ._memory import View, to_host


def synchronize() -> None:
    """Waits for the work that serrate has enqueued on any GPU, and raises `FaultError` if it met a bad offset."""
    for device in used_cuda_devices():
        for kind in set(list(KINDS.values())):  # noqa: C414 (list() is atomic, so other threads may add kinds)
            kind.wait(device)
    raise_faults()


def check_status(status: Array) -> None:
    """Waits for the current stream, and raises `FaultError` if an operation wrote a fault to this `status` array."""
    rule = f"status must be an int64 array of {_native.SERRATE_STATUS_SIZE} elements"
    try:
        kind = kind_of(status)
        device = kind.device(status)
        stream = (device != CPU and kind.stream(device)) or 0
        shared = kind.view(status, stream)
        view = View(*_native.view_of(shared))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{rule}, but {error}") from error
    if view.dtype != INT64 or view.shape != (_native.SERRATE_STATUS_SIZE,):
        raise InvalidArgumentError(rule)
    host = to_host(view, stream)
    _native.serrate_status_error(host.ctypes.data)
