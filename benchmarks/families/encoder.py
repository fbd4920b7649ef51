"""Whole encoders, timed by the wall clock around `Model.run`.

On a GPU the model has random weights: a BERT from its ONNX file, or another kind from its folder. Its peers are charged
for the layers alone, while serrate also looks up the embeddings, counts and packs the tokens, and writes a padded
float32 result. On the CPU the model is the public MiniLM, beside ONNX Runtime. serrate's own column is with
`zero_padding`.
"""

import functools
import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import serrate
import torch
import torch.nn.functional as F

from ..frame import Arguments, Call, Case, Comparison, Device, Peer, Tensor, workloads
from ..stacks import Stack, attention_case, head_size, product_shapes
from .attention import visible_pairs

COMPILES = True

_EXPORTS = Path(__file__).parents[2] / "build/benchmarks"
_PUBLIC_MODEL = "Xenova/all-MiniLM-L6-v2"
_MINILM = {"layers": 6, "hidden": 384, "heads": 12, "feed_forward": 1536}
_VOCABULARY = 30522
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OUTPUT = "last_hidden_state"
_CPU_BATCH = 32
_CPU_BATCHES = 2
_CPU_CASES = ("minilm-real-sentences", "minilm-sorted-batches", "minilm-equal-lengths", "minilm-one-query")
_SORTED_BATCHES = 8
_QUERIES = 100
# Each layer rounds its results to bfloat16.
_GPU_TOLERANCE = 0.03
_INT8_TOLERANCE = 0.1


def cases(device: Device) -> list[Case]:
    if device.is_gpu:
        return workloads("encoder")
    return [{"name": name, **_MINILM} for name in _CPU_CASES]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    yield from _on_gpu(case, device) if device.is_gpu else _on_cpu(case, device)


def _work(case: Case, lengths: list[int], device: Device) -> tuple[float, float]:
    """The bytes and operations of the layers."""
    weights = case["layers"] * sum(outputs * inputs for outputs, inputs in product_shapes(case))
    pairs = sum(visible_pairs(attention_case(case | {"lengths": lengths}, layer)) for layer in range(case["layers"]))
    return weights * device.element_bytes, 2 * sum(lengths) * weights + 4 * pairs * case["heads"] * head_size(case)


def _runner(load: Callable[[], serrate.Model]) -> Call:
    model = functools.cache(load)

    def run(*inputs: Tensor) -> Tensor:
        return model().run(dict(zip(INPUTS, inputs, strict=False)))[_OUTPUT]

    return run


def _quantized_peer(name: str, load: Callable[[], serrate.Model], reference: Call, inputs: Arguments) -> Peer:
    """Its accuracy is reported, not checked."""
    run = _runner(load)

    @functools.cache
    def report() -> None:
        real = torch.as_tensor(inputs[1]).bool()
        found, wanted = (torch.as_tensor(call(*inputs))[real] for call in (run, reference))
        cosines = F.cosine_similarity(found, wanted)
        print(
            f"{name}: relative error {(found - wanted).norm() / wanted.norm():.3f}; "
            f"cosine of a token's state: mean {cosines.mean():.4f}, least {cosines.min():.4f}",
            file=sys.stderr,
        )

    return Peer(lambda *arguments: report() or run(*arguments), same_result=False, ranked=False)


def _padded_peers(load: Callable[..., serrate.Model]) -> dict[str, Peer]:
    """What every position costs: by default, and with every key computed too."""
    loads = {"serrate_default": load, "serrate_all_keys": lambda: load(disabled_passes=["remove_padding"])}
    return {name: Peer(_runner(each), same_result=False, ranked=False) for name, each in loads.items()}


def _onnxruntime(path: str) -> Call:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = serrate.device_info("cpu").processors
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda *arrays: session.run([_OUTPUT], dict(zip(INPUTS, arrays, strict=True)))[0]


def _cpu_inputs(name: str, tokenizer_file: str) -> list[Arguments]:
    generator = np.random.default_rng(0)
    if name == "minilm-equal-lengths":
        ids = generator.integers(1000, _VOCABULARY, (_CPU_BATCHES, _CPU_BATCH, 32))
        return [(each, np.ones_like(each), np.zeros_like(each)) for each in ids]
    shapes = {"minilm-sorted-batches": (_SORTED_BATCHES, _CPU_BATCH), "minilm-one-query": (_QUERIES, 1)}
    return _real_sentences(
        tokenizer_file, shapes.get(name, (_CPU_BATCHES, _CPU_BATCH)), name == "minilm-sorted-batches"
    )


