"""Small tokenizer.json files with every stage that serrate has, and texts that are hard for them."""

import base64
import json
import struct

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = ["a", "b", "c", "é", "Ġ", "▁", "中", "1", ".", " ", "A"]
PARTS = [
    *LETTERS,
    *["  ", "\n", "\r\n", "\t", "\u00a0", "\u3000", "\u180e", "\0", "\ufffd", "\u200d", "-", "_", "'s", "'LL", "12345"],
    *[
        "e\u0301",
        "\u0323\u0301",
        "İ",
        "Σ",
        "\u017f",
        "ﬁ",
        "½",
        "が",
        "ｶﾞ",
        "한",
        "\u1112\u1161\u11ab",
        "\u11a7",
        "😀",
        "\U0001e4d0",
    ],
    *["<s>", "</s>", "<m>", "[X]", "<unk>", "ab", "abc", "bca", "aaaa"],
]
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The first two have a splitter of their own, and PCRE2 runs the third.
WORD_PATTERNS = [QWEN_WORDS, QWEN_WORDS.replace("{1,3}", ""), QWEN_WORDS.replace("{1,3}", "{1,2}")]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def stage(kind, **settings):
    return {"type": kind, **settings}


def character_map(letter, replacement):
    """SentencePiece's table, for one ASCII letter."""
    units = [0] * 512
    units[ord(letter)] = ord(letter) | 1 << 8 | (ord(letter) ^ 256) << 10
    units[256] = 1 << 31
    packed = struct.pack("<513I", 4 * len(units), *units) + replacement.encode() + b"\0"
    return stage("Precompiled", precompiled_charsmap=base64.b64encode(packed).decode())


def bert(clean=True, chinese=True, strip=None, lower=True):
    return stage("BertNormalizer", clean_text=clean, handle_chinese_chars=chinese, strip_accents=strip, lowercase=lower)


def byte_level(prefix=False, regex=True):
    return stage("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return stage("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


NORMALIZERS = [
    bert(),
    bert(False, False, True, False),
    bert(lower=False),
    *map(stage, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents"]),
    stage("Strip", strip_left=True, strip_right=False),
    stage("Strip", strip_left=False, strip_right=True),
    stage("Prepend", prepend="▁"),
    stage("Replace", pattern={"String": " "}, content="▁"),
    stage("Replace", pattern={"Regex": r"\s{2,}"}, content=" "),
    character_map("e", "bc"),
]
SPLITTERS = [
    *map(stage, ["BertPreTokenizer", "Whitespace", "WhitespaceSplit"]),
    *(stage("Punctuation", behavior=behavior) for behavior in BEHAVIORS),
    *(stage("Digits", individual_digits=each) for each in (False, True)),
    *(split(" ", behavior, invert, "String") for behavior in BEHAVIORS for invert in (False, True)),
    *map(split, WORD_PATTERNS),
    split("(?=b)|c*", "MergedWithNext"),
]
MARKERS = [
    byte_level(),
    byte_level(True),
    byte_level(True, False),
    *(
        stage("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)
        for scheme in ("always", "never", "first")
        for splits in (False, True)
    ),
]


def template(single, pair):
    def items(names):
        kinds = {"A": "Sequence", "B": "Sequence"}
        return [
            {kinds.get(name[0], "SpecialToken"): {"id": name[0], "type_id": int(name[1])}} for name in names.split()
        ]

    tokens = {"S": {"id": "S", "ids": [1], "tokens": ["<s>"]}, "E": {"id": "E", "ids": [2, 2], "tokens": ["</s>"] * 2}}
    return stage("TemplateProcessing", single=items(single), pair=items(pair), special_tokens=tokens)


POST_PROCESSORS = [
    None,
    byte_level(),
    stage("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    stage("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2], trim_offsets=True, add_prefix_space=False),
    stage("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    template("S0 A0 E0", "S0 A0 E0 B1 E1"),
    stage("Sequence", processors=[byte_level(), template("A2 S1", "B0 S2 A1")]),
]


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def added(content, **flags):
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **plain, **flags}


def file_of(model, **stages):
    absent = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder", "truncation", "padding"])
    return {"version": "1.0", "added_tokens": [], **absent, **stages, "model": model}


def wordpiece(tokens, longest=100):
    vocabulary = numbered(["<unk>", "<s>", "</s>", *tokens])
    return stage(
        "WordPiece",
        vocab=vocabulary,
        unk_token="<unk>",
        continuing_subword_prefix="##",
        max_input_chars_per_word=longest,
    )


def transparent_model():
    """Its ids are a word's bytes and then two of 127, so they show all that the stages did."""
    return stage("BPE", vocab=numbered(BYTE_TOKENS), merges=[], byte_fallback=True, end_of_word_suffix="\x7f\x7f")


def byte_model(tokens=(), merges=()):
    """Each of ByteLevel's characters is a token."""
    alphabet = map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)])
    return stage("BPE", vocab=numbered([*alphabet, *tokens]), merges=list(merges))


