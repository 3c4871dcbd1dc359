"""Rules as they were published, and settings that say all there is to say."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from helpers import eight_states, logged, play, rows_of

from gq_agent import Agent, GreedyGQAgent, QLearningAgent, ValuePredictor, make_env, sweep


def test_textbook_turns_every_aid_off():
    settings = GreedyGQAgent("gq/MountainCar-v0", "subsets", textbook=True).settings
    assert settings["alpha"] == "normalized:0.5:0:1"
    assert settings["behavior_policy"].startswith("epsilon-greedy")
    assert settings["beta"] == "times-alpha:0.1"
    assert settings["regularization"] == 0
    assert settings["centering"] is False
    assert settings["replay"] == 0


def test_textbook_greedy_gq_is_algorithm_1():
    features = np.random.default_rng(0).normal(size=(8, 3, 5))
    features /= np.linalg.norm(features, axis=2).max()
    agent = GreedyGQAgent(eight_states(), features, behavior_policy="uniform", gamma=0.5, alpha=0.2, textbook=True)
    for step in (steps := rows_of(logged(eight_states(), 500))):
        agent.update(*step)
    uniform = lambda *_: np.full(3, 1 / 3)  # noqa: E731
    expected = reference.learn(steps, features.__getitem__, uniform, ("greedy",), *np.zeros((2, 5)), 0.5, 0.2, 0.02)
    np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "name", "settings", "expected"),
    [
        (GreedyGQAgent, "MDP3", {}, True),
        (QLearningAgent, "Baird", {}, True),
        (ValuePredictor, "BairdPrediction", {}, True),
        (GreedyGQAgent, "Garnet", {}, False),
        (GreedyGQAgent, "Garnet", {"alpha": 0.1}, False),
        (GreedyGQAgent, "Garnet", {"alpha": 0.1, "beta": 0.1}, True),
        (GreedyGQAgent, "Garnet", {"regularization": 0}, True),
        (QLearningAgent, "Garnet", {"alpha": 0.1}, True),
        (QLearningAgent, "Garnet", {"alpha": "adaptive:0.5"}, False),
        (Agent, "Garnet", {"algorithm": "minibatch-greedy-gq"}, True),
        (QLearningAgent, "Baird", {"textbook": False}, False),
    ],
)
def test_it_is_the_default_where_the_step_sizes_are_given(kind, name, settings, expected):
    assert kind(name, **settings).settings["textbook"] is expected


@pytest.mark.parametrize("settings", [{"textbook": True}, {"regularization": 0}])
def test_the_default_beta_learns_mountain_car_with_no_regularisation(settings):
    agent = GreedyGQAgent("gq/MountainCar-v0", seed=0, **settings).learn(200_000)
    assert play(agent, gym.make("MountainCar-v0"), 20, 0).returns.mean() > -115


@pytest.mark.parametrize(("name", "flag"), [("Garnet", "--textbook"), ("MDP3", "--no-textbook")])
def test_the_command_line_takes_it(cli, name, flag):
    settings = cli("train", "--env", name, flag, "--steps", 100, "--json")[1]["settings"]
    assert settings["textbook"] is (flag == "--textbook")


def test_a_loaded_model_can_go_on_as_published():
    GreedyGQAgent("Garnet", seed=0).save("model")
    assert Agent.load("model", textbook=True).settings == GreedyGQAgent("Garnet", textbook=True, seed=0).settings


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize(
    "names", [("alpha", "centering", "textbook"), ("alpha", "beta", "behavior_policy", "textbook")]
)
def test_equal_settings_learn_equally(names, textbook):
    env = make_env("Garnet", n_features=8)
    first = GreedyGQAgent(env, textbook=textbook, seed=0).learn(20_000)
    second = GreedyGQAgent(env, seed=0, **{name: first.settings[name] for name in names})
    assert second.settings == first.settings
    np.testing.assert_array_equal(second.learn(20_000).theta, first.theta)


def test_unequal_settings_never_share_a_run():
    grid = {"alpha": ["adaptive:0.5", "normalized:0.5", "annealed:0.5"], "textbook": [False, True]}
    assert sweep("Garnet", grid, seeds=1, steps=10, workers=1, pictures=False).summary["new_runs"] == 6
