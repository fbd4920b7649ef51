"""Tokenizer as a user meets it: results, limits, threads and bad files."""

import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import serrate
import small_tokenizers as small

WORDS = ["the", "cat", "##s", "cafe", "中", "."]
THE, CAT, S, CAFE, MIDDLE, STOP = range(3, 9)
UNKNOWN, FIRST, END = range(3)


def bert_file(**changes):
    stages = {
        "normalizer": small.bert(),
        "pre_tokenizer": small.stage("BertPreTokenizer"),
        "post_processor": small.stage("BertProcessing", cls=["<s>", FIRST], sep=["</s>", END]),
    }
    return small.file_of(small.wordpiece(WORDS), **stages) | changes


def load(file):
    return serrate.Tokenizer.load(json.dumps(file).encode())


@pytest.fixture
def bert():
    return load(bert_file())


def test_gives_packed_ids(bert):
    ids, type_ids, offsets = bert.encode(["The CATS.", "", "Café中 dog"])
    assert ids.tolist() == [FIRST, THE, CAT, S, STOP, END, FIRST, END, FIRST, CAFE, MIDDLE, UNKNOWN, END]
    assert (type_ids.tolist(), offsets.tolist()) == ([0] * 13, [0, 6, 8, 13])
    assert (ids.dtype, type_ids.dtype, offsets.dtype) == (np.int32, np.int32, np.int64)
    assert [array.tolist() for array in bert.encode([])] == [[], [], [0]]
    assert bert.encode(iter(np.array(["cat"]))).ids.tolist() == [FIRST, CAT, END]


@pytest.mark.parametrize(("first", "second", "kept"), [(9, 1, (4, 1)), (9, 8, (3, 2)), (8, 8, (2, 3)), (0, 9, (0, 5))])
def test_a_pair_loses_from_its_longer_text(bert, first, second, kept):
    tokens = bert.encode(["the " * first], ["cat " * second], max_tokens=8)
    assert tokens.ids.tolist() == [FIRST, *[THE] * kept[0], END, *[CAT] * kept[1], END]
    assert tokens.type_ids.tolist() == [0] * (kept[0] + 2) + [1] * (kept[1] + 1)


def test_the_files_own_truncation_and_padding_are_ignored():
    tokenizer = load(bert_file(truncation={"max_length": 3}, padding={"strategy": {"Fixed": 9}}))
    assert tokenizer.encode(["the cat"]).ids.tolist() == [FIRST, THE, CAT, END]


@pytest.mark.parametrize("seed", range(30))
def test_a_text_has_the_same_ids_alone_in_a_batch_and_on_any_thread(seed):
    generator = random.Random(seed)
    file = small.random_file(generator)
    texts = [small.random_text(generator) for _ in range(50)]
    tokenizer = load(file)
    alone = np.concatenate([tokenizer.encode([text]).ids for text in texts])
    with ThreadPoolExecutor(3) as pool:
        for tokens in pool.map(load(file).encode, [texts * 20] * 3):
            assert np.array_equal(tokens.ids, np.tile(alone, 20))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["one text"], {}, "texts is a str; it must be a list"),
        ([["a", None]], {}, r"texts\[1\] is a NoneType"),
        ([["a"], ["b\ud800"]], {}, r"pairs\[0\] holds half of a surrogate pair, at 1"),
        ([["a", "b"], ["c"]], {}, "2 texts and 1 pairs"),
        ([["a"], []], {}, "1 texts and 0 pairs"),
        ([["a"]], {"max_tokens": 0}, "max_tokens is 0"),
        ([["a"], ["b"]], {"max_tokens": 3}, "more than the 3 special tokens of a pair"),
    ],
)
def test_bad_arguments_are_named(bert, arguments, options, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        bert.encode(*arguments, **options)


def test_a_text_over_the_limit_is_refused(bert):
    assert bert.encode(["cat " * 2**22], max_tokens=4).ids.tolist() == [FIRST, CAT, CAT, END]
    with pytest.raises(serrate.UnsupportedError, match=r"texts\[1\] has 16777217 bytes; .* at most 16 MiB"):
        bert.encode(["", "a" * (2**24 + 1)])


def test_the_first_text_at_fault_is_named():
    tokenizer = load(small.file_of(small.stage("Unigram", vocab=[["a", -1]], unk_id=None)))
    with pytest.raises(serrate.InvalidArgumentError, match=r"texts\[3000\] cannot be tokenized: it has 'b'"):
        tokenizer.encode(["aa"] * 3000 + ["ab", "c"] * 3000)
    assert tokenizer.encode(["aa"]).ids.tolist() == [0, 0]


def test_a_normalizer_cannot_blow_a_text_up():
    grow = small.stage("Replace", pattern={"String": "a"}, content="a" * 2**20)
    with pytest.raises(serrate.UnsupportedError, match="longer than 256 MiB"):
        load(bert_file(normalizer=small.stage("Sequence", normalizers=[grow, grow]))).encode(["a"])


def nested(depth):
    return small.stage("Sequence", normalizers=[nested(depth - 1)] if depth else [])


def bpe(**changes):
    return small.stage("BPE", vocab={"a": 0, "b": 1}, merges=[]) | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"normalizer": small.stage("Nmt")}, "normalizer.type is 'Nmt', which serrate does not have"),
        ({"normalizer": small.bert() | {"new": 1}}, "normalizer.new is a setting that serrate does not know"),
        ({"normalizer": nested(100)}, "normalizer has more than 64 stages"),
        ({"pre_tokenizer": small.stage("UnicodeScripts")}, "'UnicodeScripts'"),
        ({"pre_tokenizer": small.split(r"\\w|\w+")}, r"pre_tokenizer.pattern.Regex has '\\w'"),
        ({"pre_tokenizer": small.split("(")}, "is not a pattern that serrate reads: missing closing"),
        ({"pre_tokenizer": small.MARKERS[-1]}, "prepend_scheme is 'first'"),
        ({"model": bpe(dropout=0.1)}, "model.dropout makes the ids random"),
        ({"model": bpe(type="WordLevel")}, "'WordLevel'"),
        ({"added_tokens": [small.added("a" * 1025)]}, r"added_tokens\[0\] is a token of over 1024 bytes"),
        ({"version": "2.0"}, "version is '2.0'"),
    ],
)
def test_what_serrate_lacks_is_refused_by_name(changes, message):
    with pytest.raises(serrate.UnsupportedError, match=message):
        load(bert_file(**changes))


