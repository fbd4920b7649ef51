"""Dense products and INT8 conversions."""

import math

import ml_dtypes
import numpy as np
import pytest
import serrate
from places import FLOAT_TYPES

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def normals(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def int8s(seed, *shape):
    return np.random.default_rng(seed).integers(-128, 128, shape, np.int8)


def wide(array):
    return array.astype(np.float64)


def assert_close(found, wanted, dtype):
    assert found.dtype == dtype
    np.testing.assert_allclose(wide(found), wanted, atol=4 * float(ml_dtypes.finfo(dtype).eps) * np.abs(wanted).max())


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_linear(backend, dtype, activation):
    x, weight, bias = normals(1, 3, 7, 16, dtype=dtype), normals(2, 24, 16, dtype=dtype), normals(3, 24, dtype=dtype)
    found = backend.run(serrate.linear, x, weight, bias, activation=activation)
    assert_close(found, ACTIVATIONS[activation](wide(x) @ wide(weight).T + wide(bias)), dtype)


def test_every_framework_gets_its_own_kind_back(place):
    x, weight = normals(1, 5, 32), normals(2, 8, 32)
    assert_close(place.run(serrate.linear, x, weight), wide(x) @ wide(weight).T, np.float32)
    a, b = int8s(3, 5, 19), int8s(4, 19, 7)
    np.testing.assert_array_equal(place.run(serrate.matmul_int8, a, b), wide(a) @ wide(b))
    values, scale = place.run(serrate.quantize, x)
    np.testing.assert_allclose(place.run(serrate.dequantize, values, scale), x, atol=scale.max() / 2)


def test_views_and_out():
    a, weight = int8s(1, 6, 40)[::-1, ::2], int8s(2, 9, 20)
    out = np.zeros((6, 12), np.int32)
    assert serrate.matmul_int8(a, weight.T, out=out[:, :9]).base is out
    np.testing.assert_array_equal(out, np.pad(wide(a) @ wide(weight).T, [(0, 0), (0, 3)]))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_a_quantised_layer(backend, dtype):
    x, weight, bias = normals(1, 2, 9, 48), normals(2, 20, 48), normals(3, 20, dtype=dtype)
    x[0, 4] = 0
    (x8, x_scale), (w8, w_scale) = backend.run(serrate.quantize, x), backend.run(serrate.quantize, weight)
    np.testing.assert_array_equal(w_scale, np.abs(weight).max(1) / np.float32(127))
    np.testing.assert_array_equal(w8, np.rint(weight / w_scale[:, None]))
    wanted = wide(x8) @ wide(w8).T * x_scale[..., None] * w_scale
    found = backend.run(serrate.quantized_linear, x8, x_scale, w8, w_scale, bias, activation="relu")
    assert_close(found, np.maximum(wanted + wide(bias), 0), dtype)
    np.testing.assert_array_equal(found[0, 4], np.maximum(bias, 0))
    sums = backend.run(serrate.matmul_int8, x8, w8.T)
    assert_close(backend.run(serrate.dequantize, sums, x_scale, w_scale, dtype=dtype), wanted, dtype)


@pytest.mark.parametrize("number", [float, np.float32, np.float16])
def test_a_scale_may_be_a_number(number):
    values, scale = serrate.quantize(np.float32([[0.25, 0.75, -100]]), number(0.5))
    assert (values.tolist(), scale) == ([[0, 2, -127]], 0.5)
    assert serrate.dequantize(values, scale).tolist() == [[0, 1, -63.5]]
    assert serrate.quantized_linear(values, scale, np.int8([[1, 1, 0]]), 3, dtype="float16").tolist() == [[3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, q: serrate.linear(x, x, activation="tanh"), "activation is 'tanh'; it must be 'relu' or"),
        (lambda x, q: serrate.linear(x, x.T), r"weight has shape \[3, 2\], read as \[out, in\]"),
        (lambda x, q: serrate.linear(x, x[0]), r"weight has shape \[3\]; it must be \[out, in\]"),
        (lambda x, q: serrate.matmul_int8(x, q.T), "a is float32; it must be int8"),
        (lambda x, q: serrate.matmul_int8(q.view(np.uint8), q.T), "zero point"),
        (lambda x, q: serrate.dequantize(q, 1.0, dtype="half"), "dtype cannot be used"),
        (lambda x, q: serrate.dequantize(q, 1.0, dtype="float16", out=x), "dtype differs from the type of out"),
        (lambda x, q: serrate.quantized_linear(q, None, q, 1.0), "x_scale is absent"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(serrate.Error, match=message):
        call(normals(1, 2, 3), int8s(2, 2, 3))


def test_a_choice_is_tuned_saved_and_used(gpu, tmp_path):
    result = serrate.tune(20, 64, 48, budget=0.05)
    assert 0 < result.tuned_microseconds <= result.untuned_microseconds
    serrate.save_tuning(tmp_path / "tuning.txt")
    assert f"m=32 k=64 n=48 -> {result.choice} " in (tmp_path / "tuning.txt").read_text()
    a, weight = int8s(1, 30, 64), int8s(2, 48, 64)
    np.testing.assert_array_equal(gpu.run(serrate.matmul_int8, a, weight.T), wide(a) @ wide(weight).T)


def test_tuning_errors(tmp_path):
    with pytest.raises(serrate.UnsupportedError, match="nothing to tune"):
        serrate.tune(1, 2, 3, dtype=np.float16, bias_dtype="float32", activation="gelu", device="cpu")
    with pytest.raises(serrate.InvalidArgumentError, match=r"m=1\.5 cannot be used"):
        serrate.tune(1.5, 2, 3, device="cpu")
    path = tmp_path / "tuning.txt"
    serrate.save_tuning(path, "cpu")
    serrate.load_tuning(path, "cpu")
    path.write_text(path.read_text() + "nonsense\n")
    with pytest.raises(serrate.FileError, match=r"tuning\.txt, line 2"):
        serrate.load_tuning(path, "cpu")


FLOAT8 = ml_dtypes.float8_e4m3fn


@pytest.mark.parametrize("width", [1, 13, 64, 768, 5000])
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_quantising_to_fp8_gives_the_bits_of_the_rule(backend, dtype, width):
    x = (normals(1, 37, width) * np.exp(normals(2, 37, width))).astype(dtype)
    x[5] = 0
    values, scale = backend.run(serrate.quantize, x, dtype="float8_e4m3fn")
    largest = np.abs(x.astype(np.float32)).max(1)
    np.testing.assert_array_equal(scale, np.where(largest == 0, np.float32(1), largest / np.float32(448)))
    wanted = np.clip(x.astype(np.float32) / scale[:, None], -448, 448).astype(FLOAT8)
    np.testing.assert_array_equal(values.view(np.uint8), wanted.view(np.uint8))
    restored = backend.run(serrate.dequantize, values, scale)
    np.testing.assert_array_equal(restored, wanted.astype(np.float32) * scale[:, None])


def test_a_fixed_fp8_scale_clamps_and_keeps_nan(backend):
    x = np.array([[17, 19, 2**-10, 3 * 2**-10, 500, -np.inf, np.nan, -1]], np.float32)
    values, _ = backend.run(serrate.quantize, x, np.ones(1, np.float32), dtype=FLOAT8)
    np.testing.assert_array_equal(wide(values), [[16, 20, 0, 2**-8, 448, -448, np.nan, -1]])


@pytest.mark.parametrize("shape", [(1, 64, 8), (9, 1040, 100), (33, 37, 5), (300, 784, 331), (130, 16384, 128)])
@pytest.mark.parametrize("activation", [None, "gelu"])
def test_fp8_products(backend, shape, activation):
    m, k, n = shape
    # Terms of one sign, whose long sum would drift if it stayed on the tensor cores.
    x, x_scale = serrate.quantize(np.abs(normals(1, m, k)), dtype=FLOAT8)
    weight, weight_scale = serrate.quantize(np.abs(normals(2, n, k)) / k, dtype=FLOAT8)
    bias = normals(3, n)
    found = backend.run(
        serrate.quantized_linear, x, x_scale, weight, weight_scale, bias, activation=activation, dtype="float32"
    )
    wanted = ACTIVATIONS[activation]((wide(x) @ wide(weight).T) * x_scale[:, None] * weight_scale + bias)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 if backend.device == "cpu" else 2**-10)


def test_operands_of_two_kinds_of_eight_bits_are_refused():
    x = normals(1, 4, 16)
    with pytest.raises(serrate.InvalidArgumentError, match="weight"):
        serrate.quantized_linear(*serrate.quantize(x, dtype=FLOAT8), *serrate.quantize(x))
    with pytest.raises(serrate.InvalidArgumentError, match="float16"):
        serrate.quantize(x, dtype="float16")


def test_tuning_fp8(gpu, tmp_path):
    tuned = serrate.tune(200, 512, 256, dtype="float8_e4m3fn", budget=0.1)
    assert 0 < tuned.tuned_microseconds <= tuned.untuned_microseconds
    serrate.save_tuning(tmp_path / "file")
    assert "type=float8_e4m3" in (tmp_path / "file").read_text()
    serrate.load_tuning(tmp_path / "file")
    x, weight = (serrate.quantize(normals(rows, rows, 512), dtype=FLOAT8) for rows in (200, 256))
    wanted = wide(serrate.dequantize(*x)) @ wide(serrate.dequantize(*weight)).T
    assert_close(gpu.run(serrate.quantized_linear, *x, *weight, dtype="bfloat16"), wanted, ml_dtypes.bfloat16)
