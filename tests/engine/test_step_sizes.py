"""A step size for each weight, and the values that it gets right where the TD error is mostly noise."""

import numpy as np
import pytest
import reference
from generated import ending_by_chance
from helpers import eight_states, logged, random_mdp, rows_of

from gq_agent import FiniteMDP, GreedyGQAgent, QLearningAgent, ValuePredictor


def chance_ends(seed, n_states, ending):
    rng = np.random.default_rng(seed)
    rewards = rng.random((n_states, 3, 1)) + np.zeros(n_states)
    return ending_by_chance(rng.dirichlet(np.ones(n_states), (n_states, 3)), rewards, ending)


def test_the_default_update_matches_the_reference():
    rng, mdp = np.random.default_rng(0), random_mdp(0, 5, 3, ending=0.1)
    features = rng.normal(size=(5, 3, 4)) * (rng.random((5, 3, 4)) < 0.8)
    steps = rows_of(logged(mdp, 2_000))
    agent = GreedyGQAgent(mdp, features, behavior_policy="uniform", gamma=0.3, alpha="adaptive:0.7:0.7")
    for step in steps:
        agent.update(*step)
    expected = reference.default_agent(steps, features.__getitem__, 4, 0.3, 0.7)
    np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=1e-9)


def one_value(rewards):
    agent = QLearningAgent(eight_states(), alpha="adaptive:1:1", centering=False)
    for reward in rewards:
        agent.update(0, 0, reward, None, True)
    return agent.q_values(0)[0]


def test_a_weight_averages_noise_away():
    assert one_value(np.random.default_rng(0).normal(5, 1, 20_000)) == pytest.approx(5, abs=0.1)


def test_a_well_used_weight_still_follows_a_change():
    assert one_value([0.0] * 20_000 + [1.0] * 200) == pytest.approx(1, abs=0.01)


def test_one_huge_reward_is_forgotten():
    agent = GreedyGQAgent(FiniteMDP(np.ones((1, 2, 1)), [[0, 1.0]]), seed=0)
    for step in range(60_000):
        action = agent.act(0)
        agent.update(0, action, 1e6 if step == 3 else float(action), 0, False)
    np.testing.assert_allclose(agent.q_values(0), [99, 100], atol=0.5)


@pytest.mark.parametrize("trace_decay", [0.9, 1.0])
def test_a_predictors_default_step_size_leaves_room_for_its_trace(trace_decay):
    predictor = ValuePredictor(eight_states(), trace_decay=trace_decay, seed=0).learn(100_000)
    truth = eight_states().policy_values(np.full((8, 3), 1 / 3), 0.99)
    np.testing.assert_allclose(predictor.values(np.arange(8)), truth, rtol=0.03)


def test_episodes_that_end_by_chance_lose_little_of_what_there_is_to_gain():
    losses = []
    for seed in range(10):
        mdp = chance_ends(seed, 8, 0.01)
        policy = GreedyGQAgent(mdp, seed=seed).learn(100_000).predict(np.arange(8))[0]
        best, ours, random = (
            mdp.policy_values(each, 0.99).mean() for each in (mdp.optimal_actions(0.99), policy, np.full((8, 3), 1 / 3))
        )
        losses.append((best - ours) / (best - random))
    assert np.mean(losses) < 0.12


@pytest.mark.parametrize("risks", [(0.002, 0.002), (0.002, 0.01)])
def test_long_undiscounted_episodes_get_their_values(risks):
    moves = np.random.default_rng(0).dirichlet(np.ones(10), (10, 2))
    mdp = ending_by_chance(moves, np.ones((10, 2, 10)), np.array(risks)[:, None])
    values = GreedyGQAgent(mdp, gamma=1, seed=0).learn(3_000_000).q_values(np.arange(10)).max(axis=1)
    assert values.mean() == pytest.approx(500, rel=0.05)


@pytest.mark.parametrize("gamma", [0.999, 1])
@pytest.mark.parametrize("one_reward", [1, -1e6])
def test_episodes_that_end_by_chance_do_not_inflate_values(one_reward, gamma):
    rewards = np.ones((20, 4, 20))
    rewards[0, 1] = one_reward
    mdp = ending_by_chance(np.full((20, 4, 20), 1 / 20), rewards, 0.02)
    values = GreedyGQAgent(mdp, gamma=gamma, seed=0).learn(1_000_000).q_values(np.arange(20)).max(axis=1)
    assert values.mean() == pytest.approx(1 / (1 - 0.98 * gamma), rel=0.1)


@pytest.mark.parametrize("algorithm", [None, "td"])
def test_a_predictor_gets_the_values_of_an_endless_task(algorithm):
    rng = np.random.default_rng(0)
    mdp = FiniteMDP(rng.dirichlet(np.ones(12), (12, 2)), rng.random((12, 2)))
    values = ValuePredictor(mdp, algorithm, seed=0).learn(50_000).values(np.arange(12))
    np.testing.assert_allclose(values, mdp.policy_values(np.full((12, 2), 0.5), 0.99), rtol=0.01)


def test_undiscounted_frozen_lake_reaches_the_goal():
    lake = FiniteMDP.from_gymnasium("FrozenLake-v1")
    policies = [GreedyGQAgent(lake, gamma=1, seed=seed).learn(250_000).predict(np.arange(16))[0] for seed in range(10)]
    assert min(lake.policy_values(policy, 1)[0] for policy in policies) > 0.75  # the best is 0.82
