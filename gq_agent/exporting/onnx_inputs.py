"""The inputs of an ONNX graph, and how they become rows: as `Schema.encode` and a `Reader` make them."""

import itertools

import numpy as np
from gymnasium import spaces

from gq_agent.features.spaces import OneHotReader
from gq_agent.spaces.observations import Reader, is_text
from gq_agent.spaces.schema import PERIODS, TIMES, Column, Kind, Schema
from gq_agent.spaces.times import DAY
from gq_agent.support.onnx_graph import Graph, Tensor

OWN_NAMES = ("actions", "q_values", "action_masks")
_LARGEST = np.finfo(float).max
_TYPES = {Kind.TEXT: object, Kind.FLAG: bool}  # the others are doubles


def _input(graph: Graph, name: str, kind: object, shape: tuple[int, ...]) -> Tensor:
    """A name that the graph needs itself gets a prefix."""
    return graph.input(f"observations.{name}" if name in OWN_NAMES or not name else name, kind, shape)  # type: ignore[arg-type]


def _codes(graph: Graph, cells: Tensor, column: Column) -> Tensor:
    """`Column.encode`, for cells of shape (n, 1)."""
    if column.kind is Kind.TEXT:
        places = {"keys_strings": column.labels, "values_int64s": list(range(len(column.labels or ())))}
        found = graph("LabelEncoder", cells, domain="ai.onnx.ml", default_int64=-1, **places)
        return graph("Where", graph("Less", found, 0), np.nan, graph.cast(found, float))
    numbers = graph.cast(cells, float)
    if column.kind in TIMES:
        days = graph("Div", numbers, float(DAY))
        if (period := PERIODS.get(column.kind)) is None:
            return days
        rest = graph("Mod", days, period, fmod=1)
        return graph("Where", graph("Less", rest, 0.0), graph("Add", rest, period), rest)
    if column.labels is None:
        return numbers
    nearest = graph.count_below(np.append(column.boundaries, np.inf), numbers)
    known = graph("Gather", np.array(column.labels, float), nearest) if column.kind is Kind.CODE else numbers
    return graph("Where", graph("Equal", known, numbers), graph.cast(nearest, float), np.nan)


def table_rows(graph: Graph, schema: Schema) -> Tensor:
    """An input for each column, with one value a row. With no columns, `rows` only says how many there are."""
    codes = []
    for name, columns in itertools.groupby(schema.columns, lambda column: column.name):
        first, *parts = columns
        cells = graph("Unsqueeze", _input(graph, name, _TYPES.get(first.kind, float), ()), [1])
        if first.kind not in _TYPES:
            is_infinite = graph("Greater", graph("Abs", cells), _LARGEST)
            cells = graph.checked(cells, graph("Not", is_infinite), f"Column {name!r} holds an infinite number")
        codes += [_codes(graph, cells, column) for column in (first, *parts)]
    if not codes:
        codes = [graph("Unsqueeze", graph.cast(graph("Mul", graph.input("rows", np.int64, ()), 0), float), [1])]
    return graph("Concat", *codes, axis=1)


def _parts(graph: Graph, name: str, space: spaces.Space) -> list[Tensor]:
    """An input for each part of a Dict, named by its keys."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [each for key, part in parts for each in _parts(graph, f"{name}.{key}" if name else str(key), part)]
    if is_text(space):
        return []
    shape = space.shape or ()
    return [graph("Reshape", graph.cast(_input(graph, name, space.dtype, shape), float), [-1, int(np.prod(shape))])]


def plain_rows(graph: Graph, reader: Reader) -> Tensor:
    """The parts of a Tuple come flattened, side by side."""
    space, (low, high, discrete, *_) = reader.space, reader.columns
    if isinstance(space, spaces.Dict):
        given = graph("Concat", *_parts(graph, "", space), axis=1)
    else:
        kind = space.dtype or (np.int64 if discrete.all() else float)
        given = graph.cast(
            graph.input("observations", kind, (reader.width,) if space.shape is None else space.shape), float
        )
    if isinstance(reader, OneHotReader):
        return graph.cast(graph("ArgMax", given, axis=1), float)
    rows = graph("Sub", graph("Reshape", given, [-1, reader.width]), reader.origin)
    inside = graph.clip(rows, np.where(discrete, low, -_LARGEST), np.where(discrete, high, _LARGEST))
    return graph.checked(rows, graph("Equal", inside, rows), "An observation is not finite, or is outside its space")
