"""The time of one update of a network, and its share of the core's float32 peak, taken to be a large product's speed.

python benchmarks/network_update.py
"""

import itertools
import time
import timeit

import numpy as np
from breadth import ROWS
from scipy.linalg.blas import sgemm

import gq_agent
from gq_agent.agents.base import learner_of
from gq_agent.compiler.blas import on_one_thread
from gq_agent.loops.batches import batch_updates
from gq_agent.loops.drawing import BATCH

STEPS, BATCHES = 20_000, 100


def quickest(call):
    with on_one_thread():
        return min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=20))


def row(name, peak):
    agent = gq_agent.GreedyGQAgent(ROWS[name].make() if ROWS[name].make else name, seed=0).learn(STEPS)
    learning = learner_of(agent).state.learning
    network, trainer = learning.basis.encoder.inner, learning.trainer
    kernel = batch_updates(trainer.spec, network.hidden, network.layout.n_actions, trainer.buffer.dtype)
    seconds = quickest(lambda: kernel(trainer.packed, STEPS, BATCHES, False)) / BATCHES
    first, *others = ((n_inputs + 1) * n_units for n_inputs, n_units in itertools.pairwise(network.sizes))
    # A matrix is used going forward, for its own gradient, and for the layer below. θ and ω make five such products.
    flops = 2 * BATCH * (2 * first + 3 * sum(others) + 5 * network.n_weights)
    return f"| {name} | {seconds * 1e6:.0f} | {flops / seconds / 1e9:.0f} | {flops / seconds / peak:.0%} |"


if __name__ == "__main__":
    square = np.ones((1_024, 1_024), np.float32, order="F")
    peak = 2 * 1_024**3 / quickest(lambda: sgemm(1.0, square, square))
    print(f"| Environment | µs an update | GFLOP/s | Share of {peak / 1e9:.0f} |\n|---|--:|--:|--:|")
    for name in ("LunarLander-v3", "Hopper-v5", "HalfCheetah-v5", "InvManagement-v1"):
        print(row(name, peak), flush=True)
