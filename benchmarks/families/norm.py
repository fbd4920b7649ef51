"""LayerNorm: alone, after a residual, and backward."""

from collections.abc import Iterator

import serrate
import torch
import torch.nn.functional as F

from ..frame import Arguments, Call, Case, Comparison, Device, Peer, Tensor, rotation, workloads

COMPILES = True

_BACKWARD_WIDTHS = (768, 4096)


def cases(device: Device) -> list[Case]:
    return workloads("norm", None if device.is_gpu else ("65536x768", "50000x1001"))


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    rows, columns = case["rows"], case["columns"]
    tensor_bytes = rows * columns * device.element_bytes
    scale, bias = device.randn(columns), device.randn(columns)
    inputs = rotation(lambda: (device.randn(rows, columns), device.randn(rows, columns)), 2 * tensor_bytes)

    def forward(table: str, tensors: int, own: Call, peer: Call) -> Comparison:
        peers = {"torch": Peer(peer)}
        if device.is_gpu:
            peers["torch_compile"] = Peer(build=lambda: torch.compile(peer, dynamic=False))
        return Comparison(table, tensors * tensor_bytes, 0, inputs, own, peers, has_portable=False)

    yield forward(
        "layer_norm",
        2,
        lambda x, _: serrate.layer_norm(x, scale, bias),
        lambda x, _: F.layer_norm(x, (columns,), scale, bias),
    )
    yield forward(
        "add_layer_norm",
        3,
        lambda x, residual: serrate.layer_norm(x, scale, bias, residual=residual),
        lambda x, residual: F.layer_norm(x + residual, (columns,), scale, bias),
    )
    if columns in _BACKWARD_WIDTHS:
        yield _backward(inputs, scale, bias, 3 * tensor_bytes)


def _backward(pairs: list[Arguments], scale: Tensor, bias: Tensor, nbytes: int) -> Comparison:
    """Each side is given the statistics that its own forward pass saves."""

    def with_torch_statistics(grad_out: Tensor, x: Tensor, *_: Tensor) -> Arguments:
        return grad_out, x, scale.shape, *torch.native_layer_norm(x, scale.shape, scale, bias, 1e-5)[1:]

    def peer(*arguments: Tensor) -> Tensor:
        return torch.ops.aten.native_layer_norm_backward(*arguments, scale, bias, [True] * 3)

    return Comparison(
        "layer_norm_backward",
        nbytes,
        0,
        inputs=[(grad_out, x, *serrate.layer_norm(x, return_statistics=True)[1:]) for grad_out, x in pairs],
        serrate=lambda grad, x, mean, variance: serrate.layer_norm_backward(grad, x, mean, variance, scale, bias)[:3],
        peers={"torch": Peer(peer, prepare=with_torch_statistics)},
        has_portable=False,
    )
