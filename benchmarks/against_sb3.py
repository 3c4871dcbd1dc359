"""On grids, against Stable-Baselines3's PPO and DQN with small convolutional networks and ten times our CPU time.

python benchmarks/against_sb3.py [--share S] [NAME ...]
"""

import argparse
import time

import gymnasium as gym
import joblib
import numpy as np
import torch
from breadth import ROWS, greedy_return
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import gq_agent


class Convolutions(BaseFeaturesExtractor):
    """MinAtar's own network (Young and Tian 2019): 16 filters of 3×3, and then 128 units."""

    def __init__(self, space):
        super().__init__(space, 128)
        channels, height, width = space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), 128),
            nn.ReLU(),
        )

    def forward(self, observations):
        return self.layers(observations)


def as_planes(name):
    """Channels first. MiniGrid's types, colours and states become one channel for each value."""
    env = gq_agent.make_env(name)

    def planes(observation):
        if isinstance(observation, dict):
            observation = np.dstack([np.eye(n)[observation["image"][..., at]] for at, n in enumerate((11, 6, 3))])
        return observation.transpose(2, 0, 1).astype(np.float32)

    return gym.wrappers.TransformObservation(env, planes, gym.spaces.Box(0, 1, planes(env.reset()[0]).shape))


def peer(kind, name, seconds):
    torch.set_num_threads(1)
    network = {"features_extractor_class": Convolutions, "net_arch": []}
    if kind is PPO:
        env = make_vec_env(lambda: as_planes(name), 8, seed=0)
        model = PPO("CnnPolicy", env, 1e-3, 128, 256, 4, ent_coef=0.01, policy_kwargs=network, seed=0)
    else:
        model = DQN(
            "CnnPolicy",
            as_planes(name),
            5e-4,
            50_000,
            1_000,
            target_update_interval=1_000,
            policy_kwargs=network,
            seed=0,
        )
    started = time.process_time()

    def on_step(*_):
        used = (time.process_time() - started) / seconds
        model.exploration_schedule = lambda _: max(1 - used / 0.3, 0.05)  # DQN's ε follows the time, not the steps
        return used < 1

    model.learn(10**9, on_step)
    return f"{greedy_return(model, as_planes(name), 5):.3g} ({model.num_timesteps:,} steps)"


def row(name, share):
    gq_agent.GreedyGQAgent(name).learn(64)  # compiles
    steps, started = int(ROWS[name].steps * share), time.process_time()
    agent = gq_agent.GreedyGQAgent(name, seed=0).learn(steps)
    seconds = time.process_time() - started
    ours, theirs = (
        greedy_return(agent, gq_agent.make_env(name), 5),
        [peer(kind, name, 10 * seconds) for kind in (PPO, DQN)],
    )
    return f"| {name} | {seconds:.1f} | {ours:.3g} ({steps:,} steps) | {' | '.join(theirs)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["Min"])
    parser.add_argument("--share", type=float, default=1.0, help="of the steps in breadth.py")
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    print("| Environment | Our CPU seconds | Ours | PPO | DQN |\n|---|--:|--:|--:|--:|")
    names = [name for part in options.names for name in ROWS if part in name]
    for line in joblib.Parallel(options.workers, return_as="generator")(
        joblib.delayed(row)(name, options.share) for name in names
    ):
        print(line, flush=True)
