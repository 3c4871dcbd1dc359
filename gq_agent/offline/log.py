"""Logged data, as an agent reads it and as the fit does."""

import dataclasses
import functools
import math

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.features.basis import Basis
from gq_agent.features.bins import Bins
from gq_agent.features.forest import ForestEncoder
from gq_agent.features.functions import FunctionReader
from gq_agent.features.grid import GridEncoder
from gq_agent.features.maps import ONE_HOT_STATES
from gq_agent.features.sharing import unshared
from gq_agent.features.subsets import SubsetEncoder
from gq_agent.fitting.tally import Observations, Tally
from gq_agent.spaces.observations import Reader
from gq_agent.training.state import AgentState
from gq_agent.values.caution import reader_for_logs

_MOST_LEVELS = 256  # whole numbers with more are cut like any others, unless they are labels or a table's states


def _is_small(reader: Reader) -> bool:
    """Whether it has finitely many states, and few enough to list."""
    if isinstance(reader, FunctionReader) or not reader.columns.discrete.all():
        return False
    return bool(reader.n_states) or math.prod(int(high) + 1 for high in reader.columns.high) <= ONE_HOT_STATES


def is_table(basis: Basis) -> bool:
    encoder = basis.encoder
    return isinstance(encoder, GridEncoder) and encoder.aggregating and _is_small(basis.reader)


def observations_in(data: Transitions, reader: Reader, rows: np.ndarray, bins: Bins | None = None) -> Observations:
    """With bins that suit these rows, unless some are given."""
    levels, unordered = np.zeros(reader.width, np.int64), np.full(reader.width, bool(reader.n_states))
    if data.schema and data.schema.columns and not isinstance(reader, FunctionReader):
        unordered = np.array([column.unordered for column in data.schema.columns])
    if not isinstance(reader, FunctionReader):
        columns = reader.columns
        has_levels = columns.discrete & ((columns.high < _MOST_LEVELS) | unordered | _is_small(reader))
        levels[has_levels] = columns.high[has_levels] + 1
    return Observations(reader, bins or Bins.of(rows, levels, gaps=data.schema is not None), unordered)


def _filled(data: Transitions) -> Transitions:
    if not data.schema:
        return data
    before, after = map(data.schema.filled_codes, (data.observations, data.next_observations))
    return dataclasses.replace(data, observations=before, next_observations=after)


class Log:
    """`experience` has the agent's own rows, and `plain` those that trees read: see `reader_for_logs`."""

    def __init__(self, state: AgentState, data: Transitions) -> None:
        if isinstance(state.values.reader, FunctionReader):
            data = _filled(data)
        self.state, self.data = state, data
        self.experience = self.plain = Experience.read(data, state.values.reader, state.actions)
        self.reader = reader_for_logs(state.values.reader)
        if self.reader is not state.values.reader:
            rows, next_rows = (
                self.reader.batch(side, len(data)) for side in (data.observations, data.next_observations)
            )
            self.plain = dataclasses.replace(self.experience, rows=rows, next_rows=next_rows)

    def without_gaps(self) -> Log:
        """For features that take none."""
        return Log(self.state, _filled(self.data)) if self.data.schema else self

    @property
    def may_choose_features(self) -> bool:
        """Whether the fit is free to grow trees and tilings of its own, in place of the agent's or beside them."""
        learning = self.state.learning
        encoder = unshared(learning.basis).encoder
        is_tiled = isinstance(encoder, GridEncoder | SubsetEncoder) and not encoder.arguments.get("given")
        return isinstance(encoder, ForestEncoder) or (
            is_tiled and learning.untrained and learning.settings.choose_features
        )

    @functools.cached_property
    def seen(self) -> Observations:
        encoder = self.state.learning.basis.encoder
        bins = encoder.bins if isinstance(encoder, ForestEncoder) else None
        return observations_in(self.data, self.reader, self.plain.rows, bins)

    def tally(self, extra: np.ndarray | None = None) -> Tally:
        return Tally(self.plain, self.seen, self.state.actions.heads, extra)

    @property
    def limits_actions(self) -> bool:
        """Whether the environment or the table says which actions each state has."""
        state = self.state
        return state.settings.allowed is not None or bool(state.schema and state.schema.gates)

    def allowed(self, tally: Tally) -> np.ndarray | None:
        return self.state.permitted(self.experience.visits()[tally.firsts]) if self.limits_actions else None
