"""Observation spaces that hold features. Each carries its encoder, so that our agents recognise it behind other
wrappers, in vector environments and across processes.
"""

import numpy as np
from gymnasium import spaces

from gq_agent.features.arrays import VectorEncoder
from gq_agent.features.encoder import Encoder
from gq_agent.features.maps import OneHot
from gq_agent.spaces.observations import Reader
from gq_agent.support.aliases import Observation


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

    def rows(self, observation: Observation) -> tuple[np.ndarray, bool]:
        vectors, batched = self._vectors.rows(observation)
        if not (np.count_nonzero(vectors) == len(vectors) and (vectors.max(axis=1) == 1).all()):
            raise ValueError("Expected one-hot observations. Has a later wrapper changed them?")
        return vectors.argmax(axis=1)[:, None].astype(float), batched


class OneHotSpace(spaces.Box, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        reader = OneHotReader(self)
        return reader, OneHot().encoder(reader.columns, n_actions, lambda: None)


class TileSpace(spaces.MultiDiscrete, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        return Reader(self), self.source.with_arguments(n_actions, given=np.asarray(True))


class FourierSpace(spaces.Box, FeatureSpace):
    def reading(self, n_actions: int) -> tuple[Reader, Encoder]:
        return Reader(self), VectorEncoder(n_actions, self.shape[0], self.source.layout.scale, 1.0)


def plain_reader(space: spaces.Space) -> Reader:
    """For built-in features."""
    return OneHotReader(space) if isinstance(space, OneHotSpace) else Reader(space)


def raw_space(space: spaces.Space) -> spaces.Space:
    """The space before any feature wrapper."""
    return getattr(space, "source_space", space)


def source_fingerprint(space: spaces.Space) -> str | None:
    """Tells apart feature wrappers whose spaces look the same."""
    return space.source.fingerprint if isinstance(space, FeatureSpace) and hasattr(space, "source") else None
