"""The two halves of a transformer layer, each in one call."""

from typing import Any, Literal, TypeAlias

from . import _native
from ._attention import Window, _scale, _spans
from ._call import Array, ArrayT, Call, Operation
from ._dtypes import FLOAT32
from ._linear import Activation, activation_code
from ._norm import KINDS, NormKind, epsilon_field
from ._options import choose

WeightLayout: TypeAlias = Literal["torch", "paddle"]

_ATTENTION = Operation("fused_attention")
_FEEDFORWARD = Operation("fused_feedforward")
LAYOUTS: dict[str, int] = {"torch": _native.SERRATE_WEIGHTS_OUT_IN, "paddle": _native.SERRATE_WEIGHTS_IN_OUT}


def _frame(
    norm: str, epsilon: float | None, pre_norm: bool, add_residual: bool, weight_layout: str, allow_tf32: bool
) -> dict[str, Any]:
    return {
        "norm_kind": choose("norm", norm, KINDS),
        "epsilon": epsilon_field(epsilon),
        "pre_norm": bool(pre_norm),
        "omit_residual": not add_residual,
        "weight_layout": choose("weight_layout", weight_layout, LAYOUTS),
        "allow_tf32": bool(allow_tf32),
    }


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

    Returns:
        An array like x, whose padding rows are zeros; with return_lse, that and the log-sum-exp.
    """
    inputs = {"x": x, "qkv_weight": qkv_weight, "qkv_bias": qkv_bias, "out_weight": out_weight, "out_bias": out_bias}
    inputs |= {"norm_scale": norm_scale, "norm_bias": norm_bias, "offsets": offsets, "lengths": lengths, "bias": bias}
    inputs |= {"block_bias": block_bias, "relative_bias": relative_bias, "alibi_slopes": alibi_slopes, "sinks": sinks}
    call = Call(_ATTENTION, inputs)
    shape = call.shape("x")
    result = call.output("out", out, shape)
    lse = None
    if return_lse:
        count = heads or call.shape("qkv_weight", 4)[1]
        lse = call.output("lse", None, (*shape[:-2], count, *shape[-2:-1]), FLOAT32)
    if status is not None:
        call.output("status", status)
    options = _frame(norm, epsilon, pre_norm, add_residual, weight_layout, allow_tf32)
    if window is not None:
        options["left_span"], options["right_span"] = _spans(window)
    options |= {"heads": heads, "kv_heads": kv_heads, "scale": _scale(scale), "softcap": softcap}
    call.run(options | {"causal": bool(causal)})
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

    Returns:
        An array like x.
    """
    inputs = {"x": x, "up_weight": up_weight, "up_bias": up_bias, "down_weight": down_weight, "down_bias": down_bias}
    inputs |= {"gate_weight": gate_weight, "gate_bias": gate_bias, "norm_scale": norm_scale, "norm_bias": norm_bias}
    call = Call(_FEEDFORWARD, inputs)
    result: ArrayT = call.output("out", out, call.shape("x"))
    options = _frame(norm, epsilon, pre_norm, add_residual, weight_layout, allow_tf32)
    call.run(options | {"activation": activation_code(activation)})
    return result
