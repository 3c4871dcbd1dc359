"""Environments, masks and settings as other libraries make them."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import joblib
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import Guess
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from gq_agent import Agent, make_env, sweep, train


class Dials(gym.Env):
    """Each of two dials pays its level. sb3-contrib's mask forbids the first dial's level 1."""

    observation_space = spaces.Discrete(1)

    def __init__(self, levels):
        self.action_space = spaces.MultiDiscrete(levels)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def action_masks(self):
        return np.arange(self.action_space.nvec.sum()) != 1

    def step(self, action):
        assert action[0] != 1
        return 0, float(action.sum()), True, False, {}


@pytest.mark.parametrize(("levels", "best"), [([2, 2], [0, 1]), ([2, 3], [0, 2])])
@pytest.mark.quick_cases(0)
def test_masks_go_dimension_by_dimension(levels, best):
    env = Dials(levels)
    agent = Agent(env, action_masks=True, seed=0).learn(500)
    assert agent.predict(0, action_masks=env.action_masks())[0].tolist() == best


def test_an_exported_policy_reads_such_masks_as_predict_does():
    env = Dials([2, 2])
    agent = Agent(env, action_masks=True)
    agent.theta = np.arange(len(agent.theta))
    session = onnxruntime.InferenceSession(agent.export("policy.onnx"))
    inputs = {"observations": np.array([0]), "action_masks": env.action_masks()[None]}
    assert session.run(["actions"], inputs)[0].tolist() == [[0, 1]]


def test_a_masked_agent_has_no_lookup_table():
    with pytest.raises(ValueError, match="action masks"):
        Agent("Taxi-v4", action_masks=True, theta0=1).export("policy.csv")
    assert not Path("policy.csv").exists()


def test_a_vector_whose_spec_is_not_gymnasiums():
    """As EnvPool's is."""
    env = gym.make_vec("CartPole-v1", 2, "vector_entry_point")
    env.spec = SimpleNamespace(id="CartPole-v1")
    assert Agent(env, seed=0).learn(200).num_timesteps >= 200


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Text(2), len),
        (spaces.Sequence(spaces.Discrete(2)), len),
        (spaces.Graph(spaces.Discrete(2), None), lambda graph: int(graph.nodes[0])),
    ],
)
@pytest.mark.quick_cases(0)
def test_observations_that_a_vector_batches_as_tuples(space, size):
    def make():
        return Guess(space, lambda observation: size(observation) % 2)

    agent = Agent(gym.vector.SyncVectorEnv([make] * 2), lambda observation: np.eye(2)[size(observation) % 2], seed=0)
    assert make().accuracy(agent.learn(600)) == 1


def test_an_equal_dict_in_another_order():
    parts = [("b", spaces.Discrete(2)), ("a", spaces.Discrete(3))]
    first, second = (Guess(spaces.Dict(each), lambda seen: seen["b"]) for each in (parts, parts[::-1]))
    Agent(first, seed=0).learn(300).save("model")
    assert second.accuracy(Agent.load("model", second).learn(300)) == 1


def test_infos_as_a_list_under_another_wrapper():
    def theta(wrapper):
        env = gym.vector.VectorWrapper(wrapper(gym.make_vec("Taxi-v4", 2)))
        return Agent(env, action_masks=True, seed=0).learn(600).theta

    np.testing.assert_array_equal(theta(gym.wrappers.vector.DictInfoToList), theta(gym.vector.VectorWrapper))


def test_a_sweep_under_another_joblib_backend():
    with joblib.parallel_config(backend="multiprocessing"):
        summary = sweep("MDP3", seeds=2, steps=100, workers=2, pictures=False).summary
    assert summary["new_runs"] == 2
    assert summary["failed"] == 0


@pytest.fixture
def installed(monkeypatch):
    """A package in a folder of its own, as a .pth file would add it. It holds a lock, which cannot be pickled."""
    folder = Path("elsewhere").absolute()
    (about := folder / "tidy_rooms_gymnasium-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: tidy-rooms-gymnasium\nVersion: 1\nRequires-Dist: gymnasium\n")
    (about / "RECORD").write_text("tidy_rooms_gymnasium.py,,\n")
    (folder / "tidy_rooms_gymnasium.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef features(state):\n    with LOCK:\n        return [1.0, state]\n"
    )
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.mark.long
def test_a_sweep_with_a_package_from_another_folder(installed):
    program = f"""
import site
site.addsitedir({str(installed)!r})
import gq_agent, tidy_rooms_gymnasium as package
report = gq_agent.sweep("MDP3", seeds=2, steps=100, workers=2, pictures=False, features=package.features)
print(report.summary["failed"])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "0"


def test_an_environment_of_a_package_that_is_not_imported(installed):
    with pytest.raises(ValueError, match="write tidy_rooms_gymnasium:TidyRooms-v0"):
        make_env("TidyRooms-v0")


def test_tensorboards_loader_drops_what_a_first_resume_replaces():
    agent = Agent("MDP3", tensorboard_log="runs").learn(300, log_interval=100)
    agent.save("early")
    agent.learn(300, log_interval=100, reset_num_timesteps=False)
    Agent.load("early", "MDP3", tensorboard_log="runs").learn(200, log_interval=100, reset_num_timesteps=False)
    events = EventAccumulator("runs/GreedyGQ_1").Reload()
    assert [event.step for event in events.Tensors("train/theta_norm")] == [0, 100, 200, 300, 400, 500]


def test_a_refused_checkpoint_does_not_end_a_run(monkeypatch):
    """Windows refuses to replace a file that is open."""
    replace, calls = Path.replace, []

    def refuse_the_second(source, target):
        calls.append(target.name)
        if target.name == "model.zip" and calls.count("model.zip") == 2:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_the_second)
    with pytest.warns(RuntimeWarning, match="checkpoint was skipped"):
        summary = train("MDP3", steps=300, log_interval=100, checkpoint_seconds=0)
    assert Agent.load(summary["model"]).num_timesteps == 300
