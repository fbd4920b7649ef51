"""Causal attention with heads of 512, which FlashAttention 2 and cuDNN refuse: forward, and with the backward pass."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, in_float32, rotation, workloads
from . import attention, attention_backward
from .attention_backward import both_ways, differentiated, with_backward

COMPILES = True


def cases(device: Device) -> list[Case]:
    """As wide as chat's own heads in all, and grouped alike."""
    shape = {"heads": 8, "kv_heads": 2, "head_dim": 512}
    return [case | shape for case in workloads("attention", ("chat",))] if device.is_gpu else []


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    lengths, heads, kv_heads, dim = case["lengths"], case["heads"], case["kv_heads"], case["head_dim"]
    offsets = device.offsets(lengths)
    nbytes, operations = attention.least_work(case, device)
    inputs = rotation(lambda: [device.randn(sum(lengths), n, dim) for n in (heads, heads, kv_heads, kv_heads)], nbytes)
    peers, reference = _peers(lengths, offsets, device), _each_sequence(lengths, _by_products)
    yield Comparison(
        f"heads of {dim}",
        nbytes,
        operations,
        inputs=[qkv for _, *qkv in inputs],
        serrate=attention.packed_call(case, offsets),
        peers=peers,
        reference=in_float32(reference),
    )
    yield Comparison(
        f"heads of {dim}, forward + backward",
        *attention_backward.least_work(case, device),
        inputs=inputs,
        serrate=both_ways(q_offsets=offsets, causal=True),
        peers={name: differentiated(peer) for name, peer in peers.items()},
        reference=in_float32(with_backward(reference)),
    )


def _ungrouped(call: Call) -> Call:
    """PyTorch's kernels for such heads need a key head for each query head."""
    return lambda q, *kv: call(
        q, *(t[:, :, None].expand(-1, -1, q.shape[1] // t.shape[1], -1).flatten(1, 2) for t in kv)
    )


def _each_sequence(lengths: list[int], attend: Call) -> Call:
    """`attend` takes [1, heads, tokens, dim]."""

    def loop(*qkv: Tensor) -> Tensor:
        sequences = zip(*(t[None].transpose(1, 2).split(lengths, 2) for t in qkv), strict=True)
        return torch.cat([attend(*each)[0].transpose(0, 1) for each in sequences])

    return _ungrouped(loop)


def _by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    mask = q.new_full((q.shape[2], q.shape[2]), -math.inf).triu(1)
    return torch.baddbmm(mask, q[0], k[0].mT, alpha=q.shape[3] ** -0.5).softmax(2) @ v


def _peers(lengths: list[int], offsets: Tensor, device: Device) -> dict[str, Peer]:
    def mem_efficient(*qkv: Tensor) -> Tensor:
        segments, needs_lse = (offsets, offsets, max(lengths), max(lengths)), qkv[0].requires_grad
        return attention.aten._efficient_attention_forward(*(t[None] for t in qkv), None, *segments, 0.0, 1, needs_lse)[
            0
        ][0]

    calls = {
        "torch_loop": _each_sequence(lengths, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)),
        "torch_products": _each_sequence(lengths, _by_products),
    }
    peers = {name: Peer(call, may_refuse=True) for name, call in calls.items()}
    if device.is_gpu:
        peers["mem_efficient"] = Peer(_ungrouped(mem_efficient), may_refuse=True)
        peers["flex"] = Peer(
            build=lambda: _ungrouped(attention.packed_flex(lengths, True, None, None)), may_refuse=True
        )
    return peers
