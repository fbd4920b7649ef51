"""Batches, callers and memory of a text model. test_families.py and test_stages.py check its numbers."""

import ctypes
import os
import pickle
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import serrate
import tiny_folder
from tiny_folder import DIMENSIONS, MAX_TOKENS, TOKENS


def some_texts(count, seed=0):
    draw = random.Random(seed)
    return ["".join(draw.choices("abcdefg é12", k=draw.randrange(40))) for _ in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_folder.write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def alone(folder):
    """The vector of each of some texts, from a call of its own on the CPU."""
    model = serrate.TextModel.load(folder, "cpu")
    return {text: model.embed([text])[0] for text in some_texts(300)}


def load(folder, backend, **options):
    return serrate.TextModel.load(folder, backend.device, dtype="float32", **options)


def assert_right(found, texts, alone):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, np.array([alone[text] for text in texts]).reshape(-1, DIMENSIONS), atol=2e-5)


@pytest.mark.parametrize("batch_tokens", [1, 50, 3000, None])
def test_vectors_come_in_the_callers_order(backend, folder, alone, batch_tokens):
    model = load(folder, backend, batch_tokens=batch_tokens)
    for count in (0, 1, 1, 1, 7, 300, 1, 40_000 if batch_tokens is None else 500):
        texts = random.Random(count).choices(list(alone), k=count)
        assert_right(model.embed(iter(texts)), texts, alone)


def test_token_vectors_have_the_tokenizers_offsets(backend, folder):
    texts, model = some_texts(200), load(folder, backend, batch_tokens=100)
    values, offsets = model.embed_tokens(texts)
    assert np.array_equal(
        offsets, serrate.Tokenizer.load(folder / "tokenizer.json").encode(texts, max_tokens=MAX_TOKENS).offsets
    )
    np.testing.assert_allclose(
        values[offsets[150] : offsets[151]], model.embed_tokens(texts[150:151]).values, atol=2e-5
    )
    assert model.embed_tokens([]).values.shape == (0, 16)


def test_the_defaults_suit_the_device(folder):
    model = serrate.TextModel.load(folder)
    has_gpu = any(device.path in ("hopper", "portable") for device in serrate.devices())
    assert (model.device, model.dtype) == (("cuda:0", "float16") if has_gpu else ("cpu", "float32"))
    assert (model.dimensions, model.max_tokens, model.labels) == (DIMENSIONS, MAX_TOKENS, ())


def test_one_callers_bad_input_fails_that_caller_alone(backend, tmp_path, alone):
    # The table lacks this token, which only the network can find out, in a batch that others share.
    files = tiny_folder.files()
    files["tokenizer.json"]["model"]["vocab"]["!"] = len(TOKENS)
    model = load(tiny_folder.write(tmp_path, files), backend)

    def call(seed):
        draw = random.Random(seed)
        for _ in range(60):
            texts = draw.choices(list(alone), k=draw.choice([1, 1, 1, 3, 400]))
            if seed % 8 == 0:
                with pytest.raises(serrate.FaultError, match="input_ids"):
                    model.embed([*texts, "!"])
            elif seed % 8 == 1:
                assert model.embed_tokens(texts, prompt="a ").offsets.shape == (len(texts) + 1,)
                model.trim()
            else:
                assert_right(model.embed(texts), texts, alone)

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(call, range(24)))


def test_a_text_with_no_token_gives_zeros(backend, tmp_path):
    files = tiny_folder.files()
    del files["tokenizer.json"]["post_processor"]
    model = load(tiny_folder.write(tmp_path, files), backend)
    np.testing.assert_allclose(np.linalg.norm(model.embed(["", "a", " "]), axis=1), [0, 1, 0], atol=1e-6)
    assert not model.embed([""]).any()
    assert model.embed_tokens(["", "a", ""]).offsets.tolist() == [0, 0, 1, 1]


def test_prompts_and_truncation(folder):
    model = serrate.TextModel.load(folder, "cpu")
    assert np.array_equal(model.embed(["ab"], prompt_name="query"), model.embed(["q ab"]))
    assert np.array_equal(model.embed(["ab"], prompt="q "), model.embed(["q ab"]))
    fits = "a" * (MAX_TOKENS - 2)
    assert np.array_equal(model.embed([fits + "b"]), model.embed([fits], truncate=False))
    assert np.array_equal(serrate.TextModel.load(folder, "cpu", max_tokens=4).embed(["abc"]), model.embed(["ab"]))


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one text", {}, "texts is a str; it must be a list"),
        (["a", None], {}, r"texts\[1\] is a NoneType"),
        (["a"] * 40_000 + ["\ud800"], {}, r"texts\[40000\] holds half of a surrogate pair"),
        (["a"] * 40_000 + ["a" * 30], {"truncate": False}, r"texts\[40000\] has more than the model's 24 tokens"),
        (["a"], {"prompt_name": "passage"}, "prompt_name is 'passage'; the folder has 'query'"),
        (["a"], {"prompt": "", "prompt_name": "query"}, "both given"),
        (["a"], {"dimensions": 7}, "dimensions is 7; the model's vectors have 6"),
        (["a"], {"dimensions": 0}, "dimensions is 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_calls(folder, texts, options, message):
    with pytest.raises(serrate.InvalidArgumentError, match=message):
        serrate.TextModel.load(folder, "cpu").embed(texts, **options)


def test_what_a_model_cannot_do(folder):
    model = serrate.TextModel.load(folder, "cpu")
    with pytest.raises(serrate.UnsupportedError, match="no head for scores"):
        model.score(["a"])
    with pytest.raises(serrate.InvalidArgumentError, match=r"texts\[1\] is 'b'; give all texts, or all pairs"):
        model.score([("a", "b"), "b"])
    with pytest.raises(TypeError, match="load it again"):
        pickle.dumps(model)
    with pytest.raises(serrate.FileError, match="is not a folder"):
        serrate.TextModel.load(folder / "missing")


def test_memory_stays_flat(backend, folder):
    def resident_bytes():
        ctypes.CDLL(None).malloc_trim(0)  # Earlier tests leave holes in the heap, whose pages are no leak.
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    model, texts = load(folder, backend), some_texts(20_000)
    sizes = [model.embed(texts[turn:]) is None or resident_bytes() for turn in range(12)]
    assert sizes[-1] - sizes[3] < 8 << 20


def test_ctrl_c_stops_a_call_and_the_model_goes_on(folder, alone, on_sigint):
    on_sigint(signal.default_int_handler)  # A shell's background job ignores it.
    model = serrate.TextModel.load(folder, "cpu")
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    texts = list(alone) * 10_000
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.embed(texts)
    timer.join()
    assert_right(model.embed(texts[:50]), texts[:50], alone)


def test_a_child_that_is_forked_under_load(folder, alone):
    model, texts, done = serrate.TextModel.load(folder, "cpu", batch_tokens=200), list(alone), threading.Event()

    def keep_busy(count):
        while not done.is_set():
            model.embed(texts[:count])

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(keep_busy, count) for count in [1, 300] * 4]
        try:
            for _ in range(20):
                if (child := os.fork()) == 0:
                    signal.alarm(60)
                    os._exit(int(not np.allclose(model.embed(texts[:3])[2], alone[texts[2]], atol=2e-5)))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    assert [caller.result() for caller in callers] == [None] * 8
