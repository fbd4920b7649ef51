"""Padding goes on either side, under biases that go by distance and before each kind of pooling."""

import os
from pathlib import Path

import numpy as np
import pytest
import serrate
from exports import LAYERS, PAD_ID
from pooled_exports import NAMES, export, save_classifier
from sketch import BOOL, FLOAT, INT64, MASK, Sketch, bucket_bias, distances, softmax
from test_exports import assert_close, results
from test_remove_padding import BY_POSITION, PROVED, encoder, keys_of

BIASES = PROVED | BY_POSITION
RIGHT = (np.arange(6) < np.array([[6], [3], [1], [2], [5]])).astype(np.int64)
# A run's bias depends on its whole batch, so each kind of row also comes without the others.
MASKS = [RIGHT, RIGHT[:, ::-1].copy(), MASK[[0, 1, 2, 3, 3]], MASK, MASK * 0, np.eye(5, 6, dtype=np.int64)]


@pytest.fixture
def s():
    return Sketch()


def states(s, form):
    mask = s.mask()
    return encoder(s, lambda ids: BIASES[form](mask, ids)), mask


def check_masks(backend, s, output, masks=MASKS):
    outcome = s.check(backend, output)
    plain = serrate.Model(s.graph, optimize=False)
    for mask in masks:
        # The copies take the batch beyond the size at which a GPU keeps every position.
        inputs = {name: np.concatenate([x] * 3) for name, x in (s.inputs | {"mask": mask}).items()}
        # With no token, each score is added to -10,000, beside which it keeps three decimals.
        atol = 1e-4 if mask.any() else 2e-3
        np.testing.assert_allclose(
            *outcome.model.run(inputs).values(), *plain.run(inputs).values(), atol=atol, rtol=1e-4, err_msg=str(mask)
        )
    return outcome


def weights(m):
    return m.unsqueeze(2).cast(FLOAT)


def spread(m, x):
    return m.unsqueeze(2).op("Expand", x.op("Shape")).cast(FLOAT)


def by_elements(x, index):
    return x.op("GatherElements", index.unsqueeze(1, 2).op("Expand", [1, 1, 8]), axis=1)


def by_pairs(x, index, rows=None):
    rows = x.positions(0) if rows is None else rows
    return x.op("GatherND", rows.unsqueeze(1).op("Concat", index.unsqueeze(1), axis=1))


def by_flat_index(x, index):
    return x.reshape(-1, 8).op("Gather", index + x.positions(0) * x.size(1))


def before_the_sum(m):
    return m.op("ReduceSum", [1], keepdims=0) - 1


def last_real(m):
    return (m * m.positions()).op("ReduceMax", [1], keepdims=0)


def splade(x, m):
    return ((x.op("Relu") + 1.0).op("Log") * weights(m)).op("ReduceMax", [1])


REDUCTIONS = {
    "mean": lambda x, m: (x * spread(m, x)).op("ReduceSum", [1]) / spread(m, x).op("ReduceSum", [1]).op("Max", 1e-9),
    "mean over the length": lambda x, m: (x * weights(m)).mean(1),
    "product": lambda x, m: m.unsqueeze(1).cast(FLOAT) @ x,
    "maximum": lambda x, m: spread(m, x).op("Equal", 0.0).where(-np.inf, x).op("ReduceMax", [1]).op("Max", -9.0),
    "maximum with a fill that wins": lambda x, m: m.cast(BOOL).unsqueeze(2).where(x, 0.25).op("ReduceMax", [1]),
    "splade": splade,
    "splade, masked first": lambda x, m: ((x * weights(m)).op("Relu") + 1.0).op("Log").op("ReduceMax", [1]),
    "channels first": lambda x, m: (x * weights(m)).transpose(2, 0, 1).op("ReduceSum", [2]),
    "last of the masked": lambda x, m: by_elements(x * spread(m, x), last_real(m)),
    "padding of the masked": lambda x, m: by_flat_index(m.cast(BOOL).unsqueeze(2).where(x, 3.0), before_the_sum(m)),
}
LOOK_UPS = {
    "first": lambda x, m: x.op("Gather", 0, axis=1),
    "last": lambda x, m: x.op("Gather", -1, axis=1),
    "last slice": lambda x, m: x.op("Slice", [-1], [2**63 - 1], [1]),
    "length first": lambda x, m: x.transpose(1, 0, 2).op("Gather", 1),
    "sum, by pairs": lambda x, m: by_pairs(x, before_the_sum(m)),
    "sum, flat": lambda x, m: by_flat_index(x, before_the_sum(m)),
    "last real": lambda x, m: by_elements(x, last_real(m)),
    "any": lambda x, m: by_elements(x, x.sketch.input("batch", values=np.array([2, -1, 0, 4, 1]))),
    "of another sequence": lambda x, m: by_pairs(x, last_real(m), -1 - x.positions(0)),
    "both ends": lambda x, m: x.op("Gather", 0, axis=1) + x.op("Gather", -1, axis=1),
}
POOLINGS = REDUCTIONS | LOOK_UPS


