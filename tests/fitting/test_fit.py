"""Offline values are right."""

import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete
from helpers import logged, play, random_mdp

from gq_agent import FiniteMDP, GreedyGQAgent, Transitions, make_env

CLIFF_START = -(1 - 0.99**13) / 0.01


def reordered(data, order):
    return Transitions(
        *(
            column[order]
            for column in (data.observations, data.actions, data.rewards, data.next_observations, data.terminated)
        )
    )


@pytest.mark.parametrize(
    ("seed", "sort", "epochs"), [(1, False, None), (2, False, None), (2, True, None), (2, True, 2000)]
)
@pytest.mark.quick_cases(0, 1, 2)
def test_the_cliff_in_any_row_order(seed, sort, epochs):
    data = logged("CliffWalking-v1", 60_000, seed=seed, max_episode_steps=-1)
    agent = GreedyGQAgent().learn_offline(
        reordered(data, np.argsort(data.observations)) if sort else data, epochs and epochs // 3
    )
    assert agent.q_values(36)[0] == pytest.approx(CLIFF_START, abs=1e-3)
    assert play(agent, make_env("CliffWalking-v1"), 1, 0).returns[0] == -13


@pytest.mark.parametrize(("seed", "gamma"), [(0, 0.9), (1, 0.999), (2, 1.0)])
def test_a_noisy_table_gets_the_values_of_its_own_counts(seed, gamma):
    data = logged(random_mdp(seed, 6, 3, ending=0.05 if gamma < 1 else 0.4), 5000)
    counts = np.bincount(pairs := 3 * data.observations + data.actions)
    model = FiniteMDP.from_outcomes(
        6,
        3,
        [data.observations, data.actions, data.next_observations, 1 / counts[pairs], data.rewards, data.terminated],
    )
    agent = GreedyGQAgent(gamma=gamma).learn_offline(data)
    np.testing.assert_allclose(agent.q_values(np.arange(6)).max(axis=1), model.optimal_values(gamma), rtol=1e-5)


@pytest.mark.parametrize("features", [None, "tiles:8:1"])
@pytest.mark.quick_cases(1)
def test_a_log_of_pure_noise_is_worth_its_mean(features):
    rng, n = np.random.default_rng(0), 50_000
    data = Transitions(
        rng.random((n, 4)), rng.integers(4, size=n), np.ones(n), rng.random((n, 4)), rng.random(n) < 0.05
    )
    values = GreedyGQAgent(None, features).learn_offline(data).q_values(rng.random((1000, 4))).max(axis=1)
    np.testing.assert_allclose(values, 16.8, rtol=0.05)


@pytest.mark.long
def test_tens_of_thousands_of_states_converge():
    data = logged("gq/MountainCar-v0", 100_000, max_episode_steps=5000)
    before, after = (
        ((side - [-1.21, -0.071]) / [1.82, 0.142] * 300).astype(int) @ [300, 1]
        for side in (data.observations, data.next_observations)
    )
    agent = GreedyGQAgent().learn_offline(
        Transitions(before, data.actions, data.rewards, after, data.terminated), cautious=False
    )
    next_values = agent.q_values(after)[np.arange(len(after)), agent.predict(after)[0]]
    errors = (
        data.rewards
        + 0.99 * ~data.terminated * next_values
        - agent.q_values(before)[np.arange(len(before)), data.actions]
    )
    assert agent.fit.converged
    assert abs(errors[np.isin(after, before) | data.terminated].mean()) < 0.01


def test_a_fit_that_cannot_converge_says_so():
    with pytest.warns(RuntimeWarning, match="has not converged"):
        agent = GreedyGQAgent(gamma=1.0).learn_offline(Transitions([0, 1], [0, 0], [1.0, 1.0], [1, 0], [False, False]))
    assert agent.fit.converged is False


