"""What goes in and what comes out, for every kind of array."""

import copy
import gc
import sys
import tracemalloc
import weakref

import attention_reference as reference
import ml_dtypes
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, make_qkv, normal
from places import FLOAT_TYPES, Foreign

OFFSETS = [0, 3, 3, 12]
QKV = make_qkv(12)
WANTED, WANTED_LSE = reference.packed(*QKV, OFFSETS)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_results_are_of_the_first_arguments_kind(place, dtype):
    if place.module == "cupy" and dtype == ml_dtypes.bfloat16 and sys.modules["cupy"].__version__ < "14":
        pytest.skip("CuPy has bfloat16 from version 14")
    host = [array.astype(dtype) for array in QKV]
    q, k, v = map(place.put, host)
    out, lse = serrate.attention(q, k, v, place.put(np.int32(OFFSETS)), return_lse=True)
    unknown_kinds_result = np.ndarray if place.device == "cpu" else serrate.DeviceArray
    assert type(out) is type(lse) is (unknown_kinds_result if isinstance(q, Foreign) else type(q))
    assert out.__dlpack_device__() == q.__dlpack_device__()
    assert (place.get(out).dtype, place.get(lse).dtype) == (dtype, np.float32)
    assert_close(place.get(out), reference.packed(*host, OFFSETS)[0])


def test_lists_go_to_the_first_arguments_device(place):
    slopes = [0.5, 0.125]
    out = place.run(serrate.attention, *QKV, range(0, 13, 4), alibi_slopes=slopes)
    assert_close(out, reference.packed(*QKV, [0, 4, 8, 12], alibi_slopes=np.array(slopes))[0])


def test_kinds_may_be_mixed(place):
    own = [serrate.DeviceArray(array, place.device) for array in QKV]
    assert_close(place.get(serrate.attention(place.put(QKV[0]), own[1], Foreign(own[2]), OFFSETS)), WANTED)
    assert_close(serrate.attention(own[0], place.put(QKV[1]), place.put(QKV[2]), OFFSETS).numpy(), WANTED)


def test_out_is_written_and_returned(place):
    q, k, v, out = map(place.put, (*QKV, np.full_like(QKV[0], np.nan)))
    if place.module == "jax":
        with pytest.raises(serrate.InvalidArgumentError, match=r"out cannot be used.*immutable"):
            serrate.attention(q, k, v, OFFSETS, out=out)
        return
    assert serrate.attention(q, k, v, OFFSETS, out=out) is out
    assert_close(place.get(out.array if isinstance(out, Foreign) else out), WANTED)


def test_results_do_not_share_memory(place):
    q, k, v = map(place.put, QKV)
    first = serrate.attention(q, k, v, OFFSETS)
    serrate.attention(v, q, k, OFFSETS)
    assert_close(place.get(first), WANTED)


def _misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def _record_field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", np.uint8)])
    records["value"] = array
    return records["value"]


LAYOUTS = {
    "column-major": np.asfortranarray,
    "reversed rows": lambda array: array[::-1].copy()[::-1],
    "reversed last axis": lambda array: array[..., ::-1].copy()[..., ::-1],
    "every other element": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "misaligned": _misaligned,
    "field of a record": _record_field,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_input_layout_works(layout):
    assert_close(serrate.attention(*map(LAYOUTS[layout], (*QKV, np.int32(OFFSETS)))), WANTED)


@pytest.mark.parametrize("layout", ["column-major", "reversed rows", "reversed last axis"])
def test_a_dlpack_tensor_of_a_refused_layout_is_copied(layout):
    assert_close(serrate.attention(*(Foreign(LAYOUTS[layout](array)) for array in QKV), OFFSETS), WANTED)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_output_is_never_copied(layout):
    out = LAYOUTS[layout](np.ones_like(QKV[0]))
    with pytest.raises(serrate.Error, match="attention: out "):
        serrate.attention(*QKV, OFFSETS, out=out)
    assert (out == 1).all()


def test_a_strided_output_keeps_its_gaps():
    wide = np.ones((12, 2, 32), np.float32)
    serrate.attention(*QKV, OFFSETS, out=wide[..., :16])
    assert_close(wide[..., :16], WANTED)
    assert (wide[..., 16:] == 1).all()


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_accepted_layouts_are_not_copied(wrap):
    fused = normal(2**15, 3, 2, 64)
    bias = np.broadcast_to(np.float32(0), (2**13, 2, 64, 64))
    q = np.asfortranarray(fused[:, 0, :1, :4])  # Refused, and small: only this one is copied.
    k, v, offsets = fused[:, 1, :1, :4], fused[:, 2, :1], np.arange(0, 2**15 + 1, 4)
    out = np.empty(v.shape, np.float32)
    tracemalloc.start()
    with serrate.options(threads=1):
        serrate.attention(*map(wrap, (q, k, v, offsets)), bias=wrap(bias[:, :1]), out=wrap(out))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < v.nbytes
    assert_close(out[:4], reference.attend(q[:4], k[:4], v[:4])[0])


def test_a_producer_from_before_dlpack_1():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    assert_close(serrate.attention(*map(Old, QKV), OFFSETS), WANTED)


def test_an_array_namespace_gets_its_own_kind_back():
    class Standard(Foreign):
        from_dlpack = classmethod(lambda cls, array: cls(array))

        def __array_namespace__(self):
            return Standard

    out = serrate.attention(*map(Standard, QKV), OFFSETS)
    assert type(out) is Standard
    assert_close(np.from_dlpack(out), WANTED)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_no_reference_outlives_a_call(wrap):
    q = QKV[0].copy()
    alive = weakref.ref(q)
    gc.disable()
    try:
        serrate.attention(wrap(q), wrap(q), wrap(q), OFFSETS)
        serrate.attention(wrap(q[::-1]), wrap(q), wrap(q), OFFSETS)
        del q
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("values", [np.float16(2), np.zeros((0, 3)), np.arange(12).reshape(3, 4).T, [True, False]])
def test_a_device_array_gives_back_what_it_was_given(backend, values):
    array = serrate.DeviceArray(values, backend.device)
    assert (array.shape, array.dtype) == (np.shape(values), np.asarray(values).dtype)
    np.testing.assert_array_equal(array.numpy(), values, strict=True)


def test_a_device_array_lives_as_long_as_its_consumers():
    array = serrate.DeviceArray(np.arange(5.0), "cpu")
    alive = weakref.ref(array)
    shared, unused_capsule = np.from_dlpack(array), array.__dlpack__()
    del array
    assert shared.tolist() == [0, 1, 2, 3, 4]
    del shared
    assert alive() is not None
    del unused_capsule
    assert alive() is None


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_device_array_has_memory_of_its_own(duplicate):
    array = serrate.DeviceArray(np.ones_like(QKV[0]), "cpu")
    copied = duplicate(array)
    serrate.attention(*QKV, OFFSETS, out=array)
    assert (copied.numpy() == 1).all()
