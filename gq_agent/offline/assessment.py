"""Judging an agent's greedy policy by logged data, never on episodes that it was trained on."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gq_agent.data.coverage import Coverage
from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.features.basis import Basis
from gq_agent.features.choice import Observed
from gq_agent.features.functions import FunctionReader
from gq_agent.features.network import Network, network_in
from gq_agent.features.sharing import unshared
from gq_agent.fitting import estimators
from gq_agent.fitting.behavior import fit_behavior
from gq_agent.fitting.capacity import candidates
from gq_agent.fitting.estimators import Episodes, Estimate
from gq_agent.offline.learning import PASSES, learn_by_fit, open_passes, take_in
from gq_agent.training.driver import drive
from gq_agent.training.state import AgentState

FITTED, SAMPLED, ROBUST, LOGGED = "fitted", "importance_sampling", "doubly_robust", "logged"
_FOLDS = 3
_ENTANGLED = 2**0.5  # each fold's noise also shapes the policies that the others judge, which may double the variance
_CORRECTION = 0.5
_ENOUGH_FRESH = 0.3  # of the episodes, for those alone to be scored
_WHOLE_LOG = 0.9  # of a log's episodes match where it is the same log, since a file may lose digits
_LEAST_ESTIMATED_CHANCE = 0.01


class Assessment(NamedTuple):
    estimates: dict[str, Estimate]  # by the names above
    groups: np.ndarray  # a number for each transition, shared by those that depend on each other
    weights: np.ndarray  # of each transition, in the fitted estimate
    episode_weights: np.ndarray  # the product of each episode's importance ratios
    support: float  # the share of the policy's decisions for which the log shows its action
    converged: bool
    note: str | None = None


def _finest_features(state: AgentState, data: Transitions) -> Basis:
    """The default tiles for the data, where they can read the agent's rows; else the agent's own features."""
    grid = None
    if not isinstance(state.values.reader, FunctionReader):
        grid = Coverage.grid_for(state.values.reader, state.actions.heads, data.some_observations)
    return grid or unshared(state.learning.basis)


def _second_simplest(features: list[Basis]) -> Basis:
    return features[min(1, len(features) - 1)]


def _logged_value(features: list[Basis], experience: Experience, gamma: float) -> Estimate:
    """The mean return. Where the log cuts an episode short, a fit of the log's own values stands for the rest."""
    episodes = Episodes.of(experience)
    if experience.terminated[experience.ended].all():
        return episodes.mean(np.bincount(episodes.numbers, gamma**episodes.steps * experience.rewards))
    of_state, nothing = [each.of_state() for each in features], 0 * experience.choices[:, :1]
    states = dataclasses.replace(experience, choices=nothing)
    values = estimators.fitted_values(of_state, states, nothing, nothing, gamma)
    weights = estimators.occupancy_ratios(_second_simplest(of_state), states, np.ones(len(states)), gamma)
    return estimators.corrected(episodes, values, weights)


def _assess(state: AgentState, data: Transitions, experience: Experience | None = None) -> Assessment:
    """For data that the policy does not depend on. `experience` is that data, if it has been read already."""
    experience = experience or Experience.read(data, state.values.reader, state.actions)
    gamma = state.settings.gamma
    choices = state.decide(data.observations, experience.rows)
    next_choices = state.decide(data.next_observations, experience.next_rows)
    finest = _finest_features(state, data)
    features, episodes = candidates(finest), Episodes.of(experience)

    chances = data.action_probabilities
    if chances is None:
        behavior_model = fit_behavior(finest, experience).probabilities(experience.rows)
        chances = np.maximum(
            np.take_along_axis(behavior_model, experience.choices, axis=1).prod(axis=1), _LEAST_ESTIMATED_CHANCE
        )
    ratios = (choices == experience.choices).all(axis=1) / chances
    values = estimators.fitted_values(features, experience, choices, next_choices, gamma)
    occupancy = estimators.occupancy_ratios(_second_simplest(features).of_state(), experience, ratios, gamma)
    # π / b has a mean of 1 wherever the log tries the policy's action, and 0 elsewhere.
    mean_ratio = float(occupancy @ ratios / (occupancy.sum() or 1.0))
    chance_error = float(np.linalg.norm(occupancy * (ratios - mean_ratio)) / (occupancy.sum() or 1.0))
    weights, products = occupancy * ratios / (mean_ratio or 1.0), episodes.running_products(ratios)

    estimates = {
        FITTED: estimators.corrected(episodes, values, weights, _CORRECTION),
        LOGGED: _logged_value(features, experience, gamma),
    }
    if data.action_probabilities is not None:
        cut = ~experience.terminated & experience.ended
        rest = np.where(cut, values.errors + values.here - experience.rewards, 0.0)  # γ V(s′), where it counts
        estimates[SAMPLED] = estimators.weighted_sum(episodes, products, experience.rewards + rest, gamma)
        start = episodes.mean(values.here[episodes.starts])
        errors = estimators.weighted_sum(episodes, products, values.errors, gamma)
        estimates[ROBUST] = Estimate(start.value + errors.value, start.influences + errors.influences)
    support = min(mean_ratio + 2 * chance_error, 1.0)
    return Assessment(estimates, experience.groups(), weights, products[experience.ended], support, values.converged)


