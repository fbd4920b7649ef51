"""Models: an ONNX file or a Hugging Face folder, optimised and ready to run."""

import dataclasses
import itertools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from . import _native, _structs
from ._allocator import AllocatorStatistics, read_statistics
from ._call import Array, is_out_of_memory
from ._devices import CPU, current_context, device_name, parse_device, raise_faults
from ._dtypes import NAMES, code_of, numpy_dtype
from ._errors import REFUSALS, InvalidArgumentError, OutOfMemoryError, refuse
from ._graph import Graph, Path
from ._interrupts import interruptibly
from ._kinds import Kind, kind_of
from ._options import c_text, dtype_code
from ._result_pool import ResultPool

_PASSES: dict[str, int] = {
    name.removeprefix("SERRATE_PASS_").lower(): bit
    for name, bit in vars(_native).items()
    if name.startswith("SERRATE_PASS_") and bit > 0
}
_MOST_NAMED = 10
_ABSENT = (0, _native.SERRATE_DTYPE_NONE, CPU, (), ())


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """The type and shape of a model's input or output."""

    dtype: str
    """As in "float32"."""
    shape: tuple[int | None, ...]
    """None where the size varies from run to run."""


def _pass_bits(names: str | Iterable[str]) -> int:
    bits = 0
    for name in [names] if isinstance(names, str) else names:
        if name not in _PASSES:
            raise InvalidArgumentError(f"disabled_passes holds {name!r}; the passes are {', '.join(_PASSES)}")
        bits |= _PASSES[name]
    return bits


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def _from_list(values: object, dtype: str) -> Array:
    array, wanted = np.asarray(values), numpy_dtype(code_of(dtype))
    if array.size and array.dtype.kind == "f" and wanted.kind in "iub":
        raise ValueError(f"it holds floats, and the model takes {dtype}")
    return np.asarray(values, wanted)


def _ports(handle: Any, role: str) -> dict[str, TensorInfo]:
    ports = {}
    for index in range(getattr(_native, f"serrate_model_{role}_count")(handle)):
        _, dtype, _, shape, _ = getattr(_native, f"serrate_model_describe_{role}")(handle, index)
        name = getattr(_native, f"serrate_model_{role}_name")(handle, index)
        ports[name] = TensorInfo(NAMES[dtype], tuple(None if size < 0 else size for size in shape))
    return ports


def _few(names: Iterable[str]) -> str:
    listed = list(names)
    return f"{listed[:_MOST_NAMED]} and {len(listed) - _MOST_NAMED} more" if listed[_MOST_NAMED:] else str(listed)


class _File(Graph):
    """A graph that the library reads as it makes the model, and so can free weight by weight."""

    def __init__(self, path: Path) -> None:
        self.path = c_text("path", path)


