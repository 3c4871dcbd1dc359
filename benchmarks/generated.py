"""The generated problems of `suite.py`. Each is made from its number alone.

A problem's `run(settings, seed)` trains an agent with those arguments and otherwise the defaults, and returns an
`Outcome`. Only public names of release 0.2.0 are used, so that it can run the same problems.
"""

import contextlib
import warnings
from typing import NamedTuple

import numpy as np
from sparse_tasks import combination_lock, deep_sea, fewest_steps, maze, river_swim, sparse_car

from gq_agent import Agent, DivergenceError, FiniteMDP, Transitions, ValuePredictor, make_env


class Outcome(NamedTuple):
    value_error: float  # as a share of the problem's scale of values
    regret: float  # likewise
    reach: float  # the largest |Q| met, as a share of the largest that the rewards allow


def trained(agent, learn):
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(DivergenceError):
        learn(agent)
    return agent


def made(kind, env, settings, **own):
    """`settings` may be a function of the default agent's. The problem's `own` arguments come first."""
    own = {name: value for name, value in own.items() if value is not None}
    settings = settings(kind(env, **own).settings) if callable(settings) else settings
    if kind is ValuePredictor:  # whose rule without a correction is TD
        settings = {name: "td" if value == "q-learning" else value for name, value in settings.items()}
    return kind(env, **settings | own)


def ending_by_chance(moves, rewards, ending):
    """An MDP with these (S, A, S) arrays, in which each step ends the episode with the chance `ending`."""
    columns = [np.tile(each, 2) for each in np.indices(moves.shape).reshape(3, -1)]
    columns += [np.append(moves * (1 - ending), moves * ending), np.tile(rewards.ravel(), 2)]
    return FiniteMDP.from_outcomes(*moves.shape[:2], [*columns, np.repeat([False, True], moves.size)])


def episode(agent, env, seed, greedy=True):
    """Its observations and its rewards."""
    observations, rewards, over = [env.reset(seed=seed)[0]], [], False
    while not over:
        action = agent.predict(observations[-1])[0] if greedy else agent.act(observations[-1])
        observation, reward, terminated, truncated, _ = env.step(int(action))
        observations.append(observation)
        rewards.append(reward)
        over = terminated or truncated
    return observations[:-1], rewards


def some_behavior(rng, n_states, n_actions, adaptive=True):
    kind = rng.choice(["uniform", "skewed", "skewed by state", "default", "epsilon-greedy:0.1"][: 5 if adaptive else 3])
    if kind.startswith("skewed"):
        chances = rng.dirichlet(np.full(n_actions, 0.7), n_states if kind.endswith("state") else 1)
        return kind, 0.9 * chances + 0.1 / n_actions
    return kind, None if kind == "default" else str(kind)