def _refitted(state: AgentState, data: Transitions) -> AgentState:
    """A new state, made as `state` was, that has learnt from `data` alone."""
    settings, reader = state.settings, state.values.reader
    chosen = settings.values()
    if network := network_in(state.learning.basis.encoder):
        chosen["features"] = Network(network.hidden)
    elif not settings.choose_features:
        chosen["features"] = state.values.users_code() or unshared(state.learning.basis).encoder
    observed, brought = (
        Observed(reader.space, data.some_observations, logged=True),
        {"allowed_actions": settings.allowed},
    )
    twin = AgentState.new(settings.rule, observed, state.actions, chosen, brought, state.seed)
    log = take_in(twin, data, cautious=state.coverage is not None)
    epochs = state.fit.iterations if state.fit and state.fit.method == PASSES else None
    if epochs or not learn_by_fit(twin, log, restart=True):
        stream = open_passes(twin, log, epochs, restart=True)
        drive(stream, twin.learning, twin.learning.plan.end, twin.learning.plan.end, [])
    return twin


def _cross_fitted(state: AgentState, data: Transitions, groups: np.ndarray) -> Assessment:
    """Each fold of the episodes judges a policy that was learnt from the others."""
    folds = np.random.default_rng(0).permutation(groups[-1] + 1)[groups] % _FOLDS
    if len(np.unique(folds)) < _FOLDS:
        raise ValueError("The policy was trained on this data, which is too little to hold any out")
    parts = [_assess(_refitted(state, data.part(folds != fold)), data.part(folds == fold)) for fold in range(_FOLDS)]
    estimates = {
        name: Estimate(
            float(np.mean([part.estimates[name].value for part in parts])),
            np.concatenate([part.estimates[name].influences for part in parts]) * _ENTANGLED / _FOLDS,
        )
        for name in parts[0].estimates
    }
    return Assessment(
        estimates,
        np.concatenate([part.groups * _FOLDS + fold for fold, part in enumerate(parts)]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.episode_weights for part in parts]),
        float(np.mean([part.support for part in parts])),
        all(part.converged for part in parts),
        "The policy was trained on these episodes. So each third of them judged a policy that was fitted, in the same "
        "way, to the other two thirds. With less to learn from, those are usually a little worse than this one.",
    )


def _trained_on(keys: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Which episodes the agent has learnt from. Where episodes often repeat by chance, the whole log must match."""
    if len(np.unique(keys)) >= 0.99 * len(keys):
        return np.isin(keys, trained)
    shared = min(len(keys), len(trained))
    same = shared > 0 and (
        np.mean(keys[:shared] == trained[:shared]) > _WHOLE_LOG or np.array_equal(np.sort(keys), np.sort(trained))
    )
    return (np.arange(len(keys)) < shared) & same


def assess(state: AgentState, data: Transitions) -> Assessment:
    if state.known_learning and state.known_learning.untrained:
        raise ValueError("The agent has not learnt anything yet")
    experience = Experience.read(data, state.values.reader, state.actions)
    seen = _trained_on(experience.episode_keys(), state.trained_on)
    if not seen.any():
        return _assess(state, data, experience)
    if np.mean(~seen) < _ENOUGH_FRESH:
        if state.online or seen.sum() < _WHOLE_LOG * len(state.trained_on):
            raise ValueError(
                "The agent has learnt from these episodes, and from more besides. Policies fitted to parts of them "
                "would say nothing of its own. Judge it by episodes that it has not seen."
            )
        return _cross_fitted(state, data, experience.groups())
    note = f"The policy was trained on {seen.sum():,} of these episodes, which were left out."
    return _assess(state, data.part(~seen[Episodes.of(experience).numbers]))._replace(note=note)
