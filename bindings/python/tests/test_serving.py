"""KV caches, rotary embedding and merging, against float64 NumPy."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import attention_reference as reference
import ml_dtypes
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, normal, offsets_of
from places import FLOAT_TYPES

EXAMPLES = Path(__file__).parents[3] / "examples/python"
FLOAT8 = ml_dtypes.float8_e4m3fn
PAGES = np.array([[5, 0, 7, 2, 9], [1, 8, 3, 6, 4]], np.int32)
ANGLES = np.arange(80)[:, None] * 0.1 ** (np.arange(8) / 4)
COS, SIN = np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)
# A chunk of a prompt beside a whole one, the rest beside a token, and then tokens.
STEPS = [(40, 3), (25, 1), (1, 1), (0, 2)]


def rotated(x, start=0, interleaved=False):
    result = x.astype(np.float64)
    first, second = (np.s_[..., 0:16:2], np.s_[..., 1:16:2]) if interleaved else (np.s_[..., :8], np.s_[..., 8:16])
    turned = (result[first] + 1j * result[second]) * np.exp(1j * ANGLES[start : start + len(x), None])
    result[first], result[second] = turned.real, turned.imag
    return result


def new_cache(place, dtype, is_paged, heads=2, dim=32, **scales):
    k, v = (place.put(np.full((10, 16, heads, dim) if is_paged else (2, 80, heads, dim), np.nan, dtype)) for _ in "kv")
    return serrate.KVCache(k, v, place.put(np.zeros(2, np.int32)), place.put(PAGES) if is_paged else None, **scales)


def chunks_of(sequences):
    """Each step's packed tokens, their offsets, and the slice of each sequence that they are."""
    ends = np.cumsum(STEPS, axis=0)
    for counts, step_ends in zip(STEPS, ends, strict=True):
        slices = [slice(end - count, end) for count, end in zip(counts, step_ends, strict=True)]
        yield (
            np.concatenate([each[part] for each, part in zip(sequences, slices, strict=True)]),
            offsets_of(counts),
            slices,
        )


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("is_paged", [False, True])
def test_steps_over_a_cache_give_causal_attention(backend, dtype, is_paged):
    sequences = normal(2, 80, 8, 32, dtype=dtype)
    wanted = [
        reference.attend(rotated(x[:, :4]).astype(dtype), rotated(x[:, 4:6]).astype(dtype), x[:, 6:], causal=True)[0]
        for x in sequences
    ]
    cache, rotation = new_cache(backend, dtype, is_paged), serrate.Rotation(backend.put(COS), backend.put(SIN))
    for x, offsets, slices in chunks_of(sequences):
        q, k, v, offsets = map(backend.put, (x[:, :4], x[:, 4:6], x[:, 6:], offsets))
        q = serrate.append_to_cache(k, v, cache, offsets, rotation=rotation, q=q)
        keys = {"kv_lengths": cache.lengths, "page_table": cache.page_table}
        out = backend.get(serrate.attention(q, cache.k, cache.v, offsets, causal=True, **keys))
        assert_close(out, np.concatenate([each[part] for each, part in zip(wanted, slices, strict=True)]))
    assert backend.get(cache.lengths).tolist() == [66, 7]


def test_an_fp8_cache_holds_the_nearest_values(backend):
    q, k, v = (normal(2, 70, 2, 32, dtype=np.float16, seed=seed) for seed in range(3))
    k_scale = np.array([0.5, 0.125], np.float32)
    cache = new_cache(backend, FLOAT8, False, k_scale=backend.put(k_scale), v_scale=0.25)
    assert serrate.append_to_cache(backend.put(k), backend.put(v), cache) is None
    stored_k, stored_v = (k / k_scale[:, None]).astype(FLOAT8), (v * 4).astype(FLOAT8)
    assert backend.get(cache.k)[:, :70].tobytes() == stored_k.tobytes()
    keys = {"kv_lengths": cache.lengths, "k_scale": cache.k_scale, "v_scale": 0.25}
    out = backend.run(serrate.attention, q[:, :1], cache.k, cache.v, **keys)
    held = (stored_k.astype(np.float64) * k_scale[:, None], stored_v.astype(np.float64) / 4)
    assert_close(out, reference.padded(q[:, :1], *held, [1, 1], [70, 70])[0])


