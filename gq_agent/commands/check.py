"""Which of Theorem 1's four assumptions hold, and whether Q-learning is unstable."""

import math
from dataclasses import dataclass, field

import numpy as np

from gq_agent.environments.making import EnvLike, make_env
from gq_agent.exact.objective import Objective, Terms
from gq_agent.exact.occupancy import mixing
from gq_agent.exact.projection import DIRECT_FEATURES, is_diagonal
from gq_agent.policies import Policy
from gq_agent.policies.choice import AnyPolicy
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.schedules import Constant, HorizonPower
from gq_agent.support.aliases import Json, Options
from gq_agent.support.text import printable
from gq_agent.training.learner import Learner
from gq_agent.training.state import AgentState

_FOLLOWED_STEPS = 2_000
_UNSTABLE_ABOVE = 1e-9  # relative to the size of the expected update


@dataclass
class Finding:
    """`holds` is None where it cannot be told."""

    claim: str
    holds: bool | None
    explanation: str
    figures: Json = field(default_factory=dict)


@dataclass
class CheckReport:
    settings: Json
    assumptions: list[Finding]
    q_learning: Finding
    departures: list[str]  # settings that put the run outside the theorem, whatever the assumptions

    @property
    def all_hold(self) -> bool:
        """Whether Theorem 1 covers the run."""
        return all(finding.holds for finding in self.assumptions) and not self.departures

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
        if self.all_hold:
            summary = "All four assumptions of Theorem 1 hold."
        else:
            reasons = [] if held == 4 else [f"it needs all four assumptions, and only {held} of them can be confirmed"]
            summary = (
                f"Theorem 1 does not cover this run: {'; '.join(reasons + self.departures)}. "
                "Greedy-GQ may still learn, without its guarantee."
            )
        return "\n".join(map(printable, [*lines, "", summary, self.q_learning.explanation]))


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
            "such as terminal states'. That does not hinder learning."
        )
    elif rank < size:
        text += " Drop features that repeat others or are never active, or let the behaviour policy visit more."
    return Finding(claim, rank == size, text, {"rank": rank, "features": size, "smallest_eigenvalue": smallest})


def _bounded(state: AgentState, objective: Objective | None) -> Finding:
    largest = state.learning.basis.encoder.largest_norm
    if not state.learning.basis.layout.norm_known:
        if objective is None:
            return Finding("‖φ‖ ≤ 1", None, "The norm of your own features cannot be told without a model.")
        largest = math.sqrt((objective.phi * objective.phi).sum(axis=1).max())
    text = f"The largest ‖φ‖ is {largest:.4g}."
    holds = largest <= 1 + 1e-9
    return Finding(
        "‖φ‖ ≤ 1", holds, text if holds else f"{text} Divide the features by that.", {"largest_norm": largest}
    )


def _mixes(objective: Objective, terms: Terms, behavior: np.ndarray) -> Finding:
    mdp, rate = objective.mdp, mixing(objective.mdp, behavior)
    unvisited = np.flatnonzero((terms.projection.shares == 0) & (mdp.acted_in[:, None] & mdp.allowed).ravel())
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


def _smooth(policy: AnyPolicy) -> Finding:
    claim = "The target policy is smooth"
    if not isinstance(policy, Policy):
        return Finding(claim, True, "It does not depend on θ at all.", {"k1": 0.0, "k2": 0.0})
    if (constants := policy.smoothness()) is None:
        return Finding(claim, None, f"{policy} does not say, by a `smoothness` method.", {"k1": None, "k2": None})
    if math.isnan(constants[0]):
        return Finding(
            claim, True, f"{policy} is smooth, though no formula for its k₁ and k₂ is known.", {"k1": None, "k2": None}
        )
    figures = dict(zip(("k1", "k2"), constants, strict=True))
    if math.isinf(constants[0]):
        return Finding(
            claim, False, f"{policy} jumps where actions tie, so k₁ and k₂ are infinite. Use a softmax target.", figures
        )
    return Finding(claim, True, f"{policy} has k₁ = {constants[0]:g} and k₂ = {constants[1]:g}.", figures)


def _growth(objective: Objective, terms: Terms) -> float:
    """The largest real part of an eigenvalue of Q-learning's expected update, or 0 if that is only rounding."""
    jacobian = objective.q_learning_jacobian(terms)
    growth = float(np.linalg.eigvals(jacobian).real.max())
    return 0.0 if 0 < growth <= _UNSTABLE_ABOVE * np.abs(jacobian).max() else growth


