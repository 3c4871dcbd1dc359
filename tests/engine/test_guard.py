"""The bound on values, and the correction that follows it."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA, Unknown, eight_states, logged, own_loop, scalars

from gq_agent import Agent, DivergenceError, FiniteMDP, GreedyGQAgent, QLearningAgent, ValuePredictor, make_env, train


def unstable():
    """Features on which Q-learning diverges, and which hold no solution."""
    return make_env("Garnet", n_features=8)


@pytest.mark.parametrize(("penalty", "gamma", "mean_value"), [(None, 0.99, 75.6), (-1e6, 0.95, 15.0)])
def test_a_plain_table_gets_its_true_values(penalty, gamma, mean_value):
    agent = GreedyGQAgent(eight_states(penalty), gamma=gamma, seed=0).learn(200_000)
    assert agent.q_values(np.arange(8)).max(axis=1).mean() == pytest.approx(mean_value, rel=0.01)
    assert agent.objective().regret(agent.theta) < 0.005 * mean_value


@pytest.mark.parametrize("name", ["Garnet", "gq/MountainCar-v0"])
def test_the_correction_runs_from_the_start(name):
    ours, theirs = (kind(name, seed=0).learn(100) for kind in (GreedyGQAgent, QLearningAgent))
    assert ours.omega.any()
    assert not np.array_equal(ours.theta, theirs.theta)


@pytest.mark.parametrize("name", ["Garnet", "gq/MountainCar-v0"])
def test_the_correction_stays_light_where_learning_is_stable(name):
    assert GreedyGQAgent(name, seed=0).learn(100_000).guard.stage == 0


@pytest.mark.parametrize(("reward", "bound"), [(1.0, 10.0), (-1.0, 0.0)])
def test_a_value_is_bootstrapped_from_no_more_than_the_rewards_allow(reward, bound):
    agent = QLearningAgent(eight_states(), gamma=0.9, alpha=1.0, textbook=False)
    agent.update(2, 0, -1e6, 3, False)  # a penalty does not raise the ceiling
    agent.theta[3:6] = 500.0  # in place, as learning would
    agent.update(0, 0, reward, 1, False)
    assert agent.q_values(0)[0] == pytest.approx(reward + 0.9 * bound)


def test_where_the_bound_keeps_binding_j_falls_as_under_algorithm_1():
    ours = GreedyGQAgent(unstable(), seed=0, tensorboard_log="logs").learn(100_000)
    published, bound_alone = GreedyGQAgent(unstable(), alpha=0.01, beta=0.05), QLearningAgent(unstable(), seed=0)
    objective = ours.objective()
    assert objective.value(ours.theta) < 1.05 * objective.value(published.learn(100_000).theta)
    assert objective.value(ours.theta) < objective.value(bound_alone.learn(100_000).theta) / 100
    assert ours.guard.stage == scalars("logs/GreedyGQ_1")["train/guard_stage"][100_000] == 1


def test_cart_pole_from_random_behaviour_stays_within_what_the_rewards_allow():
    ours = GreedyGQAgent("gq/CartPole-v1", "fourier", behavior_policy="uniform", seed=0).learn(200_000)
    assert np.abs(ours.q_values(logged("gq/CartPole-v1", 2000).observations)).max() < 140


def test_the_guard_acts_alike_in_every_loop_and_after_loading():
    fused, stepped, vector, own = (
        GreedyGQAgent(env, seed=0)
        for env in (unstable(), Unknown(unstable()), gym.vector.SyncVectorEnv([unstable]), unstable())
    )
    fused.learn(12_000, lambda names, _: names["self"].num_timesteps < 9_000).save("model")
    resumed = GreedyGQAgent.load("model", unstable())
    assert resumed.guard.stage == 1
    own.plan(12_000)
    expected = resumed.learn(3_000, reset_num_timesteps=False).theta
    for agent in (stepped.learn(12_000), vector.learn(12_000), own_loop(own, own.env, 12_000, 0)):
        np.testing.assert_array_equal(agent.theta, expected)


@pytest.mark.parametrize("method", [None, "passes"])
def test_offline_values_stay_bounded_too(method):
    agent = GreedyGQAgent(unstable()).learn_offline(logged(unstable(), 20_000), method=method)
    assert np.abs(agent.q_values(np.arange(30))).max() < 140


@pytest.mark.parametrize(
    "given", [{"beta": 0.001, "textbook": False}, {"regularization": 0.0}, {"algorithm": "qrc"}, {"textbook": True}]
)
def test_the_guard_leaves_a_given_beta_or_kappa_alone(given):
    assert Agent(unstable(), **given).guard is None


def test_a_given_alpha_is_never_changed():
    agent = GreedyGQAgent(unstable(), alpha=0.3, seed=0, tensorboard_log="logs").learn(50_000)
    assert agent.guard.stage == 1
    assert list(set(scalars("logs/GreedyGQ_1")["train/alpha"].values())) == [pytest.approx(0.3)]
    with pytest.raises(DivergenceError, match=r"alpha \(now 10\)"):
        GreedyGQAgent(unstable(), alpha=10, seed=0).learn(50_000)


def test_models_of_format_1_go_on_with_their_own_settings():
    agent = Agent.load(DATA / "format_1" / "tiles.zip")
    assert agent.settings["textbook"]
    assert agent.settings["alpha"].startswith("linear:")


def test_weights_that_were_given_widen_the_bound():
    agent = QLearningAgent(eight_states(), gamma=0.9, alpha=1.0, textbook=False, theta0=1e4)
    agent.update(0, 0, 1.0, 1, False)
    assert agent.q_values(0)[0] == pytest.approx(1 + 0.9 * 1e4)


def test_values_beyond_the_rewards_count_as_divergence_long_before_a_million():
    agent = QLearningAgent(unstable(), alpha=0.1, seed=0)
    with pytest.warns(RuntimeWarning, match="beyond what the rewards allow"):
        agent.learn(10**6, lambda *_: not agent.diverged)
    assert 200 < np.abs(agent.q_values(np.arange(30))).max() < 1000


def test_the_summary_tells_of_the_guard_and_of_features_with_no_solution(cli):
    out = cli("train", "--env", "Garnet", "--env-option", "n_features=8", "--seed", 0)[1]
    assert "Guard: stage 1" in out
    assert "hold no solution" in out
    assert [train(name, seed=0)["message"] for name in ("MDP3", "Baird", "Garnet")] == [None] * 3


@pytest.mark.parametrize("unit", [1.0, 1e-20, 1e20])
def test_the_policy_is_the_same_in_any_unit_of_reward(examples, unit):
    mdp = FiniteMDP.from_file(examples / "machine_replacement.toml")
    scaled = FiniteMDP.from_outcomes(4, 2, mdp.outcomes._replace(reward=unit * mdp.outcomes.reward), mdp.initial)
    agent = GreedyGQAgent(scaled, gamma=0.9, seed=0).learn(100_000)
    assert agent.predict(np.arange(4))[0].tolist() == mdp.optimal_actions(0.9).tolist()


def test_fully_random_behaviour_gets_the_same_defaults_however_it_is_written():
    decays = [
        GreedyGQAgent("gq/CartPole-v1", behavior_policy=form).settings["trace_decay"]
        for form in ("uniform", "epsilon-greedy:1", "softmax:0")
    ]
    assert decays == [0, 0, 0]


@pytest.mark.parametrize("kind", [GreedyGQAgent, ValuePredictor])
def test_the_values_are_the_same_in_any_unit_of_features(kind):
    features = np.eye(8) if kind is ValuePredictor else np.eye(24).reshape(8, 3, 24)
    small, large = (
        unit * kind(eight_states(), features=unit * features, behavior_policy="uniform", seed=0).learn(5_000).theta
        for unit in (0.01, 100.0)
    )
    np.testing.assert_allclose(small, large, rtol=1e-6)


def test_a_huge_penalty_lifts_no_value_where_states_share_weights():
    features = np.einsum("sg,ab->sabg", np.eye(4)[np.arange(8) % 4], np.eye(3)).reshape(8, 3, 12)
    agent = GreedyGQAgent(eight_states(penalty=-1e6), features, seed=0).learn(200_000)
    assert agent.q_values(np.arange(8)).max() <= 100  # no reward is above 1
