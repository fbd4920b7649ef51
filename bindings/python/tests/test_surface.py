"""The package covers the library, and shows nothing else."""

import inspect
import re
import subprocess
from importlib import import_module
from pathlib import Path

import serrate
from serrate import _native

PACKAGE = Path(serrate.__file__).parent


def exported_entries():
    library = re.search(r"/.*/libserrate\.so.*", Path("/proc/self/maps").read_text())[0]
    table = subprocess.run(["readelf", "--dyn-syms", "-W", library], capture_output=True, text=True, check=True).stdout
    entries = set(re.findall(r"\d+ (serrate_\w+)@@", table))
    assert "serrate_attention" in entries
    return entries


def test_the_wrapper_has_every_exported_entry():
    bound = [
        value
        for module in PACKAGE.glob("_[a-z]*.py")
        for value in vars(import_module(f"serrate.{module.stem}")).values()
    ]
    operations = {value.__name__ for value in bound if inspect.isbuiltin(value)}
    tabled = {f"serrate_{name}{suffix}" for name in operations for suffix in ("", "_workspace_size")}
    assert sorted(exported_entries() - set(vars(_native)) - tabled) == []


def test_every_public_name_is_listed_and_documented():
    public = {name for name in vars(serrate) if not name.startswith("_")} - {"torch"}  # There once it is imported.
    assert sorted(public) == sorted(serrate.__all__)
    assert [name for name in serrate.__all__ if not inspect.getdoc(getattr(serrate, name))] == []
    assert (PACKAGE / "py.typed").exists()


def test_the_version_is_the_librarys():
    version = _native.serrate_version()
    assert serrate.__version__ == f"{version // 10000}.{version // 100 % 100}.{version % 100}"
