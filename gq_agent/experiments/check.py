"""Which of Theorem 1's four assumptions hold, and whether Q-learning is unstable."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gq_agent.agent import GreedyGQAgent
from gq_agent.environments.lookup import make_env
from gq_agent.finite.objective import Objective, Terms
from gq_agent.finite.occupancy import mixing
from gq_agent.finite.projection import DIRECT_FEATURES, is_diagonal
from gq_agent.policies import Policy

_UNSTABLE_ABOVE = 1e-9  # relative to the size of the expected update


@dataclass
class Finding:
    """`holds` is None where it cannot be told."""

    claim: str
    holds: bool | None
    explanation: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass
class CheckReport:
    settings: dict[str, Any]
    assumptions: list[Finding]
    q_learning: Finding

    @property
    def all_hold(self) -> bool:
        return all(finding.holds for finding in self.assumptions)

    @property
    def q_learning_unstable(self) -> bool | None:
        return None if self.q_learning.holds is None else not self.q_learning.holds

    def __str__(self) -> str:
        verdicts = {True: "holds", False: "FAILS", None: "unknown"}
        lines = [
            f"{number}. {each.claim}: {verdicts[each.holds]}. {each.explanation}"
            for number, each in enumerate(self.assumptions, 1)
        ]
        held = sum(bool(each.holds) for each in self.assumptions)
        summary = (
            "All four assumptions of Theorem 1 hold."
            if self.all_hold
            else (
                f"Theorem 1 needs all four assumptions, and {held} can be confirmed. "
                "Greedy-GQ may still learn, without its guarantee."
            )
        )
        return "\n".join([*lines, "", summary, self.q_learning.explanation])


def _solvable(objective: Objective, terms: Terms) -> Finding:
    claim, phi, size = "C is non-singular", objective.phi, objective.n_weights
    if is_diagonal(phi):
        spectrum, floor = (phi * phi).T @ terms.projection.shares, 0.0
    elif phi.shape[1] <= DIRECT_FEATURES:
        spectrum = np.linalg.eigvalsh(terms.projection.covariance())
        floor = 1e-13 * spectrum.max()
    else:
        return Finding(claim, None, f"Its eigenvalues are computed for up to {DIRECT_FEATURES:,} features.")
    rank = int((spectrum > floor).sum())
    smallest = float(spectrum.min()) if rank == size else 0.0
    text = f"C = E[φφᵀ] has rank {rank:,} of {size:,}, and its smallest eigenvalue is {smallest:.3g}."
    reachable = np.count_nonzero(abs(phi).T @ objective.mdp.acted_in.repeat(objective.mdp.n_actions).astype(float))
    if reachable == rank < size:
        text += (
            " All that is missing are features that no state of an episode has, "
            "such as terminal states'. That is harmless."
        )
    elif rank < size:
        text += " Drop features that repeat others or are never active, or let the behaviour policy visit more."
    return Finding(claim, rank == size, text, {"rank": rank, "features": size, "smallest_eigenvalue": smallest})


def _bounded(largest: float, sampled: bool) -> Finding:
    text = f"The largest ‖φ‖ is {largest:.4g}{', in a sample' * sampled}."
    holds = largest <= 1 + 1e-9
    return Finding(
        "‖φ‖ ≤ 1", holds, text if holds else f"{text} Divide the features by that.", {"largest_norm": largest}
    )


def _mixes(objective: Objective, terms: Terms, behavior: np.ndarray) -> Finding:
    mdp, rate = objective.mdp, mixing(objective.mdp, behavior)
    unvisited = np.flatnonzero((terms.projection.shares == 0) & mdp.acted_in.repeat(mdp.n_actions))
    holds = None if rate is None else rate < 1 - 1e-9
    if rate is None:
        text = "The chain is too large, and mixes too slowly, for its rate to be found."
    elif holds:
        text = f"The chain forgets its start by a factor of {round(rate, 9):.4g} a step."
    else:
        text = "The chain is periodic, or has parts that never meet (rate 1). Add some randomness, or restarts."
    if len(unvisited):
        examples = "; ".join(mdp.describe(pair) for pair in unvisited[:3])
        text += (
            f" Never visited: {len(unvisited):,} pairs ({examples}). "
            "Nothing is learnt about them directly; explore more."
        )
    else:
        text += " Every state and action is visited."
    if objective.adaptive:
        text += " That is for the first behaviour policy: this one changes with θ, and the theorem needs a fixed one."
        holds = False
    figures = {"mixing_rate": rate, "unvisited_pairs": len(unvisited), "fixed_behavior": not objective.adaptive}
    return Finding("The data mixes geometrically", holds, text, figures)


def _smooth(policy: Policy) -> Finding:
    claim, constants = "The target policy is smooth", policy.smoothness()
    if constants is None:
        return Finding(
            claim, True, f"{policy} is smooth, though no formula for its k₁ and k₂ is known.", {"k1": None, "k2": None}
        )
    figures = dict(zip(("k1", "k2"), constants, strict=True))
    if math.isinf(constants[0]):
        return Finding(
            claim, False, f"{policy} jumps where actions tie, so k₁ and k₂ are infinite. Use a softmax target.", figures
        )
    return Finding(claim, True, f"{policy} has k₁ = {constants[0]:g} and k₂ = {constants[1]:g}.", figures)


def _q_learning(objective: Objective, terms: Terms) -> Finding:
    claim, phi = "Q-learning's expected update is stable", objective.phi
    stable = "Q-learning's expected update is stable at the initial policy"
    if phi.shape[1] > DIRECT_FEATURES:
        if is_diagonal(phi) and is_diagonal(phi.T) and phi.sum(axis=1).all() and terms.slopes.min() >= 0:
            return Finding(claim, True, f"{stable}, as it always is with tabular features.")
        return Finding(claim, None, f"Q-learning's stability is computed for up to {DIRECT_FEATURES:,} features.")
    jacobian = objective.q_learning_jacobian(terms)
    growth = float(np.linalg.eigvals(jacobian).real.max())
    if growth > _UNSTABLE_ABOVE * np.abs(jacobian).max():
        text = (
            "Q-learning's expected update is unstable at the initial policy: "
            f"an eigenvalue has real part {growth:.3g}, "
            "so no step size is small enough. Use Greedy-GQ, or a behaviour policy closer to the target."
        )
        return Finding(claim, False, text, {"largest_real_part": growth})
    return Finding(claim, True, f"{stable}, though it may not be at later ones.", {"largest_real_part": growth})


def check(env: Any, env_options: dict[str, Any] | None = None, **settings: Any) -> CheckReport:
    """Theorem 1's assumptions, for the agent `GreedyGQAgent(env, **settings)` before it learns."""
    agent = GreedyGQAgent(make_env(env, **env_options or {}), **settings)
    objective, brain = agent.objective(), agent.brain
    bounded = _bounded(brain.readout.encoder.largest_norm, hasattr(brain.readout.reader, "function"))
    smooth = _smooth(brain.settings.target_policy)
    shown = {
        name: value
        for name, value in agent.settings.items()
        if name in ("features", "target_policy", "behavior_policy", "gamma")
    }
    if objective is None:
        unknown = "This needs a finite model, which the environment does not offer."
        solvable, mixes = (
            Finding("C is non-singular", None, unknown),
            Finding("The data mixes geometrically", None, unknown),
        )
        return CheckReport(
            shown,
            [solvable, bounded, mixes, smooth],
            Finding("", None, "Q-learning's stability cannot be told without a model."),
        )
    exploration = brain.settings.schedules[2].at(0, 1)
    terms = objective.terms(agent.theta, exploration)
    mixes = _mixes(objective, terms, objective.behavior(agent.theta, exploration))
    return CheckReport(shown, [_solvable(objective, terms), bounded, mixes, smooth], _q_learning(objective, terms))
