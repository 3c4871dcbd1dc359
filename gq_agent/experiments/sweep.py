"""A resumable grid over agent settings and seeds."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent import checks, limits
from gq_agent.experiments.algorithms import algorithm_name, env_label
from gq_agent.experiments.intervals import Interval, caveats, interval
from gq_agent.experiments.report import Report, Table
from gq_agent.experiments.results import JobResults
from gq_agent.experiments.runner import run_jobs, seed_list
from gq_agent.experiments.train import DEFAULT_STEPS
from gq_agent.experiments.trials import DIVERGED, FAILED, POINTS, Job, portable_env
from gq_agent.finite.mdp import FiniteMDP
from gq_agent.notation import from_text, to_text
from gq_agent.settings import describe_array
from gq_agent.storage.model import is_users_code

_LISTED = 20


def sweep(
    env: Any,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Sequence[int] = 10,
    steps: int = DEFAULT_STEPS,
    logdir: str | os.PathLike[str] = "logs",
    first_seed: int = 0,
    points: int = POINTS,
    workers: int | None = None,
    scheduler: str | None = None,
    env_options: dict[str, Any] | None = None,
    progress: bool = False,
    **settings: Any,
) -> Report:
    """Run every combination of the values in `grid`, for each seed, skipping the runs that are stored.

    `grid` maps agent settings, or "algorithm", to lists of values; `settings` are fixed ones. All sweeps
    of an environment share `logdir/sweep_ENV/results.sqlite`; the other files there describe the last.
    """
    axes = {name: [value] for name, value in {"algorithm": "greedy-gq", **settings}.items() if value is not None}
    for name, values in (grid or {}).items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise TypeError(f"grid[{name!r}] must be a list of one or more values, not {checks.brief(values)}")
        axes[name] = [from_text(value) if isinstance(value, str) else value for value in values]
    seeds = seed_list(seeds, first_seed)
    n_jobs = math.prod(map(len, axes.values()))
    checks.within_limit("combinations in a grid", n_jobs, limits.SWEEP_SETTINGS)
    checks.within_limit("runs in a sweep", n_jobs * len(seeds), limits.SWEEP_RUNS)
    checks.within_limit(
        "curve points in a sweep",
        n_jobs * len(seeds) * checks.count("points", points),
        limits.SWEEP_POINTS,
        "Ask for fewer points.",
    )
    all_values = itertools.chain.from_iterable(axes.values())
    if not isinstance(env, str | os.PathLike | FiniteMDP) or any(map(is_users_code, all_values)):
        raise TypeError(
            "A sweep cannot tell whether code has changed since the stored runs. Name the environment "
            "(see gymnasium.register), and give settings as numbers, arrays, or built-in policies and schedules."
        )
    source, steps = portable_env(env), checks.count("steps", steps)

    def job_for(algorithm: str, **chosen: Any) -> Job:
        return Job(source, algorithm_name(algorithm), chosen, steps, points, env_options or {})

    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    jobs = [job_for(**each) for each in combinations]
    folder = Path(logdir).expanduser() / f"sweep_{env_label(env)}"
    folder.mkdir(parents=True, exist_ok=True)
    results = run_jobs(jobs, seeds, folder / "results.sqlite", workers, scheduler, progress)
    results.export(folder)

    metric, varied = results.main_metric, [name for name, values in axes.items() if len(values) > 1]
    rows = [
        _row({name: each[name] for name in varied}, job, metric)
        for each, job in zip(combinations, results.jobs, strict=True)
    ]
    ranked = [rows[number] for number in sorted(range(len(rows)), key=lambda number: results.jobs[number].loss(metric))]
    distinct = {job.key: found for job, found in zip(jobs, results.jobs, strict=True)}.values()
    trials = [trial for job in distinct for trial in job.trials]
    errors = [trial for trial in trials if trial.status == FAILED]
    summary = {
        "env": env_label(env),
        "steps": steps,
        "metric": metric,
        "runs": len(trials),
        "new_runs": results.n_new,
        "diverged": sum(trial.status == DIVERGED for trial in trials),
        "failed": len(errors),
        "best": ranked[0]["values"],
        "grid": rows,
    }
    table = Table(
        f"{metric} over {len(seeds):,} seeds, best first: mean [95% bootstrap interval]",
        [*varied, "final", "area ÷ steps", "diverged", "failed"],
        [
            [*row["values"].values(), row["final"], row["area"], row["diverged"], row["failed"]]
            for row in ranked[:_LISTED]
        ],
    )
    notes = [f"{len(trials):,} runs: {results.n_new:,} new, and {len(trials) - results.n_new:,} already stored."]
    notes += [f"These are the best {_LISTED} of {len(rows):,} settings; runs.csv has all."] * (len(rows) > _LISTED)
    notes += ["Each setting has a J of its own, so the order says little."] * (
        metric == "J" and not results.share_objective
    )
    if errors:
        notes.append(
            f"{len(errors):,} failed, and will be tried again next time. "
            f"The first, on seed {errors[0].seed}: {errors[0].error}"
        )

    from gq_agent.experiments.sensitivity import draw_sensitivity

    for earlier in folder.glob("sensitivity_*.png"):
        earlier.unlink(missing_ok=True)
    pictures = [
        draw_sensitivity(folder, f"{env_label(env)}, {steps:,} steps", name, metric, rows, ranked)
        for name in [name for name in varied if name in ("alpha", "beta")] or varied[-1:]
    ]
    return Report(folder, results, summary, [table], pictures, notes + caveats(len(seeds)))


def _row(values: dict[str, Any], job: JobResults, metric: str) -> dict[str, Any]:
    ran = np.array([trial.status != FAILED for trial in job.trials])
    row: dict[str, Any] = {"values": {name: _shown(value) for name, value in values.items()}}
    for kind, score in (("final", job.final), ("area", job.area)):
        row[kind] = interval(score(metric)[ran]) if ran.any() else Interval(np.nan, np.nan, np.nan)
    return row | {"diverged": job.count(DIVERGED), "failed": job.count(FAILED)}


def _shown(value: Any) -> Any:
    return (
        value
        if isinstance(value, float | int)
        else describe_array(np.asarray(value))
        if np.ndim(value) > 1
        else to_text(value)
    )
