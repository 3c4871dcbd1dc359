"""Documented options that no other test is about."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import Guess, scalars

from gq_agent import Agent, Objects, Periodic, Transitions, load_results, train


@pytest.mark.parametrize(
    ("env", "option", "value"),
    [
        ("MDP3", "--radius", 0.5),
        ("MDP3", "--regularization", 2),
        ("MDP3", "--sampling", "independent"),
        ("Garnet", "--centering", False),
        ("gq/MountainCar-v0", "--replay", 1),
    ],
)
def test_a_setting_gives_the_weights_that_it_gives_in_python(cli, env, option, value):
    model = cli("train", "--env", env, option, value, "--steps", 500, "--seed", 0, "--json")[1]["model"]
    expected = Agent(env, seed=0, **{option.removeprefix("--"): value}).learn(500).theta
    np.testing.assert_array_equal(Agent.load(model).theta, expected)
    assert not np.array_equal(expected, Agent(env, seed=0).learn(500).theta)


def test_action_levels(cli):
    summary = cli("train", "--env", "Pendulum-v1", "--action-levels", 2, "--steps", 10, "--json")[1]
    assert summary["settings"]["actions"] == "2 levels"


def test_action_masks(cli):
    summary = cli("train", "--env", "Taxi-v4", "--action-masks", "--steps", 400, "--json")[1]
    assert summary["last"]["rollout/ep_rew_mean"] >= -200  # an action that the mask forbids may cost 10


def test_log_interval(cli):
    folder = cli("train", "--env", "MDP3", "--steps", 90, "--log-interval", 30, "--json")[1]["folder"]
    assert list(scalars(folder)["train/theta_norm"]) == [0, 30, 60, 90]


def test_max_steps(cli):
    summary = cli("evaluate", train("MDP3", steps=10)["folder"], "--episodes", 3, "--max-steps", 7, "--json")[1]
    assert summary["mean_length"] == 7
    assert summary["episodes_cut"] == 3


@pytest.mark.parametrize("command", ["sweep", "compare"])
def test_the_first_seed_the_workers_and_snapshots(cli, command):
    runs = ("--seeds", 2, "--seed", 7, "--steps", 100, "--workers", 1, "--snapshots")
    assert cli(command, "--env", "Garnet", "--algo", "greedy-gq", *runs)[0] == 0
    (job,) = load_results(next(Path("logs").iterdir())).jobs
    assert [trial.seed for trial in job.trials] == [7, 8]
    assert job.thetas.shape == (2, 51, 120)


def test_the_columns_of_a_table(cli):
    Path("log.csv").write_text("s;a;r;s2;over;cut;p\n" + "1,5;x;0,5;2,5;1;0;0,25\n2,5;y;2,5;1,5;1;0;0,75\n" * 30)
    columns = "--observation s --action a --reward r --next-observation s2 --terminated over --truncated cut"
    others = "--action-probability p --categories s --decimal ,"
    agent = Agent.load(cli("train", "--dataset", "log.csv", *columns.split(), *others.split(), "--json")[1]["model"])
    assert agent.q_values({"s": 2.5})[1] == pytest.approx(2.5, abs=0.05)
    assert agent.predict({"s": 1.5})[0] == "x"


def test_the_slots_of_object_features():
    assert len(Agent(Guess(gym.spaces.Box(0, 1, (5, 5, 2), bool), None), Objects(slots=100)).theta) == 100 * (2 + 1)


def test_the_observation_space_of_logged_data():
    data = Transitions([0.0, 1.0], [0, 1], [1, 1], [1.0, 0.0], [1, 1], observation_space=gym.spaces.Discrete(9))
    assert Agent().learn_offline(data).observation_space == gym.spaces.Discrete(9)


@pytest.mark.parametrize(("seconds", "n_calls"), [(0, 4), (1_000, 0)])
def test_the_seconds_between_periodic_calls(seconds, n_calls):
    calls = []
    Agent("MDP3").learn(40, Periodic(calls.append, seconds), log_interval=10)
    assert len(calls) == n_calls


def test_next_action_masks_rule_out_the_next_states_best_action():
    agent = Agent(Guess(gym.spaces.Discrete(2), None), theta0=[0, 0, 1, 9], gamma=0.5, alpha=1, beta=0)
    agent.update(0, 0, 0.0, 1, False, next_action_masks=[1, 0])
    assert agent.q_values(0)[0] == 0.5
