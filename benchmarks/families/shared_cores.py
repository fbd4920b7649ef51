"""Single MiniLM queries as a server runs them: in two processes at once, or from many threads on one model."""

import functools
import importlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np
import serrate

from ..frame import Call, Case, Comparison, Device, Peer
from ..queries import first_states

COMPILES = False

_QUERIES = 640
_TOKENS = 16
_CALLERS = 16
_LAYER_WEIGHTS = 6 * (4 * 384 * 384 + 2 * 384 * 1536)


def cases(device: Device) -> list[Case]:
    return [] if device.is_gpu else [{"name": "two-processes"}, {"name": "16-callers"}]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    path = importlib.import_module("huggingface_hub").hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (_QUERIES, _TOKENS))

    def run_by(runtime: str) -> Call:
        return functools.partial(first_states, runtime, path, serrate.device_info("cpu").processors)

    def spread(runtime: str, executors: list[Executor]) -> Call:
        def call(queries: Any) -> Any:
            shares = zip(executors, np.array_split(queries, len(executors)), strict=True)
            futures = [executor.submit(run_by(runtime), share) for executor, share in shares]
            return np.concatenate([future.result() for future in futures])

        return call

    def comparison(own: Call, peers: dict[str, Peer]) -> Comparison:
        nbytes, operations = _LAYER_WEIGHTS * device.element_bytes, 2 * ids.size * _LAYER_WEIGHTS
        return Comparison(f"{_QUERIES} queries", nbytes, operations, [(ids,)], own, peers, tolerance=1e-4)

    if case["name"] == "16-callers":
        run_by("serrate")(ids[:1])  # Loads the one model that all the threads share.
        with ThreadPoolExecutor(_CALLERS) as threads:
            yield comparison(spread("serrate", [threads] * _CALLERS), {"one_caller": Peer(run_by("serrate"))})
    else:
        processes = functools.partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
        with processes() as a, processes() as b, processes() as c, processes() as d:
            yield comparison(spread("serrate", [a, b]), {"onnxruntime": Peer(spread("onnxruntime", [c, d]))})
