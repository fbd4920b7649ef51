"""Whether attention's time grows faster than the batch: each case ten times over, in one call and in ten."""

from collections.abc import Iterator

import serrate
import torch

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, workloads
from . import attention

COMPILES = False

_COPIES = 10
# Results are held for both columns' graphs, and are checked in float32.
_MEMORY_OVER_TRAFFIC = 5


def cases(device: Device) -> list[Case]:
    if not device.is_gpu:
        return []
    memory = torch.cuda.get_device_properties(device.name).total_memory
    return [
        case
        for case in workloads("attention")
        if _MEMORY_OVER_TRAFFIC * _COPIES * attention.least_work(case, device)[0] < memory
    ]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    """Both columns do the same work on the same data, so the cache and the clock treat them alike."""
    whole = case | {"lengths": case["lengths"] * _COPIES}
    once = _attend(case, device)

    def in_parts(*inputs: Tensor) -> list[Tensor]:
        return [once(*part) for part in zip(*(tensor.chunk(_COPIES) for tensor in inputs), strict=True)]

    yield Comparison(
        "tenfold",
        *attention.least_work(whole, device),
        inputs=[_inputs(whole, device)],
        serrate=_attend(whole, device),
        peers={"ten_calls": Peer(in_parts, restore=torch.cat)},
        has_portable=False,
    )


def _inputs(case: Case, device: Device) -> list[Tensor]:
    lengths, heads = case["lengths"], (case["heads"], case["kv_heads"], case["kv_heads"])
    if not case.get("padded_with_mask"):
        return [device.randn(sum(lengths), count, case["head_dim"]) for count in heads]
    qkv = [device.randn(len(lengths), count, attention.MASKED_POSITIONS, case["head_dim"]) for count in heads]
    return [*qkv, attention.random_mask(torch.tensor(lengths, device=device.name), device)]


def _attend(case: Case, device: Device) -> Call:
    if not case.get("padded_with_mask"):
        return attention.packed_call(case, device.offsets(case["lengths"]))
    lengths = torch.tensor(case["lengths"], device=device.name)
    return lambda q, k, v, mask: serrate.variable_length_memory_efficient_attention(q, k, v, lengths, lengths, mask)
