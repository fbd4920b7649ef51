"""The library named by SERRATE_LIBRARY has the ABI of the baseline, and its headers keep the ABI's rules."""

import difflib
import os
import re
import unittest

from interface import BASELINE, CC, CXX, HEADERS, INCLUDE, current_baseline, exported_symbols, read_header, run

LIBRARY = os.environ["SERRATE_LIBRARY"]
RUN_TIMES = r"(libc|libm|libdl|librt|libpthread|ld-linux[\w-]*|libgcc_s|libstdc\+\+)\.so[.\d]*"
FIELD_TYPES = r"int32_t|int64_t|float|double|serrate_tensor|(int32_t|int64_t|char)\[\d+\]"
STRICT = ["-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Wpadded", "-Werror", "-fsyntax-only"]


class Library(unittest.TestCase):
    def test_matches_the_baseline(self):
        found = current_baseline(LIBRARY)
        kept = {path.name: path.read_text() for path in BASELINE.glob("*.txt")}
        changes = [
            line
            for name in sorted(found.keys() | kept.keys())
            for line in difflib.unified_diff(
                kept.get(name, "").splitlines(True), found.get(name, "").splitlines(True), name, "this build", n=1
            )
        ]
        if changes:
            self.fail("The ABI has changed. If the change only adds, run `make abi-baseline`.\n" + "".join(changes))

    def test_exports_what_the_headers_declare_and_nothing_else(self):
        declared = {name for path in HEADERS for name in read_header(path).functions}
        self.assertEqual(set(exported_symbols(LIBRARY)), declared)

    def test_keeps_its_soname_and_needs_only_the_c_and_cpp_run_times(self):
        dynamic = run("readelf", "--dynamic", LIBRARY)
        self.assertEqual(re.findall(r"\(SONAME\).*\[(.*)\]", dynamic), ["libserrate.so.1"])
        needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
        self.assertIn("libc.so.6", needed)
        self.assertEqual([name for name in needed if not re.fullmatch(RUN_TIMES, name)], [])


class Headers(unittest.TestCase):
    def test_each_compiles_alone_and_twice_without_implicit_padding(self):
        for path in HEADERS:
            for compiler in ([CC, "-x", "c", "-std=c99"], [CXX, "-x", "c++", "-std=c++11"]):
                with self.subTest(header=path.name, language=compiler[2]):
                    run(*compiler, *STRICT, "-I", INCLUDE, "-", stdin=f"#include <serrate/{path.name}>\n" * 2)

    def test_serrate_h_includes_every_family(self):
        included = re.findall(r'#include "serrate/(.*)"', (INCLUDE / "serrate/serrate.h").read_text())
        self.assertEqual({*included, "serrate.h"}, {path.name for path in HEADERS})

    def test_every_name_has_the_prefix(self):
        for header in map(read_header, HEADERS):
            for name in (*header.handles, *header.structs, *header.functions, *header.inlines):
                self.assertRegex(name, r"^serrate_[a-z0-9_]+$")
            for name in (*header.macros, *header.enumerators):
                self.assertRegex(name, r"^SERRATE_[A-Z0-9_]+$")

    def test_structs_are_versioned_and_hold_fixed_width_signed_fields(self):
        for header in map(read_header, HEADERS):
            for name, fields in header.structs.items():
                with self.subTest(struct=name):
                    self.assertEqual([field for field in fields if not re.fullmatch(FIELD_TYPES, field[1])], [])
                    if name != "serrate_tensor":
                        self.assertEqual(fields[0], ("struct_size", "int64_t"))


if __name__ == "__main__":
    unittest.main()
