"""One look for every figure: Okabe and Ito's colours, with line styles that differ too."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullLocator

from gq_agent.reporting.intervals import Interval
from gq_agent.support.aliases import Options
from gq_agent.support.files import replacing

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

LABELS = {
    "td_error": "mean |TD error|",
    "tracking_error": "tracking error ‖ω − ω*‖",
    "J": "objective J(θ)",
    "grad_J_norm_sq": "‖∇J(θ)‖²",
    "min_grad_J_norm_sq": "least ‖∇J(θ)‖² so far",
    "value_error": "root mean square value error",
    "theta_norm": "‖θ‖",
    "regret": "regret of the greedy policy",
    "return": "return while learning",
    "guard_stage": "stage of the guard",
    "greedy_return": "return of the greedy policy",
}
_LINEAR = ("regret", "return", "greedy_return", "guard_stage")


def line_style(number: int, **changes: object) -> Options:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "linewidth": 1.8,
    } | changes


def panels(count: int, title: str, columns: int = 3, legend: bool = False) -> tuple[Figure, list[Axes]]:
    """Margins are set in inches: a layout engine would take longer than a short run does."""
    columns = 2 if count == 4 and columns == 3 else min(count, columns)
    rows = math.ceil(count / columns)
    wide, tall = (3.7, 2.9) if count > 2 else (4.6, 3.4) if count == 2 else (7.0, 4.0)
    head = 0.8 if legend else 0.45
    width, height = columns * wide + 0.1, rows * tall + head
    figure = Figure((width, height), dpi=110)
    figure.suptitle(title, y=1 - 0.12 / height, fontsize=12, parse_math=False)
    all_axes = []
    for number in range(count):
        row, column = divmod(number, columns)
        left, bottom = column * wide + 0.9, (rows - 1 - row) * tall + 0.55
        axes = figure.add_axes((left / width, bottom / height, (wide - 1.05) / width, (tall - 0.75) / height))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.9", linewidth=0.6)
        axes.set_axisbelow(True)
        all_axes.append(axes)
    return figure, all_axes


def band(axes: Axes, steps: np.ndarray, curve: Interval, label: str, number: int) -> None:
    """A mean curve with its interval."""
    style = line_style(number)
    axes.plot(steps, curve.mean, label=label, **style)
    axes.fill_between(steps, curve.low, curve.high, color=style["color"], alpha=0.2, linewidth=0)


def add_legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    top = 1 - 0.36 / figure.get_figheight()
    columns = max(min(len(labels), int(11 * figure.get_figwidth()) // (max(map(len, labels)) + 8)), 1)
    if columns < len(labels):  # more than one row: put them below, where the saved picture grows to fit
        top = 0.0
    legend = figure.legend(handles, labels, loc="upper center", bbox_to_anchor=(0.5, top), ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _power_of_ten(value: float, _: object) -> str:
    return f"{value:g}" if 0.01 <= value <= 100 else "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def use_log(axes: Axes, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(_power_of_ten))
    axis.set_minor_locator(NullLocator())
    low, high = axis.get_view_interval()
    if high / low < 100:  # widen it to whole powers, so that it has labels
        axis.set_view_interval(10 ** math.floor(math.log10(low)), 10 ** math.ceil(math.log10(high)), ignore=True)
        getattr(axes, f"set_{which}lim")(axis.get_view_interval())


def label_metric(axes: Axes, metric: str, prefix: str = "") -> None:
    """Name the y axis, and make it logarithmic where the lines span orders of magnitude."""
    axes.set_ylabel(prefix + LABELS[metric])
    values = np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines] or [np.empty(0)])
    values = values[(values > 0) & np.isfinite(values)]
    if metric not in _LINEAR and len(values) and values.max() > 30 * values.min():
        use_log(axes, "y")
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 4))


def label_steps(axes: Axes) -> None:
    axes.set_xlabel("steps")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def save(figure: Figure, path: Path) -> Path:
    with replacing(path) as file:
        figure.savefig(
            file, format="png", bbox_inches="tight" if figure.legends else None, pil_kwargs={"compress_level": 3}
        )
    return path


def draw_run(path: Path, title: str, curves: Mapping[str, Sequence[Sequence[float]]]) -> None:
    """`curves` maps a TensorBoard tag to its (step, value) pairs."""
    tags = {("return" if tag == "rollout/ep_rew_mean" else tag.partition("/")[2]): tag for tag in curves}
    varying = [
        name
        for name in LABELS
        if name in tags and (name not in _LINEAR or len({value for _, value in curves[tags[name]]}) > 1)
    ]
    if len(varying) > 6 and "grad_J_norm_sq" in varying:
        varying.remove("grad_J_norm_sq")
    figure, all_axes = panels(len(varying), title)
    for name, axes in zip(varying, all_axes, strict=True):
        points = curves[tags[name]]
        axes.plot(*np.transpose(points), marker="o" if len(points) < 5 else None, **line_style(0))
        axes.update_datalim([(0, points[0][1])], updatey=False)
        label_metric(axes, name, "estimated " if tags[name].startswith("estimate/") else "")
        label_steps(axes)
    save(figure, path)
