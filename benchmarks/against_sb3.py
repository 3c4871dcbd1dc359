"""The default network against Stable-Baselines3 with ten times its CPU time, and against SBX with twice.

python benchmarks/against_sb3.py [--seconds S] [--store FOLDER] [NAME ...]

Each run is stored, so a stopped comparison goes on from where it was. Delete the store's "ours" after a change to the
library, and all of it after a change to this file or on another machine.
"""

import argparse
import functools
import importlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import third_party
from breadth import ROWS, greedy_return, mean_return
from matplotlib.figure import Figure

import gq_agent

SEEDS, EPISODES, PILOT_STEPS = 3, 20, 5_000
JUDGED_AT = (1 / 8, 1 / 4, 1 / 2, 1)  # shares of a peer's time
TUNING_TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Reacher-v5", "LunarLander-v3", "FlappyBird-v0"]
TUNING_TASKS.append("InvManagement-v1")
TASKS = {name: ROWS[name].make or functools.partial(gym.make, name) for name in TUNING_TASKS}
TASKS |= {name.partition(": ")[2]: task.make for name, task in third_party.TASKS.items()}


class Peer(NamedTuple):
    library: str
    on_policy: bool
    multiple: int  # of our CPU time


PEERS = {
    "SB3 PPO": Peer("stable_baselines3", True, 10),
    "SB3 SAC or DQN": Peer("stable_baselines3", False, 10),
    "SBX PPO": Peer("sbx", True, 2),
    "SBX SAC or DQN": Peer("sbx", False, 2),
}


class Point(NamedTuple):
    seconds: float
    steps: float
    score: float


def for_peers(name):
    """With flat observations, and amounts from -1 to 1, as SB3 advises.

    SB3's buffers have the space's type, so an integer space would round the normalised observations.
    """
    env = gym.wrappers.DtypeObservation(gym.wrappers.FlattenObservation(TASKS[name]()), np.float32)
    space = env.action_space
    if not isinstance(space, gym.spaces.Box):
        return env

    def amounts(action):
        amount = space.low + (action + 1) / 2 * (space.high - space.low)
        return (np.round(amount) if space.dtype.kind in "iu" else amount).astype(space.dtype)

    return gym.wrappers.TransformAction(env, amounts, gym.spaces.Box(-1, 1, space.shape))


def peer_model(name, peer, seed):
    """The library's defaults, on normalised observations, with changes that suit a short run."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    library = importlib.import_module(peer.library)
    env = make_vec_env(lambda: for_peers(name), 8 if peer.on_policy else 1, seed)
    env = VecNormalize(env, norm_reward=peer.on_policy)
    if peer.on_policy:
        return library.PPO("MlpPolicy", env, n_steps=256, seed=seed)
    if isinstance(env.action_space, gym.spaces.Box):
        return library.SAC("MlpPolicy", env, seed=seed)
    return library.DQN("MlpPolicy", env, learning_rate=5e-4, target_update_interval=1_000, seed=seed)


def peer_curve(name, peer_name, seed, seconds):
    """The peer's greedy return as its time goes by. The clock starts after its first update, which compiles."""
    import torch

    torch.set_num_threads(1)
    model, env = peer_model(name, PEERS[peer_name], seed), for_peers(name)
    points, started = [], None

    def choose(observation, _):
        return model.predict(model.env.normalize_obs(observation), deterministic=True)[0]

    def on_step(*_):
        nonlocal started
        if not model._n_updates:
            return True
        started = started or time.process_time()
        used = time.process_time() - started
        model.exploration_schedule = lambda _: max(1 - used / seconds / 0.3, 0.05)  # DQN's ε follows the time
        if used >= seconds * JUDGED_AT[len(points)]:
            points.append(Point(used, model.num_timesteps, mean_return(choose, env, EPISODES)))
            started = time.process_time() - used
        return len(points) < len(JUDGED_AT)

    model.learn(10**9, on_step)
    return [tuple(point) for point in points]


