import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, scalars
from PIL import Image

from gq_agent import GreedyGQAgent
from gq_agent.cli.options import env_arguments
from gq_agent.commands.run_folder import RunFolder

TRAIN = [sys.executable, str(ROOT / "train.py")]


def test_the_main_job_needs_no_torch():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *TRAIN[1:], "--env", "MDP3"], capture_output=True, text=True, check=True
    )
    assert all(
        word in done.stdout
        for word in ("J(θ)", "‖∇J‖²", "tracking error", "steps a second", "tensorboard --logdir logs")
    )
    assert not {"torch", "stable_baselines3"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    folder = Path("logs/MDP3_greedy-gq_1")
    curve = scalars(folder)["exact/J"]
    assert curve[100_000] < curve[0] / 10
    assert GreedyGQAgent.load(folder / "model.zip").num_timesteps == 100_000
    assert json.loads((folder / "settings.json").read_text())["gamma"] == 0.95
    assert np.asarray(Image.open(folder / "curves.png")).std() > 10


def test_help_loads_neither_numba_nor_gymnasium():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gq_agent", "train", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--trace-decay" in done.stdout
    assert "numba" not in done.stderr
    assert "gymnasium" not in done.stderr


def test_every_setting_reaches_the_agent(cli):
    np.save("features.npy", features := np.random.default_rng(0).random((4, 2, 2)) / 2)
    arguments = (
        "--target-policy mellowmax:3 --behavior-policy 0.2,0.8 --gamma 0.5 --alpha "
        "linear:0.1 --beta 0.05 --trace-decay 0.5 --theta0 3,4 --omega0 1"
    )
    summary = cli(
        "train",
        "--env",
        "mdp1",
        "--algo",
        "qrc",
        "--features",
        "features.npy",
        "--steps",
        "1e3",
        "--seed",
        5,
        *arguments.split(),
        "--json",
    )[1]
    expected = GreedyGQAgent(
        "MDP1", features, "mellowmax:3", [0.2, 0.8], 0.5, "linear:0.1", 0.05, 0.5, 1.0, [3, 4], 1, 5
    ).learn(1000)
    assert (GreedyGQAgent.load(summary["model"]).theta == expected.theta).all()


@pytest.mark.parametrize("arguments", ["--env Baird --algo q-learning", "--env MDP3 --alpha 10"])
def test_divergence_is_a_result(cli, arguments):
    status, out, _ = cli("train", *arguments.split(), "--seed", 0)
    (folder,) = Path("logs").iterdir()
    assert status == 0
    assert "Diverged" in out
    assert max(scalars(folder)["train/theta_norm"].values()) > 1e6
    assert (folder / "curves.png").exists()


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ("train --env MPD3", "MDP3"),
        ("train --env MDP3 --steps -5", "steps"),
        ("train --env MDP3 --steps ten", "ten"),
        ("train --env MDP3 --alpha nan", "alpha"),
        ("train --env MDP3 --alpha fast", "alpha"),
        ("train --env MDP3 --gamma 1.5", "gamma"),
        ("train --env MDP3 --seed -1", "seed"),
        ("train --env MDP3 --algo salsa", "sarsa"),
        ("train --env MDP3 --alhpa 1", "--alpha"),
        ("train --env none.toml", "none.toml"),
        ("train", "--env"),
        ("train --env Taxi-v3", "Taxi-v4"),
        ("train --resume nowhere", "nowhere"),
        ("evaluate nowhere", "nowhere"),
        ("train --env MDP3 --env-option colour=red", "colour"),
        ("sweep --env MDP3 --alpha 0.1 -1", "alpha"),
        ("sweep --env MDP3 --seeds 0", "seeds"),
        ("compare --env MDP3 --beta 0.1 0.2", "sweep"),
        ("sweep --env MDP3 --alpha 1 2 --seeds 900000", "limit"),
        ("reproduce figure2", "figure1"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, arguments, word):
    status, out, error = cli(*arguments.split())
    assert status
    assert not out
    assert word in error
    assert error.count("\n") == 1
    assert not Path("logs").exists()


def test_an_unwritable_log_folder(cli):
    Path("logs").write_text("a file")
    status, _, error = cli("train", "--env", "MDP3")
    assert status == 1
    assert "logs" in error
    assert Path("logs").read_text() == "a file"


def test_runs_started_together_get_their_own_folders():
    runs = [
        subprocess.Popen([*TRAIN, "--env", "MDP3", "--seed", str(seed), "--steps", "100"], stdout=subprocess.DEVNULL)
        for seed in range(3)
    ]
    assert [run.wait() for run in runs] == [0] * 3
    assert sorted(GreedyGQAgent.load(path).seed for path in Path("logs").glob("*/model.zip")) == [0, 1, 2]


def test_a_full_disk_loses_no_earlier_model(cli):
    resource = pytest.importorskip("resource")  # which Windows lacks
    folder = Path(cli("train", "--env", "gq/MountainCar-v0", "--steps", 20_000, "--json")[1]["folder"])
    earlier = (folder / "model.zip").read_bytes()
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))  # noqa: E731
    done = subprocess.run(
        [*TRAIN, "--resume", folder, "--steps", "1000"], preexec_fn=limit, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert (folder / "model.zip").read_bytes() == earlier
    assert not list(folder.glob(".*"))


sends_signals = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send a process these signals")


@sends_signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.quick_cases(2)
def test_a_stopped_run_resumes_to_the_same_weights(cli, name):
    number = signal.Signals[name]
    steps, model = 100_000_000, Path("logs/MDP3_greedy-gq_1/model.zip")
    run = subprocess.Popen(
        [*TRAIN, "--env", "MDP3", "--seed", "0", "--steps", str(steps), "--checkpoint-seconds", "0.05"],
        stdout=subprocess.PIPE,
        text=True,
    )
    while not (model.exists() and GreedyGQAgent.load(model).num_timesteps):
        assert run.poll() is None
        time.sleep(0.005)
    run.send_signal(number)
    out = run.communicate()[0]
    assert number == signal.SIGKILL or (run.returncode == 128 + number and "--resume" in out)
    assert 0 < GreedyGQAgent.load(model).num_timesteps < steps
    summary = cli("train", "--resume", model.parent, "--json")[1]
    assert summary["steps"] == steps == max(scalars(model.parent)["exact/J"])
    assert (GreedyGQAgent.load(model).theta == GreedyGQAgent("MDP3", seed=0).learn(steps).theta).all()


@sends_signals
def test_a_signal_interrupts_an_environment_that_hangs():
    from helpers import Unknown

    from gq_agent import make_env, train

    class Hanging(Unknown):
        calls = 0

        def step(self, action):
            self.calls += 1
            if self.calls == 10:
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(60)
                raise AssertionError("not interrupted")
            return self.env.step(action)

    summary = train(Hanging(make_env("MDP3")))
    assert summary["status"] == "interrupted"
    assert GreedyGQAgent.load(summary["model"]).num_timesteps == 9


def test_a_file_works_in_every_command_and_its_run_outlives_it(cli, examples):
    shutil.copy(examples / "machine_replacement.toml", "my.toml")
    for command in ("check", "compare --seeds 2 --steps 500", "sweep --seeds 2 --steps 500 --alpha 0.1 0.2"):
        assert cli(*command.split(), "--env", "my.toml", "--json")[1]
    folder = cli("train", "--env", "my.toml", "--seed", 0, "--json")[1]["folder"]
    Path("my.toml").unlink()
    assert cli("train", "--resume", Path(folder).name, "--steps", 1000, "--json")[1]["steps"] == 101_000
    summary = cli("evaluate", folder, "--gif", "run.gif", "--json")[1]
    assert summary["policy"]["worn"] == "replace"
    assert summary["regret"] == 0
    assert Image.open("run.gif").n_frames > 10


def test_evaluate_draws_and_records(cli):
    folder = cli("train", "--env", "gq/MountainCar-v0", "--steps", 200_000, "--seed", 0, "--json")[1]["folder"]
    summary = cli("evaluate", folder, "--env", "MountainCar-v0", "--gif", "car.gif", "--json")[1]
    assert -115 < summary["return"]["low"] < summary["return"]["mean"] < summary["return"]["high"] < -90
    assert Image.open("car.gif").n_frames > 50
    assert Image.open(summary["picture"]).width > 500


def test_evaluating_a_policy_that_never_ends_is_cut(cli):
    folder = cli("train", "--env", "CliffWalking-v1", "--steps", 1, "--json")[1]["folder"]
    status, out, _ = cli("evaluate", folder, "--episodes", 2)
    assert status == 0
    assert "2 episodes did not end and were cut" in out
    assert Path(folder, "policy.png").exists()


def test_a_runs_settings_cannot_import_a_module(cli):
    folder = Path(cli("train", "--env", "MDP3", "--steps", 1, "--json")[1]["folder"])
    (folder / "settings.json").write_text('{"env": "this:MDP3"}')
    status, _, error = cli("evaluate", folder)
    assert status == 1
    assert "imports a module" in error
    assert "this" not in sys.modules


def test_resuming_keeps_the_environment_and_the_earlier_model(cli):
    lake = ["--env", "FrozenLake-v1", "--env-option", "is_slippery=false", "--env-option", 'desc=["SF", "HG"]']
    first = cli("train", *lake, "--steps", 2000, "--theta0", 0.5, "--json")[1]
    folder, theta = Path(first["folder"]), GreedyGQAgent.load(first["model"]).theta
    assert cli("evaluate", folder, "--env", "frozenlake", "--json")[1]["return"]["mean"] == 1
    with RunFolder(folder).locked():
        assert "being trained already" in cli("train", "--resume", folder)[2]
    resumed = cli("train", "--resume", folder, "--env", "FrozenLake-v1", "--steps", 2000, "--alpha", 50, "--json")[1]
    assert resumed["diverged"]
    assert resumed["settings"]["env_options"] == first["settings"]["env_options"]
    assert resumed["settings"]["theta0"] == 0.5
    assert "diverged" in cli("evaluate", folder)[1]
    assert (GreedyGQAgent.load(folder / "model_2000_steps.zip").theta == theta).all()
    other = cli("train", "--env", "MDP3", "--steps", 10, "--json")[1]["folder"]
    assert "keeps its environment" in cli("train", "--resume", other, "--env", "MDP4")[2]


def test_resuming_from_a_kept_model_keeps_it_too(cli):
    folder = Path(cli("train", "--env", "MDP3", "--steps", 10, "--json")[1]["folder"])
    cli("train", "--resume", folder, "--steps", 10)
    cli("train", "--resume", folder / "model_10_steps.zip", "--steps", 5)
    assert sorted(GreedyGQAgent.load(path).num_timesteps for path in folder.glob("*.zip")) == [10, 15, 20]


@pytest.mark.parametrize(
    ("word", "meant"), [("true", True), ("Yes", True), ("on", True), ("FALSE", False), ("no", False), ("off", False)]
)
def test_a_switch_takes_the_usual_words(word, meant):
    assert env_arguments([f"slippery={word}"]) == {"slippery": meant}
