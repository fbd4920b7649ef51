"""Damaged and unknown folders, and bad texts, each get an error that names the cause."""

import os
import shutil

import numpy as np
import pytest
import serrate
import tiny_folder as tiny
from serrate import FileError, InvalidArgumentError, UnsupportedError, _native, _structs, _texts

TEXTS = ["a cat", "", "café 42"]
WEIGHTS, DENSE_WEIGHTS, DENSE = "model.safetensors", "2_Dense/model.safetensors", "2_Dense/config.json"
QUERY = "encoder.layer.0.attention.self.query.weight"
JSON_FILES = [name for name in tiny.files(sharded=True) if name.endswith(".json")]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90868376\n"
MOST = 2**31 - 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def refusal(path, files=None, error=serrate.Error):
    with pytest.raises(error) as caught:
        serrate.TextModel.load(tiny.write(path, files or {}), "cpu")
    assert len(str(caught.value)) < 1000
    return str(caught.value)


def vectors(path, files=None):
    return serrate.TextModel.load(tiny.write(path, files or {}), "cpu").embed(TEXTS)


def changed(name, **settings):
    files = tiny.files()
    return files | {name: files.get(name, {}) | settings}


def with_query(**entry):
    """With another entry in the weights' header."""
    files = tiny.files()
    header, data = tiny.header_and_data(files[WEIGHTS])
    header[QUERY] |= entry
    return files | {WEIGHTS: tiny.safetensors(header, data)}


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    return vectors(tmp_path_factory.mktemp("whole"), tiny.files())


def test_the_undamaged_folders_load(path, wanted):
    assert wanted.shape == (3, tiny.DIMENSIONS)
    np.testing.assert_allclose(np.linalg.norm(wanted, axis=1), 1, atol=1e-6)
    np.testing.assert_array_equal(vectors(path, tiny.files(sharded=True)), wanted)


@pytest.mark.parametrize("name", JSON_FILES)
def test_damaged_json(path, name):
    files = tiny.files(sharded=True)
    whole = tiny.encoded(name, files[name])
    tiny.write(path, files)
    for content in (b"", whole[:-1], whole + b"}", whole.decode().encode("utf-16"), b'{"a": "\xe9"}', b"[1e999]"):
        assert f"{name} is not JSON in UTF-8" in refusal(path, {name: content}, FileError)
    assert f"{name} must be " in refusal(path, {name: 7}, FileError)
    assert f"{name} is a Git LFS pointer" in refusal(path, {name: POINTER}, FileError)
    os.truncate(path / name, 1 << 30)
    assert f"{name} has 1073741824 bytes; a JSON file may have at most 64 MiB" in refusal(path, None, UnsupportedError)


@pytest.mark.parametrize("name", ["config.json", "modules.json", "sentence_bert_config.json", WEIGHTS])
@pytest.mark.parametrize(("start", "end"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_deeply_nested_json(path, name, start, end):
    tiny.write(path)
    for text in (start * 100_000, start * 100_000 + b"1" + end * 100_000):
        assert name in refusal(path, {name: tiny.safetensors(text, b"") if name == WEIGHTS else text})


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "1_Pooling/config.json", DENSE, tiny.SHARDS[1]])
def test_what_is_no_file(path, name):
    place = tiny.write(path, tiny.files(sharded=True)) / name
    place.unlink()
    assert f"{name}: No such file" in refusal(path, None, FileError)
    os.mkfifo(place)
    assert f"{name} is not a regular file" in refusal(path, None, FileError)
    place.unlink()
    place.mkdir()
    assert f"{name} is a folder" in refusal(path, None, FileError)


