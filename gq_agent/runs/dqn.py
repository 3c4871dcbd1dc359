"""Stable-Baselines3's DQN as a trial, with one set of settings for every environment."""

import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

from gq_agent.exact.objective import Objective
from gq_agent.runs.curves import mean_since_last
from gq_agent.runs.jobs import FINISHED, Job, Trial
from gq_agent.runs.rollouts import EVALUATION_EPISODES, EVALUATION_SEEDS, play_policy


def run_dqn(job: Job, env: gym.Env, seed: int, gamma: float, objective: Objective | None) -> Trial:
    torch.set_num_threads(1)
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise ValueError("DQN needs Discrete actions")
    n_actions = int(env.action_space.n)
    space, first_action = env.observation_space, int(env.action_space.start)
    n_states = int(space.n) if isinstance(space, gym.spaces.Discrete) and space.start == 0 else 0
    if not (n_states or isinstance(space, gym.spaces.Box)):
        env = gym.wrappers.FlattenObservation(env)
    env = gym.wrappers.TransformAction(env, lambda action: int(action) + first_action, gym.spaces.Discrete(n_actions))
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

    def record(*_: object) -> bool:
        if model.num_timesteps in points:
            totals.append((sum(monitor.get_episode_rewards()), len(monitor.get_episode_rewards())))
            if objective and n_states and objective.has_regret:
                regrets.append(objective.policy_regret(model.predict(np.arange(n_states), deterministic=True)[0]))
        return model.num_timesteps < job.steps

    record()
    started = time.thread_time()
    model.learn(job.steps, callback=record)
    seconds = time.thread_time() - started
    curves = {"return": mean_since_last(*np.transpose(totals))} | ({"regret": np.array(regrets)} if regrets else {})
    played = play_policy(
        lambda observation, _: int(model.predict(observation, deterministic=True)[0]),
        env,
        EVALUATION_EPISODES,
        EVALUATION_SEEDS + seed,
    )
    return Trial(seed, FINISHED, seconds, float(played.returns.mean()), curves)
