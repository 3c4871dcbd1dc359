"""Small environments and readers that several test files share."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gq_agent import EpsilonGreedy, FiniteMDP, Greedy, Mellowmax, Softmax, Transitions, make_env
from gq_agent.agents.base import learner_of
from gq_agent.runs import rollouts

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
KNOWN = json.loads((DATA / "known_values.json").read_text())  # from an independent NumPy implementation
FEATURES = np.array(KNOWN["features[s][a]"])
POLICIES = {"greedy": Greedy, "epsilon-greedy": EpsilonGreedy, "softmax": Softmax, "mellowmax": Mellowmax}
TARGETS = [("greedy",), ("epsilon-greedy", 0.2), ("softmax", 2.0), ("mellowmax", 3.0)]


def state_of(agent):
    return learner_of(agent).state


def stream_of(agent):
    return learner_of(agent).open_stream(restart=False)


def play(agent, env, n_episodes, seed):
    return rollouts.play(state_of(agent), env, n_episodes, seed)


def policy(name, *parameter):
    return POLICIES[name](*parameter)


def scalars(folder):
    """Each tag's {step: value}, as TensorBoard itself reads them."""
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def random_mdp(seed, n_states=4, n_actions=2, ending=0.0):
    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, n_states
    return FiniteMDP(
        rng.dirichlet(np.ones(n_states), shape[:2]),
        rng.normal(size=shape),
        rng.dirichlet(np.ones(n_states)),
        rng.random(shape) < ending,
    )


def logged(env, n_steps, choose=None, seed=0, **options):
    """Transitions under `choose(observation, rng)`, by default uniformly random."""
    env, rng, rows = make_env(env, **options), np.random.default_rng(seed), []
    observation, _ = env.reset(seed=seed)
    for draw in rng.integers(env.action_space.n, size=n_steps).tolist():
        action = draw if choose is None else int(choose(observation, rng))
        after, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, after, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else after
    return Transitions(*map(list, zip(*rows, strict=True)))


def rows_of(data):
    columns = data.observations, data.actions, data.rewards, data.next_observations, data.terminated, data.truncated
    return list(zip(*columns, strict=True))


def eight_states(penalty=None):
    """A plain random table, on which a stale ω biases the values."""
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.full(8, 0.1), (8, 3)), rng.random((8, 3))
    if penalty:
        rewards[0, 1] = penalty
    return FiniteMDP(transitions, rewards)


def own_loop(agent, env, n_steps, seed):
    observation, _ = env.reset(seed=seed)
    for _ in range(n_steps):
        action = agent.act(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        agent.update(observation, action, reward, after, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else after
    return agent


class Unknown(gym.Wrapper):
    """Changes nothing, but the agent cannot know that."""


class Guess(gym.Env):
    """Shows a random observation of any space, and pays 1 for the action that `right` names for it."""

    def __init__(self, observation_space, right, action_space=None, sample=None):
        self.observation_space, self.action_space = observation_space, action_space or gym.spaces.Discrete(2)
        self._right, self._sample = right, sample

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._shown = self._sample(self.np_random) if self._sample else self.observation_space.sample()
        return self._shown, {}

    def step(self, action):
        assert action in self.action_space
        return self._shown, float(action == self._right(self._shown)), True, False, {}

    def accuracy(self, agent, n=200):
        return np.mean([self.step(agent.predict(self.reset()[0])[0])[1] for _ in range(n)])
