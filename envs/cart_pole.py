"""The cart and pole (Barto, Sutton and Anderson 1983), compiled."""

import math

import numpy as np

from gq_agent import Dynamics, inline, uniform
from gq_envs.classic import ClassicControl
from gq_envs.compiling import CACHE_KEY

GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH, PUSH, TIME_STEP = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK_END, FALLEN = 2.4, math.radians(12)

_MASS = CART_MASS + POLE_MASS
_MOMENT = POLE_MASS * HALF_LENGTH
_INERTIA = 4 / 3 * POLE_MASS * HALF_LENGTH**2  # of a rod, about its end


@inline
def _reset(state: np.ndarray, _: tuple[()], rng: np.ndarray) -> None:
    for index in range(4):
        state[index] = 0.1 * uniform(rng) - 0.05


@inline
def _step(state: np.ndarray, action: int, _: tuple[()], rng: np.ndarray) -> tuple[float, bool]:
    position, speed, angle, spin = state[0], state[1], state[2], state[3]
    # Lagrange's equations: [[mass, coupling], [coupling, inertia]] · accelerations = [force, torque].
    sine, coupling = math.sin(angle), _MOMENT * math.cos(angle)
    force = PUSH * (2 * action - 1) + _MOMENT * spin * spin * sine
    torque = _MOMENT * GRAVITY * sine
    per_determinant = TIME_STEP / (_MASS * _INERTIA - coupling * coupling)
    state[0], state[2] = position + TIME_STEP * speed, angle + TIME_STEP * spin  # Euler's method
    state[1] = speed + (_INERTIA * force - coupling * torque) * per_determinant
    state[3] = spin + (_MASS * torque - coupling * force) * per_determinant
    return 1.0, abs(state[0]) > TRACK_END or abs(state[2]) > FALLEN


@inline
def _observe(state: np.ndarray, _: tuple[()], out: np.ndarray) -> None:
    for index in range(4):
        out[index] = state[index]


class CartPole(ClassicControl):
    """Keep a pole upright by pushing the cart under it.

    Observation: position, speed, angle and spin. Actions: push left, push right. Reward: 1 a step, until
    the pole leans 12° or the cart leaves the track.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 50}  # noqa: RUF012
    stock_id = "CartPole-v1"
    dynamics = Dynamics(_reset, _step, _observe, CACHE_KEY)
    state_size = 4
