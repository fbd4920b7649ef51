"""Graphs: a model's description, from an ONNX file or from calls."""

import numbers
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._errors import InvalidArgumentError
from ._fork import make_lock
from ._kinds import kind_of
from ._options import c_text, dtype_code

Path: TypeAlias = str | os.PathLike[str]
Attribute: TypeAlias = int | float | str | Sequence[int] | Sequence[float]


def _list(name: str, items: str | Iterable[object]) -> str:
    texts = [items] if isinstance(items, str) else ["" if item is None else str(item) for item in items]
    if any("," in text for text in texts):
        raise InvalidArgumentError(f"{name} is {items!r}; no name may hold a comma")
    return c_text(name, ",".join(texts))


def _attribute(value: Attribute) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, Iterable):
        return f"[{','.join(map(_attribute, value))}]"
    return repr(float(value))


class Graph:
    """A model's description in ONNX's operators, whose values go by name. `Model` checks it and makes it runnable.

    Args:
        opset: The version of ONNX's operators, from 11 to 28.
    """

    def __init__(self, opset: int = 23) -> None:
        self._adopt(_native.serrate_graph_create(opset))

    def _adopt(self, handle: Any) -> Self:
        self._handle = handle
        self._lock = make_lock()
        weakref.finalize(self, _native.serrate_graph_destroy, handle).atexit = False
        return self

    @classmethod
    def load(cls, path: Path | bytes) -> Self:
        """Reads an ONNX file, which is not needed afterwards; or, given bytes, a file's contents."""
        if isinstance(path, bytes | bytearray | memoryview):
            contents = np.frombuffer(path, np.uint8)
            return cls.__new__(cls)._adopt(_native.serrate_graph_parse(contents.ctypes.data, contents.size))
        return cls.__new__(cls)._adopt(_native.serrate_graph_load(c_text("path", path)))

    def add_input(self, name: str, dtype: object, shape: Sequence[int | str]) -> None:
        """Adds an input. Each run chooses the sizes that are names, as in ("batch", "length", 384)."""
        with self._lock:
            _native.serrate_graph_add_input(
                self._handle, c_text("name", name), dtype_code("dtype", dtype), _list("shape", shape)
            )

    def add_constant(self, name: str, value: ArrayLike) -> None:
        """Adds a copy of an array, of the type that NumPy gives it."""
        array = np.asarray(value, order="C")
        dtype_code("value", array.dtype.newbyteorder("="))
        view = kind_of(array).view(array, 0)
        with self._lock:
            _native.serrate_graph_add_constant(self._handle, c_text("name", name), view)

    def add_node(
        self,
        operator: str,
        inputs: str | Sequence[str | None],
        outputs: str | Sequence[str | None],
        /,
        **attributes: Attribute,
    ) -> None:
        """Adds a node, as in add_node("Softmax", "x", "y", axis=-1). None is an absent input or output."""
        listed = c_text("attributes", ",".join(f"{name}={_attribute(value)}" for name, value in attributes.items()))
        ports = _list("inputs", inputs), _list("outputs", outputs)
        with self._lock:
            _native.serrate_graph_add_node(self._handle, c_text("operator", operator), *ports, listed)

    def add_output(self, name: str) -> None:
        """Makes the value of this name the next output."""
        with self._lock:
            _native.serrate_graph_add_output(self._handle, c_text("name", name))

    def __reduce__(self) -> str:
        raise TypeError("a Graph cannot be copied or pickled; load it again where it is needed")
