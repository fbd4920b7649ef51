"""Folders for folder.cpp: each layout of the stages and the weights, and a family of each kind."""

import numpy as np
import tiny_folder as tiny

WIDTH = 4
SQUARE, ROW, TABLE = (WIDTH, WIDTH), (WIDTH,), (len(tiny.TOKENS), WIDTH)
UP, DOWN = (2 * WIDTH, WIDTH), (WIDTH, 2 * WIDTH)
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}


def changed(weights=None, **settings):
    folder = tiny.files(WIDTH)
    folder["config.json"] |= settings
    return folder | ({"model.safetensors": weights} if weights else {})


def decoder(family, **settings):
    layer = {f"self_attn.{name}_proj": SQUARE for name in "qkvo"} | {f"self_attn.{name}_norm": (2,) for name in "qk"}
    layer |= {"mlp.gate_proj": UP, "mlp.up_proj": UP, "mlp.down_proj": DOWN}
    layer |= {f"{name}_layernorm": ROW for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")}
    shapes = {"embed_tokens": TABLE, "norm": ROW, "score": (2, WIDTH)}
    shapes |= {f"layers.0.{name}": shape for name, shape in layer.items()}
    return changed(tiny.random_weights(shapes, False), model_type=family, head_dim=2, num_key_value_heads=2, **settings)


def folders():
    yield tiny.files(WIDTH)
    yield tiny.files(WIDTH, sharded=True)
    yield changed({name: array.astype(np.float16) for name, array in tiny.bert_weights(WIDTH).items()})
    yield changed(model_type="roberta", pad_token_id=1, type_vocab_size=2, layer_norm_eps=1e-5, hidden_act="relu")
    head = tiny.random_weights({"pooler.dense": SQUARE, "classifier": (2, WIDTH)})
    labels = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "no", "1": "yes"}}
    yield changed(tiny.bert_weights(WIDTH) | head, **labels)
    for mode in ("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"):
        yield changed() | {
            "1_Pooling/config.json": {"pooling_mode": [mode], "include_prompt": False},
            "config_sentence_transformers.json": {
                "prompts": {"a": "b "},
                "default_prompt_name": "a",
                "truncate_dim": 3,
            },
        }
    older = changed() | {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}
    del older["tokenizer.json"]
    yield older | {
        "vocab.txt": "\n".join(tiny.TOKENS).encode(),
        "tokenizer_config.json": {"do_lower_case": True, "model_max_length": 9, "unk_token": {"content": "[UNK]"}},
    }
    yield decoder("llama", rope_scaling=LLAMA3 | {"original_max_position_embeddings": 8}, rope_theta=100)
    yield decoder(
        "mistral", sliding_window=3, architectures=["ForSequenceClassification"], num_labels=2, pad_token_id=0
    )
    yield decoder("qwen3", use_sliding_window=True, sliding_window=3, max_window_layers=0, is_causal=False)
    yield decoder("gemma3_text", sliding_window=4, use_bidirectional_attention=True, query_pre_attn_scalar=2)
    layer = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.Wo": SQUARE, "mlp_norm": ROW}
    layer |= {"mlp.Wi": (4 * WIDTH, WIDTH), "mlp.Wo": DOWN}
    shapes = {"embeddings.tok_embeddings": TABLE, "embeddings.norm": ROW, "final_norm": ROW}
    weights = tiny.random_weights(shapes | {f"layers.0.{name}": shape for name, shape in layer.items()}, False)
    yield changed(weights, model_type="modernbert", local_attention=4, layer_types=["sliding_attention"])


def seeds():
    for folder in folders():
        parts = [b"a cat 42"]
        for name, content in folder.items():
            if name.endswith(".safetensors"):
                header, data = tiny.header_and_data(content)
                parts.append(b"%b\n%b\0%b" % (name.encode(), tiny.encoded("", header), data))
            else:
                parts.append(b"%b\n%b" % (name.encode(), tiny.encoded(name, content)))
        yield b"\n==".join(parts)
