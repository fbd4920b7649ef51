"""Embeds sentences with all-MiniLM-L6-v2 on packed tokens, and checks the result against the stock model.

Needs torch and transformers; the model is downloaded on first use. Every layer but attention treats each token
alone, so the stock modules run unchanged on one [tokens, width] matrix that holds no padding.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

import serrate
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # The model's own limit.
TOLERANCE = 1e-5
SENTENCES = [
    "How do I keep bread fresh?",
    "A loaf stays soft for days if it is wrapped in cloth and kept out of the refrigerator.",
    "The ferry to the island was cancelled because of high winds.",
    "No boats sailed during the storm.",
    "Thanks!",
    "Padding a batch to its longest sentence wastes most of the work when one sentence is much longer than the others, "
    "as this one is, because every short sentence is then filled up with tokens whose results are thrown away.",
    "Packing the tokens end to end avoids that waste.",
]


def embed_packed(model: Any, token_ids: list[list[int]]) -> torch.Tensor:
    """Unit-length embeddings, with serrate doing the attention."""
    lengths = [len(ids) for ids in token_ids]
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], device=model.device)
    tokens = torch.tensor([[token for ids in token_ids for token in ids]], device=model.device)
    positions = torch.cat([torch.arange(length) for length in lengths]).to(model.device)[None]
    hidden = model.embeddings(input_ids=tokens, position_ids=positions, token_type_ids=torch.zeros_like(tokens))[0]
    for layer in model.encoder.layer:
        projections = (layer.attention.self.query, layer.attention.self.key, layer.attention.self.value)
        q, k, v = (project(hidden).unflatten(1, (model.config.num_attention_heads, -1)) for project in projections)
        attended = serrate.attention(q, k, v, offsets)
        hidden = layer.attention.output(attended.flatten(1), hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    return torch.nn.functional.normalize(torch.stack([rows.mean(0) for rows in hidden.split(lengths)]))


def embed_padded(model: Any, token_ids: list[list[int]]) -> torch.Tensor:
    """Unit-length embeddings from the stock model."""
    rows = [torch.tensor(ids, device=model.device) for ids in token_ids]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
    hidden = model(input_ids=tokens, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((hidden * mask[..., None]).sum(1))


def read_sentences(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnicodeError("it holds a zero byte, as UTF-16 does")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeError as error:
        sys.exit(f"{path} is not UTF-8 text ({error}); save it as UTF-8")
    return [line for line in text.splitlines() if line.strip()] or sys.exit(f"{path} has no sentences")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file with one sentence a line")
    parser.add_argument("--model", default=MODEL, help="the name or folder of a BERT model")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    sentences = read_sentences(arguments.text) if arguments.text else SENTENCES

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModel.from_pretrained(arguments.model).to(arguments.device, torch.float32).eval()
    token_ids = tokenizer(sentences, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    with torch.inference_mode():
        packed = embed_packed(model, token_ids)
        padded = torch.cat([embed_padded(model, token_ids[at : at + 64]) for at in range(0, len(token_ids), 64)])

    device = serrate.device_info(arguments.device)
    print(f"device: {device.name} ({device.path} path)")
    print(f"tokens: {sum(map(len, token_ids))} packed, {len(token_ids) * max(map(len, token_ids))} if padded")
    if len(sentences) > 1:
        similarity, nearest = (packed[1:] @ packed[0]).max(0)
        print(f"nearest to {sentences[0]!r}: {sentences[nearest + 1]!r} (cosine {similarity:.3f})")
    difference = float((packed - padded).abs().max())
    print(f"largest difference from the stock model: {difference:.1e}")
    if not difference <= TOLERANCE:
        sys.exit(f"the embeddings differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
