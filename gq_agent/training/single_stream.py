"""A single environment and a learner, moving forward together."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from gq_agent import checks
from gq_agent.core import loops
from gq_agent.core.learner import Learner
from gq_agent.core.readout import Readout
from gq_agent.core.weights import NEVER, Weights
from gq_agent.environments.anatomy import Anatomy
from gq_agent.environments.vector import ending_info, mask_of
from gq_agent.features.observations import INTEGERS
from gq_agent.settings import Settings
from gq_agent.training.run import OnStep


def _bad_reward(reward: Any) -> ValueError:
    return ValueError(f"A step must return a number as its reward and two flags; the reward was {checks.brief(reward)}")


class SingleStream:
    """One environment: in the fused loop where that is faithful, else one compiled call a step."""

    def __init__(self, env: gym.Env, weights: Weights, settings: Settings, readout: Readout) -> None:
        self.env, self.anatomy = env, Anatomy.of(env)
        self._first_action = int(env.action_space.start)  # type: ignore[attr-defined]
        # Learning from the observations under a feature wrapper lets the fused loop stand in for it.
        direct = self.anatomy.compiled and not callable(settings.behavior_policy)
        inner = self.anatomy.unwrapped_readout(readout) if direct else None
        self._wrapper = self.anatomy.features if inner else None
        self.learner = Learner(weights, settings, inner or readout, 1, settings.action_masks)
        # Whether the compiled state alone gives the learner's row.
        self._in_step = bool(inner and self.learner.reader.is_own_row and not settings.action_masks)
        self.fused = self._in_step and self.anatomy.fusable
        self.started = False

    def start(self, seed: int | None) -> None:
        self.started = False
        self.learner.begin_episodes()
        self._deliver(*self.env.reset(seed=seed))
        self.started = True

    def _deliver(self, observation: Any, info: dict[str, Any], terminal: bool = False) -> None:
        mask = mask_of(self.env, info) if self.learner.spec.masked and not terminal else None
        self.learner.deliver(0, self._wrapper.raw_observation if self._wrapper else observation, mask, terminal)

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        try:
            return self._fuse(n_steps) if self.fused and on_step is None else self._step(n_steps, on_step)
        except BaseException:
            self.started = False  # the environment and the lane may now disagree
            raise

    def _fuse(self, n_steps: int) -> bool:
        base, learner = self.anatomy.base, self.learner
        arguments = base.simulation, self.anatomy.time_limit or NEVER, n_steps
        fault = learner.bind(loops.fused(learner.spec, base.simulator), *arguments)(*arguments)
        if fault:
            raise learner.error(fault)
        self._catch_up()
        return True

    def unfinished(self) -> dict[str, np.ndarray]:
        """What `resume` needs. Only a compiled environment's episode can be saved."""
        if not (self.started and self.anatomy.compiled):
            return {}
        simulation = self.anatomy.base.simulation
        return {"state": simulation.state, "rng": simulation.rng, "env": self._identity(), **self.learner.episode()}

    def resume(self, saved: dict[str, np.ndarray]) -> None:
        """Go on from a saved episode, if it is one of this environment's."""
        if self._in_step and np.array_equal(saved.get("env", ()), self._identity()):
            self.anatomy.base.state, self.anatomy.base.simulation.rng[:] = saved["state"], saved["rng"]
            self.learner.resume_episode(saved)
            self._catch_up()

    def _identity(self) -> np.ndarray:
        base = self.anatomy.base
        return np.frombuffer(f"{type(base).__name__}{base.simulation.state.shape}".encode(), np.uint8)

    def _catch_up(self) -> None:
        """Tell Python's side where the compiled environment has got to."""
        for limit in self.anatomy.limits:
            limit._elapsed_steps = self.learner.memory.lanes["episode_length"].item()

    def _step(self, n_steps: int, on_step: OnStep | None) -> bool:
        learner, env, first_action = self.learner, self.env, self._first_action
        choose = learner.bind(loops.first_action(learner.spec), False)
        learn = learner.bind(loops.single_step(learner.spec), 0.0, False, False)
        step, inbox = env.step, learner.memory.inbox[0]
        shape = None if self._wrapper else learner.plain_shape
        if self._in_step:
            learner.deliver(0, self.anatomy.base.observe())
        going, action = True, choose(False)
        for _ in range(n_steps):
            if action < 0:
                break
            taken = action + first_action
            observation, reward, terminated, truncated, info = step(taken)
            if shape and type(observation) is np.ndarray and observation.shape == shape:
                inbox[...] = observation
            elif shape == () and type(observation) in INTEGERS:
                inbox[0] = observation
            else:
                self._deliver(observation, info, terminated)
            try:
                action = learn(reward, terminated, truncated)
            except (TypeError, ValueError):
                raise _bad_reward(reward) from None
            if (terminated or truncated) and action >= 0:
                if "episode" in info:
                    learner.weights.amend_episode(0, info["episode"])
                if on_step:
                    info = info | ending_info(observation, terminated)
                observation, reset_info = env.reset()
                self._deliver(observation, reset_info)
                action = choose(False)
            if on_step and action >= 0:
                going = on_step(
                    {
                        "actions": np.array([taken]),
                        "new_obs": _as_batch(observation),
                        "rewards": np.array([reward], float),
                        "dones": np.array([terminated or truncated]),
                        "infos": [info],
                    }
                )
                if not going:
                    break
        if action < 0:
            raise learner.error(action)
        return going


def _as_batch(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _as_batch(part) for key, part in observation.items()}
    return tuple(map(_as_batch, observation)) if isinstance(observation, tuple) else np.array([observation])
