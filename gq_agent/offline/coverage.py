"""Which actions logged data says anything about.

A weight that no logged step touches keeps its initial value, which looks wonderful wherever rewards
are negative. So in each state only the best-covered actions count: those with the largest share of
their features seen in the data. The rest are masked, both in V̄ and in `predict`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gq_agent.core.jit import kernel, scratch
from gq_agent.core.readout import ALL_VALID, Readout, row_loader
from gq_agent.features.encoder import Layout, feature_code
from gq_agent.features.fourier import FourierEncoder
from gq_agent.features.maps import Tiles


class CoverageReport(NamedTuple):
    share: float  # of the actions in the logged states that the data covers
    unseen_actions: list[int]  # never taken anywhere
    dead_ends: int  # transitions into a state about which the data says nothing


@kernel
def _mark(layout: Layout, row_type: str) -> Callable[..., int]:
    load, entry, n_active = row_loader(layout), feature_code(layout).entry, layout.n_active

    def run(tables: Any, visits: np.ndarray, rows: np.ndarray, actions: np.ndarray, seen: np.ndarray) -> int:
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for k in range(n_active):
                index, value = entry(tables, visits[0], actions[number], k)
                if value != 0:
                    seen[index] = True
        return ALL_VALID

    return run


@kernel
def _best_covered(layout: Layout, row_type: str) -> Callable[..., int]:
    load, entry, n_active, n_actions = row_loader(layout), feature_code(layout).entry, layout.n_active, layout.n_actions

    def run(
        tables: Any, visits: np.ndarray, rows: np.ndarray, seen: np.ndarray, masks: np.ndarray, known: np.ndarray
    ) -> int:
        shares = scratch(n_actions)
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            best = 0.0
            for action in range(n_actions):
                active = covered = 0
                for k in range(n_active):
                    index, value = entry(tables, visits[0], action, k)
                    active += value != 0
                    covered += (value != 0) & seen[index]
                shares[action] = (covered / active if active else 1.0) if masks[number, action] else -1.0
                best = max(best, shares[action])
            for action in range(n_actions):
                masks[number, action] = shares[action] == best
            known[number] = best > 0
        return ALL_VALID

    return run


class Coverage:
    def __init__(self, readout: Readout, seen: np.ndarray | None = None) -> None:
        encoder = readout.encoder
        self._n_actions = encoder.layout.n_actions
        if isinstance(encoder, FourierEncoder):  # its features are active everywhere, so ask tiles instead
            tiles = Tiles(16, 4, encoder.arguments["low"], encoder.arguments["high"])
            readout = Readout(
                readout.reader, tiles.encoder(readout.reader.columns, self._n_actions, lambda: np.empty(0))
            )
        self._readout = readout
        self.seen = np.zeros(readout.encoder.n_weights, bool)
        if seen is not None:
            self.seen[:] = seen.reshape(self.seen.shape)

    def add(self, rows: np.ndarray, actions: np.ndarray) -> None:
        self._readout.apply(_mark, rows, actions, self.seen)

    def masks(self, rows: np.ndarray, allowed: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The best-covered of the `allowed` actions for each row, and whether the data knows the row at all."""
        masks = np.ones((len(rows), self._n_actions), bool) if allowed is None else allowed.copy()
        known = np.empty(len(rows), bool)
        self._readout.apply(_best_covered, rows, self.seen, masks, known)
        return masks, known

    def restrict(self, rows: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        return self.masks(rows, allowed if len(allowed) else None)[0]
