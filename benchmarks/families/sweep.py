"""Attention forward over many shapes, to find where it falls behind a peer."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from ..frame import Case, Comparison, Device, rotation, workloads
from . import attention

COMPILES = False

_LENGTHS = (1, 3, 16, 33, 64, 100, 128, 256, 512, 1024, 2048, 4096, 16384)
_HEAD_DIMS = (32, 64, 96, 128, 256)
_MOST_TOKENS = 2**17
_MOST_SEQUENCES = 4096
_RAGGED_POINTS = 25
_MODEL_WIDTH = 1024
_FLOAT32_SHAPES = ((1024, 16), (128, 128), (16, 1024), (2, 8192))
_FLOAT32_CASES = ("queries", "sentences", "passages", "documents")


def cases(device: Device) -> list[Case]:
    if not device.is_gpu:
        return []
    draw = random.Random(0)

    def point(name: str, lengths: list[int], dim: int, dtype: str | None = None) -> Case:
        dtype, causal, heads = dtype or draw.choice(("float16", "bfloat16")), draw.random() < 0.5, _MODEL_WIDTH // dim
        shape = {"lengths": lengths, "heads": heads, "kv_heads": heads, "head_dim": dim}
        return {"name": f"{name}-d{dim}-{dtype}{'-causal' * causal}", "dtype": dtype, "causal": causal, **shape}

    points = []
    for length, dim in itertools.product(_LENGTHS, _HEAD_DIMS):
        most = min(_MOST_TOKENS // length, _MOST_SEQUENCES)
        points += [point(f"{batch}x{length}", [length] * batch, dim) for batch in (1, round(most**0.5), most)]
    for index in range(_RAGGED_POINTS):
        median = 2 ** draw.uniform(2, 11)
        count = max(min(int(2 ** draw.uniform(12, 16) / median), _MOST_SEQUENCES), 2)
        lengths = [min(int(median * draw.lognormvariate(0, 0.8)) + 1, _LENGTHS[-1]) for _ in range(count)]
        points.append(point(f"{count}x~{median:.0f}", lengths, _HEAD_DIMS[index % len(_HEAD_DIMS)]))
    points += [case | {"dtype": "float32"} for case in workloads("attention", _FLOAT32_CASES)]
    for (batch, length), dim in itertools.product(_FLOAT32_SHAPES, _HEAD_DIMS):
        points.append(point(f"{batch}x{length}", [length] * batch, dim, "float32"))
    return [case | {"quick": True} for case in points]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    dtype = getattr(torch, case["dtype"])
    yield _in_float32(case, device) if dtype == torch.float32 else _beside_peers("sweep", case, device, dtype)


def _in_float32(case: Case, device: Device) -> Comparison:
    single = _beside_peers("float32", case, device, torch.float32)
    return replace(single, peers={"mem_efficient": single.peers["mem_efficient"]}, tolerance=1e-4)


def _beside_peers(table: str, case: Case, device: Device, dtype: Any) -> Comparison:
    tokens, dim, offsets = sum(case["lengths"]), case["head_dim"], device.offsets(case["lengths"])
    heads = (case["heads"], case["kv_heads"], case["kv_heads"])
    nbytes = 2 * dtype.itemsize * tokens * dim * (heads[0] + heads[1])
    # FlexAttention compiles for each shape. On equal lengths cuDNN's dense kernel is ahead of its packed one. On
    # sequences of one query the dense one refuses, and the packed one may never return.
    left_out = {"flex", "cudnn"} if len(set(case["lengths"])) == 1 else {"flex"}
    left_out |= {"cudnn_dense"} if max(case["lengths"]) == 1 else set()
    return Comparison(
        table,
        nbytes,
        4 * attention.visible_pairs(case) * heads[0] * dim,
        inputs=rotation(lambda: [device.randn(tokens, count, dim, dtype=dtype) for count in heads], nbytes),
        serrate=attention.packed_call(case, offsets),
        peers={
            name: replace(peer, may_refuse=peer.may_refuse or name.startswith("cudnn"))
            for name, peer in attention.packed_peers(case, offsets).items()
            if name not in left_out
        },
        has_portable=False,
    )