def unpacks_states(model):
    return any("unpack" in line and "float32[" in line for line in model.dump().splitlines())


@pytest.mark.parametrize("form", ["chosen", "both sides", "causal", "relative", "relative and causal", "window"])
@pytest.mark.parametrize("pooling", POOLINGS)
def test_poolings_run_packed(backend, s, pooling, form):
    outcome = check_masks(backend, s, POOLINGS[pooling](*states(s, form)))
    assert "remove_padding: attention 2" in outcome.report
    assert not unpacks_states(outcome.model), outcome
    if pooling in REDUCTIONS and form in PROVED:
        assert (outcome.operators["offsets"], "if_any" in outcome.operators) == (1, False)


def products_of_all_tokens(model):
    return sum(" linear(" in line and "[tokens" in line for line in model.dump().splitlines())


@pytest.mark.parametrize("pooling", ["first", "last", "sum, by pairs", "sum, flat", "last real", "any"])
def test_after_the_last_attention_only_the_pooled_token_is_computed(backend, s, pooling):
    """Of each layer's four products, the last layer keeps the first."""
    assert products_of_all_tokens(check_masks(backend, s, POOLINGS[pooling](*states(s, "causal"))).model) == 5


def test_every_token_is_computed_if_another_reader_needs_it(backend, s):
    x, m = states(s, "causal")
    both = POOLINGS["last"](x, m) + POOLINGS["mean"](x, m)
    assert products_of_all_tokens(check_masks(backend, s, both).model) == 8


UNPACKED = {
    "a sum with a fill": lambda x, m: (x * weights(m) + 1.0).op("ReduceSum", [1]),
    "a fill for each channel": lambda x, m: (x * weights(m) + x.sketch.weight(8)).op("ReduceMax", [1]),
    "over the batch": lambda x, m: (x * weights(m)).op("ReduceSum", [0]),
    "over the channels too": lambda x, m: (x * weights(m)).op("ReduceMax", [1, 2]),
    "a minimum": lambda x, m: (x * weights(m)).op("ReduceMin", [1]),
    "two products": lambda x, m: (m.unsqueeze(1).cast(FLOAT) * x.sketch.weight(2, 1)) @ x,
    "an output with a fill": lambda x, m: (x * weights(m)).op("Cos"),
}


@pytest.mark.parametrize("form", UNPACKED)
def test_other_masked_readers_get_unpacked_rows(backend, s, form):
    outcome = check_masks(backend, s, UNPACKED[form](*states(s, "relative")))
    assert "pool" not in outcome.operators
    assert unpacks_states(outcome.model)


def chosen_by_the_states(x, m):
    return by_elements(x, ((x * weights(m)).op("ReduceSum", [1, 2], keepdims=0) < 0.0).cast(INT64))


NOT_LOOK_UPS = {
    "two tokens": lambda x, m: x.op("Gather", [0, -1], axis=1),
    "two by a slice": lambda x, m: x.op("Slice", [0], [2], [1]),
    "a sequence": lambda x, m: x.op("Gather", 1),
    "one for each channel": lambda x, m: x.op(
        "GatherElements", last_real(m).unsqueeze(1, 2).op("Min", x.sketch.constant(np.arange(8))), axis=1
    ),
    "chosen by the states": chosen_by_the_states,
    "an unmasked maximum": lambda x, m: x.op("ReduceMax", [1]),
}


@pytest.mark.parametrize("form", NOT_LOOK_UPS)
def test_padding_stays_for_other_look_ups(backend, s, form):
    assert "would read padded rows" in check_masks(backend, s, NOT_LOOK_UPS[form](*states(s, "chosen"))).report


def test_a_bias_that_differs_for_padded_queries(backend, s):
    mask = s.mask()
    tilt = mask.cast(BOOL).unsqueeze(1, 3).where(0.0, distances(mask).cast(FLOAT).op("Tanh"))
    x = encoder(s, lambda ids: PROVED["chosen"](mask, ids) + tilt)
    assert "remove_padding: attention 2" in check_masks(backend, s, LOOK_UPS["last"](x, mask)).report


