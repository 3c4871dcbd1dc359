"""The seconds that each interface takes, on a small and a large input: `python benchmarks/interfaces.py [WORD ...]`.

Each is the quicker of two calls, so compiling is left out. None of these inputs chose a default.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd

from gq_agent import Agent, Transitions, ValuePredictor, check, compare, evaluate_offline, make_env, sweep

STEPS = 100_000


class Noise(gym.Env):
    """An environment that costs next to nothing, so that the time is the learner's."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.count = observation_space, action_space, 0
        observation_space.seed(0)
        self.observations = [observation_space.sample() for _ in range(500)]
        if len(observation_space.shape) == 3:  # a few things on an empty grid
            rng = np.random.default_rng(0)
            self.observations = [rng.random(each.shape) < 0.02 for each in self.observations]

    def reset(self, seed=None, options=None):
        return self.observations[0], {}

    def step(self, action):
        self.count += 1
        return self.observations[self.count % 500], float(self.count % 3), self.count % 97 == 0, False, {}


def box(*shape):
    return gym.spaces.Box(0, 1, shape, bool if len(shape) == 3 else np.float32)


def table(n_rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((n_rows, 3)), columns=["x", "y", "z"])
    frame["kind"], frame["action"] = rng.choice(list("abcd"), n_rows), rng.choice(["hold", "act", "wait"], n_rows)
    frame["reward"] = (frame["action"] == "act") * (frame["x"] - 0.5) + rng.normal(0, 0.3, n_rows)
    frame["episode"] = np.cumsum(rng.random(n_rows) < 0.1)
    return frame


def read(source):
    return Transitions.from_table(
        source, ["x", "y", "z", "kind"], "action", "reward", episode="episode", ends="terminated"
    )


def learning(env, steps=STEPS, kind=Agent, **settings):
    return lambda: kind(env, seed=0, **settings).learn(steps)


def garnet(states, **options):
    return make_env("Garnet", states=states, **options)


def rules():
    for name in ("double-q", "target-q", "minibatch-greedy-gq", "nested-greedy-gq", "vr-greedy-gq"):
        yield f"{name}, 100,000 steps", "30; 3,000 states", [learning(garnet(n), algorithm=name) for n in (30, 3_000)]
    yield "radius, 100,000 steps", "30; 3,000 states", [learning(garnet(n), radius=1e3) for n in (30, 3_000)]
    independent = {"sampling": "independent", "behavior_policy": "uniform"}
    yield (
        "independent sampling, likewise",
        "30; 3,000 states",
        [learning(garnet(n), **independent) for n in (30, 3_000)],
    )
    for name in ("tdc", "emphatic-td"):
        runs = [learning(garnet(n), kind=ValuePredictor, algorithm=name) for n in (30, 3_000)]
        yield f"{name}, 100,000 steps", "30; 3,000 states", runs


def spaces():
    two = gym.spaces.Discrete(2)
    yield (
        "Wide observations, 10,000 steps",
        "12; 1,000 values",
        [learning(Noise(box(n), two), 10_000) for n in (12, 1000)],
    )
    grids = [Noise(box(n, n, 4), two) for n in (8, 40)]
    yield "Grids, 10,000 steps", "8×8×4; 40×40×4", [learning(env, 10_000) for env in grids]
    yield "Box actions, 10,000 steps", "2; 30 dimensions", [learning(Noise(box(3), box(n)), 10_000) for n in (2, 30)]
    yield "Replay, 10,000 steps", "replay 1; 100", [learning("gq/Acrobot-v1", 10_000, replay=n) for n in (1, 100)]


def logs(folder):
    sizes, frames = "2,000; 200,000 rows", [table(n) for n in (2_000, 200_000)]
    paths = [Path(folder, f"{len(frame)}.csv") for frame in frames]
    for frame, path in zip(frames, paths, strict=True):
        frame.to_csv(path, index=False)
    data = list(map(read, frames))
    fitted = [(Agent(seed=0).learn_offline(each), each, frame) for each, frame in zip(data, frames, strict=True)]
    yield "from_table, a frame", sizes, [lambda frame=frame: read(frame) for frame in frames]
    yield "from_table, CSV", sizes, [lambda path=path: read(path) for path in paths]
    yield "learn_offline", sizes, [lambda each=each: Agent(seed=0).learn_offline(each) for each in data]
    yield "evaluate_offline, on its own log", sizes, [lambda each=each: evaluate_offline(*each[:2]) for each in fitted]
    yield "predict, a frame", sizes, [lambda each=each: each[0].predict(each[2]) for each in fitted]
    agent, policy = fitted[1][0], str(Path(folder, "policy.onnx"))
    agent.export(policy)
    session = onnxruntime.InferenceSession(policy)
    columns = {name: frames[1][name].to_numpy() for name in ("x", "y", "z", "kind")}
    inputs = [{name: values[:n] for name, values in columns.items()} for n in (2_000, None)]
    yield "The ONNX policy", sizes, [lambda each=each: session.run(None, each) for each in inputs]


def commands(folder):
    def fresh(command, env, **options):
        return lambda: command(env, logdir=tempfile.mkdtemp(dir=folder), workers=1, **options)

    envs = [garnet(n) for n in (30, 300)]
    yield "compare, 3 rules × 10 seeds", "30; 300 states", [fresh(compare, env) for env in envs]
    grids = [{"alpha": np.geomspace(0.001, 0.1, n).tolist()} for n in (4, 400)]
    yield (
        "sweep, 4 seeds × 10,000 steps",
        "4; 400 step sizes",
        [fresh(sweep, "MDP3", grid=grid, seeds=4, steps=10_000) for grid in grids],
    )
    yield "check", "30; 3,000 states", [lambda n=n: check(garnet(n), behavior_policy="uniform") for n in (30, 3_000)]


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Work | Inputs | Small | Large |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for group in (rules(), spaces(), logs(scratch), commands(scratch)):
            for title, sizes, calls in group if not sys.argv[1:] or group.__name__ in sys.argv[1:] else ():
                times = " | ".join(f"{min(seconds(call), seconds(call)):.2g}" for call in calls)
                print(f"| {title} | {sizes} | {times} |", flush=True)
