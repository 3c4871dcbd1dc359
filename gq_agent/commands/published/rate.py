"""The rate of Theorem 1 of Wang and Zou (2020): E‖∇J(θ_M)‖² = O(T^(a−1) + log T / T^min(b, a−b)).

From the paper's start the first term decides, and gradient descent with no noise has that one too. So the second
term, of noise and tracking error, is tested by itself, in runs that start at a minimum of J.
"""

import itertools

import numpy as np
from matplotlib.axes import Axes
from scipy.integrate import simpson, solve_ivp

from gq_agent.commands.published.study import Study, paper_job
from gq_agent.exact.objective import Objective
from gq_agent.reporting import plots
from gq_agent.reporting.report import Report, Table
from gq_agent.runs.results import JobResults
from gq_agent.schedules import HorizonPower
from gq_agent.support.aliases import Json, Options

EXPONENTS = {"(2/3, 1/3)": (2 / 3, 1 / 3), "(0.8, 0.4)": (0.8, 0.4), "(1, 1/3)": (1.0, 1 / 3), "(1/2, 1/2)": (0.5, 0.5)}
LENGTHS = (10**3, 10**4, 10**5, 10**6)
FIXED_STEPS = "α = 0.01, β = 0.1"  # a control that must miss the bound: its noise never shrinks
_SLACK = 0.05  # in a slope, for the bound's log T and for sampling error


def _mean_over_run(job: JobResults) -> float:
    """With a constant α, M is uniform. Simpson's rule, because the trapezoid rule overstates a steep first fall."""
    return float(simpson(job.curves("grad_J_norm_sq").mean(axis=0), x=job.steps) / job.steps[-1])


def _descent(objective: Objective, start: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The mean of ‖∇J‖² up to each time αT along θ′ = −∇J / 2, on which J falls at the rate ‖∇J‖² / 2."""
    path = solve_ivp(
        lambda _, theta: -objective.gradient(theta) / 2,
        (0, times.max()),
        start,
        dense_output=True,
        rtol=1e-6,
        atol=1e-9,
    )
    return 2 * (objective.value(start) - objective.values(path.sol(times.ravel()).T)).reshape(times.shape) / times


def _fitted(means: np.ndarray, bound: float | None) -> Json:
    slope = float(np.polyfit(np.log(LENGTHS), np.log(means), 1)[0])
    holds = None if bound is None else bool(slope <= bound + _SLACK)
    return {"means": dict(zip(LENGTHS, means, strict=True)), "slope": slope, "bound": bound, "holds": holds}


def _two_places(value: float) -> str:
    return f"{value:z.2f}"  # z: never "-0.00"


def _draw(axes: Axes, title: str, lines: Json) -> None:
    for number, (name, each) in enumerate(lines.items()):
        style = plots.line_style(number, linestyle="-")
        axes.plot(
            LENGTHS,
            list(each["means"].values()),
            marker="o",
            label=name if name == FIXED_STEPS else f"(a, b) = {name}",
            **style,
        )
        if "descent" in each:
            axes.plot(LENGTHS, list(each["descent"]["means"].values()), "k:", linewidth=1)
    axes.set(xlabel="run length T, in steps", ylabel="E ‖∇J‖² at the random iterate")
    axes.set_title(title, fontsize=10)
    plots.use_log(axes, "x")
    plots.use_log(axes, "y")


def _table(title: str, lines: Json) -> Table:
    verdicts = {True: "holds", False: "MISSED", None: ""}
    rows = [
        [
            name,
            *each["means"].values(),
            _two_places(each["slope"]),
            "none" if each["bound"] is None else _two_places(each["bound"]),
            verdicts[each["holds"]],
        ]
        + ([_two_places(each["descent"]["slope"])] if "descent" in each else [])
        for name, each in lines.items()
    ]
    header = ["(a, b)", *(f"T = {steps:,}" for steps in LENGTHS), "fitted slope", "bound", "", "slope with no noise"]
    return Table(title, header[: len(rows[0])], rows)


def rate(study: Study) -> Report:
    draws = range(study.draws)
    learners = [paper_job("MDP3", {}, 1, 1, draw).template() for draw in draws]
    problems = [(objective, each.state.learning.task.theta) for each in learners if (objective := each.objective())]
    minima = [objective.nearest_minimum(start) for objective, start in problems]
    at_minimum = [
        {"theta0": theta, "omega0": objective.omega_star(theta)}
        for (objective, _), theta in zip(problems, minima, strict=True)
    ]
    rates: list[Options] = [{"alpha": HorizonPower(a), "beta": HorizonPower(b)} for a, b in EXPONENTS.values()]
    cases: list[tuple[Options, list[Options]]] = [(each, [{}] * len(draws)) for each in rates]
    cases += [(each, at_minimum) for each in (*rates, {"alpha": 0.01, "beta": 0.1})]
    results = study.run(
        [
            paper_job("MDP3", sizes | starts[draw], steps, min(steps // 20, 500), draw)
            for (sizes, starts), steps, draw in itertools.product(cases, LENGTHS, draws)
        ]
    )
    means = np.reshape([_mean_over_run(job) for job in results.jobs], (len(cases), len(LENGTHS), -1)).mean(axis=2)
    times = np.array([np.power(LENGTHS, 1.0 - a) for a, _ in EXPONENTS.values()])
    descents = np.mean([_descent(objective, start, times) for objective, start in problems], axis=0)

    from_start, from_minimum = {}, {}
    for number, (name, (a, b)) in enumerate(EXPONENTS.items()):
        covered = a > 0.5
        from_start[name] = {"a": a, "b": b, "descent": _fitted(descents[number], None)}
        from_start[name] |= _fitted(means[number], -min(1 - a, b, a - b) if covered else -0.5)
        from_minimum[name] = _fitted(means[len(EXPONENTS) + number], -min(b, a - b) if covered else -0.5)
    from_minimum[FIXED_STEPS] = _fitted(means[-1], -1 / 3)

    figure, (left, right) = plots.panels(
        2, f"MDP3, σ = 1, α = T⁻ᵃ, β = T⁻ᵇ: mean of {len(draws)} feature draws", legend=True
    )
    _draw(left, "From the paper's start (dotted: no noise)", from_start)
    _draw(right, "From a minimum: noise and tracking error alone", from_minimum)
    plots.add_legend(figure, right)
    tables = [
        _table("E‖∇J(θ_M)‖² from the paper's start, and its slope against T on log-log axes", from_start),
        _table("The same from a minimum of J, where only noise and tracking error remain", from_minimum),
    ]
    notes = [
        "The bounds are −min(1 − a, b, a − b), and −min(b, a − b) from a minimum, up to a factor of log T. "
        "A faster fall does not contradict them. That for (1/2, 1/2) is the later one of Wang, Zhou and Zou (2024).",
        "The last row is a control. Its step sizes do not shrink with T, so it should miss the bound.",
    ]
    summary = {"exponents": from_start, "from_minimum": from_minimum}
    return Report(study.folder, results, summary, tables, [plots.save(figure, study.folder / "rate.png")], notes)
