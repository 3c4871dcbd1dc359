"""A sweep's metric against one setting."""

from pathlib import Path

import numpy as np

from gq_agent.reporting import plots
from gq_agent.runs.names import safe_name
from gq_agent.schedules import as_schedule
from gq_agent.support.aliases import Json
from gq_agent.support.notation import to_text

_LINES = 5
Row = Json  # of a sweep's summary


def _step_sizes(name: str, values: list[object]) -> dict[object, float] | None:
    """Where each value lies on a logarithmic axis, if they are step sizes that have such a place."""
    if name not in ("alpha", "beta") or any(isinstance(value, str) and "linear" not in value for value in values):
        return None
    starts = {value: as_schedule(name, value).at(0, 1) for value in values}
    return starts if min(starts.values()) > 0 and len(set(starts.values())) == len(values) else None


def draw_sensitivity(folder: Path, label: str, name: str, metric: str, rows: list[Row], ranked: list[Row]) -> Path:
    """A line for each combination of the other settings: the best few, if there are many."""
    lines: dict[str, list[Row]] = {}
    for row in ranked:
        others = {other: to_text(value) for other, value in row["values"].items() if other != name}
        key = ", ".join(f"{other} {value}".removeprefix("algorithm ") for other, value in others.items())
        lines.setdefault(key, []).append(row)
    values = list(dict.fromkeys(row["values"][name] for row in rows))
    sizes = _step_sizes(name, values)
    places = sizes or {value: float(number) for number, value in enumerate(values)}

    title = f"Sensitivity to {name}: {label}"
    if len(lines) > _LINES:
        title += f" (best {_LINES} lines of {len(lines)})"
    figure, all_axes = plots.panels(2, title, legend=True)
    for kind, axes in zip(("area", "final"), all_axes, strict=True):
        for number, (key, line) in enumerate(list(lines.items())[:_LINES]):
            line = sorted(line, key=lambda row: places[row["values"][name]])
            x, style = np.array([places[row["values"][name]] for row in line]), plots.line_style(number)
            diverged = np.array([row["diverged"] > 0 for row in line])
            # A diverged J would flatten all the rest, so it is marked at the top edge in place of being drawn.
            mean, low, high = np.where(
                diverged & (metric in ("J", "value_error")), np.nan, np.transpose([row[kind] for row in line])
            )
            axes.plot(x, mean, marker="o", markersize=4, label=key or "mean, with 95% band", **style)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
            if diverged.any():
                height, along = np.full(diverged.sum(), 0.97 - 0.04 * number), axes.get_xaxis_transform()
                axes.scatter(x[diverged], height, marker="x", color=style["color"], transform=along)
        plots.label_metric(axes, "greedy_return" if (kind, metric) == ("final", "return") else metric)
        axes.set_title("mean over the run" if kind == "area" else "at the end", fontsize=10)
        axes.set(xlabel=name, xscale="log" if sizes else "linear")
        axes.tick_params(which="minor", bottom=False, labelbottom=False)
        low, high = min(places.values()), max(places.values())
        axes.set_xlim((low / 1.3, high * 1.3) if sizes else (low - 0.3, high + 0.3))
        ticks = sorted(places, key=places.__getitem__)[:: len(places) // 7 + 1]
        texts = [f"{sizes[value]:.3g}" if sizes else to_text(value).replace(":", ":\n", 1) for value in ticks]
        axes.set_xticks([places[value] for value in ticks], texts, parse_math=False, fontsize=10 if sizes else 7)
    if any(row["diverged"] for row in rows):
        all_axes[0].scatter([], [], marker="x", color="black", label="some runs diverged")
    plots.add_legend(figure, all_axes[0])
    return plots.save(figure, folder / f"sensitivity_{safe_name(name)}.png")
