"""Learning goes on across many calls, after a resumed run, and past a plan."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import eight_states, own_loop, play, state_of

from gq_agent import FiniteMDP, GreedyGQAgent


def in_pieces(agent, n_steps):
    for _ in range(200):
        agent.learn(n_steps // 200, reset_num_timesteps=False)
    return agent


@pytest.mark.parametrize(("name", "score"), [("MountainCar-v0", -110), ("CartPole-v1", 475), ("Acrobot-v1", -100)])
@pytest.mark.quick_cases(0)
def test_two_hundred_calls_solve_classic_control(name, score):
    agents = [in_pieces(GreedyGQAgent(f"gq/{name}", seed=seed), 200_000) for seed in range(3)]
    assert np.median([play(agent, gym.make(name), 20, 0).returns.mean() for agent in agents]) >= score - 0.1 * abs(
        score
    )


def test_two_hundred_calls_solve_taxi_and_get_a_tables_values():
    taxi = in_pieces(GreedyGQAgent(FiniteMDP.from_gymnasium("Taxi-v4"), seed=0), 500_000)
    assert taxi.objective().regret(taxi.theta) < 0.1
    table = in_pieces(GreedyGQAgent(eight_states(), seed=0), 200_000)
    assert table.q_values(np.arange(8)).max(axis=1).mean() == pytest.approx(75.6, rel=0.02)


def test_a_finished_run_that_is_resumed_learns_on():
    GreedyGQAgent("gq/MountainCar-v0", seed=0).learn(2000).save("model")
    agent = GreedyGQAgent.load("model", "gq/MountainCar-v0").learn(100_000, reset_num_timesteps=False)
    assert play(agent, agent.env, 20, 0).returns.mean() > -115


@pytest.mark.parametrize("alpha", [None, "linear:0.5:0.01"])
def test_past_the_plan_alpha_makes_no_jump_and_learning_goes_on(alpha):
    agent, rates = GreedyGQAgent(eight_states(), gamma=0.9, alpha=alpha, seed=0), []
    agent.plan(200)
    for _ in range(1000):
        agent.update(0, 0, 0.0, 1, False)
        rates.append(state_of(agent).learning.rate("alpha"))
    assert np.abs(np.diff(rates)).max() < 0.011 * rates[0]
    own_loop(agent, agent.env, 300_000, 0)
    np.testing.assert_allclose(agent.q_values(np.arange(8)).max(axis=1), eight_states().optimal_values(0.9), rtol=0.05)
