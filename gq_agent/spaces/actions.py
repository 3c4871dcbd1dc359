"""An environment's actions as choices: whole numbers from 0, one for each head."""

import math
import operator
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from gq_agent.support import checks, limits
from gq_agent.support.aliases import Action

_LEVELS = 3  # of a continuous dimension: both ends and the middle
_SHARED_LEVELS = 11  # likewise, where neighbouring levels share their weights
# By dimensions, where each combination is learnt alone. Sharing gained nothing with tiles.
_TILED_LEVELS = {1: 7, 2: 5}
_WHOLE_LEVELS = 21  # of an integer Box's dimension with more than a few values. Near ones do nearly the same.
_FEW_COMBINATIONS = 64  # up to this many share one head; past it, each dimension has its own, unless they are `joint`
_MOST_COMBINATIONS = 1_024  # that can be joint: each step looks at all of them


def _whole_levels(low: int, high: int, n_levels: int | None) -> np.ndarray:
    if high - low > limits.WHOLE_RANGE:
        raise ValueError(f"Actions must be bounded, not range from {low:,} to {high:,}")
    size = high - low + 1
    count = min(size, n_levels or (size if size <= _FEW_COMBINATIONS else _WHOLE_LEVELS))
    return low + np.rint(np.linspace(0, high - low, count)).astype(np.int64)


