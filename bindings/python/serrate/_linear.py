"""Dense products in floating point and INT8, and the conversions between the two."""

from typing import Any, Literal

import numpy as np

from . import _native
from ._call import Array, ArrayT, Call, Operation
from ._dtypes import FLOAT32, INT8, INT32
from ._errors import InvalidArgumentError
from ._options import choose, dtype_code

Activation = Literal["relu", "silu", "gelu", "gelu_tanh"]
_ACTIVATIONS: dict[str, int] = {
    "relu": _native.SERRATE_ACTIVATION_RELU,
    "silu": _native.SERRATE_ACTIVATION_SILU,
    "gelu": _native.SERRATE_ACTIVATION_GELU,
    "gelu_tanh": _native.SERRATE_ACTIVATION_GELU_TANH,
}

_LINEAR = Operation("linear")
_MATMUL_INT8 = Operation("matmul_int8")
_QUANTIZED_LINEAR = Operation("quantized_linear")
_QUANTIZE = Operation("quantize")
_DEQUANTIZE = Operation("dequantize")


def activation_code(activation: Activation | None) -> int:
    """The C library's number for an activation."""
    return 0 if activation is None else choose("activation", activation, _ACTIVATIONS)


def _scale(scale: Array | float | None) -> Array | None:
    return [float(scale)] if isinstance(scale, int | float | np.integer | np.floating) else scale


def _float_output(call: Call, out: Array | None, shape: tuple[int, ...], dtype: int, otherwise: int) -> Any:
    result = call.output("out", out, shape, dtype or otherwise)
    if out is not None and dtype not in (0, call.dtype("out")):
        raise InvalidArgumentError("dtype differs from the type of out; give only one of them")
    return result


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
    call = Call(_LINEAR, {"x": x, "weight": weight, "bias": bias})
    result: ArrayT = call.output("out", out, call.shape("x")[:-1] + call.shape("weight", 2)[:1])
    call.run({"activation": activation_code(activation), "allow_tf32": bool(allow_tf32)})
    return result


def matmul_int8(a: ArrayT, b: Array, *, out: Array | None = None) -> ArrayT:
    """The exact product a @ b. A sum beyond int32, which takes a k above 131,071, is a fault.

    Args:
        a: [..., k]; int8.
        b: [k, n]; int8. The `.T` of an [n, k] weight is the fast layout, and is not copied.
        out: Where to write the result.

    Returns:
        [..., n]; int32.
    """
    call = Call(_MATMUL_INT8, {"a": a, "b": b})
    result: ArrayT = call.output("out", out, call.shape("a")[:-1] + call.shape("b", 2)[1:], INT32)
    call.run()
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
        x: [..., in]; int8.
        x_scale: [...] in float32, or one number.
        weight: [out, in]; int8.
        weight_scale: [out] in float32, or one number.
        bias: [out], of the result's type or float32.
        activation: As in `linear`.
        dtype: The result's float type, or its name. By default that of bias, or else float32.
        out: Where to write the result.

    Returns:
        [..., out].
    """
    inputs = {"x": x, "x_scale": _scale(x_scale), "weight": weight, "weight_scale": _scale(weight_scale), "bias": bias}
    call = Call(_QUANTIZED_LINEAR, inputs)
    shape = call.shape("x")[:-1] + call.shape("weight", 2)[:1]
    result: ArrayT = _float_output(call, out, shape, dtype_code("dtype", dtype), call.dtype("bias") or FLOAT32)
    call.run({"activation": activation_code(activation)})
    return result


def quantize(x: ArrayT, scale: Array | float | None = None, *, out: Array | None = None) -> tuple[ArrayT, Any]:
    """Rounds x / scale to int8 within [-127, 127], with ties to even. The rows of a weight are its channels.

    Args:
        x: [..., width]; float32, float16 or bfloat16.
        scale: [...] in float32, or one number. By default each row's largest magnitude / 127, or 1 for a row of zeros.
        out: Where to write the int8 values.

    Returns:
        The int8 values, and the scale.
    """
    call = Call(_QUANTIZE, {"x": x, "scale": _scale(scale)})
    values = call.output("out", out, call.shape("x"), INT8)
    used = call.output("scale", None, call.shape("x")[:-1], FLOAT32) if scale is None else scale
    call.run({"fixed_scale": scale is not None})
    return values, used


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
        x: [..., width]; int8, or int32 from `matmul_int8`.
        scale: [...] in float32, or one number.
        column_scale: [width] in float32, or one number.
        dtype: The result's float type, or its name. By default float32.
        out: Where to write the result.
    """
    call = Call(_DEQUANTIZE, {"x": x, "scale": _scale(scale), "column_scale": _scale(column_scale)})
    result: ArrayT = _float_output(call, out, call.shape("x"), dtype_code("dtype", dtype), FLOAT32)
    call.run()
    return result
