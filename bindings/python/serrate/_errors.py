"""The exceptions, one for each error code of the C library."""

from typing import NoReturn

from . import _native


class Error(Exception):
    """The base of every exception that serrate raises."""


class InvalidArgumentError(Error, ValueError):
    """The call breaks a documented rule."""


class UnsupportedError(Error):
    """The call makes sense, but is beyond a limit of this library."""


class OutOfMemoryError(Error, MemoryError):
    """There is no room for a result or a workspace."""


class UnavailableError(Error):
    """A device, its driver or a library that the call needs is missing."""


class DeviceError(Error):
    """CUDA reported a failure."""


class FaultError(InvalidArgumentError):
    """A tensor holds a bad offset, length or index.

    On a GPU this is raised by a later call, or by `synchronize`; the message names the operation at fault.
    """


class FileError(Error, OSError):
    """A file is unreadable, unwritable or damaged."""


class Cancelled(Error):
    """A signal stopped a model's run. It never leaves the package."""


_BY_CODE: dict[int, type[Error]] = {
    _native.SERRATE_ERROR_INVALID_ARGUMENT: InvalidArgumentError,
    _native.SERRATE_ERROR_UNSUPPORTED: UnsupportedError,
    _native.SERRATE_ERROR_OUT_OF_MEMORY: OutOfMemoryError,
    _native.SERRATE_ERROR_UNAVAILABLE: UnavailableError,
    _native.SERRATE_ERROR_DEVICE: DeviceError,
    _native.SERRATE_ERROR_FAULT: FaultError,
    _native.SERRATE_ERROR_FILE: FileError,
    _native.SERRATE_ERROR_CANCELLED: Cancelled,
}


REFUSALS = (Error, TypeError, ValueError, OverflowError, BufferError, RuntimeError)
"""What reading an argument raises if it is of no use."""


def raise_error(code: int, message: bytes) -> NoReturn:
    """Called by the wrapper when an entry fails. A message starts with the C entry, which Python users never see."""
    entry, colon, text = message.decode(errors="replace").partition(": ")
    if code != _native.SERRATE_ERROR_FAULT:  # A fault names its own operation.
        text = f"{entry.removeprefix('serrate_').removesuffix('_workspace_size')}{colon}{text}"
    raise _BY_CODE.get(code, Error)(text)


def refuse(argument: str, cause: BaseException) -> NoReturn:
    """Raises the error for an argument that `cause` was raised on."""
    try:
        if isinstance(cause, OutOfMemoryError) or not isinstance(cause, REFUSALS):
            raise cause
        error = type(cause) if isinstance(cause, Error) else InvalidArgumentError
        reason = str(cause).partition("\n")[0]
        raise error(f"{argument} cannot be used: {reason}") from cause
    finally:
        del cause  # Its traceback may hold this frame, and the cycle would keep the call's arrays alive.
