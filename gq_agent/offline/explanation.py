"""Why a policy that was fitted to a table takes an action."""

import itertools
from typing import NamedTuple

import numpy as np

from gq_agent.features.functions import FunctionReader
from gq_agent.spaces.schema import Label
from gq_agent.support.aliases import Observation
from gq_agent.training.state import AgentState


class Explanation(NamedTuple):
    """Amounts are in units of value."""

    action: Label
    runner_up: Label | None  # the next best; None if no other action is allowed and known
    lead: float  # of the action over the runner-up, after caution
    columns: dict[str, float]  # how much smaller that lead would be with typical values in each; largest first

    def __str__(self) -> str:
        if self.runner_up is None:
            return f"{self.action!r} is the only action that is allowed here and that the log has tried"
        lines = [f"  {name}: {amount:+.3g}" for name, amount in self.columns.items()]
        return "\n".join([f"{self.action!r} leads {self.runner_up!r} by {self.lead:.3g}", *lines])


def explain(state: AgentState, row: Observation) -> Explanation:
    if not (schema := state.schema) or isinstance(state.values.reader, FunctionReader):
        raise ValueError("explain needs an agent that was fitted to a table, with built-in features")
    observation = schema.encode(row)
    rows = state.values.reader.rows(observation)[0]
    if len(rows) != 1:
        raise ValueError(f"explain takes one row, not {len(rows):,}")
    penalties = state.penalties(observation, rows)
    scores = (state.values.action_values(state.readable(rows)) - (0.0 if penalties is None else penalties))[0]
    labels, (best, *others) = schema.action.labels or [], np.argsort(-scores, kind="stable")
    if not others or scores[others[0]] == -np.inf:
        return Explanation(labels[best], None, np.inf, {})

    def lead(some_rows: np.ndarray) -> float:
        """In the values alone: caution says how well an action is known, and not how good it is."""
        values = state.values.action_values(state.readable(some_rows))
        return float(np.mean(values[:, best] - values[:, others[0]]))

    amounts = {}
    for name, places in itertools.groupby(range(len(schema.columns)), lambda at: schema.columns[at].name):
        typical = {at: schema.columns[at].typical for at in places}
        changed = rows.repeat(max(map(len, typical.values())), axis=0)
        changed[:, list(typical)] = np.transpose(list(typical.values()))
        amounts[name] = lead(rows) - lead(changed)
    ranked = dict(sorted(amounts.items(), key=lambda each: -each[1]))
    return Explanation(labels[best], labels[others[0]], float(scores[best] - scores[others[0]]), ranked)
