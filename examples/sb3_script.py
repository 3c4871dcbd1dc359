"""A Stable-Baselines3 script in which only the constructor line has changed. Needs the `sb3` extra."""

from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from gq_agent import GreedyGQAgent

env, eval_env = make_vec_env("CartPole-v1", n_envs=4), make_vec_env("CartPole-v1", seed=1)
callback = EvalCallback(eval_env, StopTrainingOnRewardThreshold(475), n_eval_episodes=20, eval_freq=5_000)
model = GreedyGQAgent(env, tensorboard_log="logs", seed=0)  # was: DQN("MlpPolicy", env, ...)
model.learn(200_000, callback=callback)
model.save("cartpole")

mean, deviation = evaluate_policy(GreedyGQAgent.load("cartpole"), eval_env, n_eval_episodes=20)
print(f"Return: {mean:.0f} ± {deviation:.0f}")
