"""From a log to a policy and a verdict, against the truth of the simulators.

python benchmarks/logs.py policies|estimates|scale [--tuning] [--logs N]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import earlier
import joblib
import numpy as np
import polars as pl
from simulators import HELD_OUT, TUNED_ON
from worlds import Segments

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline

EPSILONS, SIZES = (1.0, 0.3, 0.03), (300, 3_000, 20_000)
LOGGERS = [
    *((epsilon, False) for epsilon in EPSILONS),
    (0.1, True),
]  # ε, and whether it explores around the best policy


def data_of(simulator, episodes, epsilon, seed, expert=False, **changes):
    return Transitions.from_table(simulator.log(episodes, epsilon, seed, expert), **simulator.options | changes)


def true_value(simulator, agent, episodes=40_000):
    return simulator.value(simulator.following(lambda rows: agent.predict(rows)[0]), episodes)


def fitted_value(simulator, episodes, epsilon, seed, expert):
    return true_value(simulator, GreedyGQAgent().learn_offline(data_of(simulator, episodes, epsilon, seed, expert)))


def policies(simulators, n_logs):
    print("| Simulator | ε | Logging | Best | " + " | ".join(f"{size:,} episodes" for size in SIZES) + " |")
    print("|---|--:|--:|--:|" + "--:|" * len(SIZES))
    for simulator, (epsilon, expert) in itertools.product(simulators, LOGGERS):
        logged, best, cells = simulator.value(simulator.logging(epsilon, expert)), simulator.value(simulator.best), []
        for size in SIZES:
            seeds = range(n_logs if size < max(SIZES) else 1)
            values = np.array(
                joblib.Parallel()(
                    joblib.delayed(fitted_value)(simulator, size, epsilon, seed, expert) for seed in seeds
                )
            )
            cells.append(f"{np.median(values - logged) / (best - logged):.0%}; {values.min() / logged - 1:+.1%}")
        epsilon = f"{epsilon}, expert" if expert else epsilon
        print(
            f"| {type(simulator).__name__} | {epsilon} | {logged:.1f} | {best:.1f} | {' | '.join(cells)} |", flush=True
        )


def judged(simulator, seed):
    """One log's outcome. The logs take turns at each ε, at having probabilities, and at being the training data."""
    epsilon, changes = EPSILONS[seed % 3], {} if seed % 2 else {"action_probability": None}
    data = data_of(simulator, 1_000, epsilon, seed, **changes)
    agent = GreedyGQAgent().learn_offline(data)
    report = evaluate_offline(
        agent, data if seed % 5 == 0 else data_of(simulator, 1_000, epsilon, 10**6 + seed, **changes)
    )
    truth, logged = true_value(simulator, agent, 20_000), simulator.value(simulator.logging(epsilon), 20_000)
    low, high = report.interval
    better = report.verdict == "better"
    return epsilon, abs(report.value / truth - 1), low <= truth <= high, better, better and truth <= logged


def estimates(simulators, n_logs):
    print("| Simulator | ε | Logs | Median error | Within 10% | Interval holds the truth | Said better | Wrongly |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for simulator in simulators:
        rows = np.array(joblib.Parallel()(joblib.delayed(judged)(simulator, seed) for seed in range(n_logs)))
        for epsilon in EPSILONS:
            _, errors, held, better, wrong = rows[rows[:, 0] == epsilon].T
            counts = " | ".join(f"{each.sum():.0f}" for each in (errors <= 0.1, held, better, wrong))
            print(
                f"| {type(simulator).__name__} | {epsilon} | {len(errors)} | {np.median(errors):.1%} | {counts} |",
                flush=True,
            )


def _commands(path, options, environment):
    """The wall seconds of `train` and of `evaluate`, and the larger peak of megabytes."""
    columns = ["--observation", *options["observation"]]
    columns += [f"--{name}={value}" for name, value in options.items() if name != "observation" and value]
    seconds, peaks = [], []
    with tempfile.TemporaryDirectory() as folder:
        for step in (["train", *columns], ["evaluate", "log_greedy-gq_1"]):
            command, started = [sys.executable, "-m", "gq_agent", *step, "--dataset", path], time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            seconds.append(time.perf_counter() - started)
            peaks.append(usage.ru_maxrss / 1024)
    return *seconds, max(peaks)


def scale(simulators, largest):
    """Two commands, as a user runs them, on one file. The smallest is run twice, so that compiling is left out."""
    narrow, wide = simulators[0], Segments(0, size=4, n_idle=46, length=8, habit="skewed", raw=True)
    makers = {4: (lambda n: narrow.log(n, 0.3, 0), narrow.options), 50: (lambda n: wide.log(n, 0), wide.options)}
    print("| Columns | Rows | Release | train, s | evaluate, s | Peak MB |\n|--:|--:|---|--:|--:|--:|")
    for n_columns, (make, options) in makers.items():
        length, releases = (
            len(make(2_000)) / 2_000,
            {"Now": None} | ({"0.2.0": earlier.environment()} if n_columns < 50 else {}),
        )
        for rows in (10**power for power in range(5, 8) if 10**power <= largest):
            with tempfile.TemporaryDirectory() as folder:
                pl.from_pandas(make(int(rows / length))).write_csv(path := Path(folder) / "log.csv")
                for release, environment in releases.items():
                    if rows == 10**5:
                        _commands(path, options, environment)
                    train, evaluate, peak = _commands(path, options, environment)
                    print(
                        f"| {n_columns} | {rows:,} | {release} | {train:.1f} | {evaluate:.1f} | {peak:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["policies", "estimates", "scale"])
    parser.add_argument("--tuning", action="store_true", help="use the two simulators that chose the defaults")
    parser.add_argument("--logs", type=int, help="logs for each row; for scale, the most rows")
    parser.add_argument("--workers", type=int, default=-1)
    options = parser.parse_args()
    study, count = {"policies": (policies, 5), "estimates": (estimates, 100), "scale": (scale, 10**6)}[options.study]
    with joblib.parallel_config(n_jobs=options.workers):
        study(TUNED_ON if options.tuning else HELD_OUT, options.logs or count)
