"""serrate.torch: each function's gradients, and how it fits into PyTorch."""

import contextlib
import inspect

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

LENGTHS = [3, 0, 6, 2]
ROWS = sum(LENGTHS) + 1  # The last belongs to no sequence.


@pytest.fixture(autouse=True)
def device(device):
    torch.manual_seed(0)
    torch.compiler.reset()
    return device


class Maker:
    def __init__(self, device, dtype=None):
        self.device, self.dtype = device, dtype
        self.offsets = self.ints([0, 3, 3, 9, 11])

    def __call__(self, *shape):
        return (0.5 * torch.randn(shape, dtype=self.dtype, device=self.device)).requires_grad_()

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def seed(self):
        return torch.tensor([5, 7], device=self.device)

    def mask(self):
        return self.ints([[0, 1, 1, 0, 1, 0], [0] * 6, [1] * 6, [1, 0, 0, 0, 0, 1]]).bool()


def attention_case(m):
    terms = {"bias": m(2, 6, 6), "block_bias": m(49), "relative_bias": m(2, 5), "sinks": m(2)}
    options = {"window": (2, None), "softcap": 2.0, "dropout_p": 0.2, "dropout_state": m.seed(), "return_lse": True}
    return (m(ROWS, 2, 4), m(ROWS, 1, 4), m(ROWS, 1, 3), m.offsets), terms | options


def hstu_case(m):
    options = {"scale": 0.5, "alpha": 0.7, "contexts": 1, "targets": m.ints([1, 0, 3, 0]), "window": 2}
    biases = {"position_bias": m(2, 5), "time_bias": m(12), "timestamps": m.ints([i * i for i in range(ROWS)])}
    return (m(ROWS, 2, 4), m(ROWS, 1, 4), m(ROWS, 1, 3), m.offsets), options | biases


def attention_block_case(m):
    options = {"heads": 2, "qkv_bias": m(12), "norm_scale": m(4), "sinks": m(2), "causal": True, "epsilon": 0.5}
    dropouts = {"dropout_p": 0.2, "attention_dropout_p": 0.1, "dropout_state": m.seed()}
    return (m(ROWS, 4), m(12, 4), m(4, 4), m.offsets), options | dropouts


def feedforward_case(m):
    options = {"gate_weight": m(6, 4), "down_bias": m(4), "norm_bias": m(4), "activation": "silu", "pre_norm": True}
    return (m(ROWS, 4), m(6, 4), m(4, 6)), options | {"activation_dropout_p": 0.2, "dropout_state": m.seed()}


def fused_norm_case(m):
    options = {"residual": m(ROWS, 5), "x_bias": m(5), "dropout_p": 0.3, "dropout_state": m.seed(), "return_sum": True}
    return (m(ROWS, 5), m(5), m(5)), options


