"""The kernels that only read: action values, features, policies and decisions for a batch of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gq_agent.core.behavior import sampler
from gq_agent.core.jit import Compiled, Record, Scratch, inline, kernel, scratch
from gq_agent.core.memory import visit_type
from gq_agent.core.random import uniform
from gq_agent.features.encoder import Encoder, Layout, feature_code
from gq_agent.policies import Policy, policy_code

if TYPE_CHECKING:
    from gq_agent.environments.compiled import Simulation, Simulator
    from gq_agent.features.observations import Reader

ALL_VALID = -1  # else a kernel returns the number of the first row that is no observation


def row_loader(layout: Layout) -> Compiled:
    encode, width = feature_code(layout).encode, layout.width

    @inline
    def load(tables: Any, visit: Record, row: np.ndarray) -> bool:
        for column in range(width):
            visit.row[column] = row[column]
        return encode(tables, visit)

    return load


def _first_best(n_actions: int) -> Compiled:
    @inline
    def first_best(q: Scratch) -> int:
        best = 0
        for action in range(1, n_actions):
            best = action if q[action] > q[best] else best
        return best

    return first_best


@kernel
def _values(layout: Layout, row_type: str) -> Callable[..., int]:
    load, dot, n_actions = row_loader(layout), feature_code(layout).dot, layout.n_actions

    def run(tables: Any, visits: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> int:
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for action in range(n_actions):
                out[number, action] = dot(tables, visits[0], action, weights)
        return ALL_VALID

    return run


@kernel
def _entries(layout: Layout, row_type: str) -> Callable[..., int]:
    load, entry, n_active = row_loader(layout), feature_code(layout).entry, layout.n_active

    def run(tables: Any, visits: np.ndarray, rows: np.ndarray, actions: np.ndarray, out: Any) -> int:
        indices, values = out
        for number in range(len(rows)):
            if not load(tables, visits[0], rows[number]):
                return number
            for k in range(n_active):
                indices[number, k], values[number, k] = entry(tables, visits[0], actions[number], k)
        return ALL_VALID

    return run


@kernel
def _decisions(layout: Layout, sampled: type[Policy] | None) -> Callable[..., int]:
    n_actions, greedy = layout.n_actions, sampled is None
    load, action_values = row_loader(layout), feature_code(layout).action_values
    first_best, sample = _first_best(n_actions), sampler(n_actions, False)
    probabilities: Compiled = policy_code(sampled, n_actions, True).probabilities if sampled else None

    def run(
        tables: Any,
        visits: np.ndarray,
        rows: np.ndarray,
        theta: np.ndarray,
        masks: np.ndarray,
        parameter: float,
        rng: np.ndarray,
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
                out[number] = first_best(q)
            else:
                probabilities(q, parameter, policy)
                out[number] = max(sample(policy, uniform(rng)), 0)
        return ALL_VALID

    return run


@kernel
def _greedy_episodes(layout: Layout, simulator: Simulator) -> Callable[..., int]:
    n_actions = layout.n_actions
    load, action_values, first_best = row_loader(layout), feature_code(layout).action_values, _first_best(n_actions)
    reset, step, observe = simulator.code()

    def run(
        tables: Any, visits: np.ndarray, theta: np.ndarray, simulation: Simulation, limit: int, out: np.ndarray
    ) -> int:
        q = scratch(n_actions)
        state, parameters, rng, observation = simulation
        for episode in range(len(out)):
            total, length, terminated = 0.0, 0, False
            while length < limit and not terminated:
                observe(state, parameters, observation)
                if not load(tables, visits[0], observation):
                    return episode
                action_values(tables, visits[0], theta, q)
                reward, ended = step(state, first_best(q), parameters, rng)
                total, length, terminated = total + reward, length + 1, bool(ended)
            out[episode, 0], out[episode, 1], out[episode, 2] = total, length, terminated
            reset(state, parameters, rng)
        return ALL_VALID

    return run


@kernel
def _policy_rows(kind: type[Policy], n_actions: int, backup: bool) -> Callable[..., None]:
    code = policy_code(kind, n_actions, True)
    apply = code.backup if backup else code.probabilities

    def run(all_q: np.ndarray, parameter: float, out: np.ndarray, values: np.ndarray) -> None:
        q, result = scratch(n_actions), scratch(n_actions)
        for number in range(len(all_q)):
            for action in range(n_actions):
                q[action] = all_q[number, action]
            if backup:
                values[number] = apply(q, parameter, result)
            else:
                apply(q, parameter, result)
            for action in range(n_actions):
                out[number, action] = result[action]

    return run


def _apply(kind: type[Policy], parameter: float, q: np.ndarray, backup: bool) -> tuple[np.ndarray, np.ndarray]:
    flat = np.ascontiguousarray(q, np.float64).reshape(-1, q.shape[-1])
    out, values = np.empty_like(flat), np.empty(len(flat))
    _policy_rows(kind, q.shape[-1], backup)(flat, float(parameter), out, values)
    return values.reshape(q.shape[:-1]), out.reshape(q.shape)


def backup(policy: Policy, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """V̄ and ∂V̄/∂q, along q's last axis."""
    return _apply(type(policy), policy.parameter, q, True)


