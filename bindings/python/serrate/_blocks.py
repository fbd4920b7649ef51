"""The two halves of a transformer layer, each in one call."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from . import _native
from ._attention import Term, Window, score_fields, term_outputs
from ._call import Array, ArrayT, operation
from ._dropout import Dropout, dropout_fields
from ._errors import InvalidArgumentError, UnsupportedError
from ._linear import Activation, activation_code
from ._norm import KINDS, NormKind
from ._options import choose, explicit
from ._serving import KVCache, Rotation, append_inputs, cache_outputs

WeightLayout: TypeAlias = Literal["torch", "paddle"]

_ATTENTION = operation("fused_attention")
_FEEDFORWARD = operation("fused_feedforward")
_ATTENTION_BACKWARD = operation("fused_attention_backward")
_FEEDFORWARD_BACKWARD = operation("fused_feedforward_backward")
ATTENTION_TRAINED = ("x", "qkv_weight", "qkv_bias", "out_weight", "out_bias", "norm_scale", "norm_bias")
FEEDFORWARD_ARRAYS = (
    "x",
    "up_weight",
    "up_bias",
    "gate_weight",
    "gate_bias",
    "down_weight",
    "down_bias",
    "norm_scale",
    "norm_bias",
)
LAYOUTS: dict[str, int] = {"torch": _native.SERRATE_WEIGHTS_OUT_IN, "paddle": _native.SERRATE_WEIGHTS_IN_OUT}


# `given` holds the arguments of a forward function by name, here and below.
def _frame(given: dict[str, Any], unchanged: Sequence[str], inner_rate: str) -> dict[str, Any]:
    if given[inner_rate] and given["dropout"] is None:
        raise InvalidArgumentError(f"{inner_rate} is given without dropout, which has its seed; pass Dropout(0, seed)")
    fields = {name: given[name] for name in (*unchanged, inner_rate)} | dropout_fields(given["dropout"])
    return fields | {
        "norm_kind": choose("norm", given["norm"], KINDS),
        "epsilon": explicit(given["epsilon"]),
        "pre_norm": bool(given["pre_norm"]),
        "omit_residual": not given["add_residual"],
        "weight_layout": choose("weight_layout", given["weight_layout"], LAYOUTS),
        "allow_tf32": bool(given["allow_tf32"]),
    }


def _attention_fields(given: dict[str, Any]) -> dict[str, Any]:
    unchanged = (*ATTENTION_TRAINED, "offsets", "lengths", "heads", "kv_heads")
    return _frame(given, unchanged, "attention_dropout_rate") | score_fields(given)


def _feedforward_fields(given: dict[str, Any]) -> dict[str, Any]:
    activation = activation_code(given["activation"])
    return _frame(given, FEEDFORWARD_ARRAYS, "activation_dropout_rate") | {"activation": activation}


def fused_attention(
    x: Array,
    qkv_weight: Array,
    out_weight: Array,
    offsets: Array | None = None,
    *,
    lengths: Array | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    qkv_bias: Array | None = None,
    out_bias: Array | None = None,
    norm_scale: Array | None = None,
    norm_bias: Array | None = None,
    norm: NormKind = "layer",
    epsilon: float | None = None,
    pre_norm: bool = False,
    add_residual: bool = True,
    weight_layout: WeightLayout = "torch",
    dropout: Dropout | None = None,
    attention_dropout_rate: float = 0,
    rotation: Rotation | None = None,
    cache: KVCache | None = None,
    new_lengths: Array | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    bias: Array | None = None,
    block_bias: Array | None = None,
    relative_bias: Array | None = None,
    allow_tf32: bool = False,
    return_lse: bool = False,
    out: Array | None = None,
    status: Array | None = None,
) -> Any:
    """Computes norm(x + f(x)), or x + f(norm(x)), where f is a QKV projection, self-attention and a projection.

    The keywords from `scale` on are those of `attention`; `out` may be x.

    Args:
        x: [tokens, width] with offsets, or [batch, tokens, width] with lengths; float32, float16 or bfloat16.
        qkv_weight: [(heads + 2 * kv_heads) * dim, width]: the rows for q, then k, then v. Or Paddle's
            [3, heads, dim, width].
        out_weight: [width, heads * dim].
        offsets: [batch + 1] integers: the row where each packed sequence starts, then the end of the last.
        lengths: [batch] integers: the rows that count, from the start of each sequence.
        heads: Needed unless qkv_weight has rank 4.
        kv_heads: Defaults to heads, which it must divide.
        qkv_bias: [(heads + 2 * kv_heads) * dim] or [3, heads, dim]. Biases are of x's type or float32.
        out_bias: [width].
        norm_scale: [width].
        norm_bias: [width].
        norm: "layer" or "rms".
        epsilon: Defaults to that of `layer_norm` or `rms_norm`.
        pre_norm: Normalise the input of f, and not the result.
        add_residual: False leaves x out of the sum.
        weight_layout: With "paddle", weights of rank 2 are [in, out]: the transposes of the shapes above.
        dropout: Applied to the result of f.
        attention_dropout_rate: That of a second dropout, of attention's weights. The rest comes from `dropout`.
        rotation: Rotates the queries and the keys.
        cache: Takes the tokens' keys and values, as in `append_to_cache`. The queries attend to all that it holds.
        new_lengths: As in `append_to_cache`.

    Returns:
        An array like x, whose padding rows are zeros; with return_lse, that and the log-sum-exp.
    """
    fields = _attention_fields(locals()) | append_inputs(cache, rotation)
    outputs = {"out": out, "lse": None} if return_lse else {"out": out}
    if cache is None and new_lengths is None:
        return _ATTENTION(fields, outputs)
    updated = {"new_cache_lengths": new_lengths} if cache is None else cache_outputs(cache, new_lengths)
    results: tuple[Any, ...] = _ATTENTION(fields, outputs | updated)
    return results[:2] if return_lse else results[0]


def fused_feedforward(
    x: ArrayT,
    up_weight: Array,
    down_weight: Array,
    *,
    up_bias: Array | None = None,
    down_bias: Array | None = None,
    gate_weight: Array | None = None,
    gate_bias: Array | None = None,
    activation: Activation | None = "relu",
    norm_scale: Array | None = None,
    norm_bias: Array | None = None,
    norm: NormKind = "layer",
    epsilon: float | None = None,
    pre_norm: bool = False,
    add_residual: bool = True,
    weight_layout: WeightLayout = "torch",
    dropout: Dropout | None = None,
    activation_dropout_rate: float = 0,
    allow_tf32: bool = False,
    out: Array | None = None,
) -> ArrayT:
    """Computes norm(x + f(x)), or x + f(norm(x)), where f(h) is down(activation(up(h))).

    With a gate, f(h) is down(activation(gate(h)) * up(h)). The keywords from `norm_scale` on are those of
    `fused_attention`.

    Args:
        x: [..., width]; float32, float16 or bfloat16.
        up_weight: [inner, width].
        down_weight: [width, inner].
        up_bias: [inner].
        down_bias: [width].
        gate_weight: [inner, width].
        gate_bias: [inner].
        activation: As in `linear`.
        activation_dropout_rate: That of a second dropout, of the input of down. The rest comes from `dropout`.

    Returns:
        An array like x.
    """
    return _FEEDFORWARD(_feedforward_fields(locals()), {"out": out})


def _with_defaults(forward: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    defaults = forward.__kwdefaults__ or {}
    for name in options:
        if name not in defaults or name in ("out", "return_lse"):
            raise TypeError(f"{forward.__name__}_backward() got an unexpected keyword argument {name!r}")
    return defaults | options


def _by_name(outputs: dict[str, None], gradients: Sequence[Any]) -> dict[str, Any]:
    return {name.removeprefix("grad_"): gradient for name, gradient in zip(outputs, gradients, strict=True)}


def _gradient_outputs(given: dict[str, Any], names: Sequence[str]) -> dict[str, None]:
    return {f"grad_{name}": None for name in names if given[name] is not None}


def fused_attention_backward(
    grad_out: Array,
    x: Array,
    qkv_weight: Array,
    out_weight: Array,
    offsets: Array | None = None,
    *,
    grad_lse: Array | None = None,
    grad_terms: Sequence[Term] = (),
    deterministic: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """The gradients of `fused_attention`, whose arguments it takes again. It repeats what it needs of that call.

    `grad_lse`, `grad_terms` and `deterministic` are those of `attention_backward`. What x and grad_out hold in rows of
    padding reaches no gradient.

    Returns:
        By name, the gradients of x, of each weight, bias and norm parameter that was given, and of `grad_terms`.
    """
    given = _with_defaults(fused_attention, options)
    if any(given[name] is not None for name in ("cache", "rotation", "new_lengths")):
        raise UnsupportedError("fused_attention_backward: a block with a cache or a rotation has no backward pass")
    given |= {"x": x, "qkv_weight": qkv_weight, "out_weight": out_weight, "offsets": offsets}
    fields = {"grad_out": grad_out, "grad_lse": grad_lse, "deterministic": bool(deterministic)}
    outputs = _gradient_outputs(given, ATTENTION_TRAINED) | term_outputs(given, grad_terms)
    return _by_name(outputs, _ATTENTION_BACKWARD(fields | _attention_fields(given), outputs))


def fused_feedforward_backward(
    grad_out: Array, x: Array, up_weight: Array, down_weight: Array, **options: Any
) -> dict[str, Any]:
    """The gradients of `fused_feedforward`, whose arguments it takes again. It repeats what it needs of that call.

    Every row counts in the parameters' gradients, so a row of padding needs a finite x and a grad_out of zeros.

    Returns:
        By name, the gradients of x and of each weight, bias and norm parameter that was given.
    """
    given = _with_defaults(fused_feedforward, options) | {"x": x, "up_weight": up_weight, "down_weight": down_weight}
    outputs = _gradient_outputs(given, FEEDFORWARD_ARRAYS)
    return _by_name(outputs, _FEEDFORWARD_BACKWARD({"grad_out": grad_out} | _feedforward_fields(given), outputs))
