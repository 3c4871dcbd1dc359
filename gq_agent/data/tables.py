"""From the rows of a table to transitions: putting them in order, finding the episodes, and coding the columns."""

import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.data.table_files import Frame, read_columns
from gq_agent.spaces.schema import Cells, Codes, Column, Schema
from gq_agent.support import checks, limits
from gq_agent.support.aliases import PathLike

_ENDS = ("terminated", "truncated")
_FEW_VALUES = 12  # whole numbers with no more values than this are categories


@dataclass(frozen=True)
class TableOptions:
    """See `Transitions.from_table`."""

    observation: list[str]
    action: str
    reward: str
    next_observation: list[str]
    episode: str | None
    step: str | None
    terminated: str | None
    truncated: str | None
    action_probability: str | None
    ends: str | None
    categories: list[str]
    decimal: str
    encoding: str

    def __post_init__(self) -> None:
        checks.count("The number of observation columns", len(self.observation), high=limits.TILED_VALUES)
        if self.ends not in (None, *_ENDS):
            raise ValueError(f"Unknown ends {self.ends!r}. {checks.suggestion(self.ends, _ENDS)}")
        if self.next_observation and len(self.next_observation) != len(self.observation):
            raise ValueError("next_observation needs one column for each of observation's, in the same order")
        if strangers := [name for name in self.categories if name not in (*self.observation, self.action)]:
            raise ValueError(f"categories names {strangers[0]!r}, which is not among observation's columns")
        if not (self.terminated or self.ends):
            raise ValueError(
                'Say what an episode\'s last row is: name a terminated column, or pass ends="terminated" if nothing '
                'more was to be earned after it, or ends="truncated" if only the log stops there (--ends).'
            )
        if self.ends == "terminated" and not (self.episode or self.terminated):
            raise ValueError('ends="terminated" needs an episode column, to say which rows are last')

    def names(self) -> list[str]:
        roles = self.action, self.reward, self.episode, self.step, self.terminated, self.truncated
        return [
            *self.observation,
            *self.next_observation,
            *(name for name in (*roles, self.action_probability) if name),
        ]


class Table(NamedTuple):
    """The columns of `Transitions`, then what only a table has."""

    observations: Codes
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Codes
    terminated: np.ndarray
    truncated: np.ndarray
    action_probabilities: np.ndarray | None
    schema: Schema
    row_numbers: np.ndarray


def _in_order(cells: dict[str, Cells], options: TableOptions) -> tuple[np.ndarray, np.ndarray]:
    """The order of the rows, by episode and then by step; and in that order, which rows are last in their episode."""
    size = len(cells[options.action].values)
    episodes, steps = np.zeros(size, np.int8), np.arange(size)
    if options.episode:
        cells[options.episode].refuse(cells[options.episode].empty, "so its episode is not known")
        episodes = cells[options.episode].values
    if options.step:
        column = cells[options.step]
        column.refuse(column.empty, "so its place in the episode is not known")
        steps = column.values if column.texts is None else column.numbers()
    order = np.lexsort((steps, episodes))
    episodes, steps = episodes[order], steps[order]
    last = np.append(episodes[1:] != episodes[:-1], True)
    if options.step:
        again = np.append(False, (steps[1:] == steps[:-1]) & ~last[:-1])
        cells[options.step].part(order).refuse(again, "as another row of its episode does. Is episode= right?")
    return order, last


def _refuse_twins(column: Column, cells: Cells) -> None:
    """Labels that differ only as typing does are probably one, but that is for the user to say."""
    if not column.is_text:
        return
    labels = [str(label) for label in column.labels or ()]
    firsts: dict[str, str] = {}
    for label in labels:
        first = firsts.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            codes = column.encode(cells)
            rarer = min(codes == labels.index(first), codes == labels.index(label), key=np.sum)
            advice = "Spell them alike, or name the column in categories= to keep both"
            cells.refuse(rarer, f"and {first!r} and {label!r} are almost the same. {advice}")


