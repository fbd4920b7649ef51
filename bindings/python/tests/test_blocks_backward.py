"""Each keyword reaches the blocks' backward passes: a gradient predicts how the forward pass changes."""

import numpy as np
import pytest
import serrate
from attention_reference import normal, offsets_of

SHARED = {"x": (12, 8), "norm_scale": (8,), "norm_bias": (8,)}
ATTENTION = SHARED | {"qkv_weight": (16, 8), "qkv_bias": (16,), "out_weight": (8, 8), "out_bias": (8,)}
TERMS = {"bias": (7, 7), "block_bias": (65,), "relative_bias": (2, 5), "sinks": (2,)}
FEEDFORWARD = SHARED | {"up_weight": (8, 8), "up_bias": (8,), "down_weight": (8, 8), "down_bias": (8,)}
GATE = {"gate_weight": (8, 8), "gate_bias": (8,)}
FRAMES = [{}, {"pre_norm": True, "norm": "rms", "epsilon": 0.1}, {"dropout": serrate.Dropout(0.3, seed=1, offset=2)}]


def arrays_of(shapes):
    return {name: 0.5 * normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def gradients_of(backend, function, *arguments, **keywords):
    def run(*moved, **named):
        found = function(*moved, **named)
        names.extend(found)
        return tuple(found.values())

    names = []
    results = backend.run(run, *arguments, **keywords)
    return dict(zip(names, results, strict=True))


def assert_slopes(gradients, arrays, loss):
    assert gradients.keys() == arrays.keys()
    for name, array in arrays.items():
        step = 0.002 * normal(*array.shape, seed=50)
        wanted = (loss(arrays | {name: array + step}) - loss(arrays | {name: array - step})) / 0.004
        assert (gradients[name] * step).sum() / 0.002 == pytest.approx(wanted, rel=3e-3, abs=3e-3), name


@pytest.mark.parametrize("frame", FRAMES)
def test_attention(backend, frame):
    arrays, grad_out, grad_lse = arrays_of(ATTENTION | TERMS), normal(12, 8, seed=40), normal(2, 12, seed=41)
    options = frame | {"offsets": offsets_of([4, 7]), "heads": 2, "kv_heads": 1, "window": (3, 1), "softcap": 2}
    options |= {"attention_dropout_rate": 0.2} if "dropout" in frame else {}
    extra = {"grad_lse": grad_lse, "grad_terms": list(TERMS), "deterministic": True}
    gradients = gradients_of(backend, serrate.fused_attention_backward, grad_out, **arrays, **options, **extra)

    def loss(values):
        out, lse = serrate.fused_attention(**values, **options, return_lse=True)
        return (out.astype(float) * grad_out).sum() + (lse.astype(float) * grad_lse).sum()

    assert_slopes(gradients, arrays, loss)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("shapes", [FEEDFORWARD, FEEDFORWARD | GATE])
def test_feedforward(backend, frame, shapes):
    arrays, grad_out = arrays_of(shapes), normal(12, 8, seed=40)
    options = frame | {"activation": "gelu", "weight_layout": "paddle"}
    options |= {"activation_dropout_rate": 0.2} if "dropout" in frame else {}
    gradients = gradients_of(backend, serrate.fused_feedforward_backward, grad_out, **arrays, **options)
    assert_slopes(
        gradients, arrays, lambda at: (serrate.fused_feedforward(**at, **options).astype(float) * grad_out).sum()
    )


def test_each_rate_drops_its_own_values():
    x, identity = np.ones((64, 8), np.float32), np.eye(8, dtype=np.float32)
    options = {"pre_norm": True, "norm": "rms", "epsilon": 0, "add_residual": False}
    for outer, inner in [(0.5, 0), (0, 0.5), (0.5, 0.5)]:
        dropouts = {"dropout": serrate.Dropout(outer, seed=3), "activation_dropout_rate": inner}
        out = serrate.fused_feedforward(x, identity, identity, **options, **dropouts)
        share = (1 - outer) * (1 - inner)
        assert np.unique(out) == pytest.approx([0, 1 / share])
        assert (out != 0).mean() == pytest.approx(share, abs=0.08)


def test_refusals():
    x, weight = normal(3, 8), normal(8, 8)
    with pytest.raises(serrate.InvalidArgumentError, match="activation_dropout_rate is given without dropout"):
        serrate.fused_feedforward(x, weight, weight, activation_dropout_rate=0.1)
    with pytest.raises(TypeError, match="'out'"):
        serrate.fused_feedforward_backward(x, x, weight, weight, out=x)
