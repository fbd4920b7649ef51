"""The ids are those of the tokenizers package. SERRATE_TEST_CASES=all takes every plane, and more draws."""

import itertools
import os
import random

import numpy as np
import pytest
import serrate
import small_tokenizers as small

pytestmark = pytest.mark.frameworks
IS_LONG = os.environ.get("SERRATE_TEST_CASES") == "all"

PUBLIC = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "google-t5/t5-small",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
SENTENCES = [
    "",
    " ",
    "The quick brown fox doesn't jump; it's 12,345.67 km away...  ",
    "Tiếng Việt có dấu chồng: ế, ộ. Māori whānau, ǖ and ṝ.",
    "がぎぐ パピプ ｶﾞｷﾞ か\u3099 今日は良い天気です。",
    "两个毫不相干的句子，不该得到相同的向量。𠀀𪜀𫠠",  # noqa: RUF001
    "한국어 문장과 \u1112\u1161\u11ab 자모.",
    "Съешь ещё этих мягких булок. ΟΔΥΣΣΕΥΣ İstanbul STRAßE",
    "مَرْحَبًا بالعالم، שָׁלוֹם עולם می\u200cخواهم",  # noqa: RUF001
    "नमस्ते दुनिया क़ि क्षत्रिय সোনার বাংলা தமிழ் สวัสดีครับ น้ำ",
    "👩\u200d👩\u200d👧 🇯🇵 1\ufe0f\u20e3 𝔘𝔫𝔦 ﬁ ½ ™",  # noqa: RUF001
    "Paris is the  <mask> of [MASK] France </s><s> [SEP]x<extra_id_0>",
    "def f(x):\r\n\t\treturn x   \n\n\n" + " " * 30 + "|||EMAIL_ADDRESS|||",
    "a\0b\x1cc\u0085d\u180ee\ufeff\ufffd" + "x" * 100 + " " + "y" * 101,
    *(letter * count for letter in ".-=0a!" for count in (7, 19, 23, 37, 70)),
]


def both(path):
    reference = pytest.importorskip("tokenizers").Tokenizer.from_file(str(path))
    reference.no_padding()
    return serrate.Tokenizer.load(path), reference


def assert_same(tokenizers, texts, pairs=None, max_tokens=None):
    ours, reference = tokenizers
    reference.enable_truncation(max_tokens) if max_tokens else reference.no_truncation()
    inputs = list(zip(texts, pairs, strict=True)) if pairs else texts
    ids, type_ids, offsets = ours.encode(texts, pairs, max_tokens=max_tokens)
    spans = itertools.pairwise(offsets)
    for given, wanted, (begin, end) in zip(inputs, reference.encode_batch(inputs), spans, strict=True):
        assert ids[begin:end].tolist() == wanted.ids, ascii(given)
        assert type_ids[begin:end].tolist() == wanted.type_ids, ascii(given)


