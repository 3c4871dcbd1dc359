import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import Guess, Unknown

from gq_agent import Fourier, FourierFeatures, GreedyGQAgent, OneHot, OneHotFeatures, TileFeatures, Tiles, make_env

HUGE = float(np.finfo(np.float32).max)
SPACES = {
    "offsets": lambda: Guess(spaces.Discrete(3, start=-1), lambda s: 10 + (s < 0), spaces.Discrete(2, start=10)),
    "multi-discrete": lambda: Guess(
        spaces.MultiDiscrete([[2, 3], [2, 2]], start=[[1, -1], [0, 5]]), lambda s: s[0, 1] == 1
    ),
    "multi-binary": lambda: Guess(spaces.MultiBinary(4), lambda s: s[0] ^ s[3]),
    "many bits": lambda: Guess(spaces.MultiBinary(40), lambda s: s[17]),
    "tuple": lambda: Guess(spaces.Tuple([spaces.Discrete(4), spaces.Discrete(3)]), lambda s: s[0] > s[1]),
    "nested": lambda: Guess(
        spaces.Dict(a=spaces.Box(-1, 1, (1,)), b=spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(1)])),
        lambda s: (s["a"][0] > 0) ^ s["b"][0],
    ),
    "integer box": lambda: Guess(spaces.Box(-2, 2, (2,), int), lambda s: s.sum() % 2),
    "unbounded": lambda: Guess(
        spaces.Box(-np.inf, np.inf, (1,)), lambda s: s[0] > 500, sample=lambda rng: np.float32(rng.normal(500, 0.1, 1))
    ),
    "huge bounds": lambda: Guess(
        spaces.Box(-HUGE, HUGE, (1,)), lambda s: s[0] > 0, sample=lambda rng: np.float32(rng.normal(0, 9, 1))
    ),
    "flat dimension": lambda: Guess(spaces.Box(np.float32([0, 2]), np.float32([1, 2])), lambda s: s[0] > 0.5),
    "thirty dimensions": lambda: Guess(spaces.Box(-1, 1, (5, 6)), lambda s: s[4, 5] > 0),
}


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.quick_cases(0, 5)
def test_any_ordinary_space_learns_batches_and_saves(name):
    env = SPACES[name]()
    agent = GreedyGQAgent(env, behavior_policy="uniform", trace_decay=0, seed=0).learn(6000)
    assert env.accuracy(agent) > 0.9
    assert agent.theta.nbytes < 16 * 2**20
    space, some = env.observation_space, [env.reset()[0] for _ in range(5)]
    agent.save("model")
    loaded, expected = GreedyGQAgent.load("model"), [agent.predict(one)[0] for one in some]
    assert loaded.predict(concatenate(space, some, create_empty_array(space, 5)))[0].tolist() == expected
    assert loaded.predict(some)[0].tolist() == expected
    loaded.set_env(env)


def test_blackjack_has_one_weight_for_each_joint_state():
    assert len(GreedyGQAgent("Blackjack-v1").learn(100).theta) == 704 * 2


def test_a_list_of_lists_is_a_batch_of_tuples():
    agent = GreedyGQAgent(SPACES["tuple"](), theta0=np.arange(24))
    assert (agent.q_values([[2, 1], [0, 0]]) == agent.q_values([(2, 1), (0, 0)])).all()


def test_tiles_are_shifted_asymmetrically():
    env = TileFeatures(Guess(spaces.Box(0, 1, (2,), float), None), 8, 4)
    shifts = np.outer(np.arange(8), [1, 3]) % 8 / 8
    for point in np.random.default_rng(0).random((200, 2)):
        cells = np.floor(4 * point + shifts).astype(int)
        assert env.observation(point).tolist() == (5 * cells[:, 0] + cells[:, 1]).tolist()
    assert env.observation_space == spaces.MultiDiscrete([25] * 8)
    for far, edge in ((1.0, 0.9999), (1e300, 0.9999), (-7.0, 0.0)):
        assert (env.observation(np.full(2, far)) == env.observation(np.full(2, edge))).all()


def test_fourier_features_are_the_cosines():
    env, point = FourierFeatures(Guess(spaces.Box(-1, 3, (3,), float), None), 4), np.array([0.3, -0.8, 2.9])
    np.testing.assert_allclose(
        env.observation(point),
        np.cos(np.pi * np.array(list(itertools.product(range(5), repeat=3))) @ (point + 1) / 4),
        atol=1e-13,
    )


