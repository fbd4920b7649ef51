"""The two halves of a transformer layer, each in one call."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from . import _native
from ._attention import Window, score_fields
from ._attention_backward import Term, term_gradients
from ._call import Array, ArrayT, Call, Operation
from ._dropout import Dropout, dropout_fields, dropout_state
from ._dtypes import FLOAT32
from ._errors import InvalidArgumentError, UnsupportedError
from ._linear import Activation, activation_code
from ._norm import KINDS, NormKind
from ._options import choose, explicit
from ._serving import KVCache, Rotation, append_inputs, set_cache_outputs

WeightLayout: TypeAlias = Literal["torch", "paddle"]

_ATTENTION = Operation("fused_attention")
_FEEDFORWARD = Operation("fused_feedforward")
_ATTENTION_BACKWARD = Operation("fused_attention_backward", "serrate_fused_attention_args")
_FEEDFORWARD_BACKWARD = Operation("fused_feedforward_backward", "serrate_fused_feedforward_args")
ATTENTION_TRAINED = ("x", "qkv_weight", "qkv_bias", "out_weight", "out_bias", "norm_scale", "norm_bias")
_ATTENTION_ARRAYS = (
    *ATTENTION_TRAINED,
    "offsets",
    "lengths",
    "bias",
    "block_bias",
    "relative_bias",
    "alibi_slopes",
    "sinks",
)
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
def _inputs(given: dict[str, Any], names: Sequence[str]) -> dict[str, Array]:
    return {name: given[name] for name in names} | {"dropout_state": dropout_state(given["dropout"])}


def _frame(given: dict[str, Any], inner_rate: str) -> dict[str, Any]:
    if given[inner_rate] and given["dropout"] is None:
        raise InvalidArgumentError(f"{inner_rate} is given without dropout, which has its seed; pass Dropout(0, seed)")
    return dropout_fields(given["dropout"]) | {
        inner_rate: given[inner_rate],
        "norm_kind": choose("norm", given["norm"], KINDS),
        "epsilon": explicit(given["epsilon"]),
        "pre_norm": bool(given["pre_norm"]),
        "omit_residual": not given["add_residual"],
        "weight_layout": choose("weight_layout", given["weight_layout"], LAYOUTS),
        "allow_tf32": bool(given["allow_tf32"]),
    }


def _run_attention(call: Call, given: dict[str, Any], deterministic: bool = False) -> None:
    if given["status"] is not None:
        call.output("status", given["status"])
    options = _frame(given, "attention_dropout_rate") | score_fields(given["scale"], "bottom_right", given["window"])
    options |= {name: given[name] for name in ("heads", "kv_heads", "softcap")}
    options["interleaved"] = bool(given["rotation"] and given["rotation"].interleaved)
    call.run(options | {"causal": bool(given["causal"]), "deterministic": bool(deterministic)})


def _run_feedforward(call: Call, given: dict[str, Any]) -> None:
    call.run(_frame(given, "activation_dropout_rate") | {"activation": activation_code(given["activation"])})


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
    given = dict(locals())
    call = Call(_ATTENTION, _inputs(given, _ATTENTION_ARRAYS) | append_inputs(cache, rotation))
    if cache is not None:
        set_cache_outputs(call, cache, new_lengths)
    elif new_lengths is not None:
        call.output("new_cache_lengths", new_lengths)
    shape = call.shape("x")
    result = call.output("out", out, shape)
    lse = None
    if return_lse:
        weight = call.shape("qkv_weight")
        count = heads or (weight[1] if len(weight) == 4 else 0)  # If it is 0, the C entry asks for `heads`.
        lse = call.output("lse", None, (*shape[:-2], count, *shape[-2:-1]), FLOAT32)
    _run_attention(call, given)
    return (result, lse) if return_lse else result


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
    given = dict(locals())
    call = Call(_FEEDFORWARD, _inputs(given, FEEDFORWARD_ARRAYS))
    result: ArrayT = call.output("out", out, call.shape("x"))
    _run_feedforward(call, given)
    return result


def _with_defaults(forward: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    defaults = forward.__kwdefaults__ or {}
    for name in options:
        if name not in defaults or name in ("out", "return_lse"):
            raise TypeError(f"{forward.__name__}_backward() got an unexpected keyword argument {name!r}")
    return defaults | options


def _gradients(call: Call, names: Sequence[str]) -> dict[str, Any]:
    present = [name for name in names if call.dtype(name)]
    return {name: call.output(f"grad_{name}", None, call.shape(name), call.dtype(name)) for name in present}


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
    call = Call(_ATTENTION_BACKWARD, {"grad_out": grad_out, "grad_lse": grad_lse} | _inputs(given, _ATTENTION_ARRAYS))
    gradients = _gradients(call, ATTENTION_TRAINED)
    gradients.update(zip(grad_terms, term_gradients(call, grad_terms), strict=True))
    _run_attention(call, given, deterministic)
    return gradients


def fused_feedforward_backward(
    grad_out: Array, x: Array, up_weight: Array, down_weight: Array, **options: Any
) -> dict[str, Any]:
    """The gradients of `fused_feedforward`, whose arguments it takes again. It repeats what it needs of that call.

    Every row counts in the parameters' gradients, so a row of padding needs a finite x and a grad_out of zeros.

    Returns:
        By name, the gradients of x and of each weight, bias and norm parameter that was given.
    """
    given = _with_defaults(fused_feedforward, options) | {"x": x, "up_weight": up_weight, "down_weight": down_weight}
    call = Call(_FEEDFORWARD_BACKWARD, {"grad_out": grad_out} | _inputs(given, FEEDFORWARD_ARRAYS))
    gradients = _gradients(call, FEEDFORWARD_ARRAYS)
    _run_feedforward(call, given)
    return gradients
