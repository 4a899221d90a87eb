"""A stage's figures: tables in a JSON file, which is written anew for every row."""

import contextlib
import dataclasses
import json
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Figures:
    path: Path

    def read(self) -> dict[str, list[Row]]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def add(self, table: str, **row: Any) -> None:
        tables = self.read()
        tables.setdefault(table, []).append(row)
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(tables, indent=1))
        partial.replace(self.path)
        print(f"{table}:", ", ".join(f"{key} {_cell(x)}" for key, x in row.items()), flush=True)

    def check(self, name: str, value: float, most: float) -> None:
        self.add("Checks", check=name, value=value, at_most=most, passed=value <= most)
        if not value <= most:
            self.add("Failures", part=name, error=f"{value:.3g} is not at most {most:.3g}")

    @contextlib.contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        """Notes an error as a failure of the stage, which goes on."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.add("Failures", part=part, error=f"{type(error).__name__}: {error}"[:300])


def markdown(stages: dict[str, Path]) -> str:
    lines = ["# Accelerator report"]
    for stage, path in stages.items():
        lines += ["", f"## {stage}", *["", "It has not run."] * (not path.exists())]
        for title, rows in Figures(path).read().items():
            keys = list(dict.fromkeys(key for row in rows for key in row))
            table = [[key.replace("_", " ") for key in keys], ["---"] * len(keys)]
            table += [[_cell(row.get(key)) for key in keys] for row in rows]
            lines += ["", f"### {title}", "", *(f"| {' | '.join(cells)} |" for cells in table)]
    return "\n".join(lines) + "\n"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else " ".join(str(value).split()).replace("|", r"\|")
