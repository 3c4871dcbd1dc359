"""A picture of what a policy is worth, what it does, how that differs from a log, and which columns matter."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gq_agent.data.transitions import Transitions
from gq_agent.features.functions import FunctionReader
from gq_agent.offline.log import Log
from gq_agent.reporting import plots
from gq_agent.reporting.intervals import Interval
from gq_agent.spaces.schema import PERIODS, Column, Kind
from gq_agent.support.text import printable
from gq_agent.training.state import AgentState

_ROWS, _BINS, _MOST_BARS, _COLUMNS_SHOWN = 5_000, 5, 8, 3
_MOST_ACTIONS = 7  # rarer ones share a colour


def _short(label: object, width: int = 14) -> str:
    text = f"{label:.3g}" if isinstance(label, float) else printable(label) or "(empty)"
    return text if len(text) <= width else f"{text[: width - 1]}…"


def importances(state: AgentState, rows: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """For each column, the share of decisions that change when its values are shuffled."""
    order, shares = np.random.default_rng(0).permutation(len(rows)), np.zeros(rows.shape[1])
    for column in range(rows.shape[1]):
        shuffled = rows.copy()
        shuffled[:, column] = rows[order, column]
        if state.schema and (masks := state.schema.allowed(shuffled)) is not None:
            shuffled = np.where(masks.any(axis=1, keepdims=True), shuffled, rows)
        shares[column] = (state.decide(None, shuffled) != choices).any(axis=1).mean()
    return shares


def _bins(column: Column, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each value's bar, or −1; and the bars' labels."""
    if np.isnan(values).any():
        bars, labels = np.full(len(values), -1), list[str]()
        if (known := ~np.isnan(values)).any():
            bars[known], labels = _bins(column, values[known])
        return np.where(known, bars, len(labels)), [*labels, "(none)"]
    if column.labels is not None:
        counts = np.bincount(values.astype(int), minlength=len(column.labels))
        common = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_BARS, np.count_nonzero(counts))])
        bars = np.full(len(counts), -1)
        bars[common] = np.arange(len(common))
        return bars[values.astype(int)], [_short(column.labels[each], 9) for each in common]
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS + 1)[:-1]))
    starts = edges.astype("M8[D]") if column.kind is Kind.TIME else [f"{edge:.3g}" for edge in edges]
    return np.searchsorted(edges, values, side="right") - 1, [f"{start}+" for start in starts]


def _stacks(axes: Axes, bars: np.ndarray, labels: list[str], sides: list[np.ndarray], actions: list[str]) -> None:
    """For each bar, the shares of the actions: the log's on the left and pale, the policy's on the right."""
    for side, (taken, offset, alpha) in enumerate(zip(sides, (-0.2, 0.2), (0.45, 1.0), strict=True)):
        counts = np.zeros((len(actions), len(labels)))
        np.add.at(counts, (taken[bars >= 0], bars[bars >= 0]), 1)
        shares = counts / np.maximum(counts.sum(axis=0), 1)
        for number, (share, top) in enumerate(zip(shares, shares.cumsum(axis=0), strict=True)):
            label = f" {actions[number]}" if side else None  # the space keeps a label that starts with _
            axes.bar(
                np.arange(len(labels)) + offset,
                share,
                0.37,
                top - share,
                color=plots.COLOURS[number],
                alpha=alpha,
                label=label,
            )
    axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=30 if sum(map(len, labels)) > 32 else 0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylabel("log (pale) and policy")
    axes.grid(False)


def _draw_values(axes: Axes, estimates: dict[str, Interval]) -> None:
    for place, each in enumerate(estimates.values()):
        axes.plot([each.low, each.high], [-place] * 2, color="black" if place else "0.5")
        axes.plot(each.mean, -place, "o", color="black" if place else "0.5")
    axes.axvline(next(iter(estimates.values())).mean, color="0.5", linestyle=":")
    axes.set_yticks(-np.arange(len(estimates)), [textwrap.fill(title, 13) for title in estimates], fontsize=8)
    axes.set(xlabel="discounted return, with 95% interval", ylim=(0.5 - len(estimates), 0.5))


def _actions(state: AgentState, logged: np.ndarray, chosen: np.ndarray) -> tuple[list[np.ndarray], list[str]]:
    """Both as numbers of colours, and the colours' labels."""
    kinds, places, counts = np.unique(np.concatenate([logged, chosen]), axis=0, return_inverse=True, return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_ACTIONS])
    colours = np.full(len(kinds), len(common))
    colours[common] = np.arange(len(common))
    actions = state.actions.to_env(kinds[common])
    labels = [_short(each, 20) for each in (state.schema.action.decode(actions) if state.schema else actions).tolist()]
    return np.split(colours[places.ravel()], 2), [*labels, "others"] if len(kinds) > len(common) else labels


def draw(path: Path, title: str, estimates: dict[str, Interval], state: AgentState, data: Transitions) -> None:
    data = data.part(np.random.default_rng(0).random(len(data)) < _ROWS / len(data))
    reader, log = state.values.reader, Log(state, data)
    rows, logged = log.experience.rows.astype(float), log.experience.choices
    choices = state.decide(log.data.observations, rows)
    sides, actions = _actions(state, logged, choices)
    readable = (
        not isinstance(reader, FunctionReader)
        and reader.width <= 128
        and not (state.schema and not state.schema.columns)
    )
    shares = importances(state, rows, choices) if readable else np.zeros(0)
    columns = state.schema.columns if state.schema else [Column(f"observation[{at}]") for at in range(len(shares))]
    names = [f"{column.name}: {column.kind}" if column.kind in PERIODS else column.name for column in columns]
    ranked = np.argsort(-shares, kind="stable")

    with rc_context({"text.parse_math": False}):  # labels are text, whatever they hold
        figure, (values, overall, *others) = plots.panels(
            2 + readable + len(ranked[:_COLUMNS_SHOWN]), title, legend=True
        )
        _draw_values(values, estimates)
        _stacks(overall, np.zeros(len(rows), int), ["all decisions"], sides, actions)
        overall.set_xlabel(f"{(choices != logged).any(axis=1).mean():.0%} of them differ from the log's")
        if readable:
            top = ranked[:_MOST_BARS][::-1]
            others[0].barh(range(len(top)), shares[top], color="0.4")
            others[0].set_yticks(range(len(top)), [_short(names[at]) for at in top], fontsize=8)
            others[0].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            others[0].set_xlabel("decisions that change if it is shuffled")
        for axes, at in zip(others[1:], ranked, strict=False):
            _stacks(axes, *_bins(columns[at], rows[:, at] + reader.origin[at]), sides, actions)
            axes.set_xlabel(_short(names[at], 40))
        plots.add_legend(figure, overall)
        plots.save(figure, path)