def timed_learning(name, seed, steps):
    gq_agent.GreedyGQAgent(TASKS[name](), seed=seed).learn(400)  # compiles
    agent, started = gq_agent.GreedyGQAgent(TASKS[name](), seed=seed), time.process_time()
    agent.learn(steps)
    return agent, time.process_time() - started


def our_run(name, seed, steps):
    agent, seconds = timed_learning(name, seed, steps)
    return seconds, steps, greedy_return(agent, TASKS[name](), EPISODES)


def steps_in(name, seconds):
    """How many steps we take in that time, going by a short run and then by one of a third of the time."""
    steps = PILOT_STEPS
    for share in (1 / 3, 1):
        steps = int(steps * share * seconds / timed_learning(name, SEEDS, steps)[1])
    return steps


def stored(folder, run, *arguments):
    """`run(*arguments)`, unless the folder already has its result."""
    path = folder / f"{' '.join(map(str, (run.__name__, *arguments)))}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run(*arguments)))
    return json.loads(path.read_text())


def peer_curves(name, seconds, store):
    """Medians over seeds."""
    curves = {}
    for peer_name, peer in PEERS.items():
        allowed = peer.multiple * seconds
        runs = [stored(store / "peers", peer_curve, name, peer_name, seed, allowed) for seed in range(SEEDS)]
        curves[peer_name] = [Point(*medians) for medians in np.median(runs, axis=0)]
    return curves


def compare(name, seconds, store):
    """Medians over seeds: our run of `seconds`; each peer's curve; and our runs of as many steps as each peer took."""

    def our_median(steps):
        runs = [stored(store / "ours", our_run, name, seed, int(steps)) for seed in range(SEEDS)]
        return Point(*np.median(runs, axis=0))

    curves = peer_curves(name, seconds, store)
    at_equal_steps = {peer_name: our_median(curve[-1].steps) for peer_name, curve in curves.items()}
    return our_median(stored(store / "ours", steps_in, name, seconds)), curves, at_equal_steps


def print_tables(results):
    rule = "|---|" + "--:|" * len(PEERS)
    print(f"The best score in the time\n\n| Task | Our seconds | Ours | {' | '.join(PEERS)} |\n{rule}--:|--:|")
    for name, (ours, curves, _) in results.items():
        bests = [max(point.score for point in curve) for curve in curves.values()]
        cells = [f"**{best:,.4g}**" if best > ours.score else f"{best:,.4g}" for best in bests]
        print(f"| {name} | {ours.seconds:.1f} | {ours.score:,.4g} | {' | '.join(cells)} |")
    print(f"\nAt equal steps: thousands of steps; theirs, ours\n\n| Task | {' | '.join(PEERS)} |\n{rule}")
    for name, (_, curves, at_equal_steps) in results.items():
        pairs = [(curves[peer_name][-1], at_equal_steps[peer_name]) for peer_name in PEERS]
        cells = [f"{theirs.steps / 1000:.0f}: {theirs.score:,.4g}, {ours.score:,.4g}" for theirs, ours in pairs]
        print(f"| {name} | {' | '.join(cells)} |")


def draw(results, path):
    n_rows = len(results) // 4 + 1  # with a panel to spare, for the legend
    figure = Figure((13, 2.7 * n_rows), layout="constrained")
    panels = figure.subplots(n_rows, 4).ravel()
    for axes, (name, (ours, curves, at_equal_steps)) in zip(panels, results.items(), strict=False):
        for label, curve in {"gq-agent": sorted([ours, *at_equal_steps.values()]), **curves}.items():
            seconds, _, scores = zip(*curve, strict=True)
            axes.plot(seconds, scores, "o-" if label == "gq-agent" else ".--", label=label)
        axes.set(title=name, xscale="log", xlabel="CPU seconds", ylabel="Greedy return")
    for axes in panels[len(results) :]:
        axes.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=10.0, help="our CPU time for a task")
    parser.add_argument("--store", type=Path, default=Path("build/against-sb3"))
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # JAX has no other way to keep to one thread
    names = [name for part in options.names for name in TASKS if part in name]
    results = {name: compare(name, options.seconds, options.store) for name in names}
    print_tables(results)
    draw(results, options.store / "peers.png")
