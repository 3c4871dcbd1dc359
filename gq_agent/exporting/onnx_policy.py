"""`predict` as an ONNX graph: reading observations, keeping to the allowed actions, and naming the best."""

import itertools
import json
from pathlib import Path

import numpy as np

from gq_agent.data.coverage import RAREST, Coverage
from gq_agent.features.spaces import OneHotReader
from gq_agent.spaces.observations import Reader
from gq_agent.spaces.schema import Column, Schema
from gq_agent.support.files import replacing
from gq_agent.support.onnx_graph import Graph, Tensor
from gq_agent.training.state import AgentState
from gq_agent.values.linear_onnx import action_values, tile_sums

_LARGEST = 1e300


def _codes(graph: Graph, cells: Tensor, column: Column) -> Tensor:
    """One column of a table, of shape (n, 1)."""
    if column.is_text:
        places = list(range(len(column.labels or ())))
        found = graph(
            "LabelEncoder",
            cells,
            domain="ai.onnx.ml",
            keys_strings=column.labels,
            values_int64s=places,
            default_int64=-1,
        )
        problem = f"Column {column.name!r} holds a category that the model has never seen"
        return graph.checked(graph.cast(found, float), graph("Greater", found, -1), problem)
    numbers = graph.cast(cells, float)
    numbers = graph.checked(
        numbers, graph("Less", graph("Abs", numbers), _LARGEST), f"Column {column.name!r} needs finite numbers"
    )
    if column.labels is None:
        return numbers
    return graph("ReduceSum", graph.cast(graph("Greater", numbers, np.append(column.boundaries, np.inf)), float), [1])


def _table_rows(graph: Graph, schema: Schema) -> Tensor:
    kind = object if any(column.is_text for column in schema.columns) else float
    table = graph.input("observations", kind, (len(schema.columns),))
    codes = [_codes(graph, graph("Gather", table, [at], axis=1), column) for at, column in enumerate(schema.columns)]
    return graph("Concat", *codes, axis=1)


def _plain_rows(graph: Graph, reader: Reader) -> Tensor:
    """The parts of a Tuple or a Dict come flattened, side by side."""
    space, (low, high, discrete, *_) = reader.space, reader.columns
    kind = space.dtype or (np.int64 if discrete.all() else float)
    given = graph.cast(
        graph.input("observations", kind, (reader.width,) if space.shape is None else space.shape), float
    )
    if isinstance(reader, OneHotReader):
        return graph.cast(graph("ArgMax", given, axis=1), float)
    rows = graph("Sub", graph("Reshape", given, [-1, reader.width]), reader.origin)
    inside = graph.clip(rows, np.where(discrete, low, -_LARGEST), np.where(discrete, high, _LARGEST))
    return graph.checked(rows, graph("Equal", inside, rows), "An observation is not finite, or is outside its space")


def _best_by_head(graph: Graph, scores: Tensor, heads: tuple[int, ...], operator: str) -> list[Tensor]:
    ends = np.cumsum((0, *heads)).tolist()
    parts = [graph("Slice", scores, [start], [end], [1]) for start, end in itertools.pairwise(ends)]
    return [graph(operator, part, **({"axis": 1} if operator == "ArgMax" else {"axes": [1]})) for part in parts]


def _covered(graph: Graph, rows: Tensor, allowed: Tensor, coverage: Coverage, heads: tuple[int, ...]) -> Tensor:
    """`Coverage.masks`. Masks are 1.0 and 0.0."""
    both = graph("Mul", allowed, coverage.taken.astype(float))
    masks = graph("Where", graph("Greater", graph("ReduceMax", both, axes=[1]), 0.0), both, allowed)
    if coverage.grid is None:
        return masks
    counts = tile_sums(graph, rows, coverage.grid.encoder, coverage.seen.astype(np.float32))  # type: ignore[arg-type]
    scores = graph("Mul", graph("Add", graph.cast(counts, float), 1.0), masks)
    best = graph("Concat", *_best_by_head(graph, scores, heads, "ReduceMax"), axis=1)
    return graph.cast(graph("Equal", scores, graph("Gather", best, np.repeat(range(len(heads)), heads), axis=1)), float)


def _scores(graph: Graph, rows: Tensor, values: Tensor, state: AgentState) -> Tensor:
    """What `AgentState.decide` takes the largest of."""
    settings, coverage, count = state.settings, state.coverage, state.actions.count
    allowed = graph("Add", graph("Mul", values, 0.0), 1.0)
    if settings.action_masks:
        allowed = graph.cast(graph.input("action_masks", bool, (count,)), float)
        if (spreader := state.actions.mask_spreader(count)) is not None:
            forbidden = graph("MatMul", graph("Sub", 1.0, allowed), spreader.astype(float))
            allowed = graph.cast(graph("Equal", forbidden, 0.0), float)
    if settings.allowed is not None:
        states = graph("Squeeze", graph.cast(rows, np.int64), [1])
        allowed = graph("Mul", allowed, graph("Gather", settings.allowed.astype(float), states))
    allowed = graph.checked(
        allowed, graph("Greater", graph("ReduceMax", allowed, axes=[1]), 0.0), "The masks allow no action"
    )
    if coverage:
        allowed = _covered(graph, rows, allowed, coverage, state.actions.heads)
    if coverage and (behavior := coverage.behavior_model):
        chances = graph.clip(action_values(graph, rows, behavior.basis, behavior.weights), RAREST, 1.0)
        levels = graph.cast(graph("Mul", graph("Sqrt", chances), len(behavior.rarities) - 1.0), np.int64)
        values = graph("Sub", values, graph("Gather", behavior.caution * behavior.rarities, levels))
    return graph("Where", graph("Greater", allowed, 0.0), values, -np.inf)


def write_onnx(state: AgentState, path: Path) -> None:
    graph, schema, actions = Graph(), state.schema, state.actions
    rows = _table_rows(graph, schema) if schema else _plain_rows(graph, state.values.reader)
    values = state.values.add_to_graph(graph, rows)
    best = graph("Concat", *_best_by_head(graph, _scores(graph, rows, values, state), actions.heads, "ArgMax"), axis=1)
    table = schema.action.decode(actions.table) if schema else actions.table
    shape = actions.space.shape or ()
    chosen = graph("Reshape", graph("Gather", table, graph("Add", best, actions.head_starts)), [-1, *shape])
    graph.output("actions", chosen, table.dtype, shape)
    graph.output("q_values", values, float, (actions.count,))
    metadata = (
        {"columns": [column.name for column in schema.columns], "actions": schema.action.labels} if schema else {}
    )
    with replacing(path) as file:
        file.write(graph.to_bytes({name: json.dumps(value) for name, value in metadata.items()}))
