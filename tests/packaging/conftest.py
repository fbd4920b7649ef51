import sys
from pathlib import Path

import pytest
from programs import VERSION, compile_by_pkg_config, package, run, unpack


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The prefix tarball, unpacked outside the checkout and far from where it was installed."""
    return unpack(package(f"serrate-{VERSION}-linux-*.tar.gz"), tmp_path_factory.mktemp("prefix"))


def unpack_source(tmp_path_factory):
    return unpack(package(f"serrate-{VERSION}.tar.gz"), tmp_path_factory.mktemp("source"))


@pytest.fixture
def source(tmp_path_factory):
    return unpack_source(tmp_path_factory)


@pytest.fixture(scope="session")
def go_examples(tmp_path_factory):
    """A module that uses the source archive's. Go's build cache goes by the folder's name, so the tests share one."""
    return unpack_source(tmp_path_factory) / "examples/go"


def git_url(source):
    (source / "PKG-INFO").unlink()
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    run(*git, "init")
    run(*git, "add", "--all")
    run(*git, "commit", "--message=Snapshot")
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="session", params=["wheel", "git"])
def environment(request, tmp_path_factory):
    """A new virtual environment with serrate, from the wheel or from a git URL."""
    requirement = package("*.whl") if request.param == "wheel" else git_url(unpack_source(tmp_path_factory))
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", requirement)
    return folder


@pytest.fixture(scope="session")
def preload(prefix, tmp_path_factory):
    """Builds a file of mocks/ into a library for LD_PRELOAD."""

    def build(name):
        library = tmp_path_factory.mktemp("mock") / f"{name}.so"
        return compile_by_pkg_config(prefix, library, "-shared", "-fPIC", Path(__file__).parent / f"mocks/{name}.c")

    return build
