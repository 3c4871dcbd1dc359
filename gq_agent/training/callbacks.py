"""Stable-Baselines3's callbacks, and a kind that keeps the fused loop."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from gq_agent.support import checks
from gq_agent.support.aliases import SB3, Options
from gq_agent.training.driver import AgentStream, Observer
from gq_agent.training.events import BetweenEvents, are_periodic
from gq_agent.training.single_stream import SingleStream

type Model = Any  # the public agent, which lies above this layer


class Periodic:
    """Calls `function(agent)` between chunks of steps, about every `seconds`. Returning False stops the run."""

    def __init__(self, function: Callable[[Model], object], seconds: float = 0.0) -> None:
        self._function, self._seconds = function, checks.number("seconds", seconds)
        self._last = time.monotonic()

    def on_pause(self, agent: Model) -> bool:
        if time.monotonic() - self._last < self._seconds:
            return True
        answer = self._function(agent)
        self._last = time.monotonic()
        return answer is None or bool(answer)


type Callback = Periodic | Callable[[Options, Options], bool] | SB3
type MaybeCallback = Callback | Sequence[Callback] | None


class Callbacks:
    """Whatever `learn` was given as `callback`, called in Stable-Baselines3's order."""

    def __init__(self, callback: MaybeCallback, agent: Model) -> None:
        given = [] if callback is None else list(callback) if isinstance(callback, list | tuple) else [callback]
        self._agent, self._periodic = agent, [each for each in given if isinstance(each, Periodic)]
        self._objects: list[SB3] = [each for each in given if hasattr(each, "on_step") and not isinstance(each, type)]
        self._functions: list[SB3] = [each for each in given if each not in self._periodic + self._objects]
        for function in self._functions:
            if not callable(function) or isinstance(function, type):
                raise TypeError(
                    f"callback must be a callback object, f(locals, globals) or a list, not {checks.brief(function)}"
                )
        self.any = bool(given)
        self.per_step = bool(self._objects or self._functions)
        self._locals: Options = {}

    def quickened(self, stream: AgentStream) -> AgentStream:
        """`stream`, or one that skips the steps at which no callback does anything."""
        if isinstance(stream, SingleStream) and self._objects and not self._functions and are_periodic(self._objects):
            return BetweenEvents(stream, self._objects)
        return stream

    def begin(self, **names: object) -> None:
        agent = self._agent
        if self.per_step:
            self._locals = {"self": agent, "env": agent.get_env() if self._objects else agent.env, **names}
        for callback in self._objects:
            callback.init_callback(agent)
        self.tell("on_training_start", self._locals, globals())

    def tell(self, event: str, *arguments: object) -> None:
        for callback in self._objects:
            getattr(callback, event)(*arguments)

    def on_step(self, step_locals: Options) -> bool:
        self._locals.update(step_locals)
        going = True
        for callback in self._objects:
            callback.update_locals(step_locals)
            going = bool(callback.on_step()) and going
        for function in self._functions:
            going = bool(function(self._locals, globals())) and going
        return going

    def on_pause(self) -> bool:
        answers = [each.on_pause(self._agent) for each in self._periodic]
        return all(answers)


class Rollouts(Observer):
    """Tells callbacks of each rollout, which is the stretch between two points. `log` comes between rollouts."""

    def __init__(self, callbacks: Callbacks, log: Observer, is_last: Callable[[], bool]) -> None:
        self._callbacks, self._log, self._is_last = callbacks, log, is_last

    def start(self) -> None:
        self._log.start()
        self._callbacks.tell("on_rollout_start")

    def pause(self, at_point: bool) -> bool:
        going = self._callbacks.on_pause()
        if going and at_point and not self._is_last():
            self._callbacks.tell("on_rollout_end")
            self._log.pause(at_point)
            self._callbacks.tell("on_rollout_start")
        return going

    def finish(self, cut_short: bool) -> None:
        if not cut_short:
            self._callbacks.tell("on_rollout_end")
        self._log.finish(cut_short)
        if not cut_short:
            self._callbacks.tell("on_training_end")
