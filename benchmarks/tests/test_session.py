import argparse
import json

from benchmarks import session, timing
from benchmarks.measure import Ceilings


def test_quick_cases_come_back_from_their_process_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(session, "measure_ceilings", lambda device: Ceilings(1, 1))
    figures = tmp_path / "figures.json"
    options = {"cases": [], "device": "cpu", "peers": None, "threads": 2, "chart": None}
    run = session.Session(argparse.Namespace(json=figures, without=["torch_padded", "torch_loop"], **options))
    shape = {"heads": 1, "kv_heads": 1, "head_dim": 8, "lengths": [3, 1]}
    run.chosen = [session.Chosen("attention", shape | {"name": name, "quick": True}) for name in "ab"]
    assert run.measure()
    rows = json.loads(figures.read_text())["rows"]
    assert [(row["case"], list(row["times"])) for row in rows] == [("a", ["serrate"]), ("b", ["serrate"])]
    assert "note:" not in capsys.readouterr().err


def test_a_model_that_cannot_be_fetched_fails_only_its_own_case(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(session, "measure_ceilings", lambda device: Ceilings(1, 1))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    figures = tmp_path / "figures.json"
    options = {"cases": ["text"], "device": "cpu", "peers": [], "without": [], "threads": 2, "chart": None}
    run = session.Session(argparse.Namespace(json=figures, **options))
    shape = {"name": "small", "heads": 1, "kv_heads": 1, "head_dim": 8, "lengths": [3, 1]}
    run.chosen = [run.chosen[0], session.Chosen("attention", shape)]
    assert not run.measure()
    rows = json.loads(figures.read_text())["rows"]
    assert [(row["table"], bool(row["failures"])) for row in rows] == [("text", True), ("attention", False)]
    assert "| small |" in capsys.readouterr().out


def test_kernel_times_leave_out_gaps_and_count_overlaps_once():
    marker = "at::cuda::spin_kernel(long)"
    kernels = [
        (0, 1, "early"),
        (2, 3, marker),
        (4, 8, "a"),
        (6, 9, "b"),
        (20, 21, "c"),
        (30, 31, marker),
        (32, 34, "a"),
    ]
    assert timing._busy_times(reversed(kernels)) == [6, 2]
