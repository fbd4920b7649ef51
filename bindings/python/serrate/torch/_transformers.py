"""serrate as an attention implementation of Hugging Face transformers.

A model describes its mask as a function of the positions. Where that is made of the parts that serrate has options for
(causal, a window, packed sequences, padding), no mask is built. Any other becomes a dense bias.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from .._errors import UnsupportedError
from ._attention import attention
from ._library import Tensor

_NAMES: set[str] = set()
"""Under which serrate is registered."""


@dataclasses.dataclass
class _Pattern:
    """Which keys each query sees. One serves all the layers of a forward pass."""

    causal: bool = False
    window: tuple[int | None, int | None] | None = None
    offsets: Tensor | None = None
    """Of the packed sequences, with the batch's rows end to end."""
    kv_lengths: Tensor | None = None
    key_mask: Tensor | None = None
    may_be_packed: bool = False
    """Whether position ids are yet to be searched for restarts."""

    def include(self, function: Callable[..., Any]) -> bool:
        """Adds what one of transformers' mask functions hides, or returns False if it is of an unknown kind."""
        kind = _kind_of(function)
        if kind in ("causal_mask_function", "bidirectional_mask_function"):
            self.causal |= kind == "causal_mask_function"
            return True
        held = _captured(function) if kind else {}
        if kind == "and_masks" and "mask_functions" in held:
            return all(self.include(part) for part in held["mask_functions"])
        # It comes with a packed mask, and keeps the distances within each sequence.
        if kind == "remap_positions_for_packed_sequence" and "mask_function" in held:
            return self.include(held["mask_function"])
        ids, size = held.get("packed_sequence_mask"), held.get("sliding_window")
        if kind == "packed_sequence_mask_function" and ids is not None and self.offsets is None:
            self.offsets = _offsets_at(ids != ids.roll(1, -1))
        elif kind == "sliding_window_overlay" and size and self.window is None:
            self.window = (size - 1, None)
        elif kind == "sliding_window_bidirectional_overlay" and size and self.window is None:
            self.window = (size, size)
        else:
            return False
        return True

    def include_traced(self, function: Callable[..., Any], given: dict[str, Any]) -> bool:
        """The same under torch.compile, which cannot open a closure. The mask's other arguments tell its parts."""
        if _kind_of(function) != "and_masks":
            is_simple = _kind_of(function) in ("causal_mask_function", "bidirectional_mask_function")
            return is_simple and self.include(function)
        if given.get("use_vmap") or getattr(given.get("config"), "attention_chunk_size", None):
            return False
        self.causal, size = "allow_is_bidirectional_skip" not in given, given.get("local_size")
        if size is not None:
            self.window = (size - 1, None) if self.causal else (size, size)
        if given.get("attention_mask") is None and given["q_length"] == given["kv_length"]:
            rows, tokens = (torch.arange(given[name], device=given["device"]) for name in ("batch_size", "q_length"))
            sees_previous = function(rows[:, None], 0, tokens, (tokens - 1).clamp(min=0))
            self.offsets = _offsets_at(~sees_previous.expand(len(rows), -1))
        return True

    def hide_padding(self, kept: Tensor, allows_lengths: bool) -> None:
        """Takes a [batch, keys] mask. Padding at the end becomes lengths, which spare its work."""
        if allows_lengths and not torch.compiler.is_compiling() and not (kept[:, 1:] > kept[:, :-1]).any():
            self.kv_lengths = kept.sum(1)
        else:
            self.key_mask = kept[:, None, None]


def _kind_of(function: Callable[..., Any]) -> str:
    """The name of the function in transformers that made this one, or "" for anyone else's."""
    code = getattr(function, "__code__", None)
    return code.co_qualname.split(".")[0] if code is not None and code.co_filename.endswith("masking_utils.py") else ""