def _on_cpu(case: Case, device: Device) -> Iterator[Comparison]:
    download = functools.partial(importlib.import_module("huggingface_hub").hf_hub_download, _PUBLIC_MODEL)
    path, inputs = download("onnx/model.onnx"), _cpu_inputs(case["name"], download("tokenizer.json"))
    load, peer = functools.partial(serrate.Model.load, path), _onnxruntime(path)

    def real_rows(states: Tensor) -> Tensor:
        return states * inputs[0][1][..., None].astype(np.float32)

    nbytes, operations = _work(case, [int(length) for each in inputs for length in each[1].sum(1)], device)
    peers = {"onnxruntime": Peer(peer, restore=real_rows), **_padded_peers(load)}
    own = _runner(lambda: load(zero_padding=True))
    yield Comparison("encoder", nbytes, operations / len(inputs), inputs, own, peers, tolerance=1e-4)
    yield Comparison(
        "encoder in INT8",
        nbytes / device.element_bytes,
        operations / len(inputs) / device.element_bytes,
        inputs,
        _runner(lambda: load(zero_padding=True, int8_linears=True)),
        {"onnxruntime_int8": Peer(_onnxruntime(download("onnx/model_quantized.onnx")), same_result=False)},
        lambda *arrays: real_rows(peer(*arrays)),
        _INT8_TOLERANCE,
    )


def _real_sentences(tokenizer_file: str, shape: tuple[int, int], by_length: bool) -> list[Arguments]:
    """Batches of the sentences of Python's language reference, which every Python has, each padded to its longest."""
    topics = importlib.import_module("pydoc_data.topics").topics
    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n") if part[:1].isupper())
    sentences = [each for part in paragraphs if part.endswith(".") for each in " ".join(part.split()).split(". ")]
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    batches: list[Arguments] = []
    drawn = np.random.default_rng(0).choice(sentences, shape[0] * shape[1], replace=False).tolist()
    if by_length:
        drawn.sort(key=lambda sentence: len(tokenizer.encode(sentence)))
    for chosen in np.reshape(drawn, shape):
        encoded = tokenizer.encode_batch(chosen.tolist())
        batches.append(
            [np.array([getattr(each, part) for each in encoded]) for part in ("ids", "attention_mask", "type_ids")]
        )
    return batches


class _Bert(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        transformers = importlib.import_module("transformers")
        configuration = transformers.BertConfig(
            hidden_size=case["hidden"],
            num_hidden_layers=case["layers"],
            num_attention_heads=case["heads"],
            intermediate_size=case["feed_forward"],
        )
        torch.manual_seed(0)
        self.model = transformers.BertModel(configuration, add_pooling_layer=False)
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(INPUTS, inputs, strict=True))).last_hidden_state


def exported(case: Case) -> Path:
    """The case's model as an ONNX file, which is kept for later runs."""
    path = _EXPORTS / f"bert-{case['layers']}x{case['hidden']}-torch-{torch.__version__}.onnx"
    if not path.exists():
        _EXPORTS.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                _Bert(case),
                padded_inputs([7, 4], "cpu"),
                unfinished,
                input_names=list(INPUTS),
                output_names=[_OUTPUT],
                dynamic_axes={name: {0: "batch", 1: "sequence"} for name in (*INPUTS, _OUTPUT)},
                dynamo=False,
            )
        unfinished.rename(path)
    return path


def padded_inputs(lengths: list[int], device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Random token ids, their mask and their types."""
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).to(device, torch.int64)
    return torch.randint_like(mask, 1, _VOCABULARY) * mask, mask, torch.zeros_like(mask)


def _other_kind(case: Case) -> Any:
    transformers = importlib.import_module("transformers")
    sizes = {"num_key_value_heads": case["kv_heads"], "head_dim": case["head_dim"]} if "kv_heads" in case else {}
    configuration = transformers.AutoConfig.for_model(
        case["kind"],
        vocab_size=_VOCABULARY,
        **{f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")},
        hidden_size=case["hidden"],
        num_hidden_layers=case["layers"],
        num_attention_heads=case["heads"],
        intermediate_size=case["feed_forward"],
        **sizes,
    )
    with torch.device("cuda"):
        return transformers.AutoModel.from_config(configuration).eval().requires_grad_(False)


def _on_gpu(case: Case, device: Device) -> Iterator[Comparison]:
    lengths, is_bert = case["lengths"], "kind" not in case
    # Only BERT takes token types.
    inputs = [padded_inputs(lengths, "cuda")[: 3 if is_bert else 2] for _ in range(200 if sum(lengths) < 1000 else 16)]
    folder = tempfile.TemporaryDirectory()
    stock = functools.cache(lambda: _Bert(case).model.cuda() if is_bert else _other_kind(case))

    @functools.cache
    def reference(*arguments: Tensor) -> Tensor:
        return stock()(**dict(zip(INPUTS, arguments, strict=False))).last_hidden_state * arguments[1][..., None]

    @functools.cache
    def path() -> Path:
        if is_bert:
            return exported(case)
        stock().save_pretrained(folder.name)
        return Path(folder.name)

    def load(**options: Any) -> serrate.Model:
        return serrate.Model.load(path(), "cuda", dtype="bfloat16", **options)

    peers = Stack(case, device).peers()
    for name, option in (("serrate_int8", "int8_linears"), ("serrate_fp8", "fp8_linears")):
        quantized = functools.partial(load, zero_padding=True, **{option: True})
        peers[name] = _quantized_peer(name, quantized, reference, inputs[0])
    with folder:
        yield Comparison(
            "encoder",
            *_work(case, lengths, device),
            inputs,
            _runner(lambda: load(zero_padding=True)),
            peers | (_padded_peers(load) if is_bert else {}),
            reference,
            _GPU_TOLERANCE,
            has_portable=False,
            by_wall_clock=True,
        )
