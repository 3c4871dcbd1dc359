"""One run, with its folder: TensorBoard events, the model, the settings and a picture."""

import contextlib
import json
import os
import signal
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from gq_agent.agents.agent import Agent
from gq_agent.agents.base import class_for, learner_of
from gq_agent.commands.grids import DEFAULT_STEPS
from gq_agent.commands.run_folder import RunFolder, describe_env
from gq_agent.commands.signals import Signals
from gq_agent.data.table_files import names_a_table
from gq_agent.data.transitions import MinariDataset, Transitions, as_transitions
from gq_agent.environments.making import EnvLike, make_env
from gq_agent.rules import RuleLike
from gq_agent.runs.names import check_regularization, env_label, find_rule, safe_name
from gq_agent.support import checks
from gq_agent.support.aliases import Json, Options, PathLike
from gq_agent.support.errors import DivergenceError
from gq_agent.support.files import to_json, write_json
from gq_agent.support.progress import progress_bar
from gq_agent.training.callbacks import Periodic
from gq_agent.training.logger import Logger, new_folder


class _CurveLogger(Logger):
    """Also keeps each tag's (step, value) pairs, for the summary and the picture."""

    def __init__(self, folder: RunFolder, until: int) -> None:
        super().__init__(folder.path)
        self.curves = {tag: [point for point in points if point[0] <= until] for tag, points in folder.curves().items()}
        if self.events and until:
            self.events.forget_after(until)

    def dump(self, step: int = 0) -> None:
        for tag, value in self.scalars("tensorboard").items():
            self.curves.setdefault(tag, []).append([step, value])
        super().dump(step)


def train(
    env: EnvLike | None = None,
    algorithm: RuleLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    logdir: PathLike = "logs",
    resume: PathLike | None = None,
    dataset: Transitions | PathLike | MinariDataset | None = None,
    epochs: int | None = None,
    env_options: Options | None = None,
    log_interval: int | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool = False,
    table_options: Options | None = None,
    **settings: object,
) -> Json:
    """Train one agent in a new folder under `logdir`, and return a summary.

    The summary's `status` is "finished", "diverged" or "interrupted". `first` and `last` hold each logged number,
    and `folder`, `model` and `picture` say where the files are.

    Args:
        env: Whatever `make_env` takes.
        algorithm: A rule's name, or a `Rule`. By default "greedy-gq".
        steps: How many to learn for.
        seed: As for `Agent`. By default one is drawn, and recorded.
        logdir: The folder in which the run's folder is made.
        resume: An earlier run, which goes on in its own folder: to its planned end, or for `steps` more.
        dataset: Logged data to learn from, as `Agent.learn_offline` does, or the path of a CSV or Parquet file.
        epochs: Passes over `dataset`, in place of the fit.
        env_options: Arguments of the environment.
        log_interval: Steps between logged points. By default a run has 200.
        checkpoint_seconds: How often the model is saved.
        progress: Whether to show a progress bar.
        table_options: For a file as `dataset`, the arguments of `Transitions.from_table`.
        **settings: Arguments of `Agent`.
    """
    steps = checks.optional_count("steps", steps)
    checks.optional_count("epochs", epochs)
    checks.optional_count("log_interval", log_interval)
    checks.number("checkpoint_seconds", checkpoint_seconds)
    settings = {name: value for name, value in settings.items() if value is not None}
    with contextlib.ExitStack() as held:
        folder = None
        if resume is None:
            agent, record = _new_run(env, env_options or {}, dataset, algorithm, seed, settings)
        else:
            earlier = RunFolder.find(resume, logdir)
            if earlier.settings():  # else it is a lone model file, which gets a folder of its own
                folder = RunFolder(earlier.path)
                held.enter_context(folder.locked())
            agent, record = _earlier_run(earlier, env, env_options, algorithm, seed, settings)
            dataset = record.get("dataset") if dataset is None and not steps else dataset
        if (epochs if dataset is None else steps) is not None:
            raise ValueError("An environment is learnt for a number of steps, and a dataset for a number of epochs")
        if dataset is not None:
            label, learn = _learning_offline(agent, record, dataset, epochs, table_options or {})
        elif agent.env is None:
            raise ValueError(f"{resume} does not name its environment. Pass --env.")
        else:
            label = env_label(record["env"] or env)
            learn = _learning_online(agent, record, steps, resume is not None)
        if folder is None:
            folder = RunFolder(new_folder(logdir, f"{label}_{safe_name(record['algorithm'])}"))
            held.enter_context(folder.locked())
        folder.keep_model()

        signals = Signals()
        held.enter_context(signals.caught())
        summary = _learn(agent, folder, record, learn, log_interval, checkpoint_seconds, progress, signals)
        summary |= {"settings": record, "folder": str(folder.path), "model": str(folder.model)}
        summary["picture"] = _draw(
            folder.curves(), folder, f"{learner_of(agent).rule.title} on {label}", summary["status"]
        )
        write_json(folder.path / "summary.json", summary)
    return summary


