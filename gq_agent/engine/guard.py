"""The guard: it knows what values the rewards allow, and brings in Greedy-GQ's correction when they are passed.

The correction keeps learning bounded, but slows it. So a guarded agent starts without it, as Q-learning. When a
value leaves the allowed range, θ is scaled back, ω is cleared, and the agent climbs one of `STAGES`. The last is
Algorithm 1; from there, each alarm halves the step sizes, if they are the defaults. In a table, where only noise
can inflate values, that is the only answer. An agent with no guard, or with nothing left to try, notes the alarm,
and counts as diverged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.choosing import scheduled
from gq_agent.engine.workspace import Workspace


class Stage(NamedTuple):
    beta_share: float  # β / α
    regularization: float  # κ
    rule: str


STAGES = (
    Stage(0.0, 0.0, "Q-learning, with no correction"),
    Stage(0.1, 0.1, "QRC, with β = α / 10 and κ = 0.1"),
    Stage(0.3, 0.003, "QRC, with β = 0.3 α and κ = 0.003"),
    Stage(1.0, 0.0, "Greedy-GQ, with β = α"),
)
_SETTINGS = np.array([stage[:2] for stage in STAGES])
_ALPHA, _BETA = 0, 1

# Features overshoot, and large steps overshoot more. So a value may pass the range by the largest reward, plus
# a share of the largest value allowed: SLACK, and STEP_SLACK more for each unit of α‖φ‖².
SLACK, STEP_SLACK = 0.4, 6.0
_SHORTEST_HORIZON = 1_000  # where γ is about 1, returns may add up this many rewards, or two mean episodes' worth
_END_NOISE = 16  # the largest mean δ² that ends may cause at the full step size, in squared rewards
_GRACE = 100  # updates after a climb, in which further alarms only scale θ back
_SCALE_BACK = 0.35  # of the range's edge, for the value that raised the alarm
_DOUBT = 2  # a value must be this far out to count as divergence: an alarm costs little, but a verdict must be sure


def describe_stage(stage: int, halvings: int) -> str:
    return STAGES[stage].rule + (f"; step sizes divided by {2**halvings:,}" if halvings else "")


@inline
def _find_range(status: Record) -> float:
    """Set the range for a step size of 0, and return the further slack that the present one earns."""
    guard, knobs, rewards = status.guard, status.knobs, status.guard.rewards
    # Halved steps diverge slowly. So while there is still a stage to climb, they get no benefit of the doubt.
    shortest = 1 if guard.halvings > 0 and guard.stage < knobs.last_stage else _SHORTEST_HORIZON
    horizon = max(shortest, 2.0 * status.clock.updates / max(guard.terminations, 1))
    horizon = min(horizon, 1.0 / (1.0 - knobs.gamma))
    low = min(rewards[0, 0] * horizon + rewards[1, 0], -guard.first_values)
    high = max(rewards[0, 1] * horizon + rewards[1, 1], guard.first_values)
    largest = max(high, -low)
    slack = SLACK * largest + max(-rewards[0, 0], -rewards[1, 0], rewards[0, 1], rewards[1, 1])
    guard.low, guard.high = low - slack, high + slack
    step = scheduled(status, _ALPHA) * knobs.factors[_ALPHA] * max(knobs.norm_squared, guard.norm_squared)
    return STEP_SLACK * min(step, 0.5) * largest


@inline
def note_reward(status: Record, reward: float, terminated: bool) -> None:
    """Widen the range of rewards. The range of values follows at the next alarm."""
    seen = status.guard.rewards
    for kind in range(2):  # not `seen[terminated]`: a computed index would keep the status out of vector lanes
        counted = reward if kind == terminated else 0.0
        seen[kind, 0], seen[kind, 1] = min(seen[kind, 0], counted), max(seen[kind, 1], counted)


@inline
def _climb(status: Record, to_next_stage: bool) -> None:
    """Bring in more of the correction, or else halve the step sizes."""
    guard, knobs = status.guard, status.knobs
    guard.climbed_at = status.clock.updates
    if to_next_stage and guard.stage < knobs.last_stage:
        guard.stage += 1
    else:
        guard.halvings += 1
        knobs.factors[_ALPHA] /= 2
    knobs.factors[_BETA] = _SETTINGS[guard.stage, 0] * knobs.factors[_ALPHA]
    knobs.constants[0] = _SETTINGS[guard.stage, 1]


@inline
def note_end(status: Record, reward: float, delta: float) -> None:
    """With next to no discount, answer episodes that end so unforeseeably that their noise would inflate the values.

    An end that comes by chance has a δ as large as Q. The max over values that this has shaken is too high, by about
    √(α · mean δ²) a step, which must stay small beside a reward.
    """
    guard, seen = status.guard, status.guard.rewards
    if status.knobs.gamma >= 1 - 1 / _SHORTEST_HORIZON:
        gain = max(seen[0, 1], seen[1, 1], guard.first_values)
        penalty = max(-seen[0, 0], -seen[1, 0])
        in_table = status.knobs.last_stage == 0
        if in_table and delta < 0 < gain:
            penalty = -reward  # a table's high values are sums of gains, which a penalty elsewhere must not dwarf
        size = max(gain, penalty)
        mean_length = (status.clock.updates + 1) / (guard.terminations + 1)
        if delta * delta > _END_NOISE * size * size * mean_length * (1 << min(guard.halvings, 60)):
            _climb(status, False)
            guard.low = guard.high = 0.0  # so that the range is worked out again


@once
def alarm_code(guarded: bool, adapts_alpha: bool) -> Compiled:
    @inline
    def alarm(work: Workspace, value: float, target: float) -> None:
        """A value, or the target that it moved towards, is outside the range as it was last worked out."""
        status = work.status[0]
        guard = status.guard
        slack = _find_range(status)
        low, high = guard.low - slack, guard.high + slack
        worst = value if low <= target <= high else target
        if low <= worst <= high:
            return
        if guarded and (adapts_alpha or guard.stage < status.knobs.last_stage):
            factor = _SCALE_BACK * (guard.high if worst > 0 else guard.low) / worst
            for index in range(work.vectors.shape[1]):
                work.vectors[0, index] *= factor
                work.vectors[1, index] = 0.0
            if guard.stage + guard.halvings == 0 or status.clock.updates - guard.climbed_at >= _GRACE:
                _climb(status, True)
        elif not guard.low * _DOUBT - slack <= worst <= guard.high * _DOUBT + slack:
            guard.unanswered_at, guard.unanswered_value = status.clock.updates, worst

    return alarm
