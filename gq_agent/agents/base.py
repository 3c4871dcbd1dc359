"""What `Agent` and `ValuePredictor` have in common: learning from an environment, logging and saving."""

import importlib.util
import io
import secrets
import warnings
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gq_agent.engine.guard import describe_correction
from gq_agent.environments.kinds import AnyEnv, is_vector, vec_normalize
from gq_agent.environments.making import EnvLike, make_env
from gq_agent.exact.objective import Objective
from gq_agent.loops.workspace import EPISODE_WINDOW
from gq_agent.rules import Rule, RuleLike, as_rule
from gq_agent.settings import takes
from gq_agent.storage import model
from gq_agent.storage.archive import Location
from gq_agent.support import checks
from gq_agent.support.aliases import SB3, Action, Json, Observation, Options, PathLike
from gq_agent.support.progress import progress_bar as show_progress
from gq_agent.training.callbacks import Callbacks, MaybeCallback, Rollouts
from gq_agent.training.diagnostics import Estimate, Exact
from gq_agent.training.driver import AgentStream, Progress, drive
from gq_agent.training.learner import Learner
from gq_agent.training.learning_state import LearningState
from gq_agent.training.logger import AnyLogger, Logger, new_folder
from gq_agent.training.trouble import divergence, no_solution
from gq_agent.training.watching import RunLog, default_interval, log_point

_STOPPING = 2  # a purpose of `AgentState.rng`


class GuardReport(NamedTuple):
    stage: int  # 0 while the correction is light; 1 once values have kept overshooting the bound
    rule: str  # the correction at this stage, in words


class _Constructor(classmethod):
    """A class method that warns when it is reached through an instance, whose result is easily dropped."""

    def __get__(self, instance: object, owner: type | None = None) -> Callable:
        method = super().__get__(instance, owner)
        if instance is None:
            return method

        def warned(*arguments: object, **options: object) -> object:
            name = type(instance).__name__
            warnings.warn(
                f"load returns a new agent and leaves this one as it is: write agent = {name}.load(path)", stacklevel=2
            )
            return method(*arguments, **options)

        return warned


