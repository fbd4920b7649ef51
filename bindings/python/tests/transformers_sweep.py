"""Compares serrate with eager attention on a tiny model of each of transformers' model types.

Each case of each model ends as one of:
    equal     to eager attention; packed sequences to each of them run alone
    refused   with UnsupportedError
    untested  because eager attention does not run it either
    WRONG     anything else, and the exit status is 1
"""

import argparse
import collections
import concurrent.futures
import functools
import inspect
import json
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings
from pathlib import Path

import huggingface_hub.constants
import serrate.torch
import torch
import transformers
from tiny_transformers import FIRST_SPECIAL, eager_model, model_classes, twin

LENGTHS = [9, 4, 6]
TOLERANCE = 2e-4  # Of the largest value.


def takes(model, name):
    return name in inspect.signature(model.forward).parameters


def result_of(output):
    names = ("logits", "last_hidden_state")
    values = [*(output.get(name) for name in names), *output.values()] if isinstance(output, dict) else [output]
    return next(value for value in values if isinstance(value, torch.Tensor) and value.is_floating_point())


def documents(device):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(4, FIRST_SPECIAL, (length,), generator=generator).to(device) for length in LENGTHS]


def padded_batch(texts, side):
    ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def packed_batch(texts, *, positions=True, offsets=False):
    collate = transformers.DataCollatorWithFlattening(return_position_ids=positions, return_flash_attn_kwargs=offsets)
    batch = collate([{"input_ids": ids} for ids in texts])
    del batch["labels"]
    return {name: value.to(texts[0].device) if torch.is_tensor(value) else value for name, value in batch.items()}


def signals(model, rows):
    """What a model needs besides text: images or sound."""
    config, generator = model.config, torch.Generator().manual_seed(2)
    is_dual = takes(model, "pixel_values") and takes(model, "return_loss")
    parameter = inspect.signature(model.forward).parameters.get("pixel_values")
    if model.main_input_name == "pixel_values" or is_dual or (parameter and parameter.default is parameter.empty):
        config = getattr(config, "vision_config", config)
        size = getattr(config, "image_size", 32)
        shape = (getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size))
        name, shape = "pixel_values", (config.num_frames, *shape) if hasattr(config, "num_frames") else shape
    elif model.main_input_name == "input_values":
        name, shape = "input_values", (2000,)
    elif model.main_input_name == "input_features":
        bins = getattr(getattr(config, "encoder_config", config), "num_mel_bins", 80)
        name, shape = "input_features", (bins, 512) if hasattr(config, "max_source_positions") else (64, bins)
    else:
        return {}
    return {name: torch.randn(rows, *shape, generator=generator).to(model.device)}


def run(model, batch, compiles=False):
    batch = batch | signals(model, len(batch["input_ids"]))
    if takes(model, "decoder_input_ids"):
        batch["decoder_input_ids"] = batch["input_ids"]
    if takes(model, "decoder_attention_mask"):
        batch["decoder_attention_mask"] = batch.get("attention_mask")
    if not takes(model, "input_ids"):
        batch = {name: value for name, value in batch.items() if name not in ("input_ids", "attention_mask")}
    output = (compiled(model) if compiles else model)(**batch)
    return result_of(getattr(output, "text_model_output", None) or output)


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, backend="eager")


def unmasked(model, is_reference):
    """Moshi builds no mask for this, so that its eager attention sees ahead. "sdpa" does not."""
    model = twin(model, "sdpa") if is_reference and model.config.model_type == "moshi" else model
    return run(model, {"input_ids": documents(model.device)[0][None]})


def padded(model, is_reference, side, compiles=False):
    batch = padded_batch(documents(model.device), side)
    kept = batch["attention_mask"].bool()
    if side == "left" and takes(model, "position_ids") and takes(model, "input_ids"):
        batch["position_ids"] = (kept.cumsum(1) - 1).clamp(min=0)
    found = run(model, batch, compiles and not is_reference)
    return found[kept] if found.shape[:2] == kept.shape else found


@functools.lru_cache(maxsize=2)
def each_alone(model):
    results = [run(model, {"input_ids": ids[None]}) for ids in documents(model.device)]
    if not takes(model, "input_ids") or [result.shape[1] for result in results] != LENGTHS:
        raise ValueError("it gives no result for each token")
    return torch.cat(results, 1)


