"""Running the missing trials of some jobs, here or on a Dask cluster."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gq_agent.compiler.abreast import ABREAST
from gq_agent.runs.cluster import on_cluster, packed
from gq_agent.runs.jobs import Job
from gq_agent.runs.results import Results
from gq_agent.runs.store import open_store
from gq_agent.runs.trials import Batch, Order, Outcome, all_failed, run_batch
from gq_agent.support import checks, limits
from gq_agent.support.progress import progress_bar

_BATCH_SECONDS = 0.25  # what an interruption may cost
_COHORT_SECONDS = 30.0  # or this, where only that fills a cohort's vector lanes
_WORTH_WORKERS = 1.0  # seconds of work; starting them takes about that long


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
        missing = [Order(job, sorted(set(seeds) - store.done(key))) for key, job in distinct.items()]
        n_missing = sum(len(todo) for _, todo in missing)
        if workers is None and sum(job.rough_seconds * len(todo) for job, todo in missing) < _WORTH_WORKERS:
            n_workers = 1
        batches = _batches(missing, n_workers)
        with progress_bar("Runs", n_missing, progress, delay=2.0) as show:
            n_done = 0
            for outcome in on_cluster(batches, scheduler) if scheduler else _on_cores(batches, n_workers):
                store.add_trials(outcome)
                n_done += sum(len(trials) for _, trials in outcome)
                show(n_done)
        return Results.read(store, path, [job.key for job in jobs], seeds, n_missing)


def _batch_size(job: Job, n_runs: int, n_workers: int) -> int:
    size = min(int(_BATCH_SECONDS / job.rough_seconds), math.ceil(n_runs / (4 * n_workers - 3)))
    if job.suits_cohort:
        size = min(math.ceil(max(size, 1) / ABREAST) * ABREAST, math.ceil(n_runs / n_workers))
        size = min(size, int(_COHORT_SECONDS / job.rough_seconds))
    return max(size, 1)


def _batches(orders: list[Order], n_workers: int) -> list[Batch]:
    """A job's seeds share a batch with the next job's, so that step sizes can run together too."""
    n_runs, room = sum(len(seeds) for _, seeds in orders), 0
    batches: list[Batch] = []
    for job, seeds in orders:
        size, start = _batch_size(job, n_runs, n_workers), 0
        room = min(room, size) if job.suits_cohort else 0
        while start < len(seeds):
            if not room:
                batches.append([])
                room = size
            taken = seeds[start : start + room]
            batches[-1].append(Order(job, taken))
            start, room = start + len(taken), room - len(taken)
    return batches


def _leave_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise compute on, for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _numbered(number: int, run: Callable[[], Outcome]) -> tuple[int, Outcome]:
    return number, run()


def _on_cores(batches: list[Batch], n_workers: int) -> Iterator[Outcome]:
    import joblib
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    def run(chosen: dict[int, Batch]) -> Iterator[tuple[int, Outcome]]:
        pool = joblib.Parallel(
            n_workers,
            backend="loky",  # whatever an outer joblib.parallel_config says
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,
            initializer=_leave_with,
            initargs=(os.getpid(),),
        )
        return pool(joblib.delayed(_numbered)(number, packed(batch)) for number, batch in list(chosen.items()))

    if n_workers == 1:
        yield from map(run_batch, batches)
        return
    left = dict(enumerate(batches))
    while left:
        try:
            for number, outcome in run(left):
                del left[number]
                yield outcome
        except TerminatedWorkerError:
            # Some trial killed its process. Run those that were under way one by one, to blame only it.
            under_way = [order for number in list(left)[:n_workers] for order in left.pop(number)]
            for single in ([Order(job, [seed])] for job, seeds in under_way for seed in seeds):
                try:
                    yield dict(run({0: single}))[0]
                except TerminatedWorkerError:
                    yield all_failed(single, RuntimeError("its process died"))
