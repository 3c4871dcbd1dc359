"""What fitted Q-iteration asks of a regression."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gq_agent.values import LinearValues


class Fitted(NamedTuple):
    q: np.ndarray  # a row for each state of the tally
    as_values: Callable[[], LinearValues]  # the same, for any observation

    def times(self, factor: float) -> Fitted:
        def as_values() -> LinearValues:
            values = self.as_values()
            return LinearValues(values.basis, factor * values.theta)

        return Fitted(factor * self.q, as_values)


class Regressor:
    """A regression of one number for each transition, which is linear in those numbers."""

    exact: bool  # whether each pair's value is simply the mean of its own targets
    description: str
    ridges: tuple[float, float] | None = None  # if it has just two

    def fit(self, sums: np.ndarray) -> Fitted:
        """From the sum of the targets of each pair."""
        raise NotImplementedError


class Family(Protocol):
    """Regressors of more or less capacity."""

    def first(self) -> Regressor: ...

    def choose(self, targets: np.ndarray) -> tuple[Regressor, float]:
        """The one that best predicts these for held-out transitions, and its mean squared error there."""
