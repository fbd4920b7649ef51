"""Calls under PyTorch's green contexts, each of which has a few multiprocessors and a default stream of its own."""

import concurrent.futures
import contextlib

import attention_reference as reference
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, make_qkv

pytestmark = pytest.mark.frameworks

DELAY_CYCLES = 200_000_000  # About 100 ms.
OFFSETS = [0, 100, 200, 300]
# PyTorch's allocator remembers streams, so their green contexts must last.
_KEPT = []


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    pytest.importorskip("torch.cuda.green_contexts")
    torch.zeros(1, device="cuda")
    return torch


@pytest.fixture
def green(torch):
    _KEPT.append(torch.cuda.green_contexts.GreenContext.create(num_sms=16, device_id=0))
    return _KEPT[-1]


@contextlib.contextmanager
def current(green):
    green.set_context()
    try:
        yield
    finally:
        green.pop_context()


@pytest.fixture(params=["set_context", "Stream"])
def within(request, torch, green):
    """Makes a context manager, in which PyTorch's work goes to the green context."""
    if request.param == "set_context":
        return lambda: current(green)
    if not hasattr(green, "Stream"):
        pytest.skip("this PyTorch has no explicit streams of green contexts")
    stream = green.Stream()
    return lambda: torch.cuda.stream(stream)


def after_late_writes(torch, within, call, arrays):
    """call(*tensors) on the host, where the tensors get the arrays' values only after a delay on the stream."""
    sources = [torch.tensor(array, device="cuda") for array in arrays]
    torch.cuda.synchronize()
    with within():
        # Loading a kernel and allocating may wait, which would hide a race. A model replays from its second run on.
        for _ in range(3):
            tensors = [torch.zeros_like(source) for source in sources]
            torch.cuda._sleep(DELAY_CYCLES)
            for tensor, source in zip(tensors, sources, strict=True):
                tensor.copy_(source)
            result = call(*tensors).clone().cpu().numpy()
    return result


def test_round_follows_a_fill(torch, within):
    assert after_late_writes(torch, within, serrate.round, [np.full(1000, 6.75, np.float32)]).tolist() == [7] * 1000


def test_attention(torch, within):
    qkv = make_qkv(300, dim=64, dtype=np.float16)
    found = after_late_writes(torch, within, serrate.attention, [*qkv, np.array(OFFSETS)])
    assert_close(found, reference.packed(*qkv, OFFSETS)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("rows", [3, 2000])
def test_cublaslt(torch, within, dtype, rows):
    random = np.random.default_rng(0)
    x, weight = (random.integers(-1, 2, shape).astype(dtype) for shape in ((rows, 4096), (1536, 4096)))
    found = after_late_writes(torch, within, serrate.linear, [x, weight])
    np.testing.assert_array_equal(found, x.astype(np.float32) @ weight.astype(np.float32).T)


def test_a_model_inside_and_then_outside(torch, within):
    random = np.random.default_rng(0)
    x, weight = (random.integers(-1, 2, shape).astype(np.float32) for shape in ((5, 8), (8, 4)))
    graph = serrate.Graph()
    graph.add_input("x", np.float32, ("rows", 8))
    graph.add_constant("weight", weight)
    graph.add_node("MatMul", ["x", "weight"], "y")
    graph.add_output("y")
    with within():
        model = serrate.Model(graph, "cuda")
    for place in (within, contextlib.nullcontext, within):
        found = after_late_writes(torch, place, lambda tensor: model.run({"x": tensor})["y"], [x])
        np.testing.assert_array_equal(found, x @ weight)


def test_a_device_array_is_not_reused_while_the_green_context_reads_it(torch, green):
    out = torch.zeros(1000, device="cuda")
    array = serrate.DeviceArray(np.full(1000, 6.75, np.float32))
    serrate.round(array, out=out)
    with current(green):
        out.zero_()
        torch.cuda._sleep(DELAY_CYCLES)
        serrate.round(array, out=out)
        with concurrent.futures.ThreadPoolExecutor(1) as elsewhere:
            held = [array]
            del array
            elsewhere.submit(lambda: (held.clear(), serrate.DeviceArray(np.ones(1000, np.float32)))).result()
        assert out.cpu().tolist() == [7] * 1000