def _levels(space: spaces.Space, n_levels: int | None) -> list[np.ndarray]:
    """The values that each dimension of an action can take."""
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
        if not np.all(high - low < 1e30):
            raise ValueError(
                f"Actions must be bounded, not {checks.brief(space)}. Wrap the environment in RescaleAction."
            )
        count = n_levels or _LEVELS
        return [np.linspace(a, b, count if a < b else 1) for a, b in zip(low, high, strict=True)]
    if isinstance(space, spaces.Discrete):
        firsts, sizes = np.ravel(space.start), np.ravel(space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        firsts, sizes = space.start.ravel(), space.nvec.ravel()
    elif isinstance(space, spaces.MultiBinary):
        firsts, sizes = np.zeros(math.prod(space.shape), int), np.full(math.prod(space.shape), 2)
    elif isinstance(space, spaces.Box):
        ends = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        return [_whole_levels(int(low), int(high), n_levels) for low, high in ends]
    else:
        raise ValueError(
            f"Actions must be Discrete, MultiDiscrete, MultiBinary or a bounded Box, not {checks.brief(space)}. "
            "Wrap the environment in gymnasium.wrappers.TransformAction."
        )
    checks.within_limit("actions", int(np.sum(sizes, dtype=float)), limits.ACTIONS)
    return [int(first) + np.arange(int(size)) for first, size in zip(firsts, sizes, strict=True)]


def _with_zero(levels: np.ndarray) -> np.ndarray:
    """Doing nothing is often free where anything else costs, so the nearest level between the ends moves to 0."""
    if len(levels) < 3 or not levels[0] < 0 < levels[-1]:
        return levels
    levels = levels.copy()
    levels[1 + np.argmin(np.abs(levels[1:-1]))] = 0
    return levels


class Actions:
    """The choices of all heads are numbered in one run, so the second head's start where the first head's end."""

    def __init__(
        self, space: spaces.Space, n_levels: int | None = None, joint: bool | None = None, has_zero: bool | None = None
    ) -> None:
        self.space = space
        self.has_zero = n_levels is None if has_zero is None else has_zero  # levels that were asked for stay even
        self.n_levels = None if n_levels is None else checks.count("action_levels", n_levels, 2, limits.ACTIONS)
        self._levels = [_with_zero(each) if self.has_zero else each for each in _levels(space, self.n_levels)]
        self._sizes = tuple(map(len, self._levels))
        self._n_free = sum(size > 1 for size in self._sizes)  # dimensions with a choice
        self.continuous = space.dtype is not None and space.dtype.kind == "f"
        self.ordered = isinstance(space, spaces.Box)  # whether each dimension is a quantity
        few = len(self._sizes) == 1 or math.prod(self._sizes) <= _FEW_COMBINATIONS
        self.joint = few or bool(joint)
        self.dimensions = self._sizes if self.joint and not few else ()  # of combinations too many to learn one by one
        self.combines = self.joint and self._n_free > 1  # whether a choice is a combination of levels
        self.heads = (math.prod(self._sizes),) if self.joint else self._sizes
        self.count = checks.count("The number of actions", sum(self.heads), high=limits.ACTIONS)
        self.first = int(space.start) if isinstance(space, spaces.Discrete) else None  # if a choice is just shifted
        self.head_starts = np.cumsum((0, *self.heads[:-1]))
        if self.joint:  # `table` has each choice's action; with several heads, only its own part of one
            grids = np.meshgrid(*self._levels, indexing="ij")
            self.table = np.stack(grids, axis=-1).reshape(self.count, *space.shape or ()).astype(space.dtype)
        else:
            self.table = np.concatenate(self._levels).astype(space.dtype)

    def joined(self) -> Actions | None:
        """The same actions under one head, which can learn how the dimensions interact; if they are not too many."""
        can_join = not (self.joint or self.continuous) and math.prod(self._sizes) <= _MOST_COMBINATIONS
        return Actions(self.space, self.n_levels, True, self.has_zero) if can_join else None

    def finer(self, shared: bool) -> Actions:
        """With as many levels as can be learnt online, unless their number was given."""
        if not self.continuous or self.n_levels is not None:
            return self
        n_levels = _SHARED_LEVELS if shared else _TILED_LEVELS.get(self._n_free, _LEVELS)
        return Actions(self.space, min(n_levels, limits.ACTIONS // len(self._sizes)), has_zero=self.has_zero)

    def to_env(self, choices: np.ndarray) -> np.ndarray:
        """Actions, for choices of shape (n, heads)."""
        return self.table[choices[:, 0]] if self.joint else self.table[choices].reshape(-1, *self.space.shape or ())

    def one_to_env(self, first_choice: int, all_choices: Callable[[], np.ndarray]) -> Action:
        """One action. With a single head, its choice says all."""
        if self.first is not None:
            return self.table[first_choice]
        if self.joint:
            return self.table[first_choice].copy()
        return self.table.take(all_choices()).reshape(self.space.shape or ())

    def from_env(self, actions: Action, name: str = "actions") -> np.ndarray:
        """Choices of shape (n, heads), for a batch of actions. A Box's goes to its nearest level."""
        if self.first is not None and type(actions) is np.ndarray and actions.dtype == np.int64 and actions.ndim == 1:
            choices = actions - self.first  # the usual case, which may be millions long
            if 0 <= choices.min() <= choices.max() < self.count:
                return choices[:, None]
        values = checks.finite_array(name, actions)
        if values.ndim == 0 or values[:1].size != len(self._sizes):
            raise ValueError(
                f"Each of {name} must have the shape of {checks.brief(self.space)}, not {values.shape[1:]}"
            )
        values = values.reshape(len(values), -1)
        lows, highs = (np.array([levels[end] for levels in self._levels], float) for end in (0, -1))
        if not self.continuous and np.any(
            wrong := ((values % 1 != 0) | (values < lows) | (values > highs)).any(axis=1)
        ):
            number = int(np.argmax(wrong))
            shown = checks.brief(np.asarray(actions)[number].tolist())
            raise ValueError(f"{name}[{number}] is {shown}, which is not in {checks.brief(self.space)}")
        boundaries = [levels[:-1] + np.diff(levels) / 2 for levels in self._levels]
        places = np.column_stack(list(map(np.searchsorted, boundaries, values.T, strict=True)))
        return np.ravel_multi_index(tuple(places.T), self._sizes)[:, None] if self.joint else places + self.head_starts

    def choice(self, action: Action) -> int | np.ndarray:
        """The choices of one action."""
        try:
            if self.first is None:
                choices = self.from_env(np.asarray(action)[None])[0]
                return int(choices[0]) if self.joint else choices
            if 0 <= (number := operator.index(action) - self.first) < self.count:
                return number
        except TypeError, ValueError:
            pass
        raise ValueError(f"The action {checks.brief(action)} is not in {checks.brief(self.space)}")

    def mask_spreader(self, width: int) -> np.ndarray | None:
        """Which levels each action has, if masks of this width flag each dimension's levels, as sb3-contrib's do."""
        if not self.joint or len(self._sizes) == 1 or width != sum(self._sizes):
            return None
        levels = np.unravel_index(np.arange(self.count), self._sizes)
        return np.vstack(
            [np.equal.outer(np.arange(size), each) for size, each in zip(self._sizes, levels, strict=True)]
        )

    def masks(self, given: object, n_rows: int) -> np.ndarray:
        """The choices allowed in each of `n_rows`, from a user's mask for each or one for all."""
        flags = checks.floats("action_masks", given) != 0
        if flags.ndim and (spreader := self.mask_spreader(flags.shape[-1])) is not None:
            flags = ~(~flags @ spreader)
        if flags.shape not in ((n_rows, self.count), (self.count,), (1, n_rows, self.count)):
            wanted = (n_rows, self.count) if n_rows > 1 else (self.count,)
            raise ValueError(f"action_masks must have shape {wanted}, not {np.shape(given)}")  # type: ignore[call-overload]
        return np.broadcast_to(flags.reshape(-1, self.count), (n_rows, self.count)).copy()

    def describe(self) -> str | None:
        if self.first is not None:
            return None
        if self.joint:
            return f"{self.count} {'levels' if len(self._sizes) == 1 else 'combinations'}"
        return f"{len(self.heads)} heads, with {self.count} choices between them"
