"""The update rule, against known values and the plain reference."""

import numpy as np
import pytest
import reference
from helpers import FEATURES, KNOWN, TARGETS, logged, policy, random_mdp, rows_of, state_of
from scipy import sparse

from gq_agent import (
    DivergenceError,
    EpsilonGreedy,
    FiniteMDP,
    Fourier,
    GreedyGQAgent,
    Mellowmax,
    Objective,
    QLearningAgent,
    Softmax,
    Tiles,
)
from gq_agent.policies.policy import backup, probabilities

STEPS = KNOWN["transitions (s, a, r, next s, terminated, truncated)"]
AFTER = KNOWN["after those transitions, MDP4's behaviour policy, alpha 0.1, beta 0.2"]


@pytest.mark.parametrize(
    "case", AFTER, ids=lambda case: f"{case['target']}-{case['trace_decay']}-{case['regularization']}"
)
def test_known_weights(case):
    agent = GreedyGQAgent(
        "MDP4",
        FEATURES,
        policy(*case["target"]),
        alpha=0.1,
        beta=0.2,
        trace_decay=case["trace_decay"],
        regularization=case["regularization"],
    )
    for step in STEPS:
        agent.update(*step)
    np.testing.assert_allclose([agent.theta, agent.omega], [case["theta"], case["omega"]], rtol=0, atol=1e-9)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize(("kind", "masked"), [(GreedyGQAgent, False), (GreedyGQAgent, True), (QLearningAgent, False)])
@pytest.mark.quick_cases(1, 6, 8)
def test_traces_regularisation_and_masks_match_the_reference(target, kind, masked):
    rng = np.random.default_rng(1)
    mdp, features, behavior = (
        random_mdp(0, 5, 3, ending=0.1),
        rng.normal(size=(5, 3, 4)) / 3,
        rng.dirichlet(np.ones(3), 5),
    )
    masks = (rng.random((5, 3)) < 0.5) | np.eye(5, 3, dtype=bool) | (np.arange(5) > 2)[:, None] if masked else None
    allowed = behavior * (masks if masked else 1)
    allowed /= allowed.sum(axis=1, keepdims=True)
    steps = rows_of(logged(mdp, 300, lambda state, rng: rng.choice(3, p=allowed[state]), max_episode_steps=7))
    theta, omega = rng.normal(size=(2, 4))
    agent = kind(mdp, features, policy(*target), behavior, 0.9, 0.05, 0.1, 0.8, 0.5, theta, omega)
    for step in steps:
        agent.update(*step, *((masks[step[0]], masks[step[3]]) if masked else ()))
    expected = reference.learn(
        steps,
        features.__getitem__,
        lambda state, q: allowed[state],
        target,
        theta,
        omega if kind is GreedyGQAgent else None,
        0.9,
        0.05,
        0.1,
        0.8,
        0.5,
        masks,
    )
    np.testing.assert_allclose(agent.theta, expected[0], atol=1e-9)
    if kind is GreedyGQAgent:
        np.testing.assert_allclose(agent.omega, expected[1], atol=1e-9)


@pytest.mark.parametrize("features", [Tiles(4, 4), Fourier(4)], ids=str)
def test_built_in_features_with_long_traces_match_the_reference(features):
    """Trace entries are dropped below 1e-6, so the match is to about that."""
    agent = GreedyGQAgent(
        "MountainCar-v0", features, Softmax(3), EpsilonGreedy(0.3), alpha=0.1, beta=0.05, trace_decay=0.95
    )
    readout, size = state_of(agent).values.basis, len(agent.theta)

    def phi(observation):
        indices, values = readout.entries(np.tile(observation.astype(float), (3, 1)), np.arange(3))
        return np.array(
            [np.bincount(*pair, size) for pair in zip(indices, values * readout.encoder.layout.scale, strict=True)]
        )

    steps = rows_of(logged("MountainCar-v0", 450))
    for step in steps:
        agent.update(*step)
    behavior = lambda _, q: reference.target(q, "epsilon-greedy", 0.3)[2]  # noqa: E731
    expected = reference.learn(
        steps, phi, behavior, ("softmax", 3), np.zeros(size), np.zeros(size), 0.99, 0.1, 0.05, 0.95
    )
    np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=2e-5)
    assert np.linalg.norm(phi(steps[0][0]), axis=1).max() <= 1 + 1e-12


@pytest.mark.parametrize("shrink", [0.9, 1.0, 1.5])
def test_omega_survives_its_scale_being_folded_in(shrink):
    steps = rows_of(logged("MDP4", 500))
    agent = GreedyGQAgent("MDP4", FEATURES, "greedy", alpha=0.01, beta=0.1, regularization=10 * shrink)
    for step in steps:
        agent.update(*step)
    expected = reference.learn(
        steps,
        FEATURES.__getitem__,
        lambda *_: 0,
        ("greedy",),
        np.array([1.0, 2]),
        np.array([0.1, 0.1]),
        0.95,
        0.01,
        0.1,
        0,
        10 * shrink,
    )
    np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=1e-9)


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_mean_direction_at_omega_star_is_minus_half_the_gradient(target, seed):
    rng = np.random.default_rng(seed)
    mdp, features, theta = random_mdp(seed, ending=0.2), rng.normal(size=(4, 2, 2)) / 2, rng.normal(size=2)
    agent = GreedyGQAgent(mdp, features, policy(*target), [0.3, 0.7], 0.9, alpha=1.0, beta=0.0)
    objective = agent.objective()
    shares, direction = objective.terms(theta).projection.shares, np.zeros(2)
    for pair, (state, action, after, probability, reward, terminated) in zip(
        mdp.pair, zip(*mdp.outcomes, strict=True), strict=True
    ):
        agent.theta, agent.omega = theta, objective.omega_star(theta)
        agent.update(state, action, reward, after, terminated, False)
        direction += shares[pair] * probability * (agent.theta - theta)
    np.testing.assert_allclose(direction, -objective.gradient(theta) / 2, atol=1e-10)


