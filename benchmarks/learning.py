"""How good the default settings are: `python benchmarks/learning.py [--seeds N] [ROW ...]`.

A score is the greedy policy's mean undiscounted return: exact where the model is known, else sampled.
"""

import argparse
import time

import joblib
import numpy as np
from cases import random_transitions

from gq_agent import GreedyGQAgent, make_env
from gq_agent.agents.base import learner_of
from gq_agent.environments.making import exact_model
from gq_agent.runs.rollouts import CUT_AFTER, play

TASKS = {  # steps, the score to reach, episodes to judge by
    "MountainCar-v0": (100_000, -110, 100),
    "CartPole-v1": (100_000, 475, 100),
    "Acrobot-v1": (100_000, -100, 100),
    "FrozenLake-v1": (250_000, 0.72, None),
    "Taxi-v4": (250_000, 7.8, None),
    "CliffWalking-v1": (250_000, -13, None),
    "Blackjack-v1": (250_000, -0.06, 100_000),
    "offline": (250_000, -125, 100),  # MountainCar-v0, from uniformly random transitions
}
TASKS |= {f"{name}, in 200 calls": TASKS[name] for name in ("MountainCar-v0", "CartPole-v1", "Acrobot-v1", "Taxi-v4")}


def exact_return(agent, env):
    (mdp, wrapping), values = exact_model(env), np.zeros(env.observation_space.n)
    policy = np.eye(mdp.n_actions)[agent.predict(np.arange(mdp.n_states))[0]]
    chain, rewards = mdp.chain(policy), (policy * mdp.rewards).sum(axis=1)
    for _ in range(wrapping.time_limit or CUT_AFTER):
        values = rewards + chain @ values
    return mdp.initial @ values


def trial(row, seed):
    (steps, _, episodes), (name, _, in_pieces) = TASKS[row], row.partition(", ")
    env = make_env("MountainCar-v0" if name == "offline" else name)
    data = name == "offline" and random_transitions(
        make_env("MountainCar-v0", max_episode_steps=5000), steps, np.random.default_rng(seed)
    )
    started = time.process_time()
    agent, calls = (
        GreedyGQAgent().learn_offline(data) if data else GreedyGQAgent(env, seed=seed),
        200 if in_pieces else 1,
    )
    for _ in range(0 if data else calls):
        agent.learn(steps // calls, reset_num_timesteps=False)
    seconds = time.process_time() - started
    return play(learner_of(agent).state, env, episodes, 10_000 + seed).returns.mean() if episodes else exact_return(
        agent, env
    ), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    print(
        "| Environment | Steps | Target | Seeds that reach it | Median | "
        "Worst | CPU seconds a run |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    options = parser.parse_args()
    for name in options.names or TASKS:
        scores, seconds = np.transpose(
            joblib.Parallel(-1)(joblib.delayed(trial)(name, seed) for seed in range(options.seeds))
        )
        steps, target, _ = TASKS[name]
        print(
            f"| {name} | {steps:,} | {target} | {np.sum(scores >= target)} of {options.seeds} | "
            f"{np.median(scores):.4g} | {scores.min():.4g} | {np.median(seconds):.1f} |",
            flush=True,
        )
