"""Rounding to a number of decimal places."""

from typing import Literal

from . import _native
from ._call import Array, ArrayT, operation
from ._options import choose, integer

_ROUND = operation("round")
_TIES: dict[str, int] = {"away": _native.SERRATE_TIES_AWAY, "even": _native.SERRATE_TIES_EVEN}
_MOST_DECIMALS = 2**31 - 1


def round(x: ArrayT, decimals: int = 0, *, ties: Literal["away", "even"] = "away", out: Array | None = None) -> ArrayT:
    """Rounds each element to a multiple of 10 ** -decimals. A result beyond the type's range becomes its nearest value.

    Args:
        x: Of a float type, int32 or int64.
        decimals: 2 rounds to hundredths, and -2 to hundreds.
        ties: "away" from zero, as in C, or to "even", as in NumPy, PyTorch and Paddle 3.3.
        out: Where to write the result. Pass x to round in place.

    Returns:
        An array of x's kind, shape and type.
    """
    places = max(-_MOST_DECIMALS, min(integer("decimals", decimals), _MOST_DECIMALS))
    return _ROUND({"x": x, "decimals": places, "ties": choose("ties", ties, _TIES)}, {"out": out})