@pytest.mark.parametrize("dtype", [None, "float16", np.float32])
def test_fp8_queries_with_scales_give_each_type(backend, dtype, request):
    # Whole numbers, whose products a GPU adds up exactly.
    q, k, v = ((4 * normal(70, heads, 64, seed=seed)).round().astype(FLOAT8) for seed, heads in enumerate((4, 2, 2)))
    q_scale, offsets = np.array([0.25, 0.5, 0.1, 0.3], np.float32), offsets_of([50, 0, 20])
    options = {"q_scale": q_scale, "k_scale": 0.25, "v_scale": 0.125, "causal": True, "dtype": dtype}
    out, lse = backend.run(serrate.attention, q, k, v, offsets, return_lse=True, **options)
    q, k, v = (rows.astype(np.float64) * scale for rows, scale in ((q, q_scale[:, None]), (k, 0.25), (v, 0.125)))
    wanted, wanted_lse = reference.packed(q, k, v, offsets, causal=True)
    assert out.dtype == np.dtype(dtype or ml_dtypes.bfloat16)
    if request.node.callspec.params["backend"] == "cuda" and dtype is not np.float32:
        # Hopper's weights are FP8 too, and this is their stated error.
        assert np.linalg.norm(out.astype(np.float64) - wanted) < 0.02 * np.linalg.norm(wanted)
        np.testing.assert_allclose(lse, wanted_lse, rtol=0, atol=2**-4)
        return
    assert_close(out, wanted)
    assert_close(lse, wanted_lse)


def test_the_arguments_of_fp8_queries_are_checked():
    x = normal(3, 2, 8)
    narrow = x.astype(FLOAT8)
    out = serrate.attention(narrow, narrow, narrow, q_scale=0.5, out=np.empty_like(x))
    assert_close(out, reference.attend(narrow.astype(np.float64) / 2, narrow, narrow)[0])
    assert serrate.attention(narrow, narrow, narrow, sinks=np.zeros(2, np.float16)).dtype == np.float16
    for q, options, message in [
        (x, {"q_scale": 2}, "q_scale is given, but q is float32"),
        (x, {"dtype": "float16"}, "out is float16"),
        (narrow, {"q_scale": 0}, "q_scale is 0"),
        (narrow, {"k_scale": 1e50}, "k_scale is 1e.50"),
        (narrow, {"v_scale": 1e-50}, "v_scale is 1e-50"),
        (narrow, {"dtype": "int8"}, "out is int8"),
        (narrow, {"dtype": "float16", "out": out}, "dtype differs from the type of out"),
    ]:
        with pytest.raises(serrate.InvalidArgumentError, match=message):
            serrate.attention(q, narrow, narrow, **options)


@pytest.mark.parametrize("is_fp8", [False, True])
@pytest.mark.parametrize("gives_v", [False, True])
def test_a_latent_cache_holds_its_values_in_its_keys(is_fp8, gives_v, monkeypatch):
    monkeypatch.delattr("serrate._call.Arrays.copy")
    q, k = normal(2, 16, 576, seed=1), normal(43, 1, 576)
    pool, scale = np.full((10, 16, 1, 576), np.nan, FLOAT8 if is_fp8 else np.float32), 0.25 if is_fp8 else None
    cache = serrate.KVCache(pool, pool[..., :512], np.zeros(2, np.int32), PAGES, scale, scale)
    serrate.append_to_cache(k, k[..., :512] if gives_v else None, cache, [0, 40, 43])
    keys = {"kv_lengths": cache.lengths, "page_table": PAGES, "k_scale": scale, "v_scale": scale}
    held = (4 * k).astype(FLOAT8).astype(np.float64) / 4 if is_fp8 else k
    wanted, _ = reference.packed(q, held, held[..., :512], [0, 1, 2], [0, 40, 43])
    assert_close(serrate.attention(q, cache.k, cache.v, [0, 1, 2], **keys), wanted)


