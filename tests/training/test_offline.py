import itertools
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
import reference
from helpers import FEATURES, logged, play, scalars
from minari.data_collector import EpisodeBuffer

from gq_agent import GreedyGQAgent, QLearningAgent, Transitions, make_env

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


def test_the_logged_next_action_stands_in_for_the_behaviour_policy():
    data = logged("MDP4", 100, max_episode_steps=7)
    steps = [list(step) for step in zip(*(getattr(data, name) for name in COLUMNS), strict=True)]
    steps[-1][-1] = True
    following = iter([np.eye(2)[after[1]] for step, after in itertools.pairwise(steps) if not step[-1]] * 2)
    expected = reference.learn(
        steps * 2,
        FEATURES.__getitem__,
        lambda *_: next(following),
        ("softmax", 1),
        np.zeros(2),
        np.zeros(2),
        0.9,
        0.05,
        0.1,
        0.8,
    )
    for flags in (
        data.truncated,
        data.truncated & (np.append(data.observations[1:], 9) == data.next_observations),
    ):  # a jump ends an episode too
        data.truncated = flags
        agent = GreedyGQAgent(
            None, FEATURES, "softmax:1", gamma=0.9, alpha=0.05, beta=0.1, trace_decay=0.8
        ).learn_offline(data, epochs=2)
        np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=1e-9)
    assert agent.num_timesteps == 200


@pytest.mark.long
def test_mountain_car_from_random_data():
    data = logged("gq/MountainCar-v0", 500_000, max_episode_steps=5000)
    agent = GreedyGQAgent(tensorboard_log="logs").learn_offline(data)
    assert play(agent, gym.make("MountainCar-v0"), 100, 0).returns.mean() >= -125
    tags = set(scalars("logs/GreedyGQ_1"))
    assert {"estimate/J", "estimate/tracking_error", "data/coverage"} <= tags
    assert "rollout/ep_rew_mean" not in tags


def test_logged_baird():
    data = logged("Baird", 20_000, lambda _, rng: rng.random() < 1 / 7)
    assert np.linalg.norm(GreedyGQAgent("Baird").learn_offline(data, 5).theta) < 20
    with pytest.warns(RuntimeWarning, match="diverging"):
        assert np.linalg.norm(QLearningAgent("Baird").learn_offline(data, 5).theta) > 1e6


def test_actions_that_the_data_never_shows_are_avoided():
    expert = lambda state, _: 0 if state == 36 else 2 if state == 35 else 1  # noqa: E731
    agent = GreedyGQAgent("CliffWalking-v1").learn_offline(logged("CliffWalking-v1", 130, expert), 3000)
    assert agent.coverage == (0.25, [3], 0)
    assert agent.q_values(36)[0] == pytest.approx(-(1 - 0.99**13) / 0.01, abs=0.01)
    agent.save("model")
    for each in (agent, GreedyGQAgent.load("model")):
        assert play(each, make_env("CliffWalking-v1"), 1, 0).returns[0] == -13
        assert each.predict(36, deterministic=False)[0] == 0
    assert agent.predict(36, action_masks=[0, 0, 1, 0])[0] == 2
    assert agent.learn(0).coverage.share == 0.25
    with pytest.warns(UserWarning, match="lifts the restriction"):
        assert agent.learn(1).coverage is None


@pytest.mark.parametrize("features", [None, "fourier"])
def test_an_expert_on_mountain_car_is_not_lost(features):
    data = logged("gq/MountainCar-v0", 20_000, lambda observation, _: 2 * (observation[1] > 0))
    agent = GreedyGQAgent("gq/MountainCar-v0", features).learn_offline(data, 10)
    assert play(agent, agent.env, 50, 1).returns.mean() > -140
    assert agent.coverage.unseen_actions == [1]


def test_a_state_that_the_data_only_ends_in_is_no_haven():
    data = Transitions([0, 0, 1], [0, 1, 0], [-1, -1, -1], [2, 1, 1], [False, False, True], [True, False, False])
    agent = GreedyGQAgent().learn_offline(data)
    assert agent.predict(0)[0] == 1
    assert agent.coverage.dead_ends == 1


def test_tuple_observations():
    agent = GreedyGQAgent().learn_offline(logged("Blackjack-v1", 30_000), 3)
    assert agent.predict([(20, 6, 0), (6, 9, 0)])[0][0] == 0


