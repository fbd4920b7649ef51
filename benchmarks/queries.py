"""Runs single queries through a model. It imports only the runtime that is asked for, and not PyTorch."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

_OUTPUT = "last_hidden_state"


@functools.cache
def _runner(runtime: str, path: str, threads: int) -> Callable[[dict[str, Any]], Any]:
    library = importlib.import_module(runtime)
    if runtime == "serrate":
        with library.options(threads=threads):
            model = library.Model.load(path)
        return lambda inputs: model.run(inputs)[_OUTPUT]
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run([_OUTPUT], inputs)[0]


def first_states(runtime: str, path: str, threads: int, ids: Any) -> Any:
    """Runs each row of `ids` by itself, and returns the state of each one's first token."""
    run = _runner(runtime, path, threads)
    ones, zeros = np.ones_like(ids[:1]), np.zeros_like(ids[:1])
    return np.stack(
        [run({"input_ids": row[None], "attention_mask": ones, "token_type_ids": zeros})[0, 0] for row in ids]
    )
