"""The sharding rule for DTensors: each process runs the operator on its own heads, as plain tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import UnsupportedError

# By a parameter's name, counted from the end. Every result has its heads at -2, and the rest have none.
_HEAD_AXES = {
    **dict.fromkeys(("q", "k", "v", "k_cache", "v_cache", "x", "out_a", "out_b", "lse_a", "lse_b"), -2),
    **dict.fromkeys(("block_bias", "relative_bias"), -2),
    **dict.fromkeys(("alibi_slopes", "sinks", "q_scale", "k_scale", "v_scale"), -1),
    "bias": -3,
}


def _head_count(name: str, tensor: torch.Tensor) -> int:
    """1 for a tensor that all heads share."""
    axis = _HEAD_AXES.get(name)
    return 1 if axis is None or tensor.dim() < -axis else tensor.shape[axis]


def _splits(first: Any, head_counts: Sequence[int]) -> list[bool]:
    """For each axis of the mesh, whether heads stay split along it. A key head must stay with all its query heads."""
    splits, parts = [], 1
    for axis, placement in enumerate(first.placements):
        more = parts * first.device_mesh.size(axis)
        divides = head_counts[0] > 1 and all([count == 1 or count % more == 0 for count in head_counts])  # noqa: C419
        splits.append(placement.is_shard(first.dim() - 2) and divides)
        parts = more if splits[-1] else parts
    return splits


def run_on_own_heads(run: Callable[[dict[str, Any]], Any], arguments: dict[str, Any], written: Sequence[str]) -> Any:
    """The first argument is a DTensor, and decides the split. A plain tensor counts as the same in every process."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    counts = {name: _head_count(name, tensor) for name, tensor in tensors.items()}
    first_name = next(iter(tensors))
    mesh, splits = tensors[first_name].device_mesh, _splits(tensors[first_name], list(counts.values()))

    def placed(placement: Any) -> tuple[Any, ...]:
        return tuple([placement if is_split else Replicate() for is_split in splits])

    local = dict(arguments)
    for name, tensor in tensors.items():
        is_shared = counts[name] == 1
        wanted = placed(Replicate() if is_shared else Shard(tensor.dim() + _HEAD_AXES[name]))
        if not isinstance(tensor, DTensor):
            if is_shared and not tensor.requires_grad:
                continue
            tensor = DTensor.from_local(tensor, mesh, placed(Replicate()), run_check=False)
        if tensor.device_mesh != mesh:
            raise UnsupportedError(f"{name} is on another device mesh than {first_name}; put both on the same")
        if tensor.placements != wanted:
            if name in written:
                raise UnsupportedError(
                    f"{name} is written in place, and has the placements {tensor.placements}; it needs {wanted}"
                )
            tensor = tensor.redistribute(mesh, wanted)
        local[name] = tensor.to_local(grad_placements=placed(Partial()) if is_shared else wanted)

    if "dropout_state" in tensors:  # Each process counts its heads from zero, and would draw the same mask.
        part = 0
        for axis, is_split in enumerate(splits):
            part = part * mesh.size(axis) + mesh.get_local_rank(axis) if is_split else part
        local["dropout_state"] = local["dropout_state"] + part

    def joined(result: torch.Tensor) -> Any:
        return DTensor.from_local(result, mesh, placed(Shard(result.dim() - 2)), run_check=False)

    results = run(local)
    return tuple([joined(result) for result in results]) if isinstance(results, tuple) else joined(results)
