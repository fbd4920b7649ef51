"""Attention forward."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import serrate
import torch
import torch.nn.functional as F

from ..frame import Arguments, Call, Case, Comparison, Device, Peer, Tensor, optional, rotation, workloads

COMPILES = True

aten = torch.ops.aten
MASKED_POSITIONS = 512
_FLEX_BLOCK = 128


def cases(device: Device) -> list[Case]:
    return workloads("attention", None if device.is_gpu else ("queries", "sentences", "passages"))


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    yield (_masked if case.get("padded_with_mask") else _packed)(case, device, *least_work(case, device))


def least_work(case: Case, device: Device) -> tuple[int, int]:
    """Bytes and operations."""
    heads, kv_heads, dim, pairs = case["heads"], case["kv_heads"], case["head_dim"], visible_pairs(case)
    nbytes = 2 * device.element_bytes * sum(case["lengths"]) * dim * (heads + kv_heads)
    mask_bytes = device.element_bytes * pairs if case.get("padded_with_mask") else 0
    return nbytes + mask_bytes, 4 * pairs * heads * dim


def visible_pairs(case: Case) -> int:
    longest = max(case["lengths"])
    left, right = case.get("window", (longest, longest))

    def pairs_on_one_side(length: int, reach: int) -> int:
        reach = max(min(reach, length - 1), 0)
        return reach * length - reach * (reach + 1) // 2

    right = 0 if case.get("causal") else right
    return sum(n + pairs_on_one_side(n, left) + pairs_on_one_side(n, right) for n in case["lengths"])


def sdpa(backend: str, *arguments: Tensor, **options: Any) -> Tensor:
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
        return F.scaled_dot_product_attention(*arguments, **options)


def _packed(case: Case, device: Device, nbytes: int, operations: int) -> Comparison:
    total, dim, offsets = sum(case["lengths"]), case["head_dim"], device.offsets(case["lengths"])
    heads = (case["heads"], case["kv_heads"], case["kv_heads"])
    return Comparison(
        "attention",
        nbytes,
        operations,
        inputs=rotation(lambda: [device.randn(total, count, dim) for count in heads], nbytes),
        serrate=packed_call(case, offsets),
        peers=packed_peers(case, offsets) if device.is_gpu else _cpu_peers(case["lengths"]),
    )


def packed_call(case: Case, offsets: Tensor) -> Call:
    causal, window = case.get("causal", False), tuple(case["window"]) if "window" in case else None
    return lambda q, k, v: serrate.attention(q, k, v, offsets, causal=causal, window=window)


def packed_peers(case: Case, offsets: Tensor) -> dict[str, Peer]:
    lengths, causal, longest = case["lengths"], case.get("causal", False), max(case["lengths"])
    left, right = case.get("window", (None, None))
    segments = (offsets, offsets, longest, longest)
    is_grouped = case["heads"] != case["kv_heads"]

    def fa2(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        window = {"window_size_left": left, "window_size_right": right}
        return aten._flash_attention_forward(q, k, v, *segments, 0.0, causal, False, **window)[0]

    def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return aten._cudnn_attention_forward(q, k, v, None, *segments, True, 0.0, causal, False)[0]

    def mem_efficient(*qkv: Tensor) -> Tensor:
        return aten._efficient_attention_forward(*(t[None] for t in qkv), None, *segments, 0.0, int(causal), False)[0][
            0
        ]

    def cudnn_dense(*qkv: Tensor) -> Tensor:
        dense = (t.view(len(lengths), longest, -1, case["head_dim"]).transpose(1, 2) for t in qkv)
        return sdpa("CUDNN_ATTENTION", *dense, is_causal=causal).transpose(1, 2).reshape(qkv[0].shape)

    peers = {"fa2": Peer(fa2)}
    if left is None:
        peers["cudnn"] = Peer(cudnn, capturable=False)
    if left is None and not is_grouped:
        peers["mem_efficient"] = Peer(mem_efficient)
    if statistics.median(lengths) < 1024 and not is_grouped:
        peers["flex"] = Peer(build=lambda: packed_flex(lengths, causal, left, right))
    if len(set(lengths)) == 1:
        peers["cudnn_dense"] = Peer(cudnn_dense)
    return peers | flash_attention_4(*segments, causal=causal, window_size=(left, right))


def flash_attention_4(*segments: Any, **options: Any) -> dict[str, Peer]:
    """The peer, where it is installed. `segments` are both sides' offsets, and then their longest lengths."""
    package = optional("flash_attn.cute")
    options |= dict(zip(("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k"), segments, strict=True))

    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return package.flash_attn_varlen_func(q, k, v, **options)[0]

    # Its first call compiles.
    return {"fa4": Peer(build=lambda: call, may_refuse=True)} if package else {}


