"""The guard: Q-learning's results where that is stable, and bounded values where it is not."""

import gymnasium as gym
import numpy as np
import pytest
import suite
from helpers import DATA, Unknown, eight_states, logged, own_loop, scalars

from gq_agent import Agent, DivergenceError, FiniteMDP, GreedyGQAgent, QLearningAgent, make_env, train


def unstable():
    """Features on which Q-learning diverges, and which hold no solution."""
    return make_env("Garnet", n_features=8)


@pytest.mark.parametrize(("penalty", "gamma", "mean_value"), [(None, 0.99, 75.6), (-1e6, 0.95, 15.0)])
def test_a_plain_table_gets_its_true_values(penalty, gamma, mean_value):
    agent = GreedyGQAgent(eight_states(penalty), gamma=gamma, seed=0).learn(200_000)
    assert agent.q_values(np.arange(8)).max(axis=1).mean() == pytest.approx(mean_value, rel=0.01)
    assert agent.objective().regret(agent.theta) < 0.005 * mean_value


@pytest.mark.parametrize("name", ["Garnet", "gq/MountainCar-v0", "gq/CartPole-v1"])
def test_until_an_alarm_the_weights_are_q_learnings(name):
    ours, theirs = (kind(name, seed=0).learn(50_000) for kind in (GreedyGQAgent, QLearningAgent))
    assert ours.guard.stage == 0
    np.testing.assert_array_equal(ours.theta, theirs.theta)


def test_cart_pole_from_random_behaviour_stays_within_what_the_rewards_allow():
    ours = GreedyGQAgent("gq/CartPole-v1", "fourier", behavior_policy="uniform", seed=0, tensorboard_log="logs").learn(
        200_000
    )
    assert np.abs(ours.q_values(logged("gq/CartPole-v1", 2000).observations)).max() < 140
    assert (ours.diverged, ours.guard.stage > 0) == (False, True)
    assert scalars("logs/GreedyGQ_1")["train/guard_stage"][200_000] == ours.guard.stage


def test_the_guard_acts_alike_in_every_loop_and_after_loading():
    fused, stepped, vector, own = (
        GreedyGQAgent(env, seed=0)
        for env in (unstable(), Unknown(unstable()), gym.vector.SyncVectorEnv([unstable]), unstable())
    )
    fused.learn(6000, lambda names, _: names["self"].num_timesteps < 3000).save("model")
    resumed = GreedyGQAgent.load("model", unstable())
    assert resumed.guard == fused.guard
    assert resumed.guard.stage > 0
    own.plan(6000)
    expected = resumed.learn(3000, reset_num_timesteps=False).theta
    for agent in (stepped.learn(6000), vector.learn(6000), own_loop(own, own.env, 6000, 0)):
        np.testing.assert_array_equal(agent.theta, expected)


@pytest.mark.parametrize("method", [None, "passes"])
def test_offline_values_stay_bounded_too(method):
    agent = GreedyGQAgent(unstable()).learn_offline(logged(unstable(), 20_000), method=method)
    assert np.abs(agent.q_values(np.arange(30))).max() < 140


@pytest.mark.parametrize(
    "given", [{"beta": 0.001}, {"regularization": 1.0}, {"regularization": 0.0}, {"algorithm": "qrc"}]
)
def test_a_given_beta_or_kappa_means_no_guard(given):
    assert Agent(unstable(), **given).guard is None


def test_a_given_alpha_is_never_changed():
    agent = GreedyGQAgent(unstable(), alpha=0.3, seed=0, tensorboard_log="logs").learn(50_000)
    assert agent.guard.stage > 0
    assert list(set(scalars("logs/GreedyGQ_1")["train/alpha"].values())) == [pytest.approx(0.3)]
    with pytest.raises(DivergenceError, match=r"alpha \(now 10\)"):
        GreedyGQAgent(unstable(), alpha=10, seed=0).learn(50_000)


def test_models_of_format_1_go_on_with_their_own_settings():
    agent = Agent.load(DATA / "format_1" / "tiles.zip")
    assert agent.guard is None
    assert agent.settings["alpha"].startswith("linear:")


def test_optimistic_weights_raise_no_alarm():
    agent = GreedyGQAgent(eight_states(), theta0=1e4, seed=0).learn(1000)
    assert agent.guard.stage == 0
    agent.theta = np.full(24, 1e6)
    assert agent.learn(1000).guard.stage == 0


def test_values_beyond_the_rewards_count_as_divergence_long_before_a_million():
    agent = QLearningAgent(unstable(), alpha=0.1, seed=0)
    with pytest.warns(RuntimeWarning, match="beyond what the rewards allow"):
        agent.learn(10**6, lambda *_: not agent.diverged)
    assert 200 < np.abs(agent.q_values(np.arange(30))).max() < 1000


def test_the_summary_tells_of_the_guard_and_of_features_with_no_solution(cli):
    out = cli("train", "--env", "Garnet", "--env-option", "n_features=8", "--seed", 0)[1]
    assert "Guard: stage" in out
    assert "hold no solution" in out
    assert [train(name, seed=0)["message"] for name in ("MDP3", "Baird", "Garnet")] == [None] * 3


def test_the_policy_is_the_same_in_any_unit_of_reward(examples):
    from gq_agent import FiniteMDP

    text = (
        (examples / "machine_replacement.toml").read_text().replace("gamma =", 'behavior_policy = "uniform"\ngamma =')
    )
    with open("machine.toml", "w") as file:  # noqa: PTH123
        file.write(text)
    mdp, policies = FiniteMDP.from_file("machine.toml"), []
    for unit in (1.0, 0.01, 1e6):
        scaled = FiniteMDP.from_outcomes(
            4, 2, mdp.outcomes._replace(reward=unit * mdp.outcomes.reward), mdp.initial, defaults=mdp.defaults
        )
        policies.append(GreedyGQAgent(scaled, seed=0).learn(100_000).predict(np.arange(4))[0].tolist())
    assert policies == [mdp.optimal_actions(0.9).tolist()] * 3


def test_fully_random_behaviour_gets_the_same_defaults_however_it_is_written():
    decays = [
        GreedyGQAgent("gq/CartPole-v1", behavior_policy=form).settings["trace_decay"]
        for form in ("uniform", "epsilon-greedy:1", "softmax:0")
    ]
    assert decays == [0, 0, 0]


@pytest.mark.parametrize(
    ("family", "number"), [(family, number) for family in ("table", "overlapping") for number in range(1, 12, 2)]
)
def test_a_quick_part_of_the_suite(family, number):
    verdict = suite.judge(family, number, seeds=3, algorithms=("greedy-gq", "q-learning"))
    assert verdict.beyond[0] == 0
    assert verdict.as_good or verdict.beyond[1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("gamma", [0.999, 1])
@pytest.mark.parametrize("one_reward", [1, -1e6])
def test_episodes_that_end_by_chance_do_not_inflate_values(one_reward, gamma, seed):
    """Every step ends the episode with probability 0.02, and pays 1 but for one action of one state."""
    state, action, after, ends = np.indices((20, 4, 20, 2)).reshape(4, -1)
    rewards = np.where((state == 0) & (action == 1), one_reward, 1)
    outcomes = state, action, after, np.where(ends, 0.02, 0.98) / 20, rewards, ends
    agent = GreedyGQAgent(FiniteMDP.from_outcomes(20, 4, outcomes), gamma=gamma, seed=seed).learn(1_000_000)
    assert agent.q_values(np.arange(20)).max(axis=1).mean() == pytest.approx(1 / (1 - 0.98 * gamma), rel=0.5)
