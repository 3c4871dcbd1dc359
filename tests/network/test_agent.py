"""An agent with a network can do all that a linear one can."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import threadpoolctl
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from helpers import Guess, Unknown, logged, own_loop, play, scalars, state_of
from sparse_tasks import maze
from tasks import with_noise

from gq_agent import (
    Agent,
    DivergenceError,
    GreedyGQAgent,
    Network,
    QLearningAgent,
    ValuePredictor,
    compare,
    evaluate_offline,
    make_env,
    sweep,
)
from gq_agent.features.scaling import scaling_for
from gq_agent.storage.archive import read_archive, write_archive

POLE = "gq/CartPole-v1"
STATES = np.random.default_rng(0).normal(0, 0.1, (20, 4))
WIDE = spaces.Box(-1, 1, (7,), float)


def on_pole(env=POLE, seed=0, **settings):
    return GreedyGQAgent(env, "network", seed=seed, **settings)


def score(agent):
    return play(agent, make_env(POLE), 20, 1).returns.mean()


class Paying(gym.Env):
    """Random observations of seven values. `pay(observation, action)` is the reward."""

    observation_space = WIDE

    def __init__(self, action_space, pay, ends=True):
        self.action_space, self._pay, self._ends = action_space, pay, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._shown = self.np_random.uniform(-1, 1, 7)
        return self._shown, {}

    def step(self, action):
        assert action in self.action_space
        reward = float(self._pay(self._shown, action))
        return self.reset()[0], reward, self._ends, False, {}


OBSERVATIONS = np.random.default_rng(1).uniform(-1, 1, (200, 7))


def signed(observation, action):
    return observation[0] if action else 0.0


def test_it_balances_the_pole():
    assert score(on_pole().learn(60_000)) > 400


@pytest.mark.long
def test_a_cost_for_each_step_drives_it_to_the_goal():
    agent = GreedyGQAgent("gq/MountainCar-v0", "network", seed=0).learn(150_000)
    assert play(agent, agent.env, 20, 1).returns.mean() > -130


@pytest.mark.parametrize(("unit", "constant"), [(1, 0), (1e-20, 0), (1e20, 0), (1, 1e6)])
def test_values_are_right_in_any_unit_of_reward(unit, constant):
    env = Paying(spaces.Discrete(2), lambda *step: unit * (signed(*step) + constant), ends=False)
    values = (
        GreedyGQAgent(env, "network", gamma=0.9, seed=0).learn(15_000).q_values(OBSERVATIONS) / unit - constant / 0.1
    )
    later = 0.9 * 0.25 / 0.1  # the best action earns E[max(x, 0)] = 1 / 4 a step
    assert np.abs(values.max(axis=1) - later - np.maximum(OBSERVATIONS[:, 0], 0)).mean() < 0.15


@pytest.mark.long
def test_it_explores_a_maze_among_noise():
    agent = GreedyGQAgent(with_noise(maze([0.2, 0.8]), 5), "network", seed=0).learn(150_000)
    assert play(agent, agent.env, 10, 1).returns.mean() > 0.8


def test_it_explores_where_nothing_is_paid():
    """Random pushes let the pole fall at once, so that the cart never gets far."""
    reaches = []
    for behavior in (None, "epsilon-greedy:0.2"):
        agent = on_pole(TransformReward(make_env(POLE), lambda reward: 0.0), behavior_policy=behavior).learn(10_000)
        reaches.append(np.abs(state_of(agent).learning.buffer["row"][:10_000, 0]).max())
    assert reaches[0] > 2 > reaches[1]


@pytest.mark.long
def test_the_best_whole_number_may_lie_beside_a_cliff():
    env = Paying(spaces.Box(0, 10, (1,), np.int64), lambda seen, amount: amount[0] / 10 if amount[0] <= 6 else -10)
    assert np.mean(GreedyGQAgent(env, "network", seed=0).learn(20_000).predict(OBSERVATIONS)[0] == 6) > 0.9


def test_an_endless_task_with_no_discount_has_an_average_reward():
    env = Paying(spaces.Discrete(2), lambda *step: signed(*step) + 50, ends=False)
    assert GreedyGQAgent(env, "network", gamma=1, seed=0).learn(15_000).average_reward == pytest.approx(50.25, abs=0.05)


@pytest.mark.parametrize(
    "change",
    [lambda x: x * 1e-12, lambda x: x * 1e3 + 1e12, lambda x: np.exp(6 * x), lambda x: np.where(x < -0.9, -99999, x)],
    ids=["tiny", "offset", "skewed", "sentinel"],
)
def test_observations_need_no_wrapper(change):
    env = TransformObservation(Paying(spaces.Discrete(2), signed), change, spaces.Box(-np.inf, np.inf, (7,), float))
    actions = GreedyGQAgent(env, "network", seed=0).learn(8_000).predict(change(OBSERVATIONS))[0]
    assert np.mean(actions == (OBSERVATIONS[:, 0] > 0)) > 0.9


def test_observations_may_drift():
    clock = itertools.count()
    env = TransformObservation(
        Paying(spaces.Discrete(2), signed),
        lambda x: np.append(x[:6], next(clock)),
        spaces.Box(-np.inf, np.inf, (7,), float),
    )
    agent = GreedyGQAgent(env, "network", seed=0).learn(8_000)
    later = np.column_stack([OBSERVATIONS[:, :6], np.full(200, 1.2 * next(clock))])
    assert np.mean(agent.predict(later)[0] == (OBSERVATIONS[:, 0] > 0)) > 0.9


def test_scaling_is_steady_for_flags_and_constants():
    columns = [np.arange(100) < 49, np.arange(100) < 51, np.arange(100) < 1, np.full(100, 0.1)]
    centers, gains = scaling_for(np.array(columns, float).T)
    np.testing.assert_allclose(centers, [0.5, 0.5, 0, 0.1], atol=0.03)
    np.testing.assert_allclose(gains, [2, 2, 1, 1], rtol=0.05)


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 100, (1,)), spaces.Box(0, 100, (3,), np.int64)], ids=["continuous", "whole"]
)
@pytest.mark.quick_cases(0)
def test_a_quantity_is_found_between_its_ends(space):
    env = Paying(space, lambda seen, amounts: -np.square(amounts - (50 + 30 * seen[0])).mean())
    amounts = GreedyGQAgent(env, "network", seed=0).learn(20_000).predict(OBSERVATIONS)[0]
    assert np.abs(amounts - (50 + 30 * OBSERVATIONS[:, :1])).mean() < 6


@pytest.mark.parametrize(
    ("space", "pay"),
    [
        (spaces.MultiDiscrete([9, 9]), lambda seen, pair: pair.sum() % 9 == 4 * (seen[0] > 0)),
        (spaces.Box(-1, 1, (2,)), lambda seen, pair: pair[0] * pair[1] * np.sign(seen[0])),
    ],
    ids=["combinations", "heads"],
)
@pytest.mark.long
def test_actions_that_interact_are_learnt(space, pay):
    actions = GreedyGQAgent(Paying(space, pay), "network", seed=0).learn(30_000).predict(OBSERVATIONS)[0]
    assert np.mean(list(map(pay, OBSERVATIONS, actions, strict=True))) > 0.85


@pytest.mark.long
def test_masks_and_categories_reach_values_and_export():
    class Masked(Guess):
        def action_masks(self):
            return np.arange(4) != 3

        def step(self, action):
            assert action != 3
            return super().step(action)

    space = spaces.Dict(kind=spaces.Discrete(9, start=1), noise=spaces.Box(-1, 1, (2,)))
    env = Masked(space, lambda seen: seen["kind"] % 3, spaces.Discrete(4))
    agent = QLearningAgent(env, Network((16,)), action_masks=True, seed=0).learn(6_000)
    seen, masks = {"kind": np.arange(1, 10), "noise": np.zeros((9, 2))}, np.tile(env.action_masks(), (9, 1))
    assert agent.predict(seen, action_masks=masks)[0].tolist() == [1, 2, 0] * 3
    inputs = {"kind": seen["kind"], "noise": seen["noise"].astype(np.float32), "action_masks": masks}
    assert onnxruntime.InferenceSession(agent.export("policy.onnx")).run(None, inputs)[0].tolist() == [1, 2, 0] * 3


def test_onnx_holds_the_scaling():
    agent = on_pole().learn(3_000)
    states = np.vstack([STATES, 1e8 * STATES]).astype(np.float32)
    values = onnxruntime.InferenceSession(agent.export("policy.onnx")).run(["q_values"], {"observations": states})[0]
    np.testing.assert_allclose(values, agent.q_values(states), rtol=1e-4)


def test_a_seed_fixes_the_result_in_every_loop():
    fused, stepped = on_pole().learn(2_000), on_pole(Unknown(make_env(POLE))).learn(2_000, log_interval=7)
    np.testing.assert_array_equal(fused.q_values(STATES), stepped.q_values(STATES))
    assert not np.array_equal(fused.q_values(STATES), on_pole(seed=1).learn(2_000).q_values(STATES))


def in_pieces(agent):
    for _ in range(100):
        agent.learn(600, reset_num_timesteps=False)
    return agent


def after_loading(agent):
    agent.learn(30_000).save("model")
    return GreedyGQAgent.load("model", POLE).learn(30_000, reset_num_timesteps=False)


def by_hand(agent):
    agent.plan(60_000)
    return own_loop(agent, make_env(POLE), 60_000, 0)


def in_a_vector(agent):
    agent.set_env(gym.vector.SyncVectorEnv([lambda: make_env(POLE)] * 8))
    return agent.learn(60_000)


@pytest.mark.parametrize("way", [in_pieces, after_loading, by_hand, in_a_vector])
@pytest.mark.quick_cases(0, 1)
def test_each_way_to_learn_works(way):
    assert score(way(on_pole())) > 300


def test_a_few_steps_after_loading_leave_the_scaling_alone():
    on_pole().learn(3_000).save("model")
    agent = GreedyGQAgent.load("model", POLE, alpha=0)
    before = agent.q_values(STATES)
    np.testing.assert_array_equal(agent.learn(1_000, reset_num_timesteps=False).q_values(STATES), before)


def test_short_runs_between_loads_still_learn():
    on_pole().save("model")
    for _ in range(3):
        GreedyGQAgent.load("model", POLE).learn(200, reset_num_timesteps=False).save("model")
    assert GreedyGQAgent.load("model").q_values(STATES).mean() > 1


def test_acting_with_a_mask_keeps_the_buffer():
    agent = on_pole().learn(500)
    agent.act(STATES[0], [True, False])
    assert state_of(agent).learning.rings["buffered"] == 500


@pytest.mark.long
def test_a_mask_for_the_next_state_alone_is_honoured():
    agent, (first, second) = on_pole(), np.eye(2, 4)
    agent.plan(4_000)
    for action in [0, 1] * 1_000:
        agent.update(first, 0, 0.0, second, False, next_action_masks=[True, False])
        agent.update(second, action, 10.0 * action, None, True)
    assert agent.q_values(first)[0] == pytest.approx(0, abs=0.1)


def test_a_fixed_policy_keeps_the_levels_that_it_was_written_for():
    env = Paying(spaces.Box(-1, 1, (2,)), signed)
    assert GreedyGQAgent(env, "network", behavior_policy="uniform").settings["actions"] == "9 combinations"
    assert GreedyGQAgent(env, "network", behavior_policy="softmax:2").settings["actions"].startswith("2 heads, with 22")


def test_a_saved_or_copied_agent_gives_the_same_values():
    agent = on_pole().learn(2_000)
    agent.save("model")
    for twin in (GreedyGQAgent.load("model"), copy.deepcopy(agent)):
        np.testing.assert_array_equal(twin.q_values(STATES), agent.q_values(STATES))
        assert twin.settings == agent.settings


def test_a_saved_agent_keeps_its_explorer():
    agent = on_pole().learn(1_000)
    novelty = state_of(agent).learning.explorer.theta
    assert novelty.any()
    np.testing.assert_array_equal(state_of(copy.deepcopy(agent)).learning.explorer.theta, novelty)


def test_a_log_teaches_the_explorer_nothing():
    assert not state_of(on_pole().learn_offline(logged(POLE, 1_000))).learning.explorer.theta.any()


def test_a_file_cannot_fill_the_buffer():
    on_pole().save("model")
    document, arrays = read_archive("model")
    del document["arrays"]
    write_archive("model", document, arrays | {"batch.row": np.zeros((1, 4)), "batch.reward": np.zeros(2**20)})
    assert state_of(GreedyGQAgent.load("model")).learning.buffer is None


def test_the_curves_are_logged():
    on_pole(tensorboard_log="logs").learn(2_000, log_interval=500)
    curves = scalars("logs/GreedyGQ_1")
    assert all(0 < curves[tag][2_000] < 1e4 for tag in ("train/td_error", "estimate/J", "estimate/tracking_error"))


def test_it_uses_one_thread_and_restores_the_users():
    def counts():
        return [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]

    agent, seen = on_pole().learn(300), []
    trainer = state_of(agent).learning.trainer
    kernel = trainer._kernel
    trainer._kernel = lambda *arguments: seen.extend(counts()) or kernel(*arguments)
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = counts()
        agent.learn(300)
        assert counts() == before
    assert set(seen) == {1}


def test_divergence_is_told():
    agent = on_pole(alpha=1e6)
    with pytest.raises(DivergenceError, match="Lower alpha"):
        agent.learn(2_000)
    assert np.isfinite(agent.q_values(STATES)).all()


def test_rewards_that_are_all_zero_teach_nothing():
    agent = on_pole(TransformReward(make_env(POLE), lambda reward: 0.0)).learn(1_000)
    assert not agent.q_values(STATES).any()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"algorithm": "sarsa"}, "not by sarsa"),
        ({"textbook": True}, "published"),
        ({"replay": 0}, "replay"),
        ({"radius": 5}, "radius"),
    ],
)
def test_what_it_cannot_do_is_refused_or_left_to_tiles(settings, reason):
    env = Paying(spaces.Discrete(2), signed)
    with pytest.raises(ValueError, match=reason):
        Agent(env, "network", **settings)
    assert "tilings" in Agent(env, **settings).settings["features"]


def test_state_values_are_refused():
    with pytest.raises(ValueError, match="not by tdc"):
        ValuePredictor(POLE, features="network")


@pytest.mark.parametrize("hidden", [(), (0,), (8.5,), (5_000,), (8,) * 9, "wide"])
def test_bad_layers_are_refused(hidden):
    with pytest.raises((ValueError, TypeError), match="hidden layer"):
        Network(hidden)


def test_it_is_the_default_past_six_dimensions():
    assert "tilings" in GreedyGQAgent(with_noise("CartPole-v1", 2)).settings["features"]
    assert "64 and 64 units" in GreedyGQAgent(with_noise("CartPole-v1", 3)).settings["features"]


def test_a_refused_log_leaves_the_network():
    env = Paying(spaces.Discrete(2), signed)
    agent = GreedyGQAgent(env)
    with pytest.raises(ValueError, match="Unknown method"):
        agent.learn_offline(logged(env, 10), method="pases")
    assert "network" in agent.settings["features"]


@pytest.mark.long
def test_a_log_is_fitted_with_tiles_in_place_of_the_default_network():
    env = Paying(spaces.Discrete(2), signed)
    agent = GreedyGQAgent(env, seed=0).learn_offline(logged(env, 500))
    assert agent.fit.method == "least-squares"
    assert np.mean(agent.predict(OBSERVATIONS)[0] == (OBSERVATIONS[:, 0] > 0)) > 0.85


def test_layers_have_a_text_form():
    assert "32 and 16 units" in GreedyGQAgent(POLE, "network:32,16").settings["features"]


@pytest.mark.long
def test_a_log_is_learnt_by_passes_and_judged():
    env = Paying(spaces.Discrete(2), signed)
    data = logged(env, 2_000)
    agent = GreedyGQAgent(env, "network", seed=0).learn_offline(data, epochs=30, cautious=False)
    assert np.mean(agent.predict(OBSERVATIONS)[0] == (OBSERVATIONS[:, 0] > 0)) > 0.9
    assert evaluate_offline(agent, data).verdict == "better"


def test_a_sweep_gives_each_seed_its_own_network():
    report = sweep(POLE, {"features": ["network"]}, seeds=2, steps=2_000, points=2, workers=1)
    norms = report.results.arrays()["theta_norm"][0, :, -1]
    np.testing.assert_allclose(norms, [np.linalg.norm(on_pole(seed=seed).learn(2_000).theta) for seed in (0, 1)])


@pytest.mark.long
def test_compare_scores_the_trained_network_and_says_what_ran():
    report = compare(POLE, features="network", seeds=2, steps=40_000, workers=1)
    assert min(trial.greedy_return for trial in report.results.jobs[0].trials) > 200
    assert "tilings" in str(report)
