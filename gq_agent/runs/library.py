"""The version of this library's code that a stored run was made by."""

import functools
from pathlib import Path

from gq_agent.support.fingerprint import source_digest

# All that a run's numbers pass through. Pictures, commands, files and logged data are not among them.
_DECIDING = (
    *("compiler", "engine", "environments", "exact", "features", "loops", "policies", "rules", "spaces", "training"),
    *("support", "values", "schedules.py", "settings.py"),
    *(f"runs/{name}.py" for name in ("curves", "dqn", "jobs", "recording", "rollouts", "trials")),
)


@functools.cache
def library_digest() -> str:
    return source_digest(Path(__file__).parents[1] / name for name in _DECIDING)
