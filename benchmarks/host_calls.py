"""Times MiniLM on a GPU, from host memory to host memory, with each call waited for: one text, and a padded batch."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import serrate
import torch
from huggingface_hub import snapshot_download

from .real_texts import sentences

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WARM_UP, TEXTS, ROUNDS, BATCH = 1000, 5000, 15, 1024


def microseconds(call: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e6


def one_text(texts: list[str]) -> None:
    model = serrate.TextModel.load(MODEL, "cuda")
    times = [microseconds(model.embed, [text]) for text in texts[: WARM_UP + TEXTS]][WARM_UP:]
    print("\n## one text\n\n| median | 99th percentile |\n|--:|--:|")
    print(f"| {np.median(times):.0f} | {np.percentile(times, 99):.0f} |")


def padded_batch(folder: str, texts: list[str]) -> None:
    model = serrate.Model.load(folder, "cuda", dtype="float16", zero_padding=True)
    ids, _, offsets = serrate.Tokenizer.load(f"{folder}/tokenizer.json").encode(texts[:BATCH], max_tokens=256)
    mask = np.arange(np.diff(offsets).max()) < np.diff(offsets)[:, None]
    inputs = {name: np.zeros(mask.shape, np.int64) for name in model.inputs}
    inputs["input_ids"][mask], inputs["attention_mask"][mask] = ids, 1
    on_device = {name: torch.as_tensor(array).cuda() for name, array in inputs.items()}
    tensors = [*on_device.values(), *model.run(on_device).values()]
    *pinned_inputs, pinned_output = [each.cpu().pin_memory() for each in tensors]

    def kernels_and_copies() -> None:
        for tensor, pinned in zip(on_device.values(), pinned_inputs, strict=True):
            tensor.copy_(pinned, non_blocking=True)
        pinned_output.copy_(model.run(on_device)["last_hidden_state"])

    calls = kernels_and_copies, lambda: model.run(inputs)
    least, found = map(statistics.median, zip(*([*map(microseconds, calls)] for _ in range(ROUNDS)), strict=True))
    print(f"\n## Model.run on NumPy arrays, {pinned_output.nbytes / 1e6:.0f} MB of results\n")
    print("| kernels and pinned copies | Model.run | over them |\n|--:|--:|--:|")
    print(f"| {least:.0f} | {found:.0f} | {found / least:.2f} |")


def main() -> None:
    if not torch.cuda.is_available():
        print("host_calls: skipped, no GPU")
        return
    texts = sentences()
    one_text(texts)
    padded_batch(snapshot_download(MODEL, allow_patterns="*.json"), texts)


if __name__ == "__main__":
    main()
