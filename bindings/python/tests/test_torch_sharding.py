"""serrate.torch on DTensors, in two Gloo processes on loopback. Run as a script, this file is one of them."""

import datetime
import os
import subprocess
import sys

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
dt = pytest.importorskip("torch.distributed.tensor")
debug = pytest.importorskip("torch.distributed.tensor.debug")
reference = pytest.importorskip("torch_reference")

ENDS, DIM = [0, 5, 5, 12], 8
HEADS, WHOLE = (dt.Shard(1),), (dt.Replicate(),)


def spread(mesh, tensor, placements):
    return dt.distribute_tensor(tensor.detach(), mesh, placements, src_data_rank=None).requires_grad_()


def check_attention(mesh, kv_heads, kv_placements, out_placements, wrap=lambda function: function):
    """Returns the count of collectives in the forward pass."""
    shapes = [(12, 6, DIM), (12, kv_heads, DIM), (12, kv_heads, DIM), (6,), (1, 1, 1)]
    leaves = [torch.randn(shape).requires_grad_() for shape in shapes]
    q, k, v = (spread(mesh, *pair) for pair in zip(leaves, (HEADS, kv_placements, kv_placements), strict=False))
    sinks, bias = (leaf.detach().requires_grad_() for leaf in leaves[3:])
    slopes, offsets, weights = torch.rand(6), torch.tensor(ENDS), torch.randn(12, 6, DIM)

    def layer(q, k, v):
        return st.attention(q, k, v, offsets, causal=True, alibi_slopes=slopes, sinks=sinks, bias=bias, return_lse=True)

    out, lse = wrap(layer)(q, k, v)
    terms = {"alibi_slopes": slopes, "learnable_sink": leaves[3], "bias": leaves[4]}
    wanted_out, wanted_lse = reference.packed(*leaves[:3], ENDS, ENDS, causal=True, **terms)
    assert out.placements == out_placements
    ((wanted_out * weights).sum() + wanted_lse.sum()).backward()
    ((out.full_tensor() * weights).sum() + lse.full_tensor().sum()).backward()
    found = [out, lse, q.grad, k.grad, v.grad, sinks.grad, bias.grad]
    for own, exact in zip(found, [wanted_out, wanted_lse, *(leaf.grad for leaf in leaves)], strict=True):
        reference.assert_close(own.full_tensor() if isinstance(own, dt.DTensor) else own, exact)
    with debug.CommDebugMode() as collectives:
        layer(q, k, v)
    return collectives.get_total_counts()


def check_fp8(mesh):
    rows = [torch.randn(12, heads, DIM).to(torch.float8_e4m3fn) for heads in (6, 2, 2)]
    scales = {"q_scale": torch.rand(6), "k_scale": torch.rand(2), "v_scale": torch.rand(1)}
    out = st.attention(*(spread(mesh, each, HEADS).detach() for each in rows), dtype=torch.float32, **scales)
    assert out.placements == HEADS
    held = (each.float() * scale[:, None] for each, scale in zip(rows, scales.values(), strict=True))
    reference.assert_close(out.full_tensor(), reference.attend(*held)[0])


def check_rotary_and_merging(mesh):
    x, (cos, sin) = torch.randn(6, 4, DIM), torch.randn(2, 6, DIM // 2)
    q = st.rotary(spread(mesh, x, HEADS), cos, sin)
    out, _ = st.merge_attention(
        *(each for keys in (q[:2], q[2:]) for each in st.attention(q, keys, keys, return_lse=True))
    )
    assert out.placements == HEADS
    rotated = reference.rotate(x, cos, sin, range(6), False)
    reference.assert_close(out.full_tensor(), reference.attend(rotated, rotated, rotated)[0])


def check_flash_attention(mesh):
    qkv, cache = torch.randn(1, 3, 3, 4, DIM), torch.randn(2, 1, 9, 4, DIM)
    out = st.flash_attn_qkvpacked_func(spread(mesh, qkv, [dt.Shard(3)]), causal=True)
    reference.assert_close(out.full_tensor()[0], reference.attend(*qkv[0].unbind(1), causal=True)[0])
    q, k, v, *caches = (spread(mesh, rows, [dt.Shard(2)]).detach() for rows in (*qkv.unbind(2), *cache))
    out = st.flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=5, cache_leftpad=torch.tensor([2]))
    cache[:, 0, 5:8] = qkv[0, :, 1:].transpose(0, 1)
    assert torch.equal(torch.stack([each.full_tensor() for each in caches]), cache)
    reference.assert_close(out.full_tensor()[0], reference.attend(qkv[0, :, 0], *cache[:, 0, 2:8])[0])
    with pytest.raises(serrate.UnsupportedError, match="k_cache is written in place"):
        st.flash_attn_with_kvcache(q, *cache, k, v, cache_seqlens=5)


def check_dropout(mesh):
    zeros, identity = (
        spread(mesh, rows[:, None].repeat(1, 2, 1), HEADS) for rows in (torch.zeros(32, 32), torch.eye(32))
    )
    weights = st.attention(zeros, zeros, identity, dropout_p=0.5)
    (gradient,) = torch.autograd.grad(weights, identity, identity.detach())
    weights = weights.full_tensor()
    assert not torch.equal(weights[:, 0], weights[:, 1])
    torch.testing.assert_close(gradient.full_tensor(), weights.transpose(0, 2))


def main(rank, store):
    timeout = datetime.timedelta(seconds=200)
    torch.distributed.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=int(rank))
    torch.manual_seed(0)
    mesh = dt.init_device_mesh("cpu", (2,))
    assert check_attention(mesh, 2, HEADS, HEADS) == 0
    assert check_attention(mesh, 2, WHOLE, HEADS) == 0
    assert check_attention(mesh, 1, WHOLE, HEADS) == 0
    assert check_attention(mesh, 3, HEADS, WHOLE) > 0  # A key head would be parted from one of its query heads.
    check_attention(mesh, 2, HEADS, HEADS, torch.compile(fullgraph=True, backend="aot_eager"))
    check_fp8(mesh)
    check_rotary_and_merging(mesh)
    check_flash_attention(mesh)
    check_dropout(mesh)
    torch.distributed.barrier()
    # DTensor's caches keep Gloo's threads alive, and one that frees a tensor while Python shuts down aborts.
    os._exit(0)


def test_two_processes_share_the_heads(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, __file__, rank, tmp_path / "store"], env=environment) for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
