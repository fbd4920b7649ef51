"""The serrate command, from an installed prefix."""

import re

import onnx.parser
import pytest
from programs import VERSION, report, run


@pytest.fixture(scope="module")
def command(prefix):
    return prefix / "bin/serrate"


@pytest.fixture(scope="module")
def info_on(command, preload):
    library = preload("machine")
    return lambda machine: report(run(command, "info", LD_PRELOAD=library, MOCK_MACHINE=machine))


def test_version(command):
    assert run(command, "--version") == f"serrate {VERSION}\n"


def test_info_describes_this_machine(command):
    info = report(run(command, "info", OMP_NUM_THREADS=3, CUDA_VISIBLE_DEVICES=""))
    assert list(info) == ["serrate", "driver", "cpu", "default"]
    assert info["serrate"] == VERSION
    assert re.fullmatch(r".+, 3 threads, [1-9][\d.]+ GiB; path: cpu", info["cpu"])
    assert info["default"] == "cpu"


@pytest.mark.parametrize(
    ("machine", "driver"),
    [
        ("0 0", "not used: this library was built without CUDA"),
        ("13000 0", "none found; a GPU needs one for CUDA 13.0 or later"),
        ("13000 12080", "CUDA 12.8, too old (needs 13.0 or later)"),
        ("13000 13000", "CUDA 13.0, new enough (needs 13.0 or later), but no GPU is visible"),
        ("13000 13010 90", "CUDA 13.1, new enough (needs 13.0 or later)"),
    ],
)
def test_info_says_whether_the_driver_is_new_enough(info_on, machine, driver):
    assert info_on(machine)["driver"] == driver


def test_info_gives_each_path_and_the_first_usable_gpu(info_on):
    info = info_on("13000 13000 75 86 90")
    assert info["cuda:0"].endswith("path: none (it is too old)")
    assert info["cuda:1"] == "Mock 1, compute capability 8.6, 8 multiprocessors, 1.5 GiB; path: portable"
    assert info["cuda:2"].endswith("path: hopper")
    assert info["default"] == "cuda:1"


def test_help_lists_the_subcommands(command):
    assert re.search(r"^ +info +Print the version", run(command, "--help"), re.MULTILINE)
    assert "Usage: serrate" in run(command, status=2)


@pytest.mark.parametrize("arguments", [["inof"], ["--frob"], ["info", "extra"]])
def test_bad_usage_names_the_argument(command, arguments):
    assert arguments[-1] in run(command, *arguments, status=2)


def test_bad_usage_stays_text(command):
    assert r"a\nb\x1b[2J" in run(command, "optimize", "model.onnx", "a\nb\x1b[2J", status=2)


def test_lost_output_is_a_failure(command):
    assert "cannot write" in run("sh", "-c", '"$0" info >/dev/full', command, status=1)


@pytest.mark.parametrize(
    ("inputs", "shapes"),
    [
        ("float[b, n] x, float[b, n] mask", ["x=3x7"]),
        ("float[b, n] x, float[b, n] mask", ["mask=3x7"]),
        ("float[b, n] x, float[rows, columns] mask", ["x=3x7"]),
        ("float[?, ?] x, float[?, ?] mask", ["x=3x7"]),
        ("float[b, n] x, float[n] mask", ["mask=7"]),
        ("float[b, n] x, float[n] mask", []),
    ],
)
def test_a_checks_sizes_agree_between_inputs(command, tmp_path, inputs, shapes):
    text = f'<ir_version: 10, opset_import: ["" : 20]> model ({inputs}) => (y) {{ y = Mul(x, mask) }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    options = [f"--shape={shape}" for shape in shapes]
    assert run(command, "optimize", tmp_path / "model.onnx", "--check", *options).endswith(": ok\n")


def test_a_check_escapes_names(command, tmp_path):
    text = '<ir_version: 10, opset_import: ["" : 20]> model (float[b, n] x, float[n] z) => (y) { y = Mul(x, z) }'
    model = onnx.parser.parse_model(text)
    graph = model.graph
    graph.input[1].name = graph.node[0].input[1] = "z: [\n"
    graph.output[0].name = graph.node[0].output[0] = "y\n\x1b"
    onnx.save(model, tmp_path / "model.onnx")
    assert re.search(r"check y\\n\\x1b: .*: ok\n", run(command, "optimize", tmp_path / "model.onnx", "--check"))


def rounded_where(tmp_path, selection):
    """A model whose output is a product, which bfloat16 rounds, where `chosen` is true, and zeros elsewhere."""
    text = f"""<ir_version: 10, opset_import: ["" : 20]>
        model (float[b, n, 2] x, int64[b, n] mask) => (y)
        <float[2, 2] w = {{0.3, 0.7, -0.9, 0.1}}, float zero = {{0}}, int64[1] last = {{2}}, int64 one = {{1}}> {{
            {selection}
            spread = Unsqueeze(chosen, last)
            product = MatMul(x, w)
            y = Where(spread, product, zero)
        }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    return "optimize", tmp_path / "model.onnx", "--check", "--dtype=bfloat16", "--tolerance=1e-5"


def test_a_check_compares_padded_positions_unless_they_are_not_read(command, tmp_path):
    arguments = rounded_where(tmp_path, "chosen = Less(mask, one)")
    assert "results differ" in run(command, *arguments, status=1)
    assert re.search(r"check y on real tokens: .*: ok\n", run(command, *arguments, "--zero-padding"))


def test_a_check_tries_long_inputs(command, tmp_path):
    selection = "far = Constant<value_int = 300>() \n place = CumSum(mask, one) \n chosen = Greater(place, far)"
    arguments = rounded_where(tmp_path, selection)
    assert "results differ" in run(command, *arguments, status=1)
    assert run(command, *arguments, "--length=300").endswith(": ok\n")


def test_a_check_judges_small_outputs_by_their_direction(command, tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 20]> model (float[b, n, 2] x) => (y)
        <float[2, 2] w = {1, 0, 0, 1}, float far = {1000}, float small = {0.002}> {
            moved = Add(x, far)
            rounded = MatMul(moved, w)
            back = Sub(rounded, far)
            y = Mul(back, small)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    output = run(command, "optimize", tmp_path / "model.onnx", "--check", "--dtype=bfloat16", status=1)
    assert re.search(r"e-03 \(limit 1.00e-01\), cosine 0.[0-8].*FAILED", output)
