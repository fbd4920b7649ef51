"""Models give the same results and gradients with attn_implementation="serrate" as with their own."""

import runpy
import sys
from pathlib import Path

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
st = pytest.importorskip("serrate.torch")

SIZES = {"vocab_size": 50, "hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2, "pad_token_id": 0}
SIZES |= {"intermediate_size": 32, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8}
CONFIGS = {
    "llama": DECODER,
    "gemma2": DECODER | {"sliding_window": 3, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 5},
    "gpt_oss": DECODER | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": {"vocab_size": 50, "n_embd": 32, "n_head": 4, "n_layer": 2, "bos_token_id": 1, "eos_token_id": 2},
    "bert": SIZES,
    "modernbert": SIZES | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "t5": {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 4},
}
CONFIGS["llama4_text"] = DECODER | {"attention_chunk_size": 4, "no_rope_layers": [1, 0], "moe_layers": []}
CONFIGS["llama4_text"] |= {"intermediate_size_mlp": 32}
LENGTHS = [9, 4, 6]


def models(family, device, kind=transformers.AutoModel):
    """With serrate's attention, and with the model's own."""
    pair = []
    for implementation in (st.register_with_transformers(), "eager"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
        pair.append(kind.from_config(config, attn_implementation=implementation).to(device).eval())
    return pair


def batch(device, side="right"):
    kept = torch.arange(9, device=device) < torch.tensor(LENGTHS, device=device)[:, None]
    return torch.randint(3, 50, kept.shape, device=device), kept if side == "right" else kept.flip(1)


def assert_same_step(pair, hidden_states):
    results = []
    for model, hidden in zip(pair, hidden_states, strict=True):
        hidden.sin().sum().backward()
        results.append({name: value.grad for name, value in model.named_parameters()} | {"out": hidden})
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", CONFIGS)
def test_padded_batches(family, side, device):
    pair, (ids, kept) = models(family, device), batch(device, side)
    extra = {"decoder_input_ids": ids} if family == "t5" else {}
    assert_same_step(pair, [model(ids, attention_mask=kept, **extra).last_hidden_state[kept] for model in pair])


@pytest.mark.parametrize(
    ("family", "how"),
    [
        ("llama", "positions"),
        ("llama", "positions and a cache"),
        ("gemma2", "compiled"),
        ("gemma2", "positions"),
        ("gpt2", "positions"),
        ("gpt_oss", "offsets"),
        ("bert", "offsets"),
        ("bert", "positions"),
        ("modernbert", "offsets"),
    ],
)
def test_packed_sequences_do_not_see_each_other(family, how, device, monkeypatch):
    (ours, stock), (ids, kept) = models(family, device), batch(device)
    wanted = stock(ids, attention_mask=kept).last_hidden_state[kept]
    monkeypatch.delattr("transformers.masking_utils._non_vmap_expansion_sdpa")  # No dense mask is built.
    inputs = {"input_ids": ids[kept][None], "position_ids": (kept.cumsum(1) - 1)[kept][None]}
    if how == "offsets":
        offsets = st.mask_to_offsets(kept)
        inputs |= {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "max_length_q": 9, "max_length_k": 9}
    else:
        inputs["use_cache"] = how.endswith("cache")
    run = torch.compile(ours, fullgraph=True, backend="aot_eager") if how == "compiled" else ours
    assert_same_step((ours, stock), [run(**inputs).last_hidden_state[0], wanted])


@pytest.mark.parametrize("how", ["no cache", "a cache", "a mask of ones", "a cache, compiled"])
def test_packing_reaches_a_model_with_a_dense_mask_that_keeps_the_positions_to_itself(how, device):
    (ours, stock), (ids, kept) = models("llama4_text", device), batch(device)
    inputs = {"input_ids": ids[kept][None], "position_ids": (kept.cumsum(1) - 1)[kept][None]}
    if how == "a mask of ones":
        inputs["attention_mask"] = kept[kept][None]
    run = torch.compile(ours, backend="eager") if "compiled" in how else ours
    found = run(**inputs, use_cache="a cache" in how).last_hidden_state[0]
    assert_same_step((ours, stock), [found, stock(ids, attention_mask=kept).last_hidden_state[kept]])


def test_packing_is_refused_with_padding_or_after_cached_tokens(device):
    (ours, stock), (ids, kept) = models("llama", device), batch(device)
    positions = torch.arange(9, device=device)[None] % 3
    with pytest.raises(serrate.UnsupportedError, match="packed, and have a mask"):
        ours(ids, kept, positions)
    cache = transformers.DynamicCache(config=ours.config)
    ours(ids, None, None, cache)
    with pytest.raises(serrate.UnsupportedError, match="the cache is static or not empty"):
        ours(ids, None, positions, cache)
    stock(ids, None, positions, cache)  # Other implementations are left alone.


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("first", [2, 7])
def test_a_packed_row_may_begin_in_the_middle_of_a_text(first, use_cache, device):
    (ours, stock), (ids, _) = models("llama", device), batch(device)
    positions = torch.tensor([[first, first + 1, 0, 0, 1, 2, 3, 4, 5]], device=device)
    parts = zip(ids[:1].split([2, 1, 6], 1), positions.split([2, 1, 6], 1), strict=True)
    wanted = torch.cat([stock(part, position_ids=at)[0] for part, at in parts], 1)
    assert_same_step((ours, stock), [ours(ids[:1], position_ids=positions, use_cache=use_cache)[0], wanted])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_generation(family, cache, device):
    pair, (ids, kept) = models(family, device, transformers.AutoModelForCausalLM), batch(device, "left")
    options = {"max_new_tokens": 4, "cache_implementation": cache, "disable_compile": True, "output_logits": True}
    logits = [
        model.generate(ids, attention_mask=kept, return_dict_in_generate=True, **options).logits for model in pair
    ]
    torch.testing.assert_close(*logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "gpt2", "bert", "modernbert"])
def test_padded_and_windowed_batches_need_no_dense_mask(family, side, device, monkeypatch):
    (ours, stock), (ids, kept) = models(family, device), batch(device, side)
    wanted = stock(ids, attention_mask=kept).last_hidden_state[kept]
    monkeypatch.delattr("transformers.masking_utils.sdpa_mask")
    torch.testing.assert_close(ours(ids, attention_mask=kept).last_hidden_state[kept], wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("family", ["gemma2", "bert"])
def test_checkpointed_layers_keep_the_sequences_apart(family, reentrant, device, monkeypatch):
    monkeypatch.setitem(CONFIGS, "bert", SIZES | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0})
    (ours, stock), (ids, kept) = models(family, device), batch(device)
    ours.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
    found = ours(ids[kept][None], position_ids=(kept.cumsum(1) - 1)[kept][None]).last_hidden_state[0]
    assert_same_step((ours, stock), [found, stock(ids, attention_mask=kept).last_hidden_state[kept]])


@pytest.mark.parametrize("is_packed", [False, True])
def test_gemma_4_trains_with_its_real_head_sizes(is_packed, device, monkeypatch):
    config = SIZES | {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.02}
    config |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 3}
    config |= {"vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 8}
    monkeypatch.setitem(CONFIGS, "gemma4_text", config)
    (ours, stock), (ids, kept) = models("gemma4_text", device, transformers.AutoModelForCausalLM), batch(device)
    assert [layer.self_attn.head_dim for layer in ours.model.layers] == [256, 512]
    positions = kept.cumsum(1) - 1
    padded = {"input_ids": ids, "attention_mask": kept, "labels": ids.masked_fill(~kept | (positions == 0), -100)}
    packed = {name: padded[name][kept][None] for name in ("input_ids", "labels")}
    packed["position_ids"] = positions[kept][None]
    losses = [ours.train()(**packed if is_packed else padded).loss, stock.train()(**padded).loss]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-4)
    for loss in losses:
        loss.backward()
    for (name, found), wanted in zip(ours.named_parameters(), stock.parameters(), strict=True):
        assert (found.grad - wanted.grad).norm() < 1e-3 * wanted.grad.norm(), name


