"""Tiles cover where the agent really goes, and finding that out harms no environment."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import Guess, Unknown, own_loop, play
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gq_agent import GreedyGQAgent, TileFeatures, Tiles, make_env


def declared(low, high):
    env = Unknown(make_env("gq/CartPole-v1"))
    env.observation_space = spaces.Box(low, high, (4,))
    return env


class Walk(gym.Env):
    """The first of seven values pays most at 60, which random play does not reach. The others are noise."""

    observation_space, action_space = spaces.Box(0, 100, (7,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0.0
        return self.look(), {}

    def look(self):
        return np.float32([self.place, *self.np_random.uniform(0, 100, 6)])

    def step(self, action):
        self.place = float(np.clip(self.place + 2 * action - 1, 0, 100))
        return self.look(), 1 - abs(self.place - 60) / 60, False, False, {}


class Connected(gym.Env):
    """Like a physics server's client: any copy of it closes the shared connection when it is collected."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)
    server, steps = {"open": True}, 0

    def __del__(self):
        self.server["open"] = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.value = np.float32(self.np_random.normal(500, 20, 1))
        return self.value, {}

    def step(self, action):
        assert self.server["open"]
        self.steps += 1
        return self.value, float(action == (self.value[0] > 500)), True, False, {}


@pytest.mark.parametrize(("low", "high"), [(-100, 100), (0, np.inf)])
@pytest.mark.long
def test_cart_pole_is_solved_with_loose_or_false_bounds(low, high):
    agents = [GreedyGQAgent(declared(low, high), seed=seed).learn(150_000) for seed in range(5)]
    assert np.median([play(agent, agent.env, 10, 0).returns.mean() for agent in agents]) >= 475


@pytest.mark.long
def test_good_play_may_go_where_random_play_never_did():
    agent = GreedyGQAgent(gym.wrappers.TimeLimit(Walk(), 150), seed=0).learn(60_000)
    assert play(agent, agent.env, 5, 0).returns.mean() > 110  # the best is 120.5


@pytest.mark.parametrize("features", [None, "fourier", lambda value: [1.0, (value[0] - 500) / 3]])
@pytest.mark.quick_cases(0)
def test_a_users_environment_is_neither_copied_nor_stepped_unseen(features):
    env = Connected()
    env.server["open"] = True
    agent = GreedyGQAgent(env, features, behavior_policy="uniform", seed=0)
    assert env.steps == 0
    assert agent.learn(4000).predict([[470], [490], [510], [530]])[0].tolist() == [0, 0, 1, 1]
    assert env.steps == 4000


def test_a_monitor_under_a_frame_stack_counts_only_what_was_learnt_from():
    monitor = Monitor(gym.make("CartPole-v1"))
    GreedyGQAgent(VecFrameStack(DummyVecEnv([lambda: monitor]), 2)).learn(100)
    assert monitor.get_total_steps() == 100


def test_a_feature_wrapper_announces_its_steps():
    with pytest.warns(UserWarning, match="Give low= and high="):
        TileFeatures(declared(0, np.inf))


def test_bounds_move_alike_in_a_users_loop_and_after_loading():
    learnt, own = (GreedyGQAgent(declared(0, np.inf), seed=0) for _ in range(2))
    first = learnt.settings["low"]
    own.plan(3000)
    np.testing.assert_array_equal(own_loop(own, own.env, 3000, 0).theta, learnt.learn(3000).theta)
    learnt.save("model")
    assert GreedyGQAgent.load("model").settings["low"] == learnt.settings["low"] != first


@pytest.mark.parametrize(
    "make", [lambda: ("gq/MountainCar-v0", None), lambda: (declared(0, np.inf), Tiles(low=0, high=1))]
)
def test_bounds_that_are_right_or_given_stay(make):
    agent = GreedyGQAgent(*make(), seed=0)
    before = agent.settings
    assert agent.learn(10_000).settings == before


