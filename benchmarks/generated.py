"""The generated problems of `suite.py`. Each is made from its number alone.

A problem's `run(algorithm, seed)` trains an agent with default settings, and returns an `Outcome`.
"""

import contextlib
import warnings
from typing import NamedTuple

import numpy as np

from gq_agent import Agent, DivergenceError, FiniteMDP, Transitions, make_env

FAMILIES = {"table": 64, "aliased": 32, "overlapping": 80, "control": 40, "log": 24}


class Outcome(NamedTuple):
    value_error: float  # as a share of the problem's scale of values
    regret: float  # likewise
    reach: float  # the largest |Q| met, as a share of the largest that the rewards allow
    stage: int  # of the guard


def trained(agent, learn):
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(DivergenceError):
        learn(agent)
    return agent


def stage_of(agent):
    return agent.guard.stage if agent.guard else 0


def some_behavior(rng, n_states, n_actions, adaptive=True):
    kind = rng.choice(["uniform", "skewed", "skewed by state", "default", "epsilon-greedy:0.1"][: 5 if adaptive else 3])
    if kind.startswith("skewed"):
        chances = rng.dirichlet(np.full(n_actions, 0.7), n_states if kind.endswith("state") else 1)
        return kind, 0.9 * chances + 0.1 / n_actions
    return kind, None if kind == "default" else str(kind)


class Finite:
    steps = 200_000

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
        state, action, after = np.indices(moves.shape).reshape(3, -1)
        columns = [np.tile(each, 2) for each in (state, action, after)]
        columns += [np.append(moves * (1 - ending), moves * ending), np.tile(rewards.ravel(), 2)]
        self.mdp = FiniteMDP.from_outcomes(n_states, n_actions, [*columns, np.repeat([False, True], moves.size)])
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

    def run(self, algorithm, seed):
        agent = Agent(self.mdp, self.features, None, self.behavior, self.gamma, algorithm=algorithm, seed=seed)
        q = trained(agent, lambda agent: agent.learn(self.steps)).q_values(np.arange(self.mdp.n_states))
        best = self.mdp.optimal_values(self.gamma)
        scale = np.abs(best).mean()
        regret = np.mean(best - self.mdp.policy_values(q.argmax(axis=1), self.gamma))
        error = np.sqrt(np.mean(np.square(q.max(axis=1) - best)))
        return Outcome(error / scale, regret / scale, np.abs(q).max() / self.largest, stage_of(agent))


class Control:
    """There is no exact truth: values are judged by what the greedy policy then earns, and regret from a top score."""

    steps, gamma = 200_000, 0.99

    def __init__(self, family, rng):
        tasks = [("gq/CartPole-v1", 500), ("gq/CartPole-v1", 500), ("gq/MountainCar-v0", -100), ("gq/Acrobot-v1", -65)]
        self.env, self.top_score = tasks[rng.integers(len(tasks))]
        self.features = str(rng.choice(["tiles:8:3", "tiles:8:2", "tiles:4:4", "fourier:1", "fourier:2"]))
        behavior, self.behavior = some_behavior(rng, 1, make_env(self.env).action_space.n)
        self.name = f"{self.env}, {self.features}, {behavior}"

    def run(self, algorithm, seed):
        agent = Agent(self.env, self.features, None, self.behavior, algorithm=algorithm, seed=seed)
        trained(agent, lambda agent: agent.learn(self.steps))
        env, errors, returns, met = make_env(self.env), [], [], []
        for episode in range(6):  # the last two follow the behaviour policy, only to see what values it meets
            observation, _ = env.reset(seed=10_000 + episode)
            value, rewards, over = agent.q_values(observation).max(), [], False
            while not over:
                met.append(observation)
                action = agent.predict(observation)[0] if episode < 4 else agent.act(observation)
                observation, reward, terminated, truncated, _ = env.step(int(action))
                rewards.append(reward)
                over = terminated or truncated
            if episode < 4:
                errors.append(value - np.polyval(rewards[::-1], self.gamma))
                returns.append(sum(rewards))
        regret = max(self.top_score - np.mean(returns), 0) / abs(self.top_score)
        return Outcome(
            np.abs(errors).mean() / 100, regret, np.abs(agent.q_values(np.array(met))).max() / 100, stage_of(agent)
        )


class Log:
    """States are drawn afresh at each step, and the action changes only the mean reward, so the truth is a formula.

    Greedy-GQ learns as it does by default, and the other rules by their default passes.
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

    def run(self, algorithm, seed):
        rng = np.random.default_rng(seed)
        states, fresh = rng.random((self.n_rows + 1, self.width)), rng.random((5_000, self.width))
        actions = rng.choice(self.n_actions, self.n_rows, p=None if isinstance(self.chances, str) else self.chances[0])
        rewards = self._mean_rewards(states[:-1])[np.arange(self.n_rows), actions]
        rewards += self.unit * self.noise * rng.standard_normal(self.n_rows)
        data = Transitions(states[:-1], actions, rewards, states[1:], rng.random(self.n_rows) < self.ending)
        method = None if algorithm == "greedy-gq" else "passes"
        agent = trained(Agent(algorithm=algorithm, seed=seed), lambda agent: agent.learn_offline(data, method=method))

        means, q, chosen = self._mean_rewards(fresh), agent.q_values(fresh), agent.predict(fresh)[0]
        horizon, rows = 1 / (1 - self.gamma * (1 - self.ending)), np.arange(len(fresh))
        scale = means.max(axis=1).mean() * horizon
        error = np.sqrt(np.mean(np.square(q[rows, chosen] - means.max(axis=1) - scale * (1 - 1 / horizon))))
        regret = (means.max(axis=1) - means[rows, chosen]).mean() * horizon
        largest = np.abs(rewards).max() / (1 - self.gamma)
        return Outcome(error / scale, regret / scale, np.abs(q).max() / largest, stage_of(agent))


def problem(family, number):
    kind = {"control": Control, "log": Log}.get(family, Finite)
    return kind(family, np.random.default_rng([list(FAMILIES).index(family), number]))
