"""The generic kernels on views: seeded chains of layout operators, each ending in one that computes."""

import ml_dtypes
import numpy as np
import pytest
import serrate

SIZES = [1, 2, 3, 4, 8, 12, 36]


class Chain:
    """Applies each step both to a graph and to a NumPy array. The values are small integers, exact in every type."""

    def __init__(self, seed, dtype):
        self.random = np.random.default_rng(seed)
        shape = [*self.random.choice(SIZES[:5], self.random.integers(1, 3)), self.random.choice([*SIZES, 1100])]
        self.input = self.random.integers(-4, 5, shape).astype(dtype)
        self.value, self.name = self.input.astype(np.float64), "x"
        self.graph = serrate.Graph()
        self.graph.add_input("x", dtype, shape)

    def step(self, result, operator, *constants, **attributes):
        names = [f"{self.name}_{index}" for index in range(len(constants))]
        for name, constant in zip(names, constants, strict=True):
            self.graph.add_constant(name, constant)
        self.graph.add_node(operator, [self.name, *names], self.name + "y", **attributes)
        self.value, self.name = result, self.name + "y"

    def axis(self):
        return int(self.random.integers(self.value.ndim))

    def numbers(self, shape):
        return self.random.integers(-2, 3, shape).astype(self.input.dtype)

    def transpose(self):
        order = self.random.permutation(self.value.ndim).tolist()
        self.step(self.value.transpose(order), "Transpose", perm=order)

    def slice(self):
        axis, step = self.axis(), int(self.random.choice([1, 1, 2, -1, -3]))
        start, end = int(self.random.integers(min(self.value.shape[axis], 5))), 10**6
        if step < 0:
            start, end = -1 - start, -end
        result = self.value[(slice(None),) * axis + (slice(start, end, step),)]
        self.step(result, "Slice", [start], [end], [axis], [step])

    def reshape(self):
        first = int(self.random.choice([size for size in SIZES if self.value.size % size == 0]))
        shape = [first, -1] if self.random.random() < 0.5 else [-1, 1, first]
        self.step(self.value.reshape(shape), "Reshape", shape)

    def expand(self):
        shape = [2, *(4 if size == 1 else size for size in self.value.shape)]
        self.step(np.broadcast_to(self.value, shape), "Expand", shape)

    def subtract(self):
        other = self.numbers([size if self.random.random() < 0.5 else 1 for size in self.value.shape])
        self.step(self.value - other.astype(np.float64), "Sub", other)

    def gather(self):
        axis = self.axis()
        indices = self.random.integers(-self.value.shape[axis], self.value.shape[axis], (2, 3))
        self.step(np.take(self.value, indices, axis), "Gather", indices, axis=axis)

    def gather_elements(self):
        axis = self.axis()
        indices = self.random.integers(self.value.shape[axis], size=self.value.shape, dtype=np.int32)
        self.step(np.take_along_axis(self.value, indices, axis), "GatherElements", indices, axis=axis)

    def concat(self):
        axis, other = self.axis(), self.numbers(self.value.shape)
        self.step(np.concatenate([self.value, other.astype(np.float64)], axis), "Concat", other, axis=axis)

    def reduce(self):
        axes = sorted({self.axis(), self.axis()})
        function, operator = [(np.sum, "ReduceSum"), (np.max, "ReduceMax")][self.random.integers(2)]
        self.step(function(self.value, tuple(axes), keepdims=True), operator, axes)

    def cumulate(self):
        axis = self.axis()
        self.step(np.cumsum(self.value, axis), "CumSum", axis)

    def multiply(self):
        if self.input.dtype.kind == "i":
            return self.subtract()
        other = self.numbers([*self.value.shape[:-2][-1:], self.value.shape[-1], self.random.choice([1, 5, 70])])
        return self.step(self.value @ other.astype(np.float64), "MatMul", other)


LAYOUTS = [Chain.transpose, Chain.slice, Chain.reshape, Chain.expand]
ENDS = [Chain.subtract, Chain.gather, Chain.gather_elements, Chain.concat, Chain.reduce, Chain.cumulate, Chain.multiply]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("end", ENDS, ids=lambda end: end.__name__)
def test_any_view_is_read_right(backend, end, dtype):
    for seed in range(12):
        chain = Chain([seed, ENDS.index(end)], dtype)
        for _ in range(seed % 4):
            chain.random.choice(LAYOUTS)(chain)
        end(chain)
        chain.graph.add_output(chain.name)
        model = serrate.Model(chain.graph, backend.device, optimize=False)
        found = backend.get(model.run({"x": backend.put(chain.input)})[chain.name])
        wanted = chain.value.astype(dtype)
        np.testing.assert_array_equal(found.astype(np.float64), wanted.astype(np.float64), model.dump(), strict=True)


def test_outputs_may_be_inputs_constants_and_each_other(backend):
    graph, x = serrate.Graph(), np.arange(9, dtype=np.float32).reshape(3, 3)
    graph.add_input("x", "float32", (3, 3))
    graph.add_constant("nine", [9])
    graph.add_node("Neg", "x", "negated")
    graph.add_node("Reshape", ["negated", "nine"], "flat")
    graph.add_node("Transpose", "negated", "turned")
    graph.add_node("Identity", "negated", "again")
    wanted = {"turned": -x.T, "x": x, "nine": [9], "negated": -x, "flat": -x.ravel(), "again": -x}
    for name in wanted:
        graph.add_output(name)
    for name, found in serrate.Model(graph, backend.device).run({"x": backend.put(x)}).items():
        np.testing.assert_array_equal(backend.get(found), wanted[name], name)
