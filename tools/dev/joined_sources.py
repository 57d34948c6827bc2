"""Several C++ sources as one file for clang-tidy, which ignores `#line` and so needs a way back.

The text is copied, not included, because some checks look at the main file alone.
"""

import re
from pathlib import Path

# A macro's end makes readability-duplicate-include forget the includes that it has seen.
_SEPARATOR = "#undef BRAID_NEXT_SOURCE"


class JoinedSources:
    def __init__(self, root: Path, sources: list[str], path: Path) -> None:
        self.path = path
        self._origins: list[str] = []
        lines = []
        for source in sources:
            text = (root / source).read_text(encoding="utf-8")
            for number, line in enumerate([_SEPARATOR, *text.split("\n")]):
                self._origins.append(f"{source}:{number}")
                lines.append(line)
        path.write_text("\n".join(lines), encoding="utf-8")

    def with_source_lines(self, report: str) -> str:
        """`report`, with each place in the joined file given as one in a source."""
        place = re.escape(str(self.path)) + r":(\d+)"
        return re.sub(place, lambda match: self._origins[int(match[1]) - 1], report)