class BaseAgent:
    """The methods that `Agent` and `ValuePredictor` share."""

    _default_rule: ClassVar[str]
    _classes: ClassVar[list[type[BaseAgent]]] = []  # the built-in ones, most general first

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__package__):
            cls._classes.append(cls)

    @classmethod
    def _runs(cls, rule: type[Rule]) -> bool:
        """Whether this class is for that rule."""
        raise NotImplementedError

    @classmethod
    def _class_for(cls, rule: type[Rule]) -> type[BaseAgent]:
        return [kind for kind in cls._classes if kind._runs(rule)][-1]

    def __init__(
        self,
        env: EnvLike | None,
        algorithm: RuleLike | None,
        chosen: Options,
        seed: int | None,
        tensorboard_log: PathLike | None,
        verbose: int,
    ) -> None:
        rule = as_rule(self._default_rule if algorithm is None else algorithm)
        if not self._runs(rule):
            raise ValueError(f"{type(self).__name__} does not run {rule.name}: use {self._class_for(rule).__name__}")
        seed = secrets.randbits(31) if seed is None else checks.count("seed", seed, 0, 2**32 - 1)
        self.tensorboard_log, self.verbose = tensorboard_log, verbose
        self.logger: AnyLogger = Logger(verbose=verbose)
        self._learner = Learner(rule, chosen, seed)
        self._run_log: RunLog | None = None
        self._diagnostics: Exact | Estimate | None = None
        self._vector_view: AnyEnv = None
        self._users_logger, self._log_folder_name = False, ""
        if env is not None:
            self.set_env(env)

    # What it knows

    @property
    def _learning(self) -> LearningState:
        return self._learner.state.learning

    @property
    def algorithm(self) -> str:
        """The rule's name."""
        return self._learner.rule.name

    @property
    def env(self) -> AnyEnv:
        """The environment as it was given, or None."""
        return self._learner.env

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self._learner.seed

    @property
    def theta(self) -> np.ndarray:
        """θ itself, which learning changes in place. Assign to it to set the weights.

        A copy is a snapshot of linear values. A network has hidden layers too, so copy the agent.
        """
        return self._learning.task.theta

    @theta.setter
    def theta(self, value: ArrayLike) -> None:
        self._learning.task.assign("theta", checks.finite_array("theta", value, self.theta.shape))
        self._learning.task.allow_present_values(self._learning.basis.encoder)

    @property
    def omega(self) -> np.ndarray:
        """ω itself, or a read-only copy if κ > 0. Only a rule with an ω has this."""
        if "omega" not in self._learner.rule.vectors:
            raise AttributeError(f"{self.algorithm} has no omega")
        return self._learning.task.vector("omega")

    @omega.setter
    def omega(self, value: ArrayLike) -> None:
        self._learning.task.assign("omega", checks.finite_array("omega", value, self.omega.shape))

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """Each vector that the rule declares, by name."""
        weights = self._learning.task
        return {name: weights.vector(name) for name in weights.names}

    @property
    def num_timesteps(self) -> int:
        """The steps of the current run."""
        state = self._learner.known_state
        return state.known_learning.steps if state and state.known_learning else 0

    @property
    def observation_space(self) -> gym.Space:
        """That of the environment, or of one member of a vector environment."""
        return self._learner.state.values.reader.space

    @property
    def action_space(self) -> gym.Space:
        """Likewise, the action space."""
        return self._learner.state.actions.space

    @property
    def gamma(self) -> float:
        """The discount γ."""
        return self._learner.state.settings.gamma

    @property
    def average_reward(self) -> float | None:
        """r̄, the target policy's reward a step, if γ is 1 and the task has not been seen to end. Else None."""
        state = self._learner.state
        from_log_alone = state.fit and not state.online  # a log is never centred
        if self.gamma < 1 or not state.settings.centering or from_log_alone or not state.known_learning:
            return None
        task = state.learning.task
        return None if task.guard["terminations"] else float(task.centering["average_reward"])

    @property
    def settings(self) -> Json:
        """The settings in force, with the defaults filled in."""
        return self._learner.state.describe()

    @property
    def diverged(self) -> bool:
        """Whether learning has lately met values well beyond what the rewards allow."""
        learning = self._learner.state.known_learning
        return bool(learning and learning.task.diverged)

    @property
    def guard(self) -> GuardReport | None:
        """How strong the guard has made the correction, or None if it does not set β and κ."""
        learning = self._learner.state.known_learning
        if not (learning and learning.settings.guarded):
            return None
        return GuardReport(int(learning.task.fully_corrected), describe_correction(learning.task.fully_corrected))

    def trouble(self) -> str | None:
        """What has gone wrong with learning, in words: divergence, or features that hold no solution. Else None."""
        learning = self._learner.state.known_learning
        return (divergence(learning) or no_solution(learning, self._unexplained)) if learning else None

    def _unexplained(self) -> float | None:
        if self._diagnostics:
            return self._diagnostics.unexplained()
        objective = self.objective()
        return Exact(objective, self._learning).unexplained() if objective else None

    def objective(self) -> Objective | None:
        """The exact objective of this agent on its environment, or None if the model is not known."""
        return self._learner.objective()

    # Learning

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = None,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        random_stop: bool = False,
    ) -> Self:
        """Learn from `total_timesteps` more steps of the environment.

        Args:
            total_timesteps: How many. A vector environment's members all count.
            callback: Stable-Baselines3 callbacks, `f(locals, globals)`, `Periodic`, or a list of those.
            log_interval: Steps between logged points. By default a run has 200.
            tb_log_name: The name of the run's folder in `tensorboard_log`. By default the rule's, such as "GreedyGQ".
            reset_num_timesteps: False goes on with the episode, the step count and the log folder.
            progress_bar: Whether to show one.
            random_stop: Stop at Theorem 1's random step M, leaving θ_M.

        Raises:
            DivergenceError: The weights were about to overflow.
        """
        n_steps = checks.count("total_timesteps", total_timesteps, low=0)
        callbacks = Callbacks(callback, self)
        interval = checks.optional_count("log_interval", log_interval)
        self._refuse_overrides("act", "update")
        stream, state, learning = self._learner.open_stream(reset_num_timesteps), self._learner.state, self._learning
        if n_steps:
            state.go_online()
        learning.plan_run(n_steps, reset_num_timesteps)
        stop = learning.steps + n_steps
        if random_stop and n_steps:
            stop = state.settings.alpha.draw_step(learning.steps, learning.plan, state.rng(_STOPPING))
        name = self._open_log(tb_log_name, reset_num_timesteps)
        self._run(stream, stop, callbacks, interval, name, progress_bar)
        return self

    def _refuse_overrides(self, *names: str) -> None:
        for name in names:
            if not getattr(getattr(self, name), "__module__", "").startswith(__package__):
                raise TypeError(
                    f"Learning runs in compiled code, and would ignore this class's own {name}. "
                    "Write the change as a Rule or a Policy, or call act and update in a loop of your own."
                )

    def _run(
        self, stream: AgentStream, stop: int, callbacks: Callbacks, interval: int | None, name: str, progress_bar: bool
    ) -> None:
        learning, n_steps = self._learning, stop - self._learning.steps
        if self._is_watched:
            objective = None if stream.actors.logged else self.objective()
            self._diagnostics = Exact(objective, learning) if objective else Estimate(stream.actors)
        self._run_log = RunLog(self.logger, stream.actors, self._diagnostics, stop, interval)
        rollouts = Rollouts(callbacks, self._run_log, lambda: learning.steps >= stop)
        callbacks.begin(total_timesteps=stop, tb_log_name=name)
        # With nobody to look, a run needs no pauses at points.
        interval = interval or (default_interval(n_steps) if self._diagnostics or callbacks.any else max(stop, 1))
        on_step = callbacks.on_step if callbacks.per_step else None
        try:
            with show_progress("Steps", n_steps, progress_bar) as show:
                observers = [Progress(learning, show), rollouts]
                drive(callbacks.quickened(stream), learning, stop, interval, observers, on_step)
        finally:
            self._flush_log()
        if message := divergence(learning):
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    @property
    def _is_watched(self) -> bool:
        return bool(
            self._users_logger or self.verbose or self.tensorboard_log is not None or self.logger.output_formats
        )

    def _open_log(self, given_name: str | None, restart: bool) -> str:
        """For a new run. Returns its name."""
        name = given_name or self._learner.rule.__name__
        self._diagnostics = self._run_log = None
        if self.verbose:
            print(*(f"{setting}: {value}" for setting, value in self.settings.items()), sep="\n")
        if self._users_logger:
            return name
        folder = None
        if self.tensorboard_log is not None:
            folder = Path(self.tensorboard_log).expanduser() / self._log_folder_name
            if restart or not (self._log_folder_name and folder.is_dir()):
                folder = new_folder(self.tensorboard_log, name)
                self._log_folder_name = str(Path(name).with_name(folder.name))
        if self.logger.get_dir() != (folder and str(folder)) or self.logger.verbose != self.verbose:
            outputs, self.logger = self.logger.output_formats, Logger(folder, self.verbose)
            self.logger.output_formats = outputs
            if self.logger.events and not restart and self.num_timesteps:
                self.logger.events.forget_after(self.num_timesteps)
        return name

    def _log_point(self, measure: Callable[[], dict[str, float]]) -> None:
        if self._is_watched:
            log_point(self.logger, self.num_timesteps, measure())
            self._flush_log()

    def _flush_log(self) -> None:
        if isinstance(self.logger, Logger):
            self.logger.flush()

    def plan(self, total_timesteps: int) -> None:
        """Stretch the schedules over that many calls of `update`."""
        self._learning.plan_run(checks.count("total_timesteps", total_timesteps), restart=True)

    def act(self, obs: Observation, action_masks: ArrayLike | None = None) -> Action:
        """A draw from the behaviour policy."""
        return self._learner.own_loop(action_masks is not None).act(obs, action_masks)

    def update(
        self,
        obs: Observation,
        action: Action,
        reward: float,
        next_obs: Observation,
        terminated: bool,
        truncated: bool = False,
        action_masks: ArrayLike | None = None,
        next_action_masks: ArrayLike | None = None,
        next_action: Action = None,
    ) -> None:
        """Learn from one transition. SARSA needs `next_action`. After a terminal step, `next_obs` may be None."""
        if (
            next_action is None
            and action_masks is not None
            and self._learner.rule.needs_next_action
            and _is_one_action(self, action_masks)
        ):
            next_action, action_masks = action_masks, None  # given in the place after `truncated`
        loop = self._learner.own_loop(action_masks is not None or next_action_masks is not None)
        loop.update(obs, action, reward, next_obs, terminated, truncated, action_masks, next_action_masks, next_action)
        loop.actors.state.go_online()

    # What Stable-Baselines3's tools call

    def set_env(self, env: EnvLike) -> None:
        """Learn from this environment from now on. Its spaces must be the agent's."""
        self._learner.set_env(make_env(env))
        self._vector_view = self._diagnostics = None

    def get_env(self) -> AnyEnv:
        """The environment as a vector: a single one comes in a `DummyVecEnv`, if Stable-Baselines3 is installed."""
        env = self.env
        if env is None or is_vector(env):
            return env
        if self._vector_view is None and importlib.util.find_spec("stable_baselines3"):
            from stable_baselines3.common.vec_env import DummyVecEnv

            self._vector_view = DummyVecEnv([lambda: env])
        self._vector_view = self._vector_view or gym.vector.SyncVectorEnv([lambda: env])
        return self._vector_view

    def get_vec_normalize_env(self) -> SB3:
        """The `VecNormalize` among the environment's wrappers, or None."""
        return None if self.env is None else vec_normalize(self.env)

    @property
    def n_envs(self) -> int:
        """The number of members of a vector environment, or else 1."""
        return self.env.num_envs if is_vector(self.env) else 1

    @property
    def ep_info_buffer(self) -> deque[dict[str, float]]:
        """The return `r` and the length `l` of each of the last hundred episodes, oldest first."""
        returns, lengths = self._learning.episodes.recent()
        return deque(({"r": float(r), "l": int(n)} for r, n in zip(returns, lengths, strict=True)), EPISODE_WINDOW)

    def set_logger(self, logger: AnyLogger) -> None:
        """Log to `logger`, such as one of Stable-Baselines3's, in place of `tensorboard_log`."""
        self.logger, self._users_logger = logger, True

    def dump_logs(self) -> None:
        """Log a point now."""
        if self._run_log:
            self._run_log.log()

    # Keeping and copying it

    def save(self, path: Location) -> None:
        """Write the model, atomically. A path with no suffix gets `.zip`."""
        self._learner.note_unfinished()
        model.write_model(path, self._learner.state, self._log_folder_name)

    @_Constructor
    def load(
        cls,
        path: Location,
        env: EnvLike | None = None,
        device: object = None,
        custom_objects: Options | None = None,
        **changes: object,
    ) -> Self:
        """A saved agent. It predicts with no environment, and needs one to `learn`.

        Args:
            path: The file, with or without `.zip`.
            env: The environment to go on learning from.
            device: Ignored: there is only the CPU.
            custom_objects: As in Stable-Baselines3: more `changes`, of which those that are no settings are ignored.
            **changes: Constructor arguments: the code that the agent was made with, which a file never holds;
                `tensorboard_log`, `verbose` or `seed`; or a new step size, policy, γ, λ or κ.
        """
        saved = model.SavedModel(path)
        rule = saved.rule(changes.pop("algorithm", None))
        kind: SB3 = cls._class_for(rule)
        if cls not in cls._classes or not cls._runs(rule):
            if not (cls._runs(rule) or cls is cls._classes[0]):
                raise ValueError(f"{path} holds a {kind.__name__}: load it with {kind.__name__}.load")
            kind = cls if cls._runs(rule) else kind
        changes = {name: value for name, value in (custom_objects or {}).items() if takes(rule, name)} | changes
        agent = kind(**changes) if as_rule(kind._default_rule) is rule else kind(algorithm=rule, **changes)
        state = saved.state(rule, {name: value for name, value in changes.items() if takes(rule, name)})
        if changes.get("seed") not in (None, state.seed):
            state.seed = agent.seed
            state.seed_streams()
        agent._learner, agent._log_folder_name = Learner(rule, {}, state.seed, state), saved.log_folder
        if env is not None:
            agent.set_env(env)
        return agent

    def __reduce__(self) -> tuple[Callable[..., BaseAgent], tuple[object, ...]]:
        """Copies and other processes get what `save` writes, with the environment and the user's code."""
        learner = self._learner
        options = {"tensorboard_log": self.tensorboard_log, "verbose": self.verbose}
        if learner.rule is not as_rule(self._default_rule):
            options["algorithm"] = learner.rule  # type: ignore[assignment]
        if learner.known_state is None:
            return _remake, (type(self), None, None, options | learner.chosen | {"seed": self.seed})
        saved = io.BytesIO()
        self.save(saved)
        return _remake, (type(self), saved, self.env, options | model.users_code(learner.state))


def _is_one_action(agent: BaseAgent, value: ArrayLike) -> bool:
    return np.shape(value) == agent.action_space.shape


def _remake(kind: SB3, saved: io.BytesIO | None, env: AnyEnv, options: Options) -> BaseAgent:
    if saved is None:
        return kind(**options)
    agent = kind.load(saved, env, **options)
    agent.__class__ = kind
    return agent


def learner_of(agent: BaseAgent) -> Learner:
    """The inside of an agent, for the package's own commands."""
    return agent._learner


def class_for(rule: type[Rule]) -> SB3:
    """The public class that runs a rule."""
    return BaseAgent._class_for(rule)
