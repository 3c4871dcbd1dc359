"""Tasks that never end."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import eight_states, logged, play
from tasks import Inventory, access_control_share, average_reward, best_average_reward

from gq_agent import FiniteMDP, GreedyGQAgent, make_env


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


@pytest.mark.parametrize("shift", [100, -100])
def test_with_tiles_too(shift):
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + shift)
    assert play(GreedyGQAgent(env, seed=0).learn(100_000), gym.make("Pendulum-v1"), 20, 0).returns.mean() > -220


@pytest.mark.parametrize("rent", [0.0, 20.0])
@pytest.mark.long
def test_rarely_tried_actions_of_a_table_are_not_left_valued_too_highly(rent):
    stocks, _, transitions, rewards = Inventory(rent).model()
    agent = GreedyGQAgent(FiniteMDP(transitions, rewards), seed=0).learn(500_000)
    policy = agent.predict(np.arange(len(stocks)))[0]
    assert average_reward(transitions, rewards, policy) + rent > 0.95 * (
        best_average_reward(transitions, rewards) + rent
    )


def test_given_step_sizes_are_centred_only_on_request():
    assert GreedyGQAgent("AccessControl", alpha=0.01).settings["centering"] is False
    agent = GreedyGQAgent("AccessControl", alpha=0.01, centering=True, seed=0).learn(2_000_000)
    assert access_control_share(agent) > 0.97


@pytest.mark.long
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


@pytest.mark.parametrize(("first", "then"), [(1.0, 0.9), (0.99, 1.0)])
def test_a_saved_run_goes_on_under_another_gamma(first, then):
    mdp = eight_states()
    GreedyGQAgent(mdp, gamma=first, seed=0).learn(100_000).save("model")
    agent = GreedyGQAgent.load("model", mdp, gamma=then).learn(100_000)
    if then == 1:
        assert agent.average_reward == pytest.approx(best_average_reward(mdp.transitions, mdp.rewards), rel=0.02)
    else:
        np.testing.assert_allclose(agent.q_values(np.arange(8)).max(axis=1), mdp.optimal_values(then), rtol=0.02)


def test_weights_that_were_given_are_kept():
    states = np.arange(101)
    transitions = np.eye(101)[np.column_stack([np.minimum(states + 1, 100), np.maximum(states - 1, 0)])]
    corridor = FiniteMDP(transitions, np.outer(states < 100, [-1, -2]), states == 0, [100])
    agent = GreedyGQAgent(corridor, seed=0)
    agent.theta = corridor.action_values(corridor.optimal_values(0.99), 0.99).ravel()
    assert agent.learn(3_000).q_values(0).max() == pytest.approx(-63.4, abs=0.01)


class Prize(gym.Env):
    """A walk from the middle of a line. Its right end pays 100 with chance 0.01, and its left end 0.1 for sure."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,), float), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0.5
        return np.array([self.place]), {}

    def step(self, action):
        self.place = float(np.clip(self.place + 0.1 * action - 0.05, 0, 1))
        reward = 100.0 * (self.place > 0.8 and self.np_random.random() < 0.01) + 0.1 * (self.place < 0.2)
        return np.array([self.place]), reward, False, False, {}


@pytest.mark.long
def test_a_rare_prize_does_not_set_the_level_of_all_values():
    agents = [GreedyGQAgent(gym.wrappers.TimeLimit(Prize(), 60), seed=seed).learn(30_000) for seed in range(5)]
    assert np.median([play(agent, agent.env, 300, 0).returns.mean() for agent in agents]) > 45  # the best is 54


def test_values_that_were_learnt_offline_keep_their_level_online():
    agent = GreedyGQAgent(eight_states(), gamma=0.9, seed=0).learn_offline(logged(eight_states(), 5_000), epochs=20)
    before = agent.q_values(np.arange(8)).max(axis=1)
    for _ in range(20):
        agent.learn(500, reset_num_timesteps=False)
        np.testing.assert_allclose(agent.q_values(np.arange(8)).max(axis=1), before, rtol=0.05)


@pytest.mark.parametrize("offset", [10, 1_000, -1_000])
def test_the_first_actions_tried_keep_no_head_start_on_a_constant(offset):
    rng = np.random.default_rng(0)
    mdp = FiniteMDP(rng.dirichlet(np.ones(6), (6, 50)), rng.random((6, 50)) + offset)
    values = GreedyGQAgent(mdp, seed=0).learn(300_000).q_values(np.arange(6)).max(axis=1)
    assert values == pytest.approx(mdp.optimal_values(0.99), abs=0.3)


def test_a_log_alone_gives_no_average_reward():
    assert GreedyGQAgent(gamma=1.0).learn_offline(logged(eight_states(), 200), 1).average_reward is None
