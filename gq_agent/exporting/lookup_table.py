"""A policy over finitely many states, as a CSV file with a row for each."""

import csv
import math
from pathlib import Path

import numpy as np

from gq_agent.spaces.schema import Column
from gq_agent.support import checks, limits
from gq_agent.support.files import replacing
from gq_agent.support.text import inert
from gq_agent.training.state import AgentState


def _names(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]


def write_csv(state: AgentState, path: Path) -> None:
    reader, schema = state.values.reader, state.schema
    if not reader.columns.discrete.all():
        raise ValueError("A lookup table needs finitely many states, and these are continuous. Export to .onnx.")
    if state.settings.action_masks:
        raise ValueError("This agent learnt with action masks, which a lookup table cannot take. Export to .onnx.")
    sizes = [int(high) + 1 for high in reader.columns.high]
    checks.within_limit("rows in a lookup table", math.prod(sizes), limits.LOOKUP_ROWS, "Export to .onnx.")
    codes = np.indices(sizes).reshape(len(sizes), -1)
    rows = np.ascontiguousarray(codes.T, float)
    choices = state.decide(None, rows)
    values = np.take_along_axis(state.values.action_values(rows), choices, axis=1).mean(axis=1)
    actions = state.actions.to_env(choices).reshape(len(rows), -1).T
    columns = (
        [*schema.columns, schema.action]
        if schema
        else list(map(Column, _names("state", len(codes)) + _names("action", len(actions))))
    )
    states = (codes + reader.origin[:, None].astype(np.int64))[: len(columns) - len(actions)]  # a table may have none
    numbers = [*states, *actions]
    cells = [map(inert, column.decode(each).tolist()) for column, each in zip(columns, numbers, strict=True)]
    with replacing(path, text=True) as file:
        writer = csv.writer(file)
        writer.writerow([*(inert(column.name) for column in columns), "q_value"])
        writer.writerows(zip(*cells, values.tolist(), strict=True))
