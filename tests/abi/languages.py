"""Lists what the Python, Java and Go packages make public, as one line for each declaration.

`python3 tests/abi/languages.py JAR FOLDER` records a release's lists in FOLDER.
"""

import ast
import functools
import re
import sys
import zipfile
from pathlib import Path

from interface import ROOT, run

PACKAGE = ROOT / "bindings/python/serrate"


def python_signature(function):
    arguments = function.args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"({ast.unparse(arguments)})"


def python_class(name, node):
    bases = [ast.unparse(base) for base in node.bases]
    yield from (f"{name} is a {base}" for base in bases or ["class"])
    fields = [item for item in node.body if isinstance(item, ast.AnnAssign)]
    if node.decorator_list or "NamedTuple" in bases:
        texts = [item.target.id + (f"={ast.unparse(item.value)}" if item.value else "") for item in fields]
        yield f"{name}({', '.join('*' if text == '_' else text for text in texts)})"
    else:
        yield from (f"{name}.{item.target.id}" for item in fields if not item.target.id.startswith("_"))
    for item in node.body:
        if isinstance(item, ast.FunctionDef) and not re.match("_[^_]|__reduce__|__repr__", item.name):
            is_property = "property" in map(ast.unparse, item.decorator_list)
            yield f"{name}.{item.name}{'' if is_property else python_signature(item)}"


def python_package(folder, prefix):
    """Reads the source, so that serrate.torch is listed without PyTorch."""
    body = ast.parse((folder / "__init__.py").read_text()).body
    [public] = [node.value for node in body if isinstance(node, ast.Assign) and node.targets[0].id == "__all__"]
    modules = {alias.name: node.module for node in body if isinstance(node, ast.ImportFrom) for alias in node.names}
    for name in ast.literal_eval(public):
        module = folder / modules[name]
        definitions = ast.parse(
            (module / "__init__.py" if module.is_dir() else module.with_suffix(".py")).read_text()
        ).body
        node = [node for node in definitions if getattr(node, "name", None) == name][-1]  # After its overloads.
        if isinstance(node, ast.ClassDef):
            yield from python_class(prefix + name, node)
        else:
            yield prefix + name + python_signature(node)


@functools.cache
def python():
    return [*python_package(PACKAGE, ""), *python_package(PACKAGE / "torch", "torch.")]


def python_promises(lines):
    """What callers may rely on. A function keeps these if it only gains parameters that have defaults."""
    for line in lines:
        name, bracket, parameters = line.partition("(")
        if not bracket:
            yield line
            continue
        found = ast.parse(f"def f({parameters}: ...").body[0].args
        positional = [*found.posonlyargs, *found.args]
        defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
        pairs = list(zip([argument.arg for argument in positional + found.kwonlyargs], defaults, strict=True))
        yield f"{name} requires {[parameter for parameter, default in pairs if default is None]}"
        yield from (f"{name} takes {argument.arg} in place {place}" for place, argument in enumerate(positional))
        yield from (f"{name} takes {parameter}={ast.unparse(default)}" for parameter, default in pairs if default)
        if found.kwarg:
            yield f"{name} takes further keywords"


@functools.cache
def java(jar):
    classes = [name.removesuffix(".class") for name in zipfile.ZipFile(jar).namelist() if name.endswith(".class")]
    text = run("javap", "-J-XX:TieredStopAtLevel=1", "-public", "-constants", "-cp", jar, *sorted(classes))
    text = re.sub(r"\b(serrate|java\.lang|java\.util)\.", "", text).replace("$", ".")
    lines = []
    for kind, name, rest, body in re.findall(
        r"^public (.*?(?:class|interface)) ([\w.]+)(.*) \{\n([^}]*)\}", text, re.M
    ):
        lines.append(f"{name}: {kind}")
        lines += [f"{name}: {part}" for part in re.split(r" (?=implements )", rest.strip()) if part]
        members = re.findall(r"^  public (.*);", body, re.MULTILINE)
        lines += [f"{name}: {member}" for member in members if not re.search(r" (hashCode|equals|valueOf)\(", member)]
    return lines


@functools.cache
def go():
    text = run("go", "doc", "-all", folder=ROOT / "bindings/go")
    text = re.sub(r"\(\n\t([^\n]*),\n\)", r"(\1)", re.sub(r"//.*", "", text))  # Joins a wrapped signature.
    lines, owner = [], None
    for line in text.splitlines():
        words = " ".join(line.split())
        if re.match(r"(func|type|const|var) ", line):
            owner = words.split()[1] if words.endswith(("{", "(")) else None
            lines += [] if owner == "(" else [words.removesuffix(" {")]
        elif line in ("}", ")"):
            owner = None
        elif owner and words:
            names, kind = re.fullmatch(r"((?:\w+, )*\S+) ?(.*)", words).groups()
            prefix = "const " if owner == "(" else f"{owner}."
            lines += [f"{prefix}{name} {kind}".strip() for name in names.split(", ")]
    return lines


if __name__ == "__main__":
    for language, listed in (("python", python()), ("java", java(sys.argv[1])), ("go", go())):
        (Path(sys.argv[2]) / f"{language}.txt").write_text("".join(f"{line}\n" for line in listed))
