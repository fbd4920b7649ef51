"""A narrow compute type rounds activations only, and an overflow that remains is an error."""

import numpy as np
import pytest
import serrate
from sketch import FLOAT, LOWEST, Sketch, softmax

NARROW = [{"dtype": "float16"}, {"dtype": "bfloat16"}, {"int8_linears": True}, {"allow_tf32": True}]
LENGTH = 5000


@pytest.fixture
def s():
    return Sketch()


def run(s, backend, output, **options):
    """The result with these options, and the plain one in float32."""
    s.graph.add_output(output.name)
    models = serrate.Model(s.graph, backend.device, **options), serrate.Model(s.graph, optimize=False)
    return [model.run(s.inputs)[output.name] for model in models]


def frequencies(s, *shape):
    return s.constant((0.9 ** np.arange(8)).astype(np.float32).reshape(shape))


def one(s):
    return s.constant(np.ones((1, 1), np.float32))


def float_positions(s):
    return s.input("length", 1, values=np.arange(LENGTH, dtype=np.float32)[:, None])


def float_mask(s):
    return s.input(3, LENGTH, values=(np.arange(LENGTH) < np.array([[4999], [2049], [257]])).astype(np.float32))


def long_ids(s):
    return s.input("batch", "length", values=np.zeros((1, LENGTH), np.int64))


def counted(s):
    return long_ids(s).positions().cast(FLOAT)


EXACT = {
    "angles, as transformers has them": lambda s: (frequencies(s, 1, 8, 1) @ counted(s).unsqueeze(0, 1)).op("Cos"),
    "angles by a weight": lambda s: (counted(s).unsqueeze(1) @ frequencies(s, 1, 8)).op("Sin"),
    "angles from a float input": lambda s: (float_positions(s) @ frequencies(s, 1, 8)).op("Sin"),
    "angles from a table": lambda s: (
        s.constant(np.arange(LENGTH, dtype=np.float32)[:, None]).op("Gather", long_ids(s).positions())
        @ frequencies(s, 1, 8)
    ).op("Sin"),
    "angles by three products": lambda s: (counted(s).unsqueeze(1) @ one(s) @ one(s) @ frequencies(s, 1, 8)).op("Sin"),
    "places from a float mask": lambda s: float_mask(s).op("CumSum", 1).unsqueeze(2) @ one(s),
    "positions as an output": lambda s: counted(s).unsqueeze(1) @ s.constant(np.float32([[1, 16]])),
    "a count of a mask": lambda s: (m := long_ids(s).op("Equal", 0).cast(FLOAT)) @ m.transpose(1, 0),
    "a count of a float mask": lambda s: 4999.0 / (float_mask(s) @ s.constant(np.ones((LENGTH, 1), np.float32))),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("options", NARROW, ids=str)
@pytest.mark.parametrize("form", EXACT)
def test_positions_and_counts_keep_their_precision(backend, s, form, options, optimize):
    if not optimize and "int8_linears" in options:
        options = {}
    found, wanted = run(s, backend, EXACT[form](s), optimize=optimize, **options)
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_network_that_starts_from_integers_is_rounded_all_the_same(backend, s, dtype):
    pixels = s.input("rows", 8, values=s.random.integers(9, size=(4, 8)).astype(np.uint8))
    found, wanted = run(s, backend, s.linear(s.linear(pixels.cast(FLOAT), 8, 8).op("Relu"), 8, 8), dtype=dtype)
    assert 1e-5 < np.abs(found - wanted).max() / np.abs(wanted).max() < 2e-2


def rms_norm(s, x, gain=1.0):
    return x / ((x * x).mean(-1) + 1e-6).op("Sqrt") * ((1.0 + s.weight(16)) * gain)


def layer_norm(s, x):
    return x.op("LayerNormalization", 1.0 + s.weight(16), s.weight(16))


def feed_forward(s, x, gain):
    large = s.constant((gain * s.random.normal(size=(24, 16))).astype(np.float32))
    return s.linear(x, 16, 24).op("Relu") @ large + s.weight(16)


STREAMS = {
    "t5": (rms_norm, lambda s, x: feed_forward(s, rms_norm(s, x), 1e4)),
    "gpt": (layer_norm, lambda s, x: feed_forward(s, layer_norm(s, x), 1e4)),
    "gemma": (rms_norm, lambda s, x: rms_norm(s, feed_forward(s, rms_norm(s, x), 1e4), 1e5)),
    "scaled terms": (rms_norm, lambda s, x: feed_forward(s, rms_norm(s, x), 1e4) * 0.5),
}


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"disabled_passes": ["residual_norm_fuse"]}], ids=str)
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("form", STREAMS)
def test_a_residual_stream_may_leave_float16s_range(backend, s, form, layers, options):
    norm, branch = STREAMS[form]
    x = s.weight(9, 16).op("Gather", s.ids(9))
    for _ in range(layers):
        x = x + branch(s, x)
    found, wanted = run(s, backend, s.linear(norm(s, x), 16, 16), dtype="float16", **options)
    assert 1e-5 < np.linalg.norm(found - wanted) / np.linalg.norm(wanted) < 5e-3
    s.graph.add_output(x.name)
    assert np.abs(serrate.Model(s.graph).run(s.inputs)[x.name]).max() > 65504


