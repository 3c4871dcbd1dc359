"""Stable-Baselines3's periodic callbacks see what they would if they were called at every step."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.callbacks import (
    CallbackList,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    EveryNTimesteps,
)
from stable_baselines3.common.monitor import Monitor

from gq_agent import GreedyGQAgent, TileFeatures, make_env
from gq_agent.training.callbacks import Callbacks


def watched_run(env, folder, every_step):
    seen, agent = [], GreedyGQAgent(env(), seed=0)

    def look(names, _):
        seen.append((agent.num_timesteps, names["new_obs"].tolist(), names["actions"].item(), agent.theta.sum()))
        return agent.num_timesteps < 1_500

    checkpoints = CheckpointCallback(400, folder)
    evaluation = EvalCallback(Monitor(env()), n_eval_episodes=1, eval_freq=500, log_path=folder, verbose=0)
    callbacks = [CallbackList([checkpoints, evaluation]), EveryNTimesteps(170, ConvertCallback(look))]
    callbacks += [lambda *_: True] if every_step else []
    agent.learn(900, callbacks).learn(900, callbacks, reset_num_timesteps=False)
    files = sorted(path.name for path in Path(folder).iterdir())
    return seen, files, evaluation.evaluations_timesteps, checkpoints.n_calls, agent.num_timesteps, agent.theta.tolist()


@pytest.mark.parametrize(
    "env", [lambda: make_env("gq/MountainCar-v0"), lambda: TileFeatures(make_env("MountainCar-v0"))]
)
def test_only_the_steps_that_are_due_leave_the_compiled_loop(env, monkeypatch):
    expected, calls, on_step = watched_run(env, "slow", True), [], Callbacks.on_step
    monkeypatch.setattr(Callbacks, "on_step", lambda *arguments: calls.append(1) or on_step(*arguments))
    assert watched_run(env, "quick", False) == expected
    assert expected[2:5] == ([500, 1000, 1500], 1530, 1530)
    assert len(calls) == 3 + 3 + 9


def test_a_subclass_is_called_at_every_step():
    class Counting(CheckpointCallback):
        rewards = 0

        def _on_step(self):
            self.rewards += np.sum(self.locals["rewards"])
            return True

    GreedyGQAgent("gq/MountainCar-v0", seed=0).learn(300, callback := Counting(100, "checkpoints"))
    assert callback.rewards == -300


def test_a_callback_may_turn_evaluation_off():
    evaluation = EvalCallback(Monitor(make_env("gq/MountainCar-v0")), n_eval_episodes=1, eval_freq=100, log_path=".")
    evaluation.callback = ConvertCallback(lambda *_: setattr(evaluation, "eval_freq", 0) is None)
    GreedyGQAgent("gq/MountainCar-v0", seed=0).learn(300, evaluation)
    assert evaluation.evaluations_timesteps == [100]
    assert evaluation.n_calls == 300