def test_whole_floats_are_states_and_actions_keep_their_numbers():
    data = logged("CliffWalking-v1", 60_000, seed=1, max_episode_steps=-1)
    agent = GreedyGQAgent().learn_offline(
        Transitions(
            1.0 * data.observations, data.actions + 1, data.rewards, 1.0 * data.next_observations, data.terminated
        )
    )
    assert agent.action_space.start == 1
    assert agent.action_space.n == 4
    assert agent.predict(36.0)[0] == 1
    assert agent.q_values(36.0)[0] == pytest.approx(CLIFF_START, abs=1e-3)


@pytest.mark.parametrize("missing", [None, np.array([np.nan, np.nan])])
def test_a_terminal_step_needs_no_next_observation(missing):
    rows = [(np.array([0.5, 0.1]), 0, 2.0, missing, True), (np.array([0.3, 0.2]), 0, 2.0, missing, True)]
    assert GreedyGQAgent().learn_offline(Transitions(*zip(*rows, strict=True))).q_values([0.5, 0.1]) == pytest.approx(2)
    agent = GreedyGQAgent("MountainCar-v0", alpha=1.0)
    agent.update(np.zeros(2), 0, 2.0, missing, True)
    assert agent.q_values(np.zeros(2))[0] == pytest.approx(2)


def test_text_in_logged_observations_is_left_out():
    before, after = ({"state": np.array(states), "mission": ["go", "go"]} for states in ([0, 1], [1, 1]))
    agent = GreedyGQAgent().learn_offline(Transitions(before, [0, 0], [0.0, 1.0], after, [False, True]))
    assert agent.q_values({"state": 0, "mission": "go"}) == pytest.approx(0.99)


def test_a_log_of_one_array_changed_in_place_is_refused():
    state = np.zeros(2)
    with pytest.raises(ValueError, match="changes in place"):
        Transitions([state] * 3, [0, 1, 0], [0.0] * 3, [state] * 3, [False] * 3)


@pytest.mark.parametrize("n_heads", [1, 2])
@pytest.mark.quick_cases(0)
def test_an_experts_action_is_not_taken_where_it_does_not_suit(n_heads):
    """Each of 9 bands has its own action, which pays 1 more. The state's own pay and the noise are much larger."""
    gaps, regrets = [], []
    for seed in range(4):
        rng, size = np.random.default_rng(seed), 4_000
        states = rng.random((size, n_heads + 1))
        suits = (9 * states[:, :n_heads]).astype(int)
        actions = np.where(rng.random(suits.shape) < 0.15, rng.integers(9, size=suits.shape), suits)
        rewards = (actions == suits).sum(axis=1) + 10 * states[:, -1] + rng.normal(0, 3, size)
        space = MultiDiscrete([9] * n_heads)
        agent = GreedyGQAgent().learn_offline(
            Transitions(states, actions, rewards, states, np.ones(size, bool), action_space=space)
        )
        q = agent.q_values(states)[:, :9] / n_heads
        gaps.append((9 * q[np.arange(size), suits[:, 0]] - q.sum(axis=1)).mean() / 8)
        regrets.append(np.mean(agent.predict(states)[0] != suits))
    assert np.mean(gaps) == pytest.approx(1, abs=0.3)
    assert max(regrets) < 0.05


def test_a_habit_gets_no_credit_for_an_action_that_is_better_everywhere():
    """The second action pays 1 more. The log mostly takes it, except in a fifth of the states."""
    rng, size = np.random.default_rng(0), 50_000
    states = rng.random((size, 2))
    neglected = states[:, 0] < 0.2
    actions = (rng.random(size) < np.where(neglected, 0.1, 0.9)).astype(int)
    data = Transitions(states, actions, actions + rng.normal(0, 2, size), states, np.ones(size, bool))
    gaps = np.diff(GreedyGQAgent().learn_offline(data).q_values(states[neglected]))
    assert gaps.mean() == pytest.approx(1, abs=0.2)
