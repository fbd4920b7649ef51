"""Wraps the models' public methods: a load may be refused, and a forward pass tells its masks what it was given.

A model that does not use serrate passes straight through.
"""

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import torch

from ..._errors import UnsupportedError
from .packing import OFFSET_ARGUMENTS, Packing, check_own_positions, find_packing
from .refusal import Objection, unless
from .traits import FLASH_QUESTION, Traits, layers_with_offsets, picks_attention_by_name, reaches_interface, survey

NAMES: set[str] = set()
"""Under which serrate is registered."""

NO_WEIGHTS = "output_attentions is set, and serrate never stores the weights; use 'eager' for them"


@dataclasses.dataclass
class Call:
    """One forward pass of a model, with the inner models that share its text."""

    traits: Traits
    packing: Packing | None = None
    foreign_offsets: Any = None
    """The caller's `cu_seq_lens_q`, where the text goes to another implementation or to an inner call."""
    is_shared: bool = True
    """False for a user's `forward` around a model's: it may hand on any arguments, so those are read afresh."""


class _Running(threading.local):
    def __init__(self) -> None:
        self.call: Call | None = None


RUNNING = _Running()
"""Checkpointing runs a layer again outside the call. So a layer may be refused for what is here, but never use it."""


def _uses_serrate(config: Any) -> bool:
    if getattr(config, "_attn_implementation", None) in NAMES:
        return True
    return any(_uses_serrate(getattr(config, name, None)) for name in getattr(config, "sub_configs", ()))


def _is_part_of_another(model: Any, base: type) -> bool:
    """Whether another model's constructor is making this one."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        maker = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(maker, base) and maker is not model:
            return True
    return False


def _unfit(model: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{type(model).__name__} does not use transformers' attention interface, so serrate cannot run its attention; "
        "load it without attn_implementation"
    )


def _ask_for_offsets(layer: Any) -> None:
    """Has the layer's file take serrate for FlashAttention, under configurations of this layer's class alone."""
    names = inspect.unwrap(type(layer).forward).__globals__
    question = names.get(FLASH_QUESTION)
    if question is None:  # It asks in a base class's file.
        return
    if not hasattr(question, "_serrate_configs"):
        configs: set[type] = set()

        def answer(config: Any = None, *arguments: Any, **keywords: Any) -> bool:
            is_ours = type(config) in configs and config._attn_implementation in NAMES
            return is_ours or question(config, *arguments, **keywords)

        names[FLASH_QUESTION] = answer
        names[FLASH_QUESTION]._serrate_configs = configs
    names[FLASH_QUESTION]._serrate_configs.add(type(layer.config))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _adopt(model: Any, may_have_own_attention: bool) -> None:
    if not may_have_own_attention and not reaches_interface(model):
        raise _unfit(model)
    model._serrate_traits = survey(model)
    for layer in layers_with_offsets(model):
        _ask_for_offsets(layer)


def _enter(model: Any, outer: Call | None, given: dict[str, Any], hands_on: bool) -> tuple[Call, dict[str, Any]]:
    """The call, and the arguments that change. Offsets are taken out, so that they reach only the text's masks."""
    traits: Traits = model._serrate_traits
    texts = [name for name in ("input_ids", "inputs_embeds") if given.get(name) is not None]
    offsets, mask = given.get("cu_seq_lens_q"), given.get("attention_mask")
    changes: dict[str, Any] = {}
    objections: list[Objection] = [(bool(given.get("output_attentions")), NO_WEIGHTS)]
    if outer is None and isinstance(mask, torch.Tensor) and mask.dim() == 4 and mask.dtype == torch.int32:
        objections.append((True, "attention_mask has four axes and is int32; it must be bool or additive"))

    if texts and outer is not None and outer.is_shared and outer.traits.config is traits.config:
        call = outer
    elif hands_on:
        packing, found = find_packing(traits, given, given[texts[0]]) if texts else (None, [])
        call, objections = Call(traits, packing, offsets, is_shared=False), objections + found
    elif texts and "input_ids" in traits.parameters and traits.config._attn_implementation in NAMES:
        packing, found = find_packing(traits, given, given[texts[0]])
        call, changes, objections = Call(traits, packing), dict.fromkeys(OFFSET_ARGUMENTS), objections + found
    elif outer is None:
        call = Call(traits, foreign_offsets=offsets)
        message = f"cu_seq_lens_q describes text, and {type(model).__name__} was given none; pad the batch instead"
        objections.append((offsets is not None and not texts, message))
    else:
        call = Call(traits)
        if offsets is not None and offsets is outer.foreign_offsets and traits.config._attn_implementation in NAMES:
            changes = dict.fromkeys(OFFSET_ARGUMENTS)

    if call.packing is not None and traits.embeds_positions and not hands_on:
        if given.get("position_ids") is None:
            changes["position_ids"] = call.packing.positions
        elif not call.packing.has_callers_positions:
            objections.append(check_own_positions(call.packing, given["position_ids"]))
    for name in texts + list(given):
        if isinstance(given[name], torch.Tensor):
            changes[name] = unless(objections, given[name])
            break
    return call, changes


