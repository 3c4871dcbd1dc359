"""A network's hidden layers in compiled code: a matrix, layer norm with no gain or shift, and ReLU.

A matrix has a row for each input and a last one of biases. So each row of inputs ends in a constant 1.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.blas import multiply
from gq_agent.compiler.jit import Compiled, inline, once
from gq_agent.compiler.simd import load, plus, store, times, total, where_positive

NORM_FLOOR = 1e-5  # added to the variance, as in PyTorch

type Matrices = tuple[np.ndarray, ...]  # of float32, one for each layer


class Activations(NamedTuple):
    """Room for some rows on their way through the layers. All is float32."""

    values: Matrices  # the network's inputs, then each layer's outputs; with the constant 1
    normed: Matrices  # each layer's sums after layer norm
    gains: np.ndarray  # (layers, rows): what layer norm multiplied by

    @classmethod
    def for_rows(cls, n_rows: int, sizes: tuple[int, ...]) -> Activations:
        """`sizes` counts the inputs, then each layer's units."""
        return cls(
            tuple(np.ones((n_rows, size + 1), np.float32) for size in sizes),
            tuple(np.zeros((n_rows, size), np.float32) for size in sizes[1:]),
            np.zeros((len(sizes) - 1, n_rows), np.float32),
        )


def matrices_in(flat: np.ndarray, sizes: tuple[int, ...]) -> Matrices:
    """Views of one array, as the matrices between layers of these sizes."""
    shapes = [(n_inputs + 1, n_units) for n_inputs, n_units in itertools.pairwise(sizes)]
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
    return tuple(part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))


def count_weights(sizes: tuple[int, ...]) -> int:
    return sum((n_inputs + 1) * n_units for n_inputs, n_units in itertools.pairwise(sizes))


@once
def _plain_product(n_columns: int) -> Compiled:
    """(rows, matrix, out): out = rows · matrix. For one row, a call of the BLAS would cost more than these sums."""

    @inline
    def product(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
        for row in range(len(rows)):
            sums = times(load(matrix, 0, n_columns), rows[row, 0])
            for number in range(1, len(matrix)):
                sums = plus(sums, times(load(matrix, number * n_columns, n_columns), rows[row, number]))
            store(out, row * n_columns, sums)

    return product


@inline
def _blas_product(rows: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    multiply(rows, False, matrix, False, out)


@inline
def _no_layers(*arguments: object) -> None:
    pass


@once
def forward_code(hidden: tuple[int, ...], batched: bool) -> Compiled:
    """(matrices, activations): from the inputs to the last layer. If `batched`, it calls the BLAS."""
    layer, size = len(hidden) - 1, hidden[-1]
    earlier_layers = forward_code(hidden[:-1], batched) if layer else _no_layers
    product = _blas_product if batched else _plain_product(size)

    @inline
    def forward(matrices: Matrices, activations: Activations) -> None:
        earlier_layers(matrices, activations)
        normed, outputs = activations.normed[layer], activations.values[layer + 1]
        product(activations.values[layer], matrices[layer], normed)
        for row in range(len(normed)):
            sums = load(normed, row * size, size)
            centered = plus(sums, total(sums) * np.float32(-1 / size))
            gain = np.float32(1) / np.sqrt(total(times(centered, centered)) / np.float32(size) + np.float32(NORM_FLOOR))
            units = times(centered, gain)
            activations.gains[layer, row] = gain
            store(normed, row * size, units)
            store(outputs, row * (size + 1), where_positive(units, units))

    return forward


@once
def backward_code(hidden: tuple[int, ...]) -> Compiled:
    """(matrices, activations, slopes, gradients), after a forward pass. Writes the gradient of each matrix.

    `slopes` is room like `normed`, whose last layer holds the gradient at that layer's outputs.
    """
    layer, size = len(hidden) - 1, hidden[-1]
    earlier_layers = backward_code(hidden[:-1]) if layer else _no_layers

    @inline
    def backward(matrices: Matrices, activations: Activations, slopes: Matrices, gradients: Matrices) -> None:
        for row in range(len(slopes[layer])):
            units = load(activations.normed[layer], row * size, size)
            slope = where_positive(load(slopes[layer], row * size, size), units)
            # Layer norm undoes any change to the sums' mean or spread.
            along_units = times(units, total(times(slope, units)) * np.float32(-1 / size))
            slope = plus(plus(slope, along_units), total(slope) * np.float32(-1 / size))
            store(slopes[layer], row * size, times(slope, activations.gains[layer, row]))
        multiply(activations.values[layer], True, slopes[layer], False, gradients[layer])
        if layer:
            multiply(slopes[layer], False, matrices[layer], True, slopes[layer - 1])
        earlier_layers(matrices, activations, slopes, gradients)

    return backward
