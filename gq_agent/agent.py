"""The agents that users hold. They check arguments and keep the environment and the logs; a `Brain` does the rest."""

from __future__ import annotations

import importlib.util
import io
import os
import secrets
import warnings
from pathlib import Path
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np

from gq_agent import checks
from gq_agent.brain import Brain
from gq_agent.core.learner import Learner
from gq_agent.environments.anatomy import brought_settings
from gq_agent.environments.lookup import make_env
from gq_agent.environments.sampling import sample_observations
from gq_agent.environments.vector import is_vector, normalizes, spaces_of, vec_normalize
from gq_agent.finite.objective import Objective
from gq_agent.offline.coverage import CoverageReport
from gq_agent.offline.stream import DatasetStream
from gq_agent.offline.transitions import Transitions
from gq_agent.storage import model
from gq_agent.storage.archive import Location
from gq_agent.training.callbacks import Callbacks
from gq_agent.training.diagnostics import Estimate, Exact, exact_objective
from gq_agent.training.logger import Logger, new_folder
from gq_agent.training.own_loop import OwnLoop
from gq_agent.training.run import Stream
from gq_agent.training.session import Session
from gq_agent.training.single_stream import SingleStream
from gq_agent.training.vector_stream import VectorStream

_RESET_SEEDS, _STOPPING = 1, 2  # purposes of `Brain.rng`
_OWN = "own_"  # marks the episode of the user's own loop among those saved


