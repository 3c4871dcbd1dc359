"""Tasks whose rewards lie where acting at random never gets to."""

import math

import gymnasium as gym
import numpy as np
from numba import njit

from gq_agent import CompiledEnv, Dynamics, FiniteMDP, uniform


def river_swim(length, forward=0.35, back=0.05, near_reward=0.005):
    """After Strehl and Littman (2008). Left always works, and pays a little at the bank. The far end pays 1."""
    states, transitions, rewards = np.arange(length), np.zeros((length, 2, length)), np.zeros((length, 2))
    left, right = np.maximum(states - 1, 0), np.minimum(states + 1, length - 1)
    transitions[states, 0, left] = 1.0
    for successors, chance in ((right, forward), (left, back), (states, 1 - forward - back)):
        transitions[states, 1, successors] += chance
    rewards[0, 0], rewards[-1, 1] = near_reward, 1.0
    return FiniteMDP(transitions, rewards, states == 0)


def deep_sea(size, seed=0):
    """After Osband et al. (2020). Each step goes one row down. Going right costs, but doing so every time pays 1."""
    row, column, action = np.indices((size, size, 2)).reshape(3, -1)
    right = action == np.random.default_rng(seed).integers(2, size=(size, size))[row, column]
    successor = np.minimum(row + 1, size - 1) * size + np.clip(column + 2 * right - 1, 0, size - 1)
    last = row == size - 1
    rewards = right * (1.0 * (last & (column == size - 1)) - 0.01 / size)
    outcomes = row * size + column, action, successor, np.ones(len(row)), rewards, last
    return FiniteMDP.from_outcomes(size * size, 2, outcomes, np.arange(size * size) == 0)


def combination_lock(length, n_actions, rng):
    """One action in each state goes on, and the others fall back to the start, for a small reward. The last pays 1."""
    state, action = np.indices((length, n_actions)).reshape(2, -1)
    right = action == rng.integers(n_actions, size=length)[state]
    opened = right & (state == length - 1)
    rewards = np.where(opened, 1.0, 0.001 * ~right)
    outcomes = state, action, (state + 1) * (right & ~opened), np.ones(len(state)), rewards, opened
    return FiniteMDP.from_outcomes(length, n_actions, outcomes, np.arange(length) == 0)


@njit
def _observe(state, parameters, out):
    out[0], out[1] = state[0], state[1]


@njit
def _car_reset(state, engine, rng):
    state[0], state[1] = -0.6 + 0.2 * uniform(rng), 0.0


@njit
def _car_step(state, action, engine, rng):
    speed = min(max(state[1] + engine * (action - 1) - 0.0025 * math.cos(3 * state[0]), -0.07), 0.07)
    state[0] = min(max(state[0] + speed, -1.2), 0.6)
    state[1] = max(speed, 0.0) if state[0] == -1.2 else speed
    return 1.0 * (state[0] >= 0.5), state[0] >= 0.5


def sparse_car(engine=0.001, time_limit=200):
    """Mountain Car, paid 1 at the goal and nothing before."""
    space = gym.spaces.Box(np.array([-1.2, -0.07]), np.array([0.6, 0.07]), dtype=float)
    dynamics = Dynamics(_car_reset, _car_step, _observe, "sparse car")
    return gym.wrappers.TimeLimit(CompiledEnv(dynamics, space, 3, [0.0, 0.0], float(engine)), time_limit)


@njit
def _maze_reset(state, doors, rng):
    state[0], state[1] = 0.02 + 0.06 * uniform(rng), 0.02 + 0.06 * uniform(rng)


@njit
def _maze_step(state, action, doors, rng):
    x = min(max(state[0] + 0.04 * ((action == 0) - (action == 1)), 0.0), 0.999)
    y = min(max(state[1] + 0.04 * ((action == 2) - (action == 3)), 0.0), 0.999)
    room, next_room = int(state[0] * (len(doors) + 1)), int(x * (len(doors) + 1))
    if room == next_room or abs(y - doors[min(room, next_room)]) < 0.12:
        state[0], state[1] = x, y
    done = state[0] > 0.9 and state[1] > 0.85
    return 1.0 * done, done


def maze(doors, time_limit=300):
    """A unit square, cut by upright walls. Each has a door at the given height. The far corner pays 1."""
    dynamics, space = Dynamics(_maze_reset, _maze_step, _observe, "maze"), gym.spaces.Box(0, 1, (2,), float)
    return gym.wrappers.TimeLimit(CompiledEnv(dynamics, space, 4, [0.0, 0.0], np.array(doors, float)), time_limit)


def fewest_steps(env, start):
    """To the goal of one of those two, by a breadth-first search that keeps one state in each small cell."""
    base, frontier, seen = env.unwrapped, [np.array(start)], set()
    step, parameters, rng = base.simulator.dynamics.step, base.simulation.parameters, base.simulation.rng
    cell = (base.observation_space.high - base.observation_space.low) / 200
    for steps in range(1, 1_000):
        before, frontier = frontier, []
        for state in before:
            for action in range(base.n_actions):
                after = state.copy()
                if step(after, action, parameters, rng)[1]:
                    return steps
                if (key := (after[0] // cell[0], after[1] // cell[1])) not in seen:
                    seen.add(key)
                    frontier.append(after)
    raise ValueError("The goal cannot be reached")
