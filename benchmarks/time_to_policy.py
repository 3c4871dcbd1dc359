"""CPU time to a policy that scores −110 on stock MountainCar-v0, against RL Zoo's DQN. Evaluation is not counted."""

import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN

from gq_agent import GreedyGQAgent
from gq_agent.runs.rollouts import play_policy

ZOO = {
    "learning_rate": 4e-3,
    "batch_size": 128,
    "buffer_size": 10_000,
    "learning_starts": 1000,
    "gamma": 0.98,
    "target_update_interval": 600,
    "train_freq": 16,
    "gradient_steps": 8,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.07,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_STEPS, GOAL = 120_000, -110


def score(model, episodes=100):
    def choose(observation, _):
        return int(model.predict(observation, deterministic=True)[0])

    return play_policy(choose, gym.make("MountainCar-v0"), episodes, 10_000).returns.mean()


def ours(name):
    """The shortest run, with default settings, that reaches the goal on eight seeds of ten."""
    GreedyGQAgent(name).learn(1)
    for steps in (25_000, 50_000, 75_000, 100_000, 150_000, 200_000):
        seconds, reached = [], 0
        for seed in range(10):
            started = time.process_time()
            agent = GreedyGQAgent(name, seed=seed).learn(steps)
            seconds.append(time.process_time() - started)
            reached += score(agent) >= GOAL
            if seed - reached >= 2:
                break
        if reached >= 8:
            return steps, np.median(seconds)
    raise SystemExit(f"{name} did not reach {GOAL}")


def dqn(seed):
    """Seconds for the whole recipe, its final score, and the seconds to the first of 24 checks that passed."""
    torch.set_num_threads(1)
    model, checking, passed = DQN("MlpPolicy", "MountainCar-v0", seed=seed, **ZOO), 0.0, []

    def check(*_):
        nonlocal checking
        if model.num_timesteps % 5000 == 0 and not passed:
            paused = time.process_time()
            if score(model, 10) >= GOAL - 15 and score(model) >= GOAL:
                passed.append(paused - started - checking)
            checking += time.process_time() - paused
        return True

    started = time.process_time()
    model.learn(ZOO_STEPS, check)
    return time.process_time() - started - checking, score(model), passed


if __name__ == "__main__":
    whole, final, passed = dqn(0)
    print(
        f"DQN: {ZOO_STEPS:,} steps in {whole:.0f} s, final score {final:.0f}; first passed",
        f"after {passed[0]:.0f} s" if passed else "never",
    )
    for name in ("MountainCar-v0", "gq/MountainCar-v0"):
        steps, seconds = ours(name)
        print(
            f"Ours, trained on {name}: {steps:,} steps in {seconds:.3g} s, "
            f"{min([whole, *passed]) / seconds:,.0f}× sooner"
        )
