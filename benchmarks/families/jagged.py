"""The two jagged products, and the memory-bound jagged operations."""

from collections.abc import Iterator

import serrate
import torch

from ..frame import Call, Case, Comparison, Device, Peer, Tensor, optional, rotation, workloads

COMPILES = False

aten = torch.ops.aten
_ROW_CASES = ("history", "features")


def cases(device: Device) -> list[Case]:
    return workloads("jagged", None if device.is_gpu else ("clicks", "features"))


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    batch = _Batch(case["lengths"], device)
    yield from _products(batch, case["m"], case["n"], device)
    if device.is_gpu and case["name"] in _ROW_CASES:
        yield from _row_operations(batch, case["m"], device)


class _Batch:
    """The segments, and PyTorch's own conversions for them."""

    def __init__(self, lengths: list[int], device: Device) -> None:
        self.lengths, self.count, self.rows, self.longest = lengths, len(lengths), sum(lengths), max(lengths)
        self.offsets = device.offsets(lengths, torch.int64)

    def pad(self, values: Tensor, padding: float = 0.0) -> Tensor:
        return aten._jagged_to_padded_dense_forward(values, [self.offsets], [self.longest], padding)

    def pack(self, padded: Tensor) -> Tensor:
        return aten._padded_dense_to_jagged_forward(padded, [self.offsets], self.rows)


def _products(batch: _Batch, m: int, n: int, device: Device) -> Iterator[Comparison]:
    offsets, ends = batch.offsets, batch.offsets[1:].int()
    nbytes, operations = device.element_bytes * (batch.rows * (m + n) + batch.count * m * n), 2 * batch.rows * m * n
    can_pad = batch.count * batch.longest * m < 2**31
    fbgemm = optional("triton_jagged_bmm") if device.is_gpu else None

    peers = {"pad_then_bmm": Peer(lambda x, y: torch.bmm(batch.pad(x).mT, batch.pad(y)))} if can_pad else {}
    if fbgemm:
        peers["fbgemm_triton"] = Peer(
            lambda x, y: fbgemm.triton_jagged_jagged_bmm(x.T, y, offsets, batch.longest, True), ranked=False
        )
    if device.is_gpu and min(batch.lengths) >= 8 and m % 8 == n % 8 == 0:
        # It wants every group's rows to be a multiple of 8, and gets them rounded down.
        whole, aligned_ends = batch.rows // 8 * 8, ends // 8 * 8
        peers["grouped_mm_aligned"] = Peer(
            lambda x, y: torch._grouped_mm(x[:whole].T, y[:whole], offs=aligned_ends), same_result=False
        )
    yield Comparison(
        "jagged_jagged_bmm",
        nbytes,
        operations,
        inputs=rotation(lambda: (device.randn(batch.rows, m), device.randn(batch.rows, n)), nbytes),
        serrate=lambda x, y: serrate.jagged_jagged_bmm(x, y, offsets),
        peers=peers,
        reference=None
        if can_pad
        else lambda x, y: torch.stack(
            [a.float().T @ b.float() for a, b in zip(x.split(batch.lengths), y.split(batch.lengths), strict=True)]
        ),
    )

    peers = {"pad_then_bmm": Peer(lambda x, y: batch.pack(torch.bmm(batch.pad(x), y)))} if can_pad else {}
    if fbgemm:
        peers["fbgemm_triton"] = Peer(
            lambda x, y: fbgemm.triton_jagged_dense_bmm(x, y, offsets, batch.longest, True), ranked=False
        )
    if device.is_gpu and batch.count < 1024 and m % 8 == n % 8 == 0:  # Its limits.
        peers["grouped_mm"] = Peer(lambda x, y: torch._grouped_mm(x, y, offs=ends))
    yield Comparison(
        "jagged_dense_bmm",
        nbytes,
        operations,
        inputs=rotation(lambda: (device.randn(batch.rows, m), device.randn(batch.count, m, n)), nbytes),
        serrate=lambda x, y: serrate.jagged_dense_bmm(x, offsets, y),
        peers=peers,
    )


def _row_operations(batch: _Batch, width: int, device: Device) -> Iterator[Comparison]:
    offsets, row_bytes = batch.offsets, device.element_bytes * width
    jagged, padded = (batch.rows, width), (batch.count, batch.longest, width)

    def compare(table: str, moved_rows: int, shapes: list[tuple[int, ...]], ours: Call, peer: Call) -> Comparison:
        inputs = rotation(lambda: [device.randn(*shape) for shape in shapes], moved_rows * row_bytes)
        return Comparison(table, moved_rows * row_bytes, 0, inputs, ours, {"torch": Peer(peer)}, has_portable=False)

    yield compare(
        "jagged_softmax",
        2 * batch.rows,
        [jagged],
        lambda x: serrate.jagged_softmax(x, offsets),
        lambda x: batch.pack(batch.pad(x, -torch.inf).softmax(1)),
    )
    lengths = offsets.diff()[:, None]
    reductions: dict[serrate._jagged.Reduction, Call] = {
        "sum": lambda x: batch.pad(x).sum(1),
        "mean": lambda x: batch.pad(x).sum(1) / lengths.clamp(min=1),
        "max": lambda x: batch.pad(x, -torch.inf).amax(1).where(lengths > 0, 0),
    }
    for name, peer in reductions.items():
        yield compare(
            f"jagged_reduce {name}",
            batch.rows + batch.count,
            [jagged],
            lambda x, name=name: serrate.jagged_reduce(x, offsets, name),
            peer,
        )
    yield compare(
        "jagged_to_padded",
        batch.rows + batch.count * batch.longest,
        [jagged],
        lambda x: serrate.jagged_to_padded(x, offsets, batch.longest),
        batch.pad,
    )
    yield compare(
        "padded_to_jagged",
        2 * batch.rows,
        [padded],
        lambda y: serrate.padded_to_jagged(y, offsets, batch.rows),
        batch.pack,
    )
    yield compare(
        "jagged_add",
        3 * batch.rows,
        [jagged, padded],
        lambda x, y: serrate.jagged_add(x, offsets, y),
        lambda x, y: x + batch.pack(y),
    )
    yield compare(
        "jagged_multiply",
        3 * batch.rows,
        [jagged, padded],
        lambda x, y: serrate.jagged_multiply(x, offsets, y),
        lambda x, y: x * batch.pack(y),
    )
