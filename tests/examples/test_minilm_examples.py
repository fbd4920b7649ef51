"""The command and the examples, on the public MiniLM file, against ONNX Runtime. `make test-models` runs these."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

EXAMPLES = Path(__file__).parents[2] / "examples"
BUILD = Path(os.environ["SERRATE_BUILD"])
SENTENCES = [
    "How do I keep bread fresh?",
    "The ferry to the island was cancelled because of high winds.",
    "What's the best way to store a sourdough loaf?",
    "No boats sailed during the storm; " + "it blew unrelentingly, " * 80,
    "Thanks!",
]


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr[-4000:]
    return done


@pytest.fixture(scope="module")
def folder():
    paths = [hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")]
    return Path(paths[-1]).parent


@pytest.fixture(scope="module")
def vectors(folder):
    """Each sentence alone, so with no padding."""
    session = onnxruntime.InferenceSession(folder / "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    means = []
    for sentence in SENTENCES:
        ids = np.array([tokenizer.encode(sentence).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        means.append(session.run(None, inputs)[0][0].mean(0))
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def test_optimize_reports_draws_and_checks(folder, tmp_path):
    command = [BUILD / "bin/serrate", "optimize", folder / "onnx/model.onnx"]
    output = run(*command, "--check", "--graphviz", tmp_path / "model.dot", "--dump", tmp_path / "dumps").stdout
    assert re.search("operators:.* 6 attention", output)
    assert "on real tokens" in run(*command, "--check", "--zero-padding", "--length", "9").stdout
    assert re.search(r"check last_hidden_state: largest difference \d\.\d+e-0[5-7] .*: ok", output)
    assert (tmp_path / "model.dot").read_text().count('label="attention\\n') == 6
    assert len(list((tmp_path / "dumps").iterdir())) == 2
    assert "6 softmax" in run(*command, "--disable", "attention_fuse,remove_padding").stdout
    failed = run(*command, "--check", "--int8", "--tolerance", "1e-4", "--shape", "input_ids=3x17", status=1)
    assert re.search(r"cosine 0\.9\d+: FAILED", failed.stdout)
    assert "no input 'ids'" in run(*command, "--check", "--shape", "ids=2x2", status=1).stderr
    assert "requires --check" in run(*command, "--batch", "2", status=2).stderr
    assert "it is JSON" in run(*command[:2], folder / "tokenizer.json", status=1).stderr


def test_optimize_never_draws_over_the_model(tmp_path):
    model = tmp_path / "model.onnx"
    model.write_text("precious")
    (tmp_path / "link.dot").symlink_to(model)
    refused = run(BUILD / "bin/serrate", "optimize", model, "--graphviz", tmp_path / "link.dot", status=2)
    assert "is the model itself" in refused.stderr
    assert model.read_text() == "precious"


def test_embed_prints_the_closest_pairs(vectors, tmp_path):
    text = tmp_path / "lines.txt"
    text.write_text("\r\n\r\n".join(SENTENCES + SENTENCES[:1]), encoding="utf-8-sig")
    done = run(sys.executable, EXAMPLES / "python/embed.py", text, "--pairs", 2)
    assert "5/5" in done.stderr
    assert re.findall(r"line (\d+):", done.stdout) == ["1", "5", "3", "7"]
    found = [float(number) for number in re.findall(r"^0\.\d+$", done.stdout, re.MULTILINE)]
    np.testing.assert_allclose(found, [vectors[0] @ vectors[2], vectors[1] @ vectors[3]], atol=2e-3)
    text.write_text("\nalone\n")
    assert "two different lines" in run(sys.executable, EXAMPLES / "python/embed.py", text, status=1).stderr


@pytest.mark.parametrize("example", ["embed.py", "finetune.py"])
@pytest.mark.parametrize(
    "content", ["a b\nc d\n".encode("utf-16"), "a b\nc d\n".encode("utf-16-le"), "café\nthé\n".encode("cp1252")]
)
def test_another_encoding_is_refused(example, content, tmp_path, monkeypatch, capsys):
    (tmp_path / "lines.txt").write_bytes(content)
    monkeypatch.setattr(sys, "argv", [example, str(tmp_path / "lines.txt")])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_path(str(EXAMPLES / "python" / example), run_name="__main__")
    assert re.search("lines.txt is not UTF-8 text .* save it as UTF-8", f"{stopped.value}{capsys.readouterr().err}")


def test_closest_pairs_across_blocks():
    points = np.random.default_rng(0).standard_normal((2500, 4), dtype=np.float32)
    products = np.triu(points @ points.T, 1)
    wanted = np.unravel_index(np.argsort(-products, axis=None)[:40], products.shape)
    found = runpy.run_path(str(EXAMPLES / "python/embed.py"))["closest_pairs"](points, 40)
    assert [pair[1:] for pair in found] == list(zip(*wanted, strict=True))


def test_spark_loads_one_model_for_many_partitions(vectors, tmp_path):
    (tmp_path / "texts").mkdir()
    parts = [[0, 1, None, 2], [None], [3, 4]]
    for index, part in enumerate(parts):
        texts = pa.array([None if at is None else SENTENCES[at] for at in part], pa.string())
        pq.write_table(pa.table({"at": pa.array(part, pa.int32()), "body": texts}), tmp_path / f"texts/{index}.parquet")
    settings = ["task.cpus=2", "ui.enabled=false", "sql.files.maxPartitionBytes=4m"]
    submit = [shutil.which("spark-submit", path=Path(sys.executable).parent), "--master", "local[2]"]
    submit += ["--driver-java-options", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"]  # For a quicker start.
    submit += [word for setting in settings for word in ("--conf", f"spark.{setting}")]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    arguments = ["texts", "embedded", "--column", "body"]
    output = run(*submit, EXAMPLES / "python/embed_spark.py", *arguments, cwd=tmp_path, env=environment).stdout
    assert "3 partitions, 1 model loads" in output
    rows = pq.read_table(tmp_path / "embedded").to_pylist()
    assert [row["embedding"] for row in rows if row["at"] is None] == [None, None]
    found = {row["at"]: row["embedding"] for row in rows if row["at"] is not None}
    np.testing.assert_allclose([found[at] for at in range(len(SENTENCES))], vectors, atol=1e-3)
