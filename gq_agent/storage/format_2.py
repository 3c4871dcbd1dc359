"""Reading a model of format version 2, as the entries of version 3."""

from __future__ import annotations

import numpy as np

from gq_agent.features.packing import Arrays
from gq_agent.support import limits
from gq_agent.support.aliases import Json

_RENAMED = {
    "guard.unanswered_at": "guard.diverged_at",
    "guard.unanswered_value": "guard.diverged_value",
    "guard.norm_squared": "knobs.norm_squared",
    "centering.subtracted": "centering.average_reward",
}
_FOLLOW_ALPHA = {"alpha", "beta", "regularization", "behavior_policy", "centering"}
_FULL_CORRECTION = 3  # the stage at which its guard ran Algorithm 1


def upgrade(document: Json, arrays: Arrays) -> None:
    """It predicts as it did. If its α was the default, it goes on with today's defaults."""
    if "alpha" in document["defaulted"]:
        for name in _FOLLOW_ALPHA.intersection(document["defaulted"]):
            document["settings"].pop(name, None)
    document["defaulted"].append("textbook")
    _upgrade_status(arrays)

    if document["review_due"]:  # its bounds stand for what it has seen
        arrays["survey.seen"] = np.array([arrays["features.low"], arrays["features.high"]])
        arrays["survey.movable"] = arrays.pop("survey.sources") != 0
    if document["features"] == "objects":
        arrays["features.graded"] = np.asarray(False)
    for name in [name for name in arrays if name.endswith("trace_value")]:
        arrays[name.replace("trace_value", "trace_share")] = np.ones_like(arrays[name])
    if "batch.reward" in arrays:
        arrays["batch.on_policy"] = arrays["batch.newness"] = np.ones_like(arrays["batch.reward"])
    if np.dtype(document.get("action_type", float)).kind != "f":  # every whole number was a level
        document["action_levels"] = limits.ACTIONS
    document["joint_actions"] = None


def _upgrade_status(arrays: Arrays) -> None:
    for old, new in _RENAMED.items():
        if f"status.{old}" in arrays:
            arrays[f"status.{new}"] = arrays.pop(f"status.{old}")
    for name, (least, largest) in zip(("reward", "last_reward"), arrays.pop("status.guard.rewards"), strict=True):
        arrays[f"status.guard.least_{name}"], arrays[f"status.guard.largest_{name}"] = least, largest
    arrays["status.guard.stage"] = np.asarray(arrays.get("status.guard.stage", 0) >= _FULL_CORRECTION, np.int64)
    arrays["status.centering.levelled"] = np.asarray(1)
    arrays["status.guard.low"] = arrays["status.guard.high"] = np.asarray(0.0)  # to be worked out again
