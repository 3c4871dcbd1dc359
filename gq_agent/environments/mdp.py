"""A finite MDP, as a sparse list of outcomes."""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Self, TypedDict, Unpack

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gq_agent.environments.lookup import make_registered
from gq_agent.environments.mdp_file import read_mdp
from gq_agent.environments.wrapping import Wrapping, steps_from
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Matrix, Options, PathLike
from gq_agent.support.matrices import dense, fixed_point, matrix, total_rewards

_NEARLY_ONE = 1 - 1e-9


class Outcomes(NamedTuple):
    """One entry for each thing that can follow an action. A successor may repeat, with another reward."""

    state: np.ndarray
    action: np.ndarray
    successor: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


class Description(TypedDict, total=False):
    state_names: Sequence[str]
    action_names: Sequence[str]
    time_limit: int | None
    defaults: Options | None  # the agent settings that the problem brings


def _moves(transitions: Matrix) -> tuple[tuple[int, int, int], tuple[np.ndarray, ...], np.ndarray]:
    """The shape (S, A, S), where the transitions that can happen are in it, and their probabilities."""
    if isinstance(transitions, list | tuple) and transitions and all(hasattr(each, "tocoo") for each in transitions):
        parts, size = [each.tocoo() for each in transitions], transitions[0].shape[0]
        if any(part.shape != (size, size) for part in parts):
            raise ValueError("Sparse transitions must be one matrix of shape (states, states) for each action")
        columns = [(part.row, np.full(part.nnz, action), part.col, part.data) for action, part in enumerate(parts)]
        *where, probabilities = map(np.concatenate, zip(*columns, strict=True))
        return (size, len(parts), size), tuple(where), probabilities
    array = checks.finite_array("transitions", transitions)
    if array.ndim != 3 or array.shape[0] != array.shape[2] or not array.size:
        raise ValueError(f"transitions must have shape (states, actions, states), not {array.shape}")
    return (len(array), array.shape[1], len(array)), np.nonzero(array), array[np.nonzero(array)]


def _rewards(name: str, values: ArrayLike) -> np.ndarray:
    rewards = checks.floats(name, values)
    checks.finite_array(name, np.where(np.isneginf(rewards), 0.0, rewards) if np.isneginf(rewards).any() else rewards)
    return rewards


def _terminal_mask(terminal: ArrayLike, shape: tuple[int, int, int]) -> np.ndarray:
    ends, n_states = np.asarray(terminal), shape[0]
    flags = (
        ends.dtype.kind in "iuf" and ends.shape in (shape[:1], shape) and np.isin(ends, (0, 1)).all() and n_states > 1
    )
    if flags and ends.shape == (2,) and ends[0] != ends[1]:
        raise ValueError(f"terminal={ends.tolist()} could be flags or the numbers of states. Write True and False.")
    if flags:
        ends = ends != 0
    elif ends.dtype != bool:
        numbers = [checks.count("A terminal state", state, 0, n_states - 1) for state in ends.ravel().tolist()]
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"terminal names a state twice. As flags, it needs one for each of the {n_states} states.")
        ends = np.isin(np.arange(n_states), numbers)
    if ends.shape not in (shape[:1], shape):
        raise ValueError(f"terminal must have shape {shape[:1]} or {shape}, not {ends.shape}")
    return ends


def _refuse_terminal_rewards(rewards: np.ndarray, over: np.ndarray) -> None:
    """No step starts in the states that are `over`. Their rows may hold 0, or whatever fills most other rows."""
    if not over.any() or over.all():
        return
    own = rewards[over]
    meant = np.isfinite(own) & (own != 0) & (own != np.median(rewards[~over], axis=0))
    if meant.any():
        state = np.flatnonzero(over)[np.nonzero(meant)[0][0]]
        raise ValueError(
            f"State {state} is terminal, so the rewards in its own row are never paid. To pay on entry, give rewards "
            f"of shape (S, A, S) and add the amount to rewards[:, :, {state}]. Leave rewards[{state}] at 0."
        )


