"""What the onnx package's node tests leave out of Conv, Resize, Pad, ScatterND, ArgMax and If."""

import numpy as np
import pytest
import serrate
from onnx_files import assert_matches_reference, load, parse

pytestmark = pytest.mark.frameworks


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(np.float32)


def runs_of(*shapes):
    return [{"x": whole(*shape)} for shape in shapes]


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    ("weight", "attributes"),
    [
        ((5, 4, 3), "pads=[1, 2], strides=[2]"),
        ((2, 4, 20), "pads=[10, 10]"),
        ((6, 2, 3), "group=2, dilations=[2]"),
        ((4, 2, 19), "group=2, pads=[9, 9]"),
        ((5, 4, 4), 'auto_pad="SAME_UPPER", strides=[3]'),
        ((5, 4, 2, 3), 'auto_pad="SAME_LOWER", strides=[1, 2]'),
        ((5, 4, 2, 3), "strides=[2, 3]"),
        ((5, 4, 2, 2), "strides=[2, 2], dilations=[1, 2]"),
        ((5, 4, 1, 1), "group=1"),
        ((8, 1, 3, 2), "group=4, pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 3]"),
        ((4, 1, 5, 5), "group=4, pads=[2, 2, 2, 2]"),
        ((3, 4, 2, 2, 2), "strides=[2, 2, 2]"),
        ((3, 4, 2, 1, 3), "pads=[1, 0, 0, 0, 1, 1]"),
    ],
)
def test_conv_at_any_size(backend, weight, attributes, dtype):
    axes, kind = len(weight) - 2, np.float32 if dtype == "float" else np.float16
    text = f"({dtype}[n, c, {', '.join('ijk'[:axes])}] x) => (y) {{ y = Conv<{attributes}>(x, w, b) }}"
    model = parse(text, w=whole(*weight).astype(kind), b=whole(weight[0]).astype(kind))
    runs = [{"x": whole(*shape[: 2 + axes]).astype(kind)} for shape in [(2, 4, 9, 7, 4), (1, 4, 6, 12, 5)]]
    assert_matches_reference(model, *runs, device=backend.device)


def test_a_patch_embedding_is_one_linear_layer():
    body = "c = Conv<strides=[4, 4]>(x, w, b) f = Reshape(c, shape) y = Transpose<perm=[0, 2, 1]>(f)"
    model = parse(f"(float[n, 3, i, j] x) => (y) {{ {body} }}", w=whole(6, 3, 4, 4), b=whole(6), shape=[0, 0, -1])
    counts = assert_matches_reference(model, *runs_of((2, 3, 8, 13))).operator_counts()
    assert counts == {"slice": 2, "reshape": 2, "transpose": 1, "linear": 1}


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Conv<strides=[0]>(x, w)", r"strides are \[0\]; it needs 1, each at least 1"),
        ("Conv<pads=[1]>(x, w)", r"pads are \[1\]; it needs 2"),
        ("Conv<group=2>(x, w)", "does not fit .* with group = 2"),
        ("Conv<dilations=[3]>(x, w)", "the kernel must fit the padded input"),
        ("Conv<kernel_shape=[2]>(x, w)", "kernel_shape is not that of"),
        ("Resize(x)", "either scales or sizes"),
        ('Resize<axes=[2], mode="area">(x, "", "", three)', "mode must be nearest, linear or cubic"),
        ('Resize<axes=[2]>(x, "", zero)', "it must be positive"),
        ("Pad(x, three)", "1 pads for 3 axes"),
        ("ScatterND(x, three, w)", "its updates, .* do not fit"),
    ],
)
def test_nodes_that_make_no_sense_are_refused(node, cause):
    model = parse(f"(float[n, 4, 6] x) => (y) {{ y = {node} }}", w=whole(2, 4, 3), three=[3], zero=np.float32([0]))
    with pytest.raises(serrate.Error, match=cause):
        load(model)


