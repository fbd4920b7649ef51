"""How an operation is called, and what a call needs from Python for its arrays. call.h has the routine itself.

    _SOFTMAX = operation("jagged_softmax")
    result = _SOFTMAX({"values": values, "offsets": offsets, "max_length": 8, "status": None}, {"out": out})

Names are those of the struct's fields. The first argument decides the device, the stream and the kind of the results.
Another that is None leaves its field zero. An output that is None is made as the C library describes it. One output
is returned as it is, and several as a tuple. Two more values may follow: the open size of serrate_describe_output(),
or a tuple with one for each output, and the code of a type for the new outputs. The C entry makes every check that it
can.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import CPU, current_context, raise_faults, ready_context
from ._dtypes import FLOAT64, INT32, INT64
from ._errors import REFUSALS, InvalidArgumentError, OutOfMemoryError, refuse
from ._kinds import HOOKS, Kind, kind_of
from ._memory import View, to_host
from ._options import dtype_code

Array: TypeAlias = Any
"""A NumPy array, a DLPack tensor, or a list of numbers."""
ArrayT = TypeVar("ArrayT")
"""The first argument's kind of array, which the results have too."""
_ResultT = TypeVar("_ResultT")

_LISTS = (list, tuple, range)


class Operation(Protocol):
    """Its result is of the type that the caller declares."""

    __name__: str

    def __call__(self, arguments: dict[str, Any], outputs: dict[str, Any], /, *more: Any) -> _ResultT: ...  # type: ignore[type-var]


class Like(NamedTuple):
    """In place of an output, asks for a new one of this array's shape and type. call.h reads it too."""

    model_array: Array


def is_out_of_memory(error: Exception) -> bool:
    """Whether this is how some framework says that an array does not fit."""
    return isinstance(error, MemoryError) or bool(re.search("(?i)out of memory|allocate memory", str(error)))


