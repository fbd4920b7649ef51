"""Attention forward and backward together, as one step of training runs them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import serrate
import torch

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, rotation
from . import attention

COMPILES = True

_WIDEST_CUDNN_HEAD = 128  # Its backward pass over packed input faults on wider ones.


def cases(device: Device) -> list[Case]:
    return [case for case in attention.cases(device) if not case.get("padded_with_mask")]


def least_work(case: Case, device: Device) -> tuple[int, int]:
    """Forward moves q, k, v and out; backward moves them again, and a gradient of each. It has 5 products to 2."""
    nbytes, operations = attention.least_work(case, device)
    return 3 * nbytes, 7 * operations // 2


def both_ways(deterministic: bool = False, **options: Any) -> Call:
    """serrate's two passes, with the gradient of a relative bias if there is one."""
    terms: list[Any] = ["relative_bias"] if "relative_bias" in options else []

    def step(grad_out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        out, lse = serrate.attention(q, k, v, return_lse=True, **options)
        return serrate.attention_backward(
            grad_out, q, k, v, out, lse, grad_terms=terms, deterministic=deterministic, **options
        )

    return step


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    total, heads, kv_heads, dim = sum(case["lengths"]), case["heads"], case["kv_heads"], case["head_dim"]
    offsets = device.offsets(case["lengths"])
    window = tuple(case["window"]) if "window" in case else None
    options = {"q_offsets": offsets, "causal": case.get("causal", False), "window": window}
    peers = {name: differentiated(peer) for name, peer in _forward_peers(case, device, offsets).items()}
    if "cudnn" in peers:  # On packed input, PyTorch 2.11 gets wrong gradients from it. Its time still counts.
        peers["cudnn"] = replace(peers["cudnn"], same_result=False)
    if device.is_gpu:
        peers["deterministic"] = Peer(both_ways(deterministic=True, **options), ranked=False)
    nbytes, operations = least_work(case, device)
    yield Comparison(
        "attention forward + backward",
        nbytes,
        operations,
        inputs=rotation(lambda: [device.randn(total, n, dim) for n in (heads, heads, kv_heads, kv_heads)], nbytes),
        serrate=both_ways(**options),
        peers=peers,
    )


def _forward_peers(case: Case, device: Device, offsets: Tensor) -> dict[str, Peer]:
    if not device.is_gpu:
        return {"torch_padded": attention.padded_peer(case["lengths"])}
    # mem_efficient is called there without the log-sum-exp that its backward pass needs.
    left_out = {"mem_efficient", "cudnn"} if case["head_dim"] > _WIDEST_CUDNN_HEAD else {"mem_efficient"}
    return {name: peer for name, peer in attention.packed_peers(case, offsets).items() if name not in left_out}


def with_backward(forward: Call) -> Call:
    """The call under autograd: it takes the gradient of its result first, and returns those of its inputs."""

    def step(grad_out: Tensor, *qkv: Tensor) -> tuple[Tensor, ...]:
        leaves = [tensor.detach().requires_grad_() for tensor in qkv]
        with torch.enable_grad():
            return tuple(torch.autograd.grad(forward(*leaves), leaves, grad_out))

    return step


def differentiated(peer: Peer) -> Peer:
    """The peer, `with_backward`."""
    call, build, restore = peer.call, peer.build, peer.restore
    return replace(
        peer,
        call=with_backward(call) if call else None,
        build=(lambda: with_backward(build())) if build else None,
        restore=(lambda gradients: [restore(gradient) for gradient in gradients]) if restore else None,
    )
