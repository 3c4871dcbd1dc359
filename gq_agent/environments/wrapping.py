"""What lies under a single environment's wrappers, and how much of it can be trusted."""

from dataclasses import dataclass, field

import gymnasium as gym
from gymnasium import wrappers

from gq_agent.environments.compiled import CompiledEnv
from gq_agent.environments.kinds import layers, only_watches
from gq_agent.environments.wrappers import FeatureWrapper, FourierFeatures, OneHotFeatures, TileFeatures
from gq_agent.features.basis import Basis
from gq_agent.features.functions import FunctionReader
from gq_agent.features.spaces import FeatureSpace
from gq_agent.features.state_values import AroundEncoder
from gq_agent.support.fingerprint import is_ours

_INERT = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_FEATURES = (OneHotFeatures, TileFeatures, FourierFeatures)


def _patched(env: gym.Env) -> bool:
    return not {"step", "reset"}.isdisjoint(vars(env))


def steps_from(env: gym.Env, module: str) -> bool:
    """Whether `env` still steps by the code in `module`."""
    methods = (getattr(type(env), name) for name in ("step", "reset"))
    return all(method.__module__.startswith(module) for method in methods)


@dataclass
class Wrapping:
    """Wrappers are known by exact class: a subclass may do anything."""

    base: gym.Env
    limits: list[wrappers.TimeLimit] = field(default_factory=list)
    features: FeatureWrapper | None = None
    watched: bool = False
    altered: bool = False  # by a wrapper or a subclass that we do not know

    @classmethod
    def of(cls, env: gym.Env) -> Wrapping:
        *outer, base = layers(env)
        overridden = isinstance(base, CompiledEnv) and not steps_from(base, CompiledEnv.__module__)
        found = cls(base)
        for layer in outer:
            if _patched(layer):
                found.altered = True
            elif type(layer) is wrappers.TimeLimit:
                found.limits.append(layer)
            elif (
                isinstance(layer, FeatureWrapper) and type(layer) in _FEATURES and not (found.features or found.altered)
            ):
                found.features = layer
            elif only_watches(layer):
                found.watched = True
            elif type(layer) not in _INERT:
                found.altered = True
        found.altered |= overridden or _patched(base)
        return found

    @property
    def time_limit(self) -> int | None:
        return min((limit._max_episode_steps for limit in self.limits), default=None)

    @property
    def compiled(self) -> CompiledEnv | None:
        """The base, if its compiled dynamics say all that happens."""
        return self.base if isinstance(self.base, CompiledEnv) and not self.altered else None

    @property
    def fusable(self) -> bool:
        return self.compiled is not None and not self.watched and self.base.render_mode != "human"

    @property
    def forgets_on_reset(self) -> bool:
        """Whether a seeded reset is sure to erase all of its past. Only this library's own dynamics are."""
        return self.fusable and self.compiled is not None and is_ours(self.compiled.simulator.dynamics.step.py_func)  # type: ignore[attr-defined]

    def unwrapped_features(self, basis: Basis) -> Basis | None:
        """What gives `basis`'s features from the observations under a feature wrapper, if anything does."""
        if self.features is None:
            return basis
        space = self.features.observation_space
        encoder = basis.encoder
        n_actions = basis.layout.n_actions
        assert isinstance(space, FeatureSpace)
        if isinstance(encoder, AroundEncoder) or isinstance(basis.reader, FunctionReader):
            return None
        if space.reading(n_actions)[1].fingerprint != encoder.fingerprint:
            return None
        return Basis(self.features.reader, space.source.with_arguments(n_actions), basis.heads)
