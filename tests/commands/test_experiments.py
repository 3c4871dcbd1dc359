import contextlib
import csv
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import DATA, scalars

from gq_agent import GreedyGQAgent, compare, load_results, make_env, reproduce, sweep
from gq_agent.reporting.intervals import interval

GRID = {"alpha": [0.01, 0.1], "target_policy": ["softmax:1", "softmax:5"]}


def same(first, second):
    ours, theirs = first.arrays(), second.arrays()
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])
    return True


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def stored(path):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as connection,
    ):
        return connection.execute("SELECT count(*) FROM runs").fetchone()[0]
    return 0


def test_a_trial_is_what_the_agent_itself_does():
    report = sweep("MDP3", GRID, seeds=3, steps=1001, points=10)
    arrays, agent = (
        report.results.arrays(),
        GreedyGQAgent("MDP3", alpha=0.1, target_policy="softmax:1", seed=2).learn(1001),
    )
    assert arrays["J"].shape == (4, 3, 11)
    assert arrays["steps"][0, -1] == 1001
    assert arrays["J"][2, 2, -1] == pytest.approx(agent.objective().value(agent.theta), rel=1e-9)
    assert arrays["tracking_error"][2, 2, -1] == pytest.approx(
        agent.objective().tracking_error(agent.theta, agent.omega), rel=1e-9
    )
    runs, curves = rows(report.folder / "runs.csv"), rows(report.folder / "curves.csv")
    assert len(runs) == 12
    assert len(curves) == 132
    assert runs[8]["alpha"] == "0.1"
    assert runs[8]["seed"] == "2"
    assert float(runs[8]["final_J"]) == float(curves[98]["J"]) == np.load(report.folder / "results.npz")["J"][2, 2, -1]
    assert same(load_results(report.folder), report.results)
    assert report.pictures[0].exists()


def test_a_sweep_extends_and_never_mixes(examples):
    new = lambda *arguments, **options: sweep(*arguments, **{"seeds": 2, "steps": 200} | options).summary["new_runs"]  # noqa: E731
    assert [
        new("MDP3", GRID),
        new("mdp3", GRID),
        new("MDP3", GRID, seeds=3),
        new("MDP3", GRID | {"alpha": ["0.1", 0.2]}),
    ] == [8, 0, 4, 4]
    assert [
        new("MDP3", GRID, **change)
        for change in ({"steps": 201}, {"gamma": 0.5}, {"theta0": [1, 3]}, {"env_options": {"feature_seed": 1}})
    ] == [8] * 4
    text = (examples / "river_swim.toml").read_text()
    for content, expected in ((text, 2), (text + "# a comment", 0), (text.replace("0.005", "0.5"), 2)):
        Path("my.toml").write_text(content)
        assert new("my.toml") == expected


@pytest.mark.parametrize("name", ["gq/MountainCar-v0", "FrozenLake-v1"])
def test_results_are_the_same_for_any_number_of_workers(name):
    assert same(
        *(
            sweep(name, {"alpha": [0.1, 0.3]}, 5, 1000, f"logs{workers}", points=5, workers=workers).results
            for workers in (1, 2)
        )
    )


@pytest.mark.long
def test_a_killed_sweep_does_only_the_missing_runs(cli):
    arguments = ["sweep", "--env", "MDP3", "--alpha", "0.01", "0.02", "--seeds", "30", "--steps", "3000000", "--json"]
    killed = subprocess.Popen([sys.executable, "-m", "gq_agent", *arguments], stdout=subprocess.PIPE)
    while not stored("logs/sweep_MDP3/results.sqlite"):
        assert killed.poll() is None
        time.sleep(0.01)
    killed.kill()
    killed.communicate(timeout=60)  # the pipe closes only when the workers have gone too
    kept = len([trial for job in load_results("logs/sweep_MDP3").jobs for trial in job.trials])
    assert 0 < kept < 60
    assert cli(*arguments)[1]["new_runs"] == 60 - kept
    cli(*arguments, "--logdir", "whole")
    assert same(load_results("logs/sweep_MDP3"), load_results("whole/sweep_MDP3"))


