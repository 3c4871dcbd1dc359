import copy
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, logged, play

from gq_agent import (
    Agent,
    EpsilonGreedy,
    GreedyGQAgent,
    QLearningAgent,
    TileFeatures,
    ValuePredictor,
    load_results,
    make_env,
)
from gq_agent.storage.archive import read_archive, write_archive
from gq_agent.support import limits


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for each, data in members.items():
            archive.writestr(each, change(data) if each == name else data)


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        (GreedyGQAgent, "gq/CartPole-v1", {}),
        (GreedyGQAgent, "Garnet", {"regularization": 1.0}),
        (QLearningAgent, "MDP3", {}),
    ],
)
def test_a_loaded_agent_goes_on_exactly(kind, name, settings):
    agent = kind(name, seed=0, **settings).learn(777)
    agent.save("folder/model")
    twins = [
        kind.load("folder/model", name),
        Agent.load("folder/model.zip", name),
        copy.deepcopy(agent),
        pickle.loads(pickle.dumps(agent)),
    ]
    some = [agent.observation_space.sample() for _ in range(50)]
    settings = agent.settings
    drawn, expected = agent.predict(some, deterministic=False)[0], agent.learn(500, reset_num_timesteps=False).theta
    for twin in twins:
        assert type(twin) is kind
        assert twin.settings == settings
        assert twin.num_timesteps == 777
        assert (twin.predict(some, deterministic=False)[0] == drawn).all()
        assert (twin.learn(500, reset_num_timesteps=False).theta == expected).all()


def test_a_users_own_loop_goes_on_with_its_trace():
    data, agent = logged("MountainCar-v0", 40), GreedyGQAgent("MountainCar-v0", target_policy="softmax:1", seed=0)
    steps = list(
        zip(data.observations, data.actions, data.rewards, data.next_observations, data.terminated, strict=True)
    )
    for step in steps[:20]:
        agent.update(*step)
    agent.save(saved := io.BytesIO())
    twin = GreedyGQAgent.load(saved)
    for step in steps[20:]:
        agent.update(*step), twin.update(*step)
    assert (twin.theta == agent.theta).all()


def test_the_file_is_json_and_plain_arrays():
    GreedyGQAgent("CartPole-v1").save("model")
    with zipfile.ZipFile("model.zip") as archive:
        assert json.loads(archive.read("model.json"))["version"] == 4
        assert all(
            np.load(archive.open(name), allow_pickle=False) is not None
            for name in archive.namelist()
            if name != "model.json"
        )