def _column(name: str, sides: Sequence[Cells], category: bool, most: int) -> Column:
    """Text is categories. So are whole numbers with at most `most` values, and anything that is said to be."""
    if sides[0].is_text() or (category and sides[0].texts is not None):
        sides = [
            each if each.texts is not None else Cells(name, each.values.astype(object), each.rows) for each in sides
        ]
        labels = sorted({text for each in sides for text in each.used_texts()})
    else:
        values = np.concatenate([each.numbers() for each in sides])
        whole = not np.any(values % 1)
        if not category and (not whole or len(np.unique(values[: 100 * most])) > most or len(np.unique(values)) > most):
            return Column(name)
        labels = np.unique(values).astype(np.int64 if whole else float).tolist()
    checks.within_limit(f"categories in column {name!r}", len(labels), max(most, limits.LABELS), "Is it an identifier?")
    return Column(name, list(labels))


def _action_column(cells: Cells) -> Column:
    cells.refuse(cells.empty, "where an action is needed")
    used = {text.lower() for text in cells.used_texts()}
    if cells.values.dtype.kind == "b" or (used and used <= {"true", "false"}):
        return Column(cells.name, np.unique(cells.flags()).tolist())
    if cells.texts is not None and not any(text.isalpha() for text in used) and not cells.is_text():
        cells.numbers()  # refuses numbers that were not read as such
    return _column(cells.name, [cells], True, limits.LABELS)


def read_table(source: PathLike | Frame, options: TableOptions) -> Table:
    cells = read_columns(source, options.names(), options.decimal, options.encoding)
    order, last = _in_order(cells, options)
    terminated, truncated = (
        cells[name].flags()[order] if name else np.zeros(len(order), bool)
        for name in (options.terminated, options.truncated)
    )
    if options.ends == "terminated" and not options.terminated:
        terminated = last & ~truncated
    truncated = (truncated | last) & ~terminated

    # A cut episode's last row has no next observation, so it is only the one of the row before.
    kept = np.arange(len(order)) if options.next_observation else np.flatnonzero(~truncated)
    if not len(kept):
        raise ValueError("No row is followed by another of its episode. Are episode= and ends= right?")
    if not options.next_observation:
        truncated = np.append(truncated[1:], False) & ~terminated
    rows, terminated, truncated = order[kept], terminated[kept], truncated[kept]
    next_rows = (rows if options.next_observation else order[np.minimum(kept + 1, len(order) - 1)])[~terminated]

    columns, observations, next_observations = [], [], []
    most = limits.STATES if len(options.observation) == 1 else _FEW_VALUES  # a lone whole number is a state's
    most = min(most, max(len(rows) // 10, _FEW_VALUES))
    for name, next_name in zip(options.observation, options.next_observation or options.observation, strict=True):
        before, after = cells[name].part(rows), cells[next_name].part(next_rows)
        column = _column(name, [before, after], name in options.categories, most)
        codes = column.encode(before)
        next_codes = codes.copy()  # a terminal row keeps its own, which count for nothing
        next_codes[~terminated] = column.encode(after)
        columns.append(column)
        observations.append(codes)
        next_observations.append(next_codes)

    taken, chances = cells[options.action].part(rows), None
    if options.action_probability:
        logged = cells[options.action_probability].part(rows)
        chances = logged.numbers()
        logged.refuse((chances <= 0) | (chances > 1), "where a probability above 0 is needed")
    schema = Schema(columns, _action_column(taken), asdict(options))
    for column in (*columns, schema.action):
        if column.name not in options.categories:
            _refuse_twins(column, cells[column.name].part(rows))
    return Table(
        tuple(observations),
        schema.action.encode(taken),
        cells[options.reward].part(rows).numbers(),
        tuple(next_observations),
        terminated,
        truncated,
        chances,
        schema,
        taken.rows,
    )
