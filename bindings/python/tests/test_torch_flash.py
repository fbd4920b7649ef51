"""FlashAttention's functions and PyTorch's varlen_attn in serrate.torch."""

import inspect

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
varlen = pytest.importorskip("torch.nn.attention.varlen")
reference = pytest.importorskip("torch_reference")

HEADS, KV_HEADS, DIM, CAPACITY = 4, 2, 32, 48
Q_ENDS, KV_ENDS = [0, 5, 5, 9, 12], [0, 7, 9, 11, 30]
OPTIONS = {"softmax_scale": 0.2, "causal": True, "window_size": (4, -1), "softcap": 3.0}


class Maker:
    def __init__(self, device, dtype):
        self.device, self.dtype = device, dtype

    def __call__(self, *shape):
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def leaf(self, *shape):
        return self(*shape).requires_grad_()

    def ints(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def rotation(self):
        angles = self(CAPACITY, DIM // 4)
        return {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}


@pytest.fixture(params=["cpu-float32", "cuda-float32", "cuda-bfloat16"])
def m(request):
    device, dtype = request.param.split("-")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    torch.manual_seed(0)
    torch.compiler.reset()
    return Maker(device, getattr(torch, dtype))


def sliced_call(m, packing, q_rows, kv_rows):
    """The leaves that a function of this packing takes, and the q, k and v within them."""
    if packing == "qkvpacked_":
        leaves = [m.leaf(*q_rows, 3, HEADS, DIM)]
        return leaves, leaves[0].unbind(-3)
    if packing == "kvpacked_":
        leaves = [m.leaf(*q_rows, HEADS, DIM), m.leaf(*kv_rows, 2, KV_HEADS, DIM)]
        return leaves, (leaves[0], *leaves[1].unbind(-3))
    leaves = [m.leaf(*q_rows, HEADS, DIM), m.leaf(*kv_rows, KV_HEADS, DIM), m.leaf(*kv_rows, KV_HEADS, DIM)]
    return leaves, leaves


@pytest.mark.parametrize("packing", ["", "qkvpacked_", "kvpacked_"])
def test_the_padded_functions(packing, m):
    leaves, (q, k, v) = sliced_call(m, packing, (2, 9), (2, 7))
    slopes = torch.rand(HEADS, device=m.device)
    function = getattr(st, f"flash_attn_{packing}func")
    out, lse, weights = function(*leaves, 0.0, *OPTIONS.values(), slopes, True, True)
    wanted = [reference.attend(*rows, **OPTIONS, alibi_slopes=slopes) for rows in zip(q, k, v, strict=True)]
    wanted_out, wanted_lse = map(torch.stack, zip(*wanted, strict=True))
    assert weights is None
    reference.assert_close(lse.to(m.dtype), wanted_lse.masked_fill(wanted_lse.isinf(), torch.inf))
    reference.assert_close_with_gradients(out, wanted_out, leaves)


@pytest.mark.parametrize("q_used", [None, [3, 0, 4, 1]])
@pytest.mark.parametrize("kv_used", [None, [4, 0, 2, 3]])
@pytest.mark.parametrize("packing", ["", "qkvpacked_", "kvpacked_"])
def test_the_varlen_functions(packing, q_used, kv_used, m):
    leaves, slices = sliced_call(m, packing, (12,), (30,))
    kv_ends = Q_ENDS if packing == "qkvpacked_" else KV_ENDS
    sequences = (m.ints(Q_ENDS), 5) if kv_ends is Q_ENDS else (m.ints(Q_ENDS), m.ints(kv_ends), 5, 19)
    used = {"seqused_q": q_used and m.ints(q_used), "seqused_k": kv_used and m.ints(kv_used)}
    out = getattr(st, f"flash_attn_varlen_{packing}func")(*leaves, *sequences, 0.0, *OPTIONS.values(), **used)
    wanted = reference.packed(*slices, Q_ENDS, kv_ends, q_used, kv_used, **OPTIONS)[0]
    reference.assert_close_with_gradients(out, wanted, leaves)


def test_used_queries_of_a_padded_batch_see_all_keys(m):
    q, k, v = m(3, 2, 6, HEADS, DIM)
    out = st.flash_attn_varlen_func(q, k, v, None, None, None, None, seqused_q=m.ints([2, 5]))
    wanted = reference.packed(*(rows.flatten(0, 1) for rows in (q, k, v)), [0, 6, 12], [0, 6, 12], [2, 5])[0]
    reference.assert_close(out.flatten(0, 1), wanted)


def test_the_keywords_of_later_versions(m):
    leaves = [m.leaf(5, HEADS, DIM), m.leaf(3, 16, KV_HEADS, DIM), m.leaf(3, 16, KV_HEADS, DIM), m.leaf(HEADS)]
    q, k, v, sinks = leaves
    options = {"window_size": (None, 1), "learnable_sink": sinks}
    pages = {"page_table": m.ints([[2, 0], [1, -1]]), "seqused_k": m.ints([20, 9])}
    unused = {"pack_gqa": True, "sm_margin": 8, "attention_chunk": 0, "qv": None, "score_mod": None}
    out, lse = st.flash_attn_varlen_func(
        q, k, v, m.ints([0, 2, 5]), None, None, None, num_splits=1, return_lse=True, **options, **pages, **unused
    )
    keys, values = (torch.cat([rows[2], rows[0, :4], rows[1, :9]]) for rows in (k, v))
    wanted_out, wanted_lse = reference.packed(q, keys, values, [0, 2, 5], [0, 20, 29], **options)
    reference.assert_close(lse.to(m.dtype), wanted_lse)
    reference.assert_close_with_gradients(out, wanted_out, leaves)


def test_dropout_drops_its_share(m):
    zeros, identity = m(1, 64, 1, 64) * 0, torch.eye(64).to(m.device, m.dtype)[None, :, None]
    weights = st.flash_attn_func(zeros, zeros, identity, 0.25)
    assert 0.2 < (weights == 0).float().mean() < 0.3
    assert weights.max().item() == pytest.approx(1 / 48, rel=1e-2)


@pytest.mark.parametrize("request_class", [st.AuxRequest, varlen.AuxRequest])
def test_varlen_attn(request_class, m):
    assert list(inspect.signature(st.varlen_attn).parameters)[:10] == [
        *inspect.signature(varlen.varlen_attn).parameters
    ]
    leaves, _ = sliced_call(m, "", (12,), (30,))
    arguments = (*leaves, m.ints(Q_ENDS), m.ints(KV_ENDS), 5, 19)
    out, lse = st.varlen_attn(*arguments, return_aux=request_class(lse=True), scale=0.3, window_size=(-1, 0))
    wanted_out, wanted_lse = reference.packed(*leaves, Q_ENDS, KV_ENDS, softmax_scale=0.3, causal=True)
    reference.assert_close(lse.to(m.dtype), wanted_lse.masked_fill(wanted_lse.isinf(), torch.inf))
    reference.assert_close_with_gradients(out, wanted_out, leaves)
    out = st.varlen_attn(*arguments, return_aux=request_class(), seqused_k=m.ints([4, 0, 2, 3]))
    reference.assert_close(out, reference.packed(*leaves, Q_ENDS, KV_ENDS, None, [4, 0, 2, 3])[0])


# Caches of [entries, CAPACITY, KV_HEADS, DIM], as programs lay them out.
LAYOUTS = {
    "plain": lambda m, entries: m(2, entries, CAPACITY, KV_HEADS, DIM).unbind(0),
    "shared": lambda m, entries: m(entries, CAPACITY + 5, 2, KV_HEADS, DIM)[:, :CAPACITY].unbind(2),
    "heads first": lambda m, entries: m(2, entries, KV_HEADS, CAPACITY, DIM).transpose(2, 3).unbind(0),
    "rows first": lambda m, entries: m(2, CAPACITY, entries, KV_HEADS, DIM).transpose(1, 2).unbind(0),
}
ENDS, PADS, SLOTS, PAGES = [20, 3, 41], [17, 3, 0], [3, 0, 2], [[7, 2, 9], [0, 4, 1], [5, 8, 3]]


def cache_and_rows(m, layout, addressing):
    """The caches, the keywords that address them, and for each sequence the index of its rows."""
    columns = torch.arange(CAPACITY)
    if addressing == "pages":
        caches = [cache[:, :16] for cache in LAYOUTS[layout](m, 10)]
        rows = [(torch.tensor(pages)[columns // 16], columns % 16) for pages in PAGES]
        return caches, {"block_table": m.ints(PAGES)}, rows
    entries, keywords = (SLOTS, {"cache_batch_idx": m.ints(SLOTS)}) if addressing == "slots" else (range(3), {})
    return LAYOUTS[layout](m, 4), keywords, [(torch.full_like(columns, entry), columns) for entry in entries]


def step_by_hand(queries, caches, rows, news, pads, rotation, rotary_interleaved=True, **options):
    """Appends to `caches`, and returns each sequence's result and log-sum-exp."""
    results = []
    for q, (entries, columns), (k, v), end, pad in zip(queries, rows, news, ENDS, pads, strict=True):
        if rotation:
            step = options.get("causal") or "window_size" in options
            q = reference.rotate(q, *rotation.values(), [end + i * step for i in range(len(q))], rotary_interleaved)
            k = reference.rotate(k, *rotation.values(), range(end, end + len(k)), rotary_interleaved)
        new, seen = slice(end, end + len(k)), slice(pad, end + len(k))
        for cache, added in zip(caches, (k, v), strict=True):
            cache[entries[new], columns[new]] = added.to(cache.dtype)
        results.append(reference.attend(q, *(cache[entries[seen], columns[seen]] for cache in caches), **options))
    return zip(*results, strict=True)


def assert_caches_equal(caches, wanted):
    for cache, exact in zip(caches, wanted, strict=True):
        reference.assert_close(cache.nan_to_num(99), exact.nan_to_num(99))


@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("pads", [None, PADS], ids=["unpadded", "padded"])
@pytest.mark.parametrize("addressing", ["entries", "slots", "pages"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_step_reads_and_writes_only_its_own_rows(layout, addressing, pads, tokens, m):
    caches, keywords, rows = cache_and_rows(m, layout, addressing)
    is_unused = torch.ones(caches[0].shape[:2], dtype=torch.bool)
    for (entries, columns), pad, end in zip(rows, pads or [0] * 3, ENDS, strict=True):
        is_unused[entries[pad:end], columns[pad:end]] = False
    for cache in caches:
        cache[is_unused] = torch.nan
    q, (k, v), rotation, ends = m(3, tokens, HEADS, DIM), m(2, 3, tokens, KV_HEADS, DIM), m.rotation(), m.ints(ENDS)
    options, copies = {"causal": True, "alibi_slopes": torch.rand(HEADS, device=m.device)}, [c.clone() for c in caches]
    keywords |= {"cache_seqlens": ends, "cache_leftpad": pads and m.ints(pads), "return_softmax_lse": True}
    out, lse = st.flash_attn_with_kvcache(q, *caches, k, v, **rotation, **keywords, **options)
    wanted_out, wanted_lse = step_by_hand(q, copies, rows, zip(k, v, strict=True), pads or [0] * 3, rotation, **options)
    reference.assert_close(out, torch.stack(wanted_out))
    reference.assert_close(lse.to(m.dtype), torch.stack(wanted_lse))
    assert_caches_equal(caches, copies)
    assert ends.tolist() == ENDS


@pytest.mark.parametrize("options", [{}, {"window_size": (9, 2), "rotary_interleaved": False}, OPTIONS], ids=str)
@pytest.mark.parametrize(
    ("queries", "added"), [([3] * 3, [3] * 3), ([4] * 3, [2] * 3), ([2, 0, 5], [1, 3, 5])], ids=str
)
def test_where_queries_are_rotated(queries, added, options, m):
    caches, _, rows = cache_and_rows(m, "plain", "entries")
    q, (k, v), rotation = m(sum(queries), HEADS, DIM), m(2, sum(added), KV_HEADS, DIM), m.rotation()
    copies, news = [cache.clone() for cache in caches], zip(k.split(added), v.split(added), strict=True)
    wanted, _ = step_by_hand(q.split(queries), copies, rows, news, [0] * 3, rotation, **options)
    if len(set(queries)) == 1:
        q, k, v = (tokens.unflatten(0, (3, -1)) for tokens in (q, k, v))
    else:
        options = options | {"cu_seqlens_q": m.ints([0, 2, 2, 7]), "cu_seqlens_k_new": m.ints([0, 1, 4, 9])}
    out = st.flash_attn_with_kvcache(q, *caches, k, v, *rotation.values(), m.ints(ENDS), **options)
    reference.assert_close(out.flatten(0, -3), torch.cat(wanted))
    assert_caches_equal(caches, copies)


@pytest.mark.parametrize(("end", "pad"), [(None, 0), (11, 0), (None, 40), (5, 5), (5, 9)])
def test_a_cache_that_is_only_read(end, pad, m):
    q, (k, v) = m(1, 2, HEADS, DIM), m(2, 1, CAPACITY, KV_HEADS, DIM)
    out, lse = st.flash_attn_with_kvcache(
        q, k, v, cache_seqlens=end, cache_leftpad=m.ints([pad]) if pad else None, return_softmax_lse=True
    )
    wanted_out, wanted_lse = reference.attend(q[0], k[0, pad:end], v[0, pad:end])
    reference.assert_close(out[0], wanted_out)
    reference.assert_close(lse[0].to(m.dtype), wanted_lse.masked_fill(wanted_lse.isinf(), torch.inf))


def test_an_empty_batch(m):
    q, cache, none = m(0, 1, HEADS, DIM), m(2, CAPACITY, HEADS, DIM), m.ints([])
    for slots in (None, none):
        out = st.flash_attn_with_kvcache(q, cache, cache.clone(), q, q, None, None, none, slots, none)
        assert out.shape == q.shape


@pytest.mark.parametrize("backend", ["aot_eager", "cudagraph"])
@pytest.mark.parametrize("addressing", ["entries", "slots"])
def test_one_graph_serves_any_lengths(addressing, backend, m):
    if backend == "cudagraph" and m.device != "cuda":
        pytest.skip("needs a GPU")
    (k_cache, v_cache), keywords, _ = cache_and_rows(m, "plain", addressing)
    k_cache, v_cache, qkv, rotation = k_cache.clone(), v_cache.clone(), m(3, 2, 3, KV_HEADS, DIM), m.rotation()
    ends, pads, offsets = m.ints(ENDS), m.ints(PADS), m.ints([0, 1, 4, 6])

    def step(k_cache, v_cache):
        (q, k, v), rows = qkv.unbind(2), qkv.flatten(0, 1)
        return [
            st.flash_attn_with_kvcache(
                q, k_cache, v_cache, k, v, *rotation.values(), ends, keywords.get("cache_batch_idx"), pads
            ),
            st.flash_attn_with_kvcache(q, k_cache, v_cache, cache_seqlens=7, window_size=(3, 0), **keywords),
            st.flash_attn_qkvpacked_func(qkv, causal=True),
            st.flash_attn_varlen_qkvpacked_func(rows, offsets, 6, seqused_k=offsets.diff() // 2, pack_gqa=None),
            *st.varlen_attn(*rows.unbind(1), offsets, offsets, 6, 6, return_aux=st.AuxRequest(lse=True)),
        ]

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    if backend == "cudagraph":
        step(k_cache, v_cache)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            captured = step(k_cache, v_cache)
    for stance in ("default", "fail_on_recompile"):
        copies = [k_cache.clone(), v_cache.clone()]
        with torch.compiler.set_stance(stance):
            found = compiled(k_cache, v_cache) if backend == "aot_eager" else graph.replay() or captured
        torch.testing.assert_close([found, k_cache, v_cache], [step(*copies), *copies])
        for indices, values in [(ends, [4, 30, 9]), (pads, [1, 12, 9]), (offsets, [0, 0, 2, 6])]:
            indices.copy_(m.ints(values))


def test_inductor_writes_the_right_layer_of_a_cache_of_any_size(m):
    if m.dtype != torch.float32:
        pytest.skip("the type does not matter")

    def step(q, caches, ends):
        return st.flash_attn_with_kvcache(q, caches[1, 0, : len(q)], caches[1, 1, : len(q)], q, q, cache_seqlens=ends)

    compiled, caches = torch.compile(step, fullgraph=True, dynamic=True), m(2, 2, 7, CAPACITY, HEADS, DIM)
    for stance, batch in [("default", 3), ("fail_on_recompile", 5)]:
        q, ends, copy = m(batch, 1, HEADS, DIM), m.ints(range(batch)), caches.clone()
        with torch.compiler.set_stance(stance):
            found = compiled(q, caches, ends)
        torch.testing.assert_close([found, caches], [step(q, copy, ends), copy])


def test_the_caches_operators_describe_themselves(m):
    calls = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            calls.extend([(function, arguments)] if str(function).startswith("serrate.") else [])
            return function(*arguments, **keywords or {})

    q, k, v, caches = m(3, 2, HEADS, DIM), m(3, 2, 1, DIM), m(3, 2, 1, 8), (m(3, 48, 1, DIM), m(3, 48, 1, 8))
    with Recorder():
        for new in ((), (k, v)):
            st.flash_attn_with_kvcache(q, *caches, *new, cache_seqlens=m.ints(ENDS), cache_leftpad=m.ints(PADS))
    assert len(calls) == 2
    for call in calls:
        torch.library.opcheck(*call)


def test_a_cache_has_no_backward_pass(m):
    q, cache = m.leaf(1, 1, HEADS, DIM), m(2, 1, 8, HEADS, DIM)
    out = st.flash_attn_with_kvcache(q, cache[0], cache[1], q, q, cache_seqlens=0)
    reference.assert_close(out, q)
    with pytest.raises(RuntimeError, match="append_and_attend"):
        out.sum().backward()


def test_what_is_refused(m):
    x, rows, offsets = m(2, 4, 3, DIM), m(8, 3, DIM), m.ints([0, 4, 8])
    packed = (rows, rows, rows, offsets, offsets, 4, 4)

    def cached(*new, v_cache=None, **keywords):
        return st.flash_attn_with_kvcache(x, x.clone(), x.clone() if v_cache is None else v_cache, *new, **keywords)

    unsupported = [
        (lambda: st.flash_attn_func(x, x, x, attention_chunk=2), "flash_attn_func: attention_chunk is given"),
        (lambda: st.flash_attn_func(x, x, x, casual=False), "casual is given"),
        (lambda: st.flash_attn_func(x, x, x, seqused_k=offsets), "seqused_k is given"),
        (lambda: st.flash_attn_varlen_func(*packed, score_mod=abs), "score_mod is given"),
        (lambda: st.varlen_attn(*packed, is_causal=True), "varlen_attn: is_causal is given"),
        (lambda: cached(k_descale=x), "flash_attn_with_kvcache: k_descale is given"),
        (lambda: cached(block_table=m.ints([[0], [1]]), cache_batch_idx=offsets), "cache_batch_idx is given with"),
        (lambda: cached(v_cache=m(4, 2, 3, DIM).transpose(0, 1), cache_leftpad=m.ints([0, 0])), "laid out alike"),
    ]
    invalid = [
        (lambda: st.flash_attn_func(x, x, x, 0.125, True), "FlashAttention 2's order"),
        (lambda: st.flash_attn_varlen_func(*packed, offsets.diff()), "FlashAttention 2's order"),
        (lambda: st.flash_attn_func(x, x, x, 1.0), "dropout_p is 1.0"),
        (lambda: st.flash_attn_func(x, x, x, window_size=3), "window_size is 3"),
        (lambda: st.flash_attn_func(rows, rows, rows), r"q has shape \[8, 3, 32\]"),
        (lambda: st.flash_attn_varlen_qkvpacked_func(x, offsets, 4), r"must be \[tokens, 3, heads, dim\]"),
        (lambda: st.flash_attn_kvpacked_func(x, x), r"kv has shape \[2, 4, 3, 32\]"),
        (lambda: st.varlen_attn(rows, x, x, offsets, None, 4, 4, block_table=m.ints([[0], [1]])), "without seqused_k"),
        (lambda: cached(x), "k is given without v"),
        (lambda: cached(x, x), "k is given without cache_seqlens"),
        (lambda: cached(**m.rotation()), "rotary_cos is given without k"),
        (lambda: cached(cache_seqlens=offsets), r"cache_seqlens has shape \[3\]; .* batch is 2"),
        (lambda: cached(cache_leftpad=[0, 0]), "cache_leftpad is a list"),
        (lambda: cached(block_table=offsets, page_table=offsets), "both given"),
        (lambda: cached(v_cache=x[:, :2]), "only the last size may differ"),
        (lambda: st.flash_attn_with_kvcache(x, x[:1], x[:1]), "k_cache has 1 entries"),
    ]
    faults = [
        (lambda: cached(x, x, cache_seqlens=1), "sequence 0 would have 5 keys"),
        (lambda: cached(cache_batch_idx=m.ints([0, 2])), "page_table"),
        (lambda: cached(cache_batch_idx=m.ints([0, 2]), cache_leftpad=m.ints([0, 1])), "page_table"),
        (lambda: cached(cache_leftpad=m.ints([0, -1])), r"kv_lengths\[1\] is -1"),
        (lambda: cached(cache_seqlens=m.ints([5, 4]), cache_leftpad=m.ints([0, 3])), r"kv_lengths\[0\] is -1"),
        (lambda: st.flash_attn_varlen_func(*packed, seqused_q=m.ints([5, 0])), r"q_lengths\[0\] is 5"),
    ]
    kinds = (serrate.UnsupportedError, serrate.InvalidArgumentError, serrate.FaultError)
    for kind, cases in zip(kinds, (unsupported, invalid, faults), strict=True):
        for call, message in cases:
            with pytest.raises(kind, match=message):
                call()
                serrate.synchronize()
