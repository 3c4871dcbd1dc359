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
from gq_agent.experiments.intervals import Interval, interval
from gq_agent.experiments.report import Report, Table
from gq_agent.experiments.results import Results
from gq_agent.experiments.runner import run_jobs, seed_list
from gq_agent.experiments.train import DEFAULT_STEPS
from gq_agent.experiments.trials import DIVERGED, FAILED, POINTS, Job, portable_env
from gq_agent.finite.mdp import FiniteMDP
from gq_agent.notation import from_text, to_text
from gq_agent.schedules import as_schedule
from gq_agent.storage.model import is_users_code

_LISTED, _DRAWN = 20, 5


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
    if not isinstance(env, str | os.PathLike | FiniteMDP) or any(
        is_users_code(value) for values in axes.values() for value in values
    ):
        raise TypeError(
            "A sweep cannot tell whether code has changed since the stored runs. Name the environment "
            "(see gymnasium.register), and give settings as numbers, arrays, or built-in policies and schedules."
        )
    source, combinations = (
        portable_env(env),
        [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())],
    )
    jobs = [
        Job(
            source,
            algorithm_name(each["algorithm"]),
            {name: each[name] for name in each if name != "algorithm"},
            steps,
            points,
            env_options or {},
        )
        for each in combinations
    ]
    folder = Path(logdir).expanduser() / f"sweep_{env_label(env)}"
    folder.mkdir(parents=True, exist_ok=True)
    results = run_jobs(jobs, seeds, folder / "results.sqlite", workers, scheduler, progress)
    results.export(folder)

    metric, varied = results.main_metric, [name for name, values in axes.items() if len(values) > 1]
    rows: list[dict[str, Any]] = []
    for each, job in zip(combinations, results.jobs, strict=True):
        ran = np.array([trial.status != FAILED for trial in job.trials])
        scores = {
            kind: interval(getattr(job, kind)(metric)[ran]) if ran.any() else Interval(*[np.nan] * 3)
            for kind in ("final", "area")
        }
        rows.append(
            {
                "values": {name: _shown(each[name]) for name in varied},
                **scores,
                "diverged": job.count(DIVERGED),
                "failed": job.count(FAILED),
            }
        )
    ranked = [rows[number] for number in np.argsort([job.loss(metric) for job in results.jobs], kind="stable")]
    n_runs = len({job.key for job in jobs}) * len(seeds)
    summary = {
        "env": env_label(env),
        "steps": steps,
        "metric": metric,
        "runs": n_runs,
        "new_runs": results.n_new,
        "diverged": sum(row["diverged"] for row in rows),
        "failed": sum(row["failed"] for row in rows),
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
    notes = [f"{n_runs:,} runs: {results.n_new:,} new, and {n_runs - results.n_new:,} already stored."]
    if errors := [trial for job in results.jobs for trial in job.trials if trial.status == FAILED]:
        notes.append(
            f"{len(errors):,} failed, and will be tried again next time. "
            f"The first, on seed {errors[0].seed}: {errors[0].error}"
        )
    label = f"{env_label(env)}, {steps:,} steps"
    along = [name for name in varied if name in ("alpha", "beta")] or varied[-1:]
    return Report(
        folder, results, summary, [table], [_draw(folder, label, name, rows, results, steps) for name in along], notes
    )


def _shown(value: Any) -> Any:
    return value if isinstance(value, float | int) else checks.brief(value) if np.ndim(value) > 1 else to_text(value)


def _draw(folder: Path, label: str, name: str, rows: list[dict[str, Any]], results: Results, steps: int) -> Path:
    """Sensitivity to one setting: a line for each combination of the others, the best few if there are many."""
    from gq_agent.experiments import plots

    metric, lines = results.main_metric, {}  # type: ignore[var-annotated]
    for row, _ in sorted(zip(rows, results.jobs, strict=True), key=lambda pair: pair[1].loss(metric)):
        others = [
            str(value) if other == "algorithm" else f"{other} {value}"
            for other, value in row["values"].items()
            if other != name
        ]
        lines.setdefault(", ".join(others), []).append(row)
    values = list(dict.fromkeys(row["values"][name] for row in rows))
    places: dict[Any, float] = {value: number for number, value in enumerate(values)}
    if name in ("alpha", "beta") and all(
        isinstance(value, float | int) or value.startswith("linear") for value in values
    ):
        starts = {value: as_schedule(name, value).at(0, steps) for value in values}
        places = starts if min(starts.values()) > 0 and len(set(starts.values())) == len(values) else places
    logarithmic = min(places.values()) > 0

    title = f"Sensitivity to {name}: {label}" + f" (best {_DRAWN} lines of {len(lines)})" * (len(lines) > _DRAWN)
    figure, all_axes = plots.panels(2, title, legend=True)
    for kind, axes in zip(("area", "final"), all_axes, strict=True):
        for number, (others, line) in enumerate(list(lines.items())[:_DRAWN]):
            line = sorted(line, key=lambda row: places[row["values"][name]])
            x, (mean, low, high) = (
                np.array([places[row["values"][name]] for row in line]),
                np.transpose([row[kind] for row in line]),
            )
            style = plots.line_style(number)
            axes.plot(x, mean, marker="o", markersize=4, label=others or "mean, with 95% band", **style)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
        diverged = [
            (places[row["values"][name]], row[kind].mean)
            for line in list(lines.values())[:_DRAWN]
            for row in line
            if row["diverged"]
        ]
        if diverged:
            axes.scatter(
                *zip(*diverged, strict=True), marker="x", s=70, color="black", zorder=3, label="some runs diverged"
            )
        plots.label_metric(axes, "greedy_return" if (kind, metric) == ("final", "return") else metric)
        axes.set_title("mean over the run" if kind == "area" else "at the end", fontsize=10)
        axes.set_xlabel(name)
        if logarithmic:
            axes.set_xscale("log")
            axes.minorticks_off()
        ticks = sorted(places, key=places.__getitem__)[:: len(places) // 7 + 1]
        axes.set_xticks(
            [places[value] for value in ticks],
            [f"{places[value]:.3g}" if logarithmic else str(value) for value in ticks],
            parse_math=False,
        )
    plots.add_legend(figure, all_axes[0])
    return plots.save(figure, folder / f"sensitivity_{name}.png")
