"""One layer's attention. Each argument is applied, or known not to bear on the result, or refused."""

from typing import Any

import torch

from .._attention import attention
from .._library import Tensor
from .models import NO_WEIGHTS, RUNNING
from .packing import OFFSET_ARGUMENTS
from .pattern import Pattern, decode, is_carrier
from .refusal import Objection, unless

_APPLIED = {"scaling", "dropout", "softcap", "s_aux", "position_bias", "deterministic", "output_attentions"}
_IN_THE_MASK = {"is_causal", "sliding_window", "position_ids", "seq_idx", *OFFSET_ARGUMENTS}
_FOR_OTHER_PARTS = {"use_cache", "cache_position", "return_dict", "output_hidden_states", "output_router_logits"}
_FOR_OTHER_PARTS |= {"labels", "shift_labels", "num_items_in_batch", "logits_to_keep", "ignore_index"}
_FOR_OTHER_PARTS |= {"token_type_ids", "mm_token_type_ids", "special_tokens_mask", "length", "past_key_values"}
_KNOWN = frozenset(_APPLIED | _IN_THE_MASK | _FOR_OTHER_PARTS)

_MAX_HEAD_SIZE = 576


def _objections(module: Any, head_size: int, mask: Tensor | None, options: dict[str, Any]) -> list[Objection]:
    name, passing = type(module).__name__, getattr(module, "_serrate_passing", ())
    objections: list[Objection] = [
        (True, f"{name} passes {key} to its attention, and serrate cannot apply it; use 'sdpa' or 'eager'")
        for key, value in options.items()
        if value is not None and key not in _KNOWN and key not in passing
    ]
    objections.append((bool(options.get("output_attentions")), NO_WEIGHTS))
    if head_size > _MAX_HEAD_SIZE:
        objections.append((True, f"{name} has heads wider than {_MAX_HEAD_SIZE}, which is serrate's limit; use 'sdpa'"))
    call = RUNNING.call
    if call is None or call.packing is None or (mask is not None and call.packing.is_masked):
        return objections
    if getattr(module, "config", call.traits.config) is call.traits.config:
        message = f"the sequences are packed, and {name} gets no mask that keeps them apart; pad the batch instead"
        objections.append((call.packing.starts.any(), message))
    return objections


def _add_biases(mask: Tensor | None, bias: Tensor | None) -> Tensor | None:
    if mask is None or bias is None:
        return bias if mask is None else mask
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None = None, **options: Any
) -> tuple[Tensor, None]:
    """The function for transformers' AttentionInterface. Heads come as [batch, heads, tokens, dim]."""
    objections = _objections(module, max(key.shape[-1], value.shape[-1]), attention_mask, options)
    pattern, window, bias = Pattern(), None, None
    if is_carrier(attention_mask):
        pattern = decode(attention_mask, len(key), key.shape[2])
        if pattern.windowed:
            size = module.config.sliding_window
            window = (size - 1, None) if pattern.causal else (size, size)
    elif attention_mask is None or (attention_mask.dim() == 2 and not attention_mask.is_floating_point()):
        # As for FlashAttention, the mask holds at most the padding.
        causal, span = options.get("is_causal"), options.get("sliding_window")
        pattern.causal = bool(getattr(module, "is_causal", False) if causal is None else causal)
        pattern.kept = None if attention_mask is None else attention_mask.bool()
        window = (span - 1, span - 1) if span else None
    else:
        bias = attention_mask
    if pattern.kept is not None:
        bias = pattern.kept[:, None, None]

    q_offsets, kv_offsets = pattern.offsets, None
    position_bias = options.get("position_bias")
    if options.get("cu_seq_lens_q") is not None:  # The layer's own: a caller's are in the mask.
        has_mask = bias is not None or position_bias is not None or pattern.lengths is not None or q_offsets is not None
        objections.append((has_mask, "the sequences are packed, and have a mask or a position bias too; pass only one"))
        if not has_mask:
            # A tower's offsets lie where its grid of patches does, which may be the host.
            q_offsets, kv_offsets = (
                None if options.get(name) is None else torch.as_tensor(options[name], device=query.device)
                for name in ("cu_seq_lens_q", "cu_seq_lens_k")
            )
    elif q_offsets is not None and position_bias is not None:
        is_packed = (q_offsets % query.shape[2] != 0).any()
        objections.append((is_packed, "the sequences are packed, and have a position bias too; pad the batch instead"))
        q_offsets, bias = None, None if bias is None else bias[:: key.shape[2]]

    q, k, v = (heads.transpose(1, 2) for heads in (unless(objections, query), key, value))
    if q_offsets is not None:
        q, k, v = (rows.flatten(0, 1) for rows in (q, k, v))
    out = attention(
        q,
        k,
        v,
        q_offsets,
        kv_offsets,
        kv_lengths=pattern.lengths,
        align="bottom_right" if pattern.lengths is None else "top_left",
        scale=options.get("scaling"),
        causal=pattern.causal,
        window=window,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        bias=_add_biases(bias, position_bias),
        dropout_p=(options.get("dropout") or 0.0) if getattr(module, "training", True) else 0.0,
        deterministic=bool(options.get("deterministic")),
    )
    return out.view(query.shape[0], query.shape[2], *out.shape[-2:]), None
