"""ONNX Runtime's own operators give its results, have their attention fused and lose their padding."""

import numpy as np
import pytest
import serrate
from runtime_files import (
    HEADS,
    MASKS,
    RIGHT,
    VOCABULARY,
    WIDTH,
    File,
    check_encoder,
    load_packed,
    session_of,
    tokens_for,
)

pytestmark = pytest.mark.frameworks

LAYERS = 2


def angles(pairs):
    table = np.arange(20)[:, None] * 0.7 ** np.arange(pairs)
    return np.cos(table).astype(np.float32), np.sin(table).astype(np.float32)


@pytest.mark.parametrize(
    ("operator", "biased", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_activations(backend, operator, biased, attributes):
    f = File()
    x = f.op("MatMul", f.given(f.normal(2, 3, 8)), f.normal(8, 6))
    model = f.check(backend, f.op(f".{operator}", x, *[f.weight(6)] * biased, **attributes))
    if operator != "QuickGelu" or attributes:
        assert model.operator_counts() == {"linear": 1}


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (4, 2, 6, 5), {"transBatchA": 1, "transBatchB": 1}),
        ((4, 2, 6, 3), (5, 2, 6, 4), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
    ],
)
def test_fused_matmul(backend, a, b, attributes):
    f = File()
    f.check(backend, f.op(".FusedMatMul", f.given(f.normal(*a)), f.given(f.normal(*b)), **attributes))


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid"])
def test_fused_gemm(backend, activation):
    f = File()
    x = f.given(f.normal(3, 8))
    f.check(backend, f.op(".FusedGemm", x, f.weight(5, 8), f.weight(5), transB=1, activation=activation))


@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("operator", "parameters"),
    [(".SkipLayerNormalization", count) for count in (1, 2, 3)]
    + [(".SkipSimplifiedLayerNormalization", count) for count in (1, 2)],
)
def test_skip_norms(backend, operator, parameters, skip):
    f = File()
    operands = f.given(f.normal(2, 3, 8)), f.given(f.normal(*skip)), *f.normal(parameters, 8)
    f.check(backend, *f.op(operator, *operands, outputs=(1, 0, 0, 1), epsilon=0.1))


@pytest.mark.parametrize("has_extras", [False, True])
def test_embedding_norm(backend, has_extras):
    f = File()
    ids, segments, positions = (f.given(f.random.integers(4, size=RIGHT.shape, dtype=np.int32)) for _ in range(3))
    words, places, kinds = f.normal(3, 9, 8)
    mask = f.given(MASKS[1].astype(np.int32))
    operands = [ids, segments, words, places, kinds, *f.normal(2, 8), mask, positions]
    if not has_extras:
        operands = [ids, None, words, places, None, *f.normal(2, 8)]
    model = f.check(backend, *f.op(".EmbedLayerNormalization", *operands, outputs=(1, 1, 1)))
    assert "embedding_norm" in model.operator_counts() or not has_extras  # A fixed length's positions are folded.


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 5, 32), 8, {}),
        ((2, 3, 5, 16), 8, {}),
        ((2, 5, 32), 4, {"num_heads": 2, "rotary_embedding_dim": 8}),
        ((2, 3, 5, 16), 4, {"num_heads": 3, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(backend, shape, pairs, attributes, has_offset, interleaved):
    f = File()
    positions = f.given(np.int64([3]) if has_offset else f.random.integers(20, size=(2, 5)))
    x = f.given(f.normal(*shape))
    model = f.check(
        backend, f.op(".RotaryEmbedding", x, positions, *angles(pairs), interleaved=interleaved, **attributes)
    )
    assert model.operator_counts()["rotary"] == 1


ATTENTION_MASKS = {
    "none": None,
    "tokens": np.int32([[1, 1, 0, 1, 0], [1, 1, 1, 1, 1], [1, 0, 0, 0, 0]]),
    "ends": np.int32([3, 5, 1]),
    "ends and starts": np.int32([3, 5, 4, 0, 0, 0]),
    "pairs": (np.arange(75).reshape(3, 5, 5) % 5 % 2 == 0).astype(np.int32),
}


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", ATTENTION_MASKS)
def test_attention(backend, mask, unidirectional):
    f = File()
    given = ATTENTION_MASKS[mask]
    if mask == "ends and starts" and not unidirectional:
        given = np.int32([3, 5, 4, 1, 0, 2])
    operands = f.given(f.normal(3, 5, 8)), f.weight(8, 44), f.weight(44), None if given is None else f.given(given)
    attributes = {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 12], "scale": 0.7, "mask_filter_value": -3.0}
    term = f.given(f.normal(1, 2, 5, 5))
    f.check(backend, f.op(".Attention", *operands, None, term, unidirectional=unidirectional, **attributes))


def test_attention_with_an_empty_past(backend):
    f = File()
    operands = f.given(f.normal(3, 5, 8)), f.weight(8, 48), f.weight(48), None, f.given(f.normal(2, 3, 2, 0, 8))
    f.check(backend, *f.op(".Attention", *operands, outputs=(1, 1), num_heads=2, unidirectional=1))


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("mask", ["none", "tokens", "ends"])
def test_cross_attention(backend, mask, is_split):
    f = File()
    k, v = (f.given(f.normal(*((3, 2, 5, 8) if is_split else (3, 5, 16)))) for _ in range(2))
    given = None if mask == "none" else f.given(ATTENTION_MASKS[mask])
    operands = f.given(f.normal(3, 4, 16)), k, v, f.weight(48), given, f.given(f.normal(3, 1, 4, 5))
    f.check(backend, f.op(".MultiHeadAttention", *operands, num_heads=2))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"local_window_size": 3},
        {"softcap": 1.5, "scale": 0.4},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention(backend, attributes, is_packed):
    f = File()
    sizes = [128] if is_packed else [64, 32, 32]
    qkv = [f.given(f.normal(2, 6, size)) for size in sizes] + [None] * (3 - len(sizes))
    past = [f.given(f.normal(2, 2, 0, 16)) for _ in range(2)]
    operands = *qkv, *past, f.given(np.int32([5, 4])), f.given(np.array(6, np.int32))
    tables = angles(8) if "do_rotary" in attributes else ()
    attributes = {"num_heads": 4, "kv_num_heads": 2, **attributes}
    f.check(backend, *f.op(".GroupQueryAttention", *operands, *tables, outputs=(1, 1, 1), **attributes))


