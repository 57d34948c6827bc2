import tempfile
import unittest
from pathlib import Path

from tools.dev.joined_sources import JoinedSources


class JoinedSourcesTest(unittest.TestCase):
    def test_every_line_is_reported_where_its_source_has_it(self) -> None:
        texts = {"a.cc": "a1\na2\n", "b.cc": "b1", "c.cc": "c1\n\nc3\n"}
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            for name, text in texts.items():
                (root / name).write_text(text)
            joined = JoinedSources(root, list(texts), root / "batch.cc")
            lines = joined.path.read_text().split("\n")
        for word in ["a1", "a2", "b1", "c1", "c3"]:
            report = f"{joined.path}:{lines.index(word) + 1}:7: error\nx.h:3:1: note"
            self.assertEqual(
                joined.with_source_lines(report), f"{word[0]}.cc:{word[1]}:7: error\nx.h:3:1: note"
            )
