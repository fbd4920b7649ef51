"""serrate.torch on FP8 inputs and on latent caches."""

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")
reference = pytest.importorskip("torch_reference")
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

ENDS = [0, 5, 5, 12]
WAYS = {"eager": lambda function: function, "compiled": torch.compile(fullgraph=True, backend="aot_eager")}


@pytest.fixture(autouse=True)
def device(device):
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device(device):
        yield device


def fp8_qkv():
    """Whole numbers, whose products a GPU adds up exactly."""
    return [torch.randint(-8, 9, (12, heads, 16)).to(torch.float8_e4m3fn) for heads in (4, 2, 2)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 2e-2), (torch.float16, 3e-3), (torch.float32, 2e-5)])
def test_fp8_inputs_with_scales(dtype, tolerance, way):
    (q, k, v), q_scale, offsets = fp8_qkv(), torch.tensor([0.25, 0.5, 0.1, 0.3]), torch.tensor(ENDS)

    def layer(q, k, v):
        return st.attention(q, k, v, offsets, q_scale=q_scale, k_scale=0.125, v_scale=0.25, dtype=dtype)

    out = WAYS[way](layer)(q, k, v)
    wanted, _ = reference.packed(q.double() * q_scale[:, None], k.double() / 8, v.double() / 4, ENDS, ENDS)
    assert out.dtype == (dtype or torch.bfloat16)
    torch.testing.assert_close(out.double(), wanted.double(), rtol=tolerance, atol=tolerance)


def test_fp8_on_meta_tensors_has_its_type_and_count():
    q, k, v = (rows.to("meta") for rows in fp8_qkv())
    with FlopCounterMode(display=False) as counter:
        out = st.attention(q, k, v, q_scale=2.0, dtype=torch.float16)
    assert (out.shape, out.dtype, counter.get_total_flops()) == (q.shape, torch.float16, 4 * 12 * 12 * 4 * 16)
    assert st.attention(q, k, v).dtype == st.flash_attn_with_kvcache(q[None], k[None], v[None]).dtype == torch.bfloat16


def test_autocast_leaves_fp8_alone(device):
    q, k, v = fp8_qkv()
    wanted = [st.attention(rows, k, v, k_scale=0.125) for rows in (q, q.bfloat16())]
    with torch.autocast(device, torch.bfloat16):
        found = [st.attention(rows, k, v, k_scale=0.125) for rows in (q, q.float())]
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def test_a_gradient_through_fp8_is_refused():
    q, k, v = fp8_qkv()
    for name, out in [
        ("q", st.attention(q.clone().requires_grad_(), k, v)),
        ("q", st.attention(q, k, v, q_scale=torch.ones(1, requires_grad=True))),
        ("k", st.attention(q.float().requires_grad_(), k, v)),
    ]:
        with pytest.raises(serrate.UnsupportedError, match=f"{name} is float8_e4m3fn, and attention has no gradient"):
            out.sum().backward()


@pytest.mark.parametrize(("scale", "message"), [(0.0, "q_scale is 0.0"), ([1.0], "q_scale is a list")])
def test_a_bad_scale_is_named(scale, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        st.attention(*fp8_qkv(), q_scale=scale)


@pytest.fixture
def views(monkeypatch):
    """For each call of the library's attention, whether v lay in k."""
    found, attend = [], serrate._attention._ATTENTION

    def watched(fields, outputs):
        k, v = fields["k"], fields["v"]
        if isinstance(k, torch.Tensor):
            found.append((k.data_ptr(), k.stride()) == (v.data_ptr(), v.stride()))
        return attend(fields, outputs)

    monkeypatch.setattr(serrate._attention, "_ATTENTION", watched)
    return found


@pytest.mark.parametrize("way", WAYS)
def test_values_that_view_the_keys_are_not_copied_and_have_a_gradient(way, views):
    q, k, offsets = torch.randn(12, 4, 576), torch.randn(12, 1, 576, requires_grad=True), torch.tensor(ENDS)
    out = WAYS[way](lambda q, k: st.attention(q, k, k[..., :512], offsets))(q, k)
    wanted, _ = reference.packed(q, k, k[..., :512], ENDS, ENDS)
    assert views == [True]
    reference.assert_close(out, wanted)
    reference.assert_close(*(torch.autograd.grad(each.sin().sum(), k)[0] for each in (out, wanted)))


@pytest.mark.parametrize("way", WAYS)
def test_a_step_over_a_latent_cache(way, views):
    q, new, cache = torch.randn(1, 1, 16, 576), torch.randn(1, 1, 1, 576), torch.randn(1, 9, 1, 576)
    keys = torch.cat([cache[0, :5], new[0]])

    def step(q, cache, new):
        return st.flash_attn_with_kvcache(q, cache, cache[..., :512], new, new[..., :512], cache_seqlens=5)

    reference.assert_close(WAYS[way](step)(q, cache, new)[0], reference.attend(q[0], keys, keys[..., :512])[0])
    assert views == [True]
    assert torch.equal(cache[0, :6], keys)
