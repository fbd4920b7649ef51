"""Element types: the C library's codes, and the names that the frameworks share."""

import functools
from typing import Any

import numpy as np

from . import _native
from ._errors import UnavailableError
from ._fork import make_lock

FLOAT32: int = _native.SERRATE_DTYPE_FLOAT32
FLOAT16: int = _native.SERRATE_DTYPE_FLOAT16
BFLOAT16: int = _native.SERRATE_DTYPE_BFLOAT16
FLOAT64: int = _native.SERRATE_DTYPE_FLOAT64
INT32: int = _native.SERRATE_DTYPE_INT32
INT64: int = _native.SERRATE_DTYPE_INT64
BOOL: int = _native.SERRATE_DTYPE_BOOL
INT8: int = _native.SERRATE_DTYPE_INT8
UINT8: int = _native.SERRATE_DTYPE_UINT8
FLOAT8: int = _native.SERRATE_DTYPE_FLOAT8_E4M3

NAMES = {
    FLOAT32: "float32",
    FLOAT16: "float16",
    BFLOAT16: "bfloat16",
    FLOAT64: "float64",
    INT32: "int32",
    INT64: "int64",
    BOOL: "bool",
    INT8: "int8",
    UINT8: "uint8",
    FLOAT8: "float8_e4m3fn",
}
_SIZES_BEYOND_NUMPY = {BFLOAT16: 2, FLOAT8: 1}
_CODES = {name: code for code, name in NAMES.items()}
# A child that was forked during an import would wait for that module's lock for ever.
_importing = make_lock()


@functools.cache
def code_of(dtype: Any) -> int:
    """The code of a type of NumPy, PyTorch, CuPy or JAX, or of its name. Raises ValueError if there is none."""
    name = str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")
    if name not in _CODES:
        raise ValueError(f"its type is {name}; serrate takes {', '.join(_CODES)}")
    return _CODES[name]


def size_of(code: int) -> int:
    """The bytes of one element."""
    return _SIZES_BEYOND_NUMPY.get(code) or numpy_dtype(code).itemsize


@functools.cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    """NumPy's type for a code."""
    if code not in _SIZES_BEYOND_NUMPY:
        return np.dtype(NAMES[code])
    try:
        with _importing:
            import ml_dtypes
    except ImportError:
        raise UnavailableError(f"NumPy holds {NAMES[code]} only through the ml_dtypes package; install it") from None
    element: type[np.generic] = getattr(ml_dtypes, NAMES[code])
    return np.dtype(element)
