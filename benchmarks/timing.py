"""The three timers. Each makes a sampler, which returns the microseconds of one call.

A sample cycles through all the input sets and keeps every result until it ends, so outputs rotate as inputs do.
"""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import torch

from .frame import Arguments, Call, Timer

Sampler: TypeAlias = Callable[[], float]
Key = TypeVar("Key", bound=Hashable)

_LEAST_CALLS = 4
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 9
_SECONDS_FOR_MORE_ROUNDS = 1.0


def _repeated(inputs: Sequence[Arguments]) -> list[Arguments]:
    return list(inputs) * math.ceil(_LEAST_CALLS / len(inputs))


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _graph_sampler(call: Call, inputs: Sequence[Arguments]) -> Sampler:
    """Device time of a CUDA graph's replay: every kernel and the gaps between them, but no host time."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            call(*inputs[0])
    torch.cuda.synchronize()
    calls = _repeated(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        results = [call(*arguments) for arguments in calls]
    graph.replay()

    def sample() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The device spins for a moment, so that the host has launched the graph when the clock starts.
        torch.cuda._sleep(400_000)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(results)

    # The graph holds only addresses, so the sampler must keep the inputs and whatever `call` refers to.
    vars(sample)["kept"] = call, calls
    return sample


def _kernel_sampler(call: Call, inputs: Sequence[Arguments]) -> Sampler:
    """The time for which at least one kernel runs: no gaps and no host time."""
    calls = _repeated(inputs)

    def sample() -> float:
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            results = [call(*arguments) for arguments in calls]
            torch.cuda.synchronize()
        kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        if len(kernels) < len(results):
            raise RuntimeError(f"the profiler saw {len(kernels)} kernels in {len(results)} calls")
        busy, reached = 0.0, -math.inf
        for start, end in sorted((kernel.time_range.start, kernel.time_range.end) for kernel in kernels):
            busy += max(end - max(start, reached), 0)
            reached = max(reached, end)
        return busy / len(results)

    return sample


def _wall_sampler(call: Call, inputs: Sequence[Arguments]) -> Sampler:
    def sample() -> float:
        _wait()
        time.sleep(0.1)  # Another library's idle threads spin for about this long.
        start = time.perf_counter()
        results = [call(*arguments) for arguments in inputs]
        _wait()
        return (time.perf_counter() - start) * 1e6 / len(results)

    return sample


def sampler(timer: Timer, call: Call, inputs: Sequence[Arguments]) -> Sampler:
    return {"graph": _graph_sampler, "kernels": _kernel_sampler, "wall": _wall_sampler}[timer](call, inputs)


def medians(samplers: Mapping[Key, Sampler]) -> dict[Key, float]:
    """Takes a sample of each in turn, round after round, so that a drifting clock treats all alike."""
    samples: dict[Key, list[float]] = {key: [] for key in samplers}
    deadline = time.perf_counter() + _SECONDS_FOR_MORE_ROUNDS
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and done % 2 == 1 and time.perf_counter() > deadline:
            break
        for key, sample in samplers.items():
            samples[key].append(sample())
    return {key: statistics.median(values) for key, values in samples.items()}