@pytest.mark.parametrize("name", ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"])
def test_a_broken_link_is_not_taken_for_an_absent_file(path, name):
    (tiny.write(path) / name).unlink()
    (path / name).symlink_to("never-downloaded")
    assert f"{name}: No such file" in refusal(path, None, FileError)


def test_what_is_no_folder(path):
    assert "model is not a folder" in refusal(path, None, FileError)
    assert "model.safetensors is not a folder" in refusal(tiny.write(path) / WEIGHTS, None, FileError)


@pytest.mark.parametrize("name", [WEIGHTS, DENSE_WEIGHTS])
def test_damaged_safetensors(path, name):
    whole = (tiny.write(path) / name).read_bytes()
    for content in (b"", whole[:5], whole[:8], whole[:50], whole[:-1], b"\xff" * 8 + whole[8:], bytes(len(whole))):
        message = refusal(path, {name: content}, FileError)
        assert name in message
        assert "cut short" in message
    assert f"{name} is not JSON" in refusal(path, {name: whole.replace(b"{", b"(", 1)}, FileError)
    assert f"{name} is a Git LFS pointer" in refusal(path, {name: POINTER}, FileError)
    (path / name).write_bytes((1 << 29).to_bytes(8, "little"))
    os.truncate(path / name, 1 << 30)
    assert "header of 536870912 bytes; the limit is 16 MiB" in refusal(path, None, UnsupportedError)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"dtype": "I8"}, "is I8; it must be F32, F16 or BF16"),
        ({"dtype": "F16"}, "1024 bytes, which do not fit its type and shape"),
        ({"dtype": 4}, "dtype must be text"),
        ({"shape": [8, 32]}, "has the shape [8, 32]; the configuration needs [16, 16]"),
        ({"shape": []}, "has the shape []"),
        ({"shape": [1] * 10_000}, "the configuration needs [16, 16]"),
        ({"shape": [-16, -16]}, "shape[0] must be a whole number"),
        ({"shape": [2**40, 16]}, "shape[0] must be a whole number"),
        ({"data_offsets": [0, 4]}, "4 bytes, which do not fit"),
        ({"data_offsets": [1024, 0]}, "data_offsets is 1024 to 0"),
        ({"data_offsets": [2**64 - 1025, 2**64 - 1]}, "bytes of data"),
        ({"data_offsets": [0, 8192]}, "overlaps"),
        ({"data_offsets": [0]}, "data_offsets[1] is missing"),
    ],
)
def test_a_wrong_weight(path, entry, cause):
    assert cause in refusal(path, with_query(**entry))


@pytest.mark.parametrize(("name", "weight"), [(WEIGHTS, QUERY), (DENSE_WEIGHTS, "linear.bias")])
def test_a_missing_weight(path, name, weight):
    files = tiny.files()
    del files[name][weight]
    assert f"lacks the weight '{weight}'" in refusal(path, files, FileError)


def test_a_weight_in_two_shards(path):
    files = tiny.files(sharded=True)
    files[tiny.SHARDS[0]] |= files[tiny.SHARDS[1]]
    assert "is in another shard too" in refusal(path, files, FileError)


def test_a_shard_is_read_once_however_it_is_spelt(path, wanted):
    files = tiny.files(sharded=True)
    places = files[tiny.INDEX]["weight_map"]
    places |= {name: "./" * number + shard for number, (name, shard) in enumerate(places.items())}
    np.testing.assert_array_equal(vectors(path, files), wanted)


def test_too_many_shards_or_stages(path):
    files = tiny.files(sharded=True)
    index = {"weight_map": {str(number): str(number) for number in range(513)}}
    assert "over 512 shards" in refusal(path, files | {tiny.INDEX: index}, UnsupportedError)
    assert "over 16 stages" in refusal(path, files | {"modules.json": files["modules.json"] * 5}, UnsupportedError)


