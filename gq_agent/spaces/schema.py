"""A table's columns and action labels, and how its cells become the numbers that an agent reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
from gymnasium import spaces

from gq_agent.support import checks
from gq_agent.support.aliases import Json, Observation

type Label = str | float
type Codes = tuple[np.ndarray, ...]  # one array for each column

_FLAGS = {"true": 1.0, "false": 0.0}
# What a spreadsheet may make of a number: 1,5 or 1,234.5 or $12 or (3) or 40%.
_LIKE_A_NUMBER = re.compile(r"[-+−($€£\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[%)€$£\s]*")


def find_column(name: str, names: Sequence[object], advice: str = "") -> int:
    """A name matches in any letter case and with any spaces around it, if none matches exactly."""
    texts = list(map(str, names))
    alike = [at for at, text in enumerate(texts) if text.strip().casefold() == str(name).strip().casefold()]
    found = [at for at in alike if texts[at] == str(name)] or alike
    if len(found) > 1:
        raise ValueError(f"More than one column is called {name!r}")
    if not found:
        raise ValueError(f"There is no column {name!r}. The columns are {checks.brief(texts)}{advice}")
    return found[0]


def _text(value: object) -> str:
    """A cell as text. It is "" if the cell is empty, and 3.0 reads as 3."""
    if value is None or str(value) == "<NA>" or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


class Cells:
    """One column of a table. `rows` holds each cell's row number, for errors.

    Numbers, flags and times are kept in `values`. For anything else, `values` holds places in the sorted `texts`.
    """

    def __init__(self, name: str, values: np.ndarray, rows: np.ndarray, texts: list[str] | None = None) -> None:
        self.name, self.values, self.rows, self.texts = name, values, rows, texts
        if texts is None and values.dtype.kind not in "biufM":
            places: dict[object, int] = {}
            found = np.fromiter(
                (places.setdefault(each, len(places)) for each in values.tolist()), np.int32, len(values)
            )
            texts = list(map(_text, places))
            self.texts = sorted(set(texts))
            order = {text: place for place, text in enumerate(self.texts)}
            self.values = np.array([order[text] for text in texts], np.int32)[found]

    def part(self, chosen: np.ndarray) -> Cells:
        return Cells(self.name, self.values[chosen], self.rows[chosen], self.texts)

    @property
    def empty(self) -> np.ndarray:
        if self.texts is None:
            return self.values != self.values
        return (self.values == 0) & (self.texts[:1] == [""])

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            at = int(np.argmin(np.where(wrong, self.rows, np.inf)))
            value = self.values[at] if self.texts is None else repr(self.texts[self.values[at]])
            holds = "is empty" if self.empty[at] else f"holds {value}"
            raise ValueError(f"Column {self.name!r} {holds} in row {self.rows[at]:,}, {problem}")

    def used_texts(self) -> list[str]:
        return [self.texts[place] for place in np.flatnonzero(np.bincount(self.values))] if self.texts else []

    def is_text(self) -> bool:
        """Whether these are labels. Mostly numbers with a few others, such as "n/a", are numbers with a fault."""
        texts = [text for text in self.used_texts() if text]
        if self.texts is None or all(text.lower() in _FLAGS for text in texts):
            return False
        if all(text.isdigit() for text in texts):
            return any(len(text) > 1 and text[0] == "0" for text in texts)  # codes, such as 007
        like_numbers = np.array([bool(_LIKE_A_NUMBER.fullmatch(text)) for text in self.texts])
        return 2 * like_numbers[self.values].sum() <= (~self.empty).sum()

    def numbers(self, words: Mapping[str, float] = _FLAGS) -> np.ndarray:
        def number(text: str) -> float:
            try:
                return words[text.lower()] if text.lower() in words else float(text)
            except ValueError:
                return np.nan

        if self.values.dtype.kind == "M":
            raise ValueError(
                f"Column {self.name!r} holds times. Make a number of them, such as the days since a start."
            )
        values = self.values if self.texts is None else np.array(list(map(number, self.texts)))[self.values]
        advice = ""
        if any("," in text for text in self.used_texts()):
            advice = '. For decimal commas, pass decimal="," (--decimal ,). Remove any thousands separators'
        self.refuse(~np.isfinite(values), f"where a finite number is needed{advice}")
        return values.astype(float, copy=False)

    def flags(self) -> np.ndarray:
        values = self.numbers(_FLAGS | {"yes": 1.0, "no": 0.0})
        self.refuse((values != 0) & (values != 1), "where true or false is needed")
        return values == 1


@dataclass(frozen=True)
class Column:
    """With `labels`, a column holds categories, and its numbers are their places. They are sorted, and of one type."""

    name: str
    labels: list[Label] | None = None

    @property
    def is_text(self) -> bool:
        return bool(self.labels) and isinstance(self.labels[0], str)  # type: ignore[index]

    @property
    def space(self) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (), np.float64) if self.labels is None else spaces.Discrete(len(self.labels))

    @property
    def boundaries(self) -> np.ndarray:
        """Between labels that are numbers. Any other number goes to the nearest of them."""
        labels = np.array(self.labels, float)
        return (labels[1:] + labels[:-1]) / 2

    def encode(self, cells: Cells) -> np.ndarray:
        if self.labels is None:
            return cells.numbers()
        if not self.is_text:
            return np.searchsorted(self.boundaries, cells.numbers())
        if cells.texts is None:
            cells = Cells(cells.name, cells.values.astype(object), cells.rows)
        places = {label: place for place, label in enumerate(self.labels)}
        codes = np.array([places.get(text, -1) for text in cells.texts or ()], np.int64)[cells.values]
        cells.refuse(codes < 0, f"which the model has never seen there. It knows {checks.brief(self.labels)}")
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes if self.labels is None else np.array(self.labels, object if self.is_text else None)[codes]

    def cells(self, codes: np.ndarray, rows: np.ndarray) -> Cells:
        """What `encode` took."""
        if self.is_text:
            return Cells(self.name, codes, rows, list(map(str, self.labels or ())))
        return Cells(self.name, self.decode(codes), rows)


@dataclass(frozen=True)
class Schema:
    """`options` are those that the table was read with, for reading others like it."""

    columns: list[Column]
    action: Column
    options: Json

    @property
    def space(self) -> spaces.Tuple:
        return spaces.Tuple(column.space for column in self.columns)

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Json) -> Schema:
        *columns, action = (
            Column(str(each["name"]), each["labels"] and list(each["labels"]))
            for each in (*stored["columns"], stored["action"])
        )
        return cls(columns, action, dict(stored["options"]))

    def encode(self, table: Observation) -> Observation:
        """Observations from a frame, a dict of columns or a list of rows; or one, from a dict or a pandas Series."""
        if isinstance(table, list) and table and all(isinstance(row, Mapping) for row in table):
            table = {name: [row.get(name) for row in table] for name in table[0]}
        if not hasattr(table, "columns") and not hasattr(table, "keys"):
            names = [column.name for column in self.columns]
            raise TypeError(f"This model was fitted to a table. Give it a frame or a dict with the columns {names}.")
        names = list(table.columns if hasattr(table, "columns") else table.keys())
        given = [table[names[find_column(column.name, names)]] for column in self.columns]
        arrays = [np.asarray(each, object if isinstance(each, list) else None) for each in given]
        codes = [
            column.encode(Cells(column.name, array.ravel(), np.arange(1, array.size + 1)))
            for column, array in zip(self.columns, arrays, strict=True)
        ]
        return tuple(each.reshape(array.shape) for each, array in zip(codes, arrays, strict=True))
