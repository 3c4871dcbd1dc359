"""Which actions logged data says anything about.

The value of an action that was never tried is a guess, and the greedy policy seeks out the guesses
that are too high. So a grid over the observations marks the tiles visited, and in each state only
the actions with the most marked tiles count. The rest are masked, both in V̄ and in `predict`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, kernel
from gq_agent.features.basis import ALL_VALID, Basis, row_loader
from gq_agent.features.choice import Observed, choose_features
from gq_agent.features.encoder import Layout, Tables, feature_code
from gq_agent.features.functions import FunctionReader
from gq_agent.features.grid import GridEncoder
from gq_agent.spaces.observations import Reader
from gq_agent.support.aliases import Observation

RAREST = 1e-4  # the least probability that an action is credited with


class CoverageReport(NamedTuple):
    share: float  # of the actions in the logged states that the data covers
    unseen_actions: list[int]  # never taken anywhere
    dead_ends: int  # transitions into a state about which the data says nothing


@kernel
def _mark(layout: Layout, row_type: str) -> Compiled:
    load = row_loader(layout)
    entry = feature_code(layout).entry
    n_active = layout.n_active

    def run(tables: Tables, visits: np.ndarray, rows: np.ndarray, actions: np.ndarray, seen: np.ndarray) -> int:
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for k in range(n_active):
                seen[entry(tables, visits[0], actions[number], k)[0]] = True
        return ALL_VALID

    return run


@kernel
def _best_covered(layout: Layout, row_type: str) -> Compiled:
    load = row_loader(layout)
    entry = feature_code(layout).entry
    n_active = layout.n_active
    n_actions = layout.n_actions

    def run(
        tables: Tables,
        visits: np.ndarray,
        rows: np.ndarray,
        seen: np.ndarray,
        head_ends: np.ndarray,
        masks: np.ndarray,
        known: np.ndarray,
    ) -> int:
        scores = scratch(n_actions)
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for action in range(n_actions):
                total = 0
                for k in range(n_active):
                    total += seen[entry(tables, visits[0], action, k)[0]]
                scores[action] = total if masks[number, action] else -1.0
            for head in range(len(head_ends) - 1):
                best = 0.0
                for action in range(head_ends[head], head_ends[head + 1]):
                    best = max(best, scores[action])
                for action in range(head_ends[head], head_ends[head + 1]):
                    masks[number, action] = scores[action] == best
                known[number] = best > 0
        return ALL_VALID

    return run


class BehaviorModel(NamedTuple):
    """What the log did: each action's probability there is about `basis`'s value under `weights`."""

    basis: Basis
    weights: np.ndarray
    rarities: np.ndarray  # by the square root of the probability, in equal steps from 0 to 1
    caution: float = 0.0  # about the standard error of the value of an action that was always taken

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        return np.clip(self.basis.values(rows, self.weights), RAREST, 1.0)

    def rarity(self, rows: np.ndarray) -> np.ndarray:
        """How many times less sure each action's value is, for being taken less often."""
        return self.rarities[(np.sqrt(self.probabilities(rows)) * (len(self.rarities) - 1)).astype(np.int64)]


@dataclass
class Coverage:
    taken: np.ndarray  # for each action, whether the data shows it at all
    grid: Basis | None  # None for observations that no grid can read, such as images
    seen: np.ndarray
    report: CoverageReport | None = None
    behavior_model: BehaviorModel | None = None  # with one, an action must beat the log's by more than its uncertainty

    @staticmethod
    def grid_for(reader: Reader, heads: tuple[int, ...], sample: Callable[[], list[Observation]]) -> Basis | None:
        """The default tiles for `reader`'s observations, if they have any."""
        try:
            grid = choose_features(None, Observed(reader.space, sample, logged=True), heads)
        except ValueError:
            return None
        return grid if isinstance(grid.encoder, GridEncoder) else None

    @classmethod
    def empty(cls, basis: Basis, sample: Callable[[], list[Observation]]) -> Coverage:
        n_actions = basis.encoder.layout.n_actions
        grid = basis if isinstance(basis.encoder, GridEncoder) else cls.grid_for(basis.reader, basis.heads, sample)
        seen = np.zeros(grid.encoder.n_weights if grid else 0, bool)
        return cls(np.zeros(n_actions, bool), grid, seen)

    def rows(self, observations: Observation, reader: Reader, read: np.ndarray) -> np.ndarray:
        """The rows that the other methods take. They are `read`, `reader`'s, unless a user's function made those."""
        return self.grid.reader.rows(observations)[0] if self.grid and isinstance(reader, FunctionReader) else read

    def add(self, rows: np.ndarray, actions: np.ndarray) -> None:
        """`actions` has shape (n, heads)."""
        self.taken[actions] = True
        if self.grid:
            for choices in actions.T:
                self.grid.apply(_mark, rows, np.ascontiguousarray(choices), self.seen)

    def masks(self, rows: np.ndarray, allowed: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The best-covered of the `allowed` actions for each row, and whether the data knows the row at all."""
        masks, known = np.tile(self.taken, (len(rows), 1)), np.ones(len(rows), bool)
        if allowed is not None:
            masks = np.where((masks & allowed).any(axis=1, keepdims=True), masks & allowed, allowed)
        if self.grid:
            self.grid.apply(_best_covered, rows, self.seen, np.cumsum((0, *self.grid.heads)), masks, known)
        return masks, known
