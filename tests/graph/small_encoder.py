"""A small BERT in ONNX's operators, with random weights, and the same in NumPy."""

import math

import numpy as np
import serrate

VOCABULARY, POSITIONS, HEADS, HIDDEN, INNER = 50, 1024, 2, 64, 136


class Encoder:
    def __init__(self, layers=2, dtype=np.float32):
        self.layers, self.dtype = layers, dtype
        self.weights = {}
        self.graph = serrate.Graph()
        self._random = np.random.default_rng(0)
        self._count = 0
        self._build()

    def _constant(self, value, name=None):
        self._count += 1
        name = name or f"constant{self._count}"
        self.graph.add_constant(name, value)
        return name

    def _weight(self, name, shape, scale, mean=0):
        value = self._random.normal(mean, scale, shape).astype(self.dtype)
        self.weights[name] = value.astype(np.float64)
        return self._constant(value, name)

    def _number(self, value):
        return self._constant(np.array(value, self.dtype))

    def _node(self, operator, *inputs, **attributes):
        self._count += 1
        self.graph.add_node(operator, inputs, f"value{self._count}", **attributes)
        return f"value{self._count}"

    def _linear(self, x, name, inputs, outputs):
        product = self._node("MatMul", x, self._weight(f"{name}.weight", (inputs, outputs), inputs**-0.5))
        return self._node("Add", product, self._weight(f"{name}.bias", outputs, 0.2))

    def _norm(self, x, name):
        scale, bias = self._weight(f"{name}.scale", HIDDEN, 0.1, 1), self._weight(f"{name}.bias", HIDDEN, 0.1)
        return self._node("LayerNormalization", x, scale, bias)

    def _heads(self, x, name, order):
        split = self._constant([0, 0, HEADS, HIDDEN // HEADS])
        return self._node("Transpose", self._node("Reshape", self._linear(x, name, HIDDEN, HIDDEN), split), perm=order)

    def _layer(self, x, bias, name):
        node = self._node
        scores = node("MatMul", self._heads(x, f"{name}.q", [0, 2, 1, 3]), self._heads(x, f"{name}.k", [0, 2, 3, 1]))
        scores = node("Add", node("Div", scores, self._number(math.sqrt(HIDDEN // HEADS))), bias)
        mixed = node("MatMul", node("Softmax", scores, axis=-1), self._heads(x, f"{name}.v", [0, 2, 1, 3]))
        mixed = node("Reshape", node("Transpose", mixed, perm=[0, 2, 1, 3]), self._constant([0, 0, HIDDEN]))
        x = self._norm(node("Add", self._linear(mixed, f"{name}.out", HIDDEN, HIDDEN), x), f"{name}.first")
        inner = node("Gelu", self._linear(x, f"{name}.up", HIDDEN, INNER))
        return self._norm(node("Add", self._linear(inner, f"{name}.down", INNER, HIDDEN), x), f"{name}.second")

    def _build(self):
        node = self._node
        for name in ("ids", "mask"):
            self.graph.add_input(name, "int64", ("batch", "length"))
        length = node("Gather", node("Shape", "ids"), self._constant(1))
        positions = node("Range", self._constant(0), length, self._constant(1))
        words = node("Gather", self._weight("words", (VOCABULARY, HIDDEN), 1), "ids")
        places = node("Gather", self._weight("places", (POSITIONS, HIDDEN), 1), positions)
        x = self._norm(node("Add", words, places), "embedding")
        onnx_type = {np.float32: 1, np.float16: 10}[self.dtype]
        keeps = node("Cast", node("Unsqueeze", "mask", self._constant([1, 2])), to=onnx_type)
        bias = node("Mul", node("Sub", self._number(1), keeps), self._number(np.finfo(self.dtype).min))
        for layer in range(self.layers):
            x = self._layer(x, bias, layer)
        self.graph.add_node("Identity", x, "states")
        self.graph.add_output("states")

    def reference(self, ids, mask):
        """The states in float64, with zeros at padded positions."""
        states = np.zeros((*ids.shape, HIDDEN))
        for row, kept in enumerate(mask != 0):
            if kept.any():
                states[row, kept] = self._encode(ids[row, kept], np.flatnonzero(kept))
        return states

    def _encode(self, ids, positions):
        def linear(x, name):
            return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

        def norm(x, name):
            centred = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return centred * self.weights[f"{name}.scale"] + self.weights[f"{name}.bias"]

        x = norm(self.weights["words"][ids] + self.weights["places"][positions], "embedding")
        for layer in range(self.layers):
            q, k, v = (linear(x, f"{layer}.{name}").reshape(len(x), HEADS, -1).swapaxes(0, 1) for name in "qkv")
            scores = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(HIDDEN // HEADS))
            mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
            x = norm(x + linear(mixed, f"{layer}.out"), f"{layer}.first")
            inner = linear(x, f"{layer}.up")
            inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
            x = norm(x + linear(inner, f"{layer}.down"), f"{layer}.second")
        return x


def batch(lengths, width=None, seed=0):
    """Inputs with padding on the right."""
    width = max(lengths, default=0) if width is None else width
    mask = (np.arange(width) < np.array(lengths, np.int64)[:, None]).astype(np.int64)
    return {"ids": np.random.default_rng(seed).integers(0, VOCABULARY, mask.shape), "mask": mask}
