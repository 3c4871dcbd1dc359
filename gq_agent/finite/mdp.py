"""A finite MDP, as a sparse list of outcomes."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gq_agent import checks, limits
from gq_agent.finite.matrices import Matrix, dense, fixed_point, matrix


class Outcomes(NamedTuple):
    """One entry for each thing that can follow an action. A successor may repeat, with another reward."""

    state: np.ndarray
    action: np.ndarray
    successor: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class FiniteMDP:
    """A finite MDP. Termination belongs to the transition, so terminal states need not be absorbing.

    Args:
        transitions: P(s′ | s, a), of shape (S, A, S).
        rewards: Shape (S, A), or (S, A, S).
        initial: The start distribution, of shape (S,). Uniform over non-terminal states by default.
        terminal: The numbers of the states that end an episode on entry, or a boolean array of
            shape (S,) or (S, A, S).
        **description: `state_names`, `action_names`, `time_limit`, and `defaults`: the agent
            settings that the problem brings.
    """

    def __init__(
        self, transitions: Any, rewards: Any, initial: Any = None, terminal: Any = (), **description: Any
    ) -> None:
        transitions = checks.finite_array("transitions", transitions)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2] or not transitions.size:
            raise ValueError(f"transitions must have shape (states, actions, states), not {shape}")
        rewards = checks.finite_array("rewards", rewards)
        if rewards.shape not in (shape[:2], shape):
            raise ValueError(f"rewards must have shape {shape[:2]} or {shape}, not {rewards.shape}")
        ends = np.asarray(terminal)
        if ends.dtype != bool:
            numbers = [checks.count("A terminal state", state, 0, shape[0] - 1) for state in ends.ravel().tolist()]
            ends = np.isin(np.arange(shape[0]), numbers)
        if ends.shape not in (shape[:1], shape):
            raise ValueError(f"terminal must have shape {shape[:1]} or {shape}, not {ends.shape}")
        if ends.ndim == 1:
            if initial is None and not ends.all():
                initial = ~ends / np.sum(~ends)
            # A terminal state's rows may be left empty.
            empty_states, empty_actions = np.nonzero(ends[:, None] & ~transitions.any(axis=2))
            if len(empty_states):
                transitions = transitions.copy()
                transitions[empty_states, empty_actions, empty_states] = 1.0
        where = np.nonzero(transitions)
        outcomes = (*where, transitions[where], rewards[where[: rewards.ndim]], np.broadcast_to(ends, shape)[where])
        self._build(shape[0], shape[1], Outcomes._make(outcomes), initial, **description)

    @classmethod
    def from_outcomes(
        cls, n_states: int, n_actions: int, outcomes: Sequence[Any], initial: Any = None, **description: Any
    ) -> Self:
        """From six equally long columns: state, action, successor, probability, reward, terminated."""
        mdp = cls.__new__(cls)
        mdp._build(n_states, n_actions, Outcomes(*outcomes), initial, **description)
        return mdp

    @classmethod
    def from_gymnasium(cls, env: Any) -> FiniteMDP:
        """The model of a toy-text environment, from its table `P`."""
        from gq_agent.environments.anatomy import Anatomy
        from gq_agent.environments.lookup import make_env

        anatomy = Anatomy.of(make_env(env))
        if anatomy.altered:
            raise ValueError("A wrapper may change what the table says. For the model without it, pass env.unwrapped.")
        base = anatomy.base
        if isinstance(getattr(base, "mdp", None), FiniteMDP):
            return base.mdp
        if not hasattr(base, "P"):
            raise ValueError(f"{base} has no transition table P, so it has no exact model")
        if getattr(base, "fickle_passenger", False):
            raise ValueError("Taxi with a fickle passenger disagrees with its own table, so it has no exact model")
        n_states, n_actions = int(base.observation_space.n), int(base.action_space.n)
        rows = [
            (state, action, successor, probability, reward, terminated)
            for state in range(n_states)
            for action in range(n_actions)
            for probability, successor, reward, terminated in base.P[state][action]
        ]
        initial = getattr(base, "initial_state_distrib", None)
        return cls.from_outcomes(n_states, n_actions, list(zip(*rows, strict=True)), initial)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> FiniteMDP:
        """From a TOML file, as `docs/own-problems.md` describes it."""
        from gq_agent.finite.mdp_file import read_mdp

        return read_mdp(path)

    def _build(
        self,
        n_states: int,
        n_actions: int,
        outcomes: Outcomes,
        initial: Any,
        state_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
        time_limit: int | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_states = n_states = checks.count("The number of states", n_states, high=limits.STATES)
        self.n_actions = n_actions = checks.count("The number of actions", n_actions, high=limits.ACTIONS)
        checks.within_limit("transitions", max(len(outcomes.state), n_states * n_actions), limits.TRANSITIONS)
        self.state_names, self.action_names = tuple(state_names), tuple(action_names)
        if len(self.state_names) not in (0, n_states) or len(self.action_names) not in (0, n_actions):
            raise ValueError(f"Name all {n_states} states and all {n_actions} actions, or none")
        self.time_limit = checks.optional_count("time_limit", time_limit)
        self.defaults = dict(defaults or {})

        shape = (len(outcomes.state),)
        given = Outcomes(*(checks.finite_array(name, column, shape) for name, column in outcomes._asdict().items()))
        for name, top in (("state", n_states), ("action", n_actions), ("successor", n_states)):
            column = getattr(given, name)
            if np.any(wrong := (column < 0) | (column >= top) | (column % 1 != 0)):
                raise ValueError(f"The {name} {column[wrong][0]:g} is not one of 0 to {top - 1}")
        pair = (given.state * n_actions + given.action).astype(np.int64)
        if np.any(negative := given.probability < 0):
            raise ValueError(
                f"{self.describe(pair[negative][0])} has the negative probability {given.probability[negative][0]:g}"
            )
        totals = np.bincount(pair, given.probability, n_states * n_actions)
        checks.sums_to_one(totals, lambda number: f"{self.describe(number)}: the probabilities")

        order = np.flatnonzero(given.probability)
        order = order[np.argsort(pair[order], kind="stable")]
        self.pair = pair[order]  # s·A + a of each outcome, rising
        self.outcomes = Outcomes(
            given.state[order].astype(np.int32),
            given.action[order].astype(np.int32),
            given.successor[order].astype(np.int32),
            given.probability[order] / totals[self.pair],
            given.reward[order],
            given.terminated[order] != 0,
        )
        uniform = np.full(n_states, 1 / n_states)
        self.initial = uniform if initial is None else checks.distribution("initial", initial, (n_states,))
        self.rewards = np.bincount(self.pair, self.outcomes.probability * self.outcomes.reward).reshape(
            n_states, n_actions
        )

    def state_name(self, state: int) -> str:
        return self.state_names[state] if self.state_names else str(state)

    def action_name(self, action: int) -> str:
        return self.action_names[action] if self.action_names else str(action)

    def describe(self, pair: int) -> str:
        state, action = divmod(int(pair), self.n_actions)
        if self.state_names and self.action_names:
            return f"State {self.state_name(state)!r}, action {self.action_name(action)!r}"
        return f"State {self.state_name(state)}, action {self.action_name(action)}"

    def __repr__(self) -> str:
        return f"FiniteMDP({self.n_states} states, {self.n_actions} actions)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and `gymnasium.make` would copy a large one several times

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for column in (*self.outcomes, self.initial):
            digest.update(column.data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def acted_in(self) -> np.ndarray:
        """Which states an episode can be in: not terminal ones, nor those that no start leads to."""
        from scipy.sparse import csgraph, csr_array

        links = csr_array(self.chain(np.ones(self.rewards.shape)))
        links.eliminate_zeros()
        return np.isfinite(
            csgraph.dijkstra(links, indices=np.flatnonzero(self.initial), unweighted=True, min_only=True)
        )

    @property
    def transitions(self) -> np.ndarray:
        """P(s′ | s, a) as a dense (S, A, S) array."""
        shape = self.rewards.size, self.n_states
        checks.within_limit("entries in a dense table", shape[0] * shape[1], limits.ARRAY_ENTRIES, "Use `outcomes`.")
        return dense(matrix(self.outcomes.probability, self.pair, self.outcomes.successor, shape)).reshape(
            *self.rewards.shape, -1
        )

    @functools.cached_property
    def continuation(self) -> Matrix:
        """(S·A, S): the probability of reaching s′ without terminating."""
        going_on = self.outcomes.probability * ~self.outcomes.terminated
        return matrix(going_on, self.pair, self.outcomes.successor, (self.rewards.size, self.n_states))

    def chain(self, policy: np.ndarray) -> Matrix:
        """(S, S): the probability, under an (S, A) policy, of reaching s′ without terminating."""
        taken = np.flatnonzero(policy)
        return (
            matrix(policy.ravel()[taken], taken // self.n_actions, taken, (self.n_states, policy.size))
            @ self.continuation
        )

    def policy_values(self, policy: Any, gamma: float) -> np.ndarray:
        """V^π for an (S, A) array of probabilities, or for one action in each state."""
        if not checks.number("gamma", gamma, high=1) < 1:
            raise ValueError("Values need gamma below 1")
        if np.ndim(policy) == 1:
            policy = np.equal.outer(policy, np.arange(self.n_actions))
        policy = checks.distribution("policy", policy, self.rewards.shape)
        return fixed_point(gamma * self.chain(policy), (policy * self.rewards).sum(axis=1))

    def optimal_values(self, gamma: float) -> np.ndarray:
        """V*, by policy iteration."""
        states, actions = np.arange(self.n_states), self.rewards.argmax(axis=1)

        def look_ahead(values: np.ndarray) -> np.ndarray:
            return self.rewards + gamma * (self.continuation @ values).reshape(self.rewards.shape)

        while True:
            values = self.policy_values(actions, gamma)
            q = look_ahead(values)
            if np.all(q.max(axis=1) - q[states, actions] <= 1e-11 * np.abs(q).max()):
                return values
            for _ in range(20):  # cheap sweeps carry a reward further than one solve would
                q = look_ahead(q.max(axis=1))
            actions = q.argmax(axis=1)
