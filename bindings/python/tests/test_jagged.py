"""The jagged functions against NumPy. The C suite covers sizes and accuracy; this covers what the layer adds."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
import serrate
from numpy.testing import assert_allclose, assert_array_equal

LENGTHS = np.array([3, 0, 5, 1], np.int32)
OFFSETS = np.array([0, 3, 3, 8, 9], np.int32)
REPOSITORY = Path(__file__).parents[3]


def normals(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def segments(values, offsets=OFFSETS):
    return [values[begin:end] for begin, end in itertools.pairwise(offsets)]


def assert_close(found, wanted):
    assert found.shape == np.shape(wanted)
    assert_allclose(found, wanted, atol=1e-5, rtol=1e-5)


def test_the_products_on_every_kind_of_array(place):
    x, y, dense, bias = normals(9, 4), normals(9, 6), normals(4, 4, 6), normals(4, 6)
    summed = [a.T @ b for a, b in zip(segments(x), segments(y), strict=True)]
    assert_close(place.run(serrate.jagged_jagged_bmm, x, y, OFFSETS), summed)
    applied = np.concatenate([a @ dense[b] + bias[b] for b, a in enumerate(segments(x))])
    assert_close(place.run(serrate.jagged_dense_bmm, x, OFFSETS, dense, bias=bias), applied)


def test_offsets_from_lengths_and_from_a_mask(place):
    offsets = place.run(serrate.lengths_to_offsets, LENGTHS)
    assert offsets.dtype == np.int32
    assert_array_equal(offsets, OFFSETS)
    assert_array_equal(place.run(serrate.lengths_to_offsets, np.array([[1, 2], [0, 4]])), [[0, 1, 3], [0, 0, 4]])
    assert_array_equal(place.run(serrate.mask_to_offsets, np.arange(6) < LENGTHS[:, None]), OFFSETS)


def test_lists_and_views_go_in():
    assert_array_equal(serrate.lengths_to_offsets([2, 1]), [0, 2, 3])
    x, dense = normals(4, 9).T, normals(4, 6, 4).transpose(0, 2, 1)
    wanted = np.concatenate([a @ dense[b] for b, a in enumerate(segments(x))])
    assert_close(serrate.jagged_dense_bmm(x, OFFSETS.tolist(), dense), wanted)


@pytest.mark.parametrize("max_length", [0, 2])
def test_max_length_cuts_even_when_it_is_zero(backend, max_length):
    x = normals(9, 4)
    cut = [a[:max_length] for a in segments(x)]
    assert_close(backend.run(serrate.jagged_jagged_bmm, x, x, OFFSETS, max_length), [a.T @ a for a in cut])
    assert_close(backend.run(serrate.jagged_reduce, x, OFFSETS, "sum", max_length), [a.sum(0) for a in cut])


def test_the_square_jagged_products(backend):
    x, y = normals(9, 4), normals(9, 4) ** 2
    blocks = [a @ b.T for a, b in zip(segments(x), segments(y), strict=True)]
    flat = np.concatenate([block.ravel() for block in blocks])
    assert_close(backend.run(serrate.jagged_pairwise_bmm, x, y, OFFSETS), flat)
    assert_close(backend.run(serrate.jagged_pairwise_bmm, x, y, OFFSETS, total=38), np.pad(flat, (0, 3)))
    for transpose in (False, True):
        wanted = [(a.T if transpose else a) @ b for a, b in zip(blocks, segments(y), strict=True)]
        assert_close(backend.run(serrate.square_jagged_bmm, flat, y, OFFSETS, transpose=transpose), np.vstack(wanted))


def test_blocks_are_attentions_block_bias(backend):
    q, k, v = normals(9, 4), normals(9, 4) ** 2, normals(9, 1, 3)
    scores = backend.run(serrate.jagged_pairwise_bmm, q, k, OFFSETS)
    biased = backend.run(serrate.attention, 0 * q[:, None], k[:, None], v, OFFSETS, block_bias=scores)
    assert_close(biased, backend.run(serrate.attention, q[:, None], k[:, None], v, OFFSETS, scale=1))


@pytest.mark.parametrize("shape", [(9,), (9, 2, 3)])
def test_softmax_and_its_gradient(backend, shape):
    values, grad = normals(*shape), normals(*shape) ** 2
    softmax = np.concatenate([np.exp(a) / np.exp(a).sum(0) for a in segments(values)])
    assert_close(backend.run(serrate.jagged_softmax, values, OFFSETS), softmax)
    wanted = [y * (g - (g * y).sum(0)) for g, y in zip(segments(grad), segments(softmax), strict=True)]
    assert_close(backend.run(serrate.jagged_softmax_backward, grad, softmax, OFFSETS), np.concatenate(wanted))


@pytest.mark.parametrize(
    ("reduction", "result", "gradient"),
    [("sum", [7, 0, 2], [6, 6, 6, 9]), ("mean", [7 / 3, 0, 2], [2, 2, 2, 9]), ("max", [3, 0, 2], [3, 0, 3, 9])],
)
def test_reductions_and_their_gradients(backend, reduction, result, gradient):
    values, offsets, grad = np.array([3.0, 1, 3, 2]), np.array([0, 3, 3, 4]), np.array([6.0, 1, 9])
    assert_close(backend.run(serrate.jagged_reduce, values, offsets, reduction), result)
    assert_close(backend.run(serrate.jagged_reduce_backward, grad, values, offsets, reduction), gradient)


def test_padding_and_packing(backend):
    padded = backend.run(serrate.jagged_to_padded, np.arange(1, 10), OFFSETS, 4, -1)
    assert_array_equal(padded, [[1, 2, 3, -1], [-1] * 4, [4, 5, 6, 7], [9, -1, -1, -1]])
    assert_array_equal(backend.run(serrate.padded_to_jagged, padded, OFFSETS), [1, 2, 3, 4, 5, 6, 7, 0, 9])
    assert_array_equal(backend.run(serrate.padded_to_jagged, padded, OFFSETS, 11)[8:], [9, 0, 0])
    assert backend.run(serrate.jagged_to_padded, normals(9, 2), OFFSETS, 0).shape == (4, 0, 2)


def test_packing_by_a_mask_with_left_padding_and_holes(backend):
    mask, padded = np.array([[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1]]), normals(2, 6, 3)
    offsets = backend.run(serrate.mask_to_offsets, mask)
    packed = backend.run(serrate.padded_to_jagged, padded, offsets, mask=mask)
    assert_array_equal(packed, padded[mask == 1])
    assert_array_equal(backend.run(serrate.jagged_to_padded, packed, offsets, 6, mask=mask), padded * mask[..., None])


def test_add_and_multiply(backend):
    x, offsets, y = np.array([1.0, 2, 3, 4]), np.array([0, 3, 4]), np.array([[10.0, 20], [30, 40]])
    assert_array_equal(backend.run(serrate.jagged_add, x, offsets, y), [11, 22, 3, 34])
    assert_array_equal(backend.run(serrate.jagged_add, x, offsets, y, positions=2), [[11, 22], [34, 40]])
    assert_array_equal(backend.run(serrate.jagged_multiply, x, offsets, y), [10, 40, 0, 120])
    assert_array_equal(backend.run(serrate.jagged_multiply, x, offsets, x, positions=2), [[1, 4], [16, 0]])


def test_selecting_and_slicing(backend):
    values, indices, starts = np.arange(9.0), np.array([2, 1, 2]), np.array([1, 0, 2])
    rows, offsets = backend.run(serrate.jagged_select, values, OFFSETS, indices, starts=starts, max_length=2)
    assert (rows.tolist(), offsets.tolist()) == ([4, 5, 5, 6], [0, 2, 2, 4])
    gradient = backend.run(serrate.jagged_select_backward, rows, OFFSETS, offsets, indices, starts=starts)
    assert_array_equal(gradient, [0, 0, 0, 0, 4, 10, 6, 0, 0])
    rows, offsets = backend.run(serrate.jagged_select, values, OFFSETS, max_length=1, total=4)
    assert (rows.tolist(), offsets.tolist()) == ([0, 3, 8, 0], [0, 1, 1, 2, 3])


def test_a_fault_in_counting_a_selection_goes_to_its_status(backend):
    values, status = backend.put(normals(9)), backend.put(np.zeros(4, np.int64))
    with pytest.raises(serrate.FaultError, match=r"indices\[0\] is 4"):
        serrate.jagged_select(values, OFFSETS.tolist(), [4], status=status)
    with pytest.raises(serrate.FaultError, match=r"indices\[0\] is 4"):
        serrate.check_status(status)
    assert serrate.jagged_select(values, OFFSETS.tolist(), [2], status=status)[0].shape == (5,)
    serrate.check_status(status)


def test_out_is_written_and_returned():
    values = normals(9, 2)
    wanted = serrate.jagged_softmax(values, OFFSETS)
    assert serrate.jagged_softmax(values, OFFSETS, out=values) is values
    assert_array_equal(values, wanted)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (serrate.jagged_softmax, (normals(9, 2), np.array([0, 9, 0, 9])), r"jagged_softmax: offsets\[2\] is 0"),
        (serrate.jagged_pairwise_bmm, (normals(9, 2), normals(9, 2), np.array([0, 2**40])), r"offsets\[1\] is"),
        (serrate.padded_to_jagged, (normals(1, 2), np.array([0, -1])), r"offsets\[1\] is -1"),
        (serrate.padded_to_jagged, (normals(4, 5), OFFSETS, 8), r"offsets\[4\] is 9"),
        (serrate.jagged_select, (normals(9), OFFSETS, np.array([4])), r"indices\[0\] is 4"),
        (serrate.lengths_to_offsets, (np.array([1, -2]),), r"lengths\[1\] is -2"),
    ],
)
def test_faults_name_the_entry_at_fault(backend, function, arguments, message):
    with pytest.raises(serrate.FaultError, match=message):
        backend.run(function, *arguments)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (serrate.jagged_softmax, (normals(9), OFFSETS, -1), "max_length is -1"),
        (serrate.jagged_softmax, (normals(9), None), "offsets is absent"),
        (serrate.jagged_reduce, (normals(9), OFFSETS, "min"), "reduction is 'min'"),
        (serrate.jagged_jagged_bmm, (normals(9), normals(9, 2), OFFSETS), r"x has shape \[9\]"),
        (serrate.jagged_to_padded, (normals(9), OFFSETS, 2.5), "max_length is 2.5"),
        (serrate.jagged_to_padded, (normals(9), OFFSETS, 2, None), "padding_value is None"),
        (serrate.jagged_to_padded, (np.arange(9), OFFSETS, 2, 2**60 + 1), "exact as a float64"),
        (serrate.padded_to_jagged, (normals(4, 5), OFFSETS * np.nan), "offsets is float64"),
    ],
)
def test_bad_arguments_are_refused_by_name(function, arguments, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        function(*arguments)


def test_the_pooling_example_matches_numpy(capsys):
    example = runpy.run_path(str(REPOSITORY / "examples/python/pool_histories.py"))
    items, queries = normals(9, 4), normals(4, 2)
    scores = [np.exp(history @ queries) for history in segments(items)]
    wanted = [(s / s.sum(0)).T @ history for s, history in zip(scores, segments(items), strict=True)]
    assert_close(example["pool"](items, LENGTHS, queries), wanted)
    example["main"]()
    assert "user 1:   0 items, interest norms 0.000 0.000" in capsys.readouterr().out


def test_broadcasts(backend):
    x, rows, values = normals(9, 2, 3), normals(4, 2, 3), normals(9)
    found = backend.run(serrate.jagged_add, x, OFFSETS, rows, broadcast="per_segment")
    assert_array_equal(found, x + rows.repeat(LENGTHS, 0))
    found = backend.run(serrate.jagged_multiply, x, OFFSETS, values, broadcast="per_row")
    assert_array_equal(found, x * values[:, None, None])
    with pytest.raises(serrate.InvalidArgumentError, match="broadcast is 'rows'; it must be 'per_segment' or"):
        backend.run(serrate.jagged_add, x, OFFSETS, values, broadcast="rows")
    with pytest.raises(serrate.InvalidArgumentError, match=r"it must be \[batch, ...\] with the last axes of x"):
        backend.run(serrate.jagged_add, x, OFFSETS, rows[:, :1], broadcast="per_segment")


def test_concat_and_split(place):
    x, y, y_offsets = normals(9, 2), normals(4, 2), np.array([0, 1, 3, 3, 4])
    joined, offsets = place.run(serrate.jagged_concat, x, OFFSETS, y, y_offsets)
    pairs = zip(segments(x), segments(y, y_offsets), strict=True)
    assert_array_equal(joined, np.concatenate([side for pair in pairs for side in pair]))
    assert_array_equal(offsets, OFFSETS + y_offsets, strict=True)
    for found, wanted in zip(place.run(serrate.jagged_split, joined, OFFSETS, y_offsets), (x, y), strict=True):
        assert_array_equal(found, wanted, strict=True)


def test_the_sizes_of_a_join(backend):
    x, y = backend.run(serrate.jagged_split, np.arange(1, 6), [0, 1, 3], [0, 2, 2], x_total=4, y_out=np.ones(3, int))
    assert (x.tolist(), y.tolist()) == ([1, 4, 5, 0], [2, 3, 0])
    joined, _ = backend.run(serrate.jagged_concat, x, [0, 1, 3], y, [0, 2, 2], total=6)
    assert joined.tolist() == [1, 2, 3, 4, 5, 0]
    with pytest.raises(serrate.FaultError, match=r"y_offsets\[1\] is 1099511627776"):
        backend.run(serrate.jagged_split, joined, [0, 1], [0, 2**40])
