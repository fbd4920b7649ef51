"""Every model type is right or refused with the reason, in eager mode and compiled alike."""

import copy
import pickle
import sys

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
st = pytest.importorskip("serrate.torch")
sweep = pytest.importorskip("transformers_sweep")
tiny = pytest.importorskip("tiny_transformers")


@pytest.fixture
def device(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with torch.no_grad():
        yield device


def models(family, device, kind=None, **changes):
    stock = tiny.eager_model(family, kind, **changes).to(device)
    return tiny.twin(stock, st.register_with_transformers()), stock


def whole_graph(model):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=sweep.TOLERANCE * float(wanted.abs().max()))


def assert_cases_equal(family, device, *cases):
    assert sweep.check(family, device, cases) == dict.fromkeys(cases, "equal")


@pytest.mark.parametrize("family", sweep.sample(12, seed=0))
def test_a_sample_of_the_sweep(family, device):
    cases = [case for case in sweep.CASES if case != "compiled-left"]
    verdicts = sweep.check(family, device, cases)
    assert sweep.failures(verdicts) == {}
    assert not all(verdict.startswith("untested") for verdict in verdicts.values())


def test_the_sweep_notices_sequences_that_see_each_other(device):
    stock = tiny.eager_model("llama").to(device)
    assert sweep.judge(sweep.CASES["positions"], stock, stock).startswith("WRONG: off by")


def test_the_texts_offsets_do_not_cut_an_images_patches(device):
    assert_cases_equal("qwen2_vl", device, "image-packed")  # 16 patches, and 12 tokens.


def test_offsets_for_another_implementation_do_not_cut_the_patches_either(device):
    stock = tiny.eager_model("qwen2_vl").to(device)
    ours = tiny.twin(stock, {"vision_config": st.register_with_transformers(), "text_config": "eager", "": "eager"})
    assert_equal(*(sweep.with_image(model, False, packs=True) for model in (ours, stock)))


def test_a_tower_with_offsets_attends_once_in_each_layer(device, monkeypatch):
    vision = {"window_size": 32, "fullatt_block_indexes": [1]}
    ours, stock = (model.model.visual for model in models("qwen2_5_vl", device, vision_config=vision))
    grid = torch.tensor([[1, 12, 8], [1, 4, 6]], device=device)
    pixels = torch.randn(120, 3 * stock.config.temporal_patch_size * stock.config.patch_size**2, device=device)
    calls, module = [], sys.modules["serrate.torch._transformers.attend"]
    monkeypatch.setattr(
        module, "attention", lambda *a, **k: calls.append(a[3].diff().tolist()) or st.attention(*a, **k)
    )
    with torch.enable_grad():
        results = [tower(pixels.requires_grad_(), grid).pooler_output for tower in (ours, stock)]
        gradients = [torch.autograd.grad(result.square().sum(), pixels)[0] for result in results]
    assert calls == [[16] * 7 + [8], [96, 24]]
    assert_equal(*(result.detach() for result in results))
    assert_equal(*gradients)


@pytest.mark.parametrize("family", ["llama4", "gemma3"])
def test_packing_with_images_and_no_mask(family, device):
    assert_cases_equal(family, device, "image", "image-packed")


@pytest.mark.parametrize("ones", [False, True])
def test_compiled_sliding_layers_keep_documents_apart(ones, device):
    ours, stock = models("gpt_oss", device)
    batch = sweep.packed_batch(sweep.documents(device))
    batch |= {"attention_mask": torch.ones_like(batch["input_ids"])} if ones else {}
    assert_equal(sweep.compiled(ours)(**batch).logits, sweep.each_alone(stock))


def test_a_compiled_batch_with_padding_and_positions_is_one_graph(device):
    ours, stock = models("gemma2", device)
    batch = sweep.padded_batch(sweep.documents(device), "left")
    batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    assert_equal(*(model(**batch).logits[batch["input_ids"] > 0] for model in (whole_graph(ours), stock)))


def test_chunks_count_from_each_sequence_where_positions_skip(device):
    ours, stock = models("llama4_text", device)
    ids = sweep.documents(device)[0][None]
    positions = torch.tensor([[0, 1, 2, 7, 8, 9, 10, 11, 12]], device=device)
    parts = zip(ids.split([3, 6], 1), positions.split([3, 6], 1), strict=True)
    wanted = torch.cat([stock(part, position_ids=at).logits for part, at in parts], 1)
    for run in (ours, sweep.compiled(ours)):
        assert_equal(run(ids, position_ids=positions, use_cache=False).logits, wanted)
    assert_cases_equal("llama4_text", device, "left")


def test_an_encoders_positions_pack_it(device):
    assert_cases_equal("modernbert", device, "positions", "compiled-positions")


def test_an_encoders_positions_may_not_contradict_its_mask(device):
    ours, _ = models("bert", device)
    batch = sweep.packed_batch(sweep.documents(device))
    with pytest.raises(serrate.UnsupportedError, match="have a mask too"):
        ours(**batch, attention_mask=torch.ones_like(batch["input_ids"]))


