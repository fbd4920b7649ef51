"""The long checks of a GPU, in parallel processes: random draws against float64, and compute-sanitizer's four tools.

`launches` lists the library's kernels that the sanitizers' cases never launch.
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

TOOLS = ["racecheck", "memcheck", "synccheck", "initcheck"]
CHECKS = [*TOOLS, "launches", "draws"]
KERNELS_SUITE = "--test-suite=robustness/kernels"
TOOL_OPTIONS = {
    "racecheck": ["--racecheck-num-workers=2"],
    # Its own guess overflows on the portable backward kernel.
    "synccheck": ["--num-cuda-barriers=128"],
    "initcheck": [
        # The tests copy whole tensors to the host, with their gaps; what kernels read is still checked.
        "--check-api-memory-access=no",
        # This one reads back what it stored by cp.async.bulk, and the tool does not see such stores.
        "--kernel-name-exclude=regex=attention_backward_hopper.*Li128E",
    ],
}
RACECHECK_SLOWDOWN = 3
# cuBLASLt's 16-bit kernels hang or fault under racecheck. It skips the first case, and in the second checks only ours.
CUBLASLT_CASE = "dense products: 16-bit cuBLASLt and the tuner"
TUNED_CASE = "dense products: every tiling"
# On Hopper's path, each reuse of a ring's slot is a false report, and allowing them all would hide any true one.
LONG_CASE = "attention backward: many steps"
ACCESS = re.compile(r"^=+ +(?:Error: Race reported between |and )?((?:\w+ access )?at .*)", re.M)
REPORT = re.compile(r"^=+ (?!COMPUTE-SANITIZER|\w+ SUMMARY)[^ =\n].*\n(?:=+  .*\n)*", re.M)
# Reports that are no faults; docs/testing.md says why. A pattern must match all of a report's accesses.
KNOWN_REPORTS = {
    "racecheck": [
        r"(Write access at \S+ \S*attention_backward_hopper<\S+ \(int\)128, .*\n)+",
        r"Write access at \S+ \S*attention_backward_hopper<.*\n((Read access .*\n){4}){1,2}",
        r"Read access at \S+ \S*gemm_kernel<.*SegmentScheduler<.*\n(Write access .* \[\d\d? hazards\]\n)+",
        r"((Read|Write) access at \S+ \S*attention_latent<.*\n){2}",
    ],
    "initcheck": [r"at \S*compare_kernel\(.*\n"],
}
# CUB launches this to learn the device's version, or only names it.
NEVER_LAUNCHED = "EmptyKernel"
# A failure shows each line once, and leaves out those that only tell its repeats apart.
NOISE = re.compile(r"$|launched |=+ *$|=+ +(by thread|Address) ")
MOST_LINES_SHOWN = 100


def without_known_reports(tool: str, output: str) -> tuple[str, int]:
    """The rest of the tool's output, and the number of reports that were taken out."""

    def is_known(report: str) -> bool:
        accesses = "".join(f"{access}\n" for access in ACCESS.findall(report))
        return any(re.fullmatch(known, accesses) for known in KNOWN_REPORTS.get(tool, []))

    known = [report for report in REPORT.findall(output) if is_known(report)]
    return REPORT.sub(lambda report: "" if report[0] in known else report[0], output), len(known)


def is_clean(output: str) -> bool:
    """Whether the tests passed, the tool ran to its end, and it reported nothing."""
    has_ended = re.search(r"^=+ (RACECHECK|ERROR) SUMMARY", output, re.M)
    return "Status: SUCCESS!" in output and bool(has_ended) and not REPORT.search(output)


