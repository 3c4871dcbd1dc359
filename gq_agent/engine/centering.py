"""Centring (after Naik, Wan, Tomar and Sutton 2024): the part of the error that all values share moves them together.

Over a long horizon all values hold a large common part. It says nothing about what to do, and single weights learn it
slowly and unevenly, which distorts the differences that matter. So reviews, which grow further apart, add the same to
every value. θ still gives the true discounted values, and nothing that it has learnt is lost.

With γ = 1 and no end, the common part is infinite. The rule is then handed r − r̄, where r̄ estimates the reward rate,
and learns the differential values of the average-reward problem.
"""

import numpy as np

from gq_agent.compiler.jit import Record, inline
from gq_agent.engine.status import KEPT_REWARDS
from gq_agent.engine.weights import Weights
from gq_agent.features.encoder import Encoder

_SHORTEST_WINDOW, _REVIEWS_A_DOUBLING = 128, 16  # a window must hold enough steps to average, and reviews stay few
_REWARD_STRIDE = _SHORTEST_WINDOW // KEPT_REWARDS
_GAIN = 0.5  # the share of the common error that a review takes out, at the full α. All of it would overshoot.
_RESTRAINT_POWER = 4  # an error counts by half once its weights' share of α is down to a sixth


@inline
def note_error(
    status: Record, q: float, reward: float, discount: float, error: float, on_policy: float, restraint: float
) -> None:
    """`on_policy` weighs the step by the target policy, whose values are the ones that share a part.

    An error counts only as far as its own weights have stopped following such errors, as they do where it is mostly
    noise. Else a goal that is worth more than was thought would move values that are right already. r̄ has no other
    way to learn, so it takes whole errors.
    """
    window = status.centering
    shared = 1.0 if status.settings.gamma == 1.0 and not status.guard.terminations else restraint**_RESTRAINT_POWER
    if not window.steps:
        window.first_value = q
    window.steps += on_policy
    window.errors += on_policy * shared * error
    window.ends += on_policy * (1.0 - discount)
    window.rewards[status.updates // _REWARD_STRIDE % KEPT_REWARDS] = reward


def _level(weights: Weights, encoder: Encoder, gamma: float) -> None:
    """Move all values to start near the rewards' level, whatever constant is in those.

    A table starts from the median reward, because it would unlearn any hope one entry at a time. The entries that have
    begun to learn the constant would keep that head start, so their lead shrinks as far as the constant explains it.

    Features that generalise gain from hope: they start from a reward as far above the mean as the least is below it,
    so that a rare prize counts for little. Values above that stay, unless they are further above all rewards than
    those are apart.
    """
    rewards, present = weights.centering["rewards"], (1 - gamma) * weights.centering["first_value"]
    least, largest = rewards.min(), rewards.max()
    if encoder.aggregating:
        level = np.median(rewards)
        kept = (largest - least) / (largest - least + abs(level - present))
        weights.theta *= kept
        encoder.add_to_values(weights.theta, (level - kept * present) / (1 - gamma))
    elif not (level := min(2 * rewards.mean() - least, largest)) <= present <= 2 * largest - least:
        encoder.add_to_values(weights.theta, (level - present) / (1 - gamma))


def review(weights: Weights, encoder: Encoder, annealing: float) -> int:
    """Do what is due, and return the updates until the next review. `annealing` is α as a share of its first value."""
    window, updates = weights.centering, weights.updates
    if updates < window["due"]:
        return int(window["due"]) - updates
    gamma = weights.status["settings"]["gamma"]
    endless, chosen_start = not weights.guard["terminations"], weights.guard["first_values"] > 0
    rewards_differ = window["steps"] and np.ptp(window["rewards"]) > 0
    if endless and gamma == 1:
        window["average_reward"] += _GAIN * window["errors"] / (window["steps"] + 1)
    elif endless and not (window["levelled"] or chosen_start) and rewards_differ:
        _level(weights, encoder, gamma)
        window["levelled"] = True
    else:
        # Adding c to all values takes c (1 − γ′) off each error. One end more tempers a window that has few.
        encoder.add_to_values(weights.theta, _GAIN * annealing * window["errors"] / (window["ends"] + 1))
    window["steps"] = window["errors"] = window["ends"] = 0.0
    window["due"] = updates + max(_SHORTEST_WINDOW, (updates - window["started_at"]) // _REVIEWS_A_DOUBLING)
    return int(window["due"]) - updates
