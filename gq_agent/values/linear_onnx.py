"""Q(s, ·) in an ONNX graph, for each kind of features that one can hold."""

import math
from collections.abc import Callable

import numpy as np

from gq_agent.features.arrays import TableEncoder, VectorEncoder
from gq_agent.features.basis import Basis
from gq_agent.features.bins import Bins
from gq_agent.features.encoder import Encoder
from gq_agent.features.forest import ForestEncoder
from gq_agent.features.fourier import FourierEncoder
from gq_agent.features.grid import GridEncoder
from gq_agent.features.layers import NORM_FLOOR
from gq_agent.features.network import NetworkEncoder
from gq_agent.features.scaling import add_inputs
from gq_agent.features.sharing import SharingEncoder
from gq_agent.features.subsets import SHIFTS, SubsetEncoder
from gq_agent.support.onnx_graph import Graph, Tensor


def _positions(graph: Graph, rows: Tensor, low: np.ndarray, gain: np.ndarray, top: np.ndarray) -> Tensor:
    return graph.cast(graph.clip(graph("Mul", graph("Sub", rows, low), gain), 0.0, top), np.int64)


def _grid_tiles(graph: Graph, rows: Tensor, encoder: GridEncoder) -> Tensor:
    table = encoder.tables[0][0]
    n_tilings = encoder.layout.n_active
    n_actions = encoder.layout.n_actions
    firsts, strides, edges = (table[name].astype(np.int64) for name in ("first", "stride", "edge"))
    if encoder.arguments["given"]:
        return graph("Add", graph.cast(rows, np.int64), firsts // n_actions)
    discrete = table["discrete"] != 0
    low, gain = np.where(discrete, 0.0, table["low"]), np.where(discrete, n_tilings, table["gain"])
    positions = _positions(graph, rows, low, gain, table["top"] * np.where(discrete, n_tilings, 1))
    cells = graph("Div", graph("Add", graph("Unsqueeze", positions, [2]), n_tilings - edges), n_tilings)
    return graph(
        "Add", graph("ReduceSum", graph("Mul", cells, strides // n_actions), [1], keepdims=0), firsts // n_actions
    )


def _subset_tiles(graph: Graph, rows: Tensor, encoder: SubsetEncoder) -> Tensor:
    (columns, tilings), n_actions = encoder.tables, encoder.layout.n_actions
    firsts, strides, used, shifts = (tilings[name].astype(np.int64) for name in ("first", "stride", "column", "shift"))
    positions = graph("Gather", _positions(graph, rows, columns["low"], columns["gain"], columns["top"]), used, axis=1)
    cells = graph("Div", graph("Add", positions, shifts), SHIFTS)
    return graph(
        "Add", graph("ReduceSum", graph("Mul", cells, strides // n_actions), [2], keepdims=0), firsts // n_actions
    )


def _bins(graph: Graph, rows: Tensor, bins: Bins) -> Tensor:
    edges = np.full((len(bins.levels), np.diff(bins.starts).max() + 1), np.inf)
    edges[np.arange(edges.shape[1]) < np.diff(bins.starts)[:, None]] = bins.edges
    found = graph("Where", bins.levels > 0, rows, graph.cast(graph.count_below(edges, rows), float))
    return graph.cast(graph("Where", graph("Equal", rows, rows), found, bins.sizes - 1.0), np.int64)


def _leaves(graph: Graph, rows: Tensor, encoder: ForestEncoder) -> Tensor:
    """All trees are walked at once, and one that has reached a leaf stays there."""
    roots, columns, offsets, children = map(graph.constant, encoder.tables[4:])
    binned = _bins(graph, rows, encoder.bins)
    nodes = graph("Add", graph("Mul", graph("Gather", binned, [0], axis=1), 0), roots)
    for _ in range(max(tree.depth(encoder.bins) for tree in encoder.trees)):
        inner = graph("Max", nodes, 0)
        found = graph("GatherElements", binned, graph("Gather", columns, inner), axis=1)
        place = graph("Where", graph("Less", nodes, 0), 0, graph("Add", graph("Gather", offsets, inner), found))
        nodes = graph("Where", graph("Less", nodes, 0), nodes, graph.cast(graph("Gather", children, place), np.int64))
    return graph("Sub", -1, nodes)


def _cosines(graph: Graph, rows: Tensor, encoder: FourierEncoder) -> Tensor:
    low, gain = encoder.tables[0]
    scaled = graph.clip(graph("Mul", graph("Sub", rows, low), gain), 0.0, 1.0)
    angles = graph("MatMul", scaled, math.pi * np.array(encoder.coefficients, float).T)
    return graph("Sin", graph("Add", angles, math.pi / 2))  # onnxruntime long had no Cos of doubles


def _hidden_units(graph: Graph, rows: Tensor, encoder: NetworkEncoder) -> Tensor:
    units = add_inputs(graph, rows, encoder.scaling, encoder.flags)
    for matrix in encoder.matrices:
        sums = graph("Gemm", units, matrix[:-1], matrix[-1])
        units = graph("Relu", graph("LayerNormalization", sums, np.ones_like(matrix[-1]), epsilon=NORM_FLOOR))
    return graph.cast(units, float)


_PARTITIONS: dict[type, Callable[..., Tensor]] = {
    GridEncoder: _grid_tiles,
    SubsetEncoder: _subset_tiles,
    ForestEncoder: _leaves,
}


def action_values(graph: Graph, rows: Tensor, basis: Basis, weights: np.ndarray) -> Tensor:
    encoder: Encoder = basis.encoder
    if isinstance(encoder, SharingEncoder):
        encoder, weights = encoder.folded(weights)
    if isinstance(encoder, TableEncoder):
        table = basis.values(basis.reader.state_rows(len(encoder.arguments["values"])), weights)
        return graph("Gather", table, graph("Squeeze", graph.cast(rows, np.int64), [1]))
    if find_active := _PARTITIONS.get(type(encoder)):
        active = graph("Gather", weights.reshape(-1, encoder.layout.n_actions), find_active(graph, rows, encoder))
        return graph("Mul", graph("ReduceSum", active, [1], keepdims=0), encoder.layout.scale)
    if isinstance(encoder, NetworkEncoder):
        last_layer = encoder.by_feature(weights) * encoder.layout.scale
        return graph("Add", graph("MatMul", _hidden_units(graph, rows, encoder), last_layer[:-1]), last_layer[-1])
    if isinstance(encoder, FourierEncoder | VectorEncoder):
        features = _cosines(graph, rows, encoder) if isinstance(encoder, FourierEncoder) else rows
        return graph("MatMul", features, weights.reshape(encoder.layout.n_actions, -1).T * encoder.layout.scale)
    raise ValueError(
        f"ONNX can hold one-hot, array, tile, tree, Fourier and network features, but not {encoder.describe()}"
    )
