"""How good the default settings are, over ten seeds: `python benchmarks/learning.py [ENV ... | offline]`.

A score is the greedy policy's mean undiscounted return: exact where the model is known, else sampled.
"""

import sys
import time

import joblib
import numpy as np
from cases import random_transitions

from gq_agent import GreedyGQAgent, make_env
from gq_agent.environments.anatomy import Anatomy
from gq_agent.runs.rollouts import CUT_AFTER, play

TASKS = {  # steps, the score to reach, episodes to judge by
    "MountainCar-v0": (200_000, -110, 100),
    "CartPole-v1": (200_000, 475, 100),
    "Acrobot-v1": (200_000, -100, 100),
    "FrozenLake-v1": (500_000, 0.72, None),
    "Taxi-v4": (500_000, 7.8, None),
    "CliffWalking-v1": (500_000, -13, None),
    "Blackjack-v1": (500_000, -0.06, 100_000),
    "LunarLander-v3": (1_000_000, 200, 100),
    "offline": (500_000, -125, 100),  # MountainCar-v0, from uniformly random transitions
}


def exact_return(agent, env):
    anatomy = Anatomy.of(env)
    mdp, values = anatomy.mdp(), np.zeros(env.observation_space.n)
    policy = np.eye(mdp.n_actions)[agent.predict(np.arange(mdp.n_states))[0]]
    chain, rewards = mdp.chain(policy), (policy * mdp.rewards).sum(axis=1)
    for _ in range(anatomy.time_limit or CUT_AFTER):
        values = rewards + chain @ values
    return mdp.initial @ values


def trial(name, seed):
    steps, _, episodes = TASKS[name]
    env = make_env("MountainCar-v0" if name == "offline" else name)
    data = name == "offline" and random_transitions(
        make_env("MountainCar-v0", max_episode_steps=5000), steps, np.random.default_rng(seed)
    )
    started = time.process_time()
    agent = GreedyGQAgent().learn_offline(data) if data else GreedyGQAgent(env, seed=seed).learn(steps)
    seconds = time.process_time() - started
    return play(agent, env, episodes, 10_000 + seed).returns.mean() if episodes else exact_return(agent, env), seconds


if __name__ == "__main__":
    print(
        "| Environment | Steps | Target | Seeds that reach it | Median | "
        "Worst | CPU seconds a run |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for name in sys.argv[1:] or TASKS:
        scores, seconds = np.transpose(joblib.Parallel(-1)(joblib.delayed(trial)(name, seed) for seed in range(10)))
        steps, target, _ = TASKS[name]
        print(
            f"| {name} | {steps:,} | {target} | {np.sum(scores >= target)} of 10 | "
            f"{np.median(scores):.4g} | {scores.min():.4g} | {np.median(seconds):.1f} |",
            flush=True,
        )
