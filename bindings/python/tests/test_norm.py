import ml_dtypes
import numpy as np
import pytest
import serrate

TOLERANCES = {np.float64: 1e-12, np.float32: 2e-5, np.float16: 2e-3, ml_dtypes.bfloat16: 2e-2}


def normals(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def normalized(x, axes=-1, epsilon=1e-5, centred=True):
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if centred else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def assert_close(found, wanted, dtype=np.float32):
    np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_both_norms_follow_their_formulas(backend, dtype):
    x, residual = normals(3, 5, 101, dtype=dtype), normals(3, 5, 101, dtype=dtype, seed=1)
    scale, bias = normals(2, 101, dtype=dtype)
    total = x.astype(np.float64) + residual.astype(np.float64)
    out = backend.run(serrate.layer_norm, x, scale, bias, residual=residual)
    assert out.dtype == dtype
    assert_close(out, normalized(total) * scale.astype(np.float64) + bias.astype(np.float64), dtype)
    out, found_sum = backend.run(serrate.rms_norm, x, scale, residual=residual, return_sum=True)
    assert_close(out, normalized(total, epsilon=1e-6, centred=False) * scale.astype(np.float64), dtype)
    assert_close(found_sum, total, dtype)


def test_results_are_of_the_first_arguments_kind(place):
    x = normals(4, 24)
    assert_close(place.run(serrate.layer_norm, x), normalized(x))
    np.testing.assert_array_equal(place.run(serrate.round, x), np.round(x))


@pytest.mark.parametrize(("axis", "axes"), [(0, (0, 1, 2)), (1, (1, 2)), (-2, (1, 2)), (2, 2)])
def test_begin_norm_axis_and_the_statistics(backend, axis, axes):
    x = normals(3, 4, 5)
    out, mean, variance = backend.run(serrate.layer_norm, x, begin_norm_axis=axis, epsilon=0, return_statistics=True)
    assert_close(out, normalized(x, axes, epsilon=0))
    assert mean.shape == variance.shape == x.mean(axes).shape
    assert_close(mean, x.mean(axes))
    assert_close(variance, x.var(axes))


def test_lists_beside_float64_keep_their_precision():
    assert serrate.layer_norm([[1.0, 3.0]], [0.0, 0.0], [0.1, 0.2]).tolist() == [[0.1, 0.2]]
    assert serrate.layer_norm(np.float32([[1, 3]]), [0.0, 0.0], [0.5, 2.0]).tolist() == [[0.5, 2]]


def test_layouts_that_the_library_refuses_are_copied():
    x, scale = normals(6, 5, 8), normals(12)[::2]
    assert_close(serrate.layer_norm(x.T, scale), normalized(x.T) * scale)
    assert_close(serrate.layer_norm(x[..., :3], begin_norm_axis=1), normalized(x[..., :3], (1, 2)))
    np.testing.assert_array_equal(serrate.round(x.T[::-1]), np.round(x.T[::-1]))


def test_the_result_and_the_sum_may_replace_their_inputs(backend):
    x, residual = normals(2, 7, 40)
    held_x, held_residual = backend.put(x.copy()), backend.put(residual.copy())
    assert serrate.layer_norm(held_x, residual=held_residual, out=held_x, sum_out=held_residual) is held_x
    assert_close(backend.get(held_x), normalized(x + residual))
    np.testing.assert_array_equal(backend.get(held_residual), x + residual)


def test_int8_output_has_a_scale_for_each_row(backend):
    x = normals(2, 3, 50)
    values, scales = backend.run(serrate.layer_norm, x, quantize=True)
    assert values.dtype == np.int8
    assert_close(scales, np.abs(normalized(x)).max(-1) / 127)
    assert np.abs(values - normalized(x) / scales[..., None]).max() < 0.501


def test_dropout_depends_on_its_seed_and_offset_alone(backend):
    ones = np.ones((50, 80), np.float32)

    def mask(run, *key, **options):
        return run(serrate.layer_norm, ones, dropout=serrate.Dropout(0.75, *key, **options), return_sum=True)[1]

    first = mask(backend.run, 2**64 - 1)
    assert set(first.flat) == {0, 4}
    assert first.mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(first, mask(lambda function, *given, **named: function(*given, **named), -1))
    np.testing.assert_array_equal(first, mask(backend.run, 4, 1, state=backend.put(np.array([-5, -1]))))
    assert (first != mask(backend.run, -1, 1)).any()
    np.testing.assert_array_equal(mask(backend.run, 0, mode="downscale_in_infer", training=False), ones / 4)


@pytest.mark.parametrize(
    ("forward", "backward"),
    [(serrate.layer_norm, serrate.layer_norm_backward), (serrate.rms_norm, serrate.rms_norm_backward)],
)
def test_gradients_match_finite_differences(backend, forward, backward):
    shapes = {"x": (4, 3, 5), "scale": (3, 5), "bias": (15,), "residual": (4, 3, 5), "x_bias": (3, 5)}
    arrays = {name: normals(*shape, dtype=np.float64, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    grad_out, grad_sum = normals(2, 4, 3, 5, dtype=np.float64)
    options = {"begin_norm_axis": 1, "dropout": serrate.Dropout(0.3, 1)}

    def loss(**changed):
        out, total = forward(**arrays | changed, **options, return_sum=True)
        return (out * grad_out + total * grad_sum).sum()

    _, *saved = backend.run(forward, **arrays, **options, return_sum=True, return_statistics=True)
    parameters = {name: arrays[name] for name in ("scale", "bias", "x_bias")}
    gradients = backend.run(backward, grad_out, *saved, **parameters, **options, grad_sum=grad_sum)
    for (name, array), gradient in zip(arrays.items(), gradients, strict=True):
        step = 1e-6 * normals(*array.shape, dtype=np.float64, seed=9)
        change = (loss(**{name: array + step}) - loss(**{name: array - step})) / 2
        assert (gradient * step).sum() == pytest.approx(change, rel=1e-6), name


def test_only_given_parameters_get_gradients_each_of_its_own_type():
    x = normals(4, 8, dtype=np.float16)
    _, mean, variance = serrate.layer_norm(x, return_statistics=True)
    gradients = serrate.layer_norm_backward(np.ones_like(x), x, mean, variance, bias=np.zeros(8, np.float32))
    assert gradients.scale is gradients.x_bias is None
    assert gradients.residual is gradients.x
    np.testing.assert_array_equal(gradients.bias, np.full(8, 4, np.float32), strict=True)


def test_embeddings_are_summed_and_normalised(backend):
    words, positions = normals(9, 24), normals(3, 24)
    ids, places = np.array([[8, 0, 3], [1, 1, 5]]), np.arange(3, dtype=np.int32)
    tables = [backend.put(words), backend.put(positions)]
    out = backend.run(serrate.embedding_norm, [backend.put(ids), backend.put(places)], tables, epsilon=1e-12)
    assert_close(out, normalized(words[ids] + positions, epsilon=1e-12))
    with pytest.raises(serrate.FaultError, match="ids_1 is 3 for row 2"):
        backend.run(serrate.embedding_norm, [backend.put(ids), backend.put(places + 1)], tables)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_round_has_both_rules_for_ties(backend, dtype):
    x = np.array([-2.5, -0.5, 0.5, 1.5, 6.5], dtype)
    assert backend.run(serrate.round, x).tolist() == [-3, -1, 1, 2, 7]
    assert backend.run(serrate.round, x, ties="even").tolist() == [-2, 0, 0, 2, 6]
    assert backend.run(serrate.round, x, 10**30).tolist() == x.tolist()


@pytest.mark.parametrize("decimals", [-2, -1, 1, 5, 13])
def test_round_to_even_agrees_with_numpy_in_place(backend, decimals):
    x = 1000 * normals(999, dtype=np.float64)
    held = backend.put(x.copy())
    serrate.round(held, decimals, ties="even", out=held)
    np.testing.assert_allclose(backend.get(held), np.round(x, decimals), rtol=3e-16 if decimals > 9 else 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: serrate.layer_norm(x, begin_norm_axis=2), "begin_norm_axis is 2"),
        (lambda x: serrate.layer_norm(x, begin_norm_axis=0.5), "it must be an integer"),
        (lambda x: serrate.layer_norm(x, x), r"scale has shape \[2, 3\]"),
        (lambda x: serrate.rms_norm(x, dropout=0.1), "serrate.Dropout"),
        (lambda x: serrate.rms_norm(x, dropout=serrate.Dropout(2, 0)), "dropout_rate is 2"),
        (lambda x: serrate.embedding_norm([[0]], [x, x]), "ids has 1 arrays and tables has 2"),
        (lambda x: serrate.embedding_norm([[0, 1], [0, 1, 1]], [x, x]), "ids_1 has shape"),
        (lambda x: serrate.embedding_norm(x, x), "must be lists"),
        (lambda x: serrate.round(x, ties="up"), "'away' or 'even'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        call(normals(2, 3))
