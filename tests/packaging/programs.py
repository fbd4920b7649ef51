"""Running programs as a user would: without this checkout's build or Python path in the environment."""

import os
import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
DIST = Path(os.environ.get("SERRATE_DIST", ROOT / "dist"))
VERSION = ".".join(re.findall(r"define SERRATE_VERSION_\w+ (\d+)", (ROOT / "include/serrate/core.h").read_text()))
STRICT_C99 = ["cc", "-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-O2"]
HIDDEN_VARIABLES = ("PYTHONPATH", "PKG_CONFIG_PATH", "MAKEFLAGS", "MAKELEVEL", "MFLAGS")


def run(*command, status=0, cwd=None, stdin=None, **variables):
    """Asserts the exit status, and returns standard output, with standard error after it if the program failed."""
    environment = {name: value for name, value in os.environ.items() if name not in HIDDEN_VARIABLES}
    environment |= {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        command, cwd=cwd, env=environment, input=stdin, capture_output=True, text=True, errors="replace", check=False
    )
    assert result.returncode == status, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout + (result.stderr if status else "")


def compile_by_pkg_config(prefix, program, *arguments):
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "serrate", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"))
    run(*STRICT_C99, *arguments, *flags, f"-Wl,-rpath,{prefix}/lib", "-lm", "-o", program)
    return program


def package(pattern):
    found = list(DIST.glob(pattern))
    assert len(found) == 1, f"{DIST}/{pattern} matches {found}; run `make dist`"
    return found[0]


def unpack(archive, folder):
    run("tar", "--extract", "--file", archive, "--directory", folder, "--strip-components=1")
    return folder


def go_variables(prefix):
    return {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "LD_LIBRARY_PATH": prefix / "lib", "GOPROXY": "off"}


def report(output):
    """Lines of the form `label   text`, as a dictionary."""
    return dict(line.split(maxsplit=1) for line in output.splitlines() if " " in line.strip())
