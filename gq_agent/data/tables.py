"""From the rows of a table to transitions."""

import warnings
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from gq_agent.data.columns import (
    FEW_VALUES,
    action_column,
    flag_column,
    observation_columns,
    with_missing_actions,
    with_typical,
)
from gq_agent.data.episodes import Decisions, find_decisions
from gq_agent.data.table_files import Frame, read_columns
from gq_agent.data.table_options import TableOptions
from gq_agent.spaces.cells import Cells, as_text
from gq_agent.spaces.schema import Codes, Column, Schema
from gq_agent.support import limits
from gq_agent.support.aliases import PathLike


class Table(NamedTuple):
    """The columns of `Transitions`, then what only a table has."""

    observations: Codes
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Codes
    terminated: np.ndarray
    truncated: np.ndarray
    action_probabilities: np.ndarray | None
    durations: np.ndarray | None
    schema: Schema
    row_numbers: np.ndarray
    notes: tuple[str, ...]


def _observations(
    cells: dict[str, Cells], options: TableOptions, found: Decisions
) -> tuple[list[Column], Codes, Codes]:
    most = limits.STATES if len(options.observation) == 1 else FEW_VALUES  # a lone whole number is a state's
    most, going_on = min(most, max(len(found.rows) // 10, FEW_VALUES)), ~found.terminated
    columns, observations, next_observations = [], [], []
    for name, next_name in options.observed().items():
        sides = [cells[name].part(found.rows), cells[next_name].part(found.next_rows[going_on])]
        is_gate = name in options.allowed.values()
        for column in [flag_column(name)] if is_gate else observation_columns(sides, name in options.categories, most):
            codes = column.encode(sides[0])
            next_codes = codes.copy()  # a terminal row keeps its own, which count for nothing
            next_codes[going_on] = column.encode(sides[1])
            columns.append(with_typical(column, codes))
            observations.append(codes)
            next_observations.append(next_codes)
    one_state = (np.zeros(len(found.rows)),)
    return columns, tuple(observations) or one_state, tuple(next_observations) or one_state


def _against_the_rules(cells: dict[str, Cells], options: TableOptions, rows: np.ndarray) -> list[str]:
    """Rows that took an action which was not allowed."""
    taken, notes = cells[options.action].part(rows).as_texts() if options.allowed else None, []
    for label, name in options.allowed.items():
        flags = cells[name].part(rows)
        if taken and (broken := (np.array(taken.texts) == as_text(label))[taken.values] & (flags.flags() != 1)).any():
            notes.append(
                f"{flags.first_of(broken)}, yet {label!r} was taken. All {broken.sum():,} such rows are learnt from."
            )
    return notes


def read_table(source: PathLike | Frame, options: TableOptions) -> Table:
    cells = read_columns(source, options.names(), options.labels(), options.decimal, options.encoding)
    cells[options.action] = with_missing_actions(cells[options.action])
    found = find_decisions(cells, options)
    columns, observations, next_observations = _observations(cells, options, found)
    taken, chances = cells[options.action].part(found.rows), None
    if options.action_probability:
        logged = cells[options.action_probability].part(found.rows)
        chances = logged.all_numbers()
        logged.refuse((chances <= 0) | (chances > 1), "where a probability above 0 is needed")
    schema = Schema(columns, action_column(taken, options.action in options.categories), asdict(options))
    rewards = cells[options.reward].part(found.rows).all_numbers()
    surprises = found.warnings + _against_the_rules(cells, options, found.rows)
    for message in surprises:
        warnings.warn(message, stacklevel=3)
    return Table(
        observations,
        schema.encode_actions(taken),
        rewards,
        next_observations,
        found.terminated,
        found.truncated,
        chances,
        found.durations,
        schema,
        taken.rows,
        (*found.notes, *surprises),
    )
