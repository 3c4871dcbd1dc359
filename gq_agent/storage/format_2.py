"""Reading a model of format version 2, as the entries of version 3."""

import numpy as np

from gq_agent.features.packing import Arrays
from gq_agent.rules import Rule
from gq_agent.support import limits
from gq_agent.support.aliases import Json

# What the arrays' names start with, then and now. The first that fits counts.
_RENAMED = {
    "status.guard.unanswered_at": "status.task.guard.diverged_at",
    "status.guard.unanswered_value": "status.task.guard.diverged_value",
    "status.guard.norm_squared": "status.clock.norm_squared",
    "status.centering.subtracted": "status.task.centering.average_reward",
    "status.guard.": "status.task.guard.",
    "status.clock.updates": "status.task.updates",
    "status.scales": "status.task.scales",
    "status.rings.survey_at": "status.rings.record_at",
    "status.rings.surveyed": "status.rings.recorded",
    "vectors.theta": "values.theta",
    "features.": "values.encoder.",
    "survey.": "tracker.",
    "habits.": "behavior.",
    "batch.lane": "batch.actor",
}
_FOLLOW_ALPHA = {"alpha", "beta", "regularization", "behavior_policy", "centering", "trace_decay"}
_FULL_CORRECTION = 3  # the stage at which its guard ran Algorithm 1


def upgrade(document: Json, arrays: Arrays) -> None:
    """It predicts as it did. If its α was the default, it goes on with today's defaults."""
    _upgrade_settings(document["settings"], document["defaulted"])
    for name in list(arrays):
        if old := next((old for old in _RENAMED if f"{name}.".startswith(f"{old.rstrip('.')}.")), None):
            arrays[name.replace(old, _RENAMED[old], 1)] = arrays.pop(name)
        if name.endswith("trace_value"):
            arrays[name.replace("trace_value", "trace_share")] = np.ones_like(arrays[name])
    _upgrade_guard(arrays)
    arrays["status.task.centering.levelled"] = np.asarray(1)

    if document["review_due"]:  # its bounds stand for what it has seen
        arrays["tracker.seen"] = np.array([arrays["values.encoder.low"], arrays["values.encoder.high"]])
        arrays["tracker.movable"] = arrays.pop("tracker.sources") != 0
    if document["features"] == "objects":
        arrays["values.encoder.graded"] = np.asarray(False)
    if "batch.reward" in arrays:
        arrays["batch.on_policy"] = arrays["batch.newness"] = np.ones_like(arrays["batch.reward"])
    if np.dtype(document.get("action_type", float)).kind != "f":  # every whole number was a level
        document["action_levels"] = limits.ACTIONS
    document["joint_actions"] = None


def linear_description(document: Json, rule: type[Rule]) -> Json:
    """Only the rule says whether these are state values."""
    return {"encoder": document["features"], "shared": bool(document.get("shared")), "of_state": rule.state_values}


def _upgrade_settings(settings: Json, defaulted: list[str]) -> None:
    if "alpha" in defaulted:
        for name in _FOLLOW_ALPHA.intersection(defaulted):
            settings.pop(name, None)
    settings["choose_features"] = "features" in defaulted
    if "trace_decay" in defaulted:
        settings["offline_trace_decay"] = 0.0


def _upgrade_guard(arrays: Arrays) -> None:
    prefix = "status.task.guard."
    for name, (least, largest) in zip(("reward", "last_reward"), arrays.pop(f"{prefix}rewards"), strict=True):
        arrays[f"{prefix}least_{name}"], arrays[f"{prefix}largest_{name}"] = least, largest
    arrays[f"{prefix}stage"] = np.asarray(arrays.get(f"{prefix}stage", 0) >= _FULL_CORRECTION, np.int64)
    arrays[f"{prefix}low"] = arrays[f"{prefix}high"] = np.asarray(0.0)  # to be worked out again
