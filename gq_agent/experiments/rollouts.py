"""Episodes of an agent's greedy policy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gq_agent.agent import Agent
from gq_agent.environments.anatomy import Anatomy
from gq_agent.environments.vector import mask_of

CUT_AFTER = 2_000  # steps, where the environment has no time limit


class Episodes(NamedTuple):
    returns: np.ndarray
    lengths: np.ndarray
    cut: np.ndarray  # whether we ended the episode, and not the environment


def play(
    agent: Any,
    env: gym.Env,
    n_episodes: int,
    seed: int,
    max_steps: int | None = None,
    on_step: Callable[[], None] | None = None,
) -> Episodes:
    """`agent` is anything with `predict`."""
    anatomy = Anatomy.of(env)
    limit = max_steps or anatomy.time_limit or CUT_AFTER
    brain = agent.brain if isinstance(agent, Agent) else None
    masked = bool(brain and brain.settings.action_masks)
    observation, info = env.reset(seed=seed)
    if (
        brain
        and brain.readout.reader.is_own_row
        and anatomy.fusable
        and not (anatomy.features or masked or brain.coverage or on_step)
    ):
        limit = min(limit, anatomy.time_limit or limit)
        base = anatomy.base
        totals = brain.readout.greedy_episodes(agent.theta, base.simulator, base.simulation, limit, n_episodes)
        return Episodes(totals[:, 0], totals[:, 1], (totals[:, 2] == 0) & (limit != anatomy.time_limit))
    episodes = Episodes(np.zeros(n_episodes), np.zeros(n_episodes), np.ones(n_episodes, bool))
    for episode in range(n_episodes):
        for _ in range(limit):
            if on_step:
                on_step()
            masks = {"action_masks": mask_of(env, info)} if masked else {}
            observation, reward, terminated, truncated, info = env.step(
                int(agent.predict(observation, deterministic=True, **masks)[0])
            )
            episodes.returns[episode] += reward
            episodes.lengths[episode] += 1
            if terminated or truncated:
                episodes.cut[episode] = False
                break
        if on_step:
            on_step()
        observation, info = env.reset()
    return episodes
