"""On wide logs, against LightGBM with its defaults: a model for each action, in fitted Q-iteration if there are steps.

python benchmarks/against_trees.py [--tuning] [--logs N]
"""

import argparse
import time

import lightgbm
import numpy as np
import pandas as pd
from worlds import GAMMA, Segments, Waves

from gq_agent import GreedyGQAgent, Transitions

ITERATIONS = 15  # of fitted Q-iteration, which is twice an episode's length
CASES = [(1, 8_000), (1, 40_000), (1, 200_000), (8, 1_000), (8, 5_000)]  # steps in an episode, and episodes


def lightgbm_policy(world, log):
    columns = world.options["observation"]
    types = {columns[-1]: pd.CategoricalDtype(log[columns[-1]].unique())}
    log = log.sort_values(["id", "step"])
    rows, actions, rewards = log[columns].astype(types), log["action"].to_numpy(), log["reward"].to_numpy()
    goes_on, targets = (log["id"] == log["id"].shift(-1)).to_numpy(), rewards

    def values(some_rows):
        return np.column_stack([model.predict(some_rows, num_threads=1) for model in models])

    settings = {"verbosity": -1, "num_threads": 1}
    datasets = [lightgbm.Dataset(rows[actions == action], params=settings) for action in range(world.n_actions)]
    for remaining in reversed(range(ITERATIONS if goes_on.any() else 1)):
        models = [lightgbm.train(settings, each.set_label(targets[actions == at])) for at, each in enumerate(datasets)]
        if remaining:
            targets = rewards + GAMMA * goes_on * np.roll(values(rows).max(axis=1), -1)

    def predict(shown):
        labels = pd.Categorical.from_codes(
            types[columns[-1]].categories.get_indexer(shown[columns[-1]]), dtype=types[columns[-1]]
        )
        return values(pd.DataFrame(shown | {columns[-1]: labels})).argmax(axis=1)

    return predict


def our_policy(world, log):
    agent = GreedyGQAgent().learn_offline(Transitions.from_table(log, **world.options))
    return lambda shown: agent.predict(shown)[0]


def gain_and_seconds(learn, world, log):
    started = time.process_time()
    predict = learn(world, log)
    seconds = time.process_time() - started
    return world.truth(predict, 30_000)[0] - world.truth(None, 30_000)[0], seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the kind of world that chose the defaults")
    parser.add_argument("--logs", type=int, default=3, help="for each row")
    options = parser.parse_args()
    kind = Waves if options.tuning else Segments
    our_policy(small := kind(0, length=3, n_idle=3, raw=True), small.log(300, 0))  # compiles
    print("| Steps | Rows | Our gain | LightGBM's | Our CPU seconds | LightGBM's | Ratio |\n|" + "--:|" * 7)
    for length, episodes in CASES:
        results = []
        for seed in range(options.logs):
            world = kind(seed, n_actions=4, size=4, n_idle=40, length=length, habit="skewed", raw=True)
            log = world.log(episodes, seed)
            results.append(
                [len(log), *gain_and_seconds(our_policy, world, log), *gain_and_seconds(lightgbm_policy, world, log)]
            )
        rows, gain, seconds, their_gain, their_seconds = np.mean(results, axis=0)
        print(
            f"| {length} | {rows:,.0f} | {gain:.3f} | {their_gain:.3f} | {seconds:.2f} | {their_seconds:.2f} | "
            f"{seconds / their_seconds:.2f} |",
            flush=True,
        )
