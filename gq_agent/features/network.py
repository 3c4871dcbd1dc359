"""Features that are learnt: the last hidden layer of a small network, and a constant. θ is its output layer."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.intrinsics import Scratch
from gq_agent.compiler.jit import Record, inline
from gq_agent.features.bounds import Sample
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables
from gq_agent.features.feature_map import FeatureMap
from gq_agent.features.layers import Activations, count_weights, forward_code, matrices_in
from gq_agent.features.scaling import flags_for, write_inputs
from gq_agent.spaces.observations import Columns
from gq_agent.support import checks, limits


def _checked_hidden(hidden: ArrayLike) -> tuple[int, ...]:
    sizes = np.ravel(np.array(hidden, object)).tolist()
    checks.count("The number of hidden layers", len(sizes), high=limits.LAYERS)
    return tuple(checks.count("A hidden layer's size", size, 4, limits.UNITS) for size in sizes)


@dataclass(frozen=True)
class Network(FeatureMap):
    """A small neural network, which learns its features by replay. Its last layer is θ.

    Args:
        hidden: How many units each hidden layer has.
    """

    name = "network"
    hidden: tuple[int, ...] = (64, 64)

    def __post_init__(self) -> None:
        self._store(hidden=_checked_hidden(self.hidden))

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        width = len(columns.low)
        levels = np.where(columns.discrete, columns.high + 1, 0)
        return NetworkEncoder(n_actions, self.hidden, levels, np.array([np.zeros(width), np.ones(width)]))


@dataclass(frozen=True)
class _NetworkLayout(Layout):
    hidden: tuple[int, ...]

    @property
    def room(self) -> tuple[int, int]:
        return 1, self.n_active

    def compile(self) -> EncoderCode:
        width, n_actions, n_active, scale = self.width, self.n_actions, self.n_active, self.scale
        forward = forward_code(self.hidden, False)

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            levels, scaling, flags, matrices, room = tables
            activations, valid = Activations(room[0], room[1], room[2]), True
            for column in range(width):
                value = visit.row[column]
                is_level = 0.0 <= value < levels[column] and value == np.floor(value)
                valid &= is_level if levels[column] else math.isfinite(value)
            write_inputs(scaling, flags, visit.row, activations.values[0][0])
            forward(matrices, activations)
            for k in range(n_active):
                visit.value[k] = activations.values[-1][0, k]
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return k * n_actions + np.int64(np.uint32(action)), visit.value[k]  # type: ignore[return-value]

        @inline
        def action_values(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
            for action in range(n_actions):
                q[action] = 0.0
            for k in range(n_active):
                feature = visit.value[k] * scale
                for action in range(n_actions):
                    q[action] += feature * weights[k * n_actions + action]

        return EncoderCode(encode, entry, action_values=action_values)


class NetworkEncoder(Encoder):
    """Learning changes `scaling` and `weights` in place. The weights are all 0 until it begins.

    `levels` counts the values of each discrete column, and is 0 for the others.
    """

    kind = "network"
    wide = True

    def __init__(
        self, n_actions: int, hidden: ArrayLike, levels: ArrayLike, scaling: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        self.hidden = _checked_hidden(hidden)
        levels = checks.finite_array("levels", levels, (np.size(levels),))
        checks.within_limit("inputs to a network", len(levels) + levels[levels > 2].sum(), limits.NETWORK_INPUTS)
        self.flags = flags_for(levels)
        self.sizes = (len(levels) + len(self.flags), *self.hidden)
        self.scaling = np.array(
            checks.finite_array("scaling", scaling, (2, len(levels)), limits.STORED_NUMBER), order="C"
        )
        self.weights = np.zeros(count_weights(self.sizes), np.float32)
        if weights is not None:
            self.weights[:] = checks.finite_array("The network's weights", weights, self.weights.shape)
        self.matrices = matrices_in(self.weights, self.sizes)
        n_features = self.hidden[-1] + 1  # after layer norm, that is also the largest ‖φ‖² before scaling
        super().__init__(
            _NetworkLayout(n_actions, len(levels), n_features, n_features**-0.5, self.hidden),
            n_features * n_actions,
            (levels, self.scaling, self.flags, self.matrices, tuple(Activations.for_rows(1, self.sizes))),  # type: ignore[arg-type]
            hidden=np.array(self.hidden),
            levels=levels,
            scaling=self.scaling,
            weights=self.weights,
        )

    def draw_weights(self, rng: np.random.Generator) -> None:
        for matrix in self.matrices:
            matrix[:] = rng.normal(0.0, len(matrix) ** -0.5, matrix.shape)

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        weights[-self.layout.n_actions :] += amount / self.layout.scale
        return True

    def by_feature(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(-1, self.layout.n_actions)

    def describe(self) -> str:
        layers = " and ".join(map(str, self.hidden))
        return f"a network with hidden layers of {layers} units, {len(self.weights) + self.n_weights:,} weights"


def network_in(encoder: Encoder) -> NetworkEncoder | None:
    inner = getattr(encoder, "inner", encoder)
    return inner if isinstance(inner, NetworkEncoder) else None
