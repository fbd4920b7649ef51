"""Sets serrate's times from two runs of the benchmarks side by side."""

import argparse
import json
from pathlib import Path


def _times(path: Path) -> dict[tuple[str, str], float]:
    rows = json.loads(path.read_text())["rows"]
    return {(row["table"], row["case"]): row["times"]["serrate"] for row in rows if "serrate" in row["times"]}


def table(before: Path, after: Path) -> str:
    """Markdown, for the rows that both runs have."""
    old, new = _times(before), _times(after)
    lines = ["| operation | case | before, us | after, us | speed-up |", "|---|---|--:|--:|--:|"]
    lines += [
        f"| {' | '.join(row)} | {old[row]:.1f} | {new[row]:.1f} | {old[row] / new[row]:.2f} |"
        for row in new
        if row in old
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs=2, metavar="FILE", help="saved by --json: the earlier, then the later"
    )
    print(table(*parser.parse_args().files))