@pytest.mark.parametrize(
    "pattern",
    [
        *[r"\p{Han}", "[a[bc]]", "[a&&b]", r"[^\P{L}]", "[]a]", "a{1}?b", "a{1,2}+", "a{,2}", "a(?i)b", r"\pL"],
        *["(?i:ss)", "(?i:ß)", r"\xC3", r"\303", r"\Qa\E", r"\b", "(*ACCEPT)"],
    ],
)
def test_a_pattern_that_pcre2_would_misread_is_refused(pattern):
    with pytest.raises(serrate.UnsupportedError, match="which serrate does not take in a pattern"):
        load(bert_file(pre_tokenizer=small.split(pattern)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "has no model, so it is not a tokenizer.json"),
        ({"model": bpe(merges=["a b"])}, r"model.merges\[0\] needs the token 'ab'"),
        ({"model": bpe(merges=["a b a"])}, "must be two tokens"),
        ({"model": bpe(vocab={"a\n": -1})}, r"model.vocab.a\\n must be a whole number"),
        ({"model": small.stage("Unigram", vocab=[["a", 0]], unk_id=1)}, "unk_id lies beyond the vocabulary"),
        ({"normalizer": small.stage("BertNormalizer")}, "normalizer.clean_text is missing"),
        ({"normalizer": small.stage("Precompiled", precompiled_charsmap="AAEAAAAA")}, "is cut short"),
        ({"normalizer": small.stage("Precompiled", precompiled_charsmap="?")}, "must be in base 64"),
    ],
)
def test_damage_is_named(changes, message):
    with pytest.raises(serrate.FileError, match=message):
        load(bert_file(**changes))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not JSON in UTF-8"),
        (json.dumps(bert_file()).encode()[:200], "is not JSON in UTF-8: .* line 1"),
        (json.dumps(bert_file()).encode("utf-16"), "is not JSON in UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"[" * 10**5 + b"]" * 10**5, "must be an object"),
    ],
    ids=["empty", "cut", "utf-16", "lfs", "deep"],
)
def test_other_files_are_refused(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(serrate.FileError, match=message):
        serrate.Tokenizer.load(tmp_path / "file")


def test_a_huge_file_a_folder_and_no_file_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**26 + 1)
    with pytest.raises(serrate.UnsupportedError, match="at most 64 MiB"):
        serrate.Tokenizer.load(tmp_path / "huge")
    for path, message in (tmp_path, "is a folder"), (tmp_path / "none", "No such file"):
        with pytest.raises(serrate.FileError, match=message):
            serrate.Tokenizer.load(path)


def test_a_file_that_an_editor_saved_again_gives_the_same_ids(tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(bert_file(), indent=2, ensure_ascii=False), encoding="utf-8-sig", newline="\r\n")
    assert serrate.Tokenizer.load(path).encode(["中"]).ids.tolist() == [FIRST, MIDDLE, END]


def test_it_cannot_be_pickled(bert):
    with pytest.raises(TypeError, match="load it again"):
        pickle.dumps(bert)