def test_a_latent_cache_refuses_what_would_set_its_values_apart():
    k, pool = normal(3, 1, 32), np.zeros((1, 4, 1, 32), FLOAT8)
    cache = serrate.KVCache(pool, pool[..., :16], np.zeros(1, np.int32))
    for v, changes, rotation, message in [
        (k[..., 16:], {}, None, "v must then be absent or a view of k's first columns"),
        (k[..., :8], {}, None, "v_cache has shape"),
        (None, {"v": pool[..., 16:]}, None, "v is absent; it is needed unless"),
        (None, {"k_scale": 0.5}, None, "k_scale and v_scale must then be one tensor"),
        (None, {"k_scale": 0.5, "v_scale": 0.25}, None, "k_scale and v_scale must then be one tensor"),
        (None, {}, serrate.Rotation(COS, SIN), "would rotate its values"),
    ]:
        with pytest.raises((serrate.InvalidArgumentError, serrate.UnsupportedError), match=message):
            serrate.append_to_cache(k, v, cache._replace(**changes), rotation=rotation)
    assert not pool.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_paged", [False, True])
def test_a_block_with_a_cache_continues_its_sequences(backend, dtype, is_paged):
    sequences = normal(2, 80, 48, dtype=dtype)
    qkv_weight, out_weight = (normal(256, 48, seed=1) / 7).astype(dtype), (normal(48, 128, seed=2) / 11).astype(dtype)

    def whole(x):
        centred = x.astype(np.float64) - x.astype(np.float64).mean(1, keepdims=True)
        qkv = (centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) @ qkv_weight.T).reshape(80, 8, 32)
        mixed = reference.attend(rotated(qkv[:, :4], 0, True), rotated(qkv[:, 4:6], 0, True), qkv[:, 6:], causal=True)[
            0
        ]
        return x + mixed.reshape(80, 128) @ out_weight.T

    def block(x, offsets, **options):
        options |= {"heads": 4, "kv_heads": 2, "pre_norm": True, "causal": True}
        rotation = serrate.Rotation(backend.put(COS), backend.put(SIN), interleaved=True)
        return backend.run(serrate.fused_attention, x, qkv_weight, out_weight, offsets, rotation=rotation, **options)

    wanted = np.stack([whole(x) for x in sequences])
    assert_close(block(sequences, None), wanted)
    cache = new_cache(backend, dtype, is_paged)
    for x, offsets, slices in chunks_of(sequences):
        expected = np.concatenate([each[part] for each, part in zip(wanted, slices, strict=True)])
        assert_close(block(x, offsets, cache=cache), expected)
    before = backend.get(cache.k).tobytes()
    with pytest.raises(serrate.FaultError, match="fused_attention: sequence 0 reaches position 80"):
        block(sequences[:, :15], None, cache=cache)
    assert backend.get(cache.k).tobytes() == before
    assert backend.get(cache.lengths).tolist() == [66, 7]


def test_an_append_can_leave_the_lengths_and_names_a_full_cache(backend):
    cache, k = new_cache(backend, np.float32, False), backend.put(normal(2, 50, 2, 32))
    new_lengths = backend.put(np.zeros(2, np.int32))
    serrate.append_to_cache(k, k, cache, lengths=[50, 9], new_lengths=new_lengths)
    assert (backend.get(cache.lengths).tolist(), backend.get(new_lengths).tolist()) == ([0, 0], [50, 9])
    with pytest.raises(serrate.FaultError, match="sequence 0 would have 100 keys"):
        serrate.append_to_cache(k, k, cache._replace(lengths=new_lengths))
        serrate.synchronize()