def test_a_head_beyond_the_limit_is_refused(device, monkeypatch):
    monkeypatch.setitem(CONFIGS, "llama", DECODER | {"head_dim": 578})
    with pytest.raises(serrate.UnsupportedError, match="LlamaAttention has heads wider than 576"):
        models("llama", device)[0](batch(device)[0])


def test_a_mask_of_the_callers_own(device):
    pair, (ids, _) = models("llama", device), batch(device)
    mask = torch.where(torch.rand(3, 1, 9, 9, device=device) + torch.eye(9, device=device) > 0.5, 0, -torch.inf)
    assert_same_step(pair, [model(ids, mask).last_hidden_state for model in pair])


def test_dropout_is_for_training_and_the_weights_are_refused(device, monkeypatch):
    monkeypatch.setitem(CONFIGS, "llama", DECODER | {"attention_dropout": 0.5})
    (ours, stock), (ids, kept) = models("llama", device), batch(device)
    torch.testing.assert_close(ours(ids)[0], stock(ids)[0], rtol=1e-4, atol=1e-4)
    assert not torch.allclose(ours.train()(ids)[0], stock(ids)[0], atol=0.1)
    with pytest.raises(serrate.UnsupportedError, match="output_attentions"):
        ours(ids, output_attentions=True)
    with pytest.raises(serrate.UnsupportedError, match="packed, and have a mask"):
        ours(ids, kept, cu_seq_lens_q=st.mask_to_offsets(kept))


def test_the_example_follows_the_stock_loss_curve(tmp_path, monkeypatch, capsys):
    text = tmp_path / "lines.txt"
    text.write_text(
        "Packed rows hold no padding.\n\nA saw has teeth of unequal length, and so has this batch.\nSo short!\n"
    )
    monkeypatch.setattr(sys, "argv", ["finetune.py", str(text), "--steps=6", "--batch=3"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples/python/finetune.py"), run_name="__main__")
    _, ours, stock = zip(*(map(float, line.split()) for line in capsys.readouterr().out.splitlines()[2:]), strict=True)
    assert ours == pytest.approx(stock, abs=1e-3)
    assert len(ours) == 6 and ours[-1] < ours[0] / 2
