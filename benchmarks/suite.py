"""Default settings against Q-learning and QRC on 240 generated problems: `python benchmarks/suite.py [--tuning]`.

Problems with even numbers are for tuning, and those with odd ones are reported. `--list` prints each problem
that raised an alarm or fell short; a family's name keeps to that family.
"""

import sys
from typing import NamedTuple

import joblib
import numpy as np
from generated import FAMILIES, problem

ALGORITHMS = ("greedy-gq", "q-learning", "qrc")
SEEDS = 5
OVERSHOOT = 1.5  # features that approximate values near the largest allowed pass it somewhat, even when all is well
NEGLIGIBLE = 0.01  # of the problem's scale of values


class Verdict(NamedTuple):
    name: str
    beyond: np.ndarray  # for each algorithm, how many runs ended with values beyond what the rewards allow
    as_good: bool  # as Q-learning, in value error and in regret
    outcomes: np.ndarray  # (algorithms, seeds, the fields of an Outcome)


def judge(family, number, seeds=SEEDS, algorithms=ALGORITHMS):
    case = problem(family, number)
    outcomes = np.array([[case.run(algorithm, seed) for seed in range(seeds)] for algorithm in algorithms])
    ours, theirs = outcomes[0, :, :2], outcomes[1, :, :2]
    with np.errstate(over="ignore", invalid="ignore"):
        noise = 2 * (ours - theirs).std(axis=0, ddof=1) / np.sqrt(seeds)
    allowed = np.maximum.reduce([0.1 * theirs.mean(axis=0), noise, np.full(2, NEGLIGIBLE)])
    as_good = bool(np.all((ours - theirs).mean(axis=0) <= allowed))
    return Verdict(f"{family} {number}: {case.name}", (outcomes[:, :, 2] > OVERSHOOT).sum(axis=1), as_good, outcomes)


def row(title, verdicts):
    beyond = np.count_nonzero([verdict.beyond for verdict in verdicts], axis=0)
    stable = [verdict for verdict in verdicts if not verdict.beyond[1]]
    reach = np.array([verdict.outcomes[0, :, 2].max() for verdict in verdicts])
    errors = np.median([verdict.outcomes[:, :, 0].mean(axis=1) for verdict in stable] or [[np.nan] * 3], axis=0)
    return (
        f"| {title} | {len(verdicts)} | {' | '.join(map(str, beyond))} | {reach.max():.2f} | "
        f"{sum(verdict.as_good for verdict in stable)} of {len(stable)} | "
        f"{' / '.join(f'{each:.1%}' for each in errors)} |"
    )


if __name__ == "__main__":
    half, everything = 0 if "--tuning" in sys.argv else 1, []
    print(
        "| Family | Problems | Beyond: ours | Q-learning | QRC | Our largest reach | "
        "As good where stable | Median value error |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for family in [name for name in FAMILIES if name in sys.argv] or FAMILIES:
        verdicts = joblib.Parallel(-1)(
            joblib.delayed(judge)(family, number) for number in range(half, FAMILIES[family], 2)
        )
        everything += verdicts
        print(row(family, verdicts), flush=True)
    print(row("all", everything))
    for verdict in everything if "--list" in sys.argv else ():
        if verdict.beyond[:2].any() or not verdict.as_good or verdict.outcomes[0, :, 3].any():
            ours, theirs = (" ".join(f"{each:.3g}" for each in side.mean(axis=0)) for side in verdict.outcomes[:2])
            short = "SHORT " if not (verdict.as_good or verdict.beyond[1]) else ""
            print(f"{short}{verdict.name}; beyond {verdict.beyond}; ours {ours}; Q-learning {theirs}")
