"""Episodes of a greedy policy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, kernel
from gq_agent.environments.compiled import CompiledEnv, Simulation, Simulator
from gq_agent.environments.masks import mask_of
from gq_agent.environments.wrapping import Wrapping
from gq_agent.exact.objective import Objective
from gq_agent.features.basis import ALL_VALID, first_best, row_loader
from gq_agent.features.encoder import Layout, Tables, feature_code
from gq_agent.support.aliases import Action, Info, Observation
from gq_agent.training.state import AgentState
from gq_agent.values import LinearValues

CUT_AFTER = 2_000  # steps, where the environment has no time limit
EVALUATION_EPISODES, EVALUATION_SEEDS = 10, 2**32  # evaluation starts from seeds that no training uses
_EXACT_STATES = 64  # up to this many, a policy's expected return is quicker to work out than to sample


class Episodes(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut: np.ndarray  # whether we ended the episode, and not the environment


@kernel
def _greedy_episodes(layout: Layout, simulator: Simulator) -> Compiled:
    n_actions = layout.n_actions
    load = row_loader(layout)
    action_values = feature_code(layout).action_values
    choose = first_best((n_actions,))
    reset, step, observe = simulator.code()

    def run(
        tables: Tables, visits: np.ndarray, theta: np.ndarray, simulation: Simulation, limit: int, out: np.ndarray
    ) -> int:
        q, visit = scratch(n_actions), visits[0]
        state, parameters, rng, observation = simulation
        for episode in range(len(out)):
            total, length, terminated = 0.0, 0, False
            while length < limit and not terminated:
                observe(state, parameters, observation)
                if not load(tables, visit, observation):
                    return episode
                action_values(tables, visit, theta, q)
                choose(q, visit.action)
                reward, ended = step(state, np.int64(visit.action[0]), parameters, rng)
                total, length, terminated = total + reward, length + 1, bool(ended)
            out[episode, 0] = total
            out[episode, 1] = length
            out[episode, 2] = terminated
            reset(state, parameters, rng)
        return ALL_VALID

    return run


def _play_compiled(
    values: LinearValues, base: CompiledEnv, n_episodes: int, limit: int, time_limit: int | None
) -> Episodes:
    basis = values.basis
    totals = np.empty((n_episodes, 3))
    limit = min(limit, time_limit or limit)
    run = _greedy_episodes(basis.layout, base.simulator)
    if run(basis.encoder.tables, basis.visits, values.theta, base.simulation, limit, totals) != ALL_VALID:
        raise basis.reader.invalid(base.simulation.observation.astype(float))
    return Episodes(totals[:, 0], totals[:, 1], (totals[:, 2] == 0) & (limit != time_limit))


def play(
    state: AgentState,
    env: gym.Env,
    n_episodes: int,
    seed: int,
    max_steps: int | None = None,
    on_step: Callable[[], None] | None = None,
) -> Episodes:
    wrapping = Wrapping.of(env)
    masked = state.settings.action_masks
    reader = state.values.reader
    restricted = masked or state.caution or state.settings.allowed is not None
    if (
        isinstance(state.values, LinearValues)
        and wrapping.compiled
        and wrapping.fusable
        and reader.is_own_row
        and not (wrapping.features or restricted or on_step)
    ):
        env.reset(seed=seed)
        return _play_compiled(
            state.values,
            wrapping.compiled,
            n_episodes,
            max_steps or wrapping.time_limit or CUT_AFTER,
            wrapping.time_limit,
        )

    def choose(observation: Observation, info: Info) -> Action:
        choices = state.decide(observation, reader.row(observation)[None], True, mask_of(env, info) if masked else None)
        action = state.actions.to_env(choices)[0]
        return action if state.actions.first is None else int(action)

    return play_policy(choose, env, n_episodes, seed, max_steps, on_step)


def greedy_returns(
    state: AgentState,
    get_env: Callable[[], gym.Env],
    objective: Objective | None,
    thetas: np.ndarray,
    seeds: Sequence[int],
) -> np.ndarray:
    """The mean return of each θ's greedy policy, or NaN for state values. `state` supplies the features."""
    if state.settings.rule.state_values:
        return np.full(len(thetas), np.nan)
    if objective and objective.mdp.n_states <= _EXACT_STATES:
        return objective.greedy_returns(thetas, objective.time_limit or CUT_AFTER)
    twin, means = state.reseeded(state.seed), []
    for theta, seed in zip(thetas, seeds, strict=True):
        twin.learning.task.theta[:] = theta
        means.append(play(twin, get_env(), EVALUATION_EPISODES, EVALUATION_SEEDS + seed).returns.mean())
    return np.array(means)


def play_policy(
    choose: Callable[[Observation, Info], Action],
    env: gym.Env,
    n_episodes: int,
    seed: int,
    max_steps: int | None = None,
    on_step: Callable[[], None] | None = None,
) -> Episodes:
    limit = max_steps or Wrapping.of(env).time_limit or CUT_AFTER
    episodes = Episodes(np.zeros(n_episodes), np.zeros(n_episodes), np.ones(n_episodes, bool))
    observation, info = env.reset(seed=seed)
    for episode in range(n_episodes):
        for _ in range(limit):
            if on_step:
                on_step()
            observation, reward, terminated, truncated, info = env.step(choose(observation, info))
            episodes.returns[episode] += reward
            episodes.lengths[episode] += 1
            if terminated or truncated:
                episodes.cut[episode] = False
                break
        if on_step:
            on_step()
        observation, info = env.reset()
    return episodes
