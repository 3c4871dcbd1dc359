from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import Unknown, scalars

from gq_agent import DivergenceError, GreedyGQAgent, OneHotFeatures, QLearningAgent, make_env, sweep

ALWAYS = {
    "train/td_error",
    "train/theta_norm",
    "train/alpha",
    "train/beta",
    "time/fps",
    "rollout/ep_rew_mean",
    "rollout/ep_len_mean",
}
EXACT = {"exact/J", "exact/grad_J_norm_sq", "exact/tracking_error", "exact/regret"}
ESTIMATE = {"estimate/J", "estimate/tracking_error"}
EXPLORING = {"rollout/exploration_rate", "train/guard_stage"}  # where the environment brings no settings


@pytest.mark.parametrize(
    ("make", "tags"),
    [
        (lambda: "MDP3", EXACT),
        (lambda: OneHotFeatures(make_env("MDP3")), EXACT),
        (lambda: "Taxi-v4", EXACT | EXPLORING),
        (lambda: gym.make_vec("FrozenLake-v1", 2), EXACT | EXPLORING),
        (
            lambda: gym.vector.SyncVectorEnv(
                [lambda s=s: gym.make("FrozenLake-v1", is_slippery=s) for s in (True, False)]
            ),
            ESTIMATE | EXPLORING,
        ),
        (lambda: "MountainCar-v0", ESTIMATE | EXPLORING),
    ],
)
def test_tags(make, tags):
    GreedyGQAgent(make(), tensorboard_log="logs").learn(2000, log_interval=500)
    assert set(scalars("logs/GreedyGQ_1")) == ALWAYS | tags


def test_values_are_the_agents():
    agent = GreedyGQAgent("MDP3", tensorboard_log="logs", seed=0)
    objective = agent.objective()
    first = objective.value(agent.theta)
    logged = scalars(agent.learn(100_001).logger.get_dir())
    assert 190 < len(logged["exact/J"]) < 210
    assert logged["exact/J"][0] == pytest.approx(first)
    expected = {
        "exact/J": objective.value(agent.theta),
        "exact/grad_J_norm_sq": np.square(objective.gradient(agent.theta)).sum(),
        "exact/tracking_error": objective.tracking_error(agent.theta, agent.omega),
        "train/theta_norm": np.linalg.norm(agent.theta),
        "train/alpha": 100_001 ** (-2 / 3),
        "train/beta": 100_001 ** (-1 / 3),
        "rollout/ep_rew_mean": 1000,
    }
    assert {tag: logged[tag][100_001] for tag in expected} == pytest.approx(expected, rel=1e-6)


def test_td_error_is_the_mean_since_the_last_point():
    mdp = type(make_env("MDP1").unwrapped.mdp)([[[1.0]]], [[-1.0]])
    QLearningAgent(mdp, gamma=0.0, alpha=0.5, tensorboard_log="logs").learn(4, log_interval=2)
    assert scalars("logs/QLearning_1")["train/td_error"] == {2: 0.75, 4: 0.1875}


def test_folders_continue_or_start_afresh():
    agent = (
        GreedyGQAgent("MDP3", tensorboard_log="logs")
        .learn(500, log_interval=250)
        .learn(500, log_interval=250, reset_num_timesteps=False)
    )
    agent.save("model")
    GreedyGQAgent.load("model", "MDP3", tensorboard_log="logs").learn(250, log_interval=250, reset_num_timesteps=False)
    assert list(scalars("logs/GreedyGQ_1")["exact/J"]) == [0, 250, 500, 750, 1000, 1250]
    agent.learn(10), agent.learn(10, tb_log_name="other")
    assert sorted(path.name for path in Path("logs").iterdir()) == ["GreedyGQ_1", "GreedyGQ_2", "other_1"]


def test_a_diverged_run_keeps_its_curves():
    agent = GreedyGQAgent("MDP3", alpha=10, tensorboard_log="logs", seed=0)
    with pytest.raises(DivergenceError):
        agent.learn(100_000)
    assert max(scalars("logs/GreedyGQ_1")["train/theta_norm"]) == agent.num_timesteps


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("MDP3", None),
        ("Baird", None),
        ("Garnet", "one-hot"),
        ("Garnet", np.random.default_rng(0).normal(size=(30, 4, 110)) / 12),
    ],
)
def test_estimates_approach_the_exact_values(name, features):
    """The weights stand still, so the only error is the sample's: J is too high by about Var(δ) · rank / n."""
    settings = {
        "features": features,
        "behavior_policy": "uniform",
        "alpha": 0,
        "beta": 0,
        "theta0": 1.0,
        "omega0": 0.3,
        "gamma": 0.5,
        "seed": 0,
    }
    for env in (make_env(name), Unknown(make_env(name))):
        GreedyGQAgent(env, tensorboard_log="logs", **settings).learn(50_000, log_interval=10_000)
    exact, estimated = scalars("logs/GreedyGQ_1"), scalars("logs/GreedyGQ_2")
    tags = (
        ("J", "tracking_error") if np.ndim(features) < 3 else ("J",)
    )  # 20 iterations do not reach ω* of 110 dense features
    for tag in tags:
        assert np.mean(list(estimated[f"estimate/{tag}"].values())) == pytest.approx(exact[f"exact/{tag}"][0], rel=0.15)


def test_verbose_prints_the_settings_and_bounds(capsys):
    GreedyGQAgent("CartPole-v1", verbose=1).learn(100, log_interval=100, progress_bar=True)
    out, err = capsys.readouterr()
    assert "low: [-4.8" in out
    assert "train/td_error" in out
    assert "100/100" in err


def test_a_monitors_return_takes_the_place_of_the_one_that_the_agent_saw():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("MountainCar-v0"))
    scaled = gym.wrappers.TransformReward(env, lambda reward: reward / 100)
    report = sweep(scaled, seeds=1, steps=400, points=2, workers=1, pictures=False)
    assert report.results.jobs[0].curves("return").tolist() == [[-200, -200, -200]]