# A function's name, and after a slash what the case is for.
CASES = {
    "attention": attention_case,
    "attention/padded": lambda m: ((m(2, 5, 2, 4), m(2, 5, 2, 4), m(2, 5, 2, 4)), {"q_lengths": m.ints([5, 2])}),
    "hstu_attention": hstu_case,
    "fused_attention": attention_block_case,
    "fused_feedforward": feedforward_case,
    "rotary": lambda m: ((m(ROWS, 2, 6), m(9, 2).detach(), m(9, 2).detach(), m.offsets), {"interleaved": True}),
    "merge_attention": lambda m: ((m(5, 2, 3), m(2, 5), m(5, 2, 3), m(2, 5)), {}),
    "layer_norm": lambda m: ((m(3, 2, 4), m(2, 4)), {"begin_norm_axis": 1}),
    "layer_norm/fused": fused_norm_case,
    "rms_norm": lambda m: ((m(ROWS, 5), m(5)), {"residual": m(ROWS, 5)}),
    "jagged_jagged_bmm": lambda m: ((m(ROWS, 2), m(ROWS, 3), m.offsets, 4), {}),
    "jagged_dense_bmm": lambda m: ((m(ROWS, 2), m.offsets, m(4, 2, 3), 4), {"bias": m(3)}),
    "jagged_pairwise_bmm": lambda m: ((m(ROWS, 2), m(ROWS, 2), m.offsets, 4), {"total": 50}),
    "square_jagged_bmm": lambda m: ((m(50), m(ROWS, 2), m.offsets), {}),
    "square_jagged_bmm/transposed": lambda m: ((m(49), m(ROWS, 2), m.offsets, 4), {"transpose": True}),
    "jagged_softmax": lambda m: ((m(ROWS, 2), m.offsets, 4), {}),
    "jagged_reduce": lambda m: ((m(ROWS, 2), m.offsets, "max"), {}),
    "jagged_to_padded": lambda m: ((m(ROWS, 2), m.offsets, 4, -1.5), {}),
    "padded_to_jagged": lambda m: ((m(4, 6, 2), m.offsets, ROWS), {"mask": m.mask()}),
    "jagged_add": lambda m: ((m(ROWS, 2), m.offsets, m(ROWS, 2)), {}),
    "jagged_add/from padded": lambda m: ((m(ROWS, 2), m.offsets, m(4, 4, 2)), {}),
    "jagged_add/to padded": lambda m: ((m(ROWS, 2), m.offsets, m(4, 4, 2)), {"positions": 5}),
    "jagged_add/cut": lambda m: ((m(ROWS, 2), m.offsets, m(ROWS, 2)), {"positions": 3}),
    "jagged_multiply": lambda m: ((m(ROWS, 2), m.offsets, m(ROWS, 2)), {}),
    "jagged_multiply/padded": lambda m: ((m(ROWS, 2), m.offsets, m(4, 5, 2)), {"positions": 4}),
    "jagged_add/per segment": lambda m: ((m(ROWS, 2, 3), m.offsets, m(4, 2, 3)), {"broadcast": "per_segment"}),
    "jagged_add/per row": lambda m: ((m(ROWS, 2, 3), m.offsets, m(ROWS)), {"broadcast": "per_row"}),
    "jagged_multiply/per segment": lambda m: ((m(ROWS, 2), m.offsets, m(4, 2)), {"broadcast": "per_segment"}),
    "jagged_multiply/per row": lambda m: ((m(ROWS), m.offsets, m(ROWS, 1)), {"broadcast": "per_row"}),
    "jagged_concat": lambda m: ((m(ROWS, 2), m.offsets, m(5, 2), m.ints([0, 0, 2, 3, 4])), {}),
    "jagged_split": lambda m: ((m(17, 2), m.offsets, m.ints([0, 0, 2, 3, 4])), {"x_total": ROWS, "y_total": 4}),
    "jagged_select": lambda m: ((m(ROWS, 2), m.offsets, m.ints([2, 0, 2])), {"starts": m.ints([1, 0, 3]), "total": 12}),
}
PRODUCTS = ("attention", "hstu_", "fused_")
FLOAT32_ONLY = (*PRODUCTS, "rotary", "merge_")


def make(name, device, dtype=None):
    """The function of the tensors that need gradients, and those tensors."""
    arguments, keywords = CASES[name](Maker(device, dtype))
    function = getattr(st, name.partition("/")[0])
    values = inspect.signature(function).bind(*arguments, **keywords).arguments
    leaves = {key: value for key, value in values.items() if getattr(value, "requires_grad", False)}
    fixed, names = {key: value for key, value in values.items() if key not in leaves}, list(leaves)

    def call(*tensors):
        results = function(**fixed, **dict(zip(names, tensors, strict=True)))
        return [
            result for result in (results if isinstance(results, tuple) else [results]) if result.is_floating_point()
        ]

    return call, tuple(leaves.values())


def with_gradients(results, leaves):
    loss = sum((result.values() if result.is_nested else result).float().sin().sum() for result in results)
    return [*results, *torch.autograd.grad(loss, leaves)]


