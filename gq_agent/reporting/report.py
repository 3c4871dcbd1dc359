"""What an experiment returns."""

from dataclasses import dataclass, field
from pathlib import Path

from gq_agent.runs.results import Results
from gq_agent.support.aliases import Json
from gq_agent.support.files import write_json
from gq_agent.support.text import printable


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else printable(value).replace("|", "\\|")


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[object]]


@dataclass
class Report:
    """What `compare`, `sweep` and `reproduce` return. Printing it gives its tables, as Markdown.

    Attributes:
        folder: Where its files are.
        results: Every run's curves.
        summary: The figures, as `--json` prints them.
        pictures: The files that were drawn.
    """

    folder: Path
    results: Results
    summary: Json
    tables: list[Table]
    pictures: list[Path]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.summary |= {
            "folder": str(self.folder),
            "results": str(self.results.path),
            "pictures": list(map(str, self.pictures)),
            "notes": self.notes,
        }
        write_json(self.folder / "summary.json", self.summary)

    def __str__(self) -> str:
        from rich import box
        from rich.console import Console
        from rich.table import Table as Drawn

        console = Console(markup=False, highlight=False, emoji=False, color_system=None, width=200)
        with console.capture() as captured:
            for table in self.tables:
                drawn = Drawn(*map(_cell, table.header), box=box.MARKDOWN)  # pastes into a document as it is
                for row in table.rows:
                    drawn.add_row(*map(_cell, row))
                console.print(table.title, drawn)
        lines = [line.rstrip() for line in captured.get().splitlines()]
        return "\n".join([*lines, *map(printable, self.notes), f"Files: {self.folder}"])
