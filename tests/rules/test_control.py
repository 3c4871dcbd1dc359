"""The baselines and Greedy-GQ's successors, against the plain reference."""

import functools
import itertools

import gymnasium as gym
import numpy as np
import pytest
import reference
from helpers import Unknown, logged, random_mdp, rows_of, stream_of

from gq_agent import Agent, GreedyGQAgent, Rule, make_env, sweep

RNG = np.random.default_rng(3)
MDP = random_mdp(0, 5, 3, ending=0.1)
PHI = RNG.normal(size=(5, 3, 4)) / 3 * (RNG.random((5, 3, 4)) < 0.8)
THETA, OMEGA = RNG.normal(size=(2, 4))
STEPS = rows_of(logged(MDP, 240, max_episode_steps=7))
CONTROL = [
    rule.name for rule in Rule.kinds.values() if not rule.state_values and rule.__module__.startswith("gq_agent")
]


def directions(step, theta, omega):
    return reference.greedy_gq_directions(step, PHI.__getitem__, ("softmax", 2.0), theta, omega, 0.9)


RATES = np.array([[0.1], [0.3]])


def agent_of(algorithm, **settings):
    return Agent(
        MDP, PHI, behavior_policy="uniform", gamma=0.9, alpha=0.1, theta0=THETA, seed=0, algorithm=algorithm, **settings
    )


def successor(algorithm, **settings):
    return agent_of(algorithm, target_policy="softmax:2", beta=0.3, omega0=OMEGA, **settings)


def fed(agent, steps=STEPS):
    for step in steps:
        agent.update(*step)
    return agent


@pytest.mark.parametrize(("tau", "ridge"), [(0.05, 0.0), (0.05, 0.3), (1.0, 0.0)])
def test_target_q(tau, ridge):
    agent = fed(agent_of("target-q", tau=tau, ridge=ridge))
    expected = reference.target_q(STEPS, PHI.__getitem__, THETA, 0.9, 0.1, tau, ridge)
    np.testing.assert_allclose([agent.theta, agent.theta - agent.vectors["lag"]], expected, atol=1e-10)


def test_double_q_moves_one_estimate_by_the_others_value_after_a_fair_coin():
    agent, sides = agent_of("double-q"), []
    for step in STEPS:
        estimates = [agent.theta + agent.vectors["gap"], agent.theta - agent.vectors["gap"]]
        agent.update(*step)
        now = [agent.theta + agent.vectors["gap"], agent.theta - agent.vectors["gap"]]
        side = int(np.abs(now[1] - estimates[1]).max() > np.abs(now[0] - estimates[0]).max())
        estimates[side] = reference.double_q_step(step, PHI.__getitem__, estimates[side], estimates[1 - side], 0.9, 0.1)
        np.testing.assert_allclose(now, estimates, atol=1e-12)
        sides.append(side)
    assert 0.4 < np.mean(sides) < 0.6


@pytest.mark.parametrize(("trace_decay", "replacing"), [(0.0, False), (0.7, False), (0.7, True)])
def test_sarsa(trace_decay, replacing):
    agent = agent_of("sarsa", trace_decay=trace_decay, replacing=replacing)
    next_actions = [step[1] for step in STEPS[1:]] + [0]
    for step, next_action in zip(STEPS, next_actions, strict=True):
        agent.update(*step, next_action=next_action)
    expected = reference.sarsa(STEPS, next_actions, PHI.__getitem__, THETA, 0.9, 0.1, trace_decay, replacing)
    np.testing.assert_allclose(agent.theta, expected, atol=1e-6)


def test_sarsa_asks_for_the_next_action_and_takes_it_after_truncated():
    with pytest.raises(ValueError, match="needs next_action"):
        agent_of("sarsa").update(0, 0, 1.0, 1, False, False)
    by_place, by_name = agent_of("sarsa"), agent_of("sarsa")
    by_place.update(0, 0, 1.0, 1, False, False, 2)
    by_name.update(0, 0, 1.0, 1, False, False, next_action=2)
    np.testing.assert_array_equal(by_place.theta, by_name.theta)


@pytest.mark.parametrize("trace_decay", [0.0, 0.8])
def test_true_online_sarsa_equals_the_online_lambda_return(trace_decay):
    states, actions, rewards = RNG.integers(5, size=13), RNG.integers(3, size=13), RNG.normal(size=12)
    agent = agent_of("true-online-sarsa", trace_decay=trace_decay)
    for time in range(12):
        agent.update(
            states[time], actions[time], rewards[time], states[time + 1], time == 11, next_action=actions[time + 1]
        )
    features = np.vstack([PHI[states[:12], actions[:12]], np.zeros(4)])
    np.testing.assert_allclose(
        agent.theta, reference.online_lambda_return(features, rewards, THETA, 0.9, 0.1, trace_decay), atol=1e-9
    )


def test_sarsa_takes_the_action_that_it_learnt_from():
    steps = []

    class Recording(gym.Wrapper):
        def step(self, action):
            before, outcome = self.unwrapped.observe(), self.env.step(action)
            steps.append((before, action, outcome[1], outcome[0], *outcome[2:4]))
            return outcome

    settings = {
        "behavior_policy": "epsilon-greedy:0.5",
        "gamma": 0.9,
        "alpha": 0.1,
        "theta0": THETA,
        "algorithm": "sarsa",
    }
    agent = Agent(Recording(make_env(MDP)), PHI, seed=0, **settings).learn(300)
    theta = agent.theta.copy()
    agent.learn(1, reset_num_timesteps=False)
    next_actions = [step[1] for step in steps[1:]]
    np.testing.assert_allclose(
        theta, reference.sarsa(steps[:-1], next_actions, PHI.__getitem__, THETA, 0.9, 0.1, 0, False), atol=1e-12
    )


