"""An input that also has an initializer is optional: a run may give it a value."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import serrate
from onnx_files import assert_matches_reference, load, parse

X, W, B = np.float32([[1, 2], [3, 4]]), np.float32([[1, 0, 2], [0, 1, 3]]), np.float32([5, 6, 7])
DEFAULTS = {"w": W, "b": B, "t": np.float32(2)}
BODY = "=> (y) { p = MatMul(x, w) s = Add(p, b) y = Div(s, t) }"


def layer():
    return parse(f"(float[2, width] w, float[n, 2] x, float[width] b, float t) {BODY}", **DEFAULTS)


def test_they_change_neither_the_inputs_nor_the_program():
    model = load(layer())
    assert list(model.inputs) == ["x"]
    assert [(name, info.dtype, info.shape) for name, info in model.optional_inputs.items()] == [
        ("w", "float32", (2, None)),
        ("b", "float32", (None,)),
        ("t", "float32", ()),
    ]
    plain = load(parse(f"(float[n, 2] x) {BODY}", **DEFAULTS))
    assert model.dump() == plain.dump()
    assert plain.optional_inputs == {}


@pytest.mark.parametrize("optimize", [False, True])
def test_any_set_of_them_may_be_given(backend, optimize):
    sets = [names for count in range(4) for names in itertools.combinations(DEFAULTS, count)]
    runs = [{"x": X} | {name: np.asarray(DEFAULTS[name] + turn) for name in names} for turn in (1, 2) for names in sets]
    wider = {"x": X, "w": np.ones((2, 5), np.float32), "b": np.ones(5, np.float32)}
    assert_matches_reference(layer(), *runs, wider, {"x": X}, device=backend.device, optimize=optimize)


def test_one_may_hold_a_shape_or_be_an_output():
    model = parse("(float[6] x, int64[2] s) => (y, s) { y = Reshape(x, s) }", s=[2, 3])
    x = np.arange(6, dtype=np.float32)
    assert_matches_reference(model, {"x": x}, {"x": x, "s": np.array([3, 2])}, {"x": x, "s": np.array([-1, 1])})


def test_no_file_is_needed(tmp_path):
    onnx.save(layer(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    model = serrate.Model.load(tmp_path / "model.onnx")
    for path in tmp_path.iterdir():
        path.unlink()
    np.testing.assert_array_equal(model.run({"x": X, "t": 4.0})["y"], (X @ W + B) / 4)


def test_threads_may_give_different_sets_at_once():
    model = load(layer())

    def check(turn):
        given = {name: np.asarray(value + 2) for bit, (name, value) in enumerate(DEFAULTS.items()) if turn >> bit & 1}
        w, b, t = (DEFAULTS | given).values()
        np.testing.assert_array_equal(model.run({"x": X} | given)["y"], (X @ w + b) / t)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, [turn // 3 for turn in range(96)]))


def test_trimming_and_statistics_cover_their_programs():
    model = load(layer())
    model.run({"x": X, "t": 4.0})
    assert model.memory_statistics().reserved_bytes > 0
    model.trim()
    assert model.memory_statistics().reserved_bytes == 0


def test_a_bad_value_is_refused_by_name():
    model = load(layer())
    with pytest.raises(serrate.InvalidArgumentError, match=r"input 'w' is float32\[3, 3\]"):
        model.run({"x": X, "w": np.ones((3, 3), np.float32)})
    with pytest.raises(serrate.InvalidArgumentError, match=r"mapping of \['x'\], and perhaps of \['w', 'b', 't'\]"):
        model.run({"w": W})


def test_a_value_that_must_be_constant_is_refused_and_the_model_lives_on():
    one = np.float32(1)
    model = load(parse("(float end) => (y) { y = Range(one, end, one) }", one=one, end=3 * one))
    for _ in range(2):
        with pytest.raises(serrate.UnsupportedError, match=r"(?s)with a value for 'end'.*must be constant"):
            model.run({"end": 5.0})
    assert model.run({})["y"].tolist() == [1, 2]