def test_sampled_direction_from_the_fused_loop_is_minus_half_the_gradient():
    mdp, theta, steps, alpha = random_mdp(5, ending=0.2), np.array([1.0, -1.0]), 4_000_000, 1e-11
    objective = Objective(mdp, FEATURES, [0.3, 0.7], Softmax(2), 0.9, time_limit=1000)
    agent = GreedyGQAgent(
        mdp, FEATURES, Softmax(2), [0.3, 0.7], 0.9, alpha, 0.0, theta0=theta, omega0=objective.omega_star(theta), seed=0
    )
    np.testing.assert_allclose(
        (agent.learn(steps).theta - theta) / (alpha * steps), -objective.gradient(theta) / 2, atol=2e-3
    )


@pytest.mark.parametrize("q", [(1e4, 0.0), (-75.0, -75.1), (-75.0, -75.001), (1e4, 0.0, 1e4)])
def test_sharp_policies_stay_finite_and_right(q):
    for name in ("softmax", "mellowmax"):
        chosen, (value, slope, pi) = policy(name, 1e3), reference.target(np.array(q), name, 1e3)
        ours = backup(chosen, np.array([q]))
        np.testing.assert_allclose(ours[0], value, rtol=1e-12)
        np.testing.assert_allclose(ours[1][0], slope, atol=1e-9)
        np.testing.assert_allclose(probabilities(chosen, np.array(q)), pi, atol=1e-7)


@pytest.mark.parametrize("tau", [0.0, 1e-12])
def test_mellowmax_tends_to_the_mean(tau):
    assert backup(Mellowmax(tau), np.array([[1.0, 2.0, 6.0]]))[0] == pytest.approx(3.0, abs=1e-9)


@pytest.mark.parametrize(("terminal", "value"), [((), 10.0), ([0], 1.0)])
def test_truncation_bootstraps_and_termination_does_not(terminal, value):
    mdp = FiniteMDP([[[1.0]]], [[1.0]], [1.0], terminal, time_limit=5)
    assert GreedyGQAgent(mdp, gamma=0.9, alpha=0.1, beta=0.1).learn(100_000).q_values(0) == pytest.approx(
        [value], abs=1e-6
    )


def test_no_credit_crosses_a_truncation():
    agent = GreedyGQAgent(random_mdp(0), alpha=0.5, beta=0.1, trace_decay=1.0)
    agent.update(0, 0, 0.0, 1, False, True)
    agent.update(2, 0, 1.0, 3, True, False)
    assert agent.q_values(2)[0] == 0.5
    assert not agent.q_values(0).any()


def test_optimistic_theta_leaves_omega_at_zero():
    agent = GreedyGQAgent("FrozenLake-v1", theta0=5.0)
    assert (agent.theta == 5).all()
    assert not agent.omega.any()


@pytest.mark.parametrize("settings", [{"alpha": 10}, {"beta": 1e3}, {"beta": 0.5, "regularization": 100}])
def test_divergence_names_the_step_and_keeps_finite_weights(settings):
    agent = GreedyGQAgent("MDP3", seed=0, **settings)
    with pytest.raises(DivergenceError, match=r"step [\d,]+.*Lower alpha") as caught:
        agent.learn(100_000)
    assert caught.value.step == agent.num_timesteps + 1
    assert np.isfinite([agent.theta, agent.omega]).all()


@pytest.mark.parametrize(
    ("position", "value"), [(2, np.nan), (2, np.inf), (3, np.array([np.nan, 0])), (0, np.array([0, -np.inf]))]
)
def test_a_bad_value_is_named_and_changes_nothing(position, value):
    agent, step = GreedyGQAgent("MountainCar-v0"), [np.zeros(2), 0, -1.0, np.zeros(2), False, False]
    agent.update(*step)
    before, step[position] = agent.theta.copy(), value
    with pytest.raises(ValueError, match=r"nan|inf"):
        agent.update(*step)
    assert (agent.theta == before).all()
    assert agent.num_timesteps == 1


def test_a_sparse_array_costs_its_active_features_and_learns_the_same():
    wide = np.zeros((4, 2, 200_000))
    wide[..., [7, 150_000]] = FEATURES
    narrow = GreedyGQAgent("MDP3", FEATURES, theta0=0, omega0=0, seed=0).learn(1000)
    for features in (wide, sparse.csr_array(wide.reshape(8, -1))):
        agent = GreedyGQAgent("MDP3", features, seed=0).learn(1000)
        assert state_of(agent).values.basis.encoder.layout.n_active == 2
        np.testing.assert_allclose(agent.theta[[7, 150_000]], narrow.theta, atol=1e-12)
        assert agent.objective().value(agent.theta) == pytest.approx(narrow.objective().value(narrow.theta))


@pytest.mark.parametrize("n_actions", [2, 3, 18])
def test_the_mellowmax_policy_has_the_mellowmax_value(n_actions):
    rng = np.random.default_rng(0)
    scales = 10 ** rng.uniform(-3, 6, (5_000, 1))
    q = scales * rng.standard_normal((5_000, n_actions))
    q[::7, 0], q[::5, -1] = -np.inf, q[::5, 1]
    policy, value = probabilities(Mellowmax(5), q), backup(Mellowmax(5), q)[0]
    gaps = np.where(policy > 0, q - value[:, None], 0.0) / scales
    np.testing.assert_allclose((policy * gaps).sum(axis=1), 0, atol=1e-8)
    assert not policy[::7, 0].any()
