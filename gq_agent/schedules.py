"""Step sizes and exploration rates that change over a run.

Compiled code follows one straight `Segment` at a time, and returns to Python for the next.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gq_agent.support import checks
from gq_agent.support.notation import Named, from_text, to_text

NEVER = 2**62
OPEN_ENDED_STEPS = 100_000


class Segment(NamedTuple):
    """Between steps `start` and `end` the rate is `value + slope * (step - start)`."""

    value: float
    slope: float
    start: int
    end: int

    @classmethod
    def joining(cls, first: float, last: float, start: int, end: int) -> Segment:
        return cls(first, (last - first) / max(end - start, 1), start, end)

    def at(self, step: float) -> float:
        return self.value + self.slope * (min(step, self.end) - self.start)

    @property
    def area(self) -> float:
        return self.at((self.start + self.end - 1) / 2) * (self.end - self.start)


class Plan(NamedTuple):
    """The steps of the latest call of `learn` or `plan`. Both are 0 before the first."""

    start: int = 0
    end: int = 0
    patience: float = 1.0  # roughly, the steps that this problem takes to learn; see `Annealed`


@dataclass(frozen=True)
class Schedule(Named):
    """A rate as a function of the step and of the run's total length."""

    family = "schedule"
    kinds: ClassVar[dict[str, type]] = {}

    def at(self, step: int, total: int) -> float:
        raise NotImplementedError

    def _stretch(self, step: int, total: int) -> tuple[int, int]:
        """The stretch around `step` over which the schedule is taken as straight."""
        return 0, total

    def segment(self, step: int, plan: Plan) -> Segment:
        """The straight stretch that `step` is in. Past the plan's end, the rate stays where it ended."""
        if step >= plan.end:
            return Segment(self.at(plan.end, plan.end) if plan.end else self._mean(), 0.0, 0, NEVER)
        start, end = self._stretch(step, plan.end)
        return Segment.joining(self.at(start, plan.end), self.at(end, plan.end), start, end)

    def segments(self, step: int, plan: Plan) -> Iterator[Segment]:
        """The stretches from `step` to the plan's end."""
        while step < plan.end:
            whole = self.segment(step, plan)
            yield Segment(whole.at(step), whole.slope, step, min(whole.end, plan.end))
            step = whole.end

    def _mean(self) -> float:
        """The rate for a loop of unknown length: the mean over a run of `OPEN_ENDED_STEPS`."""
        pieces = list(self.segments(0, Plan(0, OPEN_ENDED_STEPS)))
        return sum(p.at((p.start + p.end) / 2) * ((p.end - p.start) / OPEN_ENDED_STEPS) for p in pieces)

    def draw_step(self, first: int, plan: Plan, rng: np.random.Generator) -> int:
        """Theorem 1's M: a step count after `first` and within the plan, with P(M = k) ∝ the rate of step k."""
        pieces = list(self.segments(first, plan))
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

    def _stretch(self, step: int, total: int) -> tuple[int, int]:
        corner = self._corner(total)
        return (0, corner) if step < corner else (corner, total)


@dataclass(frozen=True)
class Annealed(LinearDecay):
    """`LinearDecay` in a first call of `learn`, which keeps learning in later ones.

    Each later call falls to `end` again, from a height that shrinks with the steps taken before it. Past the
    plan's end, the rate climbs without a jump to the mean of such a fall, and follows that height down.
    """

    name = "annealed"

    def _height(self, step: int, plan: Plan) -> float:
        return (self.start - self.end) * (1 + step / plan.patience) ** -0.75

    def _unplanned(self, step: int, plan: Plan) -> float:
        climb = min((step - plan.end + 1) / self._climb_steps(plan), 1.0) if plan.end else 1.0
        return self.end + climb * self._height(step, plan) * self.fraction / 2

    @staticmethod
    def _climb_steps(plan: Plan) -> int:
        return max(math.ceil(min(plan.end, plan.patience) / 10), 100)

    def segment(self, step: int, plan: Plan) -> Segment:
        if step >= plan.end:  # stretches that double in length, the first being the climb
            unit = self._climb_steps(plan)
            doubling = ((step - plan.end) // unit).bit_length()
            start, end = plan.end + unit * (2**doubling // 2), plan.end + unit * 2**doubling
            return Segment.joining(self._unplanned(start, plan), self._unplanned(end, plan), start, end)
        corner = plan.start + self._corner(plan.end - plan.start)
        if step < corner:
            first = self.end + self._height(plan.start, plan) if plan.start else self.start
            return Segment.joining(first, self.end, plan.start, corner)
        return Segment(self.end, 0.0, corner, plan.end)


@dataclass(frozen=True)
class Normalized(Annealed):
    """An `Annealed` α, divided by the largest ‖φ‖²."""

    name = "normalized"


@dataclass(frozen=True)
class Adaptive(Normalized):
    """The default α: a `Normalized` one, of which each weight takes a share that falls with use and with noise."""

    name = "adaptive"

    def _height(self, step: int, plan: Plan) -> float:
        return self.start - self.end  # the shares fall already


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

    def _stretch(self, step: int, total: int) -> tuple[int, int]:
        width = 1 << max(step.bit_length() - 8, 0)
        return step - step % width, step - step % width + width

    def segment(self, step: int, plan: Plan) -> Segment:
        return super().segment(step, Plan(0, NEVER) if plan.end else plan)  # it needs no end


@dataclass(frozen=True)
class TimesAlpha(Schedule):
    """`share` times whatever α is at each step."""

    name = "times-alpha"
    share: float = 1.0

    def __post_init__(self) -> None:
        self._store(share=checks.number("A share of alpha", self.share))

    def at(self, step: int, total: int) -> float:
        raise ValueError(f"{self} is for a step size other than alpha")


@dataclass(frozen=True)
class Remaining(Schedule):
    """Stable-Baselines3's kind of schedule: a function of the share of the run that remains."""

    STRETCHES: ClassVar[int] = 1_000
    setting: str
    function: Callable[[float], float]

    def __str__(self) -> str:
        return "a function"

    def at(self, step: int, total: int) -> float:
        remaining = max(1 - step / max(total, 1), 0.0)
        return checks.number(f"{self.setting}({remaining:g})", self.function(remaining))

    def _stretch(self, step: int, total: int) -> tuple[int, int]:
        width = max(total // self.STRETCHES, 1)
        start = step - step % width
        return start, min(start + width, total)


type Rate = float | str | Schedule | Callable[[float], float]


def as_schedule(setting: str, value: object) -> Schedule:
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
