"""Choosing a layer's stages by episodes that are held out: a table, tilings or trees, and how many of them."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, kernel
from gq_agent.data.experience import Experience
from gq_agent.features.forest import ONE_LEAF, Tree
from gq_agent.fitting import trees
from gq_agent.fitting.stages import Layer, Stage
from gq_agent.fitting.tally import Tally
from gq_agent.fitting.tilings import Tilings

TABLE, TREES, MEAN = "a table", "trees", "a mean"
_HELD_OUT = 0.25
MOST_ROWS = 200_000  # of larger data, a sample of episodes decides
_TILING_RATE = 0.5
_TREE_PATIENCE, _TILING_PATIENCE = 3, 4  # sweeps without a gain
_LEAST_GAIN = 1e-5  # of the first error
_WORK, _MANY_STATES, _FEWEST_STAGES = 1e8, 40_000, 24  # the work is stages × states × horizon
_MOST_GROVES = 32  # tasks that get trees of their own
_SURE = 2.0  # standard errors


def split(experience: Experience, most_rows: int = MOST_ROWS) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the transitions to learn from, and of those to hold out."""
    groups = experience.groups()
    draws = np.random.default_rng(0).permutation(groups[-1] + 1)[groups] / (groups[-1] + 1)
    share = min(most_rows / len(experience), 1.0)
    held = np.flatnonzero(draws < _HELD_OUT * share)
    training = np.flatnonzero((draws >= _HELD_OUT * share) & (draws < share))
    return training if len(training) else held, held


class Task(NamedTuple):
    """Something to predict for some rows of a `Chooser`'s sample."""

    places: np.ndarray  # rising, so those to learn from come first
    targets: np.ndarray


class Choice(NamedTuple):
    name: str
    layers: list[Layer]  # one for each task
    errors: list[np.ndarray]  # likewise: the targets less their fit
    held_squares: np.ndarray  # of the errors that were held out


