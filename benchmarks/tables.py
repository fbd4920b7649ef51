"""Rows of figures as Markdown tables: in full, or in the short forms that docs/performance.md uses."""

import re
import statistics
from collections.abc import Iterable, Sequence

from .measure import PORTABLE, SERRATE, Row

_NONE = "-"
_SWEEP_MARK = 0.85
_TENFOLD_MARK = 10.5
_WORST_SHOWN = 3
# Such as 64x16-d128-float16, or 64x~16-d128-float16 where 16 is the median of drawn lengths.
_SHAPE = re.compile(r"(?P<batch>\d+)x(?P<ragged>~?)(?P<length>\d+)-d(?P<dim>\d+)-")
_LENGTH_BANDS = {"1 to 16": 16, "17 to 128": 128, "129 to 1,024": 1024, "longer": float("inf")}
_WORDS = ("case", "best peer", "call", "against", "operation", "peer")


def _time(microseconds: float | None) -> str:
    if microseconds is None:
        return _NONE
    return f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:.0f}"


def _figure(ratio: float | None) -> str:
    return _NONE if ratio is None else f"{ratio:.2f}"


def _ratio(row: Row) -> float:
    assert row.best_peer
    return row.ratios[row.best_peer]


def _ranked(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.best_peer]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _table(lines: Sequence[dict[str, str]]) -> str:
    """Columns without a figure are left out."""
    names = _distinct(name for line in lines for name in line)
    shown = [name for name in names if any(line.get(name, _NONE) != _NONE for line in lines)]
    rule = "".join("---|" if index == 0 or name in _WORDS else "--:|" for index, name in enumerate(shown))
    body = (f"| {' | '.join(line.get(name, _NONE) for name in shown)} |" for line in lines)
    return "\n".join([f"| {' | '.join(shown)} |", f"|{rule}", *body]) if shown else ""


def cells(row: Row, columns: Iterable[str] = (SERRATE,)) -> dict[str, str]:
    line = {"case": row.case, "floor": _time(row.floor)}
    line |= {name: "failed" if name in row.failures else _time(row.times.get(name)) for name in columns}
    line["serrate's kernels"] = _time(row.serrate_kernels)
    line["of floor"] = f"{row.floor / row.times[SERRATE]:.0%}" if SERRATE in row.times else _NONE
    line["ratio"] = _figure(_ratio(row) if row.best_peer else None)
    line["best peer"] = row.best_peer or _NONE
    return line


def full(rows: Sequence[Row]) -> str:
    """A column for each peer. The best is named if there are several."""
    peers = _distinct(name for row in rows for name in (*row.times, *row.refusals))
    rivals = [name for name in peers if name not in (PORTABLE, SERRATE)]
    lines = [cells(row, [*rivals, PORTABLE, SERRATE]) for row in rows]
    if len(rivals) == 1:
        lines = [line | {"best peer": _NONE} for line in lines]
    return _table(lines)


def by_call(rows: Sequence[Row]) -> str:
    """Rows of several tables, each beside its best peer."""
    kept = ("case", "floor", SERRATE, "of floor", "ratio")
    return _table(
        [
            {"call": row.table} | {name: cells(row)[name] for name in kept} | {"against": row.best_peer or _NONE}
            for row in rows
        ]
    )


def by_operation(rows: Sequence[Row]) -> str:
    """serrate's time and its share of the floor, with a column for each case."""

    def cell(row: Row) -> str:
        return "{serrate} ({of floor})".format_map(cells(row))

    titles = _distinct(row.table for row in rows)
    return _table(
        [{"operation": title} | {row.case: cell(row) for row in rows if row.table == title} for title in titles]
    )


def in_milliseconds(rows: Sequence[Row]) -> str:
    """Rows of several tables, for the CPU."""

    def line(row: Row) -> dict[str, str]:
        times = {"its time": row.times.get(row.best_peer or ""), SERRATE: row.times.get(SERRATE)}
        figures = {name: _NONE if time is None else f"{time / 1e3:.1f}" for name, time in times.items()}
        names = {"operation": row.table, "case": row.case, "peer": row.best_peer or _NONE}
        return names | figures | {"ratio": cells(row)["ratio"]}

    return _table([line(row) for row in rows])


