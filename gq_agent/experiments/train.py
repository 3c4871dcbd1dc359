"""One run, with its folder: TensorBoard events, the model, the settings and a picture."""

from __future__ import annotations

import contextlib
import os
import signal
import time
import warnings
from typing import Any

from gq_agent import checks
from gq_agent.agent import Agent
from gq_agent.environments.lookup import make_env
from gq_agent.errors import DivergenceError
from gq_agent.experiments.algorithms import TITLES, algorithm_name, env_label, make_agent, safe_name
from gq_agent.experiments.run_folder import RunFolder, describe_env
from gq_agent.experiments.signals import Signals
from gq_agent.files import write_json
from gq_agent.offline.transitions import Transitions
from gq_agent.training.callbacks import Periodic
from gq_agent.training.logger import Logger, new_folder
from gq_agent.training.progress import progress_bar

DEFAULT_STEPS = 100_000


class _CurveLogger(Logger):
    """Also keeps each tag's (step, value) pairs, for the summary and the picture."""

    def __init__(self, folder: RunFolder, until: int) -> None:
        super().__init__(folder.path)
        self.curves = {tag: [point for point in points if point[0] <= until] for tag, points in folder.curves().items()}

    def dump(self, step: int = 0) -> None:
        for tag, value in self.scalars("tensorboard").items():
            self.curves.setdefault(tag, []).append([step, value])
        super().dump(step)


