"""What `compare` and `sweep` share."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gq_agent.rules.q_learning import QLearning
from gq_agent.runs.jobs import Job
from gq_agent.runs.names import Algorithm
from gq_agent.runs.results import Results
from gq_agent.settings import takes
from gq_agent.support.aliases import Options

DEFAULT_STEPS = 100_000
_MOST_PATH_KINDS = 8


def settings_for(algorithm: Algorithm, all_algorithms: Sequence[Algorithm], settings: Options) -> Options:
    """`settings` without those that belong to other algorithms. One that belongs to none stays, to be refused."""
    rule, *others = (QLearning if isinstance(each, str) else each for each in (algorithm, *all_algorithms))
    return {
        name: value
        for name, value in settings.items()
        if takes(rule, name) or not any(takes(other, name) for other in others)
    }


def landscapes(folder: Path, title: str, jobs: Sequence[Job], results: Results, labels: Sequence[str]) -> list[Path]:
    """The picture of J with the runs' paths, if all jobs descend one J of two weights."""
    paths = {
        label: thetas for label, job in zip(labels, results.jobs, strict=True) if (thetas := job.thetas) is not None
    }
    if not paths or not results.share_objective or next(iter(paths.values())).shape[2] != 2:
        return []
    objective = jobs[0].template().objective()
    if not (objective and objective.has_landscape):
        return []
    from gq_agent.reporting.landscape import draw_landscape

    shown = dict(list(paths.items())[:_MOST_PATH_KINDS])
    return [draw_landscape(folder / "landscape.png", f"{title}: J and the paths of θ", objective, shown)]
