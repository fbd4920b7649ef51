"""The installed tree, and the Makefile of the source archive."""

import os
import re
from pathlib import Path

from programs import ROOT, STRICT_C99, VERSION, compile_by_pkg_config, report, run


def test_prefix_holds_the_public_files_only(prefix):
    headers = {f"include/serrate/{path.name}" for path in (ROOT / "include/serrate").iterdir()}
    libraries = {f"lib/libserrate.so{suffix}" for suffix in ("", ".1", f".{VERSION}")}
    package = {f"lib/cmake/serrate/serrateConfig{suffix}.cmake" for suffix in ("", "-release", "Version")}
    licences = {"share/doc/serrate/LICENSE", "share/doc/serrate/NOTICE"}
    found = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()}
    assert found == {"bin/serrate", "lib/pkgconfig/serrate.pc", *headers, *libraries, *package, *licences}


def test_prefix_does_not_lead_back_to_the_build(prefix):
    for path in [*prefix.glob("lib/cmake/serrate/*"), prefix / "lib/pkgconfig/serrate.pc"]:
        assert f"{ROOT}/build" not in path.read_text()
    assert re.findall(r"path: \[(.*)\]", run("readelf", "--dynamic", prefix / "bin/serrate")) == ["$ORIGIN/../lib"]
    assert "path:" not in run("readelf", "--dynamic", prefix / "lib/libserrate.so")


def test_pkg_config(prefix):
    def ask(question):
        return run("pkg-config", question, "serrate", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").strip()

    assert ask("--modversion") == VERSION
    assert Path(ask("--variable=includedir")).samefile(prefix / "include")
    assert Path(ask("--variable=libdir")).samefile(prefix / "lib")


def test_each_header_stands_alone_in_c99(prefix):
    headers = list(prefix.glob("include/serrate/*.h"))
    assert len(headers) > 1
    for header in headers:
        run(*STRICT_C99, "-fsyntax-only", f"-I{prefix}/include", "-xc", "-", stdin=f"#include <serrate/{header.name}>")


def test_stripped_library_is_under_42_megabytes_for_all_gpus(prefix):
    """A build for fewer gets its share."""
    listed = ["all", *re.findall(r"SERRATE_CUDA_ARCHITECTURES=(\S+)", os.environ.get("CMAKE_ARGS", ""))][-1]
    entries = 6 if listed == "all" else len(set(re.findall(r"\w+", listed)))
    assert (prefix / "lib/libserrate.so").stat().st_size < 12e6 + 5e6 * entries


def test_make_install_from_the_source_archive(source, tmp_path):
    run("make", "install", f"PREFIX={tmp_path}/my prefix", cwd=source)
    source = source.rename(tmp_path / "moved")
    assert report(run(tmp_path / "my prefix/bin/serrate", "info"))["serrate"] == VERSION
    program = compile_by_pkg_config(tmp_path / "my prefix", tmp_path / "example", source / "examples/c/attention.c")
    assert "token 7:" in run(program)


def test_make_run(source, tmp_path):
    assert "INPUT does not exist: absent.txt" in run("make", "run", "INPUT=absent.txt", cwd=source, status=2)
    assert not (source / "build").exists()
    assert report(run("make", "run", cwd=source))["check"].startswith("passed")
    text = tmp_path / "today's $5 notes (1).txt"
    text.write_text("one two\nthree\n")
    assert report(run("make", "run", f"INPUT={text}", cwd=source))["input"].startswith("2 lines, 3 words")
    assert [path.name for path in (source / "build").iterdir()] == ["run"]
