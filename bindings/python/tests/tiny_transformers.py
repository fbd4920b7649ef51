"""A tiny model with random weights of any of transformers' model types: its default configuration, shrunk."""

import copy
import inspect
import re
import sys

import torch
import transformers
from transformers.models.auto import modeling_auto

VOCABULARY, FIRST_SPECIAL, WIDTH, HEADS, WINDOW = 128, 64, 32, 2, 4
MAX_PARAMETERS = 8_000_000

LAYERS = r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks"
SIZES = {  # The first that matches holds, and never makes a size greater.
    r".*vocab_size.*": VOCABULARY,
    r"qk_head_dim|(.*_)?(head_dim|head_size|d_kv|kv_channels|d_head|dim_head)": WIDTH // HEADS,
    r".*(heads?|num_query_groups)(_kv)?": HEADS,
    r".*(sliding_window|sliding_window_size|local_attention|attention_chunk_size|attention_window_size)": WINDOW,
    r"index_topk": 16,
    r".*(experts_per_tok.*|top_?k(_experts)?|selected_experts|moe_k)": 2,
    r"n_group|topk_group|.*n_?groups|first_k_dense_replace|num_dense_layers|max_window_layers": 1,
    r"num_nextn_predict_layers|num_kv_shared_layers|(num_)?mtp.*layers": 0,
    r".*(local_|routed_|num_|n_)experts|zero_expert_num": 4,
    r".*(max_position_embeddings|n_positions|max_seq_len|max_(source|target)_positions)": 256,
    r".*(d_state|state_size|chunk_size|rotary_dim)": 8,
    r".*image_size": 32,
    r"patch_size": 8,
    r"mm_tokens_per_image|num_queries|num_query_tokens": 4,
    r".*(hidden_size|intermediate_size|embed|embd|embedding_size|projection_size|upsample_groups).*": WIDTH,
    r".*(_dim|_rank|_width).*|dim|.*d_(model|ff|inner)|dff": WIDTH,
}
TWO_KINDS = ["linear_attention", "full_attention"]
CHANGES = {  # Where a default is missing, or shrinking leaves out a kind of layer.
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 64},
    "chameleon": {"vocabulary_map": {"<image>": 100}, "vq_config": {"base_channels": 32, "channel_multiplier": [1]}},
    "codegen": {"n_head": 4},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "emu3": {"vocabulary_map": {"<image>": 100}, "vq_config": {"base_channels": 32, "channel_multiplier": [1]}},
    "esm": {"vocab_size": VOCABULARY, "mask_token_id": 100},
    "gemma3n_text": {"intermediate_size": WIDTH},
    "granitemoehybrid": {"layer_types": TWO_KINDS},
    "hrm_text": {"num_hidden_layers": 16, "num_layers_per_stack": 1},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "llama4": {"vision_config": {"intermediate_size": 4 * WIDTH}},
    "mamba2": {"num_heads": 4},
    "markuplm": {"tag_pad_id": 0, "subs_pad_id": 0},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "minimax_m3_sparse"]},
    "mobilebert": {"true_hidden_size": WIDTH, "intra_bottleneck_size": WIDTH},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "swin": {"depths": [2], "num_heads": [2], "window_size": 2},
    "step3p7": {"text_config": {"sliding_window": WINDOW}},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {
        "attention_head_dim": WIDTH,
        "layers_block_type": ["linear_attention", "hybrid"],
        "num_hidden_layers": 2,
    },
}
HEADS_BY_TASK = ["IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "MASKED_LM", "CAUSAL_LM"]


def model_classes():
    """Each model type's class name: one that gives logits if there is one, else its base model's."""
    names = {}
    for table in [*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in HEADS_BY_TASK), "MODEL_MAPPING_NAMES"]:
        for family, name in getattr(modeling_auto, table).items():
            names.setdefault(family, name if isinstance(name, str) else name[0])
    return dict(sorted(names.items()))


def _size(name, value, special_ids):
    if isinstance(value, list) and re.fullmatch(r".*(token_ids?|image_size)", name):
        return [_size(name, item, special_ids) for item in value]
    if type(value) is not int:
        return value
    if re.fullmatch(r".*token_(ids?|index)|(pad|bos|eos)_index", name):
        return value if value < 4 else special_ids.setdefault(value, FIRST_SPECIAL + len(special_ids))
    return next((min(value, size) for pattern, size in SIZES.items() if re.fullmatch(pattern, name)), value)


