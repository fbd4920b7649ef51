"""Checks and conversions of the options that a struct's setter cannot make."""

import operator
import os
import sys
from typing import Any

from ._dtypes import code_of
from ._errors import InvalidArgumentError


def choose(name: str, value: str, choices: dict[str, int]) -> int:
    """The code of an option that is given as a word."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; it must be {' or '.join(map(repr, choices))}")
    return choices[value]


def integer(name: str, value: int) -> int:
    """The value of an option that must be an integer."""
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"{name} is {value!r}; it must be an integer") from None


def count(name: str, value: Any, least: int = 0) -> int:
    """The value of an option that is a size or a count."""
    try:
        if least <= (number := operator.index(value)) < 2**63:
            return number
    except TypeError:
        pass
    raise InvalidArgumentError(f"{name} is {value!r}; it must be an integer, {least} or more, that fits in int64")


def explicit(value: float | None) -> float | None:
    """A number for a field in which zero selects the default."""
    return sys.float_info.min if value == 0 else value


def dtype_code(name: str, dtype: object) -> int:
    """The code of a caller's type, or 0 for None."""
    try:
        return 0 if dtype is None else code_of(dtype)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} cannot be used: {error}") from None


def c_text(name: str, value: object) -> str:
    """Text, or a path, that a C string can hold."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in text):
        raise InvalidArgumentError(f"{name} is {value!r:.80}; it must be Unicode text with no NUL")
    return text
