import pickle

import numpy as np
import pytest
import serrate
from attention_reference import make_qkv, normal

Q, K, V = make_qkv(8)
BAD_CALLS = [
    ({"q": None}, "q cannot be used: it is a NoneType"),
    ({"k": None}, "k is absent"),
    ({"v": None}, "v is absent"),
    ({"k": "keys"}, "k cannot be used: it is a str"),
    ({"q": Q[0]}, r"q has shape \[2, 16\]"),
    ({"q": np.array(1, np.float32), "return_lse": True}, r"q has shape \[\]"),
    ({"q": Q.astype(np.float64)}, "q is float64; it must be"),
    ({"k": K.astype(np.float16)}, "k is float16; it must be float32"),
    ({"k": K.astype(np.complex64)}, "k cannot be used: its type is complex64"),
    ({"k": normal(8, 3, 16)}, "q has 2 heads and k has 3"),
    ({"bias": np.zeros((1,) * 9, np.float32)}, "bias cannot be used: it has 9 axes"),
    ({"q_offsets": [0.0, 8.0]}, "q_offsets is float32"),
    ({"q_offsets": [[0], [3, 8]]}, "q_offsets cannot be used"),
    ({"q_offsets": [0, 10**30]}, "q_offsets cannot be used"),
    ({"q_offsets": []}, "q_offsets is empty"),
    ({"scale": "big"}, "scale='big' cannot be used"),
    ({"scale": float("nan")}, "scale is nan"),
    ({"softcap": -1}, "softcap is -1"),
    ({"align": "left"}, "align is 'left'"),
    ({"window": 4}, "window is 4"),
    ({"window": (1, 2, 3)}, r"window is \(1, 2, 3\)"),
    ({"window": (-2, 0)}, r"window is \(-2, 0\)"),
    ({"window": (1.5, 0)}, r"window is \(1.5, 0\)"),
    ({"out": Q}, "out overlaps q"),
    ({"out": [0.0]}, "out cannot be used: it is a list"),
    ({"out": np.empty((8, 2, 15), np.float32)}, r"out has shape \[8, 2, 15\]"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_CALLS, ids=[message for _, message in BAD_CALLS])
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(serrate.InvalidArgumentError, match=f"^attention: {message}"):
        serrate.attention(**{"q": Q, "k": K, "v": V, **changes})


def test_a_limit_is_unsupported_and_not_invalid():
    with pytest.raises(serrate.UnsupportedError, match="head size 577; the limit is 576"):
        serrate.attention(*map(np.asfortranarray, make_qkv(2, dim=577)))


def test_a_result_too_large_for_memory():
    q = np.broadcast_to(Q[:1], (2**45, 2, 16))
    with pytest.raises(serrate.OutOfMemoryError, match="no room for out"):
        serrate.attention(q, K, V)


def test_errors_have_their_public_name_and_cross_processes():
    error = pickle.loads(pickle.dumps(serrate.FaultError("text")))
    assert (type(error), str(error), type(error).__module__) == (serrate.FaultError, "text", "serrate")
    assert isinstance(error, serrate.Error)
    assert isinstance(error, ValueError)


def test_a_bad_offset_is_raised_once(place):
    with pytest.raises(serrate.FaultError, match=r"^fault in attention: q_offsets\[2\] is 3"):
        place.run(serrate.attention, Q, K, V, [0, 5, 3, 8])
    assert np.isfinite(place.run(serrate.attention, Q, K, V, [0, 3, 8])).all()


def test_a_gpu_fault_is_raised_by_the_next_call(gpu):
    q = gpu.put(Q)
    out = serrate.attention(q, q, q, gpu.put(np.int32([0, 9])))
    out.__dlpack__(stream=2)  # Waits for the work, and does not look for faults.
    with pytest.raises(serrate.FaultError, match=r"fault in attention: q_offsets\[1\] is 9"):
        serrate.attention(Q, K, V)


def test_a_gpu_fault_goes_to_the_status_array_alone(gpu):
    q, status = gpu.put(Q), gpu.put(np.ones(4, np.int64))
    serrate.attention(q, q, q, [0, 9], status=status)
    serrate.synchronize()
    with pytest.raises(serrate.FaultError, match=r"q_offsets\[1\] is 9"):
        serrate.check_status(status)


def test_a_good_call_clears_the_status_array(backend):
    q, status = backend.put(Q), backend.put(np.ones(4, np.int64))
    serrate.attention(q, q, q, status=status)
    serrate.check_status(status)
    assert backend.get(status).tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("status", [None, np.zeros(3, np.int64), np.zeros(4, np.int32)])
def test_only_a_status_array_can_be_checked(status):
    with pytest.raises(serrate.InvalidArgumentError, match="int64 array of 4 elements"):
        serrate.check_status(status)


def test_devices_are_never_mixed(gpu):
    with pytest.raises(serrate.InvalidArgumentError, match="k is on the CPU"):
        serrate.attention(gpu.put(Q), K, V)
    with pytest.raises(serrate.InvalidArgumentError, match="k is on CUDA device 0"):
        serrate.attention(Q, gpu.put(K), V)
