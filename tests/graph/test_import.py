"""Symbolic shapes: what folds at import, and that every size is right in every run."""

import itertools
import random
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
import serrate
from onnx.reference import ReferenceEvaluator
from onnx_files import assert_matches_reference, load, parse

END = 2**63 - 1


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def test_shape_arithmetic_leaves_no_node():
    model = parse(
        """(float[batch, length, 6] x) => (y) {
            sizes = Shape(x)
            rows = Gather(sizes, zero)
            count = Gather(sizes, one)
            tokens = Mul(rows, count)
            listed = Unsqueeze(tokens, first)
            flat = Concat<axis = 0>(listed, rest)
            matrix = Reshape(x, flat)
            lead = Slice(sizes, first, two)
            heads = Concat<axis = 0>(lead, rest, two)
            y = Reshape(matrix, heads)
        }""",
        **{"zero": 0, "one": 1, "first": [0], "two": [2], "rest": [-1]},
    )
    loaded = assert_matches_reference(model, {"x": counting(2, 5, 6)}, {"x": counting(1, 1, 6)}, optimize=False)
    assert loaded.dump() == (
        "input x: float32[batch, length, 6]\n"
        "%1 = reshape(x): float32[batch*length, 6]  # matrix\n"
        "%2 = reshape(%1): float32[batch, length, 3, 2]  # y\n"
        "output y: float32[batch, length, 3, 2] = %2\n"
    )
    assert loaded.run({"x": counting(0, 5, 6)})["y"].shape == (0, 5, 3, 2)


def test_a_table_of_positions_bounds_the_length():
    model = parse(
        """(float[batch, length] x) => (y) {
            end = Shape<start = 1>(x)
            positions = Slice(table, zero, end)
            [embed] y = Add(x, positions)
        }""",
        table=counting(8),
        zero=[0],
    )
    loaded = assert_matches_reference(model, {"x": counting(2, 8)}, {"x": counting(3, 1)}, optimize=False)
    assert "slice(%1, starts=[0], steps=[1]): float32[length]" in loaded.dump()
    with pytest.raises(serrate.InvalidArgumentError, match=r"node 'embed'.*min\(length, 8\), but they are 9 and 8"):
        loaded.run({"x": counting(2, 9)})


def test_sizes_that_meet_must_be_equal_whatever_their_names():
    model = parse("(float[?, ?] x, float[a, b] z) => (y) { y = Add(x, z) }")
    loaded = assert_matches_reference(model, {"x": counting(2, 3), "z": counting(2, 3)})
    with pytest.raises(serrate.InvalidArgumentError, match=re.escape("input 'z' is float32[2, 4]") + ".* is 3"):
        loaded.run({"x": counting(2, 3), "z": counting(2, 4)})


def test_a_size_may_be_one_in_some_runs():
    model = parse("(float[n, 3] x) => (y) { y = Add(x, w) }", w=counting(4, 3))
    loaded = assert_matches_reference(model, {"x": counting(4, 3)}, {"x": counting(1, 3)})
    with pytest.raises(serrate.InvalidArgumentError, match="the shapes must broadcast"):
        loaded.run({"x": counting(2, 3)})


@pytest.mark.parametrize(("a", "b"), [((0, 1), (0, END)), ((-1, END), (0, END)), ((1, END), (0, -1))])
def test_slices_of_one_axis_combine(a, b):
    model = parse(
        "(float[n] x) => (y) { a = Slice(x, a0, a1) b = Slice(x, b0, b1) y = Sub(a, b) }",
        **{"a0": [a[0]], "a1": [a[1]], "b0": [b[0]], "b1": [b[1]]},
    )
    assert_matches_reference(model, *({"x": counting(n) ** 2} for n in (1, 2, 7)))


def test_random_slices_agree_with_numpy():
    generator = random.Random(0)
    bounds = [-END - 1, -END, -9, -3, -1, 0, 1, 2, 5, 9, 2**31 - 1, END]
    given = load(parse("(float[n] x, int64[1] a, int64[1] b, int64[1] c) => (y) { y = Slice(x, a, b, , c) }"))
    for _ in range(300):
        start, end, step = (
            generator.choice(bounds),
            generator.choice(bounds),
            generator.choice([1, 1, 2, 3, -1, -2, END]),
        )
        lists = {"a": [start], "b": [end], "c": [step]}
        fixed = load(parse("(float[n] x) => (y) { y = Slice(x, a, b, , c) }", **lists))
        for size in (0, 1, 4, 9):
            x = counting(size)
            # Going backwards, ONNX moves a start that is before the first element onto it.
            wanted = x[max(start, -size) if step < 0 else start : end : step].tolist()
            assert fixed.run({"x": x})["y"].tolist() == wanted, (size, start, end, step)
            assert given.run({"x": x} | lists)["y"].tolist() == wanted, (size, start, end, step)


