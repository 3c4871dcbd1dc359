"""A job is one algorithm with one set of settings on one environment. A trial is a job with one seed."""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from gq_agent import checks
from gq_agent.agent import Agent
from gq_agent.core.memory import EXPLORATION
from gq_agent.core.weights import norm
from gq_agent.environments.anatomy import Anatomy
from gq_agent.environments.lookup import find_id, make_env, names_a_file
from gq_agent.environments.vector import is_vector
from gq_agent.errors import DivergenceError
from gq_agent.experiments.algorithms import DQN, make_agent
from gq_agent.experiments.rollouts import play
from gq_agent.features.choice import load_array
from gq_agent.finite.mdp import FiniteMDP
from gq_agent.finite.objective import Objective
from gq_agent.policies import Policy
from gq_agent.training.run import run_chunks

FINISHED, DIVERGED, FAILED = "finished", "diverged", "failed"
POINTS = 50
EVALUATION_EPISODES, EVALUATION_SEEDS = 10, 2**32  # evaluation starts from seeds that no training uses
_BUFFERED_WEIGHTS = 100_000


@dataclass
class Trial:
    seed: int
    status: str
    seconds: float = 0.0  # of CPU time, learning only
    greedy_return: float = math.nan  # at the end
    curves: dict[str, np.ndarray] = field(default_factory=dict)  # one value for each of the job's `grid`
    error: str | None = None


def portable_env(env: Any) -> Any:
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


@dataclass
class Job:
    env: Any  # from `portable_env`
    algorithm: str
    settings: dict[str, Any]
    steps: int
    points: int = POINTS
    env_options: dict[str, Any] = field(default_factory=dict)
    learning_rate: float | None = None  # DQN's

    def __post_init__(self) -> None:
        self.steps, self.points = checks.count("steps", self.steps), checks.count("points", self.points, high=100_000)
        self.settings = {
            name: np.array(load_array(value)) if isinstance(value, str) and value.endswith(".npy") else value
            for name, value in self.settings.items()
        }
        # Making the agent here refuses bad settings before any run, and names the job by what they resolve to.
        template = self.template(self.make_env())
        brain, anatomy = template.brain, Anatomy.of(template.env)
        self.description = {
            "env": self._describe_env(),
            "env_options": self.env_options,
            "time_limit": anatomy.time_limit,
            **{name: value for name, value in template.settings.items() if name != "seed"},
            "algorithm": self.algorithm,
            "steps": self.steps,
            "interval": self.interval,
            "learning_rate": self.learning_rate,
            "fixed_behavior": not isinstance(brain.settings.behavior_policy, Policy),
            "fingerprint": brain.readout.encoder.fingerprint,
        }
        identity = json.dumps(self.description, sort_keys=True, default=_identify)
        self.key = hashlib.sha256(identity.encode()).hexdigest()[:20]
        self.rough_seconds = 1e-3 + self.steps * (
            1e-3 if self.algorithm == DQN else 1.5e-7 if anatomy.fusable else 1e-5
        )
        template.env.close()

    def _describe_env(self) -> Any:
        if isinstance(self.env, FiniteMDP):
            return f"{self.env!r} {self.env.fingerprint}"
        if isinstance(self.env, gym.envs.registration.EnvSpec):
            return f"{self.env.id} {json.dumps(self.env.kwargs, sort_keys=True, default=_identify)}".removesuffix(" {}")
        return type(self.env).__name__

    @property
    def interval(self) -> int:
        return math.ceil(self.steps / self.points)

    @property
    def grid(self) -> np.ndarray:
        return step_grid(self.steps, self.interval)

    def make_env(self) -> gym.Env:
        return make_env(copy.deepcopy(self.env) if isinstance(self.env, gym.Env) else self.env, **self.env_options)

    def template(self, env: gym.Env) -> Agent:
        return make_agent("q-learning" if self.algorithm == DQN else self.algorithm, env, self.settings, 0)


def step_grid(steps: int, interval: int) -> np.ndarray:
    return np.append(np.arange(0, steps, interval), steps)


def _identify(value: Any) -> Any:
    if isinstance(value, FiniteMDP):
        return value.fingerprint
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def failure(seed: int, error: BaseException) -> Trial:
    return Trial(seed, FAILED, error=f"{type(error).__name__}: {error}")