def _watch_forward(kind: Any) -> None:
    """Wraps the class's method, because `model.forward(...)` skips hooks and copies of a model share no attributes."""
    owner: Any = next(base for base in kind.__mro__ if "forward" in vars(base))
    forward = owner.forward
    if owner is torch.nn.Module or getattr(forward, "_serrate_owner", None) is owner:
        return
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = [name for name, parameter in inspect.signature(forward).parameters.items() if parameter.kind in kinds][1:]
    is_users = not owner.__module__.startswith("transformers.")
    overrides = any("forward" in vars(base) for base in owner.__mro__[1:] if base is not torch.nn.Module)

    @functools.wraps(forward)
    def watched_forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _uses_serrate(getattr(self, "config", None)):
            return forward(self, *arguments, **keywords)
        outer = RUNNING.call
        if not hasattr(self, "_serrate_traits"):  # Its configuration was changed after the load.
            _adopt(self, outer is not None)
        positional = dict(zip(names, arguments, strict=False))
        hands_on = is_users and (overrides or self._serrate_traits.has_inner_model)
        call, changes = _enter(self, outer, positional | keywords, hands_on)
        arguments = (*[changes.get(name, value) for name, value in positional.items()], *arguments[len(names) :])
        keywords = {
            name: value
            for name, value in (keywords | changes).items()
            if name not in positional and not (value is None and name in changes)
        }
        RUNNING.call = call
        try:
            return forward(self, *arguments, **keywords)
        finally:
            RUNNING.call = outer

    owner.forward = watched_forward
    # torch.compile limits the graphs of each code object, so each class gets its own.
    owner.forward.__code__ = owner.forward.__code__.replace(co_qualname=f"{owner.__name__}.forward")
    owner.forward._serrate_owner = owner


def _after(base: type, name: str, action: Callable[[Any, Any], None]) -> None:
    """Has a method call `action` with the model and the result."""
    method = getattr(base, name)

    @functools.wraps(method)
    def followed(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        action(self, result)
        return result

    setattr(base, name, followed)


def watch_models(base: type) -> None:
    """Covers every PreTrainedModel, whether it is made before this call or after."""

    def chosen(model: Any, implementation: str) -> None:
        _watch_forward(type(model))
        if implementation in NAMES and picks_attention_by_name(type(model)):
            raise _unfit(model)

    def built(model: Any, _: None) -> None:
        if _uses_serrate(model.config):  # One tower of several may keep its own attention, with eager's masks.
            _adopt(model, _is_part_of_another(model, base))

    def switched(model: Any, _: None) -> None:
        for part in model.modules():
            if isinstance(part, base) and _uses_serrate(part.config):  # type: ignore[attr-defined]
                _adopt(part, part is not model)
            else:
                vars(part).pop("_serrate_traits", None)

    _after(base, "get_correct_attn_implementation", chosen)
    _after(base, "post_init", built)
    _after(base, "set_attn_implementation", switched)
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        _watch_forward(kind)
        kinds += kind.__subclasses__()
