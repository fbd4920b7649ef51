"""Rotary embedding and the merging of attention's results, which training needs too."""

from typing import Any

import torch

from .. import _serving as plain
from .._errors import UnsupportedError
from ._library import Arguments, Operator, Saved, Tensor
from ._tensors import as_parameters, nested_like, rows_beside, rows_of, sequences_of


def _rotate(cos: Tensor, sin: Tensor, interleaved: bool, **options: Any) -> Tensor:
    return plain.rotary(rotation=plain.Rotation(cos, sin, interleaved), **options)


def _rotary_gradient(saved: Saved, grad: Tensor) -> Arguments:
    if saved.needed - {"x"}:
        raise UnsupportedError("cos or sin requires grad, and they have no gradient; detach them")
    return {"x": _ROTARY.run({"x": grad, **saved, "inverse": not saved["inverse"]})}


def _merge_gradient(saved: Saved, grad_out: Tensor, grad_lse: Tensor | None) -> Arguments:
    gradients = {}
    for part in "ab":
        out, lse = saved.pick(f"out_{part}", f"lse_{part}")
        is_empty = lse == -torch.inf
        share = (lse - saved["lse"]).exp().masked_fill(is_empty, 0)
        pull = (grad_out.float() * (out.float() - saved["out"])).sum(-1).mT
        gradients[f"out_{part}"] = (grad_out * share.mT[..., None]).to(out.dtype)
        gradients[f"lse_{part}"] = (share * (pull if grad_lse is None else pull + grad_lse)).masked_fill(is_empty, 0)
    return gradients


_ROTARY = Operator(
    "rotary",
    "Tensor x, Tensor cos, Tensor sin, Tensor? offsets, Tensor? lengths, Tensor? start_positions, bool interleaved, "
    "bool inverse",
    "Tensor",
    _rotate,
    splits_heads=True,
)
_ROTARY.differentiate(_rotary_gradient, forgets=("x", "out"))
_MERGE = Operator(
    "merge_attention",
    "Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b",
    "(Tensor, Tensor)",
    plain.merge_attention,
    splits_heads=True,
)
_MERGE.differentiate(_merge_gradient, results=("out", "lse"), forgets=())


def rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    offsets: Tensor | None = None,
    *,
    lengths: Tensor | None = None,
    start_positions: Tensor | None = None,
    interleaved: bool = False,
    inverse: bool = False,
) -> Tensor:
    """`serrate.rotary`, with the gradient of x. `cos`, `sin` and `interleaved` are the fields of its `Rotation`."""
    rows, offsets, lengths = sequences_of(x, "x", offsets, lengths)
    tables = as_parameters(rows, cos, sin)
    return nested_like(_ROTARY(rows, *tables, offsets, lengths, start_positions, interleaved, inverse), x)


def merge_attention(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    """`serrate.merge_attention`, with gradients."""
    out, lse = _MERGE(rows_of(out_a, "out_a"), lse_a, rows_beside(out_b, "out_b", out_a), lse_b)
    return nested_like(out, out_a), lse