@pytest.fixture
def dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    data, episodes = logged("MountainCar-v0", 600), []
    for number, part in enumerate(slice(start, start + 200) for start in (0, 200, 400)):
        observations = np.vstack([data.observations[part], data.next_observations[part][-1:]])
        unflagged = [False] * 200
        episodes.append(
            EpisodeBuffer(
                number,
                observations=observations,
                actions=data.actions[part],
                rewards=list(data.rewards[part]),
                terminations=unflagged,
                truncations=unflagged,
            )
        )
    with warnings.catch_warnings(action="ignore"):
        return data, minari.create_dataset_from_buffers("test/car-v0", episodes, gym.make("MountainCar-v0"))


def test_minari_equals_the_same_transitions(dataset, cli):
    data, stored = dataset
    expected = GreedyGQAgent("MountainCar-v0").learn_offline(data, 3).theta
    assert (GreedyGQAgent().learn_offline(stored, 3).theta == expected).all()
    status, summary, _ = cli("train", "--dataset", "test/car-v0", "--epochs", 3, "--json")
    assert status == 0
    assert summary["steps"] == 1800
    assert 0 < summary["coverage"]["share"] <= 1
    assert (GreedyGQAgent.load(summary["model"]).theta == expected).all()
    assert cli("evaluate", summary["folder"], "--episodes", 2)[0] == 0
    status, _, error = cli("train", "--dataset", "test/none-v0")
    assert status == 1
    assert "test/none-v0" in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0.0, np.nan]}, r"rewards\[1\] is nan"),
        ({"actions": [0, 2]}, r"actions\[1\] is 2"),
        ({"actions": [0, 0.5]}, "whole numbers"),
        ({"observations": [0]}, "one entry for each"),
        ({"next_observations": [1, 4]}, "4.0 is outside"),
    ],
)
def test_bad_data_is_named_and_changes_nothing(change, message):
    agent, columns = (
        GreedyGQAgent("MDP1"),
        dict(zip(COLUMNS, ([0, 1], [0, 1], [1.0, 1.0], [1, 2], [0, 0], [0, 0]), strict=True)),
    )
    with pytest.raises(ValueError, match=message):
        agent.learn_offline(Transitions(**columns | change))
    assert agent.theta.tolist() == [1, 2]


def noisy(expert, n_actions, epsilon):
    return lambda observation, rng: rng.integers(n_actions) if rng.random() < epsilon else expert(observation)


@pytest.mark.parametrize(
    ("name", "expert", "score"),
    [
        ("gq/CartPole-v1", lambda obs: obs[2] + 0.5 * obs[3] > 0, 150),
        ("gq/MountainCar-v0", lambda obs: 2 * (obs[1] > 0), -140),
        ("CliffWalking-v1", lambda state: 0 if state == 36 else 2 if state % 12 == 11 else 1, -13),
    ],
)
@pytest.mark.quick_cases(2)
def test_data_from_a_nearly_greedy_policy_gives_sane_values_and_a_good_policy(name, expert, score):
    env = make_env(name)
    data = logged(name, 30_000, noisy(expert, env.action_space.n, 0.1))
    agent = GreedyGQAgent(env).learn_offline(data)
    assert play(agent, env, 20, 1).returns.mean() >= score
    assert abs(agent.q_values(data.observations)).max() < 200


@pytest.mark.parametrize("features", [np.random.default_rng(0).random((4, 2, 8)) / 2, lambda state: [1.0, state / 4]])
@pytest.mark.quick_cases(0)
def test_dense_features_do_not_hide_a_gap(features):
    states = np.random.default_rng(0).integers(4, size=2001)
    data = Transitions(states[:-1], states[:-1] % 2, -np.ones(2000), states[1:], np.zeros(2000))
    agent = GreedyGQAgent(None, features).learn_offline(data, 5)
    agent.save("model")
    loaded = GreedyGQAgent.load("model", **{"features": features} if callable(features) else {})
    assert loaded.coverage.share == 0.5
    assert loaded.predict(np.arange(4))[0].tolist() == [0, 1, 0, 1]
    assert GreedyGQAgent(None, features).learn_offline(data, 1, cautious=False).coverage is None


def test_data_changed_after_its_checks_is_checked_again():
    data = logged("MDP3", 10)
    data.rewards = data.rewards[:5]
    with pytest.raises(ValueError, match="rewards must have one entry"):
        GreedyGQAgent("MDP3").learn_offline(data)
