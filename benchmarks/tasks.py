"""Tasks for the wider benchmarks and their tests, and the exact optima of those that have one."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats


def with_noise(env, dimensions):
    """The environment, with standard normal noise after each observation's own values."""
    env, rng = gym.make(env) if isinstance(env, str) else env, np.random.default_rng(0)
    low, high = (
        np.append(bound, np.full(dimensions, side * np.inf))
        for bound, side in ((env.observation_space.low, -1), (env.observation_space.high, 1))
    )
    return gym.wrappers.TransformObservation(
        env, lambda observation: np.append(observation, rng.normal(size=dimensions)), spaces.Box(low, high, dtype=float)
    )


def best_average_reward(transitions, rewards):
    """By relative value iteration, for P of shape (S, A, S) and R of shape (S, A)."""
    values = np.zeros(len(rewards))
    for _ in range(20_000):
        change = (rewards + transitions @ values).max(axis=1) - values
        values += change / 2 - change[0] / 2  # half steps, in case the chain is periodic
        if np.ptp(change) < 1e-9:
            return change[0]
    raise ValueError("Relative value iteration has not converged")


def average_reward(transitions, rewards, policy):
    states = np.arange(len(rewards))
    moves = (transitions[states, policy] + np.eye(len(states))) / 2
    return (np.linalg.matrix_power(moves, 2**20) @ rewards[states, policy]).mean()


class Inventory(gym.Env):
    """Two goods, each with room for 9. Up to 4 of each can be ordered a day, and any order pays for one lorry.

    Orders arrive at once, demand is Poisson, and what cannot be served is lost. The task never ends.
    """

    ROOM, LARGEST_ORDER, LORRY, HOLDING = 9, 4, 3.0, 0.2
    PRICES, COSTS, DEMANDS = np.array([5.0, 8.0]), np.array([2.0, 4.0]), np.array([2.0, 1.0])
    observation_space = spaces.MultiDiscrete([ROOM + 1] * 2)
    action_space = spaces.MultiDiscrete([LARGEST_ORDER + 1] * 2)

    def __init__(self, rent=0.0):
        self.rent = rent

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = np.zeros(2, np.int64)
        return self.stock, {}

    def _reward(self, order, sold, left):
        return (
            sold @ self.PRICES - order @ self.COSTS - self.LORRY * order.any() - self.HOLDING * left.sum() - self.rent
        )

    def step(self, order):
        stock = np.minimum(self.stock + order, self.ROOM)
        sold = np.minimum(stock, self.np_random.poisson(self.DEMANDS))
        self.stock = stock - sold
        return self.stock, float(self._reward(order, sold, self.stock)), False, False, {}

    def model(self):
        """Every stock, every order, P and R."""
        stocks, orders = (
            np.array(list(np.ndindex(*space.nvec))) for space in (self.observation_space, self.action_space)
        )
        levels = np.arange(self.ROOM + 1)
        left = [stats.poisson.pmf(levels[:, None] - levels, mean) for mean in self.DEMANDS]  # P(left | in stock)
        for table in left:
            table[:, 0] = 1 - table[:, 1:].sum(axis=1)
        transitions, rewards = np.zeros((len(stocks), len(orders), len(stocks))), np.zeros((len(stocks), len(orders)))
        for state, action in np.ndindex(rewards.shape):
            stock = np.minimum(stocks[state] + orders[action], self.ROOM)
            transitions[state, action] = np.outer(left[0][stock[0]], left[1][stock[1]]).ravel()
            remaining = transitions[state, action] @ stocks
            rewards[state, action] = self._reward(orders[action], stock - remaining, remaining)
        return stocks, orders, transitions, rewards


def inventory_share(agent):
    """The greedy policy's exact profit a day before rent, as a share of the best."""
    stocks, _, transitions, rewards = Inventory().model()
    policy = np.ravel_multi_index(agent.predict(stocks)[0].T, Inventory.action_space.nvec)
    return average_reward(transitions, rewards, policy) / best_average_reward(transitions, rewards)


def access_control_share(agent):
    """The greedy policy's exact average reward, as a share of the best."""
    import gq_agent

    mdp = gq_agent.make_env("AccessControl").unwrapped.mdp
    policy = agent.predict(np.arange(mdp.n_states))[0]
    return average_reward(mdp.transitions, mdp.rewards, policy) / best_average_reward(mdp.transitions, mdp.rewards)
