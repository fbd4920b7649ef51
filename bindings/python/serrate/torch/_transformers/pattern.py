"""A mask in terms of serrate's own options, and the small tensor that carries it through a model's code.

Models move, detach and checkpoint their masks, and expect four axes. So the carrier is a plain int32 tensor that holds
everything: [1, 1, 2 + flags, values], with every row the same. No mask of transformers' is int32. The flags are a size
so that reading them waits for no device, and is constant under torch.compile.
"""

import dataclasses
from typing import Any

import torch

from .._library import Tensor
from .refusal import can_read

_FLAGS = ("causal", "windowed", "offsets", "lengths", "kept")


@dataclasses.dataclass
class Pattern:
    """Which keys each query sees. One serves all the layers of its kind in a forward pass."""

    causal: bool = False
    windowed: bool = False
    """By the `sliding_window` of the layer's configuration."""
    offsets: Tensor | None = None
    """Over the batch's rows end to end. Beside `kept`, sequence i starts at token i or is empty."""
    lengths: Tensor | None = None
    """The keys of each row, where its padding is at the end."""
    kept: Tensor | None = None
    """[batch, keys]"""


def offsets_at(starts: Tensor, is_by_token: bool) -> Tensor:
    """From a [batch, tokens] mask of where sequences start. Each row starts one too."""
    starts = torch.nn.functional.pad(starts[:, 1:], (1, 0), value=True).flatten()
    if can_read(starts) and not is_by_token:
        return torch.nn.functional.pad(starts.nonzero()[:, 0], (0, 1), value=len(starts))
    # Their number must not depend on the data, so there are as many as tokens, and most are empty.
    counts = starts.cumsum(0)
    before = torch.nn.functional.pad(counts, (1, 0)) if is_by_token else torch.arange(len(starts) + 1).to(counts)
    return torch.searchsorted(counts, before + 1)


def encode(pattern: Pattern, device: torch.device) -> Tensor:
    """The carrier."""
    fields = [getattr(pattern, name) for name in _FLAGS]
    flags = sum([2**bit for bit, field in enumerate(fields) if field is not None and field is not False])
    parts = [field.flatten().int() for field in fields[2:] if field is not None]
    if pattern.offsets is not None and pattern.kept is not None:  # Room for the last sequences' views of `kept`.
        parts.append(parts[0].new_zeros(pattern.kept.shape[1] - 1))
    values = torch.cat(parts) if parts else torch.zeros(1, dtype=torch.int32, device=device)
    return values.expand(1, 1, 2 + flags, -1)


def is_carrier(mask: Any) -> bool:
    """Whether `encode` made it."""
    return mask is not None and mask.dim() == 4 and mask.dtype == torch.int32


def decode(carrier: Tensor, rows: int, keys: int) -> Pattern:
    """For a batch of this many rows and keys. Where there are offsets, `kept` has a row for each sequence."""
    flags, values = carrier.shape[2] - 2, carrier[0, 0, 0]
    causal, windowed, has_offsets, has_lengths, has_kept = [bool(flags // 2**bit % 2) for bit in range(len(_FLAGS))]
    if has_offsets and has_kept:
        count = rows * keys + 1
        views = values[count:].bool().as_strided((count - 1, keys), (1, 1))  # From each token on, with no copy.
        return Pattern(causal, windowed, values[:count], kept=views)
    kept = values.view(-1, keys).bool() if has_kept else None
    return Pattern(causal, windowed, values if has_offsets else None, values if has_lengths else None, kept)
