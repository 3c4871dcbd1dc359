"""Can `evaluate_offline` be trusted? Generated logs with known values, judged by themselves and by a second log.

python benchmarks/verdicts.py [--tuning] [--logs N] [--first N] [FAMILY ...]
"""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd
from worlds import Ring, Scatter, Segments, Shop, Waves

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline

HABITS = ["uniform", "skewed"]
# A family is a kind of world, and the options and numbers of episodes that its logs are drawn from.
TUNING = {
    "one step": (Waves, {"n_idle": [0, 8, 40], "raw": [True], "habit": HABITS, "episodes": [200, 2_000, 10_000]}),
    "clicks": (Waves, {"size": [0, 2], "n_actions": [2, 10, 30], "pay": ["rare"], "episodes": [1_000, 10_000]}),
    "drift": (Waves, {"length": [5, 20], "n_idle": [0, 3], "habit": HABITS, "episodes": [30, 200, 1_000]}),
    "tables": (
        Scatter,
        {"size": [10, 100, 600], "n_actions": [3, 20], "length": [1, 10], "habit": HABITS, "episodes": [200, 2_000]},
    ),
    "placebo": (
        Waves,
        {
            "effect": [0],
            "length": [1, 10],
            "pay": ["dense", "heavy", "rare"],
            "habit": HABITS,
            "episodes": [100, 1_000],
        },
    ),
    "few": (Waves, {"length": [50, 200], "ends": ["by chance", "on time", "cut"], "episodes": [4, 8, 20]}),
    "habits": (Waves, {"length": [1, 10], "habit": ["nearly fixed"], "episodes": [300, 3_000]}),
    "finals": (
        Waves,
        {"length": [4, 12], "ends": ["by chance", "on time"], "pay": ["at the end"], "episodes": [300, 2_000]},
    ),
}
FRESH = {
    "One step, up to 100 raw columns": (
        Segments,
        {
            "size": [3, 6],
            "n_idle": [0, 14, 94],
            "raw": [True],
            "habit": HABITS,
            "pay": ["dense", "heavy"],
            "episodes": [300, 3_000, 20_000],
        },
    ),
    "One step, no columns": (
        Segments,
        {
            "size": [0],
            "n_actions": [2, 5, 25],
            "habit": HABITS,
            "pay": ["dense", "heavy", "rare"],
            "episodes": [50, 1_000, 20_000],
        },
    ),
    "Rare rewards": (
        Segments,
        {"length": [1, 8], "n_actions": [2, 6], "habit": HABITS, "pay": ["rare"], "episodes": [500, 5_000]},
    ),
    "Wide, in sequence": (
        Segments,
        {"size": [3], "n_idle": [10, 40], "raw": [True], "length": [5, 15], "habit": HABITS, "episodes": [200, 1_500]},
    ),
    "Paid at the end": (
        Segments,
        {
            "length": [3, 10],
            "n_actions": [2, 8],
            "ends": ["by chance", "on time"],
            "pay": ["at the end"],
            "episodes": [200, 3_000],
        },
    ),
    "Sparse tables": (
        Ring,
        {"size": [30, 200, 1_000], "n_actions": [4, 15], "length": [6, 25], "habit": HABITS, "episodes": [100, 1_000]},
    ),
    "4 to 30 long episodes": (
        Shop,
        {"length": [100, 400], "ends": ["by chance", "on time", "cut"], "habit": HABITS, "episodes": [4, 10, 30]},
    ),
    "Cut short": (
        Shop,
        {"length": [10, 50], "ends": ["cut"], "n_idle": [0, 2], "habit": HABITS, "episodes": [50, 500]},
    ),
    "Nearly fixed habits": (
        Segments,
        {"length": [1, 12], "n_actions": [2, 4], "habit": ["nearly fixed"], "episodes": [200, 4_000]},
    ),
    "Nothing matters": (
        Segments,
        {
            "effect": [0],
            "n_idle": [0, 20],
            "length": [1, 10],
            "n_actions": [2, 12],
            "habit": HABITS,
            "pay": ["dense", "heavy", "rare"],
            "episodes": [40, 1_000],
        },
    ),
}
FAMILIES = TUNING | FRESH


def drawn(family, number):
    """The world, and the episodes in each of its logs."""
    kind, choices = FAMILIES[family]
    rng = np.random.default_rng([number, *family.encode()])
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    episodes = options.pop("episodes")
    return kind(int(rng.integers(2**31)), **options), episodes


def judged(family, number, judges=("training", "second")):
    """Half of the logs have probabilities."""
    warnings.simplefilter("ignore")
    world, episodes = drawn(family, number)
    options = world.options | {"action_probability": "chance" if number % 2 else None}
    logs = {
        name: Transitions.from_table(world.log(episodes, seed), **options)
        for seed, name in enumerate(("training", "second"))
    }
    started = time.process_time()
    agent = GreedyGQAgent().learn_offline(logs["training"])
    seconds = time.process_time() - started
    (value, error, variance, rarity), (logged, logged_error, logged_variance, _) = (
        world.truth(lambda rows: agent.predict(rows)[0]),
        world.truth(),
    )
    # The oracle may play the policy itself, for as many steps as the log does what the policy would.
    oracles_error = np.sqrt((variance * rarity + logged_variance) / episodes)
    gain, doubt = value - logged, 2 * np.hypot(error, logged_error)
    rows = []
    for judge in judges:
        try:
            report = evaluate_offline(agent, logs[judge])
        except ValueError as refusal:
            if "never seen" not in str(refusal):
                raise
            continue  # the second log has an action that the first lacks
        low, high = report.interval
        sign = {"better": 1, "worse": -1, "cannot tell": 0}[report.verdict]
        rows.append(
            {
                "family": family,
                "number": number,
                "judge": judge,
                "holds": np.nan if np.isnan(low) else low <= value <= high,
                "wrong": sign != 0 and (sign * gain <= 0 or not world.effect),
                "better": sign > 0 if gain > 4 * oracles_error else np.nan,
                "change": 0.0 if abs(gain) < doubt or not world.effect else gain / abs(logged),
                "numbers": np.round([value, report.value, low, high, logged, oracles_error, report.support], 3),
                "seconds": seconds,
            }
        )
    return rows


def share(values):
    known = values.dropna().astype(bool)
    return f"{int(known.sum())} of {len(known)}"


def print_table(results):
    print(
        "| Family | Interval holds: training log | Second log | Wrong verdicts | "
        "Clear gains found: training log | Second log | Over 3% below the log | Worst |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for family, rows in [*results.groupby("family", sort=False), ("All", results)]:
        own, second = (rows[rows.judge == judge] for judge in ("training", "second"))
        cells = [own.holds, second.holds, rows.wrong, own.better, second.better, own.change < -0.03]
        print(f"| {family} | {' | '.join(map(share, cells))} | {min(own.change.min(), 0):.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--tuning", action="store_true", help="use the families that chose the defaults")
    parser.add_argument("--logs", type=int, default=32, help="in each family")
    parser.add_argument("--first", type=int, default=0, help="the first log's number")
    parser.add_argument("--workers", type=int, default=-1)
    parser.add_argument("--csv", help="a file for each log's outcome")
    options = parser.parse_args()
    families = [name for part in options.names for name in (TUNING if options.tuning else FRESH) if part in name]
    jobs = [joblib.delayed(judged)(name, options.first + number) for name in families for number in range(options.logs)]
    results = pd.DataFrame([row for rows in joblib.Parallel(options.workers)(jobs) for row in rows])
    print_table(results)
    if options.csv:
        results.to_csv(options.csv, index=False)
