"""What each reproduced result is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.runs.jobs import Job, portable_env
from gq_agent.runs.results import Results
from gq_agent.runs.runner import run_jobs
from gq_agent.support.aliases import Options


class Study(NamedTuple):
    folder: Path
    draws: int  # of random features
    seeds: Sequence[int]
    workers: int | None
    progress: bool

    def run(self, jobs: list[Job], seeds: Sequence[int] | None = None) -> Results:
        return run_jobs(jobs, seeds or self.seeds, self.folder / "results.sqlite", self.workers, progress=self.progress)


def paper_job(env: str, settings: Options, steps: int, points: int, draw: int) -> Job:
    """Greedy-GQ with one draw of the features, on Wang and Zou's single unbroken trajectory."""
    options = {"feature_seed": draw, "max_episode_steps": -1}
    return Job(portable_env(env), GreedyGQ, settings, steps, points, options, snapshots=False)
