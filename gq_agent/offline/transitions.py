"""Logged experience, from arrays or from Minari."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks, limits
from gq_agent.environments.sampling import SAMPLE_STEPS


def _leaves(function: Callable[..., Any], *batches: Any) -> Any:
    """Apply `function` to the arrays in batches of Tuple or Dict observations."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: _leaves(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(_leaves(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def _as_batch(name: str, observations: Any, length: int) -> Any:
    if (
        isinstance(observations, Sequence)
        and len(observations) == length
        and isinstance(observations[0], Mapping | tuple)
    ):
        try:
            observations = _leaves(lambda *values: list(values), *observations)
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{name} do not all have the parts of the first") from None
    elif isinstance(observations, tuple) and len(observations) == length and np.shape(observations[0])[:1] != (length,):
        observations = list(observations)  # what zip(*rows) gives

    def check(values: Any) -> np.ndarray:
        array = np.asarray(values)
        if array.shape[:1] != (length,):
            raise ValueError(f"{name} must have one entry for each of the {length:,} actions, not shape {array.shape}")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, not {array.dtype}")
        return array

    return _leaves(check, observations)


def _column(name: str, values: Any, length: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(f"{name} must have one entry for each of the {length:,} actions, not shape {array.shape}")
    return array.ravel() if array.dtype.kind in "biu" else checks.finite_array(name, array.ravel())


def _space_around(*batches: Any) -> spaces.Space:
    first = batches[0]
    if len({(type(batch), frozenset(batch) if isinstance(batch, dict) else len(batch)) for batch in batches}) > 1:
        raise ValueError("observations and next_observations must have the same parts")
    if isinstance(first, dict):
        return spaces.Dict({key: _space_around(*(batch[key] for batch in batches)) for key in first})
    if isinstance(first, tuple):
        return spaces.Tuple(_space_around(*parts) for parts in zip(*batches, strict=True))
    if any(batch.dtype.kind == "f" for batch in batches):
        return spaces.Box(-np.inf, np.inf, first.shape[1:], np.float64)
    low = np.minimum(np.min([batch.min(axis=0) for batch in batches], axis=0).astype(np.int64), 0)
    sizes = np.max([batch.max(axis=0) for batch in batches], axis=0).astype(np.int64) - low + 1
    return spaces.MultiDiscrete(sizes, start=low) if first.ndim > 1 else spaces.Discrete(int(sizes), start=int(low))


@dataclass(eq=False, repr=False)
class Transitions:
    """Transitions in the order in which they happened, one entry each.

    Where a transition does not start where the one before it ended, that one counts as truncated.
    The spaces matter only to an agent with no environment; left out, they are read off the data.
    """

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    terminated: Any
    truncated: Any = None
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    env_id: str | None = None  # where the data came from, if that is known

    def __post_init__(self) -> None:
        shape = np.shape(self.actions)
        if not shape or shape[1:] not in ((), (1,)) or not shape[0]:
            raise ValueError(f"actions must be a list of one or more discrete actions, not shape {shape}")
        checks.within_limit("transitions", length := shape[0], limits.TRANSITIONS)
        actions = _column("actions", self.actions, length)
        if actions.dtype.kind == "f" and np.any(wrong := (actions % 1 != 0) | (np.abs(actions) > 2**53)):
            raise ValueError(f"actions must be whole numbers, not {actions[wrong][0]}")
        self.actions = actions.astype(np.int64, copy=False)
        self.rewards = checks.floats("rewards", _column("rewards", self.rewards, length))
        for name in ("terminated", "truncated"):
            flags = getattr(self, name)
            setattr(self, name, np.zeros(length, bool) if flags is None else _column(name, flags, length) != 0)
        for name in ("observations", "next_observations"):
            setattr(self, name, _as_batch(name, getattr(self, name), length))

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} steps)"

    @property
    def default_epochs(self) -> int:
        """Enough for five million updates, within reason."""
        return min(math.ceil(5_000_000 / len(self)), 200)

    def spaces(self) -> tuple[spaces.Space, spaces.Space]:
        observations = self.observation_space
        if observations is None:
            observations = _space_around(self.observations, self.next_observations)
        return observations, _space_around(self.actions) if self.action_space is None else self.action_space

    def some_observations(self, count: int = SAMPLE_STEPS) -> list[Any]:
        chosen = np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False)
        return [_leaves(lambda values, at=at: values[at], self.observations) for at in chosen]

    @classmethod
    def from_minari(cls, dataset: Any) -> Transitions:
        """From a Minari dataset, or the id of one on this machine. Reading is slow: convert once, and reuse."""
        if isinstance(dataset, str):
            try:
                import minari
            except ImportError as error:
                raise ImportError("Reading Minari datasets needs the `offline` extra") from error
            dataset = minari.load_dataset(dataset)
        if not hasattr(dataset, "iterate_episodes"):
            raise TypeError(f"data must be Transitions, a Minari dataset or its id, not {checks.brief(dataset)}")
        checks.within_limit("transitions", dataset.total_steps, limits.TRANSITIONS)
        episodes = []
        for episode in dataset.iterate_episodes():
            if len(episode.rewards):
                truncated = np.array(episode.truncations, bool)
                truncated[-1] |= not episode.terminations[-1]  # an episode may end with neither flag
                before, after = (
                    _leaves(lambda values, part=part: np.asarray(values)[part], episode.observations)
                    for part in (slice(-1), slice(1, None))
                )
                episodes.append((before, episode.actions, episode.rewards, after, episode.terminations, truncated))
        if not episodes:
            raise ValueError("The dataset has no transitions")
        columns = _leaves(lambda *parts: np.concatenate(parts), *episodes)
        origin = dataset.observation_space, dataset.action_space, dataset.env_spec and dataset.env_spec.id
        return cls(*columns + origin)
