"""A simulator of your own in the fused loop: keep a room at 20 °C with a heater that is on or off."""

import gymnasium as gym
from numba import njit

from gq_agent import CompiledEnv, Dynamics, GreedyGQAgent, uniform


@njit
def reset(state, outside, rng):
    state[0] = 10 + 20 * uniform(rng)


@njit
def step(state, action, outside, rng):
    state[0] += 0.05 * (outside - state[0]) + 1.5 * action + 0.4 * (uniform(rng) - 0.5)
    return -abs(state[0] - 20), False  # the reward, and whether the episode terminated


@njit
def observe(state, outside, out):
    out[0] = state[0]


room = CompiledEnv(Dynamics(reset, step, observe), gym.spaces.Box(5, 35), n_actions=2, state=[0.0], parameters=5.0)
agent = GreedyGQAgent(gym.wrappers.TimeLimit(room, 100), gamma=0.9, seed=0).learn(1_000_000)
print("Heater at 17, 19, 21 and 23 °C:", agent.predict([[17], [19], [21], [23]])[0])
