"""PyTorch's FLOP counter gives for each operator what it gives for the same products in plain PyTorch."""

import itertools

import pytest

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
reference = pytest.importorskip("torch_reference")
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

ENDS, KV_ENDS = [0, 3, 3, 12], [0, 7, 9, 15]


@pytest.fixture
def device(device):
    with torch.device(device):
        yield device


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def count(function):
    """Of the forward pass, and of the backward pass."""
    with FlopCounterMode(display=False) as counter:
        out = function()
        forward = counter.get_total_flops()
        if out.requires_grad:
            out.sum().backward()
        assert forward > 0
        return forward, counter.get_total_flops() - forward


def test_attention(device):
    q, k, v = leaves((12, 4, 8), (15, 2, 8), (15, 2, 8))
    for used in (None, [2, 0, 5]):
        lengths = {"kv_lengths": used and torch.tensor(used)}
        found = count(lambda: st.attention(q, k, v, ENDS, KV_ENDS, causal=True, **lengths))  # noqa: B023
        forward, backward = count(lambda: reference.packed(q, k, v, ENDS, KV_ENDS, None, used)[0])  # noqa: B023
        assert found == (forward, backward + forward // 2)  # The scores are computed again.


def test_attention_whose_lengths_cannot_be_read():
    q, k, v = torch.empty(3, 12, 4, 8, device="meta")
    wanted = count(lambda: reference.packed(q, k, v, [0, 4, 8, 12], [0, 4, 8, 12])[0])
    assert count(lambda: st.attention(q, k, v, torch.empty(4, dtype=torch.int32, device="meta"))) == wanted
    assert count(lambda: st.flash_attn_func(*(rows.view(3, 4, 4, 8) for rows in (q, k, v)))) == wanted


def test_a_cache(device):
    q, (k, v), caches = torch.randn(2, 2, 4, 8), torch.randn(2, 2, 2, 1, 8), torch.randn(2, 2, 16, 1, 8)
    lengths = {"cache_seqlens": torch.tensor([9, 3]), "cache_leftpad": torch.tensor([4, 0])}
    found = count(lambda: st.flash_attn_with_kvcache(q, caches[0], caches[1], k, v, **lengths))
    assert found == count(lambda: reference.packed(q.flatten(0, 1), *caches[:, 0], [0, 2, 4], [0, 7, 12])[0])


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_blocks(pre_norm, device):
    x, qkv, out, up, gate, down = leaves((12, 6), (32, 6), (6, 16), (10, 6), (10, 6), (6, 10))

    def mixed():
        return reference.packed(*(x @ qkv.T).view(12, 8, 4).split([4, 2, 2], 1), ENDS, ENDS)[0].float().flatten(1)

    def hidden():
        return (x @ up.T) * (x @ gate.T)

    scores = count(lambda: reference.packed(*torch.ones(3, 12, 4, 4), ENDS, ENDS)[0])[0] // 2
    for fused, inner, weight, again in [
        (lambda: st.fused_attention(x, qkv, out, ENDS, heads=4, kv_heads=2, pre_norm=pre_norm), mixed, out, scores),
        (lambda: st.fused_feedforward(x, up, down, gate_weight=gate, pre_norm=pre_norm), hidden, down, 0),
    ]:
        forward, backward = count(lambda: inner() @ weight.T)  # noqa: B023
        repeated = count(inner)[0] if pre_norm else forward
        assert count(fused) == (forward, backward + repeated + again)


@pytest.mark.parametrize("limit", [None, 4])
def test_the_jagged_products(limit, device):
    x, y, dense, blocks = leaves((12, 5), (12, 5), (3, 5, 7), (90,))
    offsets, parts = torch.tensor(ENDS), [x[start:end][:limit] for start, end in itertools.pairwise(ENDS)]
    for ours, product in [
        (lambda: st.jagged_jagged_bmm(x, y, offsets, limit), lambda part: part.T @ part),
        (lambda: st.jagged_dense_bmm(x, offsets, dense, limit), lambda part: part @ dense[0]),
        (lambda: st.jagged_pairwise_bmm(x, y, offsets, limit), lambda part: part @ part.T),
        (lambda: st.square_jagged_bmm(blocks, y, offsets, limit), lambda part: part[:, :1].repeat(1, len(part)) @ part),
    ]:
        assert count(ours) == count(lambda: sum(product(part).sum() for part in parts))  # noqa: B023