@pytest.mark.parametrize("name", [WEIGHTS, DENSE_WEIGHTS])
def test_a_pickle_is_never_read(path, name):
    files = tiny.files()
    files[name.replace(WEIGHTS, "pytorch_model.bin")] = tiny.encoded(name, files.pop(name))
    assert "pytorch_model.bin is a pickle" in refusal(path, files, FileError)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("config.json", {"vocab_size": MOST}, f"needs [{MOST}, 16]"),
        ("config.json", {"hidden_size": MOST}, "channels; the limit is 256"),
        ("config.json", {"hidden_size": MOST, "num_attention_heads": MOST}, f"needs [42, {MOST}]"),
        ("config.json", {"hidden_size": 2**63}, "hidden_size must be a whole number"),
        ("config.json", {"hidden_size": -16}, "hidden_size must be a whole number"),
        ("config.json", {"hidden_size": "16"}, "hidden_size must be a whole number"),
        ("config.json", {"hidden_size": None}, "hidden_size is missing"),
        ("config.json", {"intermediate_size": MOST}, f"needs [{MOST}, 16]"),
        ("config.json", {"max_position_embeddings": MOST}, f"needs [{MOST}, 16]"),
        ("config.json", {"num_hidden_layers": MOST}, "num_hidden_layers may be at most 1024"),
        ("config.json", {"num_hidden_layers": 1024}, "lacks the weight 'encoder.layer.1."),
        ("config.json", {"num_attention_heads": 0}, "num_attention_heads must be above 0"),
        ("config.json", {"num_attention_heads": MOST}, f"needs [{MOST}, 16]"),
        ("config.json", {"layer_norm_eps": -1}, "layer_norm_eps must be above 0"),
        ("config.json", {"model_type": "roberta", "pad_token_id": MOST}, "leaves room for no token"),
        ("config.json", {"architectures": ["ForSequenceClassification"], "num_labels": MOST}, "lacks the weight"),
        (DENSE, {"out_features": MOST}, f"needs [{MOST}, 16]"),
        (DENSE, {"in_features": 3}, "in_features is 3; the stage before gives 16"),
    ],
)
def test_an_absurd_size(path, name, settings, cause):
    assert cause in refusal(path, changed(name, **settings))


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("config.json", "model_type", "mamba", "is 'mamba', a family that runs only from an ONNX file"),
        ("config.json", "hidden_act", "mish", "is 'mish', which serrate does not have"),
        (
            "config.json",
            "position_embedding_type",
            "relative_key",
            'is "relative_key", a setting that serrate does not',
        ),
        ("config.json", "quantization_config", {"bits": 4}, "is {...}, a setting that serrate does not know"),
        ("config.json", "auto_map", {"AutoModel": "own.Model"}, "is {...}, a setting that serrate does not know"),
        ("1_Pooling/config.json", "pooling_mode", "median", "is 'median'"),
        ("1_Pooling/config.json", "temperature", 2, "is a setting that serrate does not know"),
        (DENSE, "activation_function", "own.Tanh", "is 'own.Tanh'"),
        ("sentence_bert_config.json", "transformer_task", "fill-mask", "is 'fill-mask'"),
        ("config_sentence_transformers.json", "model_type", "SparseEncoder", "is 'SparseEncoder'"),
        ("tokenizer_config.json", "truncation_side", "left", "is 'left'"),
    ],
)
def test_an_unknown_setting(path, name, key, value, cause):
    assert f"{name}: {key} {cause}" in refusal(path, changed(name, **{key: value}), UnsupportedError)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("sentence_transformers.models.LSTM", "is 'sentence_transformers.models.LSTM'"),
        ("own.Dense", "is 'own.Dense'"),
        ("sentence_transformers.models.Pooling", "is out of place"),
    ],
)
def test_an_unknown_stage(path, kind, cause):
    files = tiny.files()
    files["modules.json"][2]["type"] = kind
    assert f"modules.json: [2].type {cause}" in refusal(path, files, UnsupportedError)


@pytest.mark.parametrize("spelling", ["../other/{}", "{other}/{}", "1_Pooling/../../other/{}", "../absent", "link/{}"])
@pytest.mark.parametrize("part", ["shard", "stage"])
def test_a_path_outside_the_folder(path, tmp_path, spelling, part):
    files = tiny.files(sharded=True)
    other = tiny.write(tmp_path / "other", files)
    (tiny.write(path, files) / "link").symlink_to(other)
    if part == "shard":
        files[tiny.INDEX]["weight_map"][QUERY] = spelling.format(tiny.SHARDS[0], other=other)
    else:
        files["modules.json"][2]["path"] = spelling.format("2_Dense", other=other)
    assert "leaves the model's folder" in refusal(path, files)


