"""Runs each of the manual's blocks of code, in a folder of its own, on the dev build and its staged installation."""

import ast
import contextlib
import functools
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import given
import pytest
import serrate
from pages import BLOCKS, EXTRAS, ROOT

HAS_GPU = any(device.path in ("portable", "hopper") for device in serrate.devices())


def run(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if not re.match("MAKE|MFLAGS", name)}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, f"{command[0]}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def run_python(block):
    """A block that imports serrate stands alone. A comment after a `print` is what it prints."""
    names = {} if re.search(r"^import serrate$", block.text, re.MULTILINE) else given.names_for(block)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(ast.increment_lineno(ast.parse(block.text), block.line), block.page, "exec"), names)
    serrate.synchronize()
    if promised := re.findall(r"^ *print\(.*\) +# (.*)", block.text, re.MULTILINE):
        assert " ".join(promised).replace(" ", "") in "".join(output.getvalue().split())
    return output.getvalue()


def run_c(block):
    program = block.text
    if "int main(" not in program:
        program = given.C_FRAME.format(names=given.C_NAMES.get(block.page.stem, ""), fragment=program)
    source = Path(f"block.{block.language}")
    source.write_text(program)
    compiler = ["cc", "-std=c99"] if block.language == "c" else ["c++", "-std=c++20"]
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "serrate"))
    run(*compiler, "-pedantic-errors", "-Wall", "-Werror", source, *flags, "-o", "block")
    return run("./block")


def run_java(block):
    program = block.text
    if "void main(" not in program:
        imports = re.compile(r"^import .*\n", re.MULTILINE)
        program = given.JAVA_FRAME.format(imports="".join(imports.findall(program)), fragment=imports.sub("", program))
    Path("Block.java").write_text(program)
    return run("java", "-XX:TieredStopAtLevel=1", "-cp", ROOT / "build/dev/java/serrate.jar", "Block.java")


def run_go(block):
    is_whole = "package main" in block.text
    Path("main.go").write_text(block.text if is_whole else given.GO_FRAME.format(fragment=block.text))
    run("go", "mod", "edit", "-require", "serrate@v1.0.0", "-replace", f"serrate={ROOT}/bindings/go")
    return run("go", "run", "main.go", GOPROXY="off")


@functools.cache
def caches():
    """Where they are, since a shell block gets a new home folder."""
    home_cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    ccache = {"CCACHE_DIR": run("sh", "-c", "ccache --get-config cache_dir || true").strip()}
    return ccache | {"XDG_CACHE_HOME": home_cache, "XDG_CONFIG_HOME": Path.home() / ".config"}


def run_sh(block):
    Path("dist").symlink_to(os.environ["SERRATE_DIST"])
    for entry in set(os.listdir(ROOT)) - {".git", *os.listdir()}:
        Path(entry).symlink_to(ROOT / entry)
    for other in BLOCKS:
        if other.page == block.page and "file" in other.marks:
            Path(other.marks["file"]).write_text(other.text)
    home = Path("home").resolve()
    home.mkdir()
    # The shell would go on after a failure on the left of &&.
    lines = re.sub(r"^(.* && .*[^\\\n])$", r"{ \1\n} || exit", block.text, flags=re.MULTILINE)
    script = Path(__file__).with_name("shell.bash").read_text() + lines.replace("/path/to/serrate", str(ROOT))
    path = f"{Path(sys.executable).parent}:{ROOT}/build/stage/bin:{os.environ['PATH']}"
    variables = {"CHECKOUT": ROOT, "VENV": sys.prefix, "SUITES": int("suites" in block.marks), "GOPROXY": "off"}
    return run("bash", "-c", script, HOME=home, PATH=path, **variables, **caches())


RUNNERS = {"python": run_python, "c": run_c, "cpp": run_c, "java": run_java, "go": run_go, "sh": run_sh}


def parameter(block):
    marks = [pytest.mark.frameworks] if block.marks.keys() & EXTRAS else []
    marks += [pytest.mark.skipif("gpu" in block.marks and not HAS_GPU, reason="no GPU")]
    return pytest.param(block, id=f"{block.language}-{block}", marks=marks)


@pytest.mark.parametrize("block", [parameter(block) for block in BLOCKS if block.is_run])
def test_block(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in given.FILES.items():
        Path(name).write_text(text)
    if "model" in block.marks and "model.onnx" in block.text + given.C_NAMES.get(block.page.stem, ""):
        from huggingface_hub import hf_hub_download

        Path("model.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    output = RUNNERS[block.language](block)
    assert block.output is None or output.endswith(block.output)


@pytest.mark.frameworks
@pytest.mark.parametrize("bidirectional", [True, False])
def test_relative_table_has_t5s_buckets(bidirectional):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    names, weights = {}, given.normal(32, 4)
    exec(next(block.text for block in BLOCKS if "def relative_table" in block.text), names)
    buckets = T5Attention._relative_position_bucket(torch.arange(-128, 129), bidirectional)
    assert (names["relative_table"](weights, bidirectional=bidirectional) == weights[buckets.numpy()].T).all()