def _list_values(values: Sequence[Any], keep_float64: bool) -> NDArray[Any]:
    array = np.asarray(values)
    if array.size == 0:
        return array.astype(np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 and not keep_float64 else array


class Arrays:
    """The arrays of one call, of any kind. It keeps alive all that it has given a view of."""

    __slots__ = (
        *("_copied", "_device", "_first", "_held", "_kind", "_last_list", "_must_wait", "_operation"),
        *("arguments", "stream"),
    )

    def __init__(self, operation: str, arguments: dict[str, Any]) -> None:
        self._operation, self.arguments = operation, arguments
        self._held: list[object] = []
        self._copied: tuple[str, ...] = ()
        self._last_list: tuple[Array, Array] = (None, None)
        name, first = next(iter(arguments.items()))
        if type(first) in _LISTS:
            first = arguments[name] = _list_values(first, keep_float64=True)
        self._first = first
        self._kind = kind = kind_of(first)
        self._device = device = kind.device(first)
        stream = 0 if device == CPU else kind.stream(device)
        # A framework that hides its stream cannot be made to wait for ours, so the call itself waits.
        self._must_wait = stream is None
        self.stream = stream or 0

    def view(self, name: str) -> Any:
        """The view of an input."""
        return self._view(self.arguments[name])

    def peek(self, name: str) -> View:
        """The same, in a form that Python can read."""
        return View(*_native.view_of(self.view(name)))

    def output(self, name: str, given: Array) -> tuple[Array, Any]:
        """The caller's array and its view."""
        if isinstance(given, Like):
            model = View(*_native.view_of(self._view(given.model_array)))
            return self.new(name, model.shape, model.dtype)
        self._held.append(self._join(given).output_view(given, self.stream))
        return given, self._held[-1]

    def new(self, name: str, shape: Sequence[int], dtype: int) -> tuple[Array, Any]:
        """A new output and its view."""
        array = self._allocate(name, self._kind.empty, shape, dtype)
        self._held.append(self._kind.view_new(array, self.stream))
        return array, self._held[-1]

    def start(self) -> Any:
        """The context to run in, or None if there is nothing to compute."""
        return ready_context(self._device) if self._kind.has_values else None

    def copy(self, name: str) -> Any:
        """The view of a contiguous and aligned copy of an input, or None if there is no such cure."""
        array = self.arguments.get(name)
        if array is None or isinstance(array, _LISTS) or name in ("status", *self._copied):
            return None
        self._copied += (name,)
        return self._view(kind_of(array).contiguous(array, self.stream))

    def workspace(self, size: int) -> int:
        """The address of new bytes. The allocator reuses them in stream order, so the call may drop them."""
        address, owner = self._allocate("workspace", self._kind.workspace, size, self.stream)
        self._held.append(owner)
        return int(address)

    def finish(self) -> None:
        """Waits if an array's owner could not be made to."""
        if self._must_wait:
            _native.serrate_stream_synchronize(current_context(self._device), self.stream)
            raise_faults()

    def _view(self, array: Array) -> Any:
        if type(array) is type(self._first):
            view = self._kind.view(array, self.stream)
        else:
            if isinstance(array, _LISTS):
                array = self._from_list(array)
            view = self._join(array).view(array, self.stream)
        self._held.append(view)
        return view

    def _from_list(self, values: Array) -> Array:
        """A list that is given twice in a row becomes one array."""
        if values is not self._last_list[0]:
            keep_float64 = self.peek(next(iter(self.arguments))).dtype == FLOAT64
            self._last_list = values, self._kind.from_host(self._first, _list_values(values, keep_float64))
        return self._last_list[1]

    def _allocate(self, name: str, allocate: Callable[[Any, Any, Any], Any], size: Any, detail: Any) -> Any:
        try:
            return allocate(self._first, size, detail)
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError(f"{self._operation}: no room for {name}: {error}") from error
            raise

    def _join(self, array: Array) -> Kind:
        """The kind of an array that may belong to another framework, and so to another stream."""
        kind = kind_of(array)
        if kind is not self._kind and kind.device(array) == self._device != CPU:
            stream = kind.stream(self._device)
            if stream != self.stream:
                self._must_wait = True  # Or its owner could reuse the memory, or read it, too early.
                if stream is not None:  # Otherwise __dlpack__ orders the two streams.
                    _native.serrate_stream_synchronize(current_context(self._device), stream)
        return kind


def operation(name: str, arrays: type[Arrays] = Arrays) -> Operation:
    """The function that calls serrate_NAME."""
    bound: Operation = _native.bind_operation(name, functools.partial(arrays, name), HOOKS, ready_context)
    return bound


def peek(run: Operation, name: str, array: Array) -> View:
    """The type and shape of an argument, for what must be decided before the call."""
    try:
        return Arrays(run.__name__, {name: array}).peek(name)
    except REFUSALS as error:
        refuse(f"{run.__name__}: {name}", error)


def run_to_type(run: Operation, inputs: dict[str, Any], outputs: dict[str, Array | None], dtype: Any) -> Any:
    """Calls an operation whose `out` has the type that the caller's `dtype` names, unless that is None."""
    code = dtype_code("dtype", dtype)
    if code and outputs["out"] is not None and code != peek(run, "out", outputs["out"]).dtype:
        raise InvalidArgumentError("dtype differs from the type of out; give only one of them")
    return run(inputs, outputs, None, code)


def read_offsets(run: Operation, arguments: dict[str, Any], field: str = "offsets") -> NDArray[np.int64]:
    """A call's offsets on the host. It waits for the stream, and raises any fault.

    Offsets of a wrong type give none, and are left for the C entry to name.
    """
    name = next(iter(arguments))
    try:
        arrays = Arrays(run.__name__, arguments)
        name = field
        view = None if arguments[name] is None else arrays.peek(name)
    except REFUSALS as error:
        refuse(f"{run.__name__}: {name}", error)
    if view is None or view.dtype not in (INT32, INT64):
        return np.empty(0, np.int64)
    return to_host(view, arrays.stream).astype(np.int64).reshape(-1)
