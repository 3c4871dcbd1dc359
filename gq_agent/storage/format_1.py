"""Reading a model of format version 1, as the entries of version 2."""

import numpy as np

from gq_agent.features.packing import Arrays
from gq_agent.schedules import NEVER
from gq_agent.support.aliases import Json


def upgrade(document: Json, arrays: Arrays) -> None:
    """Its step sizes are all taken as given, so the model goes on with its own settings, and no guard."""
    counters, theta = document.pop("counters"), arrays.pop("theta")
    corrected = {"greedy-gq": True, "q-learning": False}[document["algorithm"]]
    largest = float(counters["largest_reward"])
    runaway = np.linalg.norm(theta) > max(1e6 * max(largest, 1.0), 100 * counters["first_norm"])
    arrays["vectors.theta"] = theta
    if corrected:
        arrays["vectors.omega"] = arrays.pop("omega")
    status = {
        "clock.steps": counters["steps"],
        "clock.updates": counters["steps"],
        "clock.draws": counters["draws"],
        "episodes.count": counters["episodes"],
        "episodes.return_sum": counters["return_sum"],
        "episodes.returns": arrays.pop("returns"),
        "episodes.lengths": arrays.pop("lengths"),
        "guard.rewards": [[-largest, largest], [-largest, largest]],
        "guard.first_values": 3 * counters["first_norm"],  # version 1 kept ‖θ₀‖, but not ‖φ‖
        "guard.unanswered_at": counters["steps"] if runaway else -NEVER,
        "scales": [1.0, counters["omega_scale"], *[1.0] * 6],
    }
    arrays |= {f"status.{name}": np.asarray(value) for name, value in status.items()}
    for prefix in ("unfinished.", "unfinished.own_"):
        if f"{prefix}totals" in arrays:
            arrays[f"{prefix}totals"] = np.append(arrays[f"{prefix}totals"], 0.0)
            arrays[f"{prefix}committed"] = np.zeros(0)
    document["defaulted"] = [name for name in document["defaulted"] if name in ("trace_decay", "theta0")]
    document |= {
        "plan": [0, counters["horizon"], 1.0],
        "predict_draws": counters["predict_draws"],
        "action_levels": None,
        "review_due": None,
        "fit": None,
    }
