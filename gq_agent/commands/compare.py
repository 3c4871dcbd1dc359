"""Algorithms side by side, on the same seeds."""

import importlib.util
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gq_agent.commands.grids import DEFAULT_STEPS, landscapes, settings_for, with_same_aids
from gq_agent.environments.making import EnvLike
from gq_agent.features.choice import parse_features
from gq_agent.features.network import Network
from gq_agent.policies import Explorer
from gq_agent.reporting.intervals import caveats, interval
from gq_agent.reporting.report import Report, Table
from gq_agent.rules import RuleLike
from gq_agent.runs.jobs import DIVERGED, FAILED, POINTS, Job, portable_env
from gq_agent.runs.names import DQN, Algorithm, env_label, find_algorithm, find_rule, name_of, safe_name, title_of
from gq_agent.runs.results import LOWER_IS_BETTER, JobResults, Results
from gq_agent.runs.runner import run_jobs, seed_list
from gq_agent.schedules import Adaptive, Rate, as_schedule
from gq_agent.settings import GUARDED
from gq_agent.support.aliases import Json, Options, PathLike
from gq_agent.training.logger import EventFile, new_folder

_TEXTBOOK = "textbook-"
_DQN_RATE = 1e-3
_REGULARIZED = (("greedy-gq", "qrc"), ("tdc", "tdrc"))  # where both are compared, κ is the second's
_TAGS = {"return": "rollout/ep_rew_mean", "td_error": "train/td_error", "theta_norm": "train/theta_norm"}


class _Row(NamedTuple):
    algorithm: Algorithm
    textbook: bool  # whether its name asks for that

    @classmethod
    def of(cls, listed: RuleLike) -> _Row:
        if isinstance(listed, str) and listed.lower().startswith(_TEXTBOOK):
            return cls(find_rule(listed[len(_TEXTBOOK) :]), True)
        return cls(find_algorithm(listed), False)

    @property
    def name(self) -> str:
        return _TEXTBOOK * self.textbook + name_of(self.algorithm)

    @property
    def title(self) -> str:
        return "Textbook " * self.textbook + title_of(self.algorithm)


