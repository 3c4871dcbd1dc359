"""Putting a table's rows in order, and finding which of them are decisions and what follows each."""

from typing import NamedTuple

import numpy as np

from gq_agent.data.table_options import TableOptions
from gq_agent.spaces.cells import Cells
from gq_agent.spaces.numerals import is_missing, unit_of

_EVEN = 1.25  # the longest gap over the shortest. Months, and days on which the clocks change, are even enough.


class Decisions(NamedTuple):
    """Each array has an entry for each transition. Rows are places in the table."""

    rows: np.ndarray
    next_rows: np.ndarray  # that hold the next observation; for a terminal step, its own
    terminated: np.ndarray
    truncated: np.ndarray
    durations: np.ndarray | None
    notes: list[str]  # on rows that are no transitions
    warnings: list[str]  # on what the user may not have meant


def _step_numbers(cells: Cells) -> np.ndarray:
    """Times are in days."""
    if cells.values.dtype.kind in "iu" and cells.texts is None:
        return cells.values  # as they are, since a float may merge two
    is_numeric = all(is_missing(text) or unit_of(text) == "" for text in cells.counts())
    return cells.numbers() if is_numeric and not cells.holds_times() else cells.days()


def _until_the_end(holds: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Whether something holds of a row, and of all that come after it in its episode."""
    failures = np.cumsum(~holds)
    return holds & (failures == failures[last][np.cumsum(last) - last])


def _before(values: np.ndarray, last: np.ndarray) -> np.ndarray:
    """The flag of the row before, or False at an episode's start."""
    return np.append(False, (values & ~last)[:-1])


def _after(values: np.ndarray, last: np.ndarray) -> np.ndarray:
    return np.append(values[1:], False) & ~last


class _Rows:
    """The rows in order, by episode and then by step."""

    def __init__(self, cells: dict[str, Cells], options: TableOptions) -> None:
        self._cells, size = cells, len(cells[options.action].values)
        episodes = np.arange(size) if options.one_step else np.zeros(size, np.int8)
        if options.episode:
            cells[options.episode].refuse(cells[options.episode].empty, "so its episode is not known")
            episodes = cells[options.episode].values
        steps = _step_numbers(cells[options.step]) if options.step and not options.one_step else np.arange(size)
        self.order = np.lexsort((steps, episodes))
        self.steps, episodes = steps[self.order], episodes[self.order]
        self.last = np.append(episodes[1:] != episodes[:-1], True)

    def cells(self, name: str) -> Cells:
        return self._cells[name].part(self.order)

    def flags(self, name: str | None, may_be_empty: np.ndarray) -> np.ndarray:
        if name is None:
            return np.zeros(len(self.order), bool)
        values = self.cells(name).flags()
        self.cells(name).refuse(np.isnan(values) & ~may_be_empty, "where true or false is needed")
        return values == 1


def _padding(rows: _Rows, flagged: np.ndarray, idle: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """Rows that fill an episode up after its end: the flag stays true, and they pay nothing new."""
    trailing = _until_the_end(flagged | idle, rows.last)
    padding = trailing & _before(trailing, rows.last) & ~idle
    pays_anew = (np.nan_to_num(rewards) != 0) & (rewards != np.roll(rewards, 1))
    return padding & (not (trailing.all() or pays_anew[padding].any()))  # else they are episodes of one step


def _ends_to_drop(goes_on: np.ndarray, survives: np.ndarray, is_cut: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A row after which the log stops is no transition. Were all ends at that step kept, it would look too deadly.

    So at each step, the same share of the ends is dropped as of the rows that go on.
    """
    places = np.arange(len(goes_on))
    steps = places - np.maximum.accumulate(places * ~np.append(False, goes_on[:-1]))
    shares = np.bincount(steps, is_cut) / np.maximum(np.bincount(steps, survives), 1)
    return ends & (np.random.default_rng(0).random(len(steps)) < shares[steps])


def _durations(
    rows: _Rows, options: TableOptions, kept: np.ndarray, gaps: np.ndarray, ends: np.ndarray
) -> np.ndarray | None:
    """`gaps` has the step to the next row, or NaN. That of a terminal step does not matter."""
    if not isinstance(options.duration, str):
        return None if options.duration in (None, 1) else np.full(len(kept), float(options.duration))
    cells = rows.cells(options.duration).part(kept)
    durations = gaps if options.duration == options.step else cells.numbers()
    cells.refuse(~(durations >= 0) & ~ends, "so the time until the next decision is not known")
    return np.where(ends, 0.0, durations)


def _uneven(rows: _Rows, options: TableOptions, kept: np.ndarray, gaps: np.ndarray) -> list[str]:
    known = gaps[~np.isnan(gaps)]
    if not options.step or options.duration is not None or not len(known) or known.max() <= _EVEN * known.min():
        return []
    before_longest = rows.cells(options.step).part(kept).first_of(gaps == known.max())
    return [
        f"{before_longest}, and the next row comes {known.max():.4g} later, where others come after {known.min():.4g}. "
        "Such uneven gaps all count as one step, so a slow action looks as good as a quick one. To discount by the "
        f"time between rows, pass duration={options.step!r} (--duration); to count each row as one step, duration=1."
    ]


def find_decisions(cells: dict[str, Cells], options: TableOptions) -> Decisions:
    rows = _Rows(cells, options)
    last, actions, rewards = rows.last, rows.cells(options.action), rows.cells(options.reward).numbers()
    # After its last decision, an episode may have a row that holds only the final observation.
    idle = _until_the_end(actions.empty & (np.nan_to_num(rewards) == 0), last) & ~np.append(True, last[:-1])
    actions.refuse(actions.empty & ~idle, "where an action is needed")
    terminated, truncated = (rows.flags(name, idle) for name in (options.terminated, options.truncated))
    padding = _padding(rows, terminated | truncated, idle, rewards) & bool(options.episode)
    deciding = ~idle & ~padding
    is_final = idle & _before(deciding, last)
    padding |= idle & ~is_final

    goes_on = _after(deciding, last) & ~terminated & ~truncated
    truncated |= _after(is_final & truncated, last)
    terminated |= _after(is_final & terminated, last)
    if options.ends == "terminated" and not options.terminated:
        terminated = ~goes_on & ~truncated
    has_next = (goes_on | _after(is_final, last)) & ~terminated
    if options.step and not options.one_step:
        steps = rows.cells(options.step)
        steps.refuse(deciding & (rows.steps != rows.steps), "so its place in the episode is not known")
        again = deciding & _before(deciding, last) & (rows.steps == np.roll(rows.steps, 1))
        steps.refuse(again, "as another row of its episode does. Is episode= right?")

    is_kept = deciding & (terminated | has_next | bool(options.next_observation))
    is_kept &= ~_ends_to_drop(goes_on, deciding & ~terminated, deciding & ~is_kept, terminated)
    if not len(kept := np.flatnonzero(is_kept)):
        raise ValueError("No row is followed by another of its episode. Are episode= and ends= right?")
    gaps = np.where(has_next, np.roll(rows.steps, -1) - rows.steps, np.nan)[kept]
    notes, warnings = [], _uneven(rows, options, kept, gaps)
    if n_cut := np.count_nonzero(deciding & ~is_kept):
        notes.append(f"{n_cut:,} rows lie where the log cuts episodes short, and serve only as next observations.")
    if padding.any():
        first = rows.cells(options.action).rows[padding].min()
        warnings.append(
            f"{padding.sum():,} rows, from row {first:,} on, pad episodes that have ended, and were dropped."
        )
    return Decisions(
        rows.order[kept],
        rows.order[kept if options.next_observation else kept + has_next[kept]],
        terminated[kept],
        (~terminated & ~(goes_on & _after(is_kept, last)))[kept],
        _durations(rows, options, kept, gaps, terminated[kept]),
        notes,
        warnings,
    )
