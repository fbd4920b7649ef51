"""Fine-tunes a language model on the lines of a text, twice: packed with serrate, and padded with stock PyTorch.

Needs torch and transformers; the model is downloaded on first use. It prints both loss curves. The model's dropout is
off, so that the two runs are comparable step by step.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import serrate.torch
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorWithFlattening

MAX_TOKENS = 256
IGNORED = -100  # The label that adds nothing to the loss.


def packed(lines: list[list[int]]) -> dict[str, Any]:
    """One row that holds all the lines end to end. Its position ids start again at each."""
    return dict(DataCollatorWithFlattening()([{"input_ids": ids} for ids in lines]))


def padded(lines: list[list[int]]) -> dict[str, Any]:
    """A row for each line."""
    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, lines)), batch_first=True, padding_value=IGNORED)
    return {"input_ids": labels.clamp(min=0), "attention_mask": labels != IGNORED, "labels": labels}


def train(batches: list[dict[str, Any]], implementation: str, options: argparse.Namespace) -> Iterator[float]:
    """The loss of each step."""
    model = AutoModelForCausalLM.from_pretrained(options.model, attn_implementation=implementation, dtype=torch.float32)
    model.to(options.device).eval()
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
    for batch in batches:
        with torch.autocast(torch.device(options.device).type, torch.bfloat16, enabled=options.bfloat16):
            loss = model(**{name: tensor.to(options.device) for name, tensor in batch.items()}, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def main() -> None:
    """Runs both, and fails if the curves part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=Path(__file__).parents[1] / "text/sample.txt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a causal model's name or folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=8, help="lines in a step")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1:
        parser.error("--steps and --batch must be at least 1")
    try:
        texts = options.text.read_text(encoding="utf-8-sig").splitlines()
        if any("\0" in text for text in texts):
            raise UnicodeError("it holds a zero byte, as UTF-16 does")
    except OSError as error:
        parser.error(f"cannot read {options.text}: {error.strerror}")
    except UnicodeError as error:
        parser.error(f"{options.text} is not UTF-8 text ({error}); save it as UTF-8")
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    lines = [ids for text in texts if len(ids := tokenizer(text.strip())["input_ids"][:MAX_TOKENS]) > 1]
    if not lines:
        parser.error(f"{options.text} has no line of two tokens or more")
    size = options.batch
    steps = [[lines[(step * size + i) % len(lines)] for i in range(size)] for step in range(options.steps)]
    tokens, slots = sum(len(ids) for step in steps for ids in step), sum(size * max(map(len, step)) for step in steps)
    print(f"{tokens} tokens packed, {slots} padded, on {options.device}\nstep   serrate     stock")

    stock = list(train(list(map(padded, steps)), "sdpa", options))
    ours = train(list(map(packed, steps)), serrate.torch.register_with_transformers(), options)
    tolerance = 0.05 if options.bfloat16 else 1e-3
    parted = 0
    for step, (found, wanted) in enumerate(zip(ours, stock, strict=True), 1):
        print(f"{step:4} {found:9.5f} {wanted:9.5f}")
        parted += not abs(found - wanted) <= tolerance * max(wanted, 1)
    if parted:
        sys.exit(f"the losses differ by more than {tolerance:.1%} in {parted} steps")


if __name__ == "__main__":
    main()
