"""Reads the C ABI from the public headers and the built library.

`python3 tests/abi/interface.py LIBRARY` rewrites the baseline; so does `make abi-baseline`.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "include"
HEADERS = sorted((INCLUDE / "serrate").glob("*.h"))
BASELINE = Path(__file__).resolve().parent / "baseline"
CC = os.environ.get("CC", "cc")
CXX = os.environ.get("CXX", "c++")
EMULATOR = os.environ.get("EMULATOR", "").split()  # Runs what a cross compiler builds.

STRUCT = re.compile(r"typedef struct (\w+) \{([^{}]*)\} \1;")
HANDLE = re.compile(r"typedef struct (\w+) \1;")
ENUM = re.compile(r"enum \{([^{}]*)\};")
FUNCTION = re.compile(r'__attribute__\(\(visibility\("default"\)\)\) ([^;(]*?)(\w+)\(([^;]*)\);')
INLINE = re.compile(r"static inline ([^;(]*?)(\w+)\(([^{]*)\) \{.*?^\}", re.DOTALL | re.MULTILINE)
DECLARATOR = re.compile(r"([\w\s*]+?)\s*\b(\w+)(\[\d+\])?")


@dataclass
class Header:
    macros: list[str]
    enumerators: list[str]
    handles: list[str]
    structs: dict[str, list[tuple[str, str]]]  # Each field's name and type.
    functions: dict[str, str]  # The type of each.
    inlines: dict[str, str]


def run(*command, stdin=None, folder=None):
    result = subprocess.run(command, input=stdin, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def own_text(path):
    """The preprocessed header with its #define lines, less what it includes."""
    parts = re.split(
        r'^# \d+ "(.*?)".*\n', run(CC, "-std=c99", "-E", "-dD", "-I", path.parents[1], path), flags=re.MULTILINE
    )
    return "".join(text for file, text in zip(parts[1::2], parts[2::2], strict=True) if file == str(path))


def declarations(text, separator):
    """The name and type of each field or parameter."""
    found = []
    for declaration in " ".join(text.split()).split(separator):
        if declaration.strip() not in ("", "void"):
            match = DECLARATOR.fullmatch(declaration.strip())
            assert match, f"the ABI does not allow the declaration `{declaration}`"
            found.append((match[2], match[1] + (match[3] or "")))
    return found


def function_types(pattern, text):
    return {
        name: f"{result.strip()} ({', '.join(kind for _, kind in declarations(parameters, ','))})"
        for result, name, parameters in pattern.findall(text)
    }


def read_header(path):
    text = own_text(path)
    # Include guards have no value, and the version changes with each release.
    macros = re.findall(r"^#define (?!SERRATE_API|SERRATE_VERSION)(\w+) +\S", text, re.MULTILINE)
    text = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    inlines = function_types(INLINE, text)
    text = rest = " ".join(INLINE.sub("", text).split())
    for pattern in (STRUCT, HANDLE, ENUM, FUNCTION):
        rest = pattern.sub("", rest)
    assert not rest.strip(), f"{path.name} declares something that the baseline cannot record: {rest.strip()}"
    return Header(
        macros=macros,
        enumerators=[item.split()[0] for body in ENUM.findall(text) for item in body.split(",") if item.strip()],
        handles=HANDLE.findall(text),
        structs={name: declarations(body, ";") for name, body in STRUCT.findall(text)},
        functions=function_types(FUNCTION, text),
        inlines=inlines,
    )


def exported_symbols(library):
    """The version of each symbol that the library defines."""
    rows = [line.split() for line in run("nm", "--dynamic", "--defined-only", library).splitlines()]
    # A version is itself listed, as an absolute symbol.
    return {name.partition("@@")[0]: name.partition("@@")[2] for _, kind, name in rows if kind != "A"}


def evaluate(path, lines):
    """Joins (text, C expression or None) pairs into lines, each expression replaced by the compiler's value."""
    statements = "".join(
        f'printf("{text} %lld\\n", (long long)({value}));\n' if value else f'puts("{text}");\n' for text, value in lines
    )
    source = f'#include "{path}"\n#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{statements}}}\n'
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "print_abi"
        run(CC, "-std=c99", "-I", path.parents[1], "-x", "c", "-", "-o", program, stdin=source)
        return run(*EMULATOR, program)


def describe(path, symbols):
    header = read_header(path)
    lines = [(f"macro {name} =", name) for name in header.macros]
    lines += [(f"enum {name} =", name) for name in header.enumerators]
    lines += [(f"handle {name}", None) for name in header.handles]
    for name, fields in header.structs.items():
        lines.append((f"struct {name} of size", f"sizeof({name})"))
        lines += [(f"  {field}: {kind} at", f"offsetof({name}, {field})") for field, kind in fields]
    lines += [(f"inline {name}: {kind}", None) for name, kind in header.inlines.items()]
    lines += [
        (f"function {name}@{symbols.get(name, 'MISSING')}: {kind}", None) for name, kind in header.functions.items()
    ]
    return evaluate(path, lines) if lines else ""


def current_baseline(library):
    """The text of each baseline file, by name. Each header has its own."""
    symbols = exported_symbols(library)
    texts = {f"{path.stem}.txt": describe(path, symbols) for path in HEADERS}
    return {name: text for name, text in texts.items() if text}


def write_baseline(library):
    texts = current_baseline(library)
    for stale in BASELINE.glob("*.txt"):
        stale.unlink()
    for name, text in texts.items():
        (BASELINE / name).write_text(text)


if __name__ == "__main__":
    write_baseline(sys.argv[1])
