"""J over the plane of two weights, with the paths that runs took."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import ndimage

from gq_agent.exact.objective import Objective
from gq_agent.reporting import plots

_RESOLUTION = 120
_PATHS = 10  # of each kind
_REACH = 30  # a diverging path leaves the picture at this many times the largest start, or where others end


def draw_landscape(path: Path, title: str, objective: Objective, paths: Mapping[str, np.ndarray]) -> Path:
    """`paths` holds θ for each label, with shape (runs, points, 2)."""
    runs = np.concatenate([each[:_PATHS].reshape(-1, 2) for each in paths.values()])
    reach = _REACH * max(
        1.0, *(np.abs(each[:, 0]).max() for each in paths.values()), np.nanquantile(np.abs(runs), 0.25)
    )
    inside = runs[np.abs(runs).max(axis=1) <= reach]
    # Runs may stop far short of a minimum, so the picture also takes in those that lie downhill from around them.
    turns = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    around = 3 * max(np.abs(inside).max(), 1.0) * np.column_stack([np.cos(turns), np.sin(turns)])
    inside = np.concatenate([inside, list(map(objective.nearest_minimum, around))])
    inside = inside[np.abs(inside).max(axis=1) <= reach]
    low, high = inside.min(axis=0), inside.max(axis=0)
    margin = 0.35 * max(*(high - low), 1.0)
    across, up = np.meshgrid(*np.linspace(low - margin, high + margin, _RESOLUTION).T)
    heights = objective.values(np.column_stack([across.ravel(), up.ravel()])).reshape(up.shape)
    heights = np.maximum(heights, max(heights.max(), 1e-12) * 1e-5)

    figure = Figure((7.5, 5.6), dpi=110)
    axes, scale = figure.add_axes((0.1, 0.09, 0.7, 0.84)), figure.add_axes((0.82, 0.09, 0.03, 0.84))
    levels = np.geomspace(heights.min(), heights.max() * 1.001, 25)
    filled = axes.contourf(across, up, heights, levels, norm=LogNorm(), cmap="Greys", alpha=0.55)
    figure.colorbar(filled, scale, label=plots.LABELS["J"], ticks=levels[::4], format="%.2g")
    for number, (label, each) in enumerate(paths.items()):
        colour = plots.COLOURS[number % len(plots.COLOURS)]
        layer = 2 + 1 / (1 + np.nansum(np.abs(np.diff(each[0], axis=0))))  # a long path must not hide a short one
        for order, run in enumerate(each[:_PATHS]):
            axes.plot(*run.T, color=colour, linewidth=1.1, alpha=0.8, label=None if order else label, zorder=layer)
            axes.plot(*run[-1], "o", color=colour, markersize=4, zorder=layer)
        axes.plot(
            *each[0, 0], "s", color="black", markersize=5, zorder=4, label="start" if number == len(paths) - 1 else None
        )
    minima = _minima(objective, across, up, heights)
    if len(minima):
        axes.plot(
            *minima.T, "*", color="#F0E442", markeredgecolor="black", markersize=13, zorder=4, label="local minimum"
        )
    axes.set(xlabel="θ₁", ylabel="θ₂", xlim=across[0, [0, -1]], ylim=up[[0, -1], 0])
    axes.set_title(title, parse_math=False)
    for text in axes.legend(fontsize=9).get_texts():
        text.set_parse_math(False)
    return plots.save(figure, path)


def _minima(objective: Objective, across: np.ndarray, up: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The low points of the grid, each followed downhill: a slanting valley has many that are none."""
    lowest = np.flatnonzero(ndimage.minimum_filter(heights, 9) == heights)
    found: list[np.ndarray] = []
    cell = across[0, 1] - across[0, 0]
    for place in lowest[np.argsort(heights.flat[lowest])][:12]:
        point = objective.nearest_minimum([across.flat[place], up.flat[place]])
        within = across.min() < point[0] < across.max() and up.min() < point[1] < up.max()
        if within and all(np.abs(point - other).max() > 3 * cell for other in found):
            found.append(point)
    return np.array(found)
