"""From an observation's row to its features."""

import math

from gq_agent.compiler.intrinsics import rarely
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.policies import state_of
from gq_agent.engine.question import ALLOWED, Context
from gq_agent.features.encoder import Layout, feature_code
from gq_agent.loops.workspace import BAD_OBSERVATION, NO_ACTION, Workspace


@once
def seeing_code(layout: Layout, masks_supplied: bool, masks_by_state: bool) -> Compiled:
    """(work, visit number, terminal): encodes the row that the visit holds. Returns a fault, or 0."""
    n_actions, n_values = layout.n_actions, layout.width
    masked = masks_supplied or masks_by_state
    watches_norm = not layout.norm_known
    encode, entry, count, *_ = feature_code(layout)

    @inline
    def settle_mask(context: Context, visit: Record, terminal: bool) -> bool:
        any_allowed = False
        for action in range(n_actions):
            allowed = not masks_supplied or visit.row[n_values + action] != 0
            if masks_by_state:
                allowed &= context.fixed[state_of(context, visit), ALLOWED, action] != 0
            visit.row[n_values + action] = allowed or terminal  # a terminal state's values count for nothing
            any_allowed |= allowed or terminal
        return any_allowed

    @inline
    def watch_norm(context: Context, visit: Record) -> None:
        squared = 0.0
        for k in range(count(visit)):
            squared += entry(context.tables, visit, 0, k)[1] ** 2
        if squared > context.clock.norm_squared:
            context.clock.norm_squared = squared
            context.clock.per_norm = 1.0 / squared

    @inline
    def see(work: Workspace, number: int, terminal: bool) -> int:
        context, fault = work.context, 0
        visit = context.visits[number]
        if rarely(terminal):  # nothing follows, so the observation may be missing
            for column in range(n_values):
                visit.row[column] = 0.0 if math.isnan(visit.row[column]) else visit.row[column]
        if not encode(context.tables, visit):
            fault = BAD_OBSERVATION
        elif masked and not settle_mask(context, visit, terminal):
            fault = NO_ACTION
        elif watches_norm:
            watch_norm(context, visit)
        if fault:
            work.status.fault.visit = number
        return fault

    return see
