"""Dropout, as attention, the norms and the blocks take it."""

import dataclasses
from typing import Any, Literal

from . import _native
from ._call import Array
from ._errors import InvalidArgumentError
from ._options import choose, integer

_MODES: dict[str, int] = {
    "upscale_in_train": _native.SERRATE_DROPOUT_UPSCALE_IN_TRAINING,
    "downscale_in_infer": _native.SERRATE_DROPOUT_DOWNSCALE_IN_INFERENCE,
}


@dataclasses.dataclass(frozen=True)
class Dropout:
    """A dropout mask, which depends on these values and each element's position alone, and not on the device.

    Attributes:
        rate: The probability of a zero, from 0 to 1.
        seed: Any integer; its low 64 bits count.
        offset: The same. Give each call that shares a seed an offset of its own.
        state: Two int64 on the device that are added to seed and offset, for a new mask in each replay of a graph.
        mode: "upscale_in_train" divides by 1 - rate in training. "downscale_in_infer" multiplies by it in inference.
        training: False drops nothing.
    """

    rate: float
    seed: int
    offset: int = 0
    _: dataclasses.KW_ONLY
    state: Array | None = None
    mode: Literal["upscale_in_train", "downscale_in_infer"] = "upscale_in_train"
    training: bool = True


def dropout_fields(dropout: Dropout | None) -> dict[str, Any]:
    """The struct's fields for a dropout."""
    if dropout is None:
        return {}
    if not isinstance(dropout, Dropout):
        raise InvalidArgumentError(f"dropout is {dropout!r}; it must be a serrate.Dropout(rate, seed)")
    fields = {"dropout_state": dropout.state, "dropout_rate": dropout.rate, "dropout_inference": not dropout.training}
    for name, value in (("dropout_seed", dropout.seed), ("dropout_offset", dropout.offset)):
        fields[name] = (integer(name, value) + 2**63) % 2**64 - 2**63
    return fields | {"dropout_mode": choose("the dropout's mode", dropout.mode, _MODES)}
