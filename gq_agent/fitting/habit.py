"""What it is worth to do as the log usually does.

A log takes an action mostly where it suits. So the action's mean effect flatters it in the states where it is rare, and
few rows there say so. One number pools those rows, for all actions: the value's slope in the log's own probability.
"""

import numpy as np

from gq_agent.fitting.regressor import Fitted
from gq_agent.fitting.tally import Tally, chosen_values

_RIDGE = 1.0  # rows. A log that takes every action alike has no slope.


class Habit:
    """`chances` are the log's probabilities, as `fit_behavior` gives them."""

    def __init__(self, tally: Tally, chances: Fitted) -> None:
        self.chances = chances
        self.taken = chosen_values(chances.q, tally.pair_states, tally.pair_choices)  # for each pair
        usual = np.square(chances.q).sum(axis=1) / len(tally.heads)
        # Its mean is 0 in every state, so the slope owes nothing to which states are good (Robinson 1988).
        self._contrasts = self.taken - usual[tally.pair_states]

    def slope(self, counts: np.ndarray, error_sums: np.ndarray) -> float:
        """From the rows of each pair, and the sum of what the state leaves unexplained of their targets."""
        return float(self._contrasts @ error_sums / (counts @ self._contrasts**2 + _RIDGE))
