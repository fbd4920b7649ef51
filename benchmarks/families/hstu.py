"""Causal HSTU attention: beside NVIDIA's published times, beside serrate's softmax attention, and with its biases."""

import functools
import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import serrate
import torch
import torch.nn.functional as F

from ..frame import Arguments, Case, Comparison, Device, Peer, Tensor, rotation
from . import attention
from .attention_backward import both_ways

COMPILES = False

# By length, in microseconds, forward and backward: NVIDIA's kernels on an H100, for 128 sequences with 4 heads of 128.
_PUBLISHED = {128: (37.5, 116), 512: (131, 437), 1024: (352, 1100), 4096: (4350, 12500)}
# Sequences, their median and greatest length, and the head size.
_RAGGED = {"sessions": (2048, 35, 256, 64), "histories": (256, 500, 2048, 128), "lifelong": (32, 4000, 8192, 128)}
_LENGTH_SPREAD = 0.7
_TIME_BUCKETS = 129
_LONGEST_PAUSE = 1e6
_TERMS = ("position_bias", "time_bias")


def cases(device: Device) -> list[Case]:
    def shape(name: str, lengths: list[int], dim: int) -> Case:
        return {"name": name, "lengths": lengths, "heads": 4, "kv_heads": 4, "head_dim": dim, "causal": True}

    draw, ragged = random.Random(0), []
    for name, (batch, median, longest, dim) in _RAGGED.items():
        lengths = [min(math.ceil(median * draw.lognormvariate(0, _LENGTH_SPREAD)), longest) for _ in range(batch)]
        ragged.append(shape(name, lengths, dim))
    even = [shape(f"128x{length}", [length] * 128, 128) | {"published": times} for length, times in _PUBLISHED.items()]
    return [*even, *ragged] if device.is_gpu else ragged[:1]


class _Passes:
    """serrate's calls, and their right results. Each takes the gradient of the result, q, k and v."""

    def __init__(self, lengths: list[int], first_inputs: Arguments, options: dict[str, Any]) -> None:
        self._options = options
        self._terms: list[Any] = [term for term in _TERMS if term in options]
        self._wanted = functools.cache(lambda: _reference(lengths, first_inputs, options))

    def forward(self, grad_out: Tensor, *qkv: Tensor) -> list[Tensor]:
        return [serrate.hstu_attention(*qkv, **self._options)]

    def backward(self, *inputs: Tensor) -> list[Tensor]:
        return list(serrate.hstu_attention_backward(*inputs, grad_terms=self._terms, **self._options))

    def both(self, *inputs: Tensor) -> list[Tensor]:
        return self.forward(*inputs) + self.backward(*inputs)

    def wanted(self, way: str, *_: Tensor) -> list[Tensor]:
        results = self._wanted()
        return {"forward": results[:1], "backward": results[1:], "both": results}[way]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    lengths, offsets = case["lengths"], device.offsets(case["lengths"])
    nbytes, operations = attention.least_work(case, device)
    inputs = rotation(lambda: [device.randn(sum(lengths), case["heads"], case["head_dim"]) for _ in range(4)], nbytes)
    options = {"q_offsets": offsets, "scale": 1 / max(lengths)}
    plain = _Passes(lengths, inputs[0], options)

    def row(table: str, passes: _Passes, way: str, peers: dict[str, Peer], **more: Any) -> Comparison:
        # Forward moves 4 tensors for 2 products. Backward does not read the result, and moves 7 for 5.
        tensors, products = {"forward": (4, 2), "backward": (7, 5), "both": (11, 7)}[way]
        work = nbytes * tensors / 4, operations * products / 2
        return Comparison(
            table, *work, inputs, getattr(passes, way), peers, functools.partial(passes.wanted, way), **more
        )

    if "published" in case:
        for way, time in zip(("forward", "backward"), case["published"], strict=True):
            yield row(f"HSTU {way}", plain, way, {}, published={"nvidia_h100": time})
        return

    softmax = attention.packed_call(case, offsets)
    biased = _Passes(lengths, inputs[0], options | _biases(lengths, device))
    rivals = {"forward": lambda grad_out, *qkv: softmax(*qkv), "both": both_ways(q_offsets=offsets, causal=True)}
    for way, title in (("forward", "forward"), ("both", "forward + backward")):
        yield row(f"HSTU {title}", plain, way, {"softmax": Peer(rivals[way], same_result=False)})
        peers = {"plain": Peer(getattr(plain, way), same_result=False)}
        yield row(f"HSTU with biases, {title}", biased, way, peers, has_portable=False)


def _biases(lengths: list[int], device: Device) -> dict[str, Tensor]:
    """Tables that all heads share, as in Meta's model, and events that are from a second to days apart."""
    pauses = (_LONGEST_PAUSE ** torch.rand(sum(lengths))).long()
    return {
        "position_bias": device.randn(2 * max(lengths) - 1, dtype=torch.float32),
        "time_bias": device.randn(_TIME_BUCKETS, dtype=torch.float32),
        "timestamps": pauses.cumsum(0).to(device.name),
    }


def _entries(times: Tensor, radius: int) -> list[Tensor]:
    """Of each table, for each query and key of one sequence. A query has the next key's time."""
    place = torch.arange(len(times), device=times.device)
    pauses = (torch.cat([times[1:], times[-1:]])[:, None] - times).abs().clamp(min=1)
    return [radius + place - place[:, None], (pauses.double().log() / 0.301).long().clamp(max=_TIME_BUCKETS - 1)]


def _reference(lengths: list[int], inputs: Arguments, options: dict[str, Any]) -> list[Tensor]:
    """The result and every gradient, in float32. Autograd would take minutes for the tables' on a GPU."""
    tables = [options[term] for term in _TERMS if term in options]
    alpha, scale = inputs[0].shape[2] ** -0.5, options["scale"]
    parts, table_gradients = [], [torch.zeros_like(table) for table in tables]
    for begin, end in itertools.pairwise([0, *itertools.accumulate(lengths)]):
        grad_out, q, k, v = (rows[begin:end].transpose(0, 1).float() for rows in inputs)
        entries = _entries(options["timestamps"][begin:end], len(tables[0]) // 2) if tables else []
        scores = alpha * (q @ k.mT + sum(table[each] for table, each in zip(tables, entries, strict=True)))
        weights = scale * F.silu(scores).tril()
        grad_dots = alpha * scale * attention.aten.silu_backward(grad_out @ v.mT, scores).tril()
        parts.append([weights @ v, grad_dots @ k, grad_dots.mT @ q, weights.mT @ grad_out])
        for total, each in zip(table_gradients, entries, strict=True):
            total.add_(torch.bincount(each.flatten(), grad_dots.sum(0).flatten(), len(total)))
    return [torch.cat(column, 1).transpose(0, 1) for column in zip(*parts, strict=True)] + table_gradients
