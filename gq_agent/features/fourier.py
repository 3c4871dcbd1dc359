"""The Fourier basis (Konidaris, Osentoski and Thomas 2011): cos(π c·x) for x scaled to [0, 1]."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gq_agent.compiler.jit import Record, inline
from gq_agent.features.arrays import DenseLayout
from gq_agent.features.encoder import Encoder, EncoderCode, Tables
from gq_agent.support import checks, limits


@dataclass(frozen=True)
class _FourierLayout(DenseLayout):
    @property
    def room(self) -> tuple[int, int]:
        return 1, 2 * (self.n_active + self.width)  # cosines, sines, then each column's pair

    def compile(self) -> EncoderCode:
        width, n_terms = self.width, self.n_active

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            """Each term is an earlier one turned by one column's angle, which needs no new cosine."""
            (bounds, recipe), out, valid = tables, visit.value, True
            for column in range(width):
                value = visit.row[column]
                valid &= math.isfinite(value)
                angle = math.pi * min(max((value - bounds[0, column]) * bounds[1, column], 0.0), 1.0)
                out[2 * (n_terms + column)] = math.cos(angle)
                out[2 * (n_terms + column) + 1] = math.sin(angle)
            out[0], out[n_terms] = 1.0, 0.0
            for term in range(1, n_terms):
                parent, turn = recipe[term, 0], 2 * (n_terms + recipe[term, 1])
                cosine = out[parent] * out[turn] - out[n_terms + parent] * out[turn + 1]
                out[term] = min(max(cosine, -1.0), 1.0)
                out[n_terms + term] = out[parent] * out[turn + 1] + out[n_terms + parent] * out[turn]
            return valid

        return self.code(encode)


def count_terms(n_columns: int, order: int, coupling: int) -> int:
    return sum(math.comb(n_columns, used) * order**used for used in range(coupling + 1))


def _coefficients(n_columns: int, order: int, coupling: int) -> Iterator[tuple[int, ...]]:
    for used in range(coupling + 1):
        for columns in itertools.combinations(range(n_columns), used):
            for values in itertools.product(range(1, order + 1), repeat=used):
                chosen = dict(zip(columns, values, strict=True))
                yield tuple(chosen.get(column, 0) for column in range(n_columns))


class FourierEncoder(Encoder):
    """All c in {0, …, `order`}ᵈ with at most `coupling` entries that are not 0, in lexicographic order."""

    kind = "fourier"

    def __init__(self, n_actions: int, low: np.ndarray, high: np.ndarray, order: int, coupling: int) -> None:
        n_columns = checks.count("The number of observation values", len(low), high=limits.TILED_VALUES)
        low, high = (checks.finite_array("A bound", bound, (n_columns,)) for bound in (low, high))
        order = checks.count("order", int(order), high=limits.DENSE_FEATURES)
        coupling = checks.count("coupling", int(coupling), high=n_columns)
        n_terms = count_terms(n_columns, order, coupling)
        checks.within_limit("Fourier features", n_terms, limits.DENSE_FEATURES, "Use a lower order.")

        self.coefficients = sorted(_coefficients(n_columns, order, coupling))
        position = {term: number for number, term in enumerate(self.coefficients)}
        recipe = np.zeros((n_terms, 2), np.uint32)
        for term, number in itertools.islice(position.items(), 1, None):
            column = next(column for column, value in enumerate(term) if value)
            recipe[number] = position[*term[:column], term[column] - 1, *term[column + 1 :]], column
        gain = np.divide(1.0, high - low, out=np.zeros(n_columns), where=high - low > 1e-300)
        super().__init__(
            _FourierLayout(n_actions, n_columns, n_terms, n_terms**-0.5),
            n_terms * n_actions,
            (np.array([low, gain]), recipe),
            low=low,
            high=high,
            order=np.asarray(order),
            coupling=np.asarray(coupling),
        )

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        weights[:: self.layout.n_active] += amount / self.layout.scale
        return True

    def describe(self) -> str:
        return f"Fourier, order {self.arguments['order']}, {self.n_weights:,} weights"
