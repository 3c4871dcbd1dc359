"""Results from Sutton and Barto, *Reinforcement Learning: An Introduction* (2018)."""

import numpy as np
from matplotlib.axes import Axes

from gq_agent.commands.published.study import Study
from gq_agent.environments.mdp import FiniteMDP
from gq_agent.exact.objective import Objective
from gq_agent.reporting import plots
from gq_agent.reporting.intervals import Interval, interval
from gq_agent.reporting.report import Report, Table
from gq_agent.rules import as_rule
from gq_agent.runs.jobs import Job, portable_env
from gq_agent.runs.results import Results

_STEPS, _POINTS = 1_000, 200


def _on_baird(study: Study, algorithm: str, **settings: float) -> tuple[Results, Objective, np.ndarray]:
    job = Job(portable_env("BairdPrediction"), as_rule(algorithm), settings, _STEPS, _POINTS, {"max_episode_steps": -1})
    learner = job.template()
    objective = learner.objective()
    assert objective
    return study.run([job]), objective, learner.state.learning.task.theta


def _draw_weights(axes: Axes, title: str, steps: np.ndarray, thetas: np.ndarray) -> None:
    groups = {"θ₁ to θ₆": thetas[:, :6], "θ₇": thetas[:, 6], "θ₈": thetas[:, 7]}
    for number, (label, weights) in enumerate(groups.items()):
        lines = axes.plot(steps, weights, **plots.line_style(number, linewidth=1.2))
        lines[0].set_label(label)
    axes.set_title(title, fontsize=10)
    plots.label_steps(axes)


def figure11_2(study: Study) -> Report:
    """Off-policy TD diverges on Baird's counterexample, with samples and without."""
    results, objective, theta = _on_baird(study, "td", alpha=0.01)
    job, expected = results.jobs[0], [theta]
    for _ in range(_STEPS):
        expected.append(expected[-1] + 0.01 * objective.expected_update(expected[-1]))
    thetas = job.thetas
    assert thetas is not None
    figure, (left, right) = plots.panels(2, "Figure 11.2: instability on Baird's counterexample, α = 0.01", legend=True)
    _draw_weights(left, f"Semi-gradient off-policy TD: mean of {len(job.trials)} runs", job.steps, thetas.mean(axis=0))
    _draw_weights(right, "Its expected updates (semi-gradient DP)", np.arange(_STEPS + 1), np.array(expected))
    left.set_ylabel("weight")
    plots.add_legend(figure, left)
    summary = {"sampled_theta8": interval(thetas[:, -1, 7]), "expected_theta8": expected[-1][7]}
    table = Table(
        "θ₈ after 1,000 steps, from 1", ["sampled [95% interval]", "expected updates"], [list(summary.values())]
    )
    return Report(study.folder, results, summary, [table], [plots.save(figure, study.folder / "figure11.2.png")])


def figure11_5(study: Study) -> Report:
    """TDC stays stable there. Its projected Bellman error falls to 0, but its value error does not."""
    alpha, beta = 0.005, 0.05
    results, objective, theta = _on_baird(study, "tdc", alpha=alpha, beta=beta)
    job, expected, omega = results.jobs[0], [theta], 0 * theta
    for _ in range(_STEPS):
        theta_step, omega_step = objective.expected_gradient_updates(expected[-1], omega)
        expected, omega = [*expected, expected[-1] + alpha * theta_step], omega + beta * omega_step
    thetas, exact = job.thetas, objective.measure(np.array(expected))
    assert thetas is not None
    sampled = {name: job.curves(name) for name in ("value_error", "J")}
    figure, all_axes = plots.panels(
        2, f"Figure 11.5: TDC on Baird's counterexample, α = {alpha}, β = {beta}", legend=True
    )
    sides = (
        (
            f"TDC: mean of {len(job.trials)} runs",
            job.steps,
            thetas.mean(axis=0),
            sampled["value_error"].mean(axis=0),
            np.sqrt(sampled["J"]).mean(axis=0),
        ),
        ("Its expected updates", np.arange(_STEPS + 1), np.array(expected), exact["value_error"], np.sqrt(exact["J"])),
    )
    for axes, (title, steps, weights, value_error, bellman_error) in zip(all_axes, sides, strict=True):
        _draw_weights(axes, title, steps, weights)
        axes.plot(steps, value_error, color="black", linewidth=2, label="√VE")
        axes.plot(steps, bellman_error, color=plots.COLOURS[3], linewidth=2, label="√PBE")
    plots.add_legend(figure, all_axes[0])
    summary = {
        "value_error": interval(sampled["value_error"][:, -1]),
        "bellman_error": interval(np.sqrt(sampled["J"][:, -1])),
        "expected_value_error": exact["value_error"][-1],
        "expected_bellman_error": np.sqrt(exact["J"][-1]),
    }
    values = list(summary.values())
    table = Table(
        "After 1,000 steps",
        ["", "√VE", "√PBE"],
        [["sampled [95% interval]", *values[:2]], ["expected updates", *values[2:]]],
    )
    return Report(study.folder, results, summary, [table], [plots.save(figure, study.folder / "figure11.5.png")])


def example6_6(study: Study) -> Report:
    """On the cliff, Q-learning learns the best path but falls off it while exploring; SARSA learns a safer one."""
    cliff, rules = FiniteMDP.from_gymnasium("CliffWalking-v1"), [as_rule("sarsa"), as_rule("q-learning")]
    settings = {"gamma": 1.0, "alpha": 0.5, "behavior_policy": "epsilon-greedy:0.1"}
    results = study.run(
        [Job(cliff, rule, settings, 15_000, 30, {"max_episode_steps": -1}, snapshots=False) for rule in rules]
    )
    figure, (axes,) = plots.panels(
        1, f"Example 6.6: cliff walking, ε = 0.1, α = 0.5; quartiles of {len(study.seeds)} runs", legend=True
    )
    summary = {}
    for number, (rule, job) in enumerate(zip(rules, results.jobs, strict=True)):
        returns = job.curves("return")
        plots.band(axes, job.steps, Interval(*np.quantile(returns, [0.5, 0.25, 0.75], axis=0)), rule.title, number)
        summary[rule.name] = {
            "online_return": interval(np.median(returns[:, -10:], axis=1)),
            "median_greedy_return": float(np.median(job.final("return"))),
        }
    axes.set(ylim=(-100, 0), ylabel="sum of rewards in an episode")
    plots.label_steps(axes)
    plots.add_legend(figure, axes)
    rows = [[rule.title, *summary[rule.name].values()] for rule in rules]
    table = Table(
        "Return of an episode",
        ["", "while exploring, median of the last 5,000 steps [95% interval]", "greedy, median"],
        rows,
    )
    note = "The book counts episodes. Its 500 take about 15,000 steps here."
    return Report(
        study.folder, results, summary, [table], [plots.save(figure, study.folder / "example6.6.png")], [note]
    )
