"""LayerNorm and RMSNorm, forward and backward, with their fused forms."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _native
from ._call import Array, Like, Operation, operation, peek
from ._dropout import Dropout, dropout_fields
from ._errors import InvalidArgumentError
from ._options import choose, explicit, integer

NormKind: TypeAlias = Literal["layer", "rms"]

_NORM = operation("norm")
_BACKWARD = operation("norm_backward")
_EMBEDDING = operation("embedding_norm")
_MOST_LOOKUPS = 4
KINDS: dict[str, int] = {"layer": _native.SERRATE_NORM_LAYER, "rms": _native.SERRATE_NORM_RMS}


class NormGradients(NamedTuple):
    """The gradient of each argument of a norm, or None for one that is not wanted."""

    x: Any
    scale: Any
    bias: Any
    residual: Any
    x_bias: Any


def _add_options(
    run: Operation, fields: dict[str, Any], kind: str, epsilon: float, axis: int, dropout: Dropout | None
) -> None:
    axis = integer("begin_norm_axis", axis)
    rank = 1 if axis == -1 else len(peek(run, "x", fields["x"]).shape)
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"begin_norm_axis is {axis}; it must be an axis of x, whose rank is {rank}")
    fields["kind"], fields["epsilon"], fields["norm_rank"] = KINDS[kind], explicit(epsilon), rank - axis % rank
    if dropout is not None:
        fields |= dropout_fields(dropout)


def _run(
    run: Operation,
    fields: dict[str, Any],
    quantize: bool,
    return_sum: bool,
    return_statistics: bool,
    out: Array | None,
    sum_out: Array | None,
) -> Any:
    outputs = (
        {"out_scale": None, "out": out} if quantize else {"out": out}
    )  # The scales come first: they make out int8.
    if return_sum or sum_out is not None:
        outputs["sum"] = sum_out
    if return_statistics:
        outputs |= {"variance": None} if fields["kind"] == KINDS["rms"] else {"mean": None, "variance": None}
    results: Any = run(fields, outputs)
    if quantize:
        results = (results[1], results[0], *results[2:])
    if return_sum or sum_out is None:
        return results
    wanted = tuple(result for name, result in zip(outputs, results, strict=True) if name != "sum")
    return wanted[0] if len(wanted) == 1 else wanted


def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
    residual: Array | None = None,
    x_bias: Array | None = None,
    dropout: Dropout | None = None,
    quantize: bool = False,
    return_sum: bool = False,
    return_statistics: bool = False,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> Any:
    """Computes (z - mean) / sqrt(variance + epsilon) * scale + bias, where z = residual + dropout(x + x_bias).

    Args:
        x: float32, float16, bfloat16 or float64.
        scale: Shaped like the normalised axes, or flat; of x's type or float32 (float64 for float64).
        bias: The same.
        epsilon: Added to the variance.
        begin_norm_axis: The first axis that is normalised; all later ones are too.
        residual: Of x's shape and type.
        x_bias: Like scale.
        dropout: Applied before the residual is added.
        quantize: Return int8 values and a float32 scale for each row, as `serrate.quantize` does.
        return_sum: Also return z.
        return_statistics: Also return each row's mean and biased variance, for `layer_norm_backward`.
        out: Where to write the result. It may be x.
        sum_out: Where to write z. It may be residual.

    Returns:
        The result; or a tuple of it and then those that are wanted of int8 scales, z, mean and variance.
    """
    fields = {"x": x, "scale": scale, "bias": bias, "residual": residual, "x_bias": x_bias}
    _add_options(_NORM, fields, "layer", epsilon, begin_norm_axis, dropout)
    return _run(_NORM, fields, quantize, return_sum, return_statistics, out, sum_out)


def rms_norm(
    x: Array,
    scale: Array | None = None,
    *,
    epsilon: float = 1e-6,
    begin_norm_axis: int = -1,
    bias: Array | None = None,
    residual: Array | None = None,
    x_bias: Array | None = None,
    dropout: Dropout | None = None,
    quantize: bool = False,
    return_sum: bool = False,
    return_statistics: bool = False,
    out: Array | None = None,
    sum_out: Array | None = None,
) -> Any:
    """Computes z / sqrt(mean(z ** 2) + epsilon) * scale + bias, where z = residual + dropout(x + x_bias).

    Arguments and results are those of `layer_norm`, but the one statistic is each row's mean square.
    """
    fields = {"x": x, "scale": scale, "bias": bias, "residual": residual, "x_bias": x_bias}
    _add_options(_NORM, fields, "rms", epsilon, begin_norm_axis, dropout)
    return _run(_NORM, fields, quantize, return_sum, return_statistics, out, sum_out)


def _backward(fields: dict[str, Any], bias: Array | None, x_bias: Array | None, out: Array | None) -> NormGradients:
    outputs = {"grad_x": out, "grad_scale": None}
    if "dropout_rate" in fields:
        outputs["grad_residual"] = None
    # The struct has no biases, whose gradients may have either of two shapes and types.
    if bias is not None:
        outputs["grad_bias"] = Like(bias)
    if x_bias is not None:
        outputs["grad_x_bias"] = Like(x_bias)
    found: dict[str, Any] = dict(zip(outputs, _BACKWARD(fields, outputs), strict=True))
    grad_x, grad_bias, grad_x_bias = found["grad_x"], found.get("grad_bias"), found.get("grad_x_bias")
    return NormGradients(grad_x, found["grad_scale"], grad_bias, found.get("grad_residual", grad_x), grad_x_bias)


def layer_norm_backward(
    grad_out: Array,
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
    x_bias: Array | None = None,
    dropout: Dropout | None = None,
    grad_sum: Array | None = None,
    out: Array | None = None,
) -> NormGradients:
    """The gradients of `layer_norm`. Those of the parameters have the same bits on every run.

    Args:
        grad_out: The gradient of the result.
        x: What was normalised: the sum z if the forward call had a residual, an x_bias or dropout, and else its x.
        mean: From return_statistics.
        variance: From return_statistics.
        scale: As in the forward call. Each parameter that is given gets a gradient of its shape and type.
        bias: As in the forward call.
        epsilon: As in the forward call.
        begin_norm_axis: As in the forward call.
        x_bias: As in the forward call.
        dropout: As in the forward call.
        grad_sum: The gradient that reaches z from its other users.
        out: Where to write the gradient of x. It may be grad_out.

    Returns:
        The gradients by name. Without dropout, `residual` is the same array as `x`.
    """
    fields = {"grad_out": grad_out, "x": x, "grad_sum": grad_sum, "scale": scale, "mean": mean, "variance": variance}
    _add_options(_BACKWARD, fields, "layer", epsilon, begin_norm_axis, dropout)
    return _backward(fields, bias, x_bias, out)


def rms_norm_backward(
    grad_out: Array,
    x: Array,
    mean_square: Array,
    scale: Array | None = None,
    *,
    epsilon: float = 1e-6,
    begin_norm_axis: int = -1,
    bias: Array | None = None,
    x_bias: Array | None = None,
    dropout: Dropout | None = None,
    grad_sum: Array | None = None,
    out: Array | None = None,
) -> NormGradients:
    """The gradients of `rms_norm`, as `layer_norm_backward` gives those of `layer_norm`."""
    fields = {"grad_out": grad_out, "x": x, "grad_sum": grad_sum, "scale": scale, "variance": mean_square}
    _add_options(_BACKWARD, fields, "rms", epsilon, begin_norm_axis, dropout)
    return _backward(fields, bias, x_bias, out)


def embedding_norm(
    ids: Sequence[Array],
    tables: Sequence[Array],
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float | None = None,
    norm: NormKind = "layer",
    quantize: bool = False,
    return_sum: bool = False,
    return_statistics: bool = False,
    out: Array | None = None,
    sum_out: Array | None = None,
    status: Array | None = None,
) -> Any:
    """Normalises tables[0][ids[0]] + tables[1][ids[1]] + ... An id outside its table is a `FaultError`.

    Args:
        ids: A list of one to four integer arrays, which broadcast together.
        tables: A list with an [entries, width] array for each. The first decides the kind and type of the results.
        scale: As in `layer_norm`.
        bias: As in `layer_norm`.
        epsilon: Defaults to that of `layer_norm` or `rms_norm`.
        norm: "layer" or "rms".
        quantize: As in `layer_norm`.
        return_sum: Also return the sum of the look-ups.
        return_statistics: As in `layer_norm` or `rms_norm`.
        out: Where to write the result.
        sum_out: Where to write the sum.
        status: As in `attention`.

    Returns:
        [..., width], or a tuple as from `layer_norm`.
    """
    if not isinstance(ids, list | tuple) or not isinstance(tables, list | tuple):
        raise InvalidArgumentError("embedding_norm: ids and tables must be lists, with one array for each look-up")
    if not 1 <= len(ids) == len(tables) <= _MOST_LOOKUPS:
        counts = f"ids has {len(ids)} arrays and tables has {len(tables)}"
        raise InvalidArgumentError(f"embedding_norm: {counts}; both must have the same count, 1 to {_MOST_LOOKUPS}")
    inputs = {f"table_{i}": table for i, table in enumerate(tables)}
    inputs |= {f"ids_{i}": array for i, array in enumerate(ids)}
    inputs |= {"scale": scale, "bias": bias, "status": status}
    inputs |= {"epsilon": explicit(epsilon), "kind": choose("norm", norm, KINDS)}
    return _run(_EMBEDDING, inputs, quantize, return_sum, return_statistics, out, sum_out)