@pytest.mark.parametrize("name", [tiny.SHARDS[0], "2_Dense"])
def test_a_shard_or_stage_that_is_a_link_to_outside(path, tmp_path, name):
    shutil.move(tiny.write(path, tiny.files(sharded=True)) / name, tmp_path)
    (path / name).symlink_to(tmp_path / name)
    assert f"'{name}' leaves the model's folder through a link" in refusal(path)


def test_the_links_of_hugging_faces_cache_are_followed(tmp_path, wanted):
    snapshot = tmp_path / "snapshots/abc"
    for number, (name, content) in enumerate(tiny.files(sharded=True).items()):
        blob = tiny.write(tmp_path / "blobs", {str(number): tiny.encoded(name, content)}) / str(number)
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).symlink_to(os.path.relpath(blob, (snapshot / name).parent))
    np.testing.assert_array_equal(vectors(snapshot), wanted)


def test_a_damaged_vocabulary_file(path):
    files = tiny.files()
    del files["tokenizer.json"]
    assert "vocab.txt is not UTF-8" in refusal(path, files | {"vocab.txt": b"caf\xe9\n"}, FileError)
    assert "vocab.txt lacks the token '[PAD]'" in refusal(path, {"vocab.txt": b"a\nb\n"}, FileError)
    assert "vocab.txt is a Git LFS pointer" in refusal(path, {"vocab.txt": POINTER}, FileError)
    os.truncate(path / "vocab.txt", 1 << 30)
    assert "the limit is 16 MiB" in refusal(path, None, UnsupportedError)


def test_a_token_that_the_network_lacks(path, backend):
    files = tiny.files()
    files["tokenizer.json"]["model"]["vocab"]["!"] = 5000
    with pytest.raises(serrate.Error, match="5000"):
        serrate.TextModel.load(tiny.write(path, files), backend.device).embed(["a cat!"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    files = changed("config.json", architectures=["BertForSequenceClassification"])
    files[WEIGHTS] |= tiny.random_weights({"pooler.dense": (16, 16), "classifier": (2, 16)})
    return serrate.TextModel.load(tiny.write(tmp_path_factory.mktemp("classifier"), files), "cpu")


@pytest.mark.parametrize(("entry", "width"), [("embed", tiny.DIMENSIONS), ("score", 2), ("embed_tokens", None)])
@pytest.mark.parametrize("bad", [b"\xff", b"\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_invalid_utf8_through_the_c_entries(model, entry, width, bad):
    """Python's own methods cannot pass any."""
    texts, offsets = b"good" + bad, np.int64([0, 2, 4 + len(bad)])
    args = _structs.serrate_text_model_args()
    args.texts, args.text_offsets = _texts.vector(texts), _texts.vector(offsets, _native.SERRATE_DTYPE_INT64)
    args.first_index = 1000
    if width:
        out = np.empty((2, width), np.float32)
        args.out = out.ctypes.data, _native.SERRATE_DTYPE_FLOAT32, _texts.CPU, out.shape, (width, 1)
    call = getattr(_native, f"serrate_text_model_{entry}")
    with pytest.raises(InvalidArgumentError, match=r"texts\[1001\] .* not UTF-8 from byte 2 on"):
        call(model._handle, args, 0)
    args.prompt = _texts.vector(bad)
    with pytest.raises(InvalidArgumentError, match="prompt is not UTF-8"):
        call(model._handle, args, 0)


def test_a_text_of_100_megabytes(model, wanted):
    huge = "word " * 20_000_000
    for call in (model.embed, model.embed_tokens, model.score):
        with pytest.raises(UnsupportedError, match=r"texts\[1\] has 100000000 bytes; a text may have at most 16 MiB"):
            call(["short", huge])
    np.testing.assert_array_equal(model.embed(TEXTS), wanted)
