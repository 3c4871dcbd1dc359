"""The acrobot (Sutton 1996), compiled."""

import math

import numpy as np

from gq_agent import Dynamics, inline, uniform
from gq_envs.classic import ClassicControl
from gq_envs.compiling import CACHE_KEY

GRAVITY, MASS, LENGTH, CENTRE, INERTIA, TIME_STEP = 9.8, 1.0, 1.0, 0.5, 1.0, 0.2  # both links are alike
TOP_SPINS = 4 * math.pi, 9 * math.pi

_OWN = INERTIA + MASS * CENTRE**2  # a link's inertia about its joint
_COUPLING = MASS * LENGTH * CENTRE

type State = tuple[float, float, float, float]  # the shoulder's and the elbow's angles, then their spins


@inline
def _rates(start: State, slope: State, time: float, torque: float) -> State:
    """The derivative of the state at `start + time · slope`, from the two-link arm's M(q) q̈ = f(q, q̇)."""
    shoulder, elbow = start[0] + time * slope[0], start[1] + time * slope[1]
    spin, elbow_spin = start[2] + time * slope[2], start[3] + time * slope[3]
    along, across = _COUPLING * math.cos(elbow), _COUPLING * math.sin(elbow)
    whole, shared = 2 * _OWN + MASS * LENGTH**2 + 2 * along, _OWN + along
    lower_weight = GRAVITY * MASS * CENTRE * math.sin(shoulder + elbow)
    upper_weight = GRAVITY * MASS * (CENTRE + LENGTH) * math.sin(shoulder)
    at_shoulder = across * elbow_spin * (2 * spin + elbow_spin) - upper_weight - lower_weight
    at_elbow = torque - across * spin * spin - lower_weight
    inverse = 1 / (whole * _OWN - shared * shared)
    return (
        spin,
        elbow_spin,
        (_OWN * at_shoulder - shared * at_elbow) * inverse,
        (whole * at_elbow - shared * at_shoulder) * inverse,
    )


@inline
def _reset(state: np.ndarray, _: tuple[()], rng: np.ndarray) -> None:
    for index in range(4):
        state[index] = 0.2 * uniform(rng) - 0.1


@inline
def _step(state: np.ndarray, action: int, _: tuple[()], rng: np.ndarray) -> tuple[float, bool]:
    start, torque = (state[0], state[1], state[2], state[3]), action - 1.0
    first = _rates(start, start, 0.0, torque)  # one step of the classical Runge–Kutta method
    second = _rates(start, first, TIME_STEP / 2, torque)
    third = _rates(start, second, TIME_STEP / 2, torque)
    fourth = _rates(start, third, TIME_STEP, torque)
    for index in range(4):
        state[index] += TIME_STEP / 6 * (first[index] + 2 * (second[index] + third[index]) + fourth[index])
    for joint in range(2):
        state[joint] -= math.tau * np.rint(state[joint] / math.tau)
        state[2 + joint] = min(max(state[2 + joint], -TOP_SPINS[joint]), TOP_SPINS[joint])
    raised = math.cos(state[0]) + math.cos(state[0] + state[1]) < -1.0
    return 0.0 if raised else -1.0, raised


@inline
def _observe(state: np.ndarray, _: tuple[()], out: np.ndarray) -> None:
    for joint in range(2):
        out[2 * joint] = math.cos(state[joint])
        out[2 * joint + 1] = math.sin(state[joint])
        out[4 + joint] = state[2 + joint]


class Acrobot(ClassicControl):
    """Swing a hanging two-link arm, driven only at the elbow, until its tip is one link above the shoulder.

    Observation: each joint's cosine and sine, then both spins. Actions: a torque of −1, 0 or 1.
    Reward: −1 a step, and 0 on the step that succeeds.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 15}  # noqa: RUF012
    stock_id = "Acrobot-v1"
    dynamics = Dynamics(_reset, _step, _observe, CACHE_KEY)
    state_size = 4
