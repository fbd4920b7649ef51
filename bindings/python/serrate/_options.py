"""Checks of the options that a struct's setter cannot make."""

import operator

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
