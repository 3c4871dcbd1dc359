"""Settings are complete: how one came by its value makes no difference."""

import copy
import dataclasses

import numpy as np
import pytest
from helpers import logged

from gq_agent import Agent, Transitions

CAR = "gq/MountainCar-v0"


@pytest.fixture(scope="module")
def data():
    """With rewards that differ, so that there is something to learn."""
    log = logged(CAR, 2_000)
    rewards = log.observations[:, 0] + np.random.default_rng(0).normal(size=len(log))
    return dataclasses.replace(log, rewards=rewards)


@pytest.mark.parametrize("epochs", [None, 2])
@pytest.mark.quick_cases(0)
def test_typing_the_defaults_changes_nothing_offline(data, epochs):
    first = Agent(CAR, seed=0)
    typed = {name: first.settings[name] for name in ("alpha", "trace_decay", "offline_trace_decay", "theta0")}
    second = Agent(CAR, "tiles", choose_features=True, seed=0, **typed)
    assert second.settings == first.settings
    np.testing.assert_array_equal(second.learn_offline(data, epochs).theta, first.learn_offline(data, epochs).theta)


def test_learning_offline_leaves_the_online_trace_as_it_was(data):
    assert Agent(CAR).learn_offline(data, 1).settings["trace_decay"] == 0.8


def test_choose_features_says_whether_a_fit_may_take_simpler_ones():
    rng = np.random.default_rng(0)
    states, actions = rng.random((2_000, 4)), rng.integers(2, size=2_000)
    data = Transitions(states, actions, states[:, 0] * actions, states, np.ones(2_000, bool))
    assert "fitted trees and tilings" in Agent().learn_offline(data).settings["features"]
    assert len(Agent(choose_features=False).learn_offline(data).theta) == 16 * 7**4 * 2


def test_offline_trace_decay_is_the_trace_of_passes(data):
    apart = Agent(CAR, alpha=0.1, trace_decay=0.9, offline_trace_decay=0.5).learn_offline(data, 1)
    same = Agent(CAR, alpha=0.1, trace_decay=0.5).learn_offline(data, 1)
    np.testing.assert_array_equal(apart.theta, same.theta)
    assert not np.allclose(apart.theta, Agent(CAR, alpha=0.1).learn_offline(data, 1).theta)


@pytest.mark.parametrize("given", [{}, {"alpha": "adaptive:1:0:1", "centering": True}])
def test_a_setting_at_its_default_follows_a_change_on_loading(given):
    Agent("Garnet", seed=0, **given).save("model")
    assert Agent.load("model", textbook=True).settings == Agent("Garnet", textbook=True, seed=0).settings


def test_any_other_setting_stays_on_loading():
    Agent("Garnet", alpha="adaptive:0.3", behavior_policy="explorer:0.4").save("model")
    settings = Agent.load("model", textbook=True).settings
    assert settings["alpha"] == "adaptive:0.3:0:1"
    assert settings["behavior_policy"] == "explorer:0.4"


@pytest.mark.parametrize(("offline", "expected"), [(0.8, 0.5), (0.2, 0.2)])
def test_the_offline_trace_follows_a_new_trace_only_if_they_were_equal(offline, expected):
    Agent(CAR, trace_decay=0.8, offline_trace_decay=offline).save("model")
    assert Agent.load("model", trace_decay=0.5).settings["offline_trace_decay"] == expected


def test_a_new_gamma_does_not_change_what_a_new_alpha_does():
    Agent("Garnet", seed=0).save("model")
    assert Agent.load("model", alpha=0.1, gamma=0.9).settings == Agent.load("model", alpha=0.1).settings | {
        "gamma": 0.9
    }


def test_a_new_seed_gives_a_loaded_agent_that_seeds_draws():
    Agent("MDP3", seed=0).save("model")
    draws = [[agent.act(0) for _ in range(40)] for agent in (Agent.load("model", seed=1), Agent("MDP3", seed=1))]
    assert draws[0] == draws[1]


def test_a_copy_goes_on_like_its_original_after_a_log(data):
    agents = [original := Agent(CAR, seed=0).learn(50), copy.deepcopy(original)]
    for agent in agents:
        agent.learn_offline(data, 1, cautious=False).learn(100, reset_num_timesteps=False)
    np.testing.assert_array_equal(agents[0].theta, agents[1].theta)
