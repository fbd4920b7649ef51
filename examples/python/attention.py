"""Causal attention over three packed sequences, of 3, 0 and 5 tokens. The example of each language prints the same."""

import numpy as np
import serrate

index = np.arange(64).reshape(8, 2, 4)  # [tokens, heads, dim]
q = np.sin(index).astype(np.float32)
k = np.cos(2 * index).astype(np.float32)
v = np.sin(3 * index + 1).astype(np.float32)
offsets = np.array([0, 3, 3, 8], dtype=np.int32)

out = serrate.attention(q, k, v, offsets, causal=True)

print(f"device: {serrate.device_info('cpu').name}")
for token, row in enumerate(out):
    print(f"token {token}:", *(f"{value:.5f}" for value in row.flat))
