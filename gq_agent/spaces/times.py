"""Dates and times, as people write them. They are counted in days since 1970, and in UTC where they have a zone."""

import datetime
import functools
import math
import re
from collections.abc import Sequence

from dateutil import parser

DAY = 86_400  # seconds
_EPOCH = datetime.datetime(1970, 1, 1)
_LEFT_OUT = datetime.datetime(2001, 1, 1)  # supplies what a text does not say. It is a Monday.
_DATE = re.compile(
    r"(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/](\d\d?|[A-Za-z]{3})[-/]\d\d(\d\d)?|\d\d\.\d\d\.\d{2,4})([ T].*)?"
)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?:[ T,]+(.+))?")
_QUARTER = re.compile(r"(\d{4})-?Q([1-4])")
_SPAN = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")  # a week, as pandas writes it


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text))


def _days(moment: datetime.datetime) -> float:
    offset = moment.utcoffset() or datetime.timedelta(0)
    return (moment.replace(tzinfo=None) - offset - _EPOCH).total_seconds() / DAY


@functools.lru_cache(DAY)
def _parsed(text: str) -> float:
    if quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}-01"
    if span := _SPAN.fullmatch(text):
        text = span[1]
    try:
        return _days(datetime.datetime.fromisoformat(text))
    except ValueError:
        pass
    try:
        return _days(parser.parse(text, default=_LEFT_OUT))
    except ValueError, OverflowError:
        return math.inf


def days(texts: Sequence[str], day_first: bool) -> list[float]:
    """NaN for an empty text, and infinity for anything else that is no time."""

    def read(text: str) -> float:
        if not (found := _YEAR_LAST.fullmatch(text)):
            return _parsed(text) if text else math.nan
        first, second, year, clock = found.groups()
        day, month = (first, second) if day_first else (second, first)
        if int(month) > 12:
            return math.inf
        return _parsed(f"{month}/{day}/{year}") + (_parsed(f"1970-01-01 {clock}") if clock else 0.0)

    return list(map(read, texts))
