"""Judging an agent's greedy policy by logged data. Episodes that trained it never vouch for it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.features.choice import Observed
from gq_agent.features.forest import ForestEncoder
from gq_agent.features.network import Network, network_in
from gq_agent.features.sharing import unshared
from gq_agent.fitting.appraisal import Appraisal
from gq_agent.fitting.choosing import MOST_ROWS
from gq_agent.fitting.estimates import Estimate, effective_size
from gq_agent.fitting.importance import running_products, weighted_sum
from gq_agent.fitting.tally import Observations
from gq_agent.offline.learning import PASSES, learn_by_fit, open_passes, take_in
from gq_agent.offline.log import Log, observations_in
from gq_agent.spaces.batches import map_leaves
from gq_agent.support.hashing import mix
from gq_agent.training.driver import drive
from gq_agent.training.state import AgentState

FITTED, SAMPLED, ROBUST, LOGGED = "fitted", "importance_sampling", "doubly_robust", "logged"
_FOLDS = 3
_ENTANGLED = 2**0.5  # each fold's noise also shapes the policies that the others judge, which may double the variance
_ENOUGH_FRESH = 0.3  # of the episodes, for those alone to be scored
_DISTINCT = 0.99  # of the episodes differ from all others, where they do not repeat by chance
_WHOLE_LOG = 0.9  # of a log's episodes match where it is the same log, since a file may lose digits

type Span = tuple[float, float, float]  # an estimate, and the ends of its interval or NaN


class Assessment(NamedTuple):
    estimates: dict[str, Span]  # by the names above
    difference: Span  # the fitted value less the log's
    episodes: int
    effective_episodes: float  # for the fitted estimate
    effective_whole_episodes: float  # for importance sampling
    support: float
    converged: bool
    note: str | None = None


def _choices(state: AgentState, log: Log, chosen: np.ndarray) -> np.ndarray:
    """What the policy does at those of the log's visits that belong to the `chosen` transitions."""
    data, experience = log.data, log.experience
    sides = (
        (data.observations, experience.rows, np.flatnonzero(chosen)),
        (data.next_observations, experience.next_rows, experience.cut[chosen[experience.cut]]),
    )
    return np.concatenate(
        [
            state.decide(map_leaves(lambda values, at=at: values[at], side), rows[at])
            for side, rows, at in sides
            if len(at)
        ]
    )


def _logged_value(experience: Experience, seen: Observations, gamma: float) -> Estimate:
    """The mean return. Where the log cuts an episode short, a fit of the log's own values stands for the rest."""
    if not len(experience.cut):
        return Estimate.mean(np.bincount(experience.episodes, experience.discounts_so_far(gamma) * experience.rewards))
    nothing = np.zeros((len(experience) + len(experience.cut), 1), np.int64)
    states = dataclasses.replace(experience, choices=nothing[: len(experience)])
    return Appraisal(states, seen, (1,), nothing, np.ones(len(experience)), gamma).estimate(nothing)


def _estimates(appraisal: Appraisal, choices: np.ndarray, gamma: float, has_chances: bool) -> dict[str, Estimate]:
    estimates, experience = {FITTED: appraisal.estimate(choices)}, appraisal.experience
    if has_chances:
        products, so_far = running_products(experience, appraisal.ratios(choices)), experience.discounts_so_far(gamma)
        here, later, errors = appraisal.values(choices)
        estimates[SAMPLED] = weighted_sum(
            experience, products, so_far * (experience.rewards + experience.ended * later)
        )
        start, rest = Estimate.mean(here[experience.starts]), weighted_sum(experience, products, so_far * errors)
        estimates[ROBUST] = dataclasses.replace(rest, value=start.value + rest.value, errors=start.errors + rest.errors)
    return estimates


def _span(estimate: Estimate, flattered: Estimate | None, lowest: float, highest: float) -> Span:
    """A policy seems better than it is by the episodes that trained it. So such an estimate only sets the upper end."""
    low, high = estimate.interval(_ENTANGLED if flattered else 1.0)
    if flattered and flattered.interval()[1] > high:
        high = flattered.interval()[1]
    if lowest == highest:  # rewards that never differ say nothing of those that were not met
        low = high = np.nan
    return tuple(np.clip([estimate.value, low, high], lowest, highest).tolist())


