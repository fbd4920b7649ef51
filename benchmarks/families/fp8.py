"""Attention on FP8 queries, keys and values, beside serrate's own on the same numbers in 16 bits."""

from collections.abc import Iterator

import serrate
import torch

from ..frame import Arguments, Case, Comparison, Device, Peer, Tensor, rotation, workloads
from . import attention
from .decode import FLOAT8_SCALE

COMPILES = False

# Rounding to e4m3 moves a weight by 2.7% in the root mean square, and random values do not average that out.
_TOLERANCE = 0.03


def cases(device: Device) -> list[Case]:
    return workloads("attention", ("documents", "even")) if device.is_gpu else []


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    tokens, dim, offsets = sum(case["lengths"]), case["head_dim"], device.offsets(case["lengths"])
    heads = (case["heads"], case["kv_heads"], case["kv_heads"])
    scales = dict.fromkeys(("q_scale", "k_scale", "v_scale"), torch.tensor([FLOAT8_SCALE], device=device.name))

    def rounded() -> Arguments:
        return [
            (device.randn(tokens, count, dim) / FLOAT8_SCALE).clamp(-448, 448).to(torch.float8_e4m3fn)
            for count in heads
        ]

    def widened(*qkv: Tensor) -> Arguments:
        return [rows.to(device.dtype) * FLOAT8_SCALE for rows in qkv]

    def narrow(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return serrate.attention(q, k, v, offsets, causal=case.get("causal", False), dtype=device.dtype, **scales)

    nbytes = tokens * dim * (sum(heads) + device.element_bytes * case["heads"])
    _, operations = attention.least_work(case, device)
    yield Comparison(
        "FP8 attention",
        nbytes,
        operations // 2,
        inputs=rotation(rounded, nbytes),
        serrate=narrow,
        peers={str(device.dtype).removeprefix("torch."): Peer(attention.packed_call(case, offsets), prepare=widened)},
        tolerance=_TOLERANCE,
    )
