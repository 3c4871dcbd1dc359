"""A job is one algorithm with one set of settings on one environment. A trial is a job with one seed."""

import copy
import json
import math
import os
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np

from gq_agent.environments.kinds import is_vector, layers
from gq_agent.environments.lookup import find_id, names_a_file
from gq_agent.environments.making import EnvLike, make_env
from gq_agent.environments.mdp import FiniteMDP
from gq_agent.environments.wrapping import Wrapping
from gq_agent.policies import Policy
from gq_agent.rules.q_learning import QLearning
from gq_agent.runs.library import library_digest
from gq_agent.runs.names import DQN, Algorithm, check_regularization, name_of
from gq_agent.storage.model import users_code
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Options
from gq_agent.support.files import array_if_named
from gq_agent.support.fingerprint import Fingerprint
from gq_agent.training.cohort import suits_cohort
from gq_agent.training.learner import Learner

FINISHED, DIVERGED, FAILED = "finished", "diverged", "failed"
POINTS = 50
SNAPSHOT_WEIGHTS = 64  # up to this many, θ is kept at every point without being asked for


@dataclass
class Trial:
    seed: int
    status: str
    seconds: float = 0.0  # of CPU time, learning only
    greedy_return: float = math.nan  # at the end
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # one value for each of the job's `grid`
    error: str | None = None
    thetas: np.ndarray | None = None  # (points, weights)


def failure(seed: int, error: BaseException) -> Trial:
    return Trial(seed, FAILED, error=f"{type(error).__name__}: {error}")


def step_grid(steps: int, interval: int) -> np.ndarray:
    return np.append(np.arange(0, steps, interval), steps)


def portable_env(env: EnvLike) -> EnvLike:
    """`env` in a form that a worker can make with no file and no registry of its own."""
    if isinstance(env, str | os.PathLike) and names_a_file(env):
        return FiniteMDP.from_file(env)
    if isinstance(env, str):
        if ":" in env:
            make_env(env).close()  # imports the module that registers it
        return gym.spec(find_id(env.rpartition(":")[2]))
    if is_vector(env):
        raise ValueError("Experiments run seeds in parallel themselves. Pass a single environment, or its name.")
    return env


def _in_json(value: object) -> object:
    if isinstance(value, FiniteMDP):
        return value.fingerprint
    return value.tolist() if hasattr(value, "tolist") else repr(value)


@dataclass
class Job:
    """`key` is the fingerprint of all that decides the results: settings, files, the user's code and this library."""

    env: EnvLike  # from `portable_env`
    algorithm: Algorithm
    settings: Options
    steps: int
    points: int = POINTS
    env_options: Options = field(default_factory=dict)
    learning_rate: float | None = None  # DQN's
    snapshots: bool | None = None

    def __post_init__(self) -> None:
        self.steps, self.points = checks.count("steps", self.steps), checks.count("points", self.points, high=100_000)
        self.settings = {name: array_if_named(value) for name, value in self.settings.items()}
        self.settings = {
            name: np.array(value) if isinstance(value, np.memmap) else value for name, value in self.settings.items()
        }
        # Making the learner here refuses bad settings before any run, and names the job by what they resolve to.
        template = self.template()
        state, wrapping = template.state, Wrapping.of(template.env)
        # A worker knows the user's rules and policies by their code, and not by their names.
        code = users_code(state)
        self.settings |= {name: value for name, value in code.items() if name != "features"}
        n_weights = state.learning.basis.encoder.n_weights
        self.snapshots = self.algorithm != DQN and (
            n_weights <= SNAPSHOT_WEIGHTS if self.snapshots is None else self.snapshots
        )
        checks.within_limit(
            "weights in a run's snapshots", self.snapshots * n_weights * len(self.grid), limits.SNAPSHOT_ENTRIES
        )
        self.description = {
            "env": self._describe_env(),
            "env_options": json.loads(json.dumps(self.env_options, default=_in_json)),
            "time_limit": wrapping.time_limit,
            **{name: value for name, value in state.describe().items() if name != "seed"},
            "algorithm": name_of(self.algorithm),
            "steps": self.steps,
            "interval": self.interval,
            "learning_rate": self.learning_rate,
            "fixed_behavior": not isinstance(state.settings.behavior_policy, Policy),
            "fingerprint": state.learning.basis.encoder.fingerprint,
            "library": library_digest(),
        }
        made_from = self.env.kwargs if isinstance(self.env, gym.envs.registration.EnvSpec) else self.env
        identity = Fingerprint(
            [
                json.dumps(self.description, sort_keys=True),
                (made_from, self.env_options, [type(layer) for layer in layers(template.env)], _dynamics(wrapping)),
                (self.algorithm, code, self.settings.get("features") if "features" in code else None, self.snapshots),
            ]
        )
        self.key, self.users_modules = str(identity), identity.modules
        self.suits_cohort = self.algorithm != DQN and suits_cohort(state.learning, wrapping)
        self.rough_seconds = self._rough_seconds(wrapping)
        template.env.close()

    def _rough_seconds(self, wrapping: Wrapping) -> float:
        """Of one trial, for sharing out the work."""
        if self.suits_cohort:
            return 1e-4 + 3e-8 * self.steps + (2e-6 if self.description["fixed_behavior"] else 2e-4) * self.points
        return 1e-3 + self.steps * (1e-3 if self.algorithm == DQN else 1.5e-7 if wrapping.fusable else 1e-5)

    def _describe_env(self) -> str:
        if isinstance(self.env, FiniteMDP):
            return f"{self.env!r} {self.env.fingerprint}"
        if isinstance(self.env, gym.envs.registration.EnvSpec):
            return f"{self.env.id} {json.dumps(self.env.kwargs, sort_keys=True, default=_in_json)}".removesuffix(" {}")
        return type(self.env).__name__

    @property
    def interval(self) -> int:
        return math.ceil(self.steps / self.points)

    @property
    def grid(self) -> np.ndarray:
        return step_grid(self.steps, self.interval)

    def make_env(self) -> gym.Env:
        env = make_env(self.env, **self.env_options)
        return copy.deepcopy(env) if id(env) == id(self.env) else env

    def template(self) -> Learner:
        """A learner that has not learnt yet, on a new environment."""
        rule = QLearning if isinstance(self.algorithm, str) else self.algorithm
        check_regularization(rule, self.settings)
        learner = Learner(rule, self.settings, 0)
        learner.set_env(self.make_env())
        return learner


def _dynamics(wrapping: Wrapping) -> object:
    """A compiled environment's functions and their `cache_key`, which its class may not name."""
    return wrapping.compiled.simulator.dynamics if wrapping.compiled else None
