"""What the commands say and keep is about what really ran."""

import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import ROOT, logged
from minari.data_collector import EpisodeBuffer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer import event_file_writer

from gq_agent import GreedyGQAgent, check, compare, evaluate, reproduce, sweep, train

TRAIN = [sys.executable, str(ROOT / "train.py"), "--env", "MDP3"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_minari_run_is_evaluated_on_the_datasets_own_environment(wrapped, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env = gym.make("FrozenLake-v1", is_slippery=False)
    env = gym.wrappers.ClipReward(env, 0.0, 0.5) if wrapped else env
    data, episodes = logged(env, 6000), []
    for rows in np.split(np.arange(6000), np.flatnonzero(data.terminated | data.truncated) + 1)[:-1]:
        flags = {"terminations": list(data.terminated[rows]), "truncations": list(data.truncated[rows])}
        observations = np.append(data.observations[rows], data.next_observations[rows[-1]])
        episodes.append(
            EpisodeBuffer(
                observations=observations, actions=data.actions[rows], rewards=list(data.rewards[rows]), **flags
            )
        )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("test/lake-v0", episodes, env)
    assert evaluate(train(dataset="test/lake-v0")["folder"], episodes=5)["return"]["mean"] == (0.5 if wrapped else 1.0)


def test_regret_is_for_the_random_map_that_was_run():
    options = {"map_name": None, "is_slippery": False, "max_episode_steps": 200}
    job = compare(
        "FrozenLake-v1",
        ["q-learning"],
        4,
        10_000,
        1.0,
        points=2,
        workers=1,
        env_options=options,
        theta0=1,
        gamma=0.9,
        behavior_policy="greedy",
    ).results.jobs[0]
    solved = job.final("return") == 1
    assert solved.any()
    assert job.final("regret")[solved].max() < 0.1 * 0.9**14 < job.curves("regret")[:, 0].min()


def test_check_finds_instability_that_ties_at_the_start_hide():
    assert check("Garnet", {"n_features": 8}).q_learning_unstable
    assert not check("Garnet").q_learning_unstable


@pytest.mark.parametrize("settings", [{"gamma": 1.0}, {"trace_decay": 0.9}, {"alpha": 5}, {"regularization": 1.0}])
def test_check_says_when_the_theorem_does_not_cover_the_run(settings):
    report = check("MDP3", **settings)
    assert not report.all_hold
    assert "does not cover this run" in str(report)


def test_resuming_refuses_other_options_and_never_rewrites_a_kept_model():
    folder = Path(train("Garnet", steps=2000, env_options={"seed": 1})["folder"])
    with pytest.raises(ValueError, match="keeps its environment"):
        train(resume=folder, steps=10, env_options={"seed": 2})
    assert json.loads((folder / "settings.json").read_text())["env_options"] == {"seed": 1}
    train(resume=folder, steps=1000)
    kept = (folder / "model_2000_steps.zip").read_bytes()
    assert train(resume=folder / "model_2000_steps.zip", steps=5000)["steps"] == 7000
    assert (folder / "model_2000_steps.zip").read_bytes() == kept
    assert GreedyGQAgent.load(folder / "model_3000_steps.zip").num_timesteps == 3000


def test_tensorboards_steps_do_not_run_backwards_after_resuming_from_an_earlier_checkpoint():
    folder = Path(train("MDP3", steps=1000, log_interval=500)["folder"])
    train(resume=folder, steps=2000, log_interval=500)
    train(resume=folder / "model_1000_steps.zip", steps=1000, log_interval=500)
    assert [event.step for event in EventAccumulator(str(folder)).Reload().Scalars("exact/J")] == [
        0,
        500,
        1000,
        1500,
        2000,
    ]


def test_tools_that_hook_tensorboards_writer_find_our_logs(monkeypatch):
    folders = []

    class Hooked(event_file_writer.EventFileWriter):
        def __init__(self, logdir, *arguments, **options):
            folders.append(Path(logdir))
            super().__init__(logdir, *arguments, **options)

    monkeypatch.setattr(event_file_writer, "EventFileWriter", Hooked)
    GreedyGQAgent("MDP3", tensorboard_log="logs").learn(10).learn(10, reset_num_timesteps=False)
    assert folders == [Path("logs/GreedyGQ_1")]


def test_words_for_no_are_false(cli):
    summary = cli("train", "--env", "FrozenLake-v1", "--env-option", "is_slippery=no", "--steps", 10, "--json")[1]
    assert summary["settings"]["env_options"] == {"is_slippery": False}


def test_a_closed_pipe_a_narrow_console_and_a_disabled_compiler():
    cut = subprocess.Popen(TRAIN, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    cut.stdout.close()
    assert b"rror" not in cut.stderr.read()
    assert cut.wait() == 0
    narrow = subprocess.check_output(TRAIN, env=os.environ | {"PYTHONIOENCODING": "cp1252"}).decode("cp1252")
    assert "J(theta)" in narrow
    assert "||grad J||" in narrow
    assert "?" not in narrow
    disabled = subprocess.run(TRAIN, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert disabled.stderr.splitlines() == ["Error: gq-agent runs only as compiled code: unset NUMBA_DISABLE_JIT"]


def test_names_stay_text(cli):
    rows = '{ state = "*", action = "*", next = "a\\u001b[2J\\nb" }'
    Path("my.toml").write_text(f'states = ["a\\u001b[2J\\nb"]\nactions = ["x|y"]\ntransitions = [{rows}]')
    out = cli("evaluate", train("my.toml", steps=10)["folder"], "--episodes", 1)[1]
    assert "  in a\\x1b[2J\\nb: x|y" in out.splitlines()
    report = sweep("MDP3", {"alpha": [0.1, 0.2]}, 1, 10)
    report.tables[0].rows[0][0] = "x|y"
    assert "x\\|y" in str(report)


def test_a_no_break_space_in_toml_is_named(cli):
    Path("my.toml").write_text('states\u00a0= ["a"]', encoding="utf-8")
    assert "no-break space" in cli("train", "--env", "my.toml")[2]


def test_results_hold_what_papers_need(cli):
    options = ["--env-option", "feature_seed=0", "--env-option", "feature_seed=18"]
    summary = cli("sweep", "--env", "MDP3", "--alpha", 0.01, 0.1, *options, "--seeds", 2, "--steps", 500, "--json")[1]
    arrays = np.load(Path(summary["folder"], "results.npz"))
    assert arrays["alpha"].tolist() == [0.01, 0.01, 0.1, 0.1]
    assert arrays["feature_seed"].tolist() == [0, 18, 0, 18]
    agent = GreedyGQAgent(gym.make("gq/MDP3-v0", feature_seed=18), alpha=0.1, seed=1).learn(500)
    np.testing.assert_allclose(arrays["theta"][3, 1, -1], agent.theta, rtol=1e-9)
    np.testing.assert_array_equal(arrays["min_grad_J_norm_sq"], np.minimum.accumulate(arrays["grad_J_norm_sq"], axis=2))


def test_two_features_get_a_picture_of_the_landscape():
    report = sweep("MDP3", {"theta0": [[3, 3], [-3, -3]]}, 2, 2000, env_options={"feature_seed": 18})
    assert report.pictures[-1].name == "landscape.png"


@pytest.mark.long
def test_the_textbooks_results():
    tdc = reproduce("figure11.5", seeds=50, workers=1).summary
    assert tdc["expected_value_error"] == pytest.approx(1.93, abs=0.01)
    assert tdc["value_error"].low < 1.93 < tdc["value_error"].high
    assert 250 < reproduce("figure11.2", seeds=10, workers=1).summary["expected_theta8"] < 400
    cliff = reproduce("example6.6", seeds=15, workers=1).summary
    assert cliff["sarsa"]["online_return"].low > cliff["q-learning"]["online_return"].high
    assert cliff["q-learning"]["median_greedy_return"] == -13 > cliff["sarsa"]["median_greedy_return"]