def probabilities(kind: type[Policy], parameter: float, q: np.ndarray) -> np.ndarray:
    return _apply(kind, parameter, q, False)[1]


NO_MASKS = np.empty((0, 0), bool)


class Readout:
    """An encoder, applied to rows that `reader` made: C-ordered arrays of the layout's width."""

    def __init__(self, reader: Reader, encoder: Encoder) -> None:
        if reader.width != encoder.layout.width:
            raise ValueError(
                f"The features take {encoder.layout.width} observation values, but there are {reader.width}"
            )
        self.reader, self.encoder, self._layout = reader, encoder, encoder.layout
        self._leading = encoder.tables, np.zeros(1, visit_type(encoder.layout, reader.width))
        self._greedy: Callable[..., int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Readout, (self.reader, self.encoder)

    def _check(self, result: int, rows: np.ndarray) -> None:
        if result != ALL_VALID:
            raise self.reader.invalid(rows[result])

    def apply(self, factory: Callable[[Layout, str], Callable[..., int]], rows: np.ndarray, *arguments: Any) -> None:
        """Run a kernel that takes (tables, visits, rows, *arguments). Each type of row gets its own compilation."""
        self._check(factory(self._layout, rows.dtype.str)(*self._leading, rows, *arguments), rows)

    def values(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), self._layout.n_actions))
        self.apply(_values, rows, weights, out)
        return out

    def entries(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight indices and unscaled values of φ(row, action), each (rows, active features)."""
        shape = len(rows), self._layout.n_active
        out = np.empty(shape, np.int32), np.empty(shape)
        self.apply(_entries, rows, actions.astype(np.int64), out)
        return out

    def decide(
        self, rows: np.ndarray, theta: np.ndarray, masks: np.ndarray, sampled: Policy | None, rng: np.ndarray
    ) -> np.ndarray:
        """The first of the best actions for each row, or else a draw from `sampled`."""
        out = np.empty(len(rows), np.int64)
        tables, visits = self._leading
        arguments = tables, visits, rows, theta, masks, sampled.parameter if sampled else 0.0, rng, out
        if sampled:
            result = _decisions(self._layout, type(sampled))(*arguments)
        else:
            if self._greedy is None:
                self._greedy = _decisions(self._layout, None).entry(*arguments)
            result = self._greedy(*arguments)
        self._check(result, rows)
        return out

    def greedy_episodes(
        self, theta: np.ndarray, simulator: Simulator, simulation: Simulation, limit: int, n_episodes: int
    ) -> np.ndarray:
        """Each episode's return, length and whether it terminated, starting from a fresh `simulation`."""
        out = np.empty((n_episodes, 3))
        if _greedy_episodes(self._layout, simulator)(*self._leading, theta, simulation, limit, out) != ALL_VALID:
            raise self.reader.invalid(simulation.observation.astype(float))
        return out
