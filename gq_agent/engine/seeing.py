"""From an observation's row to its features and values."""

from __future__ import annotations

import math
from typing import NamedTuple

from gq_agent.compiler.intrinsics import Scratch, rarely
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.choosing import state_of
from gq_agent.engine.update import theta_of
from gq_agent.engine.vectors import value_writer
from gq_agent.engine.workspace import ALLOWED, BAD_OBSERVATION, NO_ACTION, Spec, Workspace
from gq_agent.features.encoder import feature_code


class SeeingCode(NamedTuple):
    """See `StepCode`."""

    see: Compiled
    receive: Compiled
    prepare: Compiled


def _norm_watcher(spec: Spec) -> Compiled:
    entry = feature_code(spec.layout).entry
    count = feature_code(spec.layout).n_active
    n_rates, divides = len(spec.rule.rates), spec.divides_by_norm

    @inline
    def watch_norm(work: Workspace, visit: Record) -> None:
        """Keep the largest ‖φ‖² so far, and the step sizes that are divided by it."""
        knobs = work.status[0].knobs
        squared = 0.0
        for k in range(count(visit)):
            squared += entry(work.tables, visit, 0, k)[1] ** 2
        if squared > knobs.norm_squared:
            for which in range(n_rates):
                if divides and knobs.follows_alpha[which]:
                    knobs.factors[which] *= (knobs.norm_squared or 1.0) / squared
            knobs.norm_squared = squared

    return watch_norm


@once
def seeing_code(spec: Spec) -> SeeingCode:
    n_actions = spec.layout.n_actions
    n_heads = len(spec.heads)
    n_values = spec.row.n_values
    row_width = spec.row.width
    masked, supplied, by_state = spec.masked, spec.masks_supplied, spec.masks_by_state
    all_values = spec.needs_all_values
    watches_norm = (spec.divides_by_norm or spec.tracks_usage or spec.guarded) and not spec.layout.norm_known
    encode, dot = feature_code(spec.layout).encode, feature_code(spec.layout).dot
    watch_norm = _norm_watcher(spec)
    write_values = value_writer(spec)
    theta = theta_of(spec)

    @inline
    def settle_mask(work: Workspace, visit: Record, terminal: bool) -> bool:
        any_allowed = False
        for action in range(n_actions):
            allowed = not supplied or visit.row[n_values + action] != 0
            if by_state:
                allowed &= work.fixed[state_of(work, visit), ALLOWED, action] != 0
            visit.row[n_values + action] = allowed or terminal  # a terminal state's values count for nothing
            any_allowed |= allowed or terminal
        return any_allowed

    @inline
    def see(work: Workspace, number: int, terminal: bool) -> int:
        visit, fault = work.visits[number], 0
        if rarely(terminal):  # nothing follows, so the observation may be missing
            for column in range(n_values):
                visit.row[column] = 0.0 if math.isnan(visit.row[column]) else visit.row[column]
        if not encode(work.tables, visit):
            fault = BAD_OBSERVATION
        elif masked and not settle_mask(work, visit, terminal):
            fault = NO_ACTION
        elif watches_norm:
            watch_norm(work, visit)
        if fault:
            work.status[0].fault_visit = number
        return fault

    @inline
    def receive(work: Workspace, number: int, source: int, terminal: bool) -> int:
        for column in range(row_width):
            work.visits[number].row[column] = work.inbox[source, column]
        return see(work, number, terminal)

    @inline
    def prepare(work: Workspace, visit: Record, q: Scratch) -> None:
        if all_values:
            write_values(theta(work, q), visit, q)
        else:
            for head in range(n_heads):
                q[visit.action[head]] = dot(work.tables, visit, visit.action[head], work.vectors[0])

    return SeeingCode(see, receive, prepare)
