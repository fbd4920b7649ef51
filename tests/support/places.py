"""Ways to move NumPy arrays into each framework and back."""

import dataclasses
import importlib
from collections.abc import Callable

import ml_dtypes
import numpy as np
import serrate

FLOAT_TYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


@dataclasses.dataclass(frozen=True)
class Place:
    device: str
    put: Callable
    get: Callable = np.asarray
    module: str | None = None

    def run(self, function, *arguments, **keywords):
        """Calls `function` with its NumPy arguments moved here, and returns its results as NumPy arrays."""

        def moved(value):
            return self.put(value) if isinstance(value, np.ndarray) else value

        result = function(*map(moved, arguments), **{name: moved(value) for name, value in keywords.items()})
        serrate.synchronize()
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)


class Foreign:
    """A tensor of an unknown framework, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def _own(device):
    return Place(device, lambda array: serrate.DeviceArray(array, device))


def _foreign(device):
    return Place(device, lambda array: Foreign(serrate.DeviceArray(array, device)))


def _torch(device):
    def put(array):
        torch = importlib.import_module("torch")
        if array.dtype == ml_dtypes.bfloat16:
            return torch.tensor(array.view(np.int16), device=device).view(torch.bfloat16)
        return torch.tensor(array, device=device)

    def get(tensor):
        if str(tensor.dtype) == "torch.bfloat16":
            return tensor.float().cpu().numpy().astype(ml_dtypes.bfloat16)
        return tensor.cpu().numpy()

    return Place(device, put, get, "torch")


def _jax(device):
    def put(array):
        jax = importlib.import_module("jax")
        with jax.enable_x64(True):
            return jax.device_put(array, jax.devices(device)[0])

    return Place(device, put, module="jax")


def _cupy():
    return Place(
        "cuda", lambda array: importlib.import_module("cupy").asarray(array), lambda array: array.get(), "cupy"
    )


PLACES = {
    "numpy": Place("cpu", np.array),
    "serrate-cpu": _own("cpu"),
    "serrate-cuda": _own("cuda"),
    "dlpack-cpu": _foreign("cpu"),
    "dlpack-cuda": _foreign("cuda"),
    "torch-cpu": _torch("cpu"),
    "torch-cuda": _torch("cuda"),
    "jax-cpu": _jax("cpu"),
    "jax-cuda": _jax("cuda"),
    "cupy-cuda": _cupy(),
}
