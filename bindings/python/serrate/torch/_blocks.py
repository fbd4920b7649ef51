"""The fused blocks. They keep only x for the backward pass, which repeats their work."""

from collections.abc import Sequence
from typing import Any

from .. import _blocks as plain
from .._attention import Window
from .._blocks import WeightLayout
from .._linear import Activation
from .._norm import NormKind
from ._attention import SCORE_PARAMETERS, chosen_terms, fake_terms, kernel_options, term_mask, window_sides
from ._library import Arguments, Operator, Saved, Tensor, draw_dropout_state, dropout_of
from ._tensors import as_parameter, autocast, nested_like, rows_of, sequences_of

_FRAME = (
    "Tensor? norm_scale, Tensor? norm_bias, str norm, float? epsilon, bool pre_norm, bool add_residual, "
    "str weight_layout"
)
_ATTENTION_PARAMETERS = (
    "Tensor x, Tensor qkv_weight, Tensor out_weight, Tensor? qkv_bias, Tensor? out_bias, Tensor? offsets, "
    f"Tensor? lengths, int? heads, int? kv_heads, float attention_dropout_rate, {_FRAME}, {SCORE_PARAMETERS}"
)
_FEEDFORWARD_PARAMETERS = (
    "Tensor x, Tensor up_weight, Tensor down_weight, Tensor? gate_weight, Tensor? up_bias, Tensor? down_bias, "
    f"Tensor? gate_bias, str? activation, float activation_dropout_rate, {_FRAME}, Tensor? dropout_state, "
    "float dropout_p, bool allow_tf32"
)


def _present(names: Sequence[str], options: Arguments) -> list[str]:
    return [name for name in names if options[name] is not None]


def _fake_gradients(names: Sequence[str], options: Arguments) -> list[Tensor]:
    return [options[name].new_empty(options[name].shape) for name in _present(names, options)]


def _fake_forward(x: Tensor, **_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _feedforward_options(options: Arguments) -> Arguments:
    options["dropout"] = dropout_of(options.pop("dropout_p"), options.pop("dropout_state"))
    return options


def _attention_gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    mask = term_mask(saved)
    gradients = _ATTENTION_BACKWARD(grad_out, mask, *saved.pick(*_ATTENTION.names))
    names = (*_present(plain.ATTENTION_TRAINED, saved), *chosen_terms(mask))
    return {name: gradient.to(saved[name].dtype) for name, gradient in zip(names, gradients, strict=True)}


def _feedforward_gradient(saved: Saved, grad_out: Tensor) -> Arguments:
    gradients = _FEEDFORWARD_BACKWARD(grad_out, *saved.pick(*_FEEDFORWARD.names))
    return dict(zip(_present(plain.FEEDFORWARD_ARRAYS, saved), gradients, strict=True))


_ATTENTION_BACKWARD = Operator(
    "fused_attention_backward",
    f"Tensor grad_out, bool[] term_mask, {_ATTENTION_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(plain.fused_attention_backward(**kernel_options(options, is_backward=True)).values()),
    lambda **options: _fake_gradients(plain.ATTENTION_TRAINED, options) + fake_terms(options),
)
_ATTENTION = Operator(
    "fused_attention",
    _ATTENTION_PARAMETERS,
    "Tensor",
    lambda **options: plain.fused_attention(**kernel_options(options, is_backward=False)),
    _fake_forward,
)
_ATTENTION.differentiate(_attention_gradient)
_FEEDFORWARD_BACKWARD = Operator(
    "fused_feedforward_backward",
    f"Tensor grad_out, {_FEEDFORWARD_PARAMETERS}",
    "Tensor[]",
    lambda **options: list(plain.fused_feedforward_backward(**_feedforward_options(options)).values()),
    lambda **options: _fake_gradients(plain.FEEDFORWARD_ARRAYS, options),
)
_FEEDFORWARD = Operator(
    "fused_feedforward",
    _FEEDFORWARD_PARAMETERS,
    "Tensor",
    lambda **options: plain.fused_feedforward(**_feedforward_options(options)),
    _fake_forward,
)
_FEEDFORWARD.differentiate(_feedforward_gradient)


def _parameters(rows: Tensor, *tensors: Tensor | None) -> list[Tensor | None]:
    return [as_parameter(tensor, rows) for tensor in tensors]


def fused_attention(
    x: Tensor,
    qkv_weight: Tensor,
    out_weight: Tensor,
    offsets: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    qkv_bias: Tensor | None = None,
    out_bias: Tensor | None = None,
    norm_scale: Tensor | None = None,
    norm_bias: Tensor | None = None,
    norm: NormKind = "layer",
    epsilon: float | None = None,
    pre_norm: bool = False,
    add_residual: bool = True,
    weight_layout: WeightLayout = "torch",
    scale: float | None = None,
    causal: bool = False,
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    bias: Tensor | None = None,
    block_bias: Tensor | None = None,
    relative_bias: Tensor | None = None,
    dropout_p: float = 0.0,
    attention_dropout_p: float = 0.0,
    dropout_state: Tensor | None = None,
    deterministic: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    """`serrate.fused_attention`, with gradients.

    `dropout_p` is for the result of f, and `attention_dropout_p` for attention's weights.
    """
    rows, offsets, lengths = sequences_of(x, "x", offsets, lengths)
    rows, *weights = autocast(rows, qkv_weight, out_weight)
    own = (*weights, *_parameters(rows, qkv_bias, out_bias), offsets, lengths, heads, kv_heads, attention_dropout_p)
    frame = (*_parameters(rows, norm_scale, norm_bias), norm, epsilon, pre_norm, add_residual, weight_layout)
    terms = _parameters(rows, bias, block_bias, relative_bias, sinks, alibi_slopes)
    scores = (*terms, scale, causal, window_sides(window), softcap)
    state = draw_dropout_state(rows, dropout_state, dropout_p != 0 or attention_dropout_p != 0)
    out = _ATTENTION(rows, *own, *frame, *scores, state, dropout_p, deterministic, allow_tf32)
    return nested_like(out, x)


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
    rows, *weights = autocast(rows_of(x, "x"), up_weight, down_weight, gate_weight)
    own = (*weights, *_parameters(rows, up_bias, down_bias, gate_bias), activation, activation_dropout_p)
    frame = (*_parameters(rows, norm_scale, norm_bias), norm, epsilon, pre_norm, add_residual, weight_layout)
    state = draw_dropout_state(rows, dropout_state, dropout_p != 0 or activation_dropout_p != 0)
    return nested_like(_FEEDFORWARD(rows, *own, *frame, state, dropout_p, allow_tf32), x)
