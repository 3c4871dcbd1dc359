"""Feature maps as Gymnasium observation wrappers, for any agent."""

from __future__ import annotations

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gq_agent.environments.sampling import observations_for_wrapper
from gq_agent.features.feature_map import FeatureMap
from gq_agent.features.grid import GridEncoder
from gq_agent.features.linear import LinearQ
from gq_agent.features.maps import Fourier, OneHot, Tiles
from gq_agent.features.spaces import FourierSpace, OneHotSpace, TileSpace
from gq_agent.spaces.observations import Reader
from gq_agent.support.aliases import Observation

_FIRST_ACTION = np.zeros(1, np.int64)


class FeatureWrapper(gym.ObservationWrapper):
    """`feature_map` is the plain map, with its bounds settled: `features=` accepts it."""

    def __init__(self, env: gym.Env, features: FeatureMap) -> None:
        gym.ObservationWrapper.__init__(self, env)
        self.reader = reader = Reader(env.observation_space)
        self.feature_map = features.encoder(reader.columns, 1, lambda: reader.rows(observations_for_wrapper(env))[0])
        self._linear = LinearQ(reader, self.feature_map)
        self.raw_observation: Observation = None

    def _offer(self, space: OneHotSpace | TileSpace | FourierSpace) -> None:
        space.source, space.source_space = self.feature_map, self.env.observation_space
        self.observation_space = space

    def _entries(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        self.raw_observation = observation
        return self._linear.entries(self.reader.row(observation)[None], _FIRST_ACTION)


class OneHotFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """A discrete observation becomes a vector with a single 1."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env, OneHot())
        self._offer(OneHotSpace(0.0, 1.0, (self.feature_map.n_weights,), np.float32))

    def observation(self, observation: Observation) -> np.ndarray:
        vector = np.zeros(self.feature_map.n_weights, np.float32)
        vector[self._entries(observation)[0][0, 0]] = 1.0
        return vector


class TileFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """An observation becomes the number of the active tile in each tiling."""

    def __init__(
        self,
        env: gym.Env,
        n_tilings: int | None = None,
        n_tiles: ArrayLike | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, n_tilings=n_tilings, n_tiles=n_tiles, low=low, high=high)
        super().__init__(env, Tiles(n_tilings, n_tiles, low, high))
        assert isinstance(self.feature_map, GridEncoder)
        sizes = self.feature_map.sizes
        self._first = np.cumsum(sizes) - sizes
        self._offer(TileSpace(sizes))

    def observation(self, observation: Observation) -> np.ndarray:
        return self._entries(observation)[0][0] - self._first


class FourierFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """An observation becomes its Fourier basis: cosines, each in [−1, 1]."""

    def __init__(
        self, env: gym.Env, order: int | None = None, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, order=order, low=low, high=high)
        super().__init__(env, Fourier(order, low, high))
        self._offer(FourierSpace(-1.0, 1.0, (self.feature_map.n_weights,), np.float64))

    def observation(self, observation: Observation) -> np.ndarray:
        return self._entries(observation)[1][0]
