"""Action values by boosting: a layer that all actions share, the log's `Habit`, and a layer for what each action adds.

The layers are chosen apart, so noisy data shrinks the differences between actions without flattening the values.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.features.forest import ONE_LEAF
from gq_agent.fitting.choosing import TABLE, Chooser, Task
from gq_agent.fitting.habit import Habit
from gq_agent.fitting.regressor import Fitted, Regressor
from gq_agent.fitting.stages import Layer, LayerFit, Leaves, Stage, forest_values
from gq_agent.fitting.tally import Tally, places_by_action
from gq_agent.values import LinearValues

_SHARED_LEAVES, _ACTION_LEAVES, _TREE_RATE = 12, 6, 0.2
_FIRST_TILINGS = 6, 26  # from and to: the coarsest would blur what is met rarely
_MEAN = Stage(ONE_LEAF, 1.0, 0.0)


class Recipe(NamedTuple):
    shared: Layer
    by_action: list[Layer]
    names: tuple[str, str]  # of what each of the two holds
    habit: Habit | None = None


class Boosted(Regressor):
    """`counts` holds the rows of each pair to learn from. What it fits is added to an `earlier` forest."""

    def __init__(
        self, tally: Tally, recipe: Recipe, counts: np.ndarray, leaves: Leaves, earlier: LinearValues | None
    ) -> None:
        self._tally, self._recipe, self._leaves, self._earlier = tally, recipe, leaves, earlier
        self._counts = counts
        self.exact = recipe.names[1] == TABLE and len(tally.heads) == 1
        self.description = "{} for what all actions share, and {} for what each adds".format(*recipe.names)
        self._shared = LayerFit(recipe.shared, leaves, np.arange(tally.n_states), tally.state_sums(counts))
        self._by_action = [
            LayerFit(layer, leaves, tally.pair_states[pairs], counts[pairs])
            for layer, pairs in zip(recipe.by_action, tally.pairs_by_action, strict=True)
        ]

    def with_counts(self, counts: np.ndarray) -> Boosted:
        return Boosted(self._tally, self._recipe, counts, self._leaves, self._earlier)

    def fit(self, sums: np.ndarray) -> Fitted:
        tally, recipe, n_heads = self._tally, self._recipe, len(self._tally.heads)
        shared = np.zeros(tally.n_states)
        shared_steps = self._shared.fit(tally.state_sums(sums), shared)
        q = np.tile(shared, (tally.n_actions, 1))
        usual = None
        if habit := recipe.habit:
            slope = habit.slope(self._counts, sums - self._counts * shared[tally.pair_states])
            usual = habit.chances.times(slope / n_heads)
            q += usual.q.T
        action_steps = [
            layer.fit(sums[pairs], values)
            for layer, pairs, values in zip(self._by_action, tally.pairs_by_action, q, strict=True)
        ]
        if n_heads > 1:  # Q is the mean of the heads' values, so each must add more
            q = shared + n_heads * (q - shared)

        def as_values() -> LinearValues:
            enlarged = [[n_heads * steps for steps in layer] for layer in action_steps]
            own = zip(recipe.by_action, enlarged, itertools.count())
            others = [self._earlier, usual.times(n_heads).as_values() if usual else None]
            return forest_values(tally, [(recipe.shared, shared_steps, slice(None)), *own], filter(None, others))

        return Fitted(q.T, as_values)


@dataclass
class Boosting:
    """Makes `Boosted` regressors. `earlier` values have been taken off the targets, and only evidence changes them."""

    chooser: Chooser
    earlier: LinearValues | None = None
    prefers_table: bool = True
    habit: Habit | None = None

    def _regressor(self, recipe: Recipe) -> Boosted:
        tally = self.chooser.tally
        return Boosted(tally, recipe, tally.counts, Leaves(tally), self.earlier)

    def first(self) -> Boosted:
        """Before there are targets to choose by: the richest tilings, so that values can spread."""
        chooser, name, layer = self.chooser, TABLE, [_MEAN]
        if chooser.table:
            layer += [Stage(tree, 1.0, 0.0) for tree in chooser.table]
        elif families := chooser.tilings.families():
            name = list(families)[-1]
            tilings = itertools.chain.from_iterable(chooser.tiling_sweeps(name))
            layer += [Stage(tree, 0.5, 1.0) for tree in itertools.islice(tilings, *_FIRST_TILINGS)]
        return self._regressor(Recipe(layer, [layer] * chooser.tally.n_actions, (name, name)))

    def choose(self, targets: np.ndarray) -> tuple[Boosted, float]:
        chooser, wary = self.chooser, self.earlier is not None
        exact = self.prefers_table and not wary
        everything = Task(np.arange(len(chooser.sample)), targets[chooser.sample])
        shared = chooser.choose([everything], _SHARED_LEAVES, _TREE_RATE, False, exact)
        tally, errors = chooser.tally, shared.errors[0]
        if self.habit:
            pairs = tally.pairs[chooser.sample]
            counts, sums = (np.bincount(pairs, each, len(tally.counts)) for each in (None, errors))
            errors = errors - self.habit.slope(counts, sums) * self.habit.taken[pairs]
        taken = places_by_action(tally.experience.choices[chooser.sample], tally.n_actions)
        own = chooser.choose(
            [Task(places, errors[places]) for places in taken], _ACTION_LEAVES, _TREE_RATE, wary, exact
        )
        regressor = self._regressor(Recipe(shared.layers[0], own.layers, (shared.name, own.name), self.habit))
        if regressor.exact and (n_repeats := len(targets) - len(tally.counts)):
            # A held-out pair that training lacked is no noise.
            return regressor, float(
                np.sum((targets - (tally.pair_sums(targets) / tally.counts)[tally.pairs]) ** 2)
            ) / n_repeats
        return regressor, float(own.held_squares.mean())
