"""`learn`: its loops agree, its randomness is its own, and its defaults learn."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import Unknown, play, random_mdp, stream_of

from gq_agent import (
    EpsilonGreedy,
    GreedyGQAgent,
    HorizonPower,
    LinearDecay,
    Periodic,
    PowerDecay,
    QLearningAgent,
    Softmax,
    make_env,
)
from gq_agent.schedules import Plan, as_schedule
from gq_agent.training.single_stream import SingleStream

CASES = [
    ("MDP3", {}),
    ("Baird", {}),
    ("Garnet", {"regularization": 1.0, "behavior_policy": Softmax(LinearDecay(0, 5))}),
    ("gq/MountainCar-v0", {}),
    ("gq/CartPole-v1", {}),
]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_fused_stepped_and_own_loops_give_the_same_weights(name, settings):
    fused, stepped, own = (GreedyGQAgent(env, seed=3, **settings) for env in (name, Unknown(make_env(name)), name))
    fused.learn(3000), stepped.learn(3000), own.plan(3000)
    assert stream_of(fused).fused
    assert not stream_of(stepped).fused
    observation, _ = own.env.reset(seed=3)
    for _ in range(3000):
        action = own.act(observation)
        after, reward, terminated, truncated, _ = own.env.step(action)
        own.update(observation, action, reward, after, terminated, truncated)
        observation = own.env.reset()[0] if terminated or truncated else after
    for other in (stepped, own):
        np.testing.assert_array_equal([other.theta, other.omega], [fused.theta, fused.omega])


@pytest.mark.parametrize("name", ["MDP3", "gq/MountainCar-v0", "CartPole-v1", "FrozenLake-v1"])
def test_watching_changes_nothing(name):
    plain, watched, other = (
        GreedyGQAgent(name, seed=seed, tensorboard_log=log, theta0=0.5)
        for seed, log in ((0, None), (0, "logs"), (1, None))
    )
    observation = watched.observation_space.sample()
    watched.learn(2000, lambda *_: watched.predict(observation, deterministic=False) is not None, log_interval=333)
    assert (plain.learn(2000).theta == watched.theta).all()
    assert (plain.theta != other.learn(2000).theta).any()


@pytest.mark.parametrize("name", ["MDP3", "gq/MountainCar-v0", "CartPole-v1"])
def test_two_halves_make_a_whole(name):
    whole, halves = (GreedyGQAgent(name, alpha=0.1, beta=0.01, seed=0) for _ in range(2))
    halves.learn(500).learn(250, lambda *_: True, reset_num_timesteps=False).learn(250, reset_num_timesteps=False)
    assert halves.num_timesteps == 1000
    assert (halves.theta == whole.learn(1000).theta).all()
    assert halves.learn(10).num_timesteps == 10


def test_wrappers_take_effect_and_have_no_exact_tags():
    reward = gym.wrappers.TransformReward(make_env("MDP1"), lambda reward: -reward)
    action = gym.wrappers.TransformAction(make_env("Baird"), lambda action: 1, None)
    observation = gym.wrappers.TransformObservation(make_env("MDP1"), lambda state: 0, None)
    agents = [
        GreedyGQAgent(env, "one-hot", gamma=0.9, alpha=0.1, beta=0.01, theta0=start, seed=0).learn(10_000)
        for env, start in ((reward, 0), (action, 1), (observation, 0))
    ]
    assert agents[0].theta.max() < -5
    assert abs(agents[1].q_values(6) - 1).min() > 0.5 > abs(agents[1].q_values(3) - 1).max()
    assert agents[2].q_values(0).all()
    assert not agents[2].q_values(1).any()
    assert [agent.objective() for agent in agents] == [None] * 3


def test_a_subclass_that_steps_differently_is_not_fused():
    class Doubled(type(make_env("MDP1").unwrapped)):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, 2 * reward, *rest

    agent = GreedyGQAgent(Doubled(1), "one-hot", gamma=0.0, alpha=0.1, seed=0).learn(2000)
    assert agent.theta == pytest.approx(2, abs=1e-3)
    assert agent.objective() is None


def test_behaviour_policies_are_followed():
    table = np.array([[0.9, 0.1], [0.0, 1.0], [1.0, 0.0], [0.5, 0.5]])
    for behavior in (table, lambda state: table[state]):
        agent = GreedyGQAgent("MDP1", behavior_policy=behavior, seed=0)
        np.testing.assert_allclose(
            [np.mean([agent.act(state) for _ in range(2000)]) for state in range(4)], table[:, 1], atol=0.03
        )
    by_table, by_function = (
        GreedyGQAgent("MDP1", behavior_policy=each, trace_decay=0.5, seed=0).learn(500)
        for each in (table, table.__getitem__)
    )
    assert (by_table.theta == by_function.theta).all()


def test_predict_is_greedy_or_samples_the_target():
    agent = GreedyGQAgent("MDP3", target_policy=Softmax(2), seed=0)
    q = agent.q_values(2)
    action, state = agent.predict(2)
    assert type(action) is np.int64
    assert action == q.argmax()
    assert state is None
    sampled = agent.predict(np.full(20_000, 2), deterministic=False)[0]
    assert sampled.shape == (20_000,)
    assert sampled.mean() == pytest.approx(1 / (1 + np.exp(2 * (q[0] - q[1]))), abs=0.01)
    for deterministic in (True, False):
        assert agent.predict([2, 2], deterministic=deterministic, action_masks=[[1, 0], [0, 1]])[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("schedule", "rate"),
    [
        (LinearDecay(0.02, 0.005, 0.5), lambda t: max(0.02 - 0.015 * t / 400, 0.005)),
        (HorizonPower(2 / 3), lambda t: 800 ** (-2 / 3)),
        (PowerDecay(0.7, 0.1), lambda t: 0.1 * (1 + t) ** -0.7),
        (lambda remaining: 0.01 * remaining**2, lambda t: 0.01 * (1 - t / 800) ** 2),
    ],
)
def test_each_step_uses_its_schedules_value(schedule, rate):
    mdp = type(random_mdp(0))([[[1.0]]], [[1.0]])
    theta = QLearningAgent(mdp, gamma=0.0, alpha=schedule).learn(800).theta[0]
    assert 1 - theta == pytest.approx(np.prod([1 - rate(t) for t in range(800)]), rel=1e-5)


def test_random_stop_leaves_theta_m():
    stopped = GreedyGQAgent("MDP3", seed=4).learn(1000, random_stop=True)
    same = GreedyGQAgent("MDP3", alpha=1000 ** (-2 / 3), beta=1000 ** (-1 / 3), seed=4).learn(stopped.num_timesteps)
    assert 0 < stopped.num_timesteps < 1000
    assert (stopped.theta == same.theta).all()
    rng = np.random.default_rng(0)
    draws = [as_schedule("alpha", "linear:4:1:0.5").draw_step(0, Plan(0, 6), rng) for _ in range(5000)]
    np.testing.assert_allclose(np.bincount(draws) / 5000, np.array([0, 4, 3, 2, 1, 1, 1]) / 12, atol=0.02)


def test_a_periodic_callback_keeps_the_fused_loop_and_can_stop_it(monkeypatch):
    agent = GreedyGQAgent("MDP3")
    monkeypatch.setattr(SingleStream, "_step", None)
    assert 5000 <= agent.learn(10**12, Periodic(lambda agent: agent.num_timesteps < 5000)).num_timesteps < 10**9


@pytest.mark.parametrize("seed", range(3))
def test_baird(seed):
    ours, theirs = GreedyGQAgent("Baird", seed=seed), QLearningAgent("Baird", seed=seed)
    objective = ours.objective()
    assert objective.value(ours.theta) == pytest.approx(12.98, abs=0.005)
    assert objective.value(ours.learn(100_000).theta) < 1e-3
    assert not ours.diverged
    with pytest.warns(RuntimeWarning, match="diverging"):
        theirs.learn(100_000)
    assert np.linalg.norm(theirs.theta) > 1e6
    assert theirs.diverged
    assert not hasattr(theirs, "omega")


def test_j_falls_on_mdp3():
    agents = [GreedyGQAgent(make_env("MDP3", feature_seed=seed), seed=seed) for seed in range(10)]
    falls = [
        agent.objective().value(agent.theta) / agent.objective().value(agent.learn(100_000).theta) for agent in agents
    ]
    assert min(falls) > 3
    assert np.median(falls) > 15


@pytest.mark.parametrize(("name", "score"), [("MountainCar-v0", -110), ("CartPole-v1", 475), ("Acrobot-v1", -100)])
@pytest.mark.long
def test_defaults_learnt_on_compiled_physics_solve_gymnasiums(name, score):
    scores = [
        play(GreedyGQAgent(f"gq/{name}", seed=seed).learn(200_000), gym.make(name), 20, 0).returns.mean()
        for seed in range(3)
    ]
    assert np.median(scores) >= score


@pytest.mark.parametrize("settings", [{}, {"behavior_policy": "uniform"}, {"features": np.eye(192).reshape(48, 4, -1)}])
def test_defaults_solve_cliff_walking(settings):
    agent = GreedyGQAgent("CliffWalking-v1", seed=0, **settings).learn(200_000)
    assert play(agent, agent.env, 1, 0).returns[0] == -13


@pytest.mark.long
def test_eighteen_actions():
    agent = GreedyGQAgent(
        make_env("Garnet", states=10, actions=18), gamma=0.5, behavior_policy=EpsilonGreedy(0.5), seed=0
    ).learn(300_000)
    assert agent.objective().regret(agent.theta) < 0.01


@pytest.mark.parametrize(("name", "settings"), [("MDP3", {"radius": 0.5}), ("gq/MountainCar-v0", {"textbook": True})])
def test_a_long_runs_lean_kernel_gives_the_same_weights(name, settings, monkeypatch):
    general = GreedyGQAgent(name, seed=0, **settings).learn(3_000)
    monkeypatch.setattr("gq_agent.training.lean.LONG_RUN", 1)
    lean = GreedyGQAgent(name, seed=0, **settings).learn(3_000)
    assert [spec.context.unaided for _, spec in stream_of(lean).actors._bound] == [True]
    np.testing.assert_array_equal([lean.theta, lean.omega], [general.theta, general.omega])


def test_a_long_textbook_run_replays_as_a_short_one_does(monkeypatch):
    settings = {"textbook": True, "replay": 1, "seed": 0}
    short = GreedyGQAgent("gq/MountainCar-v0", **settings).learn(2_000)
    monkeypatch.setattr("gq_agent.training.lean.LONG_RUN", 1)
    np.testing.assert_array_equal(GreedyGQAgent("gq/MountainCar-v0", **settings).learn(2_000).theta, short.theta)
