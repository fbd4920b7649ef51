"""Each count of tokens takes other fused products on a GPU. All are held to the CPU's float32, token by token."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import serrate
import tiny_folder

VOCABULARY, LAYERS = 100, 4
# One product at a time, in parts of the depth, separate passes, gated chains, and chains with whole and cut tiles.
TOKENS = [1, 7, 16, 17, 32, 33, 100, 256, 257, 700, 4097, 4352, 9001]
# The kind, the width, the heads, and the feed-forward's width.
MODELS = [
    ("bert", 64, 2, 64),
    ("bert", 72, 3, 200),
    ("bert", 384, 12, 1536),
    ("bert", 576, 9, 832),
    ("modernbert", 256, 4, 320),
    ("llama", 256, 2, 448),
    ("llama", 96, 3, 128),
    ("qwen3", 512, 4, 576),
    ("qwen3", 192, 3, 128),
    ("qwen3", 256, 1, 128),
]
# The worst token's relative error.
TOLERANCES = {"float16": 4e-3, "bfloat16": 2.5e-2, "int8_linears": 4e-2, "fp8_linears": 0.12}


def bert_shapes(width, inner):
    layer = {f"attention.{name}": (width, width) for name in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    layer |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    tables = {"word": VOCABULARY, "position": 512, "token_type": 2}
    others = {f"embeddings.{name}_embeddings": (rows, width) for name, rows in tables.items()}
    return "encoder.layer", layer, others | {"embeddings.LayerNorm": (width,)}


def modernbert_shapes(width, inner):
    layer = {"attn.Wqkv": (3 * width, width), "attn.Wo": (width, width), "attn_norm": (width,), "mlp_norm": (width,)}
    layer |= {"mlp.Wi": (2 * inner, width), "mlp.Wo": (width, inner)}
    others = {"embeddings.tok_embeddings": (VOCABULARY, width), "embeddings.norm": (width,), "final_norm": (width,)}
    return "layers", layer, others


def decoder_shapes(width, inner, normed_head=0):
    layer = {f"self_attn.{name}_proj": (width, width) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width), "mlp.down_proj": (width, inner)}
    layer |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layer |= {f"self_attn.{name}_norm": (normed_head,) for name in "qk" if normed_head}
    return "layers", layer, {"embed_tokens": (VOCABULARY, width), "norm": (width,)}


def files_of(kind, width, heads, inner):
    decoder = functools.partial(decoder_shapes, normed_head=width // heads if kind == "qwen3" else 0)
    prefix, layer, shapes = {"bert": bert_shapes, "modernbert": modernbert_shapes}.get(kind, decoder)(width, inner)
    shapes |= {f"{prefix}.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    shapes.pop("layers.0.attn_norm", None)
    weights = tiny_folder.random_weights(shapes, biases=kind == "bert")
    for name, weight in weights.items():
        if weight.ndim == 2 and "embed" not in name:
            weight *= 1.5 / np.sqrt(weight.shape[1])
    config = {"model_type": kind, "vocab_size": VOCABULARY, "hidden_size": width, "intermediate_size": inner}
    config |= {"num_hidden_layers": LAYERS, "num_attention_heads": heads, "num_key_value_heads": heads}
    config |= {"head_dim": width // heads, "max_position_embeddings": 512, "pad_token_id": 0}
    return {"config.json": config, "model.safetensors": weights}


def inputs_of(model, tokens):
    generator, lengths = np.random.default_rng(tokens), []
    while sum(lengths) < tokens:
        lengths.append(min(int(generator.integers(1, 150)), tokens - sum(lengths)))
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    inputs = {"input_ids": generator.integers(1, VOCABULARY, mask.shape), "attention_mask": mask}
    return {name: inputs.get(name, mask * 0) for name in model.inputs}


def states(model, tokens):
    inputs = inputs_of(model, tokens)
    return model.run(inputs)["last_hidden_state"][inputs["attention_mask"] != 0]


def worst_error(found, wanted):
    return (np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max()


def check(folder, device, tolerance, counts=TOKENS, **options):
    reference = serrate.Model.load(folder, zero_padding=True)
    model = serrate.Model.load(folder, device, zero_padding=True, **options)
    for tokens in counts:
        found = states(model, tokens)
        assert worst_error(found, states(reference, tokens)) < tolerance, tokens
        # Later runs replay a graph, and find the scratch as the last one left it.
        for _ in range(3):
            np.testing.assert_array_equal(states(model, tokens), found, str(tokens))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_sixteen_bits(gpu, tmp_path, model, dtype):
    check(tiny_folder.write(tmp_path, files_of(*model)), gpu.device, TOLERANCES[dtype], dtype=dtype)


@pytest.mark.parametrize("option", ["int8_linears", "fp8_linears"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_eight_bits(backend, tmp_path, model, option):
    folder, is_cpu = tiny_folder.write(tmp_path, files_of(*model)), backend.device == "cpu"
    for dtype in [None] if is_cpu else ["float16", "bfloat16"]:
        tolerance = TOLERANCES[option] + TOLERANCES.get(dtype, 0)
        check(folder, backend.device, tolerance, [7, 100] if is_cpu else TOKENS, dtype=dtype, **{option: True})


def test_a_row_with_a_large_mean_keeps_its_precision(gpu, tmp_path):
    """The mean is about 1,000 times the deviation, so a variance from sums of squares would keep one digit."""
    files = files_of("modernbert", 576, 9, 64)
    files["config.json"]["mlp_bias"] = True
    for layer in range(LAYERS):
        biases = {"Wi": np.zeros(128, np.float32), "Wo": np.full(576, 400, np.float32)}
        files["model.safetensors"] |= {f"layers.{layer}.mlp.{name}.bias": bias for name, bias in biases.items()}
    check(tiny_folder.write(tmp_path, files), gpu.device, TOLERANCES["float16"], dtype="float16")


def test_a_stream_beyond_float16_stays_right(gpu, tmp_path):
    files = files_of("llama", 256, 2, 448)
    files["model.safetensors"]["layers.0.mlp.down_proj.weight"] *= 200_000
    check(tiny_folder.write(tmp_path, files), gpu.device, TOLERANCES["float16"], dtype="float16")


def test_heads_whose_squares_overflow_are_still_normalised(gpu, tmp_path):
    files = files_of("qwen3", 256, 2, 128)
    files["model.safetensors"]["layers.1.self_attn.k_proj.weight"] *= 1e20
    check(tiny_folder.write(tmp_path, files), gpu.device, TOLERANCES["bfloat16"], [100, 4097], dtype="bfloat16")


@pytest.mark.parametrize("tokens", [7, 100, 4200])
def test_an_overflow_inside_a_layer_is_an_error(gpu, tmp_path, tokens):
    files = files_of("bert", 128, 2, 256)
    files["model.safetensors"]["encoder.layer.1.intermediate.dense.weight"] *= 100_000
    model = serrate.Model.load(tiny_folder.write(tmp_path, files), gpu.device, dtype="float16", zero_padding=True)
    with pytest.raises(serrate.FaultError, match="float16"):
        states(model, tokens)


def test_fp8_keeps_the_largest_rows_that_a_norm_can_give(gpu, tmp_path):
    """Each token is one large channel, and one hidden unit reads all of it. So that reaches its proved bound."""
    files = files_of("bert", 576, 9, 832)
    weights = files["model.safetensors"]
    for layer in range(LAYERS):
        weights[f"encoder.layer.{layer}.attention.output.dense.bias"][5] = 1000
        weights[f"encoder.layer.{layer}.attention.output.LayerNorm.weight"][5] = 3
        weights[f"encoder.layer.{layer}.intermediate.dense.weight"][7] = 4 * (np.arange(576) == 5)
    folder = tiny_folder.write(tmp_path, files)
    check(folder, gpu.device, TOLERANCES["fp8_linears"], [4097], dtype="float16", fp8_linears=True)


def test_callers_whose_chains_share_the_device_get_their_own_results(gpu, tmp_path):
    folder = tiny_folder.write(tmp_path, files_of("bert", 576, 9, 832))
    model = serrate.Model.load(folder, gpu.device, dtype="bfloat16", zero_padding=True)
    counts = [4100, 9001, 20000, 12]
    wanted = [states(model, tokens) for tokens in counts]
    with ThreadPoolExecutor(6) as pool:
        for place, found in enumerate(pool.map(functools.partial(states, model), counts * 8)):
            np.testing.assert_array_equal(found, wanted[place % len(counts)])


def test_int8_is_not_spoiled_by_outlier_channels(backend, tmp_path):
    """Two channels are 40 times the others, and the weights make up for it. Unmixed, they cost 10%."""
    files = files_of("llama", 256, 2, 448)
    weights = files["model.safetensors"]
    readers = {"input": ["self_attn.q", "self_attn.k", "self_attn.v"], "post_attention": ["mlp.gate", "mlp.up"]}
    for layer in range(LAYERS):
        for norm, products in readers.items():
            weights[f"layers.{layer}.{norm}_layernorm.weight"][[3, 200]] = 40
            for product in products:
                weights[f"layers.{layer}.{product}_proj.weight"][:, [3, 200]] /= 40
    folder = tiny_folder.write(tmp_path, files)
    wanted = states(serrate.Model.load(folder, zero_padding=True), 100)
    found = states(serrate.Model.load(folder, backend.device, zero_padding=True, int8_linears=True), 100)
    assert np.linalg.norm(found - wanted) < 0.04 * np.linalg.norm(wanted)


def test_only_one_kind_of_eight_bits_at_a_time(tmp_path):
    with pytest.raises(serrate.InvalidArgumentError, match="int8_linears and fp8_linears"):
        serrate.Model.load(tiny_folder.write(tmp_path), int8_linears=True, fp8_linears=True)
