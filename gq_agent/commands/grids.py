"""What `compare` and `sweep` share."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from gq_agent.rules.q_learning import QLearning
from gq_agent.runs.jobs import Job
from gq_agent.runs.names import DQN, Algorithm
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


def with_same_aids(jobs: Sequence[Job]) -> list[Job]:
    """Jobs that differ in their rules, without the differences that only the rules' defaults would make.

    `textbook` follows the first guarded rule, or else is off. None replays or is centred unless all can be.
    """
    guarded = [job for job in jobs if getattr(job.algorithm, "guarded", False)]
    textbook = bool(guarded) and guarded[0].description["textbook"]
    for name, common in (("textbook", textbook), ("replay", 0.0), ("centering", False)):
        if len({job.description[name] for job in jobs if job.algorithm != DQN}) > 1:
            jobs = [dataclasses.replace(job, settings=job.settings | {name: common}) for job in jobs]
    return list(jobs)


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
