"""What a run prints."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from . import tables
from .measure import Row

Layout: TypeAlias = Callable[[Sequence[Row]], str]

# The tables that are shown in a short form: a pattern of their names, and the title and layout that they share.
_SECTIONS: tuple[tuple[str, str, Layout], ...] = (
    ("sweep", "sweep", tables.sweep),
    ("(soft cap|ALiBi|dropout|relative bias|padded offsets).*|float32", "options", tables.options),
    ("a .*mask.*", "masks", tables.by_call),
    ("tenfold", "tenfold", tables.tenfold),
    ("HSTU with biases.*", "HSTU's biases", tables.options),
    ("HSTU.*", "HSTU", tables.by_call),
    ("(decode|prefill).*", "KV caches", tables.by_call),
    ("(?!.*bmm).*jagged.*", "other jagged operations", tables.by_operation),
)


def progress(row: Row) -> str:
    """One line, so that a run that is cut short has still told what it found."""
    cells = tables.cells(row, row.times | row.failures)
    case = cells.pop("case")
    return f"{row.table} {case}: " + ", ".join(f"{name} {cell}" for name, cell in cells.items() if cell != "-")


def _section_of(row: Row, is_gpu: bool) -> tuple[str, Layout]:
    if not is_gpu:
        return "all operations, in milliseconds", tables.in_milliseconds
    shared = ((title, layout) for pattern, title, layout in _SECTIONS if re.fullmatch(pattern, row.table))
    return next(shared, (row.table, tables.full))


def sections(rows: Sequence[Row], is_gpu: bool = True) -> dict[str, str]:
    """Each section's Markdown, by title."""
    groups: dict[tuple[str, Layout], list[Row]] = {}
    for row in rows:
        groups.setdefault(_section_of(row, is_gpu), []).append(row)
    return {title: layout(group) for (title, layout), group in groups.items()}


def markdown(heading: str, rows: Sequence[Row], is_gpu: bool = True) -> str:
    notes = [f"- {row.table} {row.case}: {name} refused. {text}" for row in rows for name, text in row.refusals.items()]
    notes += [f"- {row.table} {row.case}: {name} FAILED. {text}" for row in rows for name, text in row.failures.items()]
    parts = sections(rows, is_gpu) | ({"refusals and failures": "\n".join(notes)} if notes else {})
    return "\n\n".join([heading, *(f"## {title}\n\n{text}" for title, text in parts.items())]) + "\n"
