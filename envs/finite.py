"""Any finite MDP as a compiled Gymnasium environment."""

import os
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from gq_agent import CompiledEnv, Dynamics, FiniteMDP, inline, uniform
from gq_agent.compiler.jit import Record
from gq_envs.compiling import CACHE_KEY

_COUNTED = 4
_OUTCOME = np.dtype([("below", "f8"), ("reward", "f8"), ("successor", "u4"), ("terminated", "?")], align=True)


class _Table(NamedTuple):
    """Row s·A + a lists the outcomes of (s, a); the last row lists the start states."""

    outcomes: np.ndarray  # an outcome is drawn by the uniform numbers from the last one's `below` to its own
    firsts: np.ndarray
    n_actions: int


@inline
def _draw(table: _Table, row: int, rng: np.ndarray) -> Record:
    """Bisect down to a few outcomes, then count: a branch on a random number would be mispredicted."""
    outcomes, draw = table.outcomes, uniform(rng)
    low = np.int64(table.firsts[np.uint32(row)])
    high = np.int64(np.uint32(table.firsts[np.uint32(row + 1)] - 1))
    while high - low >= _COUNTED:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if draw >= outcomes[middle].below else (low, middle)
    chosen, passed = low, True
    for ahead in range(_COUNTED - 1):  # this may read past the row, where `passed` is already False
        passed &= draw >= outcomes[np.uint64(low + ahead)].below
        chosen += passed
    return outcomes[np.uint64(chosen)]


@inline
def _reset(state: np.ndarray, table: _Table, rng: np.ndarray) -> None:
    state[0] = _draw(table, len(table.firsts) - 2, rng).successor


@inline
def _step(state: np.ndarray, action: int, table: _Table, rng: np.ndarray) -> tuple[float, bool]:
    outcome = _draw(table, state[0] * table.n_actions + action, rng)
    state[0] = outcome.successor
    return outcome.reward, outcome.terminated


@inline
def _observe(state: np.ndarray, table: _Table, out: np.ndarray) -> None:
    out[0] = state[0]


_DYNAMICS = Dynamics(_reset, _step, _observe, CACHE_KEY)


def _tabulate(mdp: FiniteMDP) -> _Table:
    starts, n_moves = np.flatnonzero(mdp.initial), len(mdp.pair)
    rows = np.append(mdp.pair, np.full(len(starts), mdp.rewards.size))
    firsts = np.searchsorted(rows, np.arange(mdp.rewards.size + 2))
    probabilities = np.append(mdp.outcomes.probability, mdp.initial[starts])
    probabilities[firsts[1:-1]] -= 1.0  # keeps the running sum near 1, where it has all its digits
    outcomes = np.zeros(len(rows), _OUTCOME)
    outcomes["below"] = np.cumsum(probabilities)
    outcomes["below"][firsts[1:] - 1] = np.inf
    outcomes["successor"] = np.append(mdp.outcomes.successor, starts)
    outcomes["reward"][:n_moves] = mdp.outcomes.reward
    outcomes["terminated"][:n_moves] = mdp.outcomes.terminated
    return _Table(np.append(outcomes, np.zeros(_COUNTED, _OUTCOME)), firsts.astype(np.uint32), mdp.n_actions)


class FiniteMDPEnv(CompiledEnv):
    """The environment of a `FiniteMDP`, given as `mdp=` or in a TOML file as `path=`.

    Observations and actions are the numbers of states and actions. `mdp` is the model, and
    `agent_defaults` the settings that it brings.
    """

    metadata = {"render_modes": ["ansi", "human"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, mdp: FiniteMDP | None = None, path: str | os.PathLike[str] | None = None, render_mode: str | None = None
    ) -> None:
        if path is not None and mdp is None:
            mdp = FiniteMDP.from_file(path)
        elif path is not None or not isinstance(mdp, FiniteMDP):
            raise ValueError("gq/FiniteMDP-v0 needs either mdp=, a FiniteMDP, or path=, a TOML file")
        super().__init__(_DYNAMICS, spaces.Discrete(mdp.n_states), mdp.n_actions, np.zeros(1, np.int64), _tabulate(mdp))
        self.mdp, self.agent_defaults, self.render_mode = mdp, mdp.defaults, render_mode

    def info(self) -> dict[str, np.ndarray]:
        """The action mask, if some states lack some actions."""
        if "allowed_actions" not in self.agent_defaults:
            return {}
        return {"action_mask": self.mdp.allowed[self.simulation.state[0]].astype(np.int8)}

    def render(self) -> str | None:
        """The states near the current one, which is in brackets."""
        if self.render_mode is None:
            return None
        here, name = int(self.state[0]), self.mdp.state_name
        first = max(min(here - 5, self.mdp.n_states - 11), 0)
        near = range(first, min(first + 11, self.mdp.n_states))
        cells = [f"[{name(state)}]" if state == here else f" {name(state)} " for state in near]
        text = " ".join(["..."] * (first > 0) + cells + ["..."] * (near.stop < self.mdp.n_states))
        if self.render_mode == "ansi":
            return text + "\n"
        print(text)
        return None
