"""Whole commands, by the wall clock: start-up, memory and sweeps. `python benchmarks/commands.py`."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import earlier
import psutil

from gq_agent import GreedyGQAgent

HERE = Path(__file__).parent
TRAIN, COMMAND = [str(HERE.parent / "train.py")], ["-m", "gq_agent"]
OFFLINE = """
import sys, cases, gq_agent, numpy
env = gq_agent.make_env("gq/MountainCar-v0", max_episode_steps=5000)
data = cases.random_transitions(env, int(sys.argv[1]), numpy.random.default_rng(0))
gq_agent.GreedyGQAgent().learn_offline(data, 1)
"""


def run(*arguments, watch=False, **variables):
    """Seconds, and with `watch` the peak MB of the process and its workers together."""
    with tempfile.TemporaryDirectory() as folder:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
        )
        while watch and process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children()]))
            time.sleep(0.03)
        if process.wait():
            raise SystemExit(f"{arguments} failed")
        return time.perf_counter() - started, peak / 2**20


def show(what, result):
    print(f"| {what} | {result} |", flush=True)


def first_runs():
    """With nothing compiled yet, and then with one setting changed, against release 0.2.0."""
    sources = {"now": str(HERE.parent), "0.2.0": earlier.environment()["PYTHONPATH"]}
    changes = ["", "--alpha 0.1", "--radius 10", "--regularization 1", "--centering true"]
    seconds = {(name, change): [] for name in sources for change in changes}
    for name in [*sources] * 3:
        with tempfile.TemporaryDirectory() as empty:
            for change in changes:
                gamma = ["--gamma", "1"] if "centering" in change else []  # MDP3's features hold no constant
                command = *COMMAND, "train", "--env", "MDP3", *change.split(), *gamma
                seconds[name, change].append(run(*command, NUMBA_CACHE_DIR=empty, PYTHONPATH=sources[name])[0])
    for change in changes:
        now, before = (statistics.median(seconds[name, change]) for name in sources)
        show(f"`train --env MDP3`, {f'then `{change}`' if change else 'cold'}", f"{now:.1f} s; 0.2.0: {before:.1f} s")


def start_up():
    with tempfile.TemporaryDirectory() as empty:
        show("`train.py --env MDP3`, first run", f"{run(*TRAIN, '--env', 'MDP3', NUMBA_CACHE_DIR=empty)[0]:.1f} s")
    commands = {
        "`train.py --env MDP3`, warm": [*TRAIN, "--env", "MDP3"],
        "`import stable_baselines3`": ["-c", "import stable_baselines3"],
        "`train.py --help`": [*TRAIN, "--help"],
    }
    rounds = [[run(*arguments)[0] for arguments in commands.values()] for _ in range(8)][1:]
    for name, seconds in zip(commands, zip(*rounds, strict=True), strict=True):
        show(name, f"{statistics.median(seconds):.2f} s")


def memory():
    for name, arguments in {
        "`train` on gq/MountainCar-v0, 2 million steps": [*TRAIN, "--env", "gq/MountainCar-v0", "--steps", "2e6"],
        "The same, 20 million": [*TRAIN, "--env", "gq/MountainCar-v0", "--steps", "2e7"],
        "`train` on a Garnet of 100,000 states, 10 million steps": [
            *TRAIN,
            "--env",
            "Garnet",
            "--env-option",
            "states=100000",
            "--steps",
            "1e7",
        ],
        "Collecting 1 million transitions, then `learn_offline`": ["-c", OFFLINE, "1000000"],
        "The same, 10 million": ["-c", OFFLINE, "10000000"],
    }.items():
        if "2 million" in name or "1 million" in name:
            run(*arguments, PYTHONPATH=str(HERE))  # so that the compiler's memory is not counted
        show(name, "{:.1f} s, {:.0f} MB".format(*run(*arguments, watch=True, PYTHONPATH=str(HERE))))


def sweeps():
    car = [*COMMAND, "sweep", "--env", "gq/MountainCar-v0", "--steps", "200000", "--seeds"]
    run(*car, "1")
    GreedyGQAgent("gq/MountainCar-v0").learn(1)
    agents, started = [GreedyGQAgent("gq/MountainCar-v0", seed=seed) for seed in range(100)], time.perf_counter()
    for agent in agents:
        agent.learn(200_000)
    single = (time.perf_counter() - started) / len(agents)
    one, two = (run(*car, "1000", "--workers", workers)[0] for workers in "12")
    show(
        "Sweep of 1,000 runs of 200,000 steps on gq/MountainCar-v0",
        f"{one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f}×",
    )
    show("Its speed on each of two cores, against `learn` alone", f"{1000 * single / (2 * two):.0%}")
    many = [
        *COMMAND,
        "sweep",
        "--env",
        "MDP3",
        "--steps",
        "1000",
        "--alpha",
        *(str(n / 200) for n in range(1, 11)),
        "--seeds",
    ]
    run(*many, "1")
    show("Sweep of 10,000 runs of 1,000 steps on MDP3", "{:.1f} s, {:.0f} MB".format(*run(*many, "1000", watch=True)))
    for result in ("figure1", "rate", "baird"):
        show(f"`reproduce {result}`", f"{run(*COMMAND, 'reproduce', result)[0]:.0f} s")


if __name__ == "__main__":
    print("| Command | Result |\n|---|---|")
    for part in (first_runs, start_up, memory, sweeps):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
