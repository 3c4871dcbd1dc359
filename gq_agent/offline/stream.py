"""Logged transitions as a stream, which starts again from the top at each epoch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.brain import Brain
from gq_agent.core import loops
from gq_agent.core.learner import Learner
from gq_agent.offline.coverage import Coverage, CoverageReport
from gq_agent.offline.transitions import Transitions
from gq_agent.training.run import OnStep

_LONGEST_HORIZON = 10_000


class _Log(NamedTuple):
    rows: np.ndarray
    next_rows: np.ndarray
    masks: np.ndarray
    next_masks: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class DatasetStream:
    def __init__(self, data: Transitions, brain: Brain) -> None:
        reader, space = brain.readout.reader, brain.action_space
        rows, next_rows = (reader.batch(side, len(data)) for side in (data.observations, data.next_observations))
        actions = data.actions - space.start
        if not 0 <= actions.min() <= actions.max() < space.n:
            wrong = np.argmax((actions < 0) | (actions >= space.n))
            raise ValueError(f"actions[{wrong}] is {data.actions[wrong]}, which is not in {space}")
        truncated = data.truncated.copy()
        truncated[-1] = True
        for column in range(reader.width):
            truncated[:-1] |= rows[1:, column] != next_rows[:-1, column]

        self.coverage = Coverage(brain.readout, brain.coverage.seen if brain.coverage else None)
        self.coverage.add(rows, actions)
        masks, _ = self.coverage.masks(rows)
        ends = np.flatnonzero(truncated | data.terminated)
        next_masks = np.roll(masks, -1, axis=0)
        next_masks[ends], known = self.coverage.masks(next_rows[ends])
        dead_ends = ends[~known & ~data.terminated[ends]]
        unseen = np.flatnonzero(np.bincount(actions, minlength=space.n) == 0) + space.start
        self.report = CoverageReport(int(np.count_nonzero(masks)) / masks.size, unseen.tolist(), len(dead_ends))

        rewards, terminated, gamma = data.rewards, data.terminated, brain.settings.gamma
        if len(dead_ends) and not brain.online:  # nothing is known there, so assume the worst
            rewards, terminated = rewards.copy(), terminated.copy()
            rewards[dead_ends] += gamma * min(rewards.min(), 0.0) / max(1 - gamma, 1 / _LONGEST_HORIZON)
            terminated[dead_ends] = True
        masked = not (brain.online or (masks.all() and next_masks.all()))
        self.learner = Learner(brain.weights, brain.settings, brain.readout, 1, masked, logged=True)
        self._log = _Log(rows, next_rows, masks, next_masks, actions, rewards, terminated, truncated)
        self._row_types, self._position = rows.dtype.str + next_rows.dtype.str, 0

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        replay, length = (
            self.learner.bind(loops.replay(self.learner.spec, self._row_types), self._log, 0, 0),
            len(self._log.rows),
        )
        while n_steps:
            stop = min(self._position + n_steps, length)
            if fault := replay(self._log, self._position, stop):
                raise self.learner.error(fault)
            n_steps, self._position = n_steps - (stop - self._position), stop % length
        return True