def test_minibatch():
    agent = fed(successor("minibatch-greedy-gq", batch_size=7))
    np.testing.assert_allclose(
        [agent.theta, agent.omega],
        reference.minibatch(STEPS, directions, np.array([THETA, OMEGA]), RATES, 7),
        atol=1e-10,
    )


def test_nested():
    agent = fed(successor("nested-greedy-gq", batch_size=4, inner_steps=2))
    np.testing.assert_allclose(
        [agent.theta, agent.omega],
        reference.nested(STEPS, directions, np.array([THETA, OMEGA]), RATES, 4, 2),
        atol=1e-10,
    )


@pytest.mark.parametrize("radius", [1e9, 1.0])
def test_each_variance_reduced_epoch_is_the_references_for_some_draws(radius):
    agent, drawn = successor("vr-greedy-gq", batch_size=3, radius=radius), set()
    agent.theta, agent.omega = reference.in_ball(np.array([THETA, OMEGA]), radius)
    for start in range(0, 90, 3):
        before = np.array([agent.theta, agent.omega])
        fed(agent, batch := STEPS[start : start + 3])
        epoch = functools.partial(
            reference.variance_reduced_epoch, batch, directions=directions, weights=before, rates=RATES, radius=radius
        )
        gaps = {
            draws: np.abs(epoch(draws) - [agent.theta, agent.omega]).max()
            for draws in itertools.product(range(3), repeat=3)
        }
        assert min(gaps.values()) < 1e-10
        drawn.add(min(gaps, key=gaps.get)[1:])  # the first draw, at the anchor, leaves no mark
    assert len(drawn) > 6


def test_projection_onto_a_ball():
    agent, weights = fed(successor("greedy-gq", radius=0.5)), np.array([THETA, OMEGA])
    for step in STEPS:
        weights = reference.in_ball(weights + RATES * directions(step, *weights), 0.5)
    np.testing.assert_allclose([agent.theta, agent.omega], weights, atol=1e-10)


def test_independent_samples_come_from_mu_with_no_memory():
    states = []
    agent = GreedyGQAgent("MDP3", sampling="independent", seed=0)
    agent.learn(8000, lambda names, _: states.append((names["new_obs"][0], names["actions"][0])) is None)
    visited = np.array(states)[:, 0]
    np.testing.assert_allclose(np.bincount(visited) / 8000, 0.25, atol=0.02)
    assert np.mean(visited[1:] == visited[:-1]) == pytest.approx(0.25, abs=0.02)  # along a trajectory it is 0.625
    with pytest.raises(ValueError, match="known model"):
        GreedyGQAgent("gq/CartPole-v1", sampling="independent")


@pytest.mark.parametrize("algorithm", CONTROL[:3] + CONTROL[-1:] + ["double-q", "sarsa"])
@pytest.mark.quick_cases(0, 5)
def test_a_rule_gives_the_same_weights_fused_stepped_and_reloaded(algorithm):
    fused, stepped = (
        Agent(env, algorithm=algorithm, beta=0.05, alpha=0.02, seed=0) for env in ("MDP3", Unknown(make_env("MDP3")))
    )
    fused.learn(1234).save("model")
    resumed = Agent.load("model", "MDP3").learn(1766, reset_num_timesteps=False)
    assert stream_of(resumed).fused
    for name, vector in stepped.learn(3000).vectors.items():
        np.testing.assert_array_equal(resumed.vectors[name], vector)


@pytest.mark.long
def test_every_rule_finds_the_best_policy_of_a_small_table(examples):
    report = sweep(
        examples / "machine_replacement.toml", {"algorithm": CONTROL}, seeds=1, steps=300_000, points=2, workers=1
    )
    assert report.results.arrays()["regret"][:, 0, -1].tolist() == [0] * len(CONTROL)


@pytest.mark.parametrize("form", [np.asarray, lambda table: table.__getitem__], ids=["table", "function"])
def test_a_fixed_target_policy_is_evaluated(form):
    table = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    agent = GreedyGQAgent(
        MDP, target_policy=form(table), behavior_policy="uniform", gamma=0.8, trace_decay=0.5, seed=0
    ).learn(40_000)
    truth = MDP.action_values(MDP.policy_values(table, 0.8), 0.8)
    np.testing.assert_allclose(agent.q_values(np.arange(5)), truth, atol=0.3)
    assert agent.objective().value_error(agent.theta) < 0.15
    drawn = agent.predict(np.full(4000, 2), deterministic=False)[0]
    np.testing.assert_allclose(np.bincount(drawn) / 4000, table[2], atol=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "double-q", "trace_decay": 0.5}, "has no trace"),
        ({"algorithm": "sarsa", "batch_size": 3}, "no setting 'batch_size'"),
        ({"algorithm": "vr-greedy-gq", "batch_size": 2.5}, "whole number"),
        ({"algorithm": "td"}, "use ValuePredictor"),
    ],
)
def test_settings_follow_the_declaration(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Agent("MDP3", **settings)
