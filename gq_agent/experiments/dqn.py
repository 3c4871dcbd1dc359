"""Stable-Baselines3's DQN as a trial, with one set of settings for every environment."""

from __future__ import annotations

import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

from gq_agent.experiments.rollouts import play
from gq_agent.experiments.trials import EVALUATION_EPISODES, EVALUATION_SEEDS, FINISHED, Job, Trial, mean_since_last
from gq_agent.finite.objective import Objective


def run_dqn(job: Job, env: Any, seed: int, gamma: float, objective: Objective | None) -> Trial:
    torch.set_num_threads(1)
    space, first_action = env.observation_space, int(env.action_space.start)
    numbered = isinstance(space, gym.spaces.Discrete) and space.start == 0
    if not (numbered or isinstance(space, gym.spaces.Box)):
        env = gym.wrappers.FlattenObservation(env)
    env = gym.wrappers.TransformAction(
        env, lambda action: int(action) + first_action, gym.spaces.Discrete(env.action_space.n)
    )
    monitor = Monitor(env)
    model = DQN(
        "MlpPolicy",
        monitor,
        job.learning_rate,
        buffer_size=min(job.steps, 100_000),
        learning_starts=min(job.steps // 10, 1_000),
        batch_size=64,
        gamma=gamma,
        target_update_interval=500,
        exploration_fraction=0.2,
        seed=seed,
        device="cpu",
    )
    points, totals, regrets = set(job.grid.tolist()), [], []

    def record(*_: Any) -> bool:
        if model.num_timesteps in points:
            totals.append((sum(monitor.get_episode_rewards()), len(monitor.get_episode_rewards())))
            if objective and numbered and gamma < 1:
                regrets.append(objective.policy_regret(model.predict(np.arange(space.n), deterministic=True)[0]))
        return model.num_timesteps < job.steps

    record()
    started = time.thread_time()
    model.learn(job.steps, callback=record)
    seconds = time.thread_time() - started
    curves = {"return": mean_since_last(*np.transpose(totals))} | ({"regret": np.array(regrets)} if regrets else {})
    return Trial(
        seed,
        FINISHED,
        seconds,
        float(play(model, env, EVALUATION_EPISODES, EVALUATION_SEEDS + seed).returns.mean()),
        curves,
    )