def test_positions_in_three_axes_pack_a_row(device):
    ours, stock = models("qwen2_vl", device)
    batch = sweep.packed_batch(sweep.documents(device))
    found = ours(batch["input_ids"], position_ids=batch["position_ids"].expand(3, -1, -1))
    assert_equal(found.logits, sweep.each_alone(stock))


def test_a_models_own_positions_may_not_depend_on_the_row(device):
    assert "pass position_ids" in sweep.check("hunyuan_vl", device, ["image-packed"])["image-packed"]


def test_offsets_alone_restart_a_table_of_positions(device):
    assert_cases_equal("gpt2", device, "offsets")


def test_a_model_that_counts_from_two_needs_such_positions(device):
    ours, stock = models("roberta", device)
    batch = sweep.packed_batch(sweep.documents(device))
    with pytest.raises(serrate.UnsupportedError, match="position_ids_start=2"):
        ours(**batch)
    assert_equal(ours(batch["input_ids"], position_ids=batch["position_ids"] + 2).logits, sweep.each_alone(stock))


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("falcon_h1", {}, "layers run across the sequences"),
        ("lfm2", {}, "Lfm2ShortConv layers run across the sequences"),
        ("mobilebert", {}, "MobileBertEmbeddings layers run across the sequences"),
        ("layoutlm", {}, "gets no mask that keeps them apart"),
        ("bart", {}, "cross-attention"),
        ("llama4_text", {"floor_scale": 16}, "floor_scale"),
    ],
)
@pytest.mark.parametrize("offsets", [False, True])
def test_packing_that_would_leak_is_refused(family, changes, reason, offsets, device):
    ours, _ = models(family, device, **changes)
    with pytest.raises(serrate.UnsupportedError, match=reason):
        ours(**sweep.packed_batch(sweep.documents(device), offsets=offsets))


def test_a_compiled_graph_refuses_when_it_runs(device):
    ours, stock = models("lfm2", device)
    batch, run = sweep.packed_batch(sweep.documents(device)), whole_graph(ours)
    single = batch | {"position_ids": torch.arange(sum(sweep.LENGTHS), device=device)[None]}
    assert_equal(run(**single, use_cache=False).logits, stock(**single).logits)
    with pytest.raises(serrate.UnsupportedError, match="layers run across the sequences"):
        run(**batch, use_cache=False)


@pytest.mark.parametrize(
    ("queries", "keys", "reason"),
    [
        ([0, 9, 25], None, "does not describe the batch"),
        ([0, 13, 9, 19], None, "does not describe the batch"),
        ([0, 9, 19], [0, 8, 19], "cu_seq_lens_k differs"),
    ],
)
def test_offsets_that_do_not_describe_the_rows_are_refused(queries, keys, reason, device):
    ours, _ = models("llama", device)
    offsets = {"cu_seq_lens_q": queries, "cu_seq_lens_k": keys or queries}
    with pytest.raises(serrate.UnsupportedError, match=reason):
        ours(
            torch.cat(sweep.documents(device))[None], **{k: torch.tensor(v, device=device) for k, v in offsets.items()}
        )


def test_sparse_attentions_block_indices_are_refused(device):
    ours, _ = models("minimax_m3_vl_text", device)
    with pytest.raises(serrate.UnsupportedError, match="passes block_indices"):
        ours(sweep.documents(device)[0][None])


def test_an_unknown_argument_is_refused_and_a_trainers_is_not(device):
    ours, stock = models("llama", device)
    ids = sweep.documents(device)[0][None]
    assert_equal(ours(ids, labels=ids, num_items_in_batch=8).loss, stock(ids, labels=ids).loss)
    for run in (ours, whole_graph(ours)):
        with pytest.raises(serrate.UnsupportedError, match="passes score_offset"):
            run(ids, score_offset=1.0)


@pytest.mark.parametrize("family", ["bloom", "gptj", "mamba"])
def test_a_model_with_its_own_attention_is_refused_at_load(family, device, tmp_path):
    stock = tiny.eager_model(family)
    stock.save_pretrained(tmp_path)
    with pytest.raises(serrate.UnsupportedError, match="does not use transformers' attention interface"):
        type(stock).from_pretrained(tmp_path, attn_implementation=st.register_with_transformers()).to(device)


def test_a_window_with_a_static_cache(device):
    assert_cases_equal("mistral", device, "static")


def test_layers_get_plain_tensors_and_outsiders_get_eagers_mask(device):
    ours, stock = models("mistral", device)
    batch, masks = sweep.padded_batch(sweep.documents(device), "left"), []
    ours.model.layers[0].register_forward_pre_hook(
        lambda *call: masks.append(call[2]["attention_mask"]), with_kwargs=True
    )
    ours(**batch)
    assert [type(mask) for mask in masks] == [torch.Tensor]
    arguments = (torch.empty(3, 9, 0, device=device), batch["attention_mask"], None)
    assert torch.equal(*(transformers.masking_utils.create_causal_mask(m.config, *arguments) for m in (ours, stock)))


