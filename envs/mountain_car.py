"""Mountain Car (Moore 1990), compiled."""

from __future__ import annotations

import math

import numpy as np

from gq_agent import Dynamics, uniform
from gq_envs.classic import ClassicControl
from gq_envs.compiling import CACHE_KEY, compiled

LEFT_WALL, RIGHT_WALL, GOAL, TOP_SPEED = -1.2, 0.6, 0.5, 0.07
ENGINE, GRAVITY = 0.001, 0.0025


@compiled
def _reset(state: np.ndarray, _: tuple[()], rng: np.ndarray) -> None:
    state[0], state[1] = -0.6 + 0.2 * uniform(rng), 0.0


@compiled
def _step(state: np.ndarray, action: int, _: tuple[()], rng: np.ndarray) -> tuple[float, bool]:
    acceleration = ENGINE * (action - 1) - GRAVITY * math.cos(3 * state[0])  # the hill's height is sin(3x)
    speed = min(max(state[1] + acceleration, -TOP_SPEED), TOP_SPEED)
    position = min(state[0] + speed, RIGHT_WALL)
    if position <= LEFT_WALL:
        position, speed = LEFT_WALL, max(speed, 0.0)
    state[0], state[1] = position, speed
    return -1.0, position >= GOAL and speed >= 0


@compiled
def _observe(state: np.ndarray, _: tuple[()], out: np.ndarray) -> None:
    out[0], out[1] = state[0], state[1]


class MountainCar(ClassicControl):
    """A car too weak to climb a hill must first back up the other side.

    Observation: position and speed. Actions: push left, coast, push right. Reward: −1 a step, until the goal.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 30}  # noqa: RUF012
    stock_id, dynamics, state_size = "MountainCar-v0", Dynamics(_reset, _step, _observe, CACHE_KEY), 2
