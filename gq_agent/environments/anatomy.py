"""What lies under an environment's wrappers, and how much of it can be trusted."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from gymnasium import spaces, wrappers

from gq_agent.core.readout import Readout
from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.vector import is_vector, local_members, only_watches, spaces_of, unwatched
from gq_agent.features.wrappers import FeatureSpace, FeatureWrapper, FourierFeatures, OneHotFeatures, TileFeatures
from gq_agent.finite.mdp import FiniteMDP

_INERT = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_FEATURES = (OneHotFeatures, TileFeatures, FourierFeatures)


def _patched(env: Any) -> bool:
    return not {"step", "reset"}.isdisjoint(vars(env))


def _steps_from(env: Any, module: str) -> bool:
    """Whether `env` still steps and resets by the code in `module`."""
    return all(getattr(type(env), method).__module__.startswith(module) for method in ("step", "reset"))


@dataclass
class Anatomy:
    """A single environment. Wrappers are known by exact class: a subclass may do anything."""

    base: Any
    limits: list[wrappers.TimeLimit] = field(default_factory=list)
    features: FeatureWrapper | None = None
    watched: bool = False
    altered: bool = False  # by a wrapper that we do not know

    @classmethod
    def of(cls, env: gym.Env) -> Anatomy:
        found = cls(env.unwrapped, altered=_patched(env.unwrapped))
        while isinstance(env, gym.Wrapper):
            if _patched(env):
                found.altered = True
            elif type(env) is wrappers.TimeLimit:
                found.limits.append(env)
            elif type(env) in _FEATURES and not (found.features or found.altered):
                found.features = env  # type: ignore[assignment]
            elif only_watches(env):
                found.watched = True
            elif type(env) not in _INERT:
                found.altered = True
            env = env.env
        return found

    @property
    def time_limit(self) -> int | None:
        return min((limit._max_episode_steps for limit in self.limits), default=None)

    @property
    def compiled(self) -> bool:
        """Whether compiled dynamics say all that happens."""
        return (
            isinstance(self.base, CompiledEnv) and not self.altered and _steps_from(self.base, CompiledEnv.__module__)
        )

    @property
    def fusable(self) -> bool:
        return self.compiled and not self.watched and self.base.render_mode != "human"

    def unwrapped_readout(self, readout: Readout) -> Readout | None:
        """What gives `readout`'s features from the observations under a feature wrapper, if any does."""
        if self.features is None:
            return readout
        space, n_actions = self.features.observation_space, readout.encoder.layout.n_actions
        assert isinstance(space, FeatureSpace)
        if space.reading(n_actions)[1].fingerprint != readout.encoder.fingerprint or hasattr(
            readout.reader, "function"
        ):
            return None
        return Readout(self.features.reader, space.source.rebuild(n_actions, space.source.arguments))

    def mdp(self) -> FiniteMDP | None:
        """The model of what is really run, if there is one."""
        if self.altered or (isinstance(self.base, CompiledEnv) and not self.compiled):
            return None
        if isinstance(getattr(self.base, "mdp", None), FiniteMDP):
            return self.base.mdp
        stock_table = hasattr(self.base, "P") and _steps_from(self.base, "gymnasium.envs.toy_text")
        if stock_table and not getattr(self.base, "fickle_passenger", False):
            return FiniteMDP.from_gymnasium(self.base)
        return None


def exact_model(env: Any) -> tuple[FiniteMDP, Anatomy] | None:
    """The model of `env`, or the one model that all members of a vector environment share."""
    members = [Anatomy.of(member) for member in local_members(unwatched(env))]
    first = members[0].mdp() if members else None
    if first is None:
        return None
    for member in members[1:]:
        mdp = member.mdp()
        if mdp is None or (mdp.fingerprint, member.time_limit) != (first.fingerprint, members[0].time_limit):
            return None
    return first, members[0]


def raw_space(space: spaces.Space) -> spaces.Space:
    """The space before any feature wrapper."""
    return space.source_space if isinstance(space, FeatureSpace) else space


def brought_settings(env: Any) -> dict[str, Any]:
    """The settings that the environment brings, unless a wrapper has changed the spaces they are for."""
    if not is_vector(env):
        base = getattr(env, "unwrapped", env)
    elif members := local_members(env.unwrapped):
        base = members[0].unwrapped
    elif isinstance(env.unwrapped, gym.vector.AsyncVectorEnv):
        base = env.unwrapped.call("has_wrapper_attr", "agent_defaults")[0] and env.unwrapped.get_attr("unwrapped")[0]
    else:
        base = hasattr(env, "has_attr") and env.has_attr("agent_defaults") and env.get_attr("unwrapped", 0)[0]
    defaults = getattr(base, "agent_defaults", None)
    observations, actions = spaces_of(env)
    same_spaces = defaults and (raw_space(observations), actions) == (base.observation_space, base.action_space)
    return dict(defaults) if defaults and same_spaces else {}
