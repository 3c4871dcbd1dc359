"""Mountain Car (Moore 1990), compiled."""

import math

import numpy as np

from gq_agent import Dynamics, inline, uniform
from gq_envs.classic import ClassicControl
from gq_envs.compiling import CACHE_KEY

LEFT_WALL, RIGHT_WALL, GOAL, TOP_SPEED = -1.2, 0.6, 0.5, 0.07
ENGINE, GRAVITY = 0.001, 0.0025


_TAYLOR = tuple((-1) ** n / math.factorial(2 * n) for n in range(12))


@inline
def _cosine(angle: float) -> float:
    """math.cos to 1e-15 on the track, with no call: the double-angle rule on a short series."""
    if abs(angle) > 3.7:
        return math.cos(angle)
    c, x = _TAYLOR, 0.25 * angle * angle
    x2 = x * x
    x4 = x2 * x2
    half = (c[0] + c[1] * x + x2 * (c[2] + c[3] * x)) + x4 * (c[4] + c[5] * x + x2 * (c[6] + c[7] * x))
    half += x4 * x4 * (c[8] + c[9] * x + x2 * (c[10] + c[11] * x))
    return 2 * half * half - 1


@inline
def _reset(state: np.ndarray, _: tuple[()], rng: np.ndarray) -> None:
    state[0], state[1] = -0.6 + 0.2 * uniform(rng), 0.0


@inline
def _step(state: np.ndarray, action: int, _: tuple[()], rng: np.ndarray) -> tuple[float, bool]:
    acceleration = ENGINE * (action - 1) - GRAVITY * _cosine(3 * state[0])  # the hill's height is sin(3x)
    speed = min(max(state[1] + acceleration, -TOP_SPEED), TOP_SPEED)
    position = min(state[0] + speed, RIGHT_WALL)
    if position <= LEFT_WALL:
        position, speed = LEFT_WALL, max(speed, 0.0)
    state[0], state[1] = position, speed
    return -1.0, position >= GOAL and speed >= 0


@inline
def _observe(state: np.ndarray, _: tuple[()], out: np.ndarray) -> None:
    out[0], out[1] = state[0], state[1]


class MountainCar(ClassicControl):
    """A car too weak to climb a hill must first back up the other side.

    Observation: position and speed. Actions: push left, coast, push right. Reward: −1 a step, until the goal.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    stock_id = "MountainCar-v0"
    dynamics = Dynamics(_reset, _step, _observe, CACHE_KEY)
    state_size = 2
