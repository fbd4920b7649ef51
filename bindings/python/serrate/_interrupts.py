"""Lets Ctrl-C stop a long call on the CPU."""

import threading
from collections.abc import Callable
from typing import TypeVar

from ._errors import Cancelled

T = TypeVar("T")


def interruptibly(device: str, call: Callable[[bool], T]) -> T:
    """The result of `call`, whose argument is an entry's `cancel`."""
    sees_signals = device == "cpu" and threading.current_thread() is threading.main_thread()
    while True:
        try:
            return call(sees_signals)
        except Cancelled:
            pass  # SIGINT stopped it so that Python can call its handler. If that raises nothing, it starts again.
