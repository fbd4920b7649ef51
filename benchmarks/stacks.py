"""A model's layers in PyTorch with random weights: padded as they are exported, or unpadded by hand."""

import functools
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F

from .families.attention import packed_peers
from .frame import Call, Case, Device, Peer, Tensor

# ModernBERT has a window in all but every third layer.
_REACH, _GLOBAL_PERIOD = 64, 3


def product_shapes(case: Case) -> list[tuple[int, int]]:
    """Each layer's weights, as [out, in]."""
    hidden, inner, size = case["hidden"], case["feed_forward"], head_size(case)
    queries, keys = case["heads"] * size, _key_heads(case) * size
    return [
        (queries + 2 * keys, hidden),
        (hidden, queries),
        (inner * (2 if "kind" in case else 1), hidden),
        (hidden, inner),
    ]


def _key_heads(case: Case) -> int:
    return int(case.get("kv_heads") or case["heads"])


def head_size(case: Case) -> int:
    return int(case.get("head_dim", case["hidden"] // case["heads"]))


def attention_case(case: Case, layer: int) -> Case:
    sizes = case | {"kv_heads": _key_heads(case), "head_dim": head_size(case), "causal": case.get("kind") == "qwen3"}
    has_window = case.get("kind") == "modernbert" and layer % _GLOBAL_PERIOD != 0
    return sizes | ({"window": (_REACH, _REACH)} if has_window else {})


def _captured(run: Call) -> Call:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        run()
    with torch.cuda.graph(graph, stream=side):
        run()
    # The graph holds only addresses, so the call keeps `run`.
    return lambda: (graph.replay(), run)[0]


def _lazily(make: Call) -> Call:
    """A peer's call, which is made at its first use. It does not wait."""
    made = functools.cache(make)
    return lambda *_: made()()


def _seconds(run: Call) -> float:
    run()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(8):
        run()
    torch.cuda.synchronize()
    return time.perf_counter() - start


class Stack:
    def __init__(self, case: Case, device: Device) -> None:
        self._case, self._device, self._kind = case, device, case.get("kind", "bert")
        hidden, size, lengths = case["hidden"], head_size(case), case["lengths"]
        self._layers = [
            [
                (device.randn(outputs, inputs) * inputs**-0.5, device.randn(outputs) if self._kind == "bert" else None)
                for outputs, inputs in product_shapes(case)
            ]
            for _ in range(case["layers"])
        ]
        self._scale, self._bias, self._head_scale = device.randn(hidden), device.randn(hidden), device.randn(size)
        self._heads = [case["heads"], *[_key_heads(case)] * 2]
        self._angles = device.randn(2, sum(lengths), 1, size // 2)
        self._offsets = device.offsets(lengths)

    def peers(self) -> dict[str, Peer]:
        compiled = functools.cache(lambda: torch.compile(self._between, dynamic=False))
        peers = {"padded": Peer(_lazily(self._padded), same_result=False)} if self._kind == "bert" else {}
        return peers | {
            "unpadded_fa2": Peer(_lazily(lambda: self._unpadded("fa2", self._between)), same_result=False),
            "unpadded_fa2_compiled": Peer(
                build=lambda: _lazily(lambda: self._unpadded("fa2", compiled())), same_result=False
            ),
            "unpadded_best_compiled": Peer(build=lambda: _lazily(lambda: self._fastest(compiled())), same_result=False),
            "cublas_products": Peer(_lazily(self._products), same_result=False, ranked=False),
        }

    def _norm(self, x: Tensor) -> Tensor:
        if self._kind == "qwen3":
            return F.rms_norm(x, self._scale.shape, self._scale)
        return F.layer_norm(x, self._scale.shape, self._scale, self._bias if self._kind == "bert" else None)

    def _rotated(self, x: Tensor) -> Tensor:
        x = F.rms_norm(x, self._head_scale.shape, self._head_scale) if self._kind == "qwen3" else x
        (first, second), (cos, sin) = x.chunk(2, -1), self._angles
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def _project(self, x: Tensor, weights: list[Any]) -> tuple[Tensor, ...]:
        qkv = F.linear(x if self._kind == "bert" else self._norm(x), *weights[0])
        q, k, v = qkv.view(len(x), sum(self._heads), -1).split(self._heads, 1)
        return (q, k, v) if self._kind == "bert" else (self._rotated(q), self._rotated(k), v)

    def _between(self, x: Tensor, mixed: Tensor, weights: list[Any], following: list[Any] | None) -> tuple[Tensor, ...]:
        """From one attention to the next."""
        x = x + F.linear(mixed.flatten(1), *weights[1])
        if self._kind == "bert":
            x = self._norm(x)
            x = self._norm(x + F.linear(F.gelu(F.linear(x, *weights[2])), *weights[3]))
        else:
            gate, factor = F.linear(self._norm(x), *weights[2]).chunk(2, -1)
            x = x + F.linear((F.silu if self._kind == "qwen3" else F.gelu)(gate) * factor, *weights[3])
        return (x, *self._project(x, following)) if following else (x,)

    def _run(self, rows: int, attentions: list[Call], between: Call) -> Call:
        start = self._device.randn(rows, self._case["hidden"])

        def run() -> Tensor:
            x, *qkv = start, *self._project(start, self._layers[0])
            for attend, weights, following in zip(attentions, self._layers, [*self._layers[1:], None], strict=True):
                x, *qkv = between(x, attend(*qkv).contiguous(), weights, following)
            return x

        return run

    def _padded(self) -> Call:
        lengths = self._offsets.diff()
        mask = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]

        def attend(*qkv: Tensor) -> Tensor:
            q, k, v = (each.unflatten(0, mask.shape).transpose(1, 2) for each in qkv)
            return F.scaled_dot_product_attention(q, k, v, mask[:, None, None]).transpose(1, 2).flatten(0, 1)

        return _captured(self._run(mask.numel(), [attend] * len(self._layers), self._between))

    def _attentions(self, layer: int) -> dict[str, Peer]:
        return packed_peers(attention_case(self._case, layer), self._offsets)

    def _unpadded(self, name: str, between: Call) -> Call:
        """A layer that the named attention cannot run takes FlashAttention-2."""
        peers = [each.get(name, each["fa2"]) for each in map(self._attentions, range(_GLOBAL_PERIOD))]
        calls = [peer.build() if peer.build else peer.call for peer in peers]
        attentions = [call for layer in range(len(self._layers)) if (call := calls[layer % _GLOBAL_PERIOD])]
        run = self._run(sum(self._case["lengths"]), attentions, between)
        return _captured(run) if all(peer.capturable for peer in peers) else run

    def _fastest(self, between: Call) -> Call:
        runs = {name: self._unpadded(name, between) for name, peer in self._attentions(0).items() if peer.ranked}
        best = min(runs, key=lambda name: _seconds(runs[name]))
        print(f"unpadded_best_compiled: {best}", file=sys.stderr)
        return runs[best]

    def _products(self) -> Call:
        inputs = [self._device.randn(sum(self._case["lengths"]), depth) for _, depth in product_shapes(self._case)]

        def run() -> None:
            for weights in self._layers:
                for x, (weight, _) in zip(inputs, weights, strict=True):
                    F.linear(x, weight)

        return _captured(run)
