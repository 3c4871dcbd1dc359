"""A resumable grid over agent settings and seeds."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gq_agent.commands.grids import DEFAULT_STEPS, landscapes, settings_for, with_same_aids
from gq_agent.environments.making import EnvLike
from gq_agent.reporting.intervals import Interval, caveats, interval
from gq_agent.reporting.report import Report, Table
from gq_agent.rules import Rule
from gq_agent.runs.jobs import DIVERGED, FAILED, POINTS, Job, portable_env
from gq_agent.runs.names import env_label, find_rule
from gq_agent.runs.results import JobResults
from gq_agent.runs.runner import run_jobs, seed_list
from gq_agent.settings import describe_array, takes
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json, Options, PathLike
from gq_agent.support.notation import from_text, to_text

_LISTED = 20


def sweep(
    env: EnvLike,
    grid: Mapping[str, Sequence[object]] | None = None,
    seeds: int | Sequence[int] = 10,
    steps: int = DEFAULT_STEPS,
    logdir: PathLike = "logs",
    first_seed: int = 0,
    points: int = POINTS,
    workers: int | None = None,
    scheduler: str | None = None,
    env_options: Options | None = None,
    progress: bool = False,
    snapshots: bool | None = None,
    pictures: bool = True,
    **settings: object,
) -> Report:
    """Run every combination of the values in `grid`, for each seed, skipping the runs that are stored.

    All sweeps of an environment share `logdir/sweep_ENV/results.sqlite`. The other files there describe the last.

    Args:
        env: Whatever `make_env` takes.
        grid: A list of values for each of "algorithm", some agent settings, or options of the environment.
        seeds: How many, counting from `first_seed`; or the seeds themselves.
        steps: The length of each run.
        logdir: The folder in which the sweep's folder is made.
        first_seed: See `seeds`.
        points: How many points each curve has, after step 0.
        workers: The number of processes. By default one for each core, if the work repays starting them.
        scheduler: The address of a Dask scheduler, to run there instead.
        env_options: Arguments of the environment that are the same in all runs.
        progress: Whether to show a progress bar.
        snapshots: Whether to keep θ at every point. By default it is kept up to 64 weights.
        pictures: False saves the time of drawing, which can be most of a small sweep's.
        **settings: Arguments of `Agent` that are the same in all runs.
    """
    axes: dict[str, list] = {name: [value] for name, value in settings.items() if value is not None}
    axes = {"algorithm": ["greedy-gq"]} | axes
    for name, values in (grid or {}).items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise TypeError(f"grid[{name!r}] must be a list of one or more values, not {checks.brief(values)}")
        axes[name] = list(values)
    axes["algorithm"] = rules = [find_rule(algorithm) for algorithm in axes["algorithm"]]
    options = [name for name in grid or {} if name != "algorithm" and not any(takes(rule, name) for rule in rules)]
    for name in axes.keys() - options:
        axes[name] = [from_text(value) if isinstance(value, str) else value for value in axes[name]]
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
    source, steps = portable_env(env), checks.count("steps", steps)

    def job_for(algorithm: type[Rule], **chosen: object) -> Job:
        own_options = (env_options or {}) | {name: chosen.pop(name) for name in options}
        return Job(
            source, algorithm, settings_for(algorithm, rules, chosen), steps, points, own_options, None, snapshots
        )

    combinations = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    by_rule = np.array([job_for(**each) for each in combinations]).reshape(len(rules), -1)  # the first axis
    jobs = np.transpose([with_same_aids(rivals) for rivals in by_rule.T]).ravel().tolist()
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
        f"{metric} over {len(seeds):,} seeds, best area first: mean [95% bootstrap interval]",
        [*varied, "final", "area ÷ steps", "diverged", "failed"],
        [
            [*row["values"].values(), row["final"], row["area"], row["diverged"], row["failed"]]
            for row in ranked[:_LISTED]
        ],
    )
    notes = [f"{len(trials):,} runs: {results.n_new:,} new, and {len(trials) - results.n_new:,} already stored."]
    if len(rows) > _LISTED:
        notes.append(f"These are the best {_LISTED} of {len(rows):,} settings; runs.csv has all.")
    if metric == "J" and not results.share_objective:
        notes.append("Each setting has a J of its own, so the order says little.")
    if errors:
        notes.append(
            f"{len(errors):,} failed, and will be tried again next time. "
            f"The first, on seed {errors[0].seed}: {errors[0].error}"
        )

    for earlier in [*folder.glob("sensitivity_*.png"), folder / "landscape.png"]:
        earlier.unlink(missing_ok=True)
    drawn = []
    if pictures:
        from gq_agent.reporting.sensitivity import draw_sensitivity

        drawn = [
            draw_sensitivity(folder, f"{env_label(env)}, {steps:,} steps", name, metric, rows, ranked)
            for name in [name for name in varied if name in ("alpha", "beta")] or varied[-1:]
        ]
        drawn += landscapes(folder, env_label(env), jobs, results, list(map(_label, rows)))
    return Report(folder, results, summary, [table], drawn, notes + caveats(len(seeds)))


def _label(row: Json) -> str:
    return ", ".join(f"{name} {to_text(value)}" for name, value in row["values"].items()) or "runs"


def _row(values: Options, job: JobResults, metric: str) -> Json:
    ran = np.array([trial.status != FAILED for trial in job.trials])
    row: Json = {"values": {name: _shown(value) for name, value in values.items()}}
    for kind, score in (("final", job.final), ("area", job.area)):
        row[kind] = interval(score(metric)[ran]) if ran.any() else Interval(np.nan, np.nan, np.nan)
    return row | {"diverged": job.count(DIVERGED), "failed": job.count(FAILED)}


def _shown(value: object) -> float | str:
    if isinstance(value, int | float):
        return value
    if isinstance(value, type) and issubclass(value, Rule):
        return value.name
    if callable(value):
        return getattr(value, "__name__", "a function")
    return describe_array(np.asarray(value)) if np.ndim(value) > 1 else to_text(value)  # type: ignore[arg-type]
