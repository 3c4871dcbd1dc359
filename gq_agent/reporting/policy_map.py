"""The value function and the greedy policy, where the state is a grid or has two dimensions."""

import gymnasium as gym
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from gq_agent.environments.mdp import FiniteMDP
from gq_agent.reporting.plots import COLOURS
from gq_agent.training.state import AgentState

_RESOLUTION = 160
_VALUE = "value of the greedy action"


def _values_and_actions(known: AgentState, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    actions = known.decide(None, rows)[:, 0]
    return known.values.action_values(rows)[np.arange(len(rows)), actions], actions


def draw_policy(known: AgentState, env: gym.Env, mdp: FiniteMDP | None) -> Figure | None:
    base, reader = env.unwrapped, known.values.reader
    grid = (base.nrow, base.ncol) if hasattr(base, "nrow") and hasattr(base, "ncol") else getattr(base, "shape", ())
    if len(known.actions.heads) > 1:
        return None
    if mdp and np.shape(grid) == (2,) and np.prod(grid) == reader.n_states:
        return _draw_grid(known, mdp, tuple(grid))
    if reader.width == 2 and (bounds := known.values.bounds()) is not None:
        return _draw_plane(known, bounds)
    return None


def _draw_grid(known: AgentState, mdp: FiniteMDP, shape: tuple[int, ...]) -> Figure:
    values, actions = _values_and_actions(known, known.values.reader.state_rows(mdp.n_states))
    cells = np.transpose(np.unravel_index(np.arange(mdp.n_states), shape))
    # An action's arrow is the way that it moves on average, jumps aside.
    moves = cells[mdp.outcomes.successor] - cells[mdp.outcomes.state]
    weights = mdp.outcomes.probability * (np.abs(moves).sum(axis=1) == 1)
    drift = np.transpose([np.bincount(mdp.outcomes.action, weights * along) for along in moves.T])
    arrows = ["↑↓←→"[np.argmax([-down, down, -right, right])] for down, right in drift]

    figure = Figure((7.5, max(min(6.0 * shape[0] / shape[1], 5.5), 1.8) + 1.0), dpi=110, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        np.where(mdp.acted_in, values, np.nan).reshape(shape), cmap=colormaps["viridis"].with_extremes(bad="0.88")
    )
    for state in np.flatnonzero(mdp.acted_in):
        colour = "black" if np.asarray(image.norm(values[state])) > 0.55 else "white"
        axes.text(
            cells[state, 1],
            cells[state, 0],
            arrows[actions[state]],
            ha="center",
            va="center",
            color=colour,
            fontsize=min(200 / max(shape), 22),
        )
    axes.set(title="Value and greedy policy (grey: never acted in)", xlabel="column", ylabel="row")
    axes.locator_params(integer=True)
    figure.colorbar(image, label=_VALUE)
    return figure


def _draw_plane(known: AgentState, bounds: np.ndarray) -> Figure:
    reader = known.values.reader
    sides = [
        np.unique(np.linspace(low, high, _RESOLUTION).round()) if discrete else np.linspace(low, high, _RESOLUTION)
        for low, high, discrete in zip(*bounds, reader.columns.discrete, strict=True)
    ]
    across, up = np.meshgrid(*sides)
    values, actions = _values_and_actions(known, np.column_stack([across.ravel(), up.ravel()]))
    first, n_actions = known.actions.first or 0, known.actions.count
    palette = (
        ListedColormap(COLOURS[:n_actions]) if n_actions <= len(COLOURS) else colormaps["cividis"].resampled(n_actions)
    )

    figure = Figure((9.5, 4.0), dpi=110, layout="constrained")
    left, right = figure.subplots(1, 2)
    across, up = across + reader.origin[0], up + reader.origin[1]
    figure.colorbar(left.pcolormesh(across, up, values.reshape(up.shape)), label=_VALUE)
    mesh = right.pcolormesh(
        across, up, first + actions.reshape(up.shape), cmap=palette, vmin=first - 0.5, vmax=first + n_actions - 0.5
    )
    figure.colorbar(mesh, label="action", ticks=range(first, first + n_actions, n_actions // 12 + 1))
    for axes, title in ((left, "Value function"), (right, "Greedy policy")):
        axes.set(title=title, xlabel="observation[0]", ylabel="observation[1]")
    return figure