def test_a_cache_is_never_copied():
    k = normal(1, 1, 2, 32)
    spread = np.zeros((10, 16, 2, 64), np.float32)[..., ::2]
    cache = serrate.KVCache(spread, spread.copy(), np.zeros(1, np.int32), PAGES[:1])
    with pytest.raises(serrate.UnsupportedError, match="k_cache"):
        serrate.append_to_cache(k, k, cache)
    with pytest.raises(serrate.UnsupportedError, match=r"\bk\b"):
        serrate.attention(k, cache.k, cache.v, kv_lengths=[1], page_table=cache.page_table)
    with pytest.raises(serrate.InvalidArgumentError, match="new_cache_lengths is a list"):
        serrate.append_to_cache(k, k, cache._replace(lengths=[0]))
    with pytest.raises(serrate.InvalidArgumentError, match=r"must be a serrate\.KVCache"):
        serrate.append_to_cache(k, k, tuple(cache))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_and_its_inverse(place, interleaved):
    x = normal(9, 2, 20)
    rotation = serrate.Rotation(place.put(COS), place.put(SIN), interleaved)
    out = place.run(serrate.rotary, x, rotation, [0, 4, 9], start_positions=[70, 0])
    assert_close(out, np.concatenate([rotated(x[:4], 70, interleaved), rotated(x[4:], 0, interleaved)]))
    assert_close(place.run(serrate.rotary, out, rotation, [0, 4, 9], start_positions=[70, 0], inverse=True), x)


def test_merging_gives_attention_over_all_keys(place):
    q, k, v = reference.make_qkv(30)
    parts = [place.run(serrate.attention, q, k[keys], v[keys], return_lse=True) for keys in (np.s_[:7], np.s_[7:])]
    for found, wanted in zip(
        place.run(serrate.merge_attention, *parts[0], *parts[1]), reference.attend(q, k, v), strict=True
    ):
        assert_close(found, wanted)


@pytest.mark.frameworks
def test_an_fp8_cache_of_pytorch():
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    k = torch.randn(1, 5, 2, 16, device=device, dtype=torch.bfloat16)
    cache = serrate.KVCache(
        *torch.zeros(2, 1, 5, 2, 16, device=device, dtype=torch.float8_e4m3fn), k.new_zeros(1).int()
    )
    serrate.append_to_cache(k, -k, cache)
    assert torch.equal(cache.v.bfloat16(), (-k).to(torch.float8_e4m3fn).bfloat16())
    wanted = serrate.attention(k, cache.k.bfloat16(), cache.v.bfloat16())
    halved = serrate.attention(k, cache.k, cache.v, v_scale=np.float32(0.5))
    torch.testing.assert_close(2 * halved, wanted, atol=0.02, rtol=0.02)
    for scale in (0, np.inf, np.nan):
        with pytest.raises(serrate.InvalidArgumentError, match=f"k_scale is {scale}; it must be finite"):
            serrate.append_to_cache(k, k, cache._replace(k_scale=scale))
    torch.testing.assert_close(serrate.attention(k, cache.k, cache.v), wanted, atol=0.02, rtol=0.02)


@pytest.mark.frameworks
def test_gpt2_generates_the_stock_text(monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.setattr(sys, "argv", ["generate.py", "--tokens", "14"])
    runpy.run_path(str(EXAMPLES / "generate.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 4
    assert lines[2].startswith("'Once upon a time, ")
    assert lines[3].startswith("The same text as stock transformers")


@pytest.mark.frameworks
def test_two_processes_share_one_sequence(tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, EXAMPLES / "split_sequence.py", "--tokens=300", f"--rendezvous=file://{tmp_path}/group"]
    group = {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    settings = os.environ | group
    processes = [
        subprocess.Popen(command, env=settings | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
        for rank in (0, 1)
    ]
    try:
        for rank, process in enumerate(processes):
            assert process.communicate(timeout=300)[0].startswith(f"process {rank} of 2, gloo: relative error")
            assert process.returncode == 0
    finally:
        for process in processes:
            process.kill()
