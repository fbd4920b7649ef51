"""Shared fixtures. Most run one test on every kind of array and every path that this machine has."""

import os
import signal

import pytest
import serrate
from places import PLACES

# Or JAX takes most of the card's memory from the other frameworks.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

HAS_GPU = any(device.path in ("portable", "hopper") for device in serrate.devices())


def _parameters(names):
    return [pytest.param(name, marks=[pytest.mark.frameworks] if PLACES[name].module else []) for name in names]


def _open(name):
    place = PLACES[name]
    if place.device != "cpu" and not HAS_GPU:
        pytest.skip("no GPU")
    if place.module:
        pytest.importorskip(place.module)
    return place


@pytest.fixture(params=_parameters(PLACES))
def place(request):
    """Each framework on each device: `place.put(numpy_array)` and `place.get(array)`."""
    return _open(request.param)


@pytest.fixture(params=["cpu", "cuda", "cuda-portable"])
def backend(request):
    """Each code path, as a place that needs no framework."""
    opened = _open("numpy" if request.param == "cpu" else "serrate-cuda")
    with serrate.options(force_portable=request.param == "cuda-portable"):
        yield opened


@pytest.fixture
def gpu():
    """Skips the test without a GPU."""
    return _open("serrate-cuda")


@pytest.fixture
def on_sigint():
    """Sets SIGINT's handler for one test."""
    before = signal.getsignal(signal.SIGINT)
    yield lambda function: signal.signal(signal.SIGINT, function)
    signal.signal(signal.SIGINT, before)
