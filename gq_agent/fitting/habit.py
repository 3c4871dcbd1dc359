"""Two effects that a log's habits would hide from a fit in layers: each action's own, and that of following the habit.

Where a log seldom takes a good action, the state looks poor, and the action gets too little credit. And a log takes an
action mostly where it suits, so its mean effect flatters it elsewhere. Both are measured on how each choice differed
from what the log tends to do there, which owes nothing to which states are good (Robinson 1988).
"""

import numpy as np

from gq_agent.features.forest import ONE_LEAF
from gq_agent.fitting.regressor import Fitted
from gq_agent.fitting.stages import Stage, added, forest_values
from gq_agent.fitting.tally import Tally

# In rows. Where a thin log cannot tell the two effects apart, the habit gets the credit, and the policy keeps to it.
_OWN_RIDGE, _SLOPE_RIDGE = 300.0, 10.0


class Habit:
    """`chances` are the log's probabilities, as `fit_behavior` gives them.

    Its *effects* are a number for each action, and last the value's slope in the log's probability.
    """

    def __init__(self, tally: Tally, chances: Fitted) -> None:
        self._tally, self._chances = tally, chances
        n_heads, expected = len(tally.heads), chances.q[tally.pair_states]
        surprises = -expected
        surprises[np.arange(len(expected))[:, None], tally.pair_choices] += 1
        self._surprises = np.column_stack([surprises, (surprises * expected).sum(axis=1)]) / n_heads
        gram = (self._surprises.T * tally.counts) @ self._surprises
        self._inverse = np.linalg.inv(gram + np.diag([_OWN_RIDGE] * tally.n_actions + [_SLOPE_RIDGE]) / n_heads**2)

    def effects(self, error_sums: np.ndarray) -> np.ndarray:
        """From the sum, for each pair, of what the state leaves unexplained of its targets."""
        return self._inverse @ (error_sums @ self._surprises)

    def left(self, pairs: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Such errors of a sample of transitions, less what their effects explain."""
        scaled_up = np.bincount(pairs, errors, len(self._surprises)) * self._tally.counts.sum() / len(pairs)
        return errors - (self._surprises @ self.effects(scaled_up))[pairs]

    def values(self, effects: np.ndarray) -> Fitted:
        own, habitual = effects[:-1], self._chances.times(effects[-1])
        parts = [([Stage(ONE_LEAF, 1.0, 0.0)], [own[:, None]], slice(None))]
        return Fitted(habitual.q + own, lambda: added(habitual.as_values(), forest_values(self._tally, parts)))
