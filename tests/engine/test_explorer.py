"""Rewards that acting at random never finds."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import Unknown, own_loop, play, state_of
from sparse_tasks import deep_sea, maze, river_swim, sparse_car

from gq_agent import Explorer, FiniteMDP, GreedyGQAgent, make_env


def test_a_long_river_gets_its_true_value():
    river = river_swim(12)
    agent = GreedyGQAgent(river, seed=0).learn(200_000)
    assert agent.q_values(0).max() == pytest.approx(river.optimal_values(0.99)[0], rel=0.02)


def test_deep_sea_is_solved_and_q_gets_no_bonus():
    sea = deep_sea(20)
    agent = GreedyGQAgent(sea, seed=0).learn(200_000)
    assert agent.q_values(0).max() == pytest.approx(0.817, abs=0.002)


def test_a_behaviour_policy_that_is_given_is_used_as_it_is():
    agent = GreedyGQAgent(deep_sea(20), behavior_policy="epsilon-greedy:0.2", seed=0).learn(200_000)
    assert agent.q_values(0).max() < 0.01


@pytest.mark.parametrize("make", [sparse_car, lambda: maze([0.8, 0.2])], ids=["car", "maze"])
@pytest.mark.quick_cases(0)
def test_it_explores_with_tiles(make):
    assert play(GreedyGQAgent(make(), seed=0).learn(200_000), make(), 20, 0).returns.mean() >= 0.9


def test_it_explores_in_a_vector():
    vector = gym.vector.SyncVectorEnv([lambda: make_env(deep_sea(12))] * 4)
    assert GreedyGQAgent(vector, seed=0).learn(40_000).q_values(0).max() > 0.8


def test_it_keeps_to_the_actions_that_a_state_has():
    river, taken = river_swim(12), set()
    transitions = np.concatenate([river.transitions, river.transitions[:, :1]], axis=1)
    with_a_third = FiniteMDP(transitions, np.column_stack([river.rewards, np.full(12, -np.inf)]), river.initial)
    agent = GreedyGQAgent(with_a_third, seed=0)
    agent.learn(30_000, lambda names, _: taken.add(int(names["actions"][0])) is None)
    assert taken == {0, 1}
    assert agent.q_values(0)[1] > 30


def test_it_acts_alike_in_every_loop_and_after_loading():
    fused, stepped, own = (
        GreedyGQAgent(env, seed=0) for env in (river_swim(8), Unknown(make_env(river_swim(8))), river_swim(8))
    )
    fused.learn(3_000, lambda names, _: names["self"].num_timesteps < 1_234).save("model")
    expected = GreedyGQAgent.load("model", river_swim(8)).learn(1_766, reset_num_timesteps=False).theta
    own.plan(3_000)
    np.testing.assert_array_equal(stepped.learn(3_000).theta, expected)
    np.testing.assert_array_equal(own_loop(own, own.env, 3_000, 0).theta, expected)


@pytest.mark.parametrize("epsilon", [0.0, 0.3])
def test_epsilon_is_the_share_of_time_that_it_explores(epsilon):
    """One action pays, so Q takes it. The explorer takes whichever has been tried less, which is the other."""
    bandit = FiniteMDP(np.ones((1, 2, 1)), [[1.0, 0.0]])
    agent = GreedyGQAgent(bandit, behavior_policy=Explorer(epsilon), gamma=0, seed=0).learn(200_000)
    assert np.mean([episode["r"] / episode["l"] for episode in agent.ep_info_buffer]) == pytest.approx(
        1 - epsilon, abs=0.1
    )


def test_an_action_whose_novelty_is_underrated_is_still_tried():
    """Shared weights can do this to a place that was never visited."""
    agent = GreedyGQAgent(FiniteMDP(np.ones((1, 2, 1)), [[0.0, 1.0]]), gamma=0, seed=0)
    state_of(agent).learning.explorer.theta[:] = 0.0, -1_000.0
    assert agent.learn(5_000).predict(0)[0] == 1
