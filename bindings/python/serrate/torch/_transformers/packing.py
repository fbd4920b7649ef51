"""Finds the packed sequences in a model's arguments, and what speaks against running them."""

import dataclasses
from typing import Any

import torch

from .._library import Tensor
from .refusal import Objection, can_read
from .traits import Traits

OFFSET_ARGUMENTS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")

_HAS_MASK = "the sequences are packed, and have a mask too; pass only one"


@dataclasses.dataclass
class Packing:
    """Where the host cannot read the positions, it may turn out to be one sequence in each row."""

    starts: Tensor
    """[batch, tokens]: whether a sequence starts at a token, other than the first of its row."""
    offsets: Tensor | None
    """If the caller gave them; over the batch's rows end to end."""
    positions: Tensor
    has_callers_positions: bool
    is_masked: bool = False
    """Whether a mask has been built that keeps the sequences apart."""


def counted_from(starts: Tensor, first: Tensor | int = 0) -> Tensor:
    """Each token's distance from the last start, or from the column `first` if that comes later."""
    columns = torch.arange(starts.shape[1], device=starts.device)
    return columns - torch.where(starts, columns, 0).cummax(1).values.clamp(min=first)


def _restarts(positions: Tensor, kept: Tensor | None) -> Tensor:
    if kept is None:
        return torch.nn.functional.pad(positions[:, 1:] <= positions[:, :-1], (1, 0))
    # Padding has any position, so each real token is compared with the real one before it.
    columns = torch.arange(kept.shape[1], device=kept.device)
    before = torch.where(kept, columns, -1).cummax(1).values[:, :-1]
    falls = positions[:, 1:] <= positions.gather(1, before.clamp(min=0))
    return torch.nn.functional.pad(falls & kept[:, 1:] & (before >= 0), (1, 0))


def _per_token(values: Any, tokens: Tensor) -> Tensor | None:
    """`values` as [batch, tokens], if it has one for each token."""
    if not isinstance(values, torch.Tensor):
        return None
    if values.dim() == 3 and len(values) == 4:  # The text's positions, and those in time, height and width.
        values = values[0]
    elif values.dim() == 3:  # Each of those three falls within an image, but only a start has zero in all.
        values = torch.where(values.amax(0) > 0, torch.arange(1, values.shape[2] + 1, device=values.device), 0)
    if values.shape not in (tokens.shape[:2], tokens.shape[1:2], (1, tokens.shape[1])):
        return None
    return values.to(tokens.device).expand(tokens.shape[:2])


def _read_offsets(given: dict[str, Any], tokens: Tensor) -> tuple[Tensor, Tensor, list[Objection]]:
    rows, columns = tokens.shape[:2]
    offsets = torch.as_tensor(given["cu_seq_lens_q"], device=tokens.device).flatten()
    keys = offsets if given.get("cu_seq_lens_k") is None else torch.as_tensor(given["cu_seq_lens_k"]).flatten()
    differs = True if keys.shape != offsets.shape else (keys.to(offsets) != offsets).any()
    # Tokens before the first offset and after the last are sequences too.
    whole = torch.cat([offsets.new_zeros(1), offsets, offsets.new_full((1,), rows * columns)]).long()
    marks = tokens.new_zeros(rows * columns + 1, dtype=torch.bool).index_fill(0, whole.clamp(0, rows * columns), True)
    marks = marks[:-1].view(rows, columns)
    objections: list[Objection] = [
        (differs, "cu_seq_lens_k differs from cu_seq_lens_q; a model's keys are its queries, so pass the same offsets"),
        (
            (whole.diff() < 0).any() | ~marks[:, 0].all(),
            "cu_seq_lens_q does not describe the batch; it must rise, end within the tokens, and start each row",
        ),
    ]
    return torch.nn.functional.pad(marks[:, 1:], (1, 0)), whole, objections


def _obstacle(traits: Traits, given: dict[str, Any], columns: int) -> str:
    config, cache = traits.config, given.get("past_key_values")
    if cache is not None and (cache.is_compileable or cache.get_seq_length() > 0):
        return "the cache is static or not empty; pass none"
    obstacle = traits.packing_obstacle
    if given.get("encoder_hidden_states") is not None:
        obstacle = "its cross-attention would read every sequence"
    if getattr(config, "attn_temperature_tuning", False) and columns >= config.floor_scale:
        return "the model scales its queries by their place in the row; pack fewer tokens than its floor_scale"
    return obstacle and f"{config.model_type} cannot keep them apart: {obstacle}; pad the batch instead"


