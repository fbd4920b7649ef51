"""Gradients, streams, CUDA graphs and allocators of PyTorch, CuPy and JAX."""

import re
from pathlib import Path

import attention_reference as reference
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, make_qkv
from serrate._kinds import kind_of

pytestmark = pytest.mark.frameworks

OFFSETS = [0, 100, 200, 300]
QKV = make_qkv(300, dim=64, dtype=np.float16)
WANTED = reference.packed(*QKV, OFFSETS)[0]
DELAY_CYCLES = 100_000_000  # About 50 ms.


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.fixture
def on_gpu(gpu, torch):
    """q, k, v and offsets. One call is made, because loading a kernel waits for the device and would hide a race."""
    tensors = [torch.tensor(array, device="cuda") for array in (*QKV, OFFSETS)]
    serrate.attention(*tensors)
    torch.zeros_like(tensors[0]).copy_(tensors[1])
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return tensors


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="the system has no huge pages")
def test_a_large_result_asks_for_huge_pages_but_a_callers_tensor_is_left_alone(torch):
    def asks(tensor):
        maps = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S)
        middle = tensor.data_ptr() + tensor.nbytes // 2
        return next("hg" in flags.split() for start, end, flags in maps if int(start, 16) <= middle < int(end, 16))

    x = torch.ones(32768, 1024)
    result = serrate.rms_norm(x, out=torch.empty_like(x))
    assert not asks(result)
    assert asks(serrate.rms_norm(x))


@pytest.mark.parametrize("name", ["q", "v", "sinks", "out"])
def test_a_gradient_is_never_dropped_silently(torch, name):
    tensors = dict(zip(["q", "k", "v", "out"], torch.ones(4, 3, 2, 8), strict=True), sinks=torch.zeros(2))
    tensors[name] = torch.nn.Parameter(tensors[name])
    with pytest.raises(serrate.UnsupportedError, match=f"{name} cannot be used: it requires grad"):
        serrate.attention(**tensors)
    with torch.no_grad():
        assert serrate.attention(**tensors).isfinite().all()


def test_autograd_notices_an_overwritten_out(torch):
    weight, out = torch.ones(1, requires_grad=True), torch.ones(3, 2, 8)
    loss = (weight * out).sum()
    serrate.attention(*torch.zeros(3, 3, 2, 8), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("describes_itself", [True, False])
def test_torch_views_with_and_without_dlpacks_c_table(torch, monkeypatch, describes_itself):
    q, k, v = (torch.tensor(array).float() for array in QKV)
    kind = kind_of(q)
    monkeypatch.setattr(kind, "_describes_itself", describes_itself and kind._describes_itself)
    sliced = torch.stack([k, q], dim=1)[:, 1]
    column_major = k.transpose(0, 2).contiguous().transpose(0, 2)
    negated = torch.complex(v, -v).conj().imag
    assert negated.is_neg()
    with torch.inference_mode():
        out = serrate.attention(sliced, column_major, negated, OFFSETS, out=torch.empty_like(q))
    assert_close(out.numpy(), WANTED)
    nested = [torch.nested.nested_tensor([k[:3], k[3:]], layout=layout) for layout in (torch.jagged, torch.strided)]
    for unreadable in (k.to("meta"), k.to_sparse(), k.to(torch.int16), *nested):
        with pytest.raises(serrate.InvalidArgumentError, match="k cannot be used"):
            serrate.attention(q, unreadable, v)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_a_call_inside_torch_compile(torch):
    compiled = torch.compile(lambda q, k, v: serrate.attention(q + 0, k, v, OFFSETS) + 0, backend="eager")
    assert_close(compiled(*map(torch.tensor, QKV)).numpy(), WANTED)


def test_a_jax_tracer_is_refused(jax):
    q = jax.numpy.ones((3, 2, 8))
    for traced in (lambda x: serrate.attention(x, q, q).sum(), lambda x: serrate.attention(q, q, x).sum()):
        for transform in (jax.jit, jax.grad):
            with pytest.raises(serrate.UnsupportedError, match="JAX tracer"):
                transform(traced)(q)


def test_the_call_runs_on_torchs_current_stream_and_does_not_wait(torch, on_gpu):
    *sources, offsets = on_gpu
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        q, k, v = map(torch.zeros_like, sources)
        serrate.attention(q, k, v, offsets).clone()  # Fills this stream's pool, since cudaMalloc may wait.
        torch.cuda._sleep(20 * DELAY_CYCLES)
        for target, source in zip((q, k, v), sources, strict=True):
            target.copy_(source)
        out = serrate.attention(q, k, v, offsets).clone()
        assert not stream.query()
        assert_close(out.cpu().numpy(), WANTED)


@pytest.mark.parametrize("force_portable", [False, True])
def test_a_torch_graph_replays_with_new_inputs_and_lengths(torch, on_gpu, force_portable):
    *sources, offsets = on_gpu
    q, k, v = map(torch.zeros_like, sources)
    graph = torch.cuda.CUDAGraph()
    with serrate.options(force_portable=force_portable), torch.cuda.graph(graph):
        out = serrate.attention(q, k, v, offsets, causal=True)
    for target, source in zip((q, k, v), sources, strict=True):
        target.copy_(source)
    for new_offsets in (OFFSETS, [0, 290, 290, 300], [0, 1, 2, 3]):
        offsets.copy_(torch.tensor(new_offsets))
        graph.replay()
        assert_close(out.cpu().numpy(), reference.packed(*QKV, new_offsets, causal=True)[0])
    offsets[1] = 301
    graph.replay()
    with pytest.raises(serrate.FaultError, match=r"q_offsets\[1\] is 301"):
        serrate.synchronize()


def test_a_shared_array_is_not_reused_while_its_consumer_reads_it(torch, on_gpu):
    source = torch.from_dlpack(serrate.DeviceArray(np.full(1000, 7, np.float32)))
    seen = source.clone().zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2 * DELAY_CYCLES)
        seen.copy_(source)
        del source
        serrate.DeviceArray(np.ones(1000, np.float32))
        assert seen.cpu().tolist() == [7] * 1000


