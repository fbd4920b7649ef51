"""Includes run one way: api -> text -> graph -> ops -> runtime -> cpu, cuda -> core.

The command sees the public headers only, and the graph's IR knows neither an importer nor a fused operator.
"""

import os
import re
import tempfile
import unittest
from pathlib import Path

from interface import HEADERS, ROOT

SOURCE = ROOT / "src"
# A folder may include itself, the public headers, and these.
BELOW = {
    "api": {"text", "graph", "ops", "runtime", "cpu", "cuda", "core"},
    "text": {"graph", "ops", "runtime", "cpu", "cuda", "core"},
    "graph": {"ops", "runtime", "cpu", "cuda", "core"},
    "ops": {"runtime", "cpu", "cuda", "core"},
    "runtime": {"cpu", "cuda", "core"},
    "cpu": {"core"},
    "cuda": {"core"},
    "core": set(),
    "cli": set(),
}
ONNX = "graph/import/onnx/"
# The entries that open or build an ONNX model.
ONNX_ENTRIES = {"api/graph.cpp", "api/graph.hpp", "api/model.cpp", "graph/import/huggingface/import.cpp"}


def includes(path):
    return re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', path.read_text(), re.MULTILINE)


def wrong_includes(source):
    """Each include against the direction, and each of a CUDA header outside the CUDA back end."""
    wrong = []
    for path in sorted(source.rglob("*.[ch]*")):
        folder = path.relative_to(source).parts[0]
        for name in includes(path):
            target = next((each.resolve() for each in (path.parent / name, source / name) if each.is_file()), None)
            if target is None:
                is_allowed = folder == "cuda" or not re.match(r"cuda|cub|nvtx|nv/|thrust|cooperative_groups", name)
            else:
                is_allowed = any(target.is_relative_to(source / each) for each in {folder, *BELOW[folder]})
            if not is_allowed:
                wrong.append(f"{path.relative_to(source)} includes {name}")
    return wrong


def wrong_graph_parts(source):
    """Each file outside the ONNX importer that names it, and each include from the IR of the rest of the graph."""
    wrong = []
    for path in sorted(source.rglob("*.[ch]*")):
        file = path.relative_to(source).as_posix()
        targets = [path.parent / name if (path.parent / name).is_file() else source / name for name in includes(path)]
        names = [os.path.relpath(target, source) for target in targets]
        names_onnx = any(name.startswith(ONNX) for name in names) or re.search(r"\bonnx::|::onnx\b", path.read_text())
        if names_onnx and not file.startswith(ONNX) and file not in ONNX_ENTRIES:
            wrong.append(f"{file} names the ONNX importer")
        if file.startswith("graph/ir/"):
            wrong += [f"{file} includes {name}" for name in names if re.match(r"graph/(?!ir/)|ops/", name)]
    return wrong


class Includes(unittest.TestCase):
    def test_run_one_way(self):
        self.assertEqual({path.name for path in SOURCE.iterdir()}, set(BELOW))
        self.assertEqual(wrong_includes(SOURCE.resolve()), [])

    def test_each_kind_of_wrong_include_is_found(self):
        for file, name in (
            ("cpu/new.cpp", "cuda/own.hpp"),
            ("cuda/new.cu", "cpu/own.hpp"),
            ("cuda/new.cuh", "../ops/own.hpp"),
            ("core/new.hpp", "cpu/own.hpp"),
            ("ops/new.cpp", "graph/own.hpp"),
            ("runtime/new.cpp", "ops/own.hpp"),
            ("graph/new.cpp", "api/own.hpp"),
            ("api/new.cpp", "cli/own.hpp"),
            ("cli/new.cpp", "../core/own.hpp"),
            ("ops/new.hpp", "cuda_runtime.h"),
        ):
            with self.subTest(file), tempfile.TemporaryDirectory() as scratch:
                source = Path(scratch).resolve()
                for folder in BELOW:
                    (source / folder).mkdir()
                    (source / folder / "own.hpp").touch()
                (source / file).write_text(f'#include "own.hpp"\n#include "{name}"\n')
                self.assertEqual(wrong_includes(source), [f"{file} includes {name}"])

    def test_the_graph_is_not_onnxs(self):
        self.assertEqual(wrong_graph_parts(SOURCE), [])

    def test_each_way_to_tie_the_graph_to_onnx_is_found(self):
        for file, text, found in (
            ("graph/new.hpp", '#include "graph/import/onnx/source.hpp"', "names the ONNX importer"),
            ("graph/passes/new.cpp", '#include "../import/onnx/source.hpp"', "names the ONNX importer"),
            ("api/new.cpp", "graph::onnx::Source source;", "names the ONNX importer"),
            ("graph/ir/new.cpp", '#include "graph/operators/layer.hpp"', "includes graph/operators/layer.hpp"),
        ):
            with self.subTest(file), tempfile.TemporaryDirectory() as scratch:
                source = Path(scratch)
                for name, contents in ((ONNX + "source.hpp", "namespace serrate::graph::onnx {}"), (file, text)):
                    (source / name).parent.mkdir(parents=True, exist_ok=True)
                    (source / name).write_text(contents)
                self.assertEqual(wrong_graph_parts(source), [f"{file} {found}"])

    def test_the_only_lock_is_the_one_that_a_fork_waits_for(self):
        # CUDA does not survive a fork in any case, and the command never forks.
        paths = [path for path in SOURCE.rglob("*.[ch]*") if path.relative_to(SOURCE).parts[0] not in ("cuda", "cli")]
        locking = {path for path in paths if re.search(r"std::\w*mutex|pthread_(mutex|rwlock)", path.read_text())}
        self.assertEqual(locking, {SOURCE / "core/fork.hpp", SOURCE / "core/fork.cpp"})

    def test_public_headers_need_only_stdint_and_each_other(self):
        allowed = {"stdint.h", *(f"serrate/{path.name}" for path in HEADERS)}
        self.assertEqual({name for path in HEADERS for name in includes(path)} - allowed, set())


if __name__ == "__main__":
    unittest.main()