@pytest.mark.parametrize("corners", ["half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"])
@pytest.mark.parametrize(
    "mode", ['"nearest"', '"linear"', '"cubic"', '"linear", antialias=1', '"cubic", antialias=1, exclude_outside=1']
)
def test_resize_at_any_size(backend, mode, corners):
    resize = f'Resize<mode={mode}, coordinate_transformation_mode="{corners}", axes=[1, 2]>'
    model = parse(f'(float[i, j] x) => (y) {{ s = Shape(x) y = {resize}(table, "", "", s) }}', table=whole(2, 4, 6) / 8)
    assert_matches_reference(model, *runs_of((4, 6), (8, 3), (1, 12), (2, 24)), device=backend.device)
    model = parse(f'(float[n, i, j] x) => (y) {{ y = {resize}(x, "", scales) }}', scales=np.float32([2, 0.6]))
    runs = [{"x": whole(*shape) / 8} for shape in [(2, 3, 7), (1, 1, 4)]]
    assert_matches_reference(model, *runs, device=backend.device)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
def test_pads_may_be_longer_than_the_axis(backend, mode):
    model = parse(f'(float[i, j] x) => (y) {{ y = Pad<mode="{mode}">(x, pads) }}', pads=[1, 7, 0, 5])
    assert_matches_reference(model, *runs_of((2, 3), (1, 1), (4, 9)), device=backend.device)


def test_arg_max_takes_the_first_of_equals_and_any_nan(backend):
    x = np.float32([[1, 3, 3], [2, np.nan, np.nan], [-np.inf] * 3])
    model = parse("(float[i, j] x) => (y, z) { y = ArgMax<axis=1>(x) z = ArgMin<axis=1, keepdims=0>(x) }")
    loaded = assert_matches_reference(model, {"x": x}, device=backend.device)
    with pytest.raises(serrate.Error, match="the axis must not be empty"):
        loaded.run({"x": x[:, :0]})


def slice_assignment(start, end, step, reduction="none"):
    """x[:, start:end:step] = -x[:, start:end:step], as PyTorch writes it."""
    body = f"""
        shape = Shape(x) i = Gather(shape, zero) j = Gather(shape, one)
        rows = Range(zero, i, one) all = Range(zero, j, one) columns = Slice(all, start, end, first, step)
        old = Slice(x, start, end, second, step) new = Neg(old) block = Shape(new)
        upright = Unsqueeze(rows, second) r = Expand(upright, block) c = Expand(columns, block)
        r1 = Unsqueeze(r, last) c1 = Unsqueeze(c, last) indices = Concat<axis=-1>(r1, c1)
        y = ScatterND<reduction="{reduction}">(x, indices, new)"""
    bounds = {"start": [start], "end": [end], "step": [step]}
    return parse(f"(float[i, j] x) => (y) {{ {body} }}", zero=0, one=1, first=[0], second=[1], last=[-1], **bounds)


@pytest.mark.parametrize("reduction", ["none", "max"])
@pytest.mark.parametrize("bounds", [(0, 3, 1), (2, 2**62, 1), (1, -1, 3), (-2, 2**62, 1), (-1, 0, -2)])
def test_scatter_assigns_to_slices(backend, bounds, reduction):
    model = slice_assignment(*bounds, reduction)
    assert_matches_reference(model, *runs_of((3, 90), (2, 2), (1, 1)), device=backend.device)


def test_an_assignment_to_the_whole_leaves_no_node():
    assert assert_matches_reference(slice_assignment(0, 2**62, 1), *runs_of((3, 5))).operator_counts() == {"negate": 1}


@pytest.mark.parametrize(
    "indices", [[[4], [2], [0]], [[-1], [0], [1]], [[3], [3], [3]], [[0], [1], [3]], [[-3], [-2], [-1]]]
)
def test_scatter_by_constant_indices(backend, indices):
    text = '(float[i, 2] x) => (y) { y = ScatterND<reduction="add">(x, indices, new) }'
    loaded = assert_matches_reference(
        parse(text, indices=indices, new=whole(3, 2)), *runs_of((5, 2)), device=backend.device
    )
    with pytest.raises(serrate.Error, match=r"ind(ex|ices)"):
        loaded.run({"x": whole(1, 2)})


