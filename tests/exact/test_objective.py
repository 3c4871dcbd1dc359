import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.envs.toy_text import TaxiEnv
from helpers import FEATURES, KNOWN, TARGETS, logged, policy, random_mdp

from gq_agent import FiniteMDP, GreedyGQAgent, Objective, Softmax, make_env
from gq_agent.exact import projection
from gq_agent.exact.occupancy import occupancy


@pytest.mark.parametrize("case", KNOWN["objective, no time limit"], ids=lambda case: f"{case['env']}-{case['target']}")
def test_known_values(case):
    env, theta = make_env(case["env"]).unwrapped, KNOWN["theta"]
    objective = Objective(env.mdp, FEATURES, env.agent_defaults["behavior_policy"], policy(*case["target"]), 0.95)
    assert objective.value(theta) == pytest.approx(case["J"], abs=1e-9)
    np.testing.assert_allclose(
        [objective.gradient(theta), objective.omega_star(theta)],
        [case["gradient"], case["omega_star"]],
        rtol=0,
        atol=1e-9,
    )
    assert objective.tracking_error(theta, KNOWN["omega"]) == pytest.approx(
        np.linalg.norm(np.array(case["omega_star"]) - 0.1), abs=1e-9
    )


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize(("seed", "n_features", "time_limit"), [(0, 3, None), (1, 20, None), (2, 3, 4)])
def test_gradient_matches_finite_differences(target, seed, n_features, time_limit):
    rng = np.random.default_rng(seed)
    objective = Objective(
        random_mdp(seed, 5, 3, 0.2),
        rng.normal(size=(5, 3, n_features)),
        rng.dirichlet(np.ones(3), 5),
        policy(*target),
        0.9,
        time_limit,
    )
    theta = rng.normal(size=n_features) / 3
    differences = [
        (objective.value(theta + nudge) - objective.value(theta - nudge)) / 2e-6 for nudge in 1e-6 * np.eye(n_features)
    ]
    np.testing.assert_allclose(objective.gradient(theta), differences, atol=1e-6)


def test_baird_with_its_singular_covariance():
    mdp = make_env("Baird").unwrapped.mdp
    objective, theta = Objective(mdp), mdp.defaults["theta0"].copy()
    assert objective.value(theta) == pytest.approx(12.98242, abs=1e-5)
    unseen = np.linalg.svd(mdp.defaults["features"].reshape(14, 15))[2][-1]
    assert objective.tracking_error(theta, objective.omega_star(theta) + 5 * unseen) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("time_limit", [None, 3, 50])
def test_occupancy_is_what_a_learner_sees(time_limit):
    mdp, behavior = random_mdp(3, ending=0.15), np.tile([0.2, 0.8], (4, 1))
    data = logged(mdp, 60_000, lambda state, rng: rng.random() > 0.2, max_episode_steps=time_limit or -1)
    seen = np.bincount(2 * data.observations + data.actions, minlength=8) / len(data)
    np.testing.assert_allclose(occupancy(mdp, behavior, time_limit).ravel(), seen, atol=0.008)


@pytest.mark.parametrize(
    ("rows", "time_limit", "expected"),
    [
        ([[0, 1, 0], [0, 0, 1], [1, 0, 0]], None, [1 / 3, 1 / 3, 1 / 3]),  # periodic
        ([[0, 1, 0], [0, 0, 1], [1, 0, 0]], 100, [0.34, 0.33, 0.33]),
        ([[0.5, 0.1, 0.4], [0, 1, 0], [0, 0, 1]], None, [0, 0.2, 0.8]),  # two closed classes
        ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], None, [0.5, 0.5, 0]),  # a state never reached
    ],
)
def test_occupancy_of_awkward_chains(rows, time_limit, expected):
    mdp = FiniteMDP(np.array(rows)[:, None], np.zeros((3, 1)), [1, 0, 0])
    np.testing.assert_allclose(occupancy(mdp, np.ones((3, 1)), time_limit).ravel(), expected, atol=1e-12)


