"""serrate embed, from an installed prefix, against the wheel's TextModel."""

import json
import os
import pty
import random
import resource
import runpy
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from programs import ROOT, package, run

TINY = runpy.run_path(str(ROOT / "tests/text/tiny_folder.py"))
# Several blocks on any device.
MANY = 70_000
LINES = ["a cat", "", "café 42", " ", "x " * 40, "", "the end"]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
IN_PYTHON = """
import json, sys, numpy, serrate
model = serrate.TextModel.load(sys.argv[1], "cpu")
lines, options = json.load(sys.stdin)
numpy.save(sys.argv[2], model.embed(lines, **options))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return TINY["write"](tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def in_python(model, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    run(sys.executable, "-m", "zipfile", "--extract", package("serrate-*.whl"), site)

    def embed(lines, **options):
        run(
            sys.executable,
            "-c",
            IN_PYTHON,
            model,
            site / "out.npy",
            stdin=json.dumps([lines, options]),
            PYTHONPATH=site,
        )
        return np.load(site / "out.npy")

    return embed


@pytest.fixture(scope="module")
def clean(in_python):
    return in_python(LINES)


@pytest.fixture
def command(prefix, model, tmp_path, monkeypatch):
    """On the default device, in a folder that holds only lines.txt."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.txt").write_bytes(TEXT)
    return [prefix / "bin/serrate", "embed", model, "--dtype", "float32"]


def assert_holds(path, wanted):
    np.testing.assert_allclose(np.load(path), wanted, atol=1e-5, strict=True)


def assert_left_nothing():
    assert os.listdir() == ["lines.txt"]


