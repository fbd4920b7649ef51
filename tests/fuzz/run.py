"""Runs the fuzzers, one after the other, from their seeds. What they find is kept in the build folder."""

import argparse
import json
import os
import random
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

ENTRY = (
    'device="NVIDIA H100" path=hopper cublaslt=130100 type=int8 out=int32 layout=rows,rows alignment=16 bias=none '
    "activation=none m=4096 k=4096 n={} -> kernel=wgmma rows=128 microseconds=100.00 time={}"
)
TUNING_FILES = [
    "serrate-tuning 1\n" + ENTRY.format(8, 1),
    f"\ufeffserrate-tuning 1\r\n# A note\r\n\r\n{ENTRY.format(8, 2)}\r\nserrate-tuning 1\n{ENTRY.format(8, 1)}\n",
    f"serrate-tuning 1\n{ENTRY.format(8, 1)}\nlater=field {ENTRY.format(16, 2**63 - 1)} more=1\n",
]
TABLES = [
    "m,k,n\n1,2,3\n",
    'A title\nsep=;\n"N (out)";name;M;k\r\n4.096e+03;"a ""b""";4096,00;1 024\r\n#N/A;c;1;1\r\n',
    "# A note\n512 768  3072\n+1 '2 3.0\n",
    "m|k|n\n4,096|1_000_000|4.000\nk|m|n\n1|2|3\n",
    "512x768X3072",
]
GRAPHS = [
    b"ix\n1batch, length, 2\ncw\n\0\1\0\0\0\0\0nMatMul\nx, w\np\n\nnSoftmax\np\ny\naxis=-1\noy\n",
    b"ix\n2n, 4\nnTranspose\nx\nt\nperm=[1, 0]\nnGelu\nt\ny\napproximate=tanh\noy\n",
    b"ix\n1n, 2, 4, 8\nnAttention\nx, x, x\ny\nis_causal=1, scale=0.5\noy\n",
    b"nConstant\n\ns\nvalue_ints=[2, -1]\nix\n6n, 4\nnReshape\nx, s\ny\n\noy\n",
]


def operations():
    """Those that the headers declare. The files in operations/ must describe each."""
    headers = "".join(path.read_text() for path in (HERE.parents[1] / "include/serrate").glob("*.h"))
    declared = set(re.findall(r"serrate_(\w+)_workspace_size\(\s*serrate_context", headers))
    families = "".join(path.read_text() for path in (HERE / "operations").glob("*.cpp"))
    if missing := declared - set(re.findall(r"ENTRY\((\w+)\)", families)):
        sys.exit(f"tests/fuzz/operations does not describe {sorted(missing)}")
    return declared


def calls(extremes=40):
    """For each entry: its plainest call, and some with a growing share of random choices."""
    generator = random.Random(0)
    for entry in [*range(len(operations())), 129, 130, 131]:
        for share in (0, 0.03, 0.03, 0.1, 0.1, 0.3):
            yield bytes([entry, *(generator.randrange(240) * (generator.random() < share) for _ in range(300))])
        # The first bytes choose the sizes that its tensors share: 2 reads as none, and 255 starts an extreme.
        for _ in range(extremes):
            sizes = generator.choices([b"\0", b"\0", b"\1", b"\2", b"\2", b"\xff%c" % generator.randrange(48)], k=14)
            yield bytes([entry]) + b"".join(sizes)
    yield from (b"\x80\0\0" + graph for graph in GRAPHS)


def tokenizer_files():
    """Each stage with each model, then a zero byte and a text."""
    parts = runpy.run_path(str(HERE.parent / "text/small_tokenizers.py"))
    generator = random.Random(0)
    for _ in range(100):
        file = json.dumps(parts["random_file"](generator), ensure_ascii=False, separators=(",", ":"))
        yield f"{file}\0{parts['random_text'](generator)}".encode()


def folders():
    sys.path.append(str(HERE.parent / "text"))
    return runpy.run_path(str(HERE / "folder_seeds.py"))["seeds"]()


# For each fuzzer, its longest input and its seeds. record_models.py writes those of onnx.
FUZZERS = {
    "shape_table": (
        1024,
        lambda: [table.encode(code) for table in TABLES for code in ("utf-8", "utf-8-sig", "utf-16")],
    ),
    "tuning_cache": (2048, lambda: [text.encode() for text in TUNING_FILES]),
    "arguments": (512, calls),
    "onnx": (16384, list),
    "tokenizer": (8192, tokenizer_files),
    "folder": (16384, folders),
}
# A larger allocation fails, as on a full machine. The library may report that, but not for a small file.
SANITIZER_OPTIONS = "allocator_may_return_null=1:max_allocation_size_mb=64:quarantine_size_mb=64:malloc_context_size=4"


def fuzz(name, build, seconds, runs):
    longest, make_seeds = FUZZERS[name]
    seeds, corpus, failures = (build / "fuzz" / kind / name for kind in ("seeds", "corpus", "failures"))
    if runs is not None:
        corpus = corpus.with_suffix(".short")
        shutil.rmtree(corpus, ignore_errors=True)
    for folder in (seeds, corpus, failures):
        folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(make_seeds()):
        (seeds / str(index)).write_bytes(seed)
    seed_count = len(list(seeds.iterdir()))
    if seed_count == 0:
        sys.exit(f"{seeds} is empty; `make fuzz` fills it")
    options = [f"-max_total_time={seconds}"] if runs is None else ["-seed=1", f"-runs={seed_count + runs}"]
    options += [f"-max_len={longest}", "-len_control=0", "-timeout=30", "-rss_limit_mb=2048", "-malloc_limit_mb=256"]
    options += ["-print_final_stats=1", f"-artifact_prefix={failures}/"]
    log = build / f"fuzz/{name}.log"
    with log.open("w") as output:
        status = subprocess.run(
            [build / f"tests/fuzz/fuzz_{name}", *options, corpus, seeds],
            env={"ASAN_OPTIONS": SANITIZER_OPTIONS, "UBSAN_OPTIONS": "print_stacktrace=1"} | dict(os.environ),
            stderr=output,
            check=False,
        ).returncode
    lines = log.read_text(errors="replace").splitlines()
    summary = [line for line in lines if "DONE" in line or line.startswith("Done")]
    print(f"fuzz {name}:", *(summary if status == 0 else ["FAILED", *lines[-80:]]), sep="\n  ", flush=True)
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(FUZZERS)}; by default, all")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer")
    parser.add_argument("--runs", type=int, help="instead: so many inputs after the seeds, from a fixed random seed")
    given = parser.parse_args()
    outcomes = [fuzz(name, given.build, given.seconds, given.runs) for name in given.names or FUZZERS]
    sys.exit(0 if all(outcomes) else 1)