def test_group_query_attention_with_positions_and_a_bias(backend):
    f = File()
    qkv = [f.given(f.normal(2, 6, size)) for size in (64, 32, 32)]
    positions = f.given(np.int64([[2, 3, 4, 5, 6, 7], [1, 1, 0, 1, 2, 3]]))
    operands = *qkv, None, None, f.given(np.int32([5, 5])), np.int32(6), *angles(8), positions
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": (1, 1, 1)}
    f.check(backend, *f.op(".GroupQueryAttention", *operands, f.given(f.normal(2, 1, 6, 6)), **attributes))


def encoder(form):
    """As the optimiser writes BERT: with the counts from the embedding, the mask itself, or separate projections."""
    f = File()
    ids, mask = f.int32(f.ids()), f.int32(f.mask())
    operands = ids, None, f.weight(VOCABULARY, WIDTH), f.weight(20, WIDTH), None, *f.weight(2, WIDTH), mask
    x, counts = f.op(".EmbedLayerNormalization", *operands, outputs=(1, 1))
    for _ in range(LAYERS):
        if form == "separate":
            qkv = [f.op("MatMul", x, f.weight(WIDTH, WIDTH)) for _ in range(3)]
            y = f.op(".MultiHeadAttention", *qkv, f.weight(3 * WIDTH), mask, num_heads=HEADS)
        else:
            operands = x, f.weight(WIDTH, 3 * WIDTH), f.weight(3 * WIDTH), counts if form == "counts" else mask
            y = f.op(".Attention", *operands, num_heads=HEADS)
        x = f.op(".SkipLayerNormalization", x, f.op("MatMul", y, f.weight(WIDTH, WIDTH)), *f.weight(3, WIDTH))
        y = f.op(".BiasGelu", f.op("MatMul", x, f.weight(WIDTH, 48)), f.weight(48))
        x = f.op(".SkipLayerNormalization", f.op("MatMul", y, f.weight(48, WIDTH)), x, *f.weight(3, WIDTH))
    return f, x


@pytest.mark.parametrize("form", ["counts", "mask", "separate"])
def test_encoders_lose_their_padding(backend, form):
    f, x = encoder(form)
    counts = check_encoder(f.finish(x), backend, LAYERS).operator_counts()
    assert (counts["linear"], counts["norm"], counts["embedding_norm"]) == (4 * LAYERS, 2 * LAYERS, 1)
    assert "activation" not in counts


def test_pooling_by_a_mask_that_attention_only_counts(backend):
    f, x = encoder("counts")
    weights = f.op("Cast", f.op("Unsqueeze", "attention_mask", [2]), to=1)
    data = f.finish(f.op("ReduceSum", f.op("Mul", x, weights), [1]))
    model = serrate.Model.load(data, backend.device)
    assert f"remove_padding: attention {LAYERS}," in model.report()
    for mask in [*MASKS, 2 * MASKS[0][:, ::-1] + MASKS[0]]:
        inputs = tokens_for(mask, model.inputs)
        np.testing.assert_allclose(*model.run(inputs).values(), *session_of(data).run(None, inputs), atol=1e-3)