@dataclass
class Job:
    check: str
    title: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    cases: int | None = None
    output: str = ""
    passed: bool = False

    def run(self, seconds: float) -> None:
        started = time.monotonic()
        # timeout ends the sanitizer's child too.
        result = subprocess.run(
            ["timeout", "--kill-after=1", f"{max(seconds, 0.01)}", *self.command],
            env=os.environ | {"OMP_NUM_THREADS": "1"} | self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        self.output, self.passed = result.stdout, result.returncode == 0
        verdict = "passed" if self.passed else f"FAILED with status {result.returncode}"
        rest, known = without_known_reports(self.check, self.output)
        if result.returncode == 1 and known and is_clean(rest):
            verdict, self.passed = f"passed with {known} known reports", True
        # doctest says nothing of a name that matches no case.
        if self.passed and self.cases and not re.search(rf"test cases: +{self.cases} \|", self.output):
            verdict, self.passed = f"FAILED to run all {self.cases} cases", False
        lines = [f"{self.check} {verdict} in {time.monotonic() - started:.1f} s: {self.title}"]
        if not self.passed:
            lines += dict.fromkeys(line for line in rest.splitlines() if not NOISE.match(line))
        print("\n".join(lines[:MOST_LINES_SHOWN] + lines[MOST_LINES_SHOWN:][-5:]), flush=True)


def output_of(*command: str | Path, stdin: str | None = None) -> str:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", check=True).stdout


def draw_jobs(tests: str, draws: int, shards: int) -> list[Job]:
    bounds = [1 + draws * shard // shards for shard in range(shards + 1)]
    return [
        Job(
            "draws",
            f"seeds {first} to {end - 1}",
            [tests, "--test-suite=robustness/differential"],
            {"SERRATE_TEST_SEED": str(first), "SERRATE_TEST_CASES": str(end - first)},
        )
        for first, end in itertools.pairwise(bounds)
    ]


def sanitizer_jobs(tests: str, tool: str, shards: int) -> list[Job]:
    cases = output_of(tests, KERNELS_SUITE, "--list-test-cases").split("=" * 79)[1].strip().splitlines()
    if not cases:
        sys.exit("gpu_checks: the tests find no GPU")
    sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", "--print-limit=0", "--show-backtrace=no"]
    shards *= RACECHECK_SLOWDOWN if tool == "racecheck" else 1
    sanitizer += ["--max-connections=256", *TOOL_OPTIONS.get(tool, [])]

    def job(chosen: list[str], *options: str, **variables: str) -> Job:
        names = ",".join(case.replace(",", r"\,") for case in chosen)
        command = [*sanitizer, *options, tests, KERNELS_SUITE, f"--test-case={names}"]
        return Job(tool, "; ".join(chosen), command, {"SERRATE_TEST_GUARD_BYTES": "0"} | variables, len(chosen))

    apart = []
    if tool == "racecheck":
        cases = [case for case in cases if case not in (CUBLASLT_CASE, TUNED_CASE, LONG_CASE)]
        apart = [job([TUNED_CASE], "--kernel-name=kns=serrate"), job([LONG_CASE], SERRATE_TEST_BACKENDS="portable")]
    return apart + [job(chosen) for shard in range(shards) if (chosen := cases[shard::shards])]


def kernels_in(tests: str) -> set[str]:
    """The names by which the library that the tests load registers its kernels."""
    (library,) = re.findall(r"libserrate\S* => (\S+)", output_of("ldd", tests))
    strings = output_of("readelf", "--string-dump=.rodata", library)
    # A name may follow other data with no zero in between, so it need not start its line.
    return {name for name in re.findall(r"_ZN(?:7serrate|3cub)\w+$", strings, re.M) if NEVER_LAUNCHED not in name}


def report_launches(tests: str, log: str) -> bool:
    kernels = kernels_in(tests)
    missed = kernels - set(re.findall(r"^launched (\w+)", log, re.M))
    for name in sorted(output_of("c++filt", "--no-params", stdin="\n".join(missed)).splitlines()):
        print("never launched:", re.sub(r"serrate::|cuda::|\(anonymous namespace\)::", "", name))
    print(f"launches: {len(kernels) - len(missed)} of {len(kernels)} kernels")
    return bool(kernels) and not missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", type=Path, help="the program serrate_tests")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--draws", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    parser.add_argument("--shards", type=int, default=2, help="processes for each tool; racecheck gets more")
    parser.add_argument("--seconds", type=float, default=3600, help="what has not finished by then fails")
    parser.add_argument("--launch-log", type=Path, help="liblaunch_log.so; by default, beside the tests")
    options = parser.parse_args()
    tests = str(options.tests.resolve())
    deadline = time.monotonic() + options.seconds
    log_library = (options.launch_log or options.tests.with_name("liblaunch_log.so")).resolve()
    launches = Job("launches", "every case", [tests, KERNELS_SUITE], {"CUDA_INJECTION64_PATH": str(log_library)})
    jobs: list[Job] = []
    for check in options.checks:
        if check == "launches" and not log_library.exists():
            sys.exit(f"gpu_checks: {log_library} is missing; it is built where CMake finds CUPTI")
        if check == "draws":
            jobs += draw_jobs(tests, options.draws, options.jobs)
        else:
            jobs += [launches] if check == "launches" else sanitizer_jobs(tests, check, options.shards)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda job: job.run(deadline - time.monotonic()), jobs))
    if "launches" in options.checks:
        launches.passed &= report_launches(tests, launches.output)
    if "draws" in options.checks:
        print(f"draws: {sum(int(count) for job in jobs for count in re.findall(r'] ([0-9]+) draws', job.output))}")
    failed = sorted({job.check for job in jobs if not job.passed})
    print(f"gpu_checks: failed: {' '.join(failed)}" if failed else "gpu_checks: passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
