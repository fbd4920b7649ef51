"""Generates text with GPT-2 from a paged KV cache, and checks it against stock transformers.

Needs torch and transformers; the model is downloaded on first use. Every layer runs in serrate. Requests join the batch
one step apart, so one call mixes a new prompt with the next tokens of the others.
"""

import argparse
import itertools
import sys
from typing import Any

import serrate
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PAGE_SIZE = 16
PROMPTS = [
    "The ferry to the island was cancelled because",
    "To keep bread fresh, wrap it in a cloth, put it in a cool and dry place, and remember that",
    "Once upon a time",
]


class Server:
    """A model, and the keys and values of up to `batch` sequences."""

    def __init__(self, model: Any, batch: int, most_tokens: int) -> None:
        self.model = model.transformer
        config, device = model.config, model.device
        columns = -(-most_tokens // PAGE_SIZE)
        pages = torch.empty(
            (config.n_layer, 2, batch * columns, PAGE_SIZE, config.n_head, config.n_embd // config.n_head),
            device=device,
        )
        # Any order serves. A real server would hand pages out as its sequences grow.
        page_table = torch.randperm(batch * columns, device=device).view(batch, columns)
        self.lengths = torch.zeros(batch, dtype=torch.int64, device=device)
        self.caches = [serrate.KVCache(k, v, self.lengths, page_table) for k, v in pages]

    def step(self, new_tokens: list[list[int]]) -> list[int]:
        """Takes any number of tokens for each sequence, and returns the likeliest token after each one's last."""
        model, device = self.model, self.lengths.device
        counts = [len(tokens) for tokens in new_tokens]
        offsets = torch.tensor([0, *itertools.accumulate(counts)], device=device)
        ids = torch.tensor([token for tokens in new_tokens for token in tokens], device=device)
        starts = (self.lengths - offsets[:-1]).repeat_interleave(offsets.diff(), output_size=len(ids))
        x = model.wte(ids) + model.wpe(starts + torch.arange(len(ids), device=device))
        new_lengths = torch.empty_like(self.lengths)
        for layer, cache in zip(model.h, self.caches, strict=True):
            frame: dict[str, Any] = {"pre_norm": True, "epsilon": layer.ln_1.eps, "weight_layout": "paddle", "out": x}
            serrate.fused_attention(
                x,
                layer.attn.c_attn.weight,
                layer.attn.c_proj.weight,
                offsets,
                heads=model.config.n_head,
                qkv_bias=layer.attn.c_attn.bias,
                out_bias=layer.attn.c_proj.bias,
                norm_scale=layer.ln_1.weight,
                norm_bias=layer.ln_1.bias,
                causal=True,
                cache=cache,
                new_lengths=new_lengths,
                **frame,
            )
            serrate.fused_feedforward(
                x,
                layer.mlp.c_fc.weight,
                layer.mlp.c_proj.weight,
                up_bias=layer.mlp.c_fc.bias,
                down_bias=layer.mlp.c_proj.bias,
                activation="gelu_tanh",
                norm_scale=layer.ln_2.weight,
                norm_bias=layer.ln_2.bias,
                **frame,
            )
        self.lengths.copy_(new_lengths)
        last = serrate.layer_norm(x[offsets[1:] - 1], model.ln_f.weight, model.ln_f.bias, epsilon=model.ln_f.eps)
        return list(serrate.linear(last, model.wte.weight).argmax(-1).tolist())


def generate(model: Any, prompts: list[list[int]], count: int) -> list[list[int]]:
    """Continues each prompt greedily, for `count` tokens or up to the end of its text."""
    server = Server(model, len(prompts), max(map(len, prompts)) + count)
    replies: list[list[int]] = [[] for _ in prompts]

    def new_tokens(step: int, index: int) -> list[int]:
        reply = replies[index]
        if step < index or len(reply) == count or reply[-1:] == [model.config.eos_token_id]:
            return []
        return reply[-1:] or prompts[index]

    for step in range(len(prompts) + count):
        batch = [new_tokens(step, index) for index in range(len(prompts))]
        if any(batch):
            for reply, tokens, token in zip(replies, batch, server.step(batch), strict=True):
                reply.extend([token] if tokens else [])
    return replies


def generate_stock(model: Any, prompt: list[int], count: int) -> list[int]:
    ids = torch.tensor([prompt], device=model.device)
    options = {"do_sample": False, "max_new_tokens": count, "pad_token_id": model.config.eos_token_id}
    return list(model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--model", default="openai-community/gpt2", help="a model of GPT-2's kind, or its folder")
    parser.add_argument("--tokens", type=int, default=24, help="how many to add to each prompt")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    for weight in model.requires_grad_(False).parameters():
        # Weights mapped from their file may be misaligned, and each call would then copy them.
        weight.data = weight.to(device, copy=True)
    prompts = [ids or [tokenizer.bos_token_id] for ids in tokenizer(arguments.prompts)["input_ids"]]
    room = model.config.n_positions - max(map(len, prompts))
    if not 0 < arguments.tokens <= room:
        parser.error(f"--tokens is {arguments.tokens}; the longest prompt leaves room for 1 to {room}")
    for prompt, reply in zip(prompts, generate(model, prompts, arguments.tokens), strict=True):
        print(repr(tokenizer.decode(prompt + reply)))
        if reply != (stock := generate_stock(model, prompt, arguments.tokens)):
            sys.exit(f"stock transformers gives {tokenizer.decode(prompt + stock)!r}")
    print(f"The same text as stock transformers, on {device}.")


if __name__ == "__main__":
    main()