def test_random_arithmetic_on_sizes_agrees_with_the_reference():
    generator = random.Random(1)
    for _ in range(150):
        names, lines = ["s", "r", "k", "m"], ["s = Shape(x)", "r = Gather(s, turn)"]
        for step in range(6):
            a, b, c = (generator.choice(names) for _ in range(3))
            test = generator.choice(["Less", "Equal", "LessOrEqual", "Greater"])
            forms = [f"{operator}({a}, {b})" for operator in ("Add", "Sub", "Mul", "Min", "Max")]
            forms += [f"Div({a}, k)", f"Mod({a}, m)", f"Neg({a})", f"Abs({a})", f"Where(t{step}, {b}, {c})"]
            lines += [f"t{step} = {test}({a}, {b})", f"v{step} = {generator.choice(forms)}"]
            names.append(f"v{step}")
        model = parse(f"(float[a, b] x) => (v3, v4, v5, t5) {{ {' '.join(lines)} }}", turn=[1, 0], k=[2, -3], m=[-4, 3])
        runs = ({"x": counting(*shape)} for shape in [(0, 0), (1, 6), (5, 2), (3, 3)])
        assert assert_matches_reference(model, *runs, optimize=False).operator_counts().keys() <= {"sizes"}


def test_an_input_may_give_a_shape():
    model = parse("(float[n] x, int64[2] s) => (y) { twice = Mul(s, k) y = Reshape(x, twice) }", k=[2, 1])
    loaded = assert_matches_reference(model, {"x": counting(12), "s": np.array([2, 3])})
    for shape in ([2, 4], [-2, -3], [2**61, 4]):
        with pytest.raises(serrate.InvalidArgumentError, match=r"do not fit node 'y'|overflows"):
            loaded.run({"x": counting(12), "s": shape})


def test_sizes_may_pass_through_floats():
    model = parse(
        """(float[n, 6] x) => (y) {
            sizes = Shape(x)
            rows = Gather(sizes, zero)
            width = Gather(sizes, one)
            real_rows = Cast<to = 1>(rows)
            real_width = Cast<to = 1>(width)
            ratio = Div(real_width, two)
            half = Cast<to = 7>(ratio)
            columns = Range(zero, half, one)
            kept = Gather<axis = 1>(x, columns)
            counted = Range(two, real_rows, two)
            total = ReduceSum(counted)
            y = Add(kept, total)
        }""",
        **{"zero": 0, "one": 1, "two": np.float32(2)},
    )
    assert_matches_reference(model, {"x": counting(7, 6)}, {"x": counting(1, 6)})


