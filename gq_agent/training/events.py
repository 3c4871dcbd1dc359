"""Stable-Baselines3's callbacks that act only every so many steps. In between, the fused loop can run."""

from collections.abc import Iterator, Sequence

from gq_agent.schedules import NEVER
from gq_agent.support.aliases import SB3
from gq_agent.training.driver import OnStep
from gq_agent.training.single_stream import SingleStream

_MODULE = "stable_baselines3.common.callbacks"
_PERIODS = {
    "CheckpointCallback": "save_freq",
    "EvalCallback": "eval_freq",
    "EveryNTimesteps": "n_steps",
    "LogEveryNTimesteps": "n_steps",
}
_SHORTEST_PERIOD = 8  # with less, stopping and starting costs more than it saves


def _kind(callback: SB3) -> str | None:
    """The name of the class, if it is SB3's own and unchanged: a subclass may do anything at any step."""
    unchanged = type(callback).__module__ == _MODULE and not {"on_step", "_on_step"} & vars(callback).keys()
    return type(callback).__name__ if unchanged else None


def _flattened(callbacks: Sequence[SB3]) -> Iterator[SB3]:
    for callback in callbacks:
        yield callback
        if _kind(callback) == "CallbackList":
            yield from _flattened(callback.callbacks)


def are_periodic(callbacks: Sequence[SB3]) -> bool:
    for callback in _flattened(callbacks):
        if _kind(callback) != "CallbackList":
            period = getattr(callback, _PERIODS.get(_kind(callback) or "", ""), None)
            if type(period) is not int or period < _SHORTEST_PERIOD:
                return False
    return True


def _quiet_steps(callback: SB3, steps: int) -> int:
    """How many steps from now on the callback would do nothing but count."""
    setting = _PERIODS.get(type(callback).__name__)
    if setting is None:  # a list
        return NEVER
    period = getattr(callback, setting)
    if type(period) is not int or period <= 0:  # as a callback may set it, during the run
        return 0
    if setting == "n_steps":
        return max(callback.last_time_trigger + period - steps - 1, 0)
    return -(callback.n_calls + 1) % period


class BetweenEvents:
    """A stream that calls periodic callbacks only at the steps where one of them is due, and counts the rest."""

    def __init__(self, stream: SingleStream, callbacks: Sequence[SB3]) -> None:
        self._stream = stream
        self.actors = stream.actors
        self._callbacks = list(_flattened(callbacks))

    def _skip(self, n_steps: int) -> None:
        learning = self.actors.learning
        first = learning.steps
        try:
            self._stream.advance(n_steps, None)
        finally:
            for callback in self._callbacks:
                callback.n_calls += learning.steps - first
                callback.num_timesteps = learning.steps

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        learning = self.actors.learning
        stop = learning.steps + n_steps
        while True:
            quiet = min(stop - learning.steps, *(_quiet_steps(each, learning.steps) for each in self._callbacks))
            self._skip(quiet)
            if learning.steps == stop:
                return True
            if not self._stream.advance(1, on_step):
                return False