def _fewer_layers(fields):
    """Keeps the first layer of each kind, and two at least."""
    counts = {name: value for name, value in fields.items() if re.fullmatch(LAYERS, name) and type(value) is int}
    changes = {name: min(count, 2) for name, count in counts.items()}
    for name, count in counts.items():
        lists = {key: value for key, value in fields.items() if isinstance(value, list) and len(value) == count > 4}
        kinds = [str([value[layer] for value in lists.values()]) for layer in range(count)]
        kept = sorted({kinds.index(kind) for kind in kinds})[:4]
        if lists:
            kept = kept if len(kept) > 1 else [0, 1]
            changes |= {name: len(kept)} | {key: [value[layer] for layer in kept] for key, value in lists.items()}
    return changes


def _shrink(fields, special_ids):
    small = {
        name: _shrink(value, special_ids) if isinstance(value, dict) else _size(str(name), value, special_ids)
        for name, value in fields.items()
        if name not in ("per_layer_config", "_name_or_path", "output_attentions", "out_features", "out_indices")
    }
    small |= _fewer_layers({str(name): value for name, value in fields.items()})
    if fields.get("num_key_value_heads") not in (None, fields.get("num_attention_heads")):
        small["num_key_value_heads"] = 1
    if "qk_rope_head_dim" in fields:
        small |= {name: min(fields[name], 8) for name in ("qk_rope_head_dim", "qk_nope_head_dim") if name in fields}
        small |= {"head_dim": small["qk_rope_head_dim"]} if fields.get("head_dim") == fields["qk_rope_head_dim"] else {}
        small |= {"num_key_value_heads": HEADS} if "kv_lora_rank" in fields else {}
    if "per_layer_config" in fields and fields.get("model_type", "").startswith(("gemma4", "diffusion_gemma")):
        small["global_head_dim"] = WIDTH
    if "mrope_section" in fields:
        small["mrope_section"] = [2, 2, 4]
    if "mamba_n_heads" in fields:
        small |= {"mamba_d_head": WIDTH, "mamba_expand": 2} | (
            {"mamba_d_ssm": 2 * WIDTH} if "mamba_d_ssm" in fields else {}
        )
    for name, value in {"num_key_value_heads": HEADS, "head_dim": WIDTH // HEADS, "pad_token_id": 0}.items():
        small |= {name: value} if fields.get(name, 0) is None else {}
    return small


def _split_rotary_sections(config):
    """Of a model whose positions have several axes."""
    for name in config.sub_configs:
        if getattr(config, name, None) is not None:
            _split_rotary_sections(getattr(config, name))
    rotary = getattr(config, "rope_parameters", None)
    if rotary and "rope_theta" in rotary:
        pairs = int(WIDTH // HEADS * rotary.get("partial_rotary_factor", 1)) // 2
        rotary["mrope_section"] = [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]


def _merged(fields, changes):
    return fields | {
        name: _merged(fields[name], value) if isinstance(value, dict) and fields.get(name) else value
        for name, value in changes.items()
    }


def tiny_config(family, kind, changes):
    config_class = transformers.CONFIG_MAPPING[family]
    changes = CHANGES.get(family, {}) | changes
    changes |= {"num_hidden_layers": len(changes["layer_types"])} if "layer_types" in changes else {}
    config = config_class(**_merged(_shrink(config_class().to_dict(), {}), changes))
    if "get_rope_index" in (source := inspect.getsource(sys.modules[kind.__module__])) or "mrope_section" in source:
        _split_rotary_sections(config)
    return config


def build(kind, config, implementation):
    torch.manual_seed(0)
    return kind._from_config(copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32).eval()


def eager_model(family, kind=None, **changes):
    """Its weights are large enough for every layer to matter, and for attention to be far from uniform."""
    kind = kind or getattr(transformers, model_classes()[family])
    config = tiny_config(family, kind, changes)
    with torch.device("meta"):
        count = sum(weight.numel() for weight in build(kind, config, "eager").parameters())
    if count > MAX_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    model = build(kind, config, "eager")
    with torch.no_grad():
        for weight in filter(torch.is_floating_point, model.parameters()):
            noise = torch.randn_like(weight)
            weight.copy_(
                noise / weight[0].numel() ** 0.5 if weight.dim() > 1 and weight.numel() else weight + noise / 5
            )
    return model


def twin(model, implementation):
    """The same model, loaded with another attention."""
    other = build(type(model), model.config, implementation)
    other.load_state_dict(model.state_dict())
    return other.to(model.device)
