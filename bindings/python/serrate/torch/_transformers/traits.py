"""What a model can be trusted with, read from its modules and their code. No rule here names a model."""

import ast
import dataclasses
import functools
import inspect
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any

import torch

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "attention", "moe", "mlp"}
"""The values of `layer_types` that mix tokens only as a mask allows."""

FLASH_QUESTION = "is_flash_attention_requested"
"""The function by which a model's code tells FlashAttention from the other implementations."""

_RECURRENCES = {"conv1d", "causal_conv1d_fn", "update_conv_state", "update_recurrent_state"}


@dataclasses.dataclass(frozen=True)
class Traits:
    """Of one PreTrainedModel. A model with several towers has the traits of the one for text."""

    config: Any
    """Of that tower. Its masks are built from this."""
    parameters: tuple[str, ...]
    """Of `forward`, and of those that it overrides."""
    has_inner_model: bool
    """Whether it holds another model of the same text."""
    reads_masks: bool
    """Whether its code may look into a mask, which must then be the one that eager attention gets."""
    is_causal: bool
    has_blocks: bool
    """Whether its causal masks may let blocks of tokens, such as an image's, see ahead."""
    embeds_positions: bool
    """Whether it takes `position_ids`, and hands them to no inner model."""
    first_position: int
    packing_obstacle: str
    """Why packed sequences would not get the results that they get alone, or ""."""


def _words(code: types.CodeType) -> Iterator[str]:
    """The names, keywords and strings in a function."""
    yield from (*code.co_names, *code.co_varnames)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _words(constant)
        else:
            yield from (word for word in (constant if isinstance(constant, tuple) else [constant]) if type(word) is str)


def _vocabulary(module: Any) -> frozenset[str]:
    return _words_of_class(module.__class__)


@functools.cache
def _words_of_class(kind: type) -> frozenset[str]:
    """The words of a module's own `forward`, and of the methods and the functions of its file that this names."""
    words: set[str] = set()
    pending = [vars(base)["forward"] for base in kind.__mro__ if "forward" in vars(base)]
    while pending:
        function = inspect.unwrap(pending.pop())
        if isinstance(function, types.FunctionType) and not str(function.__module__).startswith("torch."):
            new = set(_words(function.__code__)) - words
            words |= new
            named = [inspect.getattr_static(kind, word, None) or function.__globals__.get(word) for word in new]
            pending += [f for f in named if isinstance(f, types.FunctionType) and f.__module__ == function.__module__]
    return frozenset(words)


def _uses_interface(module: torch.nn.Module) -> bool:
    return not _vocabulary(module).isdisjoint(("ALL_ATTENTION_FUNCTIONS", "get_interface"))


def reaches_interface(module: torch.nn.Module) -> bool:
    """Whether any part of the module calls transformers' attention interface."""
    return any(map(_uses_interface, module.modules()))


def layers_with_offsets(model: torch.nn.Module) -> list[Any]:
    """The attention layers that would give their own offsets to FlashAttention, and loop over them for any other.

    They ask by their configuration. So a layer is left out if a part of another kind asks by the same one.
    """
    askers = [part for part in model.modules() if FLASH_QUESTION in _vocabulary(part) and hasattr(part, "config")]
    layers = [part for part in askers if _uses_interface(part) and {"cu_seqlens", "cu_seq_lens_q"} <= _vocabulary(part)]
    shared = {type(part.config) for part in askers if part not in layers}
    return [layer for layer in layers if type(layer.config) not in shared]


def picks_attention_by_name(kind: type) -> bool:
    """Whether the model's file has a table of attention classes, in which no other implementation can be entered."""
    values = vars(sys.modules.get(kind.__module__, sys)).values()
    return any(type(value) is dict and isinstance(value.get("eager"), type) for value in values)