def run_trials(job: Job, seeds: list[int]) -> list[Trial]:
    """A trial depends on its job and its seed alone, not on the others in its batch."""
    try:
        template = job.template(job.make_env())
        objective = template.objective()
    except Exception as error:
        return [failure(seed, error) for seed in seeds]
    reusable = Anatomy.of(template.env).fusable  # a seeded reset is sure to erase all of its past
    trials = []
    for seed in seeds:
        try:
            env = template.env if reusable else job.make_env()
            if job.algorithm == DQN:
                from gq_agent.experiments.dqn import run_dqn

                trials.append(run_dqn(job, env, seed, template.gamma, objective))
            else:
                trials.append(_run_linear(job, template.sibling(env, seed), objective))
            if not reusable:
                env.close()
        except Exception as error:
            trials.append(failure(seed, error))
    return trials


class _Recorder:
    """The curves of one trial. Exact measurements wait, so that many are made in one go."""

    def __init__(self, agent: Agent, objective: Objective | None) -> None:
        self._weights, self._objective = agent.brain.weights, objective
        self._totals: list[tuple[float, ...]] = []
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._measured: list[dict[str, np.ndarray]] = []

    def record(self) -> None:
        weights, status = self._weights, self._weights.status
        self._totals.append(
            (weights.steps, status["td_error_sum"], status["episodes"], status["return_sum"], norm(weights.theta))
        )
        if self._objective:
            self._waiting.append((weights.theta.copy(), weights.omega.copy()))
            if (
                self._objective.adaptive
                or len(self._waiting) * (len(weights.theta) + len(self._objective.mdp.pair)) > _BUFFERED_WEIGHTS
            ):
                self._measure()

    def _measure(self) -> None:
        if self._objective and self._waiting:
            thetas, omegas = map(np.array, zip(*self._waiting, strict=True))
            self._measured.append(
                self._objective.measure(thetas, omegas if omegas.size else None, self._weights.rate(EXPLORATION))
            )
            self._waiting = []

    def curves(self) -> dict[str, np.ndarray]:
        self._measure()
        steps, errors, episodes, returns, norms = np.transpose(self._totals)
        curves = {
            name: np.concatenate([part[name] for part in self._measured])
            for part in self._measured[:1]
            for name in part
        }
        return curves | {
            "theta_norm": norms,
            "td_error": mean_since_last(errors, steps),
            "return": mean_since_last(returns, episodes),
        }


def mean_since_last(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From running totals, each stretch's mean. A stretch with nothing in it takes the next one's, or the last."""
    full = np.flatnonzero(counts[1:] > counts[:-1]) + 1
    if not len(full):
        return np.full(len(sums), np.nan)
    means = (sums[full] - sums[full - 1]) / (counts[full] - counts[full - 1])
    return means[np.minimum(np.searchsorted(full, np.arange(len(sums))), len(full) - 1)]


def _run_linear(job: Job, agent: Agent, objective: Objective | None) -> Trial:
    stream, recorder = agent.open_stream(restart=True), _Recorder(agent, objective)
    agent.plan(job.steps)
    stream.advance(0, None)  # compiling is not learning time
    recorder.record()
    seconds, overflowed, started = 0.0, False, time.thread_time()
    try:
        for at_point in run_chunks(stream, job.steps, job.interval):
            if at_point and objective:
                seconds += time.thread_time() - started
                recorder.record()
                started = time.thread_time()
            elif at_point:
                recorder.record()
    except DivergenceError:
        overflowed = True
        recorder.record()
    seconds += time.thread_time() - started
    curves = recorder.curves()
    greedy_return = float(play(agent, agent.env, EVALUATION_EPISODES, EVALUATION_SEEDS + agent.seed).returns.mean())
    if overflowed:  # the run stays in every mean, with what its last finite weights give
        missing = len(job.grid) - len(curves["return"])
        curves["return"][-1] = greedy_return
        curves["return"][np.isnan(curves["return"])] = greedy_return
        curves = {name: np.pad(values, (0, missing), "edge") for name, values in curves.items()}
    return Trial(agent.seed, DIVERGED if overflowed or agent.diverged else FINISHED, seconds, greedy_return, curves)
