"""Against the real Gymnasium vector environments and Stable-Baselines3."""

import csv
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import reference
from gymnasium.vector import AutoresetMode
from helpers import Unknown, scalars, state_of, stream_of
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from gq_agent import GreedyGQAgent, TileFeatures, Tiles, make_env


def vector(name, mode, size=3, kind=gym.vector.SyncVectorEnv, **options):
    return kind([lambda: gym.make(name, **options)] * size, autoreset_mode=mode)


@pytest.mark.parametrize(
    ("name", "settings"), [("CartPole-v1", {}), ("Blackjack-v1", {}), ("Taxi-v4", {"action_masks": True})]
)
def test_every_autoreset_mode_gives_the_same_weights(name, settings):
    envs = [vector(name, mode, max_episode_steps=17) for mode in AutoresetMode]
    if name != "Blackjack-v1":  # Stable-Baselines3 has no use for tuples
        envs.append(DummyVecEnv([lambda: gym.make(name, max_episode_steps=17)] * 3))
    agents = [GreedyGQAgent(env, seed=0, **settings).learn(1500) for env in envs]
    assert agents[0].theta.any()
    assert all((agent.theta == agents[0].theta).all() and agent.num_timesteps == 1500 for agent in agents)


def test_other_processes_give_the_same_weights_and_bring_their_defaults():
    make = [lambda: gym.make("gq_envs:gq/Baird-v0", max_episode_steps=9)] * 2
    envs = [
        DummyVecEnv(make),
        SubprocVecEnv(make, "fork" if sys.platform == "linux" else None),
        gym.vector.AsyncVectorEnv(make),
    ]
    agents = [GreedyGQAgent(env, seed=0).learn(400) for env in envs]
    assert all(agent.theta.shape == (15,) and (agent.theta == agents[0].theta).all() for agent in agents)
    for env in envs:
        env.close()


class Recorder(gym.Wrapper):
    def __init__(self, env, log):
        super().__init__(env)
        self.log = log

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info

    def step(self, action):
        after, reward, terminated, truncated, info = self.env.step(action)
        self.log.append((self.last, action, reward, after, terminated, truncated))
        self.last = after
        return after, reward, terminated, truncated, info


def test_a_reset_step_behind_a_vector_wrapper_is_no_transition():
    log = []
    env = gym.wrappers.vector.RecordEpisodeStatistics(
        gym.vector.SyncVectorEnv([lambda: Recorder(gym.make("FrozenLake-v1", max_episode_steps=6), log)] * 3)
    )
    agent = (
        GreedyGQAgent(env, alpha=0.1, beta=0.05, theta0=np.linspace(0, 1, 64), seed=0)
        .learn(300)
        .learn(300, reset_num_timesteps=False)
    )
    expected = reference.learn(
        log,
        np.eye(64).reshape(16, 4, 64).__getitem__,
        lambda *_: 0,
        ("greedy",),
        np.linspace(0, 1, 64),
        np.zeros(64),
        0.99,
        0.1,
        0.05,
    )
    assert agent.num_timesteps == len(log)
    np.testing.assert_allclose([agent.theta, agent.omega], expected, atol=1e-12)


def test_each_member_has_its_own_trace():
    class Corridor(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(1)

        def __init__(self, first, prize):
            self.first, self.prize = first, prize

        def reset(self, **_):
            self.state = self.first
            return self.state, {}

        def step(self, action):
            self.state += 1
            return self.state, self.prize * (self.state % 4 == 3), self.state % 4 == 3, False, {}

    env = gym.vector.SyncVectorEnv([lambda: Corridor(0, 1.0), lambda: Corridor(4, 0.0)])
    assert GreedyGQAgent(env, gamma=1.0, alpha=1.0, beta=0.0, trace_decay=0.5).learn(6).theta.tolist() == [
        0.25,
        0.5,
        1,
        0,
        0,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make_vec("CartPole-v1", 8),
        lambda: VecNormalize(make_vec_env("CartPole-v1", 4)),
        lambda: gym.vector.SyncVectorEnv([lambda: TileFeatures(gym.make("CartPole-v1"))] * 4),
    ],
)
@pytest.mark.quick_cases(0, 1)
def test_vector_environments_learn(make):
    agent = GreedyGQAgent(make(), seed=0).learn(30_000)
    assert state_of(agent).learning.episodes.recent()[1].mean() > 90