@pytest.mark.parametrize("how", ["forward", "set_attn_implementation", "configuration", "deepcopy", "pickle"])
def test_packing_is_seen_however_the_model_was_made_or_called(how, device):
    ours, stock = models("modernbert", device, transformers.ModernBertModel)
    if how == "set_attn_implementation":
        (ours := tiny.twin(stock, "sdpa")).set_attn_implementation("serrate")
    elif how == "configuration":
        (ours := tiny.twin(stock, "sdpa")).config._attn_implementation = "serrate"
    elif how in ("deepcopy", "pickle"):
        ours = copy.deepcopy(ours) if how == "deepcopy" else pickle.loads(pickle.dumps(ours))
    assert_equal(ours.forward(**sweep.packed_batch(sweep.documents(device)))[0], sweep.each_alone(stock))


def subclassed(stock):
    class Subclass(type(stock)):
        def forward(self, *arguments, **keywords):
            return super().forward(*arguments, **keywords)

    ours = tiny.build(Subclass, stock.config, st.register_with_transformers()).to(stock.device)
    ours.load_state_dict(stock.state_dict())
    return ours


@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize("family", ["llama", "bert", "modernbert", "falcon_h1"])
def test_a_subclass_packs_and_refuses_as_its_base_does(family, offsets, device):
    stock = tiny.eager_model(family).to(device)
    ours, batch = subclassed(stock), sweep.packed_batch(sweep.documents(device), offsets=offsets)
    ids = batch.pop("input_ids")
    for run in (lambda: ours(ids, **batch), lambda: ours(input_ids=ids, **batch)):
        if family == "falcon_h1":
            with pytest.raises(serrate.UnsupportedError, match="layers run across the sequences"):
                run()
        else:
            assert_equal(run()[0], sweep.each_alone(stock))


def test_a_users_head_packs_each_inner_call_by_its_own_arguments(device):
    class Pair(transformers.LlamaPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.model = transformers.LlamaModel(config)
            self.post_init()

        def forward(self, input_ids, position_ids, other):
            return [self.model(**batch)[0] for batch in ({"input_ids": input_ids, "position_ids": position_ids}, other)]

    stock = tiny.eager_model("llama", transformers.LlamaModel).to(device)
    ours = tiny.build(Pair, stock.config, st.register_with_transformers()).to(device)
    ours.model.load_state_dict(stock.state_dict())
    documents = sweep.documents(device)
    first, second = (sweep.packed_batch(each) for each in (documents, documents[::-1]))
    found = ours(first["input_ids"], first["position_ids"], second)
    assert_equal(found[0], sweep.each_alone(stock))
    assert_equal(found[1], torch.cat([stock(ids[None])[0] for ids in documents[::-1]], 1))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_keeps_the_mask_that_it_saw_only_ones_in(device):
    ours, stock = models("llama", device)
    ours.requires_grad_(False)
    batch = sweep.padded_batch(sweep.documents(device), "left")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    traced = torch.jit.trace(
        lambda ids, mask: ours(ids, attention_mask=mask, use_cache=False)[0], (ids, mask * 0 + 1), check_trace=False
    )
    assert_equal(traced(ids, mask)[mask == 1], stock(ids, attention_mask=mask)[0][mask == 1])


def test_a_long_sequence_may_not_change_its_neighbours_angles(device):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    batch = sweep.packed_batch(sweep.documents(device))
    ours, stock = models("llama", device, rope_parameters=rope, max_position_embeddings=max(sweep.LENGTHS))
    assert_equal(ours(**batch)[0], sweep.each_alone(stock))
    ours, _ = models("llama", device, rope_parameters=rope, max_position_embeddings=max(sweep.LENGTHS) - 1)
    with pytest.raises(serrate.UnsupportedError, match="sets the rotary frequencies of all"):
        ours(**batch)


def test_no_packing_argument_is_ignored(device):
    ours, stock = models("llama", device)
    batch = sweep.packed_batch(sweep.documents(device))
    assert_equal(ours(**batch, seq_idx=torch.zeros_like(batch["input_ids"]))[0], sweep.each_alone(stock))
    with pytest.raises(serrate.UnsupportedError, match="without cu_seq_lens_q"):
        ours(batch["input_ids"], cu_seq_lens_k=torch.tensor([0, 9, 19], device=device))


def test_a_model_that_leaves_serrate_keeps_nothing_of_it(device):
    ours, _ = models("llama", device)
    ours.set_attn_implementation("sdpa")
    assert b"serrate.torch" not in pickle.dumps(ours)


@pytest.mark.parametrize("version", ["4.57.1", "5.16.1", "5.28.0", "6.0.0"])
def test_an_untested_transformers_is_refused(version, monkeypatch):
    monkeypatch.setattr("transformers.__version__", version)
    with pytest.raises(serrate.UnsupportedError, match=f"transformers is {version}.* 5.17 to 5.27"):
        st.register_with_transformers()
