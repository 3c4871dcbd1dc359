"""Choosing features and ridges by episodes that are held out."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.grid import GridEncoder, shifts_for
from gq_agent.features.linear import LinearQ
from gq_agent.fitting.regression import Regression, Ridges

_LADDER = [10.0**power for power in range(-2, 8)]
_HELD_OUT = 0.25
_MOST_ROWS = 200_000  # of larger data, a sample of episodes decides
_MOST_PAIRS = 28
_WEIGHTS_A_ROW = 0.5  # features with more weights in use than this are not tried
_CHEAP_FEATURES = 1_000
_SURE = 1.0  # standard errors


def _tilings(linear: LinearQ, groups: Sequence[Sequence[int]], tiles: int, repeats: Sequence[int]) -> LinearQ:
    """Tilings over each group of columns, within `linear`'s bounds."""
    arguments = linear.encoder.arguments
    discrete = arguments["discrete"]
    # Shifted copies add nothing to discrete columns but weight, which keeps all columns alike.
    uses = np.array(
        [np.isin(np.arange(len(discrete)), group) for group, n in zip(groups, repeats, strict=True) for _ in range(n)]
    ).T
    cells = np.where(discrete, arguments["cells"], tiles)
    shifts = np.hstack([(shifts_for(len(discrete), n) % n * uses.shape[1] + uses.shape[1] // 2) // n for n in repeats])
    encoder = linear.encoder.with_arguments(linear.layout.n_actions, cells=cells, uses=uses, shifts=shifts)
    return LinearQ(linear.reader, encoder, linear.heads)


def simpler_features(linear: LinearQ, ranked_columns: Sequence[int] | None = None) -> Iterator[LinearQ]:
    """Coarser stand-ins for default tiles, simplest first: each column alone, then pairs of the first few too."""
    if not isinstance(linear.encoder, GridEncoder) or linear.encoder.arguments["given"]:
        return
    columns = list(range(linear.reader.width) if ranked_columns is None else ranked_columns)
    singles = [[column] for column in columns]
    repeats = [min(8, max(64 // len(columns), 2))] * len(columns)
    yield _tilings(linear, singles, 2, repeats)
    yield _tilings(linear, singles, 6, repeats)
    cells = np.where(linear.encoder.arguments["discrete"], linear.encoder.arguments["cells"], 4)
    ordered = sorted(itertools.combinations(range(len(columns)), 2), key=max)
    pairs = [[columns[a], columns[b]] for a, b in ordered if cells[columns[a]] * cells[columns[b]] <= 400][:_MOST_PAIRS]
    if pairs:
        yield _tilings(
            linear,
            singles + pairs,
            3,
            [min(each, 4) for each in repeats] + [min(max(24 // len(pairs), 1), 8)] * len(pairs),
        )


def candidates(linear: LinearQ) -> list[LinearQ]:
    """The features that a fit chooses among, simplest first. A state's number has nothing simpler."""
    return [linear] if linear.reader.n_states else [*simpler_features(linear), linear]


def taken_values(linear: LinearQ, experience: Experience, theta: np.ndarray) -> np.ndarray:
    """Q(s,a) of each transition."""
    return np.take_along_axis(linear.values(experience.rows, theta), experience.choices, axis=1).mean(axis=1)


class Choice(NamedTuple):
    linear: LinearQ
    ridges: Ridges
    error: float  # the mean squared error on the held-out transitions


class _Candidate:
    def __init__(self, linear: LinearQ, training: Experience, held: Experience) -> None:
        self.linear, self._held = linear, held
        self.regression = Regression(linear, training.rows, training.choices)
        self._rungs = (3, 4)

    def tuned(self, training_targets: np.ndarray, held_targets: np.ndarray) -> tuple[Ridges, np.ndarray]:
        """The best ridges, and each held-out transition's squared error. Targets have a column for each quantity."""
        all_sums = [np.bincount(self.regression.pairs, column) for column in training_targets.T]

        @functools.cache
        def errors(rungs: tuple[int, int]) -> np.ndarray:
            ridges = Ridges(*(_LADDER[rung] for rung in rungs))
            predicted = [taken_values(self.linear, self._held, self.regression.fit(sums, ridges)) for sums in all_sums]
            return np.square(held_targets.T - predicted).mean(axis=0)

        # Each ridge in turn moves to the best rung within reach, until it stays. Large fits look less far.
        reach = len(_LADDER) if self.regression.n_features <= _CHEAP_FEATURES else 1
        for which in () if self.regression.exact else (0, 1):
            earlier = None
            while self._rungs != earlier:
                earlier, (shared, by_action) = self._rungs, self._rungs
                near = range(min(earlier[which] + reach, len(_LADDER) - 1), max(earlier[which] - reach, 0) - 1, -1)
                trials = [(shared, rung) if which else (rung, by_action) for rung in near]
                self._rungs = min([earlier, *trials], key=lambda rungs: errors(rungs).sum())
        return Ridges(*(_LADDER[rung] for rung in self._rungs)), errors(self._rungs)


class Chooser:
    """Picks, among features listed from the simplest up, those that best predict a number for each transition.

    A ridge already keeps rich features from fitting noise, so simpler ones must be clearly better to be picked.
    """

    def __init__(self, features: Sequence[LinearQ], experience: Experience) -> None:
        groups = experience.groups()
        draws = np.random.default_rng(0).permutation(groups[-1] + 1)[groups] / (groups[-1] + 1)
        share = min(_MOST_ROWS / len(experience), 1.0)
        self._held = draws < _HELD_OUT * share
        self._training = (draws >= _HELD_OUT * share) & (draws < share)
        if not self._training.any():  # a single transition
            self._training = self._held
        self._groups = np.unique(groups[self._held], return_inverse=True)[1]
        training, held = experience.part(self._training), experience.part(self._held)
        ones = np.ones(len(training))
        affordable = [
            linear
            for linear in features
            if linear is features[0]
            or np.count_nonzero(linear.weighted_sum(training.rows, training.choices, ones))
            < len(training) * _WEIGHTS_A_ROW
        ]
        self.richest = affordable[-1]
        self._candidates = [_Candidate(linear, training, held) for linear in affordable]

    def choose(self, targets: np.ndarray) -> Choice:
        targets = targets.reshape(len(targets), -1)
        best, least = None, np.empty(0)
        for candidate in reversed(self._candidates):
            ridges, errors = candidate.tuned(targets[self._training], targets[self._held])
            gains = np.bincount(self._groups, least - errors) if best else least
            if best is None or gains.sum() > _SURE * math.sqrt(len(gains)) * gains.std():
                best, least = Choice(candidate.linear, ridges, float(errors.mean())), errors
        assert best
        return best
