"""Kernels without the code that a run's settings switch off.

The general kernel reads those settings at run time, so changing them compiles nothing. On a small problem with no
aids, that costs up to a quarter of the speed. So long runs of that kind get a kernel of their own, with equal results.
"""

from collections.abc import Sequence

import numpy as np

from gq_agent.loops.workspace import Spec
from gq_agent.policies import HeldEpsilonGreedy
from gq_agent.settings import Settings

LONG_RUN = 2**20  # steps, in all of a cohort's runs


def is_unaided(settings: Settings) -> bool:
    holds_actions = isinstance(settings.behavior_policy, HeldEpsilonGreedy)
    return settings.textbook and not (settings.tracks_usage or settings.replay or holds_actions)


def lean_spec(spec: Spec, all_settings: Sequence[Settings], n_steps: int) -> Spec:
    """For runs with any of these settings, of `n_steps` in all."""
    if n_steps < LONG_RUN or not all(map(is_unaided, all_settings)):
        return spec
    constants = np.array([list(settings.constants.values()) for settings in all_settings])
    task = spec.task._replace(
        context=spec.context._replace(unaided=True),
        may_aid=False,
        may_project=any(settings.radius for settings in all_settings),
        zero_constants=tuple(np.flatnonzero(~constants.any(axis=0)).tolist()),
    )
    return spec._replace(task=task)
