"""The manual's pages, and their fenced blocks. docs/building.md says what a fence's marks mean."""

import dataclasses
import os
import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<info>.*)\n(?P<text>(?s:.*?))^ *(?P=fence) *$", re.MULTILINE)

LANGUAGES = {"python", "c", "cpp", "java", "go", "sh"}
EXTRAS = {"torch", "model", "maven", "graphviz"}
KINDS_OF_TEXT = {"output", "sample", "format"}


def name_of(page):
    """With its folder, since pages in two folders may share a file name."""
    return os.path.relpath(page, ROOT)


@dataclasses.dataclass
class Block:
    page: Path
    line: int
    language: str
    marks: dict[str, str]
    text: str
    output: str | None = None

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"

    @property
    def is_run(self):
        return self.language in LANGUAGES and "from" not in self.marks

    def complaint(self):
        """Why the block is neither run nor excused."""
        if self.language == "text":
            is_excused = len(self.marks) == 1 and self.marks.keys() <= KINDS_OF_TEXT
            return None if is_excused else f"text needs one of the marks {sorted(KINDS_OF_TEXT)}"
        if "from" in self.marks:
            is_excerpt = self.text in (ROOT / self.marks["from"]).read_text()
            return None if is_excerpt else f"it is no excerpt of {self.marks['from']}"
        if self.language not in LANGUAGES:
            return f"nothing runs the language '{self.language}'"
        unknown = self.marks.keys() - EXTRAS - {"gpu", "suites", "file"}
        return f"unknown marks {sorted(unknown)}" if unknown else None


def blocks_of(page):
    source, blocks = page.read_text(), []
    for match in FENCE.finditer(source):
        language, *words = match["info"].split() or [""]
        marks = dict(word.partition("=")[::2] for word in words)
        block = Block(page, source.count("\n", 0, match.start()) + 1, language, marks, textwrap.dedent(match["text"]))
        if "output" in marks:
            assert blocks and blocks[-1].is_run, f"{block} is the output of no block"
            blocks[-1].output = block.text
        blocks.append(block)
    return blocks


def prose_of(page):
    return FENCE.sub("", page.read_text())


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
