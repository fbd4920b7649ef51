"""Each keyword reaches the kernel with its documented meaning. The C++ suite tests the kernels in depth."""

import attention_reference as reference
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, make_qkv, normal, offsets_of
from places import FLOAT_TYPES

Q_LENGTHS, KV_LENGTHS = [5, 0, 70, 3, 9], [9, 4, 131, 0, 2]
BLOCK_ELEMENTS = int(np.dot(Q_LENGTHS, KV_LENGTHS))
OPTIONS = {
    "plain": {},
    "scale": {"scale": 0.05},
    "zero scale": {"scale": 0},
    "causal": {"causal": True},
    "top left": {"causal": True, "align": "top_left"},
    "window": {"window": (3, 1)},
    "window of one key": {"window": (0, 0)},
    "window open left": {"window": (None, 2)},
    "window open right": {"window": (2, -1)},
    "huge window": {"window": (10**30, 2**40)},
    "softcap": {"softcap": 1.5},
    "alibi": {"alibi_slopes": np.float32([0.5, 0.25, 0.1, 0.01])},
    "sinks": {"sinks": normal(4)},
    "bias": {"bias": normal(5, 4, 70, 131)},
    "key mask": {"bias": normal(5, 1, 1, 131) > 0},
    "block bias": {"block_bias": normal(4, BLOCK_ELEMENTS)},
    "relative bias": {"relative_bias": normal(4, 9)},
    "NumPy scalars": {"scale": np.float32(0.25), "causal": np.True_, "window": (np.int64(4), np.int32(0))},
    "together": {"causal": True, "window": (20, 0), "softcap": 3, "sinks": normal(4), "bias": normal(1, 4, 70, 131)},
}


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("name", OPTIONS)
def test_packed_options(backend, name, dtype):
    options = OPTIONS[name]
    q = normal(sum(Q_LENGTHS) + 2, 4, 64, dtype=dtype, seed=1)
    k = normal(sum(KV_LENGTHS), 2, 64, dtype=dtype, seed=2)
    v = normal(sum(KV_LENGTHS), 2, 64, dtype=dtype, seed=3)
    offsets = offsets_of(Q_LENGTHS), offsets_of(KV_LENGTHS, np.int64)
    out, lse = backend.run(serrate.attention, q, k, v, *offsets, return_lse=True, **options)
    wanted_out, wanted_lse = reference.packed(q, k, v, *offsets, **options)
    assert (out.dtype, lse.dtype) == (dtype, np.float32)
    assert_close(out, wanted_out)
    np.testing.assert_allclose(lse, wanted_lse, atol=2e-3)


def test_padded_input_with_a_value_size_of_its_own(backend):
    q, k, v = normal(3, 7, 4, 24), normal(3, 11, 1, 24, seed=1), normal(3, 11, 1, 5, seed=2)
    k[1, 6:] = v[1, 6:] = np.nan
    lengths = {"q_lengths": [7, 2, 0], "kv_lengths": (11, 6, 3)}
    out, lse = backend.run(serrate.attention, q, k, v, return_lse=True, **lengths)
    wanted_out, wanted_lse = reference.padded(q, k, v, *lengths.values())
    assert_close(out, wanted_out)
    assert_close(lse, wanted_lse)


def test_a_tensor_without_offsets_is_one_sequence(backend):
    q, k, v = make_qkv(9)
    assert_close(backend.run(serrate.attention, q, k, v), reference.attend(q, k, v)[0])


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_an_empty_batch(backend, offsets):
    out, lse = backend.run(serrate.attention, *make_qkv(0), offsets, return_lse=True)
    assert (out.shape, lse.shape) == ((0, 2, 16), (2, 0))


def test_batch_invariant_gives_a_sequence_the_same_bits_alone(backend):
    q, k, v = make_qkv(420, dim=64, dtype=np.float16)
    together = backend.run(serrate.attention, q, k, v, offsets_of([2] * 60 + [300]), batch_invariant=True)
    alone = backend.run(serrate.attention, q[120:], k[120:], v[120:], batch_invariant=True)
    np.testing.assert_array_equal(together[120:], alone)


def test_tf32_stays_as_close_as_float16(backend):
    q, k, v = make_qkv(40)
    out = backend.run(serrate.attention, q, k, v, allow_tf32=True)
    assert_close(out.astype(np.float16), reference.attend(q, k, v)[0])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_paddles_function(backend, dtype, causal):
    q, k = normal(2, 4, 6, 32, dtype=dtype), normal(2, 2, 12, 32, dtype=dtype, seed=1)
    v, mask = normal(2, 2, 12, 16, dtype=dtype, seed=2), normal(2, 1, 8, 12, dtype=dtype, seed=3)
    lengths, kv_lengths = np.int32([[6], [4]]), np.int32([[9], [2]])
    function = serrate.variable_length_memory_efficient_attention
    out = backend.run(function, q, k, v, lengths, kv_lengths, mask, 0.2, causal, 3)
    tokens_first = (array.swapaxes(1, 2) for array in (q, k, v))
    wanted, _ = reference.padded(*tokens_first, [6, 4], [12, 5], bias=mask, scale=0.2, causal=causal, align="top_left")
    assert_close(out, wanted.swapaxes(1, 2))
