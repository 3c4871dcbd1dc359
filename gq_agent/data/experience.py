"""Logged transitions as the arrays that learning reads."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gq_agent.data.coverage import Coverage, CoverageReport
from gq_agent.data.transitions import Transitions
from gq_agent.features.basis import Basis
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.observations import Reader
from gq_agent.support.hashing import mix

LONGEST_HORIZON = 10_000  # steps that a value is taken to look ahead, where γ is about 1
_HASHED_COLUMNS = 64
_FEW_EPISODES, _BLOCK_ROWS = 20, 50


@dataclass(frozen=True)
class Experience:
    rows: np.ndarray
    next_rows: np.ndarray
    choices: np.ndarray  # (n, heads)
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # true of the last transition, and wherever the next does not follow on
    masks: np.ndarray | None = None  # (n, A): the actions that count at s, if not all do
    next_masks: np.ndarray | None = None

    @classmethod
    def read(cls, data: Transitions, reader: Reader, actions: Actions) -> Experience:
        rows, next_rows = (reader.batch(side, len(data)) for side in (data.observations, data.next_observations))
        truncated = data.truncated.copy()
        truncated[-1] = True
        for column in range(reader.width):
            truncated[:-1] |= rows[1:, column] != next_rows[:-1, column]
        return cls(rows, next_rows, actions.from_env(data.actions), data.rewards, data.terminated, truncated)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray | slice) -> Experience:
        return Experience(*(None if column is None else column[chosen] for column in vars(self).values()))  # type: ignore[arg-type]

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @property
    def first(self) -> np.ndarray:
        """Whether each transition starts an episode."""
        return np.append(True, self.ended[:-1])

    def groups(self) -> np.ndarray:
        """A number for each transition, shared by those that depend on each other: its episode, if there are enough."""
        episodes = np.cumsum(self.first) - 1
        return (
            episodes if episodes[-1] >= _FEW_EPISODES else np.arange(len(self)) // min(_BLOCK_ROWS, len(self) // 20 + 1)
        )

    def episode_keys(self) -> np.ndarray:
        """A hash of each episode. It ignores the last digits, which a file may not keep."""
        keys = np.zeros(len(self), np.uint64)
        for column in (*self.rows.T[:: self.rows.shape[1] // _HASHED_COLUMNS + 1], *self.choices.T, self.rewards):
            with np.errstate(over="ignore"):
                keys = mix(keys, column.astype(np.float32).view(np.uint32))
        return np.add.reduceat(keys, np.flatnonzero(self.first))

    def typical_return(self, gamma: float) -> float:
        """That of an episode with the data's mean reward and mean time to termination."""
        length = len(self) / max(int(self.terminated.sum()), 1)
        return float(self.rewards.mean()) * (length if gamma == 1 else (1 - gamma**length) / (1 - gamma))

    def within(self, coverage: Coverage, data: Transitions, basis: Basis, actions: Actions, gamma: float) -> Experience:
        """Add this experience to `coverage`, and return it with V̄ restricted to the actions that are then covered."""
        cells = coverage.rows(data.observations, basis.reader, self.rows)
        coverage.add(cells, self.choices)
        masks, _ = coverage.masks(cells)
        ends = np.flatnonzero(self.ended)
        next_masks = np.roll(masks, -1, axis=0)
        next_cells = coverage.rows(data.next_observations, basis.reader, self.next_rows)
        next_masks[ends], known = coverage.masks(next_cells[ends])
        next_masks[self.terminated] = True
        dead_ends = ends[~known & ~self.terminated[ends]]
        unseen = np.flatnonzero(~coverage.taken) + (actions.first or 0)
        coverage.report = CoverageReport(int(np.count_nonzero(masks)) / masks.size, unseen.tolist(), len(dead_ends))

        restricted = self
        if len(dead_ends):  # nothing is known there, so assume the worst
            rewards, terminated = self.rewards.copy(), self.terminated.copy()
            rewards[dead_ends] += gamma * min(rewards.min(), 0.0) / max(1 - gamma, 1 / LONGEST_HORIZON)
            terminated[dead_ends] = True
            restricted = dataclasses.replace(self, rewards=rewards, terminated=terminated)
        if masks.all() and next_masks.all():
            return restricted
        return dataclasses.replace(restricted, masks=masks, next_masks=next_masks)
