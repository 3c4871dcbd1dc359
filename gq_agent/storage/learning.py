"""A `LearningState` in a model's archive. θ itself is the value function's."""

from collections.abc import Iterator

import numpy as np

from gq_agent.engine.step_sizes import USAGE
from gq_agent.features.bounds import Reach
from gq_agent.features.packing import Arrays, prefixed, section
from gq_agent.loops.workspace import kept_transition_type
from gq_agent.schedules import NEVER, Plan
from gq_agent.support import checks
from gq_agent.support.aliases import Json
from gq_agent.support.limits import STORED_COUNT, STORED_NUMBER
from gq_agent.training.bounds_tracker import ROWS, BoundsTracker
from gq_agent.training.learning_state import LearningState

# These parts of the status are worked out again.
_NOT_KEPT = {
    *("settings", "exploration", "per_norm", "fault", "skips_rare_paths", "met_rare_path"),
    *("sample_from", "sampled", "record_stride", "replay_owed"),
}


def _status_entries(status: np.ndarray, path: str = "status") -> Iterator[tuple[str, np.ndarray]]:
    """A view of each number or array, with a first axis of length 1."""
    if not status.dtype.names:
        yield path, status
    for name in status.dtype.names or ():
        if name not in _NOT_KEPT:
            yield from _status_entries(status[name], f"{path}.{name}")


def _explored(learning: LearningState) -> np.ndarray:
    """The places of the explorer's weights that may have moved. A network keeps no count of their use."""
    if learning.settings.tracks_usage:
        return np.flatnonzero(learning.task.usage["uses"])
    return np.arange(len(learning.explorer.theta))


def pack_learning(learning: LearningState) -> tuple[Json, Arrays]:
    task, tracker, buffer = learning.task, learning.tracker, learning.buffer
    arrays = {name: view[0] for name, view in _status_entries(learning.status_array)}
    arrays |= prefixed(dict(zip(task.names[1:], task.stored[1:], strict=True)), "vectors.")
    arrays |= prefixed(learning.unfinished, "unfinished.")
    if len(used := np.flatnonzero(task.usage["uses"])):  # in a large table, few weights have been
        arrays |= {f"usage.{name}": task.usage[name][used] for name in USAGE.names or ()}
        arrays["usage.index"] = used.astype(np.uint32)
    if learning.settings.explores:
        arrays["novelty"] = learning.explorer.theta[_explored(learning)]
    if tracker:
        arrays |= prefixed(tracker.reach._asdict() | {"rows": tracker.rows[: learning.rings["recorded"]]}, "tracker.")
    if learning.settings.rule.revisit and buffer is not None:  # a batch that is under way; replay's is not kept
        arrays |= {f"batch.{name}": buffer[name] for name in buffer.dtype.names or ()}
    return {"plan": learning.plan, "review_due": tracker and tracker.due}, arrays


def _restore_status(learning: LearningState, arrays: Arrays, complete: bool) -> None:
    for name, view in _status_entries(learning.status_array):
        if complete or name in arrays:
            counted = view.dtype.kind == "i"
            checks.finite_array(name, arrays[name], view.shape[1:], STORED_COUNT if counted else STORED_NUMBER)
            if counted and not name.endswith("diverged_at") and arrays[name] < 0:
                raise ValueError(f"{name} is negative")
            view[0] = arrays[name]
    scales = np.maximum(np.abs(learning.task.status["scales"]), 1e-200)
    checks.finite_array("1 / a vector's scale", 1 / scales, largest=1e150)


def _restore_usage(learning: LearningState, arrays: Arrays) -> None:
    used = arrays["usage.index"]
    for name in USAGE.names or ():
        learning.task.usage[name][used] = checks.finite_array(name, arrays[f"usage.{name}"], used.shape, STORED_NUMBER)


def _tracker(arrays: Arrays, width: int, due: object) -> BoundsTracker:
    seen = checks.finite_array("tracker.seen", arrays["seen"], (2, width), STORED_NUMBER)
    tracker = BoundsTracker(Reach(seen, arrays["movable"].reshape(2, width) != 0))
    rows = checks.finite_array("tracker.rows", arrays["rows"], largest=STORED_NUMBER).reshape(-1, width)
    tracker.rows[: len(rows)] = rows[:ROWS]
    tracker.due = checks.count("review_due", due, high=NEVER)
    return tracker


def restore_learning(learning: LearningState, document: Json, arrays: Arrays, complete: bool) -> None:
    """Into a new state. A file of an earlier version is not `complete`, and what it lacks starts afresh."""
    task, basis = learning.task, learning.basis
    for name in task.names[1:]:
        if (vector := checks.finite_array(name, arrays[f"vectors.{name}"], task.theta.shape, STORED_NUMBER)).any():
            task.assign(name, vector)
    _restore_status(learning, arrays, complete)
    learning.configure(learning.settings)
    if "usage.index" in arrays and learning.settings.tracks_usage:
        _restore_usage(learning, arrays)
    if "novelty" in arrays and learning.settings.explores:
        places = _explored(learning)
        learning.explorer.theta[places] = checks.finite_array("novelty", arrays["novelty"], places.shape, STORED_NUMBER)
    if document["review_due"]:
        learning.tracker = _tracker(section(arrays, "tracker."), basis.reader.width, document["review_due"])
    if learning.settings.rule.revisit and (batch := section(arrays, "batch.")):
        kind = kept_transition_type(batch["row"].dtype.str[1:], batch["row"].shape[1], len(basis.heads))
        learning.buffer = np.zeros(len(batch["reward"]), kind)
        for name, values in batch.items():
            learning.buffer[name] = values
    start, end, patience = document["plan"]
    end = checks.count("plan", end, 0, NEVER)
    learning.plan = Plan(checks.count("plan", start, 0, end), end, checks.number("patience", patience, 1))
    learning.unfinished = section(arrays, "unfinished.")
