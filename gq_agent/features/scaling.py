"""A network's inputs: each value of an observation on one common scale, whatever its unit or skew.

A value's distance z from its column's centre, in units of the usual distance, becomes z / (1 + z² / 4)^⅜.
So near values stay as they are, and far ones count by their fourth root.
A discrete value also gets a flag for each of its levels.
"""

import numpy as np

from gq_agent.compiler.jit import inline
from gq_agent.support.onnx_graph import Graph, Tensor

_FAR = 1e6  # any z beyond this gives the same input
_UNUSUAL = 0.25  # this share of values lie beyond the usual distance, which is then about a standard deviation


def scaling_for(rows: np.ndarray) -> np.ndarray:
    """Each column's centre and gain. Values at the centre do not count, so one that seldom moves keeps its own unit."""
    middle = np.sort(rows, axis=0)[len(rows) // 4 : len(rows) - len(rows) // 4]
    centers = middle[0] + (middle - middle[0]).mean(axis=0)  # a median would jump between two equally common values
    distances = np.sort(np.abs(rows - centers), axis=0)
    n_unusual = (_UNUSUAL * np.count_nonzero(distances, axis=0)).astype(int)
    usual = distances[-1 - n_unusual, np.arange(rows.shape[1])]
    return np.array([centers, 1.0 / np.where(usual > 1e-300, usual, 1.0)])


def flags_for(levels: np.ndarray) -> np.ndarray:
    """The column and the value of each flag. `levels` counts each column's values, and is 0 if it is not discrete."""
    pairs = [(column, value) for column, count in enumerate(levels) if count > 2 for value in range(int(count))]
    return np.array(pairs, np.uint32).reshape(-1, 2)


@inline
def write_inputs(scaling: np.ndarray, flags: np.ndarray, row: np.ndarray, inputs: np.ndarray) -> None:
    width = scaling.shape[1]
    for column in range(width):
        z = np.float32(min(max((row[column] - scaling[0, column]) * scaling[1, column], -_FAR), _FAR))
        fourth_root = np.sqrt(np.sqrt(np.float32(1) + np.float32(0.25) * z * z))  # roots vectorise, and powers do not
        inputs[column] = z / (fourth_root * np.sqrt(fourth_root))
    for number in range(len(flags)):
        inputs[width + number] = row[flags[number, 0]] == flags[number, 1]


def add_inputs(graph: Graph, rows: Tensor, scaling: np.ndarray, flags: np.ndarray) -> Tensor:
    """`write_inputs`, in ONNX."""
    z = graph.clip(graph("Mul", graph("Sub", rows, scaling[0]), scaling[1]), -_FAR, _FAR)
    inputs = graph("Div", z, graph("Pow", graph("Add", graph("Mul", graph("Mul", z, z), 0.25), 1.0), 0.375))
    inputs = graph.cast(inputs, np.float32)
    if not len(flags):
        return inputs
    raised = graph("Equal", graph("Gather", rows, flags[:, 0].astype(np.int64), axis=1), flags[:, 1].astype(float))
    return graph("Concat", inputs, graph.cast(raised, np.float32), axis=1)
