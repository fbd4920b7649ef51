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
    assert info["cuda:0"].endswith("path: none (needs compute capability 8.0 or later)")
    assert info["cuda:1"] == "Mock 1, compute capability 8.6, 8 multiprocessors, 1.5 GiB; path: portable"
    assert info["cuda:2"].endswith("path: hopper")
    assert info["default"] == "cuda:1"


def test_help_lists_the_subcommands(command):
    assert re.search(r"^ +info +Print the version", run(command, "--help"), re.MULTILINE)
    assert "Usage: serrate" in run(command, status=2)


@pytest.mark.parametrize("arguments", [["inof"], ["--frob"], ["info", "extra"]])
def test_bad_usage_names_the_argument(command, arguments):
    assert arguments[-1] in run(command, *arguments, status=2)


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
