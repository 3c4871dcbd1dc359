"""Cutting a run into chunks, so that Python can log, follow schedules and hear Ctrl-C in between."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from gq_agent.core.learner import Learner

_CHUNK_SECONDS = 0.05


OnStep = Callable[[dict[str, Any]], bool]  # takes Stable-Baselines3's locals; False stops the run


class Stream(Protocol):
    """Where transitions come from: an environment, a vector of them, or logged data."""

    learner: Learner

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        """Make at least `n_steps` transitions. False if `on_step` stopped it."""


def run_chunks(stream: Stream, stop: int, interval: int, on_step: OnStep | None = None) -> Iterator[bool]:
    """Advance to step `stop`. After each chunk, yield whether it ends at a point of the curves.

    Points are the multiples of `interval`, and the last step. Where chunks end never changes the weights.
    """
    weights, chunk, going = stream.learner.weights, 256, True
    steps = weights.steps
    while going and steps < stop:
        if steps >= weights.knot:
            weights.follow_schedules()
        point = min(steps - steps % interval + interval, stop)
        size = min(point, weights.knot, steps + chunk) - steps
        started = time.perf_counter()
        going = stream.advance(size, on_step)
        seconds = time.perf_counter() - started
        chunk = max(min(8 * chunk, int(size * _CHUNK_SECONDS / max(seconds, 1e-7))), 16)
        steps = weights.steps
        yield steps >= point or not going
