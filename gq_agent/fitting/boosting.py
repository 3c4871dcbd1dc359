"""Action values by boosting: a layer that all actions share, and then a layer for what each action adds.

The two are chosen apart, so noisy data shrinks the differences between actions without flattening the values.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.features.forest import ONE_LEAF
from gq_agent.fitting.choosing import TABLE, Chooser, Task
from gq_agent.fitting.habit import Habit
from gq_agent.fitting.regressor import Fitted, Regressor
from gq_agent.fitting.stages import Layer, LayerFit, Leaves, Stage, Steps, added, forest_values
from gq_agent.fitting.tally import Tally, chosen_values, places_by_action
from gq_agent.values import LinearValues

_SHARED_LEAVES, _ACTION_LEAVES, _TREE_RATE = 12, 6, 0.2
_FIRST_TILINGS = 6, 26  # from and to: the coarsest would blur what is met rarely
_MEAN = Stage(ONE_LEAF, 1.0, 0.0)


class Recipe(NamedTuple):
    shared: Layer
    by_action: list[Layer]
    names: tuple[str, str]  # of what each of the two holds


class Boosted(Regressor):
    """`counts` holds the rows of each pair to learn from."""

    def __init__(self, tally: Tally, recipe: Recipe, counts: np.ndarray, leaves: Leaves) -> None:
        self._tally, self._recipe, self._leaves = tally, recipe, leaves
        self.exact = recipe.names[1] == TABLE and len(tally.heads) == 1
        self.description = "{} for what all actions share, and {} for what each adds".format(*recipe.names)
        self._shared = LayerFit(recipe.shared, leaves, np.arange(tally.n_states), tally.state_sums(counts))
        self._by_action = [
            LayerFit(layer, leaves, tally.pair_states[pairs], counts[pairs])
            for layer, pairs in zip(recipe.by_action, tally.pairs_by_action, strict=True)
        ]

    def with_counts(self, counts: np.ndarray) -> Boosted:
        return Boosted(self._tally, self._recipe, counts, self._leaves)

    def _fit_shared(self, sums: np.ndarray) -> tuple[np.ndarray, Steps]:
        shared = np.zeros(self._tally.n_states)
        return shared, self._shared.fit(self._tally.state_sums(sums), shared)

    def fit(self, sums: np.ndarray) -> Fitted:
        tally, recipe, n_heads = self._tally, self._recipe, len(self._tally.heads)
        shared, shared_steps = self._fit_shared(sums)
        q = np.tile(shared, (tally.n_actions, 1))
        action_steps = [
            layer.fit(sums[pairs], values)
            for layer, pairs, values in zip(self._by_action, tally.pairs_by_action, q, strict=True)
        ]
        if n_heads > 1:  # Q is the mean of the heads' values, so each must add more
            q = shared + n_heads * (q - shared)

        def as_values() -> LinearValues:
            enlarged = [[n_heads * steps for steps in layer] for layer in action_steps]
            own = zip(recipe.by_action, enlarged, itertools.count())
            return forest_values(tally, [(recipe.shared, shared_steps, slice(None)), *own])

        return Fitted(q.T, as_values)


class _WithHabit(Boosted):
    """The layers fit what the habit leaves."""

    def __init__(self, tally: Tally, recipe: Recipe, habit: Habit) -> None:
        super().__init__(tally, recipe, tally.counts, Leaves(tally))
        self._habit = habit

    def fit(self, sums: np.ndarray) -> Fitted:
        tally, habit = self._tally, self._habit
        effects = habit.effects(sums - tally.counts * self._fit_shared(sums)[0][tally.pair_states])
        habitual = habit.values(effects)
        rest = super().fit(sums - tally.counts * chosen_values(habitual.q, tally.pair_states, tally.pair_choices))
        return Fitted(rest.q + habitual.q, lambda: added(rest.as_values(), habitual.as_values()))


@dataclass
class Boosting:
    """Makes `Boosted` regressors."""

    chooser: Chooser
    habit: Habit | None = None
    wary: bool = False  # whether earlier values have been taken off the targets, which only evidence may change
    prefers_table: bool = True

    def _regressor(self, recipe: Recipe) -> Boosted:
        tally = self.chooser.tally
        return Boosted(tally, recipe, tally.counts, Leaves(tally))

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
        chooser, tally, wary = self.chooser, self.chooser.tally, self.wary
        exact = self.prefers_table and not wary
        everything = Task(np.arange(len(chooser.sample)), targets[chooser.sample])
        shared = chooser.choose([everything], _SHARED_LEAVES, _TREE_RATE, False, exact)
        errors = self.habit.left(tally.pairs[chooser.sample], shared.errors[0]) if self.habit else shared.errors[0]
        taken = places_by_action(tally.experience.choices[chooser.sample], tally.n_actions)
        tasks = [Task(places, errors[places]) for places in taken]
        own = chooser.choose(tasks, _ACTION_LEAVES, _TREE_RATE, wary, exact)
        recipe = Recipe(shared.layers[0], own.layers, (shared.name, own.name))
        regressor = _WithHabit(tally, recipe, self.habit) if self.habit else self._regressor(recipe)
        if regressor.exact and (n_repeats := len(targets) - len(tally.counts)):
            # A held-out pair that training lacked is no noise.
            return regressor, float(
                np.sum((targets - (tally.pair_sums(targets) / tally.counts)[tally.pairs]) ** 2)
            ) / n_repeats
        return regressor, float(own.held_squares.mean())
