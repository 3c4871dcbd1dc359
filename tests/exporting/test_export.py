"""Exported policies, run by the real onnxruntime."""

import copy
import json

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import DATA, Guess, logged
from simulators import Offers
from tasks import with_noise

from gq_agent import FiniteMDP, GreedyGQAgent, OneHotFeatures, TileFeatures, Transitions, make_env
from logs import data_of


def run(agent, **inputs):
    onnx.checker.check_model(agent.export("policy.onnx"), full_check=True)
    return onnxruntime.InferenceSession("policy.onnx").run(None, inputs)


def wide_actions():
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformAction(env, lambda action: action[:1], spaces.Box(-1, 1, (5,)))


@pytest.mark.parametrize(
    ("make", "features"),
    [
        (lambda: "FrozenLake-v1", None),
        (lambda: "MDP3", None),
        (lambda: "Blackjack-v1", None),
        (lambda: "gq/CartPole-v1", None),
        (lambda: "gq/MountainCar-v0", "fourier"),
        (lambda: with_noise("CartPole-v1", 4), None),
        (wide_actions, None),
        (lambda: OneHotFeatures(make_env("FrozenLake-v1")), None),
        (lambda: TileFeatures(make_env("MountainCar-v0")), None),
        (lambda: FiniteMDP(np.full((3, 2, 3), 1 / 3), [[0, -np.inf], [-np.inf, 0], [0, 0]]), None),
    ],
)
def test_onnx_agrees_with_predict(make, features):
    agent, rng = GreedyGQAgent(make(), features), np.random.default_rng(0)
    agent.theta = rng.normal(size=len(agent.theta))
    agent.action_space.seed(0)
    observations = [agent.env.reset(seed=0)[0]]
    for _ in range(300):
        observation, _, terminated, truncated, _ = agent.env.step(agent.action_space.sample())
        observations.append(agent.env.reset()[0] if terminated or truncated else observation)
    batch = np.array(observations, agent.observation_space.dtype)
    actions, values = run(agent, observations=batch)
    np.testing.assert_array_equal(actions, agent.predict(batch)[0])
    np.testing.assert_allclose(values, agent.q_values(batch), atol=1e-9)


def test_masks_and_coverage_are_kept():
    rng, states = np.random.default_rng(0), np.arange(16).repeat(20)
    data = logged("FrozenLake-v1", 3_000, lambda state, rng: (state + rng.integers(2)) % 3)
    agent = GreedyGQAgent("FrozenLake-v1", action_masks=True).learn_offline(data)
    agent.theta = rng.normal(size=64)
    masks = (rng.random((len(states), 4)) < 0.4) | np.eye(4, dtype=bool)[rng.integers(4, size=len(states))]
    actions = run(agent, observations=states, action_masks=masks)[0]
    np.testing.assert_array_equal(actions, agent.predict(states, action_masks=masks)[0])
    assert (actions != np.where(masks, agent.q_values(states), -np.inf).argmax(axis=1)).any()
    with pytest.raises(Exception, match="outside its space"):
        run(agent, observations=np.array([16]), action_masks=masks[:1])


def test_a_tables_labels_and_caution_are_kept():
    simulator = Offers()
    agent = GreedyGQAgent().learn_offline(data_of(simulator, 500, 0.3, 0))
    rows = simulator.log(300, 1.0, 1)
    numbers = {name: rows[name].to_numpy(float) for name in simulator.columns[1:]}
    actions, values = run(agent, plan=rows["plan"].to_numpy(object), **numbers)
    np.testing.assert_array_equal(actions, agent.predict(rows)[0])
    assert (actions != np.array(agent.action_labels)[values.argmax(axis=1)]).any()


def mixed_table(seed, size):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "plan": rng.choice(["a", "b", "", f"only in {seed}"], size),
            "actions": np.where(rng.random(size) < 0.2, np.nan, rng.lognormal(size=size)),
            "stars": rng.choice([1.0, 3.0, 5.0, 7.0 + seed], size),
            "zip": rng.choice([75.0, 10.0, 30.0 + seed], size),
            "eligible": rng.random(size) < 0.5,
            "when": pd.to_datetime(rng.integers(1.7e9, 1.71e9, size), unit="s"),
        }
    )
    table["offer"] = np.where(table["eligible"], rng.choice(["loan", "none", "card"], size), "none")
    liking = sum([table["plan"] == "a", table["actions"].isna(), table["when"].dt.hour > 12, table["zip"] == 10]) - 1.5
    return table.assign(pay=(table["offer"] == "loan") * liking + table["stars"] / 5 + rng.normal(0, 0.3, size))