@pytest.mark.filterwarnings("ignore:Input #.* is not a double precision")
@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name, device):
    is_single = name.startswith(FLOAT32_ONLY)
    call, leaves = make(name, device, torch.float32 if is_single else torch.float64)
    limits = {"eps": 2e-3, "atol": 2e-3, "rtol": 2e-3, "nondet_tol": 1e-5} if is_single else {}
    torch.autograd.gradcheck(lambda *tensors: tuple(call(*tensors)), leaves, **limits)


class Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if str(function).startswith("serrate."):
            self.calls.append((function, arguments))
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("name", [name for name in CASES if "/" not in name or name.endswith("fused")])
def test_opcheck(name, device):
    call, leaves = make(name, device)
    with Recorder() as recorder:
        call(*leaves)
    ((operator, arguments),) = recorder.calls
    torch.library.opcheck(operator, arguments)


def test_sizes_that_were_equal_when_compiled_may_differ_later(device):
    def layer(q, v, offsets):
        out, lse = st.attention(q, q, v, offsets, return_lse=True)
        pooled = st.jagged_reduce(out, offsets)
        return [tensor.new_zeros(tensor.shape) for tensor in (out, lse, pooled)]

    m, compiled = Maker(device), torch.compile(layer, fullgraph=True, backend="aot_eager")
    for stance, tokens, ends in [("default", 4, [0, 1, 2, 4]), ("fail_on_recompile", 9, [0, 5, 9])]:
        q, v, offsets = m(tokens, 4, 4), m(tokens, 4, 4), m.ints(ends)
        for tensor in (q, v, offsets):
            torch._dynamo.mark_dynamic(tensor, 0)
        with torch.compiler.set_stance(stance):
            found = [tuple(tensor.shape) for tensor in compiled(q, v, offsets)]
        assert found == [(tokens, 4, 4), (4, tokens), (len(ends) - 1, 4, 4)]


def test_meta_tensors_and_tracers_see_the_operators(device):
    x = torch.empty(5, 2, 8, device="meta", requires_grad=True)
    assert torch.autograd.grad(st.attention(x, x, x).sum(), x)[0].shape == x.shape
    x = Maker(device)(5, 2, 8)
    graph = make_fx(lambda rows: torch.autograd.grad(st.attention(rows, rows, rows).sum(), rows))(x)
    assert "serrate.attention.default" in graph.code and "serrate.attention_backward.default" in graph.code


@pytest.mark.parametrize("name", CASES)
def test_meta_results_and_gradients_are_shaped_like_real_ones(name, device):
    def described(where):
        call, leaves = make(name, where)
        return [(tensor.shape, tensor.dtype) for tensor in with_gradients(call(*leaves), leaves)]

    assert described("meta") == described(device)


def test_offsets(device):
    m = Maker(device)
    for name, argument in [("lengths_to_offsets", m.ints(LENGTHS)), ("mask_to_offsets", m.mask())]:
        assert torch.equal(getattr(st, name)(argument), m.offsets)
        torch.library.opcheck(getattr(torch.ops.serrate, name).default, (argument,))


def test_totals_that_are_left_out(device):
    m = Maker(device)
    x = m(ROWS, 2)
    assert st.jagged_pairwise_bmm(x, x, m.offsets).shape == (49,)
    assert torch.equal(st.padded_to_jagged(st.jagged_to_padded(x, m.offsets, 6), m.offsets), x[:-1])
    assert torch.equal(st.jagged_select(x, m.offsets, m.ints([3, 0]))[0], x[[9, 10, 0, 1, 2]])


@pytest.mark.parametrize("autocast", [False, True])
def test_every_function_in_one_compiled_graph(autocast, device):
    calls, leaves = zip(*(make(name, device) for name in CASES if "/" not in name), strict=True)

    def everything(leaves):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            return [result for call, own in zip(calls, leaves, strict=True) for result in call(*own)]

    flat = [leaf for own in leaves for leaf in own]
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(with_gradients(compiled(leaves), flat), with_gradients(everything(leaves), flat))


