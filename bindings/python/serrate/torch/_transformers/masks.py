"""Builds a forward pass's masks: a pattern where serrate has options for one and the model allows, else a dense mask.

transformers gives a mask as a function of the positions. Its other arguments say what that is made of: it allows a
mask to be skipped only if it is causal or full, with at most a window or chunks.
"""

from typing import Any

import torch

from .._library import Tensor
from .models import RUNNING, Call
from .packing import counted_from
from .pattern import Pattern, encode, offsets_at
from .refusal import can_read


def _sees(given: dict[str, Any], step: int) -> Tensor:
    """[batch, tokens]: whether each token sees the one `step` further on, or itself at the row's ends."""
    rows, tokens = (torch.arange(given[name], device=given["device"]) for name in ("batch_size", "q_length"))
    others = (tokens + step).clamp(0, len(tokens) - 1)
    sees: Tensor = given["mask_function"](rows[:, None], 0, tokens[None], others[None])
    return sees.expand(len(rows), -1)


def _is_causal(given: dict[str, Any]) -> bool:
    return "allow_is_bidirectional_skip" not in given


def _is_chunked(given: dict[str, Any]) -> bool:
    size = given.get("local_size")
    return size is not None and size == getattr(given["config"], "attention_chunk_size", None)


def _pattern(given: dict[str, Any], call: Call, starts: Tensor | None, offsets: Tensor | None) -> Pattern | None:
    """None if the mask has none."""
    queries, keys, kept = given["q_length"], given["kv_length"], given.get("attention_mask")
    first_query, first_key = given.get("q_offset", 0), given.get("kv_offset", 0)
    size = given.get("local_size")
    pattern = Pattern(causal=_is_causal(given), windowed=size is not None)
    has_positions = pattern.causal or pattern.windowed
    if given.get("use_vmap") or _is_chunked(given) or (size is not None and size != given["config"].sliding_window):
        return None
    # In a cache with room to spare, the last query does not stand at the last key.
    if isinstance(first_query, torch.Tensor) or (has_positions and first_query + queries != first_key + keys):
        return None
    if kept is not None and (kept.dim() != 2 or kept.shape[1] != first_key + keys):
        return None
    if not given.get("allow_is_causal_skip" if pattern.causal else "allow_is_bidirectional_skip"):
        # transformers has added blocks that see ahead, or the packed sequences that it found.
        if kept is not None or queries != keys or first_query != 0:
            return None
        if call.traits.has_blocks:
            ahead = _sees(given, 1)[:, :-1]
            if not can_read(ahead) or ahead.any():
                return None
        found = ~_sees(given, -1)
        starts = found if starts is None else starts | found

    if kept is not None and offsets is None and not (can_read(kept) and kept.all()):
        kept = kept[:, first_key:].bool()
        allows_lengths = starts is None and (queries == keys or not has_positions)
        if allows_lengths and can_read(kept) and not (kept[:, 1:] > kept[:, :-1]).any():
            pattern.lengths = kept.sum(1)
        else:
            pattern.kept = kept
    if starts is not None:
        pattern.offsets = offsets_at(starts, pattern.kept is not None) if offsets is None else offsets
    return pattern


def _dense(given: dict[str, Any], starts: Tensor | None, is_read: bool) -> Tensor | None:
    """Bool, or for a model that may read it, what eager attention gets."""
    from transformers import masking_utils

    may_skip = starts is None and given.get("allow_is_bidirectional_skip", False)
    given = given | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": may_skip}
    mask: Tensor | None = masking_utils.sdpa_mask(**given)
    if mask is None:
        return None
    if starts is not None:
        sequences = starts.cumsum(1)
        mask = mask & (sequences[:, None, :, None] == sequences[:, None, None, :])
    if not is_read:
        return mask
    dtype = given.get("dtype", torch.float32)
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


def _cut_into_chunks(given: dict[str, Any], starts: Tensor) -> Tensor:
    """Where the chunks start. Each is a sequence of its own, and they count from their sequence's first real token."""
    kept = given.get("attention_mask")
    first = 0 if kept is None else (kept.cumsum(1) == 0).sum(1, keepdim=True)
    return counted_from(starts, first) % given["local_size"] == 0


def build_mask(**given: Any) -> Tensor | None:
    """The function for transformers' AttentionMaskInterface."""
    from transformers.masking_utils import causal_mask_function

    call, config = RUNNING.call, given.get("config")
    if call is None or type(config) is not type(call.traits.config):  # Nothing is known of who will read it.
        return _dense(given, None, is_read=True)
    packing, starts, offsets = call.packing, None, None
    is_square = given["q_length"] == given["kv_length"]
    if packing is not None and is_square and packing.starts.shape == (given["batch_size"], given["q_length"]):
        packing.is_masked, starts = True, packing.starts.to(given["device"])
        offsets = None if packing.offsets is None else packing.offsets.to(given["device"])
        if _is_chunked(given) and not given.get("use_vmap"):
            if not given.get("allow_is_causal_skip"):  # transformers also starts a sequence where the positions skip.
                starts = starts | torch.nn.functional.pad(packing.positions.diff() != 1, (1, 0)).to(starts.device)
            starts, offsets = _cut_into_chunks(given, starts), None
            given = given | {"mask_function": causal_mask_function, "local_size": None, "allow_is_causal_skip": True}
    is_read = call.traits.reads_masks or config is not call.traits.config  # A layer may have a copy of its own.
    pattern = None if is_read else _pattern(given, call, starts, offsets)
    return _dense(given, starts, is_read) if pattern is None else encode(pattern, given["device"])
