"""The one routine behind every operation: fill its struct, allocate its outputs and workspace, and call it.

    _SOFTMAX = Operation("jagged_softmax")  # For serrate_jagged_softmax, its _args and its _workspace_size.

    def jagged_softmax(values: ArrayT, offsets: Array, max_length: int | None = None, *, out=None) -> ArrayT:
        call = Call(_SOFTMAX, {"values": values, "offsets": offsets})
        out = call.output("out", out, call.shape("values"))
        call.run({"max_length": max_length})
        return out

Names are those of the struct's fields, and None leaves a field zero. The C entry makes every check that it can.
Attention, whose host time matters most, first tries the call in C of shortcut.h.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import CPU, current_context, raise_faults, ready_context
from ._dtypes import FLOAT64
from ._errors import Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError
from ._kinds import KINDS, Kind, kind_of
from ._memory import View, to_host

Array: TypeAlias = Any
"""A NumPy array, a DLPack tensor, or a list of numbers."""
ArrayT = TypeVar("ArrayT")
"""The first argument's kind of array, which the results have too."""

_LISTS = (list, tuple, range)
REFUSALS = (Error, TypeError, ValueError, OverflowError, BufferError, RuntimeError)


def refusal_of(argument: str, cause: Exception) -> Error:
    """The error for an argument that one of REFUSALS was raised on."""
    error = type(cause) if isinstance(cause, Error) else InvalidArgumentError
    reason = str(cause).partition("\n")[0]
    return error(f"{argument} cannot be used: {reason}")


def is_out_of_memory(error: Exception) -> bool:
    """Whether this is how some framework says that an array does not fit."""
    return isinstance(error, MemoryError) or bool(re.search("(?i)out of memory|allocate memory", str(error)))


def _accessors(struct: str, suffix: str) -> dict[str, Callable[..., Any]]:
    found = (re.fullmatch(f"{struct}_(\\w+)_{suffix}", name) for name in vars(_native) if name.startswith(struct))
    return {match[1]: getattr(_native, match[0]) for match in found if match}


class Operation:
    """The entries serrate_NAME and serrate_NAME_workspace_size, and the struct serrate_NAME_args or `struct`."""

    def __init__(self, name: str, struct: str | None = None) -> None:
        struct = struct or f"serrate_{name}_args"
        self.name = name
        self.run = getattr(_native, f"serrate_{name}")
        self.workspace_size = getattr(_native, f"serrate_{name}_workspace_size")
        self.new_args = getattr(_native, f"new_{struct}")
        self.setters = _accessors(struct, "set")
        self.getters = _accessors(struct, "get")


def _layout_words(refusal: Error) -> list[str]:
    """The words of a refusal that a copy may cure. Weights mapped from a file can lie at any address."""
    is_curable = isinstance(refusal, UnsupportedError) or re.search(r"has address .* needs a multiple", str(refusal))
    return re.findall(r"\w+", str(refusal)) if is_curable else []


