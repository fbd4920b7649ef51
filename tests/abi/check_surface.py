"""All that each release made public is still there, in each language, and docs/api.md lists today's entries."""

import functools
import os
import re
import unittest

import languages
from interface import HEADERS, INCLUDE, ROOT, describe, exported_symbols, read_header, run

RELEASES = sorted(folder.name.removeprefix("v") for folder in (ROOT / "tests/abi").glob("v*"))
SYMBOLS = exported_symbols(os.environ["SERRATE_LIBRARY"])
JAR = os.environ["SERRATE_JAR"]
needs_java = unittest.skipUnless(JAR, "the build has no Java package")


def released_headers(release):
    return sorted((ROOT / f"tests/abi/v{release}/vendor/serrate").glob("*.h"))


@functools.cache
def released_entries(release):
    """Each with the symbol version of the first release that had it."""
    names = [name for path in released_headers(release) for name in read_header(path).functions]
    place = RELEASES.index(release)
    return dict.fromkeys(names, f"SERRATE_{release}") | (released_entries(RELEASES[place - 1]) if place else {})


def c_promises(headers, symbols):
    """A struct may grow, unless it is the tensor, and its filler may get a name."""
    for path in headers:
        struct = None
        for line in describe(path, symbols).splitlines():
            if line.startswith("struct "):
                struct = line.split()[1]
            if line.startswith("  "):
                yield from [] if line.startswith("  reserved:") else [f"{struct}.{line.strip()}"]
            elif not line.startswith("struct ") or struct == "serrate_tensor":
                yield f"{path.name}: {line}"


def recorded(release, language):
    return (ROOT / f"tests/abi/v{release}/{language}.txt").read_text().splitlines()


class Growth(unittest.TestCase):
    def assert_keeps(self, promises_of, found):
        found = set(found)
        for release in RELEASES:
            promised = set(promises_of(release))
            self.assertGreater(len(promised), 300)
            self.assertEqual(sorted(promised - found), [], f"release {release} promised these")

    def test_c(self):
        self.assert_keeps(
            lambda release: c_promises(released_headers(release), released_entries(release)),
            c_promises(HEADERS, SYMBOLS),
        )

    def test_python(self):
        promises = languages.python_promises
        self.assert_keeps(lambda release: promises(recorded(release, "python")), promises(languages.python()))

    @needs_java
    def test_java(self):
        self.assert_keeps(lambda release: recorded(release, "java"), languages.java(JAR))

    def test_go(self):
        self.assert_keeps(lambda release: recorded(release, "go"), languages.go())

    def test_a_python_function_may_only_gain_defaults(self):
        def keeps(signature):
            return set(languages.python_promises(["f(a, b=1, *, c=2)"])) <= set(languages.python_promises([signature]))

        self.assertTrue(keeps("f(a, b=1, c=2, d=3, *, e=4)"))
        for broken in ("f(a, b=0, *, c=2)", "f(a, d=0, b=1, *, c=2)", "f(a, b=1, *, c=2, d)", "f(a, *, b=1, c=2)"):
            self.assertFalse(keeps(broken), broken)

    def test_each_client_calls_every_entry_of_its_release(self):
        for release, client in zip(RELEASES, os.environ["SERRATE_CLIENTS"].split(":"), strict=True):
            called = re.findall(r"\b(serrate_\w+)@(\S+)$", run("nm", "-Du", client), re.MULTILINE)
            self.assertEqual(dict(called), released_entries(release))


class Manual(unittest.TestCase):
    def setUp(self):
        rows = [row.split("|")[1:-1] for row in (ROOT / "docs/api.md").read_text().splitlines()]
        self.rows = [[re.findall("`(.*?)`", cell) for cell in row] for row in rows if row and "`serrate_" in row[0]]

    def assert_names_exist(self, column, names):
        listed = {name for row in self.rows for name in row[column]}
        self.assertEqual(sorted(listed - set(names)), [])
        operations = [row for row in self.rows if f"{row[0][0]}_workspace_size" in SYMBOLS]
        self.assertEqual([row[0] for row in operations if not row[column]], [])

    def test_lists_each_entry_once(self):
        entries = [name for name in SYMBOLS if not name.endswith("_workspace_size")]
        self.assertEqual(sorted(name for row in self.rows for name in row[0]), sorted(entries))

    def test_python_names(self):
        self.assert_names_exist(1, (re.match(r"[\w.]+", line)[0] for line in languages.python()))

    @needs_java
    def test_java_names(self):
        members = [re.match(r"([\w.]+):(?:.* (\w+)\()?", line).groups() for line in languages.java(JAR)]
        self.assert_names_exist(2, (f"{owner}.{method}" if method else owner for owner, method in members))

    def test_go_names(self):
        declared = [re.match(r"(?:func|type) (?:\(\w+ \*?(\w+)\) )?(\w+)|([\w.*]+)", line) for line in languages.go()]
        self.assert_names_exist(3, (".".join(filter(None, match.groups())) for match in declared))

    def test_the_changelog_starts_with_this_version(self):
        parts = re.findall(r"VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", (INCLUDE / "serrate/core.h").read_text())
        self.assertEqual(re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1], ".".join(parts))


if __name__ == "__main__":
    unittest.main()
