"""From the `features=` argument and an observation space to a reader and an encoder."""

import copy
import os
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gq_agent.features.arrays import TableEncoder
from gq_agent.features.basis import Basis
from gq_agent.features.encoder import Encoder
from gq_agent.features.feature_map import FeatureMap
from gq_agent.features.functions import FeatureFunction, FunctionReader, encoder_for
from gq_agent.features.maps import SubsetTiles, automatic
from gq_agent.features.network import Network
from gq_agent.features.sharing import Sharing, SharingEncoder
from gq_agent.features.spaces import FeatureSpace
from gq_agent.features.state_values import StateEncoder
from gq_agent.spaces.actions import Actions
from gq_agent.spaces.observations import Reader
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Matrix, Observation, PathLike
from gq_agent.support.files import array_if_named

type FeaturesLike = FeatureMap | Encoder | FeatureFunction | ArrayLike | PathLike
_MOST_JOINED_WEIGHTS = 2**22
_BUMPS = 6  # across the range of a quantity
_NORMALIZED_BOUND = 3.0  # standard deviations


class Observed(NamedTuple):
    """What is known of the observations before learning."""

    space: spaces.Space
    sample: Callable[[], list[Observation] | None] = lambda: None  # typical ones, where they can be had
    normalized: bool = False  # whether they have mean 0 and variance 1, whatever the space says
    normalized_keys: Collection[str] | None = None  # if only some parts of a Dict do
    logged: bool = False  # whether they are those of logged data


def parse_features(features: FeaturesLike | None) -> FeaturesLike | None:
    """Text is the path of an array, or a feature map's name."""
    features = array_if_named(features)
    return FeatureMap.parse(os.fspath(features)) if isinstance(features, str | os.PathLike) else features


def network_wins(observed: Observed) -> bool:
    """Whether observations are too wide for tilings over all of their values, and are no grid."""
    if observed.logged or isinstance(observed.space, FeatureSpace):
        return False
    columns = Reader(observed.space).columns
    fits = len(columns.low) + (columns.high[columns.discrete] + 1).sum() <= limits.NETWORK_INPUTS
    return bool(fits) and isinstance(automatic(columns), SubsetTiles)


def network_basis(network: Network, observed: Observed, actions: Actions) -> tuple[Basis, Actions]:
    """With the actions as the network takes them."""
    actions = actions.joined() or actions
    has_levels = actions.ordered and (actions.dimensions or not actions.combines)
    sharing = Sharing.of(actions, _BUMPS if has_levels else 0)
    reader, encoder = _reading(network, observed, sharing.n_blocks)
    return Basis(reader, SharingEncoder(encoder, sharing), actions.heads), actions


def choose_features(
    features: FeaturesLike | None, observed: Observed, heads: tuple[int, ...], state_values: bool = False
) -> Basis:
    """Fixed ones."""
    features = parse_features(features)
    # A feature wrapper stands for its map, unless the observations have been through it already.
    if features is not None and hasattr(features, "feature_map") and hasattr(features, "observation_space"):
        features = None if features.observation_space is observed.space else features.feature_map
    if isinstance(features, Network):
        raise ValueError("A network's features change as it learns, and fixed ones are needed here")
    if isinstance(features, type):
        raise TypeError(f"features must be a feature map such as Tiles(), not the class {features.__name__}")
    if state_values:
        if isinstance(features, np.ndarray | list | tuple) and np.ndim(features) == 2:
            features = np.asarray(features)[:, None]
        reader, encoder = _reading(features, observed, 1)
        return Basis(reader, StateEncoder(encoder, sum(heads)), heads)
    if features is None and not isinstance(observed.space, FeatureSpace):
        features = automatic(Reader(observed.space).columns)
        shares = features.shares or len(heads) > 1
    else:
        shares = isinstance(features, FeatureMap) and features.shares
    if shares and not observed.logged:  # a fit has its own way to share what the actions have in common
        reader, encoder = _reading(features, observed, Sharing(heads).n_blocks)
        return Basis(reader, SharingEncoder(encoder, Sharing(heads)), heads)
    return Basis(*_reading(features, observed, sum(heads)), heads)


def for_joined(basis: Basis, joined: Actions) -> Basis | None:
    """`basis`, which has a head for each dimension of an action, for one head; unless that takes too many weights."""
    if not isinstance(basis.encoder, SharingEncoder):
        return None
    inner, sharing = basis.encoder.inner, Sharing.of(joined)
    if inner.n_weights // inner.layout.n_actions * sharing.n_blocks > _MOST_JOINED_WEIGHTS:
        return None
    encoder = SharingEncoder(inner.with_arguments(sharing.n_blocks), sharing)
    encoder.reach = inner.reach
    return Basis(basis.reader, encoder, joined.heads)


def _reading(features: Matrix, observed: Observed, n_actions: int) -> tuple[Reader, Encoder]:
    space = observed.space
    if features is None and isinstance(space, FeatureSpace):
        return space.reading(n_actions)
    if callable(features):
        return _from_function(features, observed, n_actions)
    reader = Reader(space)
    if isinstance(features, Encoder):
        return reader, features.with_arguments(n_actions)
    if features is None or isinstance(features, FeatureMap):
        return reader, _from_map(features, reader, observed, n_actions)
    if reader.n_states is None:
        raise ValueError(
            f"An array of features needs Discrete observations, not {checks.brief(space)}. "
            "Pass a feature map, or a function from observation to vector."
        )
    return reader, TableEncoder.from_array(features, reader.n_states, n_actions)


def _from_map(feature_map: FeatureMap | None, reader: Reader, observed: Observed, n_actions: int) -> Encoder:
    columns = reader.columns
    if observed.normalized:
        scaled = reader.columns_under(observed.normalized_keys) & ~columns.discrete
        low = np.where(scaled, -_NORMALIZED_BOUND, columns.low)
        high = np.where(scaled, _NORMALIZED_BOUND, columns.high)
        columns = columns._replace(low=low, high=high)

    def sample() -> np.ndarray | None:
        observations = None if observed.normalized else observed.sample()
        return None if observations is None else finite_rows(reader, observations)

    return (feature_map or automatic(columns)).encoder(columns, n_actions, sample)


def finite_rows(reader: Reader, observations: Observation) -> np.ndarray:
    rows = reader.rows(observations)[0]
    bad = ~np.isfinite(rows).all(axis=1)
    if bad.any():
        raise reader.invalid(rows[np.argmax(bad)])
    return rows


def _from_function(function: FeatureFunction, observed: Observed, n_actions: int) -> tuple[Reader, Encoder]:
    observations = observed.sample()
    if observations is None:
        space = copy.deepcopy(observed.space)
        space.seed(0)
        observations = [space.sample()]
    encoder = encoder_for(function, observations[0], n_actions)
    return FunctionReader(observed.space, function, encoder), encoder
