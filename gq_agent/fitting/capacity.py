"""Choosing features and ridges by episodes that are held out."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.basis import Basis
from gq_agent.features.grid import GridEncoder, shifts_for
from gq_agent.fitting.regression import Regression, Ridges

_LADDER = [10.0**power for power in range(-2, 8)]
type _Rungs = tuple[int, int]  # of the ladder, for each of the `Ridges`
_HELD_OUT = 0.25
_MOST_ROWS = 200_000  # of larger data, a sample of episodes decides
_MOST_PAIRS = 28
_WEIGHTS_A_ROW = 0.5  # features with more weights in use than this are not tried
_CHEAP_FEATURES = 1_000
_SURE = 1.0  # standard errors


def _tilings(basis: Basis, groups: Sequence[Sequence[int]], tiles: int, repeats: Sequence[int]) -> Basis:
    """Tilings over each group of columns, within `basis`'s bounds."""
    arguments = basis.encoder.arguments
    discrete = arguments["discrete"]
    # Shifted copies add nothing to discrete columns but weight, which keeps all columns alike.
    uses = np.array(
        [np.isin(np.arange(len(discrete)), group) for group, n in zip(groups, repeats, strict=True) for _ in range(n)]
    ).T
    cells = np.where(discrete, arguments["cells"], tiles)
    shifts = np.hstack([(shifts_for(len(discrete), n) % n * uses.shape[1] + uses.shape[1] // 2) // n for n in repeats])
    encoder = basis.encoder.with_arguments(basis.layout.n_actions, cells=cells, uses=uses, shifts=shifts)
    return Basis(basis.reader, encoder, basis.heads)


def simpler_features(basis: Basis, ranked_columns: Sequence[int] | None = None) -> Iterator[Basis]:
    """Coarser stand-ins for default tiles, simplest first: each column alone, then pairs of the first few too."""
    if not isinstance(basis.encoder, GridEncoder) or basis.encoder.arguments["given"]:
        return
    columns = list(range(basis.reader.width) if ranked_columns is None else ranked_columns)
    singles = [[column] for column in columns]
    repeats = [min(8, max(64 // len(columns), 2))] * len(columns)
    yield _tilings(basis, singles, 2, repeats)
    yield _tilings(basis, singles, 6, repeats)
    cells = np.where(basis.encoder.arguments["discrete"], basis.encoder.arguments["cells"], 4)
    ordered = sorted(itertools.combinations(range(len(columns)), 2), key=max)
    pairs = [[columns[a], columns[b]] for a, b in ordered if cells[columns[a]] * cells[columns[b]] <= 400][:_MOST_PAIRS]
    if pairs:
        yield _tilings(
            basis,
            singles + pairs,
            3,
            [min(each, 4) for each in repeats] + [min(max(24 // len(pairs), 1), 8)] * len(pairs),
        )


def candidates(basis: Basis) -> list[Basis]:
    """The features that a fit chooses among, simplest first. A state's number has nothing simpler."""
    return [basis] if basis.reader.n_states else [*simpler_features(basis), basis]


def taken_values(basis: Basis, experience: Experience, theta: np.ndarray) -> np.ndarray:
    """Q(s,a) of each transition."""
    return np.take_along_axis(basis.values(experience.rows, theta), experience.choices, axis=1).mean(axis=1)


class Choice(NamedTuple):
    basis: Basis
    ridges: Ridges
    error: float  # the mean squared error on the held-out transitions


class _Candidate:
    def __init__(self, basis: Basis, training: Experience, held: Experience) -> None:
        self.basis, self._held = basis, held
        self.regression = Regression(basis, training.rows, training.choices)
        self._rungs = (3, 4)

    def _settle(self, with_rung: Callable[[int], _Rungs], rung: int, errors: Callable[[_Rungs], np.ndarray]) -> None:
        """Move one ridge to the best rung within reach, until it stays. Large fits look less far."""
        reach = len(_LADDER) if self.regression.n_features <= _CHEAP_FEATURES else 1
        earlier = None
        while rung != earlier:
            earlier = rung
            near = range(min(rung + reach, len(_LADDER) - 1), max(rung - reach, 0) - 1, -1)
            rung = min([rung, *near], key=lambda each: errors(with_rung(each)).sum())
        self._rungs = with_rung(rung)

    def tuned(self, training_targets: np.ndarray, held_targets: np.ndarray) -> tuple[Ridges, np.ndarray]:
        """The best ridges, and each held-out transition's squared error. Targets have a column for each quantity."""
        all_sums = [np.bincount(self.regression.pairs, column) for column in training_targets.T]

        @functools.cache
        def errors(rungs: _Rungs) -> np.ndarray:
            ridges = Ridges(*(_LADDER[rung] for rung in rungs))
            predicted = [taken_values(self.basis, self._held, self.regression.fit(sums, ridges)) for sums in all_sums]
            return np.square(held_targets.T - predicted).mean(axis=0)

        if not self.regression.exact:
            self._settle(lambda rung: (rung, self._rungs[1]), self._rungs[0], errors)
            self._settle(lambda rung: (self._rungs[0], rung), self._rungs[1], errors)
        return Ridges(*(_LADDER[rung] for rung in self._rungs)), errors(self._rungs)


class Chooser:
    """Picks, among features listed from the simplest up, those that best predict a number for each transition.

    A ridge already keeps rich features from fitting noise, so simpler ones must be clearly better to be picked.
    """

    def __init__(self, features: Sequence[Basis], experience: Experience) -> None:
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
            basis
            for basis in features
            if basis is features[0]
            or np.count_nonzero(basis.weighted_sum(training.rows, training.choices, ones))
            < len(training) * _WEIGHTS_A_ROW
        ]
        self.richest = affordable[-1]
        self._candidates = [_Candidate(basis, training, held) for basis in affordable]

    def choose(self, targets: np.ndarray) -> Choice:
        targets = targets.reshape(len(targets), -1)
        best, least = None, np.empty(0)
        for candidate in reversed(self._candidates):
            ridges, errors = candidate.tuned(targets[self._training], targets[self._held])
            gains = np.bincount(self._groups, least - errors) if best else least
            if best is None or gains.sum() > _SURE * math.sqrt(len(gains)) * gains.std():
                best, least = Choice(candidate.basis, ridges, float(errors.mean())), errors
        assert best
        return best