def _reach_of_fixed_angles(config: Any) -> int | None:
    """The length beyond which dynamic and LongRoPE scaling change every position's angles."""
    rope = getattr(config, "rope_parameters", None) or {}
    for kind in (rope, *(value for value in rope.values() if isinstance(value, dict))):  # One for each type of layer.
        if kind.get("rope_type") == "longrope":
            return int(kind["original_max_position_embeddings"])
        if "dynamic" in str(kind.get("rope_type")):
            return int(config.max_position_embeddings)
    return None


def find_packing(traits: Traits, given: dict[str, Any], tokens: Tensor) -> tuple[Packing | None, list[Objection]]:
    """From `forward`'s arguments by name, of which `tokens` is the ids or their embeddings."""
    mask, has_offsets = given.get("attention_mask"), given.get("cu_seq_lens_q") is not None
    if given.get("cu_seq_lens_k") is not None and not has_offsets:
        return None, [(True, "cu_seq_lens_k is given without cu_seq_lens_q; pass the same offsets as both")]
    if mask is not None and not (isinstance(mask, torch.Tensor) and mask.dim() == 2):
        # The caller's own mask says all that is hidden, and positions may repeat under it.
        return None, [(has_offsets, _HAS_MASK)]
    if tokens.dim() < 2 or (tokens.shape[1] < 2 and not has_offsets):
        return None, []
    kept = None if mask is None else _per_token(mask[:, -tokens.shape[1] :].bool(), tokens)
    positions, numbers = (_per_token(given.get(name), tokens) for name in ("position_ids", "seq_idx"))
    offsets = None
    objections: list[Objection] = []
    if has_offsets:
        starts, offsets, objections = _read_offsets(given, tokens)
    elif numbers is not None:
        starts = torch.nn.functional.pad(numbers[:, 1:] != numbers[:, :-1], (1, 0))
        starts = starts if positions is None else starts | _restarts(positions, kept)
    elif positions is not None:
        starts = _restarts(positions, kept)
    else:
        return None, []
    is_packed = starts.any()
    has_chunks = getattr(traits.config, "attention_chunk_size", None)  # Each becomes a sequence.
    if not has_offsets and not has_chunks and can_read(starts) and not is_packed:
        return None, []

    if kept is not None:
        # Some encoders count each segment from zero, so there even a mask of ones contradicts the positions.
        conflicts = ~kept.all() if has_offsets else is_packed & (~kept.all() | (not traits.is_causal))
        objections = [(conflicts, _HAS_MASK), *objections]
    if obstacle := _obstacle(traits, given, tokens.shape[1]):
        return None, [(is_packed, f"the sequences are packed, and {obstacle}"), *objections]
    first = traits.first_position
    if getattr(traits.config, "token_dropout", False) and not tokens.is_floating_point():
        reason = "the model scales a row by its share of mask tokens; pad the batch instead"
        has_masks = (tokens == traits.config.mask_token_id).any()
        objections.append((is_packed & has_masks, f"the sequences are packed, and {reason}"))
    if positions is None:
        positions = counted_from(starts) + first
    elif first:
        advice = f"the model counts positions from {first}; give the collator position_ids_start={first}"
        objections.append(((starts & (positions < first)).any(), f"the sequences are packed, and {advice}"))
    if (reach := _reach_of_fixed_angles(traits.config)) is not None:
        reason = "the longest sets the rotary frequencies of all"
        advice = f"run each sequence of more than {reach} tokens alone"
        objections.append((is_packed & (positions >= reach).any(), f"the sequences are packed, and {reason}; {advice}"))
    return Packing(starts, offsets, positions, given.get("position_ids") is not None), objections


def check_own_positions(packing: Packing, positions: Tensor) -> Objection:
    """A model with images counts positions itself. Rotary ones may run on through the row, but only on every axis."""
    columns = torch.arange(packing.starts.shape[1], device=packing.starts.device)
    if positions.shape[-1] != len(columns):
        return False, ""  # No mask of the sequences will fit either.
    last = columns - counted_from(packing.starts) - 1  # Of the sequence before.
    positions = positions.to(last.device).expand(*positions.shape[:-2], *last.shape)
    falls = positions <= positions.gather(-1, last.clamp(min=0).expand_as(positions))
    message = (
        "the sequences are packed, and the model's own positions depend on the place in the row; pass position_ids"
    )
    return (falls & (last >= 0)).any(), message
