"""Q(s,a) = θ·φ(s,a) for a batch of rows: the kernels that only read."""

import math
from collections.abc import Callable

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Kernel, Record, inline, kernel, once
from gq_agent.features.encoder import Encoder, Layout, Tables, feature_code, visit_type
from gq_agent.policies import Policy
from gq_agent.policies.heads import head_policy_code, head_sampler
from gq_agent.spaces.observations import Reader
from gq_agent.support.aliases import Matrix
from gq_agent.support.matrices import matrix

ALL_VALID = -1  # else a kernel returns the number of the first row that is no observation
_CHOICE = np.dtype(np.int64)
NO_MASKS = np.empty((0, 0), bool)


@once
def row_loader(layout: Layout) -> Compiled:
    encode, width = feature_code(layout).encode, layout.width

    @inline
    def load(tables: Tables, visit: Record, row: np.ndarray) -> bool:
        for column in range(width):
            visit.row[column] = row[column]
        return encode(tables, visit)

    return load


@once
def first_best(heads: tuple[int, ...]) -> Compiled:
    n_heads = len(heads)
    ends = np.cumsum((0, *heads))
    only = len(heads) == 1
    n_actions = sum(heads)

    @inline
    def choose_best(q: Scratch, out: np.ndarray) -> None:
        for head in range(n_heads):
            best, end = (0, n_actions) if only else (ends[head], ends[head + 1])
            for action in range(best + 1, end):
                best = action if q[action] > q[best] else best
            out[head] = best

    return choose_best


