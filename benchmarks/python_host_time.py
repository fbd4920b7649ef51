"""Times how long an attention call on PyTorch CUDA tensors holds up the calling thread.

Each round enqueues a few hundred small calls on an idle device, too few to fill CUDA's launch queue, and stops the
clock before waiting for them. The figure is the median round's microseconds per call.
"""

import statistics
import time
from collections.abc import Callable

import serrate
import torch

CALLS = 200
ROUNDS = 31
HEADS, DIM, LENGTH = 8, 64, 16

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]


def make_batch(sequences: int) -> Batch:
    q, k, v = torch.randn(3, sequences * LENGTH, HEADS, DIM, device="cuda", dtype=torch.bfloat16)
    return q, k, v, torch.arange(sequences + 1, device="cuda", dtype=torch.int32) * LENGTH


def time_round(call: Callable[..., object], batches: list[Batch]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for batch in batches:
        call(*batch)
    return (time.perf_counter() - start) / len(batches) * 1e6


def flash_attention_2(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, offsets: torch.Tensor) -> object:
    return torch.ops.aten._flash_attention_forward(q, k, v, offsets, offsets, LENGTH, LENGTH, 0.0, False, False)


def main() -> None:
    if not torch.cuda.is_available():
        print("python_host_time: skipped, no GPU")
        return
    repeated = [make_batch(16)] * CALLS
    changing = [make_batch(sequences) for sequences in range(1, CALLS + 1)]
    out = torch.empty_like(repeated[0][0])
    cases: dict[str, tuple[Callable[..., object], list[Batch]]] = {
        "serrate": (serrate.attention, repeated),
        "serrate, a new shape each call": (serrate.attention, changing),
        "serrate, causal": (lambda *batch: serrate.attention(*batch, causal=True), repeated),
        "serrate, out=": (lambda *batch: serrate.attention(*batch, out=out), repeated),
        "serrate, return_lse": (lambda *batch: serrate.attention(*batch, return_lse=True), repeated),
        "PyTorch's FlashAttention-2": (flash_attention_2, repeated),
    }
    rounds = [{name: time_round(*case) for name, case in cases.items()} for _ in range(ROUNDS)]
    serrate.synchronize()
    print("\n## host time of a Python call\n\n| call | microseconds |\n|---|--:|")
    for name in cases:
        print(f"| {name} | {statistics.median(times[name] for times in rounds):.1f} |")


if __name__ == "__main__":
    main()