def test_a_compiled_graph_serves_any_number_of_tokens(device):
    def layer(x, offsets):
        return st.jagged_reduce(st.rms_norm(st.attention(x, x, x, offsets, causal=True), residual=x), offsets)

    m, compiled = Maker(device), torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, ends in [("default", [0, 3, 9]), ("fail_on_recompile", [0, 1, 2, 20, 31])]:
        x, offsets = m(ends[-1], 2, 8), m.ints(ends)
        with torch.compiler.set_stance(stance):
            found = compiled(x, offsets)
        torch.testing.assert_close(with_gradients([found], [x]), with_gradients([layer(x, offsets)], [x]))


@pytest.mark.parametrize("name", [name for name in CASES if "/" not in name])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_lowers_the_products_alone(name, dtype, device):
    call, leaves = make(name, device)
    wanted = with_gradients(call(*leaves), leaves)
    with torch.autocast(device, dtype):
        results = call(*leaves)
    assert results[0].dtype == (dtype if name.startswith(PRODUCTS) or name.endswith("bmm") else torch.float32)
    for found, exact in zip(with_gradients(results, leaves), wanted, strict=True):
        assert (found - exact).norm() <= 8 * torch.finfo(dtype).eps * exact.norm()


def test_autocast_joins_a_lowered_result_to_a_float32_residual(device):
    m = Maker(device)
    x, residual, scale = m(3, 8).bfloat16(), m(3, 8), m(8).half()
    with torch.autocast(device, torch.bfloat16):
        found = st.layer_norm(x, scale, residual=residual)
    torch.testing.assert_close(found, torch.nn.functional.layer_norm(x + residual, (8,), scale.float()))


def sdpa(q, k, v, **options):
    """For one sequence of [tokens, heads, dim]."""
    heads_first = (rows.transpose(0, 1) for rows in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, enable_gqa=True, **options).transpose(0, 1)


@pytest.mark.parametrize("compiles", [False, True])
def test_nested_tensors(compiles, device):
    m = Maker(device)
    rows, weight = m(ROWS - 1, 2, 8), m(4, 16, 16)

    def layer(x):
        hidden = st.layer_norm(st.attention(x, x, x, causal=True) + x)
        return st.jagged_softmax(st.jagged_dense_bmm(hidden.flatten(2), None, weight))

    def stock(x, own_weight):
        return (
            torch.nn.functional.layer_norm(sdpa(x, x, x, is_causal=True) + x, (8,)).flatten(1) @ own_weight
        ).softmax(0)

    nested = torch.nested.nested_tensor_from_jagged(rows, m.offsets)
    found = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiles else layer)(nested)
    assert found.shape == (*nested.shape[:2], 16)
    wanted = torch.cat([stock(*pair) for pair in zip(rows.split(LENGTHS), weight, strict=True) if len(pair[0])])
    leaves = [rows, weight]
    torch.testing.assert_close(with_gradients([found.values()], leaves), with_gradients([wanted], leaves))


def test_nested_tensors_with_gaps_and_keys_of_their_own(device):
    m = Maker(device)
    padded, lengths = m(2, 5, 2, 8), m.ints([4, 2])
    keys = torch.nested.narrow(padded, 1, m.ints([0, 0]).long(), lengths.long(), layout=torch.jagged)
    queries = torch.nested.nested_tensor([m(3, 2, 8), m(1, 2, 8)], layout=torch.jagged)
    wanted = [sdpa(q, k, k) for q, k in zip(queries.unbind(), (padded[0, :4], padded[1, :2]), strict=True)]
    torch.testing.assert_close(list(st.attention(queries, keys, keys).unbind()), wanted)
    for call, message in [
        (lambda: st.attention(queries.transpose(1, 2), keys, keys), "q is ragged along axis 2"),
        (lambda: st.attention(queries, keys, queries), "v is a nested tensor with offsets of its own"),
        (lambda: st.attention(queries, keys, keys, m.offsets), "pass no others"),
        (lambda: st.jagged_softmax(keys), "gaps between its sequences"),
        (lambda: st.jagged_softmax(padded), "offsets is None"),
        (lambda: st.layer_norm(queries, begin_norm_axis=1), "after the ragged axis"),
    ]:
        with pytest.raises(serrate.Error, match=message):
            call()