def compare(
    env: EnvLike,
    algorithms: RuleLike | Sequence[RuleLike] = ("greedy-gq", "textbook-greedy-gq", "q-learning"),
    seeds: int | Sequence[int] = 10,
    steps: int = DEFAULT_STEPS,
    alpha: Rate | Sequence[Rate] | None = None,
    logdir: PathLike = "logs",
    first_seed: int = 0,
    points: int = POINTS,
    workers: int | None = None,
    scheduler: str | None = None,
    env_options: Options | None = None,
    progress: bool = False,
    snapshots: bool | None = None,
    **settings: object,
) -> Report:
    """Run each algorithm on the same seeds, and report means, intervals and differences from the first.

    Arguments that are not listed here are as for `sweep`.

    Args:
        algorithms: Names of rules, `Rule` classes, or "dqn". All rules get the same aids, except one whose name
            starts with "textbook-", which runs as published.
        alpha: The step size. Given a list, each algorithm tries every value on as many other seeds, and is reported
            at the one with the best area under the curve.
        **settings: Arguments of `Agent`. Each algorithm takes those that it has.
    """
    listed = algorithms if isinstance(algorithms, list | tuple) else [algorithms]
    rows = {row.name: row for row in map(_Row.of, listed)}  # type: ignore[arg-type]
    names, titles = list(rows), {name: row.title for name, row in rows.items()}
    if DQN in names and not importlib.util.find_spec("stable_baselines3"):
        raise ImportError("Comparing with DQN needs the `sb3` extra")
    alphas: list = list(alpha) if isinstance(alpha, list | tuple | np.ndarray) else [alpha]
    seeds, source = seed_list(seeds, first_seed), portable_env(env)
    if not names or not alphas:
        raise ValueError("Give at least one algorithm and one step size")
    rates = [_DQN_RATE] if len(alphas) == 1 else _dqn_rates(alphas, steps)

    def job_for(name: str, value: Rate | None, rate: float) -> Job:
        own_rate = rate if name == DQN else None
        algorithm = rows[name].algorithm
        own = settings_for(algorithm, [row.algorithm for row in rows.values()], settings | {"alpha": value})
        if any(name_of(algorithm) == plain and regularized in names for plain, regularized in _REGULARIZED):
            own.pop("regularization", None)
        if rows[name].textbook:  # as published, a rule has fixed features
            features = own.get("features")
            own |= {"textbook": True, "features": None if isinstance(parse_features(features), Network) else features}
        return Job(source, algorithm, own, steps, points, env_options or {}, own_rate, snapshots)

    def jobs_for(value: Rate | None, rate: float) -> dict[str, Job]:
        jobs = {name: job_for(name, value, rate) for name in names}
        rivals = [name for name in names if not rows[name].textbook]
        return jobs | dict(zip(rivals, with_same_aids([jobs[name] for name in rivals]), strict=True))

    by_alpha = [jobs_for(*pair) for pair in zip(alphas, rates, strict=True)]
    candidates, notes = {name: [jobs[name] for jobs in by_alpha] for name in names}, caveats(len(seeds))
    for first, second in itertools.combinations(list(names), 2):
        if second in names and [job.key for job in candidates[first]] == [job.key for job in candidates[second]]:
            names.remove(second)
            notes.append(f"With these settings, {titles[first]} and {titles[second]} are the same, so one is shown.")
    folder = new_folder(logdir, f"compare_{env_label(env)}")

    def run(jobs: list[Job], chosen: Sequence[int]) -> Results:
        results = run_jobs(jobs, chosen, folder / "results.sqlite", workers, scheduler, progress)
        for job in results.jobs:
            for trial in job.trials:
                if trial.status == FAILED:
                    raise ValueError(
                        f"{job.settings['algorithm']} failed on seed {trial.seed}: "
                        f"{trial.error}. The other runs are in {folder}."
                    )
        return results

    best, tuning_seeds = dict.fromkeys(names, 0), range(0)
    if len(alphas) > 1:
        tuning_seeds = range(max(seeds) + 1, max(seeds) + 1 + len(seeds))
        tuning = run([job for name in names for job in candidates[name]], tuning_seeds)
        losses = iter([job.loss(tuning.main_metric) for job in tuning.jobs])
        best = {name: min((next(losses), number) for number in range(len(alphas)))[1] for name in names}
        notes.append(
            f"Each algorithm tried {len(alphas)} step sizes on seeds "
            f"{tuning_seeds[0]} to {tuning_seeds[-1]}, by "
            f"{tuning.main_metric}. The tables are from other seeds."
        )
    chosen_jobs = [candidates[name][best[name]] for name in names]
    results = run(chosen_jobs, seeds)
    results.export(folder)
    jobs = dict(zip(names, results.jobs, strict=True))
    for name, job in jobs.items():
        _write_mean_curves(folder / safe_name(name), job)
    shown = [metric for metric in LOWER_IS_BETTER if metric == results.main_metric or results.varies(metric)]
    if results.main_metric == "value_error":  # the policy is fixed, so returns say nothing
        shown = [metric for metric in shown if metric != "return"]
    summary: Json = {
        "env": env_label(env),
        "steps": int(steps),
        "seeds": list(seeds),
        "tuning_seeds": list(tuning_seeds),
        "metric": results.main_metric,
        "algorithms": {name: _summarise(job, results.jobs[0], shown) for name, job in jobs.items()},
    }
    notes += _unequal({titles[name]: job.settings for name, job in jobs.items() if name != DQN})
    if any(job.count(DIVERGED) for job in results.jobs):
        notes.append("Diverged runs are in every mean, with the values of their last finite weights.")
    runs = f"mean of {len(seeds)} seeds, with 95% bands" if len(seeds) > 1 else "one seed"
    pictures = [
        _draw(folder / "curves.png", f"{env_label(env)}: {runs}", {titles[name]: jobs[name] for name in names}, shown)
    ]
    pictures += landscapes(folder, env_label(env), chosen_jobs, results, [titles[name] for name in names])
    tables = _tables({titles[name]: each for name, each in summary["algorithms"].items()}, shown, len(seeds))
    return Report(folder, results, summary, tables, pictures, notes)


def _unequal(settings: dict[str, Json]) -> Iterator[str]:
    """Other features, or a trace that only some of the rules have, can matter more than the rules do."""
    for name in ("features", "trace_decay"):
        if len({each[name] for each in settings.values()}) > 1:
            values = "; ".join(f"{each[name]} for {title}" for title, each in settings.items())
            yield f"{name} is {values}. Set it, to compare the rules alone."


