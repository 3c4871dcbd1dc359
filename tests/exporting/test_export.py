"""Exported policies, run by the real onnxruntime."""

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import Guess, logged
from simulators import Offers
from tasks import with_noise

from gq_agent import FiniteMDP, GreedyGQAgent, OneHotFeatures, TileFeatures, make_env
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
    rows = simulator.log(300, 1.0, 1)[list(simulator.columns)]
    actions, values = run(agent, observations=rows.astype(str).to_numpy())
    np.testing.assert_array_equal(actions, agent.predict(rows)[0])
    assert (actions != np.array(agent.action_labels)[values.argmax(axis=1)]).any()
    with pytest.raises(Exception, match="'plan' holds a category"):
        run(agent, observations=np.array([["gold", "1", "1", "30"]]))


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
        GreedyGQAgent("MountainCar-v0", features).export(path)


def test_a_lookup_table_names_states_that_do_not_count_from_0():
    agent = GreedyGQAgent(Guess(spaces.Discrete(2, start=5), None), theta0=[1, 0, 0, 2])
    assert pd.read_csv(agent.export("policy.csv")).to_numpy().tolist() == [[5, 0, 1], [6, 1, 2]]