@functools.cache
@kernel
def _adding_up(leaf_type: str) -> Compiled:
    def run(leaves: np.ndarray, errors: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> float:
        squares = 0.0
        for number in range(len(errors)):
            counts[leaves[number]] += 1.0
            sums[leaves[number]] += errors[number]
            squares += errors[number] ** 2
        return squares

    return run


def _suitable_ridge(counts: np.ndarray, sums: np.ndarray, squares: float) -> float:
    """The noise within leaves over the true spread between them; or infinity, if chance would explain that spread."""
    used, n_rows = counts > 0, counts.sum()
    n_used, between = np.count_nonzero(used), np.sum(sums[used] ** 2 / counts[used])
    if n_rows <= n_used:
        return math.inf
    noise = max(squares - between, 0.0) / (n_rows - n_used)
    excess = between - n_used * noise
    return noise * n_rows / excess if excess > _SURE * math.sqrt(2 * n_used) * noise else math.inf


class _Attempt:
    """One task's layer, as it grows."""

    def __init__(self, chooser: Chooser, task: Task, binned: np.ndarray) -> None:
        self._bins, self._binned = chooser.tally.seen.bins, binned
        self.n_training = int(np.searchsorted(task.places, chooser.n_training))
        self.errors, self.layer = task.targets.astype(float), list[Stage]()

    def add(self, tree: Tree, rate: float, ridge: float | None = None) -> None:
        """With no `ridge`, the data says which one suits, and whether the stage is worth having."""
        leaves = tree.leaves(self._bins, self._binned)
        counts, sums = np.zeros((2, tree.n_leaves))
        squares = _adding_up(leaves.dtype.str)(leaves, self.errors[: self.n_training], counts, sums)
        stage = Stage(tree, rate, _suitable_ridge(counts, sums, squares) if ridge is None else ridge)
        if stage.ridge < math.inf:
            self.errors -= (sums * stage.gains(counts)).take(leaves)
            self.layer.append(stage)


type _Sweep = Sequence[Sequence[tuple[Tree, float, float | None]]]  # for each task, the arguments of `add`


def _best_so_far(
    name: str, attempts: list[_Attempt], sweeps: Iterable[_Sweep], most_stages: float = math.inf
) -> Choice:
    """Go on while the error on the held-out rows keeps falling, by more than one row's, which chance often gives."""

    def now() -> Choice:
        held = np.concatenate([each.errors[each.n_training :] for each in attempts])
        layers, errors = zip(*((each.layer.copy(), each.errors.copy()) for each in attempts), strict=True)
        return Choice(name, list(layers), list(errors), held**2)

    start = now()._replace(name=MEAN)
    best, waited, least_gain = None if name == TABLE else start, 0, _LEAST_GAIN * start.held_squares.sum()
    patience = _TREE_PATIENCE if name == TREES else _TILING_PATIENCE
    for sweep in sweeps:
        for attempt, stages in zip(attempts, sweep, strict=True):
            for stage in stages:
                attempt.add(*stage)
        latest, waited = now(), waited + 1
        if best is None or latest.held_squares.sum() < best.held_squares.sum() - least_gain - best.held_squares.mean():
            best, waited = latest, 0
        if waited >= patience or max(map(len, latest.layers)) > most_stages:
            break
    assert best
    return best


def _clearly_better(choice: Choice, other: Choice) -> bool:
    gains = other.held_squares - choice.held_squares
    return len(gains) > 1 and gains.sum() > _SURE * math.sqrt(len(gains)) * gains.std(ddof=1)


class Chooser:
    """`sample` numbers the transitions that it goes by: first those to learn from, and then those held out.

    A fit is repeated some times for each step of the `horizon`, so a long one affords fewer stages.
    """

    def __init__(self, tally: Tally, horizon: float = 1.0, most_rows: int = MOST_ROWS) -> None:
        self._most_stages = max(_WORK / min(tally.n_states, _MANY_STATES) / horizon, _FEWEST_STAGES)
        training, held = split(tally.experience, most_rows)
        self.tally, self.sample, self.n_training = tally, np.append(training, held), len(training)
        self._binned = tally.binned.take(tally.here[self.sample], axis=1)
        self.tilings = Tilings(tally)
        self.table = self.tilings.table()
        # A tee keeps the tilings that have been made, for the next choice.
        families = self.tilings.families().items()
        self._sweeps = {name: itertools.tee(self.tilings.sweeps(groups), 1)[0] for name, groups in families}

    def tiling_sweeps(self, name: str) -> Iterator[list[Tree]]:
        return itertools.tee(self._sweeps[name], 1)[0]

    @functools.cached_property
    def _grower(self) -> trees.Grower:
        return trees.Grower(self.tally.seen, self._binned)

    def _tree_sweeps(
        self, tasks: Sequence[Task], attempts: list[_Attempt], n_leaves: int, rate: float
    ) -> Iterator[_Sweep]:
        largest = sorted(attempts, key=lambda each: -each.n_training)[:_MOST_GROVES]
        groves = [
            self._grower.sweeps(task.places[: each.n_training], each.errors[: each.n_training], n_leaves, rate)
            if each in largest and each.n_training
            else ()
            for task, each in zip(tasks, attempts, strict=True)
        ]
        return itertools.zip_longest(*groves, fillvalue=())

    def choose(
        self, tasks: Sequence[Task], n_leaves: int, tree_rate: float, wary: bool = False, exact: bool = False
    ) -> Choice:
        """A layer for each task, all of one kind.

        Each starts with the task's mean; if `wary`, only where that stands out from the noise. With `exact`, a table
        is kept unless something else is clearly better.
        """
        whole = len(self.sample)
        parts = [
            self._binned if len(task.places) == whole else self._binned.take(task.places, axis=1) for task in tasks
        ]

        def begun() -> list[_Attempt]:
            attempts = [_Attempt(self, task, part) for task, part in zip(tasks, parts, strict=True)]
            for attempt in attempts:
                attempt.add(ONE_LEAF, 1.0, None if wary else 0.0)
            return attempts

        choices = [_best_so_far(MEAN, begun(), ())]
        for name in self._sweeps:
            sweeps = ([[(tree, _TILING_RATE, None) for tree in each]] * len(tasks) for each in self.tiling_sweeps(name))
            choices.append(_best_so_far(name, begun(), sweeps, self._most_stages))
        # Trees add nothing to one column of labels.
        if trees.can_grow(self.tally.seen) and (len(self.tilings.varying) > 1 or not self.table):
            attempts = begun()
            grown = self._tree_sweeps(tasks, attempts, n_leaves, tree_rate)
            choices.append(_best_so_far(TREES, attempts, grown, self._most_stages))
        best = min(choices, key=lambda choice: choice.held_squares.sum())
        if not self.table:
            return best
        table = _best_so_far(TABLE, begun(), [[[(tree, 1.0, 0.0) for tree in self.table]] * len(tasks)])
        is_beaten = _clearly_better(best, table) if exact else best.held_squares.sum() < table.held_squares.sum()
        return best if is_beaten else table
