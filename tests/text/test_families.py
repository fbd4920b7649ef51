"""Each family's folder gives what transformers computes."""

import functools
import json

import numpy as np
import pytest
import serrate
from stock_models import FAMILIES, PAIRS, TEXTS, assert_close, cosines, each_alone, edit, save_model

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(family, head=""):
        folder = tmp_path_factory.mktemp("model")
        return folder, *save_model(folder, family, head)

    return save


def padded_batch(tokenizer, side, items=TEXTS):
    return dict(tokenizer(items, padding=True, padding_side=side, return_tensors="pt"))


def feed(model, batch):
    return {name: batch.get(name, batch["input_ids"] * 0).numpy() for name in model.inputs}


@pytest.mark.parametrize("family", FAMILIES)
def test_token_states(backend, saved, family):
    folder, stock, tokenizer = saved(family)
    wanted = each_alone(stock, tokenizer, TEXTS, "last_hidden_state")
    assert_close(serrate.TextModel.load(folder, backend.device, dtype="float32").embed_tokens(TEXTS).values, wanted)
    for dtype, least in (("float16", 0.9999), ("bfloat16", 0.99)):
        found = serrate.TextModel.load(folder, backend.device, dtype=dtype).embed_tokens(TEXTS).values
        assert cosines(found, wanted).min() > least


@pytest.mark.parametrize("family", FAMILIES)
def test_sequence_heads(backend, saved, family):
    folder, stock, tokenizer = saved(family, "ForSequenceClassification")
    model = serrate.TextModel.load(folder, backend.device, dtype="float32")
    assert model.labels == ("LABEL_0", "LABEL_1", "LABEL_2")
    for items in (TEXTS, PAIRS):
        assert_close(model.score(items), each_alone(stock, tokenizer, items, "logits"))
    network, batch = serrate.Model.load(folder, backend.device), padded_batch(tokenizer, "right", PAIRS)
    assert_close(network.run(feed(network, batch))["logits"], stock(**batch).logits.detach().numpy())


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "roberta", "qwen3", "bloom"])
def test_token_heads(backend, saved, family):
    folder, stock, tokenizer = saved(family, "ForTokenClassification")
    network, tokens = (
        serrate.Model.load(folder, backend.device),
        serrate.Tokenizer.load(folder / "tokenizer.json").encode(TEXTS),
    )
    inputs = {"input_ids": tokens.ids} | (
        {"token_type_ids": tokens.type_ids} if "token_type_ids" in network.inputs else {}
    )
    assert_close(network.run_packed(inputs, tokens.offsets)["logits"], each_alone(stock, tokenizer, TEXTS, "logits"))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("family", FAMILIES)
def test_padded_runs(backend, saved, family, side):
    folder, stock, tokenizer = saved(family)
    batch = padded_batch(tokenizer, side)
    wanted, real = stock(**batch).last_hidden_state.detach().numpy(), batch["attention_mask"].numpy() != 0
    # A padded position may see no key at all, through a window or from the left of a causal model.
    compared = real | (family.startswith(("bert", "distilbert", "mpnet", "nomic", "roberta")))
    default, zeroing = (serrate.Model.load(folder, backend.device, zero_padding=zero) for zero in (False, True))
    assert_close(default.run(feed(default, batch))["last_hidden_state"][compared], wanted[compared])
    assert_close(zeroing.run(feed(zeroing, batch))["last_hidden_state"], wanted * real[..., None])
    assert zeroing.operator_counts()["attention"] == 3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["bert", "gemma3_text"])
def test_sharded_16_bit_weights(backend, tmp_path, family, dtype):
    stock, tokenizer = save_model(tmp_path, family, dtype=dtype, max_shard_size="20KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    found = serrate.TextModel.load(tmp_path, backend.device, dtype="float32").embed_tokens(TEXTS).values
    assert_close(found, each_alone(stock, tokenizer, TEXTS, "last_hidden_state"))


def test_the_older_spelling_of_rotary_settings(tmp_path):
    stock, tokenizer = save_model(tmp_path, "gemma3_text")
    settings = json.loads((tmp_path / "config.json").read_text())
    del settings["rope_parameters"], settings["layer_types"]
    settings |= {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "rope_scaling": {"type": "linear", "factor": 8}}
    (tmp_path / "config.json").write_text(json.dumps(settings | {"sliding_window_pattern": 2}))
    found = serrate.TextModel.load(tmp_path, "cpu").embed_tokens(TEXTS).values
    assert_close(found, each_alone(stock, tokenizer, TEXTS, "last_hidden_state"))


@pytest.mark.parametrize(
    ("family", "setting"),
    [
        ("bert", {"position_embedding_type": "relative_key"}),
        ("bert", {"is_decoder": True}),
        ("bert", {"hidden_act": "mish"}),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}),
        ("gemma3_text", {"attn_logit_softcapping": 50.0}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}),
        ("llama", {"partial_rotary_factor": 0.5}),
        ("llama", {"quantization_config": {"bits": 4}}),
        ("nomic_bert", {"prenorm": True}),
    ],
)
def test_settings_that_would_change_the_result_are_refused_by_name(tmp_path, family, setting):
    save_model(tmp_path, family)
    edit(tmp_path / "config.json", **setting)
    with pytest.raises(serrate.UnsupportedError, match=next(iter(setting))):
        serrate.TextModel.load(tmp_path)


@pytest.mark.parametrize(("head", "output"), [("", "last_hidden_state"), ("ForSequenceClassification", "logits")])
def test_another_family_runs_from_its_onnx_file(backend, tmp_path, head, output):
    import torch

    stock, tokenizer = save_model(tmp_path, "electra", head, {**FAMILIES["bert"], "embedding_size": 16})
    with pytest.raises(serrate.UnsupportedError, match="'electra', a family that runs only from an ONNX file"):
        serrate.TextModel.load(tmp_path)

    class Exported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = stock

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask)[output]

    batch, names = padded_batch(tokenizer, "right"), ["input_ids", "attention_mask"]
    (tmp_path / "onnx").mkdir()
    axes = {name: {0: "batch", 1: "length"} for name in names}
    inputs = tuple(batch[name] for name in names)
    torch.onnx.export(
        Exported().eval(),
        inputs,
        tmp_path / "onnx/model.onnx",
        input_names=names,
        output_names=[output],
        dynamic_axes=axes,
        dynamo=False,
    )
    model = serrate.TextModel.load(tmp_path, backend.device, dtype="float32", batch_tokens=150)
    wanted = each_alone(stock, tokenizer, TEXTS, output)
    if head:
        assert_close(model.score(TEXTS), wanted)
    else:
        values, offsets = model.embed_tokens(TEXTS)
        assert_close(values, wanted)
        assert_close(model.embed(TEXTS), np.stack([each.mean(0) for each in np.split(wanted, offsets[1:-1])]))
