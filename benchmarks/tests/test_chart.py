from xml.etree import ElementTree

from benchmarks.chart import svg
from benchmarks.measure import Row


def test_bars_are_as_long_as_their_ratios():
    rows = [
        Row("attention", "a<b", 1, ratios={"slow": 9.0, "best": 4.0}, best_peer="best"),
        Row("attention", "alone", 1),
        Row("attention", "behind", 1, ratios={"best": 0.5}, best_peer="best"),
    ]
    root = ElementTree.fromstring(svg("A & B", rows))
    _, ahead, behind = root.findall("{*}rect")
    assert round(int(ahead.get("width")) / int(behind.get("width"))) == 8
    assert ahead.get("fill") != behind.get("fill")
    texts = [text.text for text in root.findall("{*}text")]
    assert texts == ["A & B", "a<b", "4.00 times best", "behind", "0.50 times best"]
