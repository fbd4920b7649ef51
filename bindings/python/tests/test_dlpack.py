"""DLPack's rules, seen in the capsules themselves."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
import serrate

READ_ONLY, COPIED = 1, 2


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("major", "minor")),
        *((name, ctypes.c_uint64) for name in ("manager", "deleter", "flags", "data")),
        *((name, ctypes.c_int32) for name in ("device_type", "device_index", "rank")),
        *((name, ctypes.c_uint8) for name in ("code", "bits")),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.c_uint64) for name in ("shape", "strides", "byte_offset")),
    )


def opened(capsule):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return Managed.from_address(get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned"))


class Producer:
    """Shares a host array through a capsule with some fields changed."""

    def __init__(self, values, **fields):
        self.array, self.fields = serrate.DeviceArray(np.float32(values), "cpu"), fields
        self.__dlpack_device__ = self.array.__dlpack_device__

    def __dlpack__(self, **keywords):
        capsule = self.array.__dlpack__(**keywords)
        managed = opened(capsule)
        for name, value in self.fields.items():
            setattr(managed, name, value)
        managed.data -= managed.byte_offset
        return capsule


@pytest.mark.parametrize("fields", [{"strides": 0}, {"byte_offset": 24}, {"minor": 99}, {"flags": READ_ONLY}])
def test_each_form_of_an_input_is_read(fields):
    assert serrate.round(Producer([[0.4, 1.6, 2], [3, 4, 5]], **fields)).tolist() == [[0, 2, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"major": 2}, "DLPack version 2"),
        ({"lanes": 4}, "vectors of 4 lanes"),
        ({"code": 5}, "DLPack code 5"),
        ({"device_type": 10}, "DLPack device type 10"),
        ({"flags": READ_ONLY}, "read-only"),
        ({"flags": COPIED}, "read-only"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused(fields, message):
    out = Producer([7], **fields)
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        serrate.round(np.float32([1]), out=out)
    assert out.array.numpy() == 7


def test_the_version_is_one_that_has_the_type():
    array = serrate.DeviceArray(np.zeros(2, ml_dtypes.float8_e4m3fn), "cpu")
    capsule = array.__dlpack__(max_version=(1, 0))
    assert (opened(capsule).major, opened(capsule).minor, opened(capsule).code) == (1, 1, 10)
    assert '"dltensor"' in repr(array.__dlpack__(max_version=(0, 8)))


def test_an_empty_array_has_no_address(backend):
    capsule = serrate.DeviceArray(np.zeros((0, 3)), backend.device).__dlpack__(max_version=(1, 0))
    assert opened(capsule).data == 0


def test_a_copy_is_made_on_request_and_says_so(backend):
    array = serrate.DeviceArray(np.arange(3.0), backend.device)
    shared, copied = (array.__dlpack__(max_version=(1, 0), copy=copy) for copy in (False, True))
    assert (opened(shared).flags, opened(copied).flags) == (0, COPIED)
    assert opened(copied).data != opened(shared).data
    assert opened(copied).device_type == opened(shared).device_type
    assert np.from_dlpack(array, device="cpu", copy=True).tolist() == [0, 1, 2]


def test_an_array_goes_to_the_cpu_but_to_no_other_device(backend):
    array = serrate.DeviceArray(np.arange(3.0), backend.device)
    assert np.from_dlpack(array, device="cpu").tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="dl_device"):
        array.__dlpack__(dl_device=(2, 63))
    if array.device != "cpu":
        with pytest.raises(BufferError, match="only as a copy"):
            array.__dlpack__(dl_device=(1, 0), copy=False)
