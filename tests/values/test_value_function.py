"""A value function that is not linear is one new piece."""

import copy
import csv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Discrete
from helpers import logged, state_of

from gq_agent import Agent, evaluate, evaluate_offline
from gq_agent.features.basis import NO_MASKS
from gq_agent.spaces.observations import Reader
from gq_agent.values import LinearValues
from gq_agent.values.value_function import Packed, ValueFunction


class Stump(ValueFunction):
    """One row of action values where a column is at most a threshold, and another above it."""

    kind = "stump"

    def __init__(self, space, column, threshold, leaves):
        self.reader, self.heads = Reader(space), (len(leaves[0]),)
        self.column, self.threshold, self.leaves = column, threshold, np.array(leaves, float)

    def action_values(self, rows):
        return self.leaves[(rows[:, self.column] > self.threshold).astype(int)]

    def describe(self):
        return {"features": f"a stump on column {self.column}"}

    def pack(self):
        return Packed({"column": self.column, "threshold": self.threshold}, {"leaves": self.leaves})

    @classmethod
    def unpack(cls, packed, space, actions, users_code):
        return cls(space, **packed.description, **packed.arrays)

    def add_to_graph(self, graph, rows):
        above = graph("Greater", graph("Gather", rows, self.column, axis=1), self.threshold)
        return graph("Gather", self.leaves, graph.cast(above, np.int64))


def with_stump(name, *stump, **settings):
    agent = Agent(name, seed=0, **settings)
    state_of(agent).adopt(Stump(agent.observation_space, *stump))
    return agent


@pytest.fixture
def car():
    """It pushes the way that it is going, which reaches the goal in about 120 steps."""
    return with_stump("gq/MountainCar-v0", 1, 0.0, [[3, 2, 1], [1, 2, 3]], target_policy="softmax:1")


LEFT_AND_RIGHT = np.array([[-0.5, -0.01], [-0.5, 0.01]], np.float32)


def test_it_predicts(car):
    assert car.predict(LEFT_AND_RIGHT)[0].tolist() == [0, 2]
    assert car.q_values(LEFT_AND_RIGHT[1]).tolist() == [1, 2, 3]
    assert car.predict(LEFT_AND_RIGHT, action_masks=[0, 1, 1])[0].tolist() == [1, 2]


def test_it_draws_from_the_target_policy(car):
    drawn = car.predict(np.repeat(LEFT_AND_RIGHT[1:], 20_000, axis=0), deterministic=False)[0]
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.090, 0.245, 0.665], abs=0.01)


def test_it_is_saved_and_copied(car):
    car.save("model")
    for twin in (Agent.load("model"), copy.deepcopy(car)):
        assert twin.settings == car.settings
        assert twin.q_values(LEFT_AND_RIGHT).tolist() == [[3, 2, 1], [1, 2, 3]]


def test_it_is_evaluated(car):
    car.save("model")
    assert evaluate("model.zip", "gq/MountainCar-v0", episodes=10)["return"]["mean"] == pytest.approx(-120, abs=5)


def test_it_is_judged_by_a_log():
    agent = with_stump("FrozenLake-v1", 0, 3.5, [[0, 0, 0, 1], [1, 0, 0, 0]], gamma=0.9)  # it never leaves the top row
    assert evaluate_offline(agent, logged("FrozenLake-v1", 20_000)).value == pytest.approx(0, abs=0.002)


def test_it_is_exported_to_onnx(car):
    session = onnxruntime.InferenceSession(car.export("policy.onnx"))
    assert session.run(["actions"], {"observations": LEFT_AND_RIGHT})[0].tolist() == [0, 2]


def test_it_is_exported_to_a_lookup_table():
    with_stump("MDP3", 0, 1.5, [[5, 0], [0, 7]]).export("policy.csv")
    rows = list(csv.reader(Path("policy.csv").read_text(encoding="utf-8").splitlines()))
    assert rows[1:] == [["0", "0", "5.0"], ["1", "0", "5.0"], ["2", "1", "7.0"], ["3", "1", "7.0"]]


def test_learning_step_by_step_is_refused(car):
    with pytest.raises(ValueError, match="stump values, which have no weights"):
        car.learn(10)


def test_learning_goes_on_from_other_linear_values():
    agent = Agent("gq/MountainCar-v0", seed=0).learn(500)
    other = state_of(Agent("gq/MountainCar-v0", "tiles:16:20", theta0=-1.0)).values
    state_of(agent).adopt(other)
    assert len(agent.learn(100).theta) == len(other.theta)
    assert np.any(agent.theta != -1)


def test_a_subclass_does_not_take_its_parents_kind():
    class Variant(LinearValues):
        pass

    assert ValueFunction.kinds["linear"] is LinearValues


def test_each_head_chooses_among_its_own():
    stump = Stump(Discrete(2), 0, 0.5, [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]])
    stump.heads = (2, 3)
    assert stump.choose(np.array([[0.0], [1.0]]), NO_MASKS, None, np.zeros(1, int)).tolist() == [[0, 4], [1, 2]]
