"""Java's and Go's examples give Python's results, on public models. `make test-models` runs these."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import serrate
from huggingface_hub import snapshot_download

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["SERRATE_BUILD"])
TEXTS = [
    "How do I keep bread fresh?",
    "Bread stays fresh for days in a paper bag.",
    "今天天气很好",
    "東京の電車は新しい",
    "Thanks 😀 for the 𠮷野家 crème brûlée",
    "No boats sailed during the storm; " + "it blew unrelentingly, " * 80,
]
SECRET = "a text that is no business of the log"


def download(name):
    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


def run(*command, **options):
    environment = os.environ | {"LC_ALL": "C.UTF-8"}  # Java 17 decodes its arguments by the locale.
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    return done.stdout


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def assert_close(found, wanted, model, scale=1):
    """Other batches round differently."""
    np.testing.assert_allclose(found, wanted, rtol=0, atol=scale * (1e-5 if model.dtype == "float32" else 2e-3))


@pytest.fixture(scope="module")
def folder():
    """It has tokens for CJK and emoji, and does not normalise."""
    return download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")


@pytest.fixture(scope="module")
def model(folder):
    return serrate.TextModel.load(folder)


@pytest.fixture(scope="module")
def reranker_folder():
    return download("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.mark.parametrize(
    "command",
    [
        ["java", "-cp", BUILD / "java/serrate.jar", ROOT / "examples/java/EmbedExample.java"],
        ["go", "run", "./embed"],
    ],
    ids=["java", "go"],
)
def test_embed_gives_pythons_vectors(command, folder, model):
    texts = [*TEXTS, "", "😀", "😭"]
    output, wanted = run(*command, "--vectors", folder, *texts, cwd=ROOT / "examples/go"), model.embed(texts)
    rows = re.findall(r"^\[(.*)\]$", output, re.MULTILINE)
    assert_close(np.float32([row.replace(",", "").split() for row in rows]), wanted, model)
    assert np.abs(wanted[-1] - wanted[-2]).max() > 0.1
    cosines = [float(number) for number in re.findall(r"^(-?\d\.\d{4})  ", output, re.MULTILINE)]
    assert_close(cosines, (unit(wanted) @ unit(wanted).T)[np.tril_indices(len(texts), -1)], model, scale=10)


def test_the_benchmark_prints_its_table(reranker_folder, tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS[:5]), encoding="utf-8")
    arguments = ["--time", "10ms", reranker_folder, tmp_path / "lines.txt"]
    output = run("go", "run", ".", *arguments, cwd=ROOT / "benchmarks/goroutines")
    assert re.findall(r"^\| (\d+) \| \d+ \| \d+\.\d\d \|", output, re.MULTILINE) == ["1", "64"]


@pytest.fixture(scope="module")
def port(folder, reranker_folder, tmp_path_factory):
    program = tmp_path_factory.mktemp("serve") / "serve"
    run("go", "build", "-o", program, "./serve", cwd=ROOT / "examples/go")
    command = [program, "--embed", folder, "--rerank", reranker_folder, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            line = server.stdout.readline()
            assert "listening on http://127.0.0.1:" in line
            yield int(line.rpartition(":")[2])
        finally:
            server.terminate()
        assert server.stdout.read() == "", "the server logged something about a request"


@pytest.fixture(scope="module")
def embed(port):
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0, http_client=direct) as ai:
        yield lambda texts, **options: ai.embeddings.create(input=texts, model="any", **options)


def send(port, path, body, method="POST", kind="application/json"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), {"Content-Type": kind})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def vectors_of(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 64, "user": "me"}], ids=str)
def test_openais_client_gets_unit_vectors(embed, folder, model, options):
    """Unless it is told otherwise, the client asks for base64."""
    reply, wanted = embed(TEXTS, **options), unit(model.embed(TEXTS)[:, : options.get("dimensions")])
    assert_close(vectors_of(reply), wanted, model)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == model.embed_tokens(TEXTS).offsets[-1]
    assert (reply.object, reply.model, reply.data[0].object) == ("list", Path(folder).name, "embedding")
    assert_close(vectors_of(embed(TEXTS[4], **options)), wanted[4:5], model)


@pytest.mark.parametrize(
    ("texts", "options", "param", "words"),
    [
        ([101, 102], {}, "input", "another tokenizer's"),
        ([[101, 102]], {}, "input", "another tokenizer's"),
        ("", {}, "input", r"input\[0\] must be a string that is not empty"),
        ([SECRET, None], {}, "input", r"input\[1\]"),
        ([], {}, "input", "has 0 texts"),
        (["a"] * 2049, {}, "input", "from 1 to 2048"),
        (SECRET, {"dimensions": 0}, "dimensions", "from 1 to 384"),
        (SECRET, {"dimensions": 385}, "dimensions", "from 1 to 384"),
        (SECRET, {"encoding_format": "int8"}, "encoding_format", "float or base64"),
        (SECRET, {"extra_body": {"normalize": False}}, None, "unknown field"),
    ],
)
def test_openais_client_reads_the_errors(embed, texts, options, param, words):
    with pytest.raises(openai.BadRequestError, match=words.replace("'", ".*")) as caught:
        embed(texts, **options)
    assert (caught.value.type, caught.value.param) == ("invalid_request_error", param)


def test_one_callers_bad_input_fails_it_alone(embed, model, port):
    wanted = unit(model.embed(TEXTS[:5]))

    def call(caller):
        for turn in range(4):
            if caller == 0:
                with pytest.raises(openai.BadRequestError):
                    embed([SECRET, ""])
                too_long = {"query": SECRET, "texts": ["a " * 600], "truncate": False}
                assert send(port, "/rerank", too_long)[0] == 422
            else:
                own = (caller + turn) % len(wanted)
                assert_close(vectors_of(embed(TEXTS[own]))[0], wanted[own], model)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(call, range(12)))


def test_rerank_puts_the_best_first(port, reranker_folder):
    reranker, query, texts = serrate.TextModel.load(reranker_folder), TEXTS[0], ["", *TEXTS[:0:-1]]
    logits = reranker.score([(query, text) for text in texts])[:, 0]
    status, raw = send(port, "/rerank", {"query": query, "texts": texts, "raw_scores": True, "return_text": True})
    order = [rank["index"] for rank in raw]
    assert (status, sorted(order), raw[0]["text"]) == (200, list(range(len(texts))), TEXTS[1])
    scores = [rank["score"] for rank in raw]
    assert scores == sorted(scores, reverse=True)
    assert_close(scores, logits[order], reranker, scale=10)
    _, ranks = send(port, "/rerank", {"query": query, "texts": texts})
    assert ranks[0].keys() == {"index", "score"}
    assert_close([rank["score"] for rank in ranks], 1 / (1 + np.exp(-logits[order])), reranker)


@pytest.mark.parametrize(
    ("body", "status", "kind", "words"),
    [
        ({"texts": []}, 400, "Empty", "empty"),
        ({"texts": [None]}, 422, "Validation", "texts[0] is null"),
        ({"texts": ["a"] * 2049}, 422, "Validation", "the limit is 2048"),
        ({"texts": ["a"] * 2048, "query": "a" * 9000}, 422, "Validation", "once for each text"),
        ({"texts": ["a", "a " * 600], "truncate": False}, 422, "Validation", "texts[1] has more than"),
        ({"texts": ["a"], "truncation_direction": "Left"}, 422, "Validation", "must be right"),
    ],
)
def test_rerank_refuses(port, body, status, kind, words):
    found, reply = send(port, "/rerank", {"query": SECRET} | body)
    assert (found, reply["error_type"]) == (status, kind)
    assert words in reply["error"]


def test_a_full_server_says_so_and_recovers(embed, port):
    head = b"POST /rerank HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(512)]
        for each in waiting:
            each.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert all(b"100 Continue" in each.recv(1000) for each in waiting)
        with pytest.raises(openai.RateLimitError, match="the server is full"):
            embed(SECRET)
        waiting[0].sendall(b"{}")
        assert b"400 Bad Request" in waiting[0].recv(1000)
        assert len(embed(SECRET).data) == 1
        for each in waiting[1:]:
            each.sendall(b"{}")
        assert all(b"400 Bad Request" in each.recv(1000) for each in waiting[1:])


def test_limits_on_a_request(port):
    path, good = "/v1/embeddings", b'{"input": "a"}'
    assert send(port, path, good.ljust(2 << 20))[0] == 200
    assert send(port, path, good.ljust((2 << 20) + 1))[0] == 413
    assert send(port, path, b"", method="GET")[0] == 405
    assert send(port, path, good, kind="text/plain")[0] == 415
    for body in (good[:-1], good + good, b'{"input": "\xff"}', b"[" * 100_000, b"[]", b"null"):
        status, reply = send(port, path, body)
        assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