@pytest.mark.parametrize("fatal", [False, True])
@pytest.mark.quick_cases(0)
def test_one_failed_run_stops_no_other(fatal, monkeypatch):
    class Fragile(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            if seed == 1:
                os._exit(1) if fatal else 1 / 0
            return self.env.reset(seed=seed)

    monkeypatch.setitem(
        gym.registry,
        "Fragile-v0",
        gym.envs.registration.EnvSpec("Fragile-v0", lambda: Fragile(gym.make("FrozenLake-v1"))),
    )
    report = sweep("Fragile-v0", seeds=4, steps=100, workers=2)
    assert [trial.status for trial in report.results.jobs[0].trials] == ["finished", "failed", "finished", "finished"]
    assert ("died" if fatal else "ZeroDivisionError") in str(report)
    assert fatal or sweep("Fragile-v0", seeds=4, steps=100).summary["new_runs"] == 1


@pytest.mark.long
def test_a_cluster_that_loses_a_worker_gives_the_same_results(examples):
    from distributed import Client

    dask, quiet = [sys.executable, "-m", "dask"], {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        str(Path("scheduler.json").absolute()),
    ]
    Path("elsewhere").mkdir()  # the workers cannot see the MDP file
    shutil.copy(examples / "river_swim.toml", "river.toml")
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *local], **quiet)]
    processes += [
        subprocess.Popen([*dask, "worker", "--no-nanny", "--nthreads", "1", *local], cwd="elsewhere", **quiet)
        for _ in range(2)
    ]
    try:
        with Client(scheduler_file="scheduler.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        arguments = [
            "sweep",
            "--env",
            "river.toml",
            "--alpha",
            "0.1",
            "0.2",
            "--seeds",
            "12",
            "--steps",
            "5000000",
            "--points",
            "5",
        ]
        processes.append(
            run := subprocess.Popen([sys.executable, "-m", "gq_agent", *arguments, "--scheduler", address], **quiet)
        )
        while not stored("logs/sweep_river/results.sqlite"):
            assert run.poll() is None
            time.sleep(0.01)
        processes[1].kill()
        assert stored("logs/sweep_river/results.sqlite") < 24
        assert run.wait(120) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert same(
        load_results("logs/sweep_river"),
        sweep("river.toml", {"alpha": [0.1, 0.2]}, 12, 5_000_000, "here", points=5).results,
    )


