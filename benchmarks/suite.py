"""The defaults on generated problems: `python benchmarks/suite.py [--tuning] [--ablation] [FAMILY ...]`.

They run against release 0.2.0, or with `--ablation` against themselves with one part taken out. Numbers below 1,000
are for tuning. Once anything is changed because of a reported problem, move `REPORTED_FROM` on.
"""

import argparse

import earlier
import joblib
import numpy as np
from generated import problem

REPORTED_FROM = 10_000
SIZES = {
    "table": 100,
    "chance-ends": 40,
    "exploration": 24,
    "prediction": 50,
    "aliased": 40,
    "overlapping": 60,
    "control": 24,
    "sparse-control": 12,
    "log": 8,
}
SEEDS = 3
BEYOND = 1.5  # features that approximate values near the largest allowed pass it somewhat, even when all is well


def _without_bound(default):
    light = {"beta": f"times-alpha:{1 / 30}", "regularization": 1.0}
    return light | {"textbook": True} | {name: default[name] for name in ("alpha", "behavior_policy")}


def _without_own_steps(default):
    first = float(default["alpha"].split(":")[1])
    return {"alpha": f"normalized:{first / 2}", "centering": default["centering"], "replay": default["replay"]}


def _without_explorer(default):
    return {"behavior_policy": default["behavior_policy"].replace("explorer", "epsilon-greedy")}


# Arguments of the agent, or a function that makes them from the default agent's settings.
ABLATIONS = {
    "No bound": _without_bound,
    "One step size": _without_own_steps,
    "ε-greedy": _without_explorer,
    "No centring": {"centering": False},
    "No correction": {"algorithm": "q-learning"},
    "Textbook Greedy-GQ": {"textbook": True},
    "Textbook Q-learning": {"algorithm": "q-learning", "textbook": True},
}


def _seeds_of(family, number, settings):
    case = problem(family, number)
    return [case.run(settings, seed) for seed in range(SEEDS)]


def outcomes(family, first, settings):
    """(problems, seeds, the fields of an Outcome)."""
    numbers = range(first, first + SIZES[family])
    return np.array(joblib.Parallel(-1)(joblib.delayed(_seeds_of)(family, number, settings) for number in numbers))


def scores(found):
    """Each problem's mean value error and regret. A run counts as 1 at most, so that no one problem decides."""
    return np.minimum(np.nan_to_num(found[:, :, :2], nan=1.0), 1.0).mean(axis=1)


def n_beyond(found):
    return int(np.sum(~(found[:, :, 2] <= BEYOND).all(axis=1)))


def against_release(families, first):
    print("| Family | Problems | Value error | 0.2.0 | Difference | Regret | 0.2.0 | Difference | Beyond | 0.2.0 |")
    print("|---" + "|--:" * 9 + "|")
    for family in families:
        both = outcomes(family, first, {}), earlier.call("suite", "outcomes", family, first, {})
        cells = [family, SIZES[family]]
        for ours, theirs in zip(scores(both[0]).T, scores(both[1]).T, strict=True):
            noise = 2 * np.std(ours - theirs, ddof=1) / np.sqrt(len(ours))
            cells += [f"{ours.mean():.3f}", f"{theirs.mean():.3f}", f"{np.mean(ours - theirs):+.3f} ± {noise:.3f}"]
        print("|", " | ".join(map(str, [*cells, *map(n_beyond, both)])), "|", flush=True)


def ablation(families, first):
    print(f"| Agent | {' | '.join(families)} | Beyond |\n|---" + "|--:" * (len(families) + 1) + "|")
    for name, settings in {"Default": {}, **ABLATIONS}.items():
        found = [outcomes(family, first, settings) for family in families]
        cells = ["{:.3f}; {:.3f}".format(*scores(each).mean(axis=0)) for each in found]
        print(f"| {name} | {' | '.join(cells)} | {sum(map(n_beyond, found))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--ablation", action="store_true")
    options = parser.parse_args()
    first = 0 if options.tuning else REPORTED_FROM
    if options.ablation:
        ablation(options.families or [family for family in SIZES if family != "log"], first)
    else:
        against_release(options.families or SIZES, first)