def _new_run(
    env: EnvLike | None,
    options: Options,
    dataset: object,
    algorithm: RuleLike | None,
    seed: int | None,
    settings: Options,
) -> tuple[Agent, Json]:
    if env is None and dataset is None:
        raise ValueError("Say what to train on: --env MDP3, say, or --dataset FILE, or --resume RUN")
    rule = find_rule(algorithm or "greedy-gq")
    check_regularization(rule, settings)
    agent = class_for(rule)(None if env is None else make_env(env, **options), algorithm=rule, seed=seed, **settings)
    return agent, {"env": describe_env(env), "env_options": options, "algorithm": rule.name}


def _earlier_run(
    folder: RunFolder,
    env: EnvLike | None,
    options: Options | None,
    algorithm: RuleLike | None,
    seed: int | None,
    changes: Options,
) -> tuple[Agent, Json]:
    record, rule = folder.settings(), algorithm and find_rule(algorithm)  # finding a user's rule also registers it
    source, options = folder.env(env, options)
    agent = Agent.load(folder.model, None if source is None else make_env(source, **options), **changes)
    record = {"env": None, "algorithm": agent.algorithm} | record
    same_env = describe_env(env) in (None, record["env"]) and json.loads(to_json(options)) == (
        record.get("env_options") or {}
    )
    if (
        (record["env"] and not same_env)
        or (rule and rule.name != record["algorithm"])
        or seed not in (None, agent.seed)
    ):
        raise ValueError(
            "A resumed run keeps its environment and that one's options, its algorithm and its seed: "
            f"{record['env']}, {record.get('env_options') or 'no options'}, {record['algorithm']} and {agent.seed}"
        )
    return agent, record | {"env": record["env"] or describe_env(env), "env_options": options}


def _learning_online(agent: Agent, record: Json, steps: int | None, resumed: bool) -> Callable[..., object]:
    learning = learner_of(agent).state.learning
    n_steps = steps or (max(learning.plan.end - agent.num_timesteps, 0) if resumed else DEFAULT_STEPS)
    record["steps"] = agent.num_timesteps + n_steps
    learning.plan_run(n_steps, restart=False)  # so that even the first checkpoint knows the planned end
    return lambda **options: agent.learn(n_steps, **options)


