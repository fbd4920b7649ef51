"""What a family's module is written against."""

import functools
import importlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

import torch

Tensor: TypeAlias = Any
Case: TypeAlias = dict[str, Any]
Arguments: TypeAlias = Sequence[Any]
Call: TypeAlias = Callable[..., Any]
"""Takes one set of inputs and returns a new array, or a sequence of them."""
Timer: TypeAlias = Literal["graph", "kernels", "wall"]

# Four times an H100's L2 cache.
_ROTATION_BYTES = 200e6


@dataclass(frozen=True)
class Device:
    """Where the cases run: in bfloat16 on a GPU, and in float32 on the CPU."""

    name: Literal["cuda", "cpu"]

    @property
    def is_gpu(self) -> bool:
        return self.name == "cuda"

    @property
    def dtype(self) -> Any:
        return torch.bfloat16 if self.is_gpu else torch.float32

    @property
    def element_bytes(self) -> int:
        return int(self.dtype.itemsize)

    def randn(self, *shape: int, dtype: Any = None) -> Tensor:
        return torch.randn(*shape, device=self.name, dtype=dtype or self.dtype)

    def offsets(self, lengths: Sequence[int], dtype: Any = torch.int32) -> Tensor:
        return torch.tensor([0, *lengths]).cumsum(0).to(self.name, dtype)


@dataclass(frozen=True)
class Peer:
    """Another way to do serrate's work."""

    call: Call | None = None
    build: Callable[[], Call] | None = None
    """In place of `call`, where that must be compiled. It runs only if the peer is chosen, and under --warm."""
    prepare: Callable[..., Arguments] | None = None
    """Turns one of serrate's input sets into this peer's, untimed."""
    restore: Callable[[Any], Any] | None = None
    """Turns this peer's result into serrate's form for the check, untimed."""
    same_result: bool = True
    """False if it computes something slightly different, which is then not checked."""
    ranked: bool = True
    """False keeps it out of the ratio: for what is shown for scale, or cannot be installed."""
    may_refuse: bool = False
    """Otherwise its failure fails the run."""
    capturable: bool = True
    """False if a CUDA graph cannot hold it. It and serrate are then compared by their kernels' times."""


@dataclass(frozen=True)
class Comparison:
    """One row of one table."""

    table: str
    nbytes: float
    """The least traffic: every input read once, and every output written once."""
    operations: float
    """Floating-point operations; an int8 one counts as a half."""
    inputs: Sequence[Arguments]
    """From `rotation`."""
    serrate: Call
    peers: dict[str, Peer]
    reference: Call | None = None
    """Gives the right result for an input set. By default, the first peer with `same_result` does."""
    tolerance: float = 0.01
    """The largest relative L2 error."""
    has_portable: bool = True
    """Whether forcing the portable path changes the kernels, and so earns a column."""
    by_wall_clock: bool = False
    """For GPU calls that wait. The CPU is always timed so."""
    published: dict[str, float] = field(default_factory=dict)
    """Microseconds that others state for the same work, by column. They count in the ratio."""


class Family(Protocol):
    """A module of families/."""

    COMPILES: bool
    """Whether any of its peers has a `build`."""

    def cases(self, device: Device) -> list[Case]:
        """The cases that suit the device, each with a "name". It must take no time.

        A case with "quick" set is one of hundreds: it is prepared in one of several processes, and timed more briefly.
        """

    def comparisons(self, case: Case, device: Device) -> Iterator[Comparison]:
        """Makes the case's inputs, and yields its row of each table."""


@functools.cache
def _workloads() -> dict[str, list[Case]]:
    return dict(json.loads(Path(__file__).with_name("workloads.json").read_text()))


def workloads(section: str, names: Sequence[str] | None = None) -> list[Case]:
    """A section of workloads.json, or only the cases of these names."""
    return [case for case in _workloads()[section] if names is None or case["name"] in names]


def rotation(make: Callable[[], Arguments], nbytes: float) -> list[Arguments]:
    """Enough input sets, for calls that move `nbytes` each, that none is still in the cache when its turn comes."""
    return [make() for _ in range(min(16, math.ceil(_ROTATION_BYTES / nbytes)))]


def in_float32(call: Call) -> Call:
    """The call on float32 copies of its tensors, as a reference."""
    return lambda *tensors: call(*(tensor.float() for tensor in tensors))


def optional(module: str) -> Any:
    """The module, or None where it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None
