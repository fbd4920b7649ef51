"""Quantised files run to the letter without the passes, and with them are fused, unpadded and no less accurate."""

from pathlib import Path

import numpy as np
import pytest
import serrate
from runtime_files import HEADS, MASKS, VOCABULARY, WIDTH, File, load_packed, session_of, tokens_for

pytestmark = pytest.mark.frameworks

LAYERS = 2


def first_output(model, inputs):
    return next(iter(model.run(inputs).values()))


def distance(found, wanted):
    return np.sqrt(np.mean(np.square(found - wanted)))


def quantize_rows(x):
    scale = np.abs(x).max(-1, keepdims=True) / np.float32(127)
    return np.rint(x / scale) * scale


def dynamic_product(f, form, x, weight, scale, zero_point, bias):
    if form == "DynamicQuantizeMatMul":
        return f.op(".DynamicQuantizeMatMul", x, weight, scale, zero_point, bias)
    values, x_scale, x_zero = f.op("DynamicQuantizeLinear", x, outputs=(1, 1, 1))
    if form == "MatMulIntegerToFloat":
        return f.op(".MatMulIntegerToFloat", values, weight, x_scale, scale, x_zero, zero_point, bias)
    sums = f.op("Cast", f.op("MatMulInteger", values, weight, x_zero, zero_point), to=1)
    return f.op("Add", bias, f.op("Mul", sums, f.op("Mul", x_scale, scale)))


@pytest.mark.parametrize("form", ["MatMulInteger", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"])
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 128), (np.uint8, 100), (np.int8, -5)])
def test_dynamic_products(backend, form, by_column, dtype, zero):
    """Weights keep to 7 bits, beyond which ONNX Runtime's sums saturate on some processors."""
    f = File()
    x, bias, shape = f.normal(2, 5, 40), f.normal(12), (12,) if by_column else ()
    steps, scale = f.random.integers(-64, 64, (40, 12)), f.random.uniform(0.001, 0.01, shape).astype(np.float32)
    operands = (steps + zero).astype(dtype), scale, np.full(shape, zero, dtype), bias
    data = f.finish(dynamic_product(f, form, f.given(x), *operands))
    for options in ({"optimize": False}, {"disabled_passes": ["linear_fuse"]}):
        literal = first_output(serrate.Model.load(data, backend.device, **options), f.inputs)
        np.testing.assert_allclose(literal, *session_of(data).run(None, f.inputs), atol=1e-5)
    model = serrate.Model.load(data, backend.device)
    assert model.operator_counts() == {"linear": 1}
    rows = quantize_rows(x) if zero in (0, 128) else x
    np.testing.assert_allclose(first_output(model, f.inputs), rows @ (steps * scale) + bias, atol=1e-5)


@pytest.mark.parametrize("miss", ["fixed scale", "other scale", "other zero point", "scale by row", "varying weight"])
def test_other_integer_products_keep_their_letter(backend, miss):
    f = File()
    x, weight = f.given(f.normal(6, 40)), f.random.integers(-64, 64, (40, 6), np.int8)
    values, scale, zero = f.op("DynamicQuantizeLinear", x, outputs=(1, 1, 1))
    _, other_scale, other_zero = f.op("DynamicQuantizeLinear", f.given(f.normal(4)), outputs=(1, 1, 1))
    if miss == "fixed scale":
        values, scale = f.op("QuantizeLinear", x, np.float32(0.004), zero), np.float32(0.004)
    weight = f.given(weight) if miss == "varying weight" else weight
    sums = f.op("MatMulInteger", values, weight, other_zero if miss == "other zero point" else zero)
    scales = f.weight(6, 1) if miss == "scale by row" else f.weight(6)
    factor = f.op("Mul", other_scale if miss == "other scale" else scale, scales)
    report = f.check(backend, f.op("Mul", f.op("Cast", sums, to=1), factor)).report()
    assert "linear_fuse: integer_matmul 1" in report


def test_integer_sums_beyond_float32_are_exact(backend):
    f = File()
    a, b = f.random.integers(200, 256, (2, 3, 3001), np.uint8), f.random.integers(200, 256, (3001, 4), np.uint8)
    data = f.finish(f.op("MatMulInteger", f.given(a), b))
    found = first_output(serrate.Model.load(data, backend.device), f.inputs)
    np.testing.assert_array_equal(found, a.astype(np.int32) @ b, strict=True)


@pytest.mark.parametrize("width", [8, 7])
def test_blocks_need_not_divide_an_axis(backend, width):
    f = File()
    scale, zero = np.abs(f.weight(3, 2)) + 0.01, f.random.integers(-9, 9, (3, 2), np.int8)
    values = f.op("QuantizeLinear", f.given(f.normal(3, width)), scale, zero, block_size=4)
    f.check(backend, values, f.op("DequantizeLinear", values, scale, zero, block_size=4))