def test_a_shared_array_may_end_during_a_capture(torch, on_gpu):
    shared = torch.from_dlpack(serrate.DeviceArray(np.zeros(5, np.float32)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del shared
        out = serrate.attention(*on_gpu)
    graph.replay()
    assert_close(out.cpu().numpy(), WANTED)


def test_a_list_is_refused_in_a_graph(torch, on_gpu):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        on_gpu[0].zero_()
        with pytest.raises(serrate.UnsupportedError, match="a list cannot be captured"):
            serrate.attention(*on_gpu[:3], OFFSETS)


def test_memory_comes_from_torch_and_goes_back(torch, on_gpu):
    before = torch.cuda.memory_allocated()
    out = serrate.attention(*on_gpu)
    assert torch.cuda.memory_allocated() >= before + out.nbytes
    del out
    assert torch.cuda.memory_allocated() == before


def test_running_out_of_torchs_memory(torch, on_gpu):
    q, k, v, _ = on_gpu
    with pytest.raises(serrate.OutOfMemoryError, match="no room for out"):
        serrate.attention(q[:1].expand(2**36, -1, -1), k, v)


def test_the_call_runs_on_cupys_current_stream(torch, cupy, on_gpu):
    q, k, v, offsets = (cupy.from_dlpack(tensor) for tensor in on_gpu)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        late_v = cupy.zeros_like(v)
        serrate.attention(q, k, late_v, offsets)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(DELAY_CYCLES)
        late_v.data.copy_from_device_async(v.data, v.nbytes)
        assert_close(serrate.attention(q, cupy.asfortranarray(k), late_v, offsets).get(), WANTED)


def test_an_input_from_another_frameworks_stream_is_waited_for(torch, cupy, on_gpu):
    q, k, v, offsets = on_gpu
    cupy_q = cupy.from_dlpack(q)
    serrate.attention(cupy_q, k, v, offsets)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        late_v = torch.zeros_like(v)
        torch.cuda._sleep(DELAY_CYCLES)
        late_v.copy_(v)
        assert_close(serrate.attention(cupy_q, k, late_v, offsets).get(), WANTED)


def test_jax_work_is_ordered_before_and_after_the_call(gpu, jax):
    q, k, v = map(jax.numpy.asarray, QKV)
    assert q.device.platform == "gpu"

    @jax.jit
    def slowly(array, count):
        return jax.lax.fori_loop(0, 2000, lambda _, rows: jax.numpy.roll(rows, count, axis=0), array)

    for _ in range(2):
        assert_close(np.asarray(serrate.attention(q, k, slowly(v, 3), OFFSETS) + 0), WANTED)


def test_a_misaligned_tensor_is_copied_unless_it_is_written(torch):
    aligned = torch.randn(5, 2, 8)
    misaligned = torch.frombuffer(bytearray(400), dtype=torch.float32, count=80, offset=3).view(5, 2, 8).copy_(aligned)
    assert torch.equal(serrate.attention(misaligned, aligned, misaligned), serrate.attention(aligned, aligned, aligned))
    with pytest.raises(serrate.InvalidArgumentError, match="out has address"):
        serrate.attention(aligned, aligned, aligned, out=misaligned)
