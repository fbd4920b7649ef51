"""Dense products. Only matmul_int8 is tuned first; the progress lines give its gain over cuBLASLt's first pick."""

import sys
from collections.abc import Iterator
from typing import Any

import serrate
import torch
from torch.nn import functional

from ..frame import Arguments, Case, Comparison, Device, Peer, Tensor, rotation, workloads

COMPILES = True

_CPU_CASES = [{"name": f"{m}x{k}x{n}", "m": m, "k": k, "n": n} for m, k, n in ((512, 768, 3072), (1, 768, 3072))]
_TUNING_SECONDS = 0.25
# torch._int_mm refuses fewer.
_FEWEST_INT_MM_ROWS = 17
# With fewer, quantising x is no more than a launch.
_FEWEST_QUANTIZE_ROWS = 1000


def cases(device: Device) -> list[Case]:
    return workloads("linear") if device.is_gpu else _CPU_CASES


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    m, k, n = case["m"], case["k"], case["n"]
    if device.is_gpu:
        yield _int8(m, k, n)
        yield _quantized("quantized_linear", "int8", (m, k, n), device)
        yield _quantized("quantized_linear in FP8", "float8_e4m3fn", (m, k, n), device)
        yield _gelu(m, k, n, device)
        if m >= _FEWEST_QUANTIZE_ROWS:
            yield _quantize(m, k, device)
    else:
        yield _cpu_float(m, k, n, device)


def _tune_int8(m: int, k: int, n: int) -> None:
    found = serrate.tune(m, k, n, budget=_TUNING_SECONDS)
    first = found.cublaslt_microseconds
    gain = f", {first / found.tuned_microseconds:.2f}x cuBLASLt's first pick ({first:.1f})" if first else ""
    times = f"{found.tuned_microseconds:.1f} (untuned {found.untuned_microseconds:.1f}){gain}"
    print(f"tuned {m}x{k}x{n}: {times}; {found.choice}", file=sys.stderr)


def _random_int8(*shape: int) -> Tensor:
    return torch.randint(-127, 128, shape, device="cuda", dtype=torch.int8)


def _int8(m: int, k: int, n: int) -> Comparison:
    _tune_int8(m, k, n)
    has_int_mm = m >= _FEWEST_INT_MM_ROWS
    peers = {"torch_int_mm": Peer(lambda x, weight: torch._int_mm(x, weight.T))} if has_int_mm else {}
    peers["torch_bf16"] = Peer(
        functional.linear, prepare=lambda x, weight: (x.bfloat16(), weight.bfloat16()), ranked=not has_int_mm
    )
    return Comparison(
        table="linear_int8",
        nbytes=k * (m + n) + 4 * m * n,
        operations=m * k * n,
        inputs=rotation(lambda: (_random_int8(m, k), _random_int8(n, k)), k * (m + n)),
        serrate=lambda x, weight: serrate.matmul_int8(x, weight.T),
        peers=peers,
        reference=lambda x, weight: x.double() @ weight.double().T,
    )


def _layer(m: int, k: int, n: int, device: Device) -> Arguments:
    return device.randn(m, k), device.randn(n, k) * k**-0.5, device.randn(n)


def _quantized(table: str, dtype: str, shape: tuple[int, int, int], device: Device) -> Comparison:
    m, k, n = shape

    def make() -> Arguments:
        x, weight, bias = _layer(m, k, n, device)
        return *serrate.quantize(x, dtype=dtype), *serrate.quantize(weight, dtype=dtype), bias

    def in_bfloat16(x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Arguments:
        return (x.float() * x_scale[:, None]).bfloat16(), (weight.float() * weight_scale[:, None]).bfloat16(), bias

    return Comparison(
        table=table,
        nbytes=k * (m + n) + 2 * m * n,
        operations=m * k * n,
        inputs=rotation(make, k * (m + n)),
        serrate=serrate.quantized_linear,
        peers={"torch_bf16": Peer(functional.linear, prepare=in_bfloat16)},
    )


def _quantize(m: int, k: int, device: Device) -> Comparison:
    def by_torch(x: Tensor) -> Arguments:
        scale = x.abs().amax(1).float() / 127
        return (x / scale[:, None]).round().to(torch.int8), scale

    nbytes = (device.element_bytes + 1) * m * k
    inputs = rotation(lambda: (device.randn(m, k),), nbytes)
    return Comparison("quantize", nbytes, 0, inputs, serrate.quantize, {"torch": Peer(by_torch)}, has_portable=False)


def _float_comparison(table: str, shape: tuple[int, int, int], device: Device, **rest: Any) -> Comparison:
    m, k, n = shape
    nbytes = device.element_bytes * (k * (m + n) + m * n)
    return Comparison(table, nbytes, 2 * m * k * n, rotation(lambda: _layer(m, k, n, device), nbytes), **rest)


def _gelu(m: int, k: int, n: int, device: Device) -> Comparison:
    def peer(*layer: Tensor) -> Tensor:
        return functional.gelu(functional.linear(*layer))

    return _float_comparison(
        "linear_gelu",
        (m, k, n),
        device,
        serrate=lambda *layer: serrate.linear(*layer, activation="gelu"),
        peers={"torch": Peer(peer), "torch_compile": Peer(build=lambda: torch.compile(peer, dynamic=False))},
    )


def _cpu_float(m: int, k: int, n: int, device: Device) -> Comparison:
    numpy = Peer(lambda x, weight, _: torch.from_numpy(x.numpy() @ weight.numpy().T))
    return _float_comparison(
        "linear",
        (m, k, n),
        device,
        serrate=lambda x, weight, _: serrate.linear(x, weight),
        peers={"numpy": numpy, "torch": Peer(lambda x, weight, _: functional.linear(x, weight), ranked=False)},
    )
