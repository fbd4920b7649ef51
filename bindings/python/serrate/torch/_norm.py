"""LayerNorm and RMSNorm."""

from typing import Any

from .. import _norm as plain
from .._errors import InvalidArgumentError
from ._library import Arguments, Operator, Saved, Tensor, draw_dropout_state, with_dropout
from ._tensors import as_parameters, nested_like, promoted, rows_beside, rows_of

_WEIGHTS = ("scale", "bias", "x_bias")
_SHARED = (
    "Tensor? scale, Tensor? bias, Tensor? x_bias, Tensor? dropout_state, float dropout_p, float epsilon, "
    "int begin_norm_axis, bool rms"
)
_PARAMETERS = f"Tensor x, Tensor? residual, {_SHARED}"


def _has_dropout(options: Arguments) -> bool:
    return options["dropout_state"] is not None or options["dropout_p"] != 0


def _has_sum(options: Arguments) -> bool:
    """Whether what is normalised differs from x. Otherwise the operator's sum is empty."""
    return options["residual"] is not None or options["x_bias"] is not None or _has_dropout(options)


def _forward(rms: bool, **options: Any) -> tuple[Tensor, ...]:
    has_sum = _has_sum(options)
    function = plain.rms_norm if rms else plain.layer_norm
    out, *rest = function(**with_dropout(options), return_sum=has_sum, return_statistics=True)
    return out, rest[0] if has_sum else out.new_empty(0), rest[-1].new_empty(0) if rms else rest[-2], rest[-1]


def _gradient_names(options: Arguments) -> list[str]:
    return ["x", *["residual"] * _has_dropout(options), *(name for name in _WEIGHTS if options[name] is not None)]


def _backward(rms: bool, mean: Tensor, variance: Tensor, **options: Any) -> list[Tensor]:
    names = _gradient_names(options)
    if rms:
        gradients = plain.rms_norm_backward(mean_square=variance, **with_dropout(options))
    else:
        gradients = plain.layer_norm_backward(mean=mean, variance=variance, **with_dropout(options))
    return [getattr(gradients, name) for name in names]


def _gradient(saved: Saved, grad_out: Tensor, grad_sum: Tensor | None, *_: Any) -> Arguments:
    rows = (grad_sum, saved["sum"]) if saved["x"] is None else (None, saved["x"])
    found = _BACKWARD(grad_out, *rows, saved["mean"], saved["variance"], *saved.pick(*_FORWARD.names[2:]))
    return {"residual": found[0]} | dict(zip(_gradient_names(saved), found, strict=True))


_BACKWARD = Operator(
    "norm_backward",
    f"Tensor grad_out, Tensor? grad_sum, Tensor x, Tensor mean, Tensor variance, {_SHARED}",
    "Tensor[]",
    _backward,
)
_FORWARD = Operator("norm", _PARAMETERS, "(Tensor, Tensor, Tensor, Tensor)", _forward)
_FORWARD.differentiate(
    _gradient,
    results=("out", "sum", "mean", "variance"),
    constants=("mean", "variance"),
    forgets=lambda values: ("out", "residual", "x" if _has_sum(values) else "sum"),
)


def _norm(
    x: Tensor,
    residual: Tensor | None,
    weights: tuple[Tensor | None, ...],
    dropout: tuple[Tensor | None, float],
    options: tuple[float, int, bool],
    return_sum: bool,
) -> Any:
    rows = rows_of(x, "x")
    epsilon, axis, rms = options
    if x.is_nested:
        if axis % x.dim() < 2:
            raise InvalidArgumentError(f"begin_norm_axis is {axis}; it must lie after the ragged axis of x")
        axis -= axis > 0
    if residual is not None:
        rows, residual = promoted(rows, rows_beside(residual, "residual", x))
    state = draw_dropout_state(rows, dropout[0], dropout[1] != 0)
    parameters = as_parameters(rows, *weights)
    out, total, _, _ = _FORWARD(rows, residual, *parameters, state, dropout[1], epsilon, axis, rms)
    if not return_sum:
        return nested_like(out, x)
    is_plain = residual is None and weights[2] is None and state is None
    return nested_like(out, x), x if is_plain else nested_like(total, x)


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
    options = (epsilon, begin_norm_axis, False)
    return _norm(x, residual, (scale, bias, x_bias), (dropout_state, dropout_p), options, return_sum)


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
    options = (epsilon, begin_norm_axis, True)
    return _norm(x, residual, (scale, bias, x_bias), (dropout_state, dropout_p), options, return_sum)
