"""Numbers, as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Sequence

NOT_AVAILABLE = ("na", "n/a", "#n/a", "nan", "null")
MISSING = ("", *NOT_AVAILABLE, "none", "-", "?")
FLAGS = {"true": 1.0, "false": 0.0}
# What a spreadsheet may make of a number, such as 1,5 or (3) or 40%; and perhaps a unit.
_LIKE_A_NUMBER = re.compile(r"[-+−(\s]*[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\)?(?P<unit>[^\d]{0,6})")


def is_missing(text: str) -> bool:
    return text.lower() in MISSING


def has_leading_zero(text: str) -> bool:
    """As codes have, such as 007."""
    return len(text) > 1 and text[0] == "0" and text.isdigit()


def unit_of(text: str) -> str | None:
    """What stands beside the digits, which may be ""; or None, if this is nothing like a number."""
    currency = "".join(each for each in text[:2] if unicodedata.category(each) == "Sc")
    found = _LIKE_A_NUMBER.fullmatch(text.replace(currency, "", 1))
    return currency + found["unit"] if found else None


def _number(text: str, decimal: str, grouped: re.Pattern[str]) -> float:
    if is_missing(text):
        return math.nan
    text = text.replace("−", "-")
    if grouped.fullmatch(text):
        text = re.sub(rf"[^-+\d{decimal}]", "", text)
    try:
        return math.inf if decimal == "," and "." in text else float(text.replace(decimal, "."))
    except ValueError:
        return FLAGS.get(text.lower(), math.inf)


def numbers(texts: Sequence[str], decimal: str) -> list[float]:
    """NaN for a missing number, and infinity for anything else that is none.

    1,250 may be a decimal comma, so thousands are taken as such only if the column also shows a decimal point.
    """
    separators = ".'’\\s" if decimal == "," else ",'’\\s" if any("." in text for text in texts) else "'’\\s"
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+({re.escape(decimal)}\d*)?")
    return [_number(text, decimal, grouped) for text in texts]
