"""Locks that a fork waits for, so that no child inherits one that is held. The library does the same with its own."""

import os
import threading
import weakref
from contextlib import AbstractContextManager
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_locks_lock = threading.RLock()
_held: list[Any] = []


def make_lock() -> AbstractContextManager[bool]:
    """A reentrant lock. Its holder must neither make nor take another."""
    lock = threading.RLock()
    with _locks_lock:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    _locks_lock.acquire()
    _held.append(_locks_lock)
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    # Counted first, since another thread's fork may begin once the last is released.
    for _ in range(len(_held)):
        _held.pop().release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