def packed(model, is_reference, compiles=False, extra=(), **how):
    if is_reference:
        return each_alone(model)
    return run(model, packed_batch(documents(model.device), **how) | dict(extra), compiles)


def image_inputs(model):
    """An image of 16 patches, and the tokens that stand for it."""
    vision, generator = model.config.vision_config, torch.Generator().manual_seed(3)
    if takes(model, "image_grid_thw"):
        width = 3 * getattr(vision, "temporal_patch_size", 1) * vision.patch_size**2
        inputs = {
            "pixel_values": torch.randn(16, width, generator=generator),
            "image_grid_thw": torch.tensor([[1, 4, 4]]),
        }
    else:
        inputs = {"pixel_values": torch.randn(1, 3, vision.image_size, vision.image_size, generator=generator)}
    inputs = {name: value.to(model.device) for name, value in inputs.items()}
    extra = {"vision_feature_select_strategy": "default"} if model.config.model_type == "llama4" else {}
    features = model.get_image_features(**inputs, **extra)
    features = features.last_hidden_state if extra else features.pooler_output
    features = features if torch.is_tensor(features) else features[0]
    count = features[..., 0].numel()
    return inputs, torch.full((count,), model.config.image_token_id, device=model.device)


def with_image(model, is_reference, packs):
    """The second of two texts has an image."""
    inputs, tokens = image_inputs(model)
    _, first, second = documents(model.device)
    texts = [first, torch.cat([second[:2], tokens, second[2:4]])]

    def marked(batch):
        is_image = (batch["input_ids"] == tokens[0]).long()
        names = [name for name in ("mm_token_type_ids", "token_type_ids") if takes(model, name)][:1]
        return batch | dict.fromkeys(names, is_image)

    if not packs:
        batch = marked(padded_batch(texts, "right"))
        return model(**batch, **inputs).logits[batch["attention_mask"].bool()]
    if is_reference:
        plain, illustrated = (marked({"input_ids": ids[None]}) for ids in texts)
        return torch.cat([model(**plain).logits, model(**illustrated, **inputs).logits], 1)
    return model(**marked(packed_batch(texts, positions=False, offsets=True)), **inputs).logits


def generated(model, is_reference, cache):
    batch = padded_batch(documents(model.device), "left") if takes(model, "input_ids") else {}
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1, "disable_compile": True}
    options |= {"cache_implementation": cache, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(**batch, **signals(model, len(LENGTHS)), **options).logits)


CASES = {
    "unmasked": unmasked,
    "right": functools.partial(padded, side="right"),
    "left": functools.partial(padded, side="left"),
    "positions": packed,
    "uncached": functools.partial(packed, extra={"use_cache": False}),
    "offsets": functools.partial(packed, positions=False, offsets=True),
    "both": functools.partial(packed, offsets=True),
    "image": functools.partial(with_image, packs=False),
    "image-packed": functools.partial(with_image, packs=True),
    "dynamic": functools.partial(generated, cache=None),
    "static": functools.partial(generated, cache="static"),
    "compiled-positions": functools.partial(packed, compiles=True),
    "compiled-left": functools.partial(padded, side="left", compiles=True),
}


def described(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]} ({Path(place.filename).name}:{place.lineno})"


def judge(case, ours, *stocks):
    """The last of the eager models is the reference."""
    try:
        for stock in stocks:
            torch.manual_seed(0)
            wanted = case(stock, True)
        if not wanted.isfinite().all() or not wanted.any():
            return "untested: eager attention gives NaN, Inf or only zeros"
    except Exception as error:
        return f"untested: {described(error)}"
    try:
        torch.manual_seed(0)
        found = case(ours, False)
    except serrate.UnsupportedError as error:
        return f"refused: {error}"
    except Exception as error:
        return f"WRONG: {described(error)}"
    if found.shape != wanted.shape:
        return f"WRONG: the shape is {list(found.shape)}, and should be {list(wanted.shape)}"
    off = float((found - wanted).abs().max() / wanted.abs().max())
    return "equal" if off <= TOLERANCE else f"WRONG: off by {off:.2g} of the largest value"


