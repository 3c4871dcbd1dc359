"""Four made-up businesses, whose logs look like real ones and whose truth is known.

Each has a column of text, two of numbers that matter, and one that does not; noisy rewards; and random ends.
"""

import functools
import itertools

import numpy as np
import pandas as pd
from scipy import sparse

GAMMA = 0.99
_CELLS, _SAMPLES = 24, 60  # of the model that finds the best policy: cells a side, and draws for each


def _logistic(x):
    return 1 / (1 + np.exp(-x))


class Simulator:
    """The state is (kind, x, y), with x and y from 0 to 1. The log shows them under `columns`, times `units`."""

    columns: tuple
    kinds: tuple
    actions: tuple
    units: tuple

    def start(self, n, rng):
        return rng.integers(len(self.kinds), size=n), rng.beta(2, 2, n), rng.beta(2, 3, n)

    def move(self, kind, x, y, action, rng):
        """The next kind, x and y; the reward; and the chance of ending."""
        raise NotImplementedError

    def habit(self, kind, x, y):
        """What the logging policy does when it does not explore."""
        raise NotImplementedError

    def _step(self, state, action, rng):
        kind, x, y, reward, ending = self.move(*state, action, rng)
        return (kind, np.clip(x, 0, 1), np.clip(y, 0, 1)), reward, rng.random(len(x)) < ending

    def _shown(self, state, rng):
        kind, x, y = state
        values = (
            np.array(self.kinds, object)[kind],
            *(np.round(each * unit, 2) for each, unit in zip((x, y), self.units, strict=True)),
        )
        return dict(zip(self.columns, (*values, rng.integers(18, 80, len(x))), strict=True))

    def _play(self, choose, n, seed):
        """Yields each step of all the episodes that are still going. `choose` returns actions and their chances."""
        rng = np.random.default_rng(seed)
        state, ids = self.start(n, rng), np.arange(n)
        for step in itertools.count():
            shown = self._shown(state, rng)
            action, chance = choose(state, shown, rng)
            state, reward, ended = self._step(state, action, rng)
            yield {"id": ids, "step": step, **shown, "action": action, "chance": chance, "reward": reward}
            state, ids = tuple(part[~ended] for part in state), ids[~ended]
            if not len(ids):
                return

    def logging(self, epsilon, expert=False):
        def choose(state, shown, rng):
            usual, count = self.best(state, shown, rng)[0] if expert else self.habit(*state), len(self.actions)
            action = np.where(rng.random(len(usual)) < epsilon, rng.integers(count, size=len(usual)), usual)
            return action, epsilon / count + (1 - epsilon) * (action == usual)

        return choose

    def following(self, predict):
        """The policy that `predict` gives, as labels, for a dict of columns."""
        return lambda state, shown, rng: (pd.Index(self.actions).get_indexer(predict(shown)), 1.0)

    def log(self, episodes, epsilon, seed, expert=False):
        frame = pd.concat(
            map(pd.DataFrame, self._play(self.logging(epsilon, expert), episodes, seed)), ignore_index=True
        )
        return frame.assign(action=np.array(self.actions, object)[frame["action"]])

    @property
    def options(self):
        """For `Transitions.from_table`."""
        roles = {"episode": "id", "step": "step", "action_probability": "chance", "ends": "terminated"}
        return {"observation": list(self.columns), "action": "action", "reward": "reward"} | roles

    def value(self, choose, episodes=40_000):
        return (
            sum(GAMMA ** each["step"] * each["reward"].sum() for each in self._play(choose, episodes, 10**9)) / episodes
        )

    @functools.cached_property
    def best(self):
        """The policy that value iteration finds on a fine grid, with the simulator itself to draw from."""
        rng, shape = np.random.default_rng(0), (len(self.kinds), _CELLS + 1, _CELLS + 1)

        def cell(state):
            return np.ravel_multi_index((state[0], *(np.rint(part * _CELLS).astype(int) for part in state[1:])), shape)

        kind, x, y = np.indices(shape).reshape(3, -1).repeat(_SAMPLES, axis=1)
        state, size, models = (kind, x / _CELLS, y / _CELLS), np.prod(shape), []
        for action in range(len(self.actions)):
            # The same draws for every action, so that their noise cancels.
            *after, reward, ending = self.move(*state, np.full(len(kind), action), np.random.default_rng(1))
            after = after[0], *(np.clip(part + rng.uniform(-0.5, 0.5, len(part)) / _CELLS, 0, 1) for part in after[1:])
            moves = sparse.csr_array(((1 - ending) / _SAMPLES + 0 * x, (cell(state), cell(after))), shape=(size, size))
            models.append((np.bincount(cell(state), reward) / _SAMPLES, moves))
        q = np.zeros((len(models), size))
        for _ in range(300):
            q = np.array([reward + GAMMA * (moves @ q.max(axis=0)) for reward, moves in models])
        return lambda state, shown, rng: (q.argmax(axis=0)[cell(state)], 1.0)


