"""Features for grids, for wide vectors, and from sparse or batched functions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import play, state_of
from scipy import sparse
from tasks import with_noise

from gq_agent import Batched, GreedyGQAgent, SubsetTiles, Transitions


class Catch(gym.Env):
    """A paddle under a falling ball, drawn in a grid in one of several ways."""

    action_space = spaces.Discrete(3)

    def __init__(self, form="flags"):
        self.form = form
        self.observation_space = {
            "flags": spaces.Box(0, 1, (8, 7, 2), bool),
            "channels first": spaces.Box(0, 1, (2, 8, 7), np.float32),
            "categories": spaces.Box(0, 2, (8, 7), np.int64),
            "with text": spaces.Dict(
                image=spaces.Box(0, 255, (8, 7, 3), np.uint8), heading=spaces.Discrete(4), mission=spaces.Text(9)
            ),
        }[form]

    def _observe(self):
        flags = np.zeros((8, 7, 2), bool)
        flags[self.row, self.ball, 0] = flags[7, self.paddle, 1] = True
        categories = np.maximum(flags[..., 0], 2 * flags[..., 1])
        return {
            "flags": flags,
            "channels first": flags.transpose(2, 0, 1).astype(np.float32),
            "categories": categories,
            "with text": {"image": np.dstack([categories + 1] * 3).astype(np.uint8), "heading": 0, "mission": "catch"},
        }[self.form]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(7, size=2)
        return self._observe(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 6)
        return self._observe(), float(self.row == 7 and self.ball == self.paddle), self.row == 7, False, {}


def test_a_grid_is_explored_more_than_tiles_are():
    assert GreedyGQAgent(Catch()).settings["behavior_policy"] == "explorer:annealed:0.5:0.01:0.5"
    assert GreedyGQAgent("gq/MountainCar-v0").settings["behavior_policy"] == "explorer:annealed:0.2:0.01:0.5"


@pytest.mark.parametrize("form", ["flags", "channels first", "with text"])
@pytest.mark.quick_cases(2)
def test_a_grid_is_learnt_and_saved(form):
    agent = GreedyGQAgent(Catch(form), seed=0).learn(6_000)
    assert "objects" in agent.settings["features"]
    assert play(agent, agent.env, 100, 0).returns.mean() > 0.95
    agent.save("model")
    observation = agent.env.reset(seed=3)[0]
    np.testing.assert_array_equal(GreedyGQAgent.load("model").q_values(observation), agent.q_values(observation))


def test_object_features_have_norm_one_and_see_offsets():
    basis = state_of(GreedyGQAgent(Catch("categories"))).values.basis
    grids = np.zeros((3, 8, 7))
    for grid, (ball, paddle) in zip(grids, [(1, 2), (4, 5), (5, 4)], strict=True):
        grid[3, ball], grid[7, paddle] = 1, 2
    phi = sparse.csr_array(basis.matrix(grids.reshape(3, -1), np.zeros(3, int))[0]).toarray()
    np.testing.assert_allclose(np.linalg.norm(phi, axis=1), 1)
    # The first two differ by a shift, so they share each anchor's offset to the other; the third is their mirror.
    assert np.count_nonzero(phi[0] * phi[1]) >= np.count_nonzero(phi[0] * phi[2]) + 2


@pytest.mark.parametrize("shape", [(84, 84, 3), (32, 32, 3)])
def test_a_photograph_is_refused_with_the_way_out(shape):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    env = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda _: space.sample(), space)
    with pytest.raises(ValueError, match=r"photographs.*Batched"):
        GreedyGQAgent(env).learn(10)


@pytest.mark.long
def test_dimensions_of_noise_do_not_stop_learning():
    agent = GreedyGQAgent(with_noise("CartPole-v1", 30), seed=0).learn(80_000)
    assert play(agent, agent.env, 10, 0).returns.mean() > 400


@pytest.mark.parametrize("features", ["subsets", "network"])
@pytest.mark.long
def test_thousands_of_values(features):
    agent = GreedyGQAgent(with_noise("CartPole-v1", 3_000), features, seed=0, replay=1).learn(300)
    assert np.isfinite(agent.q_values(agent.env.reset()[0])).all()


def test_subset_tiles_match_a_plain_reference():
    rng = np.random.default_rng(0)
    data = Transitions(*(rows := rng.random((50, 7)), [0, 1] * 25, np.zeros(50), rows, [False] * 50))
    basis = state_of(GreedyGQAgent(features=SubsetTiles(4, 0, 1)).learn_offline(data)).values.basis
    groups, tilings = basis.encoder.arguments["groups"], basis.encoder.tables[1]
    indices = basis.entries(rows, np.zeros(50, int))[0]
    for group, tiling, found in zip(groups, tilings, indices.T, strict=True):
        used = group >= 0
        cells = np.floor(4 * rows[:, group[used]] + tiling["shift"][used] / 16).astype(int)
        np.testing.assert_array_equal(found, tiling["first"] + 2 * np.ravel_multi_index(cells.T, [5] * used.sum()))


def test_sparse_and_batched_functions_give_the_dense_functions_weights():
    table = np.where(np.random.default_rng(0).random((16, 40)) < 0.2, 0.4, 0.0)
    table[5] = 0
    forms = {
        "dense": lambda state: table[state],
        "sparse": lambda state: sparse.coo_array(table[state]),
        "sparse row": lambda state: sparse.csr_matrix(table[state]),
        "batched": Batched(lambda states: table[states]),
        "sparse batches": Batched(lambda states: sparse.csr_array(table[states])),
    }
    values = {}
    for name, features in forms.items():
        agent = GreedyGQAgent(
            "FrozenLake-v1", features, behavior_policy="uniform", alpha=0.1, beta=0.1, theta0=0.5, seed=0
        ).learn(500)
        agent.save("model")
        values[name] = GreedyGQAgent.load("model", features=features).q_values(np.arange(16))
        np.testing.assert_allclose(values[name], values["dense"], atol=1e-12)


def test_a_batched_function_is_called_once_for_a_vector_step():
    sizes = []
    features = Batched(lambda observations: sizes.append(len(observations)) or observations)
    GreedyGQAgent(gym.make_vec("CartPole-v1", 8), features, seed=0).learn(40)
    assert sizes == [1] + [8] * 6
