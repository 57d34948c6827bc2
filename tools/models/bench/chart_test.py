import unittest
from xml.etree import ElementTree

from tools.models.bench import chart
from tools.models.bench.results import Entry, Race


class ChartTest(unittest.TestCase):
    def setUp(self) -> None:
        races = [
            Race("a < b", 0, {"Braid": Entry([2]), "Peer": Entry([8])}),
            Race("c & d", 0, {"Braid": Entry([300]), "Peer": Entry([100])}),
        ]
        self.svg = ElementTree.fromstring(chart.draw(races, "caption"))
        self.boxes = [box for box in self.svg.iterfind("{*}rect") if "fill" in box.attrib]

    def test_bars_are_as_long_as_the_speeds(self) -> None:
        widths = [float(bar.attrib["width"]) for bar in self.boxes[-4:]]
        self.assertEqual([width / widths[0] for width in widths], [1, 0.25, 1, 3])

    def test_a_faster_peer_stays_on_the_page(self) -> None:
        ends = [float(box.attrib["x"]) + float(box.attrib["width"]) for box in self.boxes]
        self.assertLess(max(ends), float(self.svg.attrib["width"]))

    def test_titles_and_times_are_written_out(self) -> None:
        texts = {text.text for text in self.svg.iterfind("{*}text")}
        self.assertLessEqual({"a < b", "c & d", "2 ms", "300 ms", "caption"}, texts)
