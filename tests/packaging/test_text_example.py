"""The program behind `make run`."""

import random
import re

import pytest
from programs import EXAMPLES, compile_by_pkg_config, report, run

TEXT = "one naïve line\n\n词语 and 🙂 four\nend\n"
SAME_TEXTS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "byte-order mark": TEXT.encode("utf-8-sig"),
    "joined files": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    "tabs and trailing blanks": TEXT.replace(" ", "\t ").replace("\n", " \n").encode(),
    "no-break spaces": TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
}


@pytest.fixture(scope="module")
def program(prefix, tmp_path_factory):
    return compile_by_pkg_config(prefix, tmp_path_factory.mktemp("text") / "example", *EXAMPLES.glob("text/*.c"))


@pytest.fixture
def attend(program, tmp_path):
    def attend_to(content, **options):
        (tmp_path / "input.txt").write_bytes(content)
        return report(run(program, tmp_path / "input.txt", **options))

    return attend_to


def without_time(result):
    return {label: text for label, text in result.items() if label != "time"}


def test_reports_the_batch_and_the_padding_saved(attend):
    result = attend(TEXT.encode())
    assert result["input"] == "4 lines, 8 words, at most 4 in a line"
    assert result["padding"] == "saved 50.0% of a padded batch's 16 tokens, and 59.4% of its scores"
    assert result["check"].startswith("passed: 8 of 8 words")
    assert result["device"].startswith(("CPU", "GPU"))
    assert re.match(r"\d+\.\d+ ms", result["time"])


def test_result_depends_on_the_words(attend):
    assert attend(TEXT.encode())["check"] != attend(TEXT.replace("🙂", "🙃").encode())["check"]


@pytest.mark.parametrize("form", SAME_TEXTS)
def test_same_text_in_another_form(attend, form):
    assert without_time(attend(SAME_TEXTS[form])) == without_time(attend(TEXT.encode()))


def test_the_users_locale_does_not_matter(attend):
    assert without_time(attend(TEXT.encode(), LC_ALL="POSIX")) == without_time(attend(TEXT.encode(), LC_ALL="C.UTF-8"))


@pytest.mark.parametrize(("content", "lines"), [(b"", 0), (b"\xef\xbb\xbf", 0), (b"\n \r\n\n", 3)])
def test_no_words(attend, content, lines):
    assert attend(content)["input"] == f"{lines} lines, 0 words, at most 0 in a line"


def test_long_lines_are_not_cut(attend):
    result = attend(b"x" * 3_000_000 + b"\n" + b"word " * 3000)
    assert result["input"] == "2 lines, 3001 words, at most 3000 in a line"
    assert result["check"].startswith("passed: 601 of 3001 words")


def test_many_lines(attend):
    assert attend(b"a\n\n" * 35_000)["input"] == "70000 lines, 35000 words, at most 1 in a line"


@pytest.mark.parametrize("seed", range(5))
def test_random_text_is_split_as_python_splits_it(attend, seed):
    content = "".join(["a", *random.Random(seed).choices("ab \t\r\nà词🙂", k=2000)]).encode()
    lengths = [len(line.split()) for line in content.splitlines()]
    assert attend(content)["input"] == f"{len(lengths)} lines, {sum(lengths)} words, at most {max(lengths)} in a line"


def test_reads_a_pipe(program):
    assert report(run(program, "/dev/stdin", stdin="a b\nc\n"))["input"].startswith("2 lines, 3 words")


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        "café à la crème".encode("cp1252"),
        "词语".encode()[:-1],
        b"a\0b",
    ],
)
def test_another_encoding_is_refused(attend, content):
    assert re.search("input.txt: it is not UTF-8 text .* save it as UTF-8", attend(content, status=1)["error:"])


def test_unreadable_file_is_named(program, tmp_path):
    assert f"{tmp_path}/absent.txt: No such file" in run(program, tmp_path / "absent.txt", status=1)
    assert f"{tmp_path}: Is a directory" in run(program, tmp_path, status=1)


@pytest.mark.parametrize("byte", [0, 255], ids=["zeros", "nan"])
def test_check_notices_a_wrong_result(attend, preload, byte):
    result = attend(TEXT.encode(), status=1, LD_PRELOAD=preload("wrong_attention"), MOCK_BYTE=byte)
    assert result["check"].startswith("FAILED")


def test_float16_and_the_memory_limit(attend, preload):
    small_gpu = preload("claims_gpu")
    result = attend((EXAMPLES / "text/sample.txt").read_bytes(), LD_PRELOAD=small_gpu)
    assert result["device"].endswith("float16")
    assert result["check"].startswith("passed")
    assert "more than the device has" in attend(b"a\n" * 10_000, status=1, LD_PRELOAD=small_gpu)["error:"]