class Offers(Simulator):
    """Subscribers pay each month. Discounts and calls cost money, and keep the unhappy ones."""

    columns, units = ("plan", "usage", "complaints", "age"), (60, 10)
    kinds, actions = ("basic", "plus", "premium"), ("nothing", "discount", "call")

    def move(self, kind, x, y, action, rng):
        fee = np.array([15.0, 30.0, 60.0])[kind] * (0.5 + x)
        reward = fee * np.where(action == 1, 0.7, 1.0) - 14 * (action == 2) + rng.normal(0, 8, len(x))
        x = x + 0.07 * (action == 1) - 0.02 + rng.normal(0, 0.06, len(x))
        y = np.where(action == 2, 0.4 * y, y + 0.05) + rng.normal(0, 0.06, len(x))
        return kind, x, y, reward, 0.04 + 0.3 * _logistic(7 * (y - 0.6) - 3 * (x - 0.5))

    def habit(self, kind, x, y):
        return np.where(y > 0.7, 2, np.where(x < 0.25, 1, 0))


class Machines(Simulator):
    """Machines wear out faster under load. A service costs little, and an overhaul much."""

    columns, units = ("model", "wear", "load", "operator_age"), (100, 500)
    kinds, actions = ("A-1", "B-7"), ("run", "service", "overhaul")

    def move(self, kind, x, y, action, rng):
        reward = 20 * (0.5 + y) * (1 - x**2) - np.array([0, 6, 22])[action] + rng.normal(0, 4, len(x))
        x = np.choose(action, [x, x - 0.18, 0.05 * x]) + (0.04 + 0.04 * kind) * (0.5 + y) + rng.normal(0, 0.03, len(x))
        y = 0.7 * y + 0.15 + rng.normal(0, 0.1, len(x))
        return kind, x, y, reward, 0.07 + 0.3 * np.clip(x, 0, 1) ** 3

    def habit(self, kind, x, y):
        return np.where(x > 0.8, 2, 0)


class Clinic(Simulator):
    """A dose relieves symptoms, and builds up side effects that make patients leave. Groups respond differently."""

    columns, units = ("group", "symptoms", "side_effects", "age"), (10, 5)
    kinds, actions = ("slow", "typical", "fast", "resistant"), ("0 mg", "10 mg", "20 mg", "40 mg")

    def move(self, kind, x, y, action, rng):
        dose = np.array([0, 0.25, 0.5, 1.0])[action]
        x = x + 0.1 - dose * np.array([0.5, 0.35, 0.25, 0.08])[kind] + rng.normal(0, 0.07, len(x))
        y = 0.7 * y + 0.4 * dose**2 + rng.normal(0, 0.05, len(x))
        reward = 10 - 8 * np.clip(x, 0, 1) - 6 * np.clip(y, 0, 1) ** 2 + rng.normal(0, 3, len(x))
        return kind, x, y, reward, 0.08 + 0.15 * np.clip(y, 0, 1)

    def habit(self, kind, x, y):
        return np.where(x > 0.6, 3, np.where(x > 0.4, 1, 0))


class Tutor(Simulator):
    """Pupils gain from tasks near their skill, and tire. Their mood changes at random."""

    columns, units = ("mood", "skill", "fatigue", "class_size"), (100, 1)
    kinds, actions = ("keen", "bored"), ("easy", "medium", "hard", "break")

    def move(self, kind, x, y, action, rng):
        working = action < 3
        fit = np.exp(-(((np.array([0.2, 0.5, 0.8, 0])[action] - x + 0.1 * kind) / 0.25) ** 2)) * working * (1 - 0.8 * y)
        reward = 5 * (rng.random(len(x)) < 0.1 * working + 0.8 * fit) + rng.normal(0, 0.5, len(x))
        x, y = (
            x + 0.04 * fit + rng.normal(0, 0.02, len(x)),
            np.where(working, y + 0.1, 0.2 * y) + rng.normal(0, 0.04, len(x)),
        )
        return np.where(rng.random(len(x)) < 0.1, 1 - kind, kind), x, y, reward, 0.06 + 0.12 * np.clip(y, 0, 1)

    def habit(self, kind, x, y):
        return np.where(y > 0.85, 3, 1)


TUNED_ON, HELD_OUT = (Offers(), Machines()), (Clinic(), Tutor())
