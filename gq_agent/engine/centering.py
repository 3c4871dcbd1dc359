"""Centring (after Naik, Wan, Tomar and Sutton 2024): the part of the error that all values share moves them together.

Over a long horizon all values hold a large common part. It says nothing about what to do, and single weights learn it
slowly and unevenly, which distorts the differences that matter. So reviews, which grow further apart, add the same to
every value. θ still gives the true discounted values, and nothing that it has learnt is lost.

With γ = 1 and no end, the common part is infinite. The rule is then handed r − r̄, where r̄ estimates the reward rate,
and learns the differential values of the average-reward problem.
"""

from __future__ import annotations

from gq_agent.compiler.jit import Native, Record, inline
from gq_agent.engine.weights import Weights
from gq_agent.features.encoder import Encoder

_SHORTEST_WINDOW, _REVIEWS_A_DOUBLING = 128, 16  # a window must hold enough steps to average, and reviews stay few
_GAIN = 0.5  # the share of the common error that a review takes out, at the full α. All of it would overshoot.
_RESTRAINT_POWER = 4  # an error counts by half once its weights' share of α is down to a sixth


@inline
def note_error(status: Record, step: Native, error: float, on_policy: float, restraint: float) -> None:
    """`on_policy` weighs the step by the target policy, whose values are the ones that share a part.

    An error counts only as far as its own weights have stopped following such errors, as they do where it is mostly
    noise. Else a goal that is worth more than was thought would move values that are right already. r̄ has no other
    way to learn, so it takes whole errors.
    """
    window = status.centering
    shared = 1.0 if status.knobs.gamma == 1.0 and not status.guard.terminations else restraint**_RESTRAINT_POWER
    if not window.steps:
        window.first_value = step.q
    window.steps += on_policy
    window.errors += on_policy * shared * error
    window.ends += on_policy * (1.0 - step.discount)
    window.rewards += on_policy * step.reward
    window.least_reward = min(window.least_reward, step.reward)
    window.largest_reward = max(window.largest_reward, step.reward)


def _distance_to_hopeful(window: Record, gamma: float) -> float:
    """How far to move all values for them to start out hopeful, whatever constant is in the rewards.

    The level is a reward as far above the mean as the least is below it, so that a rare prize counts for little.
    Values above that stay, unless they are further above all rewards than those are apart.
    """
    least, largest, present = window["least_reward"], window["largest_reward"], (1 - gamma) * window["first_value"]
    level = min(2 * window["rewards"] / window["steps"] - least, largest)
    return 0.0 if level <= present <= 2 * largest - least else (level - present) / (1 - gamma)


def review(weights: Weights, encoder: Encoder, gamma: float, annealing: float) -> int:
    """Do what is due, and return the updates until the next review. `annealing` is α as a share of its first value."""
    window, updates = weights.centering, int(weights.clock["updates"])
    if updates < window["due"]:
        return int(window["due"]) - updates
    endless, chosen_start = not weights.guard["terminations"], weights.guard["first_values"] > 0
    rewards_differ = window["steps"] and window["least_reward"] < window["largest_reward"]
    if endless and gamma == 1:
        window["average_reward"] += _GAIN * window["errors"] / (window["steps"] + 1)
    elif endless and not (window["levelled"] or chosen_start) and rewards_differ:
        encoder.add_to_values(weights.theta, _distance_to_hopeful(window, gamma))
        window["levelled"] = True
    else:
        # Adding c to all values takes c (1 − γ′) off each error. One end more tempers a window that has few.
        encoder.add_to_values(weights.theta, _GAIN * annealing * window["errors"] / (window["ends"] + 1))
    window["steps"] = window["errors"] = window["ends"] = window["rewards"] = 0.0
    window["due"] = updates + max(_SHORTEST_WINDOW, (updates - window["started_at"]) // _REVIEWS_A_DOUBLING)
    return int(window["due"]) - updates
