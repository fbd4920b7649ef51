"""Registers an operator: its kernel and its gradient, each a function of the arguments by name."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from .._dropout import Dropout
from .._errors import UnsupportedError
from ._fakes import fake_results

Tensor: TypeAlias = torch.Tensor
Arguments: TypeAlias = dict[str, Any]

_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter, type(None), bool, int, float, str, list))


class Saved(dict[str, Any]):
    """What a gradient may use: the options, and the tensors and results that its operator keeps. Others are None."""

    shapes: dict[str, Any]
    """Of every tensor argument."""
    needed: set[str]
    """The arguments that need a gradient."""

    def pick(self, *names: str) -> list[Any]:
        """The values of these names."""
        return [self[name] for name in names]


def _is_watched(values: Sequence[Any]) -> bool:
    """Whether a tracer, a transform, a mode or a tensor subclass needs to see a call as an operator."""
    return bool(
        not _PLAIN_TYPES.issuperset(map(type, values))
        or values[0].is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _refuse_tangents(values: Sequence[Any]) -> None:
    """PyTorch would drop them without a word, which reads as a derivative of zero."""
    if any(isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None for value in values):
        raise UnsupportedError("an argument has a forward-mode tangent; serrate.torch has only backward passes")


class Operator:
    """Registers torch.ops.serrate.NAME. Calling this does the same, but skips the dispatcher where nothing watches.

    The dispatcher takes several times as long as a small kernel. Without a `fake` kernel, the C library's description
    gives the shapes of the results.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        results: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any] | None = None,
    ) -> None:
        types = {name: kind for kind, name in map(str.split, parameters.split(","))}
        self.names = names = list(types)
        self._tensor_names = [name for name in names if "Tensor" in types[name]]

        def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *values, **named: function(**dict(zip(names, values, strict=False)), **named)

        self._kernel = by_name(kernel)
        schema = f"({parameters}) -> {results}"
        self._definition = torch.library.custom_op(f"serrate::{name}", self._kernel, mutates_args=(), schema=schema)
        sizes = [name for name in names if "SymInt" in types[name]]
        self._definition.register_fake(by_name(fake or functools.partial(fake_results, kernel, sizes)))
        self._dispatch = self._record = getattr(torch.ops.serrate, name).default

    def __call__(self, *values: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._dispatch(*values)
        if forward_ad._current_level >= 0:
            _refuse_tangents(values)
        if _is_watched(values):
            return self._dispatch(*values)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*values):
            return self._record(*values)
        return self._kernel(*values)

    def differentiate(
        self,
        gradient: Callable[..., Arguments],
        *,
        results: Sequence[str] = ("out",),
        constants: Sequence[str] = (),
        forgets: Sequence[str] | Callable[[Arguments], Sequence[str]] = ("out",),
    ) -> None:
        """Gives the operator its backward pass.

        Args:
            gradient: From a `Saved` and the gradient of each result to those of the arguments by name. The gradient of
                an unused result is None, unless it is the first.
            results: A name for each result.
            constants: The results that have no gradient.
            forgets: The tensors and results that `gradient` does not read, and that are not kept alive. Or a function
                from the arguments to those.
        """
        names, tensor_names = self.names, (*self._tensor_names, *results)

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            values = dict(zip((*names, *results), (*inputs, *(output if len(results) > 1 else [output])), strict=True))
            tensors = {name: values[name] for name in tensor_names if values[name] is not None}
            ctx.options = values | dict.fromkeys(tensors)
            ctx.shapes = {name: tensor.shape for name, tensor in tensors.items()}
            forgotten = forgets(values) if callable(forgets) else forgets
            ctx.kept = [name for name in tensors if name not in forgotten]
            ctx.first_type = values[results[0]].dtype
            ctx.save_for_backward(*(tensors[name] for name in ctx.kept))
            ctx.mark_non_differentiable(*(tensors[name] for name in constants))
            ctx.set_materialize_grads(False)

        def backward(ctx: Any, first: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
            saved = Saved(ctx.options | dict(zip(ctx.kept, ctx.saved_tensors, strict=True)))
            saved.shapes = ctx.shapes
            saved.needed = {name for name, needs in zip(names, ctx.needs_input_grad, strict=True) if needs}
            if numbers := saved.needed.difference(tensor_names):
                raise UnsupportedError(f"{min(numbers)} requires grad, and has no gradient; pass a number")
            if first is None:
                first = saved[ctx.kept[0]].new_zeros(ctx.shapes[results[0]], dtype=ctx.first_type)
            gradients = gradient(saved, first, *others)
            return tuple(gradients.get(name) if name in saved.needed else None for name in names)

        def forward(ctx: Any, *values: Any) -> Any:
            output = self._kernel(*values)
            setup_context(ctx, values, output)
            return output

        self._definition.register_autograd(backward, setup_context=setup_context)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(str(self._dispatch).replace(".", "_"), (torch.autograd.Function,), methods)
        self._record = function.apply


def with_dropout(options: Arguments) -> Arguments:
    """Turns an operator's dropout into the keyword. Its seed and offset are all in the state, so it draws nothing."""
    rate, state = options.pop("dropout_p"), options.pop("dropout_state")
    options["dropout"] = None if state is None and rate == 0 else Dropout(rate, seed=0, state=state)
    return options


def draw_dropout_state(like: Tensor, given: Tensor | None, is_needed: bool) -> Tensor | None:
    """From the device's generator, so it follows `torch.manual_seed`, checkpointing and the replays of a CUDA graph."""
    return torch.randint(2**62, (2,), device=like.device) if given is None and is_needed else given
