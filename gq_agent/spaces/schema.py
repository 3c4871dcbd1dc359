"""A table's columns and action labels, and how its cells become the numbers that an agent reads."""

import enum
import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from gymnasium import spaces

from gq_agent.spaces.cells import Cells, as_text, find_column
from gq_agent.support import checks
from gq_agent.support.aliases import Json, Observation

type Label = str | float
type Codes = tuple[np.ndarray, ...]  # one array for each column, with NaN for what is missing or unknown


class Kind(enum.StrEnum):
    NUMBER = "number"
    LEVEL = "level"  # one of a few whole numbers. Any other goes to the nearest.
    FLAG = "flag"
    TEXT = "text"
    CODE = "code"  # a number that is only a label
    TIME = "time"  # in days since 1970. The next two are parts of it.
    TIME_OF_DAY = "time of day"
    TIME_OF_WEEK = "time of week"


PERIODS = {Kind.TIME_OF_DAY: 1.0, Kind.TIME_OF_WEEK: 7.0}  # days
TIMES = (Kind.TIME, *PERIODS)


@dataclass(frozen=True)
class Column:
    """With `labels`, which are sorted and of one type, a column's codes are their places."""

    name: str
    kind: Kind = Kind.NUMBER
    labels: list[Label] | None = None
    typical: list[float] = field(default_factory=list, compare=False)  # codes from the log, the most usual first

    @property
    def space(self) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, (), np.float64) if self.labels is None else spaces.Discrete(len(self.labels))

    @property
    def unordered(self) -> bool:
        return self.kind in (Kind.TEXT, Kind.CODE)

    @property
    def boundaries(self) -> np.ndarray:
        """Between labels that are numbers."""
        labels = np.array(self.labels, float)
        return (labels[1:] + labels[:-1]) / 2

    @functools.cached_property
    def _places(self) -> dict[Label, int]:
        return {label: place for place, label in enumerate(self.labels or ())}

    def encode(self, cells: Cells) -> np.ndarray:
        if self.kind in TIMES:
            return cells.days() % PERIODS[self.kind] if self.kind in PERIODS else cells.days()
        if self.kind is Kind.TEXT:
            cells = cells.as_texts()
            return np.array([self._places.get(text, np.nan) for text in cells.texts or ()], float)[cells.values]
        values = cells.flags() if self.kind is Kind.FLAG else cells.numbers()
        if self.labels is None:
            return values
        nearest = np.searchsorted(self.boundaries, values)
        return np.where(
            self.decode(nearest) == values if self.kind is Kind.CODE else ~np.isnan(values), nearest, np.nan
        )

    def unknown(self, cells: Cells, codes: np.ndarray) -> str | None:
        """Tells of labels that the log did not have."""
        if not (self.unordered and (new := np.isnan(codes) & ~cells.empty).any()):
            return None
        in_all = f"In all, {new.sum():,} of its cells count as unknown."
        return f"{cells.first_of(new)}, which the model has never seen. {in_all}"

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Of codes that are all known."""
        if self.labels is None:
            return codes
        return np.array(self.labels, object if self.kind is Kind.TEXT else None)[np.asarray(codes, np.int64)]

    def cells(self, codes: np.ndarray, rows: np.ndarray) -> Cells:
        """What `encode` took."""
        if self.kind is Kind.TEXT:
            return Cells(self.name, codes.astype(np.int64), rows, list(map(str, self.labels or ())))
        if self.kind is Kind.TIME:
            return Cells(self.name, np.rint(codes * 86_400e6).astype("M8[us]"), rows)
        return Cells(self.name, np.where(np.isnan(codes), np.nan, self.decode(np.nan_to_num(codes))), rows)

    @classmethod
    def from_json(cls, stored: Json) -> Column:
        labels, typical = stored["labels"] and list(stored["labels"]), checks.finite_array("typical", stored["typical"])
        return cls(str(stored["name"]), Kind(stored["kind"]), labels, typical.ravel().tolist())


def column_names(table: Observation) -> list[object] | None:
    """Of a pandas or Polars frame, an Arrow table or a mapping."""
    for attribute in ("column_names", "columns"):
        if hasattr(table, attribute):
            return list(getattr(table, attribute))
    return list(table.keys()) if hasattr(table, "keys") else None


def column_values(table: Observation, names: Sequence[object], name: str) -> np.ndarray:
    given = table[names[find_column(name, names)]]
    return np.asarray(given, object if isinstance(given, list) else None)


@dataclass(frozen=True)
class Schema:
    """`options` are those that the table was read with, for reading others like it."""

    columns: list[Column]
    action: Column
    options: Json

    @property
    def space(self) -> spaces.Tuple:
        """With no columns, there is one state."""
        return spaces.Tuple([column.space for column in self.columns] or [spaces.Discrete(1)])

    def to_json(self) -> Json:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Json) -> Schema:
        return cls(
            list(map(Column.from_json, stored["columns"])), Column.from_json(stored["action"]), dict(stored["options"])
        )

    def encode(self, table: Observation) -> Observation:
        """Observations from a frame, a dict of columns or a list of rows; or one, from a dict or a pandas Series."""
        if not self.columns:
            return (np.zeros(len(table) if isinstance(table, list) or hasattr(table, "columns") else ()),)
        if isinstance(table, list) and table and all(isinstance(row, Mapping) for row in table):
            table = {name: [row.get(name) for row in table] for name in {key for row in table for key in row}}
        if (names := column_names(table)) is None:
            wanted = list(dict.fromkeys(column.name for column in self.columns))
            raise TypeError(f"This model was fitted to a table. Give it a frame or a dict with the columns {wanted}.")
        all_codes = []
        for column in self.columns:
            values = column_values(table, names, column.name)
            cells = Cells(column.name, values.ravel(), np.arange(1, values.size + 1), decimal=self.options["decimal"])
            codes = column.encode(cells)
            if note := column.unknown(cells, codes):
                warnings.warn(note, stacklevel=3)
            all_codes.append(codes.reshape(values.shape))
        return tuple(all_codes)

    def encode_actions(self, cells: Cells) -> np.ndarray:
        """No action stands in for another."""
        codes = self.action.encode(cells)
        unknown = np.isnan(codes)
        if self.action.kind is not Kind.TEXT:
            unknown |= self.action.decode(np.nan_to_num(codes)) != cells.numbers()
        cells.refuse(unknown, f"an action that the model has never seen. It knows {checks.brief(self.action.labels)}")
        return codes.astype(np.int64)

    @functools.cached_property
    def usual(self) -> np.ndarray:
        """The row that supplies what is missing, for features that take no gaps."""
        return np.array([column.typical[0] for column in self.columns] or [0.0])

    def filled(self, rows: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(rows), self.usual, rows)

    def filled_codes(self, codes: Codes) -> Codes:
        return tuple(np.where(np.isnan(each), usual, each) for each, usual in zip(codes, self.usual, strict=True))

    @functools.cached_property
    def gates(self) -> dict[int, int]:
        """For each action that is not always allowed, the place of the column that says when."""
        labels, names = [as_text(label) for label in self.action.labels or ()], [each.name for each in self.columns]
        if strangers := [label for label in self.options["allowed"] if label not in labels]:
            raise ValueError(f"allowed names the action {strangers[0]!r}, but the log has only {checks.brief(labels)}")
        return {labels.index(label): names.index(name) for label, name in self.options["allowed"].items()}

    def allowed(self, rows: np.ndarray) -> np.ndarray | None:
        """Each row's actions, if not all are allowed everywhere. A missing flag allows nothing."""
        if not self.gates:
            return None
        masks = np.ones((len(rows), len(self.action.labels or ())), bool)
        masks[:, list(self.gates)] = rows[:, list(self.gates.values())] == 1
        return masks
