"""Stable-Baselines3's callbacks, and a kind that keeps the fused loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from gq_agent import checks


class Periodic:
    """Calls `function(agent)` between chunks of steps, about every `seconds`. Returning False stops the run.

    Stable-Baselines3's callbacks see every step, which rules out the fused loop. This one does not.
    """

    def __init__(self, function: Callable[[Any], Any], seconds: float = 0.0) -> None:
        self._function, self._seconds = function, checks.number("seconds", seconds)
        self._last = time.monotonic()

    def on_pause(self, agent: Any) -> bool:
        if time.monotonic() - self._last < self._seconds:
            return True
        answer = self._function(agent)
        self._last = time.monotonic()
        return answer is None or bool(answer)


class Callbacks:
    """Whatever `learn` was given as `callback`, called in Stable-Baselines3's order."""

    def __init__(self, callback: Any) -> None:
        given = [] if callback is None else list(callback) if isinstance(callback, list | tuple) else [callback]
        self.periodic = [each for each in given if isinstance(each, Periodic)]
        self._objects = [each for each in given if hasattr(each, "on_step") and not isinstance(each, type)]
        self._functions = [each for each in given if each not in self.periodic + self._objects]
        for function in self._functions:
            if not callable(function) or isinstance(function, type):
                raise TypeError(
                    f"callback must be a callback object, f(locals, globals) or a list, not {checks.brief(function)}"
                )
        self.per_step = bool(self._objects or self._functions)
        self._locals: dict[str, Any] = {}

    def start(self, agent: Any, **names: Any) -> None:
        if self.per_step:
            self._locals = {"self": agent, "env": agent.get_env() if self._objects else agent.env, **names}
        for callback in self._objects:
            callback.init_callback(agent)
        self.tell("on_training_start", self._locals, globals())

    def tell(self, event: str, *arguments: Any) -> None:
        for callback in self._objects:
            getattr(callback, event)(*arguments)

    def on_step(self, step_locals: dict[str, Any]) -> bool:
        self._locals.update(step_locals)
        going = True
        for callback in self._objects:
            callback.update_locals(step_locals)
            going = bool(callback.on_step()) and going
        for function in self._functions:
            going = bool(function(self._locals, globals())) and going
        return going