def test_old_opsets_keep_their_meaning():
    x = counting(2, 3, 4) / 7
    model = parse(
        "(float[2, n, 4] x) => (y) { s = Softmax(x) u = Unsqueeze<axes = [0]>(s) y = ReduceSum<axes = [-1]>(u) }", 11
    )
    wanted = (np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)).sum(2, keepdims=True)[None]
    np.testing.assert_allclose(load(model).run({"x": x})["y"], wanted, rtol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE", "INT64", "INT32", "INT8", "UINT8", "BOOL"])
@pytest.mark.parametrize("raw", [False, True])
def test_weights_in_each_encoding(dtype, raw):
    code = getattr(onnx.TensorProto, dtype)
    values = np.array([[0, 1.5, -2], [3, -100, 7]]).astype(np.int64 if "INT" in dtype else float)
    values = values.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
    model = parse("() => (y) { y = Identity(w) }")
    model.graph.initializer.append(onnx.helper.make_tensor("w", code, values.shape, values, raw=raw))
    np.testing.assert_array_equal(load(model).run({})["y"], values, strict=True)


def test_nodes_may_come_in_any_order_and_weights_may_be_listed_as_inputs():
    model = parse("(float[2] x, float[2] w) => (y) { y = Neg(a) a = Add(x, w) }", w=counting(2))
    assert load(model).run({"x": [1, 1]})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_floored_remainder_of_zero_has_the_divisors_sign(optimize):
    model = parse("(float[6] a, float[6] b) => (y) { y = Mod(a, b) }", opset=28)
    a, b = np.float32([0, -0.0, 4, -4, -1, 1]), np.float32([-2, 2, -2, 2, np.inf, np.inf])
    found = load(model, optimize=optimize).run({"a": a, "b": b})["y"]
    assert found.tobytes() == np.float32([-0.0, 0, -0.0, 0, np.inf, 1]).tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_range_of_narrow_floats_is_worked_out_in_float32(dtype):
    model = parse("() => (y) { y = Range(a, b, c) }", opset=27, a=dtype(-4096), b=dtype(4096), c=dtype(1))
    np.testing.assert_array_equal(load(model).run({})["y"], np.arange(-4096, 4096).astype(dtype), strict=True)


def test_a_float16_length_may_have_squares_beyond_float16():
    model = parse("(float16[2, 2] x) => (y) { y = ReduceL2<keepdims = 0>(x, axes) }", axes=[1])
    found = load(model).run({"x": np.float16([[300, 400], [3 * 2**-16, 4 * 2**-16]])})["y"]
    np.testing.assert_array_equal(found, np.float16([500, 5 * 2**-16]), strict=True)


@pytest.mark.parametrize("k", [END, -END - 1])
@pytest.mark.parametrize("upper", [0, 1])
def test_a_triangle_may_be_cut_at_any_distance(upper, k):
    x, body = counting(7, 6) + 1, f"=> (y) {{ y = Trilu<upper = {upper}>(x, k) }}"
    wanted = x * (upper == (k < 0))
    np.testing.assert_array_equal(load(parse(f"(float[n, 6] x) {body}", k=k)).run({"x": x})["y"], wanted)
    np.testing.assert_array_equal(load(parse(f"(float[n, 6] x, int64 k) {body}")).run({"x": x, "k": k})["y"], wanted)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_widest_window_hides_nothing(side):
    inputs = {"x": counting(1, 1, 5, 2) / 9, "counts": [2]}
    text = "(float[1, 1, n, 2] x, int64[1] counts) => (y) { y = Attention<%s_window_size = %d>(x, x, x, , , , counts) }"
    widest, none = (load(parse(text % (side, size), opset=25)).run(inputs)["y"] for size in (END, -1))
    np.testing.assert_array_equal(widest, none)


def test_a_norms_statistics_have_the_stash_type():
    model = parse(
        "(float[1, 2] x) => (y, bfloat16[1, 1] mean, bfloat16[1, 1] inverse)"
        "{ y, mean, inverse = LayerNormalization<stash_type = 16>(x, scale) }",
        scale=np.float32([1, 1]),
    )
    found = load(model).run({"x": np.float32([[1, 5]])})
    assert (found["mean"].dtype, found["mean"].item(), found["inverse"].item()) == (ml_dtypes.bfloat16, 3, 0.5)


def test_a_computed_size_of_zero_or_minus_one_means_what_a_literal_one_does():
    body = "a = Shape(p) b = Shape(q) both = Concat<axis = 0>(a, b) s = Sub(both, k) y = Reshape<allowzero = %d>(x, s)"
    for allow_zero, offsets in itertools.product((0, 1), ([0, 0], [1, 0], [1, 1])):
        model = parse(f"(float[n, m] x, float[a] p, float[b] q) => (y) {{ {body % allow_zero} }}", k=offsets)
        loaded, reference = load(model), ReferenceEvaluator(model)
        for a, b in itertools.product(range(8), repeat=2):
            inputs = {"x": counting(2, 3), "p": counting(a), "q": counting(b)}
            try:
                wanted = reference.run(None, inputs)[0]
            except ValueError:
                with pytest.raises(serrate.InvalidArgumentError, match="do not fit node 'y'"):
                    loaded.run(inputs)
            else:
                np.testing.assert_array_equal(loaded.run(inputs)["y"], wanted, strict=True)


def test_a_shape_that_is_computed_from_a_given_one_may_hold_zero_and_minus_one():
    model = parse("(float[n, m] x, int64[2] s) => (y) { less = Sub(s, k) y = Reshape(x, less) }", k=[1, 1])
    shapes = ([1, 0], [0, 3], [1, 1], [13, 0])
    loaded = assert_matches_reference(model, *({"x": counting(3, 4), "s": np.array(s)} for s in shapes))
    with pytest.raises(serrate.InvalidArgumentError, match="only one size may be -1"):
        loaded.run({"x": counting(1, 1), "s": [0, 0]})


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("kind", ["float", "bool"])
@pytest.mark.parametrize(("keys", "masked"), [("k", "m"), (5, "m"), ("k", 3)])
def test_a_mask_that_is_short_of_keys_hides_the_rest(backend, keys, masked, kind, opset):
    ports = f"float[1, 2, n, 4] q, float[1, 2, {keys}, 4] kv, {kind}[n, {masked}] mask"
    model, generator = parse(f"({ports}) => (y) {{ y = Attention(q, kv, kv, mask) }}", opset), np.random.default_rng(0)

    def inputs(length, mask_length):
        q, kv, mask = (generator.normal(size=s) for s in ((1, 2, 3, 4), (1, 2, length, 4), (3, mask_length)))
        mask = (mask > 0) | (np.arange(mask_length) == 0) if kind == "bool" else np.float32(mask)
        return {"q": np.float32(q), "kv": np.float32(kv), "mask": mask}

    sizes = [(k, m) for k in (3, 5, 6) for m in range(1 if opset >= 24 else 2, k + 1)]
    runs = [inputs(k, m) for k, m in sizes if keys in (k, "k") and masked in (m, "m")]
    loaded = assert_matches_reference(model, *runs, device=backend.device)
    assert loaded.operator_counts()["attention"] == 1
    with pytest.raises(serrate.InvalidArgumentError, match="attn_mask must not be longer than the keys"):
        loaded.run(inputs(5, 6) if masked == "m" else inputs(2, 3))
    if opset == 23 and masked == "m":
        one = inputs(5, 1)
        np.testing.assert_array_equal(loaded.run(one)["y"], loaded.run(one | {"mask": one["mask"].repeat(5, 1)})["y"])
