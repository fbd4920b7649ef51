from pathlib import Path

import pytest
from programs import VERSION, compile_by_pkg_config, package, unpack


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The prefix tarball, unpacked outside the checkout and far from where it was installed."""
    return unpack(package(f"serrate-{VERSION}-linux-*.tar.gz"), tmp_path_factory.mktemp("prefix"))


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    return unpack(package(f"serrate-{VERSION}.tar.gz"), folder)


@pytest.fixture(scope="session")
def preload(prefix, tmp_path_factory):
    """Builds a file of mocks/ into a library for LD_PRELOAD."""

    def build(name):
        library = tmp_path_factory.mktemp("mock") / f"{name}.so"
        return compile_by_pkg_config(prefix, library, "-shared", "-fPIC", Path(__file__).parent / f"mocks/{name}.c")

    return build
