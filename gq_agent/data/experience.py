"""Logged transitions as the arrays that learning reads."""

import functools
from dataclasses import dataclass, fields

import numpy as np

from gq_agent.data.transitions import Transitions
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
    durations: np.ndarray | None = None  # in the units that γ is for, if they are not all 1

    @classmethod
    def read(cls, data: Transitions, reader: Reader, actions: Actions) -> Experience:
        rows, next_rows = (reader.batch(side, len(data)) for side in (data.observations, data.next_observations))
        differs = rows[1:] != next_rows[:-1]
        if data.schema:
            differs &= ~(np.isnan(rows[1:]) & np.isnan(next_rows[:-1]))
        truncated = data.truncated | np.append(differs.any(axis=1), True)
        choices = actions.from_env(data.actions)
        return cls(rows, next_rows, choices, data.rewards, data.terminated, truncated, durations=data.durations)

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, chosen: np.ndarray | slice) -> Experience:
        columns = (getattr(self, field.name) for field in fields(self))
        return Experience(*(None if column is None else column[chosen] for column in columns))  # type: ignore[arg-type]

    @property
    def ended(self) -> np.ndarray:
        return self.terminated | self.truncated

    @functools.cached_property
    def cut(self) -> np.ndarray:
        """The numbers of the transitions after which the log stops, though the episode went on."""
        return np.flatnonzero(self.truncated & ~self.terminated)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first transition."""
        return np.flatnonzero(np.append(True, self.ended[:-1]))

    @functools.cached_property
    def episodes(self) -> np.ndarray:
        """Each transition's episode."""
        return np.cumsum(np.append(0, self.ended[:-1]))

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """How many transitions of its episode came before each."""
        return np.arange(len(self)) - self.starts[self.episodes]

    def by_visit(self, at_rows: np.ndarray, at_next_rows: np.ndarray) -> np.ndarray:
        """The *visits* are the s of every transition, and then the s′ of those that are `cut`."""
        return np.concatenate([at_rows, at_next_rows[self.cut]]) if len(self.cut) else at_rows

    def visits(self) -> np.ndarray:
        return self.by_visit(self.rows, self.next_rows)

    @functools.cached_property
    def next_visits(self) -> np.ndarray:
        """The visit that each transition leads to. A terminal one stays where it is."""
        following = np.arange(len(self)) + ~self.terminated
        following[self.cut] = len(self) + np.arange(len(self.cut))
        return following

    def discounts(self, gamma: float) -> np.ndarray:
        """What multiplies the value of each s′."""
        return ~self.terminated * gamma ** (1.0 if self.durations is None else self.durations)

    def horizon(self, gamma: float) -> float:
        """The steps that the log's own values look ahead."""
        return 1 / max(1 - self.discounts(gamma).mean(), 1 / LONGEST_HORIZON)

    def discounts_so_far(self, gamma: float) -> np.ndarray:
        """What multiplies each reward in its episode's return."""
        if self.durations is None:
            return gamma**self.steps
        elapsed = np.cumsum(self.durations) - self.durations
        return gamma ** (elapsed - elapsed[self.starts][self.episodes])

    def possible_values(self, gamma: float) -> tuple[float, float]:
        """Every return is a weighted mean of the numbers r / (1 − discount), so it lies within their range."""
        endless = self.rewards / np.maximum(1 - self.discounts(gamma), 1 / LONGEST_HORIZON)
        return float(endless.min()), float(endless.max())

    def groups(self) -> np.ndarray:
        """A number for each transition, shared by those to hold out together: its episode, if there are enough."""
        if len(self.starts) > _FEW_EPISODES:
            return self.episodes
        return np.arange(len(self)) // min(_BLOCK_ROWS, len(self) // _FEW_EPISODES + 1)

    def folds(self, count: int) -> np.ndarray:
        """Each transition's fold. A group stays together."""
        groups = self.groups()
        return np.random.default_rng(0).permutation(groups[-1] + 1)[groups] % count

    def episode_keys(self) -> np.ndarray:
        """A hash of each episode. It ignores the last digits, which a file may not keep."""
        keys = np.zeros(len(self), np.uint64)
        for column in (*self.rows.T[:: self.rows.shape[1] // _HASHED_COLUMNS + 1], *self.choices.T, self.rewards):
            with np.errstate(over="ignore"):
                keys = mix(keys, column.astype(np.float32).view(np.uint32))
        return np.add.reduceat(keys, self.starts)
