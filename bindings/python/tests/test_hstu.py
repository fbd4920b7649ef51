"""hstu_attention's arguments reach the library, its gradients come back in order, and the example learns."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import serrate


def seen_keys(backend, queries=7, **options):
    """Every score is 2, and key j has the value 2^j, so a result spells out which keys its query saw."""
    ones, v = np.ones((7, 1, 1), np.float32), 2 ** np.arange(7, dtype=np.float32).reshape(7, 1, 1)
    scale = (1 + np.exp(-2)) / 2
    out = backend.run(
        serrate.hstu_attention, ones[:queries], ones, v, [0, queries], [0, 7], scale=scale, alpha=2, **options
    )
    return out.ravel().round(3).tolist()


def test_visibility(backend):
    assert seen_keys(backend) == [1, 3, 7, 15, 31, 63, 127] == seen_keys(backend, window=0, contexts=0)
    grouped = [15, 15, 7, 15, 31, 63, 79]
    assert seen_keys(backend, contexts=[2], targets=np.array([3]), target_group_size=2) == grouped
    assert seen_keys(backend, 3, contexts=2, targets=np.int64(3), target_group_size=2) == grouped[-3:]
    assert seen_keys(backend, contexts=1, targets=2, window=1, full_attention_rows=1) == [31, 3, 6, 12, 31, 63, 95]


@pytest.mark.parametrize("has_query_times", [False, True])
def test_biases_and_gradients(backend, has_query_times):
    random = np.random.default_rng(0)
    q, k, v, grad_out = random.standard_normal((4, 6, 1, 8), np.float32)
    positions, times = random.standard_normal(11, np.float32), random.standard_normal(129, np.float32)
    stamps = 1_700_000_000_000 + np.array([0, 1, 50, 4000, 4003, 10**9])
    query_stamps = stamps + 7 if has_query_times else stamps[[1, 2, 3, 4, 5, 5]]
    distances = np.arange(6) - np.arange(6)[:, None] + 5
    buckets = (np.log(np.maximum(abs(query_stamps[:, None] - stamps), 1)) / 0.301).astype(int)
    scores = 0.4 * (q[:, 0].astype(float) @ k[:, 0].T + positions[distances] + times[buckets])
    gate = 1 / (1 + np.exp(-scores))
    weights = np.tril(scores * gate) / 4
    slopes = np.tril(grad_out[:, 0] @ v[:, 0].T * gate * (1 + scores * (1 - gate))) * 0.4 / 4
    tables = [np.bincount(at.ravel(), slopes.ravel(), size) for at, size in ((buckets, 129), (distances, 11))]
    wanted = [weights @ v[:, 0], slopes @ k[:, 0], slopes.T @ q[:, 0], weights.T @ grad_out[:, 0], *tables]

    options = {"scale": 1 / 4, "alpha": 0.4, "position_bias": positions, "time_bias": times, "timestamps": stamps}
    options["q_timestamps"] = query_stamps if has_query_times else None
    out = backend.run(serrate.hstu_attention, q, k, v, None, **options)
    terms = ["time_bias", "position_bias"]
    gradients = backend.run(serrate.hstu_attention_backward, grad_out, q, k, v, None, grad_terms=terms, **options)
    for found, exact in zip((out, *gradients), wanted, strict=True):
        np.testing.assert_allclose(found.squeeze(), exact, atol=1e-5)


def test_bad_arguments_are_named(backend):
    for options, message in [
        ({"targets": -1}, "targets is -1"),
        ({"contexts": 1.5}, "contexts is 1.5"),
        ({"window": (2, 0)}, "window"),
        ({"timestamps": list(range(7))}, "timestamps is given without time_bias"),
    ]:
        with pytest.raises(serrate.InvalidArgumentError, match=message):
            seen_keys(backend, **options)
    with pytest.raises(serrate.FaultError, match="targets is 6 for sequence 0"):
        seen_keys(backend, contexts=2, targets=[6])
    rows = np.ones((6, 1, 8), np.float32)
    with pytest.raises(serrate.InvalidArgumentError, match="q has 2 rows and k 6, but kv_offsets is not given"):
        backend.run(serrate.hstu_attention, rows[:2], rows, rows, [0, 1, 2], scale=1)


@pytest.mark.frameworks
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_recommenders_loss_falls_and_follows_the_padded_one(device, monkeypatch, capsys):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setattr(sys, "argv", ["hstu_recommender.py", "--steps=60", f"--device={device}"])
    runpy.run_path(Path(__file__).parents[3] / "examples/python/hstu_recommender.py", run_name="__main__")
    _, packed, padded = np.loadtxt(capsys.readouterr().out.splitlines()[1:]).T
    np.testing.assert_allclose(packed, padded, atol=1e-3)
    # A quarter of the candidates are liked, so a model that ignores the history cannot go below 0.56.
    assert packed[-10:].mean() < 0.4