def test_bounds_are_sampled_shown_and_can_be_given():
    first, second = (GreedyGQAgent("CartPole-v1", seed=seed).settings for seed in (0, 1))
    assert first["low"] == second["low"]
    assert first["high"][0] == pytest.approx(4.8)
    assert 1 < first["high"][1] < 5
    given = GreedyGQAgent("CartPole-v1", Tiles(low=-2, high=[2, 3, 1, 4])).settings
    assert given["low"] == [-2] * 4
    assert given["high"] == [2, 3, 1, 4]


@pytest.mark.parametrize(
    ("name", "wrap", "plain"),
    [
        ("MDP3", OneHotFeatures, OneHot()),
        ("Blackjack-v1", OneHotFeatures, OneHot()),
        ("CartPole-v1", lambda env: TileFeatures(env, 8, 4), Tiles(8, 4)),
        ("gq/MountainCar-v0", TileFeatures, Tiles()),
        ("gq/MountainCar-v0", lambda env: FourierFeatures(env, 4), Fourier(4)),
    ],
)
@pytest.mark.quick_cases(0, 3)
def test_wrapper_and_plain_map_give_the_same_weights(name, wrap, plain):
    wrapped = wrap(make_env(name))
    routes = [(name, plain), (name, wrapped.feature_map), (wrapped, None), (Unknown(wrap(make_env(name))), None)]
    centering = not isinstance(plain, Fourier)  # a wrapper's vector is not known to hold a constant
    agents = [GreedyGQAgent(env, features, seed=0, centering=centering).learn(1000) for env, features in routes]
    assert agents[0].theta.any()
    assert all((agent.theta == agents[0].theta).all() for agent in agents)
    observation = wrapped.reset(seed=0)[0]
    agents[2].save("model")
    assert (GreedyGQAgent.load("model").q_values(observation) == agents[0].q_values(wrapped.raw_observation)).all()
    with pytest.warns(UserWarning, match="unwrapped"):
        check_env(wrapped, skip_render_check=True)


def test_a_users_function_is_used_as_it_is():
    env = Guess(spaces.Box(0, 255, (8, 8, 3), np.uint8), lambda image: image[0, 0, 0] > 127)
    agent = GreedyGQAgent(env, lambda image: [10.0, image[0, 0, 0] - 127.5], seed=0).learn(3000)
    image = env.reset()[0]
    assert env.accuracy(agent) > 0.9
    assert agent.predict(np.array([image, image]))[0].shape == (2,)
    np.testing.assert_allclose(agent.q_values(image), agent.theta.reshape(2, 2) @ [10, image[0, 0, 0] - 127.5])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: GreedyGQAgent(Guess(spaces.Box(0, 255, (84, 84, 3), np.uint8), None)), "photographs.*features="),
        (lambda: GreedyGQAgent("MlpPolicy", gym.make("CartPole-v1")), "drop 'MlpPolicy'"),
        (lambda: (agent := GreedyGQAgent("CartPole-v1")).predict(agent.env.reset()), r"obs, info = env.reset\(\)"),
        (lambda: (agent := GreedyGQAgent("Blackjack-v1")).predict(agent.env.reset()), r"obs, info = env.reset\(\)"),
        (lambda: GreedyGQAgent("CartPole-v1").predict(np.zeros(3)), r"\(4,\).*shape \(3,\)"),
        (lambda: GreedyGQAgent("MDP1").predict(4), r"4.0 is outside Discrete\(4\)"),
        (lambda: GreedyGQAgent("MDP1").predict(1.5), "1.5 is outside"),
        (lambda: GreedyGQAgent("FrozenLake-v1").predict(-1), "-1.0 is outside"),
        (lambda: GreedyGQAgent("MDP1", np.ones((5, 2, 3))), r"shape \(4, 2, N\)"),
        (lambda: GreedyGQAgent("MountainCar-v0", OneHot()), "discrete observations"),
        (lambda: GreedyGQAgent("MountainCar-v0", Tiles(1000, 100_000)), "past the limit"),
        (lambda: GreedyGQAgent("CartPole-v1", Fourier(1000)), "past the limit"),
        (lambda: GreedyGQAgent("MountainCar-v0", Tiles(low=1, high=0)), "low is above high"),
        (lambda: GreedyGQAgent(Guess(spaces.Discrete(10**12), None)), "past the limit"),
        (lambda: make_env("Garnet", states=10**7, actions=100), "past the limit"),
        (lambda: GreedyGQAgent("MDP1", behavior_policy=[0.5, 0.6]), "sum to 1.1"),
        (lambda: GreedyGQAgent("MDP1", target_policy="sofmax"), "Did you mean 'softmax'"),
    ],
)
def test_quick_errors_say_what_to_do(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_one_hot_features_take_a_flag_for_its_number():
    wrapper = OneHotFeatures(make_env("Garnet", states=2, branching=2))
    assert [wrapper.observation(flag).tolist() for flag in (False, True)] == [[1, 0], [0, 1]]
