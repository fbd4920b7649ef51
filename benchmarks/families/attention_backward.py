"""Attention forward and backward together, as one step of training runs them."""

from collections.abc import Iterator
from dataclasses import replace

import serrate
import torch

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, rotation
from . import attention

COMPILES = True

_WIDEST_CUDNN_HEAD = 128  # Its backward pass over packed input faults on wider ones.


def cases(device: Device) -> list[Case]:
    return [case for case in attention.cases(device) if not case.get("padded_with_mask")]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    total, heads, kv_heads, dim = sum(case["lengths"]), case["heads"], case["kv_heads"], case["head_dim"]
    offsets = device.offsets(case["lengths"])
    causal, window = case.get("causal", False), tuple(case["window"]) if "window" in case else None

    def both_ways(deterministic: bool) -> Call:
        def step(grad_out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
            out, lse = serrate.attention(q, k, v, offsets, causal=causal, window=window, return_lse=True)
            return serrate.attention_backward(
                grad_out, q, k, v, out, lse, offsets, causal=causal, window=window, deterministic=deterministic
            )

        return step

    peers = {name: differentiated(peer) for name, peer in _forward_peers(case, device, offsets).items()}
    if "cudnn" in peers:  # On packed input, PyTorch 2.11 gets wrong gradients from it. Its time still counts.
        peers["cudnn"] = replace(peers["cudnn"], same_result=False)
    if device.is_gpu:
        peers["deterministic"] = Peer(both_ways(deterministic=True), ranked=False)
    # Forward moves q, k, v and out; backward moves them again, and a gradient of each. It takes 5 products to their 2.
    nbytes = 6 * device.element_bytes * total * dim * (heads + kv_heads)
    yield Comparison(
        "attention forward + backward",
        nbytes,
        14 * attention.visible_pairs(case) * heads * dim,
        inputs=rotation(lambda: [device.randn(total, n, dim) for n in (heads, heads, kv_heads, kv_heads)], nbytes),
        serrate=both_ways(deterministic=False),
        peers=peers,
    )


def _forward_peers(case: Case, device: Device, offsets: Tensor) -> dict[str, Peer]:
    if not device.is_gpu:
        return {"torch_padded": attention.padded_peer(case["lengths"])}
    # mem_efficient is called there without the log-sum-exp that its backward pass needs.
    left_out = {"mem_efficient", "cudnn"} if case["head_dim"] > _WIDEST_CUDNN_HEAD else {"mem_efficient"}
    return {name: peer for name, peer in attention.packed_peers(case, offsets).items() if name not in left_out}


def differentiated(peer: Peer) -> Peer:
    """The peer under autograd: it takes the gradient of its result first, and returns those of its inputs."""

    def with_backward(forward: Call) -> Call:
        def step(grad_out: Tensor, *qkv: Tensor) -> tuple[Tensor, ...]:
            leaves = [tensor.detach().requires_grad_() for tensor in qkv]
            with torch.enable_grad():
                return tuple(torch.autograd.grad(forward(*leaves), leaves, grad_out))

        return step

    call, build, restore = peer.call, peer.build, peer.restore
    return replace(
        peer,
        call=with_backward(call) if call else None,
        build=(lambda: with_backward(build())) if build else None,
        restore=(lambda gradients: [restore(gradient) for gradient in gradients]) if restore else None,
    )
