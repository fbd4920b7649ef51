"""serrate tune, from an installed prefix."""

import re

import pytest
from programs import run

SHAPES = "1x4096x768\n333x768x12288\n"
PLAIN = "m,k,n\n1,4096,768\n333,768,12288\n"


@pytest.fixture
def tune(prefix, tmp_path):
    return lambda *arguments, **keywords: run(prefix / "bin/serrate", "tune", *arguments, cwd=tmp_path, **keywords)


@pytest.fixture
def gpu(prefix):
    if "default  cpu" in run(prefix / "bin/serrate", "info"):
        pytest.skip("no GPU")


@pytest.fixture
def read(tune, tmp_path):
    def list_shapes(table, status=0):
        (tmp_path / "shapes.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        return tune("--list", "--csv", "shapes.csv", status=status)

    return list_shapes


@pytest.mark.parametrize(
    "table",
    [
        PLAIN,
        PLAIN.strip().replace("\n", "\r"),
        PLAIN.removeprefix("m,k,n\n"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
        "m;k;n\n1;4\N{NO-BREAK SPACE}096;768\n333;768;12\N{NARROW NO-BREAK SPACE}288\n",
        "Größe;m;k;n\nvoilà;1;4096;768\n§2;333;768;12288\n".encode("cp1252"),
        PLAIN.replace(",", "   "),
        "1.000e+00 4.096e+03 7.680e+02\n#5 6 7\n3.33E2 768 1.2288e4\n",
        "\ufeffN;M;K\r\n\r\n768;1;4096\r\n;;\r\n12288;333;768,00\r\n\r\n",
        'Layers of a model,,\n\nname, "K" ,n (outputs),m,\n"a, ""b""\nc",4096.0,768,1,\nd,768,"12,288",333,\n',
        "sep=;\n# m;k;n\n1;4 096;768\n# A note\nn;k;m\n12288;768;333\n12288;768;333\n",
    ],
)
def test_a_table_is_read_as_people_save_it(read, table):
    assert read(table) == SHAPES


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "it lists no shapes"),
        ("m,k,n\n", "it lists no shapes"),
        ("m,n\n1,2\n", "no line names the columns m, k and n"),
        ("n,k,rows\n1,2,3\n", "no line names the columns m, k and n"),
        ("m,k,n,M\n1,2,3,4\n", "line 1: m, k or n heads two columns"),
        (PLAIN + "\n5,6\n", 'line 5: n is ""'),
        (PLAIN + "5,4,096,7\n", "line 4: there are 4 values where 3 belong"),
        (PLAIN + "0,6,7\n", 'line 4: m is "0"; it must be a whole number, 1 or more'),
        (PLAIN + "#N/A,6,7\n", 'line 4: m is "#N/A"'),
        (PLAIN + "5,6.5,7\n", 'line 4: k is "6.5"'),
        (PLAIN + "5,4.000,7\n", 'line 4: k is "4.000", which could be 4 or 4000'),
        (PLAIN + "5,6,99999999999999999999\n", "line 4: n is"),
        (PLAIN + '"5,6,7\n', "line 4: m is"),
        (b"PK\3\4", "it is a spreadsheet or an archive; save it as CSV"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(read, table, message):
    assert f"shapes.csv: {message}" in read(table, status=1)


@pytest.mark.parametrize(
    "table",
    [
        *(PLAIN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        PLAIN.encode() + PLAIN.encode("utf-16"),
        "m;k;n\n1;4\N{NO-BREAK SPACE}096;768\n".encode("cp1252"),
        "m\N{NO-BREAK SPACE};k;n\n1;4096;768\n".encode("cp1252"),
    ],
)
def test_another_encoding_is_named_as_the_cause(read, table):
    assert re.search("not UTF-8 text .* save it as CSV in UTF-8", read(table, status=1))


def test_a_mistake_in_utf8_is_not_blamed_on_the_encoding(read):
    assert "UTF-8" not in read("\ufeffm,k,n,词 🙂\n1,2,é\n", status=1)


# Time in the square of these sizes would be far past the limit.
@pytest.mark.parametrize(
    ("make_table", "shapes"),
    [
        (lambda: "".join(f"{row},2,3\n" for row in range(1, 400_001)), 400_000),
        (lambda: "m,k,n" + ",note" * 500_000 + "\n" + "1,2,3\n" * 200_000, 1),
        (lambda: "m,k,n,note\n1,2,3," + " " * 1_000_000 + "a" + '"' * 1_000_000, 1),
    ],
    ids=["rows", "columns", "quotes"],
)
def test_a_large_table_takes_time_in_proportion(prefix, make_table, shapes):
    listed = run("timeout", "300", prefix / "bin/serrate", "tune", "--list", "--csv", "-", stdin=make_table())
    assert listed.count("\n") == shapes


def test_a_long_number_is_refused_briefly(prefix):
    table = "m;k;n\n1" + ",000" * 3_000_000 + ";2;3\n"
    message = run("timeout", "300", prefix / "bin/serrate", "tune", "--csv", "-", stdin=table, status=1)
    assert 'line 2: m is "1,000,000' in message
    assert len(message) < 200


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (b'"\x1b[2J\nserrate: ok"', r"\x1b[2J\nserrate: ok"),
        (b"\x1b.000", r"\x1b.000"),
        ("\u202e\u009bé".encode(), r"\u202e\x9bé"),
        (b"5\xff\xe2", r"5\xff\xe2"),
    ],
)
def test_a_tables_text_and_path_stay_text(tune, tmp_path, cell, shown):
    (tmp_path / "a\n\x1b.csv").write_bytes(b"m,k,n\n1,2," + cell)
    message = tune("--csv", "a\n\x1b.csv", status=1)
    assert rf'a\n\x1b.csv: line 2: n is "{shown}"' in message
    assert message.removesuffix("\n").isprintable()


def test_other_names_stay_text(tune):
    assert r"cannot read \x1b\n: No such file" in tune("--csv", "\x1b\n", status=1)
    assert r'shape "1x\x1b"' in tune("1x\x1b", status=1)


def test_a_table_that_shrinks_while_it_is_read_is_refused(tune, preload, tmp_path):
    (tmp_path / "shapes.csv").write_text("1,2,3\n" * 10_000)
    message = tune("--list", "--csv", "shapes.csv", status=1, LD_PRELOAD=preload("shrinks_table"))
    assert "shapes.csv changed while it was read" in message


def test_shapes_come_from_flags_and_standard_input(tune):
    assert tune("--list", "--shape", "1x4096x768", "333,768,12288") == SHAPES
    assert tune("--list", "-m", "1,32", "-k", "8", "-n", "9") == "1x8x9\n32x8x9\n"
    assert tune("--list", "--csv", "-", stdin=PLAIN) == SHAPES
    assert tune("--list", "--csv", "-", "5x6x7", stdin=PLAIN) == "5x6x7\n" + SHAPES


def test_mistakes_are_named(tune):
    assert "--shape MxKxN" in tune(status=2)
    assert "requires -" in tune("-m", "4", "-k", "8", status=2)
    assert "fp8" in tune("1x2x3", "--type", "fp8", status=2)
    assert "it must be MxKxN" in tune("12x13", status=1)
    assert "cannot read none.csv: No such file" in tune("--csv", "none.csv", status=1)


def test_without_a_gpu_nothing_is_written(tune, tmp_path):
    assert re.search("driver|CUDA", tune("1x2x3", status=1, CUDA_VISIBLE_DEVICES=""))
    assert list(tmp_path.iterdir()) == []


def test_a_missing_cublaslt_is_named(gpu, tune):
    output = tune("3x64x32", status=1, SERRATE_CUBLASLT="/none/libcublasLt.so")
    assert "SERRATE_CUBLASLT names a cuBLASLt that cannot be opened: /none/libcublasLt.so" in output


def test_each_shape_is_shown_and_saved(gpu, tune, tmp_path):
    output = tune("3x64x32", "200x64x32", "--budget", "0.05")
    assert re.search(r"\[2/2\] +200x64x32 .*x\).* kernel=", output)
    tune("3x64x32", "--type", "bfloat16", "--budget", "0.05")
    saved = (tmp_path / "serrate-tuning.txt").read_text()
    assert sorted(re.findall(r"type=(\w+) .* m=(\d+)", saved)) == [("bfloat16", "4"), ("int8", "256"), ("int8", "4")]


def test_the_int8_algorithm_that_leaves_its_tensors_is_never_launched(gpu, tune, tmp_path):
    tune("32x768x768", "--budget", "2", CUBLASLT_LOG_LEVEL=2, CUBLASLT_LOG_FILE=tmp_path / "log")
    launched = set(re.findall(r"cublasLtMatmul\].*algo=\[algoId=(\d+)", (tmp_path / "log").read_text()))
    assert len(launched) > 2
    assert "20" not in launched
