"""One table's transitions in another's terms. Two files of one log need not hold the same categories."""

import dataclasses
import warnings

import numpy as np
from gymnasium import spaces

from gq_agent.data.transitions import Transitions
from gq_agent.spaces.cells import find_column
from gq_agent.spaces.schema import Codes, Kind, Schema
from gq_agent.support import checks


def _as_plain_numbers(data: Transitions, own: Schema, space: spaces.Space) -> Transitions:
    if any(column.kind is Kind.TEXT for column in (*own.columns, own.action)):
        raise ValueError(
            f"This agent reads {checks.brief(space)}, and knows no labels. Use a new agent for this table."
        )

    def decoded(codes: Codes) -> np.ndarray:
        assert data.row_numbers is not None
        cells = [column.cells(each, data.row_numbers) for column, each in zip(own.columns, codes, strict=False)]
        values = np.column_stack([each.all_numbers() for each in cells] or codes)
        return values[:, 0] if space.shape == () and len(codes) == 1 else values

    before, after = (decoded(side) for side in (data.observations, data.next_observations))
    if isinstance(space, spaces.Tuple):
        before, after = tuple(before.T), tuple(after.T)  # type: ignore[assignment]
    return Transitions(
        before,
        own.action.decode(data.actions),
        data.rewards,
        after,
        data.terminated,
        data.truncated,
        action_probabilities=data.action_probabilities,
        durations=data.durations,
        notes=data.notes,
    )


def recoded(data: Transitions, schema: Schema | None, space: spaces.Space) -> Transitions:
    """`data`, for an agent that observes `space`, and that keeps `schema` if it was fitted to a table."""
    own, rows = data.schema, data.row_numbers
    if own is None or rows is None:
        if schema:
            raise ValueError("This model was fitted to a table, so its data must come from Transitions.from_table")
        return data
    if schema is None:
        if own.gates:
            raise ValueError("This agent was not fitted to a table, so it cannot honour allowed=. Use a new agent.")
        return _as_plain_numbers(data, own, space)
    if own.options["allowed"] not in ({}, schema.options["allowed"]):
        raise ValueError("This table's allowed= differs from the model's, whose rules cannot change. Fit a new agent.")
    if (own.columns, own.action) == (schema.columns, schema.action):
        return data
    names = list(dict.fromkeys(column.name for column in own.columns))
    firsts = {column.name: at for at, column in reversed(list(enumerate(own.columns)))}  # a time's parts come after it
    before, after, notes = [], [], []
    for column in schema.columns:
        at = firsts[names[find_column(column.name, names)]]
        cells, next_cells = (
            own.columns[at].cells(side[at], rows) for side in (data.observations, data.next_observations)
        )
        before.append(column.encode(cells))
        after.append(column.encode(next_cells))
        if note := column.unknown(cells, before[-1]):
            warnings.warn(note, stacklevel=3)
            notes.append(note)
    one_state = (np.zeros(len(data)),)
    return dataclasses.replace(
        data,
        observations=tuple(before) or one_state,
        actions=schema.encode_actions(own.action.cells(data.actions, rows)),
        next_observations=tuple(after) or one_state,
        schema=schema,
        observation_space=schema.space,
        action_space=schema.action.space,
        notes=(*data.notes, *notes),
    )