def _q_learning(objective: Objective, theta: np.ndarray, exploration: float) -> Finding:
    claim = "Q-learning's expected update is stable"
    phi = objective.phi
    terms = objective.terms(theta, exploration)
    stable = "Q-learning's expected update is stable"
    if is_diagonal(phi) and is_diagonal(phi.T) and phi.sum(axis=1).all() and terms.slopes.min() >= 0:
        return Finding(claim, True, f"{stable}, as it always is with tabular features.", {"largest_real_part": 0.0})
    if phi.shape[1] > DIRECT_FEATURES:
        return Finding(claim, None, f"Q-learning's stability is computed for up to {DIRECT_FEATURES:,} features.")
    where, growth = "the initial policy", _growth(objective, terms)
    if growth <= 0:  # the initial policy says little where actions tie, so follow the expected updates
        where = "the policies that its expected updates lead to"
        theta = _follow(objective, theta, exploration)
        growth = _growth(objective, objective.terms(theta, exploration))
    if growth > 0:
        text = (
            f"Q-learning's expected update is unstable at {where}: an eigenvalue has real part {growth:.3g}, "
            "so no step size is small enough. Use Greedy-GQ, or a behaviour policy closer to the target."
        )
        return Finding(claim, False, text, {"largest_real_part": growth})
    return Finding(claim, True, f"{stable} at the initial policy, and at {where}.", {"largest_real_part": growth})


def _follow(objective: Objective, theta: np.ndarray, exploration: float) -> np.ndarray:
    """Where Q-learning's expected updates take θ, stopping well short of overflow."""
    rate = 0.5 / max((objective.phi * objective.phi).sum(axis=1).max(), 1e-300)
    for _ in range(_FOLLOWED_STEPS // (10 if objective.adaptive or objective.costly else 1)):
        theta = theta + rate * objective.expected_update(theta, exploration)
        if np.abs(theta).max() > 1e60:
            break
    return theta


def _departures(state: AgentState) -> list[str]:
    settings = state.settings
    alpha, beta = settings.alpha, settings.rates["beta"]
    found = {
        "it needs γ below 1": settings.gamma == 1,
        "it has no trace, so λ must be 0": settings.trace_decay > 0,
        "it has no regularisation, so κ must be 0": settings.constants["regularization"] > 0,
        "it has no replay": settings.replay > 0,
    }
    if type(alpha) is HorizonPower and type(beta) is HorizonPower:
        sized = 0.5 < alpha.exponent <= 1 and 0 < beta.exponent <= alpha.exponent
    else:  # constants are T^−a and T^−b for some run's length T
        sized = isinstance(alpha, Constant) and isinstance(beta, Constant) and 0 < alpha.value <= beta.value < 1
    found["it needs the step sizes α = T^−a and β = T^−b with ½ < a ≤ 1 and 0 < b ≤ a, as horizon:A gives"] = not sized
    return [reason for reason, applies in found.items() if applies]


def check(env: EnvLike, env_options: Options | None = None, **settings: object) -> CheckReport:
    """Whether Theorem 1 covers the run of `GreedyGQAgent(env, **settings)`, and whether Q-learning is stable there."""
    learner = Learner(GreedyGQ, {name: value for name, value in settings.items() if name != "seed"}, 0)
    learner.set_env(make_env(env, **env_options or {}))
    objective, state = learner.objective(), learner.state
    shown = {name: state.describe()[name] for name in ("features", "target_policy", "behavior_policy", "gamma")}
    if objective is None:
        unknown = "This needs a finite model, which the environment does not offer."
        solvable, mixes = (
            Finding(claim, None, unknown) for claim in ("C is non-singular", "The data mixes geometrically")
        )
        q_learning = Finding("", None, "Q-learning's stability cannot be told without a model.")
    else:
        theta, exploration = state.learning.task.theta, state.settings.exploration.at(0, 1)
        terms = objective.terms(theta, exploration)
        solvable = _solvable(objective, terms)
        mixes = _mixes(objective, terms, objective.behavior(theta, exploration))
        q_learning = _q_learning(objective, theta, exploration)
    assumptions = [solvable, _bounded(state, objective), mixes, _smooth(state.settings.target_policy)]
    return CheckReport(shown, assumptions, q_learning, _departures(state))
