"""Plain PyTorch tensors on a GPU need no Python code. Stand-ins for PyTorch's CUDA hooks show that on the CPU too."""

import dataclasses
import sys

import attention_reference as reference
import numpy as np
import pytest
import serrate
from attention_reference import assert_close, make_qkv, normal
from serrate import _call, _dtypes, _kinds, _native

pytestmark = pytest.mark.frameworks

OFFSETS = np.int32([0, 3, 3, 12])
Q, K, _ = make_qkv(12)
V = normal(12, 2, 8)
WANTED = reference.packed(Q, K, V, OFFSETS)[0]


class Bench:
    """Tensors on one device, and a record of what calls did."""

    def __init__(self, torch, device):
        self.torch = torch
        self.put = lambda array: torch.tensor(array, device=device)
        self.arguments = [self.put(array) for array in (Q, K, V, OFFSETS)]
        self.sizes, self.live, self.python_calls = [], set(), 0

    def cpu_hooks(self):
        blocks = {}

        def allocate(size, _stream):
            block = np.empty(size + 1, np.uint8)
            blocks[block.ctypes.data] = block
            return block.ctypes.data

        autograd = (self.torch.autograd.graph.increment_version, self.torch.is_grad_enabled)
        empty = self.torch._C._dynamo.guards._empty_strided_cpu
        device = (_native.SERRATE_DEVICE_CPU, lambda: -1, lambda _: 0)
        dtypes = {code: getattr(self.torch, name) for code, name in _dtypes.NAMES.items()}
        return _kinds.Hooks(*device, allocate, blocks.pop, *autograd, empty, dtypes)

    def recording(self, hooks):
        def allocate(size, stream):
            address = hooks.allocate(size, stream)
            self.sizes.append(size)
            self.live.add(address)
            return address

        def release(address):
            self.live.remove(address)
            hooks.release(address)

        return hooks._replace(allocate=allocate, release=release)


@pytest.fixture(params=["cpu", "cuda"])
def bench(request, monkeypatch):
    torch = pytest.importorskip("torch")
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    bench = Bench(torch, request.param)
    serrate.attention(*bench.arguments)
    hooks = bench.cpu_hooks() if request.param == "cpu" else _kinds.HOOKS[torch.Tensor]
    bench.hooks = bench.recording(hooks)
    bench.use = lambda hooks: [
        monkeypatch.setitem(_kinds.HOOKS, kind, hooks) for kind in (torch.Tensor, torch.nn.Parameter)
    ]
    bench.use(bench.hooks)

    def counted(*arguments, start=_call.Arrays.__init__):
        bench.python_calls += 1
        start(*arguments)

    monkeypatch.setattr(_call.Arrays, "__init__", counted)
    with serrate.options(threads=1):
        yield bench
    assert not bench.live


def test_plain_tensors_need_no_python_with_any_option(bench):
    options = {"causal": True, "scale": 0.3, "window": (4, 0), "align": "top_left", "softcap": 2}
    for _ in range(3):
        out = serrate.attention(*bench.arguments, sinks=bench.put(normal(2)), **options)
        assert_close(out.cpu().numpy(), reference.packed(Q, K, V, OFFSETS, sinks=normal(2), **options)[0])
    assert bench.python_calls == 0


def test_a_training_step_needs_no_python(bench):
    st = pytest.importorskip("serrate.torch")
    *rows, offsets = bench.arguments
    q, k, v, bias = (tensor.requires_grad_() for tensor in (*rows, bench.put(normal(8))))
    out = st.attention(q, k, v, offsets)
    (out.sum() + st.layer_norm(st.attention(q, k, v, offsets), bias, bias).sum()).backward()
    assert bench.python_calls == 0


def test_every_field_is_set_as_without_hooks(bench):
    q, k, v, offsets = bench.arguments
    put = bench.put
    lengths = put(np.int32([2, 0, 8]))
    terms = {"bias": normal(9, 9), "block_bias": normal(99), "relative_bias": normal(5), "alibi_slopes": normal(2)}
    pages = [rows.unflatten(0, (3, 4)).to(bench.torch.float8_e4m3fn) for rows in (k, v)]
    cache = {"page_table": put(np.int32([[2, 0]] * 3)), "k_scale": put(np.float32([2])), "v_scale": put(normal(1))}
    dropout = serrate.Dropout(0.3, -5, 2**40, state=put(np.int64([1, 2])), mode="downscale_in_infer")
    cases = [
        ((q, k, v, offsets, offsets), {"q_lengths": lengths, **{name: put(term) for name, term in terms.items()}}),
        ((q, *pages, offsets), {"kv_lengths": lengths, "batch_invariant": True, **cache}),
        ((q, k, v, offsets), {"dropout": dropout, "allow_tf32": True}),
        ((q, k, v, offsets), {"dropout": dataclasses.replace(dropout, training=False)}),
        ([rows.unflatten(0, (3, 4)) for rows in (q, k, v)], {"causal": True}),
        ((q[:0], k[:0], v[:0]), {}),
    ]
    found = [serrate.attention(*arrays, **options, return_lse=True) for arrays, options in cases]
    assert bench.python_calls == 0
    bench.use(bench.hooks._replace(device_type=0))
    wanted = [serrate.attention(*arrays, **options, return_lse=True) for arrays, options in cases]
    assert bench.python_calls == len(cases)
    bench.torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_paddles_function_needs_no_python(bench):
    q, k, v = (tensor.transpose(0, 1)[None] for tensor in bench.arguments[:3])
    out = serrate.variable_length_memory_efficient_attention(q, k, v, *bench.put(np.int32([[12], [12]])))
    assert_close(out[0].transpose(0, 1).cpu().numpy(), reference.attend(Q, K, V)[0])
    assert bench.python_calls == 0