def _list_values(values: Sequence[Any], keep_float64: bool) -> NDArray[Any]:
    array = np.asarray(values)
    if array.size == 0:
        return array.astype(np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 and not keep_float64 else array


class Call:
    """One call of an operation. The first of `inputs` decides the device, the stream and the kind of the results."""

    __slots__ = ("_first", "_held", "_inputs", "_kind", "_must_wait", "_operation", "args", "device", "stream")

    def __init__(self, operation: Operation, inputs: dict[str, Array]) -> None:
        self._operation = operation
        self._inputs = inputs
        self._held: list[object] = []
        self.args = args = operation.new_args()
        name = next(iter(inputs))
        first = inputs[name]
        try:
            if type(first) in _LISTS:
                first = inputs[name] = _list_values(first, keep_float64=True)
            self._first = first
            self._kind = kind = KINDS.get(type(first)) or kind_of(first)
            self.device = device = kind.device(first)
            stream = 0 if device == CPU else kind.stream(device)
            # A framework that hides its stream cannot be made to wait for ours, so the call itself waits.
            self._must_wait = stream is None
            self.stream = stream = stream or 0
            setters, hold, own_type = operation.setters, self._held.append, type(first)
            for name, array in inputs.items():
                if array is not None:
                    view = kind.view(array, stream) if type(array) is own_type else self._view_other(array)
                    setters[name](args, view)
                    hold(view)
        except REFUSALS as error:
            raise self._refusal(name, error) from error

    def view(self, name: str) -> View:
        """The tensor in a field. An absent one has dtype 0 and no axes."""
        return View(*self._operation.getters[name](self.args))

    def shape(self, name: str, rank: int | None = None) -> tuple[int, ...]:
        """The shape of the tensor in a field. Give `rank` before indexing it."""
        shape: tuple[int, ...] = self._operation.getters[name](self.args)[3]
        if rank is not None and len(shape) != rank:
            found = f"has shape {list(shape)}" if self.dtype(name) else "is None"
            raise InvalidArgumentError(f"{self._operation.name}: {name} {found}; it must have rank {rank}")
        return shape

    def dtype(self, name: str) -> int:
        """The type code of the tensor in a field."""
        return self.view(name).dtype

    def output(self, name: str, given: Array | None, shape: Sequence[int] = (), dtype: int | None = None) -> Any:
        """Sets an output to the caller's array, or else to a new one, by default of the first input's type."""
        kind = self._kind
        try:
            if given is not None:
                array, view = given, self._join(given).output_view(given, self.stream)
            else:
                array = self._allocate(name, kind.empty, shape, dtype)
                view = (kind if type(array) is type(self._first) else kind_of(array)).view(array, self.stream)
            self._operation.setters[name](self.args, view)
        except OutOfMemoryError:
            raise
        except REFUSALS as error:
            raise self._refusal(name, error) from error
        self._held.append(view)
        return array

    def never_copy(self, *names: str) -> None:
        """Lets a refusal of these inputs' layouts reach the caller."""
        self._inputs = {name: array for name, array in self._inputs.items() if name not in names}

    def run(self, options: dict[str, Any] | None = None) -> None:
        """Sets the fields that are not tensors, and enqueues the operation."""
        operation, args = self._operation, self.args
        if options:
            for name, value in options.items():
                if value is not None and value is not False:
                    try:
                        operation.setters[name](args, value)
                    except REFUSALS as error:
                        raise self._refusal(f"{name}={value!r}", error) from error
        context = ready_context(self.device)
        try:
            size = operation.workspace_size(context, args)
        except Error as error:
            size = self._copy_refused_inputs(context, error)
        # The framework's allocator reuses the workspace in stream order, so it may be dropped on return.
        address, _workspace = self._allocate("workspace", self._kind.workspace, size, self.stream) if size else (0, 0)
        operation.run(context, args, address, size, self.stream)
        if self._must_wait:
            _native.serrate_stream_synchronize(context, self.stream)
            raise_faults()

    def read(self, name: str) -> NDArray[Any]:
        """A host copy of the tensor in a field. It waits for the stream, and raises any fault."""
        return to_host(self.view(name), self.stream)

    def _allocate(self, name: str, allocate: Callable[[Any, Any, Any], Any], size: Any, detail: Any) -> Any:
        try:
            return allocate(self._first, size, detail)
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError(f"{self._operation.name}: no room for {name}: {error}") from error
            raise

    def _join(self, array: Array) -> Kind:
        """The kind of an array that may belong to another framework, and so to another stream."""
        kind = kind_of(array)
        if kind is not self._kind and kind.device(array) == self.device != CPU:
            stream = kind.stream(self.device)
            if stream != self.stream:
                self._must_wait = True  # Or its owner could reuse the memory, or read it, too early.
                if stream is not None:  # Otherwise __dlpack__ orders the two streams.
                    _native.serrate_stream_synchronize(current_context(self.device), stream)
        return kind

    def _view_other(self, array: Array) -> Any:
        if isinstance(array, _LISTS):
            keep_float64 = self.dtype(next(iter(self._inputs))) == FLOAT64
            array = self._kind.from_host(self._first, _list_values(array, keep_float64))
        return self._join(array).view(array, self.stream)

    def _copy_refused_inputs(self, context: Any, refusal: Error) -> int:
        """Makes contiguous and aligned the inputs that the C entry names, until it gives the workspace's size."""
        left = {name: array for name, array in self._inputs.items() if not isinstance(array, (type(None), *_LISTS))}
        while name := next((word for word in _layout_words(refusal) if word in left), None):
            array = left.pop(name)
            self._held.append(self._view_other(kind_of(array).contiguous(array, self.stream)))
            self._operation.setters[name](self.args, self._held[-1])
            try:
                return int(self._operation.workspace_size(context, self.args))
            except Error as error:
                refusal = error
        raise refusal

    def _refusal(self, name: str, cause: Exception) -> Error:
        return refusal_of(f"{self._operation.name}: {name}", cause)