def test_merged_parts_have_the_gradients_of_the_whole(device):
    m = Maker(device)
    q, k, v, offsets = m(6, 2, 8), m(9, 2, 8), m(9, 2, 8), m.ints([0, 2, 5, 6])
    parts = [(slice(0, 4), [0, 4, 4, 4]), (slice(4, 9), [0, 2, 5, 5])]  # The last sequence has no key in either.
    results = [st.attention(q, k[keys], v[keys], offsets, m.ints(ends), return_lse=True) for keys, ends in parts]
    merged, whole = (
        st.merge_attention(*results[0], *results[1])[0],
        st.attention(q, k, v, offsets, m.ints([0, 6, 9, 9])),
    )
    torch.testing.assert_close(with_gradients([merged], [q, k, v]), with_gradients([whole], [q, k, v]))


def test_flash_attn_varlen_func(device):
    m = Maker(device)
    q, k, v, slopes = m(7, 4, 8), m(9, 2, 8), m(9, 2, 8), torch.rand(4, device=device)
    sequences = (m.ints([0, 3, 7]), m.ints([0, 7, 9]), 4, 7)
    out, lse, weights = st.flash_attn_varlen_func(q, k, v, *sequences, 0.0, 0.4, True, (3, -1), 0.0, slopes, True, True)
    wanted = []
    for rows, keys in [(slice(0, 3), slice(0, 7)), (slice(5, 7), slice(7, 9))]:
        distance = (torch.arange(-len(k[keys]), 0) - torch.arange(-len(q[rows]), 0)[:, None]).to(device)
        bias = (slopes[:, None, None] * distance).masked_fill((distance > 0) | (distance < -3), -torch.inf)
        wanted.append(sdpa(q[rows], k[keys], v[keys], attn_mask=bias, scale=0.4))
    wanted.insert(1, torch.zeros_like(q[3:5]))
    torch.testing.assert_close(with_gradients([out], [q, k, v]), with_gradients([torch.cat(wanted)], [q, k, v]))
    assert weights is None and lse.shape == (4, 7) and (lse[:, 3:5] == torch.inf).all()

    pages = [torch.stack([rows[4:8], rows[[7, 8, 0, 0]], rows[:4]]) for rows in (k, v)]
    paged = st.flash_attn_varlen_func(q, *pages, *sequences, causal=True, block_table=m.ints([[2, 0], [1, -1]]))
    packed = st.flash_attn_varlen_func(q, k, v, *sequences, causal=True)
    torch.testing.assert_close(with_gradients([paged], [q, k, v]), with_gradients([packed], [q, k, v]))
    table = m.ints([[2, 0], [1, 0]])
    for keys, block_table, message in [
        (pages, m.ints([[2, 3], [1, 0]]), r"page_table\[0\] holds 3"),
        (pages, table[:, :1], r"kv_lengths\[0\] is 7"),
        (pages, table[:1], r"block_table has shape \[1, 2\]; .* batch is 2"),
        (pages, table[0], r"block_table has shape \[2\]"),
        (pages, table.float(), "block_table is torch.float32"),
        (pages, table.tolist(), "block_table is a list"),
        (pages, table.to("meta"), "block_table is on meta"),
        ((k, v), table, r"k has shape \[9, 2, 8\]; with a block_table"),
    ]:
        with pytest.raises(serrate.InvalidArgumentError, match=message):
            st.flash_attn_varlen_func(q, *keys, *sequences, block_table=block_table)
            serrate.synchronize()


def test_dropout_follows_the_generator_and_checkpointing(device):
    x = Maker(device)(40, 2, 8)

    def run(seed, wrapper=lambda function, rows: function(rows)):
        torch.manual_seed(seed)
        return with_gradients([wrapper(lambda rows: st.attention(rows, rows, rows, dropout_p=0.5), x)], [x])

    first = run(1)
    torch.testing.assert_close(
        run(1, lambda *call: torch.utils.checkpoint.checkpoint(*call, use_reentrant=False)), first
    )
    assert not torch.allclose(run(2)[0], first[0])


