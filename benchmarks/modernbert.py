"""ModernBERT-base with random weights from its ONNX export, beside its folder and, on the CPU, ONNX Runtime."""

import functools
import importlib
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import serrate
import torch

_CASES = {"one text of 2,048 tokens": [2048], "that text with 31 of 16 tokens": [2048] + [16] * 31}
_GPU_CASES = {**_CASES, "256 texts of 16 to 271 tokens": list(range(16, 272))}
_INPUTS = ("input_ids", "attention_mask")
_OUTPUT = "last_hidden_state"
# ONNX Runtime keeps several copies of the scores, each 200 MB for a row of 2,048.
_PEER_ROWS = 4
_SECONDS = {"cpu": 8, "cuda": 1}


def _inputs(lengths: list[int]) -> dict[str, Any]:
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    return dict(zip(_INPUTS, (np.random.default_rng(0).integers(1000, 50000, mask.shape), mask), strict=True))


def _save(folder: Path) -> Path:
    """Writes the folder, and returns the path of its export."""
    transformers = importlib.import_module("transformers")
    torch.manual_seed(0)
    model = transformers.ModernBertModel(transformers.ModernBertConfig()).eval().requires_grad_(False)
    model.save_pretrained(folder)
    path = folder / "export.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            (),
            path,
            kwargs={name: torch.as_tensor(x) for name, x in _inputs([7, 4]).items()},
            input_names=list(_INPUTS),
            output_names=[_OUTPUT],
            dynamic_axes={name: {0: "batch", 1: "sequence"} for name in (*_INPUTS, _OUTPUT)},
            dynamo=False,
        )
    return path


def _ours(path: Path, device: str) -> Callable[[dict[str, Any]], Any]:
    model = serrate.Model.load(path, device, dtype="float16" if device == "cuda" else None, zero_padding=True)
    return lambda inputs: model.run(inputs)[_OUTPUT]


def _onnxruntime(path: Path) -> Callable[[dict[str, Any]], Any]:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = serrate.device_info("cpu").processors
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(inputs: dict[str, Any]) -> Any:
        starts = range(0, len(inputs["input_ids"]), _PEER_ROWS)
        parts = ({name: x[start : start + _PEER_ROWS] for name, x in inputs.items()} for start in starts)
        return np.concatenate([session.run([_OUTPUT], part)[0] for part in parts])

    return run


def _timed(call: Callable[[], Any], device: str) -> tuple[float, Any]:
    """The median in milliseconds, and the result. A call that takes longer than the time allowed runs once."""
    times: list[float] = []
    while sum(times) < _SECONDS[device]:
        start = time.perf_counter()
        result = call()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), torch.as_tensor(result).cpu()


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as name:
        path = _save(Path(name))
        runners = {"ONNX file": _ours(path, device), "folder": _ours(path.parent, device)}
        if device == "cpu":
            runners["onnxruntime"] = _onnxruntime(path)
    print(f"ModernBERT-base on {serrate.device_info(device).name}, in milliseconds")
    for case, lengths in (_GPU_CASES if device == "cuda" else _CASES).items():
        inputs = _inputs(lengths)
        real = torch.as_tensor(inputs["attention_mask"]).bool()
        if device == "cuda":
            inputs["input_ids"] = torch.as_tensor(inputs["input_ids"]).cuda()
        found = {name: _timed(functools.partial(run, inputs), device) for name, run in runners.items()}
        own_time, own = found["ONNX file"]
        for name, (milliseconds, result) in found.items():
            error = (result[real] - own[real]).norm() / own[real].norm()
            if not error <= (0.01 if device == "cuda" else 1e-4):
                raise SystemExit(f"{case}: {name} differs from the ONNX file's result by {error:.2g}")
            print(f"{case}: {name} {milliseconds:.2f} ({milliseconds / own_time:.2f})", flush=True)


if __name__ == "__main__":
    main()