def _captured(function: Any) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _offsets_at(is_start: Tensor) -> Tensor:
    """From a [batch, tokens] mask of where sequences start. Each row starts one too."""
    starts = torch.nn.functional.pad(is_start[:, 1:], (1, 0), value=True).flatten()
    if torch.compiler.is_compiling():  # Their number must not depend on the data, so empty sequences follow.
        return torch.searchsorted(starts.cumsum(0), torch.arange(1, len(starts) + 2, device=starts.device))
    return torch.nn.functional.pad(starts.nonzero()[:, 0], (0, 1), value=len(starts))


def _sequence_ids(positions: Tensor | None, kept: Tensor | None, cache: Any) -> Tensor | None:
    """The number of each token's sequence within its row, or None if the positions do not start again."""
    if positions is None or positions.dim() != 2 or positions.shape[1] < 2:
        return None
    restarts = positions[:, 1:] <= positions[:, :-1]
    holds_only_these = cache is None or not (cache.is_compileable or cache.get_seq_length())
    if torch.compiler.is_compiling():
        if kept is not None or not holds_only_these:
            return None
    else:
        if kept is not None:  # Padding has any position.
            kept = kept[:, -positions.shape[1] :].to(restarts)
            restarts = restarts & kept[:, 1:] & kept[:, :-1]
        if not restarts.any():
            return None
        if kept is not None and not kept.all():
            raise UnsupportedError("the sequences are packed, and have a mask too; pass only one")
        if not holds_only_these:
            raise UnsupportedError("position_ids start again, and the cache is static or not empty; pass none")
    return torch.nn.functional.pad(restarts.cumsum(1), (1, 0))


