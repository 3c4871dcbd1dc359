"""The features of one observation after another, with as little as can be spent around the compiled call."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Compiled, kernel
from gq_agent.compiler.references import Packed
from gq_agent.features.encoder import Encoder, Layout, Tables, feature_code, visit_type
from gq_agent.spaces.observations import Reader, quick_writer
from gq_agent.support.aliases import Observation


class _Arguments(NamedTuple):
    tables: Tables
    records: np.ndarray  # one, with all that the kernel writes


@kernel
def _encode_one(layout: Layout) -> Compiled:
    encode = feature_code(layout).encode
    entry = feature_code(layout).entry
    n_active = layout.n_active

    def run(arguments: _Arguments) -> bool:
        tables, record = arguments.tables, arguments.records[0]
        if not encode(tables, record.visit):
            return False
        for k in range(n_active):
            index, record.values[k] = entry(tables, record.visit, 0, k)
            record.indices[k] = index - record.offsets[k]
        return True

    return run


class OneAtATime:
    """After `encode`, `indices` holds the active features' numbers less `offsets`, and `values` their values."""

    def __init__(self, reader: Reader, encoder: Encoder, offsets: ArrayLike = 0) -> None:
        self._reader, self._encoder, self._offsets = reader, encoder, offsets
        size = (encoder.layout.n_active,)
        parts = [("values", "f8", size), ("indices", "i8", size), ("offsets", "i8", size)]
        self._record = np.zeros(1, np.dtype([("visit", visit_type(encoder.layout, reader.width)), *parts], align=True))
        self._record["offsets"] = offsets
        self.indices, self.values = self._record["indices"][0], self._record["values"][0]
        self._row = self._record["visit"]["row"][0]
        self._write = quick_writer(self._row, reader.plain_shape, self._read)

    def _read(self, observation: Observation, *_: object) -> None:
        self._row[:] = self._reader.row(observation)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return OneAtATime, (self._reader, self._encoder, self._offsets)

    @functools.cached_property
    def _run(self) -> Callable[[], bool]:
        arguments = Packed(_Arguments(self._encoder.tables, self._record))
        return functools.partial(_encode_one(self._encoder.layout).entry(arguments), arguments)

    def encode(self, observation: Observation) -> Self:
        self._write(observation, None, False)
        if not self._run():
            raise self._reader.invalid(self._row)
        return self
