"""Cutting a run into chunks, so that Python can log, follow schedules and hear Ctrl-C in between."""

from __future__ import annotations

import time
from collections.abc import Iterator

from gq_agent.training.streams import OnStep, Stream

_CHUNK_SECONDS = 0.05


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