@pytest.mark.parametrize("path", sorted((DATA / "format_1").glob("*.zip")), ids=lambda path: path.stem)
def test_format_1_still_opens(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    agent = Agent.load(path, expected["env"])
    np.testing.assert_allclose(agent.q_values(expected["observation"]), expected["q"], rtol=1e-12)
    assert agent.predict(expected["observation"])[0] == expected["action"]
    assert agent.learn(10, reset_num_timesteps=False).num_timesteps == expected["steps"] + 10


def test_functions_are_passed_again():
    code = {
        "features": lambda state: [1.0, state / 4],
        "alpha": lambda remaining: 0.1 * remaining,
        "behavior_policy": EpsilonGreedy(lambda remaining: remaining),
    }
    agent = GreedyGQAgent("MDP3", seed=0, **code).learn(100)
    agent.save("model")
    with pytest.raises(ValueError, match=r"load\(path, alpha=..., behavior_policy=..., features=...\)"):
        GreedyGQAgent.load("model")
    assert (GreedyGQAgent.load("model", **code).q_values(3) == agent.q_values(3)).all()


def test_clear_errors():
    agent = GreedyGQAgent(TileFeatures(make_env("MountainCar-v0")))
    agent.save("model")
    for attempt, message in [
        (lambda: GreedyGQAgent.load("model", "CartPole-v1"), "observation space is Box"),
        (lambda: GreedyGQAgent.load("model", TileFeatures(make_env("MountainCar-v0"), low=-2)), "feature wrapper"),
        (lambda: QLearningAgent.load("model"), "GreedyGQAgent.load"),
        (lambda: GreedyGQAgent.load("model").learn(1), "needs an environment"),
        (lambda: GreedyGQAgent.load("model", gamma=7), "^gamma must"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    with pytest.warns(UserWarning, match="returns a new agent"):
        agent.load("model")
    with pytest.raises(FileNotFoundError):
        GreedyGQAgent.load("nothing")
    rewrite("model.zip", "model.json", lambda data: data.replace(b'"version": 4', b'"version": 5'))
    with pytest.raises(ValueError, match=r"version 5.*Upgrade"):
        GreedyGQAgent.load("model")


def test_loading_runs_no_code():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    GreedyGQAgent("MDP3").save("model")
    np.save(payload := io.BytesIO(), np.array([Trap()]), allow_pickle=True)
    rewrite("model.zip", "values.theta.npy", lambda _: payload.getvalue())
    with pytest.raises(ValueError, match="damaged"):
        GreedyGQAgent.load("model")
    assert not Path("sprung").exists()


def test_a_file_that_unpacks_past_the_limit_is_refused(monkeypatch):
    GreedyGQAgent("MDP3").save("model")
    rewrite("model.zip", "values.theta.npy", lambda _: bytes(2**21))
    monkeypatch.setattr(limits, "MODEL_BYTES", 2**20)
    with pytest.raises(ValueError, match="unpacked is past the limit"):
        GreedyGQAgent.load("model")


@pytest.mark.parametrize("path", sorted((DATA / "format_2").glob("*.zip")), ids=lambda path: path.stem)
def test_format_2_still_opens(path):
    expected, agent = json.loads(path.with_suffix(".json").read_text()), Agent.load(path)
    observations = expected["observations"] if path.stem == "table" else np.array(expected["observations"])
    np.testing.assert_allclose(agent.q_values(observations), expected["q_values"], rtol=1e-12)
    assert agent.predict(observations)[0].tolist() == expected["actions"]


def test_results_of_format_2_still_open():
    shutil.copy(DATA / "format_2" / "results.sqlite", "results.sqlite")
    arrays = load_results("results.sqlite").arrays()
    for name, expected in np.load(DATA / "format_2" / "results.npz").items():
        np.testing.assert_array_equal(arrays[name], expected)


UNFINISHED = DATA / "format_2" / "unfinished"


@pytest.mark.parametrize("name", ["car", "queue", "batch", "predictor", "whole_actions"])
def test_runs_of_format_2_keep_their_values(name):
    expected, agent = json.loads((UNFINISHED / "values.json").read_text())[name], Agent.load(UNFINISHED / name)
    values = agent.values if name == "predictor" else agent.q_values
    np.testing.assert_allclose(values(np.array(expected["observations"])), expected["q_values"], rtol=1e-12)


def test_runs_of_format_2_go_on_learning():
    def resumed(name, env, steps):
        return Agent.load(UNFINISHED / name, env).learn(steps, reset_num_timesteps=False)

    car = resumed("car", "gq/MountainCar-v0", 200_000)
    assert play(car, car.env, 20, 0).returns.mean() > -115
    assert resumed("queue", "AccessControl", 1_000_000).average_reward == pytest.approx(2.74, abs=0.05)
    assert resumed("predictor", "RandomWalk", 50_000).values(3) == pytest.approx(0.5, abs=0.03)
    assert resumed("batch", "MDP3", 100).num_timesteps == 250


def test_a_default_model_of_format_2_gets_todays_defaults():
    assert Agent.load(UNFINISHED / "predictor").settings == ValuePredictor("RandomWalk", seed=0).settings


@pytest.mark.parametrize(
    "path", sorted(DATA.glob("format_[34]/*.zip")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_later_formats_still_open(path):
    expected, agent = json.loads(path.with_suffix(".json").read_text()), Agent.load(path)
    values = agent.values if isinstance(agent, ValuePredictor) else agent.q_values
    observations = expected["observations"] if path.stem == "table" else np.array(expected["observations"])
    rounding = 1e-5 if path.stem == "network" else 1e-12  # float32 sums depend on the processor
    np.testing.assert_allclose(values(observations), expected["values"], rtol=rounding)
    assert agent.num_timesteps == expected["steps"]
    if "actions" in expected:
        assert agent.predict(observations)[0].tolist() == expected["actions"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("children", lambda children: np.where(children >= 0, 0, children)),
        ("children", lambda children: np.where(children < 0, -(10**6), children)),
        ("children", lambda children: children[:-1]),
        ("columns", lambda columns: columns + 99),
        ("starts", lambda starts: starts[::-1]),
    ],
)
def test_damaged_trees_are_refused(name, damage):
    document, arrays = read_archive(DATA / "format_4" / "table.zip")
    key = f"values.encoder.{name}"
    write_archive("model.zip", document, arrays | {key: damage(arrays[key])})
    with pytest.raises(ValueError, match="damaged"):
        Agent.load("model")
