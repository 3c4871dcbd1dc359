"""One table's transitions in another's terms. Two files of one log need not hold the same categories."""

import dataclasses

import numpy as np
from gymnasium import spaces

from gq_agent.data.transitions import Transitions
from gq_agent.spaces.schema import Codes, Schema, find_column
from gq_agent.support import checks


def _as_plain_numbers(data: Transitions, own: Schema, space: spaces.Space) -> Transitions:
    if any(column.is_text for column in (*own.columns, own.action)):
        raise ValueError(
            f"This agent reads {checks.brief(space)}, and knows no labels. Use a new agent for this table."
        )

    def decoded(codes: Codes) -> np.ndarray:
        values = np.column_stack([column.decode(each) for column, each in zip(own.columns, codes, strict=True)])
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
    )


def recoded(data: Transitions, schema: Schema | None, space: spaces.Space) -> Transitions:
    """`data`, for an agent that observes `space`, and that keeps `schema` if it was fitted to a table."""
    own, rows = data.schema, data.row_numbers
    if own is None or rows is None:
        if schema:
            raise ValueError("This model was fitted to a table, so its data must come from Transitions.from_table")
        return data
    if schema is None:
        return _as_plain_numbers(data, own, space)
    if (own.columns, own.action) == (schema.columns, schema.action):
        return data
    places = [find_column(column.name, [each.name for each in own.columns]) for column in schema.columns]
    before, after = (
        tuple(
            column.encode(own.columns[at].cells(side[at], rows))
            for column, at in zip(schema.columns, places, strict=True)
        )
        for side in (data.observations, data.next_observations)
    )
    taken = own.action.cells(data.actions, rows)
    actions = schema.action.encode(taken)
    if not schema.action.is_text:  # no action stands in for another
        taken.refuse(schema.action.decode(actions) != taken.numbers(), "an action that the model has never seen")
    return dataclasses.replace(
        data,
        observations=before,
        actions=actions,
        next_observations=after,
        schema=schema,
        observation_space=schema.space,
        action_space=schema.action.space,
    )
