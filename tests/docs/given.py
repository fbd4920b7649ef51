"""What each page's fragments take for granted. A function has the name of its page, and returns its names."""

import numpy as np
import serrate

TOKENS, HEADS, DIM = 8, 2, 16


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def names_for(block):
    page = block.page.stem + ("_torch" if "torch" in block.marks else "")
    return {"np": np, "serrate": serrate} | globals().get(page, dict)()


def attention():
    qkv = normal(TOKENS, 3, HEADS, DIM)
    q, k, v = qkv.swapaxes(0, 1)
    offsets = q_offsets = np.int32([0, 3, 8])
    kv_offsets = np.int32([0, 6, 8])
    lengths = seq_lens = kv_seq_lens = np.int32([3, 5])
    padded_q, padded_k, padded_v = padded = normal(3, 2, 5, HEADS, DIM)
    query, key, value = padded.swapaxes(2, 3)
    return locals()


def blocks(width=48, inner=64):
    x, offsets = normal(TOKENS, width), np.int32([0, 3, 8])
    qkv_weight, qkv_bias, out_weight = normal(3 * width, width), normal(3 * width), normal(width, width)
    up_weight, up_bias, down_weight = normal(inner, width), normal(inner), normal(width, inner)
    out_bias, down_bias, scale_1, bias_1, scale_2, bias_2 = normal(6, width)
    return locals()


def jagged():
    return {"padded": normal(2, 3, 4), "mask": np.array([[0, 1, 1], [1, 0, 1]])}


def models():
    ids = np.array([[101, 7592, 2088, 102], [101, 2748, 102, 0]])
    return {"ids": ids, "mask": np.sign(ids), "types": np.zeros_like(ids)}


def norms():
    x, residual, grad_out = normal(3, TOKENS, DIM)
    scale, bias = normal(2, DIM)
    words, positions = normal(50, DIM), normal(TOKENS, DIM)
    word_ids, position_ids, step = np.arange(TOKENS) * 5, np.arange(TOKENS), 7
    return locals()


def serving():
    cache = serrate.KVCache(*normal(2, 2, 32, HEADS, DIM), np.int32([4, 0]))
    rotation = serrate.Rotation(*normal(2, 32, DIM // 2))
    return attention() | {"x": normal(TOKENS, HEADS, DIM), "starts": np.int32([4, 0])} | locals()


def training():
    dropout, step = serrate.Dropout(0.1, seed=1), 7
    grad_out, grad_y, scale = normal(TOKENS, HEADS, DIM), normal(TOKENS, 48), normal(48)
    return attention() | blocks() | locals()


def training_torch():
    import torch

    q, k, v = torch.randn(3, TOKENS, HEADS, DIM, requires_grad=True)
    x, (scale, bias) = torch.randn(TOKENS, HEADS * DIM), torch.randn(2, HEADS * DIM)
    offsets = cu_seqlens = torch.tensor([0, 3, 8], dtype=torch.int32)
    max_seqlen = 5
    return locals()


migrating_torch = training_torch


def python_torch():
    import torch

    q, k, v = torch.randn(3, TOKENS, HEADS, DIM, device="cuda", dtype=torch.bfloat16)
    offsets, new_offsets = torch.tensor([[0, 3, 8], [0, 6, 7]], device="cuda")
    return locals()


C_FRAME = """
#include <serrate/serrate.h>
#include <stdio.h>
#include <stdlib.h>

static void check(serrate_error* error) {{
  if (error == NULL) return;
  fprintf(stderr, "%s\\n", serrate_error_message(error));
  exit(1);
}}

int main(void) {{
  serrate_context* context;
  void* stream;
  check(serrate_context_create(NULL, &context));
  check(serrate_stream_create(context, &stream));
  {names}
  {{ {fragment} }}
}}
"""
C_NAMES = {
    "memory": "const int64_t bytes = 1000; void* other; check(serrate_stream_create(context, &other));",
    "models": """
        const serrate_context_options on_cpu = {.struct_size = sizeof on_cpu, .device_type = SERRATE_DEVICE_CPU};
        check(serrate_context_create(&on_cpu, &context));
        serrate_model* model;
        check(serrate_model_load(context, "model.onnx", NULL, &model));
        const int64_t values[3][3] = {{101, 102, 0}, {1, 1, 0}, {0, 0, 0}}, shape[] = {1, 3};
        const serrate_tensor ids = serrate_dense_tensor(values[0], SERRATE_DTYPE_INT64, 2, shape);
        const serrate_tensor mask = serrate_dense_tensor(values[1], SERRATE_DTYPE_INT64, 2, shape);
        const serrate_tensor types = serrate_dense_tensor(values[2], SERRATE_DTYPE_INT64, 2, shape);
        float memory[3 * 384];""",
}

JAVA_FRAME = """
{imports}
public class Fragment {{
  public static void main(String[] arguments) throws Exception {{
    {fragment}
  }}
}}
"""

GO_FRAME = """
package main

import "serrate"

{fragment}

func main() {{
	if out, err := attend(make([]float32, 8*2*64)); err != nil || len(out) != 8*2*64 {{
		panic(err)
	}}
}}
"""

FILES = {
    "notes.txt": "A storm is coming.\nBad weather lies ahead.\n\nThe bread is fresh today.\n",
    "shapes.csv": "m,k,n\n32,768,768\n",
    "go.mod": "module mine\n\ngo 1.19\n",
}
