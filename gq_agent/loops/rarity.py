"""The explorer's reward under a network, which has no count for each weight: how rare a state's inputs are.

Each input and the next span a plane, which is cut into cells. The recent batches say how often each cell is met.
Inputs that the agent cannot affect add only noise to that reward.
"""

import numpy as np

from gq_agent.compiler.jit import inline
from gq_agent.loops.drawing import BATCH, NONE

_SIDE, _CELLS_A_UNIT = 20, 3.0  # inputs come squashed, so a plane reaches about 15 usual distances
_KEPT = 0.99  # of a count, from one batch to the next


def new_counts(n_columns: int) -> np.ndarray:
    return np.zeros((n_columns, _SIDE**2), np.float32)


@inline
def _cell(inputs: np.ndarray, place: int, column: int, n_columns: int) -> np.uint32:
    cell = 0
    for each in (column, column + 1 if column + 1 < n_columns else 0):
        cell = cell * _SIDE + int(min(max(inputs[place, each] * _CELLS_A_UNIT + _SIDE / 2, 0.0), _SIDE - 1.0))
    return np.uint32(cell)


@inline
def write_rarities(inputs: np.ndarray, slots: np.ndarray, counts: np.ndarray, rewards: np.ndarray) -> None:
    """Count a batch's states. Each transition gets the rarity of the state that it leads to.

    The rewards have a mean of 0, so that the end of an episode is neither sought nor shunned.
    """
    all_counts, total, n_transitions = counts.reshape(-1), 0.0, 0
    for index in range(len(all_counts)):
        all_counts[index] = all_counts[index] * np.float32(_KEPT) + np.float32(1 - _KEPT)
    for place in range(1, BATCH):
        if slots[place] == NONE:
            continue
        rarity = np.float32(0)
        for column in range(len(counts)):
            cell = _cell(inputs, place - 1, column, len(counts))
            counts[column, cell] += np.float32(1)
            rarity += np.float32(1) / np.sqrt(counts[column, cell])
        rewards[place] = rarity / len(counts)
        total += rewards[place]
        n_transitions += 1
    for place in range(1, BATCH):
        rewards[place] -= total / n_transitions