def test_large_chains_are_solved_like_small_ones():
    mdp = make_env("Garnet", states=3000).unwrapped.mdp
    uniform = np.full((3000, 4), 0.25)
    shares, values = occupancy(mdp, uniform, None).sum(axis=1), mdp.optimal_values(0.95)
    np.testing.assert_allclose(mdp.chain(uniform).T @ shares, shares, atol=1e-12)
    np.testing.assert_allclose(
        (mdp.rewards + 0.95 * (mdp.continuation @ values).reshape(-1, 4)).max(axis=1), values, atol=1e-8
    )


def test_iterative_projection_agrees_with_the_pseudo_inverse(monkeypatch):
    rng = np.random.default_rng(0)
    arguments, (theta, omega) = (
        (random_mdp(0), rng.normal(size=(4, 2, 12)), "uniform", Softmax(1), 0.9),
        rng.normal(size=(2, 1, 12)),
    )
    direct = Objective(*arguments).measure(theta, omega)
    monkeypatch.setattr(projection, "DIRECT_FEATURES", 0)
    for name, value in Objective(*arguments).measure(theta, omega).items():
        np.testing.assert_allclose(value, direct[name], rtol=1e-8)


def test_an_adaptive_behaviour_policy_is_taken_at_theta():
    mdp, theta = random_mdp(0), np.array([1.0, -2.0])
    table = [reference.target(q, "epsilon-greedy", 0.2)[2] for q in FEATURES @ theta]
    assert Objective(mdp, FEATURES, "epsilon-greedy:0.2").value(theta) == pytest.approx(
        Objective(mdp, FEATURES, table).value(theta)
    )


@pytest.mark.parametrize(("name", "steps"), [("CliffWalking-v1", 13), ("FrozenLake-v1", None), ("Taxi-v4", None)])
def test_optimal_values_and_regret_on_toy_text(name, steps):
    base = gym.make(name).unwrapped
    mdp, values = FiniteMDP.from_gymnasium(name), np.zeros(base.observation_space.n)
    for _ in range(250):  # value iteration, straight from the table
        q = np.array(
            [
                [sum(p * (r + 0.9 * values[s] * (not end)) for p, s, r, end in row) for row in base.P[state].values()]
                for state in base.P
            ]
        )
        values = q.max(axis=1)
    np.testing.assert_allclose(mdp.optimal_values(0.9), values, atol=1e-8)
    objective = Objective(mdp, gamma=0.9)
    assert objective.regret(q.ravel()) == 0
    assert objective.value(q.ravel()) < 1e-15
    if steps:  # always going up pays −1 for ever
        assert objective.regret(0 * q.ravel()) == pytest.approx(10 * 0.9**steps)


def test_a_wrapped_table_is_not_passed_off_as_the_model():
    with pytest.raises(ValueError, match="unwrapped"):
        FiniteMDP.from_gymnasium(gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs))


@pytest.mark.skipif(not hasattr(TaxiEnv(), "fickle_passenger"), reason="this Gymnasium has no fickle passenger")
def test_a_fickle_passenger_has_no_model():
    env = gym.make("Taxi-v4", fickle_passenger=True)
    assert GreedyGQAgent(env).objective() is None
    with pytest.raises(ValueError, match="fickle"):
        FiniteMDP.from_gymnasium(env)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.full((2, 2, 2), 0.4), np.zeros((2, 2))), r"State 0, action 0: .* sum to 0.8"),
        (([[[1.5, -0.5]], [[1, 0]]], np.zeros((2, 1))), r"State 0, action 0 .* -0.5"),
        ((np.full((2, 2, 3), 0.5), np.zeros((2, 2))), "shape"),
        ((np.full((2, 2, 2), 0.5), [[0, 0], [np.nan, 0]]), r"rewards\[1, 0\] is nan"),
        ((np.full((2, 2, 2), 0.5), np.zeros((2, 2)), [0.5, 0.1]), "initial sum to 0.6"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FiniteMDP(*arguments)