def _looks_into(node: ast.AST, masks: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in masks
    parts = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and ast.unparse(node.test).startswith(("using_eager", FLASH_QUESTION)):
        parts = list(node.orelse)
    elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in masks:  # It may pick one of its masks.
        value = node.value
        choices = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
        return not all(ast.unparse(choice) in masks for choice in choices)
    elif isinstance(node, ast.Call) and "interface" in ast.unparse(node.func):
        parts = [part for part in parts if not isinstance(getattr(part, "value", part), ast.Name)]
    return any(_looks_into(part, masks) for part in parts)


@functools.cache
def _only_hands_on_its_mask(kind: Any) -> bool:
    try:
        source = ast.parse(textwrap.dedent(inspect.getsource(kind.forward)))
    except (OSError, TypeError, SyntaxError):
        return False
    return not _looks_into(source, {name for name in inspect.signature(kind.forward).parameters if "mask" in name})


def _has_own_attention(module: torch.nn.Module) -> bool:
    return type(module).__name__.endswith("Attention") and not reaches_interface(module)


def _mixes_neighbours(module: torch.nn.Module) -> bool:
    is_convolution = isinstance(module, torch.nn.Conv1d) and module.kernel_size != (1,)
    if is_convolution or isinstance(module, torch.nn.RNNBase | torch.nn.AvgPool1d | torch.nn.MaxPool1d):
        return True
    return bool(getattr(module, "trigram_input", False) or _vocabulary(module) & _RECURRENCES)


def _first_position(module: Any) -> int:
    """RoBERTa and its kin count from the row after their table's padding row."""
    counts_itself = hasattr(module, "create_position_ids_from_input_ids")
    row = getattr(module if counts_itself else getattr(module, "position_embeddings", None), "padding_idx", None)
    return 0 if row is None else row + 1


def _parts(module: torch.nn.Module, config: Any, base: type) -> Iterator[Any]:
    """The module and those within it, less the inner models of other configurations."""
    yield module
    for child in module.children():
        if not isinstance(child, base) or config is _text_config(child):
            yield from _parts(child, config, base)


def _text_config(model: Any) -> Any:
    try:
        return model.config.get_text_config()
    except ValueError:  # It has several.
        return model.config


def _parameters(model: Any) -> tuple[str, ...]:
    kinds = [kind for kind in type(model).__mro__ if "forward" in vars(kind) and kind is not torch.nn.Module]
    return tuple(name for kind in kinds for name in list(inspect.signature(vars(kind)["forward"]).parameters)[1:])


def _packing_obstacle(model: Any, tower: Any, parts: list[Any], takes_positions: bool) -> str:
    config = tower.config
    if model.config.is_encoder_decoder or any("CrossAttention" in type(part).__name__ for part in parts):
        return "its cross-attention would read every sequence"
    if not any(map(_uses_interface, parts)):
        return "its text runs through inner models, or through attention of its own"
    for part in parts:
        if _mixes_neighbours(part):
            return f"its {type(part).__name__} layers run across the sequences"
        if _has_own_attention(part):
            return f"its {type(part).__name__} layers do not use the attention interface"
    if others := set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS:
        return f"its {min(others)} layers run across the sequences"
    return "" if takes_positions else "it takes no position_ids, and would count positions across the sequences"


def survey(model: Any) -> Traits:
    """Reads a model's traits, and tells its attention layers which arguments merely pass through them."""
    from transformers import PreTrainedModel

    config, parameters = _text_config(model), _parameters(model)
    models = [part for part in _parts(model, config, PreTrainedModel) if isinstance(part, PreTrainedModel)]
    tower = next((part for part in models if part.config is config), model)
    parts = list(_parts(tower, config, PreTrainedModel))
    words = frozenset().union(*map(_vocabulary, models))
    for layer in filter(_uses_interface, model.modules()):
        passing = frozenset(parameters) - _vocabulary(layer)
        layer._serrate_passing = passing | getattr(layer, "_serrate_passing", frozenset())

    # These implementations get no dense mask either, so a model that declares one of them does not count on it.
    is_declared = tower._supports_flash_attn or tower._supports_flex_attn or tower.is_backend_compatible()
    layers = list(filter(_uses_interface, parts))
    hand_on = [
        getattr(layer, "config", None) is config and _only_hands_on_its_mask(layer.__class__) for layer in layers
    ]
    takes_patterns = is_declared and bool(layers) and all(hand_on) and not any(map(_has_own_attention, parts))
    asks_for_masks = not words.isdisjoint(("allow_is_causal_skip", "allow_is_bidirectional_skip"))
    with_positions = [part for part in models if "position_ids" in _parameters(part)]
    return Traits(
        config=config,
        parameters=parameters,
        has_inner_model=len(models) > 1,
        reads_masks=asks_for_masks or not takes_patterns,
        is_causal=any(getattr(layer, "is_causal", False) for layer in layers),
        has_blocks="block_sequence_ids" in words,
        embeds_positions=with_positions == [model],
        first_position=max(map(_first_position, parts)),
        packing_obstacle=_packing_obstacle(model, tower, parts, bool(with_positions)),
    )
