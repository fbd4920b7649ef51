"""The feed-forward block, and what both blocks share. A block keeps only x, and its backward pass repeats its work."""

from collections.abc import Sequence

from .. import _blocks as plain
from .._blocks import WeightLayout
from .._linear import Activation
from .._norm import NormKind
from . import _flops as flops
from ._library import Arguments, Operator, Saved, Tensor, dropout_arguments, with_dropout
from ._tensors import as_parameters, autocast, nested_like, rows_of

FRAME_PARAMETERS = (
    "Tensor? norm_scale, Tensor? norm_bias, str norm, float? epsilon, bool pre_norm, bool add_residual, "
    "str weight_layout"
)
_FEEDFORWARD_PARAMETERS = (
    "Tensor x, Tensor up_weight, Tensor down_weight, Tensor? gate_weight, Tensor? up_bias, Tensor? down_bias, "
    f"Tensor? gate_bias, str? activation, float activation_dropout_rate, {FRAME_PARAMETERS}, Tensor? dropout_state, "
    "float dropout_p, bool allow_tf32"
)


def present(names: Sequence[str], options: Arguments) -> list[str]:
    """Those of these arguments that are given."""
    return [name for name in names if options.get(name) is not None]


def frame_arguments(
    rows: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    norm: NormKind,
    epsilon: float | None,
    pre_norm: bool,
    add_residual: bool,
    weight_layout: WeightLayout,
) -> Arguments:
    """The values of FRAME_PARAMETERS."""
    scale, bias = as_parameters(rows, scale, bias)
    return {
        "norm_scale": scale,
        "norm_bias": bias,
        "norm": norm,
        "epsilon": epsilon,
        "pre_norm": pre_norm,
        "add_residual": add_residual,
        "weight_layout": weight_layout,
    }


def _feedforward_gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    gradients = _FEEDFORWARD_BACKWARD.run({"grad_out": grad_out, **saved})
    return dict(zip(present(plain.FEEDFORWARD_ARRAYS, saved), gradients, strict=True))


_FEEDFORWARD_BACKWARD = Operator(
    "fused_feedforward_backward",
    f"Tensor grad_out, {_FEEDFORWARD_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(plain.fused_feedforward_backward(**with_dropout(options)).values()),
    flops=flops.fused_feedforward_backward,
)
_FEEDFORWARD = Operator(
    "fused_feedforward",
    _FEEDFORWARD_PARAMETERS,
    "Tensor",
    lambda **options: plain.fused_feedforward(**with_dropout(options)),
    flops=flops.fused_feedforward,
)
_FEEDFORWARD.differentiate(_feedforward_gradient)


def fused_feedforward(
    x: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    *,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gate_weight: Tensor | None = None,
    gate_bias: Tensor | None = None,
    activation: Activation | None = "relu",
    norm_scale: Tensor | None = None,
    norm_bias: Tensor | None = None,
    norm: NormKind = "layer",
    epsilon: float | None = None,
    pre_norm: bool = False,
    add_residual: bool = True,
    weight_layout: WeightLayout = "torch",
    dropout_p: float = 0.0,
    activation_dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    allow_tf32: bool = False,
) -> Tensor:
    """`serrate.fused_feedforward`, with gradients.

    `dropout_p` is for the result of f, and `activation_dropout_p` for the input of down.
    """
    rows, up_weight, down_weight, gate_weight = autocast(rows_of(x, "x"), up_weight, down_weight, gate_weight)
    arguments = {"x": rows, "up_weight": up_weight, "down_weight": down_weight, "activation": activation}
    arguments |= frame_arguments(rows, norm_scale, norm_bias, norm, epsilon, pre_norm, add_residual, weight_layout)
    if gate_weight is not None:
        arguments["gate_weight"] = gate_weight
    if up_bias is not None or down_bias is not None or gate_bias is not None:
        up_bias, down_bias, gate_bias = as_parameters(rows, up_bias, down_bias, gate_bias)
        arguments |= {"up_bias": up_bias, "down_bias": down_bias, "gate_bias": gate_bias}
    if dropout_p != 0 or activation_dropout_p != 0 or dropout_state is not None:
        arguments |= dropout_arguments(rows, dropout_p, dropout_state)
        arguments["activation_dropout_rate"] = activation_dropout_p
    if allow_tf32:
        arguments["allow_tf32"] = True
    return nested_like(_FEEDFORWARD.run(arguments), x)
