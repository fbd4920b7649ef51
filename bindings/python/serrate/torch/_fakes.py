"""The results of an operator on fake and meta tensors, whose shapes the C library describes as it does real ones.

The library takes numbers, and a size may be a symbol. So the kernel gets a tag for each size, and no values. Every size
of a result is one of an argument, or one more or less, which its tag tells apart.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._devices import CPU
from .._dtypes import NAMES, code_of
from .._kinds import KINDS, Kind
from .._memory import View

_SPACING = 3


class _Tags:
    def __init__(self) -> None:
        self._sizes: list[Any] = []

    def tag(self, size: Any) -> int:
        self._sizes.append(size)
        return len(self._sizes) * _SPACING

    def size(self, tag: int) -> Any:
        index, rest = divmod(tag + 1, _SPACING)
        return self._sizes[index - 1] + (rest - 1)


@dataclasses.dataclass
class _Tagged:
    """Stands in for a tensor."""

    tensor: torch.Tensor
    shape: tuple[int, ...]
    tags: _Tags


class _TaggedKind(Kind):
    has_values = False

    def device(self, array: Any) -> int:
        return CPU

    def view(self, array: Any, stream: int) -> View:
        return View(0, code_of(array.tensor.dtype), CPU, array.shape, (0,) * len(array.shape))

    def view_new(self, array: Any, stream: int) -> View:
        return View(0, code_of(array.dtype), CPU, (), ())

    def empty(self, like: Any, shape: Sequence[int], dtype: int) -> Any:
        return like.tensor.new_empty([like.tags.size(tag) for tag in shape], dtype=getattr(torch, NAMES[dtype]))


KINDS[_Tagged] = _TaggedKind()


def fake_results(kernel: Callable[..., Any], size_names: Sequence[str], /, **arguments: Any) -> Any:
    """What `kernel` would return. `size_names` are its arguments that are sizes."""
    tags = _Tags()

    def stand_in(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return _Tagged(value, tuple(map(tags.tag, value.shape)), tags)
        if name in size_names and value is not None:
            return tags.tag(value)
        return 0 if isinstance(value, torch.SymInt | torch.SymFloat) else value  # No shape depends on it.

    return kernel(**{name: stand_in(name, value) for name, value in arguments.items()})
