"""Choosing actions while learning."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.core.jit import Compiled, Record, Scratch, inline, once, rarely, scratch
from gq_agent.core.memory import EXPLORATION, NO_ACTION, SUPPLIED, TABLE, Memory, Spec
from gq_agent.core.random import uniform_at
from gq_agent.policies import policy_code


@inline
def rate(status: Record, which: int) -> float:
    """A schedule's value at the current step: `Segment.at`, in compiled code."""
    segments = status.segments
    elapsed = min(float(status.steps), segments[which, 3]) - segments[which, 2]
    return segments[which, 0] + segments[which, 1] * elapsed


@once
def sampler(n_actions: int, predictable: bool) -> Compiled:
    """Where one action is far likelier than the rest, a branch lets the processor run ahead on a guess."""

    @inline
    def sample(probabilities: Scratch, draw: float) -> int:
        """Invert the cumulative distribution. Rounding never picks an action of probability 0."""
        chosen = 0
        for action in range(n_actions - 1):
            draw -= probabilities[action]
            if predictable and rarely(draw < 0.0):
                return action
            chosen += draw >= 0.0
        if rarely(not probabilities[n_actions - 1] > 0.0) and chosen == n_actions - 1:
            chosen = NO_ACTION
            for action in range(n_actions):
                chosen = action if probabilities[action] > 0.0 else chosen
        return chosen

    return sample


class BehaviorCode(NamedTuple):
    probabilities: Compiled  # (memory, visit, q, out): writes b(·|s)
    choose: Compiled  # (memory, visit, q, lane): the action, or NO_ACTION. Uses up no random number.


@once
def behavior_code(spec: Spec) -> BehaviorCode:
    n_actions, masked = spec.layout.n_actions, spec.masked
    mask_start, behavior_start, supplied = spec.mask_start, spec.behavior_start, spec.behavior == SUPPLIED
    sample = sampler(n_actions, isinstance(spec.behavior, type))

    if isinstance(spec.behavior, type):
        policy = policy_code(spec.behavior, n_actions, masked).probabilities

        @inline
        def probabilities(memory: Memory, visit: Record, q: Scratch, out: Scratch) -> None:
            policy(q, rate(memory.status[0], EXPLORATION), out)

    else:
        assert spec.behavior in (TABLE, SUPPLIED)

        @inline
        def probabilities(memory: Memory, visit: Record, q: Scratch, out: Scratch) -> None:
            state = np.uint32(0)
            if len(memory.behavior) > 1 and 0 <= visit.row[0] < len(memory.behavior):  # the row is a state's number
                state = np.uint32(visit.row[0])
            for action in range(n_actions):
                out[action] = visit.row[behavior_start + action] if supplied else memory.behavior[state, action]
            if masked:
                total = 0.0
                for action in range(n_actions):
                    out[action] *= visit.row[mask_start + action] != 0
                    total += out[action]
                for action in range(n_actions):
                    out[action] = out[action] / total if total > 0 else 0.0

    @inline
    def choose(memory: Memory, visit: Record, q: Scratch, lane: int) -> int:
        behavior = scratch(n_actions)
        probabilities(memory, visit, q, behavior)
        return sample(behavior, uniform_at(memory.status[0].draws + lane))

    return BehaviorCode(probabilities, choose)