@pytest.mark.parametrize("form", ["additive", "causal apart", "relative"])
def test_a_look_up_under_masks_of_other_values(backend, s, form):
    x, mask = states(s, form)
    masks = [np.where(np.arange(6) == 1, 2 * mask, mask) for mask in MASKS[:3]]
    outcome = s.check(backend, LOOK_UPS["last real"](x, mask.cast(BOOL).cast(INT64)))
    for values in masks:
        inputs = s.inputs | {"mask": values}
        wanted = serrate.Model(s.graph, optimize=False).run(inputs)
        # A score keeps three decimals beside 10,000.
        np.testing.assert_allclose(*outcome.model.run(inputs).values(), *wanted.values(), atol=5e-3)


def test_a_bad_index_is_a_fault(backend, s):
    model = s.check(backend, LOOK_UPS["any"](*states(s, "chosen"))).model
    with pytest.raises(serrate.FaultError, match="is 6"):
        model.run(s.inputs | {"input2": np.array([0, 0, 6, 0, 0])})


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (2, 0), (0, 4)])
@pytest.mark.parametrize("pooling", ["mean", "maximum", "splade", "last slice"])
def test_the_least_sizes(backend, s, pooling, shape):
    model = s.check(backend, POOLINGS[pooling](*states(s, "relative and causal"))).model
    for fill in (0, 1):
        inputs = {name: np.full(shape, fill) for name in s.inputs}
        wanted = serrate.Model(s.graph, optimize=False).run(inputs)
        np.testing.assert_allclose(*model.run(inputs).values(), *wanted.values(), atol=2e-3)


@pytest.mark.parametrize("pooling", ["mean", "maximum"])
def test_float16_does_not_narrow_a_pooling(backend, s, pooling):
    x, mask = states(s, "relative")
    plain = s.check(backend, POOLINGS[pooling](x + 100000.0, mask), optimize=False).model
    found = serrate.Model(s.graph, backend.device, dtype="float16").run(s.inputs)
    np.testing.assert_allclose(*found.values(), *plain.run(s.inputs).values(), atol=0.1)


@pytest.mark.parametrize("options", [{}, {"zero_padding": True}, {"optimize": False}], ids=str)
@pytest.mark.parametrize("pooling", ["mean", "last", "last slice", "length first", "sum, flat", "sum, by pairs"])
@pytest.mark.parametrize("form", ["causal", "relative", "window"])
def test_a_packed_sequence_gives_what_it_would_alone(backend, s, form, pooling, options):
    s.check(backend, POOLINGS[pooling](*states(s, form)))
    model, plain = serrate.Model(s.graph, backend.device, **options), serrate.Model(s.graph, optimize=False)
    texts = [ids[:length] for ids, length in zip(s.inputs["input1"], [3, 6, 2, 4, 2], strict=True)]
    (found,) = model.run_packed({"input1": np.concatenate(texts)}, np.r_[0, np.cumsum([*map(len, texts)])]).values()
    alone = [plain.run({"mask": ids[None] * 0 + 1, "input1": ids[None]}).popitem()[1] for ids in texts]
    np.testing.assert_allclose(found.reshape(5, -1), np.reshape(alone, (5, -1)), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"optimize": False}], ids=str)
@pytest.mark.parametrize("pooling", ["last", "sum, flat", "sum, by pairs"])
def test_an_empty_packed_sequence_gets_nothing_of_its_neighbours(backend, s, pooling, options):
    s.check(backend, POOLINGS[pooling](*states(s, "causal")))
    model = serrate.Model(s.graph, backend.device, **options)
    a, b = (
        model.run_packed({"input1": np.array(ids)}, [0, 0, 2, 2, 4]).popitem()[1]
        for ids in ([1, 2, 3, 4], [5, 6, 7, 8])
    )
    np.testing.assert_allclose(a[::2], b[::2], atol=1e-6)
    assert np.abs(a[1::2] - b[1::2]).max() > 0.01


@pytest.mark.parametrize("form", ["additive", "causal", "relative", "window"])
def test_the_first_token_in_a_packed_run(backend, s, form):
    model = s.check(backend, LOOK_UPS["first"](*states(s, form))).model
    for mask in (RIGHT, MASK[[0, 1, 4, 1, 0]], MASK * 0):
        ids = s.inputs["input1"]
        found = model.run_packed({"input1": ids[mask == 1]}, np.r_[0, mask.sum(1).cumsum()])
        (wanted,) = model.run({"mask": mask, "input1": ids}).values()
        np.testing.assert_allclose(*found.values(), wanted * mask[:, :1], atol=1e-4)


def working_bytes(model, lengths, side):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    mask = mask if side == "right" else mask[:, ::-1].copy()
    ids = np.where(mask, PAD_ID + 1, PAD_ID)
    model.trim()
    outputs = model.run({name: mask if "mask" in name else ids for name in model.inputs})
    used = model.memory_statistics().reserved_bytes
    return used, sum(x.nbytes for x in outputs.values()) + 2 * ids.nbytes


