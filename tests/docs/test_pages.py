"""What the manual links to and names exists, and none of its blocks escapes test_blocks.py."""

import json
import re
import statistics

import pytest
from pages import BLOCKS, PAGES, ROOT, blocks_of, name_of, prose_of

FOLDERS = ("benchmarks", "bindings", "cmake", "examples", "include", "make", "scripts", "src", "tests")
SOURCES = [
    path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


def links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if "://" not in target:
            yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def named(pattern):
    spans = [(name_of(page), span) for page in PAGES for span in re.findall(r"`([^`]*)`", prose_of(page))]
    return {(page, name) for page, span in spans for name in re.findall(pattern, span)}


def test_links_lead_to_files_and_headings():
    found = [(name_of(page), path, anchor) for page in PAGES for path, anchor in links(page)]
    assert [link for link in found if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []


def test_every_page_is_within_two_links_of_the_readme():
    near = {path for path, _ in links(PAGES[0]) if path in PAGES}
    assert set(PAGES[1:]) - near - {path for page in near for path, _ in links(page)} == set()


def test_named_source_files_exist():
    paths = "".join(f"{path}\n" for path in SOURCES)
    names = named(r"^(?!.*FAMILY)\w[\w/]*\.(?:h|hpp|cpp|cu|cuh|py|go|java|sh)$")
    assert len(names) > 50
    assert sorted((page, name) for page, name in names if f"/{name}\n" not in paths) == []


def test_paths_from_the_root_exist():
    names = named(rf"^(?!.*FAMILY)(?:{'|'.join(FOLDERS)})/[\w/.]*$")
    assert len(names) > 10
    assert sorted((page, name) for page, name in names if not (ROOT / name).exists()) == []


def test_the_performance_page_describes_each_batch_as_it_is():
    page = (ROOT / "docs/performance.md").read_text()
    families = json.loads((ROOT / "benchmarks/workloads.json").read_text()).values()
    batches = {case["name"]: case["lengths"] for cases in families for case in cases if "lengths" in case}
    assert batches
    for name, lengths in batches.items():
        figures = (len(lengths), sum(lengths), int(statistics.median(lengths)), max(lengths))
        assert f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |" in page


def test_named_entries_constants_and_variables_exist():
    code = "".join(path.read_text(errors="replace") for path in [ROOT / "CMakeLists.txt", *SOURCES])
    words = set(re.findall(r"(?:serrate|SERRATE)_\w+", code))
    names = named(r"\b(?:serrate_[a-z\d_]*[a-z\d]|SERRATE_\w*[A-Z\d])\b")
    assert len(names) > 50
    assert sorted((page, name) for page, name in names if name not in words) == []


def test_every_block_is_run_or_gives_a_reason():
    assert [f"{block}: {block.complaint()}" for block in BLOCKS if block.complaint()] == []
    assert [name_of(page) for page in PAGES if re.search(r"^[ >]*(```|~~~)", prose_of(page), re.MULTILINE)] == []


@pytest.mark.parametrize("info", ["", "text", "rust", "python skip", "text sample gpu", "c from=Makefile"])
def test_a_block_without_a_reason_is_noticed(info, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"1. A step\n   ```{info}\n   no such line\n   ```\n")
    (block,) = blocks_of(page)
    assert block.complaint()
