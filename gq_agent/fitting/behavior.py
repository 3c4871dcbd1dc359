"""Learning what the log did: the probability of each action, as a function of the observation."""

import itertools

import numpy as np

from gq_agent.fitting.choosing import Chooser, Task
from gq_agent.fitting.regressor import Fitted
from gq_agent.fitting.stages import LayerFit, Leaves, Stage, forest_values
from gq_agent.fitting.tally import Tally

_LEAVES, _TREE_RATE = 6, 0.4  # habits often have sharp edges
_TRIALS, _FEWEST_ROWS = 60_000, 5_000  # the sample that chooses the stages: rows × actions, and rows


def _taken(tally: Tally, action: int) -> np.ndarray:
    """How often, in each state."""
    pairs = tally.pairs_by_action[action]
    return np.bincount(tally.pair_states[pairs], tally.counts[pairs], tally.n_states)


def fit_behavior(tally: Tally) -> Fitted:
    """Each action's probability. It is a regression on whether it was taken, and may stray below 0."""
    chooser = Chooser(tally, most_rows=max(_TRIALS // tally.n_actions, _FEWEST_ROWS))
    places, choices = np.arange(len(chooser.sample)), tally.experience.choices[chooser.sample]
    tasks = [Task(places, (choices == action).any(axis=1)) for action in range(tally.n_actions)]
    layers = chooser.choose(tasks, _LEAVES, _TREE_RATE).layers
    leaves, states, visits = Leaves(tally), np.arange(tally.n_states), tally.state_sums(tally.counts)
    found = np.zeros((tally.n_actions, tally.n_states))
    steps = [
        LayerFit(layer, leaves, states, visits).fit(_taken(tally, action), found[action])
        for action, layer in enumerate(layers)
    ]
    return Fitted(found.T, lambda: forest_values(tally, list(zip(layers, steps, itertools.count()))))


def count_actions(tally: Tally, table: Stage) -> Fitted:
    """How often each action was taken in each state, where `table` has a leaf for each."""
    leaves = Leaves(tally).of(table.tree)
    counts = np.array([_taken(tally, action) for action in range(tally.n_actions)])
    by_leaf = [np.bincount(leaves, each, table.tree.n_leaves) for each in counts]
    parts = [([table], [each], action) for action, each in enumerate(by_leaf)]
    return Fitted(np.array(by_leaf).T[leaves], lambda: forest_values(tally, parts))