def test_rounding_outside_attention_stays(backend):
    """Even around a softmax, unless its weights multiply values that vary."""
    f = File()

    def rounded(x):
        parameters = np.float32(0.1), np.uint8(120)
        return f.op("DequantizeLinear", f.op("QuantizeLinear", x, *parameters), *parameters)

    weights = rounded(f.op("Softmax", rounded(f.given(f.normal(2, 5, 8)))))
    f.check(backend, f.op("MatMul", weights, f.weight(8, 4)))


@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize(("bits", "depth"), [(4, 96), (4, 70), (8, 96), (2, 96)])
def test_matmul_n_bits(backend, bits, depth, zeros):
    if zeros == "floats" and bits != 4:
        zeros = "packed"  # ONNX Runtime takes floats only with 4 bits.
    f = File()
    weights, scales = f.random.integers(256, size=(6, 3, 4 * bits), dtype=np.uint8), f.weight(6, 3) / 2**bits
    zero_points = {
        "packed": f.random.integers(256, size=(6, (3 * bits + 7) // 8), dtype=np.uint8),
        "floats": f.normal(6, 3) + 8,
    }.get(zeros)
    operands = f.given(f.normal(2, 5, depth)), weights, scales, zero_points, None, f.weight(6)
    model = f.check(backend, f.op(".MatMulNBits", *operands, K=depth, N=6, bits=bits, block_size=32))
    assert model.operator_counts() == {"linear": 1}


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(backend, bits, has_zeros):
    f = File()
    table, zeros = (f.random.integers(256, size=(9, size), dtype=np.uint8) for size in (8 * bits, bits // 2))
    operands = table, f.given(f.random.integers(9, size=(2, 5))), f.weight(9, 4), *[zeros] * has_zeros
    f.check(backend, f.op(".GatherBlockQuantized", *operands, bits=bits, block_size=16))


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"bits": 3}, serrate.UnsupportedError, "bits is 3"),
        ({"N": 7}, serrate.Error, "it must have 112 elements"),
        ({"block_size": 0}, serrate.Error, "block_size is 0"),
    ],
)
def test_bad_blocks_are_refused(changes, error, cause):
    f = File()
    operands = f.given(f.normal(2, 32)), np.zeros((6, 1, 16), np.uint8), f.weight(6)
    data = f.finish(f.op(".MatMulNBits", *operands, **{"K": 32, "N": 6, "bits": 4, "block_size": 32} | changes))
    with pytest.raises(error, match=cause):
        serrate.Model.load(data)


def plain_encoder(f, x, mask):
    hidden = f.op("Sub", np.float32(1), f.op("Cast", f.op("Unsqueeze", mask, [1, 2]), to=1))
    bias = f.op("Mul", hidden, np.float32(-10000))
    x = f.op("Gather", f.normal(VOCABULARY, WIDTH), x)

    def linear(rows):
        return f.op("Add", f.op("MatMul", rows, f.weight(WIDTH, WIDTH)), f.weight(WIDTH))

    def heads(*order):
        return f.op("Transpose", f.op("Reshape", linear(x), [0, 0, HEADS, -1]), perm=order)

    for _ in range(LAYERS):
        scores = f.op("Div", f.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), np.float32(4))
        mixed = f.op("MatMul", f.op("Softmax", f.op("Add", scores, bias)), heads(0, 2, 1, 3))
        y = linear(f.op("Reshape", f.op("Transpose", mixed, perm=(0, 2, 1, 3)), [0, 0, WIDTH]))
        x = f.op("LayerNormalization", f.op("Add", x, y), 1 + f.weight(WIDTH), f.weight(WIDTH))
    return x


def fused_encoder(f, ids, mask):
    mask = f.int32(mask)
    operands = (
        f.int32(ids),
        f.int32(f.op("Mul", ids, 0)),
        f.normal(VOCABULARY, WIDTH),
        f.weight(40, WIDTH),
        f.weight(2, WIDTH),
    )
    x, _ = f.op(".EmbedLayerNormalization", *operands, *f.normal(2, WIDTH), mask, outputs=(1, 1))
    for _ in range(LAYERS):
        y = f.op(".Attention", x, f.weight(WIDTH, 3 * WIDTH) / 2, f.weight(3 * WIDTH), mask, num_heads=HEADS)
        x = f.op(".SkipLayerNormalization", x, f.op("MatMul", y, f.weight(WIDTH, WIDTH)), *f.normal(2, WIDTH))
    return x