def test_no_family_needs_python(bench):
    torch, offsets = bench.torch, bench.arguments[3]
    x, weight = bench.put(normal(12, 8)), torch.nn.Parameter(bench.put(normal(8, 8)))
    status = bench.put(np.ones(4, np.int64))
    statistics = serrate.layer_norm(x, return_statistics=True)[1:]
    calls = [
        lambda: serrate.linear(x, weight, activation="gelu"),
        lambda: serrate.layer_norm(x, weight[0], quantize=True, return_statistics=True),
        lambda: serrate.layer_norm_backward(x, x, *statistics, weight[0], weight[1], x_bias=weight[2]),
        lambda: serrate.fused_feedforward_backward(x, x, weight, weight),
        lambda: serrate.jagged_to_padded(x, offsets, 4, status=status),
        lambda: serrate.jagged_select(x, offsets, total=12),
        lambda: serrate.round(x[0, 0]),
        lambda: serrate.quantize(x[:0]),
    ]
    with torch.no_grad():
        found = [call() for call in calls * 2]  # The second round may guess the workspace.
        assert (bench.python_calls, status.tolist()) == (0, [0] * 4)
        bench.use(bench.hooks._replace(device_type=0))
        torch.testing.assert_close(found, [call() for call in calls * 2], rtol=0, atol=0)
    assert bench.python_calls == len(found)


@pytest.mark.parametrize("hook", ["current_device", "current_stream", "allocate", "empty"])
def test_a_hook_that_fails_is_left_to_python(bench, hook):
    def failing(error):
        def fail(*_):
            raise error

        return bench.hooks._replace(**{hook: fail})

    serrate.attention(*bench.arguments)
    bench.use(failing(RuntimeError("out of memory")))
    assert_close(serrate.attention(*bench.arguments).cpu().numpy(), WANTED)
    assert bench.python_calls == 1
    bench.use(failing(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        serrate.attention(*bench.arguments)


def test_out_is_written_and_autograd_is_told(bench):
    out = bench.put(np.full_like(V, np.nan))
    assert serrate.attention(*bench.arguments, out=out) is out
    assert_close(out.cpu().numpy(), WANTED)
    assert (out._version, bench.python_calls) == (1, 0)
    with bench.torch.inference_mode():
        assert_close(serrate.attention(*bench.arguments, out=out + 1).cpu().numpy(), WANTED)


def test_a_workspace_that_outgrows_the_guess(bench):
    count = 200_000
    ones = bench.put(np.ones((count, 1, 8), np.float32))
    offsets = bench.put(np.arange(count + 1))
    for _ in range(2):
        serrate.attention(*bench.arguments)
    del bench.sizes[:]
    for _ in range(2):
        assert bench.torch.allclose(serrate.attention(ones, ones, ones, offsets), ones)
    guess, needed, needed_again = bench.sizes
    assert guess < needed == needed_again
    assert bench.python_calls == 0


def test_what_is_unusual_is_left_to_python(bench):
    q, k, v, offsets = bench.arguments
    column_major = k.transpose(0, 2).contiguous().transpose(0, 2)
    negated = bench.torch._neg_view(-v)
    for arguments in ((q, column_major, v, offsets), (q, k, negated, offsets), (q, k, v, OFFSETS.tolist())):
        assert_close(serrate.attention(*arguments).cpu().numpy(), WANTED)
    assert bench.python_calls == 3


def test_errors_are_named_as_without_hooks(bench):
    q, k, v, offsets = bench.arguments
    for changes, message in [
        ({"k": k.clone().requires_grad_()}, "k cannot be used: it requires grad"),
        ({"out": v.clone().requires_grad_()}, "out cannot be used: it requires grad"),
        ({"k": k.half()}, "k is float16"),
        ({"k": k.short()}, "k cannot be used"),
        ({"v": None}, "v is absent"),
        ({"v": v[0, 0, 0]}, r"v has shape \[\]"),
        ({"bias": False}, "bias cannot be used"),
        ({"scale": "big"}, "scale='big' cannot be used"),
        ({"out": v}, "out overlaps v"),
        ({"q": q[:1].expand(2**48, -1, -1)}, "no room for out"),
        ({"q_offsets": offsets + 1}, r"fault in attention: q_offsets\[3\] is 13"),
    ]:
        with pytest.raises(serrate.Error, match=message):
            serrate.attention(**{"q": q, "k": k, "v": v, "q_offsets": offsets, **changes})
            serrate.synchronize()


def test_an_earlier_fault_is_raised_and_not_lost(bench):
    if not bench.arguments[0].is_cuda:
        pytest.skip("only a GPU reports late")
    serrate.attention(*bench.arguments[:3], bench.arguments[3] + 1)
    bench.torch.cuda.synchronize()
    with pytest.raises(serrate.FaultError):
        serrate.attention(*bench.arguments)


def test_no_reference_is_kept_or_lost(bench):
    out = serrate.attention(*bench.arguments)
    fresh = bench.put(V)
    first, second = serrate.attention(*bench.arguments, return_lse=True)
    assert sys.getrefcount(out) == sys.getrefcount(first) == sys.getrefcount(second) == sys.getrefcount(fresh)
    counts = [sys.getrefcount(tensor) for tensor in (*bench.arguments, out)]
    for _ in range(10):
        serrate.attention(*bench.arguments, out=out)
        serrate.attention(*bench.arguments[:3], OFFSETS.tolist(), out=out)
    assert [sys.getrefcount(tensor) for tensor in (*bench.arguments, out)] == counts
