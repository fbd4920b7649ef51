"""serrate's operations as PyTorch operators, with autograd, autocast and `torch.compile`.

Each function has the meaning of its namesake in `serrate`, and also takes nested tensors of the jagged layout and
TorchRec's `JaggedTensor`.
The `flash_attn_` functions have that of FlashAttention's, and `varlen_attn` that of PyTorch's.
Importing this module imports PyTorch, and registers the operators as `torch.ops.serrate`.
"""

from ._attention import attention, fused_attention
from ._blocks import fused_feedforward
from ._flash import (
    AuxRequest,
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
    varlen_attn,
)
from ._hstu import hstu_attention
from ._jagged import (
    jagged_add,
    jagged_concat,
    jagged_dense_bmm,
    jagged_jagged_bmm,
    jagged_multiply,
    jagged_pairwise_bmm,
    jagged_reduce,
    jagged_select,
    jagged_softmax,
    jagged_split,
    jagged_to_padded,
    lengths_to_offsets,
    mask_to_offsets,
    padded_to_jagged,
    square_jagged_bmm,
)
from ._norm import layer_norm, rms_norm
from ._serving import merge_attention, rotary
from ._transformers import register_with_transformers

__all__ = [
    "AuxRequest",
    "attention",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "fused_attention",
    "fused_feedforward",
    "hstu_attention",
    "jagged_add",
    "jagged_concat",
    "jagged_dense_bmm",
    "jagged_jagged_bmm",
    "jagged_multiply",
    "jagged_pairwise_bmm",
    "jagged_reduce",
    "jagged_select",
    "jagged_softmax",
    "jagged_split",
    "jagged_to_padded",
    "layer_norm",
    "lengths_to_offsets",
    "mask_to_offsets",
    "merge_attention",
    "padded_to_jagged",
    "register_with_transformers",
    "rms_norm",
    "rotary",
    "square_jagged_bmm",
    "varlen_attn",
]
