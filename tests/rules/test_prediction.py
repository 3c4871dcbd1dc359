import numpy as np
import pytest
import reference
from helpers import Unknown, logged, random_mdp, rows_of, scalars

from gq_agent import Agent, ValuePredictor, compare, make_env

RNG = np.random.default_rng(5)
MDP, X, THETA = random_mdp(1, 5, 3, ending=0.1), RNG.normal(size=(5, 4)) / 3, RNG.normal(size=4)
TARGET, BEHAVIOR = RNG.dirichlet(np.ones(3), 5), RNG.dirichlet(np.full(3, 5), 5)


@pytest.mark.parametrize(
    ("name", "trace_decay", "regularization"),
    [("td", 0.6, 0), ("tdc", 0, 0), ("tdc", 0.6, 0), ("tdrc", 0.6, 1), ("gtd2", 0, 0), ("emphatic-td", 0.6, 0)],
)
def test_against_the_reference(name, trace_decay, regularization):
    steps = rows_of(logged(MDP, 300, lambda state, rng: rng.choice(3, p=BEHAVIOR[state]), max_episode_steps=7))
    predictor = ValuePredictor(MDP, name, X, TARGET, BEHAVIOR, 0.9, 0.02, 0.05, trace_decay, theta0=THETA)
    for step in steps:
        predictor.update(*step)
    theta, omega = reference.predict(
        name, steps, X, TARGET / BEHAVIOR, THETA, 0.9, 0.02, 0.05, trace_decay, regularization
    )
    np.testing.assert_allclose(predictor.theta, theta, atol=1e-8)
    np.testing.assert_allclose(predictor.vectors.get("omega", omega), omega, atol=1e-8)
    np.testing.assert_allclose(predictor.values(np.arange(5)), X @ predictor.theta)


def test_logged_errors_are_the_textbooks():
    predictor = ValuePredictor(
        make_env(MDP, max_episode_steps=1), "tdc", X, TARGET, BEHAVIOR, 0.9, theta0=THETA, tensorboard_log="logs"
    )
    first = {tag: points[0] for tag, points in scalars(predictor.learn(10).logger.get_dir()).items() if 0 in points}
    shares, chain, rewards = np.diag(MDP.initial), MDP.chain(TARGET), (TARGET * MDP.rewards).sum(axis=1)
    misses = X @ THETA - np.linalg.solve(np.eye(5) - 0.9 * chain, rewards)
    projected = X @ np.linalg.solve(X.T @ shares @ X, X.T @ shares @ (rewards + 0.9 * chain @ X @ THETA - X @ THETA))
    assert first["exact/value_error"] == pytest.approx(np.sqrt(misses @ shares @ misses))
    assert first["exact/J"] == pytest.approx(projected @ shares @ projected)


@pytest.mark.parametrize(
    ("name", "options", "states", "truth"),
    [
        ("Boyan", {}, np.arange(1, 13), -2.0 * np.arange(1, 13)),
        ("RandomWalk", {}, np.arange(1, 6), np.arange(1, 6) / 6),
        ("RandomWalk", {"representation": "inverted"}, np.arange(1, 6), np.arange(1, 6) / 6),
    ],
)
@pytest.mark.quick_cases(0)
def test_defaults_learn_the_testbeds_known_values(name, options, states, truth):
    predictor = ValuePredictor(make_env(name, **options), seed=0).learn(200_000)
    np.testing.assert_allclose(predictor.values(states), truth, atol=0.03 * np.abs(truth).max())


def test_td_diverges_on_baird_and_the_gradient_rules_do_not():
    each = compare("BairdPrediction", ["td", "tdc", "gtd2"], 2, 10_000, workers=1).summary["algorithms"]
    assert [each[name]["diverged"] for name in each] == [2, 0, 0]
    assert each["tdc"]["final_value_error"].mean < 5.3  # where it starts


def test_feature_maps_functions_and_saving():
    push = lambda observation: [0.1, 0.1, 0.8] if observation[1] > 0 else [0.8, 0.1, 0.1]  # noqa: E731
    predictor = ValuePredictor(
        Unknown(make_env("gq/MountainCar-v0")), "td", "tiles", push, gamma=0.5, seed=0, tensorboard_log="logs"
    )
    assert predictor.learn(20_000).values([-0.5, 0.0]) == pytest.approx(-2, abs=0.05)
    assert scalars("logs/TD_1")["estimate/J"][20_000] < 0.1
    predictor.save("model")
    loaded = Agent.load("model")
    assert type(loaded) is ValuePredictor
    assert loaded.values([-0.5, 0.0]) == predictor.values([-0.5, 0.0])


def test_emphatic_td_learns_with_its_default_step_size():
    """Its updates are about 1 / (1 − γ) times the size of TD's."""
    predictor = ValuePredictor("Garnet", algorithm="emphatic-td", gamma=0.95, seed=0).learn(200_000)
    truth = predictor.env.unwrapped.mdp.policy_values(np.full((30, 4), 0.25), 0.95)
    np.testing.assert_allclose(predictor.values(np.arange(30)), truth, rtol=0.03)
