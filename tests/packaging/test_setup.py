"""scripts/setup.sh, on a machine made of mock commands."""

import shutil

import pytest
from programs import ROOT, run


class Machine:
    def __init__(self, folder):
        self.folder = folder
        for name in ("bin", "scripts", "requirements"):
            (folder / name).mkdir()
        shutil.copy(ROOT / "scripts/setup.sh", folder / "scripts")
        for tool in ("bash", "cmp", "cp", "dirname", "mkdir"):
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        (folder / "calls").touch()
        self.mock("id", "echo 0")
        self.mock("dpkg-query", "echo 'installed present installed absent-dev config-files removed '")
        self.mock("apt-get", 'echo "apt-get $*" >>calls')
        self.mock("python3", 'echo "python3 $*" >>calls; mkdir -p venv/bin; cp bin/python3 venv/bin/python')

    def mock(self, name, script):
        path = self.folder / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def require(self, name, text):
        (self.folder / "requirements" / name).write_text(text)

    def set_up(self, **options):
        options = {"SKIP_SETUP": 0, "PATH": self.folder / "bin", **options}
        return run("bash", "-c", "scripts/setup.sh venv group 2>&1", cwd=self.folder, **options)

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_nothing_missing(machine):
    machine.require("group.apt", "# A comment\npresent\n\nfrom-elsewhere bash\n")
    assert machine.set_up() == ""
    assert machine.calls() == []


def test_root_installs_only_what_is_missing(machine):
    machine.require("group.apt", "present\nabsent\nremoved\ntool no-such-command")
    machine.set_up()
    update, install = machine.calls()
    assert update.startswith("apt-get update")
    assert install.startswith("apt-get install")
    assert install.endswith("=300 absent removed tool")


def test_others_are_told_what_to_install(machine):
    machine.require("group.apt", "present\nabsent\n")
    machine.mock("id", "echo 1000")
    assert "sudo apt-get install absent\n" in machine.set_up(status=1)
    assert machine.set_up(SKIP_SETUP=1) == ""
    assert machine.calls() == []


def test_without_apt_the_packages_are_named(machine):
    machine.require("group.apt", "library-dev\nshell bash\n")
    for name in ("apt-get", "dpkg-query"):
        (machine.folder / "bin" / name).unlink()
    assert machine.set_up().endswith("equivalents of: library-dev\n")


def test_failed_install_fails(machine):
    machine.require("group.apt", "absent\n")
    machine.mock("apt-get", "exit 100")
    assert "could not install: absent" in machine.set_up(status=1)


def test_pip_runs_again_only_when_the_list_changes(machine):
    def installs_after(requirements):
        machine.require("group.txt", requirements)
        machine.set_up()
        return sum("pip install" in call for call in machine.calls())

    assert [installs_after(text) for text in ("numpy\n", "numpy\n", "numpy\npytest\n")] == [1, 1, 2]


def test_unknown_group(machine):
    assert "neither group.apt nor group.txt" in machine.set_up(status=1)