def write_encoder(path, layers):
    import onnx

    f = File()
    output = layers(f, f.ids(), f.mask())
    f.graph.output.append(onnx.helper.make_tensor_value_info(output, 1, ("batch", "length", WIDTH)))
    onnx.save(f.model, path)


def assert_no_further(exact, quantized, model, batches, factor=1):
    """From the float model than `factor` times what ONNX Runtime is, over the real tokens."""
    exact, quantized = session_of(exact), session_of(quantized)
    for inputs in batches:
        real = inputs["attention_mask"] == 1
        wanted, found = exact.run(None, inputs)[0][real], first_output(model, inputs)
        assert 0 < distance(found[real], wanted) <= factor * distance(quantized.run(None, inputs)[0][real], wanted)
        assert not found[~real].any()


def long_batches(names):
    return [tokens_for(np.repeat(np.tile(mask, (4, 1)), 4, axis=1), names) for mask in MASKS]


@pytest.mark.parametrize(
    ("layers", "weight_type", "options"),
    [
        (plain_encoder, "QInt8", {}),
        (plain_encoder, "QUInt8", {}),
        (plain_encoder, "QUInt8", {"MatMulConstBOnly": False}),
        (fused_encoder, "QInt8", {"DefaultTensorType": 1}),
    ],
)
def test_dynamically_quantised_encoders(backend, tmp_path, layers, weight_type, options):
    tool = pytest.importorskip("onnxruntime.quantization")
    exact, quantized = tmp_path / "exact.onnx", tmp_path / "quantized.onnx"
    write_encoder(exact, layers)
    kind = getattr(tool.QuantType, weight_type)
    tool.quantize_dynamic(
        exact, quantized, per_channel=True, reduce_range=True, weight_type=kind, extra_options=options
    )
    model = load_packed(quantized, backend, LAYERS)
    assert "matmul" not in model.operator_counts()
    batches = long_batches(model.inputs)
    # Random tokens all have the same range, so a scale for each gains nothing.
    assert_no_further(exact, quantized, model, batches, factor=1.1)
    inputs = batches[0]
    literal = first_output(serrate.Model.load(quantized, backend.device, optimize=False), inputs)
    # Where a last digit turns a rounding, that sequence differs by a step.
    assert np.median(np.abs(literal - session_of(quantized).run(None, inputs)[0])) < 1e-4


@pytest.mark.parametrize("operators", [["MatMul"], None])
@pytest.mark.parametrize("activation_type", ["QInt8", "QUInt8"])
def test_statically_quantised_encoders(backend, tmp_path, activation_type, operators):
    tool = pytest.importorskip("onnxruntime.quantization")
    exact, quantized = tmp_path / "exact.onnx", tmp_path / "quantized.onnx"
    write_encoder(exact, plain_encoder)
    batches = long_batches(["input_ids", "attention_mask"])

    class Calibration(tool.CalibrationDataReader):
        rest = iter(batches)

        def get_next(self):
            return next(self.rest, None)

    kind = getattr(tool.QuantType, activation_type)
    tool.quantize_static(exact, quantized, Calibration(), op_types_to_quantize=operators, activation_type=kind)
    assert_no_further(exact, quantized, load_packed(quantized, backend, LAYERS), batches)


def test_the_public_quantised_minilm(backend):
    download = pytest.importorskip("huggingface_hub").hf_hub_download
    names = "onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json"
    exact, quantized, vocabulary = (download("Xenova/all-MiniLM-L6-v2", name) for name in names)
    model = load_packed(quantized, backend, 6)
    counts = model.operator_counts()
    assert "quantized_linear 36" in model.report()
    assert (counts["linear"], model.dump().count("= constant: int8["), counts["unpack"]) == (24, 24, 1)
    assert not {"matmul", "reduce_max", "activation"} & counts.keys()

    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(vocabulary)
    texts = [line for line in (Path(__file__).parents[2] / "README.md").read_text().splitlines() if len(line) > 40][:6]
    batches = []
    for side, chosen in (("right", texts), ("left", texts), ("right", texts[:1])):
        tokenizer.enable_padding(direction=side)
        encoded = tokenizer.encode_batch(chosen)
        ids, mask = np.int64([each.ids for each in encoded]), np.int64([each.attention_mask for each in encoded])
        batches.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    assert_no_further(exact, quantized, model, batches)
    assert_no_further(exact, quantized, load_packed(quantized, backend, 6, dtype="float16"), batches[2:])

    # Neither the rest of its batch nor padding changes a text's result, but for roundings that a last digit turns.
    alone = first_output(model, batches[2])
    for other in (model, serrate.Model.load(quantized, backend.device)):
        assert distance(first_output(other, batches[0])[:1, : alone.shape[1]], alone) < 0.025
