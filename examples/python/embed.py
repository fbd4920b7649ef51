"""Embeds the lines of a text, and prints the closest pairs.

Needs tqdm, and huggingface_hub to download the model on first use.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import serrate
from numpy.typing import NDArray
from tqdm import tqdm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BLOCK_ROWS = 2048  # Of the matrix of similarities, which is never whole in memory.
SHOWN_LETTERS = 100


def embed(model: serrate.TextModel, lines: list[str]) -> NDArray[np.float32]:
    """A unit vector for each line. One call would do, but for the progress bar."""
    step = 512 if model.device == "cpu" else 32768
    vectors = np.empty((len(lines), model.dimensions), np.float32)
    with tqdm(total=len(lines), desc="embedding", unit=" lines") as bar:
        for start in range(0, len(lines), step):
            block = model.embed(lines[start : start + step])
            vectors[start : start + step] = block / np.linalg.norm(block, axis=1, keepdims=True)
            bar.update(len(block))
    return vectors


def closest_pairs(vectors: NDArray[np.float32], count: int) -> list[tuple[float, int, int]]:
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
    parser.add_argument("--model", default=MODEL, help="a model's folder, or its name on the Hugging Face hub")
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default, a GPU if there is one")
    parser.add_argument("--pairs", type=int, default=5, help="how many to print")
    arguments = parser.parse_args()
    if arguments.pairs < 1:
        parser.error("--pairs must be 1 or more")
    numbers = read_lines(arguments.text)
    lines = list(numbers)
    try:
        model = serrate.TextModel.load(arguments.model, arguments.device)
        started = time.perf_counter()
        vectors = embed(model, lines)
    except serrate.Error as error:
        sys.exit(str(error))
    seconds, device = time.perf_counter() - started, serrate.device_info(model.device)
    print(f"{len(lines)} different lines in {seconds:.2f} s on {device.device} ({device.name}). The closest pairs:")
    for cosine, *pair in closest_pairs(vectors, arguments.pairs):
        print(f"\n{cosine:.3f}")
        for line in (lines[index] for index in pair):
            print(f"  line {numbers[line]}: {line[:SHOWN_LETTERS]}{'...' * (len(line) > SHOWN_LETTERS)}")


if __name__ == "__main__":
    main()
