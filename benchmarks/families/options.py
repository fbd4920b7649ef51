"""What attention's options cost, forward and with the backward pass."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import serrate
import torch

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, in_float32, rotation, workloads
from . import attention, attention_backward
from .attention_backward import both_ways

COMPILES = False

_CASES = ("queries", "sentences", "passages", "chat", "documents")
_SHAPES = ((2, 4096), (256, 256))
_HEAD_DIMS = (32, 64, 96, 128, 256)
_MODEL_WIDTH = 1024
_RELATIVE_RADIUS = 128
_PADDED_POSITIONS = 1024
_BOTH_WAYS = " + backward"


def cases(device: Device) -> list[Case]:
    def shape(name: str, lengths: list[int], dim: int) -> Case:
        heads = _MODEL_WIDTH // dim
        return {"name": name, "lengths": lengths, "heads": heads, "kv_heads": heads, "head_dim": dim}

    if not device.is_gpu:
        return []
    draw = random.Random(0)
    found = workloads("attention", _CASES)
    for (batch, length), dim in itertools.product(_SHAPES, _HEAD_DIMS):
        found.append(shape(f"{batch}x{length}-d{dim}-options", [length] * batch, dim) | {"is_shape": True})
    for dim, causal in ((64, False), (128, True)):
        lengths = [draw.randint(_PADDED_POSITIONS // 4, _PADDED_POSITIONS) for _ in range(32)]
        found.append(shape(f"d{dim}{'-causal' * causal}", lengths, dim) | {"causal": causal, "is_padded": True})
    return [case | {"quick": True} for case in found]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    return (_with_masks if case.get("is_padded") else _with_options)(case, device)


def _forward(**options: Any) -> Call:
    return lambda grad_out, q, k, v: serrate.attention(q, k, v, **options)


def _with_options(case: Case, device: Device) -> Iterator[Comparison]:
    """The peer is the same call without the option."""
    tokens, heads, offsets = sum(case["lengths"]), case["heads"], device.offsets(case["lengths"])
    plain = {"q_offsets": offsets, "causal": case.get("causal", False)}
    options: dict[str, dict[str, Any]] = {
        "soft cap": {"softcap": 30.0},
        "ALiBi": {"alibi_slopes": torch.rand(heads, device=device.name) / 8},
    }
    ways: dict[str, Callable[..., Call]] = {"": _forward}
    if not case.get("is_shape"):
        ways[_BOTH_WAYS] = both_ways
        options["dropout"] = {"dropout": serrate.Dropout(0.1, seed=0)}
        options["relative bias"] = {"relative_bias": device.randn(heads, 2 * _RELATIVE_RADIUS + 1, dtype=torch.float32)}
        spare = offsets[-1:].expand(tokens + 1 - len(offsets))
        options["padded offsets"] = {"q_offsets": torch.cat([offsets, spare])}
    nbytes, _ = attention.least_work(case, device)
    counts = (heads, heads, case["kv_heads"], case["kv_heads"])
    inputs = rotation(lambda: [device.randn(tokens, count, case["head_dim"]) for count in counts], nbytes)
    for (name, option), (suffix, way) in itertools.product(options.items(), ways.items()):
        call = way(**plain | option)
        least_work = attention_backward.least_work if suffix else attention.least_work
        yield Comparison(
            name + suffix,
            *least_work(case, device),
            inputs,
            call,
            {"plain": Peer(way(**plain), same_result=False)},
            reference=in_float32(call),  # float32 has kernels of its own.
            has_portable=False,
        )


def _with_masks(case: Case, device: Device) -> Iterator[Comparison]:
    """A padded batch, whose masks say what lengths would. Every query is computed, as under a mask it must be."""
    lengths, causal, positions = torch.tensor(case["lengths"], device=device.name), case["causal"], _PADDED_POSITIONS
    place = torch.arange(positions, device=device.name)
    keys = (place >= positions - lengths[:, None])[:, None, None]
    # A padding row sees itself, since PyTorch's gradients may be NaN for one that sees nothing.
    dense = keys & (place <= place[:, None]) if causal else keys.expand(-1, -1, positions, -1)
    dense = dense | (place == place[:, None]) if causal else dense.contiguous()
    additive = device.randn(*dense.shape).masked_fill_(~dense, -math.inf)

    def sdpa(backend: str, mask: Tensor) -> Peer:
        def forward(*qkv: Tensor) -> Tensor:
            return attention.sdpa(backend, *(t.transpose(1, 2) for t in qkv), attn_mask=mask).transpose(1, 2)

        return attention_backward.differentiated(Peer(forward, may_refuse=True))

    def sdpa_peers(mask: Tensor) -> dict[str, Peer]:
        backends = {"mem_efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION"}
        return {name: sdpa(backend, mask) for name, backend in backends.items()}

    by_lengths = {"lengths": Peer(both_ways(kv_lengths=lengths, causal=causal), same_result=False)}
    masks = {
        "a mask of the keys": (both_ways(bias=keys, causal=causal), by_lengths),
        "a dense bool mask": (both_ways(bias=dense), sdpa_peers(dense)),
        "a dense additive mask": (both_ways(bias=additive), sdpa_peers(additive)),
    }
    nbytes, _ = attention.least_work(case, device)
    work = attention_backward.least_work(case, device)
    shape = (len(lengths), positions, case["heads"], case["head_dim"])
    inputs = rotation(lambda: [device.randn(*shape) for _ in range(4)], nbytes)
    for name, (call, peers) in masks.items():
        wide = both_ways(bias=additive.float()) if "additive" in name else call
        yield Comparison(name, *work, inputs, call, peers, reference=in_float32(wide), has_portable=False)