def train(
    env: Any = None,
    algorithm: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    logdir: str | os.PathLike[str] = "logs",
    resume: str | os.PathLike[str] | None = None,
    dataset: Any = None,
    epochs: int | None = None,
    env_options: dict[str, Any] | None = None,
    log_interval: int | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train one agent in a new folder under `logdir`, and return a summary.

    `settings` are the agent's. With `resume`, a run goes on in its own folder: to its planned end, or
    for `steps` more. With `dataset`, it learns offline for `epochs`. Divergence and interruption are
    results, named by the summary's `status`.
    """
    steps = checks.optional_count("steps", steps)
    checks.optional_count("epochs", epochs)
    checks.optional_count("log_interval", log_interval)
    checks.number("checkpoint_seconds", checkpoint_seconds)
    settings = {name: value for name, value in settings.items() if value is not None}
    with contextlib.ExitStack() as held:
        if resume is None:
            agent, record = _new_run(env, env_options or {}, dataset, algorithm, seed, settings)
        else:
            folder = RunFolder.find(resume, logdir)
            held.enter_context(folder.locked())
            agent, record = _earlier_run(folder, env, env_options, algorithm, seed, settings)
            dataset = record.get("dataset") if dataset is None and not steps else dataset
        if (epochs if dataset is None else steps) is not None:
            raise ValueError("An environment is learnt for a number of steps, and a dataset for a number of epochs")
        if dataset is not None:
            record["dataset"] = dataset if isinstance(dataset, str) else None
            label = safe_name(record["dataset"] or "data")
            dataset = dataset if isinstance(dataset, Transitions) else Transitions.from_minari(dataset)
            record["env"] = record.get("env") or dataset.env_id  # for `evaluate`
            agent.adopt_spaces(dataset)
            steps = len(dataset) * (epochs or dataset.default_epochs)
        elif agent.env is None:
            raise ValueError(f"{resume} does not name its environment. Pass --env.")
        else:
            label = env_label(record["env"] or env)
            unfinished = DEFAULT_STEPS if resume is None else agent.brain.weights.horizon - agent.num_timesteps
            steps = steps or max(unfinished, 0)
        if resume is None:
            folder = RunFolder(new_folder(logdir, f"{label}_{record['algorithm']}"))
            held.enter_context(folder.locked())
        else:
            folder.keep_model(agent.num_timesteps)
        record["steps"] = agent.num_timesteps + steps

        held.enter_context((signals := Signals()).caught())
        summary = _learn(agent, folder, record, dataset, steps, log_interval, checkpoint_seconds, progress, signals)
        summary |= {"settings": record, "folder": str(folder.path), "model": str(folder.model), "picture": None}
        if agent.logger.curves.get("train/theta_norm"):
            from gq_agent.experiments.plots import draw_run

            status = f" ({summary['status']})" * (summary["status"] != "finished")
            draw_run(folder.picture, f"{TITLES[record['algorithm']]} on {label}{status}", agent.logger.curves)
            summary["picture"] = str(folder.picture)
        write_json(folder.path / "summary.json", summary)
    return summary


def _new_run(
    env: Any, options: dict[str, Any], dataset: Any, algorithm: str | None, seed: int | None, settings: dict[str, Any]
) -> tuple[Agent, dict[str, Any]]:
    if env is None and dataset is None:
        raise ValueError("Say what to train on: --env MDP3, say, or --dataset ID, or --resume RUN")
    algorithm = algorithm_name(algorithm or "greedy-gq")
    agent = make_agent(algorithm, None if env is None else make_env(env, **options), settings, seed)
    return agent, {"env": describe_env(env), "env_options": options, "algorithm": algorithm}


def _earlier_run(
    folder: RunFolder,
    env: Any,
    options: dict[str, Any] | None,
    algorithm: str | None,
    seed: int | None,
    changes: dict[str, Any],
) -> tuple[Agent, dict[str, Any]]:
    record = folder.settings()
    source, options = folder.env(env, options)
    agent = Agent.load(folder.model, None if source is None else make_env(source, **options), **changes)
    record = {"env": None, "algorithm": agent.algorithm} | record | {"env_options": options}
    other_env = record["env"] and describe_env(env) not in (None, record["env"])
    other_algorithm = algorithm_name(algorithm or record["algorithm"]) != record["algorithm"]
    if other_env or other_algorithm or seed not in (None, agent.seed):
        raise ValueError(
            "A resumed run keeps its environment, algorithm and seed: "
            f"{record['env']}, {record['algorithm']} and {agent.seed}"
        )
    return agent, record | {"env": record["env"] or describe_env(env)}


def _learn(
    agent: Agent,
    folder: RunFolder,
    record: dict[str, Any],
    dataset: Transitions | None,
    steps: int,
    log_interval: int | None,
    checkpoint_seconds: float,
    progress: bool,
    signals: Signals,
) -> dict[str, Any]:
    first_step, logger = agent.num_timesteps, _CurveLogger(folder, agent.num_timesteps)
    agent.set_logger(logger)

    def checkpoint(_: Agent) -> None:
        agent.save(folder.model)
        record.update(agent.settings, algorithm=record["algorithm"])
        folder.write_settings(record)
        folder.write_curves(logger.curves)

    agent.brain.weights.plan(steps, restart=False)  # so that even the first checkpoint knows the planned end
    checkpoint(agent)
    overflow, started = None, time.perf_counter()
    try:
        with progress_bar("Steps", steps, progress, delay=1.0) as show, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The weights are diverging")  # the summary says so
            watch = Periodic(lambda _: show(agent.num_timesteps - first_step) or signals.received is None)
            options: dict[str, Any] = {
                "callback": [watch, Periodic(checkpoint, checkpoint_seconds)],
                "log_interval": log_interval,
                "reset_num_timesteps": False,
            }
            signals.interruptible = True
            if dataset is None:
                agent.learn(steps, **options)
            else:
                agent.learn_offline(dataset, steps // len(dataset), **options)
    except DivergenceError as error:
        overflow = str(error)
    except KeyboardInterrupt:
        signals.received = signals.received or signal.SIGINT
    finally:  # whatever went wrong, what was learnt is kept
        signals.interruptible = False
        checkpoint(agent)

    ends = {tag: (points[0][1], points[-1][1]) for tag, points in logger.curves.items() if points}
    diverged = bool(overflow) or agent.diverged
    return {
        "status": "interrupted" if signals.received else "diverged" if diverged else "finished",
        "diverged": diverged,
        "message": overflow,
        "signal": signals.received and int(signals.received),
        "steps": agent.num_timesteps,
        "seconds": time.perf_counter() - started,
        "steps_per_second": ends["time/fps"][1] if agent.num_timesteps > first_step and "time/fps" in ends else None,
        "first": {tag: pair[0] for tag, pair in ends.items()},
        "last": {tag: pair[1] for tag, pair in ends.items()},
        "coverage": agent.coverage and agent.coverage._asdict(),
    }
