"""Default settings on environments as they come: the median greedy return, and the time that learning takes.

python benchmarks/breadth.py [--seeds N] [--share S] [NAME ...]

A NAME picks the rows that contain it, and "network" those whose default is a network.
`--share` shortens every run to that share of its steps.
"""

import argparse
import functools
import gc
import resource
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import joblib
import numpy as np
from sparse_tasks import deep_sea, maze, river_swim, sparse_car
from tasks import Inventory, access_control_share, inventory_share, with_noise

import gq_agent

EPISODES, LONGEST_EPISODE = 100, 10_000


def mean_return(choose, env, episodes):
    """Of `choose(observation, step)`."""
    returns = np.zeros(episodes)
    for episode in range(episodes):
        observation, _ = env.reset(seed=10**6 + episode)
        for step in range(LONGEST_EPISODE):
            observation, reward, terminated, truncated, _ = env.step(choose(observation, step))
            returns[episode] += reward
            if terminated or truncated:
                break
    return returns.mean()


def greedy_return(agent, env, episodes=EPISODES):
    return mean_return(lambda observation, _: agent.predict(observation, deterministic=True)[0], env, episodes)


def share_of_best(agent):
    """The greedy policy's exact value in the first state, over the best."""
    mdp = agent.env.unwrapped.mdp
    policy = agent.predict(np.arange(mdp.n_states))[0]
    return mdp.policy_values(policy, agent.gamma)[0] / mdp.optimal_values(agent.gamma)[0]


class Row(NamedTuple):
    steps: int
    target: float
    make: Callable | None = None  # by default, the row's name is the environment's
    score: Callable | None = None
    replay: int | None = None


ROWS = {
    **{
        f"MinAtar/{game}-v1": Row(2_000_000, target)
        for game, target in {"Breakout": 30, "Asterix": 30, "Freeway": 55, "Seaquest": 30, "SpaceInvaders": 80}.items()
    },
    **{f"MiniGrid-{name}-v0": Row(200_000, 0.9) for name in ("Empty-8x8", "DoorKey-5x5", "DoorKey-6x6")},
    "MiniGrid-MultiRoom-N4-S5-v0": Row(2_000_000, 0.5),
    "MiniGrid-KeyCorridorS3R3-v0": Row(2_000_000, 0.7),
    "Deep Sea 30": Row(500_000, 0.99, lambda: gq_agent.make_env(deep_sea(30)), share_of_best),
    "RiverSwim 30": Row(500_000, 0.99, lambda: gq_agent.make_env(river_swim(30)), share_of_best),
    "Mountain Car, paid at the goal": Row(200_000, 0.9, sparse_car),
    "Pendulum-v1": Row(100_000, -170),
    "InvertedPendulum-v5": Row(100_000, 950),
    "MountainCarContinuous-v0": Row(200_000, 90),
    "AccessControl": Row(2_000_000, 0.98, score=access_control_share),
    "Inventory": Row(500_000, 0.96, Inventory, inventory_share),
    "Inventory, less 1,000 a step": Row(500_000, 0.96, functools.partial(Inventory, 1_000.0), inventory_share),
    **{
        f"{name}, replay=16": Row(steps, target, functools.partial(gym.make, name), replay=16)
        for name, steps, target in (
            ("MountainCar-v0", 20_000, -110),
            ("CartPole-v1", 10_000, 475),
            ("Acrobot-v1", 50_000, -100),
        )
    },
}
NETWORK_ROWS = {
    "LunarLander-v3": Row(200_000, 230),
    "LunarLanderContinuous-v3": Row(200_000, 200),
    "FlappyBird-v0": Row(200_000, 250, lambda: gym.make("flappy_bird_gymnasium:FlappyBird-v0", 3_000, use_lidar=False)),
    "InvManagement-v1": Row(100_000, 420, lambda: gym.make("or_gymnasium:InvManagement-v1")),
    "CartPole-v1, 60 of noise": Row(200_000, 450, lambda: with_noise("CartPole-v1", 60)),
    "MountainCar-v0, 5 of noise": Row(200_000, -110, lambda: with_noise("MountainCar-v0", 5)),
    "A maze, paid at the goal, 5 of noise": Row(200_000, 0.9, lambda: with_noise(maze([0.2, 0.8, 0.2]), 5)),
    "Hopper-v5": Row(1_000_000, 2_000),
    "Walker2d-v5": Row(1_000_000, 2_000),
    "Reacher-v5": Row(1_000_000, -6),
    "HalfCheetah-v5": Row(1_000_000, 5_000),
}
ROWS |= NETWORK_ROWS


class Timed(gym.Wrapper):
    """Adds up the CPU time that the environment takes."""

    seconds = 0.0

    def _timed(self, method, *arguments, **options):
        started = time.thread_time()
        result = method(*arguments, **options)
        self.seconds += time.thread_time() - started
        return result

    def step(self, action):
        return self._timed(self.env.step, action)

    def reset(self, **options):
        return self._timed(self.env.reset, **options)


def run(name, seed, share=1.0, **settings):
    """The score; the learner's and the environment's microseconds a step; and the process's peak megabytes."""
    row = ROWS[name]
    gc.collect()  # the last run's agents
    make, steps = row.make or functools.partial(gq_agent.make_env, name), int(row.steps * share)
    settings = {"replay": row.replay} | settings
    gq_agent.GreedyGQAgent(Timed(make()), seed=seed, **settings).learn(400)  # compiles
    env = Timed(make())
    agent, started = gq_agent.GreedyGQAgent(env, seed=seed, **settings), time.thread_time()
    agent.learn(steps)
    seconds = time.thread_time() - started
    score = row.score(agent) if row.score else greedy_return(agent, make())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return score, (seconds - env.seconds) / steps * 1e6, env.seconds / steps * 1e6, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    names = [
        name for part in options.names for name in ROWS if part in name or (part == "network" and name in NETWORK_ROWS)
    ]
    results = joblib.Parallel(options.workers, return_as="generator")(
        joblib.delayed(run)(name, seed, options.share) for name in names for seed in range(options.seeds)
    )
    print("| Environment | Steps | Target | Median | Seeds | Learner, µs | Environment, µs | Peak MB |")
    print("|---|--:|--:|--:|---|--:|--:|--:|")
    for name in names:
        scores, ours, theirs, megabytes = zip(*(next(results) for _ in range(options.seeds)), strict=True)
        print(
            f"| {name} | {int(ROWS[name].steps * options.share):,} | {ROWS[name].target:g} | "
            f"{statistics.median(scores):.4g} | {', '.join(f'{score:.3g}' for score in scores)} | "
            f"{statistics.median(ours):.1f} | {statistics.median(theirs):.1f} | {max(megabytes):.0f} |",
            flush=True,
        )