def decoder(window=-1):
    """As the builder writes Qwen3, with a norm of each head and a cache."""
    f = File()
    x, mask = f.op("Gather", f.weight(VOCABULARY, WIDTH), f.ids()), f.mask("total_length")
    last = f.int32(f.op("Sub", f.op("ReduceSum", mask, [1], keepdims=0), [1]))
    total = f.int32(f.op("Gather", f.op("Shape", mask), 1))
    y, presents = f.op("SimplifiedLayerNormalization", x, f.normal(WIDTH), epsilon=1e-6), []

    def project(width, normalizes=True):
        rows = f.op("MatMul", y, f.weight(WIDTH, width))
        if not normalizes:
            return rows
        heads = f.op("SimplifiedLayerNormalization", f.op("Reshape", rows, [0, -1, 16]), f.normal(16), epsilon=1e-6)
        return f.op("Reshape", heads, [0, -1, width])

    for layer in range(LAYERS):
        past = [f.input(f"past.{layer}.{side}", np.float32, "batch", 2, "past_length", "size") for side in "kv"]
        operands = project(64), project(32), project(32, False), *past, last, total, *angles(8)
        attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": window}
        y, *present = f.op(".GroupQueryAttention", *operands, outputs=(1, 1, 1), **attributes)
        presents += present
        operands = x, f.op("MatMul", y, f.weight(64, WIDTH)), f.normal(WIDTH)
        y, x = f.op(".SkipSimplifiedLayerNormalization", *operands, outputs=(1, 0, 0, 1), epsilon=1e-6)
    return f.finish(y, *presents)


def pasts(mask, length=0):
    empty = np.zeros((len(mask), 2, length, 16), np.float32)
    return {f"past.{layer}.{side}": empty for layer in range(LAYERS) for side in "kv"}


def test_decoders_lose_their_padding(backend):
    check_encoder(decoder(), backend, LAYERS, others=pasts)


def test_decoders_with_a_window_lose_their_padding(backend):
    """Beyond the count of tokens a window may hold no key, and the result has no meaning."""
    check_encoder(decoder(window=2), backend, LAYERS, [RIGHT], others=pasts, compared=np.copy)


def test_a_past_must_be_empty(backend):
    model = load_packed(decoder(), backend, LAYERS)
    with pytest.raises(serrate.Error, match=r"past.0.k.*the model takes float32\[batch, 2, 0, size\]"):
        model.run(tokens_for(RIGHT, model.inputs, **pasts(RIGHT, 2)))


@pytest.mark.parametrize(
    ("operator", "extra", "attributes", "cause"),
    [
        ("Attention", [], {"do_rotary": 1}, "do_rotary is 1"),
        ("Attention", [], {"past_present_share_buffer": 1}, "past_present_share_buffer is 1"),
        ("Attention", [np.ones((1, 1, 4, 4), np.int32)], {}, "a mask of rank 4"),
        ("Attention", [None, np.ones((2, 1, 2, 3, 8), np.float32)], {}, "only an empty one"),
        ("Attention", [], {"novel": 1}, "the attribute 'novel'"),
        ("MultiHeadAttention", [None] * 6 + [np.int32([0])], {}, "the input cache_indirection"),
        ("GroupQueryAttention", [None] * 4 + [np.float32([1, 1])], {}, "the input head_sink"),
        ("GroupQueryAttention", [], {"smooth_softmax": 1}, "smooth_softmax"),
        ("GroupQueryAttention", [], {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(operator, extra, attributes, cause):
    f = File()
    x = f.given(f.normal(1, 4, 16))
    operands = {
        "Attention": [x, f.weight(16, 48), f.weight(48)],
        "MultiHeadAttention": [x, x, x],
        "GroupQueryAttention": [x, x, x, None, None, np.int32([3]), np.int32(4)],
    }[operator]
    with pytest.raises(serrate.UnsupportedError, match=cause):
        serrate.Model.load(f.finish(f.op(f".{operator}", *operands, *extra, num_heads=2, **attributes)))


def test_the_public_minilm_after_the_optimiser(backend, tmp_path):
    source = pytest.importorskip("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    path = str(tmp_path / "optimized.onnx")
    optimized = optimizer.optimize_model(source, "bert", 12, 384, opt_level=0)
    assert optimized.get_fused_operator_statistics()["Attention"] == 6
    optimized.save_model_to_file(path)
    counts = check_encoder(path, backend, 6).operator_counts()
    assert (counts["linear"], counts["norm"], counts["embedding_norm"]) == (24, 12, 1)
