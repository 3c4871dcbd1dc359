"""What a feature map is, and the encoder for one that a user writes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gq_agent.compiler.jit import Compiled, Record, inline
from gq_agent.features.arrays import DenseLayout
from gq_agent.features.bounds import Sample
from gq_agent.features.encoder import Encoder, EncoderCode, Tables
from gq_agent.spaces.observations import Columns
from gq_agent.support import checks, limits
from gq_agent.support.fingerprint import fingerprint
from gq_agent.support.notation import Named

_LARGEST = limits.MAGNITUDE


@dataclass(frozen=True)
class FeatureMap(Named):
    """A recipe for features, which becomes an `Encoder` once it has met an environment's spaces.

    To add one, subclass this and write `compile`; a frozen dataclass's fields are its parameters, and a `name`
    gives it a text form. A sparse map writes `encoder` instead.
    """

    family = "feature map"
    kinds: ClassVar[dict[str, type]] = {}
    shares: ClassVar[bool] = False  # whether all actions also share a block of weights

    def compile(self, n_values: int) -> tuple[int, Compiled]:
        """The number of features, and a function(observation, out), decorated with `inline`, that writes them.

        The observation comes flattened, as `n_values` floats. Each action gets its own block of weights.
        """
        raise NotImplementedError

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        return CompiledEncoder(n_actions, self, len(columns.low))


@dataclass(frozen=True)
class _CompiledLayout(DenseLayout):
    version: str  # of the map's code and parameters
    inner: FeatureMap = field(compare=False, repr=False)

    @property
    def norm_known(self) -> bool:
        return False

    def compile(self) -> EncoderCode:
        width = self.width
        n_active = self.n_active
        _, write = self.inner.compile(self.width)

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            visit.value[:] = 0.0
            write(visit.row[:width], visit.value)
            valid = True
            for k in range(n_active):
                valid &= abs(visit.value[k]) <= _LARGEST
            return valid

        return self.code(encode)


class CompiledEncoder(Encoder):
    """Features that a user's compiled function writes. A saved model needs the map again."""

    kind = "compiled"

    def __init__(self, n_actions: int, feature_map: FeatureMap, n_values: int) -> None:
        size = checks.count("The number of features", feature_map.compile(n_values)[0], high=limits.DENSE_FEATURES)
        self.feature_map, version = feature_map, fingerprint(feature_map)
        super().__init__(_CompiledLayout(n_actions, n_values, size, 1.0, version, feature_map), size * n_actions, ())
        vars(self)["fingerprint"] = version

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> CompiledEncoder:
        return CompiledEncoder(n_actions, self.feature_map, self.layout.width)

    def describe(self) -> str:
        return f"{self.feature_map}, {self.n_weights:,} weights"
