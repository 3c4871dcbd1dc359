"""The published results: Figure 1 and Theorem 1 of Wang and Zou (2020), and Baird's counterexample."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent import checks
from gq_agent.experiments.compare import compare
from gq_agent.experiments.intervals import interval
from gq_agent.experiments.report import Report, Table
from gq_agent.experiments.results import Results
from gq_agent.experiments.runner import run_jobs, seed_list
from gq_agent.experiments.trials import Job, portable_env
from gq_agent.policies import Softmax
from gq_agent.schedules import HorizonPower
from gq_agent.training.logger import new_folder

SIGMAS = (1, 2, 3, 15, 20)
EXPONENTS = {"(2/3, 1/3)": (2 / 3, 1 / 3), "(0.8, 0.4)": (0.8, 0.4), "(1, 1/3)": (1.0, 1 / 3), "(1/2, 1/2)": (0.5, 0.5)}
LENGTHS = (10**3, 10**4, 10**5, 10**6)
_GRADIENT = "grad_J_norm_sq"
_LEFT_OPEN = (
    "The paper leaves open γ, the features' distribution, the step sizes and the number of runs. Here γ = 0.95, "
    "features are standard normal and scaled to ‖φ‖ ≤ 1, and α = T^(−2/3), β = T^(−1/3)."
)

Run = Callable[[list[Job]], Results]


def _jobs(env: str, settings: dict[str, Any], steps: int, points: int, draws: int) -> list[Job]:
    """One job for each draw of the features, on the paper's single unbroken trajectory."""
    source = portable_env(env)
    return [
        Job(source, "greedy-gq", settings, steps, points, {"feature_seed": draw, "max_episode_steps": -1})
        for draw in range(draws)
    ]


def _figure1(folder: Path, run: Run, draws: int) -> Report:
    from gq_agent.experiments import plots

    names = [f"MDP{number}" for number in range(1, 5)]
    results = run(
        [
            job
            for name in names
            for sigma in SIGMAS
            for job in _jobs(name, {"target_policy": Softmax(sigma)}, 1_000, 20, draws)
        ]
    )
    shape = len(names), len(SIGMAS), draws
    curves = np.reshape([job.curves(_GRADIENT).mean(axis=0) for job in results.jobs], (*shape, -1))
    areas = np.reshape([job.area(_GRADIENT).mean() for job in results.jobs], shape)

    title = f"Mean of {draws} feature draws × {len(results.jobs[0].trials)} trajectories, T = 1,000"
    figure, all_axes = plots.panels(2 * len(names), title, columns=2, legend=True)
    summary, steps = {}, results.jobs[0].steps
    for name, axes, relative, by_sigma, area in zip(names, all_axes[::2], all_axes[1::2], curves, areas, strict=True):
        means = by_sigma.mean(axis=1)
        for number, sigma in enumerate(SIGMAS):
            axes.plot(steps, means[number], label=f"σ = {sigma}", **plots.line_style(number))
            relative.plot(steps, means[number] / means[0], **plots.line_style(number))
        plots.label_metric(axes, _GRADIENT, f"{name}: ")
        relative.set_ylabel(f"{name}: ratio to σ = 1")
        plots.label_steps(axes)
        plots.label_steps(relative)
        ratio = interval(np.log(area[-1] / area[0]))
        summary[name] = {
            "mean_by_sigma": dict(zip(SIGMAS, area.mean(axis=1), strict=True)),
            "share_slower": float(np.mean(area[-1] > area[0])),
            "ratio": type(ratio)(*np.exp(ratio)),
            "final_ratio": means[-1, -1] / means[0, -1],
            "share_in_order": float(np.mean((np.diff(area, axis=0) > 0).all(axis=0))),
        }
    plots.add_legend(figure, all_axes[0])
    table = Table(
        "‖∇J‖², averaged over the run. The ratio is σ = 20's to σ = 1's: "
        "geometric mean over feature draws [95% interval]",
        [
            "",
            *(f"σ = {sigma}" for sigma in SIGMAS),
            "ratio",
            "draws where σ = 20 is slower",
            "draws with all σ in order",
            "ratio of the means at step T",
        ],
        [
            [
                name,
                *each["mean_by_sigma"].values(),
                each["ratio"],
                f"{each['share_slower']:.0%}",
                f"{each['share_in_order']:.0%}",
                each["final_ratio"],
            ]
            for name, each in summary.items()
        ],
    )
    slower, ratios = np.mean(areas[:, -1] > areas[:, 0]), [each["ratio"].mean - 1 for each in summary.values()]
    finding = (
        f"Over the whole run, σ = 20 is slower than σ = 1 for {slower:.0%} of the feature draws, "
        f"and its ‖∇J‖² differs by {min(ratios):+.0%} to {max(ratios):+.0%}. "
        f"That is small beside the {np.median(areas.max(axis=2) / areas.min(axis=2)):,.0f}-fold spread between draws. "
        "At step T itself, σ = 20's mean is the higher on "
        f"{sum(each['final_ratio'] > 1 for each in summary.values())} of the 4 MDPs."
    )
    return Report(
        folder, results, {"mdps": summary}, [table], [plots.save(figure, folder / "figure1.png")], [finding, _LEFT_OPEN]
    )


