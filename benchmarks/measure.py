"""Turns a comparison into a row of figures: it checks each result, then times all that passed."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import serrate
import torch

from .frame import Call, Case, Comparison, Device, Peer, Timer
from .timing import THOROUGH, Effort, Sampler, load_gpu_timers, medians, sampler

SERRATE = "serrate"
PORTABLE = "portable"
# In a quick case, a call whose floor is this many microseconds is a sample by itself.
_LONG_FLOOR = 500
_QUICK_SECONDS_FOR_MORE_ROUNDS = 0.03


@dataclass(frozen=True)
class Ceilings:
    """The most that this device does in a microsecond."""

    copied_bytes: float
    operations: float


@dataclass
class Row:
    """Times are in microseconds. A ratio is a peer's time over serrate's, by the same timer."""

    table: str
    case: str
    floor: float
    times: dict[str, float] = field(default_factory=dict)
    serrate_kernels: float | None = None
    """serrate's time by the timer of the peers that a graph cannot hold."""
    ratios: dict[str, float] = field(default_factory=dict)
    best_peer: str | None = None
    refusals: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def _default_timer(device: Device) -> Timer:
    return "graph" if device.is_gpu else "wall"


def measure_ceilings(device: Device) -> Ceilings:
    count, side = (2**28, 8192) if device.is_gpu else (2**26, 2048)
    source, target, matrix = device.randn(count), device.randn(count), device.randn(side, side)
    timer = _default_timer(device)
    copy = medians(timer, {"copy": sampler(timer, lambda: torch.neg(source, out=target), [()])})["copy"]
    product = medians(timer, {"product": sampler(timer, torch.mm, [(matrix, matrix)])})["product"]
    return Ceilings(2 * count * device.element_bytes / copy, 2 * side**3 / product)


def _require_close(found: Any, wanted: Any, tolerance: float) -> None:
    if isinstance(wanted, tuple | list):
        for found_part, wanted_part in zip(found, wanted, strict=True):
            _require_close(found_part, wanted_part, tolerance)
        return
    found, wanted = torch.as_tensor(found), torch.as_tensor(wanted)
    if found.shape != wanted.shape:
        raise ValueError(f"its result has shape {tuple(found.shape)}, and the reference's {tuple(wanted.shape)}")
    dtype = torch.float32 if wanted.is_floating_point() else torch.float64
    error = float((found.to(dtype) - wanted.to(dtype)).norm() / wanted.to(dtype).norm())
    if not error <= tolerance:
        raise ValueError(f"its relative error is {error:.3g}; the limit is {tolerance}")


def _call_of(peer: Peer) -> Call:
    call = peer.build() if peer.build else peer.call
    if call is None:
        raise TypeError("a peer needs a call or a build")
    return call


def _first_result(comparison: Comparison, peer: Peer, call: Call) -> Any:
    result = call(*(peer.prepare(*comparison.inputs[0]) if peer.prepare else comparison.inputs[0]))
    return peer.restore(result) if peer.restore else result


def _reference_result(comparison: Comparison) -> Any:
    if comparison.reference:
        return comparison.reference(*comparison.inputs[0])
    for peer in comparison.peers.values():
        if peer.same_result and not peer.may_refuse:
            return _first_result(comparison, peer, _call_of(peer))
    raise TypeError("no peer gives the same result, so the comparison needs a reference")


def _columns(comparison: Comparison, device: Device, is_chosen: Callable[[str], bool]) -> dict[str, Peer]:
    def portable(*arguments: Any) -> Any:
        with serrate.options(force_portable=True):
            return comparison.serrate(*arguments)

    columns = dict(comparison.peers)
    if comparison.has_portable and serrate.device_info(device.name).path == "hopper":
        columns[PORTABLE] = Peer(portable, ranked=False)
    return {name: peer for name, peer in columns.items() if is_chosen(name)} | {SERRATE: Peer(comparison.serrate)}