class Model:
    """A graph, optimised and with its weights on one device. It takes any batch size and length, on many threads.

    Args:
        graph: What to run. `Model.load` takes a file instead.
        device: "cpu", "cuda" or "cuda:N". The `options` in force now apply to every run.
        dtype: "float32", "float16" or "bfloat16": the type to compute in. Inputs and outputs keep the graph's types.
        optimize: False runs the graph as it came.
        disabled_passes: Names of passes to leave out, such as "remove_padding".
        zero_padding: Says that no padded position of an output is read. Padding is then dropped unread, costs
            nothing and is zeros in the outputs. By default every position is what the graph says.
        int8_linears: Quantise the products with weights to INT8, which costs accuracy.
        fp8_linears: The same to FP8, which gains only on Hopper.
        allow_tf32: Let a GPU round float32 operands to TF32, which is faster.
        dump_directory: Where to write the program as text, before and after the passes, once for each program.
    """

    device: str
    """Where it runs: "cpu" or "cuda:N"."""
    inputs: Mapping[str, TensorInfo]
    optional_inputs: Mapping[str, TensorInfo]
    """Inputs that have a default in the graph. The first run that gives a certain set of them takes a load's time."""
    outputs: Mapping[str, TensorInfo]

    def __init__(
        self,
        graph: Graph,
        device: object = "cpu",
        *,
        dtype: object = None,
        optimize: bool = True,
        disabled_passes: Iterable[str] = (),
        zero_padding: bool = False,
        int8_linears: bool = False,
        fp8_linears: bool = False,
        allow_tf32: bool = False,
        dump_directory: Path | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise InvalidArgumentError(f"graph is a {type(graph).__name__}, not a Graph; Model.load takes a file")
        options = _structs.serrate_model_options()
        options.disabled_passes = _pass_bits(disabled_passes) | (0 if optimize else _native.SERRATE_PASS_ALL)
        options.dtype = dtype_code("dtype", dtype)
        options.int8_linears, options.allow_tf32 = bool(int8_linears), bool(allow_tf32)
        options.zero_padding, options.fp8_linears = bool(zero_padding), bool(fp8_linears)
        number = parse_device(device)
        self._context = current_context(number)
        if isinstance(graph, _File):
            self._handle = _native.serrate_model_load(self._context, graph.path, options)
        else:
            with graph._lock:
                self._handle = _native.serrate_model_create(self._context, graph._handle, options)
        # At exit, other threads may still be running it.
        weakref.finalize(self, _native.serrate_model_destroy, self._handle).atexit = False
        self.device = device_name(number)
        self.inputs, self.outputs = _ports(self._handle, "input"), _ports(self._handle, "output")
        self.optional_inputs = _ports(self._handle, "optional_input")
        self._accepted = {**self.inputs, **self.optional_inputs}
        self._results = ResultPool()
        if dump_directory is not None:
            _native.serrate_model_write_dumps(self._handle, c_text("dump_directory", dump_directory))

    @classmethod
    def load(
        cls, path: Path | bytes, device: object = "cpu", *, dtype: object = None, optimize: bool = True, **options: Any
    ) -> Self:
        """Loads an ONNX file, its contents as bytes, or a Hugging Face folder. The keywords are those of `Model`."""
        graph = Graph.load(path) if isinstance(path, bytes | bytearray | memoryview) else _File(path)
        return cls(graph, device, dtype=dtype, optimize=optimize, **options)

    def run(self, inputs: Mapping[str, Array], *, out: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """Computes every output, as arrays of the first input's kind and on its device.

        A model on a GPU takes host arrays too, and copies them; a mask that stays on the host saves it a wait.
        On the CPU, Ctrl-C stops a run of the main thread at its next node.

        Args:
            inputs: An array or a list for each of the model's inputs, and for any of its optional ones, by name.
            out: Contiguous arrays to write some of the outputs to.
        """
        if not hasattr(inputs, "keys") or not self.inputs.keys() <= inputs.keys() <= self._accepted.keys():
            found = _few(inputs) if hasattr(inputs, "keys") else f"a {type(inputs).__name__}"
            optional = f", and perhaps of {_few(self.optional_inputs)}" if self.optional_inputs else ""
            raise InvalidArgumentError(f"inputs is {found}; the model takes a mapping of {_few(self.inputs)}{optional}")
        return self._run(inputs, self._accepted if len(inputs) > len(self.inputs) else self.inputs, out)

    def run_packed(
        self, inputs: Mapping[str, Array], offsets: Array, *, out: Mapping[str, Array] | None = None
    ) -> dict[str, Any]:
        """`run` on packed tokens, with no padding and no mask.

        Each input and output that is [batch, length, ...] in the graph is [tokens, ...] here.

        Args:
            inputs: An array or a list for each of the model's inputs but its padding mask. int32 will do for int64 ids.
            offsets: [batch + 1], from 0 to the count of tokens. On the host, they save a GPU a wait.
            out: As for `run`.
        """
        if not hasattr(inputs, "keys") or not inputs.keys() <= self.inputs.keys():
            found = _few(inputs) if hasattr(inputs, "keys") else f"a {type(inputs).__name__}"
            raise InvalidArgumentError(
                f"inputs is {found}; the model takes a mapping of {_few(self.inputs)} but the mask"
            )
        if offsets is None:
            raise InvalidArgumentError("offsets is None; it must be [batch + 1]")
        return self._run(inputs, self.inputs, out, offsets)

    def _run(
        self, inputs: Mapping[str, Array], names: Iterable[str], out: Mapping[str, Array] | None, offsets: Array = None
    ) -> dict[str, Any]:
        given = {} if out is None else out
        if not hasattr(given, "keys"):
            raise InvalidArgumentError(f"out is a {type(given).__name__}; it must map the names of outputs to arrays")
        if not given.keys() <= self.outputs.keys():
            raise InvalidArgumentError(f"out is {_few(given)}; the model's outputs are {_few(self.outputs)}")
        raise_faults()
        run = _Run(self._context)
        arrays = {name: run.add_input(name, array, self._accepted[name]) for name, array in inputs.items()}
        leading = [self._handle, [arrays.get(name, _ABSENT) for name in names]]
        size, launch = _native.serrate_model_size_outputs, _native.serrate_model_run_cancellable
        if offsets is not None:
            leading.append(run.add_input("offsets", offsets, TensorInfo("int64", (None,))))
            size, launch = _native.serrate_model_size_packed_outputs, _native.serrate_model_run_packed
        results, targets = {}, []
        sized: list[Any] = []
        for index, name in enumerate(self.outputs):
            array = given.get(name)
            if array is None:
                sized = sized or size(*leading, len(self.outputs), run.stream)
                _, dtype, _, shape, _ = sized[index]
                array = run.empty(shape, dtype, self._results)
            results[name] = array
            targets.append(run.add_output(name, array, is_given=name in given))
        interruptibly(self.device, lambda cancel: launch(*leading, targets, cancel, run.stream))
        run.finish()
        return results

    def memory_statistics(self) -> AllocatorStatistics:
        """The working memory of the model's runs, which leaves out the weights."""
        return read_statistics(_native.serrate_model_memory_statistics, self._handle)

    def trim(self) -> None:
        """Gives back the working memory that is kept between runs. Runs that are under way keep theirs."""
        _native.serrate_model_trim(self._handle)
        self._results.trim()

    def report(self) -> str:
        """What was fused, and why each softmax that is left was not."""
        return str(_native.serrate_model_text(self._handle, _native.SERRATE_TEXT_REPORT))

    def operator_counts(self) -> dict[str, int]:
        """The nodes of each operator in the program that runs. Fused attention is "attention"."""
        names = itertools.takewhile(
            bool, (_native.serrate_model_operator_name(self._handle, i) for i in itertools.count())
        )
        return {name: _native.serrate_model_operator_count(self._handle, name) for name in names}

    def dump(self, *, imported: bool = False) -> str:
        """The program that runs, or the one `imported` before the passes, with each value's type and shape."""
        kind = _native.SERRATE_TEXT_IMPORTED_DUMP if imported else _native.SERRATE_TEXT_DUMP
        return str(_native.serrate_model_text(self._handle, kind))

    def graphviz(self) -> str:
        """The program that runs, in the DOT language."""
        return str(_native.serrate_model_text(self._handle, _native.SERRATE_TEXT_GRAPHVIZ))

    def __reduce__(self) -> str:
        raise TypeError("a Model cannot be copied or pickled; load it again in each process")

    def __repr__(self) -> str:
        return f"Model(inputs={list(self.inputs)}, outputs={list(self.outputs)}, device={self.device!r})"


class _Run:
    """The arrays of one run. The first decides the kind of the results, and the first on a GPU the stream."""

    def __init__(self, context: Any) -> None:
        self.stream = 0
        self._context = context
        self._first: Array = None
        self._has_stream = self._must_wait = False

    def add_input(self, name: str, array: Array, declared: TensorInfo) -> Any:
        """The view of an input, or of a contiguous copy of it."""
        try:
            if isinstance(array, list | tuple | int | float | np.generic):
                array = _from_list(array, declared.dtype)
            if self._first is None:
                self._first = array
            kind = self._join(array)
            view = kind.view(array, self.stream)
            if _is_contiguous(*_native.view_of(view)[3:]):
                return view
            array = kind.contiguous(array, self.stream)
            return self._join(array).view(array, self.stream)
        except REFUSALS as error:
            refuse(f"run: input {name!r}", error)

    def empty(self, shape: tuple[int, ...], dtype: int, pool: ResultPool) -> Any:
        """A new result."""
        like = np.empty(0) if self._first is None else self._first
        try:
            if isinstance(like, np.ndarray):
                return pool.empty(shape, numpy_dtype(dtype))
            return kind_of(like).empty(like, shape, dtype)
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError(f"run: no room for an output of shape {list(shape)}: {error}") from error
            raise

    def add_output(self, name: str, array: Array, *, is_given: bool) -> Any:
        """The view of an array to write to."""
        try:
            return (
                self._join(array).output_view(array, self.stream)
                if is_given
                else kind_of(array).view(array, self.stream)
            )
        except REFUSALS as error:
            refuse(f"run: output {name!r}", error)

    def finish(self) -> None:
        """Waits if an array's owner could not be made to."""
        if self._must_wait:
            _native.serrate_stream_synchronize(self._context, self.stream)
        raise_faults()

    def _join(self, array: Array) -> Kind:
        kind = kind_of(array)
        device = kind.device(array)
        if device != CPU:
            stream = kind.stream(device)
            if not self._has_stream:
                self.stream, self._has_stream = stream or 0, True
            if stream != self.stream:
                self._must_wait = True
                if stream is not None:  # Otherwise __dlpack__ orders the two streams.
                    _native.serrate_stream_synchronize(current_context(device), stream)
        return kind
