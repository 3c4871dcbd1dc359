"""One column of a table, which is read as whatever its role asks for: labels, numbers, flags or times."""

import datetime
from collections.abc import Sequence

import numpy as np

from gq_agent.spaces import numerals, times
from gq_agent.support import checks

_ANSWERS = {"yes": "true", "no": "false"}


def matching_columns(name: str, names: Sequence[object]) -> list[int]:
    """A name matches in any letter case and with any spaces around it, if none matches exactly."""
    texts, wanted = list(map(str, names)), str(name)
    exact = [at for at, text in enumerate(texts) if text == wanted]
    return exact or [at for at, text in enumerate(texts) if text.strip().casefold() == wanted.strip().casefold()]


def find_column(name: str, names: Sequence[object]) -> int:
    found = matching_columns(name, names)
    if len(found) > 1:
        raise ValueError(f"More than one column is called {name!r}")
    if not found:
        raise ValueError(f"There is no column {name!r}. The columns are {checks.brief(list(map(str, names)))}")
    return found[0]


def as_text(value: object, decimal: str = ".") -> str:
    """It is "" for an empty cell, 3.0 reads as 3, and a length of time as its days."""
    if value is None or str(value) == "<NA>" or value != value:
        return ""
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value).replace(".", decimal)
    return str(value).strip()


class Cells:
    """`rows` holds each cell's row number, for errors.

    Numbers, flags and times are kept in `values`. For anything else, `values` holds places in the sorted `texts`.
    """

    def __init__(
        self, name: str, values: np.ndarray, rows: np.ndarray, texts: list[str] | None = None, decimal: str = "."
    ) -> None:
        self.name, self.values, self.rows, self.texts, self.decimal = name, values, rows, texts, decimal
        if texts is None and values.dtype.kind not in "biufMm":
            places: dict[object, int] = {}
            found = np.fromiter(
                (places.setdefault(each, len(places)) for each in values.tolist()), np.int32, len(values)
            )
            texts = [as_text(each, decimal) for each in places]
            self.texts = sorted(set(texts))
            order = {text: place for place, text in enumerate(self.texts)}
            self.values = np.array([order[text] for text in texts], np.int32)[found]

    def part(self, chosen: np.ndarray) -> Cells:
        return Cells(self.name, self.values[chosen], self.rows[chosen], self.texts, self.decimal)

    def as_texts(self) -> Cells:
        return self if self.texts is not None else Cells(self.name, self.values.astype(object), self.rows)

    @property
    def empty(self) -> np.ndarray:
        if self.texts is None:
            return self.values != self.values
        return (self.values == 0) & (self.texts[:1] == [""])

    def first_of(self, chosen: np.ndarray) -> str:
        """Says what the topmost of these cells holds, and where."""
        at = int(np.argmin(np.where(chosen, self.rows, np.inf)))
        value = as_text(self.values[at]) if self.texts is None else checks.brief(self.texts[self.values[at]])
        return f"Column {self.name!r} {'is empty' if self.empty[at] else f'holds {value}'} in row {self.rows[at]:,}"

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise ValueError(f"{self.first_of(wrong)}, {problem}")

    def counts(self) -> dict[str, int]:
        """How many cells hold each text."""
        counts = np.bincount(self.values) if self.texts else np.zeros(0, int)
        return {self.texts[place]: int(counts[place]) for place in np.flatnonzero(counts)} if self.texts else {}

    def _by_text(self, values: Sequence[float]) -> np.ndarray:
        return np.array(values, float)[self.values]

    def numbers(self, advice: str = "") -> np.ndarray:
        """NaN where one is missing. A length of time is in days."""
        if self.values.dtype.kind == "M":
            raise ValueError(f"Column {self.name!r} holds times, where numbers are needed")
        if self.texts is not None:
            values = self._by_text(numerals.numbers(self.texts, self.decimal))
            if self.decimal == "." and any("," in text for text in self.texts):
                advice = '. For decimal commas, pass decimal="," (--decimal ,). Else remove the thousands separators'
            if self.decimal == "," and any("." in text for text in self.texts):
                advice = '. This table is read with decimal commas; for points, pass decimal="." (--decimal .)'
        else:
            values = self.values / np.timedelta64(1, "D") if self.values.dtype.kind == "m" else self.values
        self.refuse(np.isinf(values), f"where a finite number is needed{advice}")
        return values.astype(float, copy=False)

    def all_numbers(self) -> np.ndarray:
        values = self.numbers()
        self.refuse(np.isnan(values), "where a number is needed")
        return values

    def flags(self) -> np.ndarray:
        """1 or 0, or NaN where one is missing."""
        if self.texts is None:
            values = self.numbers()
        else:
            values = self._by_text(
                numerals.numbers([_ANSWERS.get(text.lower(), text) for text in self.texts], self.decimal)
            )
        self.refuse((values != 0) & (values != 1) & ~np.isnan(values), "where true or false is needed")
        return values

    def all_flags(self) -> np.ndarray:
        values = self.flags()
        self.refuse(np.isnan(values), "where true or false is needed")
        return values == 1

    def holds_times(self) -> bool:
        texts = [text for text in self.counts() if not numerals.is_missing(text)]
        return self.values.dtype.kind == "M" or (bool(texts) and all(map(times.is_date, texts)))

    def days(self) -> np.ndarray:
        """Since 1970; NaN where a time is missing. Whether 01/02 is in January is for the other cells to say."""
        if self.values.dtype.kind == "M":
            return (self.values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        if self.texts is None:
            self.refuse(~self.empty, "where a time is needed")
            return self.values.astype(float)
        texts = ["" if numerals.is_missing(text) else text for text in self.texts]
        readings = [self._by_text(times.days(texts, day_first)) for day_first in (True, False)]
        best, other = sorted(readings, key=lambda each: np.isinf(each).sum())
        self.refuse(np.isinf(best), "where a time is needed")
        if not np.isinf(other).any():
            self.refuse(np.abs(best - other) > 0, "which may have the day or the month first. Write it as 2023-02-01")
        return best