def check_memory(backend, model, side):
    (even, _), (uneven, copies) = (working_bytes(model, lengths, side) for lengths in ([46] * 16, [496] + [16] * 15))
    # A GPU keeps a copy of the inputs and outputs.
    assert uneven - (copies if backend.device != "cpu" else 0) <= 2 * even


def wide_states(s, form):
    """A layer that is wide enough to outweigh the integers for each position."""
    mask, ids = s.mask(), s.ids(9)
    x = s.weight(9, 64).op("Gather", ids).op("LayerNormalization", 1.0 + s.weight(64))
    q, k, v = (s.linear(x, 64, 64).reshape(0, 0, 2, -1).transpose(0, 2, 1, 3) for _ in range(3))
    bias = bucket_bias(ids) + PROVED["chosen"](mask, ids) if form == "relative" else BIASES[form](mask, ids)
    x = (softmax(q @ k.transpose(0, 1, 3, 2) * 0.05 + bias) @ v).transpose(0, 2, 1, 3).reshape(0, 0, 64)
    return s.linear(x, 64, 256), mask


@pytest.mark.parametrize(
    ("pooling", "form", "side"),
    [(pooling, "relative", side) for pooling in ("mean", "maximum", "splade") for side in ("left", "right")]
    + [(pooling, "chosen", side) for pooling in ("first", "last") for side in ("left", "right")]
    + [("last", "causal", "left"), ("last", "causal", "right"), ("sum, by pairs", "relative and causal", "right")],
)
def test_memory_grows_with_real_tokens(backend, s, pooling, form, side):
    check_memory(backend, s.check(backend, POOLINGS[pooling](*wide_states(s, form))).model, side)


@pytest.mark.parametrize("pooling", ["first", "sum, by pairs"])
def test_a_padded_token_that_sees_no_key_needs_no_row_under_an_infinite_mask(backend, s, pooling):
    mask, ids = s.mask(), s.ids(9)
    x = s.weight(9, 64).op("Gather", ids).op("LayerNormalization", 1.0 + s.weight(64))
    q, k, v = (s.linear(x, 64, 64).reshape(0, 0, 2, -1).transpose(0, 2, 1, 3) for _ in range(3))
    shares = softmax(q @ k.transpose(0, 1, 3, 2) * 0.05 + (keys_of(mask) & (distances(ids) <= 0)).where(0.0, -np.inf))
    x = x + (shares.op("IsNaN").where(0.0, shares) @ v).transpose(0, 2, 1, 3).reshape(0, 0, 64)
    check_memory(backend, check_masks(backend, s, POOLINGS[pooling](s.linear(x, 64, 256), mask)).model, "left")


@pytest.mark.frameworks
@pytest.mark.parametrize("family", ["modernbert", "mpnet", "gemma3_text", "bloom"])
def test_folders_that_go_by_distance(backend, tmp_path, family):
    pytest.importorskip("transformers")
    save_classifier(tmp_path, family)
    model, plain = serrate.Model.load(tmp_path, backend.device), serrate.Model.load(tmp_path, optimize=False)
    assert f"remove_padding: attention {LAYERS}," in model.report()
    for mask in MASKS:
        mask = mask.repeat(3, axis=1)
        ids = np.where(mask, np.arange(2, 20), PAD_ID)
        inputs = {"input_ids": ids, "attention_mask": mask}
        assert_close(model.run(inputs)["logits"], plain.run(inputs)["logits"], 1e-4)
    # The first two read the first token, which is no use with padding on the left.
    for side in ["right"] if family in ("modernbert", "mpnet") else ["left", "right"]:
        check_memory(backend, model, side)


@pytest.mark.frameworks
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", NAMES)
def test_pooled_exports(backend, tmp_path, name, exporter):
    path = Path(os.environ.get("SERRATE_TEST_EXPORTS") or tmp_path) / f"{name}-{exporter}.onnx"
    if not path.exists():
        pytest.importorskip("onnxscript")
        path.parent.mkdir(parents=True, exist_ok=True)
        export(path, name, exporter)
    model = serrate.Model.load(path, backend.device)
    assert f"remove_padding: attention {LAYERS}," in model.report()
    assert unpacks_states(model) == (name == "colbert")
    for _, found, wanted in results(path, model):
        assert_close(found, wanted)
    if name != "colbert":
        short = [[11, 12], [11, PAD_ID]]
        (together,) = model.run_packed({"input_ids": [5, 6, 7, 8, 9, *short[0], *short[1]]}, [0, 5, 7, 9]).values()
        (alone,) = model.run({"input_ids": short, "attention_mask": [[1, 1], [1, 1]]}).values()
        assert_close(together[1:], alone, 1e-4)
    for side in ["right"] if name == "qwen3_last" else ["left", "right"]:
        check_memory(backend, model, side)
