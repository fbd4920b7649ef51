"""What is the wheel's own: its tag, its command, and a module that another SWIG wrote for the stable ABI."""

import os
import platform
import re
import signal
import subprocess
import sys
import zipfile

import pytest
from programs import ROOT, VERSION, package, report, run


def test_one_wheel_serves_every_python_from_3_11():
    wheel = package("*.whl")
    assert re.fullmatch(rf"serrate-{VERSION}-cp311-abi3-manylinux_2_\d+_\w+\.whl", wheel.name)
    libraries = [name for name in zipfile.ZipFile(wheel).namelist() if ".so" in name]
    assert sorted(libraries) == ["serrate/_native.abi3.so", "serrate/libserrate.so.1"]


@pytest.mark.skipif(platform.libc_ver() != ("glibc", "2.36"), reason="a newer glibc renames functions that we call")
def test_a_wheel_from_debian_12_runs_on_rhel_9():
    assert "-manylinux_2_34_" in package("*.whl").name


def test_the_library_is_the_only_one_that_it_brings(environment):
    loaded = run(environment / "bin/python", "-c", "import serrate; print(open('/proc/self/maps').read())")
    assert re.search(f"{environment}/.*/libserrate", loaded)
    assert not re.search(r"libgomp|serrate\.libs", loaded)
    installed = {path.name.split("-")[0] for path in environment.glob("lib/*/site-packages/*.dist-info")}
    assert installed == {"numpy", "serrate"}


def test_the_command(environment):
    command = environment / "bin/serrate"
    assert report(run(command, "info"))["serrate"] == VERSION
    assert "Usage: serrate" in run(command, status=2)
    (program,) = environment.glob("lib/*/site-packages/serrate/serrate")
    assert re.findall(r"path: \[(.*)\]", run("readelf", "--dynamic", program)) == ["$ORIGIN"]


def test_the_command_ends_quietly_with_its_reader(environment):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([environment / "bin/serrate", "info"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


def test_the_bindings_own_tests(tmp_path):
    run(sys.executable, "-m", "zipfile", "--extract", package("*.whl"), tmp_path)
    run(sys.executable, "-m", "pytest", "-m", "not frameworks", "bindings/python/tests", cwd=ROOT, PYTHONPATH=tmp_path)
