"""LayerNorm and RMSNorm."""

from typing import Any

from .. import _norm as plain
from .._errors import InvalidArgumentError
from ._library import Arguments, Operator, Saved, Tensor, dropout_arguments, with_dropout
from ._tensors import as_parameters, is_ragged, nested_like, promoted, rows_beside, rows_of

_WEIGHTS = ("scale", "bias", "x_bias")
_SHARED = (
    "Tensor? scale, Tensor? bias, Tensor? x_bias, Tensor? dropout_state, float dropout_p, float epsilon, "
    "int begin_norm_axis, bool rms"
)
_PARAMETERS = f"Tensor x, Tensor? residual, {_SHARED}"


def _has_dropout(options: Arguments) -> bool:
    return options.get("dropout_state") is not None or options.get("dropout_p", 0) != 0


def _has_sum(options: Arguments) -> bool:
    """Whether what is normalised differs from x. Otherwise the operator has no sum."""
    return options.get("residual") is not None or options.get("x_bias") is not None or _has_dropout(options)


def _forward(x: Tensor, rms: bool, **options: Any) -> tuple[Tensor | None, ...]:
    has_sum = _has_sum(options)
    function = plain.rms_norm if rms else plain.layer_norm
    found = function(x, return_sum=has_sum, return_statistics=True, **with_dropout(options))
    return found[0], found[1] if has_sum else None, None if rms else found[-2], found[-1]


def _inference(x: Tensor, rms: bool, **options: Any) -> tuple[Tensor | None, ...]:
    function = plain.rms_norm if rms else plain.layer_norm
    if _has_sum(options):
        return tuple(function(x, return_sum=True, **with_dropout(options)))
    return function(x, **with_dropout(options)), None


def _gradient_names(options: Arguments) -> list[str]:
    names = ["x", "residual"] if _has_dropout(options) else ["x"]
    return names + [name for name in _WEIGHTS if options.get(name) is not None]


def _backward(
    grad_out: Tensor, x: Tensor, mean: Tensor | None, variance: Tensor, rms: bool, **options: Any
) -> list[Tensor]:
    names = _gradient_names(options)
    if rms:
        gradients = plain.rms_norm_backward(grad_out, x, variance, **with_dropout(options))
    else:
        gradients = plain.layer_norm_backward(grad_out, x, mean, variance, **with_dropout(options))
    return [getattr(gradients, name) for name in names]


def _gradient(saved: Saved, grad_out: Tensor, grad_sum: Tensor | None, *_: Any) -> Arguments:
    arguments = {"grad_out": grad_out, **saved}
    if "sum" in arguments:
        arguments["x"], arguments["grad_sum"] = arguments.pop("sum"), grad_sum
    found = _BACKWARD.run(arguments)
    return {"residual": found[0]} | dict(zip(_gradient_names(saved), found, strict=True))


_BACKWARD = Operator(
    "norm_backward",
    f"Tensor grad_out, Tensor? grad_sum, Tensor x, Tensor? mean, Tensor variance, {_SHARED}",
    "Tensor[]",
    _backward,
)
_FORWARD = Operator("norm", _PARAMETERS, "(Tensor, Tensor, Tensor, Tensor)", _forward)
_FORWARD.differentiate(
    _gradient,
    results=("out", "sum", "mean", "variance"),
    constants=("mean", "variance"),
    forgets=lambda values: ("out", "residual", "x" if _has_sum(values) else "sum"),
    inference=_inference,
)


def _norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    axis: int,
    residual: Tensor | None,
    x_bias: Tensor | None,
    dropout_p: float,
    dropout_state: Tensor | None,
    return_sum: bool,
    *,
    rms: bool,
) -> Any:
    rows = x
    if is_ragged(x):
        rows = rows_of(x, "x")
        if axis % (rows.dim() + 1) < 2:
            raise InvalidArgumentError(f"begin_norm_axis is {axis}; it must lie after the ragged axis of x")
        axis -= axis > 0
    if residual is not None:
        rows, residual = promoted(rows, rows_beside(residual, "residual", x))
    scale, bias, x_bias = as_parameters(rows, scale, bias, x_bias)
    arguments = {"x": rows, "scale": scale, "bias": bias, "epsilon": epsilon, "begin_norm_axis": axis, "rms": rms}
    if residual is not None or x_bias is not None:
        arguments["residual"], arguments["x_bias"] = residual, x_bias
    if dropout_p != 0 or dropout_state is not None:
        arguments |= dropout_arguments(rows, dropout_p, dropout_state)
    if not return_sum:
        return nested_like(_FORWARD.run(arguments)[0], x)
    has_sum = _has_sum(arguments)
    out, total, *_ = _FORWARD.run(arguments)
    return nested_like(out, x), nested_like(total, x) if has_sum else x


def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = -1,
    residual: Tensor | None = None,
    x_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    return_sum: bool = False,
) -> Any:
    """`serrate.layer_norm` of residual + dropout(x + x_bias), with gradients. Dropout is as in `attention`."""
    return _norm(
        x, scale, bias, epsilon, begin_norm_axis, residual, x_bias, dropout_p, dropout_state, return_sum, rms=False
    )


def rms_norm(
    x: Tensor,
    scale: Tensor | None = None,
    *,
    epsilon: float = 1e-6,
    begin_norm_axis: int = -1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    x_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    return_sum: bool = False,
) -> Any:
    """`serrate.rms_norm`, as `layer_norm` is `serrate.layer_norm`."""
    return _norm(
        x, scale, bias, epsilon, begin_norm_axis, residual, x_bias, dropout_p, dropout_state, return_sum, rms=True
    )
