"""Transformer and recommender kernels for batches of unequal length, on the CPU and on NVIDIA GPUs.

NumPy, PyTorch, CuPy and JAX arrays, and any other DLPack tensor, go in without a copy. Results are of the first
argument's kind, on its device and its framework's current stream. Failures raise a subclass of `Error`.

These arguments mean the same wherever they occur:
    out: Where to write the result, in place of a new array.
    status: Four int64 on the device that receive this call's fault, for `check_status`.
    offsets: [batch + 1], int32 or int64: the row where each segment starts, then the end of the last. A segment may be
        empty, and a result's rows that belong to none are zeros.
    max_length: Uses only so many rows of each segment, and zeroes a jagged result's other rows.
"""

from . import _native
from ._allocator import Allocator, AllocatorStatistics, Buffer, get_allocator, set_allocator
from ._attention import attention, attention_backward, variable_length_memory_efficient_attention
from ._blocks import fused_attention, fused_attention_backward, fused_feedforward, fused_feedforward_backward
from ._devices import CudaInfo, DeviceInfo, cuda_info, device_info, devices, options
from ._dropout import Dropout
from ._errors import (
    DeviceError,
    Error,
    FaultError,
    FileError,
    InvalidArgumentError,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from ._faults import check_status, synchronize
from ._graph import Graph
from ._hstu import hstu_attention, hstu_attention_backward
from ._jagged import (
    jagged_add,
    jagged_concat,
    jagged_dense_bmm,
    jagged_jagged_bmm,
    jagged_multiply,
    jagged_pairwise_bmm,
    jagged_reduce,
    jagged_reduce_backward,
    jagged_select,
    jagged_select_backward,
    jagged_softmax,
    jagged_softmax_backward,
    jagged_split,
    jagged_to_padded,
    lengths_to_offsets,
    mask_to_offsets,
    padded_to_jagged,
    square_jagged_bmm,
)
from ._linear import dequantize, linear, matmul_int8, quantize, quantized_linear
from ._memory import DeviceArray
from ._model import Model, TensorInfo
from ._norm import NormGradients, embedding_norm, layer_norm, layer_norm_backward, rms_norm, rms_norm_backward
from ._round import round
from ._serving import KVCache, Rotation, append_to_cache, merge_attention, rotary
from ._text_model import TextModel, TokenVectors
from ._tokenizer import Tokenizer, Tokens
from ._tuning import TuneResult, load_tuning, save_tuning, tune

__version__ = f"{_native.SERRATE_VERSION_MAJOR}.{_native.SERRATE_VERSION_MINOR}.{_native.SERRATE_VERSION_PATCH}"

__all__ = [
    "Allocator",
    "AllocatorStatistics",
    "Buffer",
    "CudaInfo",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Dropout",
    "Error",
    "FaultError",
    "FileError",
    "Graph",
    "InvalidArgumentError",
    "KVCache",
    "Model",
    "NormGradients",
    "OutOfMemoryError",
    "Rotation",
    "TensorInfo",
    "TextModel",
    "TokenVectors",
    "Tokenizer",
    "Tokens",
    "TuneResult",
    "UnavailableError",
    "UnsupportedError",
    "append_to_cache",
    "attention",
    "attention_backward",
    "check_status",
    "cuda_info",
    "dequantize",
    "device_info",
    "devices",
    "embedding_norm",
    "fused_attention",
    "fused_attention_backward",
    "fused_feedforward",
    "fused_feedforward_backward",
    "get_allocator",
    "hstu_attention",
    "hstu_attention_backward",
    "jagged_add",
    "jagged_concat",
    "jagged_dense_bmm",
    "jagged_jagged_bmm",
    "jagged_multiply",
    "jagged_pairwise_bmm",
    "jagged_reduce",
    "jagged_reduce_backward",
    "jagged_select",
    "jagged_select_backward",
    "jagged_softmax",
    "jagged_softmax_backward",
    "jagged_split",
    "jagged_to_padded",
    "layer_norm",
    "layer_norm_backward",
    "lengths_to_offsets",
    "linear",
    "load_tuning",
    "mask_to_offsets",
    "matmul_int8",
    "merge_attention",
    "options",
    "padded_to_jagged",
    "quantize",
    "quantized_linear",
    "rms_norm",
    "rms_norm_backward",
    "rotary",
    "round",
    "save_tuning",
    "set_allocator",
    "square_jagged_bmm",
    "synchronize",
    "tune",
    "variable_length_memory_efficient_attention",
]

# Tracebacks, help() and pickles then show the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
