"""Times Tokenizer.encode on one thread, from a list of sentences to their ids, beside tokenizers 1.0.

Each round loads both tokenizers afresh, so neither has
seen any text. The figure is the best round's millions of tokens for a second of processor time.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import serrate
import tokenizers
from huggingface_hub import hf_hub_download

from .real_texts import sentences

ROUNDS = 7
MODELS = [
    ("WordPiece", "sentence-transformers/all-MiniLM-L6-v2"),
    ("Unigram", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    ("BPE", "answerdotai/ModernBERT-base"),
    ("BPE", "FacebookAI/roberta-base"),
    ("BPE", "HuggingFaceTB/SmolLM2-135M-Instruct"),
]


def seconds(encode: Callable[[list[str]], object], texts: list[str]) -> float:
    start = time.process_time()
    encode(texts)
    return time.process_time() - start


def peer(path: str) -> Callable[[list[str]], list[Any]]:
    return functools.partial(tokenizers.Tokenizer.from_file(path).compile().encode_batch, padding=None, truncation=None)


def main() -> None:
    tokenizers.set_max_threads(1)
    texts = sentences()
    print(f"\n## tokenizers, {len(texts)} sentences\n")
    print(f"| kind | file | serrate | tokenizers {tokenizers.__version__} | speed-up |\n|---|---|--:|--:|--:|")
    for kind, model in MODELS:
        path = hf_hub_download(model, "tokenizer.json")
        ids = serrate.Tokenizer.load(path).encode(texts).ids.tolist()
        if ids != [each for row in peer(path)(texts) for each in row.ids]:
            raise SystemExit(f"{model}: the ids differ")
        with serrate.options(threads=1):
            rounds = [
                (seconds(serrate.Tokenizer.load(path).encode, texts), seconds(peer(path), texts)) for _ in range(ROUNDS)
            ]
        ours, theirs = (len(ids) / min(times) / 1e6 for times in zip(*rounds, strict=True))
        print(f"| {kind} | {model.split('/')[1]} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
