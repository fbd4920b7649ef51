"""Refusals that read the same in eager mode and under torch.compile."""

from collections.abc import Sequence

import torch

from ..._errors import UnsupportedError
from .._library import Tensor

Objection = tuple[Tensor | bool, str]
"""A condition, which may lie on the device, and the message for when it holds."""


def can_read(tensor: Tensor) -> bool:
    """Whether the host may branch on the tensor's values."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or tensor.is_meta:
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _raise_first(conditions: Tensor, messages: str) -> Tensor:
    if can_read(conditions):
        for holds, message in zip(conditions.tolist(), messages.split("\n"), strict=True):
            if holds:
                raise UnsupportedError(message)
    else:  # A CUDA graph cannot wait for the host.
        torch._assert_async(~conditions.any(), messages)
    return conditions.new_zeros(())


_refuse = torch.library.custom_op("serrate::refuse", _raise_first, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
_refuse.register_fake(lambda conditions, messages: conditions.new_empty(()))


def unless(objections: Sequence[Objection], tensor: Tensor) -> Tensor:
    """Returns the tensor, or raises the first objection that holds. The device is asked once for all of them.

    A compiled graph raises when it runs. Use the result, or the compiler drops the check.
    """
    objections = [(holds, message) for holds, message in objections if holds is not False]
    if not objections:
        return tensor
    conditions = [tensor.new_ones((), dtype=torch.bool) if holds is True else holds for holds, _ in objections]
    stacked = torch.stack([holds.to(tensor.device) for holds in conditions])
    messages = "\n".join([message for _, message in objections])
    if torch.compiler.is_compiling():
        return tensor + torch.ops.serrate.refuse(stacked, messages)
    if objections[0][0] is True:
        raise UnsupportedError(objections[0][1])
    _raise_first(stacked, messages)
    return tensor