@pytest.mark.parametrize("features", [None, "tiles:4:3"])
@pytest.mark.quick_cases(0)
@pytest.mark.filterwarnings("ignore:Column")
def test_a_table_has_typed_and_named_inputs_that_may_be_missing_or_new(features):
    columns, rows = ["plan", "actions", "stars", "zip", "when"], mixed_table(1, 500)
    options = {"ends": "terminated", "categories": "zip", "allowed": {"loan": "eligible", "card": "eligible"}}
    data = Transitions.from_table(mixed_table(0, 3_000), columns, "offer", "pay", **options)
    agent = GreedyGQAgent(None, features).learn_offline(data)
    rows.loc[::7, ["stars", "zip"]] = np.nan
    inputs = {name: rows[name].to_numpy() for name in ("stars", "zip", "eligible")} | {
        "plan": rows["plan"].to_numpy(object),
        "observations.actions": rows["actions"].to_numpy(),
        "when": (rows["when"] - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
    }
    actions, values = run(agent, **inputs)
    np.testing.assert_allclose(values, agent.q_values(rows), atol=1e-9)
    np.testing.assert_array_equal(actions, agent.predict(rows)[0])
    assert set(actions[~rows["eligible"]]) == {"none"}
    assert "loan" in actions
    with pytest.raises(Exception, match="Unexpected input data type"):
        run(agent, **inputs | {"stars": np.full(len(rows), "9 kg", object)})


def test_a_dict_has_an_input_for_each_key():
    space = spaces.Dict(
        {"z": spaces.Discrete(3, start=1), "a": spaces.Dict({"b": spaces.Box(0, 1, (2,))})}, sort_keys=False
    )
    agent = GreedyGQAgent(Guess(space, None))
    agent.theta = np.random.default_rng(0).normal(size=len(agent.theta))
    z, b = np.array([1, 3]), np.float32([[0.1, 0.9], [0.5, 0.2]])
    np.testing.assert_allclose(run(agent, **{"a.b": b, "z": z})[1], agent.q_values({"z": z, "a": {"b": b}}))


def test_an_interrupted_fit_is_not_exported(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    agent = GreedyGQAgent()
    monkeypatch.setattr("gq_agent.offline.fit.fit_values", interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.learn_offline(data_of(Offers(), 20, 0.3, 0))
    agent.save("model")
    with pytest.raises(ValueError, match="not learnt anything"):
        GreedyGQAgent.load("model").export("policy.onnx")


@pytest.mark.parametrize("version", [2, 3])
def test_a_table_of_an_earlier_format_is_saved_again_and_exported_as_it_predicts(version):
    agent = copy.deepcopy(GreedyGQAgent.load(DATA / f"format_{version}" / "table.zip"))
    rows = json.loads((DATA / f"format_{version}" / "table.json").read_text())
    inputs = {
        name: np.array(cells, object if isinstance(cells[0], str) else float)
        for name, cells in rows["observations"].items()
    }
    actions = run(agent, **inputs)[0].tolist()
    assert actions == agent.predict(rows["observations"])[0].tolist() == rows.get("actions", actions)


def test_a_lookup_table_has_every_state():
    agent = GreedyGQAgent("Taxi", seed=0).learn(5_000)
    table = pd.read_csv(agent.export("policy.csv"))
    np.testing.assert_array_equal(table["action"], agent.predict(table["state"].to_numpy())[0])
    np.testing.assert_allclose(table["q_value"], agent.q_values(np.arange(500)).max(axis=1))


@pytest.mark.parametrize(
    ("features", "path", "message"),
    [(None, "policy.csv", "finitely many"), (None, "policy.pt", ".onnx or .csv"), (abs, "policy.onnx", "function")],
)
def test_anything_else_is_refused(features, path, message):
    with pytest.raises(ValueError, match=message):
        GreedyGQAgent("MountainCar-v0", features, theta0=1).export(path)


def test_a_lookup_table_names_states_that_do_not_count_from_0():
    agent = GreedyGQAgent(Guess(spaces.Discrete(2, start=5), None), theta0=[1, 0, 0, 2])
    assert pd.read_csv(agent.export("policy.csv")).to_numpy().tolist() == [[5, 0, 1], [6, 1, 2]]
