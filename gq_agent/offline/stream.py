"""Logged transitions as a stream, which starts again from the top at each epoch."""

from __future__ import annotations

import copy
import dataclasses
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


def _typical_return(data: Transitions, gamma: float) -> float:
    """That of an episode with the data's mean reward and mean time to termination."""
    length = len(data) / max(int(data.terminated.sum()), 1)
    return float(data.rewards.mean()) * (length if gamma == 1 else (1 - gamma**length) / (1 - gamma))


class DatasetStream:
    def __init__(self, data: Transitions, brain: Brain, cautious: bool) -> None:
        data = dataclasses.replace(data)  # checks it again: its arrays may have been swapped since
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

        self.coverage = coverage = copy.deepcopy(brain.coverage) or Coverage.empty(
            brain.readout, data.some_observations
        )
        cells = coverage.rows(data.observations, reader, rows)
        coverage.add(cells, actions)
        masks, _ = coverage.masks(cells)
        ends = np.flatnonzero(truncated | data.terminated)
        next_masks = np.roll(masks, -1, axis=0)
        next_masks[ends], known = coverage.masks(coverage.rows(data.next_observations, reader, next_rows)[ends])
        dead_ends = ends[~known & ~data.terminated[ends]]
        unseen = np.flatnonzero(~coverage.taken) + space.start
        coverage.report = CoverageReport(int(np.count_nonzero(masks)) / masks.size, unseen.tolist(), len(dead_ends))

        rewards, terminated, gamma = data.rewards, data.terminated, brain.settings.gamma
        if cautious and len(dead_ends):  # nothing is known there, so assume the worst
            rewards, terminated = rewards.copy(), terminated.copy()
            rewards[dead_ends] += gamma * min(rewards.min(), 0.0) / max(1 - gamma, 1 / _LONGEST_HORIZON)
            terminated[dead_ends] = True
        masked = cautious and not (masks.all() and next_masks.all())
        if masked:  # a rarely tried action must not look good merely because it started at 0
            brain.start_from(min(_typical_return(data, gamma), 0.0))
        brain.go_offline()
        self.learner = Learner(brain.weights, brain.settings, brain.readout, 1, masked, logged=True)
        self._log = _Log(rows, next_rows, masks, next_masks, actions, rewards, terminated, truncated)
        self._row_types, self._position = rows.dtype.str + next_rows.dtype.str, 0

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        replay = self.learner.bind(loops.replay(self.learner.spec, self._row_types), self._log, 0, 0)
        length = len(self._log.rows)
        while n_steps:
            stop = min(self._position + n_steps, length)
            if fault := replay(self._log, self._position, stop):
                raise self.learner.error(fault)
            n_steps, self._position = n_steps - (stop - self._position), stop % length
        return True
