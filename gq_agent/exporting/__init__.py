"""A greedy policy as a file that runs without this library."""

from pathlib import Path

from gq_agent.exporting.lookup_table import write_csv
from gq_agent.exporting.onnx_policy import write_onnx
from gq_agent.features.functions import FunctionReader
from gq_agent.training.state import AgentState

_WRITERS = {".onnx": write_onnx, ".csv": write_csv}


def export(state: AgentState, path: Path) -> Path:
    if path.suffix.lower() not in _WRITERS:
        raise ValueError(f"A policy is exported to a file that ends in .onnx or .csv, not to {path}")
    if isinstance(state.values.reader, FunctionReader):
        raise ValueError("These features are a Python function, which no exported file can hold")
    if state.normalized:
        raise ValueError("The model reads observations through VecNormalize, whose statistics it does not hold")
    state.require_learning()
    _WRITERS[path.suffix.lower()](state, path)
    return path
