"""SERRATE_CPU_ISA, which a process reads once."""

import os
import platform
import subprocess
import sys

import pytest

NAMES, KNOWN = {
    "x86_64": ({"baseline": "baseline", "avx2": "AVX2", "avx512": "AVX-512"}, "avx512, avx2 or baseline"),
    "aarch64": ({"baseline": "NEON", "dotprod": "NEON+dotprod"}, "dotprod or baseline"),
}[platform.machine()]
ORDER = list(NAMES.values())


def describe_cpu(cap):
    command = [sys.executable, "-c", "import serrate; print(serrate.device_info('cpu').name)"]
    return subprocess.run(command, env=os.environ | {"SERRATE_CPU_ISA": cap}, capture_output=True, text=True)


@pytest.mark.parametrize(("cap", "name"), NAMES.items())
def test_the_cap_lowers_the_instruction_set_and_never_raises_it(cap, name):
    best = describe_cpu("").stdout.strip()
    assert describe_cpu(cap).stdout.strip() == min(best, name, key=ORDER.index)


def test_an_unknown_cap_is_refused_by_name():
    assert f"SERRATE_CPU_ISA is 'sse9'; it must be {KNOWN}" in describe_cpu("sse9").stderr