def test_format_1_still_opens_and_others_are_refused():
    shutil.copy(DATA / "format_1" / "results.sqlite", "results.sqlite")
    arrays = load_results("results.sqlite").arrays()
    for name, expected in np.load(DATA / "format_1" / "results.npz").items():
        np.testing.assert_array_equal(arrays[name], expected)
    with contextlib.closing(sqlite3.connect("results.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        load_results("results.sqlite")
    Path("results.sqlite").write_text("not a database, but long enough to be read as one")
    with pytest.raises(OSError, match=r"results\.sqlite"):
        load_results("results.sqlite")


def test_text_stays_text_in_csv():
    from gq_agent.runs.tidy import text_row

    assert text_row(["=1+1", "@x", -1.5, "plain", "a,b"]) == b"'=1+1,'@x,-1.5,plain,\"a,b\""


def test_baird_side_by_side():
    report = reproduce("baird", seeds=4)
    each = report.summary["algorithms"]
    assert [each[name]["diverged"] for name in ("greedy-gq", "q-learning", "qrc")] == [0, 4, 0]
    assert each["greedy-gq"]["final_J"].high < 1e-3
    assert each["qrc"]["final_J"].high < 0.1
    assert each["q-learning"]["final_J_difference"].low > 1e6
    assert scalars(report.folder / "qrc")["exact/J"][100_000] == pytest.approx(each["qrc"]["final_J"].mean)
    assert "4 of 4" in str(report)
    assert report.pictures[0].exists()


def test_runs_that_overflow_stay_in_the_mean():
    job = compare("MDP3", ["greedy-gq"], 3, 5000, alpha=10).results.jobs[0]
    assert job.count("diverged") == 3
    assert np.isfinite(job.curves("J")).all()
    assert job.final("J").min() > 1e50


def test_the_same_seed_sees_the_same_data():
    """With ω held at 0, Greedy-GQ is Q-learning, so any difference would come from the data."""
    each = compare("Garnet", ["greedy-gq", "q-learning"], 3, 2000, behavior_policy="uniform", beta=0).summary[
        "algorithms"
    ]
    assert each["q-learning"]["area_J_difference"] == (0, 0, 0)
    assert each["q-learning"]["area_J"].low < each["q-learning"]["area_J"].high


def test_tuning_has_one_budget_and_reports_on_fresh_seeds():
    report = compare("MDP3", ["greedy-gq", "q-learning"], 4, 2000, alpha=[1e-6, 0.02, 10])
    assert not set(report.summary["seeds"]) & set(report.summary["tuning_seeds"])
    assert [each["step_size"] for each in report.summary["algorithms"].values()] == [0.02, 0.02]
    assert [len(job.trials) for job in load_results(report.folder).jobs] == [4, 8, 4] * 2


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1"])
@pytest.mark.quick_cases(0)
def test_dqn_takes_part(name):
    each = compare(name, ["greedy-gq", "dqn"], 2, 1500, points=3, workers=1).summary["algorithms"]["dqn"]
    assert np.isfinite(each["area_return_difference"]).all()
    assert ("final_regret" in each) == (name == "FrozenLake-v1")


def test_compare_takes_an_environment_object():
    env = gym.wrappers.TransformReward(make_env("MDP1"), lambda reward: 2 * reward)
    assert compare(env, ["qrc"], 2, 1000).summary["algorithms"]["qrc"]["final_return"].mean == 2000


def test_figure1():
    report = reproduce("figure1", draws=20, seeds=2)
    assert all(1 < each["ratio"].mean < 1.4 and each["share_slower"] > 0.6 for each in report.summary["mdps"].values())
    assert "leaves open" in str(report)


@pytest.mark.long
def test_rate():
    summary = reproduce("rate", draws=12, seeds=1).summary
    slopes = [[each["slope"], each["descent"]["slope"]] for each in summary["exponents"].values()]
    np.testing.assert_allclose(np.transpose(slopes), [[-0.33, -0.17, 0.0, -0.5]] * 2, atol=0.1)
    assert [each["holds"] for each in summary["from_minimum"].values()] == [True, True, True, True, False]


def test_ranking_uses_a_metric_that_all_settings_share(examples):
    by_gamma = sweep(examples / "river_swim.toml", {"gamma": [0.1, 0.95]}, 3, 50_000).summary
    assert by_gamma["metric"] == "return"
    assert by_gamma["best"] == {"gamma": 0.95}
    features = {"features": [np.zeros((4, 2, 1)), "one-hot"]}
    by_features = sweep(examples / "machine_replacement.toml", features, 3, 50_000, behavior_policy="uniform").summary
    assert by_features["metric"] == "regret"
    assert by_features["best"] == {"features": "one-hot"}


def test_tuning_never_prefers_divergence():
    report = compare("gq/MountainCar-v0", ["greedy-gq"], 2, 3000, alpha=[50, 0.1])
    assert report.summary["algorithms"]["greedy-gq"]["step_size"] == 0.1


def test_regularization_is_qrcs_when_both_are_compared():
    each = compare("Baird", ["greedy-gq", "qrc"], seeds=2, steps=100, regularization=0.5).summary["algorithms"]
    assert [each[name]["settings"]["regularization"] for name in ("greedy-gq", "qrc")] == [0, 0.5]


def test_intervals_cover_the_mean_with_few_seeds():
    _, low, high = interval(np.random.default_rng(0).normal(size=(8, 1000)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.97


def test_by_default_compare_shows_three_different_agents():
    found = compare("Garnet", seeds=2, steps=500, workers=1).summary["algorithms"]
    aids = ["bound", "own steps", "explorer", "centring"]
    assert {name: each["aids"] for name, each in found.items()} == {
        "greedy-gq": aids,
        "textbook-greedy-gq": [],
        "q-learning": aids,
    }


def test_with_a_given_alpha_rules_get_the_same_aids_and_still_differ():
    report = compare("Garnet", ["greedy-gq", "q-learning"], seeds=2, steps=500, alpha=0.1, workers=1)
    assert [each["aids"] for each in report.summary["algorithms"].values()] == [["bound", "explorer"]] * 2
    assert not np.array_equal(*report.results.arrays()["theta_norm"])


def test_a_sweep_gives_its_rules_the_same_aids_too():
    grid = {"alpha": [0.1, 0.2], "algorithm": ["q-learning", "greedy-gq"]}
    jobs = sweep("Garnet", grid, seeds=1, steps=10, workers=1, pictures=False).results.jobs
    assert [(job.settings["algorithm"], job.settings["alpha"], job.settings["textbook"]) for job in jobs] == [
        (name, alpha, False) for name in grid["algorithm"] for alpha in grid["alpha"]
    ]


def test_one_algorithm_is_never_shown_under_two_names():
    report = compare("Baird", seeds=2, steps=100, workers=1)
    assert list(report.summary["algorithms"]) == ["greedy-gq", "q-learning"]
    assert "are the same, so one is shown" in str(report)


def test_a_difference_is_the_later_algorithm_less_the_first():
    rows = compare("Baird", ["greedy-gq", "q-learning"], seeds=2, steps=500, workers=1).summary["algorithms"]
    gap = rows["q-learning"]["final_J"].mean - rows["greedy-gq"]["final_J"].mean
    assert gap > 0
    assert rows["q-learning"]["final_J_difference"].mean == pytest.approx(gap)
