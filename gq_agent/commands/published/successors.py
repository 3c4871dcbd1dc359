"""Greedy-GQ against its three successors, by the samples that each has used."""

import itertools

import numpy as np

from gq_agent.commands.published.study import Study
from gq_agent.policies import Softmax
from gq_agent.reporting import plots
from gq_agent.reporting.intervals import Interval, interval
from gq_agent.reporting.report import Report, Table
from gq_agent.rules import as_rule
from gq_agent.runs.jobs import Job, portable_env
from gq_agent.runs.results import JobResults
from gq_agent.support.aliases import Json

RULES = ("greedy-gq", "minibatch-greedy-gq", "nested-greedy-gq", "vr-greedy-gq")
ALPHAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
SHARED_ALPHA = 0.1
STEPS = 100_000
_GRADIENT = "grad_J_norm_sq"
_LAST_POINTS = 20  # of 100: the error that a run settles at is the mean over these


def _job(name: str, alpha: float, draw: int) -> Job:
    options = {
        "states": 10,
        "actions": 5,
        "branching": 10,
        "n_features": 5,
        "seed": draw,
        "feature_seed": draw,
        "max_episode_steps": -1,
    }
    settings = {
        "alpha": alpha,
        "beta": min(2 * alpha, 1.0),
        "target_policy": Softmax(1),
        "gamma": 0.95,
        "radius": 100,
        "theta0": 1.0,
    }
    return Job(portable_env("Garnet"), as_rule(name), settings, STEPS, 100, options, snapshots=False)


def _log_curves(jobs: list[JobResults], metric: str) -> np.ndarray:
    """(draws, points): the logarithm of each draw's mean, since draws differ by orders of magnitude."""
    return np.log([job.curves(metric).mean(axis=0) for job in jobs])


def _geometric(logarithms: np.ndarray) -> Interval:
    return Interval(*np.exp(interval(logarithms)))


def successors(study: Study) -> Report:
    draws, other_draws = range(study.draws), range(study.draws, study.draws + max(study.draws // 4, 1))
    tuning = study.run([_job(*case) for case in itertools.product(RULES, ALPHAS, other_draws)])
    losses = (
        _log_curves(tuning.jobs, _GRADIENT)[:, -_LAST_POINTS:]
        .mean(axis=1)
        .reshape(len(RULES), len(ALPHAS), -1)
        .mean(axis=2)
    )
    sizes = {
        "the same step sizes": [SHARED_ALPHA] * len(RULES),
        "each its best step sizes": [ALPHAS[best] for best in losses.argmin(axis=1)],
    }
    results = study.run(
        [
            _job(name, alpha, draw)
            for alphas in sizes.values()
            for name, alpha in zip(RULES, alphas, strict=True)
            for draw in draws
        ]
    )

    figure, all_axes = plots.panels(
        2, f"Garnet(10, 5, 10) with 5 features: geometric mean of {len(draws)} problems, with 95% bands", legend=True
    )
    summary: Json = {}
    tables, remaining = [], iter(results.jobs)
    for (title, alphas), axes, key in zip(sizes.items(), all_axes, ("same", "tuned"), strict=True):
        summary[key], settled = {}, []
        for number, (name, alpha) in enumerate(zip(RULES, alphas, strict=True)):
            jobs = list(itertools.islice(remaining, len(draws)))
            curves = _log_curves(jobs, _GRADIENT)
            settled.append(curves[:, -_LAST_POINTS:].mean(axis=1))
            plots.band(axes, jobs[0].steps, _geometric(curves), as_rule(name).title, number)
            summary[key][name] = {
                "alpha": alpha,
                "settled": _geometric(settled[-1]),
                "least": _geometric(_log_curves(jobs, f"min_{_GRADIENT}")[:, -1]),
                "ratio": _geometric(settled[-1] - settled[0]),
            }
        plots.label_metric(axes, _GRADIENT)
        plots.label_steps(axes)
        axes.set_xlabel("samples")
        axes.set_title(f"With {title}", fontsize=10)
        header = ["", "α", "‖∇J‖², last fifth", "least ‖∇J‖²", "last fifth, as a ratio to Greedy-GQ's"]
        tables.append(
            Table(
                f"With {title} [95% interval]",
                header,
                [[as_rule(name).title, *each.values()] for name, each in summary[key].items()],
            )
        )
    plots.add_legend(figure, all_axes[0])

    def verdict(ratio: Interval) -> str:
        return "lower" if ratio.high < 1 else "higher" if ratio.low > 1 else "no different"

    notes = [
        f"{as_rule(name).title}'s error is {verdict(summary['same'][name]['ratio'])} at Greedy-GQ's step sizes, "
        f"and {verdict(summary['tuned'][name]['ratio'])} when both are tuned."
        for name in RULES[1:]
    ]
    notes.append("β = 2α, up to 1. Step sizes were tuned on other problems. Batches have each rule's default size.")
    return Report(study.folder, results, summary, tables, [plots.save(figure, study.folder / "successors.png")], notes)
