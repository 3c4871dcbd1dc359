"""From the `features=` argument and an observation space to a reader and an encoder."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks, limits
from gq_agent.core.readout import Readout
from gq_agent.features.arrays import TableEncoder, VectorEncoder, picks_one_weight
from gq_agent.features.encoder import Encoder
from gq_agent.features.maps import FeatureMap, automatic
from gq_agent.features.observations import Columns, FunctionReader, Reader
from gq_agent.features.wrappers import FeatureSpace, FeatureWrapper

_NORMALIZED_BOUND = 3.0  # standard deviations


def load_array(path: str | Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # mapped, so its size is checked before it is read
    except ValueError as error:
        raise ValueError(f"{path} is not a NumPy .npy file of numbers: {error}") from error


def choose_features(
    features: Any, space: spaces.Space, n_actions: int, sample: Callable[[], Any], normalized: bool = False
) -> Readout:
    """`sample` returns typical observations. `normalized` ones have mean 0 and variance 1."""
    if isinstance(features, str | Path):
        features = load_array(features) if str(features).endswith(".npy") else FeatureMap.parse(str(features))
    if isinstance(features, FeatureWrapper):
        features = None if features.observation_space is space else features.feature_map
    if isinstance(features, type):
        raise TypeError(f"features must be a feature map such as Tiles(), not the class {features.__name__}")
    if features is None and isinstance(space, FeatureSpace):
        return Readout(*space.reading(n_actions))
    if callable(features):
        return _from_function(features, space, n_actions, sample())

    reader = Reader(space)
    if isinstance(features, Encoder):
        return Readout(reader, features.rebuild(n_actions, features.arguments))
    if features is None or isinstance(features, FeatureMap):
        columns = reader.columns
        if normalized:
            low, high = (
                np.where(columns.discrete, bound, sign * _NORMALIZED_BOUND)
                for bound, sign in ((columns.low, -1), (columns.high, 1))
            )
            columns = Columns(low, high, columns.discrete)
            sampled = lambda: np.array([low, high])  # noqa: E731
        else:
            sampled = lambda: _finite_rows(reader, sample())  # noqa: E731
        return Readout(reader, (features or automatic(columns)).encoder(columns, n_actions, sampled))
    if reader.n_states is None:
        raise ValueError(
            f"An array of features needs Discrete observations, not {checks.brief(space)}. "
            "Pass a feature map, or a function from observation to vector."
        )
    return Readout(reader, TableEncoder.from_array(features, reader.n_states, n_actions))


def _finite_rows(reader: Reader, observations: Any) -> np.ndarray:
    rows = reader.rows(observations)[0]
    bad = ~np.isfinite(rows).all(axis=1)
    if bad.any():
        raise reader.invalid(rows[np.argmax(bad)])
    return rows


def _from_function(function: Any, space: spaces.Space, n_actions: int, observations: Any) -> Readout:
    first = checks.floats("features(observation)", function(observations[0]))
    if first.ndim != 1:
        raise ValueError(f"features(observation) must return a vector, not an array of shape {first.shape}")
    reader = FunctionReader(space, function, len(first))
    checks.within_limit("features", len(first), limits.DENSE_FEATURES)
    rows = _finite_rows(reader, observations[: limits.ARRAY_ENTRIES // 10 // max(len(first), 1)])
    encoder = VectorEncoder(n_actions, len(first), 1.0, np.linalg.norm(rows, axis=1).max())
    encoder.aggregating = picks_one_weight(rows)
    return Readout(reader, encoder)
