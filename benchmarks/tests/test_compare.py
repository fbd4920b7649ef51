import json

from benchmarks import compare


def test_rows_are_matched_by_name_and_need_a_time_in_both_runs(tmp_path):
    def save(name, times):
        rows = [{"table": "t", "case": case, "times": {"serrate": time} if time else {}} for case, time in times]
        (tmp_path / name).write_text(json.dumps({"rows": rows}))
        return tmp_path / name

    before, after = save("before", [("a", 6), ("b", None), ("c", 1)]), save("after", [("d", 1), ("b", 1), ("a", 4)])
    assert compare.table(before, after).splitlines()[2:] == ["| t | a | 6.0 | 4.0 | 1.50 |"]
