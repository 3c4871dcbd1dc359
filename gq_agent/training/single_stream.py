"""A single environment and an agent, moving forward together."""

import gymnasium as gym
import numpy as np

from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.making import OLD_API
from gq_agent.environments.masks import mask_of
from gq_agent.environments.vector import ending_info
from gq_agent.environments.wrapping import Wrapping
from gq_agent.loops import kernels
from gq_agent.schedules import NEVER
from gq_agent.spaces.batches import map_leaves
from gq_agent.spaces.observations import quick_writer
from gq_agent.support import checks
from gq_agent.support.aliases import Info, Observation
from gq_agent.training.actors import Actors
from gq_agent.training.driver import OnStep
from gq_agent.training.lean import lean_spec
from gq_agent.training.state import AgentState


def _bad_reward(reward: object) -> ValueError:
    return ValueError(f"A step must return a number as its reward and two flags; the reward was {checks.brief(reward)}")


class SingleStream:
    """One environment: in the fused loop where that is faithful, else one compiled call a step."""

    def __init__(self, env: gym.Env, state: AgentState) -> None:
        self.env, self.wrapping, settings = env, Wrapping.of(env), state.settings
        self._compiled, self._actions = self.wrapping.compiled, state.actions
        # Learning from the observations under a feature wrapper saves making its own: the fused loop stands in for
        # it, or else the environment inside it is stepped.
        own_functions = callable(settings.behavior_policy) or callable(settings.target_policy)
        direct = (self._compiled or self.wrapping.features is env) and not own_functions
        if self.wrapping.features and (settings.replay or settings.rule.revisit):
            direct = False  # the buffer must hold one kind of row, and `update` gets the wrapper's
        inner = self.wrapping.unwrapped_features(state.learning.basis) if direct else None
        self._wrapper = self.wrapping.features if inner else None
        self.actors = Actors(state, 1, settings.action_masks, basis=inner if self._wrapper else None)
        # Whether the compiled state alone gives the actor's row.
        self._in_step = bool(self._compiled and inner and inner.reader.is_own_row and not settings.action_masks)
        self.fused = self._in_step and self.wrapping.fusable
        self.started = False

    def start(self, seed: int | None) -> None:
        self.started = False
        self.actors.begin_episodes()
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            raise (TypeError(OLD_API) if "'seed'" in str(error) else error) from None
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError(OLD_API)
        self._deliver_result(*result)
        self.actors.check_first_observation()
        self.started = True

    def _deliver_result(self, observation: Observation, info: Info, terminal: bool = False) -> None:
        """`env` has just returned `observation`. Under a feature wrapper, the actors read the one that went into it."""
        self._deliver(self._wrapper.raw_observation if self._wrapper else observation, info, terminal)

    def _deliver(self, observation: Observation, info: Info, terminal: bool = False) -> None:
        mask = mask_of(self.env, info) if self.actors.spec.masks_supplied and not terminal else None
        self.actors.deliver(0, observation, mask, terminal)

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        self.actors.claim_buffer()
        try:
            if self.fused and self._compiled and on_step is None:
                return self._fuse(self._compiled, n_steps)
            return self._step(n_steps, on_step)
        except BaseException:
            self.started = False  # the environment and the actor may now disagree
            raise

    def _fuse(self, base: CompiledEnv, n_steps: int) -> bool:
        arguments = base.simulation, self.wrapping.time_limit or NEVER, n_steps
        learning = self.actors.learning
        spec = lean_spec(self.actors.spec, [learning.settings], learning.plan.end - learning.plan.start)
        if fault := self.actors.bind(kernels.fused, (base.simulator,), *arguments, spec=spec)(*arguments):
            raise self.actors.error(fault)
        self._catch_up()
        return True

    def unfinished(self) -> dict[str, np.ndarray]:
        """What `resume` needs. Only a compiled environment's episode can be saved."""
        if not (self.started and self._compiled):
            return {}
        state, _, rng, _ = self._compiled.simulation
        return {"state": state, "rng": rng, "env": _identity(self._compiled), **self.actors.episode()}

    def resume(self, saved: dict[str, np.ndarray]) -> None:
        """Go on from a saved episode, if it is one of this environment's."""
        base = self._compiled
        if self._in_step and base and np.array_equal(saved.get("env", ()), _identity(base)):
            base.state, base.simulation.rng[:] = saved["state"], saved["rng"]
            self.actors.resume_episode(saved)
            self._catch_up()

    def _catch_up(self) -> None:
        """Tell Python's side where the compiled environment has got to."""
        for limit in self.wrapping.limits:
            limit._elapsed_steps = self.actors.workspace.actors["episode_length"].item()

    def _step(self, n_steps: int, on_step: OnStep | None) -> bool:
        actors, env, actions = self.actors, self.env, self._actions
        first_action = actions.first
        choose = actors.bind(kernels.first_action, (), False)
        learn = actors.bind(kernels.single_step, (), 0.0, False, False)
        if self._wrapper is env and not on_step:  # nobody would see its features
            step, deliver = env.env.step, quick_writer(actors.inbox[0], actors.plain_shape, self._deliver)
        else:
            shape = None if self._wrapper else actors.plain_shape
            step, deliver = env.step, quick_writer(actors.inbox[0], shape, self._deliver_result)
        if self._in_step and self._compiled:
            actors.deliver(0, self._compiled.observe())
        going, choice = True, choose(False)
        for _ in range(n_steps):
            if choice < 0:
                break
            action = choice + first_action if first_action is not None else actions.one_to_env(choice, actors.choices)
            result = step(action)
            try:
                observation, reward, terminated, truncated, info = result
            except ValueError:
                raise TypeError(OLD_API) from None
            deliver(observation, info, terminated)
            try:
                choice = learn(reward, terminated, truncated)
            except TypeError, ValueError:
                raise _bad_reward(reward) from None
            if (terminated or truncated) and choice >= 0:
                if "episode" in info:
                    actors.learning.episodes.amend(0, info["episode"])
                if on_step:
                    info = info | ending_info(observation, terminated)
                observation, reset_info = env.reset()
                self._deliver_result(observation, reset_info)
                choice = choose(False)
            if on_step and choice >= 0:
                going = on_step(
                    {
                        "actions": np.array([action]),
                        "new_obs": map_leaves(lambda part: np.array([part]), observation),
                        "rewards": np.array([reward], float),
                        "dones": np.array([terminated or truncated]),
                        "infos": [info],
                    }
                )
                if not going:
                    break
        if choice < 0:
            raise actors.error(choice)
        return going


def _identity(base: CompiledEnv) -> np.ndarray:
    return np.frombuffer(f"{type(base).__name__}{base.simulation.state.shape}".encode(), np.uint8)
