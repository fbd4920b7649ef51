import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

from benchmarks.families.attention import _flex_blocks


@pytest.mark.parametrize(
    ("causal", "left", "right"), [(False, None, None), (True, None, None), (False, 64, 64), (False, 300, 140)]
)
def test_flex_gets_the_blocks_that_pytorch_would_give_it(causal, left, right):
    lengths = [3, 700, 1, 64, 128, 512, 40, 401]
    owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))

    def visible(batch, head, i, j):
        keep = (owner[i] == owner[j]) & ((j <= i) | (not causal))
        return keep if left is None else keep & (j >= i - left) & (j <= i + right)

    mask = create_block_mask(visible, 1, 1, sum(lengths), sum(lengths), device="cpu")
    wanted = [mask.kv_num_blocks, mask.kv_indices, mask.full_kv_num_blocks, mask.full_kv_indices]
    for found, expected in zip(_flex_blocks(lengths, causal, left, right), wanted, strict=True):
        assert torch.equal(found, expected)