def code_point_texts(frame):
    points = np.arange(0x110000)
    points = points[(points < 0xD800) | (points > 0xDFFF)]
    if not IS_LONG:
        points = points[(points < 0x33500) | (points >> 9 == 0xE0000 >> 9) | (points % 997 == 0)]
    return [
        "".join(frame.replace("#", chr(point)) for point in run) for run in np.array_split(points, len(points) // 32)
    ]


@pytest.fixture(scope="module", params=PUBLIC)
def public(request):
    return both(pytest.importorskip("huggingface_hub").hf_hub_download(request.param, "tokenizer.json"))


def test_public_files_in_many_scripts(public):
    generator = random.Random(0)
    words = [word for sentence in SENTENCES for word in sentence.split(" ")] + small.PARTS
    mixed = [generator.choice(["", " "]).join(generator.choices(words, k=generator.randint(1, 12))) for _ in range(500)]
    assert_same(public, SENTENCES + mixed)
    for max_tokens in (None, 16, 17):
        assert_same(public, mixed, max_tokens=max_tokens)
        assert_same(public, mixed, mixed[::-1], max_tokens)


def test_public_files_on_every_code_point(public):
    assert_same(public, code_point_texts("a#b # "))


@pytest.mark.parametrize(
    "stages",
    [{"normalizer": small.bert()}, {"normalizer": small.character_map("a", "b")}]
    + [{"normalizer": small.stage(kind)} for kind in ("NFC", "NFKC", "NFKD", "Lowercase", "StripAccents")]
    + [{"pre_tokenizer": small.stage(kind)} for kind in ("BertPreTokenizer", "Whitespace")]
    + [{"pre_tokenizer": small.split(pattern)} for pattern in small.WORD_PATTERNS[::2]]
    + [{"pre_tokenizer": small.stage("Digits", individual_digits=True)}],
    ids=lambda stages: next(iter(stages.values()))["type"],
)
def test_stages_on_every_code_point(stages, tmp_path):
    file = small.file_of(small.transparent_model(), **stages)
    assert_same(both(small.write(file, tmp_path)), code_point_texts("a#\u0323." if "normalizer" in stages else "a#."))


@pytest.mark.parametrize(
    "pattern",
    [
        r"\p{Lu}+|\p{Ll}|[\p{Lt}\p{Lm}]\.|a\p{Lo}|\p{M}\.",
        r"a[\p{P}\d]|\p{S}\.|\p{Z}",
        r"a\P{N}|\D\.",
        r"a[^\S\n]|\S\.",
        r"[\x{1F300}-\x{1FAFF}\u200b-\u200f\x{20000}-\x{323AF}一-龥]",
        r"(?i:[sk]|i|ll)|^a{1,2}?|\.$",
    ],
)
def test_patterns_on_every_code_point(pattern, tmp_path):
    file = small.file_of(small.transparent_model(), pre_tokenizer=small.split(pattern))
    assert_same(both(small.write(file, tmp_path)), code_point_texts("a#."))


@pytest.mark.parametrize(
    "splitter",
    [
        small.byte_level(),
        small.stage("Sequence", pretokenizers=[small.byte_level(), small.stage("WhitespaceSplit")]),
        small.stage("Digits", individual_digits=False),
        *map(small.split, small.WORD_PATTERNS),
    ],
)
def test_words_and_added_tokens_at_every_place_in_a_vector(splitter, tmp_path):
    generator = random.Random(0)
    parts = [*small.PARTS, *" \n'" * 4, *"stmdrevlSE", "'re", "'ve", "'ll", "'T", "'\u017f", "\x85", "\v", "@", "{"]
    counts = [1] * 30 + [2, 3, 15, 16, 21, 56, 61, 64, 130]
    texts = [
        "".join(generator.choice(parts) * generator.choice(counts) for _ in range(generator.randint(1, 60)))
        for _ in range(10000 if IS_LONG else 600)
    ]
    tokens = [small.added("<m>"), small.added("</s>"), small.added("_", normalized=True)]
    tokenizers = both(
        small.write(small.file_of(small.transparent_model(), pre_tokenizer=splitter, added_tokens=tokens), tmp_path)
    )
    assert_same(tokenizers, texts)
    assert_same(tokenizers, texts, max_tokens=400)


def test_nfc_of_each_character_alone(tmp_path):
    """Among others, one character that may change would hide a wrong guess that the text stays as it is."""
    characters = [chr(point) for point in range(0x10000) if not 0xD800 <= point <= 0xDFFF]
    ours, reference = both(
        small.write(small.file_of(small.transparent_model(), normalizer=small.stage("NFC")), tmp_path)
    )
    texts = [f"a{character}{character} and sixteen more" for character in characters]
    wanted = "".join(reference.normalizer.normalize_str(text) + "\x7f\x7f" for text in texts)
    assert ours.encode(texts).ids.tolist() == list(wanted.encode())


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_words_of_every_length_overflow_the_cache(ignore_merges, tmp_path):
    generator = random.Random(0)
    tokens, merges = [*"abĠ"], []
    for _ in range(300):
        merges.append([generator.choice(tokens[:40]), generator.choice(tokens[:40])])
        tokens.append("".join(merges[-1]))
    model = small.byte_model(tokens, merges) | {"ignore_merges": ignore_merges}
    words = ["".join(generator.choices("ab", k=1 + index % 300)) for index in range(4500)]
    texts = [" ".join(generator.choices(words, k=10)) for _ in range(900)]
    file = small.file_of(model, pre_tokenizer=small.byte_level())
    with serrate.options(threads=1):
        assert_same(both(small.write(file, tmp_path)), [token.replace("Ġ", " ") for token in tokens] + texts)


def test_a_group_that_repeats_often(tmp_path):
    file = small.file_of(small.transparent_model(), pre_tokenizer=small.split(r"\p{L}+(?:-\p{L}+)*"))
    assert_same(both(small.write(file, tmp_path)), ["a-" * 5000 + " b"])


def test_added_whitespace_that_was_stripped_already(tmp_path):
    tokens = [small.added("\n", lstrip=True, rstrip=True), small.added("<m>", rstrip=True), small.added("\t")]
    file = small.file_of(small.transparent_model(), added_tokens=tokens)
    assert_same(both(small.write(file, tmp_path)), ["a\n\na", "<m>\n", "a \n b", "<m>\t\tb", "<m> \t b"])


@pytest.mark.parametrize("seed", range(5000 if IS_LONG else 300))
def test_random_files(seed, tmp_path):
    generator = random.Random(seed)
    tokenizers = both(small.write(small.random_file(generator), tmp_path))
    texts = [small.random_text(generator) for _ in range(60)]
    assert_same(tokenizers, texts)
    assert_same(tokenizers, texts, max_tokens=generator.randint(4, 12))
    assert_same(tokenizers, texts, texts[::-1], generator.choice([None, 6, 11, 20]))