class _Constructor(classmethod):
    """A class method that warns when it is reached through an instance, whose result is easily dropped."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        method = super().__get__(instance, owner)
        if instance is None:
            return method

        def warned(*arguments: Any, **options: Any) -> Any:
            name = type(instance).__name__
            warnings.warn(
                f"load returns a new agent and leaves this one as it is: write agent = {name}.load(path)", stacklevel=2
            )
            return method(*arguments, **options)

        return warned


class Agent:
    """A linear action-value learner. Use `GreedyGQAgent` or `QLearningAgent`.

    None means what the environment brings, or else what suits its spaces; `settings` shows the outcome.

    Args:
        env: A name that `--env` takes, a `FiniteMDP`, a Gymnasium `Env` or `VectorEnv`, or a
            Stable-Baselines3 `VecEnv`. None for `learn_offline`.
        features: `OneHot()`, `Tiles(...)`, `Fourier(...)`, an (S, A, N) array, or a function from
            observation to vector.
        target_policy: The policy to learn: `Greedy()`, `EpsilonGreedy(ε)`, `Softmax(σ)` or `Mellowmax(τ)`.
        behavior_policy: The policy to act by: one of those, "uniform", an (S, A) or (A,) array, or a
            function from observation to probabilities.
        gamma: The discount γ.
        alpha: θ's step size: a number, a schedule, or a function of the share of the run that remains.
        beta: ω's step size, likewise.
        trace_decay: λ.
        regularization: κ. Above 0, this is QRC.
        theta0: The first θ: a vector, or one number for every weight.
        omega0: The first ω, likewise.
        seed: Seeds the environment, acting and `predict`, each with a stream of its own.
        tensorboard_log: The folder in which each run makes a folder of TensorBoard events.
        verbose: 1 prints the settings and each logged point.
        action_masks: Whether `learn` honours `info["action_mask"]`, or the environment's `action_masks()`.
    """

    algorithm: ClassVar[str]
    corrected: ClassVar[bool]
    log_name: ClassVar[str]

    def __init__(
        self,
        env: Any = None,
        features: Any = None,
        target_policy: Any = None,
        behavior_policy: Any = None,
        gamma: float | None = None,
        alpha: Any = None,
        beta: Any = None,
        trace_decay: float | None = None,
        regularization: float = 0.0,
        theta0: Any = None,
        omega0: Any = None,
        seed: int | None = None,
        tensorboard_log: str | os.PathLike[str] | None = None,
        verbose: int = 0,
        action_masks: bool = False,
    ) -> None:
        self._chosen = {
            "features": features,
            "target_policy": target_policy,
            "behavior_policy": behavior_policy,
            "gamma": gamma,
            "alpha": alpha,
            "beta": beta,
            "trace_decay": trace_decay,
            "regularization": regularization,
            "theta0": theta0,
            "omega0": omega0,
            "action_masks": action_masks,
        }
        self.seed = secrets.randbits(31) if seed is None else checks.count("seed", seed, 0, 2**32 - 1)
        self.tensorboard_log, self.verbose = tensorboard_log, verbose
        self.logger: Any = Logger(verbose=verbose)
        self.env: Any = None
        self._brain: Brain | None = None
        self._stream: SingleStream | VectorStream | None = None
        self._own_loop: OwnLoop | None = None
        self._session: Session | None = None
        self._vector_view: Any = None
        self._users_logger, self._log_folder_name = False, ""
        if env is not None:
            self.set_env(env)

    # What it knows

    @property
    def brain(self) -> Brain:
        if self._brain is None:
            raise ValueError("This agent has no spaces yet. Give it an environment, or call learn_offline.")
        return self._brain

    @property
    def theta(self) -> np.ndarray:
        """θ itself, which learning changes in place. Copy it to keep a snapshot."""
        return self.brain.weights.theta

    @theta.setter
    def theta(self, value: Any) -> None:
        self.theta[:] = checks.finite_array("theta", value, self.theta.shape)

    @property
    def num_timesteps(self) -> int:
        return self._brain.weights.steps if self._brain else 0

    @property
    def observation_space(self) -> gym.Space:
        return self.brain.observation_space

    @property
    def action_space(self) -> gym.spaces.Discrete:
        return self.brain.action_space

    @property
    def gamma(self) -> float:
        return self.brain.settings.gamma

    @property
    def diverged(self) -> bool:
        """Whether ‖θ‖ has passed a million times the largest reward, and a hundred times ‖θ₀‖."""
        return self.brain.weights.runaway

    @property
    def coverage(self) -> CoverageReport | None:
        """What the last logged data covered, while `predict` keeps to it."""
        return self._brain.coverage.report if self._brain and self._brain.coverage else None

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force, with the defaults filled in."""
        encoder = self.brain.readout.encoder
        described: dict[str, Any] = {"algorithm": self.algorithm, "features": encoder.describe()}
        if "low" in encoder.arguments and not np.all(encoder.arguments.get("discrete", False)):
            described |= {bound: encoder.arguments[bound].tolist() for bound in ("low", "high")}
        described |= self.brain.settings.describe() | self.brain.start | {"seed": self.seed}
        unused = () if self.corrected else ("beta", "regularization")
        return {name: value for name, value in described.items() if name not in unused}

    def objective(self) -> Objective | None:
        """The exact objective of this agent on its environment, or None if the model is not known."""
        return exact_objective(self.env, self.brain.settings, self.brain.readout)

    # Using it

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, None]:
        """The greedy action, or a draw from the target policy, for one observation or a batch.

        `state` and `episode_start` are unused, and the second result is None, as for any
        Stable-Baselines3 model without memory.
        """
        brain = self.brain
        rows, batched = brain.readout.reader.rows(observation)
        actions = brain.decide(observation, rows, deterministic, action_masks)
        return (actions if batched else actions[0]) + brain.action_space.start, None

    def q_values(self, obs: Any) -> np.ndarray:
        """Q(s, ·): shape (A,) for one observation, (n, A) for a batch."""
        rows, batched = self.brain.readout.reader.rows(obs)
        values = self.brain.readout.values(rows, self.theta)
        return values if batched else values[0]

    # Learning

    def learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        random_stop: bool = False,
    ) -> Self:
        """Learn from `total_timesteps` more steps of the environment.

        Args:
            callback: Stable-Baselines3 callbacks, `f(locals, globals)`, `Periodic`, or a list of those.
            log_interval: Steps between logged points. By default a run has 200.
            tb_log_name: The name of the run's folder in `tensorboard_log`; "GreedyGQ" or "QLearning" by default.
            reset_num_timesteps: False goes on with the episode, the step count and the log folder.
            random_stop: Stop at Theorem 1's random step M, leaving θ_M.

        Raises:
            DivergenceError: The weights were about to overflow.
        """
        n_steps, callbacks = checks.count("total_timesteps", total_timesteps, low=0), Callbacks(callback)
        interval = checks.optional_count("log_interval", log_interval)
        stream, brain = self.open_stream(reset_num_timesteps), self.brain
        if n_steps:
            brain.go_online()
        brain.weights.plan(n_steps, reset_num_timesteps)
        stop = brain.weights.horizon
        if random_stop and n_steps:
            stop = brain.settings.alpha.draw_step(brain.weights.steps, stop, brain.rng(_STOPPING))
        self._train(stream, stop, callbacks, interval, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def open_stream(self, restart: bool) -> SingleStream | VectorStream:
        """The environment, joined to the weights and ready to advance."""
        if self.env is None:
            raise ValueError("learn needs an environment: pass env= to the constructor or to load, or call set_env")
        brain, stream = self.brain, self._stream
        if stream is None:
            stream = (VectorStream if is_vector(self.env) else SingleStream)(
                self.env, brain.weights, brain.settings, brain.readout
            )
            stream.start(int(brain.rng(_RESET_SEEDS).integers(2**31)) if brain.online else brain.seed)
            if not restart and isinstance(stream, SingleStream):
                stream.resume(brain.unfinished)
        elif restart or not stream.started:
            stream.start(None)
        self._stream, brain.unfinished = stream, {}
        return stream

    def learn_offline(
        self,
        data: Any,
        epochs: int | None = None,
        callback: Any = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        cautious: bool = True,
    ) -> Self:
        """Learn from `Transitions`, a Minari dataset or its id, in order, `epochs` times over.

        By default it makes about five million updates, in at most 200 epochs. If `cautious`, V̄ and
        `predict` keep to the actions that the data covers, and `coverage` says how many those are.
        """
        callbacks = Callbacks(callback)
        if callbacks.per_step:
            raise ValueError("learn_offline has no environment steps to call back on. Use Periodic(function).")
        data = data if isinstance(data, Transitions) else Transitions.from_minari(data)
        epochs = data.default_epochs if epochs is None else checks.count("epochs", epochs)
        interval = checks.optional_count("log_interval", log_interval)
        self.adopt_spaces(data)
        brain = self.brain
        stream = DatasetStream(data, brain, cautious)
        brain.coverage = stream.coverage if cautious else None
        brain.weights.plan(epochs * len(data), reset_num_timesteps)
        self._train(stream, brain.weights.horizon, callbacks, interval, tb_log_name, reset_num_timesteps, progress_bar)
        return self

    def adopt_spaces(self, data: Transitions) -> None:
        """Give an agent that has no spaces yet those of `data`."""
        if self._brain:
            return
        observations, actions = data.spaces()
        if np.ndim(table := self._chosen["features"]) == 3:  # the array knows states that the data may lack
            observations, actions = (
                data.observation_space or gym.spaces.Discrete(len(table)),
                data.action_space or gym.spaces.Discrete(len(table[0])),
            )
        self._brain = Brain.new(
            observations, actions, self._chosen, {}, data.some_observations, self.seed, self.corrected
        )

    def _train(
        self,
        stream: Stream,
        stop: int,
        callbacks: Callbacks,
        interval: int | None,
        name: str | None,
        restart: bool,
        progress_bar: bool,
    ) -> None:
        name = name or self.log_name
        if not self._users_logger:
            self._open_log(name, restart)
        if self.verbose:
            print(*(f"{setting}: {value}" for setting, value in self.settings.items()), sep="\n")
        diagnostics: Exact | Estimate | None = None
        if self._users_logger or self.verbose or self.tensorboard_log is not None:
            objective = None if stream.learner.logged else self.objective()
            diagnostics = Exact(objective, stream.learner) if objective else Estimate(stream.learner)
        if stream.learner.logged and self.coverage:
            self.logger.record("data/coverage", self.coverage.share)
        self._session = Session(self, stream, diagnostics, stop, interval)
        self._session.run(callbacks, progress_bar, name)

    def _open_log(self, name: str, restart: bool) -> None:
        folder = None
        if self.tensorboard_log is not None:
            folder = Path(self.tensorboard_log).expanduser() / self._log_folder_name
            if restart or not (self._log_folder_name and folder.is_dir()):
                folder = new_folder(self.tensorboard_log, name)
                self._log_folder_name = str(Path(name).with_name(folder.name))
        self.logger = Logger(folder, self.verbose)

    def plan(self, total_timesteps: int) -> None:
        """Stretch the schedules over that many calls of `update`. With no plan, each holds its mean value."""
        self.brain.weights.plan(checks.count("total_timesteps", total_timesteps), restart=True)

    def _loop(self, masked: bool) -> OwnLoop:
        loop, brain = self._own_loop, self.brain
        if loop is None or (masked and not loop.learner.spec.masked):
            learner = Learner(brain.weights, brain.settings, brain.readout, 1, masked)
            saved = {
                name.removeprefix(_OWN): value for name, value in brain.unfinished.items() if name.startswith(_OWN)
            }
            if episode := loop.learner.episode() if loop else saved:
                learner.resume_episode(episode)
            self._own_loop = loop = OwnLoop(learner, brain.action_space)
        return loop

    def act(self, obs: Any, action_masks: Any = None) -> int:
        """A draw from the behaviour policy."""
        return self._loop(action_masks is not None).act(obs, action_masks)

    def update(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool = False,
        action_masks: Any = None,
        next_action_masks: Any = None,
    ) -> None:
        """Learn from one transition."""
        loop = self._loop(action_masks is not None or next_action_masks is not None)
        loop.update(obs, action, reward, next_obs, terminated, truncated, action_masks, next_action_masks)
        self.brain.go_online()

    # What Stable-Baselines3's tools call

    def set_env(self, env: Any) -> None:
        env = make_env(env)
        if self._brain:
            self._brain.check_fits(env)
        else:
            self._brain = Brain.new(
                *spaces_of(env),
                self._chosen,
                brought_settings(env),
                lambda: sample_observations(env),
                self.seed,
                self.corrected,
                normalizes(env),
            )
        self.env, self._stream, self._vector_view = env, None, None

    def get_env(self) -> Any:
        """The environment as a vector: a single one comes in a `DummyVecEnv`, if Stable-Baselines3 is installed."""
        if self.env is None or is_vector(self.env):
            return self.env
        if self._vector_view is None and importlib.util.find_spec("stable_baselines3"):
            from stable_baselines3.common.vec_env import DummyVecEnv

            self._vector_view = DummyVecEnv([lambda: self.env])
        self._vector_view = self._vector_view or gym.vector.SyncVectorEnv([lambda: self.env])
        return self._vector_view

    def get_vec_normalize_env(self) -> Any:
        return vec_normalize(self.env)

    def set_logger(self, logger: Any) -> None:
        """Log to `logger` in place of `tensorboard_log`."""
        self.logger, self._users_logger = logger, True

    def dump_logs(self) -> None:
        if self._session:
            self._session.log()

    # Keeping and copying it

    def sibling(self, env: Any, seed: int) -> Self:
        """An agent with these features, settings and weights, on a like environment with another seed."""
        agent = type(self)(seed=seed)
        agent._brain, agent.env = self.brain.reseeded(agent.seed), env
        return agent

    def save(self, path: Location) -> None:
        """Write the model, atomically. A path with no suffix gets `.zip`."""
        brain = self.brain
        if isinstance(self._stream, SingleStream):
            brain.unfinished = self._stream.unfinished()
        if self._own_loop:
            brain.unfinished |= {_OWN + name: value for name, value in self._own_loop.learner.episode().items()}
        model.write_model(path, brain, self._log_folder_name)

    @_Constructor
    def load(cls, path: Location, env: Any = None, **changes: Any) -> Self:
        """A saved agent. It predicts with no environment, and needs one to `learn`.

        `changes` are constructor arguments: the functions that the agent was made with, which a file
        never holds; `tensorboard_log` and `verbose`; or a new step size, policy, γ, λ or κ.
        """
        changes.pop("device", None)  # Stable-Baselines3 scripts pass it; there is only the CPU
        saved = model.SavedModel(path)
        kind = GreedyGQAgent if saved.corrected else QLearningAgent
        if not (issubclass(kind, cls) or issubclass(cls, kind)):  # type: ignore[arg-type]
            raise ValueError(f"{path} holds a {kind.__name__}: load it with {kind.__name__}.load")
        agent: Any = (kind if cls is Agent else cls)(**changes)  # type: ignore[operator]
        agent._brain = saved.brain(changes)
        agent.seed, agent._log_folder_name = agent._brain.seed, saved.log_folder
        if env is not None:
            agent.set_env(env)
        return agent

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and other processes get what `save` writes, with the environment and the user's functions."""
        options = {"tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        if self._brain is None:
            return _remake, (type(self), None, None, options | self._chosen | {"seed": self.seed})
        self.save(saved := io.BytesIO())
        return _remake, (type(self), saved, self.env, options | model.users_code(self._brain))


def _remake(kind: Any, saved: io.BytesIO | None, env: Any, options: dict[str, Any]) -> Agent:
    return kind.load(saved, env, **options) if saved else kind(**options)


class GreedyGQAgent(Agent):
    """Greedy-GQ (Maei et al. 2010; Wang and Zou 2020). See `Agent` for the arguments."""

    algorithm, corrected, log_name = "greedy-gq", True, "GreedyGQ"

    @property
    def omega(self) -> np.ndarray:
        """ω itself, or a read-only copy if κ > 0."""
        return self.brain.weights.omega

    @omega.setter
    def omega(self, value: Any) -> None:
        weights = self.brain.weights
        weights.stored_omega[:] = checks.finite_array("omega", value, self.theta.shape)
        weights.status["omega_scale"] = 1.0


class QLearningAgent(Agent):
    """The same code without ω, so `beta`, `regularization` and `omega0` have no effect."""

    algorithm, corrected, log_name = "q-learning", False, "QLearning"