def start_waiting(command, *options, **settings):
    """A run that has made its temporary file, and waits for lines."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([*command, "-", *options], **pipes, **settings)
    while not any(name.endswith(".partial") for name in os.listdir()):
        assert process.poll() is None
        time.sleep(0.01)
    return process


def test_a_row_for_each_line(command, clean):
    done = subprocess.run([*command, "lines.txt"], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("wrote lines.npy: float32 [7, 6]\n", "")
    assert sorted(os.listdir()) == ["lines.npy", "lines.txt"]
    assert_holds("lines.npy", clean)


def test_many_blocks_keep_their_order(command, in_python, tmp_path):
    generator = random.Random(0)
    lines = ["".join(generator.choices("abcé12 ", k=generator.randrange(8))) for _ in range(MANY)] + ["last"]
    wanted = in_python(lines)
    (tmp_path / "lines.txt").write_bytes("\r\n".join(lines).encode())
    run(*command, "lines.txt")
    assert_holds("lines.npy", wanted)
    run(*command, "-", "-o", "piped", "--device", "cpu", stdin="\n".join(lines))
    assert_holds("piped", wanted)


@pytest.mark.parametrize("content", [TEXT.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + TEXT, TEXT[:-1]])
def test_other_spellings_of_the_same_lines(command, clean, content, tmp_path):
    (tmp_path / "lines.txt").write_bytes(content)
    run(*command, "lines.txt")
    assert_holds("lines.npy", clean)


@pytest.mark.parametrize(("text", "rows"), [("", 0), ("\ufeff", 0), ("\n", 1), ("\ufeff\r\n\n", 2)])
def test_nothing_but_line_ends(command, clean, text, rows):
    run(*command, "-", "-o", "out.npy", stdin=text)
    assert_holds("out.npy", clean[[1] * rows])


@pytest.mark.parametrize("option", [{"prompt": "z 9 "}, {"prompt_name": "query"}, {"dimensions": 2}])
def test_options(command, in_python, option):
    ((name, value),) = option.items()
    run(*command, "lines.txt", f"--{name.replace('_', '-')}", str(value))
    assert_holds("lines.npy", in_python(LINES, **option))


def test_an_empty_prompt_replaces_the_default_one(command, clean, in_python, tmp_path):
    settings = {"prompts": TINY["PROMPTS"], "default_prompt_name": "query"}
    command[2] = TINY["write"](tmp_path / "model", TINY["files"]() | {"config_sentence_transformers.json": settings})
    run(*command, "lines.txt")
    assert_holds("lines.npy", in_python(LINES, prompt_name="query"))
    run(*command, "lines.txt", "--prompt", "", "-o", "plain.npy")
    assert_holds("plain.npy", clean)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["lines.txt", "--refuse-long-lines"], 1, "line 5 of lines.txt has more than the model's 24 tokens"),
        (["lines.txt", "--dimensions", "7"], 1, "dimensions is 7; the model's vectors have 6"),
        (["lines.txt", "--dimensions", "0"], 2, "--dimensions"),
        (["lines.txt", "--prompt-name", "passage"], 1, "the folder has 'query'"),
        (["lines.txt", "--prompt-name", "query", "--prompt", "a"], 2, "excludes"),
        (["lines.txt", "--device", "tpu"], 2, "tpu is not cpu, cuda or cuda:N"),
        (["lines.txt", "-o", "absent/out.npy"], 1, "cannot write absent/out.npy: No such file"),
        (["lines.txt", "-o", ".", "--force"], 1, "not a regular file"),
        (["lines.txt", "-o", "-"], 2, "must be a file"),
        (["absent.txt"], 1, "cannot read absent.txt: No such file"),
        ([".", "-o", "out.npy"], 1, "cannot read .: Is a directory"),
        (["-"], 2, "--output: is needed"),
    ],
)
def test_refusals(command, arguments, status, cause):
    assert cause in run(*command, *arguments, status=status, stdin="")
    assert_left_nothing()


def test_a_model_that_is_no_folder(command):
    assert "some/name is not a folder" in run(*command[:2], "some/name", "lines.txt", status=1)
    assert_left_nothing()


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (TEXT.decode().encode("utf-16"), 1, "UTF-16"),
        ("a\nb\n".encode("utf-16-be"), 1, "UTF-16"),
        (TEXT.decode().encode("cp1252"), 3, "not UTF-8 from byte 3 on"),
        (b"a\n" * MANY + b"\xff\n" * MANY, MANY + 1, "not UTF-8 from byte 0 on"),
    ],
    ids=["utf-16", "without a mark", "cp1252", "late"],
)
def test_another_encoding(command, content, line, cause, tmp_path):
    (tmp_path / "lines.txt").write_bytes(content)
    message = run(*command, "lines.txt", status=1)
    assert message.startswith(f"serrate: line {line} of lines.txt ")
    assert message.endswith(f"{cause}{' does' * (cause == 'UTF-16')}; save the file as UTF-8\n")
    assert_left_nothing()


def test_a_line_of_100_megabytes_is_not_read_to_its_end(command):
    with start_waiting(command, "-o", "out.npy") as process:
        with pytest.raises(BrokenPipeError):
            process.stdin.write(b"short\n" + b"word " * 20_000_000)
        assert process.communicate()[1] == b"serrate: line 2 of standard input has over 16 MiB, the limit for a text\n"
    assert_left_nothing()


def test_only_force_replaces_a_file_and_only_by_a_whole_one(command, clean, tmp_path):
    old = tmp_path / "old.npy"
    old.write_text("precious")
    old.chmod(0o600)
    os.symlink("old.npy", "lines.npy")
    assert "lines.npy exists; --force replaces it" in run(*command, "lines.txt", status=1)
    assert "old.npy exists" in run(*command, "lines.txt", "-o", "old.npy", status=1)
    run(*command, "lines.txt", "--force", "--refuse-long-lines", status=1)
    assert old.read_text() == "precious"
    run(*command, "lines.txt", "--force")
    assert_holds(old, clean)
    assert old.stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["lines.npy", "lines.txt", "old.npy"]


def test_a_file_that_appears_meanwhile_is_kept(command, tmp_path):
    process = start_waiting(command, "-o", "out.npy")
    (tmp_path / "out.npy").write_text("precious")
    assert b"out.npy exists" in process.communicate(TEXT)[1]
    assert (tmp_path / "out.npy").read_text() == "precious"
    assert sorted(os.listdir()) == ["lines.txt", "out.npy"]


def test_the_input_is_never_the_output(command, tmp_path):
    os.symlink("lines.txt", "lines.npy")
    os.link("lines.txt", "twin")
    for arguments in (["lines.txt"], ["lines.npy"], ["lines.txt", "-o", "twin"], ["-", "-o", "lines.txt"]):
        with (tmp_path / "lines.txt").open() as text:
            done = subprocess.run([*command, *arguments, "--force"], stdin=text, capture_output=True, check=False)
        assert done.returncode == 2
        assert b"is the input itself" in done.stderr
    assert (tmp_path / "lines.txt").read_bytes() == TEXT


def test_an_input_that_shrinks_is_refused(command, preload, tmp_path):
    (tmp_path / "shapes.csv").write_text("a b\n" * MANY)
    assert "changed while it was read" in run(*command, "shapes.csv", status=1, LD_PRELOAD=preload("shrinks_table"))
    assert not (tmp_path / "shapes.npy").exists()


def test_a_write_that_fails_midway_leaves_nothing(command):
    """A limit on a file's size stands in for a full disk."""
    process = start_waiting(command, "-o", "out.npy")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    assert process.communicate(b"a\n" * MANY)[1] == b"serrate: cannot write out.npy: File too large\n"
    assert process.returncode == 1
    assert_left_nothing()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing(command, number):
    with start_waiting(["env", "--default-signal", *command], "-o", "out.npy") as process:
        process.stdin.write(b"a b c\n" * MANY)
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait() == -number
    assert_left_nothing()


def test_nohup_is_honoured(command, clean):
    process = start_waiting(["nohup", *command], "-o", "out.npy")
    process.send_signal(signal.SIGHUP)
    process.communicate(TEXT)
    assert_holds("out.npy", clean)


def test_a_terminal_shows_a_bar(command):
    screen, terminal = pty.openpty()
    subprocess.run([*command, "lines.txt"], stderr=terminal, check=True)
    shown = b""
    while not shown.endswith(b"\n"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"\r[" + b"#" * 20 + b"] 100% 7 lines" in shown


def test_memory_does_not_grow_with_the_text(command):
    def peak_after(lines):
        process.stdin.write((b"x" * 199 + b"\n") * lines)
        process.stdin.flush()
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))

    with start_waiting(["env", "OMP_NUM_THREADS=2", *command], "-o", "out.npy", "--device", "cpu") as process:
        early = peak_after(20_000)
        assert peak_after(400_000) - early < 6e6  # Their text is 80 MB, and their vectors 10 MB.
        process.communicate()
    assert np.load("out.npy", mmap_mode="r").shape == (420_000, 6)


def test_lines_that_end_in_cr_are_refused(command, tmp_path):
    (tmp_path / "lines.txt").write_bytes(b"a\rb\rc\r")
    done = subprocess.run([*command, "lines.txt"], capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert "save the file with LF or CRLF" in done.stderr
    assert os.listdir() == ["lines.txt"]
