"""One run of the benchmarks: finds the chosen cases, and measures them or warms their compilers' caches."""

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import serrate
import torch

from . import chart, families
from .frame import Case, Device, Family
from .measure import Ceilings, Row, measure, measure_ceilings, warm
from .report import markdown, progress


class Chosen(NamedTuple):
    family_name: str
    family: Family
    case: Case


def _choose(selections: Sequence[str], device: Device) -> list[Chosen]:
    known = [module.name for module in pkgutil.iter_modules(families.__path__)]
    chosen = []
    for name, _, wanted in (selection.partition(":") for selection in selections or known):
        if name not in known:
            sys.exit(f"there is no family '{name}'; the families are {', '.join(known)}")
        family = cast(Family, importlib.import_module(f"{families.__name__}.{name}"))
        cases = {case["name"]: case for case in family.cases(device)}
        for case in wanted.split(",") if wanted else cases:
            if case not in cases:
                sys.exit(f"{name} has no case '{case}' on {device.name}; its cases are {', '.join(cases)}")
            chosen.append(Chosen(name, family, cases[case]))
    return chosen


def _device_name(device: Device) -> str:
    info = serrate.device_info(device.name)
    if device.is_gpu:
        return info.name
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {info.name}, threads: {info.processors}"


def _heading(device: Device, ceilings: Ceilings) -> str:
    return (
        f"# {_device_name(device)}\n\nMicroseconds, {str(device.dtype).removeprefix('torch.')}; "
        f"serrate {serrate.__version__}, PyTorch {torch.__version__}. The floor is set by a copy rate of "
        f"{ceilings.copied_bytes / 1e3:.0f} GB/s or a matrix rate of {ceilings.operations / 1e3:.0f} GFLOP/s."
    )


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.device == "cuda" and not torch.cuda.is_available():
            sys.exit("--device is cuda, but PyTorch finds no GPU")
        self.options = options
        self.device = Device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.chosen = _choose(options.cases, self.device)
        self.columns_seen: set[str] = set()

    def is_chosen(self, column: str) -> bool:
        self.columns_seen.add(column)
        return column not in self.options.without and (self.options.peers is None or column in self.options.peers)

    def warm(self) -> bool:
        compiling = [entry for entry in self.chosen if entry.family.COMPILES]
        if len(compiling) == 1:
            for comparison in compiling[0].family.comparisons(compiling[0].case, self.device):
                warm(comparison, self.is_chosen)
            return True
        command = [sys.executable, "-m", __package__, "--warm", f"--device={self.device.name}"]
        command += [f"--threads={self.options.threads}", f"--without={','.join(self.options.without)}"]
        command += [] if self.options.peers is None else [f"--peers={','.join(self.options.peers)}"]
        # Each process would otherwise start a compiler for every core.
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}

        def succeeds(entry: Chosen) -> bool:
            return subprocess.call([*command, f"{entry.family_name}:{entry.case['name']}"], env=environment) == 0

        with ThreadPoolExecutor(self.options.threads) as pool:
            return all(list(pool.map(succeeds, compiling)))

    def measure(self) -> bool:
        ceilings = measure_ceilings(self.device)
        rows: list[Row] = []
        for _, family, case in self.chosen:
            torch.manual_seed(0)
            for comparison in family.comparisons(case, self.device):
                rows.append(measure(comparison, case["name"], self.device, ceilings, self.is_chosen))
                print(progress(rows[-1]), file=sys.stderr, flush=True)
                self._save(ceilings, rows)
        print(markdown(_heading(self.device, ceilings), rows))
        if self.options.chart and rows:
            first = [row for row in rows if row.table == rows[0].table]
            self.options.chart.write_text(chart.svg(f"{first[0].table} on {_device_name(self.device)}", first))
        for name in sorted({*(self.options.peers or ()), *self.options.without} - self.columns_seen):
            print(f"note: none of these cases has a peer named '{name}'", file=sys.stderr)
        return not any(row.failures for row in rows)

    def _save(self, ceilings: Ceilings, rows: Sequence[Row]) -> None:
        if self.options.json:
            record = {"device": _device_name(self.device), "serrate": serrate.__version__, "torch": torch.__version__}
            record |= {"ceilings": dataclasses.asdict(ceilings), "rows": [dataclasses.asdict(row) for row in rows]}
            self.options.json.write_text(json.dumps(record, indent=1) + "\n")


def run(options: argparse.Namespace) -> bool:
    """Whether every result was right, and every peer that should run did."""
    with serrate.options(threads=options.threads):
        session = Session(options)
        return session.warm() if options.warm else session.measure()
