"""One run of the benchmarks: finds the chosen cases, and measures them or warms their compilers' caches."""

import argparse
import dataclasses
import importlib
import json
import math
import os
import pkgutil
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import serrate
import torch

from . import chart, families
from .frame import Case, Comparison, Device, Family
from .measure import SERRATE, Ceilings, Row, measure, measure_ceilings, rehearse, warm
from .report import markdown, progress
from .workers import Lost, in_turns

_MOST_PROCESSES = 16
_LEAST_CASES_FOR_A_PROCESS = 4
_DEVICE_BYTES_FOR_A_PROCESS = 4 * 2**30


def _family(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{families.__name__}.{name}"))


class Chosen(NamedTuple):
    family_name: str
    case: Case

    def comparisons(self, device: Device) -> Iterator[Comparison]:
        torch.manual_seed(0)
        return _family(self.family_name).comparisons(self.case, device)

    def lost(self, reason: str) -> list[Row]:
        return [Row(self.family_name, self.case["name"], 0, failures={SERRATE: reason})]


def _choose(selections: Sequence[str], device: Device) -> list[Chosen]:
    known = [module.name for module in pkgutil.iter_modules(families.__path__)]
    chosen = []
    for name, _, wanted in (selection.partition(":") for selection in selections or known):
        if name not in known:
            sys.exit(f"there is no family '{name}'; the families are {', '.join(known)}")
        cases = {case["name"]: case for case in _family(name).cases(device)}
        for case in wanted.split(",") if wanted else cases:
            if case not in cases:
                sys.exit(f"{name} has no case '{case}' on {device.name}; its cases are {', '.join(cases)}")
            chosen.append(Chosen(name, cases[case]))
    return chosen


def _device_name(device: Device) -> str:
    info = serrate.device_info(device.name)
    if device.is_gpu:
        return info.name
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {info.name}, threads: {info.processors}"


def _heading(device: Device, ceilings: Ceilings) -> str:
    return (
        f"# {_device_name(device)}\n\n{'Microseconds, ' * device.is_gpu}{str(device.dtype).removeprefix('torch.')}; "
        f"serrate {serrate.__version__}, PyTorch {torch.__version__}. The floor is set by a copy rate of "
        f"{ceilings.copied_bytes / 1e3:.0f} GB/s or a matrix rate of {ceilings.operations / 1e3:.0f} GFLOP/s."
    )


@dataclasses.dataclass
class _Columns:
    """Which peers to time, and which were asked about."""

    only: list[str] | None
    without: list[str]
    seen: set[str] = dataclasses.field(default_factory=set)

    def is_chosen(self, column: str) -> bool:
        self.seen.add(column)
        return column not in self.without and (self.only is None or column in self.only)


@dataclasses.dataclass
class _Measuring:
    """Measures cases, in this process or as a `workers.Job`."""

    device: Device
    ceilings: Ceilings
    columns: _Columns

    def rows(self, entry: Chosen) -> list[Row]:
        return [
            measure(comparison, entry.case, self.device, self.ceilings, self.columns.is_chosen)
            for comparison in entry.comparisons(self.device)
        ]

    def prepare(self, item: Chosen) -> None:
        # Idle threads would spin beside the other processes.
        torch.set_num_threads(1)
        for comparison in item.comparisons(self.device):
            rehearse(comparison, self.device, self.columns.is_chosen)
            del comparison
        torch.cuda.empty_cache()

    def work(self, item: Chosen) -> tuple[list[Row], set[str]]:
        rows = self.rows(item)
        torch.cuda.empty_cache()
        return rows, self.columns.seen


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.device == "cuda" and not torch.cuda.is_available():
            sys.exit("--device is cuda, but PyTorch finds no GPU")
        self.options = options
        self.device = Device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.chosen = _choose(options.cases, self.device)
        self.device_name = _device_name(self.device)
        self.columns = _Columns(options.peers, options.without)

    def warm(self) -> bool:
        compiling = [entry for entry in self.chosen if _family(entry.family_name).COMPILES]
        if len(compiling) == 1:
            for comparison in compiling[0].comparisons(self.device):
                warm(comparison, self.columns.is_chosen)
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

    def _processes(self, cases: int) -> int:
        most = min(self.options.threads, _MOST_PROCESSES, math.ceil(cases / _LEAST_CASES_FOR_A_PROCESS))
        if self.device.is_gpu:
            torch.cuda.empty_cache()
            most = min(most, torch.cuda.mem_get_info()[0] // _DEVICE_BYTES_FOR_A_PROCESS)
        return max(int(most), 1)

    def _measured(self, job: _Measuring) -> Iterator[tuple[int, list[Row]]]:
        """Each case's place among the chosen, and its rows."""
        quick = [index for index, entry in enumerate(self.chosen) if entry.case.get("quick")]
        for index, entry in enumerate(self.chosen):
            if index in quick:
                continue
            try:
                yield index, job.rows(entry)
            except OSError as error:  # Such as a model that cannot be downloaded.
                yield index, entry.lost(str(error))
        for place, result in in_turns(job, [self.chosen[index] for index in quick], self._processes(len(quick))):
            if isinstance(result, Lost):
                yield quick[place], self.chosen[quick[place]].lost(result.reason)
            else:
                rows, columns_seen = result
                self.columns.seen |= columns_seen
                yield quick[place], rows

    def measure(self) -> bool:
        ceilings = measure_ceilings(self.device)
        found: list[list[Row]] = [[] for _ in self.chosen]
        rows: list[Row] = []
        for index, new_rows in self._measured(_Measuring(self.device, ceilings, self.columns)):
            found[index] = new_rows
            print("\n".join(map(progress, new_rows)), file=sys.stderr, flush=True)
            rows = [row for case_rows in found for row in case_rows]
            self._save(ceilings, rows)
        print(markdown(_heading(self.device, ceilings), rows, self.device.is_gpu))
        if self.options.chart and rows:
            first = [row for row in rows if row.table == rows[0].table]
            self.options.chart.write_text(chart.svg(f"{first[0].table} on {self.device_name}", first))
        for name in sorted({*(self.options.peers or ()), *self.options.without} - self.columns.seen):
            print(f"note: none of these cases has a peer named '{name}'", file=sys.stderr)
        return not any(row.failures for row in rows)

    def _save(self, ceilings: Ceilings, rows: Sequence[Row]) -> None:
        if self.options.json:
            record = {"device": self.device_name, "serrate": serrate.__version__, "torch": torch.__version__}
            record |= {"ceilings": dataclasses.asdict(ceilings), "rows": [vars(row) for row in rows]}
            # A run that is stopped must leave a whole file.
            partial = self.options.json.with_name(self.options.json.name + ".partial")
            partial.write_text(json.dumps(record, indent=1) + "\n")
            partial.replace(self.options.json)


def run(options: argparse.Namespace) -> bool:
    """Whether every result was right, and every peer that should run did."""
    with serrate.options(threads=options.threads):
        session = Session(options)
        return session.warm() if options.warm else session.measure()
