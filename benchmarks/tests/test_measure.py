"""The rules that keep a ratio honest. A made-up timer stands in for the clock."""

import dataclasses

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from benchmarks import measure, report
from benchmarks.families import attention, decode, fp8, hstu, tenfold, wide_heads
from benchmarks.families import options as options_family
from benchmarks.frame import Comparison, Device, Peer

CPU = Device("cpu")


def costing(microseconds, factor=2.0):
    def call(x):
        return x * factor

    call.microseconds = microseconds
    return call


def refuse(x):
    raise RuntimeError("no kernel")


@pytest.fixture(autouse=True)
def made_up_timer(monkeypatch):
    monkeypatch.setattr(measure, "sampler", lambda timer, call, *rest: lambda: getattr(call, "microseconds", 1))


def row_of(comparison):
    return measure.measure(comparison, {"name": "case"}, CPU, measure.Ceilings(100, 1000), lambda name: True)


def doubling(ours, **peers):
    return Comparison("table", nbytes=500, operations=1000, inputs=[(torch.ones(8),)], serrate=ours, peers=peers)


def test_the_ratio_is_to_the_fastest_ranked_peer():
    peers = {"slow": Peer(costing(90)), "fast": Peer(costing(30)), "guest": Peer(costing(1), ranked=False)}
    row = row_of(doubling(costing(10), **peers))
    assert "| case | 5.0 | 90.0 | 30.0 | 1.0 | 10.0 | 50% | 3.00 | fast |" in report.markdown("", [row])


@pytest.mark.parametrize("factor", [2.05, float("nan")])
def test_a_wrong_result_fails_and_is_not_timed(factor):
    row = row_of(doubling(costing(10, factor), peer=Peer(costing(30))))
    assert "relative error" in row.failures["serrate"]
    assert (row.times, row.best_peer) == ({"peer": 30}, None)


def test_only_a_peer_that_may_refuse_can():
    row = row_of(doubling(costing(10), sound=Peer(costing(30)), must=Peer(refuse), may=Peer(refuse, may_refuse=True)))
    assert (list(row.failures), list(row.refusals)) == (["must"], ["may"])


def test_attention_agrees_with_its_padded_peer():
    case = {"heads": 2, "kv_heads": 2, "head_dim": 8, "lengths": [3, 1, 7]}
    (comparison,) = attention.comparisons(case, CPU)
    row = row_of(comparison)
    assert (row.failures, row.best_peer) == ({}, "torch_padded")
    assert comparison.operations == 4 * (9 + 1 + 49) * 2 * 8


@pytest.mark.parametrize(("options", "pairs"), [({"causal": True}, 15 + 1), ({"window": [1, 2]}, 16 + 1)])
def test_the_floor_counts_only_visible_keys(options, pairs):
    (comparison,) = attention.comparisons(
        {"heads": 1, "kv_heads": 1, "head_dim": 1, "lengths": [5, 0, 1]} | options, CPU
    )
    assert comparison.operations == 4 * pairs


@pytest.mark.parametrize("options", [{"causal": True, "kv_heads": 1}, {"window": [1, 2]}, {"padded_with_mask": True}])
def test_ten_batches_in_one_call_agree_with_ten_calls(options):
    (comparison,) = tenfold.comparisons({"heads": 2, "kv_heads": 2, "head_dim": 8, "lengths": [3, 7]} | options, CPU)
    assert len(comparison.inputs[0][0]) == 10 * (2 if "padded_with_mask" in options else 3 + 7)
    row = row_of(comparison)
    assert (row.failures, row.best_peer) == ({}, "ten_calls")


@pytest.mark.parametrize(("kind", "count"), [({}, 10), ({"is_padded": True, "causal": True}, 3)])
def test_each_option_is_timed_beside_a_peer(kind, count, monkeypatch):
    monkeypatch.setattr(options_family, "_PADDED_POSITIONS", 8)
    monkeypatch.setattr(attention, "sdpa", lambda backend, *qkv, **mask: scaled_dot_product_attention(*qkv, **mask))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    case = {"heads": 2, "kv_heads": 2, "head_dim": 8, "lengths": [3, 7]} | kind
    rows = [row_of(comparison) for comparison in options_family.comparisons(case, CPU)]
    assert len({row.table for row in rows}) == count
    assert all(row.best_peer and not row.failures and not row.refusals for row in rows)


def test_a_published_time_counts_in_the_ratio():
    row = row_of(dataclasses.replace(doubling(costing(10), peer=Peer(costing(30))), published={"paper": 15}))
    assert (row.times["paper"], row.ratios["paper"], row.best_peer) == (15, 1.5, "paper")


class Bfloat16Cpu(Device):
    dtype = torch.bfloat16


@pytest.mark.parametrize("device", [CPU, Bfloat16Cpu("cpu")], ids=["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("family", "name", "peers"),
    [
        (hstu, "128x512", ["nvidia_h100"] * 2),
        (hstu, "sessions", ["softmax", "plain"] * 2),
        (wide_heads, "chat", ["torch_loop"] * 2),
        (decode, "latent-16", [None]),
        (decode, "latent-128", [None]),
        (decode, "chat", ["unpaged", "float32_pages"]),
        (fp8, "documents", ["{dtype}"]),
        (fp8, "even", ["{dtype}"]),
    ],
)
def test_a_gpus_case_gives_right_results_on_short_sequences(family, name, peers, device):
    (case,) = (case for case in family.cases(Device("cuda")) if case["name"] == name)
    rows = [row_of(comparison) for comparison in family.comparisons(case | {"lengths": [70, 1, 9]}, device)]
    assert [row.failures | row.refusals for row in rows] == [{}] * len(peers)
    dtype = str(device.dtype).removeprefix("torch.")
    assert [row.best_peer for row in rows] == [peer and peer.format(dtype=dtype) for peer in peers]
    assert all(row.table in report.markdown("", rows) for row in rows)
