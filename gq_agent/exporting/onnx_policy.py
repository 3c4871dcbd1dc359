"""`predict` as an ONNX graph: keeping to the allowed actions and to the log, and naming the best."""

import json
from pathlib import Path

import numpy as np

from gq_agent.exporting.onnx_inputs import plain_rows, table_rows
from gq_agent.support.files import replacing
from gq_agent.support.onnx_graph import Graph, Tensor
from gq_agent.training.state import AgentState
from gq_agent.values.caution import HALF_A_ROW, LEAST_EVIDENCE, STRAY, Caution


def _allowed(graph: Graph, rows: Tensor, values: Tensor, state: AgentState) -> Tensor:
    """`AgentState.permitted`, as 1.0 and 0.0."""
    settings, count = state.settings, state.actions.count
    allowed = graph("Add", graph("Mul", values, 0.0), 1.0)
    if settings.action_masks:
        allowed = graph.cast(graph.input("action_masks", bool, (count,)), float)
        if (spreader := state.actions.mask_spreader(count)) is not None:
            forbidden = graph("MatMul", graph("Sub", 1.0, allowed), spreader.astype(float))
            allowed = graph.cast(graph("Equal", forbidden, 0.0), float)
    if settings.allowed is not None:
        states = graph("Squeeze", graph.cast(rows, np.int64), [1])
        allowed = graph("Mul", allowed, graph("Gather", settings.allowed.astype(float), states))
    if state.schema and (gates := state.schema.gates):
        flags = graph("Gather", rows, [gates.get(action, 0) for action in range(count)], axis=1)
        is_open = graph("Or", graph("Equal", flags, 1.0), [action not in gates for action in range(count)])
        allowed = graph("Mul", allowed, graph.cast(is_open, float))
    return graph.checked(
        allowed, graph("Greater", graph("ReduceMax", allowed, axes=[1]), 0.0), "The masks allow no action"
    )


def _doubt(graph: Graph, evidence: Tensor) -> Tensor:
    return graph("Add", graph("Div", 1.0, graph("Sqrt", evidence)), graph("Div", STRAY, evidence))


def _lower_bounds(graph: Graph, rows: Tensor, values: Tensor, allowed: Tensor, caution: Caution) -> Tensor:
    """The values less `Caution.penalties`."""
    total = graph("Sum", *(tally.add_to_graph(graph, rows) for tally in caution.tallies))
    evidence = graph("Mul", graph("Max", graph("Div", total, float(caution.freedom)), LEAST_EVIDENCE), allowed)
    enough = graph("Div", graph.best_by_head(evidence, caution.tallies[0].heads), 2.0)
    excess = graph("Max", graph("Sub", _doubt(graph, evidence), _doubt(graph, enough)), 0.0)
    is_out = graph("Less", evidence, graph("Min", enough, HALF_A_ROW))
    return graph("Where", is_out, -np.inf, graph("Sub", values, graph("Mul", excess, float(caution.margin))))


def write_onnx(state: AgentState, path: Path) -> None:
    graph, schema, actions = Graph(), state.schema, state.actions
    rows = readable = table_rows(graph, schema) if schema else plain_rows(graph, state.values.reader)
    if schema and not state.values.takes_gaps:
        readable = graph("Where", graph("Equal", rows, rows), rows, schema.usual)
    values = state.values.add_to_graph(graph, readable)
    allowed = _allowed(graph, rows, values, state)
    if state.caution:
        scores = _lower_bounds(graph, readable, values, allowed, state.caution)
    else:
        scores = graph("Where", graph("Greater", allowed, 0.0), values, -np.inf)
    best = graph("Concat", *(graph("ArgMax", head, axis=1) for head in graph.heads(scores, actions.heads)), axis=1)
    table = schema.action.decode(actions.table) if schema else actions.table
    shape = actions.space.shape or ()
    chosen = graph("Reshape", graph("Gather", table, graph("Add", best, actions.head_starts)), [-1, *shape])
    graph.output("actions", chosen, table.dtype, shape)
    graph.output("q_values", values, float, (actions.count,))
    metadata = (
        {"columns": list({each.name: 0 for each in schema.columns}), "actions": schema.action.labels} if schema else {}
    )
    with replacing(path) as file:
        file.write(graph.to_bytes({name: json.dumps(value) for name, value in metadata.items()}))