LAST_STEPS = {
    "scaled": lambda s, x: x * 0.9,
    "masked": lambda s, x: x * s.mask().cast(FLOAT).unsqueeze(2),
    "pooled": lambda s, x: x.mean(1),
    "joined": lambda s, x: x.op("Concat", x, axis=1),
}


@pytest.mark.parametrize("step", LAST_STEPS)
def test_a_stream_stays_wide_up_to_its_last_norm(backend, s, step):
    x = s.weight(9, 16).op("Gather", s.ids(9))
    x = x + feed_forward(s, rms_norm(s, x), 1e5)
    found, wanted = run(s, backend, rms_norm(s, LAST_STEPS[step](s, x)), dtype="float16")
    np.testing.assert_allclose(found, wanted, atol=1e-2)


def scaled(s, x, factor):
    return x @ s.constant(np.float32(factor) * np.eye(2, dtype=np.float32))


def attend(q, k, v):
    return softmax(q @ k.transpose(1, 0)) @ v


HIDDEN_OVERFLOWS = {
    "key": lambda s, x: attend(scaled(s, x, 1e-4), scaled(s, x, -100), x * 1e-3),
    "query": lambda s, x: attend(scaled(s, x, -100), scaled(s, x, 1e-4), x * 1e-3),
    "tanh": lambda s, x: scaled(s, (scaled(s, x, 100) * 1e-5).op("Tanh"), 1),
    "clip": lambda s, x: scaled(s, (scaled(s, x, 100) * 1e-5).op("Clip", 0.0, 6.0), 1),
    "divisor": lambda s, x: scaled(s, 1e5 / scaled(s, layer_norm_2(s, x) + 900.0, 100), 1),
    "comparison": lambda s, x: scaled(s, (scaled(s, layer_norm_2(s, x) + 900.0, 100) < 1e6).cast(FLOAT), 1),
    "sum of embeddings": lambda s, x: embedded_sum(s),
}


def layer_norm_2(s, x):
    return x.op("LayerNormalization", 1.0 + s.weight(2))


def embedded_sum(s):
    ids = s.input("rows", values=np.zeros(2, np.int64))
    tables = [s.constant(np.float32([[4e4, value]])) for value in (1, 2)]
    total = tables[0].op("Gather", ids) + tables[1].op("Gather", ids)
    s.graph.add_output(layer_norm_2(s, total).name)
    return total


@pytest.mark.parametrize("form", HIDDEN_OVERFLOWS)
def test_an_overflow_that_a_later_node_would_hide_is_an_error(backend, s, form):
    x = s.input("rows", 2, values=np.float32([[700, 1], [600, 2]]))
    s.graph.add_output(HIDDEN_OVERFLOWS[form](s, x).name)
    assert all(np.isfinite(output).all() for output in serrate.Model(s.graph).run(s.inputs).values())
    with pytest.raises(serrate.FaultError, match="overflowed float16"):
        serrate.Model(s.graph, backend.device, dtype="float16").run(s.inputs)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("hidden", [-1e9, LOWEST, -np.inf])
def test_a_constant_mask_on_logits_keeps_its_value(backend, s, dtype, hidden):
    logits = s.rows() @ s.weight(8, 3) + s.constant(np.float32([0, hidden, 0]))
    found, wanted = run(s, backend, logits, dtype=dtype)
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=5e-2)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("tail", ["Identity", "Tanh", "norm"])
@pytest.mark.parametrize("rows", [1, 7, 3001])
def test_an_overflow_is_an_error(backend, s, rows, tail, optimize):
    values = s.random.normal(size=(rows, 16)).astype(np.float32)
    x = s.input("rows", 16, values=values)
    inner = (x @ s.constant(np.full((16, 17), 1e3, np.float32))).op("Relu") @ (s.weight(17, 16) * 1e-3)
    s.graph.add_output(x.op("Neg").name)
    s.graph.add_output((layer_norm(s, inner) if tail == "norm" else inner.op(tail)).name)
    model = serrate.Model(s.graph, backend.device, dtype="float16", optimize=optimize)
    large = values.copy()
    large[-1] = 100
    for _ in range(3):
        with pytest.raises(serrate.FaultError, match="output 1 depends on overflowed float16"):
            model.run({x.name: large})
        assert all(np.isfinite(output).all() for output in model.run(s.inputs).values())
    wider = serrate.Model(s.graph, backend.device, dtype="bfloat16")
    assert all(np.isfinite(output).all() for output in wider.run({x.name: large}).values())


def test_infinities_that_the_graph_asks_for_are_no_overflow(backend, s):
    logits = s.mask().op("Equal", 0).unsqueeze(2).where(-np.inf, s.linear(s.rows(), 8, 3))
    found, wanted = run(s, backend, logits, dtype="float16")
    np.testing.assert_allclose(found, wanted, atol=1e-2)
