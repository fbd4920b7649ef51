"""From a list of real texts to a NumPy array of their vectors, with a public model."""

import functools
import importlib
import itertools
import random
import sys
import time
from collections.abc import Iterator

import serrate
import torch

from .. import real_texts
from ..frame import Call, Case, Comparison, Device, Peer, Tensor

COMPILES = False

_MINILM = {"model": "sentence-transformers/all-MiniLM-L6-v2", "texts": real_texts.sentences}
_MPNET = {"model": "sentence-transformers/all-mpnet-base-v2", "texts": real_texts.passages}
_BATCH_SIZES = {"cuda": (64, 128, 256, 512, 1024), "cpu": (16, 32, 64, 128)}
_TOKENS_OF_A_RUN = 32768


def cases(device: Device) -> list[Case]:
    if not device.is_gpu:
        return [{"name": "minilm-sentences", "count": 1000, **_MINILM}]
    return [
        {"name": "minilm-sentences", "count": 16000, **_MINILM},
        {"name": "mpnet-passages", "count": 3000, **_MPNET},
    ]


def _sentence_transformers(name: str, device: Device, texts: list[str]) -> Call:
    """It runs at the batch size that is fastest on a sample."""
    dtype = torch.float16 if device.is_gpu else torch.float32
    kind = importlib.import_module("sentence_transformers").SentenceTransformer
    model = kind(name, device=device.name, model_kwargs={"dtype": dtype})

    def seconds(batch_size: int) -> float:
        start = time.perf_counter()
        model.encode(texts[: len(texts) // 5], batch_size=batch_size)
        return time.perf_counter() - start

    @functools.cache
    def best_batch_size() -> int:
        best = min(_BATCH_SIZES[device.name] * 2, key=seconds)
        print(f"sentence_transformers: batches of {best}", file=sys.stderr)
        return best

    return lambda given: model.encode(given, batch_size=best_batch_size())


def _model_alone(folder: str, model: serrate.TextModel, tokens: serrate.Tokens) -> Call:
    """The network on tokens that are on the device already. Its states stay there."""
    network = serrate.Model.load(folder, model.device, dtype=model.dtype, zero_padding=True)
    ids = torch.as_tensor(tokens.ids).to(model.device, torch.int64)
    inputs = {name: ids if name == "input_ids" else ids * 0 for name in network.inputs if name != "attention_mask"}
    cuts = [*tokens.offsets.searchsorted(range(0, len(ids), _TOKENS_OF_A_RUN)), len(tokens.offsets) - 1]
    runs = [tokens.offsets[first : last + 1] for first, last in itertools.pairwise(cuts)]

    def run(_: list[str]) -> Tensor:
        for offsets in runs:
            given = {name: each[offsets[0] : offsets[-1]] for name, each in inputs.items()}
            states = network.run_packed(given, offsets - offsets[0])
        return states

    return run


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    texts = random.Random(0).choices(case["texts"](), k=case["count"])
    model = serrate.TextModel.load(case["model"], device.name)
    folder = importlib.import_module("huggingface_hub").snapshot_download(case["model"], allow_patterns="*.json")
    tokens = serrate.Tokenizer.load(f"{folder}/tokenizer.json").encode(texts, max_tokens=model.max_tokens)
    print(f"{case['name']}: {len(texts)} texts, {len(tokens.ids)} tokens, in {model.dtype}", file=sys.stderr)
    sizes = importlib.import_module("transformers").AutoConfig.from_pretrained(folder)
    weights = sizes.num_hidden_layers * sizes.hidden_size * (4 * sizes.hidden_size + 2 * sizes.intermediate_size)
    peers = {
        "sentence_transformers": Peer(_sentence_transformers(case["model"], device, texts)),
        "model_alone": Peer(_model_alone(folder, model, tokens), same_result=False, ranked=False),
    }
    yield Comparison(
        "text",
        weights * device.element_bytes,
        2 * weights * len(tokens.ids),
        [(texts,)],
        model.embed,
        peers,
        tolerance=0.01 if device.is_gpu else 1e-4,
        has_portable=False,
        by_wall_clock=True,
    )
