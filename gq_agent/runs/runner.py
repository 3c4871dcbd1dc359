"""Running the missing trials of some jobs, here or on a Dask cluster."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gq_agent.runs.cluster import Batch, on_cluster, packed
from gq_agent.runs.jobs import Job, Trial, failure
from gq_agent.runs.results import Results
from gq_agent.runs.store import open_store
from gq_agent.runs.trials import run_trials
from gq_agent.support import checks, limits
from gq_agent.support.progress import progress_bar

_BATCH_SECONDS = 0.25
_WORTH_WORKERS = 1.0  # seconds of work; starting them takes about that long

Finished = Iterator[tuple[str, list[Trial]]]


def seed_list(seeds: int | Sequence[int], first: int = 0) -> Sequence[int]:
    """A count of seeds, from `first` up; or the seeds themselves."""
    if not isinstance(seeds, Sequence) or isinstance(seeds, str):
        n_seeds = checks.count("seeds", seeds, high=limits.SWEEP_RUNS)
        first = checks.count("seed", first, 0, 2**31)
        return range(first, first + n_seeds)
    checks.count("The number of seeds", len(seeds), high=limits.SWEEP_RUNS)
    return list(dict.fromkeys(checks.count("seed", seed, 0, 2**31) for seed in seeds))


def run_jobs(
    jobs: list[Job],
    seeds: Sequence[int],
    path: Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Results:
    """Run what the store at `path` lacks, keeping each batch as it ends. Returns these jobs' results."""
    import joblib

    n_workers = joblib.cpu_count() if workers is None else checks.count("workers", workers, high=4096)
    distinct = {job.key: job for job in jobs}
    with open_store(path) as store:
        store.add_jobs({key: job.description for key, job in distinct.items()})
        missing = [(job, sorted(set(seeds) - store.done(key))) for key, job in distinct.items()]
        n_missing = sum(len(todo) for _, todo in missing)
        if workers is None and sum(job.rough_seconds * len(todo) for job, todo in missing) < _WORTH_WORKERS:
            n_workers = 1
        batches = []
        for job, todo in missing:
            size = max(min(int(_BATCH_SECONDS / job.rough_seconds), math.ceil(n_missing / (4 * n_workers))), 1)
            batches += [Batch(job, todo[start : start + size]) for start in range(0, len(todo), size)]
        with progress_bar("Runs", n_missing, progress, delay=2.0) as show:
            n_done = 0
            for key, trials in on_cluster(batches, scheduler) if scheduler else _on_cores(batches, n_workers):
                store.add_trials(key, trials)
                show(n_done := n_done + len(trials))
        return Results.read(store, path, [job.key for job in jobs], seeds, n_missing)


def _leave_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise compute on, for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _numbered(number: int, run: Callable[[], list[Trial]]) -> tuple[int, list[Trial]]:
    return number, run()


def _on_cores(batches: list[Batch], n_workers: int) -> Finished:
    import joblib
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    def run(chosen: dict[int, Batch]) -> Iterator[tuple[int, list[Trial]]]:
        pool = joblib.Parallel(
            n_workers,
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
            initializer=_leave_with,
            initargs=(os.getpid(),),
        )
        return pool(joblib.delayed(_numbered)(number, packed(batch)) for number, batch in list(chosen.items()))

    if n_workers == 1:
        yield from ((job.key, run_trials(job, seeds)) for job, seeds in batches)
        return
    left = dict(enumerate(batches))
    while left:
        try:
            for number, trials in run(left):
                yield left.pop(number)[0].key, trials
        except TerminatedWorkerError:
            # Some trial killed its process. Run those that were under way one by one, to blame only it.
            for job, seeds in [left.pop(number) for number in list(left)[:n_workers]]:
                for seed in seeds:
                    try:
                        yield job.key, dict(run({0: Batch(job, [seed])}))[0]
                    except TerminatedWorkerError:
                        yield job.key, [failure(seed, RuntimeError("its process died"))]
