import itertools
import os
import time

from benchmarks import workers


class Noting:
    """Notes when it ran. It ends its process at an item 'end', and stalls at 'hang'."""

    def __init__(self):
        self.prepared = {}

    def prepare(self, item):
        if item == "end":
            os._exit(1)
        self.prepared[item] = time.monotonic()

    def work(self, item):
        start = time.monotonic()
        time.sleep(600 if item == "hang" else 0.01)
        return item, os.getpid(), self.prepared[item], start, time.monotonic()


def test_all_prepare_before_any_works_and_no_two_work_at_once():
    results = dict(workers.in_turns(Noting(), "abcdefg", 3))
    items, processes, prepared, starts, ends = zip(*(results[index] for index in range(7)), strict=True)
    assert "".join(items) == "abcdefg"
    assert len(set(processes)) == 3
    assert max(prepared) < min(starts)
    assert all(one[1] <= other[0] for one, other in itertools.pairwise(sorted(zip(starts, ends, strict=True))))


def test_a_process_that_fails_loses_only_its_own_items(monkeypatch):
    results = {}
    for index, result in workers.in_turns(Noting(), ["a", "end", "b", "hang", "c", "d"], 3):
        results[index] = result[0]
        monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 120 if index else 0.1)
    ended = "its process ended"
    assert results == {0: "a", 1: ended, 2: "b", 3: "its process hung", 4: ended, 5: "d"}