def _learning_offline(
    agent: Agent, record: Json, dataset: object, epochs: int | None, table_options: Options
) -> tuple[str, Callable[..., object]]:
    if not isinstance(agent, Agent):
        raise ValueError("State values are learnt from an environment, not from a dataset")
    record["dataset"] = os.fspath(dataset) if isinstance(dataset, str | os.PathLike) else getattr(dataset, "id", None)
    known = learner_of(agent).known_state
    data = as_transitions(dataset, known.schema if known else None, table_options)
    if not record.get("env"):  # for `evaluate`
        record["env"] = data.env_id
        if spec := data.env_spec:
            options = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
            record["env_options"] = options | {"max_episode_steps": spec.max_episode_steps or -1}
            record["env_has_wrappers"] = bool(spec.additional_wrappers)
    data = learner_of(agent).adopt_spaces(data)
    record["notes"] = list(data.notes)
    record["steps"] = agent.num_timesteps + len(data) * (epochs or data.default_epochs)
    label = Path(record["dataset"]).stem if names_a_table(record["dataset"]) else record["dataset"] or "data"
    return safe_name(label), lambda **options: agent.learn_offline(data, epochs, **options)


def _learn(
    agent: Agent,
    folder: RunFolder,
    record: Json,
    learn: Callable[..., object],
    log_interval: int | None,
    checkpoint_seconds: float,
    progress: bool,
    signals: Signals,
) -> Json:
    first_step, logger = agent.num_timesteps, _CurveLogger(folder, agent.num_timesteps)
    agent.set_logger(logger)

    def checkpoint(_: Agent) -> None:
        agent.save(folder.model)
        learning = learner_of(agent).state.known_learning
        planned_end = max(learning.plan.end if learning else 0, first_step)
        record.update(agent.settings, algorithm=record["algorithm"], steps=planned_end)
        folder.write_settings(record)
        folder.write_curves(logger.curves)

    def checkpoint_if_allowed(_: Agent) -> None:
        """Windows refuses to replace a file that another program has open. The next checkpoint tries again."""
        try:
            checkpoint(agent)
        except PermissionError as error:
            warnings.warn(f"A checkpoint was skipped: {error}", RuntimeWarning, stacklevel=1)

    planned = record["steps"] - first_step
    checkpoint(agent)
    overflow, started = None, time.perf_counter()
    try:
        with progress_bar("Steps", planned, progress, delay=1.0) as show, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The weights are diverging|The fit has not")  # the summary says so
            watch = Periodic(lambda _: show(agent.num_timesteps - first_step) or signals.received is None)
            signals.interruptible = True
            learn(
                callback=[watch, Periodic(checkpoint_if_allowed, checkpoint_seconds)],
                log_interval=log_interval,
                reset_num_timesteps=False,
            )
    except DivergenceError as error:
        overflow = str(error)
    except KeyboardInterrupt:
        signals.received = signals.received or signal.SIGINT
    finally:  # whatever went wrong, what was learnt is kept
        signals.interruptible = False
        checkpoint(agent)

    ends = {tag: (points[0][1], points[-1][1]) for tag, points in logger.curves.items() if points}
    state = learner_of(agent).state
    return {
        "status": "interrupted" if signals.received else "diverged" if agent.diverged else "finished",
        "diverged": agent.diverged,
        "message": overflow or (agent.trouble() if agent.diverged or not signals.received else None),
        "guard": agent.guard and agent.guard._asdict(),
        "average_reward": agent.average_reward,
        "signal": signals.received and int(signals.received),
        "steps": agent.num_timesteps,
        "seconds": time.perf_counter() - started,
        "steps_per_second": ends["time/fps"][1] if agent.num_timesteps > first_step and "time/fps" in ends else None,
        "first": {tag: pair[0] for tag, pair in ends.items()},
        "last": {tag: pair[1] for tag, pair in ends.items()},
        "coverage": state.caution and state.caution.report._asdict(),
        "table": state.schema and state.schema.to_json(),
        "fit": state.fit._asdict() if state.fit and record.get("dataset", False) is not False else None,
    }


def _draw(curves: Json, folder: RunFolder, title: str, status: str) -> str | None:
    if not curves.get("train/theta_norm"):
        return None
    from gq_agent.reporting.plots import draw_run

    draw_run(folder.picture, title if status == "finished" else f"{title} ({status})", curves)
    return str(folder.picture)
