"""The one driver of all learning. It cuts a run into chunks, between which Python follows the schedules, lets
observers look, and hears Ctrl-C. Where chunks end never changes the weights.
"""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from gq_agent.support.aliases import Options
from gq_agent.support.errors import DivergenceError
from gq_agent.training.actors import Actors

_CHUNK_SECONDS = 0.05

type OnStep = Callable[[Options], bool]  # takes Stable-Baselines3's locals; False stops the run


class Stream(Protocol):
    """Where transitions come from: an environment, a vector of them, logged data, or a cohort's environments."""

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        """Make at least `n_steps` transitions. False if `on_step` stopped it."""


class AgentStream(Stream, Protocol):
    """A stream that feeds one agent."""

    actors: Actors


class Timetable(Protocol):
    """What is due at which step: an agent's `LearningState`, or a cohort."""

    next_review: int  # the step at which `review` is due

    @property
    def steps(self) -> int: ...

    def review(self) -> None: ...


class Observer:
    """Something that looks at a run between its chunks: a log, a callback, a recorder of curves."""

    def start(self) -> None:
        """Compiling is over, and the first step is next."""

    def pause(self, at_point: bool) -> bool:
        """A chunk is over, perhaps at a point of the curves. False stops the run."""
        return True

    def finish(self, cut_short: bool) -> None:
        """The run is over. It was `cut_short` by divergence or by Ctrl-C, if an exception is on its way."""


class Progress(Observer):
    """Shows how many steps have been made."""

    def __init__(self, timetable: Timetable, show: Callable[[int], None]) -> None:
        self._timetable = timetable
        self._show = show
        self._first_step = timetable.steps

    def pause(self, at_point: bool) -> bool:
        self._show(self._timetable.steps - self._first_step)
        return True


def drive(
    stream: Stream,
    timetable: Timetable,
    stop: int,
    interval: int,
    observers: Sequence[Observer],
    on_step: OnStep | None = None,
) -> None:
    """Advance to step `stop`. The points of the curves are the multiples of `interval`, and the last step."""
    stream.advance(0, on_step)
    for observer in observers:
        observer.start()
    chunk, going, steps = 256, True, timetable.steps
    try:
        while going and steps < stop:
            if steps >= timetable.next_review:
                timetable.review()
            point = min(steps - steps % interval + interval, stop)
            size = min(point, timetable.next_review, steps + chunk) - steps
            started = time.perf_counter()
            going = stream.advance(size, on_step)
            seconds = time.perf_counter() - started
            chunk = max(min(8 * chunk, int(size * _CHUNK_SECONDS / max(seconds, 1e-7))), 16)
            steps = timetable.steps
            at_point = steps >= point or not going
            for observer in observers:
                going = observer.pause(at_point) and going
    except DivergenceError, KeyboardInterrupt:
        for observer in observers:
            observer.finish(cut_short=True)  # the curves of such a run are results too
        raise
    for observer in observers:
        observer.finish(cut_short=False)
