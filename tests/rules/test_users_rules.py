"""What a rule of your own can rely on."""

import runpy

import gymnasium as gym
import numpy as np
import pytest
from helpers import eight_states, logged, play, rows_of

from gq_agent import Agent, Rule
from gq_agent.rules.greedy_gq import GreedyGQ

FEATURES = np.random.default_rng(0).normal(size=(8, 3, 4)) / 3
STEPS = rows_of(logged(eight_states(), 50))


def fed(rule, **settings):
    agent = Agent(eight_states(), FEATURES, behavior_policy="uniform", gamma=0.9, algorithm=rule, **settings)
    for step in STEPS:
        agent.update(*step)
    return agent


class AdamQ(Rule):
    vectors = ("theta", "mean", "square")

    @staticmethod
    def update(step, theta, mean, square, alpha):
        delta = step.reward + step.discount * step.backup(theta).value - step.q
        for k in range(step.phi.size()):
            i, x = step.phi.entry(k)
            mean.set(i, 0.9 * mean.get(i) + 0.1 * delta * x)
            square.set(i, 0.99 * square.get(i) + 0.01 * (delta * x) ** 2)
            theta.set(i, theta.get(i) + alpha * mean.get(i) / (square.get(i) ** 0.5 + 1e-8))
        return delta


def test_a_rule_can_work_on_single_weights():
    theta, mean, square = np.zeros((3, 4))
    for state, action, reward, after, *_ in STEPS:
        gradient = (reward + 0.9 * max(FEATURES[after] @ theta) - FEATURES[state, action] @ theta) * FEATURES[
            state, action
        ]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        theta = theta + 0.01 * mean / (np.sqrt(square) + 1e-8)
    np.testing.assert_allclose(fed(AdamQ, alpha=0.01).theta, theta, atol=1e-12)


def test_the_autostep_example_learns_mountain_car(examples):
    rule = runpy.run_path(examples / "autostep.py")["AutostepQ"]
    agent = Agent("gq/MountainCar-v0", algorithm=rule, alpha=0.1, seed=0).learn(300_000)
    assert play(agent, gym.make("MountainCar-v0"), 20, 0).returns.mean() > -120


def test_a_weight_that_is_not_there_is_an_error():
    class Stray(Rule):
        @staticmethod
        def update(step, theta, alpha):
            theta.set(4, 1.0)
            return 0.0

    with pytest.raises(IndexError, match="do not have"):
        fed(Stray, alpha=0.1)


def test_a_feature_that_is_not_there_is_an_error():
    class Beyond(Rule):
        @staticmethod
        def update(step, theta, alpha):
            return step.phi.entry(step.phi.size())[1]

    with pytest.raises(IndexError, match="do not have"):
        fed(Beyond, alpha=0.1)


def test_a_trace_lasts_as_the_rule_decays_it_whatever_lambda_is():
    class OwnTrace(Rule):
        @staticmethod
        def update(step, theta, alpha):
            step.trace.decay(0.5)
            step.trace.add(1.0)
            theta.add(alpha * step.trace.dot_phi(), step.trace)
            return 0.0

    theta, trace = np.zeros((2, 4))
    for state, action, *_ in STEPS:
        trace = 0.5 * trace + FEATURES[state, action]
        theta = theta + 0.01 * (trace @ FEATURES[state, action]) * trace
    np.testing.assert_allclose(fed(OwnTrace, alpha=0.01).theta, theta, atol=1e-6)


def test_next_phi_needs_a_next_action():
    class Careless(Rule):
        @staticmethod
        def update(step, theta, alpha):
            return theta.dot(step.next_phi)

    with pytest.raises(ValueError, match="needs_next_action"):
        fed(Careless)


def test_a_guarded_rule_needs_a_correction():
    class Unguardable(AdamQ):
        guarded = True

    with pytest.raises(ValueError, match="needs the rate beta"):
        fed(Unguardable)


def test_a_subclass_of_greedy_gq_runs_its_own_update_offline():
    class Counting(GreedyGQ):
        @staticmethod
        def update(step, theta, omega, alpha, beta, regularization):
            theta.set(0, theta.get(0) + 1.0)
            return 0.0

    agent = Agent(eight_states(), FEATURES, algorithm=Counting, theta0=0)
    agent.learn_offline(logged(eight_states(), 50), cautious=False)
    assert agent.theta[0] == agent.num_timesteps


def test_target_q_stays_bounded_on_baird():
    assert Agent("Baird", algorithm="target-q", seed=0).learn(100_000).q_values(np.arange(7)).max() < 1
