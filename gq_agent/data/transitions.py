"""Logged experience, from arrays, a table or Minari."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gq_agent.data.table_files import Frame, names_a_table
from gq_agent.data.table_options import TableOptions
from gq_agent.data.tables import read_table
from gq_agent.spaces.batches import map_leaves
from gq_agent.spaces.cells import as_text
from gq_agent.spaces.schema import Kind, Label, Schema
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Observation, Options, PathLike

type MinariDataset = Any  # Minari is optional, so its types are not imported
_SAMPLE_SIZE = 3_000
_COLUMNS = (
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminated",
    "truncated",
    "action_probabilities",
    "row_numbers",
    "durations",
)
SHARED_ARRAY = (
    "the observation and the next observation are one array, which the environment changes in place. "
    "Copy it before each step: obs = obs.copy()."
)


def load_minari(dataset_id: str) -> MinariDataset:
    try:
        import minari
    except ImportError as error:
        raise ImportError("Reading Minari datasets needs the `offline` extra") from error
    return minari.load_dataset(dataset_id)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [] if given is None else list(map(str, given))


def _shares_arrays(observations: Observation, next_observations: Observation) -> bool:
    """Whether a list holds, in every row, the one array that an environment kept changing."""
    if not (isinstance(observations, list | tuple) and isinstance(next_observations, list | tuple)):
        return False
    if min(len(observations), len(next_observations)) < 2:
        return False
    ends = [observations[0], observations[1], next_observations[0], next_observations[1]]
    if all(isinstance(end, Mapping) and end for end in ends):
        ends = [next(iter(end.values())) for end in ends]
    return all(isinstance(end, np.ndarray) and end.ndim and np.shares_memory(end, ends[0]) for end in ends)


def _filled_in(observations: Observation, next_observations: Observation, terminated: np.ndarray) -> Observation:
    """A list of next observations, in which each None of a terminal step has been replaced. Its value never counts."""
    if isinstance(next_observations, np.ndarray) and next_observations.dtype == object:
        next_observations = list(next_observations)
    if not isinstance(next_observations, list | tuple) or len(next_observations) != len(terminated):
        return next_observations
    missing = [at for at in np.flatnonzero(terminated).tolist() if _is_missing(next_observations[at])]
    if not missing or len(observations) != len(terminated):
        return next_observations
    filled = list(next_observations)
    for at in missing:
        filled[at] = observations[at]
    return filled


def _is_missing(observation: Observation) -> bool:
    return observation is None or (isinstance(observation, float) and math.isnan(observation))


def _as_batch(name: str, observations: Observation, length: int) -> Observation:
    listed = isinstance(observations, Sequence) and len(observations) == length
    if listed and isinstance(observations[0], Mapping | tuple):
        try:
            observations = map_leaves(lambda *values: list(values), *observations)
        except LookupError, TypeError, ValueError:
            raise ValueError(f"{name} do not all have the parts of the first") from None
    elif listed and isinstance(observations, tuple) and np.shape(observations[0])[:1] != (length,):
        observations = list(observations)  # what zip(*rows) gives

    def check(values: ArrayLike) -> np.ndarray:
        array = np.asarray(values)
        if array.shape[:1] != (length,):
            raise ValueError(f"{name} must have one entry for each of the {length:,} actions, not shape {array.shape}")
        if array.dtype.kind not in ("biufU" if isinstance(observations, Mapping | tuple) else "biuf"):
            raise TypeError(f"{name} must hold numbers, not {array.dtype}")
        return array

    return map_leaves(check, observations)


def _without_gaps(before: np.ndarray, after: np.ndarray, terminated: np.ndarray) -> np.ndarray:
    """`after`, with the row before in place of each terminal row that holds NaN."""
    if after.dtype.kind != "f" or before.shape != after.shape or not np.isnan(after[terminated]).any():
        return after
    gaps = terminated & np.isnan(after).reshape(len(after), -1).any(axis=1)
    after = after.copy()
    after[gaps] = before[gaps]
    return after


def _column(name: str, values: ArrayLike, length: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((length,), (length, 1)):
        raise ValueError(f"{name} must have one entry for each of the {length:,} actions, not shape {array.shape}")
    return array.ravel() if array.dtype.kind in "biu" else checks.finite_array(name, array.ravel())


def _is_whole(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return True
    with np.errstate(invalid="ignore"):
        return all(np.all((part % 1 == 0) & (np.abs(part) <= limits.STATES)) for part in (values[:100], values))


def _space_around(*batches: Observation, from_zero: bool = True) -> spaces.Space:
    first = batches[0]
    if len({(type(batch), frozenset(batch) if isinstance(batch, dict) else len(batch)) for batch in batches}) > 1:
        raise ValueError("observations and next_observations must have the same parts")
    if isinstance(first, dict):
        return spaces.Dict({key: _space_around(*(batch[key] for batch in batches)) for key in first})
    if isinstance(first, tuple):
        return spaces.Tuple(_space_around(*parts) for parts in zip(*batches, strict=True))
    if first.dtype.kind == "U":
        return spaces.Text(max(first.dtype.itemsize, 1), min_length=0)
    if not all(map(_is_whole, batches)):
        return spaces.Box(-np.inf, np.inf, first.shape[1:], np.float64)
    low = np.min([batch.min(axis=0) for batch in batches], axis=0).astype(np.int64)
    low = np.minimum(low, 0) if from_zero else low
    sizes = np.max([batch.max(axis=0) for batch in batches], axis=0).astype(np.int64) - low + 1
    return spaces.MultiDiscrete(sizes, start=low) if first.ndim > 1 else spaces.Discrete(int(sizes), start=int(low))


@dataclass(eq=False, repr=False)
class Transitions:
    """Logged transitions, with one entry each in every column.

    Where a transition does not start where the one before it ended, that one counts as truncated. The next
    observation of a terminal step may be None or NaN. The spaces matter only to an agent with no environment; left
    out, they are read off the data, and whole numbers are taken as discrete.
    """

    observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Observation
    terminated: np.ndarray
    truncated: np.ndarray = None  # type: ignore[assignment]
    observation_space: gym.Space | None = None
    action_space: gym.Space | None = None
    env_id: str | None = None  # where the data came from, if that is known
    env_spec: gym.envs.registration.EnvSpec | None = None  # the same, with its arguments and wrappers
    action_probabilities: np.ndarray | None = None  # with which the logging policy took each action
    schema: Schema | None = None  # the columns and labels of the table that it came from
    row_numbers: np.ndarray | None = None  # in that table
    durations: np.ndarray | None = None  # until the next decision, in the unit of time that γ is for
    notes: tuple[str, ...] = ()  # on rows of a table that were not simply transitions

    def __post_init__(self) -> None:
        shape = np.shape(self.actions)
        if not shape or not math.prod(shape):
            raise ValueError(f"actions must be a list of one or more actions, not shape {shape}")
        checks.within_limit("transitions", length := shape[0], limits.TRANSITIONS)
        actions = np.asarray(self.actions)
        if actions.dtype.kind not in "biu":
            actions = checks.finite_array("actions", actions)
        self.actions = actions.ravel() if shape[1:] == (1,) and _is_whole(actions) else actions
        if len(shape) == 1 and not isinstance(self.action_space, spaces.Box):
            if np.any(wrong := (actions % 1 != 0) | (np.abs(actions) > 2**53)):
                raise ValueError(f"actions must be whole numbers, not {actions[wrong][0]}")
            self.actions = actions.astype(np.int64, copy=False)
        self.rewards = checks.floats("rewards", _column("rewards", self.rewards, length))
        for name in ("terminated", "truncated"):
            flags = getattr(self, name)
            setattr(self, name, np.zeros(length, bool) if flags is None else _column(name, flags, length) != 0)
        if self.action_probabilities is not None:
            self.action_probabilities = chances = _column("action_probabilities", self.action_probabilities, length)
            if not np.all((chances > 0) & (chances <= 1)):
                raise ValueError("action_probabilities must be above 0, and at most 1")
        if self.durations is not None:
            self.durations = checks.floats("durations", _column("durations", self.durations, length))
            checks.number("The least of durations", self.durations.min())
        if _shares_arrays(self.observations, self.next_observations):
            raise ValueError(f"In these transitions, {SHARED_ARRAY}")
        after = _filled_in(self.observations, self.next_observations, self.terminated)
        self.observations = _as_batch("observations", self.observations, length)
        self.next_observations = _as_batch("next_observations", after, length)
        try:
            self.next_observations = map_leaves(
                lambda old, new: _without_gaps(old, new, self.terminated), self.observations, self.next_observations
            )
        except LookupError, TypeError, ValueError, AttributeError:
            raise ValueError("observations and next_observations must have the same parts") from None

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} steps)"

    @property
    def default_epochs(self) -> int:
        """Enough for five million updates, within reason."""
        return min(math.ceil(5_000_000 / len(self)), 200)

    def spaces(self) -> tuple[gym.Space, gym.Space]:
        observations, actions = self.observation_space, self.action_space
        if observations is None:
            observations = _space_around(self.observations, self.next_observations)
        if actions is None:
            actions = _space_around(self.actions, from_zero=False)
            if isinstance(actions, spaces.Box):
                actions = spaces.Box(self.actions.min(axis=0), self.actions.max(axis=0), dtype=np.float64)
        return observations, actions

    def some_observations(self, count: int = _SAMPLE_SIZE) -> list[Observation]:
        chosen = np.random.default_rng(0).choice(len(self), min(count, len(self)), replace=False)
        if self.schema:
            return list(map(tuple, self.schema.filled(np.column_stack([each[chosen] for each in self.observations]))))
        return [map_leaves(lambda values, at=at: values[at], self.observations) for at in chosen]

    def part(self, chosen: np.ndarray) -> Transitions:
        """The transitions that a mask picks."""
        columns = {
            name: map_leaves(lambda values: values[chosen], getattr(self, name))
            for name in _COLUMNS
            if getattr(self, name) is not None
        }
        return replace(self, **columns)

    @classmethod
    def from_table(
        cls,
        source: PathLike | Frame,
        observation: str | Sequence[str] | None,
        action: str,
        reward: str,
        next_observation: str | Sequence[str] | None = None,
        episode: str | None = None,
        step: str | None = None,
        terminated: str | None = None,
        truncated: str | None = None,
        action_probability: str | None = None,
        ends: str | None = None,
        categories: str | Sequence[str] | None = None,
        decimal: str = ".",
        encoding: str = "utf-8",
        duration: str | float | None = None,
        allowed: Mapping[Label, str] | None = None,
    ) -> Transitions:
        """From a table with a row for each decision. An agent that learns from it keeps its columns and labels.

        Args:
            source: A pandas or Polars frame, an Arrow table, or the path of a CSV file or a Parquet file or folder.
            observation: The columns that were known when deciding: numbers, codes, flags, text or times.
                There may be none.
            action: The column of what was done, as any labels.
            reward: The column of what that earned.
            next_observation: The same columns one step later. Without them, rows follow each other in an episode.
            episode: The column that says which rows belong together, such as a customer's id. With none, and
                ends="terminated", each row is one decision.
            step: A column of numbers or times that orders an episode's rows. By default, the table's order.
            terminated: A column that is true where nothing more was to be earned. Other last rows are cut short.
            truncated: A column that is true where an episode was cut short.
            action_probability: The column of the probability with which each action was taken.
            ends: What an episode's last row is, where no column says: "terminated" or "truncated".
            categories: Columns that hold labels, though they may look like numbers or times.
            decimal: "," for a CSV file with decimal commas.
            encoding: That of a CSV file, such as "utf-16" or "cp1252".
            duration: The column of the time until the next decision; γ is then for one unit of it. The `step` column
                stands for its own gaps, with times in days. A number holds for every row.
            allowed: For each action that is not always allowed, the column of flags that says when it is.
        """
        options = TableOptions(
            _names(observation),
            action,
            reward,
            _names(next_observation),
            episode,
            step,
            terminated,
            truncated,
            action_probability,
            ends,
            _names(categories),
            decimal,
            encoding,
            duration,
            {as_text(label): name for label, name in (allowed or {}).items()},
        )
        table = read_table(source, options)
        return cls(**table._asdict(), observation_space=table.schema.space, action_space=table.schema.action.space)

    @classmethod
    def from_minari(cls, dataset: str | MinariDataset) -> Transitions:
        """From a Minari dataset, or the id of one on this machine. Reading is slow: convert once, and reuse."""
        if names_a_table(dataset) or hasattr(dataset, "columns"):
            raise TypeError("A table's columns must be named: pass Transitions.from_table(table, observation=..., ...)")
        dataset = load_minari(dataset) if isinstance(dataset, str) else dataset
        if not hasattr(dataset, "iterate_episodes"):
            raise TypeError(f"data must be Transitions, a Minari dataset or its id, not {checks.brief(dataset)}")
        checks.within_limit("transitions", dataset.total_steps, limits.TRANSITIONS)
        episodes = []
        for episode in dataset.iterate_episodes():
            if len(episode.rewards):
                truncated = np.array(episode.truncations, bool)
                truncated[-1] |= not episode.terminations[-1]  # an episode may end with neither flag
                before, after = (
                    map_leaves(lambda values, part=part: np.asarray(values)[part], episode.observations)
                    for part in (slice(-1), slice(1, None))
                )
                episodes.append((before, episode.actions, episode.rewards, after, episode.terminations, truncated))
        if not episodes:
            raise ValueError("The dataset has no transitions")
        before, actions, rewards, after, ended, cut = map_leaves(lambda *parts: np.concatenate(parts), *episodes)
        spec = dataset.env_spec
        origin = dataset.observation_space, dataset.action_space, spec.id if spec else None, spec
        return cls(before, actions, rewards, after, ended, cut, *origin)


def as_transitions(data: object, like: Schema | None, table_options: Options) -> Transitions:
    """From anything that a command takes. A table is read as the one that gave `like` was, but for `table_options`."""
    if not (names_a_table(data) or hasattr(data, "columns")):
        if table_options:
            raise ValueError(
                f"{next(iter(table_options))} names a part of a table, but the data is no CSV or Parquet file"
            )
        return data if isinstance(data, Transitions) else Transitions.from_minari(data)
    options: Options = {"observation": None} | (like.options if like else {}) | table_options
    if missing := [name for name in ("action", "reward") if name not in options]:
        raise ValueError(f"Name the table's columns: {', '.join(f'--{name}' for name in missing)}")
    if like and not table_options.keys() & {"observation", "categories"}:  # its labels may all look like numbers here
        options["categories"] = [
            *options["categories"],
            *(each.name for each in like.columns if each.kind is Kind.TEXT),
        ]
    return Transitions.from_table(data, **options)
