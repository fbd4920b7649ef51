"""Gradients are eager attention's where a finite mask covers every key of a row."""

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")


@pytest.fixture(params=["cpu", "cuda", "cuda-portable"])
def device(request):
    if request.param != "cpu" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    with serrate.options(force_portable=request.param == "cuda-portable"):
        yield request.param.removesuffix("-portable")


def left_padded_mask(lengths, tokens, hidden, dtype, device):
    """Which tokens are real, and the additive causal mask [batch, 1, tokens, tokens] that hides the others."""
    places = torch.arange(tokens, device=device)
    real = places >= tokens - torch.tensor(lengths, device=device)[:, None]
    seen = real[:, None, None, :] & (places <= places[:, None])
    hidden = torch.finfo(dtype).min if hidden == "lowest" else hidden
    return real, torch.zeros(seen.shape, dtype=dtype, device=device).masked_fill(~seen, hidden)


def relative_error(found, wanted):
    return float((found.double() - wanted.double()).norm() / wanted.double().norm())


@pytest.mark.parametrize("hidden", ["lowest", -1e9, -1e4])
@pytest.mark.parametrize("tokens", [12, 90])
def test_a_left_padded_language_model_trains_as_with_eager_attention(tokens, hidden, device):
    transformers = pytest.importorskip("transformers")
    real, mask = left_padded_mask([tokens, 5, tokens - 3], tokens, hidden, torch.float32, device)
    ids = torch.randint(3, 50, real.shape, generator=torch.Generator().manual_seed(0)).to(device)
    steps = []
    for implementation in (st.register_with_transformers(), "eager"):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=50, n_embd=32, n_layer=2, n_head=2, initializer_range=0.2, bos_token_id=1, eos_token_id=2
        )
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=implementation)
        # The last padded row predicts the first real token, so a row that sees only the mask has a gradient.
        loss = model.to(device).eval()(ids, attention_mask=mask, labels=ids.masked_fill(~real, -100)).loss
        loss.backward()
        steps.append((loss, torch.cat([value.grad.flatten() for value in model.parameters()])))
    (loss, gradient), (eager_loss, eager_gradient) = steps
    torch.testing.assert_close(loss, eager_loss)
    assert relative_error(gradient, eager_gradient) < 1e-4


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("float16", 4e-3), ("bfloat16", 1e-2)])
@pytest.mark.parametrize("tokens", [40, 200])
def test_every_gradient_under_the_lowest_value_of_each_type(tokens, dtype, bound, device):
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    inputs = [torch.randn(3, tokens, 2, 64, dtype=dtype, device=device) for _ in range(3)]
    inputs.append(left_padded_mask([tokens, 5, tokens - 9], tokens, "lowest", dtype, device)[1])
    upstream = torch.randn_like(inputs[0]), torch.randn(3, 2, tokens, device=device)

    def eager(q, k, v, bias):
        scores = torch.einsum("bihd,bjhd->bhij", q, k) / 8 + bias
        weights = scores.softmax(-1)
        # The gradient of logsumexp, which PyTorch itself takes from the rounded result.
        return torch.einsum("bhij,bjhd->bihd", weights, v), (weights.detach() * scores).sum(-1)

    ours = [value.clone().requires_grad_() for value in inputs]
    theirs = [value.float().requires_grad_() for value in inputs]
    torch.autograd.backward(st.attention(*ours[:3], bias=ours[3], return_lse=True), upstream)
    torch.autograd.backward(eager(*theirs), (upstream[0].float(), upstream[1]))
    for found, wanted in zip(ours, theirs, strict=True):
        assert relative_error(found.grad, wanted.grad) < bound
