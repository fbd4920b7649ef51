"""Dense products in floating point, INT8 and FP8, and the conversions between them."""

from typing import Any, Literal

import numpy as np

from . import _native
from ._call import Array, ArrayT, operation, run_to_type
from ._options import choose

Activation = Literal["relu", "silu", "gelu", "gelu_tanh"]
_ACTIVATIONS: dict[str, int] = {
    "relu": _native.SERRATE_ACTIVATION_RELU,
    "silu": _native.SERRATE_ACTIVATION_SILU,
    "gelu": _native.SERRATE_ACTIVATION_GELU,
    "gelu_tanh": _native.SERRATE_ACTIVATION_GELU_TANH,
}

_LINEAR = operation("linear")
_MATMUL_INT8 = operation("matmul_int8")
_QUANTIZED_LINEAR = operation("quantized_linear")
_QUANTIZE = operation("quantize")
_DEQUANTIZE = operation("dequantize")


def activation_code(activation: Activation | None) -> int:
    """The C library's number for an activation."""
    return 0 if activation is None else choose("activation", activation, _ACTIVATIONS)


def _scale(scale: Array | float | None) -> Array | None:
    return [float(scale)] if isinstance(scale, int | float | np.integer | np.floating) else scale


def linear(
    x: ArrayT,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    allow_tf32: bool = False,
    out: Array | None = None,
) -> ArrayT:
    """activation(x @ weight.T + bias), summed in float32.

    Args:
        x: [..., in]; float32, float16 or bfloat16.
        weight: [out, in], of x's type. For one stored as [in, out], pass its `.T`, which is not copied.
        bias: [out], of x's type or float32.
        activation: "gelu" is the erf form, and "gelu_tanh" the tanh form.
        allow_tf32: A GPU may round float32 operands to TF32, which is faster.
        out: Where to write the result.

    Returns:
        [..., out], of x's type.
    """
    options = {"activation": activation_code(activation), "allow_tf32": bool(allow_tf32)}
    return _LINEAR({"x": x, "weight": weight, "bias": bias, **options}, {"out": out})


def matmul_int8(a: ArrayT, b: Array, *, out: Array | None = None) -> ArrayT:
    """The exact product a @ b. A sum beyond int32, which takes a k above 131,071, is a fault.

    Args:
        a: [..., k]; int8.
        b: [k, n]; int8. The `.T` of an [n, k] weight is the fast layout, and is not copied.
        out: Where to write the result.

    Returns:
        [..., n]; int32.
    """
    result: ArrayT = _MATMUL_INT8({"a": a, "b": b}, {"out": out})
    return result


def quantized_linear(
    x: ArrayT,
    x_scale: Array | float,
    weight: Array,
    weight_scale: Array | float,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    dtype: Any = None,
    out: Array | None = None,
) -> ArrayT:
    """activation((x @ weight.T) * x_scale * weight_scale + bias), from the pairs that `quantize` returns.

    Args:
        x: [..., in]; int8 or float8_e4m3fn.
        x_scale: [...] in float32, or one number.
        weight: [out, in], of x's type.
        weight_scale: [out] in float32, or one number.
        bias: [out], of the result's type or float32.
        activation: As in `linear`.
        dtype: The result's float type, or its name. By default that of bias, or else float32.
        out: Where to write the result.

    Returns:
        [..., out].
    """
    inputs = {"x_scale": _scale(x_scale), "weight": weight, "weight_scale": _scale(weight_scale), "bias": bias}
    inputs = {"x": x, **inputs, "activation": activation_code(activation)}
    result: ArrayT = run_to_type(_QUANTIZED_LINEAR, inputs, {"out": out}, dtype)
    return result


def quantize(
    x: ArrayT, scale: Array | float | None = None, *, dtype: Any = None, out: Array | None = None
) -> tuple[ArrayT, Any]:
    """Rounds x / scale to 8 bits, with ties to even. The rows of a weight are its channels.

    Args:
        x: [..., width]; float32, float16 or bfloat16.
        scale: [...] in float32, or one number. By default each row's largest magnitude over the type's limit, or 1 for
            a row of zeros.
        dtype: "int8", the default, whose limit is 127; or "float8_e4m3fn", whose limit is 448. Larger values clamp.
        out: Where to write the values.

    Returns:
        The values, and the scale.
    """
    if scale is not None:
        return run_to_type(_QUANTIZE, {"x": x, "scale": _scale(scale), "fixed_scale": True}, {"out": out}, dtype), scale
    results: tuple[ArrayT, Any] = run_to_type(_QUANTIZE, {"x": x}, {"out": out, "scale": None}, dtype)
    return results


def dequantize(
    x: ArrayT,
    scale: Array | float,
    column_scale: Array | float | None = None,
    *,
    dtype: Any = None,
    out: Array | None = None,
) -> ArrayT:
    """x * scale * column_scale.

    Args:
        x: [..., width]; int8, float8_e4m3fn, or int32 from `matmul_int8`.
        scale: [...] in float32, or one number.
        column_scale: [width] in float32, or one number.
        dtype: The result's float type, or its name. By default float32.
        out: Where to write the result.
    """
    inputs = {"x": x, "scale": _scale(scale), "column_scale": _scale(column_scale)}
    result: ArrayT = run_to_type(_DEQUANTIZE, inputs, {"out": out}, dtype)
    return result
