"""Valid input, in any of the forms that people have it in, gives the value that can be worked out by hand."""

import numpy as np
import pytest
from helpers import FEATURES
from hypothesis import given
from hypothesis import strategies as st

from gq_agent import FiniteMDP, GreedyGQAgent, Transitions

STATES, ACTIONS = st.integers(0, 3), st.integers(0, 1)
REALS = st.floats(-100, 100, width=32)
WEIGHTS = st.tuples(REALS, REALS).map(np.array)
WHOLE_FORMS = st.sampled_from([int, np.int64, np.int32, np.uint8, np.array])
REAL_FORMS = st.sampled_from([float, np.float32, np.float64, np.array])
FLAG_FORMS = st.sampled_from([bool, np.bool_, int, np.array])


def greedy(theta, **settings):
    return GreedyGQAgent("MDP3", FEATURES, "greedy", gamma=0.9, theta0=theta, omega0=0, **settings)


@given(WEIGHTS, STATES, WHOLE_FORMS)
def test_q_values(theta, state, form):
    np.testing.assert_allclose(greedy(theta).q_values(form(state)), FEATURES[state] @ theta, atol=1e-12)


@given(WEIGHTS, st.lists(STATES, min_size=1, max_size=5), st.sampled_from([list, np.array, np.float32]))
def test_predict_takes_a_best_action(theta, states, form):
    values, actions = FEATURES[states] @ theta, greedy(theta).predict(form(states))[0]
    np.testing.assert_allclose(values[np.arange(len(states)), actions], values.max(axis=1), atol=1e-12)


@given(WEIGHTS, STATES, ACTIONS, st.sampled_from([bool, int, float]))
def test_predict_takes_the_only_allowed_action(theta, state, action, kind):
    assert greedy(theta).predict(state, action_masks=np.eye(2, dtype=kind)[action])[0] == action


def after_one_step(theta, state, action, reward, next_state, terminated):
    delta = reward + 0.9 * (not terminated) * (FEATURES[next_state] @ theta).max() - FEATURES[state, action] @ theta
    return theta + 0.25 * delta * FEATURES[state, action]


@given(WEIGHTS, st.tuples(STATES, ACTIONS, REALS, STATES, st.booleans()), WHOLE_FORMS, REAL_FORMS, FLAG_FORMS)
def test_update(theta, step, whole, real, flag):
    state, action, reward, next_state, terminated = step
    agent = greedy(theta, alpha=0.25, beta=0.1)
    agent.update(whole(state), whole(action), real(reward), whole(next_state), flag(terminated))
    np.testing.assert_allclose(agent.theta, after_one_step(theta, *step), atol=1e-9)


@given(WEIGHTS, st.tuples(STATES, ACTIONS, REALS, STATES, st.booleans()), st.sampled_from([list, np.array]))
def test_one_logged_step(theta, step, form):
    agent = greedy(theta, alpha=0.25, beta=0.1)
    agent.learn_offline(Transitions(*(form([part]) for part in step)), 1, cautious=False)
    np.testing.assert_allclose(agent.theta, after_one_step(theta, *step), atol=1e-9)


@given(st.sampled_from(["gamma", "alpha", "beta", "trace_decay", "regularization"]), st.floats(0, 1, width=32))
def test_a_number_is_kept_as_it_was_given(name, value):
    assert GreedyGQAgent("MDP3", **{name: np.float32(value)}).settings[name] == value


@given(REALS, st.floats(0, 0.99))
def test_a_constant_reward_is_worth_its_geometric_sum(reward, gamma):
    mdp = FiniteMDP(np.full((2, 2, 2), 0.5), np.full((2, 2), reward))
    assert mdp.optimal_values(gamma) == pytest.approx([reward / (1 - gamma)] * 2)
