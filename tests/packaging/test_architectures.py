"""Which GPUs each kind of build compiles for. Nothing is compiled."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
from programs import ROOT, run

OPTION = "SERRATE_CUDA_ARCHITECTURES"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    if "CPU-only" in run("cmake", "--preset", "release", "-B", folder, cwd=ROOT):
        pytest.skip("no nvcc")
    return folder


def configure(folder, *arguments, status=0):
    return " ".join(run("cmake", "--preset", "release", "-B", folder, *arguments, cwd=ROOT, status=status).split())


def choices(folder):
    """The targets of a portable file and of a Hopper one, and what the library is told that it holds."""
    entries = json.loads((folder / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).name: entry["command"] for entry in entries}
    targets = [re.findall(r"arch=compute_(\w+),code=(\w+)", commands[name]) for name in ("pack.cu", "dense_sm90.cu")]
    told = [
        re.search(rf"-DSERRATE_{name}=([\w,]*)", commands["runtime.cpp"])[1] for name in ("MACHINE_CODE", "HAS_PTX")
    ]
    return [" ".join(map(":".join, pairs)) for pairs in targets] + told


def test_packages_have_every_architecture_whatever_was_built_before(folder):
    configure(folder, f"-D{OPTION}=86")
    configure(folder)
    portable = "80:sm_80 89:sm_89 90:sm_90 100:sm_100 120:sm_120 90:compute_90"
    assert choices(folder) == [portable, "90a:sm_90a", "80,89,90,100,120", "true"]
    assert (
        tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]["cmake"]["define"][OPTION] == "all"
    )


@pytest.mark.parametrize(
    ("listed", "wanted"),
    [
        ("90,90", ["90:sm_90", "90a:sm_90a", "90", "false"]),
        ("120;86", ["86:sm_86 120:sm_120", "90a:compute_90a", "86,120", "false"]),
        ("990", ["90:compute_90", "90a:compute_90a", "", "true"]),
    ],
)
def test_a_list(folder, listed, wanted):
    configure(folder, f"-D{OPTION}={listed}")
    assert choices(folder) == wanted


@pytest.mark.parametrize("listed", ["", "75", "8.6", "sm_90", "81"])
def test_a_bad_list_is_refused(folder, listed):
    assert re.search(f"{OPTION} (is '{listed}'|has {listed},)", configure(folder, f"-D{OPTION}={listed}", status=1))


@pytest.mark.parametrize(
    ("cards", "for_run", "for_tests"),
    [("8.9 7.5 12.0", f"ON -D{OPTION}=89,120", "90,89,120"), ("7.5", "OFF", "90"), ("", "OFF", "90")],
)
def test_make_asks_the_machine(cards, for_run, for_tests, tmp_path):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {cards}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    for tool in ("make", "grep", "tr", "nproc"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    commands = run(tmp_path / "make", "--dry-run", "run", "configure", cwd=ROOT, PATH=tmp_path, CMAKE_ARGS="")
    assert re.search(f"^cmake --preset run -DSERRATE_CUDA={for_run} $", commands, re.MULTILINE)
    assert re.search(f"^cmake --preset dev .* -D{OPTION}={for_tests} $", commands, re.MULTILINE)
