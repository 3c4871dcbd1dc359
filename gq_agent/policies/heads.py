"""Policies over actions that have several parts, or heads (after Seyde et al. 2023).

The heads' values lie one after another in q, and Q(s, a) is the mean of the values that a picks. So a policy is
applied to each head by itself. An ordinary action has one head.
"""

import functools
import itertools

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, after_first, rarely
from gq_agent.compiler.jit import Compiled, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.policies.policy import Policy, PolicyCode, backup, policy_code

_HEAD_STREAMS = 2**48  # the distance between the heads' streams of random numbers


def _over_heads(functions: dict[int, Compiled], heads: tuple[int, ...]) -> Compiled:
    """Apply the function for each head's size, and add up the results."""
    size, count = heads[0], len(list(next(itertools.groupby(heads))[1]))
    apply, others = functions[size], heads[count:]
    rest: Compiled = _over_heads(functions, others) if others else apply
    has_rest = bool(others)

    @inline
    def over_heads(q: Scratch, parameter: float, out: Scratch) -> float:
        total = 0.0
        for head in range(count):
            total += apply(after_first(q, head * size), parameter, after_first(out, head * size))
        if has_rest:
            total += rest(after_first(q, count * size), parameter, after_first(out, count * size))
        return total

    return over_heads


def _returning_zero(function: Compiled) -> Compiled:
    @inline
    def call(q: Scratch, parameter: float, out: Scratch) -> float:
        function(q, parameter, out)
        return 0.0

    return call


@once
def head_policy_code(kind: type[Policy], heads: tuple[int, ...], masked: bool) -> PolicyCode:
    """Each head's probabilities sum to 1. V̄ is the mean of the heads' own."""
    codes = {size: policy_code(kind, size, masked) for size in heads}
    if len(heads) == 1:
        return codes[heads[0]]
    n_actions, share = sum(heads), 1 / len(heads)
    backups = _over_heads({size: code.backup for size, code in codes.items()}, heads)

    @inline
    def mean_backup(q: Scratch, parameter: float, out: Scratch) -> float:
        total = backups(q, parameter, out)
        for action in range(n_actions):
            out[action] *= share
        return total * share

    return PolicyCode(
        _over_heads({size: _returning_zero(code.probabilities) for size, code in codes.items()}, heads), mean_backup
    )


@once
def head_sampler(heads: tuple[int, ...], predictable: bool) -> Compiled:
    """Where one action is far likelier than the rest, a branch lets the processor run ahead on a guess."""
    n_heads, ends = len(heads), np.cumsum((0, *heads))
    only, n_actions = n_heads == 1, sum(heads)

    @inline
    def sample_one(probabilities: Scratch, first: int, last: int, draw: float) -> int:
        """Invert the cumulative distribution. Rounding never picks an action of probability 0."""
        chosen = first
        for action in range(first, last):
            draw -= probabilities[action]
            if predictable and rarely(draw < 0.0):
                return action
            chosen += draw >= 0.0
        if rarely(not probabilities[last] > 0.0) and chosen == last:
            chosen = -1
            for action in range(first, last):
                chosen = action if probabilities[action] > 0.0 else chosen
        return chosen

    @inline
    def sample(probabilities: Scratch, position: int, out: np.ndarray) -> bool:
        """Write each head's choice, by the random numbers at `position`. False if a head has none."""
        for head in range(n_heads):
            first, last = (0, n_actions - 1) if only else (ends[head], ends[head + 1] - 1)
            chosen = sample_one(probabilities, first, last, uniform_at(position + head * _HEAD_STREAMS))
            if chosen < 0:
                return False
            out[head] = chosen
        return True

    return sample


def backup_by_heads(
    policy: Policy | np.ndarray, q: np.ndarray, heads: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """V̄ and ∂V̄/∂q, for q of shape (n, all heads' choices). An array holds a fixed policy's probabilities, like q."""
    if len(heads) == 1:
        return backup(policy, q)
    cuts = np.cumsum(heads)[:-1]
    policies = [policy] * len(heads) if isinstance(policy, Policy) else np.split(policy, cuts, axis=1)
    values, slopes = zip(*map(backup, policies, np.split(q, cuts, axis=1), strict=True), strict=True)
    return np.mean(values, axis=0), np.hstack(slopes) / len(heads)


def best_by_head(q: np.ndarray, heads: tuple[int, ...]) -> np.ndarray:
    """In place of each value, the largest of its head's. With one head, there is one column."""
    bests = [functools.reduce(np.maximum, head)[:, None] for head in np.split(q.T, np.cumsum(heads)[:-1])]
    return bests[0] if len(heads) == 1 else np.hstack(bests).repeat(heads, axis=1)


def best_choices(q: np.ndarray, heads: tuple[int, ...]) -> np.ndarray:
    """For each row and head, the first of the best."""
    starts = np.cumsum((0, *heads[:-1]))
    return starts + np.column_stack([head.argmax(axis=1) for head in np.split(q, starts[1:], axis=1)])
