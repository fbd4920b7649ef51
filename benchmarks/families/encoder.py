"""Whole encoders from an ONNX file, timed by the wall clock around `Model.run`.

On a GPU the model is a BERT with random weights. Its peers are charged for the layers alone, in a CUDA graph, while
serrate also looks up the embeddings, counts and packs the tokens, and writes a padded float32 result.
On the CPU the model is the public MiniLM, beside ONNX Runtime. serrate's own column is with `zero_padding`.
"""

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import serrate
import torch
import torch.nn.functional as F

from ..frame import Arguments, Call, Case, Comparison, Device, Peer, Tensor, workloads

COMPILES = True

_EXPORTS = Path(__file__).parents[2] / "build/benchmarks"
_PUBLIC_MODEL = "Xenova/all-MiniLM-L6-v2"
_MINILM = {"layers": 6, "hidden": 384, "heads": 12, "feed_forward": 1536}
_VOCABULARY = 30522
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OUTPUT = "last_hidden_state"
_CPU_BATCH = 32
_CPU_BATCHES = 2
# Each of up to twelve layers rounds its results to bfloat16.
_GPU_TOLERANCE = 0.03


def cases(device: Device) -> list[Case]:
    if device.is_gpu:
        return workloads("encoder")
    return [{"name": name, **_MINILM} for name in ("minilm-real-sentences", "minilm-equal-lengths")]


def comparisons(case: Case, device: Device) -> Iterator[Comparison]:
    yield _on_gpu(case, device) if device.is_gpu else _on_cpu(case, device)


def _work(case: Case, lengths: list[int], device: Device) -> tuple[float, float]:
    """The bytes and operations of the layers."""
    hidden, layers = case["hidden"], case["layers"]
    weights = layers * (4 * hidden * hidden + 2 * hidden * case["feed_forward"])
    return weights * device.element_bytes, 2 * sum(lengths) * weights + 4 * layers * hidden * sum(
        n * n for n in lengths
    )


def _runner(load: Callable[[], serrate.Model]) -> Call:
    model = functools.cache(load)

    def run(*inputs: Tensor) -> Tensor:
        return model().run(dict(zip(_INPUTS, inputs, strict=True)))[_OUTPUT]

    return run


def _int8_peer(load: Callable[[], serrate.Model], reference: Call, inputs: Arguments) -> Peer:
    """Its accuracy is reported, not checked."""
    run = _runner(load)

    @functools.cache
    def report() -> None:
        real = torch.as_tensor(inputs[1]).bool()
        found, wanted = (torch.as_tensor(call(*inputs))[real] for call in (run, reference))
        cosines = F.cosine_similarity(found, wanted)
        print(
            f"serrate_int8: relative error {(found - wanted).norm() / wanted.norm():.3f}; "
            f"cosine of a token's state: mean {cosines.mean():.4f}, least {cosines.min():.4f}",
            file=sys.stderr,
        )

    return Peer(lambda *arguments: report() or run(*arguments), same_result=False, ranked=False)


def _padded_peers(load: Callable[..., serrate.Model]) -> dict[str, Peer]:
    """What every position costs: by default, and with every key computed too."""
    loads = {"serrate_default": load, "serrate_all_keys": lambda: load(disabled_passes=["remove_padding"])}
    return {name: Peer(_runner(each), same_result=False, ranked=False) for name, each in loads.items()}


def _on_cpu(case: Case, device: Device) -> Comparison:
    download = functools.partial(importlib.import_module("huggingface_hub").hf_hub_download, _PUBLIC_MODEL)
    path = download("onnx/model.onnx")
    if case["name"] == "minilm-equal-lengths":
        ids = np.random.default_rng(0).integers(1000, _VOCABULARY, (_CPU_BATCHES, _CPU_BATCH, 32))
        inputs: list[Arguments] = [(each, np.ones_like(each), np.zeros_like(each)) for each in ids]
    else:
        inputs = _real_sentences(download("tokenizer.json"))

    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = serrate.device_info("cpu").processors
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def peer(*arrays: Tensor) -> Tensor:
        return session.run([_OUTPUT], dict(zip(_INPUTS, arrays, strict=True)))[0]

    load = functools.partial(serrate.Model.load, path)

    def real_rows(states: Tensor) -> Tensor:
        return states * inputs[0][1][..., None].astype(np.float32)

    nbytes, operations = _work(case, [int(length) for each in inputs for length in each[1].sum(1)], device)
    peers = {
        "onnxruntime": Peer(peer, restore=real_rows),
        "serrate_int8": _int8_peer(lambda: load(zero_padding=True, int8_linears=True), peer, inputs[0]),
        **_padded_peers(load),
    }
    own = _runner(lambda: load(zero_padding=True))
    return Comparison("encoder", nbytes, operations / len(inputs), inputs, own, peers, tolerance=1e-4)


