"""Whole models on each device: sizes, types, memory, threads and faults."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import serrate
from small_encoder import HIDDEN, VOCABULARY, Encoder, batch

# Relative L2 errors: a few roundings to the type.
TOLERANCES = {None: 3e-6, "float32": 3e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


@pytest.fixture(scope="module")
def encoder():
    return Encoder()


def run(place, model, inputs):
    states = model.run({name: place.put(array) for name, array in inputs.items()})["states"]
    serrate.synchronize()
    return place.get(states)


def error(encoder, inputs, states):
    real = inputs["mask"] != 0
    wanted = encoder.reference(**inputs)
    assert states.shape == wanted.shape
    return np.linalg.norm(states[real] - wanted[real]) / max(np.linalg.norm(wanted), 1e-9)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
def test_one_load_takes_any_sizes(backend, encoder, dtype, optimize):
    model = serrate.Model(encoder.graph, backend.device, dtype=dtype, optimize=optimize, zero_padding=True)
    assert ("unpack" in model.operator_counts()) == optimize
    for lengths in ([1], [5, 0, 9], [70, 3], [2, 2], [0, 0], []):
        inputs = batch(lengths)
        states = run(backend, model, inputs)
        assert states.dtype == np.float32
        assert np.isfinite(states).all()
        assert error(encoder, inputs, states) < TOLERANCES[dtype]
        assert not optimize or not states[inputs["mask"] == 0].any()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("dtype", [None, "float32", "bfloat16"])
def test_a_float16_graph_keeps_its_output_type(backend, dtype, optimize):
    encoder, inputs = Encoder(1, np.float16), batch([9, 4])
    states = run(backend, serrate.Model(encoder.graph, backend.device, dtype=dtype, optimize=optimize), inputs)
    assert states.dtype == np.float16
    assert error(encoder, inputs, states) < {None: 2e-3, "float32": 2**-11, "bfloat16": 1.6e-2}[dtype]


def test_masks_with_holes_over_many_positions(backend, encoder):
    model, inputs = serrate.Model(encoder.graph, backend.device, zero_padding=True), batch([1000] * 3)
    inputs["mask"] = (np.random.default_rng(1).random((3, 1000)) < 0.02).astype(np.int64)
    inputs["ids"][inputs["mask"] == 0] = 10**9
    assert error(encoder, inputs, run(backend, model, inputs)) < TOLERANCES[None]


def test_a_batch_too_large_to_replay_matches_its_rows_alone(backend):
    encoder = Encoder(1)
    model, inputs = serrate.Model(encoder.graph, backend.device), batch([7, 20, 33] * 75)
    states = run(backend, model, inputs)
    assert error(encoder, {name: array[-3:] for name, array in inputs.items()}, states[-3:]) < TOLERANCES[None]


@pytest.mark.parametrize("zero_padding", [False, True])
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_repeated_sizes_follow_new_inputs(backend, encoder, dtype, zero_padding):
    """On a GPU these share a graph, whose bucket holds more rows than there are tokens."""
    model = serrate.Model(encoder.graph, backend.device, dtype=dtype, zero_padding=zero_padding)
    batches = [batch(lengths, 30, seed) for seed, lengths in enumerate([[30, 3, 1], [2, 20, 19], [0, 17, 30]])]
    first = [run(backend, model, inputs) for inputs in batches]
    run(backend, model, batch([90, 80]))
    for inputs, states in [*zip(batches, first, strict=True)] * 2:
        assert error(encoder, inputs, states) < TOLERANCES[dtype]
        np.testing.assert_array_equal(run(backend, model, inputs), states)


def test_a_gpu_takes_host_arrays(gpu, encoder):
    model = serrate.Model(encoder.graph, "cuda")
    for inputs in [batch([4, 2]), *(batch([50, 11], seed=seed) for seed in range(3))]:
        states = model.run(inputs)["states"]
        assert isinstance(states, np.ndarray)
        assert error(encoder, inputs, states) < TOLERANCES[None]
        mixed = model.run({"ids": gpu.put(inputs["ids"]), "mask": inputs["mask"]})["states"]
        np.testing.assert_array_equal(gpu.get(mixed), states)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_int8_linears_lose_a_little(backend, encoder, dtype):
    model, inputs = serrate.Model(encoder.graph, backend.device, dtype=dtype, int8_linears=True), batch([40, 3, 17])
    assert 3e-3 < error(encoder, inputs, run(backend, model, inputs)) < 3e-2


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("on_host", [True, False])
def test_a_token_id_out_of_range_is_named(backend, encoder, optimize, on_host):
    model, inputs = serrate.Model(encoder.graph, backend.device, optimize=optimize), batch([6, 3])
    bad = inputs | {"ids": inputs["ids"].copy()}
    bad["ids"][1, 2] = VOCABULARY + 1234
    for _ in range(3):
        with pytest.raises(serrate.FaultError, match=f"id is {VOCABULARY + 1234}, .* 50 entries; .* the input 'ids'"):
            model.run(bad) if on_host else run(backend, model, bad)
    assert error(encoder, inputs, run(backend, model, inputs)) < TOLERANCES[None]


@pytest.mark.parametrize("optimize", [True, False])
def test_a_bad_id_names_the_input_that_holds_it(backend, optimize):
    graph = serrate.Graph()
    for name, entries in (("words", 5), ("types", 2)):
        graph.add_input(name, "int64", ("tokens",))
        graph.add_constant(f"{name} table", np.ones((entries, 8), np.float32))
        graph.add_node("Gather", [f"{name} table", name], f"{name} rows")
    graph.add_constant("scale", np.ones(8, np.float32))
    graph.add_node("Add", ["words rows", "types rows"], "sum")
    graph.add_node("LayerNormalization", ["sum", "scale"], "y")
    graph.add_output("y")
    model = serrate.Model(graph, backend.device, optimize=optimize)
    assert ("embedding_norm" in model.operator_counts()) == optimize
    with pytest.raises(serrate.FaultError, match=r"is 4, .* 2 entries; it comes from the input 'types'"):
        model.run({"words": [4, 0], "types": [0, 4]})
    with pytest.raises(serrate.FaultError, match=r"is 7, .* 5 entries; it comes from the input 'words'"):
        model.run({"words": [7, 0], "types": [0, 1]})


def test_threads_share_a_model(backend, encoder):
    model = serrate.Model(encoder.graph, backend.device)
    batches = [batch([3 + 20 * (seed % 3), 5], seed=seed) for seed in range(6)]
    alone = [model.run(inputs)["states"] for inputs in batches]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: model.run(inputs)["states"], batches * 4))
    for found, wanted in zip(together, alone * 4, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_warm_model_allocates_nothing(backend, encoder):
    model = serrate.Model(encoder.graph, backend.device)
    run(backend, model, batch([60, 50, 40]))
    warm = model.memory_statistics()
    assert warm.allocations > 0
    for lengths in ([60, 50, 40], [1], [33, 20], [60, 50, 40], [7] * 9):
        run(backend, model, batch(lengths))
    assert model.memory_statistics() == warm


def test_working_memory_can_be_given_back(backend, encoder):
    model, small = serrate.Model(encoder.graph, backend.device), batch([5, 3])
    wanted = run(backend, model, small)
    needed = model.memory_statistics().reserved_bytes
    run(backend, model, batch([200] * 40))
    assert model.memory_statistics().reserved_bytes > needed + 2**20
    model.trim()
    assert model.memory_statistics().reserved_bytes == 0
    np.testing.assert_array_equal(run(backend, model, small), wanted)
    assert model.memory_statistics().reserved_bytes == needed


def test_trimming_leaves_other_threads_runs_alone(backend, encoder):
    model, inputs = serrate.Model(encoder.graph, backend.device), batch([30, 9])
    wanted = model.run(inputs)["states"]

    def run_and_trim(_):
        states = model.run(inputs)["states"]
        model.trim()
        return states

    with ThreadPoolExecutor(4) as pool:
        for states in pool.map(run_and_trim, range(40)):
            np.testing.assert_array_equal(states, wanted)


def test_memory_grows_with_real_tokens_only(backend):
    def working_bytes(layers, lengths, width=None):
        with serrate.options(threads=1):
            model = serrate.Model(Encoder(layers).graph, backend.device, zero_padding=True)
        inputs = batch(lengths, width)
        run(backend, model, inputs)
        # A GPU keeps a copy of a small run's inputs and outputs.
        copies = inputs["ids"].size * (16 + 4 * HIDDEN) if backend.device != "cpu" else 0
        return model.memory_statistics().peak_used_bytes - copies

    base = working_bytes(2, [32] * 8)
    little = 256 * HIDDEN * 4 * 2
    assert working_bytes(6, [32] * 8) < base + little
    assert working_bytes(2, [256]) < base + little
    assert working_bytes(2, [32] * 8, 512) < base + little
    assert working_bytes(2, [32] * 32) > base + little
