"""Registers the `gq/` environments with Gymnasium. This package is imported as `gq_envs`."""

import gymnasium as gym

_CONTINUING = 1_000  # so that evaluation ends; max_episode_steps=-1 gives one unbroken trajectory

for _number in range(1, 5):
    gym.register(
        f"gq/MDP{_number}-v0", "gq_envs.problems:PaperMDP", max_episode_steps=_CONTINUING, kwargs={"number": _number}
    )
gym.register("gq/Baird-v0", "gq_envs.problems:Baird", max_episode_steps=_CONTINUING)
gym.register("gq/Garnet-v0", "gq_envs.problems:Garnet", max_episode_steps=_CONTINUING)
gym.register("gq/AccessControl-v0", "gq_envs.access_control:AccessControl", max_episode_steps=_CONTINUING)
for _name in ("BairdPrediction", "Boyan", "RandomWalk"):
    gym.register(f"gq/{_name}-v0", f"gq_envs.prediction:{_name}", max_episode_steps=_CONTINUING)
gym.register("gq/FiniteMDP-v0", "gq_envs.finite:FiniteMDPEnv", max_episode_steps=_CONTINUING)
gym.register("gq/MountainCar-v0", "gq_envs.mountain_car:MountainCar", max_episode_steps=200, reward_threshold=-110.0)
gym.register("gq/CartPole-v1", "gq_envs.cart_pole:CartPole", max_episode_steps=500, reward_threshold=475.0)
gym.register("gq/Acrobot-v1", "gq_envs.acrobot:Acrobot", max_episode_steps=500, reward_threshold=-100.0)
