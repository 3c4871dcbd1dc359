"""Tasks that never end."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import eight_states, play
from tasks import access_control_share, best_average_reward

from gq_agent import GreedyGQAgent, make_env


@pytest.mark.parametrize("shift", [0.0, -1e4, 1e4])
@pytest.mark.parametrize("gamma", [0.99, 1.0])
def test_a_constant_in_every_reward_moves_the_values_and_nothing_else(gamma, shift):
    agent = GreedyGQAgent(make_env("AccessControl", reward_shift=shift), gamma=gamma, seed=0).learn(2_000_000)
    mdp = agent.env.unwrapped.mdp
    assert access_control_share(agent) > 0.98
    if gamma == 1:
        assert agent.average_reward == pytest.approx(best_average_reward(mdp.transitions, mdp.rewards), abs=0.1)
    else:
        assert agent.q_values(np.arange(44)).max(axis=1) == pytest.approx(mdp.optimal_values(gamma), abs=10)
    assert not agent.diverged


def test_the_best_average_reward_is_the_books():
    mdp = make_env("AccessControl").unwrapped.mdp
    assert best_average_reward(mdp.transitions, mdp.rewards) == pytest.approx(2.74, abs=0.02)


def test_with_tiles_too():
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + 100)
    assert play(GreedyGQAgent(env, seed=0).learn(100_000), gym.make("Pendulum-v1"), 20, 0).returns.mean() > -220


def test_given_step_sizes_are_centred_only_on_request():
    assert GreedyGQAgent("AccessControl", alpha=0.01).settings["centering"] is False
    agent = GreedyGQAgent("AccessControl", alpha=0.01, centering=True, seed=0).learn(2_000_000)
    assert access_control_share(agent) > 0.97


def test_an_episodic_task_keeps_its_total_reward():
    agent = GreedyGQAgent("CliffWalking-v1", gamma=1.0, seed=0).learn(100_000)
    assert agent.average_reward is None
    assert agent.q_values(36).max() == pytest.approx(-13, abs=0.01)


def test_a_saved_run_goes_on_as_if_unbroken():
    whole = GreedyGQAgent(eight_states(), gamma=1.0, seed=0).learn(3_000)
    whole.save("model")
    resumed = GreedyGQAgent.load("model", eight_states())
    for agent in (whole, resumed):
        agent.learn(3_000, reset_num_timesteps=False)
    np.testing.assert_array_equal(whole.theta, resumed.theta)
    assert whole.average_reward == resumed.average_reward
