"""Default settings on other people's environments that nothing was tuned on, beside random play and a rule of thumb.

pip install --no-deps -r benchmarks/third-party.txt
python benchmarks/third_party.py [--seeds N] [NAME ...]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import joblib
import numpy as np
from breadth import greedy_return, mean_return

import gq_agent

EPISODES = 20


def minecart():
    import mo_gymnasium

    return mo_gymnasium.wrappers.LinearReward(mo_gymnasium.make("minecart-v0"), np.ones(3))


def motor():
    import gym_electric_motor

    return gym.wrappers.TimeLimit(gym_electric_motor.make("Cont-CC-PMSM-v0", visualization=[]), 1_000)


def tetris():
    """The wrapper declares values of up to 7, and gives larger ones."""
    from tetris_gymnasium.envs import Tetris
    from tetris_gymnasium.wrappers.observation import FeatureVectorObservation

    env = FeatureVectorObservation(Tetris())
    env.observation_space = gym.spaces.Box(0, 255, env.observation_space.shape, np.uint8)
    return gym.wrappers.TimeLimit(env, 2_000)


def buy_after_a_fall(prices, step):
    return int(prices[-1, 1] < 0)


def head_for_the_goal(seen, step):
    return np.clip(3 * (seen["desired_goal"] - seen["achieved_goal"]) - seen["observation"][2:], -1, 1)


def mine_straight_ahead(seen, step):
    """The cart starts out facing a mine, and turns by 40° at a time."""
    x, y, speed, sine, cosine, *load = seen
    mine, left, accelerate, brake, coast = 0, 1, 3, 4, 5
    if sum(load) > 0.99:
        facing_home = x * cosine + y * sine < -0.93 * np.hypot(x, y)
        return left if not facing_home else accelerate if speed < 0.01 else coast
    if np.hypot(x - 0.84, y - 0.84) < 0.14:
        return brake if speed > 0.001 else mine
    return accelerate if speed < 0.01 else coast


def proportional_currents(seen, step):
    state, wanted = seen
    direct, quadrature = 5 * (wanted - state[5:7])
    angles = np.pi * state[12] - 2 * np.pi / 3 * np.arange(3)
    return np.clip(direct * np.cos(angles) - quadrature * np.sin(angles), -1, 1)


def drop_side_by_side(seen, step):
    """Each piece goes to the left, the middle or the right in turn."""
    left, right, drop = 0, 1, 5
    moves = [left, left, left, drop, drop, right, right, right, drop]
    return moves[step % len(moves)]


def steer_to_the_lane(seen, step):
    offset, heading = (seen["reference_state"] - seen["state"])[:2, 0]
    return np.clip([0.1 * offset + heading], -1, 1)


class Task(NamedTuple):
    make: Callable
    steps: int
    rule_of_thumb: Callable


TASKS = {
    "gym-anytrading: stocks-v0": Task(lambda: gym.make("gym_anytrading:stocks-v0"), 200_000, buy_after_a_fall),
    "gymnasium-robotics: PointMaze_UMazeDense-v3": Task(
        lambda: gym.make("gymnasium_robotics:PointMaze_UMazeDense-v3"), 200_000, head_for_the_goal
    ),
    "mo-gymnasium: minecart-v0": Task(minecart, 200_000, mine_straight_ahead),
    "gym-electric-motor: Cont-CC-PMSM-v0": Task(motor, 100_000, proportional_currents),
    "tetris-gymnasium: Tetris": Task(tetris, 100_000, drop_side_by_side),
    "highway-env: lane-keeping-v0": Task(lambda: gym.make("highway_env:lane-keeping-v0"), 50_000, steer_to_the_lane),
}


def yardsticks(name):
    env = TASKS[name].make()
    env.action_space.seed(0)
    random = mean_return(lambda *_: env.action_space.sample(), env, EPISODES)
    return random, mean_return(TASKS[name].rule_of_thumb, env, EPISODES)


def run(name, seed):
    """The greedy return, and the CPU seconds of learning."""
    task = TASKS[name]
    gq_agent.GreedyGQAgent(task.make(), seed=seed).learn(400)  # compiles
    agent, started = gq_agent.GreedyGQAgent(task.make(), seed=seed), time.thread_time()
    agent.learn(task.steps)
    seconds = time.thread_time() - started
    return greedy_return(agent, task.make(), EPISODES), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print(
        "| Environment | Steps | Random | Rule of thumb | Median | Seeds | CPU seconds |\n|---|--:|--:|--:|--:|---|--:|"
    )
    for name in [name for part in options.names for name in TASKS if part in name]:
        jobs = [joblib.delayed(run)(name, seed) for seed in range(options.seeds)]
        *runs, (random, rule) = joblib.Parallel(-1)([*jobs, joblib.delayed(yardsticks)(name)])
        scores, seconds = zip(*runs, strict=True)
        print(
            f"| {name} | {TASKS[name].steps:,} | {random:.4g} | {rule:.4g} | {statistics.median(scores):.4g} | "
            f"{', '.join(f'{score:.4g}' for score in scores)} | {statistics.median(seconds):.0f} |",
            flush=True,
        )