def test_a_captured_step_draws_a_new_mask_at_each_replay(device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    zeros = torch.zeros(64, 1, 64, device=device)
    identity = torch.eye(64, device=device)[:, None]

    def step():
        v = identity.clone().requires_grad_()
        out = st.attention(zeros, zeros, v, dropout_p=0.5)
        return out.detach(), torch.autograd.grad(out, v, identity)[0]

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out, grad_v = step()
    masks = []
    for _ in range(2):
        graph.replay()
        torch.testing.assert_close(grad_v[:, 0], out[:, 0].T)
        masks.append(out != 0)
    assert not torch.equal(*masks)


@pytest.mark.parametrize("name", CASES)
def test_the_dispatcher_changes_no_result(name, device):
    call, leaves = make(name, device)
    wanted = with_gradients(call(*leaves), leaves)
    with torch.no_grad():
        results = call(*leaves)
    torch.testing.assert_close(results, wanted[: len(results)])
    unwatched = call(*leaves)
    with FlopCounterMode(display=False):
        torch.testing.assert_close(with_gradients(unwatched, leaves), wanted)
        torch.testing.assert_close(with_gradients(call(*leaves), leaves), wanted)


def test_a_tensor_that_escaped_from_a_transform(device):
    x, escaped = Maker(device)(5, 2, 8), []
    torch.func.grad(lambda rows: escaped.append(rows * 1) or rows.sum())(x)
    found, wanted = (with_gradients([st.attention(rows, rows, rows)], [x]) for rows in (escaped[0], x))
    torch.testing.assert_close(found, wanted)


def test_offsets_may_be_lists(device):
    m = Maker(device)
    x = m(5, 2, 8)
    results = [with_gradients([st.attention(x, x, x, offsets)], [x]) for offsets in ([0, 2, 5], m.ints([0, 2, 5]))]
    torch.testing.assert_close(*results)
    assert st.hstu_attention(x[:0], x[:0], x[:0], [0], scale=1, targets=[]).shape == (0, 2, 8)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script", "ignore:Converting a tensor with requires_grad")
def test_what_has_no_gradient_is_refused(device):
    m = Maker(device)
    x = m(5, 2, 8)
    with pytest.raises(serrate.UnsupportedError, match="forward-mode"):
        torch.func.jvp(lambda rows: st.attention(rows, rows, rows), (x.detach(),), (x.detach(),))
    with pytest.raises(serrate.UnsupportedError, match="scale requires grad"):
        st.attention(x, x, x, scale=torch.tensor(0.5, requires_grad=True)).sum().backward()
    with pytest.raises(serrate.UnsupportedError, match="alibi_slopes requires grad"):
        st.attention(x, x, x, alibi_slopes=m(2)).sum().backward()
    (gradient,) = torch.autograd.grad(st.attention(x, x, x).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="attention_backward"):
        gradient.sum().backward()


@pytest.mark.parametrize("way", ["eager", "dispatched", "compiled"])
def test_a_backward_pass_has_the_options_of_its_forward_pass(way, device, monkeypatch):
    seen, backward = [], st._attention.attention_backward

    def spy(*arguments, **keywords):
        seen.append((serrate.device_info("cpu").processors, serrate.device_info(device).path))
        return backward(*arguments, **keywords)

    def layer(x):
        with FlopCounterMode(display=False) if way == "dispatched" else contextlib.nullcontext():
            return st.attention(x, x, x).sum()

    x, run = (
        Maker(device)(5, 2, 8),
        torch.compile(layer, fullgraph=True, backend="aot_eager", disable=way != "compiled"),
    )
    monkeypatch.setattr(st._attention, "attention_backward", spy)
    for chosen in ({}, {"threads": 3, "force_portable": True}, {"threads": 5}, {}):
        with serrate.options(**chosen) if chosen else contextlib.nullcontext():
            loss, wanted = run(x), (serrate.device_info("cpu").processors, serrate.device_info(device).path)
        with serrate.options(threads=7):
            loss.backward()
        assert seen[-1] == wanted
