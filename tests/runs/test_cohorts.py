"""Runs that are made together end where each would alone."""

import csv
import runpy
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from helpers import ROOT, random_mdp
from numba import njit

from gq_agent import Agent, CompiledEnv, Dynamics, FiniteMDP, Objective, ValuePredictor, make_env, sweep, uniform
from gq_agent.loops import cohort_kernels
from gq_agent.runs import trials
from gq_agent.training import cohort, lean

STEPS = 600
MOMENTUM = runpy.run_path(str(ROOT / "examples" / "own_rule.py"))["MomentumGreedyGQ"]


@pytest.fixture
def lanes_used(monkeypatch):
    """Even little work goes to vector lanes. The list gains an entry for each cohort that does."""
    used, factory = [], cohort_kernels.in_lanes
    monkeypatch.setattr(lean, "LONG_RUN", 1)
    monkeypatch.setattr(cohort, "has_wide_vectors", lambda: True)
    monkeypatch.setattr(trials, "_run_one_by_one", None)  # which would hide a cohort's failure
    monkeypatch.setattr(cohort_kernels, "in_lanes", lambda *constants: used.append(1) or factory(*constants))
    return used


def swept(env, grid, seeds, **settings):
    return sweep(env, grid, seeds, STEPS, points=3, workers=1, snapshots=True, pictures=False, **settings).results.jobs


def ending_mdp():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((5, 2, 3)) / 2
    defaults = {"features": features, "state_features": features[:, 0], "textbook": True}
    moves = rng.dirichlet(np.ones(5), (5, 2))
    return FiniteMDP(
        moves, rng.standard_normal((5, 2)) * (np.arange(5) < 4)[:, None], terminal=[4], time_limit=7, defaults=defaults
    )


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MDP3", {}),
        ("MDP3", {"algorithm": MOMENTUM}),
        (ending_mdp(), {"trace_decay": 0}),  # with ε-greedy
        (ending_mdp(), {"algorithm": "sarsa", "trace_decay": 0}),
        (ending_mdp(), {"algorithm": "tdc", "target_policy": [0.3, 0.7], "behavior_policy": "uniform"}),
    ],
)
@pytest.mark.quick_cases(0)
def test_lanes_agree_with_learn(env, settings, lanes_used, monkeypatch):
    """37 runs fill one block of lanes and part of a vector of the next."""
    (job,) = swept(env, None, 37, **settings)
    assert lanes_used
    monkeypatch.setattr(lean, "LONG_RUN", 2**40)  # so that the runs alone take the general kernel
    kind = ValuePredictor if settings.get("algorithm") == "tdc" else Agent
    for seed in (0, 13, 36):
        alone = kind(env, seed=seed, **settings).learn(STEPS)
        np.testing.assert_allclose(job.thetas[seed, -1], alone.theta, rtol=1e-12)


@pytest.mark.parametrize(("env", "settings"), [("Baird", {}), ("Garnet", {}), ("Garnet", {"trace_decay": 0.5})])
@pytest.mark.quick_cases(0, 1)
def test_runs_in_turn_agree_with_learn(env, settings):
    """Garnet's defaults centre the rewards, which Python does for each run between stretches."""
    (job,) = swept(env, None, 3, **settings)
    alone = Agent(env, seed=2, **settings).learn(STEPS)
    np.testing.assert_array_equal(job.thetas[2, -1], alone.theta)
    objective, epsilon = alone.objective(), alone._learner.state.learning.exploration
    assert job.curves("J")[2, -1] == pytest.approx(objective.measure(alone.theta[None], None, epsilon)["J"][0])


def test_step_sizes_share_lanes_and_one_that_diverges_stops_no_other(lanes_used):
    sizes = [0.01, 1e9, "linear:0.1", "power:0.5"]
    jobs = swept("MDP3", {"alpha": sizes}, 3)
    assert len(lanes_used) == 1
    assert [job.count("diverged") for job in jobs] == [0, 3, 0, 0]
    for job, alpha in zip(jobs, sizes, strict=True):
        (alone,) = swept("MDP3", {"alpha": [alpha]}, [1], logdir="alone")
        for metric in job.metrics:
            np.testing.assert_allclose(job.curves(metric)[1], alone.curves(metric)[0], rtol=1e-12)
        assert np.isfinite(job.thetas).all()
    assert len(lanes_used) == 1


def test_many_step_sizes_make_one_cohort(lanes_used):
    """Each job builds the environment's tables anew, and they must be seen to be the same."""
    swept("MDP3", {"alpha": np.linspace(0.001, 0.1, 30).tolist()}, 1)
    assert len(lanes_used) == 1


def test_results_do_not_depend_on_the_workers():
    one, two = (sweep("MDP3", None, 9, STEPS, f"logs{n}", workers=n, pictures=False).results.jobs[0] for n in (1, 2))
    np.testing.assert_array_equal(one.thetas, two.thetas)


