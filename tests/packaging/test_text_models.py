"""Each package, installed outside the checkout, embeds texts."""

import re
import runpy
import shutil
import sys
from typing import NamedTuple

import numpy as np
import pytest
from programs import EXAMPLES, ROOT, VERSION, go_variables, package, run

TEXTS = ["a storm is coming", "bad weather lies ahead", "42"]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
IN_PYTHON = "import sys, serrate; print(*serrate.TextModel.load(sys.argv[1]).embed(sys.argv[2:]).tolist(), sep='\\n')"


class Model(NamedTuple):
    folder: str
    vectors: np.ndarray

    def check(self, found):
        # A GPU computes in 16 bits.
        np.testing.assert_allclose(found, self.vectors, rtol=0, atol=5e-3)

    def check_printed(self, output):
        self.check(
            np.float32([row.replace(",", "").split() for row in re.findall(r"^\[(.*)\]$", output, re.MULTILINE)])
        )


def embed_by_command(command, folder, scratch):
    run(command, "embed", folder, "-", "-o", scratch / "out.npy", stdin="\n".join(TEXTS), cwd=scratch)
    return np.load(scratch / "out.npy")


@pytest.fixture(scope="module", params=["tiny", pytest.param(MINILM, marks=pytest.mark.frameworks, id="minilm")])
def model(request, prefix, tmp_path_factory):
    if request.param == MINILM:
        from huggingface_hub import snapshot_download
        from sentence_transformers import SentenceTransformer

        folder = snapshot_download(MINILM, allow_patterns=["*.json", "model.safetensors"])
        vectors = SentenceTransformer(folder, device="cpu").encode(TEXTS)
    else:
        folder = runpy.run_path(str(ROOT / "tests/text/tiny_folder.py"))["write"](tmp_path_factory.mktemp("tiny"))
        vectors = embed_by_command(prefix / "bin/serrate", folder, tmp_path_factory.mktemp("vectors"))
    assert np.abs(vectors[0] - vectors[2]).max() > 0.05
    return Model(folder, vectors)


def test_python(environment, model, tmp_path):
    model.check_printed(run(environment / "bin/python", "-c", IN_PYTHON, model.folder, *TEXTS, cwd=tmp_path))


def test_the_wheels_command(environment, model, tmp_path):
    model.check(embed_by_command(environment / "bin/serrate", model.folder, tmp_path))


@pytest.mark.frameworks
@pytest.mark.parametrize("model", [MINILM], indirect=True, ids=["minilm"])
def test_the_hub_extra_loads_by_name(model, tmp_path):
    wheel = package(f"serrate-{VERSION}-*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", tmp_path, f"{wheel}[hub]")
    model.check_printed(run(sys.executable, "-S", "-c", IN_PYTHON, MINILM, *TEXTS, cwd=tmp_path))


def test_java(model, tmp_path):
    jar = shutil.copy(package(f"serrate-{VERSION}.jar"), tmp_path)
    example = shutil.copy(EXAMPLES / "java/EmbedExample.java", tmp_path)
    model.check_printed(run("java", "-cp", jar, example, "--vectors", model.folder, *TEXTS, cwd=tmp_path))


def test_go(prefix, go_examples, model):
    command = ["go", "run", "./embed", "--vectors", model.folder, *TEXTS]
    model.check_printed(run(*command, cwd=go_examples, **go_variables(prefix)))
