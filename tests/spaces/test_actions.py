"""Actions that are not one whole number."""

import copy

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import own_loop, play, state_of

from gq_agent import GreedyGQAgent, Transitions

TARGETS = [
    (spaces.MultiDiscrete([3, 4], start=[5, -1]), [6, 2]),
    (spaces.MultiDiscrete([5] * 8), [0, 1, 2, 3, 4, 3, 2, 1]),
    (spaces.MultiBinary(3), [1, 0, 1]),
    (spaces.Box(-2, 2, (1,)), [2.0]),
    (spaces.Box(-1, 1, (2, 4)), [[1, 0, -1, 0], [0, 1, 1, -1]]),
]


class Aim(gym.Env):
    """One step, which costs the distance from the action to `best`."""

    observation_space = spaces.Discrete(1)

    def __init__(self, space, best):
        self.action_space, self.best = space, np.array(best)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, -float(np.abs(action - self.best).sum()), True, False, {}


def _from_log(env):
    env.action_space.seed(0)
    actions = np.array([env.action_space.sample() for _ in range(6_000)])
    zeros, rewards = np.zeros(len(actions), int), [env.step(action)[1] for action in actions]
    return GreedyGQAgent().learn_offline(
        Transitions(zeros, actions, rewards, zeros, zeros == 0, action_space=env.action_space)
    )


def _by_hand(env):
    agent = GreedyGQAgent(env, seed=0)
    agent.plan(6_000)
    own_loop(agent, env, 6_000, 0)
    return agent


WAYS = {
    "learn": lambda env: GreedyGQAgent(env, seed=0).learn(6_000),
    "vector": lambda env: GreedyGQAgent(gym.vector.SyncVectorEnv([lambda: env] * 3), seed=0).learn(6_000),
    "own loop": _by_hand,
    "log": _from_log,
}


@pytest.mark.parametrize(
    ("way", "space", "best"), [(way, *each) for way in WAYS for each in (TARGETS if way == "learn" else TARGETS[::4])]
)
@pytest.mark.quick_cases(0, 3, 9)
def test_the_best_action_is_found_saved_and_given_in_the_environments_form(way, space, best):
    WAYS[way](Aim(space, best)).save("model")
    agent = GreedyGQAgent.load("model")
    action = agent.predict(0, deterministic=True)[0]
    assert space.contains(action)
    np.testing.assert_array_equal(action, best)
    assert agent.predict(np.zeros(4, int))[0].shape == (4, *space.shape)


def test_cost_follows_the_sum_of_the_sizes():
    assert GreedyGQAgent(Aim(spaces.MultiDiscrete([10] * 30), [0] * 30)).q_values(0).shape == (300,)


def test_unbounded_actions_are_refused():
    with pytest.raises(ValueError, match="bounded"):
        GreedyGQAgent(Aim(spaces.Box(-np.inf, np.inf, (2,)), [0, 0]))


def test_held_actions_find_a_far_goal():
    agent = GreedyGQAgent("MountainCarContinuous-v0", seed=0).learn(100_000)
    assert play(agent, agent.env, 5, 0).returns.mean() > 85


def test_holds_do_not_depend_on_where_a_run_pauses():
    runs = [GreedyGQAgent("Pendulum-v1", seed=0).learn(3_000, log_interval=every) for every in (7, 1_000)]
    np.testing.assert_array_equal(runs[0].theta, runs[1].theta)


class AtMostTwo(Aim):
    """Ten switches. Each that is on pays its worth, unless more than two are."""

    def step(self, action):
        return 0, float(action @ self.best) if action.sum() <= 2 else 0.0, True, False, {}


def test_actions_that_interact_are_learnt_saved_and_exported():
    worths = np.linspace(0.2, 2, 10)
    GreedyGQAgent(AtMostTwo(spaces.MultiBinary(10), worths), seed=0).learn(20_000).save("model")
    agent = GreedyGQAgent.load("model")
    assert agent.predict(0)[0] @ worths == pytest.approx(3.8)
    session = onnxruntime.InferenceSession(agent.export("policy.onnx"))
    assert session.run(["actions"], {"observations": np.array([0])})[0][0] @ worths == pytest.approx(3.8)


def test_many_combinations_still_learn_from_each_other():
    env = Aim(spaces.MultiDiscrete([5] * 4), [0, 3, 2, 4])
    rewards = [env.step(GreedyGQAgent(env, seed=seed).learn(200).predict(0)[0])[1] for seed in range(9)]
    assert np.median(rewards) >= -2  # after a third as many steps as there are actions; at random, it is −7


@pytest.mark.parametrize(("levels", "n_values", "nearest"), [(5, 5, 25), (None, 21, 35), (1_000, 101, 36)])
@pytest.mark.quick_cases(1)
def test_an_integer_box_is_cut_into_levels(levels, n_values, nearest):
    agent = GreedyGQAgent(Aim(spaces.Box(0, 100, (1,), int), [36]), action_levels=levels, seed=0).learn(2_000)
    assert len(agent.q_values(0)) == n_values
    assert agent.predict(0)[0].tolist() == [nearest]


@pytest.mark.parametrize(("action", "level"), [(-1.1, 0), (-0.9, 1), (0.9, 1), (1.1, 2), (9.0, 2)])
def test_a_continuous_action_counts_as_the_nearest_level(action, level):
    agent = GreedyGQAgent(Aim(spaces.Box(-2, 2, (1,)), [0]), alpha=1.0, beta=0.0, action_levels=3)
    agent.update(0, [action], 1.0, 0, True)
    assert agent.q_values(0).argmax() == level


def test_tiles_find_a_quantity_between_its_ends():
    agent = GreedyGQAgent(Aim(spaces.Box(0, 60, (1,)), [22]), seed=0).learn(2_000)
    assert agent.predict(0)[0].tolist() == [20]


@pytest.mark.parametrize("space", [spaces.Box(-10, 100, (1,), int), spaces.Box(-1, 3, (1,))])
@pytest.mark.quick_cases(0)
def test_doing_nothing_is_among_the_default_levels(space):
    agent = GreedyGQAgent(Aim(space, [0]), seed=0).learn(2_000)
    assert agent.predict(0)[0].tolist() == [0]
    assert copy.deepcopy(agent).predict(0)[0].tolist() == [0]


@pytest.mark.parametrize(
    ("highs", "features", "n_choices"),
    [([1], None, 7), ([1, 0, 0], None, 7), ([1, 1], None, 25), ([1, 1, 1], None, 27), ([1] * 400, "network", 4_000)],
)
def test_default_levels_follow_the_free_dimensions(highs, features, n_choices):
    space = spaces.Box(0, np.array(highs, np.float32))
    assert state_of(GreedyGQAgent(Aim(space, highs), features)).actions.count == n_choices