def test_vec_normalize_sets_the_bounds_and_must_come_back():
    agent = GreedyGQAgent(VecNormalize(make_vec_env("MountainCar-v0")), tensorboard_log="logs").learn(400)
    assert agent.settings["high"] == [3, 3]
    assert set(scalars("logs/GreedyGQ_1")["rollout/ep_rew_mean"].values()) == {-200}
    agent.save("model")
    with pytest.raises(ValueError, match="with VecNormalize"):
        GreedyGQAgent.load("model", "MountainCar-v0")


class Strict(gym.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return self.env.step(action)


class ByMethod(Strict):
    def reset(self, **options):
        return self.env.reset(**options)[0], {}

    def step(self, action):
        return *super().step(action)[:4], {}

    def action_masks(self):
        return self.unwrapped.action_mask(self.unwrapped.s)


@pytest.mark.parametrize("wrapper", [Strict, ByMethod])
@pytest.mark.parametrize(
    "join",
    [lambda make: make(), lambda make: DummyVecEnv([make] * 2), lambda make: gym.vector.SyncVectorEnv([make] * 2)],
)
def test_masks_bind_actions_and_values(wrapper, join):
    agent = GreedyGQAgent(
        join(lambda: wrapper(gym.make("Taxi-v4", max_episode_steps=30))),
        action_masks=True,
        gamma=0.5,
        alpha=0.5,
        seed=0,
    ).learn(30_000)
    assert agent.theta.min() < -1.5  # a masked action's untouched 0 in V̄ would hold every value at −1


def test_masks_that_are_not_there():
    with pytest.raises(ValueError, match="action_mask"):
        GreedyGQAgent("FrozenLake-v1", action_masks=True).learn(10)


@pytest.mark.parametrize("name", ["gq/MountainCar-v0", "gq/CartPole-v1"])
def test_monitors_see_every_episode_and_no_other(name):
    monitor, statistics = Monitor(make_env(name), "run"), gym.wrappers.RecordEpisodeStatistics(make_env(name))
    agents = [GreedyGQAgent(env, seed=0).learn(2000) for env in (monitor, statistics)]
    assert monitor.get_total_steps() == 2000
    assert (
        len(monitor.get_episode_rewards())
        == statistics.episode_count
        == state_of(agents[0]).learning.episodes.count
        > 0
    )


@pytest.mark.parametrize("name", ["FrozenLake-v1", "MDP3", "CartPole-v1"])
def test_evaluate_policy(name):
    agent = GreedyGQAgent(Monitor(make_env(name)), seed=0).learn(500)
    returns, lengths = evaluate_policy(agent, agent.get_env(), 3, return_episode_rewards=True)
    assert len(returns) == 3
    assert min(lengths) > 0


def test_evaluation_checkpoints_and_early_stopping():
    evaluation = sb3.EvalCallback(
        Monitor(gym.make("CartPole-v1")),
        sb3.StopTrainingOnRewardThreshold(100),
        eval_freq=2000,
        best_model_save_path="best",
        verbose=0,
    )
    callbacks = [evaluation, sb3.CheckpointCallback(2000, "saved"), sb3.ProgressBarCallback()]
    agent = GreedyGQAgent("CartPole-v1", tensorboard_log="logs", seed=0).learn(100_000, callbacks)
    assert agent.num_timesteps < 100_000
    assert (GreedyGQAgent.load("best/best_model").theta == agent.theta).all()
    assert GreedyGQAgent.load("saved/rl_model_2000_steps").num_timesteps == 2000
    assert scalars("logs/GreedyGQ_1")["eval/mean_reward"][agent.num_timesteps] >= 100


def test_other_stock_callbacks():
    stop = sb3.StopTrainingOnMaxEpisodes(3)
    every = sb3.EveryNTimesteps(100, sb3.CheckpointCallback(1, "saved", save_vecnormalize=True))
    agent = GreedyGQAgent(
        VecNormalize(make_vec_env("MountainCar-v0", 2)), tensorboard_log="logs", behavior_policy="uniform"
    )
    agent.learn(10**6, sb3.CallbackList([stop, every, sb3.LogEveryNTimesteps(250)]))
    assert agent.num_timesteps == 1200  # a random driver uses all 200 steps of each episode
    assert len(list(Path("saved").glob("*.pkl"))) == 12
    assert {250, 500, 1200} <= set(scalars("logs/GreedyGQ_1")["train/td_error"])
    patience = sb3.EvalCallback(
        Monitor(make_env("MDP1")),
        callback_after_eval=sb3.StopTrainingOnNoModelImprovement(1),
        eval_freq=10,
        n_eval_episodes=1,
        verbose=0,
    )
    assert GreedyGQAgent("MDP1").learn(1000, patience).num_timesteps == 30


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("CartPole-v1"),
        lambda: make_vec_env("CartPole-v1", 2),
        lambda: vector("CartPole-v1", AutoresetMode.SAME_STEP, 2),
    ],
)
def test_a_users_callback_sees_what_sb3_shows(make):
    events = []

    class Watch(sb3.BaseCallback):
        def _on_step(self):
            size = self.training_env.num_envs
            assert self.locals["self"] is self.model
            assert self.locals["total_timesteps"] == 100
            assert self.locals["new_obs"].shape == (size, 4)
            assert all(len(self.locals[name]) == size for name in ("actions", "rewards", "dones", "infos"))
            assert isinstance(self.locals["infos"][0], dict)
            assert self.num_timesteps == self.n_calls * size
            self.logger.record("mine/calls", self.n_calls)
            events.append("step")
            return True

    for event in ("training_start", "rollout_start", "rollout_end", "training_end"):
        setattr(Watch, f"_on_{event}", lambda self, event=event: events.append(event))
    agent = GreedyGQAgent(make(), tensorboard_log="logs").learn(100, Watch(), log_interval=50)
    rollout = ["rollout_start", *["step"] * (50 // agent.get_env().num_envs), "rollout_end"]
    assert events == ["training_start", *rollout, *rollout, "training_end"]
    assert list(scalars("logs/GreedyGQ_1")["mine/calls"]) == [50, 100]


def test_a_function_callback_stops_the_run():
    assert GreedyGQAgent("MDP3").learn(100, lambda names, _: names["self"].num_timesteps < 7).num_timesteps == 7


def test_sb3s_logger():
    agent = GreedyGQAgent("MDP3", seed=0)
    agent.set_logger(configure("logs", ["csv", "tensorboard"]))
    agent.learn(1000, log_interval=500).logger.close()
    rows = list(csv.DictReader(Path("logs/progress.csv").read_text().splitlines()))
    assert [row["time/total_timesteps"] for row in rows] == ["0", "500", "1000"]
    assert float(rows[-1]["exact/J"]) == pytest.approx(scalars("logs")["exact/J"][1000])


def test_an_environment_that_misbehaves_is_named():
    class Broken(Unknown):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float("nan"), *rest

    agent = GreedyGQAgent(Broken(gym.make("MountainCar-v0")), Tiles())
    with pytest.raises(ValueError, match="reward at step 1 is nan"):
        agent.learn(10)
    assert not agent.theta.any()


def test_the_bounds_sample_never_reaches_a_monitor():
    monitors = [Monitor(gym.make("CartPole-v1"), f"run{number}") for number in range(2)]
    GreedyGQAgent(gym.wrappers.TransformReward(monitors[0], abs))
    GreedyGQAgent(VecNormalize(DummyVecEnv([lambda: monitors[1]]), norm_obs=False))
    assert [monitor.get_total_steps() for monitor in monitors] == [0, 0]


def test_a_checkpoint_resumes_exactly():
    agent = GreedyGQAgent("MDP3", alpha=0.01, beta=0.1, seed=0).learn(1000, sb3.CheckpointCallback(500, "saved"))
    resumed = GreedyGQAgent.load("saved/rl_model_500_steps", Monitor(make_env("MDP3")), device="cpu")
    assert (resumed.learn(500, reset_num_timesteps=False).theta == agent.theta).all()


def test_infos_as_a_list():
    seen = []
    env = gym.wrappers.vector.DictInfoToList(gym.make_vec("MountainCar-v0", 2))
    GreedyGQAgent(env).learn(400, lambda names, _: seen.append(names["infos"][1]) is None)
    assert seen[-1]["TimeLimit.truncated"]
    assert seen[-1]["terminal_observation"].shape == (2,)


def test_many_members_share_slots_and_learn_the_same(monkeypatch):
    def learnt():
        agent = GreedyGQAgent(
            gym.make_vec("Acrobot-v1", 2), target_policy="softmax:5", behavior_policy="softmax:0", seed=0
        )
        return agent.learn(600).theta, stream_of(agent).actors.workspace.task.traces.shape[1]

    theta, room = learnt()
    monkeypatch.setattr("gq_agent.training.actors.capacity", lambda *_: 2**21)
    assert room < len(theta) / 50
    np.testing.assert_allclose(theta, learnt()[0], atol=1e-5)