def random_bpe(generator, base):
    prefix, suffix = generator.choice([("", ""), ("", ""), ("##", ""), ("", "</w>")])
    tokens = [
        start + letter + end
        for letter in LETTERS
        for start in dict.fromkeys(["", prefix])
        for end in dict.fromkeys(["", suffix])
    ]
    merges = []
    for _ in range(40):
        left, right = (
            generator.choice(tokens),
            generator.choice([token for token in tokens if token.startswith(prefix)]),
        )
        merges.append([left, right])
        tokens.append(left + right[len(prefix) :])
    return stage(
        "BPE",
        vocab=numbered([*base, *tokens, "abc"]),
        merges=merges,
        unk_token=generator.choice([None, "<unk>"]),
        continuing_subword_prefix=prefix,
        end_of_word_suffix=suffix,
        **{name: generator.random() < 0.5 for name in ("fuse_unk", "byte_fallback", "ignore_merges")},
    )


def random_model(generator):
    words = ["".join(generator.choices(LETTERS, k=generator.randint(1, 3))) for _ in range(40)]
    base = ["<unk>", "<s>", "</s>", *generator.choice([[], BYTE_TOKENS[0x80:0xC4], BYTE_TOKENS])]
    kind = generator.choice(["WordPiece", "BPE", "Unigram"])
    if kind == "WordPiece":
        return wordpiece(
            [*LETTERS, *words, *("##" + word for word in LETTERS + words[:20])], generator.choice([4, 100])
        )
    if kind == "BPE":
        return random_bpe(generator, base)
    # Few scores, so that paths tie.
    pieces = [[token, -generator.randint(1, 8) / 2] for token in dict.fromkeys([*base, *words])]
    return stage("Unigram", vocab=pieces, unk_id=0, byte_fallback=generator.random() < 0.5)


def random_file(generator):
    normalizers = generator.sample(NORMALIZERS, generator.randint(0, 3))
    splitters = generator.sample(SPLITTERS, generator.randint(0, 2)) + generator.sample(
        MARKERS, generator.randint(0, 1)
    )
    generator.shuffle(splitters)
    if any(each.get("prepend_scheme") == "first" for each in splitters):
        normalizers, splitters = [], sorted(splitters, key=lambda each: each["type"] != "Metaspace")
    flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    contents = generator.choices(["<s>", "</s>", "<m>", "[X]", "ab", "abc", "é"], k=4)
    return file_of(
        random_model(generator),
        added_tokens=[added(content, **{flag: generator.random() < 0.3 for flag in flags}) for content in contents],
        normalizer=stage("Sequence", normalizers=normalizers) if normalizers else None,
        pre_tokenizer=stage("Sequence", pretokenizers=splitters) if splitters else None,
        post_processor=generator.choice(POST_PROCESSORS),
    )


def random_text(generator):
    return "".join(generator.choices(PARTS + LETTERS * 3, k=generator.randint(0, 20)))


def write(file, folder):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(file))
    return path