@kernel
def _values(layout: Layout, row_type: str) -> Compiled:
    load = row_loader(layout)
    action_values = feature_code(layout).action_values
    n_actions = layout.n_actions

    def run(tables: Tables, visits: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> int:
        q = scratch(n_actions)
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            action_values(tables, visits[0], weights, q)
            for action in range(n_actions):
                out[number, action] = q[action]
        return ALL_VALID

    return run


@kernel
def _entries(layout: Layout, row_type: str) -> Compiled:
    load = row_loader(layout)
    entry = feature_code(layout).entry
    count = feature_code(layout).n_active

    def run(
        tables: Tables,
        visits: np.ndarray,
        rows: np.ndarray,
        actions: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
    ) -> int:
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for k in range(count(visits[0])):
                indices[number, k], values[number, k] = entry(tables, visits[0], actions[number], k)
        return ALL_VALID

    return run


@kernel
def _sums(layout: Layout, row_type: str) -> Compiled:
    load, add = row_loader(layout), feature_code(layout).add

    def run(
        tables: Tables, visits: np.ndarray, rows: np.ndarray, choices: np.ndarray, amounts: np.ndarray, out: np.ndarray
    ) -> int:
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for head in range(choices.shape[1]):
                add(tables, visits[0], choices[number, head], out, amounts[number])
        return ALL_VALID

    return run


@kernel
def _decisions(layout: Layout, heads: tuple[int, ...], sampled: type[Policy] | None) -> Compiled:
    n_actions, greedy = layout.n_actions, sampled is None
    load, action_values = row_loader(layout), feature_code(layout).action_values
    choose_best, sample = first_best(heads), head_sampler(heads, False)
    probabilities = head_policy_code(sampled, heads, True).probabilities if sampled else choose_best

    def run(
        tables: Tables,
        visits: np.ndarray,
        rows: np.ndarray,
        theta: np.ndarray,
        masks: np.ndarray,
        parameter: float,
        draws: np.ndarray,
        out: np.ndarray,
    ) -> int:
        q, policy = scratch(n_actions), scratch(n_actions)
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            action_values(tables, visits[0], theta, q)
            if len(masks):
                for action in range(n_actions):
                    q[action] = q[action] if masks[number, action] else -math.inf
            if greedy:
                choose_best(q, out[number])
            else:
                probabilities(q, parameter, policy)
                draws[0] += 1
                if not sample(policy, draws[0], out[number]):
                    choose_best(q, out[number])
        return ALL_VALID

    return run


class Basis:
    """An encoder, applied to rows that `reader` made: C-ordered arrays of the layout's width."""

    def __init__(self, reader: Reader, encoder: Encoder, heads: tuple[int, ...] | None = None) -> None:
        if reader.width != encoder.layout.width:
            raise ValueError(
                f"The features take {encoder.layout.width} observation values, but there are {reader.width}"
            )
        self.reader, self.encoder, self.layout = reader, encoder, encoder.layout
        self.heads = heads or (self.layout.n_actions,)
        self.visits = np.zeros(1, visit_type(self.layout, reader.width, len(self.heads)))
        self._kernels: dict[tuple[Callable[..., Kernel], str], Kernel] = {}
        self._greedy: Compiled | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Basis, (self.reader, self.encoder, self.heads)

    def of_state(self) -> Basis:
        """The same features for a single action, which makes them features of the state."""
        return Basis(self.reader, self.encoder.with_arguments(1))

    def apply(self, factory: Callable[..., Kernel], rows: np.ndarray, *arguments: object) -> None:
        """Run a kernel that takes (tables, visits, rows, *arguments). Each type of row gets its own compilation."""
        key = factory, rows.dtype.str
        if key not in self._kernels:
            self._kernels[key] = factory(self.layout, f"{rows.dtype.str}, {len(self.heads)} heads")
        if (result := self._kernels[key](self.encoder.tables, self.visits, rows, *arguments)) != ALL_VALID:
            raise self.reader.invalid(rows[result])

    def values(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self.layout.n_actions))
        self.apply(_values, rows, weights, out)
        return out

    def entries(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight indices and unscaled values of φ(row, action), each (rows, active features)."""
        shape = len(rows), self.layout.n_active
        indices, values = np.zeros(shape, np.int32), np.zeros(shape)
        self.apply(_entries, rows, np.ascontiguousarray(actions, np.int64), indices, values)
        return indices, values

    def weighted_sum(self, rows: np.ndarray, choices: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Σ amount · φ(row, choice), over the rows and each row's heads."""
        out = np.zeros(self.encoder.n_weights)
        self.apply(_sums, rows, choices, np.ascontiguousarray(amounts, float), out)
        return out

    def matrix(self, rows: np.ndarray, choices: np.ndarray) -> tuple[Matrix, np.ndarray]:
        """Φ, with a row for each (row, choices) and a column for each weight in use; and those weights' indices."""
        choices = choices.reshape(len(rows), -1)
        indices, values = (
            np.hstack(each) for each in zip(*(self.entries(rows, head) for head in choices.T), strict=True)
        )
        in_use = np.zeros(self.encoder.n_weights, bool)
        in_use[indices] = True
        used = np.flatnonzero(in_use)
        column = np.zeros(len(in_use), np.int32)
        column[used] = np.arange(len(used))
        numbers = np.repeat(np.arange(len(rows), dtype=np.int32), indices.shape[1])
        scaled = values.ravel() * (self.layout.scale / choices.shape[1])
        return matrix(scaled, numbers, column[indices].ravel(), (len(rows), len(used))), used

    def decide(
        self, rows: np.ndarray, theta: np.ndarray, masks: np.ndarray, sampled: Policy | None, draws: np.ndarray
    ) -> np.ndarray:
        """For each row and head, the first of the best choices, or else a draw from `sampled`."""
        out = np.empty((len(rows), len(self.heads)), _CHOICE)
        arguments = (
            self.encoder.tables,
            self.visits,
            rows,
            theta,
            masks,
            sampled.parameter if sampled else 0.0,
            draws,
            out,
        )
        if sampled:
            result = _decisions(self.layout, self.heads, type(sampled))(*arguments)
        else:
            if self._greedy is None:
                self._greedy = _decisions(self.layout, self.heads, None).entry(*arguments)
            result = self._greedy(*arguments)
        if result != ALL_VALID:
            raise self.reader.invalid(rows[result])
        return out