@torch.no_grad()
def check(family, device, cases=tuple(CASES)):
    """Each case's verdict, or only that of "load"."""
    try:
        stock = eager_model(family)
    except Exception as error:
        return {"load": f"untested: {described(error)}"}
    # A bad index would spoil a GPU for the rest of the process, so each case is tried on the CPU first.
    stocks = [stock] if device == "cpu" else [stock, twin(stock, "eager").to(device)]
    try:
        ours = twin(stock, serrate.torch.register_with_transformers()).to(device)
    except serrate.UnsupportedError as error:
        return {"load": f"refused: {error}"}
    except Exception as error:
        return {"load": f"WRONG: {described(error)}"}
    verdicts = {}
    for name in cases:
        verdicts[name] = found = judge(CASES[name], ours, *stocks)
        uncompiled = verdicts.get(name.removeprefix("compiled-"), found)
        if found != uncompiled and not found.startswith(("WRONG", "untested")):
            verdicts[name] = f"WRONG: compiled it is '{found}', and otherwise '{uncompiled}'"
    return verdicts


def failures(verdicts):
    return {case: verdict for case, verdict in verdicts.items() if verdict.startswith("WRONG")}


def sample(count, seed):
    """Of the language models, to which the most cases apply."""
    families = [family for family, name in model_classes().items() if name.endswith(("LM", "LMHeadModel"))]
    return sorted(random.Random(seed).sample(families, count))


def prepare():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # A few default configurations would fetch a backbone's.
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    serrate.torch.register_with_transformers()


def work(family, device, cases):
    started = time.process_time()
    return {"family": family, "verdicts": check(family, device, cases), "seconds": time.process_time() - started}


def summarise(results):
    def outcomes(verdicts):
        return {verdict.split(":")[0] for verdict in verdicts.values()}

    compared = [family for family, verdicts in results.items() if "equal" in outcomes(verdicts)]
    print(f"transformers {transformers.__version__}: {len(results)} model types, {len(compared)} of them compared")
    for case in ("load", *CASES):
        found = {family: verdicts[case].split(":")[0] for family, verdicts in results.items() if case in verdicts}
        print(f"{case:20}", ", ".join(f"{n} {name}" for name, n in sorted(collections.Counter(found.values()).items())))
    for family, verdicts in results.items():
        for case, verdict in failures(verdicts).items():
            print(f"{family}, {case}: {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", help="model types; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="run every Nth model type, from the Ith on")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--results", type=Path, help="keeps each verdict; a later run does only what failed or is missing"
    )
    options = parser.parse_args()
    first, step = map(int, options.shard.split("/"))
    if unknown := set(options.families) - set(model_classes()):
        parser.error(f"transformers has no model type {min(unknown)}")
    results = {family: {} for family in (options.families or list(model_classes()))[first - 1 :: step]}
    if options.results and options.results.exists():
        for record in map(json.loads, options.results.read_text().splitlines()):
            if (verdicts := results.get(record["family"])) is not None:
                verdicts.pop("load", None)
                verdicts |= record["verdicts"]

    def pending(verdicts):
        if not verdicts.get("load", "WRONG").startswith("WRONG"):
            return []
        failed = [name for name in options.cases if verdicts.get(name, "WRONG").startswith("WRONG")]
        return [name for name in CASES if name in failed or f"compiled-{name}" in failed]

    # Forked workers share the imports, but an import may have started CUDA, which does not survive a fork.
    context = multiprocessing.get_context("fork" if options.device == "cpu" else "spawn")
    prepare()
    with concurrent.futures.ProcessPoolExecutor(options.workers, context, prepare) as pool:
        jobs = {family: pending(verdicts) for family, verdicts in results.items()}
        futures = [pool.submit(work, family, options.device, cases) for family, cases in jobs.items() if cases]
        for record in (future.result() for future in concurrent.futures.as_completed(futures)):
            results[record["family"]].pop("load", None)
            results[record["family"]] |= record["verdicts"]
            if options.results:
                with options.results.open("a") as file:
                    print(json.dumps(record), file=file)
    summarise(results)
    return any(map(failures, results.values()))


if __name__ == "__main__":
    sys.exit(main())
