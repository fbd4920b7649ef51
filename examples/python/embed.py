"""Embeds the lines of a text with all-MiniLM-L6-v2, and prints the closest pairs.

Needs huggingface_hub and tqdm. The model is downloaded on first use, and is an ordinary padded ONNX
export: serrate fuses its attention and removes its padding as it loads.
"""

import argparse
import functools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import serrate
from numpy.typing import NDArray
from tqdm import tqdm

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model.onnx", "tokenizer.json")
MAX_TOKENS = 256  # The model's own limit.
BATCH_LINES = 128
BLOCK_ROWS = 2048  # Of the matrix of similarities, which is never whole in memory.
SHOWN_LETTERS = 100

Vectors: TypeAlias = NDArray[np.float32]


class Embedder:
    """A sentence model and its tokenizer."""

    def __init__(self, model_file: str, tokenizer_file: str, device: str) -> None:
        dtype = None if device == "cpu" else "float16"
        self.model = serrate.Model.load(model_file, device, dtype=dtype, zero_padding=True)
        self.width = next(iter(self.model.outputs.values())).shape[-1] or 0
        self.tokenizer = serrate.Tokenizer.load(tokenizer_file)

    def embed(self, lines: Sequence[str], on_progress: Callable[[int], object] = int) -> Vectors:
        """A unit vector for each line: the mean of its tokens' states."""
        vectors = np.empty((len(lines), self.width), np.float32)
        # Padding costs nothing, so the lines need no sorting by length.
        for start in range(0, len(lines), BATCH_LINES):
            tokens = self.tokenizer.encode(lines[start : start + BATCH_LINES], max_tokens=MAX_TOKENS)
            lengths = np.diff(tokens.offsets)
            mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
            ids = np.zeros_like(mask)
            ids[mask != 0] = tokens.ids
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            states = next(iter(self.model.run({name: given[name] for name in self.model.inputs}).values()))
            sums = (mask[:, None, :].astype(np.float32) @ states)[:, 0]
            vectors[start : start + len(lengths)] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
            on_progress(len(lengths))
        return vectors


shared_embedder = functools.cache(Embedder)
"""An Embedder that is loaded once in each process."""


def find_files(model: str) -> list[str]:
    """The paths of FILES in a folder, or in a download of a model on the Hugging Face Hub."""
    if Path(model).is_dir():
        paths = [str(Path(model, name)) for name in FILES]
        if not all(Path(path).is_file() for path in paths):
            sys.exit(f"{model} must hold {' and '.join(FILES)}")
        return paths
    from huggingface_hub import hf_hub_download

    try:
        return [hf_hub_download(model, name) for name in FILES]
    except Exception as error:  # The Hub's client passes on those of its HTTP library.
        sys.exit(f"cannot download {model}: {error}\n--model takes a folder that holds {' and '.join(FILES)}")


def default_device() -> str:
    """The first usable GPU, or else the CPU."""
    return next((each.device for each in serrate.devices()[1:] if each.path), "cpu")


def closest_pairs(vectors: Vectors, count: int) -> list[tuple[float, int, int]]:
    """The cosines and the indices of the most similar pairs, best first."""
    best: list[tuple[float, int, int]] = []
    for top in range(0, len(vectors), BLOCK_ROWS):
        for left in range(top, len(vectors), BLOCK_ROWS):
            cosines = vectors[top : top + BLOCK_ROWS] @ vectors[left : left + BLOCK_ROWS].T
            if left == top:
                cosines[np.tril_indices(len(cosines))] = -np.inf
            rows, columns = np.nonzero(cosines > (best[-1][0] if len(best) == count else -np.inf))
            values = cosines[rows, columns]
            kept = np.argpartition(-values, count)[:count] if len(values) > count else range(len(values))
            best += [(float(values[at]), top + int(rows[at]), left + int(columns[at])) for at in kept]
            best = sorted(best, reverse=True)[:count]
    return best


def read_lines(path: Path) -> dict[str, int]:
    """Each distinct line that is not blank, and the number of its first occurrence."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError("it holds a zero byte, as UTF-16 does")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeError as error:
        sys.exit(f"{path} is not UTF-8 text ({error}); save it as UTF-8")
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            lines.setdefault(line.strip(), number)
    if len(lines) < 2:
        sys.exit(f"{path} needs at least two different lines of text")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file with one sentence a line")
    parser.add_argument("--model", default=MODEL, help=f"a model's name, or a folder with {' and '.join(FILES)}")
    parser.add_argument("--device", default=default_device(), help="cpu, cuda or cuda:N")
    parser.add_argument("--pairs", type=int, default=5, help="how many to print")
    arguments = parser.parse_args()
    if arguments.pairs < 1:
        parser.error("--pairs must be 1 or more")
    numbers = read_lines(arguments.text)
    lines = list(numbers)
    model_file, tokenizer_file = find_files(arguments.model)
    try:
        embedder = Embedder(model_file, tokenizer_file, arguments.device)
        started = time.perf_counter()
        with tqdm(total=len(lines), desc="embedding", unit=" lines") as bar:
            vectors = embedder.embed(lines, bar.update)
    except serrate.Error as error:
        sys.exit(str(error))
    seconds, device = time.perf_counter() - started, serrate.device_info(arguments.device)
    print(f"{len(lines)} different lines in {seconds:.2f} s on {device.device} ({device.name}). The closest pairs:")
    for cosine, *pair in closest_pairs(vectors, arguments.pairs):
        print(f"\n{cosine:.3f}")
        for line in (lines[index] for index in pair):
            print(f"  line {numbers[line]}: {line[:SHOWN_LETTERS]}{'...' * (len(line) > SHOWN_LETTERS)}")


if __name__ == "__main__":
    main()