def _aids(settings: Json) -> list[str]:
    """What ran besides the rule."""
    ran = {
        "bound": not settings["textbook"],
        "own steps": str(settings["alpha"]).startswith(Adaptive.name),
        "explorer": str(settings["behavior_policy"]).startswith(Explorer.name),
        "centring": settings["centering"],
        "replay": settings["replay"],
    }
    return [] if settings["algorithm"] == DQN else [name for name, used in ran.items() if used]


def _correction(settings: Json) -> str:
    if "beta" not in settings:
        return "none"
    if settings["beta"] == GUARDED:
        return "by the guard"
    return f"β {settings['beta']}" + (f", κ {settings['regularization']:g}" if "regularization" in settings else "")


def _dqn_rates(alphas: list[Rate | None], steps: int) -> list[float]:
    """A grid with the same ratios as the step sizes, centred on DQN's usual learning rate."""
    first = np.maximum([as_schedule("alpha", value).at(0, steps) for value in alphas], 1e-12)
    return (_DQN_RATE * first / np.exp(np.log(first).mean())).tolist()


def _summarise(job: JobResults, first: JobResults, metrics: list[str]) -> Json:
    summary = {
        "settings": job.settings,
        "step_size": job.settings["learning_rate"] or job.settings["alpha"],
        "aids": _aids(job.settings),
        "diverged": job.count(DIVERGED),
        "seconds": float(np.mean([trial.seconds for trial in job.trials])),
    }
    for metric in metrics:
        for kind in ("final", "area"):
            ours, theirs = getattr(job, kind)(metric), getattr(first, kind)(metric)
            if not np.isnan(ours).any():
                summary[f"{kind}_{metric}"] = interval(ours)
                if job is not first and not np.isnan(theirs).any():
                    summary[f"{kind}_{metric}_difference"] = interval(ours - theirs)
    return summary


def _tables(algorithms: dict[str, Json], metrics: list[str], n_seeds: int) -> list[Table]:
    first = next(iter(algorithms))
    runs = [
        [
            name,
            ", ".join(each["aids"]) or "none",
            _correction(each["settings"]),
            each["step_size"],
            f"{each['diverged']} of {n_seeds}",
            each["seconds"],
        ]
        for name, each in algorithms.items()
    ]
    tables = [Table("Runs", ["algorithm", "aids", "correction", "step size", "diverged", "CPU seconds a run"], runs)]
    for metric in metrics:
        rows = [
            [
                f"{name} − {first}" if suffix else name,
                *(each.get(f"{kind}_{metric}{suffix}", "") for kind in ("final", "area")),
            ]
            for suffix in ("", "_difference")
            for name, each in algorithms.items()
            if f"final_{metric}{suffix}" in each
        ]
        better = "lower" if LOWER_IS_BETTER[metric] else "higher"
        header = ["", "final, greedy" if metric == "return" else "final", "area under the curve ÷ steps"]
        tables.append(
            Table(
                f"{metric} ({better} is better): mean [95% bootstrap interval]; differences are paired by seed",
                header,
                rows,
            )
        )
    return tables


def _write_mean_curves(folder: Path, job: JobResults) -> None:
    events = EventFile(folder)
    means = {_TAGS.get(metric, f"exact/{metric}"): job.curves(metric).mean(axis=0) for metric in job.metrics}
    for point, step in enumerate(job.steps.tolist()):
        events.write(step, {tag: values[point] for tag, values in means.items()})
    events.flush()


def _draw(path: Path, title: str, jobs: dict[str, JobResults], metrics: list[str]) -> Path:
    from gq_agent.reporting import plots

    metrics = [
        metric for metric in [*metrics, "theta_norm"] if any(metric in job.metrics for job in jobs.values())
    ] or ["return"]
    figure, all_axes = plots.panels(len(metrics), title, legend=True)
    for metric, axes in zip(metrics, all_axes, strict=True):
        for number, (name, job) in enumerate(jobs.items()):
            diverged = job.count(DIVERGED)
            label = f"{name} ({diverged} of {len(job.trials)} diverged)" if diverged else name
            plots.band(axes, job.steps, interval(job.curves(metric)), label, number)
        plots.label_metric(axes, metric)
        plots.label_steps(axes)
    plots.add_legend(figure, all_axes[0])
    return plots.save(figure, path)
