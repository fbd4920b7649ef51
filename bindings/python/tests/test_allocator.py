"""Allocators, and the arrays that come from them."""

import copy

import numpy as np
import pytest
import serrate


@pytest.fixture(params=["caching", "driver"])
def allocator(request, backend):
    before = serrate.get_allocator(backend.device)
    serrate.set_allocator(serrate.Allocator(backend.device, request.param))
    yield serrate.get_allocator(backend.device)
    serrate.set_allocator(before)


def test_arrays_and_results_come_from_it(allocator):
    x = serrate.DeviceArray(np.ones((4, 8), np.float32), allocator.device)
    y = serrate.linear(x, x)
    assert (allocator.statistics().used_bytes, allocator.statistics().live_buffers) == (128 + 64, 2)
    np.testing.assert_array_equal(y, np.full((4, 4), 8))
    del x, y
    allocator.trim()
    assert allocator.statistics().reserved_bytes == 0


def test_memory_that_was_shared_lives_as_long_as_its_consumer(allocator):
    capsule = serrate.DeviceArray(np.arange(5, dtype=np.int32), allocator.device).__dlpack__()
    assert allocator.statistics().used_bytes == 20
    del capsule
    assert allocator.statistics().used_bytes == 0


def test_the_limit_raises_and_leaves_it_usable(allocator):
    allocator.set_limit(1000)
    buffer = allocator.allocate(600)
    buffer.record_stream(0)
    assert (buffer.size, buffer.address % 256) == (600, 0)
    with pytest.raises(serrate.OutOfMemoryError, match="500 bytes; the allocator has 600 in use and a limit of 1000"):
        serrate.DeviceArray(np.zeros(500, np.uint8), allocator.device)
    del buffer
    assert serrate.DeviceArray(np.ones(500, np.uint8), allocator.device).numpy().sum() == 500
    allocator.set_limit(None)
    assert allocator.statistics().limit_bytes is None
    assert allocator.statistics().peak_used_bytes == 600


def test_mistakes_are_named():
    with pytest.raises(serrate.InvalidArgumentError, match="kind is 'both'"):
        serrate.Allocator("cpu", "both")
    with pytest.raises(serrate.InvalidArgumentError, match="limit_bytes is 0"):
        serrate.Allocator("cpu", limit_bytes=0)
    with pytest.raises(serrate.InvalidArgumentError, match=r"size is 1\.5"):
        serrate.Allocator("cpu").allocate(1.5)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(serrate.Allocator("cpu").allocate(1))
