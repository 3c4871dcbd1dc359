"""How much more often, discounted, a policy is in each logged state than the log was (Liu et al. 2018)."""

import numpy as np

from gq_agent.fitting.choosing import Chooser, Task
from gq_agent.fitting.iteration import fixed_point
from gq_agent.fitting.stages import LayerFit, Leaves

_LEAVES, _TREE_RATE = 8, 0.2
_ROUNDS, _ITERATIONS, _TOLERANCE = 2, 50, 5e-3
_LONGEST_HORIZON = 1_000


def occupancy_ratios(chooser: Chooser, ratios: np.ndarray, gamma: float) -> np.ndarray:
    """For each transition. What flows into a state, from the starts and by the policy's own moves, is what is there.

    `ratios` are π(a|s) / b(a|s).
    """
    tally, experience = chooser.tally, chooser.tally.experience
    discounts = np.minimum(experience.discounts(gamma), 1 - 1 / _LONGEST_HORIZON)
    visits, starts = tally.state_sums(tally.counts), np.bincount(tally.here[experience.starts], None, tally.n_states)

    def outflows(weights: np.ndarray) -> np.ndarray:
        flows = weights * ratios
        return flows * discounts * (weights.sum() / (flows.sum() or 1.0))  # chance must neither add mass nor lose it

    def solved(layer: LayerFit, start: np.ndarray) -> np.ndarray:
        def step(by_state: np.ndarray) -> np.ndarray:
            inflows = starts + np.bincount(tally.there, outflows(np.maximum(by_state, 0.0)[tally.here]), tally.n_states)
            found = np.zeros(tally.n_states)
            layer.fit(inflows, found)
            found = np.maximum(found, 0.0) * (visits > 0)
            return found * (inflows.sum() / (found @ visits))

        return np.maximum(fixed_point(step, start, _TOLERANCE, _ITERATIONS)[0], 0.0)

    weights = experience.discounts_so_far(gamma)
    by_state = np.full(tally.n_states, weights.mean())
    for _ in range(_ROUNDS if discounts.any() else 0):
        inflows = np.roll(outflows(weights), 1)
        inflows[experience.starts] = 1.0
        task = Task(np.arange(len(chooser.sample)), inflows[chooser.sample])
        layer = chooser.choose([task], _LEAVES, _TREE_RATE).layers[0]
        by_state = solved(LayerFit(layer, Leaves(tally), np.arange(tally.n_states), visits), by_state)
        weights = by_state[tally.here]
    return weights
