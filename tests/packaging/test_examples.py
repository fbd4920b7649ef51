"""Each language's example, built outside the checkout from the packages alone, gives the same numbers."""

import re
import shutil

import numpy as np
from programs import EXAMPLES, STRICT_C99, VERSION, compile_by_pkg_config, go_variables, package, run


def expected_numbers():
    i = np.arange(64).reshape(8, 2, 4)
    q, k, v = np.sin(i), np.cos(2 * i), np.sin(3 * i + 1)
    sequence = np.repeat(np.arange(3), [3, 0, 5])
    visible = np.tril(sequence[:, None] == sequence)
    weights = np.exp(np.einsum("ihd,jhd->hij", q, k) / 2) * visible
    return np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), v).reshape(8, 8)


def assert_right_numbers(output):
    rows = re.findall(r"^token (\d+): (.*)$", output, re.MULTILINE)
    assert [int(token) for token, _ in rows] == list(range(8)), output
    found = [[float(number) for number in numbers.split()] for _, numbers in rows]
    np.testing.assert_allclose(found, expected_numbers(), rtol=0, atol=1e-5)  # Five decimals are printed.


def test_c_by_pkg_config(prefix, tmp_path):
    assert_right_numbers(run(compile_by_pkg_config(prefix, tmp_path / "example", EXAMPLES / "c/attention.c")))


def test_c_by_dlopen(prefix, tmp_path):
    program = tmp_path / "example"
    run(*STRICT_C99, EXAMPLES / "dlopen/attention.c", f"-I{prefix}/include", "-ldl", "-lm", "-o", program)
    assert "serrate" not in run("readelf", "--dynamic", program)
    assert_right_numbers(run(program, prefix / "lib/libserrate.so.1"))


def test_cpp_by_find_package(prefix, tmp_path):
    shutil.copytree(EXAMPLES / "cpp", tmp_path / "cpp")
    run("cmake", "-S", "cpp", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert_right_numbers(run(tmp_path / "build/attention"))


def test_python(environment, tmp_path):
    example = shutil.copy(EXAMPLES / "python/attention.py", tmp_path)
    assert_right_numbers(run(environment / "bin/python", example, cwd=tmp_path))


def test_java_from_the_jar(tmp_path):
    jar = package(f"serrate-{VERSION}.jar")
    run("javac", "-cp", jar, "-d", tmp_path, EXAMPLES / "java/AttentionExample.java")
    assert_right_numbers(run("java", "-cp", f"{jar}:.", "AttentionExample", cwd=tmp_path))


def test_go_as_another_module(prefix, go_examples):
    assert_right_numbers(run("go", "run", ".", cwd=go_examples, **go_variables(prefix)))
