"""The passes keep the numbers of random graphs, which move, merge and mix the axes around attention."""

import functools
import itertools
import operator
import os

import numpy as np
import pytest
from sketch import DOUBLE, FLOAT, LOWEST, MASK, Sketch, key_bias, softmax

CASES = int(os.environ.get("SERRATE_TEST_CASES", "100"))
SEED = int(os.environ.get("SERRATE_TEST_SEED", "0"))
# With fixed and equal sizes, a shape does not tell which axis is which.
SQUARE_MASK = np.array([[1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0]])
TOKENS_FIRST = [["batch"], ["length"], ["head", "dim"]]


class Walk:
    """A value, and for each of its axes the factors that were merged into it."""

    def __init__(self, s, mask, x):
        self.s, self.mask, self.x, self.axes = s, mask, x, TOKENS_FIRST
        self.earlier = {}

    def size(self, factors):
        known = {"batch": self.mask.size(0), "length": self.mask.size(1), "head": 2, "dim": 2}
        return functools.reduce(operator.mul, (known[name] for name in factors), self.s.constant([1]))

    def regroup(self, axes):
        self.x, self.axes = self.x.op("Reshape", self.s.op("Concat", *map(self.size, axes), axis=0)), axes

    def permute(self, order):
        self.x, self.axes = self.x.transpose(*map(int, order)), [self.axes[i] for i in order]

    def arrange(self, axes):
        factors = [name for axis in self.axes for name in axis]
        self.regroup([[name] for name in factors])
        self.permute([factors.index(name) for axis in axes for name in axis])
        self.regroup(axes)

    def random_reshape(self):
        factors = [name for axis in self.axes for name in axis]
        if self.s.random.random() < 0.1:
            self.s.random.shuffle(factors)
        cuts = [0, *sorted(self.s.random.integers(5, size=self.s.random.integers(1, 5))), 4]
        self.regroup([factors[start:end] for start, end in itertools.pairwise(cuts)])

    def random_arithmetic(self):
        s, x = self.s, self.x
        channels = [i for i, axis in enumerate(self.axes) if not {"batch", "length"} & set(axis)]
        axis = int(s.random.choice(channels if channels and s.random.random() < 0.85 else len(self.axes)))
        other = self.earlier.setdefault(str(self.axes), x)
        choices = [
            lambda: x * 0.7,
            lambda: x / 1.3 + other,
            lambda: x.cast(DOUBLE).cast(FLOAT).op("Tanh"),
            lambda: x * x.op("Sigmoid"),
            lambda: x - 0.5 * x.mean(axis),
            lambda: x / ((x * x).mean(axis) + 0.5).op("Sqrt"),
            lambda: softmax(x, axis) + x,
            lambda: x.op("CumSum", axis) * 0.5,
            lambda: x.op("Slice", [-1], [-999], [axis], [-1]),
            lambda: x + x.op("Slice", [0], [1], [axis]),
            lambda: x + x.op("Gather", [0], axis=axis),
            lambda: x.op("Concat", other, axis=axis).op("ReduceMax", [axis]) * 0.5 - x,
        ]
        self.x = choices[s.random.integers(len(choices))]()

    def wander(self):
        for _ in range(self.s.random.integers(5)):
            pick = self.s.random.integers(4)
            if pick == 0:
                self.permute(self.s.random.permutation(len(self.axes)))
            elif pick == 1:
                self.random_reshape()
            else:
                self.random_arithmetic()

    def attend(self):
        s = self.s
        self.arrange(TOKENS_FIRST)
        x, parts = self.x, []
        is_stacked = s.random.random() < 0.3
        stack = [["batch", "head"]] if is_stacked else [["batch"], ["head"]]
        for last_axes in (["length"], ["dim"]), (["dim"], ["length"]), (["length"], ["dim"]):
            self.x, self.axes = s.linear(x, 4, 4), TOKENS_FIRST
            if s.random.random() < 0.3:
                self.wander()
            self.arrange([*stack, *last_axes])
            parts.append(self.x)
        bias = key_bias(self.mask, LOWEST)
        if is_stacked:
            shape = s.op("Concat", self.size(["batch", "head"]), [1], self.size(["length"]), axis=0)
            bias = bias.op("Expand", [1, 2, 1, 1]).op("Reshape", shape)
        self.x = softmax(parts[0] @ parts[1] * 0.5 + bias) @ parts[2]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_random_graphs_keep_real_tokens(backend, is_fixed):
    packed = 0
    for seed in range(SEED, SEED + CASES):
        print("seed", seed)
        s = Sketch(seed=seed)
        mask = s.input(4, 4, values=SQUARE_MASK) if is_fixed else s.mask(MASK)
        x = s.input(4, 4, 4) if is_fixed else s.rows(4)
        walk = Walk(s, mask, x)
        for _ in range(2):
            walk.wander()
            walk.attend()
        walk.wander()
        walk.arrange(TOKENS_FIRST)
        outcome = s.check(backend, (walk.x + x) * mask.unsqueeze(2).cast(FLOAT))
        assert outcome.fired("attention") == 2, outcome
        packed += "unpack" in outcome.operators
    assert CASES < 100 or CASES // 10 < packed < CASES
