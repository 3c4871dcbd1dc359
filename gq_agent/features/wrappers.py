"""Feature maps as Gymnasium observation wrappers, for any agent.

A wrapper's observation space carries its encoder, so our agents recognise it behind other wrappers,
in vector environments and across processes.
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gq_agent.core.readout import Readout
from gq_agent.environments.sampling import sample_observations
from gq_agent.features.arrays import VectorEncoder
from gq_agent.features.encoder import Encoder
from gq_agent.features.grid import GridEncoder
from gq_agent.features.maps import FeatureMap, Fourier, OneHot, Tiles
from gq_agent.features.observations import Reader

_FIRST_ACTION = np.zeros(1, np.int64)


class FeatureSpace:
    """Marks a space whose observations are the features of `source`, an encoder for one action."""

    source: Encoder
    source_space: spaces.Space

    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        """What reads these observations with the weights that `source` would use."""
        raise NotImplementedError


class OneHotReader(Reader):
    """A one-hot vector's row is the position of its 1, so a step stays sparse."""

    def __init__(self, space: spaces.Space) -> None:
        assert space.shape
        super().__init__(spaces.Discrete(space.shape[0]))
        self.space, self._vectors = space, Reader(space)
        self.plain_shape, self.is_own_row = None, False

    def rows(self, observation: Any) -> tuple[np.ndarray, bool]:
        vectors, batched = self._vectors.rows(observation)
        if not (np.count_nonzero(vectors) == len(vectors) and (vectors.max(axis=1) == 1).all()):
            raise ValueError("Expected one-hot observations. Has a later wrapper changed them?")
        return vectors.argmax(axis=1)[:, None].astype(float), batched


class OneHotSpace(spaces.Box, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        reader = OneHotReader(self)
        return reader, OneHot().encoder(reader.columns, n_actions, lambda: np.empty(0))


class TileSpace(spaces.MultiDiscrete, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        return Reader(self), GridEncoder.rebuild(n_actions, {**self.source.arguments, "given": True})


class FourierSpace(spaces.Box, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        return Reader(self), VectorEncoder(n_actions, self.shape[0], self.source.layout.scale, 1.0)


class FeatureWrapper(gym.ObservationWrapper):
    """`feature_map` is the plain map, with its bounds settled: `features=` accepts it."""

    def __init__(self, env: gym.Env, features: FeatureMap) -> None:
        gym.ObservationWrapper.__init__(self, env)
        self.reader = reader = Reader(env.observation_space)
        self.feature_map = features.encoder(reader.columns, 1, lambda: reader.rows(sample_observations(env))[0])
        self._readout = Readout(reader, self.feature_map)
        self.raw_observation: Any = None

    def _offer(self, space: Any) -> None:
        space.source, space.source_space = self.feature_map, self.env.observation_space
        self.observation_space = space

    def _entries(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        self.raw_observation = observation
        return self._readout.entries(self.reader.row(observation)[None], _FIRST_ACTION)


class OneHotFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """A discrete observation becomes a vector with a single 1."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env, OneHot())
        self._offer(OneHotSpace(0.0, 1.0, (self.feature_map.n_weights,), np.float32))

    def observation(self, observation: Any) -> np.ndarray:
        vector = np.zeros(self.feature_map.n_weights, np.float32)
        vector[self._entries(observation)[0][0, 0]] = 1.0
        return vector


class TileFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """An observation becomes the number of the active tile in each tiling."""

    def __init__(
        self, env: gym.Env, n_tilings: int | None = None, n_tiles: Any = None, low: Any = None, high: Any = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, n_tilings=n_tilings, n_tiles=n_tiles, low=low, high=high)
        super().__init__(env, Tiles(n_tilings, n_tiles, low, high))
        assert isinstance(self.feature_map, GridEncoder)
        sizes = self.feature_map.sizes
        self._first = np.cumsum(sizes) - sizes
        self._offer(TileSpace(sizes))

    def observation(self, observation: Any) -> np.ndarray:
        return self._entries(observation)[0][0] - self._first


class FourierFeatures(FeatureWrapper, gym.utils.RecordConstructorArgs):
    """An observation becomes its Fourier basis: cosines, each in [−1, 1]."""

    def __init__(self, env: gym.Env, order: int | None = None, low: Any = None, high: Any = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, order=order, low=low, high=high)
        super().__init__(env, Fourier(order, low, high))
        self._offer(FourierSpace(-1.0, 1.0, (self.feature_map.n_weights,), np.float64))

    def observation(self, observation: Any) -> np.ndarray:
        return self._entries(observation)[1][0]
