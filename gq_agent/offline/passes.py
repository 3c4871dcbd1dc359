"""Logged transitions as a stream, which starts again at each epoch."""

import dataclasses

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.basis import NO_MASKS
from gq_agent.fitting.evidence import Evidence
from gq_agent.loops import kernels
from gq_agent.offline.log import Log, is_table
from gq_agent.training.actors import Actors
from gq_agent.training.driver import OnStep
from gq_agent.training.state import AgentState
from gq_agent.values.caution import Caution

_SHUFFLED_ROWS = 2**16  # larger data is shuffled in short runs of rows, which the processor's cache can follow


def _shuffled(length: int) -> np.ndarray:
    rng = np.random.default_rng(0)  # what is learnt offline depends on the data alone
    run = 1 if length <= _SHUFFLED_ROWS else 64
    order = (
        rng.permutation(-(-length // run)).astype(np.uint32)[:, None] * run + np.arange(run, dtype=np.uint32)
    ).ravel()
    return order[order < length]


def within_bounds(log: Log, cautious: bool) -> tuple[Experience, Caution | None]:
    """The experience, with masks for the actions that are ruled out. Passes know no standard errors."""
    if not (cautious or log.limits_actions):
        return log.experience, None
    state, experience, tally = log.state, log.experience, log.tally()
    masks, caution = log.allowed(tally), None
    if cautious:
        basis, evidence = state.learning.basis, Evidence(tally, masks, state.caution)
        n_used = np.count_nonzero(
            basis.weighted_sum(experience.rows, 0 * experience.choices[:, :1], np.ones(len(experience)))
        )
        bounds = evidence.bounds(None if is_table(basis) else max(int(n_used), 1), 0.0)
        masks, caution = np.isfinite(bounds.penalties), evidence.caution(bounds, state.actions.first or 0)
        dead_ends, gamma = bounds.unknown[tally.there], state.settings.gamma
        rewards = experience.rewards + dead_ends * gamma * experience.possible_values(gamma)[0]
        experience = dataclasses.replace(experience, rewards=rewards, terminated=experience.terminated | dead_ends)
    if masks is not None and not masks.all():
        experience = dataclasses.replace(experience, masks=masks[tally.here], next_masks=masks[tally.there])
    return experience, caution


class DatasetStream:
    """With the default α and no trace, rows come in a random order, so that a sorted file gives the same values."""

    def __init__(self, experience: Experience, state: AgentState) -> None:
        masked, settings = experience.masks is not None, state.settings
        self.actors = Actors(state, 1, masked, logged=True)
        shuffles = settings.divides_by_norm and not settings.offline_trace_decay
        self._log = kernels.LoggedRows(
            experience.rows,
            experience.next_rows,
            NO_MASKS if experience.masks is None else experience.masks,
            NO_MASKS if experience.next_masks is None else experience.next_masks,
            experience.choices,
            experience.rewards,
            experience.terminated,
            experience.truncated,
            _shuffled(len(experience)) if shuffles else np.zeros(0, np.uint32),
        )
        self._row_types, self._position = experience.rows.dtype.str + experience.next_rows.dtype.str, 0

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        self.actors.claim_buffer()
        learn = self.actors.bind(kernels.logged, (self._row_types,), self._log, 0, 0)
        length = len(self._log.rows)
        while n_steps:
            stop = min(self._position + n_steps, length)
            if fault := learn(self._log, self._position, stop):
                raise self.actors.error(fault)
            n_steps, self._position = n_steps - (stop - self._position), stop % length
        return True
