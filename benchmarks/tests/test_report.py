from benchmarks import report
from benchmarks.measure import Row


def row(table, case, ratio, peer="peer"):
    return Row(table, case, 5, {peer: 10 * ratio, "serrate": 10}, ratios={peer: ratio}, best_peer=peer)


def test_the_sweep_is_counted_and_names_every_shape_under_the_mark():
    ratios = {
        "1x16-d64-float16": 0.9,
        "8x3-d64-bfloat16-causal": 0.5,
        "4x~9-d64-float16": 2,
        "2x2048-d32-float16": 0.85,
        "2x128-d32-float16": 1,
    }
    lost = Row("sweep", "1x1-d32-float16", 0, failures={"serrate": "its process ended"})
    text = report.markdown("", [*(row("sweep", *item) for item in ratios.items()), lost])
    assert "Of 5 shapes, 3 have a ratio under 1 and 1 under 0.85. Another 1 have none. The median is 0.90" in text
    assert "| head size | 1 to 16 | 17 to 128 | longer | ragged |" in text
    assert "| 32 | - | 1.00 | 0.85 | - |\n| 64 | 0.50 | - | - | 2.00 |" in text
    assert "|---|\n| 8x3-d64-bfloat16-causal | 10.0 | 0.50 | peer |\n\n" in text
    assert "1x1-d32-float16: serrate FAILED. its process ended" in text


def test_options_are_shown_as_costs_and_float32_shapes_as_ratios():
    rows = [row("soft cap", "chat", 0.8, "plain"), row("float32", "chat", 2), row("float32", "2x16-d32-float32", 4)]
    rows += [row("ALiBi", "2x4096-d32-options", 0.5, "plain"), row("ALiBi", "2x4096-d64-options", 0.8, "plain")]
    text = report.sections(rows)["options"]
    assert "| time, over `plain` | 32 | 64 |\n|---|--:|--:|\n| ALiBi, 2 x 4,096 | 2.00 | 1.25 |" in text
    assert "| soft cap, over `plain` | 1.25 |\n| float32, over `peer` | 0.50 |" in text
    assert text.endswith("| 32 | 4.00 |")


def test_growth_over_the_mark_is_named():
    text = report.sections([row("tenfold", "linear", 1), row("tenfold", "worse", 0.8)])["tenfold"]
    assert text.endswith("| 10.00 | 12.50 |\n\nThese take more than 10.5 times as long: `worse`.")


def test_a_mark_that_nothing_passes_is_not_mentioned():
    sections = report.sections([row("tenfold", "linear", 1), row("sweep", "1x16-d64-float16", 0.9)])
    assert sections["tenfold"].endswith("| 10.00 |")
    assert "Of 1 shapes, 1 have a ratio under 1. The median" in sections["sweep"]


def test_tables_that_share_a_section_keep_their_names():
    names = ("decode", "prefill, FP8 pages", "jagged_dense_bmm", "padded_to_jagged")
    sections = report.sections([row(name, "case", 2) for name in names])
    assert list(sections) == ["KV caches", "jagged_dense_bmm", "other jagged operations"]
    assert sections["KV caches"].endswith("| prefill, FP8 pages | case | 5.0 | 10.0 | 50% | 2.00 | peer |")
    assert sections["other jagged operations"].endswith("| padded_to_jagged | 10.0 (50%) |")
