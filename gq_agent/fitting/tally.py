"""A log, tallied: its distinct states, and how often each action was taken in each."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.bins import Bins
from gq_agent.features.forest import read_bins
from gq_agent.spaces.observations import Reader
from gq_agent.support.hashing import mix


def distinct(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each set of rows that are equal in these columns of whole numbers; and each row's set."""
    keys = functools.reduce(mix, columns, np.uint64(0))
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)  # in the log's own order, a state lies beside the next in memory
    return firsts[order], np.argsort(order)[sets]


@dataclass(frozen=True)
class Observations:
    """How a log's rows are read into bins."""

    reader: Reader
    bins: Bins
    unordered: np.ndarray  # for each column, whether its levels are mere labels


class Tally:
    """Observations in the same bins are one *state*. A *pair* is a state with an action that was taken there.

    `extra` holds whole numbers that also tell states apart, with a row for each of `experience.visits`.
    """

    def __init__(
        self, experience: Experience, seen: Observations, heads: tuple[int, ...], extra: np.ndarray | None = None
    ) -> None:
        self.experience, self.seen, self.heads = experience, seen, heads
        rows = experience.rows, experience.next_rows[experience.cut]
        binned = np.hstack([read_bins(seen.bins, seen.reader, each) for each in rows])
        self.firsts, states = distinct([*binned, *(() if extra is None else extra.T)])  # among the visits
        self.binned = binned if len(self.firsts) == len(states) else binned.take(self.firsts, axis=1)
        self.here, self.there = states[: len(experience)], states[experience.next_visits]
        first_taken, self.pairs = distinct([self.here, *experience.choices.T])
        self.pair_states, self.pair_choices = self.here[first_taken], experience.choices[first_taken]
        self.counts = np.bincount(self.pairs).astype(float)

    @property
    def n_states(self) -> int:
        return len(self.firsts)

    @property
    def n_actions(self) -> int:
        return sum(self.heads)

    @functools.cached_property
    def pairs_by_action(self) -> list[np.ndarray]:
        return places_by_action(self.pair_choices, self.n_actions)

    def state_rows(self) -> np.ndarray:
        return self.experience.visits()[self.firsts]

    def state_sums(self, by_pair: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair_states, by_pair, self.n_states)

    def pair_sums(self, by_transition: np.ndarray) -> np.ndarray:
        return np.bincount(self.pairs, by_transition)

    def at_next_states(self, by_transition: np.ndarray, elsewhere: float) -> np.ndarray:
        """What is known of each transition's s′, with a row for each state."""
        by_state = np.full((self.n_states, *by_transition.shape[1:]), elsewhere, by_transition.dtype)
        going_on = ~self.experience.terminated
        by_state[self.there[going_on]] = by_transition[going_on]
        return by_state

    def taken(self, q: np.ndarray) -> np.ndarray:
        """Q(s,a) of each transition, from a row of values for each state."""
        return chosen_values(q, self.here, self.experience.choices)


def chosen_values(q: np.ndarray, states: np.ndarray, choices: np.ndarray) -> np.ndarray:
    return q[states[:, None], choices].mean(axis=1)


def places_by_action(choices: np.ndarray, n_actions: int) -> list[np.ndarray]:
    """For each action, the rows of `choices` that hold it."""
    flat = choices.ravel().astype(np.uint16)
    places = np.argsort(flat, kind="stable") // choices.shape[1]
    return np.split(places, np.cumsum(np.bincount(flat, minlength=n_actions))[:-1])
