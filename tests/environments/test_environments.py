import copy
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import Unknown, logged, random_mdp, stream_of
from numba import njit
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from gq_agent import CompiledEnv, Dynamics, GreedyGQAgent, make_env, uniform

OURS = sorted(name for name in gym.registry if name.startswith("gq/"))
CLASSIC = ["MountainCar-v0", "CartPole-v1", "Acrobot-v1"]


@pytest.mark.parametrize("name", OURS)
def test_contract(name):
    options = {"mdp": random_mdp(0, ending=0.2)} if "Finite" in name else {}
    env = gym.make(name, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*Box observation space.*infinity")  # CartPole's space is Gymnasium's own
        warnings.filterwarnings("ignore", ".*pkg_resources")
        check_env(env.unwrapped)
        sb3_check_env(env)
    env.reset(seed=0)
    twins = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    paths = [[twin.step(0)[0] for _ in range(5)] for twin in twins]
    np.testing.assert_array_equal(paths[1:], paths[:1] * 2)
    with pytest.raises(ValueError, match="action 99"):
        env.step(99)


@pytest.mark.parametrize("name", CLASSIC)
def test_physics_matches_gymnasium_transition_by_transition(name):
    ours, theirs, rng = gym.make(f"gq/{name}"), gym.make(name), np.random.default_rng(0)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    low, high = {
        "Mou": ([-1.2, -0.07], [0.6, 0.07]),
        "Car": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
        "Acr": ([-3.14, -3.14, -12, -28], [3.14, 3.14, 12, 28]),
    }[name[:3]]
    ends = 0
    for state in rng.uniform(low, high, (3000, len(low))):
        action, steps = int(rng.integers(ours.action_space.n)), []
        for env in (ours, theirs):
            env.reset()
            env.unwrapped.state = state.copy()
            steps.append(env.step(action))
        np.testing.assert_allclose(ours.unwrapped.state, theirs.unwrapped.state, rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(steps[0][0], steps[1][0], rtol=1e-6, atol=1e-7)
        assert steps[0][1:] == steps[1][1:]
        assert steps[0][0].dtype == steps[1][0].dtype
        ends += steps[0][2]
    assert 0 < ends < 3000
    starts = [[env.reset(seed=seed)[0] for seed in range(500)] for env in (ours, theirs)]
    np.testing.assert_allclose(*np.quantile(starts, [0, 0.5, 1], axis=1).swapaxes(0, 1), atol=0.02)


@pytest.mark.parametrize("name", CLASSIC)
def test_pictures_match_gymnasium(name):
    ours, theirs = (gym.make(prefix + name, render_mode="rgb_array") for prefix in ("gq/", ""))
    ours.reset(seed=0), theirs.reset(seed=0)
    theirs.unwrapped.state = ours.unwrapped.state
    assert (ours.render() == theirs.render()).all()


def test_text_render_marks_the_state():
    env = gym.make("gq_envs:gq/MDP3-v0", render_mode="ansi")
    env.reset()
    assert env.render().split() == ["0", "[1]", "2", "3"]


@pytest.mark.parametrize("n_states", [3, 11])
def test_a_finite_environment_follows_its_model(n_states):
    mdp = random_mdp(1, n_states, ending=0.3)
    data, counts = logged(mdp, 80_000), np.zeros((n_states, 2, n_states))
    np.add.at(counts, (data.observations, data.actions, data.next_observations), 1)
    np.testing.assert_allclose(counts / counts.sum(axis=2, keepdims=True), mdp.transitions, atol=0.035)
    starts = data.observations[1:][data.terminated[:-1]]
    np.testing.assert_allclose(np.bincount(starts, minlength=n_states) / len(starts), mdp.initial, atol=0.015)


def test_garnet():
    mdp = make_env("Garnet", states=6, actions=3, branching=5, seed=4).unwrapped.mdp
    assert ((mdp.transitions > 0).sum(axis=2) == 5).all()
    assert 0 <= mdp.rewards.min() < mdp.rewards.max() <= 1
    assert mdp.fingerprint != make_env("Garnet", states=6, actions=3, branching=5, seed=5).unwrapped.mdp.fingerprint


def test_a_state_outside_the_model_is_refused():
    with pytest.raises(ValueError, match="not in Discrete"):
        make_env("MDP1").unwrapped.state = 4


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mdp3", "gq/MDP3-v0"),
        ("BAIRD", "gq/Baird-v0"),
        ("mountaincar", "MountainCar-v0"),
        ("gq/cartpole", "gq/CartPole-v1"),
    ],
)
def test_names(name, expected):
    assert make_env(name).spec.id == expected


@njit
def start(state, drift, rng):
    state[0] = uniform(rng)


@njit
def walk(state, action, drift, rng):
    state[0] = max(state[0] + np.array([-drift, drift])[action] + 0.01 * uniform(rng), 0.0)  # allocating is allowed
    return -1, state[0] > 1


@njit
def show(state, drift, out):
    out[:] = state


def test_a_users_simulator_gets_the_fused_loop():
    def make():
        return gym.wrappers.TimeLimit(
            CompiledEnv(Dynamics(start, walk, show), gym.spaces.Box(0.0, 1.2, (1,)), 2, [0.0], 0.1), 30
        )

    fused, stepped = (GreedyGQAgent(env, seed=0).learn(5000) for env in (make(), Unknown(make())))
    assert stream_of(fused).fused
    assert not stream_of(stepped).fused
    assert (fused.theta == stepped.theta).all()
    assert fused.predict([0.5])[0] == 1
    with pytest.raises(TypeError, match="njit"):
        Dynamics(start, walk.py_func, show)


@pytest.mark.long
def test_a_users_cached_simulator_runs_in_a_new_process():
    Path("simulator.py").write_text(
        "from test_environments import CompiledEnv, Dynamics, gym, show, start, walk\n"
        "env = CompiledEnv(Dynamics(start, walk, show, 'v1'), gym.spaces.Box(0.0, 1.2, (1,)), 2, [0.0], 0.1)\n"
        "print(env.reset(seed=0), env.step(1))"
    )
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2])),
        "NUMBA_CACHE_DIR": "cache",
    }
    outputs = [subprocess.check_output([sys.executable, "simulator.py"], env=variables) for _ in range(2)]
    assert outputs[0] == outputs[1]
    assert list(Path("cache").rglob("*.nbc"))
