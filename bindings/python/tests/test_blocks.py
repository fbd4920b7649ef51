import functools
import itertools
import os

import numpy as np
import pytest
import serrate

WIDTH, HEADS, DIM = 48, 4, 8
LENGTHS = [5, 0, 19, 1]
OFFSETS = np.cumsum([0, *LENGTHS])
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def weights(**shapes):
    random = np.random.default_rng(1)
    return {name: (0.2 * random.standard_normal(shape)).astype(np.float32) for name, shape in shapes.items()}


def block(x, function, arrays, pre_norm):
    def norm(rows):
        centred = rows - rows.mean(-1, keepdims=True)
        return centred / np.sqrt(rows.var(-1, keepdims=True) + 1e-5) * arrays["norm_scale"] + arrays["norm_bias"]

    x = x.astype(np.float64)
    return x + function(norm(x)) if pre_norm else norm(x + function(x))


def causal_attention(rows, arrays):
    qkv = (rows @ arrays["qkv_weight"].T + arrays["qkv_bias"]).reshape(-1, 3, HEADS, DIM)
    mixed = []
    for start, end in itertools.pairwise(OFFSETS):
        q, k, v = qkv[start:end].transpose(1, 2, 0, 3)
        scores = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(DIM)))
        mixed.append((scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2))
    return np.concatenate(mixed).reshape(len(rows), -1) @ arrays["out_weight"].T + arrays["out_bias"]


def attention_arrays():
    inner = HEADS * DIM
    projections = {"qkv_weight": (3 * inner, WIDTH), "qkv_bias": 3 * inner, "out_weight": (WIDTH, inner)}
    return weights(x=(sum(LENGTHS), WIDTH), **projections, out_bias=WIDTH, norm_scale=WIDTH, norm_bias=WIDTH)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_attention_block_matches_float64_in_every_weight_layout(backend, pre_norm):
    arrays = attention_arrays()
    wanted = block(arrays["x"], lambda rows: causal_attention(rows, arrays), arrays, pre_norm)
    paddle = {"out_weight": arrays["out_weight"].T.copy(), "weight_layout": "paddle"}
    by_head = {"qkv_weight": arrays["qkv_weight"].reshape(3, HEADS, DIM, WIDTH)}
    by_head["qkv_bias"] = arrays["qkv_bias"].reshape(3, HEADS, DIM)
    transposed = {"qkv_weight": arrays["qkv_weight"].T.copy(), "heads": HEADS}
    for layout in ({"heads": HEADS}, paddle | by_head, paddle | transposed):
        options = {"offsets": OFFSETS, "causal": True, "pre_norm": pre_norm, "return_lse": True}
        out, lse = backend.run(serrate.fused_attention, **arrays | layout, **options)
        np.testing.assert_allclose(out, wanted, atol=1e-5)
        assert lse.shape == (HEADS, sum(LENGTHS))


def test_padded_input_gives_the_packed_result_and_zeros(backend):
    arrays = attention_arrays() | {"heads": HEADS, "window": (3, 2)}
    is_token = np.arange(20) < np.array(LENGTHS)[:, None]
    padded = np.full((*is_token.shape, WIDTH), np.nan, np.float32)
    padded[is_token] = arrays["x"]
    out = backend.run(serrate.fused_attention, **arrays | {"x": padded}, lengths=np.array(LENGTHS))
    np.testing.assert_allclose(
        out[is_token], backend.run(serrate.fused_attention, **arrays, offsets=OFFSETS), atol=1e-5
    )
    assert not out[~is_token].any()


@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_feedforward_block_matches_float64(backend, is_gated, pre_norm):
    gate = {"gate_weight": (70, WIDTH), "gate_bias": 70} if is_gated else {}
    projections = {"up_weight": (70, WIDTH), "up_bias": 70, "down_weight": (WIDTH, 70), "down_bias": WIDTH}
    arrays = weights(x=(2, 9, WIDTH), **projections, **gate, norm_scale=WIDTH, norm_bias=WIDTH)

    def project(name, rows):
        return rows @ arrays[f"{name}_weight"].T + arrays[f"{name}_bias"]

    def function(rows):
        if not is_gated:
            return project("down", np.maximum(project("up", rows), 0))
        gates = project("gate", rows)
        return project("down", gates / (1 + np.exp(-gates)) * project("up", rows))

    options = {"activation": "silu"} if is_gated else {}
    out = backend.run(serrate.fused_feedforward, **arrays, **options, pre_norm=pre_norm)
    np.testing.assert_allclose(out, block(arrays["x"], function, arrays, pre_norm), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "heads is 0"), ({"heads": 5}, "96 outputs"), ({"norm": "batch"}, "'layer' or 'rms'")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        serrate.fused_attention(**attention_arrays(), **options)


@functools.cache
def bert_layer():
    """The first layer of a real BERT, its input for a few sentences, and the output that transformers gives.

    The values are rounded to float16 first, so that every type starts from the same ones.
    """
    import torch
    import transformers

    name = os.environ.get("SERRATE_TEST_BERT", MODEL)
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=1).half().float().eval()
    texts = ["Saws.", "Batches of unequal length need no padding.", "A knife with a serrated edge cuts bread. " * 15]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    model.embeddings.register_forward_hook(lambda module, inputs, out: out.half().float())
    with torch.no_grad():
        x, wanted = model(**tokens, output_hidden_states=True).hidden_states
    state = {key: value.numpy() for key, value in model.encoder.layer[0].state_dict().items()}
    return state, model.config, x.numpy(), tokens["attention_mask"].bool().numpy(), wanted.numpy()


@pytest.mark.frameworks
@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float16, 2e-3)])
def test_the_two_blocks_reproduce_a_real_bert_layer(backend, dtype, tolerance, is_packed):
    state, config, x, is_token, wanted = bert_layer()

    def parameters(**modules):
        def joined(names, kind):
            return np.concatenate([state[f"{name}.{kind}"] for name in names.split()]).astype(dtype)

        found = {
            f"{role}_{kind}": joined(names, kind) for role, names in modules.items() for kind in ("weight", "bias")
        }
        found["norm_scale"] = found.pop("norm_weight")
        return found | {"epsilon": config.layer_norm_eps}

    qkv = "attention.self.query attention.self.key attention.self.value"
    first = parameters(qkv=qkv, out="attention.output.dense", norm="attention.output.LayerNorm")
    second = parameters(up="intermediate.dense", down="output.dense", norm="output.LayerNorm")
    lengths = is_token.sum(-1)
    sequences = {"offsets": np.cumsum([0, *lengths])} if is_packed else {"lengths": lengths}
    rows = (x[is_token] if is_packed else x).astype(dtype)
    rows = backend.run(serrate.fused_attention, rows, heads=config.num_attention_heads, **sequences, **first)
    rows = backend.run(serrate.fused_feedforward, rows, activation=config.hidden_act, **second)
    error = (rows if is_packed else rows[is_token]) - wanted[is_token]
    assert np.linalg.norm(error) <= tolerance * np.linalg.norm(wanted[is_token])
