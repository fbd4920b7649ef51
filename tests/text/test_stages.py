"""A folder's stages, prompts and limits mean what they do in sentence-transformers."""

import json

import numpy as np
import pytest
import serrate
from stock_models import TEXTS, assert_close, edit, save_model

pytestmark = pytest.mark.frameworks

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTS = {"query": "find: ", "none": ""}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    save_model(folder, "bert")
    return str(folder)


@pytest.fixture(scope="module")
def modules():
    return pytest.importorskip("sentence_transformers.sentence_transformer.modules")


def reread(folder, **options):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", **options)


def save(folder, stages, **options):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(modules=stages, device="cpu", **options).save(str(folder), create_model_card=False)
    return reread(folder)


def load(folder, backend=None):
    return serrate.TextModel.load(folder, backend.device if backend else "cpu", dtype="float32")


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("mode", [*MODES, MODES[::-1]], ids=str)
def test_pooling(backend, tmp_path, network, modules, mode, include_prompt):
    stages = [modules.Transformer(network), modules.Pooling(48, mode, include_prompt)]
    stock = save(tmp_path, stages, prompts=PROMPTS, default_prompt_name="query")
    model = load(tmp_path, backend)
    for options in ({}, {"prompt_name": "none"}, {"prompt": "a b c "}, {"prompt": ""}):
        assert_close(model.embed(TEXTS, **options), stock.encode(TEXTS, **options))


def test_dense_and_normalize(backend, tmp_path, network, modules):
    import torch

    stages = [
        modules.Transformer(network),
        modules.Pooling(48, ["mean", "cls"]),
        modules.Dense(96, 40),
        modules.Normalize(),
        modules.Dense(40, 24, bias=False, activation_function=torch.nn.Identity()),
        modules.Dense(24, 20, activation_function=torch.nn.GELU()),
        modules.Normalize(),
    ]
    wanted = save(tmp_path, stages).encode(TEXTS)
    model = load(tmp_path, backend)
    assert model.dimensions == 20
    assert_close(model.embed(TEXTS), wanted)
    assert_close(model.embed(TEXTS, dimensions=7), wanted[:, :7] / np.linalg.norm(wanted[:, :7], axis=1, keepdims=True))
    edit(tmp_path / "config_sentence_transformers.json", truncate_dim=9)
    assert_close(load(tmp_path, backend).embed(TEXTS), reread(tmp_path).encode(TEXTS))
    assert load(tmp_path).dimensions == 9


def test_the_older_layout(tmp_path, network, modules):
    save(tmp_path, [modules.Transformer(network), modules.Pooling(48)])
    stages = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(stages)
    ]
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    for name, contents in {
        "modules.json": listed,
        "sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True},
        "1_Pooling/config.json": {"word_embedding_dimension": 48, **flags},
    }.items():
        (tmp_path / name).write_text(json.dumps(contents))
    model = load(tmp_path)
    assert (model.max_tokens, model.dimensions) == (20, 96)
    assert_close(model.embed(TEXTS), reread(tmp_path).encode(TEXTS))


@pytest.mark.parametrize(("family", "head"), [("roberta", ""), ("qwen3", "ForCausalLM"), ("bert", "ForMaskedLM")])
def test_a_folder_with_no_stages(tmp_path, family, head):
    save_model(tmp_path, family, head)
    edit(tmp_path / "tokenizer_config.json", model_max_length=30)
    assert_close(load(tmp_path).embed(TEXTS), reread(tmp_path).encode(TEXTS))


def test_the_position_table_bounds_the_length(tmp_path):
    save_model(tmp_path, "roberta")
    model = load(tmp_path)
    assert model.max_tokens == 510
    assert model.embed_tokens(["a " * 600]).offsets.tolist() == [0, 510]
    with pytest.raises(serrate.InvalidArgumentError, match="max_tokens is 511; this model takes at most 510"):
        serrate.TextModel.load(tmp_path, max_tokens=511)