def _staying(states: np.ndarray, actions: np.ndarray, rewards: ArrayLike, terminated: ArrayLike) -> Outcomes:
    """Outcomes that lead nowhere, for the pairs that a model needs and its user need not give."""
    return Outcomes._make(np.broadcast_arrays(states, actions, states, 1.0, rewards, terminated))


class FiniteMDP:
    """A finite MDP. Termination belongs to the transition, so terminal states need not be absorbing.

    Args:
        transitions: P(s′ | s, a), of shape (S, A, S); or a list with a sparse (S, S) matrix for each action.
        rewards: Shape (S, A), or (S, A, S). −inf marks an action that a state does not have.
        initial: The start distribution, of shape (S,). Uniform over non-terminal states by default.
        terminal: The numbers of the states that end an episode on entry, or flags of
            shape (S,) or (S, A, S).
        **description: `state_names`, `action_names`, `time_limit`, and `defaults`: the agent
            settings that the problem brings.
    """

    def __init__(
        self,
        transitions: ArrayLike | Sequence[Matrix],
        rewards: ArrayLike,
        initial: ArrayLike | None = None,
        terminal: ArrayLike = (),
        **description: Unpack[Description],
    ) -> None:
        shape, where, probabilities = _moves(transitions)
        rewards = _rewards("rewards", rewards)
        if rewards.shape not in (shape[:2], shape):
            raise ValueError(f"rewards must have shape {shape[:2]} or {shape}, not {rewards.shape}")
        ends = _terminal_mask(terminal, shape)
        columns = [*where, probabilities, rewards[where[: rewards.ndim]], np.broadcast_to(ends, shape)[where]]
        missing = np.isneginf(rewards).reshape(*shape[:2], -1).all(axis=2)
        over = np.zeros(shape[0], bool)
        if ends.ndim == 1:
            if initial is None and not ends.all():
                initial = ~ends / np.sum(~ends)
            if initial is not None:
                over = ends & (checks.finite_array("initial", initial, ends.shape) == 0)
        _refuse_terminal_rewards(rewards, over)
        kept = ~(missing | over[:, None])[where[:2]]
        states, actions = np.nonzero(missing | over[:, None])
        stays = _staying(states, actions, np.where(over[states], 0.0, -np.inf), over[states])
        outcomes = Outcomes._make(np.append(column[kept], extra) for column, extra in zip(columns, stays, strict=True))
        self._build(shape[0], shape[1], outcomes, initial, **description)

    @classmethod
    def from_outcomes(
        cls,
        n_states: int,
        n_actions: int,
        outcomes: Sequence[ArrayLike],
        initial: ArrayLike | None = None,
        **description: Unpack[Description],
    ) -> Self:
        """From six equally long columns: state, action, successor, probability, reward, terminated.

        A state that is only ever entered on termination needs no rows.
        """
        mdp = cls.__new__(cls)
        mdp._build(n_states, n_actions, Outcomes._make(outcomes), initial, **description)
        return mdp

    @classmethod
    def from_gymnasium(cls, env: str | gym.Env) -> FiniteMDP:
        """The model of a toy-text environment, from its table `P`."""
        wrapping = Wrapping.of(make_registered(env, {}) if isinstance(env, str) else env)
        base = wrapping.base
        if wrapping.altered:
            raise ValueError("A wrapper may change what the table says. For the model without it, pass env.unwrapped.")
        if isinstance(own := getattr(base, "mdp", None), FiniteMDP):
            return own
        if not hasattr(base, "P"):
            raise ValueError(f"{base} has no transition table P, so it has no exact model")
        if getattr(base, "fickle_passenger", False):
            raise ValueError("Taxi with a fickle passenger disagrees with its own table, so it has no exact model")
        n_states, n_actions = len(base.P), len(base.P[0])
        rows = [
            (state, action, successor, probability, reward, terminated)
            for state in range(n_states)
            for action in range(n_actions)
            for probability, successor, reward, terminated in base.P[state][action]
        ]
        initial = getattr(base, "initial_state_distrib", None)
        return cls.from_outcomes(n_states, n_actions, list(zip(*rows, strict=True)), initial)

    @classmethod
    def under(cls, wrapping: Wrapping) -> FiniteMDP | None:
        """The model of what is really run, if that is sure."""
        base = wrapping.base
        if wrapping.altered or not (hasattr(base, "mdp") or steps_from(base, "gymnasium.envs.toy_text")):
            return None
        try:
            return cls.from_gymnasium(base)
        except ValueError:
            return None

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        """From a TOML file, as `docs/own-problems.md` describes it."""
        return read_mdp(path, cls.from_outcomes)

    def _build(
        self,
        n_states: int,
        n_actions: int,
        outcomes: Outcomes,
        initial: ArrayLike | None,
        state_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
        time_limit: int | None = None,
        defaults: Options | None = None,
    ) -> None:
        self.n_states = n_states = checks.count("The number of states", n_states, high=limits.STATES)
        self.n_actions = n_actions = checks.count("The number of actions", n_actions, high=limits.ACTIONS)
        checks.within_limit("transitions", max(len(outcomes.state), n_states * n_actions), limits.TRANSITIONS)
        self.state_names, self.action_names = tuple(state_names), tuple(action_names)
        if len(self.state_names) not in (0, n_states) or len(self.action_names) not in (0, n_actions):
            raise ValueError(f"Name all {n_states} states and all {n_actions} actions, or none")
        self.time_limit = checks.optional_count("time_limit", time_limit)
        self.defaults = dict(defaults or {})

        given = self._checked(outcomes)
        over = np.ones(n_states, bool)  # the states that have no rows, and are entered only on termination
        over[given.state.astype(int)] = over[given.successor[given.terminated == 0].astype(int)] = False
        if initial is None:
            initial = ~over / max(np.sum(~over), 1)
        self.initial = checks.distribution("initial", initial, (n_states,))
        if np.any(over := over & (self.initial == 0)):
            states, actions = np.nonzero(np.repeat(over[:, None], n_actions, axis=1))
            given = Outcomes._make(map(np.append, given, _staying(states, actions, 0.0, True), strict=True))
        pair = (given.state * n_actions + given.action).astype(np.int64)
        if np.any(negative := given.probability < -checks.ROUNDING):
            raise ValueError(
                f"{self.describe(pair[negative][0])} has the negative probability {given.probability[negative][0]:g}"
            )
        totals = np.bincount(pair, given.probability, n_states * n_actions)
        checks.sums_to_one(totals, lambda number: f"{self.describe(number)}: the probabilities")

        order = np.flatnonzero(given.probability > 0)
        order = order[np.argsort(pair[order], kind="stable")]
        self.allowed = np.ones((n_states, n_actions), bool)  # which actions each state has
        self.allowed.flat[pair[order][np.isneginf(given.reward[order])]] = False
        if not self.allowed.all():
            if (stuck := ~self.allowed.any(axis=1)).any():
                raise ValueError(
                    f"State {self.state_name(int(stuck.argmax()))} has no action whose reward is above −inf"
                )
            self.defaults["allowed_actions"] = self.allowed
        self.pair = pair[order]  # s·A + a of each outcome, rising
        self.outcomes = Outcomes(
            given.state[order].astype(np.int32),
            given.action[order].astype(np.int32),
            given.successor[order].astype(np.int32),
            given.probability[order] / totals[self.pair],
            np.where(self.allowed.flat[self.pair], given.reward[order], 0.0),
            given.terminated[order] != 0,
        )
        self.rewards = np.bincount(self.pair, self.outcomes.probability * self.outcomes.reward).reshape(
            n_states, n_actions
        )

    def _checked(self, outcomes: Outcomes) -> Outcomes:
        shape = (len(outcomes.state),)
        columns = outcomes._replace(reward=np.zeros(shape))._asdict()
        given = Outcomes._make(checks.finite_array(name, column, shape) for name, column in columns.items())
        for name, top in (("state", self.n_states), ("action", self.n_actions), ("successor", self.n_states)):
            column = getattr(given, name)
            if np.any(wrong := (column < 0) | (column >= top) | (column % 1 != 0)):
                raise ValueError(f"The {name} {column[wrong][0]:g} is not one of 0 to {top - 1}")
        rewards = _rewards("reward", outcomes.reward)
        if rewards.shape != shape:
            raise ValueError(f"reward must have shape {shape}, not {rewards.shape}")
        return given._replace(reward=rewards)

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

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # it never changes, and `gymnasium.make` would copy a large one several times

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for column in (*self.outcomes, self.initial, self.allowed):
            digest.update(column.data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def acted_in(self) -> np.ndarray:
        """Which states an episode can be in: not terminal ones, nor those that no start leads to."""
        from scipy.sparse import csgraph, csr_array

        links = csr_array(self.chain(1.0 * self.allowed))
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

    def completed(self, name: str, policy: ArrayLike) -> np.ndarray:
        """A policy's table, with any allowed action in the rows of 0 that it has for states where nobody acts."""
        table = checks.floats(name, policy)
        if table.shape != self.rewards.shape or table.any(axis=1).all():
            return table
        unused = ~(table.any(axis=1) | self.acted_in)
        return np.where(unused[:, None], self.allowed / self.allowed.sum(axis=1, keepdims=True), table)

    def policy_values(self, policy: ArrayLike, gamma: float) -> np.ndarray:
        """V^π for an (S, A) array of probabilities, or for one action in each state.

        With γ = 1, a state from which rewards go on for ever has an infinite value.
        """
        gamma = checks.number("gamma", gamma, high=1)
        if np.ndim(policy) == 1:
            policy = np.equal.outer(policy, np.arange(self.n_actions))
        chances = checks.distribution("policy", self.completed("policy", policy), self.rewards.shape)
        if np.any(wrong := (chances > 0) & ~self.allowed):
            raise ValueError(f"{self.describe(int(wrong.argmax()))}: the policy takes an action that is not allowed")
        chain, rewards = self.chain(chances), (chances * self.rewards).sum(axis=1)
        if gamma < 1:
            return fixed_point(gamma * chain, rewards)
        ending = np.bincount(self.outcomes.state, self.outcomes.terminated * chances.flat[self.pair], self.n_states)
        return total_rewards(chain, rewards, ending > 0)

    def episode_return(self, actions: np.ndarray, n_steps: int) -> float:
        """The expected sum of rewards under `actions[s]`, in an episode cut after `n_steps`. It takes S³ log n."""
        states = np.arange(self.n_states)
        step = np.eye(self.n_states + 1)  # the last column adds up the rewards
        step[:-1, :-1] = dense(self.continuation[states * self.n_actions + actions])
        step[:-1, -1] = self.rewards[states, actions]
        return float(self.initial @ np.linalg.matrix_power(step, n_steps)[:-1, -1])

    def action_values(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """One step of look-ahead from state values: (S, A), with −inf for an action that is not allowed."""
        q = self.rewards + gamma * (self.continuation @ values).reshape(self.rewards.shape)
        return np.where(self.allowed, q, -np.inf)

    def optimal_actions(self, gamma: float) -> np.ndarray:
        """An optimal action for each state, by policy iteration. With γ = 1, one that is optimal for γ near 1."""
        gamma = min(checks.number("gamma", gamma, high=1), _NEARLY_ONE)
        states = np.arange(self.n_states)
        actions = self.action_values(np.zeros(self.n_states), gamma).argmax(axis=1)
        tried = set()
        while (key := hash(actions.tobytes())) not in tried:  # rounding could make ties go round
            tried.add(key)
            values = self.policy_values(actions, gamma)
            q = self.action_values(values, gamma)
            # Each state is judged by the sizes that it meets, so that a huge reward elsewhere hides no gain.
            size = np.abs(self.rewards) + (self.continuation @ np.abs(values)).reshape(q.shape)
            if np.all(q.max(axis=1) - q[states, actions] <= 1e-13 * size[states, actions]):
                break
            for _ in range(20):  # cheap sweeps carry a reward further than one solve would
                q = self.action_values(q.max(axis=1), gamma)
            actions = q.argmax(axis=1)
        return actions

    def optimal_values(self, gamma: float) -> np.ndarray:
        """V*. With γ = 1, episodes must be able to end."""
        values = self.policy_values(self.optimal_actions(gamma), gamma)
        if not np.isfinite(values[self.initial > 0]).all():
            raise ValueError("Rewards go on for ever here, so values need gamma below 1")
        return values