def test_only_normalised_keys_are_tiled_over_three_deviations():
    def make():
        space = spaces.Dict(level=spaces.Box(0, 100, (1,)), speed=spaces.Box(-1, 1, (2,)))
        return gym.wrappers.TransformObservation(
            gym.make("MountainCar-v0"), lambda obs: {"level": np.float32([50]), "speed": obs}, space
        )

    settings = GreedyGQAgent(VecNormalize(DummyVecEnv([make]), norm_obs_keys=["speed"])).settings
    assert settings["low"] == [0, -3, -3]
    assert settings["high"] == [100, 3, 3]


@pytest.mark.parametrize(("low", "high"), [(-1000, 1000), (0, 1)])
def test_mountain_car_is_solved_with_loose_or_false_bounds(low, high):
    scores = []
    for seed in range(5):
        env = make_env("gq/MountainCar-v0")
        env.unwrapped.observation_space = spaces.Box(low, high, (2,))
        scores.append(play(GreedyGQAgent(env, seed=seed).learn(200_000), env, 20, 0).returns.mean())
    assert np.median(scores) > -112


def test_a_rare_region_that_comes_late_is_learnt():
    steps = itertools.count()

    def sample(rng):
        return rng.random(1) + 5 * (next(steps) > 3_000 and rng.random() < 0.04)

    env = Guess(spaces.Box(-np.inf, np.inf, (1,), float), lambda value: value[0] % 5 > 0.5, sample=sample)
    agent = GreedyGQAgent(env, seed=0).learn(40_000)
    assert agent.predict([[0.2], [0.8], [5.1], [5.9]])[0].tolist() == [0, 1, 0, 1]


def test_a_slow_learner_keeps_the_bounds_that_were_declared():
    agent = GreedyGQAgent("gq/MountainCar-v0", alpha=0.001, seed=0)
    before = agent.settings
    assert agent.learn(50_000).settings == before


def test_one_early_outlier_does_not_spread_the_tiles_for_good():
    steps = itertools.count()
    sample = lambda rng: np.array([1e4]) if next(steps) == 10 else rng.normal(size=1)  # noqa: E731
    env = Guess(spaces.Box(-np.inf, np.inf, (1,), float), lambda value: value[0] > 0, sample=sample)
    assert env.accuracy(GreedyGQAgent(env, seed=0).learn(10_000)) > 0.95


def test_given_weights_keep_their_values_when_bounds_move():
    env = Guess(spaces.Box(0, 1, (1,), float), lambda value: 0, sample=lambda rng: rng.uniform(0.9, 1.5, 1))
    agent, places = GreedyGQAgent(env, alpha=0, beta=0), np.linspace(0.8, 1, 9)[:, None]
    agent.theta = np.tile(np.arange(17.0).repeat(2), 16)
    before = agent.q_values(places)
    np.testing.assert_allclose(agent.learn(1_000).q_values(places), before, rtol=0.03)
    assert agent.settings["high"][0] > 1.4


@pytest.mark.parametrize("width", [20, 21, 40])
@pytest.mark.long
def test_a_context_that_is_white_noise_still_counts(width):
    slow = np.zeros(3)

    def sample(rng):
        slow[:] = np.clip(slow + rng.normal(0, 0.2, 3), -1, 1)
        return np.append(slow, rng.uniform(-1, 1, width - 3))

    env = Guess(spaces.Box(-1, 1, (width,), float), lambda value: value[1] * value[width // 2] > 0, sample=sample)
    assert env.accuracy(GreedyGQAgent(env, seed=0).learn(20_000), 500) > 0.75


@pytest.mark.parametrize(("kinds", "high", "channels"), [((1, 2), 255, 1), ((0.5, 1), 1, 1), ((0.5, 1), 1, 2)])
@pytest.mark.long
def test_a_grid_of_floats_tells_its_objects_apart(kinds, high, channels):
    def sample(rng):
        grid = np.zeros((6, 6, channels))
        grid[rng.integers(6), rng.integers(6), 0] = rng.choice(kinds)
        return grid

    env = Guess(spaces.Box(0, high, (6, 6, channels), float), lambda grid: grid.max() == kinds[1], sample=sample)
    assert env.accuracy(GreedyGQAgent(env, seed=0).learn(3_000)) == 1