def test_scatter_to_one_place_in_each_row(backend):
    body = """
        size = Shape<end=1>(x) n = Squeeze(size) rows = Range(zero, n, one) r = Unsqueeze(rows, last)
        c = Unsqueeze(places, last) indices = Concat<axis=-1>(r, c) y = ScatterND(x, indices, new)"""
    text = f"(float[n, m, 2] x, int64[n] places, float[n, 2] new) => (y) {{ {body} }}"
    inputs = {"x": whole(70, 5, 2), "places": np.arange(70) % 10 - 5, "new": -whole(70, 2)}
    model = assert_matches_reference(parse(text, zero=0, one=1, last=[-1]), inputs, device=backend.device)
    with pytest.raises(serrate.Error, match="out of range"):
        model.run(inputs | {"places": inputs["places"] + 1})


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bsh,bs->bh", [(2, 3, 4), (2, 3)]),
        ("bthd,bshd->bhts", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ij,k->", [(2, 3), (4,)]),
    ],
)
def test_einsum(backend, equation, shapes):
    inputs = {f"x{i}": whole(*shape) for i, shape in enumerate(shapes)}
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    model = parse(f'({ports}) => (y) {{ y = Einsum<equation="{equation}">({", ".join(inputs)}) }}')
    assert_matches_reference(model, inputs, device=backend.device)


@pytest.mark.parametrize("equation", ["ij", "ij,j->k", "ij,j->ii", "i,j", "i1,j", "i.j,j", ""])
def test_a_bad_equation_is_named(equation):
    with pytest.raises(serrate.Error, match=r"equation|label|term"):
        load(parse(f'(float[2, 3] a, float[3] b) => (y) {{ y = Einsum<equation="{equation}">(a, b) }}'))


def test_scatter_by_many_indices_from_data_is_refused():
    model = parse("(float[i] x, int64[n, 1] indices, float[n] new) => (y) { y = ScatterND(x, indices, new) }")
    with pytest.raises(
        serrate.UnsupportedError, match="must name a slice or one place in each row, or be a fixed count of at most 64"
    ):
        load(model)


def branching(condition, if_true, if_false):
    body = f"""
        i = Shape<end=1>(x) j = Shape<start=1>(x) total = ReduceSum<keepdims=0>(x) c = {condition}
        y = If(c) <then_branch = a () => (t) {{ {if_true} }}, else_branch = b () => (e) {{ {if_false} }}>
        later = Abs(x)"""
    return parse(f"(float[i, j] x) => (y) {{ {body} }}", one=[1], zero=np.float32(0))


def test_a_branch_that_is_never_taken_is_not_read():
    model = load(branching("Equal(i, i)", "t = Neg(later)", "e = Det(x)"))
    np.testing.assert_array_equal(model.run({"x": [[1, -2]]})["y"], [[-1, -2]])
    with pytest.raises(serrate.UnsupportedError, match="operator Det, at node 'e'"):
        load(branching("Less(i, i)", "t = Neg(x)", "e = Det(x)"))


@pytest.mark.parametrize("condition", ["Less(i, j)", "Less(total, zero)"])
def test_branches_of_one_shape_are_right_in_every_run(backend, condition):
    inner = "e = If(d) <then_branch = f () => (u) { u = Mul(x, x) }, else_branch = g () => (v) { v = Add(x, total) }>"
    model = branching(condition, "t = Neg(x)", f"d = Equal(i, one) {inner}")
    runs = [{"x": np.full(shape, value, np.float32)} for shape in [(2, 3), (3, 2), (1, 1)] for value in (3, -3)]
    assert_matches_reference(model, *runs, device=backend.device)


def test_of_branches_that_differ_one_is_loaded_and_each_run_checks_it(backend):
    branches = "t = Squeeze(x, one)", "e = Neg(x)"
    model = assert_matches_reference(branching("Equal(j, one)", *branches), *runs_of((1, 2)), device=backend.device)
    with pytest.raises(serrate.Error, match=r"\(If\), where only its else_branch is loaded"):
        model.run({"x": whole(2, 1)})
    with pytest.raises(serrate.UnsupportedError, match="its condition must follow from constants and shapes"):
        load(branching("Less(total, zero)", *branches))
