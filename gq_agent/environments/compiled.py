"""The compiled-dynamics protocol: three `@njit` functions make a Gymnasium environment with a fused loop."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Compiled, check_compiler, kernel, with_runtime
from gq_agent.compiler.random import new_counter
from gq_agent.support import checks
from gq_agent.support.aliases import Action, Info, Native, Observation


@dataclass(frozen=True)
class Dynamics:
    """A simulator as three `@njit` functions.

    reset(state, parameters, rng) writes a start state.
    step(state, action, parameters, rng) changes the state, and returns (reward, terminated).
    observe(state, parameters, out) writes the observation, flattened.

    With a `cache_key`, loops around these functions are cached on disk. It must change whenever they,
    or anything that they call, change.
    """

    reset: Compiled
    step: Compiled
    observe: Compiled
    cache_key: str | None = None

    def __post_init__(self) -> None:
        check_compiler()
        for name in ("reset", "step", "observe"):
            if not is_jitted(getattr(self, name)):
                raise TypeError(f"Dynamics needs {name} to be a function decorated with numba's @njit")

    def __repr__(self) -> str:
        functions = (f"{f.__module__}.{f.__qualname__}" for f in (self.reset, self.step, self.observe))
        return f"Dynamics({', '.join(functions)}, {self.cache_key!r})"


class Simulation(NamedTuple):
    """All that changes in a compiled environment. Python's `step` and the fused loop share it."""

    state: np.ndarray
    parameters: Native
    rng: np.ndarray
    observation: np.ndarray


class Simulator(NamedTuple):
    """Dynamics with the types of their arguments: together, the constants of a kernel."""

    dynamics: Dynamics
    types: str

    def code(self) -> tuple[Compiled, ...]:
        """reset, step and observe, for a kernel to call."""
        return tuple(map(with_runtime, (self.dynamics.reset, self.dynamics.step, self.dynamics.observe)))


_RESET, _OBSERVE = -1, -2


@kernel
def _move(simulator: Simulator) -> Callable[..., tuple[float, bool]]:
    reset, step, observe = simulator.code()

    def run(simulation: Simulation, action: int) -> tuple[float, bool]:
        state, parameters, rng, observation = simulation
        outcome = 0.0, False
        if action >= 0:
            reward, terminated = step(state, action, parameters, rng)
            outcome = np.float64(reward), bool(terminated)
        elif action == _RESET:
            reset(state, parameters, rng)
        observe(state, parameters, observation)
        return outcome

    return run


def _type_of(value: object) -> object:
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_type_of(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
    return type(value)


class CompiledEnv(gym.Env):
    """A Gymnasium environment made from `Dynamics`.

    `state` is copied, and gives the state's shape and type. `parameters` reach the three functions
    as they are: a number, an array, or a tuple of those. Actions count from 0.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        observation_space: spaces.Space,
        n_actions: int,
        state: ArrayLike,
        parameters: Native = (),
    ) -> None:
        if not isinstance(observation_space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise TypeError("A compiled environment's observations must be a Box or discrete, not nested")
        self.observation_space, self.action_space = observation_space, spaces.Discrete(n_actions)
        self.n_actions, self._shape = n_actions, observation_space.shape or ()
        observation = np.zeros(self._shape, observation_space.dtype).ravel()
        self.simulation = Simulation(
            np.array(state, ndmin=1, order="C"), parameters, np.zeros(1, np.int64), observation
        )
        self.simulator = Simulator(dynamics, repr(_type_of(self.simulation)))
        self._seeded_from: np.random.Generator | None = None

    def __getstate__(self) -> Info:
        return {name: value for name, value in vars(self).items() if name != "_run"}

    @functools.cached_property
    def _run(self) -> Callable[[int], tuple[float, bool]]:
        return functools.partial(_move(self.simulator).entry(self.simulation, 0), self.simulation)

    @property
    def state(self) -> np.ndarray:
        """A copy of the simulator's state. Assign to this to set it."""
        return self.simulation.state.copy()

    @state.setter
    def state(self, value: ArrayLike) -> None:
        state, earlier = self.simulation.state, self.state
        state[...] = checks.finite_array("state", value).reshape(state.shape)
        if isinstance(self.observation_space, spaces.Discrete) and self.observe() not in self.observation_space:
            state[...] = earlier
            raise ValueError(f"The state {checks.brief(value)} is not in {self.observation_space}")

    def _observation(self) -> Observation:
        observation = self.simulation.observation
        if len(self._shape) == 1:
            return observation.copy()
        return observation.reshape(self._shape).copy() if self._shape else observation.item()

    def observe(self) -> Observation:
        """The observation of the current state."""
        self._run(_OBSERVE)
        return self._observation()

    def info(self) -> Info:
        """What `reset` and `step` report beside the observation. Learning in the fused loop never asks."""
        return {}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        if options:
            raise ValueError(
                f"A compiled environment takes no reset options, such as {checks.brief(options)}. Set its state."
            )
        super().reset(seed=seed)
        if self.np_random is not self._seeded_from:  # else the stream goes on, as it does in the fused loop
            self._seeded_from = self.np_random
            self.simulation.rng[0] = new_counter(self.np_random)
        self._run(_RESET)
        if self.render_mode == "human":
            self.render()
        return self._observation(), self.info()

    def step(self, action: Action) -> tuple[Observation, float, bool, bool, Info]:
        if not (0 <= action < self.n_actions if type(action) is int else self.action_space.contains(action)):
            raise ValueError(f"The action {checks.brief(action)} is not in {self.action_space}")
        reward, terminated = self._run(int(action))
        if self.render_mode == "human":
            self.render()
        return self._observation(), reward, terminated, False, self.info()
