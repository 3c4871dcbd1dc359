"""The guard: one bound on the values that learning bootstraps from, which is what the rewards seen so far allow.

The bound keeps values finite, but where features would diverge it only pins them at its edge. So once values have
kept overshooting it, a guarded rule gets its correction at full strength, which descends J.
"""

import math

from gq_agent.compiler.intrinsics import rarely
from gq_agent.compiler.jit import Record, inline
from gq_agent.support.returns import extreme_return

LIGHT_BETA_SHARE = 1 / 30  # with κ the largest ‖φ‖². A stronger correction made stable problems less accurate.
_OVERSHOOT = 0.1  # of the largest value allowed. Features that hold a solution pass it by more only in short bursts.
_OVERSHOOTS = 100  # within about a `LONG_HORIZON` of updates, after which the correction has its full strength
_IDLING_COST = 0.01  # the share of a value that a whole mean episode of unpaid steps loses, where γ = 1
_DIVERGED = 4.0  # times the largest value allowed: far enough out for a verdict to be sure
LONG_HORIZON = 1_000  # steps. With γ = 1, a return may add up this many rewards, or more if episodes are long.

_extreme_return = inline(extreme_return)


def describe_correction(full: bool) -> str:
    return (
        "at full strength: β = (1 − γλ) α and κ = 0"
        if full
        else f"light: β = α / {1 / LIGHT_BETA_SHARE:.0f}, with ω regularised"
    )


def full_beta_share(gamma: float, trace_decay: float) -> float:
    """β = α, over what a trace adds up to: ω would diverge under a longer step."""
    return max(1.0 - gamma * trace_decay, LIGHT_BETA_SHARE)


@inline
def find_bounds(status: Record) -> None:
    """Each side comes from its own rewards, so a penalty never raises the ceiling."""
    guard = status.guard
    horizon = 1.0 / (1.0 - status.settings.gamma)
    if status.settings.gamma == 1.0:
        horizon = max(LONG_HORIZON, guard.longest_episode, 2.0 * status.updates / max(guard.terminations, 1))
    guard.low = min(_extreme_return(guard.least_reward, guard.least_last_reward, horizon), -guard.first_values)
    guard.high = max(_extreme_return(guard.largest_reward, guard.largest_last_reward, horizon), guard.first_values)


@inline
def note_reward(status: Record, reward: float, terminated: bool) -> None:
    """Widen the range of rewards. The bounds follow when a value next passes them."""
    guard = status.guard
    if terminated:
        guard.least_last_reward = min(guard.least_last_reward, reward)
        guard.largest_last_reward = max(guard.largest_last_reward, reward)
    else:
        guard.least_reward = min(guard.least_reward, reward)
        guard.largest_reward = max(guard.largest_reward, reward)


@inline
def bounded(status: Record, value: float) -> float:
    guard = status.guard
    if rarely(not guard.low <= value <= guard.high):
        find_bounds(status)
        return min(max(value, guard.low), guard.high)
    return value


@inline
def discount_of(status: Record, reward: float) -> float:
    """γ; but with γ = 1, a loop that pays nothing would be worth as much as the best way out, and never be left."""
    if rarely(status.settings.gamma == 1.0 and reward == 0.0) and status.settings.bounded:
        return 1.0 - _IDLING_COST * status.guard.terminations / (status.updates + 1)
    return status.settings.gamma


@inline
def far_out(guard: Record, value: float) -> bool:
    return not abs(value) <= _DIVERGED * max(guard.high, -guard.low)


@inline
def note_divergence(status: Record, value: float) -> None:
    """`value` is `far_out` of the bounds as they were last worked out."""
    find_bounds(status)
    if far_out(status.guard, value):
        status.guard.diverged_at, status.guard.diverged_value = status.updates, value


@inline
def count_overshoot(status: Record, excess: float, beta: int) -> None:
    """Note how far V̄(s′) was past the bound. `beta` is β's place among the rule's rates."""
    guard = status.guard
    if rarely(abs(excess) > _OVERSHOOT * max(guard.high, -guard.low)) and not guard.stage:
        fading = math.exp((guard.overshot_at - status.updates) / LONG_HORIZON)
        guard.overshoots = guard.overshoots * fading + 1.0
        guard.overshot_at = status.updates
        if guard.overshoots >= _OVERSHOOTS:
            guard.stage = 1
            status.settings.rates[beta].share = status.settings.full_beta_share