def _flex_blocks(lengths: list[int], causal: bool, left: int | None, right: int | None) -> list[Tensor]:
    """The partly and the wholly visible blocks, as create_block_mask finds them; compiling that takes a minute."""
    total, counts = sum(lengths), torch.tensor(lengths)
    position = torch.arange(total)
    first = (counts.cumsum(0) - counts).repeat_interleave(counts)
    end = counts.cumsum(0).repeat_interleave(counts)
    if left is not None and right is not None:
        first, end = first.maximum(position - left), end.minimum(position + right + 1)
    if causal:
        end = end.minimum(position + 1)
    # The visible keys move right from query to query, so a block's first and last query tell all.
    starts = torch.arange(0, total, _FLEX_BLOCK)
    last = (starts + _FLEX_BLOCK - 1).clamp(max=total - 1)
    some = (first[starts, None] < starts + _FLEX_BLOCK) & (starts < end[last, None])
    whole = (first[last, None] <= starts) & (starts + _FLEX_BLOCK <= end[starts, None])
    whole &= (starts + _FLEX_BLOCK <= total)[:, None]
    lists = []
    for blocks in ((some & ~whole).int(), whole.int()):
        lists += [blocks.sum(1), blocks.argsort(dim=1, descending=True, stable=True)]
    return [indices.int()[None, None] for indices in lists]


def packed_flex(lengths: list[int], causal: bool, left: int | None, right: int | None) -> Call:
    """FlexAttention over one long sequence with a block-diagonal mask. Building that mask is not timed."""
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    total = sum(lengths)
    owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    owner = F.pad(owner, (0, _FLEX_BLOCK), value=-1).int().cuda()

    def visible(batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        keep = owner[i] == owner[j]
        keep = keep & (j <= i) if causal else keep
        return keep if left is None else keep & (j >= i - left) & (j <= i + right)

    lists = (indices.cuda() for indices in _flex_blocks(lengths, causal, left, right))
    blocks = BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=_FLEX_BLOCK, mask_mod=visible, seq_lengths=(total, total))
    flex = torch.compile(flex_attention, dynamic=False)
    return lambda *qkv: flex(*(t.transpose(0, 1)[None] for t in qkv), block_mask=blocks)[0].transpose(0, 1)


def _cpu_peers(lengths: list[int]) -> dict[str, Peer]:
    def loop(*qkv: Tensor) -> Tensor:
        sequences = zip(*(t[None].transpose(1, 2).split(lengths, 2) for t in qkv), strict=True)
        return torch.cat([F.scaled_dot_product_attention(*each)[0].transpose(0, 1) for each in sequences])

    return {"torch_padded": padded_peer(lengths), "torch_loop": Peer(loop)}


def padded_peer(lengths: list[int]) -> Peer:
    """PyTorch's CPU attention. It is not charged for padding its inputs or packing its result."""
    is_token = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]

    def pad(*qkv: Tensor) -> Arguments:
        padded = (t.new_zeros(*is_token.shape, *t.shape[1:]).index_put_((is_token,), t) for t in qkv)
        return [t.transpose(1, 2).contiguous() for t in padded]

    return Peer(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, attn_mask=is_token[:, None, None]),
        prepare=pad,
        restore=lambda out: out.transpose(1, 2)[is_token],
    )


def _is_padding(lengths: Tensor) -> Tensor:
    return (torch.arange(MASKED_POSITIONS, device=lengths.device) >= lengths[:, None])[:, None, None]


def random_mask(lengths: Tensor, device: Device) -> Tensor:
    mask = device.randn(len(lengths), 1, MASKED_POSITIONS, MASKED_POSITIONS)
    return mask.masked_fill_(_is_padding(lengths), -math.inf)


def _masked(case: Case, device: Device, nbytes: int, operations: int) -> Comparison:
    """Padded input with an additive mask. Its floor leaves out the zeros that serrate writes to padding rows."""
    batch, positions = len(case["lengths"]), MASKED_POSITIONS
    lengths = torch.tensor(case["lengths"], device=device.name)
    is_padding, mask = _is_padding(lengths), random_mask(lengths, device)

    def zero_padding(out: Tensor) -> Tensor:
        return out.masked_fill(is_padding.mT, 0)

    def sdpa_peer(backend: str) -> Peer:
        return Peer(lambda q, k, v: sdpa(backend, q, k, v, attn_mask=mask), restore=zero_padding)

    def build_flex() -> Call:
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        blocks = create_block_mask(
            lambda b, h, i, j: (i < lengths[b]) & (j < lengths[b]), batch, 1, positions, positions
        )
        flex = torch.compile(flex_attention, dynamic=False)
        return lambda q, k, v: flex(q, k, v, lambda score, b, h, i, j: score + mask[b, 0, i, j], blocks)

    shape = (batch, case["heads"], positions, case["head_dim"])
    return Comparison(
        "attention",
        nbytes,
        operations,
        inputs=rotation(lambda: [device.randn(*shape) for _ in range(3)], nbytes),
        serrate=lambda q, k, v: serrate.variable_length_memory_efficient_attention(q, k, v, lengths, lengths, mask),
        peers={
            "mem_efficient": sdpa_peer("EFFICIENT_ATTENTION"),
            "cudnn": sdpa_peer("CUDNN_ATTENTION"),
            "flex": Peer(build=build_flex, restore=zero_padding),
        },
    )