def _real_sentences(tokenizer_file: str) -> list[Arguments]:
    """Batches of the sentences of Python's language reference, which every Python has, each padded to its longest."""
    topics = importlib.import_module("pydoc_data.topics").topics
    paragraphs = (part for name in sorted(topics) for part in topics[name].split("\n\n") if part[:1].isupper())
    sentences = [each for part in paragraphs if part.endswith(".") for each in " ".join(part.split()).split(". ")]
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    batches: list[Arguments] = []
    for chosen in np.random.default_rng(0).choice(sentences, (_CPU_BATCHES, _CPU_BATCH), replace=False):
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
        return self.model(**dict(zip(_INPUTS, inputs, strict=True))).last_hidden_state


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
                input_names=list(_INPUTS),
                output_names=[_OUTPUT],
                dynamic_axes={name: {0: "batch", 1: "sequence"} for name in (*_INPUTS, _OUTPUT)},
                dynamo=False,
            )
        unfinished.rename(path)
    return path


def padded_inputs(lengths: list[int], device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Random token ids, their mask and their types."""
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).to(device, torch.int64)
    return torch.randint_like(mask, 1, _VOCABULARY) * mask, mask, torch.zeros_like(mask)


def _on_gpu(case: Case, device: Device) -> Comparison:
    path, lengths = exported(case), case["lengths"]
    inputs = [padded_inputs(lengths, "cuda") for _ in range(200 if sum(lengths) < 1000 else 16)]

    @functools.cache
    def reference(*arguments: Tensor) -> Tensor:
        return _Bert(case).cuda()(*arguments) * arguments[1][..., None]

    load = functools.partial(serrate.Model.load, path, "cuda", dtype="bfloat16")
    stack = _Stack(case, device)
    peers = {
        "padded": Peer(stack.replayed(packed=False, compiled=False), same_result=False),
        "unpadded_fa2": Peer(stack.replayed(packed=True, compiled=False), same_result=False),
        "unpadded_fa2_compiled": Peer(build=lambda: stack.replayed(packed=True, compiled=True), same_result=False),
        "serrate_int8": _int8_peer(lambda: load(zero_padding=True, int8_linears=True), reference, inputs[0]),
        **_padded_peers(load),
    }
    return Comparison(
        "encoder",
        *_work(case, lengths, device),
        inputs,
        _runner(lambda: load(zero_padding=True)),
        peers,
        reference,
        _GPU_TOLERANCE,
        has_portable=False,
        by_wall_clock=True,
    )


class _Stack:
    """The layers in PyTorch: padded as they are exported, or unpadded by hand around FlashAttention-2."""

    def __init__(self, case: Case, device: Device) -> None:
        self._device, self._lengths, self._heads, self._hidden = device, case["lengths"], case["heads"], case["hidden"]
        hidden, inner = self._hidden, case["feed_forward"]
        shapes = (3 * hidden, hidden), (hidden, hidden), (inner, hidden), (hidden, inner)
        self._layers = [
            [(device.randn(outputs, inputs) * inputs**-0.5, device.randn(outputs)) for outputs, inputs in shapes]
            for _ in range(case["layers"])
        ]
        self._norm = (hidden,), device.randn(hidden), device.randn(hidden)
        self._offsets = device.offsets(self._lengths)
        self._mask = padded_inputs(self._lengths, device.name)[1].bool()

    def _attend_padded(self, qkv: Tensor) -> Tensor:
        q, k, v = qkv.view(*self._mask.shape, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, self._mask[:, None, None]).transpose(1, 2)

    def _attend_packed(self, qkv: Tensor) -> Tensor:
        q, k, v = qkv.view(len(qkv), 3, self._heads, -1).unbind(1)
        offsets, longest = self._offsets, self._mask.shape[1]
        return torch.ops.aten._flash_attention_forward(q, k, v, offsets, offsets, longest, longest, 0, False, False)[0]

    def _after_attention(self, x: Tensor, mixed: Tensor, weights: list[Any]) -> Tensor:
        x = F.layer_norm(x + F.linear(mixed, *weights[1]), *self._norm)
        return F.layer_norm(x + F.linear(F.gelu(F.linear(x, *weights[2])), *weights[3]), *self._norm)

    def replayed(self, *, packed: bool, compiled: bool) -> Call:
        """A call that replays the layers as a CUDA graph, which its first use captures. It does not wait."""
        attend = self._attend_packed if packed else self._attend_padded
        rest = torch.compile(self._after_attention, dynamic=False) if compiled else self._after_attention

        def layers(x: Tensor) -> Tensor:
            for weights in self._layers:
                x = rest(x, attend(F.linear(x, *weights[0])).reshape(x.shape), weights)
            return x

        @functools.cache
        def capture() -> tuple[Any, Tensor]:
            x = self._device.randn(sum(self._lengths) if packed else self._mask.numel(), self._hidden)
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                layers(x)
            with torch.cuda.graph(graph, stream=side):
                layers(x)
            return graph, x

        return lambda *_: capture()[0].replay()
