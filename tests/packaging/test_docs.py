"""The manual's links lead somewhere, and its first C program does what it says."""

import re

from programs import ROOT, compile_by_pkg_config, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def linked_paths(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^)#]+)[^)]*\)", prose)
    return {(page.parent / target).resolve() for target in targets if "://" not in target}


def test_links_lead_to_files():
    assert [(page.name, path) for page in PAGES for path in linked_paths(page) if not path.exists()] == []


def test_readme_lists_every_page():
    assert set(PAGES[1:]) - linked_paths(PAGES[0]) == set()


def test_first_c_program(prefix, tmp_path):
    (tmp_path / "first.c").write_text(re.search(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)[1])
    assert run(compile_by_pkg_config(prefix, tmp_path / "first", tmp_path / "first.c")) == "2 2 7\n"
