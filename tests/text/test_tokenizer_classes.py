"""Where tokenizer_config.json and tokenizer.json disagree, a folder gives the tokens that transformers gives."""

import json

import numpy as np
import pytest
import serrate
from stock_models import assert_close, each_alone, edit, save_model

pytestmark = pytest.mark.frameworks

TEXTS = ["a B", " a", "a b \n", " ", "a  b", "a</s>b", "a<new>b <newer>", "É", "a, (b) | c…"]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def word_pieces(t):
    names = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *"abBÉée", "##b"]
    tokenizer = t.Tokenizer(t.models.WordPiece({name: i for i, name in enumerate(names)}, unk_token="[UNK]"))
    tokenizer.normalizer = t.normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = t.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = t.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(names[:5])
    return tokenizer


def with_marks(t, tokenizer):
    tokenizer.post_processor = t.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def pairs(t, names, merges, **options):
    return t.Tokenizer(t.models.BPE({name: i for i, name in enumerate(SPECIAL + names)}, merges, **options))


def byte_pairs(t):
    tokenizer = pairs(t, [*"abĠ,()|", "Ġa", "Ġ(", "b)"], [("Ġ", "a"), ("Ġ", "("), ("b", ")")])
    tokenizer.pre_tokenizer = t.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return with_marks(t, tokenizer)


def blooms(t):
    tokenizer, steps = byte_pairs(t), t.pre_tokenizers
    words = steps.Split(t.Regex(" ?[^(\\s|[.,!?…。，、।۔،])]+"), "isolated")  # noqa: RUF001
    tokenizer.pre_tokenizer = steps.Sequence([words, steps.ByteLevel(add_prefix_space=False, use_regex=False)])
    return tokenizer


def unigrams(t):
    tokenizer = t.Tokenizer(t.models.Unigram([(name, -1.0) for name in [*SPECIAL, *"▁ab", "▁a", "▁b"]], 3))
    tokenizer.normalizer = t.normalizers.Replace(t.Regex(" {2,}"), " ")
    tokenizer.pre_tokenizer = t.pre_tokenizers.Metaspace()
    return with_marks(t, tokenizer)


def llamas(t):
    tokenizer = pairs(t, [*"▁ab", "▁a", "▁b"], [("▁", "a"), ("▁", "b")], fuse_unk=True, byte_fallback=True)
    tokenizer.normalizer = t.normalizers.Sequence([t.normalizers.Prepend("▁"), t.normalizers.Replace(" ", "▁")])
    return with_marks(t, tokenizer)


NEW_TOKENS = {"12": {"content": "<new>", "special": True}, "13": {"content": "<newer>", "special": False}}
CASES = {
    "lower case": (word_pieces, {"tokenizer_class": "BertTokenizer", "do_lower_case": True}),
    "by the model's type": (word_pieces, {"do_lower_case": True, "strip_accents": False}),
    "a class that changes nothing": (word_pieces, {"tokenizer_class": "TokenizersBackend", "do_lower_case": True}),
    "added tokens": (word_pieces, {"do_lower_case": False, "added_tokens_decoder": NEW_TOKENS}),
    "a space in front": (byte_pairs, {"tokenizer_class": "RobertaTokenizerFast", "add_prefix_space": True}),
    "a class within a class": (blooms, {"tokenizer_class": "TokenizersBackend"}),
    "a space at the end": (unigrams, {"tokenizer_class": "XLMRobertaTokenizer"}),
    "llama": (llamas, {"tokenizer_class": "LlamaTokenizer", "legacy": False}),
    "the first llama": (llamas, {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_class_has_the_last_word(tmp_path, case):
    import tokenizers
    import transformers

    make, settings = CASES[case]
    stock, _ = save_model(tmp_path, "bert")
    make(tokenizers).save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    wanted = each_alone(stock, transformers.AutoTokenizer.from_pretrained(tmp_path), TEXTS, "last_hidden_state")
    assert_close(serrate.TextModel.load(tmp_path, "cpu").embed_tokens(TEXTS).values, wanted)


def test_leftovers_and_the_oldest_name_of_the_stages_file(tmp_path):
    save_model(tmp_path, "bert")
    wanted = serrate.TextModel.load(tmp_path, "cpu", max_tokens=4).embed(["a b c d e"])
    edit(tmp_path / "config.json", matryoshka_dimensions=[8], xla_device=True, emb_size=48)
    stage = {"max_seq_length": 4, "model_args": {"add_pooling_layer": False}}
    (tmp_path / "sentence_roberta_config.json").write_text(json.dumps(stage))
    np.testing.assert_array_equal(serrate.TextModel.load(tmp_path, "cpu").embed(["a b c d e"]), wanted)
