"""Memory stays flat over many calls. Whatever the driver holds for a GPU also takes some of the host's."""

import contextlib
import ctypes
import gc
import statistics
import sys

import numpy as np
import serrate

CALLS, PERIODS = 100_000, 10


class Heap(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t) for name in ["arena", "ord", "sm", "h", "mapped", "usm", "fsm", "used", "free", "keep"]
    ]


def memory_in_use():
    """The bytes that malloc has handed out, and the interpreter's count of blocks."""
    gc.collect()
    describe = ctypes.CDLL(None).mallinfo2
    describe.restype = Heap
    heap = describe()
    return np.array([heap.used + heap.mapped, sys.getallocatedblocks()])


def test_memory_is_flat_over_100_000_calls(backend):
    x = backend.put(np.ones((8, 2, 16), np.float32))
    offsets = backend.put(np.array([0, 3, 3, 8], np.int32))
    graph = serrate.Graph()
    graph.add_input("x", "float32", ("rows", 2, 16))
    graph.add_node("Neg", "x", "y")
    graph.add_output("y")

    def refused():
        with contextlib.suppress(serrate.Error):
            serrate.attention(offsets, x, x)
            raise AssertionError("an int32 q was accepted")

    with serrate.options(threads=1):
        model = serrate.Model(graph, backend.device)
        calls = [
            lambda: serrate.attention(x, x, x, offsets),
            lambda: serrate.attention(x, x, x, [0, 3, 8], return_lse=True),
            lambda: serrate.layer_norm(x),
            lambda: model.run({"x": x}),
            refused,
        ]
        references = sys.getrefcount(x)
        growth = []
        for _ in range(PERIODS):
            before = memory_in_use()
            for call in calls * (CALLS // PERIODS // len(calls)):
                call()
            serrate.synchronize()
            growth.append(memory_in_use() - before)
        assert np.allclose(backend.get(calls[0]()), 1)
    # Pools grow in steps; a leak grows in every period. One call's would be 2,000 blocks of 32 bytes or more.
    heap_bytes, blocks = map(statistics.median, zip(*growth, strict=True))
    assert heap_bytes < 32_000 and blocks < 200, growth
    assert sys.getrefcount(x) == references