def _rate(folder: Path, run: Run, draws: int) -> Report:
    from scipy.integrate import simpson

    from gq_agent.experiments import plots

    cases = itertools.product(EXPONENTS.values(), LENGTHS)
    results = run(
        [
            job
            for (a, b), steps in cases
            for job in _jobs(
                "MDP3", {"alpha": HorizonPower(a), "beta": HorizonPower(b)}, steps, min(steps // 20, 500), draws
            )
        ]
    )
    # With a constant α, M is uniform: the expectation over M is the mean over the run. Simpson's rule,
    # because the trapezoid rule overstates the steep first fall of a long run.
    areas = np.reshape(
        [simpson(job.curves(_GRADIENT).mean(axis=0), job.steps) / job.steps[-1] for job in results.jobs],
        (len(EXPONENTS), len(LENGTHS), draws),
    )

    figure, (axes,) = plots.panels(1, f"MDP3, σ = 1, α = T⁻ᵃ, β = T⁻ᵇ: mean of {draws} feature draws")
    summary: dict[str, Any] = {}
    for number, ((name, (a, b)), area) in enumerate(zip(EXPONENTS.items(), areas, strict=True)):
        means = area.mean(axis=1)
        slope = float(np.polyfit(np.log(LENGTHS), np.log(means), 1)[0])
        bound = 0.0 - min(1 - a, b, a - b) if a > 0.5 else None
        summary[name] = {
            "a": a,
            "b": b,
            "means": dict(zip(LENGTHS, means, strict=True)),
            "slope": slope,
            "bound": bound,
        }
        theorem = "outside the theorem" if bound is None else f"bound {bound:.2f}"
        axes.plot(
            LENGTHS,
            means,
            marker="o",
            label=f"(a, b) = {name}: slope {round(slope, 2) + 0:.2f}, {theorem}",
            **plots.line_style(number),
        )
    axes.set(xlabel="run length T, in steps", ylabel="E ‖∇J‖² at the random iterate")
    plots.use_log(axes, "x")
    plots.use_log(axes, "y")
    axes.set_ylim(bottom=areas.mean(axis=2).min() / 5)  # room for the legend
    axes.legend(frameon=False, loc="lower left", fontsize=9)
    table = Table(
        "E‖∇J(θ_M)‖² on MDP3, and its slope against T on log-log axes",
        ["(a, b)", *(f"T = {steps:,}" for steps in LENGTHS), "fitted slope", "Theorem 1's bound"],
        [
            [
                name,
                *each["means"].values(),
                f"{round(each['slope'], 2) + 0:.2f}",
                "none" if each["bound"] is None else f"{each['bound']:.2f}",
            ]
            for name, each in summary.items()
        ],
    )
    note = (
        "The bound is −min(1 − a, b, a − b), up to a factor of log T. "
        "It needs a > 1/2, and a faster fall does not contradict it."
    )
    return Report(folder, results, {"exponents": summary}, [table], [plots.save(figure, folder / "rate.png")], [note])


def reproduce(
    result: str,
    logdir: str | os.PathLike[str] = "logs",
    draws: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Report:
    """`result` is "figure1", "rate" or "baird". `draws` counts feature draws, and `seeds` trajectories of each."""
    if result == "baird":
        if draws is not None:
            raise ValueError("Baird's features are fixed, so there is nothing to draw")
        return compare("Baird", seeds=30 if seeds is None else seeds, logdir=logdir, workers=workers, progress=progress)
    experiments = {"figure1": (_figure1, 100, 8), "rate": (_rate, 32, 4)}
    if result not in experiments:
        raise ValueError(f"Unknown result {result!r}. {checks.suggestion(result, [*experiments, 'baird'])}")
    experiment, default_draws, default_seeds = experiments[result]
    draws = checks.count("draws", default_draws if draws is None else draws, high=5_000)
    trajectories = seed_list(default_seeds if seeds is None else seeds)
    folder = new_folder(logdir, f"reproduce_{result}")
    return experiment(
        folder, lambda jobs: run_jobs(jobs, trajectories, folder / "results.sqlite", workers, progress=progress), draws
    )
