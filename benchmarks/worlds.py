"""Random worlds that write logs, and in which any policy can be played for its true value."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

GAMMA = 0.99
LABELS = 300  # of a wide table's last column


@dataclass
class World:
    """A state has a row of numbers from 0 to 1, or of whole numbers if the world `is_table`."""

    seed: int
    n_actions: int = 3
    size: int = 2  # values in a state that matter; or a table's states
    n_idle: int = 0  # columns that do not
    length: float = 1  # of an episode, on average
    ends: str = "by chance"  # or "on time", or "cut" where only the log stops
    habit: str = "uniform"  # or "skewed", or "nearly fixed"
    pay: str = "dense"  # or "heavy", "rare", or "at the end"
    effect: float = 1.0  # of actions
    raw: bool = False  # whether columns are skewed, and have gaps and sentinels
    is_table = False

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self._likings = self.rng.normal(size=(self.size if self.is_table else self.size + 1, self.n_actions))
        self.draw()

    def draw(self):
        """Its own parameters."""

    def start(self, n, rng):
        return rng.random((n, self.size))

    def move(self, state, action, rng):
        """The next state; the quality of the step, which is about ±1; and what multiplies the chance of ending."""
        raise NotImplementedError

    def chances(self, state):
        likings = (
            self._likings[state[:, 0]] if self.is_table else self._likings[0] + (2 * state - 1) @ self._likings[1:]
        )
        if self.habit == "nearly fixed":
            return 0.05 / self.n_actions + 0.95 * np.eye(self.n_actions)[likings.argmax(axis=1)]
        return special.softmax(likings * (self.habit == "skewed"), axis=1)

    def show(self, state, rng):
        values = np.column_stack([state, rng.random((len(state), self.n_idle))])
        shown = {f"x{at}": column for at, column in enumerate(values.T)}
        for at, name in enumerate(shown if self.raw else ()):
            column = np.exp(1.5 * special.ndtri(np.clip(shown[name], 1e-6, 1 - 1e-6))) if at % 2 else 100 * shown[name]
            gaps = (at >= self.size) * 0.2 * (at % 3 == 0)
            shown[name] = np.where(rng.random(len(state)) < gaps, 9999 if at % 2 else np.nan, column.round(3))
        if self.raw and self.n_idle:
            shown[f"x{len(shown) - 1}"] = np.char.add("k", (LABELS * values[:, -1] ** 2).astype(int).astype(str))
        return shown

    def _paid(self, quality, ended, rng):
        """The reward, and its mean."""
        if self.pay == "dense":
            return 2 + quality + rng.normal(size=len(quality)), 2 + quality
        if self.pay == "heavy":
            mean = np.exp(quality / 2)
            return mean * rng.lognormal(-0.72, 1.2, len(quality)), mean
        mean = special.expit(quality - 4.5) if self.pay == "rare" else special.expit(quality) * ended
        return 1.0 * (rng.random(len(quality)) < mean), mean

    def play(self, n, seed, predict=None):
        """Yields each step of the episodes that are still going: the log's own, or those of `predict`, uncut."""
        rng = np.random.default_rng(seed)
        state, ids = self.start(n, rng), np.arange(n)
        for step in itertools.count():
            shown, chances = self.show(state, rng), self.chances(state)
            action = (chances.cumsum(axis=1)[:, :-1] < rng.random((len(ids), 1))).sum(axis=1)
            if predict:
                action = np.broadcast_to(predict(shown), len(ids)).astype(int)
            state, quality, risk = self.move(state, action, rng)
            ended = rng.random(len(ids)) < (risk / self.length if self.ends == "by chance" and self.length > 1 else 0)
            ended |= step + 1 >= self.length and (self.ends == "on time" or self.length == 1)
            reward, mean = self._paid(quality, ended, rng)
            chance = chances[np.arange(len(ids)), action]
            yield shown | {"id": ids, "step": step, "action": action, "chance": chance, "reward": reward, "mean": mean}
            state, ids = state[~ended], ids[~ended]
            if not len(ids):
                return

    def log(self, episodes, seed):
        steps = itertools.islice(self.play(episodes, seed), int(self.length) + 1 if self.ends == "cut" else None)
        return pd.concat(map(pd.DataFrame, steps), ignore_index=True).drop(columns="mean")

    @property
    def options(self):
        """For `Transitions.from_table`."""
        columns = [f"x{at}" for at in range((1 if self.is_table else self.size) + self.n_idle)]
        roles = {"action": "action", "reward": "reward", "episode": "id", "step": "step"}
        ends = "truncated" if self.ends == "cut" else "terminated"
        return roles | {"observation": columns, "ends": ends, "categories": ["x0"] if self.is_table else None}

    def truth(self, predict=None, rows=150_000):
        """The value; its standard error; a return's variance; and the mean of 1 / the log's chance of each action."""
        n = max(int(rows / (300 if self.ends == "cut" else self.length)), 500)
        means, returns, rarity, time = np.zeros(n), np.zeros(n), 0.0, 0.0
        for each in itertools.islice(self.play(n, 10**9, predict), 600):
            discount = GAMMA ** each["step"]
            means[each["id"]] += discount * each["mean"]
            returns[each["id"]] += discount * each["reward"]
            rarity, time = rarity + discount * np.sum(1 / each["chance"]), time + discount * len(each["id"])
        return means.mean(), means.std() / n**0.5, returns.var(), rarity / time


