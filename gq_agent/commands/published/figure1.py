"""Figure 1 of Wang and Zou (2020): is a greedier target slower?"""

import itertools

import numpy as np

from gq_agent.commands.published.study import Study, paper_job
from gq_agent.policies import Softmax
from gq_agent.reporting import plots
from gq_agent.reporting.intervals import Interval, interval
from gq_agent.reporting.report import Report, Table

SIGMAS = (1, 2, 3, 15, 20)
_GRADIENT = "grad_J_norm_sq"
_LEFT_OPEN = (
    "The paper leaves open γ, the features' distribution, the step sizes and the number of runs. Here γ = 0.95, "
    "features are standard normal and scaled to ‖φ‖ ≤ 1, and α = T^(−2/3), β = T^(−1/3)."
)


def figure1(study: Study) -> Report:
    folder, draws = study.folder, study.draws
    names = [f"MDP{number}" for number in range(1, 5)]
    cases = itertools.product(names, SIGMAS, range(draws))
    results = study.run(
        [paper_job(name, {"target_policy": Softmax(sigma)}, 1_000, 20, draw) for name, sigma, draw in cases]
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
            "ratio": Interval(*np.exp(ratio)),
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
    slower = np.mean(areas[:, -1] > areas[:, 0])
    ratios = [each["ratio"].mean - 1 for each in summary.values()]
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
