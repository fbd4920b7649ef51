"""The three timers. Each makes a sampler, which returns the microseconds of one call.

A sample cycles through all the input sets and keeps every result until it ends, so outputs rotate as inputs do.
"""

import functools
import math
import statistics
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import torch

from .frame import Arguments, Call, Timer

Sampler: TypeAlias = Callable[[], float]
Key = TypeVar("Key", bound=Hashable)

_LEAST_ROUNDS = 3
_MOST_ROUNDS = 9
# The kernel of torch.cuda._sleep.
_MARKER = "spin_kernel"


class Effort(NamedTuple):
    least_calls: int
    """In a sample on a GPU."""
    seconds_for_more_rounds: float


THOROUGH = Effort(4, 1.0)


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _graph_sampler(call: Call, calls: Sequence[Arguments]) -> Sampler:
    """Device time of a CUDA graph's replay: every kernel and the gaps between them, but no host time."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call(*calls[0])
    torch.cuda.synchronize()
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


def _kernel_sampler(call: Call, calls: Sequence[Arguments]) -> Sampler:
    """Only makes the calls, after a marker, and counts them. `_kernel_samples` reads their times from a profile."""

    def sample() -> float:
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        results = [call(*arguments) for arguments in calls]
        torch.cuda.synchronize()
        return len(results)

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


def sampler(timer: Timer, call: Call, inputs: Sequence[Arguments], effort: Effort = THOROUGH) -> Sampler:
    if timer == "wall":
        return _wall_sampler(call, inputs)
    calls = list(inputs) * math.ceil(effort.least_calls / len(inputs))
    return _graph_sampler(call, calls) if timer == "graph" else _kernel_sampler(call, calls)


def _samples(samplers: Mapping[Key, Sampler], effort: Effort) -> list[tuple[Key, float]]:
    """Takes a sample of each in turn, round after round, so that a drifting clock treats all alike."""
    samples = []
    deadline = time.perf_counter() + effort.seconds_for_more_rounds
    for done in range(_MOST_ROUNDS):
        if done >= _LEAST_ROUNDS and done % 2 == 1 and time.perf_counter() > deadline:
            break
        samples += [(key, sample()) for key, sample in samplers.items()]
    return samples


def _busy_times(kernels: Iterable[tuple[float, float, str]]) -> list[float]:
    """From each kernel's start, end and name: for how long at least one ran, after each marker."""
    times, reached = [], -math.inf
    for start, end, name in sorted(kernels):
        if _MARKER in name:
            times.append(0.0)
        elif times:
            times[-1] += max(end - max(start, reached), 0)
            reached = max(reached, end)
    return times


def _kernel_samples(samplers: Mapping[Key, Sampler], effort: Effort) -> list[tuple[Key, float]]:
    """The time for which kernels run: no gaps and no host time. A profile is slow to start, so one holds all rounds."""
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        # A profile may miss its first kernel.
        torch.zeros(1, device="cuda").item()
        counts = _samples(samplers, effort)
    kernels = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    times = _busy_times((kernel.time_range.start, kernel.time_range.end, kernel.name) for kernel in kernels)
    if len(times) != len(counts) or not all(times):
        raise RuntimeError(f"the profiler saw kernels in {sum(map(bool, times))} of {len(counts)} samples")
    return [(key, busy / calls) for (key, calls), busy in zip(counts, times, strict=True)]


@functools.cache
def load_gpu_timers() -> None:
    """Pays for the first use of a graph and of the profiler."""
    for timer in ("graph", "kernels"):
        medians(timer, {timer: sampler(timer, torch.neg, [(torch.ones(1, device="cuda"),)])})


def medians(timer: Timer, samplers: Mapping[Key, Sampler], effort: Effort = THOROUGH) -> dict[Key, float]:
    samples = (_kernel_samples if timer == "kernels" and samplers else _samples)(samplers, effort)
    return {key: statistics.median(value for owner, value in samples if owner == key) for key in samplers}
