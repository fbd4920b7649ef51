"""Times serrate beside its peers, and prints Markdown tables."""

import argparse
import os
import sys
from pathlib import Path


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="FAMILY[:CASE,...]", help="by default, all")
    parser.add_argument("--device", choices=("cuda", "cpu"), help="by default, the GPU if there is one")
    parser.add_argument("--peers", type=_names, metavar="NAME,...", help="time only these beside serrate")
    parser.add_argument("--without", type=_names, default=[], metavar="NAME,...", help="leave these peers out")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="CPU threads, for both sides")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures there")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the first table there, as SVG")
    parser.add_argument(
        "--warm", action="store_true", help="only fill the peers' compile caches, in parallel processes"
    )
    options = parser.parse_intermixed_args()
    if options.threads < 1:
        parser.error(f"--threads is {options.threads}; it must be at least 1")
    for flag, path in (("--json", options.json), ("--chart", options.chart)):
        if path and not path.parent.is_dir():
            parser.error(f"{flag} is in {path.parent}, which is no folder")

    # Each library reads its count when it is loaded, so the import comes after this.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(options.threads)
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    from .session import run

    return 0 if run(options) else 1


if __name__ == "__main__":
    sys.exit(main())
