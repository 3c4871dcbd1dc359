"""From a log to a policy and an estimate of its value, against d3rlpy's discrete CQL and FQE.

python benchmarks/against_d3rlpy.py PYTHON_WITH_D3RLPY

Both sides learn from one log of 3,000 episodes and are judged by another. Times are CPU seconds, on one thread,
without imports or compiling.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np
from simulators import GAMMA, HELD_OUT

EPISODES, EPSILON, GRADIENT_STEPS = 3_000, 0.3, 10_000


def ours(simulator, logs):
    from gq_agent import GreedyGQAgent, Transitions, evaluate_offline

    for _ in range(2):  # the first time compiles
        started = time.process_time()
        agent = GreedyGQAgent().learn_offline(Transitions.from_table(logs[0], **simulator.options))
        estimate = evaluate_offline(agent, logs[1]).value
    return time.process_time() - started, estimate, lambda rows: agent.predict(rows)[0]


def theirs(simulator, logs):
    import d3rlpy
    import pandas as pd

    text, *numbers = simulator.columns
    mean, spread, unit = logs[0][numbers].mean(), logs[0][numbers].std(), logs[0]["reward"].std()

    def inputs(rows):
        flags = np.asarray(rows[text])[:, None] == np.array(simulator.kinds, object)
        return np.hstack([flags, (pd.DataFrame(rows)[numbers] - mean) / spread]).astype(np.float32)

    def dataset(log):
        log = log.sort_values(["id", "step"])
        actions = pd.Index(simulator.actions).get_indexer(log["action"])
        return d3rlpy.dataset.MDPDataset(
            inputs(log), actions, log["reward"].to_numpy() / unit, (log["id"].diff(-1) != 0).to_numpy()
        )

    d3rlpy.seed(0)
    started = time.process_time()
    quiet = {"n_steps": GRADIENT_STEPS, "show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    shared = {"gamma": GAMMA, "batch_size": 128, "learning_rate": 3e-4, "target_update_interval": 100}
    cql = d3rlpy.algos.DiscreteCQLConfig(alpha=0.1, **shared).create()
    cql.fit(dataset(logs[0]), **quiet)
    fqe = d3rlpy.ope.DiscreteFQE(cql, d3rlpy.ope.FQEConfig(**shared))
    fqe.fit(dataset(logs[1]), **quiet)
    starts = inputs(logs[1][logs[1]["step"] == 0])
    estimate = float(fqe.predict_value(starts, cql.predict(starts)).mean() * unit)
    return time.process_time() - started, estimate, lambda rows: np.array(simulator.actions)[cql.predict(inputs(rows))]


def measure(side, number):
    simulator = HELD_OUT[number]
    seconds, estimate, predict = side(simulator, [simulator.log(EPISODES, EPSILON, seed) for seed in range(2)])
    return seconds, estimate, simulator.value(simulator.following(predict))


if __name__ == "__main__":
    if sys.argv[1] in ("ours", "theirs"):
        print(json.dumps(measure(globals()[sys.argv[1]], int(sys.argv[2]))))
        sys.exit()
    print("| Simulator | Best | Learner | True value | Estimate | CPU seconds |\n|---|--:|---|--:|--:|--:|")
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for number, simulator in enumerate(HELD_OUT):
        for side, title, python in (("ours", "ours", sys.executable), ("theirs", "CQL and FQE", sys.argv[1])):
            printed = subprocess.check_output([python, __file__, side, str(number)], env=one_thread, text=True)
            seconds, estimate, truth = json.loads(printed.splitlines()[-1])
            print(
                f"| {type(simulator).__name__} | {simulator.value(simulator.best):.1f} | {title} | {truth:.1f} | "
                f"{estimate:.1f} | {seconds:.1f} |",
                flush=True,
            )