def _finding_restarts(prepare: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the step that prepares every mask, which looks for packed sequences only if there is no cache and no mask.

    Most models have a cache unless told otherwise, and not all of them pass the positions on to their attention.
    """
    names = list(inspect.signature(prepare).parameters)

    @functools.wraps(prepare)
    def prepare_for_serrate(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        is_final, kept, ids, *sizes = prepare(*arguments, **keywords)
        given = dict(zip(names, arguments, strict=False)) | keywords
        if not is_final and ids is None and given["config"]._attn_implementation in _NAMES:
            ids = _sequence_ids(given.get("position_ids"), kept, given.get("cache", given.get("past_key_values")))
            ids = None if ids is None else ids.expand(len(given[names[1]]), -1)
        return is_final, kept, ids, *sizes

    return prepare_for_serrate


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _counting_within_sequences(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a transformers that counts a packed row's chunks from the row's start, and not from each sequence's."""
    parts: Any = _captured(function).get("mask_functions", ()) if _kind_of(function) == "and_masks" else ()
    if len(parts) != 2 or _kind_of(parts[1]) != "packed_sequence_mask_function":
        return function
    sees, is_together = parts
    ids = _captured(is_together)["packed_sequence_mask"].contiguous()
    at = torch.arange(ids.shape[1], device=ids.device) - torch.searchsorted(ids, ids)
    return lambda row, head, q, k: sees(row, head, at[row, q], at[row, k]) & is_together(row, head, q, k)


def _dense_mask(given: dict[str, Any]) -> Any:
    from transformers import masking_utils

    given = given | {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    chunk = getattr(given.get("config"), "attention_chunk_size", None)
    if chunk and given["q_length"] > chunk and not hasattr(masking_utils, "remap_positions_for_packed_sequence"):
        given["mask_function"] = _counting_within_sequences(given["mask_function"])
    return masking_utils.sdpa_mask(**given)


def _describe_mask(**given: Any) -> Any:
    from transformers.masking_utils import causal_mask_function

    queries, keys, kept = given["q_length"], given["kv_length"], given.get("attention_mask")
    first_query, first_key = given.get("q_offset", 0), given.get("kv_offset", 0)
    pattern, function = _Pattern(), given.get("mask_function", causal_mask_function)
    is_known = pattern.include_traced(function, given) if torch.compiler.is_compiling() else pattern.include(function)
    is_known &= not isinstance(first_query, torch.Tensor)
    has_positions = pattern.causal or pattern.window is not None
    # In a cache with room to spare, the last query does not stand at the last key.
    if is_known and has_positions:
        is_known = first_query + queries == first_key + keys
    if not is_known or (kept is not None and kept.shape[1] != first_key + keys):
        return _dense_mask(given)
    if kept is not None and (torch.compiler.is_compiling() or not kept.all()):
        pattern.hide_padding(kept[:, first_key:].bool(), queries == keys or not has_positions)
    else:
        pattern.may_be_packed = pattern.offsets is None and pattern.causal and queries == keys
    return pattern


def _pattern_of(module: Any, mask: Any, options: dict[str, Any]) -> _Pattern:
    if isinstance(mask, _Pattern):
        return mask
    if mask is not None:
        return _Pattern(key_mask=mask[:, None, None].bool() if mask.dim() == 2 else mask)
    causal, span = options.get("is_causal"), options.get("sliding_window")
    causal = getattr(module, "is_causal", False) if causal is None else causal
    return _Pattern(causal=causal, window=(span - 1, span - 1) if span else None)


def _offsets(pattern: _Pattern, query: Tensor, options: dict[str, Any]) -> tuple[Tensor | None, Tensor | None]:
    if options.get("cu_seq_lens_q") is not None:
        return options["cu_seq_lens_q"], options.get("cu_seq_lens_k")
    positions = options.get("position_ids")
    # Some models give the positions to their attention, and not to their mask.
    if pattern.may_be_packed and positions is not None and positions.dim() == 2:
        pattern.offsets = _offsets_at((positions <= positions.roll(1, -1)).expand(len(query), -1))
        pattern.may_be_packed = False
        if len(pattern.offsets) == len(query) + 1:
            pattern.offsets = None
    return pattern.offsets, None


def _add_biases(mask: Tensor | None, bias: Tensor | None) -> Tensor | None:
    if mask is None or bias is None:
        return bias if mask is None else mask
    return bias.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if options.get("output_attentions"):
        raise UnsupportedError("output_attentions is set, and serrate never stores the weights; use 'eager' for them")
    pattern = _pattern_of(module, attention_mask, options)
    q_offsets, kv_offsets = _offsets(pattern, query, options)
    bias = _add_biases(pattern.key_mask, options.get("position_bias"))
    q, k, v = (heads.transpose(1, 2) for heads in (query, key, value))
    if q_offsets is not None:
        if bias is not None or pattern.kv_lengths is not None:
            raise UnsupportedError("the sequences are packed, and have a mask or a position bias too; pass only one")
        q, k, v = (rows.flatten(0, 1) for rows in (q, k, v))
    out = attention(
        q,
        k,
        v,
        q_offsets,
        kv_offsets,
        kv_lengths=pattern.kv_lengths,
        align="bottom_right" if pattern.kv_lengths is None else "top_left",
        scale=options.get("scaling"),
        causal=pattern.causal,
        window=pattern.window,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        bias=bias,
        dropout_p=options.get("dropout", 0.0),
    )
    return out.view(query.shape[0], query.shape[2], *out.shape[-2:]), None


def register_with_transformers(name: str = "serrate") -> str:
    """Makes `attn_implementation="serrate"` valid in transformers 5, and returns that name.

    Packed sequences are told apart by `cu_seq_lens_q` and `cu_seq_lens_k`, or in a causal model by `position_ids` that
    start again. `DataCollatorWithFlattening` gives both.
    """
    from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

    if not _NAMES:
        masking_utils._preprocess_mask_arguments = _finding_restarts(masking_utils._preprocess_mask_arguments)
    _NAMES.add(name)
    AttentionInterface.register(name, _attend)
    AttentionMaskInterface.register(name, _describe_mask)
    return name