class Waves(World):
    """Smooth rewards. Each action pushes the state its own way."""

    def draw(self):
        self._waves = self.rng.normal(0, 2.5 / max(self.size, 1) ** 0.5, (self.n_actions + 2, self.size))
        self._phases = self.rng.uniform(0, 2 * np.pi, self.n_actions + 2)
        self._pushes = self.rng.normal(0, 0.08, (self.n_actions, self.size))

    def move(self, state, action, rng):
        waves = np.cos(2 * state @ self._waves.T + self._phases)
        quality = waves[:, -1] + 0.5 * self.effect * waves[np.arange(len(state)), action]
        after = 0.85 * state + 0.075 + self.effect * self._pushes[action] + rng.normal(0, 0.08, state.shape)
        return np.clip(after, 0, 1), quality, 1 + 0.5 * waves[:, -2]


class Scatter(World):
    """A table in which each action leads to three states that were picked at random."""

    is_table = True

    def draw(self):
        self._successors = self.rng.integers(self.size, size=(self.size, self.n_actions, 3))
        self._own, self._shared = (
            self.rng.normal(0, 0.5, (self.size, self.n_actions)),
            self.rng.normal(0, 0.7, self.size),
        )
        self._usual = self.rng.normal(0, 0.3, self.n_actions)

    def start(self, n, rng):
        return rng.integers(self.size, size=(n, 1))

    def move(self, state, action, rng):
        here = state[:, 0]
        quality = self._shared[here] + self.effect * (self._own[here, action] + self._usual[action])
        return (
            self._successors[here, action * (self.effect > 0), rng.integers(3, size=len(here))][:, None],
            quality,
            1.0,
        )


class Segments(World):
    """Rewards jump at thresholds. Each action sets one value back, at a cost, and the others wear on."""

    def draw(self):
        shape = self.n_actions + 2, 3, 2
        self._columns, self._cuts = self.rng.integers(max(self.size, 1), size=shape), self.rng.uniform(0.1, 0.7, shape)
        self._jumps, self._costs = self.rng.normal(0, 0.6, shape[:2]), self.rng.normal(0, 0.2, self.n_actions)

    def move(self, state, action, rng):
        rows = np.arange(len(state))
        inside = (state[:, self._columns] > self._cuts).all(axis=-1) if self.size else np.zeros((len(state), 1, 1))
        levels = (inside * self._jumps).sum(axis=-1)
        quality = levels[:, -1] + self.effect * (levels[rows, action] + self._costs[action])
        after = state + rng.normal(0.04, 0.07, state.shape)
        if self.size:
            after[rows, action % self.size if self.effect else rng.integers(self.size, size=len(rows))] *= 0.7
        return np.clip(after, 0, 1), quality, np.exp(0.5 * np.tanh(levels[:, -2]))


class Ring(World):
    """A table of places round a ring, a few of which pay well. Actions jump by a few places, and often slip."""

    is_table = True

    def draw(self):
        self._jumps = self.rng.integers(-3, 4, self.n_actions)
        self._prizes = 2.0 * (self.rng.random(self.size) < 0.2) - 0.5
        self._costs = self.rng.normal(0, 0.25, self.n_actions)

    def start(self, n, rng):
        return rng.integers(self.size, size=(n, 1))

    def move(self, state, action, rng):
        slips = rng.random(len(state)) < (0.3 if self.effect else 1.0)
        after = (state[:, 0] + np.where(slips, rng.integers(-2, 3, len(state)), self._jumps[action])) % self.size
        return after[:, None], self._prizes[after] + self.effect * self._costs[action], 1.0


class Shop(World):
    """The state is the stock and the season. An action orders more, and what is left over costs."""

    def draw(self):
        self._holding, self._delivery = self.rng.uniform(0.3, 1.5), self.rng.uniform(0, 0.5)

    def move(self, state, action, rng):
        stock = np.minimum(state[:, 0] + 0.5 * action / (self.n_actions - 1), 1)
        sold = np.minimum(stock, rng.gamma(3, (0.1 + 0.3 * state[:, 1]) / 3))
        quality = (
            5 * sold
            - 0.4 * action / (self.n_actions - 1)
            - self._holding * (stock - sold)
            - self._delivery * (action > 0)
        )
        season = np.clip(0.9 * state[:, 1] + 0.05 + rng.normal(0, 0.1, len(state)), 0, 1)
        return np.column_stack([stock - sold, season]), quality, 1.0
