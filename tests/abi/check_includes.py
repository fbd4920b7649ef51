"""Includes run one way: api -> graph -> ops -> cpu, cuda -> core. The command sees the public headers only."""

import re
import unittest

from interface import HEADERS, ROOT

SOURCE = ROOT / "src"
# A folder may include itself, the public headers, and these.
BELOW = {
    "api": {"graph", "ops", "cpu", "cuda", "core"},
    "graph": {"ops", "cpu", "cuda", "core"},
    "ops": {"cpu", "cuda", "core"},
    "cpu": {"core"},
    "cuda": {"core"},
    "core": set(),
    "cli": set(),
}


def includes(path):
    return re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', path.read_text(), re.MULTILINE)


def folder_of(path):
    return path.resolve().relative_to(SOURCE).parts[0]


def source_files():
    return sorted(path for path in SOURCE.rglob("*") if path.suffix in (".cpp", ".hpp", ".cu", ".cuh", ".h"))


class Includes(unittest.TestCase):
    def test_run_one_way(self):
        edges = [
            (path, target)
            for path in source_files()
            for name in includes(path)
            for target in (path.parent / name, SOURCE / name)
            if target.is_file()
        ]
        self.assertTrue(edges)
        wrong = [
            f"{path.relative_to(ROOT)} includes {target.relative_to(ROOT)}"
            for path, target in edges
            if folder_of(target) not in {folder_of(path), *BELOW[folder_of(path)]}
        ]
        self.assertEqual(wrong, [])

    def test_only_the_cuda_back_end_names_a_cuda_header(self):
        wrong = [
            f"{path.relative_to(ROOT)} includes {name}"
            for path in source_files()
            for name in includes(path)
            if folder_of(path) != "cuda" and re.match(r"cuda|cub|nvtx", name) and not (SOURCE / name).is_file()
        ]
        self.assertEqual(wrong, [])

    def test_public_headers_need_only_stdint_and_each_other(self):
        allowed = {"stdint.h", *(f"serrate/{path.name}" for path in HEADERS)}
        self.assertEqual({name for path in HEADERS for name in includes(path)} - allowed, set())


if __name__ == "__main__":
    unittest.main()
