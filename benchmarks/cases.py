"""Our side of `speed.py`, with the bare loops and DQN that it is held against.

Each function sets up and warms one case, and returns (function to time, steps or calls that it makes).
"""

import io
import runpy
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import gq_agent
from gq_agent import Agent, GreedyGQAgent, Transitions, make_env
from gq_agent.agents.base import learner_of

EXAMPLES = Path(__file__).parent.parent / "examples"

# The work of `peers.py`.
PLAIN = {
    "features": "tiles:8:8",
    "behavior_policy": "epsilon-greedy:0.1",
    "alpha": 0.1,
    "beta": 0.001,
    "trace_decay": 0,
}


def _env(name, options=None, wrapper=None, vector=None):
    if vector:
        return gym.make_vec(name, 8, vector)
    env = make_env(name, **options or {})
    return getattr(gq_agent, wrapper)(env) if wrapper else env


def _unlearnt(template):
    """A copy that shares the template's features, so that making them is not timed."""
    agent = object.__new__(type(template))
    vars(agent).update(vars(template), _learner=learner_of(template).reseeded(template.env, 0))
    return agent


def _idle_callback(name, env, period=10_000):
    """One of SB3's that is due every `period` steps, with its own work taken out."""
    from stable_baselines3.common import callbacks

    if name == "EveryNTimesteps":
        return callbacks.EveryNTimesteps(period, callbacks.ConvertCallback(None))
    if name == "CheckpointCallback":
        Agent.save = lambda *_: None
        return callbacks.CheckpointCallback(period, tempfile.gettempdir())
    callbacks.evaluate_policy = lambda *_, **__: ([0.0], [1])
    return callbacks.EvalCallback(make_env(env.spec), eval_freq=period, verbose=0, warn=False)


def learn(env, steps, settings, extra=None):
    """A new agent each time, so that every round does the same work."""
    env, keywords, folder = _env(*env), {}, tempfile.TemporaryDirectory()
    if extra == "callback":
        from stable_baselines3.common.callbacks import ConvertCallback

        keywords["callback"] = ConvertCallback(None)
    if extra in ("CheckpointCallback", "EvalCallback", "EveryNTimesteps"):
        keywords["callback"] = _idle_callback(extra, env)
    if settings.get("algorithm") == "momentum":
        settings = settings | {"algorithm": runpy.run_path(str(EXAMPLES / "own_rule.py"))["MomentumGreedyGQ"]}
    template = Agent(env, **settings)

    def run(steps=steps):
        agent = _unlearnt(template)
        agent.tensorboard_log = folder.name if extra == "logging" else None
        if extra == "EveryNTimesteps":
            keywords["callback"].last_time_trigger = 0
        agent.learn(steps, **keywords)

    run(20_000 if keywords else 8)
    return run, steps


def bare(env, steps, settings):
    """`env.step` alone, under the actions that learning takes, so that it resets as often."""
    env, actions = _env(*env), []
    GreedyGQAgent(env, seed=0, **settings).learn(steps, lambda names, _: actions.append(names["actions"]) is None)
    vector = isinstance(env, gym.vector.VectorEnv)
    actions = actions if vector else [int(action[0]) for action in actions]

    def run():
        env.reset(seed=0)
        step = env.step
        for action in actions:
            _, _, terminated, truncated, _ = step(action)
            if not vector and (terminated or truncated):
                env.reset()

    return run, steps


def sweep(name, seeds, steps, settings):
    """The whole call, on one core: learning, exact curves, the database, the CSV files and the summary."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            summary = gq_agent.sweep(name, seeds=seeds, steps=steps, logdir=folder, workers=1, **settings).summary
        assert summary["new_runs"] == seeds
        assert not summary["failed"] + summary["diverged"]

    run()
    return run, seeds * steps


def stepping(name, wrapper, steps):
    """`env.step` under random actions."""
    env = _env(name, None, wrapper)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()

    def run():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    run()
    return run, steps


def sarsa_loop(name, steps):
    """A user's loop with true online SARSA(0.9), on the tiles of `PLAIN`."""
    agent = Agent(name, seed=0, algorithm="true-online-sarsa", **PLAIN | {"trace_decay": 0.9})
    env = agent.env

    def run(steps=steps):
        observation, _ = env.reset()
        action = agent.act(observation)
        for _ in range(steps):
            after, reward, terminated, truncated, _ = env.step(action)
            next_action = agent.act(after)
            agent.update(observation, action, reward, after, terminated, truncated, next_action=next_action)
            observation, action = after, next_action
            if terminated or truncated:
                observation, _ = env.reset()
                action = agent.act(observation)

    run(1)
    return run, steps


def own_loop(name, steps, settings):
    agent = GreedyGQAgent(name, seed=0, **settings)

    def run(steps=steps):
        observation, _ = agent.env.reset()
        for _ in range(steps):
            action = agent.act(observation)
            after, reward, terminated, truncated, _ = agent.env.step(action)
            agent.update(observation, action, reward, after, terminated, truncated)
            observation = agent.env.reset()[0] if terminated or truncated else after

    run(1)
    return run, steps


def predict(who, size, calls):
    env = gym.make("MountainCar-v0")
    if who == "dqn":
        from stable_baselines3 import DQN

        model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]})
    else:
        model = GreedyGQAgent(env).learn(2000)
    observations = np.array([env.observation_space.sample() for _ in range(size)]).squeeze()
    model.predict(observations, deterministic=True)
    return lambda: [model.predict(observations, deterministic=True) for _ in range(calls)], size * calls


def offline(steps, epochs):
    env, rng = make_env("gq/MountainCar-v0", max_episode_steps=5000), np.random.default_rng(0)
    data = random_transitions(env, steps, rng)
    template = GreedyGQAgent(env)
    _unlearnt(template).learn_offline(data, epochs)
    return lambda: _unlearnt(template).learn_offline(data, epochs), steps * (epochs or 1)


def random_transitions(env, steps, rng):
    before, after = np.empty((2, steps, *env.observation_space.shape), np.float32)
    actions, outcomes = rng.integers(env.action_space.n, size=steps), np.empty((steps, 3))
    observation, _ = env.reset(seed=int(rng.integers(2**31)))
    for step, action in enumerate(actions.tolist()):
        before[step] = observation
        observation, *outcome, _ = env.step(action)
        after[step], outcomes[step] = observation, outcome
        if outcome[1] or outcome[2]:
            observation, _ = env.reset()
    return Transitions(before, actions, outcomes[:, 0], after, outcomes[:, 1], outcomes[:, 2])


def save_and_load(features, calls):
    agent = GreedyGQAgent("gq/MountainCar-v0", features, seed=0).learn(100_000)

    def run():
        for _ in range(calls):
            agent.save(file := io.BytesIO())
            GreedyGQAgent.load(file)

    return run, calls
