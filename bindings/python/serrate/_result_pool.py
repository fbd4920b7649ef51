"""Memory for large results on the host. Faulting in new pages takes longer than a GPU's run, or a light CPU kernel."""

import collections
import contextlib
import ctypes
import math
import mmap
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Below this, malloc reuses memory itself.
LARGE_BYTES = 32 << 20
# In `result = model.run(...)`, the last result lives until the next is made.
_MOST_BLOCKS = 2


def prefer_huge_pages(address: int, size: int) -> None:
    """For a new array, as NumPy does for its own. A system that has none refuses, which changes nothing."""
    skipped = -address % mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), mmap.MADV_HUGEPAGE)


class _Lease:
    """The base of a result, and so of all its views."""

    def __init__(self, block: NDArray[np.uint8], size: int) -> None:
        self.block = block
        self.__array_interface__ = block[:size].__array_interface__


class ResultPool:
    """The blocks of the last large results that were dropped."""

    def __init__(self) -> None:
        self._blocks: collections.deque[NDArray[np.uint8]] = collections.deque(maxlen=_MOST_BLOCKS)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """As `np.empty`."""
        size = math.prod(shape) * dtype.itemsize
        if size < LARGE_BYTES:
            return np.empty(shape, dtype)
        lease = _Lease(self._take(size), size)
        weakref.finalize(lease, self._give_back, weakref.ref(self), lease.block)
        return np.asarray(lease).view(dtype).reshape(shape)

    def trim(self) -> None:
        """Frees the blocks."""
        self._blocks.clear()

    def _take(self, size: int) -> NDArray[np.uint8]:
        with contextlib.suppress(IndexError):
            for _ in range(_MOST_BLOCKS):
                block = self._blocks.pop()
                if size <= block.size <= 2 * size:
                    return block
                self._blocks.appendleft(block)
        return np.empty(size, np.uint8)

    @staticmethod
    def _give_back(pool: "weakref.ref[ResultPool]", block: NDArray[np.uint8]) -> None:
        if living := pool():
            living._blocks.append(block)
