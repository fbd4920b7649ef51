"""Attention over a KV cache: decoding from contiguous, paged, FP8 and latent caches, and prefill from pages."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import serrate
import torch
import torch.nn.functional as F

from ..frame import Case, Comparison, Device, Peer, Tensor, in_float32, workloads
from . import attention

COMPILES = True

_PAGE_SIZE = 16
FLOAT8_SCALE = 1 / 64
_LATENT_PAGE_SIZE = 64


def cases(device: Device) -> list[Case]:
    if not device.is_gpu:
        return workloads("decode")
    (chat,) = workloads("decode", ("decode-chat",))
    shape = {"lengths": chat["lengths"], "head_dim": 576, "latent_dim": 512}
    latent = [shape | {"name": f"latent-{heads}", "heads": heads} for heads in (16, 128)]
    return [*workloads("decode"), *workloads("attention", ("chat",)), *latent]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    """Each cache is far larger than a processor's caches, so one set of inputs is enough."""
    return (_latent if "latent_dim" in case else _of_each_kind)(case, device)


def _latent(case: Case, device: Device) -> Iterator[Comparison]:
    """One key head, whose first columns are the values. The floor reads each key once."""
    lengths, heads, dim, value_dim = case["lengths"], case["heads"], case["head_dim"], case["latent_dim"]
    q, k = device.randn(len(lengths), heads, dim), device.randn(sum(lengths), 1, dim)
    pages = _Pages(lengths, device, _LATENT_PAGE_SIZE)
    q_offsets, kv_lengths = device.offsets([1] * len(lengths)), device.offsets(lengths).diff()

    def paged(q: Tensor, pool: Tensor) -> Tensor:
        return serrate.attention(
            q, pool, pool[..., :value_dim], q_offsets, page_table=pages.table, kv_lengths=kv_lengths
        )

    def plain(q: Tensor, k: Tensor) -> Tensor:
        sequences = zip(q / math.sqrt(dim), k[:, 0].split(lengths), strict=True)
        return torch.stack([(query @ keys.T).softmax(1) @ keys[:, :value_dim] for query, keys in sequences])

    yield Comparison(
        f"decode, latent pages of {_LATENT_PAGE_SIZE}",
        k.nbytes + q.nbytes // dim * (dim + value_dim),
        2 * sum(lengths) * heads * (dim + value_dim),
        inputs=[(q, pages.pool(k))],
        serrate=paged,
        peers={},
        reference=lambda *_: in_float32(plain)(q, k),
    )


def _of_each_kind(case: Case, device: Device) -> Iterator[Comparison]:
    lengths, heads, kv_heads, dim = case["lengths"], case["heads"], case["kv_heads"], case["head_dim"]
    is_decoding = "query_length" in case
    query_lengths = [case["query_length"]] * len(lengths) if is_decoding else lengths
    q_offsets, kv_offsets = device.offsets(query_lengths), device.offsets(lengths)
    q = device.randn(sum(query_lengths), heads, dim)
    k, v = (device.randn(sum(lengths), kv_heads, dim) for _ in range(2))
    pairs = sum(n * keys - n * (n - 1) // 2 for n, keys in zip(query_lengths, lengths, strict=True))

    def unpaged(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return serrate.attention(q, k, v, q_offsets, kv_offsets, causal=True)

    peers = _decode_peers(lengths, q_offsets, kv_offsets, device) if is_decoding else {}
    contiguous = Comparison("decode", 2 * (q.nbytes + k.nbytes), 4 * pairs * heads * dim, [(q, k, v)], unpaged, peers)
    if is_decoding:
        yield contiguous

    pages = _Pages(lengths, device, _PAGE_SIZE)
    kv_lengths = kv_offsets.diff()

    def paged(q: Tensor, k: Tensor, v: Tensor, scale: Tensor = None) -> Tensor:
        cache = {"page_table": pages.table, "kv_lengths": kv_lengths, "k_scale": scale, "v_scale": scale}
        return serrate.attention(q, k, v, q_offsets, causal=True, **cache)

    pools = (q, pages.pool(k), pages.pool(v))
    yield dataclasses.replace(
        contiguous,
        table=f"{'decode' if is_decoding else 'prefill'}, shuffled pages of {_PAGE_SIZE}",
        inputs=[pools],
        serrate=paged,
        peers={"unpaged": Peer(unpaged, prepare=lambda *_: (q, k, v))},
    )

    scale = torch.tensor([FLOAT8_SCALE], device=device.name)
    narrow = [(pool / FLOAT8_SCALE).to(torch.float8_e4m3fn) for pool in pools[1:]]
    wide = Peer(paged, prepare=lambda q, *kv: (q, *(t.to(q.dtype) * FLOAT8_SCALE for t in kv)))
    yield dataclasses.replace(
        contiguous,
        table=f"{'decode' if is_decoding else 'prefill'}, FP8 pages",
        nbytes=2 * (q.nbytes + k.numel()),
        inputs=[(q, *narrow)],
        serrate=lambda q, k, v: paged(q, k, v, scale),
        peers={"bfloat16_pages" if device.is_gpu else "float32_pages": wide},
    )


class _Pages:
    """Shuffled pages for sequences of these lengths."""

    def __init__(self, lengths: list[int], device: Device, size: int) -> None:
        counts = [math.ceil(length / size) for length in lengths]
        self.count, self.size = sum(counts), size
        owned = torch.randperm(self.count).split(counts)
        self.table = torch.nn.utils.rnn.pad_sequence(list(owned), batch_first=True).to(device.name, torch.int32)
        rows = [(pages[:, None] * size + torch.arange(size)).flatten() for pages in owned]
        self.rows = torch.cat([each[:length] for each, length in zip(rows, lengths, strict=True)]).to(device.name)

    def pool(self, packed: Tensor) -> Tensor:
        rows = packed.new_zeros(self.count * self.size, *packed.shape[1:]).index_copy_(0, self.rows, packed)
        return rows.unflatten(0, (self.count, self.size))


def _decode_peers(lengths: list[int], q_offsets: Tensor, kv_offsets: Tensor, device: Device) -> dict[str, Peer]:
    """They take one query for each sequence, which sees every key."""
    segments = (q_offsets, kv_offsets, 1, max(lengths))
    bounds = list(itertools.pairwise([0, *itertools.accumulate(lengths)]))

    def torch_loop(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        groups = q.unflatten(1, (k.shape[1], -1))
        parts = (
            F.scaled_dot_product_attention(group[None], *(t[None, begin:end].transpose(1, 2) for t in (k, v)))
            for group, (begin, end) in zip(groups, bounds, strict=True)
        )
        return torch.cat(list(parts)).flatten(1, 2)

    if not device.is_gpu:
        return {"torch_loop": Peer(torch_loop)}
    peers = {"fa2": Peer(lambda *qkv: torch.ops.aten._flash_attention_forward(*qkv, *segments, 0.0, False, False)[0])}
    return peers | attention.flash_attention_4(*segments)
