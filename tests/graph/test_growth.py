"""Loading and running take time in proportion to the model's size, whatever its shape."""

import time

import numpy as np
import pytest
import serrate

ONES = np.ones((2, 4), np.float32)


def start():
    graph = serrate.Graph()
    graph.add_input("v0", "float32", ("rows", 4))
    graph.add_constant("c", np.float32(2))
    return graph


def names(prefix, count):
    return [f"{prefix}{i}" for i in range(count)]


def chain(graph, count, other="c"):
    for i in range(count):
        graph.add_node("Add", [f"v{i}", other], f"v{i + 1}")
    graph.add_output(f"v{count}")


def chain_on_the_input(graph, count):
    chain(graph, count, "v0")


def neutral_chain(graph, count):
    graph.add_constant("zero", np.float32(0))
    chain(graph, count, "zero")


def live_values(graph, count):
    for i in range(count):
        graph.add_constant(f"w{i}", np.float32(i + 2))
        graph.add_node("Mul", ["v0", f"w{i}"], f"p{i}")
    graph.add_node("Concat", names("p", count), "y", axis=0)
    graph.add_output("y")


def duplicates(graph, count):
    for name in names("p", count):
        graph.add_node("Neg", "v0", name)
    graph.add_node("Concat", names("p", count), "y", axis=1)
    graph.add_output("y")


def wide_split(graph, count):
    graph.add_node("Concat", ["v0"] * count, "all", axis=1)
    graph.add_node("Split", "all", names("p", count), axis=1, num_outputs=count)
    graph.add_node("Sum", names("p", count), "y")
    graph.add_output("y")


def projections(graph, count):
    for i in range(count):
        graph.add_constant(f"w{i}", np.full((4, 8), i, np.float32))
        graph.add_node("MatMul", ["v0", f"w{i}"], f"p{i}")
    graph.add_node("Sum", names("p", count), "y")
    graph.add_output("y")


def refused_softmaxes(graph, count):
    for i in range(count):
        graph.add_node("Softmax", f"v{i}", f"v{i + 1}")
    graph.add_output(f"v{count}")


def ports(graph, count):
    for i in range(count):
        graph.add_input(f"x{i}", "float32", (f"n{i}", 4))
        graph.add_node("Neg", f"x{i}", f"y{i}")
        graph.add_output(f"y{i}")


def sizes_that_meet(graph, count, order=1):
    for i in range(count):
        graph.add_input(f"x{i}", "float32", (f"n{i}", 4))
    for i, name in enumerate(names("x", count)[::order]):
        graph.add_node("Add", [f"v{i}" if i else name, name], f"v{i + 1}")
    graph.add_output(f"v{count}")


def sizes_that_meet_backwards(graph, count):
    sizes_that_meet(graph, count, -1)


def checks(graph, count):
    graph.add_constant("zero", [0])
    for i in range(count):
        graph.add_constant(f"end{i}", [10_000 - i])
        graph.add_node("Slice", [f"v{i}", "zero", f"end{i}"], f"cut{i}")
        graph.add_node("Add", [f"v{i}", f"cut{i}"], f"v{i + 1}")
    graph.add_output(f"v{count}")


def cpu_seconds(action):
    """The least of three turns, on this thread alone, so that other work on the machine does not count."""
    spent = []
    for _ in range(3):
        before = time.thread_time()
        action()
        spent.append(time.thread_time() - before)
    return min(spent)


def costs(build, count):
    graph = start()
    build(graph, count)
    with serrate.options(threads=1):
        model = serrate.Model(graph)
        inputs = dict.fromkeys(model.inputs, ONES)
        return np.array([cpu_seconds(lambda: serrate.Model(graph)), cpu_seconds(lambda: model.run(inputs))])


SIZES = {
    chain: 12_000,
    chain_on_the_input: 12_000,
    neutral_chain: 12_000,
    live_values: 6000,
    duplicates: 12_000,
    wide_split: 6000,
    projections: 3000,
    refused_softmaxes: 6000,
    ports: 3000,
    sizes_that_meet: 990,
    sizes_that_meet_backwards: 990,
    checks: 990,
}


@pytest.mark.parametrize("build", SIZES, ids=lambda build: build.__name__)
def test_thirty_times_the_size_costs_far_less_than_its_square(build):
    """Linear growth gives 30 times the cost and quadratic 900. The bound leaves caches a factor of four."""
    small, large = costs(build, SIZES[build] // 30), costs(build, SIZES[build])
    assert (large < 120 * small).all(), large / small
