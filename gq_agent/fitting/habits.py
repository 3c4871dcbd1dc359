"""Learning what the log did: the probability of each action, as a function of the observation."""

from __future__ import annotations

import dataclasses

import numpy as np

from gq_agent.data.coverage import Habits
from gq_agent.data.experience import Experience
from gq_agent.features.linear import LinearQ
from gq_agent.fitting.capacity import Chooser, simpler_features
from gq_agent.fitting.regression import Regression


def fit_habits(grid: LinearQ, experience: Experience) -> Habits:
    """Regress on whether each action was taken. `grid` reads `experience`'s rows, and is the finest that is tried."""
    n_actions, of_state = grid.layout.n_actions, LinearQ(grid.reader, grid.encoder.with_arguments(1))
    taken = np.zeros((len(experience), n_actions))
    np.put_along_axis(taken, experience.choices, 1.0, axis=1)
    states = dataclasses.replace(experience, choices=np.zeros((len(experience), 1), np.int64))
    linear, ridges, _ = Chooser([*simpler_features(of_state), of_state], states).choose(taken)
    regression = Regression(linear, states.rows, states.choices)
    by_action = [regression.fit(np.bincount(regression.pairs, column), ridges) for column in taken.T]
    return Habits(
        LinearQ(grid.reader, linear.encoder.with_arguments(n_actions), grid.heads), np.column_stack(by_action).ravel()
    )
