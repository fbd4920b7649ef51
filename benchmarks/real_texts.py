"""English text that every machine has: Python's own documentation strings."""

import ast
import functools
import re
import sysconfig
from pathlib import Path


@functools.cache
def _docstrings() -> list[str]:
    found = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                found.append(" ".join((ast.get_docstring(node) or "").split()))
    return list(dict.fromkeys(found))


def sentences() -> list[str]:
    found = (sentence for text in _docstrings() for sentence in re.split(r"(?<=\.) ", text))
    return [sentence for sentence in dict.fromkeys(found) if len(sentence) > 30]


def passages() -> list[str]:
    return [text for text in _docstrings() if len(text) > 200]