def _assess(log: Log, stand_ins: np.ndarray | None = None) -> Assessment:
    """`stand_ins` are the choices of policies that did not learn from these episodes, if the agent's did."""
    state, experience, chances = log.state, log.plain, log.data.action_probabilities
    gamma, seen = state.settings.gamma, observations_in(log.data, log.reader, experience.rows)
    own = _choices(state, log, np.ones(len(experience), bool))
    choices = own if stand_ins is None else stand_ins
    appraisal = Appraisal(experience, seen, state.actions.heads, choices, chances, gamma)
    estimates = _estimates(appraisal, choices, gamma, chances is not None)
    logged = _logged_value(experience, seen, gamma)
    flattered = {} if stand_ins is None else _estimates(appraisal, own, gamma, chances is not None)
    lowest, highest = experience.possible_values(gamma)
    spans = {
        name: _span(each, flattered.get(name), lowest, highest) for name, each in (estimates | {LOGGED: logged}).items()
    }
    flattered_gain = flattered[FITTED] - logged if flattered else None
    return Assessment(
        spans,
        _span(estimates[FITTED] - logged, flattered_gain, lowest - highest, highest - lowest),
        len(experience.starts),
        float(np.nan_to_num(estimates[FITTED].effective_episodes)),
        effective_size(running_products(experience, appraisal.ratios(choices))[experience.ended]),
        appraisal.support(choices),
        appraisal.converged,
    )


def _refitted(state: AgentState, data: Transitions) -> AgentState:
    """A new state, made as `state` was, that has learnt from `data` alone."""
    settings, reader, encoder = state.settings, state.values.reader, unshared(state.learning.basis).encoder
    chosen = settings.values()
    if network := network_in(encoder):
        chosen["features"] = Network(network.hidden)
    elif not (settings.choose_features or isinstance(encoder, ForestEncoder)):
        chosen["features"] = state.values.users_code() or encoder
    observed = Observed(reader.space, data.some_observations, logged=True)
    brought = {"allowed_actions": settings.allowed}
    twin = AgentState.new(settings.rule, observed, state.actions, chosen, brought, state.seed)
    twin.schema = state.schema
    log, cautious = take_in(twin, data), state.caution is not None
    epochs = state.fit.iterations if state.fit and state.fit.method == PASSES else None
    if epochs or not learn_by_fit(log, cautious, restart=True):
        stream = open_passes(log, cautious, epochs, restart=True)
        drive(stream, twin.learning, twin.learning.plan.end, twin.learning.plan.end, [])
    return twin


def _cross_fitted(log: Log) -> Assessment:
    """Each fold of the episodes judges a policy that was learnt from the others."""
    experience = log.experience
    folds = experience.folds(_FOLDS)
    if len(np.unique(folds)) < _FOLDS:
        raise ValueError("The policy was trained on this data, which is too little to hold any out")
    groups, share = experience.groups(), MOST_ROWS / (len(experience) * (1 - 1 / _FOLDS))  # that a fit can afford
    affordable = np.random.default_rng(1).random(groups[-1] + 1)[groups] < share
    choices = np.zeros((len(experience) + len(experience.cut), len(log.state.actions.heads)), np.int64)
    for inside in (folds == fold for fold in range(_FOLDS)):
        twin = _refitted(log.state, log.data.part(~inside & affordable if (~inside & affordable).any() else ~inside))
        choices[experience.by_visit(inside, inside)] = _choices(twin, log, inside)
    return _assess(log, choices)._replace(
        note="The policy was trained on these episodes. So each third of them judged a policy that was fitted, in the "
        "same way, to the others. With less to learn from, those are usually a little worse than this one."
    )


def _trained_on(keys: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Which episodes the agent has learnt from. Where episodes repeat by chance, a whole run of them must match."""
    if np.array_equal(np.sort(keys), np.sort(trained)):
        return np.ones(len(keys), bool)
    runs, trained_runs, length = keys, trained, 1
    repeats = len(np.unique(keys)) < _DISTINCT * len(keys)
    while repeats:  # until the runs are twice as long as it takes to tell them apart
        repeats = len(np.unique(runs)) < len(runs)
        runs, trained_runs = (mix(mix(0, each[:-length]), each[length:]) for each in (runs, trained_runs))
        length *= 2
    starts = np.flatnonzero(np.isin(runs, trained_runs))
    opened, closed = (np.bincount(starts + shift, minlength=len(keys) + 1) for shift in (0, length))
    return np.cumsum(opened - closed)[:-1] > 0


def assess(state: AgentState, data: Transitions) -> Assessment:
    state.require_learning()
    log = Log(state, data)
    seen = _trained_on(log.experience.episode_keys(), state.trained_on)
    if not seen.any():
        return _assess(log)
    if np.mean(~seen) < _ENOUGH_FRESH:
        if state.online or seen.sum() < _WHOLE_LOG * len(state.trained_on):
            raise ValueError(
                "The agent has learnt from these episodes, and from more besides. Policies fitted to parts of them "
                "would say nothing of its own. Judge it by episodes that it has not seen."
            )
        return _cross_fitted(log)
    note = f"The policy was trained on {seen.sum():,} of these episodes, which were left out."
    return _assess(Log(state, data.part(~seen[log.experience.episodes])))._replace(note=note)
