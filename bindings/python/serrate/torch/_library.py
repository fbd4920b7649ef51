"""Registers an operator: its kernel and its gradient, each a function of the arguments by name.

In eager mode this code takes longer than a small kernel, and its time grows with the number of arguments. So a call
may leave out those that are None, False or 0.0, where that is what the kernel's own default means.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack, _len_torch_function_stack
from torch.autograd import forward_ad
from torch.utils.flop_counter import register_flop_formula

from .._devices import TRACEABLE, call_under, options_in_force, parse_options, spelled_options
from .._dropout import Dropout
from .._errors import InvalidArgumentError, UnsupportedError
from ._fakes import fake_results
from ._sharding import run_on_own_heads

Tensor: TypeAlias = torch.Tensor
Arguments: TypeAlias = dict[str, Any]

_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter, torch.dtype, type(None), bool, int, float, str, list))
_ZEROS = {"bool": False, "float": 0.0}


class Saved(dict[str, Any]):
    """What a gradient may use: the options, and the tensors and results that its operator keeps. Others are None."""

    __slots__ = ("forgotten_shapes", "needed")

    forgotten_shapes: dict[str, Any]
    needed: set[str]
    """The arguments that need a gradient."""

    def __missing__(self, name: str) -> None:
        return None

    def pick(self, *names: str) -> list[Any]:
        """The values of these names."""
        return [self[name] for name in names]

    def shape(self, name: str) -> Any:
        """Of a tensor, kept or not."""
        return self[name].shape if name in self else self.forgotten_shapes[name]


def _is_watched(values: Sequence[Any]) -> bool:
    """Whether a tracer, a transform, a mode or a tensor subclass needs to see a call as an operator."""
    return bool(
        not _PLAIN_TYPES.issuperset(map(type, values))
        or values[0].is_meta
        or _len_torch_dispatch_stack()
        or _len_torch_function_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
    )


def _has_outlived_transform(value: Any) -> bool:
    """Whether this is a tensor that escaped from torch.func. It looks plain, but the dispatcher must unwrap it."""
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_dead_tensor_wrapper(value)


def _refuse_tangents(values: Sequence[Any]) -> None:
    """PyTorch would drop them without a word, which reads as a derivative of zero."""
    if any(isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None for value in values):
        raise UnsupportedError("an argument has a forward-mode tangent; serrate.torch has only backward passes")


def _with_empty_results(results: Any) -> Any:
    """The dispatcher takes no None among the results."""
    if not isinstance(results, tuple):
        return results
    return tuple(results[0].new_empty(0) if result is None else result for result in results)


class Operator:
    """Registers torch.ops.serrate.NAME. Calling this does the same, but skips the dispatcher where nothing watches.

    The dispatcher takes several times as long as a small kernel. Without a `fake` kernel, the C library's description
    gives the shapes of the results. A result after the first may be None, which the dispatcher sees as an empty tensor.

    Args:
        flops: From the arguments by name to the count for PyTorch's FLOP counter.
        splits_heads: Heads are independent, so DTensors are taken. _sharding.py knows each parameter's axis.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        results: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any] | None = None,
        *,
        flops: Callable[[Arguments], Any] | None = None,
        splits_heads: bool = False,
    ) -> None:
        types = {name: kind for kind, name in map(str.split, parameters.split(","))}
        self.names = names = list(types)
        self._tensor_names = [name for name in names if "Tensor" in types[name]]
        self._zeros = [(name, _ZEROS.get(kind)) for name, kind in types.items()]
        self._written = [name for name in names if "!" in types[name]]
        self._splits_heads = splits_heads

        def by_name(values: Sequence[Any]) -> Arguments:
            return dict(zip(names, values, strict=False))

        def registered(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(values: Sequence[Any]) -> Any:
                return _with_empty_results(function(**by_name(values)))

            # The dispatcher leaves out the last argument where it is None.
            return lambda *values: (
                call_under(parse_options(values[-1]), call, values) if len(values) > len(names) else call(values)
            )

        self._kernel = self._infer = kernel
        # `serrate.options` are an argument, so that a compiled backward pass has them on autograd's thread.
        schema = f"({parameters}, str? options=None) -> {results}"
        self._definition = torch.library.custom_op(
            f"serrate::{name}", registered(kernel), mutates_args=self._written, schema=schema
        )
        sizes = [name for name in names if "SymInt" in types[name]]
        self._definition.register_fake(registered(fake or functools.partial(fake_results, kernel, sizes)))
        self._overload = getattr(torch.ops.serrate, name).default
        self._record: Callable[..., Any] = lambda arguments, *_: self._dispatch(arguments)
        if flops:
            register = register_flop_formula(self._overload.overloadpacket, get_raw=True)
            register(lambda *values, **_: flops(by_name(values)))

    def __call__(self, *values: Any) -> Any:
        """Takes the arguments in the order of the parameters."""
        return self.run(dict(zip(self.names, values)))  # noqa: B905  (The keyword doubles the time of zip.)

    def run(self, arguments: Arguments) -> Any:
        """Takes the arguments by name, a tensor first. The dict is used up."""
        if torch.compiler.is_compiling():
            return self._dispatch(arguments)
        values = tuple(arguments.values())
        if forward_ad._current_level >= 0:
            _refuse_tangents(values)
        if _is_watched(values):
            return self._dispatch(arguments)
        try:
            if torch.is_grad_enabled() and torch._C._any_requires_grad(*values):
                return self._record(arguments, *values)
            return self._infer(**arguments)
        except InvalidArgumentError:
            if not any(map(_has_outlived_transform, values)):  # Too rare to look for before every call.
                raise
        return self._dispatch(arguments)

    def _dispatch(self, arguments: Arguments) -> Any:
        if self._splits_heads and hasattr(arguments[self.names[0]], "placements"):
            return run_on_own_heads(self.run, arguments, self._written)
        options = TRACEABLE.spelled_options if torch.compiler.is_dynamo_compiling() else spelled_options()
        return self._overload(*[arguments.get(name, zero) for name, zero in self._zeros], options)

    def differentiate(
        self,
        gradient: Callable[..., Arguments],
        *,
        results: Sequence[str] = ("out",),
        constants: Sequence[str] = (),
        forgets: Sequence[str] | Callable[[Arguments], Sequence[str]] = ("out",),
        inference: Callable[..., Any] | None = None,
    ) -> None:
        """Gives the operator its backward pass.

        Args:
            gradient: From a `Saved` and the gradient of each result to those of the arguments by name. The gradient of
                an unused result is None, unless it is the first.
            results: A name for each result.
            constants: The last results, which only `gradient` reads. An eager call does not return them.
            forgets: The tensors and results that `gradient` does not read, and that are not kept alive. Or a function
                from the arguments to those.
            inference: A quicker kernel for an eager call that records nothing. It leaves out the constants.
        """
        self._infer = inference or self._kernel
        kernel, tensor_names = self._kernel, frozenset((*self._tensor_names, *results))

        def save(ctx: Any, values: Arguments, output: Any) -> None:
            names, first_type = tuple(values), None
            if len(results) == 1:
                values[results[0]] = output
            else:
                for index, name in enumerate(results):
                    values[name] = output[index]
                first_type = output[0].dtype
                ctx.set_materialize_grads(False)
            shapes = {}
            for name in forgets(values) if callable(forgets) else forgets:
                if (tensor := values.pop(name, None)) is not None:
                    shapes[name] = tensor.shape
            kept = tuple(filter(tensor_names.__contains__, values))
            ctx.save_for_backward(*map(values.pop, kept))
            ctx.call = (names, values, kept, shapes, first_type)

        def gradients(ctx: Any, needs: Sequence[bool], first: Tensor | None, others: Sequence[Any]) -> list[Any]:
            names, options, kept, shapes, first_type = ctx.call
            saved = Saved(options)
            saved.update(zip(kept, ctx.saved_tensors, strict=True))
            saved.forgotten_shapes = shapes
            saved.needed = needed = set(itertools.compress(names, needs))
            if not needed <= tensor_names:
                number = min(needed - tensor_names)
                raise UnsupportedError(f"{number} requires grad, and has no gradient; pass a number")
            if first is None:
                like = next(saved[name] for name in kept if saved[name] is not None)
                first = like.new_zeros(saved.shape(results[0]), dtype=first_type)
            found = gradient(saved, first, *others)
            return [found.get(name) if name in needed else None for name in names]

        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            save(ctx, dict(zip(self.names, inputs[:-1], strict=True)), output)
            ctx.options = parse_options(inputs[-1])
            if constants:
                ctx.mark_non_differentiable(*output[-len(constants) :])

        def forward(ctx: Any, arguments: Arguments, *_: Any) -> Any:
            output = kernel(**arguments)
            save(ctx, arguments, output)
            ctx.options = options_in_force()
            return output[: -len(constants)] if constants else output

        def backward(ctx: Any, first: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
            # The gradient of a sum is one expanded number. Copying it here spares the library's refusal, which is slow.
            if first is not None and first.stride()[-1:] == (0,):
                first = first.contiguous()
            if ctx.options is options_in_force():
                return None, *gradients(ctx, ctx.needs_input_grad[1:], first, others)
            return None, *call_under(ctx.options, gradients, ctx, ctx.needs_input_grad[1:], first, others)

        def dispatched_backward(ctx: Any, first: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
            return *call_under(ctx.options, gradients, ctx, ctx.needs_input_grad, first, others), None

        self._definition.register_autograd(dispatched_backward, setup_context=setup_context)
        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(str(self._overload).replace(".", "_"), (torch.autograd.Function,), methods)
        # Function.apply only adds Python code for the transforms, whose calls go to the dispatcher.
        self._record = super(torch.autograd.Function, function).apply  # type: ignore[misc]


def with_dropout(options: Arguments) -> Arguments:
    """Turns an operator's dropout into the keyword. Its seed and offset are all in the state, so it draws nothing."""
    rate, state = options.pop("dropout_p", 0), options.pop("dropout_state", None)
    if state is not None or rate != 0:
        options["dropout"] = Dropout(rate, seed=0, state=state)
    return options


def dropout_arguments(like: Tensor, rate: float, state: Tensor | None) -> Arguments:
    """A new state is from the device's generator, so it follows `torch.manual_seed`, checkpointing and CUDA graphs."""
    if state is None:
        state = torch.randint(2**62, (2,), device=like.device)
    return {"dropout_state": state, "dropout_p": rate}
