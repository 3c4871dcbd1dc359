"""One run, with its folder: TensorBoard events, the model, the settings and a picture."""

from __future__ import annotations

import os
import signal
import time
import warnings
from typing import Any

from gq_agent import checks
from gq_agent.agent import Agent
from gq_agent.environments.lookup import find_id, make_env, names_a_file
from gq_agent.errors import DivergenceError
from gq_agent.experiments.algorithms import TITLES, algorithm_name, env_label, make_agent, safe_name
from gq_agent.experiments.run_folder import RunFolder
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


def _describe_env(env: Any) -> str | None:
    if isinstance(env, str | os.PathLike):
        return os.fspath(env) if names_a_file(env) else find_id(str(env)).removeprefix("gq_envs:")
    return None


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
    steps = None if steps is None else checks.count("steps", steps)
    if steps and dataset is not None:
        raise ValueError("A dataset is learnt for a number of epochs, not of steps")
    for name, value in (("epochs", epochs), ("log_interval", log_interval)):
        if value is not None:
            checks.count(name, value)
    checks.number("checkpoint_seconds", checkpoint_seconds)
    record: dict[str, Any] = {"env": _describe_env(env), "env_options": env_options or {}}
    if resume is None:
        if env is None and dataset is None:
            raise ValueError("Say what to train on: --env MDP3, say, or --dataset ID, or --resume RUN")
        algorithm = algorithm_name(algorithm or "greedy-gq")
        agent = make_agent(algorithm, None if env is None else make_env(env, **env_options or {}), settings, seed)
        steps = steps or DEFAULT_STEPS
    else:
        folder = RunFolder.find(resume, logdir)
        earlier = folder.settings()
        if seed is not None or (algorithm and algorithm_name(algorithm) != earlier.get("algorithm")):
            raise ValueError("A resumed run keeps its seed and its algorithm")
        if env is None:
            (env, env_options), record = folder.env(), {name: earlier.get(name) for name in record}
        dataset = earlier.get("dataset") if dataset is None and not steps else dataset
        env = None if dataset is not None else env
        if env is None and dataset is None:
            raise ValueError(f"{folder.path} does not name its environment. Pass --env.")
        changes = {name: value for name, value in settings.items() if value is not None}
        agent = Agent.load(folder.model, None if env is None else make_env(env, **env_options or {}), **changes)
        algorithm = algorithm_name(earlier.get("algorithm", agent.algorithm))
        steps = steps or max(agent.brain.weights.horizon - agent.num_timesteps, 0)
    label = (
        env_label(record["env"] or env)
        if dataset is None
        else safe_name(dataset if isinstance(dataset, str) else "data")
    )
    if dataset is not None:
        record["dataset"] = dataset if isinstance(dataset, str) else None
        dataset = dataset if isinstance(dataset, Transitions) else Transitions.from_minari(dataset)
        record["env"] = record["env"] or dataset.env_id  # for `evaluate`
        agent.adopt_spaces(dataset)
        steps = len(dataset) * (epochs or dataset.default_epochs)
    if resume is None:
        folder = RunFolder(new_folder(logdir, f"{label}_{algorithm}"))
    record |= {"steps": agent.num_timesteps + steps, **agent.settings, "algorithm": algorithm}
    folder.write_settings(record, copy_mdp=env is not None and _describe_env(env) == record["env"])

    signals = Signals()
    with signals.caught():
        summary = _learn(agent, folder, dataset, steps, log_interval, checkpoint_seconds, progress, signals)
        summary |= {"settings": record, "folder": str(folder.path), "model": str(folder.model), "picture": None}
        if agent.logger.curves.get("train/theta_norm"):
            from gq_agent.experiments.plots import draw_run

            title = f"{TITLES[algorithm]} on {label}" + f" ({summary['status']})" * (summary["status"] != "finished")
            draw_run(folder.picture, title, agent.logger.curves)
            summary["picture"] = str(folder.picture)
        write_json(folder.path / "summary.json", summary)
    return summary


def _learn(
    agent: Agent,
    folder: RunFolder,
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
        folder.write_curves(logger.curves)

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
