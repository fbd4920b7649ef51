"""Markdown tables."""

from collections.abc import Sequence

from .measure import PORTABLE, SERRATE, Row


def _time(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    return f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:.0f}"


def _cells(row: Row, columns: Sequence[str]) -> dict[str, str]:
    cells = {"case": row.case, "floor": _time(row.floor)}
    cells |= {name: "failed" if name in row.failures else _time(row.times.get(name)) for name in columns}
    cells["serrate's kernels"] = _time(row.serrate_kernels)
    cells["of floor"] = f"{row.floor / row.times[SERRATE]:.0%}" if SERRATE in row.times else "-"
    cells["ratio"] = f"{row.ratios[row.best_peer]:.2f}" if row.best_peer else "-"
    cells["best peer"] = row.best_peer or "-"
    return cells


def progress(row: Row) -> str:
    """One line, so that a run that is cut short has still told what it found."""
    cells = _cells(row, list(row.times | row.failures))
    case = cells.pop("case")
    return f"{row.table} {case}: " + ", ".join(f"{name} {cell}" for name, cell in cells.items() if cell != "-")


def _table(title: str, rows: Sequence[Row]) -> list[str]:
    peers = dict.fromkeys(name for row in rows for name in (*row.times, *row.refusals))
    columns = [*(name for name in peers if name not in (PORTABLE, SERRATE)), PORTABLE, SERRATE]
    cells = [_cells(row, columns) for row in rows]
    shown = [name for name in cells[0] if any(line[name] != "-" for line in cells)]
    lines = [f"## {title}", "", f"| {' | '.join(shown)} |", "|---|" + "--:|" * (len(shown) - 1)]
    lines += [f"| {' | '.join(line[name] for name in shown)} |" for line in cells]
    notes = [f"- {row.case}: {name} refused. {text}" for row in rows for name, text in row.refusals.items()]
    notes += [f"- {row.case}: {name} FAILED. {text}" for row in rows for name, text in row.failures.items()]
    return [*lines, "", *notes, ""] if notes else [*lines, ""]


def markdown(heading: str, rows: Sequence[Row]) -> str:
    lines = [heading, ""]
    for title in dict.fromkeys(row.table for row in rows):
        lines += _table(title, [row for row in rows if row.table == title])
    return "\n".join(lines)
