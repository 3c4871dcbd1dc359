"""Finite models, as people really write them."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import random_mdp, stream_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gq_agent import FiniteMDP, GreedyGQAgent, Objective, ValuePredictor, make_env

CHAIN = np.eye(5, k=1)[:, None]  # five states in a row


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.99, 1.0]), st.sampled_from([0.0, -1e12]))
def test_optimal_values_are_the_best_of_all_policies(seed, gamma, penalty):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(5), (5, 2)), rng.random((5, 2))
    rewards[0, 1] += penalty
    rewards[4] = 0
    going_on, rows = transitions[:4, :, :4], np.arange(4)
    policies = map(list, itertools.product(range(2), repeat=4))
    best = np.max(
        [np.linalg.solve(np.eye(4) - gamma * going_on[rows, policy], rewards[rows, policy]) for policy in policies],
        axis=0,
    )
    np.testing.assert_allclose(
        FiniteMDP(transitions, rewards, terminal=[4]).optimal_values(gamma), [*best, 0], rtol=1e-9
    )


def test_episodic_problems_have_values_and_regret_with_no_discount():
    cliff = Objective(FiniteMDP.from_gymnasium("CliffWalking-v1"), gamma=1.0)
    assert cliff.optimal_values[36] == pytest.approx(-13)
    assert cliff.regret(np.zeros(192)) == np.inf  # always going up never ends
    assert FiniteMDP.from_gymnasium("FrozenLake-v1").optimal_values(1.0)[0] == pytest.approx(14 / 17)
    with pytest.raises(ValueError, match="go on for ever"):
        FiniteMDP([[[1.0]]], [[1.0]]).optimal_values(1.0)


@pytest.mark.parametrize("terminal", [[4], [0, 0, 0, 0, 1], np.eye(5)[4], np.eye(5, dtype=bool)[4]])
def test_terminal_states_as_numbers_or_flags(terminal):
    assert FiniteMDP(CHAIN, np.ones((5, 1)), terminal=terminal).optimal_values(1.0).tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(("n_states", "terminal"), [(2, [0, 1]), (5, [0, 0, 1])])
def test_terminal_states_that_could_be_either_are_refused(n_states, terminal):
    with pytest.raises(ValueError, match="flags"):
        FiniteMDP(np.eye(n_states)[:, None], np.ones((n_states, 1)), terminal=terminal)


def test_sparse_transitions_rounding_and_terminal_states_with_no_rows():
    mdp = random_mdp(0)
    by_action = [sparse.csr_array(mdp.transitions[:, action]) for action in range(2)]
    np.testing.assert_allclose(FiniteMDP(by_action, mdp.rewards).optimal_values(0.9), mdp.optimal_values(0.9))
    assert FiniteMDP(np.tile([0.9, 0.1, 1 - 0.9 - 0.1], (3, 1, 1)), np.ones((3, 1))).optimal_values(
        0.5
    ) == pytest.approx(2)
    assert FiniteMDP.from_outcomes(2, 1, [[0], [0], [1], [1.0], [3.0], [True]]).optimal_values(0.9).tolist() == [3, 0]


def lacking_an_action(source):
    if source == "arrays":
        return FiniteMDP([[[0, 1], [0, 0]], [[1, 0], [0, 1]]], [[-1, -np.inf], [-1, -3]])
    rows = [("a", "go", "b", -1), ("a", "stay", "a", "-inf"), ("b", "go", "a", -1), ("b", "stay", "b", -3)]
    listed = ",".join(f'{{ state = "{s}", action = "{a}", next = "{n}", reward = {r} }}' for s, a, n, r in rows)
    Path("my.toml").write_text(f'states = ["a", "b"]\nactions = ["go", "stay"]\ntransitions = [{listed}]')
    return FiniteMDP.from_file("my.toml")


@pytest.mark.parametrize("source", ["arrays", "file"])
def test_a_reward_of_minus_infinity_masks_the_action(source):
    mdp = lacking_an_action(source)
    agent = GreedyGQAgent(mdp, gamma=0.5, seed=0).learn(5000)
    assert stream_of(agent).fused
    assert mdp.optimal_values(0.5) == pytest.approx(-2)
    assert agent.q_values([0, 1])[:, 0] == pytest.approx(-2, abs=0.01)  # the masked action's 0 is not in V̄
    agent.save("model")
    assert GreedyGQAgent.load("model").predict([0, 1])[0].tolist() == [0, 0]
    assert agent.objective().regret(agent.theta) == 0
    observation, info = make_env(mdp).reset(seed=0)
    assert info["action_mask"].tolist() == [1, observation]


TO_THE_GOAL = np.eye(3)[[[0, 1], [0, 2], [2, 2]]]


def test_a_reward_in_a_terminal_states_own_row_is_refused():
    with pytest.raises(ValueError, match=r"pay on entry.*rewards\[:, :, 2\]"):
        FiniteMDP(TO_THE_GOAL, [[0, 0], [0, 0], [1, 1]], terminal=[2])


@pytest.mark.parametrize(
    ("rewards", "value"),
    [(np.full((3, 2), -1.0), -2), (np.broadcast_to([0, 0, 1.0], (3, 2, 3)), 1)],
    ids=["step", "entry"],
)
def test_rewards_that_fill_all_rows_alike_are_accepted(rewards, value):
    assert FiniteMDP(TO_THE_GOAL, rewards, terminal=[2]).optimal_values(1)[0] == pytest.approx(value)


def test_a_policy_needs_no_row_for_a_terminal_state():
    mdp, policy = FiniteMDP(TO_THE_GOAL, np.full((3, 2), -1.0), terminal=[2]), [[0, 1], [0, 1], [0, 0]]
    learnt = ValuePredictor(mdp, target_policy=policy, gamma=1, seed=0).learn(2_000).values([0, 1])
    np.testing.assert_allclose([learnt, mdp.policy_values(policy, 1)[:2]], [[-2, -1]] * 2, atol=0.01)
    assert Objective(mdp, target_policy=policy).target_policy[2].sum() == 1
    with pytest.raises(ValueError, match="state 0 sum to 0"):
        ValuePredictor(mdp, target_policy=[[0, 0], [0, 1], [0, 1]])
