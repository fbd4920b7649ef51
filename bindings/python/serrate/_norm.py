"""LayerNorm and RMSNorm, forward and backward, with their fused forms."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _native
from ._call import Array, Call, Operation
from ._dropout import Dropout, dropout_fields, dropout_state
from ._dtypes import FLOAT32, FLOAT64, INT8
from ._errors import InvalidArgumentError
from ._options import choose, explicit, integer

NormKind: TypeAlias = Literal["layer", "rms"]

_NORM = Operation("norm")
_BACKWARD = Operation("norm_backward")
_EMBEDDING = Operation("embedding_norm")
_MOST_LOOKUPS = 4
KINDS: dict[str, int] = {"layer": _native.SERRATE_NORM_LAYER, "rms": _native.SERRATE_NORM_RMS}


class NormGradients(NamedTuple):
    """The gradient of each argument of a norm, or None for one that is not wanted."""

    x: Any
    scale: Any
    bias: Any
    residual: Any
    x_bias: Any


def _options(call: Call, kind: str, epsilon: float, begin_norm_axis: int, dropout: Dropout | None) -> dict[str, Any]:
    rank, axis = len(call.shape("x")), integer("begin_norm_axis", begin_norm_axis)
    if not -rank <= axis < rank:
        raise InvalidArgumentError(f"begin_norm_axis is {axis}; it must be an axis of x, whose rank is {rank}")
    options = {"kind": KINDS[kind], "epsilon": explicit(epsilon), "norm_rank": rank - axis % rank}
    return options | dropout_fields(dropout)


@dataclasses.dataclass(slots=True)
class _Wanted:
    quantize: bool
    sum: bool
    statistics: Sequence[str]
    out: Array | None
    sum_out: Array | None

    def allocate(self, call: Call, shape: tuple[int, ...], norm_rank: int, dtype: int) -> Any:
        rows = shape[:-norm_rank]
        results = [call.output("out", self.out, shape, INT8 if self.quantize else dtype)]
        if self.quantize:
            results.append(call.output("out_scale", None, rows, FLOAT32))
        if self.sum or self.sum_out is not None:
            total = call.output("sum", self.sum_out, shape, dtype)
            results += [total] if self.sum else []
        results += [call.output(name, None, rows, FLOAT64 if dtype == FLOAT64 else FLOAT32) for name in self.statistics]
        return results[0] if len(results) == 1 else tuple(results)


def _forward(
    kind: str, inputs: dict[str, Array], epsilon: float, axis: int, dropout: Dropout | None, wanted: _Wanted
) -> Any:
    call = Call(_NORM, inputs | {"dropout_state": dropout_state(dropout)})
    options = _options(call, kind, epsilon, axis, dropout)
    results = wanted.allocate(call, call.shape("x"), options["norm_rank"], call.dtype("x"))
    call.run(options)
    return results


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
    inputs = {"x": x, "scale": scale, "bias": bias, "residual": residual, "x_bias": x_bias}
    wanted = _Wanted(quantize, return_sum, ("mean", "variance") if return_statistics else (), out, sum_out)
    return _forward("layer", inputs, epsilon, begin_norm_axis, dropout, wanted)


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
    inputs = {"x": x, "scale": scale, "bias": bias, "residual": residual, "x_bias": x_bias}
    wanted = _Wanted(quantize, return_sum, ("variance",) if return_statistics else (), out, sum_out)
    return _forward("rms", inputs, epsilon, begin_norm_axis, dropout, wanted)


def _backward(
    kind: str,
    inputs: dict[str, Array],
    parameters: dict[str, Array],
    epsilon: float,
    axis: int,
    dropout: Dropout | None,
    out: Array | None,
) -> NormGradients:
    call = Call(_BACKWARD, inputs | {"scale": parameters["scale"], "dropout_state": dropout_state(dropout)})
    options = _options(call, kind, epsilon, axis, dropout)
    grad_x = call.output("grad_x", out, call.shape("x"))
    grad_residual = call.output("grad_residual", None, call.shape("x")) if dropout else grad_x
    # Only the shapes and types of the biases matter, and the forward call's struct has the fields to read them with.
    forward = Call(_NORM, {"x": grad_x, **parameters})
    gradients = {
        name: None if array is None else call.output(f"grad_{name}", None, forward.shape(name), forward.dtype(name))
        for name, array in parameters.items()
    }
    call.run(options)
    return NormGradients(x=grad_x, residual=grad_residual, **gradients)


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
    inputs = {"grad_out": grad_out, "x": x, "mean": mean, "variance": variance, "grad_sum": grad_sum}
    parameters = {"scale": scale, "bias": bias, "x_bias": x_bias}
    return _backward("layer", inputs, parameters, epsilon, begin_norm_axis, dropout, out)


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
    inputs = {"grad_out": grad_out, "x": x, "variance": mean_square, "grad_sum": grad_sum}
    parameters = {"scale": scale, "bias": bias, "x_bias": x_bias}
    return _backward("rms", inputs, parameters, epsilon, begin_norm_axis, dropout, out)


def _broadcast(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The C entry names the ids that do not fit this shape."""
    rank = max(map(len, shapes))
    axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)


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
    call = Call(_EMBEDDING, inputs | {"scale": scale, "bias": bias})
    shape = (*_broadcast([call.shape(f"ids_{i}") for i in range(len(ids))]), call.shape("table_0", 2)[1])
    statistics = () if not return_statistics else ("variance",) if norm == "rms" else ("mean", "variance")
    results = _Wanted(quantize, return_sum, statistics, out, sum_out).allocate(call, shape, 1, call.dtype("table_0"))
    if status is not None:
        call.output("status", status)
    call.run({"epsilon": explicit(epsilon), "kind": choose("norm", norm, KINDS)})
    return results
