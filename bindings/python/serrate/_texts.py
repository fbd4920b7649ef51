"""Texts as the library takes them, and tokens as it gives them."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import CPU, current_context
from ._dtypes import numpy_dtype
from ._errors import InvalidArgumentError


def listed(name: str, texts: Iterable[Any]) -> Sequence[Any]:
    """The items, in a form that can be sliced."""
    if isinstance(texts, list | tuple):
        return texts
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InvalidArgumentError(f"{name} is a {type(texts).__name__}; it must be a list of texts")
    return list(texts)


def encoded(name: str, text: object) -> bytes:
    """A text in UTF-8."""
    if not isinstance(text, str):
        raise InvalidArgumentError(f"{name} is a {type(text).__name__}; it must be a str")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} holds half of a surrogate pair, at {error.start}") from None


def vector(data: bytes | NDArray[Any], dtype: int = _native.SERRATE_DTYPE_UINT8) -> tuple[Any, ...]:
    """A view of bytes, or of an array with one axis. The data must outlive its use."""
    return _native.address_of(data), dtype, CPU, (len(data),), (1,)


def put_texts(args: Any, name: str, texts: Sequence[str], first_index: int = 0) -> object:
    """Sets "texts" or "pairs" and their offsets in a struct. Returns what must outlive its use."""
    parts: Sequence[str] | list[bytes] = texts
    try:
        if all(map(str.isascii, texts)):  # Then each is as long as its bytes, and needs no object for them.
            joined = "".join(texts).encode()
        else:
            joined = b"".join(parts := list(map(str.encode, texts)))
    except (TypeError, UnicodeEncodeError):
        for index, text in enumerate(texts, first_index):
            encoded(f"{name}[{index}]", text)
        raise
    offsets = np.fromiter(itertools.accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
    setattr(args, name, vector(joined))
    setattr(args, f"{name[:-1]}_offsets", vector(offsets, _native.SERRATE_DTYPE_INT64))
    return joined, offsets


@contextlib.contextmanager
def reading(tokens: Any) -> Iterator[Callable[[int], NDArray[Any]]]:
    """Gives a function that copies one of the arrays, and frees the tokens afterwards."""

    def copy(part: int) -> NDArray[Any]:
        address, dtype, _, shape, _ = _native.serrate_tokens_describe(tokens, part)
        array = np.empty(shape, numpy_dtype(dtype))
        _native.serrate_copy_to_host(current_context(CPU), _native.address_of(array), address, array.nbytes, 0)
        return array

    try:
        yield copy
    finally:
        _native.serrate_tokens_destroy(tokens)