@njit
def _reset(state, parameters, rng):
    state[0] = uniform(rng) < 0.5


@njit
def _step(state, action, parameters, rng):
    return np.nan if state[0] else 1.0, False


@njit
def _observe(state, parameters, out):
    out[0] = state[0]


def test_a_bad_reward_fails_only_its_own_runs():
    env = CompiledEnv(Dynamics(_reset, _step, _observe), spaces.Discrete(2), 2, [0])
    (job,) = swept(env, None, 8, algorithm="q-learning")
    starts = [env.reset(seed=seed)[0] for seed in range(8)]
    assert 0 < sum(starts) < 8
    assert [trial.status == "failed" for trial in job.trials] == [start == 1 for start in starts]
    assert "The reward at step 1 is nan" in job.trials[starts.index(1)].error


def test_a_companions_schedule_does_not_move_the_end_of_centring():
    moves = np.zeros((3, 2, 3))
    moves[:2, :, :2], moves[:2, :, 2], moves[2, :, 2] = 0.499, 0.002, 1.0
    mdp = FiniteMDP(moves, [[0, 1], [2, 0], [0, 0]], [1, 0, 0], terminal=[2])
    job, _ = swept(mdp, {"behavior_policy": ["epsilon-greedy:0.1", "epsilon-greedy:power:0.3"]}, 8)
    for seed in range(8):
        alone = Agent(mdp, behavior_policy="epsilon-greedy:0.1", seed=seed).learn(STEPS)
        np.testing.assert_array_equal(job.thetas[seed, -1], alone.theta)


@njit("void(int64[::1], float64[::1], int64[::1])")
def _count_episode(state, parameters, rng):
    state[1] += 1


@njit("Tuple((float64, boolean))(int64[::1], int64, float64[::1], int64[::1])")
def _drifting_step(state, action, parameters, rng):
    parameters[action] += parameters[2]
    return parameters[action] + state[1], uniform(rng) < 0.1


@pytest.mark.parametrize("drift", [0.0, 0.01])
def test_a_simulator_that_remembers_is_new_for_each_run(drift, monkeypatch):
    """Its state counts episodes, and its parameters may drift. Its functions declare their types, too."""

    def make():
        dynamics = Dynamics(_count_episode, _drifting_step, _observe)
        return CompiledEnv(dynamics, spaces.Discrete(2), 2, [0, 0], np.array([0.0, 1.0, drift]))

    if not drift:
        monkeypatch.setattr(trials, "_run_one_by_one", None)
    (job,) = swept(make(), None, 3, algorithm="q-learning")
    (single,) = swept(make(), None, [2], algorithm="q-learning", logdir="single")
    np.testing.assert_array_equal(job.thetas[2, -1], Agent(make(), algorithm="q-learning", seed=2).learn(STEPS).theta)
    assert job.final("return")[2] == single.final("return")[0]


def test_a_second_process_compiles_nothing():
    program = "import logging, gq_agent; logging.basicConfig(level='INFO'); "
    program += "gq_agent.sweep('Baird', seeds=2, steps=10, logdir='second', workers=1, pictures=False)"
    swept("Baird", None, 2)
    assert (
        "Compiling"
        not in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr
    )


def test_the_greedy_return_of_a_small_mdp_is_its_expectation():
    mdp = random_mdp(3)
    theta = np.random.default_rng(0).standard_normal(mdp.rewards.size)
    actions = Agent(mdp, theta0=theta).predict(np.arange(mdp.n_states))[0]
    values = np.zeros(mdp.n_states)
    for _ in range(9):
        values = mdp.action_values(values, 1.0)[np.arange(mdp.n_states), actions]
    assert Objective(mdp).greedy_returns(theta[None], 9) == pytest.approx([mdp.initial @ values])


def test_the_csv_files_hold_every_digit_and_infinities():
    """With γ = 1, a policy that stays in state 0 has infinite regret; Q-learning has no tracking error."""
    mdp = FiniteMDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[-1, -1], [0, 0]], [1, 0], [1], time_limit=5)
    report = sweep(make_env(mdp), {"algorithm": ["greedy-gq", "q-learning"]}, 2, 50, points=2, gamma=1, pictures=False)
    with (report.folder / "curves.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    arrays = report.results.arrays()
    assert np.isinf(arrays["regret"]).any()
    assert np.isnan(arrays["tracking_error"][1]).all()
    assert [(row["job"], row["seed"], row["step"]) for row in rows[2:4]] == [("0", "0", "50"), ("0", "1", "0")]
    for metric in report.results.metrics:
        np.testing.assert_array_equal([float(row[metric]) for row in rows], arrays[metric].ravel())
