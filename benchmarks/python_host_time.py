"""Times how long calls on PyTorch CUDA tensors hold up the calling thread: serrate's, serrate.torch's and PyTorch's.

Each round enqueues small calls on an idle device, too few to fill CUDA's launch queue, and stops the clock before
waiting for them. The figure is the median round's microseconds per call. With `--device cpu` it includes the kernels.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import serrate
import serrate.torch
import torch

CALLS = 200
ROUNDS = 31
HEADS, DIM, LENGTH, SEQUENCES = 8, 64, 16, 16
STEPS = 50  # A backward pass has several launches.

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]
Call = Callable[[], object]


def make_batch(sequences: int, device: str) -> Batch:
    heads, dtype = (HEADS, torch.bfloat16) if device == "cuda" else (1, torch.float32)
    q, k, v = torch.randn(3, sequences * LENGTH, heads, DIM, device=device, dtype=dtype)
    return q, k, v, torch.arange(sequences + 1, device=device, dtype=torch.int32) * LENGTH


def time_round(calls: list[Call], device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    start = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - start) / len(calls) * 1e6


def medians(cases: list[list[Call]], device: str) -> list[float]:
    """The cases take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[time_round(calls, device) for calls in cases] for _ in range(ROUNDS)]
    serrate.synchronize()
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def flash_attention_2(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    return torch.ops.aten._flash_attention_forward(q, k, v, offsets, offsets, LENGTH, LENGTH, 0.0, False, False)[0]


def print_plain_calls(batch: Batch, device: str) -> None:
    def repeated(function: Callable[..., object], **options: object) -> list[Call]:
        return [functools.partial(function, *batch, **options)] * CALLS

    cases = {
        "serrate": repeated(serrate.attention),
        "serrate, causal": repeated(serrate.attention, causal=True),
        "serrate, out=": repeated(serrate.attention, out=torch.empty_like(batch[0])),
        "serrate, return_lse": repeated(serrate.attention, return_lse=True),
    }
    if device == "cuda":
        changing = [make_batch(sequences, device) for sequences in range(1, CALLS + 1)]
        cases["serrate, a new shape each call"] = [functools.partial(serrate.attention, *each) for each in changing]
        cases["PyTorch's FlashAttention-2"] = repeated(flash_attention_2)
    print("\n## host time of a Python call\n\n| call | microseconds |\n|---|--:|")
    for name, microseconds in zip(cases, medians(list(cases.values()), device), strict=True):
        print(f"| {name} | {microseconds:.1f} |")


def passes(function: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> dict[str, Call]:
    """The ways to run a function of these tensors."""
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    grad_out = torch.randn_like(function(*tensors))
    return {
        "forward": lambda: function(*tensors),
        "forward, requires_grad": lambda: function(*leaves),
        "forward + backward": lambda: torch.autograd.grad(function(*leaves), leaves, grad_out),
    }


def print_operators(batch: Batch, device: str) -> None:
    """PyTorch's attention and softmax get the same sequences as a dense batch, which is its quickest way."""
    q, k, v, offsets = batch
    dense = [rows.unflatten(0, (-1, LENGTH)).transpose(1, 2) for rows in (q, k, v)]
    x = q.flatten(1)
    width = x.shape[1]
    scale, bias = x.new_ones(width), x.new_zeros(width)
    attention = passes(lambda q, k, v: serrate.torch.attention(q, k, v, offsets), q, k, v)
    pairs = {
        "attention / scaled_dot_product_attention": (
            attention,
            passes(torch.nn.functional.scaled_dot_product_attention, *dense),
        ),
        "layer_norm / layer_norm": (
            passes(serrate.torch.layer_norm, x, scale, bias),
            passes(lambda x, scale, bias: torch.nn.functional.layer_norm(x, (width,), scale, bias), x, scale, bias),
        ),
        "jagged_softmax / softmax": (
            passes(lambda x: serrate.torch.jagged_softmax(x, offsets), x),
            passes(lambda x: torch.softmax(x, 1), x.unflatten(0, (-1, LENGTH))),
        ),
    }
    if device == "cuda":
        packed = passes(lambda q, k, v: flash_attention_2(q, k, v, offsets), q, k, v)
        pairs["attention / packed FlashAttention-2"] = (attention, packed)
    print("\n## host time of serrate.torch in eager mode, in microseconds\n")
    print("| serrate.torch / PyTorch | pass | serrate.torch | PyTorch | ratio |\n|---|---|--:|--:|--:|")
    for name, (ours, theirs) in pairs.items():
        for way in ours:
            own, stock = medians([[ours[way]] * STEPS, [theirs[way]] * STEPS], device)
            print(f"| {name} | {way} | {own:.1f} | {stock:.1f} | {own / stock:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        print("python_host_time: skipped, no GPU")
        return
    batch = make_batch(SEQUENCES if device == "cuda" else 1, device)
    print_plain_calls(batch, device)
    print_operators(batch, device)


if __name__ == "__main__":
    main()