class Finite:
    steps, features, behavior = 200_000, None, None
    judged = slice(None)  # the states whose values count

    def __init__(self, family, rng):
        n_states, n_actions = rng.choice([5, 8, 20, 50]), rng.choice([2, 4])
        self.gamma = rng.choice([0.9, 0.95, 0.99, 0.99, 0.999, 1.0])
        moves = rng.dirichlet(np.full(n_states, rng.choice([0.03, 0.1, 1.0])), (n_states, n_actions))
        rewards = rng.random((n_states, n_actions, 1)) + rng.choice([0, 0, -0.5, -1]) + np.zeros(n_states)
        penalty = rng.choice(["none", "none", "one pair", "rare"])
        if penalty == "one pair":
            rewards[0, 1] = -(10.0 ** rng.integers(3, 7))
        elif penalty == "rare":
            rewards[0, 1, np.argsort(moves[0, 1])[-2]] = -(10.0 ** rng.integers(2, 5))
        rewards *= 10.0 ** rng.uniform(-4, 4)
        ending = rng.choice([0.002, 0.02, 0.1]) if self.gamma == 1 or rng.random() < 0.3 else 0.0
        self.mdp = ending_by_chance(moves, rewards, ending)
        self.largest = np.abs(rewards).max() / (1 - self.gamma if self.gamma < 1 else ending)
        kind, self.features = ("one-hot", None) if family == "table" else self._features(family, rng)
        behavior, self.behavior = some_behavior(rng, n_states, n_actions)
        self.name = f"{n_states}×{n_actions}, γ {self.gamma}, ends {ending}, penalty {penalty}, {kind}, {behavior}"

    def _features(self, family, rng):
        n_states, n_actions = self.mdp.rewards.shape
        by_action = np.eye(n_actions)[None, :, :, None]
        if family == "aliased":
            groups = np.eye(max(n_states // 2, 2))[rng.integers(max(n_states // 2, 2), size=n_states)]
            if rng.random() < 0.5:  # states that share a weight need not give it the same size
                groups = groups * rng.choice([1.0, 2.0], (n_states, 1))
            return "aliased", (by_action * groups[:, None, None]).reshape(n_states, n_actions, -1)
        kind = rng.choice(["U[0, 1]", "normal", "binary", "bumps"])
        if kind == "bumps":
            bumps = np.exp(-np.square(rng.random((n_states, 1)) * 3 - np.arange(4)))
            features = (by_action * bumps[:, None, None]).reshape(n_states, n_actions, -1)
        elif kind == "binary":
            features = 1.0 * (rng.random((n_states, n_actions, 16)).argsort() < 4)
        else:
            features = (rng.standard_normal if kind == "normal" else rng.random)((n_states, n_actions, 8))
        return kind, features * 10.0 ** rng.uniform(-1, 1)

    def own(self):
        return {"features": self.features, "behavior_policy": self.behavior, "gamma": self.gamma}

    def run(self, settings, seed):
        agent = made(Agent, self.mdp, settings, **self.own(), seed=seed)
        return self.judge(trained(agent, lambda agent: agent.learn(self.steps)).q_values(np.arange(self.mdp.n_states)))

    def judge(self, q):
        best = self.mdp.optimal_values(self.gamma)[self.judged]
        scale = np.abs(best).mean()
        regret = np.mean(best - self.mdp.policy_values(q.argmax(axis=1), self.gamma)[self.judged])
        error = np.sqrt(np.mean(np.square(q.max(axis=1)[self.judged] - best)))
        return Outcome(error / scale, regret / scale, np.abs(q).max() / self.largest)


class Exploration(Finite):
    """Tables that are judged at their start, which is far from the reward."""

    judged = slice(0, 1)

    def __init__(self, family, rng):
        self.gamma, size = rng.choice([0.98, 0.99, 0.995]), int(rng.integers(8, 25))
        kind = rng.choice(["RiverSwim", "Deep Sea", "lock"])
        if kind == "RiverSwim":
            self.mdp = river_swim(size, rng.uniform(0.3, 0.6), rng.uniform(0.02, 0.1), rng.choice([0.001, 0.005]))
        elif kind == "Deep Sea":
            self.mdp = deep_sea(size, rng.integers(2**31))
        else:
            self.mdp = combination_lock(size, int(rng.choice([2, 4])), rng)
        self.largest, self.name = 1 / (1 - self.gamma), f"{kind} of {size}, γ {self.gamma}"


class ChanceEnds(Finite):
    """Tables in which an episode's end is a matter of luck, so that the TD error is mostly noise."""

    def __init__(self, family, rng):
        n_states, n_actions = rng.choice([5, 8, 20]), rng.choice([2, 4])
        self.gamma, ending = rng.choice([0.99, 0.998, 1.0]), rng.choice([0.003, 0.01, 0.05])
        moves = rng.dirichlet(np.full(n_states, rng.choice([0.1, 1.0])), (n_states, n_actions))
        rewards = rng.random((n_states, n_actions, 1)) - rng.choice([0, 0, 1]) + np.zeros(n_states)
        risks = np.exp(rng.choice([0, 1]) * rng.uniform(-1, 1, (n_states, n_actions, 1)))
        self.mdp = ending_by_chance(moves, rewards, ending * risks)
        self.largest = 1 / (1 - self.gamma * (1 - ending * risks.min()))
        self.name = f"{n_states}×{n_actions}, γ {self.gamma}, ends {ending}{' or so' if np.ptp(risks) else ''}"


class Prediction(Finite):
    """A `ValuePredictor` has no policy to regret."""

    steps = 50_000

    def __init__(self, family, rng):
        n_states, n_actions = rng.choice([5, 12, 40]), 2
        self.gamma, ending = rng.choice([0.9, 0.99, 0.99, 0.998]), rng.choice([0, 0, 0.01, 0.1])
        moves = rng.dirichlet(np.full(n_states, rng.choice([0.1, 1.0])), (n_states, n_actions))
        rewards = rng.random((n_states, n_actions, 1)) + rng.choice([0, 0, -1, 5]) + np.zeros(n_states)
        rewards *= 10.0 ** rng.uniform(-3, 3)
        self.mdp, self.largest = ending_by_chance(moves, rewards, ending), np.abs(rewards).max() / (1 - self.gamma)
        behavior, self.behavior = some_behavior(rng, n_states, n_actions, adaptive=False)
        self.target = 0.8 * rng.dirichlet(np.ones(n_actions), n_states) + 0.1 if rng.random() < 0.5 else None
        kind = rng.choice(["one-hot", "one-hot", "bumps", "U[0, 1] and a constant"])
        if kind == "bumps":
            self.features = np.exp(-np.square(rng.random((n_states, 1)) * 3 - np.arange(4)))
        elif kind != "one-hot":
            self.features = np.column_stack([rng.random((n_states, 3)), np.ones(n_states)])
        policy = "on-policy" if self.target is None else "off-policy"
        self.name = f"{n_states} states, γ {self.gamma}, ends {ending}, {kind}, {behavior}, {policy}"

    def run(self, settings, seed):
        agent = made(ValuePredictor, self.mdp, settings, **self.own(), target_policy=self.target, seed=seed)
        return self.judge(trained(agent, lambda agent: agent.learn(self.steps)).values(np.arange(self.mdp.n_states)))

    def judge(self, values):
        policy = self.behavior if self.target is None else self.target
        chances = np.broadcast_to(0.5 if isinstance(policy, str) else policy, self.mdp.rewards.shape)
        truth = self.mdp.policy_values(chances, self.gamma)
        error = np.sqrt(np.mean(np.square(values - truth))) / np.abs(truth).mean()
        return Outcome(error, 0.0, np.abs(values).max() / self.largest)


class Control:
    """There is no exact truth: values are judged by what the greedy policy then earns, and regret from a top score."""

    steps, gamma = 200_000, 0.99

    def __init__(self, family, rng):
        tasks = [("gq/CartPole-v1", 500), ("gq/CartPole-v1", 500), ("gq/MountainCar-v0", -100), ("gq/Acrobot-v1", -65)]
        self.env, self.top_score = tasks[rng.integers(len(tasks))]
        self.features = str(rng.choice(["tiles:8:3", "tiles:8:2", "tiles:4:4", "fourier:1", "fourier:2"]))
        behavior, self.behavior = some_behavior(rng, 1, make_env(self.env).action_space.n)
        self.name = f"{self.env}, {self.features}, {behavior}"

    def run(self, settings, seed):
        agent = made(Agent, self.env, settings, features=self.features, behavior_policy=self.behavior, seed=seed)
        trained(agent, lambda agent: agent.learn(self.steps))
        # The last two follow the behaviour policy, only to see what values it meets.
        played = [episode(agent, make_env(self.env), 10_000 + number, greedy=number < 4) for number in range(6)]
        errors = [agent.q_values(met[0]).max() - np.polyval(paid[::-1], self.gamma) for met, paid in played[:4]]
        regret = max(self.top_score - np.mean([sum(paid) for _, paid in played[:4]]), 0) / abs(self.top_score)
        reach = np.abs(agent.q_values(np.concatenate([met for met, _ in played]))).max()
        return Outcome(np.abs(errors).mean() / 100, regret, reach / 100)


class SparseControl:
    """Continuous tasks that pay 1 at a goal. A search gives the best value at the start."""

    steps, gamma = 200_000, 0.99

    def __init__(self, family, rng):
        if rng.random() < 0.5:
            engine = rng.uniform(0.0007, 0.0013)
            self.make, self.name = lambda: sparse_car(engine, 300), f"a car with an engine of {engine:.5f}"
        else:
            doors = rng.uniform(0.1, 0.9, rng.integers(1, 4))
            self.make, self.name = lambda: maze(doors), f"a maze with doors at {doors.round(2)}"
        self.best = self.gamma ** (fewest_steps(self.make(), self.make().reset(seed=10_000)[0]) - 1)

    def run(self, settings, seed):
        agent = trained(made(Agent, self.make(), settings, seed=seed), lambda agent: agent.learn(self.steps))
        met, paid = episode(agent, self.make(), 10_000)
        q = agent.q_values(np.array(met))
        regret = max(self.best - np.polyval(paid[::-1], self.gamma), 0)
        return Outcome(abs(q[0].max() - self.best) / self.best, regret / self.best, np.abs(q).max())


class Log:
    """States are drawn afresh at each step, and the action changes only the mean reward, so the truth is a formula.

    The default agent makes a least-squares fit, and any other makes its default passes.
    """

    gamma = 0.99

    def __init__(self, family, rng):
        self.n_rows, self.width, self.n_actions = rng.choice([5_000, 20_000, 50_000]), rng.choice([2, 4]), 4
        self.ending, self.noise, self.unit = (
            rng.choice([0.05, 0.2]),
            rng.choice([0.1, 1.0, 3.0]),
            10.0 ** rng.uniform(-3, 3),
        )
        self.slopes = rng.choice([0.0, 1.0, 1.0]) * rng.standard_normal((self.width, self.n_actions))
        behavior, self.chances = some_behavior(rng, 1, self.n_actions, adaptive=False)
        self.name = f"{self.n_rows} rows of {self.width}, ends {self.ending}, noise {self.noise}, {behavior}"

    def _mean_rewards(self, states):
        return self.unit * (1 + np.sin(3 * (states - 0.5)) @ self.slopes / 2)

    def run(self, settings, seed):
        rng = np.random.default_rng(seed)
        states, fresh = rng.random((self.n_rows + 1, self.width)), rng.random((5_000, self.width))
        actions = rng.choice(self.n_actions, self.n_rows, p=None if isinstance(self.chances, str) else self.chances[0])
        rewards = self._mean_rewards(states[:-1])[np.arange(self.n_rows), actions]
        rewards += self.unit * self.noise * rng.standard_normal(self.n_rows)
        data = Transitions(states[:-1], actions, rewards, states[1:], rng.random(self.n_rows) < self.ending)
        method = "passes" if settings else None
        agent = trained(Agent(seed=seed, **settings), lambda agent: agent.learn_offline(data, method=method))

        means, q, chosen = self._mean_rewards(fresh), agent.q_values(fresh), agent.predict(fresh)[0]
        horizon, rows = 1 / (1 - self.gamma * (1 - self.ending)), np.arange(len(fresh))
        scale = means.max(axis=1).mean() * horizon
        error = np.sqrt(np.mean(np.square(q[rows, chosen] - means.max(axis=1) - scale * (1 - 1 / horizon))))
        regret = (means.max(axis=1) - means[rows, chosen]).mean() * horizon
        largest = np.abs(rewards).max() / (1 - self.gamma)
        return Outcome(error / scale, regret / scale, np.abs(q).max() / largest)


FAMILIES = {  # in the order that seeds them
    "table": Finite,
    "aliased": Finite,
    "overlapping": Finite,
    "control": Control,
    "log": Log,
    "exploration": Exploration,
    "chance-ends": ChanceEnds,
    "prediction": Prediction,
    "sparse-control": SparseControl,
}


def problem(family, number):
    return FAMILIES[family](family, np.random.default_rng([list(FAMILIES).index(family), number]))