def _worst_by_shape(rows: Sequence[Row]) -> str:
    worst: dict[int, dict[str, float]] = {}
    for row in _ranked(rows):
        if shape := _SHAPE.match(row.case):
            band = next(name for name, longest in _LENGTH_BANDS.items() if int(shape["length"]) <= longest)
            band = "ragged" if shape["ragged"] else band
            line = worst.setdefault(int(shape["dim"]), {})
            line[band] = min(line.get(band, _ratio(row)), _ratio(row))
    bands = (*_LENGTH_BANDS, "ragged")
    return _table(
        [{"head size": str(dim)} | {band: _figure(worst[dim].get(band)) for band in bands} for dim in sorted(worst)]
    )


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def sweep(rows: Sequence[Row]) -> str:
    """Counts, the worst ratio of each kind of shape, and every shape that is under the mark."""
    ranked = sorted(_ranked(rows), key=_ratio)
    if not ranked:
        return "No shape has a ratio."
    under = [row for row in ranked if _ratio(row) < _SWEEP_MARK]
    behind = sum(_ratio(row) < 1 for row in ranked)
    worst = ", ".join(f"{_ratio(row):.2f} (`{row.case}`)" for row in ranked[:_WORST_SHOWN])
    counts = f"Of {len(ranked)} shapes, {behind} have a ratio under 1"
    counts += f" and {len(under)} under {_SWEEP_MARK}." if under else "."
    if len(ranked) < len(rows):
        counts += f" Another {len(rows) - len(ranked)} have none."
    kept = ("case", SERRATE, "ratio", "best peer")
    return _paragraphs(
        f"{counts} The median is {statistics.median(map(_ratio, ranked)):.2f}, and the worst are\n{worst}.",
        "The worst ratio by head size and sequence length:",
        _worst_by_shape(rows),
        f"Every shape under {_SWEEP_MARK}, as sequences x length and head size:" if under else "",
        _table([{name: cells(row)[name] for name in kept} for row in under]),
    )


def _costs_by_head_size(rows: Sequence[Row]) -> str:
    lines: dict[str, dict[str, str]] = {}
    for row in _ranked(rows):
        if shape := _SHAPE.match(row.case):
            title = f"{row.table}, {int(shape['batch']):,} x {int(shape['length']):,}"
            lines.setdefault(title, {"time, over `plain`": title})[shape["dim"]] = _figure(1 / _ratio(row))
    return _table(list(lines.values()))


def options(rows: Sequence[Row]) -> str:
    """What attention's options and float32 cost."""
    named = [row for row in _ranked(rows) if not _SHAPE.match(row.case)]
    lines = []
    for title in _distinct(row.table for row in named):
        own = [row for row in named if row.table == title]
        lines.append(
            {"time": f"{title}, over `{own[0].best_peer}`"} | {row.case: _figure(1 / _ratio(row)) for row in own}
        )
    costs = _costs_by_head_size([row for row in rows if row.table != "float32"])
    ratios = _worst_by_shape([row for row in rows if row.table == "float32"])
    return _paragraphs(
        _table(lines),
        costs and "By head size, for sequences x length:",
        costs,
        ratios and "The ratio in float32, by head size and sequence length:",
        ratios,
    )


def tenfold(rows: Sequence[Row]) -> str:
    """The peer makes ten calls, so a tenth of its time is one batch's."""
    ranked = _ranked(rows)
    over = [f"`{row.case}`" for row in ranked if 10 / _ratio(row) > _TENFOLD_MARK]
    growth = {row.case: _figure(10 / _ratio(row)) for row in ranked}
    return _paragraphs(
        _table([{"time": "ten batches in one call, over one"} | growth]),
        f"These take more than {_TENFOLD_MARK} times as long: {', '.join(over)}." if over else "",
    )
