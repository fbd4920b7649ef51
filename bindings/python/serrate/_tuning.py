"""Finding the fastest GPU kernel for a dense product, and keeping the choices in a file."""

import dataclasses
import os
from typing import Any

from . import _native, _structs
from ._blocks import LAYOUTS, WeightLayout
from ._devices import current_context, parse_device
from ._errors import InvalidArgumentError
from ._linear import Activation, activation_code
from ._options import c_text, choose, dtype_code, explicit


@dataclasses.dataclass(frozen=True)
class TuneResult:
    """What `tune` measured."""

    choice: str
    """The chosen kernel and its settings, as the file gives them."""
    tuned_microseconds: float
    untuned_microseconds: float
    cublaslt_microseconds: float | None
    """cuBLASLt's first pick; None if cuBLASLt cannot do this product."""
    candidates: int
    """How many were timed."""


def tune(
    m: int,
    k: int,
    n: int,
    *,
    dtype: Any = "int8",
    out_dtype: Any = None,
    bias_dtype: Any = None,
    activation: Activation | None = None,
    weight_layout: WeightLayout = "torch",
    allow_tf32: bool = False,
    budget: float = 1.0,
    device: object = "cuda",
) -> TuneResult:
    """Finds the fastest kernel for [m, k] by [k, n], which later calls on the device then use. It waits.

    Args:
        m: Rows. The choice serves every count that rounds up to the same power of two.
        k: Input features.
        n: Output features.
        dtype: Of both operands: int8 for `matmul_int8`, float8_e4m3fn for `quantized_linear`, or a float type for
            `linear`.
        out_dtype: With int8, a float type here tunes `quantized_linear`.
        bias_dtype: None if there is no bias.
        activation: As in `linear`.
        weight_layout: "torch" for a weight stored as [n, k], and "paddle" for [k, n].
        allow_tf32: As in `linear`.
        budget: Seconds after which no further candidate is tried.
        device: "cuda" or "cuda:N".
    """
    args = _structs.serrate_tune_args()
    for name, value in {"m": m, "k": k, "n": n, "budget_seconds": explicit(budget)}.items():
        try:
            setattr(args, name, value)
        except (TypeError, OverflowError) as error:
            raise InvalidArgumentError(f"tune: {name}={value!r} cannot be used: {error}") from None
    args.dtype = dtype_code("dtype", dtype)
    args.out_dtype = dtype_code("out_dtype", out_dtype)
    args.bias_dtype = dtype_code("bias_dtype", bias_dtype)
    args.activation = activation_code(activation)
    args.weight_layout = choose("weight_layout", weight_layout, LAYOUTS)
    args.allow_tf32 = bool(allow_tf32)
    found = _structs.serrate_tune_result()
    _native.serrate_tune(current_context(parse_device(device)), args, found)
    times = found.tuned_microseconds, found.untuned_microseconds, found.cublaslt_microseconds or None
    return TuneResult(found.choice, *times, found.candidates)


def load_tuning(path: str | os.PathLike[str], device: object = "cuda") -> None:
    """Adds the choices in a file, from `save_tuning` or the command `serrate tune`, to those of a device."""
    _native.serrate_tuning_load(current_context(parse_device(device)), c_text("path", path))


def save_tuning(path: str | os.PathLike[str], device: object = "cuda") -> None:
    """Merges a device's choices into a file, which many processes may do at once."""
    _native.serrate_tuning_save(current_context(parse_device(device)), c_text("path", path))
