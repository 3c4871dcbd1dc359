"""Deciding how to read a column, by its role and its cells."""

import dataclasses
import unicodedata

import numpy as np

from gq_agent.spaces import numerals
from gq_agent.spaces.cells import Cells
from gq_agent.spaces.schema import PERIODS, Column, Kind, Label
from gq_agent.support import checks, limits

FEW_VALUES = 12  # whole numbers with no more values than this are levels
_TYPICAL, _TYPICAL_FROM = 8, 10_000  # values, and the rows that they are taken from
_NAME_IT = ". If these are labels, name the column in categories="


def _refuse_twins(cells: Cells) -> None:
    """Labels that differ only as typing does are probably one, but that is for the user to say."""
    firsts: dict[str, str] = {}
    counts, texts = cells.counts(), cells.texts or []
    for label in counts:
        first = firsts.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            rarer = texts.index(min(first, label, key=counts.__getitem__))
            advice = "Spell them alike, or name the column in categories= to keep both"
            cells.refuse(cells.values == rarer, f"and {first!r} and {label!r} are almost the same. {advice}")


def _holds_flags(cells: Cells) -> bool:
    texts = {text.lower() for text in cells.counts()}
    return cells.values.dtype.kind == "b" or (bool(texts) and texts <= numerals.FLAGS.keys())


def _holds_amounts(cells: Cells) -> bool:
    """Mostly numbers with a few others are numbers with a fault. So are many amounts with a unit, such as 0.3kg."""
    counts = {text: count for text, count in cells.counts().items() if not numerals.is_missing(text)}
    if not counts:
        return not any(cells.counts())  # words alone, such as "none", may be labels
    if all(text.isdigit() for text in counts):
        return not any(map(numerals.has_leading_zero, counts))
    units = {text: "" if text.lower() in numerals.FLAGS else numerals.unit_of(text) for text in counts}
    many = len(counts) > FEW_VALUES
    amounts = [count for text, count in counts.items() if units[text] == "" or (many and units[text])]
    return 2 * sum(amounts) > sum(counts.values())


def _number_labels(values: np.ndarray) -> list[Label]:
    labels = np.unique(values[~np.isnan(values)])
    return (labels if np.any(labels % 1) else labels.astype(np.int64)).tolist()


def _labels(sides: list[Cells], most: int) -> Column:
    """Numbers, if nothing that is written would be lost by that; else text."""
    name, texts = sides[0].name, sorted({text for cells in sides for text in cells.as_texts().counts()})
    checks.within_limit(f"categories in column {name!r}", len(texts), most, "Is it an identifier?")
    written = [text for text in texts if text]
    values = np.array(numerals.numbers(written, sides[0].decimal if sides[0].texts else "."))
    is_exact = np.all(np.abs(values) < 2**53) and 0 < len(np.unique(values)) == len(
        {text.removesuffix(".0") for text in written}
    )
    if is_exact and not any(numerals.has_leading_zero(text) or text.lower() in numerals.FLAGS for text in written):
        return Column(name, Kind.CODE, _number_labels(values))
    return Column(name, Kind.TEXT, list(texts))


def _amounts(sides: list[Cells], most_levels: int) -> Column:
    name, values = sides[0].name, np.concatenate([cells.numbers(_NAME_IT) for cells in sides])
    for some in (values[: 100 * most_levels], values):  # the first few mostly settle it
        if np.any(some % 1 > 0) or np.any(np.abs(some) > 2**53) or len(_number_labels(some)) > most_levels:
            return Column(name)
    return Column(name, Kind.LEVEL, labels) if (labels := _number_labels(values)) else Column(name)


def observation_columns(sides: list[Cells], is_category: bool, most_levels: int) -> list[Column]:
    """`sides` hold the column at s and at s′. A time also gives its times of day and of week, where those vary."""
    cells = sides[0]
    if _holds_flags(cells):
        return [flag_column(cells.name)]
    if is_category:
        return [_labels(sides, max(most_levels, limits.LABELS))]
    if cells.holds_times():
        parts = [Column(cells.name, kind) for kind in PERIODS]
        return [Column(cells.name, Kind.TIME), *(each for each in parts if np.nanstd(each.encode(cells)) > 0)]
    if all(map(_holds_amounts, sides)):
        return [_amounts(sides, most_levels)]
    _refuse_twins(cells)
    return [_labels(sides, limits.LABELS)]


def flag_column(name: str) -> Column:
    return Column(name, Kind.FLAG, [0, 1])


def with_missing_actions(cells: Cells) -> Cells:
    """Among numbers, NA is an empty cell. But "none" may well be an action."""
    texts = ["" if text.lower() in numerals.NOT_AVAILABLE else text for text in cells.texts or ()]
    if texts == (cells.texts or []) or not all(numerals.unit_of(text) == "" for text in texts if text):
        return cells
    return Cells(cells.name, np.array(texts, object)[cells.values], cells.rows, decimal=cells.decimal)


def action_column(cells: Cells, is_category: bool) -> Column:
    if _holds_flags(cells):
        return Column(cells.name, Kind.FLAG, np.unique(cells.all_flags()).tolist())
    if not is_category:
        _refuse_twins(cells)
    return _labels([cells], limits.ACTION_LABELS)


def with_typical(column: Column, codes: np.ndarray) -> Column:
    """The most usual code, and others evenly spread by rank."""
    if len(codes) > _TYPICAL_FROM:
        codes = np.random.default_rng(0).choice(codes, _TYPICAL_FROM)
    known = np.sort(codes[~np.isnan(codes)]) if not np.isnan(codes).all() else np.zeros(1)
    usual = np.bincount(known.astype(int)).argmax() if column.unordered else known[len(known) // 2]
    spread = known[((np.arange(_TYPICAL) + 0.5) * len(known) / _TYPICAL).astype(int)]
    return dataclasses.replace(column, typical=[float(usual), *spread.tolist()])