@contextlib.contextmanager
def _noting_errors(notes: dict[str, str], name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Libraries refuse with every kind of exception, and the other columns still count.
        notes[name] = f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]


def warm(comparison: Comparison, is_chosen: Callable[[str], bool]) -> None:
    """Compiles the peers that need it, which fills PyTorch's caches on disk."""
    torch.compiler.reset()
    for name, peer in comparison.peers.items():
        if peer.build and is_chosen(name):
            with contextlib.suppress(Exception) if peer.may_refuse else contextlib.nullcontext():
                _first_result(comparison, peer, peer.build())


def rehearse(comparison: Comparison, device: Device, is_chosen: Callable[[str], bool]) -> None:
    """Calls every column once, so that this process has its plans and kernels. `measure` reports what fails."""
    for peer in _columns(comparison, device, is_chosen).values():
        with contextlib.suppress(Exception):
            found = _first_result(comparison, peer, _call_of(peer))
            _require_close(found, found, comparison.tolerance)
    if device.is_gpu:
        with contextlib.suppress(Exception):
            load_gpu_timers()


def _effort(floor: float, is_quick: bool) -> Effort:
    if not is_quick:
        return THOROUGH
    return Effort(1 if floor > _LONG_FLOOR else THOROUGH.least_calls, _QUICK_SECONDS_FOR_MORE_ROUNDS)


def _rank(row: Row, peers: dict[str, Peer], times: dict[tuple[str, Timer], float]) -> None:
    for (name, timer), time in times.items():
        if name in peers and (SERRATE, timer) in times:
            row.ratios[name] = time / times[SERRATE, timer]
    ranked = [name for name in row.ratios if peers[name].ranked]
    row.best_peer = min(ranked, key=row.ratios.__getitem__, default=None)


def measure(
    comparison: Comparison, case: Case, device: Device, ceilings: Ceilings, is_chosen: Callable[[str], bool]
) -> Row:
    floor = max(comparison.nbytes / ceilings.copied_bytes, comparison.operations / ceilings.operations)
    row = Row(comparison.table, case["name"], floor)
    effort = _effort(floor, case.get("quick", False))
    if any(peer.build for peer in comparison.peers.values()):
        torch.compiler.reset()
    wanted = None
    with _noting_errors(row.failures, "reference"):
        wanted = _reference_result(comparison)
    if wanted is None:
        return row

    timer = "wall" if comparison.by_wall_clock else _default_timer(device)
    samplers: dict[tuple[str, Timer], Sampler] = {}
    for name, peer in _columns(comparison, device, is_chosen).items():
        with _noting_errors(row.refusals if peer.may_refuse else row.failures, name):
            call = _call_of(peer)
            found = _first_result(comparison, peer, call)
            if peer.same_result:
                _require_close(found, wanted, comparison.tolerance)
            del found
            inputs = [peer.prepare(*each) if peer.prepare else each for each in comparison.inputs]
            own_timer: Timer = "kernels" if timer == "graph" and not peer.capturable else timer
            samplers[name, own_timer] = sampler(own_timer, call, inputs, effort)
    if (SERRATE, timer) in samplers and any(own_timer == "kernels" for _, own_timer in samplers):
        samplers[SERRATE, "kernels"] = sampler("kernels", comparison.serrate, comparison.inputs, effort)

    # Times by different timers never meet in a ratio, and the profiler is slow, so each timer has its own rounds.
    times: dict[tuple[str, Timer], float] = {}
    for each in (timer, "kernels"):
        with _noting_errors(row.failures, f"the {each} timer"):
            times |= medians(each, {key: sample for key, sample in samplers.items() if key[1] == each}, effort)
    times |= {(name, timer): time for name, time in comparison.published.items() if is_chosen(name)}
    _rank(row, comparison.peers | dict.fromkeys(comparison.published, Peer()), times)
    row.serrate_kernels = times.pop((SERRATE, "kernels"), None)
    row.times = {name: time for (name, _), time in times.items()}
    return row
