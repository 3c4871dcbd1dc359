"""Feature maps as Gymnasium observation wrappers, for any agent."""

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gq_agent.environments.sampling import observations_for_wrapper
from gq_agent.features.feature_map import FeatureMap
from gq_agent.features.grid import GridEncoder
from gq_agent.features.maps import Fourier, OneHot, Tiles
from gq_agent.features.single import OneAtATime
from gq_agent.features.spaces import FourierSpace, OneHotSpace, TileSpace
from gq_agent.spaces.observations import INTEGERS, Reader
from gq_agent.support.aliases import Observation

_FLOAT32 = np.dtype(np.float32)


class FeatureWrapper(gym.ObservationWrapper):
    """`feature_map` is the plain map, with its bounds settled: `features=` accepts it."""

    def __init__(self, env: gym.Env, features: FeatureMap) -> None:
        gym.ObservationWrapper.__init__(self, env)
        self.reader = reader = Reader(env.observation_space)
        self.feature_map = features.encoder(reader.columns, 1, lambda: reader.rows(observations_for_wrapper(env))[0])
        self.raw_observation: Observation = None
        self._encoder = OneAtATime(reader, self.feature_map)

    def _offer(self, space: OneHotSpace | TileSpace | FourierSpace) -> None:
        space.source, space.source_space = self.feature_map, self.env.observation_space
        self.observation_space = space


class OneHotFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """A discrete observation becomes a vector with a single 1."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env, OneHot())
        self._counts_states = self.reader.plain_shape == ()
        self._offer(OneHotSpace(0.0, 1.0, (self.feature_map.n_weights,), np.float32))

    def observation(self, observation: Observation) -> np.ndarray:
        self.raw_observation, size = observation, self.feature_map.n_weights
        vector = np.zeros(size, _FLOAT32)
        if self._counts_states and type(observation) in INTEGERS and 0 <= observation < size:
            vector[int(observation)] = 1.0  # True would be a mask
        else:
            vector[self._encoder.encode(observation).indices[0]] = 1.0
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
        self._encoder = OneAtATime(self.reader, self.feature_map, offsets=np.cumsum(sizes) - sizes)
        self._offer(TileSpace(sizes))

    def observation(self, observation: Observation) -> np.ndarray:
        self.raw_observation = observation
        return self._encoder.encode(observation).indices.copy()


class FourierFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """An observation becomes its Fourier basis: cosines, each in [−1, 1]."""

    def __init__(
        self, env: gym.Env, order: int | None = None, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, order=order, low=low, high=high)
        super().__init__(env, Fourier(order, low, high))
        self._offer(FourierSpace(-1.0, 1.0, (self.feature_map.n_weights,), np.float64))

    def observation(self, observation: Observation) -> np.ndarray:
        self.raw_observation = observation
        return self._encoder.encode(observation).values.copy()
