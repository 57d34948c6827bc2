import unittest
from xml.etree import ElementTree

from tools.models.bench import chart
from tools.models.bench.results import Entry, Race


class ChartTest(unittest.TestCase):
    def setUp(self) -> None:
        races = [
            Race("a < b", 0, {"Braid": Entry([2]), "Slow": Entry([8]), "Fast": Entry([4])}),
            Race("c & d", 0, {"Braid": Entry([300]), "Slow": Entry([150])}),
            Race("far ahead", 0, {"Braid": Entry([1]), "Slow": Entry([40])}),
        ]
        sections = {"Some": races, "None": []}
        self.svg = ElementTree.fromstring(chart.draw("title", ["caption"], sections))
        self.bars = [bar for bar in self.svg.iterfind("{*}rect") if "fill" in bar.attrib]

    def test_bars_are_as_long_as_the_leads_over_the_faster_peer(self) -> None:
        far, ahead, behind = (float(bar.attrib["width"]) for bar in self.bars)
        self.assertAlmostEqual(ahead / behind, 4, places=1)
        self.assertGreater(far, ahead)

    def test_a_loss_has_another_colour(self) -> None:
        far, ahead, behind = (bar.attrib["fill"] for bar in self.bars)
        self.assertEqual(far, ahead)
        self.assertNotEqual(ahead, behind)

    def test_a_large_lead_stays_on_the_page(self) -> None:
        ends = [float(bar.attrib["x"]) + float(bar.attrib["width"]) for bar in self.bars]
        self.assertLess(max(ends), float(self.svg.attrib["width"]))

    def test_titles_ratios_and_times_are_written_out(self) -> None:
        texts = {text.text for text in self.svg.iterfind("{*}text")}
        self.assertLessEqual({"a < b", "c & d", "40.00x", "0.50x", "300 ms", "caption"}, texts)
        self.assertNotIn("None", texts)
