"""Step sizes and exploration rates that change over a run.

Compiled code follows one straight `Segment` at a time, and returns to Python for the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gq_agent import checks
from gq_agent.notation import Named, from_text, to_text

OPEN_ENDED_STEPS = 100_000


class Segment(NamedTuple):
    """Between steps `start` and `end` the rate is `value + slope * (step - start)`."""

    value: float
    slope: float
    start: int
    end: int

    def at(self, step: float) -> float:
        return self.value + self.slope * (min(step, self.end) - self.start)

    @property
    def area(self) -> float:
        return self.at((self.start + self.end - 1) / 2) * (self.end - self.start)


@dataclass(frozen=True)
class Schedule(Named):
    """A rate as a function of the step and of the run's total length."""

    family = "schedule"
    kinds: ClassVar[dict[str, Any]] = {}

    def at(self, step: int, total: int) -> float:
        raise NotImplementedError

    def _knots(self, step: int, total: int) -> tuple[int, int]:
        """The stretch around `step` over which the schedule is taken as straight."""
        return 0, total

    def segment(self, step: int, total: int) -> Segment:
        start, end = self._knots(step, total)
        first, last = self.at(start, total), self.at(end, total)
        return Segment(first, (last - first) / max(end - start, 1), start, end)

    def segments(self, step: int, total: int) -> Iterator[Segment]:
        while step < total:
            whole = self.segment(step, total)
            yield Segment(whole.at(step), whole.slope, step, min(whole.end, total))
            step = whole.end

    def steady(self) -> float:
        """The rate for a loop of unknown length: the mean over a run of `OPEN_ENDED_STEPS`."""
        pieces = list(self.segments(0, OPEN_ENDED_STEPS))
        return float(
            np.dot(
                [p.at((p.start + p.end) / 2) for p in pieces], [(p.end - p.start) / OPEN_ENDED_STEPS for p in pieces]
            )
        )

    def draw_step(self, first: int, total: int, rng: np.random.Generator) -> int:
        """Theorem 1's M: a step count in (first, total], with P(M = k) ∝ the rate of step k."""
        pieces = list(self.segments(first, total))
        areas = np.array([piece.area for piece in pieces])
        if not areas.sum() > 0:
            raise ValueError("random_stop needs a step size alpha above 0")
        piece = pieces[rng.choice(len(pieces), p=areas / areas.sum())]
        peak = max(piece.value, piece.at(piece.end))
        while True:
            step = int(rng.integers(piece.start, piece.end))
            if rng.random() * peak < piece.at(step):
                return step + 1


@dataclass(frozen=True)
class Constant(Schedule):
    value: float

    def __str__(self) -> str:
        return to_text(self.value)

    def at(self, step: int, total: int) -> float:
        return self.value

    def steady(self) -> float:
        return self.value


@dataclass(frozen=True)
class LinearDecay(Schedule):
    """From `start` to `end` over the first `fraction` of the run, then `end`."""

    name = "linear"
    start: float
    end: float = 0.0
    fraction: float = 1.0

    def __post_init__(self) -> None:
        self._store(
            start=checks.number("A linear schedule's start", self.start),
            end=checks.number("A linear schedule's end", self.end),
            fraction=checks.number("A linear schedule's fraction", self.fraction, high=1),
        )

    def _corner(self, total: int) -> int:
        return max(round(self.fraction * total), 1)

    def at(self, step: int, total: int) -> float:
        share = min(step / self._corner(total), 1.0)
        return self.start * (1 - share) + self.end * share

    def _knots(self, step: int, total: int) -> tuple[int, int]:
        corner = self._corner(total)
        return (0, corner) if step < corner else (corner, total)


@dataclass(frozen=True)
class HorizonPower(Schedule):
    """Theorem 1's step size: `scale` · T^−`exponent`, constant over a run of T steps."""

    name = "horizon"
    exponent: float
    scale: float = 1.0

    def __post_init__(self) -> None:
        self._store(
            exponent=checks.number("A schedule's exponent", self.exponent, high=10),
            scale=checks.number("A schedule's scale", self.scale),
        )

    def at(self, step: int, total: int) -> float:
        return self.scale * max(total, 1) ** -self.exponent


@dataclass(frozen=True)
class PowerDecay(HorizonPower):
    """`scale` · (1 + step)^−`exponent`, joined by straight lines between steps 1% apart."""

    name = "power"

    def at(self, step: int, total: int) -> float:
        return self.scale * (1 + step) ** -self.exponent

    def _knots(self, step: int, total: int) -> tuple[int, int]:
        width = 1 << max(step.bit_length() - 8, 0)
        return step - step % width, step - step % width + width


@dataclass(frozen=True)
class Remaining(Schedule):
    """Stable-Baselines3's kind of schedule: a function of the share of the run that remains."""

    KNOTS: ClassVar[int] = 1_000
    setting: str
    function: Callable[[float], float]

    def __str__(self) -> str:
        return "a function"

    def at(self, step: int, total: int) -> float:
        remaining = max(1 - step / max(total, 1), 0.0)
        return checks.number(f"{self.setting}({remaining:g})", self.function(remaining))

    def _knots(self, step: int, total: int) -> tuple[int, int]:
        width = max(total // self.KNOTS, 1)
        start = step - step % width
        return start, min(start + width, total)


def as_schedule(setting: str, value: Any) -> Schedule:
    if isinstance(value, str):
        value = from_text(value)
    if isinstance(value, str):
        try:
            return Schedule.parse(value)
        except ValueError as error:
            raise ValueError(f"{setting} must be a number or a schedule. {error}") from None
    if isinstance(value, Schedule):
        return value
    if callable(value):
        return Remaining(setting, value)
    return Constant(checks.number(setting, value))
