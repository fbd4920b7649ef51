"""Small graphs with random weights, written as formulas, and the check that the passes keep their numbers."""

import itertools
import re

import numpy as np
import serrate

SIZES = {"batch": 5, "length": 6, "keys": 4}
# Full, padded on the right, on the left, with holes, and with nothing.
MASK = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [0, 0, 0, 0, 0, 0]])
LOWEST = float(np.finfo(np.float32).min)
FLOAT, INT64, BOOL, FLOAT16, DOUBLE = 1, 7, 9, 10, 11  # ONNX's codes.


def _operator(name, swapped=False):
    return lambda a, b: a.sketch.op(name, *((b, a) if swapped else (a, b)))


class Term:
    """A value of a sketch."""

    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __pow__, __and__ = _operator("MatMul"), _operator("Pow"), _operator("And")
    __lt__, __le__, __gt__ = _operator("Less"), _operator("LessOrEqual"), _operator("Greater")

    def __init__(self, sketch, name):
        self.sketch, self.name = sketch, name

    def op(self, operator, *others, **attributes):
        return self.sketch.op(operator, self, *others, **attributes)

    def reshape(self, *shape):
        return self.op("Reshape", list(shape))

    def transpose(self, *permutation):
        return self.op("Transpose", perm=permutation)

    def unsqueeze(self, *axes):
        return self.op("Unsqueeze", list(axes))

    def cast(self, code):
        return self.op("Cast", to=code)

    def mean(self, *axes):
        return self.op("ReduceMean", list(axes))

    def where(self, a, b):
        return self.op("Where", a, b)

    def size(self, axis):
        return self.op("Shape").op("Gather", axis)

    def positions(self, axis=1):
        return self.sketch.op("Range", 0, self.size(axis), 1)


class Sketch:
    """Python floats become constants of `dtype`, and Python integers int64."""

    def __init__(self, dtype=np.float32, seed=0):
        self.graph, self.inputs, self.dtype = serrate.Graph(), {}, dtype
        self.random = np.random.default_rng(seed)
        self._numbers = itertools.count()

    def input(self, *shape, values=None, name=None):
        name = name or f"input{len(self.inputs)}"
        if values is None:
            values = self.random.normal(size=[SIZES.get(size, size) for size in shape]).astype(self.dtype)
        self.graph.add_input(name, values.dtype, shape)
        self.inputs[name] = values
        return Term(self, name)

    def rows(self, width=8):
        return self.input("batch", "length", width)

    def mask(self, values=MASK):
        return self.input("batch", "length", values=values, name="mask")

    def ids(self, entries):
        return self.input("batch", "length", values=self.random.integers(entries, size=MASK.shape))

    def weight(self, *shape):
        return self.constant((0.5 * self.random.normal(size=shape)).astype(self.dtype))

    def constant(self, value):
        name = f"constant{next(self._numbers)}"
        self.graph.add_constant(name, self.dtype(value) if isinstance(value, float) else value)
        return Term(self, name)

    def op(self, operator, *operands, name=None, **attributes):
        name = name or f"{operator}{next(self._numbers)}"
        terms = [x if x is None or isinstance(x, Term) else self.constant(x) for x in operands]
        self.graph.add_node(operator, [term and term.name for term in terms], name, **attributes)
        return Term(self, name)

    def linear(self, x, width_in, width_out):
        return x @ self.weight(width_in, width_out) + self.weight(width_out)

    def check(self, backend, *outputs, real=None, **options):
        """Optimises the graph and compares it with the plain one.

        With `real`, it does so again with zero_padding, and returns that. Outputs must then be zeros where it is 0.
        """
        for output in outputs:
            self.graph.add_output(output.name)
        if real is None:
            return self._compare(backend, options)
        by_default = self._compare(backend, options, keyless=~real.any(1))
        outcome = self._compare(backend, options | {"zero_padding": True}, real)
        outcome.by_default = by_default
        return outcome

    def _compare(self, backend, options, real=None, keyless=None):
        wanted = serrate.Model(self.graph, optimize=False).run(self.inputs)
        model = serrate.Model(self.graph, backend.device, **options)
        assert "stopped after" not in model.report(), "some rules undo each other"
        found = model.run(self.inputs)
        tolerance = 2e-2 if self.dtype == np.float16 else 1e-4
        for name, plain in wanted.items():
            assert found[name].dtype == plain.dtype
            if real is not None:
                plain[real == 0] = 0
                assert not found[name][real == 0].any()
            if keyless is not None:
                # In a row with no token each score is added to -10,000, beside which it keeps three decimals.
                np.testing.assert_allclose(found[name][keyless], plain[keyless], atol=max(tolerance, 2e-3))
                found[name][keyless] = plain[keyless]
            assert np.isfinite(plain).all()
            assert np.ptp(plain) > 0.1, "the output is too flat to show a fault"
            np.testing.assert_allclose(found[name], plain, rtol=tolerance, atol=tolerance, err_msg=model.report())
        return Outcome(model)


class Outcome:
    """What the passes did."""

    def __init__(self, model):
        self.model, self.report, self.operators = model, model.report(), model.operator_counts()

    def fired(self, rule):
        counts = re.findall(rf"^(?!remove_padding)\w+:.* {rule} (\d+)", self.report, re.MULTILINE)
        return sum(map(int, counts))

    def refused(self, rule, reason):
        return not self.fired(rule) and re.search(rf"{rule} left .*{re.escape(reason)}.*, at \w+ '", self.report)

    def __repr__(self):
        return self.report + self.model.dump()


def heads(x, count=2):
    """[batch, length, width] as [batch, heads, length, dim]."""
    return x.reshape(0, 0, count, -1).transpose(0, 2, 1, 3)


def self_attention(x, weigh, *, count=2, width=8):
    """Attention over x, where `weigh` turns the products of queries and keys into weights."""
    q, k, v = (heads(x.sketch.linear(x, width, width), count) for _ in range(3))
    return (weigh(q @ k.transpose(0, 1, 3, 2)) @ v).transpose(0, 2, 1, 3).reshape(0, 0, width)


def softmax(scores, axis=-1):
    return scores.op("Softmax", axis=axis)


def distances(x):
    """key - query, [length, length]."""
    return x.positions().unsqueeze(0) - x.positions().unsqueeze(1)


def key_bias(mask, hidden=-10000.0):
    return (1.0 - mask.unsqueeze(1, 2).cast(FLOAT)) * hidden


def bucket_bias(x, count=2, offsets=None):
    """A relative bias like T5's: a table read at a function of the distance."""
    offsets = distances(x) if offsets is None else offsets
    buckets = offsets.op("Abs").op("Min", 3) + (offsets < 0).cast(INT64) * 4
    return x.sketch.weight(8, count).op("Gather", buckets).transpose(2, 0, 1)
