"""Every package carries the licence, and the notices of all that is compiled in."""

import email
import re
import zipfile
from xml.etree import ElementTree

import pytest
from programs import ROOT, VERSION, package

TEXTS = {name: (ROOT / name).read_bytes() for name in ("LICENSE", "NOTICE")}
# The heading in NOTICE for the first part of an included header's path.
HEADINGS = {
    "CLI": "CLI11",
    "cub": "CUB",
    "cuda.*|cublasLt": "CUDA run-time",
    "fmt": "fmt",
    "hwy": "Highway",
    "nlohmann": "nlohmann-json",
    "nvtx3": "libcu++, NVTX and Thrust",
    "pcre2": "PCRE2",
    "protozero": "protozero",
    "unsupported": "Eigen",
    "utf8proc": "utf8proc",
}
WITHOUT_A_HEADER = {"DLPack", "sljit", "SWIG", "Unicode data"}
SYSTEM_HEADERS = (
    r"arm_\w+|asm|cpuid|dlfcn|fcntl|fenv|fnmatch|\w*intrin|linux|malloc|pthread|sched|semaphore|signal|std\w+|string|"
    r"sys|threads|unistd"
)


def texts_in(archive, folder):
    with zipfile.ZipFile(archive) as files:
        return {name: files.read(f"{folder}/{name}") for name in TEXTS}


def test_every_library_that_is_included_has_a_notice():
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*") if path.is_file())
    included = set(re.findall(r"^ *# *include <(\w+)(?:/|\.h)", code, re.MULTILINE))
    assert {"fmt", "pcre2"} <= included
    assert [name for name in included if not re.fullmatch("|".join([*HEADINGS, SYSTEM_HEADERS]), name)] == []
    headings = re.findall(r"^(.+)\n-+$", TEXTS["NOTICE"].decode(), re.MULTILINE)
    assert sorted(headings) == sorted({*HEADINGS.values(), *WITHOUT_A_HEADER})


def test_the_wheel():
    wheel, folder = package(f"serrate-{VERSION}-*.whl"), f"serrate-{VERSION}.dist-info"
    assert texts_in(wheel, f"{folder}/licenses") == TEXTS
    metadata = email.message_from_bytes(zipfile.Path(wheel, f"{folder}/METADATA").read_bytes())
    assert (metadata["License-Expression"], metadata["Author"]) == ("Apache-2.0", "The serrate authors")


@pytest.mark.parametrize("suffix", ["", "-sources", "-javadoc"])
def test_the_jars(suffix):
    assert texts_in(package(f"serrate-{VERSION}{suffix}.jar"), "META-INF") == TEXTS


def test_the_pom():
    text = package(f"serrate-{VERSION}.pom").read_text()
    assert zipfile.Path(package(f"serrate-{VERSION}.jar"), "META-INF/maven/serrate/serrate/pom.xml").read_text() == text
    pom = ElementTree.fromstring(text)
    fields = ("name", "version", "licenses/license/name", "developers/developer/name", "description")
    *found, description = (pom.findtext(path, namespaces={"": "http://maven.apache.org/POM/4.0.0"}) for path in fields)
    assert found == ["serrate", VERSION, "Apache-2.0", "The serrate authors"]
    assert "unequal length" in description


def test_the_prefix_tarball(prefix):
    assert {name: (prefix / "share/doc/serrate" / name).read_bytes() for name in TEXTS} == TEXTS


@pytest.mark.parametrize("folder", [".", "bindings/go"])
def test_the_source_archive_and_the_go_module(source, folder):
    """Go leaves links out of a module, so it has copies."""
    assert {name: (source / folder / name).read_bytes() for name in TEXTS} == TEXTS
