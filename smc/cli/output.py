"""Where a command's table and report go."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from smc.cli.messages import say
from smc.comparison import report
from smc.io.files import check_target
from smc.io.writing import SUFFIXES, inert, write_table


class Output:
    """The destinations of a table and a report. Bad paths are refused at once, before any work is done."""

    def __init__(self, out: Path | None, page: Path | None, inputs: list[Path | None]) -> None:
        self._out = out
        self.page = page
        self._stream = sys.stdout
        taken = [path for path in inputs if path is not None]
        for flag, path, suffixes in (("--out", out, SUFFIXES), ("--report", page, (".html", ".htm"))):
            if path is None:
                continue
            if any(path.exists() and other.exists() and path.samefile(other) for other in taken):
                raise ValueError(f"{flag} {path} would write over an input. Name another file.")
            if path.suffix.lower() not in suffixes:
                raise ValueError(f"{flag} {path} must end in {' or '.join(suffixes)}.")
            check_target(path)

    def table(self, table: pd.DataFrame) -> None:
        if self._out is None:
            inert(table).to_csv(self._stream, index=False, lineterminator="\n")
            self._stream.flush()
        else:
            say(f"Saved {write_table(table, self._out)}")

    def report(self, sections: dict[str, Any], title: str) -> None:
        if self.page is not None:
            say(f"Saved {report(sections, self.page, title=title)}")
