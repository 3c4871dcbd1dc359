"""Environments that are legal but unusual, or wrong in a common way."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import Guess, Unknown, own_loop, state_of
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from gq_agent import GreedyGQAgent, make_env


def cliff():
    return gym.make("CliffWalking-v1", max_episode_steps=9)


@pytest.mark.long
def test_workers_without_shared_memory_give_the_same_weights():
    envs = gym.vector.SyncVectorEnv([cliff] * 2), gym.vector.AsyncVectorEnv([cliff] * 2, shared_memory=False)
    np.testing.assert_array_equal(*(GreedyGQAgent(env, seed=0).learn(400).theta for env in envs))
    envs[1].close()


def test_statistics_are_right_with_autoreset_disabled_and_members_get_no_options():
    class NoOptions(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            assert options is None
            return self.env.reset(seed=seed)

    members = [lambda: NoOptions(gym.make("CartPole-v1"))] * 8
    env = gym.wrappers.vector.RecordEpisodeStatistics(
        gym.vector.SyncVectorEnv(members, autoreset_mode=AutoresetMode.DISABLED)
    )
    agent = GreedyGQAgent(env, behavior_policy="uniform", seed=0).learn(4000)
    assert np.mean([episode["r"] for episode in agent.ep_info_buffer]) == pytest.approx(22, abs=3)
    assert np.mean(env.return_queue) == pytest.approx(22, abs=3)


class NeverSouth(gym.Wrapper):
    """Taxi, with a mask of its own beside the one in `info`."""

    def action_masks(self):
        return np.arange(6) > 0

    def step(self, action):
        assert action > 0
        assert self.unwrapped.action_mask(self.unwrapped.s)[action]
        return self.env.step(action)


@pytest.mark.parametrize(
    "join",
    [lambda make: make(), lambda make: DummyVecEnv([make] * 2), lambda make: gym.vector.SyncVectorEnv([make] * 2)],
)
def test_both_masks_hold(join):
    class AlwaysSomething(gym.Wrapper):  # in a corridor, south may be all that Taxi's own mask allows
        def step(self, action):
            *outcome, _, info = self.env.step(action)
            return (
                *outcome,
                not info["action_mask"][1:].any(),
                info | {"action_mask": info["action_mask"] | ~info["action_mask"][1:].any()},
            )

        def reset(self, **_):
            return self.env.reset(seed=1)

    agent = GreedyGQAgent(join(lambda: NeverSouth(AlwaysSomething(gym.make("Taxi-v4")))), action_masks=True, seed=0)
    assert agent.learn(500).theta.any()


def test_masks_of_a_vector_wrapper_or_a_natively_vectorised_environment():
    class Sb3Masker(VecEnvWrapper):
        reset, step_wait = (lambda self: self.venv.reset()), (lambda self: self.venv.step_wait())

        def action_masks(self):
            return [[False, True]] * 2

    native = gym.make_vec("CartPole-v1", 2)
    with pytest.raises(ValueError, match="action_masks"):
        GreedyGQAgent(native, action_masks=True).learn(10)
    native.action_masks = lambda: [[False, True]] * 2
    for env in (native, Sb3Masker(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2))):
        assert (
            GreedyGQAgent(env, action_masks=True).learn(200, lambda names, _: names["actions"].all()).num_timesteps
            >= 200
        )


class InPlace(gym.Wrapper):
    """Returns one array, which it changes."""

    def reset(self, **options):
        self.array = self.env.reset(**options)[0]
        return self.array, {}

    def step(self, action):
        self.array[:], *rest = self.env.step(action)
        return self.array, *rest


def test_an_array_changed_in_place_gives_the_right_values_or_an_error():
    plain, changing = (GreedyGQAgent("gq/MountainCar-v0", seed=0) for _ in range(2))
    own_loop(plain, make_env("gq/MountainCar-v0"), 300, 0)
    np.testing.assert_array_equal(own_loop(changing, InPlace(make_env("gq/MountainCar-v0")), 300, 0).theta, plain.theta)
    env = InPlace(make_env("gq/MountainCar-v0"))
    observation, _ = env.reset()
    changing.update(observation, 0, -1.0, env.step(0)[0], False)
    with pytest.raises(ValueError, match="changes in place"):
        changing.update(observation, 0, -1.0, env.step(0)[0], False)


def test_a_scalar_for_a_box_of_one_and_actions_of_32_bits():
    actions = spaces.Discrete(2, dtype=np.int32)
    env = Guess(spaces.Box(-1, 1, (1,)), lambda value: value > 0, actions, lambda rng: rng.uniform(-1, 1))
    agent = GreedyGQAgent(env, behavior_policy="uniform", seed=0).learn(2000)
    assert env.accuracy(agent) > 0.95
    agent.save("model")
    assert GreedyGQAgent.load("model").predict(0.5)[0] in actions


@pytest.mark.parametrize("method", ["reset", "step"])
def test_the_old_gym_api_is_named(method):
    env = Unknown(make_env("MDP3"))
    setattr(env, method, {"reset": lambda seed=None: 0, "step": lambda action: (0, 1.0, False, {})}[method])
    with pytest.raises(TypeError, match="old gym API"):
        GreedyGQAgent(env).learn(10)


def test_a_compiled_environment_refuses_what_it_cannot_honour():
    env = make_env("gq/CartPole-v1")
    with pytest.raises(ValueError, match="no reset options"):
        env.reset(options={"low": -0.2, "high": 0.2})
    with pytest.raises(AttributeError, match="force_mag"):
        env.unwrapped.force_mag = 20.0
    with pytest.raises(AttributeError, match="force_mag"):
        env.set_wrapper_attr("force_mag", 20.0)


def test_a_subclass_that_overrides_update_is_pointed_to_rules():
    class Mine(GreedyGQAgent):
        def update(self, *arguments):
            pass

    with pytest.raises(TypeError, match="Rule"):
        Mine("MDP3").learn(10)


def test_what_stable_baselines3s_tools_expect():
    from stable_baselines3.common.logger import CSVOutputFormat

    agent = GreedyGQAgent(gym.make_vec("MountainCar-v0", 2), device="auto", alpha=lambda remaining: 0.1 * remaining)
    agent.logger.output_formats.append(output := CSVOutputFormat("progress.csv"))
    agent.learn(800).save("model")
    output.close()
    assert "rollout/ep_rew_mean" in output.keys
    assert agent.n_envs == 2
    assert list(agent.ep_info_buffer) == [{"r": -200, "l": 200}] * 4
    loaded = GreedyGQAgent.load("model", "MountainCar-v0", custom_objects={"learning_rate": 0.0, "gamma": 0.5}, seed=1)
    assert loaded.gamma == 0.5
    assert state_of(loaded).seed == 1
    assert loaded.predict(np.zeros(2))[0] == agent.predict(np.zeros(2))[0]
    with pytest.raises(ValueError, match=r"load\(path, alpha=...\)"):
        loaded.learn(10)


@pytest.mark.parametrize("declared", [True, False])
def test_an_installed_packages_environments_are_found_by_name(declared, tmp_path, monkeypatch):
    package = f"toy{int(declared)}_envs"
    registering = f"gym.register('Toy{int(declared)}/Pole-v0', 'gymnasium.envs.classic_control:CartPoleEnv')"
    (tmp_path / f"{package}.py").write_text(
        f"import gymnasium as gym\n{'def register(): ' if declared else ''}{registering}\n"
    )
    (info := tmp_path / f"{package}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\nRequires-Dist: gymnasium\n")
    (info / "top_level.txt").write_text(package)
    if declared:
        (info / "entry_points.txt").write_text(f"[gymnasium.envs]\ntoy = {package}:register\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert make_env(f"toy{int(declared)}/pole").spec.id == f"Toy{int(declared)}/Pole-v0"
