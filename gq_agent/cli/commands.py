"""The commands. Each imports its function when it runs, which keeps `--help` quick."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import App, Parameter

from gq_agent.cli import summaries
from gq_agent.cli.options import (
    ALGORITHMS,
    ENV_HELP,
    AgentOptions,
    EnvOptions,
    Json,
    Logdir,
    Many,
    RunOptions,
    TableColumns,
    Workers,
    env_arguments,
    values_by_key,
)
from gq_agent.support.files import to_json

app = App(
    name="gq-agent",
    help="Greedy-GQ: off-policy control that stays stable with linear features.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)

Algo = Annotated[str | None, Parameter(help=f"By default greedy-gq. One of {ALGORITHMS}.")]
Env = Annotated[str, Parameter(help=ENV_HELP)]
_DEFAULTS, _RUNS, _NO_COLUMNS = AgentOptions(), RunOptions(), TableColumns()


def _call[Result](function: Callable[..., Result], *arguments: object, **options: object) -> Result:
    with contextlib.redirect_stdout(sys.stderr):  # what an environment prints must not spoil the JSON
        return function(*arguments, **options)


@app.command(sort_key=0)
def train(
    *,
    env: Annotated[str | None, Parameter(help=ENV_HELP)] = None,
    algo: Algo = None,
    steps: Annotated[float | None, Parameter(metavar="N")] = None,
    seed: int | None = None,
    resume: str | None = None,
    dataset: str | None = None,
    epochs: int | None = None,
    env_option: EnvOptions = None,
    log_interval: int | None = None,
    checkpoint_seconds: float = 30.0,
    logdir: Logdir = "logs",
    json: Json = False,
    settings: AgentOptions = _DEFAULTS,
    columns: TableColumns = _NO_COLUMNS,
) -> int:
    """Train one agent, in a new folder with TensorBoard events, the model, the settings and a picture.

    Args:
        steps: Steps to learn for; 100,000 by default. With --resume, how many more.
        seed: By default a random one, which is printed.
        resume: The folder of a run to go on with.
        dataset: A CSV or Parquet file, or the id of a local Minari dataset, to learn from offline.
        epochs: Make this many passes of the rule over the dataset, in place of a least-squares fit.
        log_interval: Steps between logged points. By default a run has 200.
        checkpoint_seconds: Time between saves of the model.
    """
    from gq_agent.commands.train import train

    summary = _call(
        train,
        env,
        algo,
        steps,
        seed,
        logdir,
        resume,
        dataset,
        epochs,
        env_arguments(env_option),
        log_interval,
        checkpoint_seconds,
        progress=True,
        table_options=columns.given(),
        **settings.single(),
    )
    print(to_json(summary) if json else summaries.of_training(summary))
    return 128 + summary["signal"] if summary["signal"] else 0


@app.command(sort_key=1)
def evaluate(
    run: str,
    /,
    *,
    env: str | None = None,
    dataset: str | None = None,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    gif: Annotated[str | None, Parameter(metavar="PATH")] = None,
    env_option: EnvOptions = None,
    algo: str | None = None,
    logdir: str | None = None,
    json: Json = False,
    columns: TableColumns = _NO_COLUMNS,
) -> None:
    """Print a saved policy's return, from its environment or from logged data, and draw the policy.

    Args:
        run: A run's folder, or a model file.
        env: By default, the run's own.
        dataset: Judge by this CSV or Parquet file or Minari dataset alone. Its columns are by default the run's.
        episodes: How many to play.
        seed: Seeds the environment.
        max_steps: Cut episodes here. By default at the time limit, or at 2,000 steps if there is none.
        algo: MODULE:CLASS, if the model's rule is your own.
        gif: Record one episode in this file.
        logdir: Put the picture in a new folder here, and not beside the model.
    """
    from gq_agent.commands.evaluate import evaluate
    from gq_agent.commands.evaluate_offline import evaluate_run

    if dataset is not None:
        if env or gif:
            raise ValueError("--dataset judges by data alone, so it takes no --env and no --gif")
        report = _call(evaluate_run, run, dataset, logdir, algo, columns.given())
        print(to_json(asdict(report)) if json else report)
        return
    summary = _call(evaluate, run, env, episodes, seed, max_steps, gif, logdir, env_arguments(env_option), algo)
    print(to_json(summary) if json else summaries.of_evaluation(summary))


@app.command(sort_key=2)
def export(run: str, path: str, /) -> None:
    """Write a saved policy as a file that runs without gq-agent.

    Args:
        run: A run's folder, or a model file.
        path: The file to write: policy.onnx, or for finitely many states policy.csv.
    """
    from gq_agent.commands.export import export_run

    print(f"Wrote {export_run(run, path)}")


@app.command(sort_key=3)
def compare(
    *, env: Env, algo: Many = None, runs: RunOptions = _RUNS, json: Json = False, settings: AgentOptions = _DEFAULTS
) -> None:
    """Run algorithms side by side. Given several values of --alpha, each algorithm is tuned first.

    Args:
        algo: Any that train takes, or dqn; with textbook- in front, a rule runs as published. By default greedy-gq,
            textbook-greedy-gq and q-learning.
    """
    from gq_agent.commands.compare import compare

    chosen = ({"algorithms": algo} if algo else {}) | {"env_options": env_arguments(runs.env_option)}
    report = _call(compare, env, **chosen, **runs.arguments(), **settings.single("alpha"))
    print(to_json(report.summary) if json else f"{report}\n{summaries.tensorboard_hint(report.folder)}")


@app.command(sort_key=4)
def sweep(
    *, env: Env, algo: Many = None, runs: RunOptions = _RUNS, json: Json = False, settings: AgentOptions = _DEFAULTS
) -> int:
    """Run a grid: give any agent setting, or environment option, several values. Run it again to resume or extend it.

    Args:
        algo: Any that train takes. By default greedy-gq.
    """
    from gq_agent.commands.sweep import sweep

    options = values_by_key("--env-option", runs.env_option)
    fixed = {name: values[0] for name, values in options.items() if len(values) == 1}
    grid = (
        ({"algorithm": algo} if algo else {})
        | settings.grid()
        | {name: options[name] for name in options if name not in fixed}
    )
    report = _call(sweep, env, grid, env_options=fixed, **runs.arguments())
    print(to_json(report.summary) if json else report)
    return 1 if report.summary["failed"] else 0


@app.command(sort_key=5)
def reproduce(
    result: Literal["figure1", "rate", "baird", "figure11.2", "figure11.5", "example6.6", "successors"],
    /,
    *,
    draws: int | None = None,
    seeds: int | None = None,
    workers: Workers = None,
    logdir: Logdir = "logs",
    json: Json = False,
) -> None:
    """Reproduce a published result.

    Args:
        result: Wang and Zou's Figure 1 or Theorem 1's rate; Baird's counterexample; a figure or example of Sutton and
            Barto's; or Greedy-GQ against its successors.
        draws: How many draws of the random features to average over.
        seeds: Trajectories for each of them.
    """
    from gq_agent.commands.reproduce import reproduce

    report = _call(reproduce, result, logdir, draws, seeds, workers, progress=True)
    print(to_json(report.summary) if json else report)


@app.command(sort_key=6)
def check(
    *,
    env: Env,
    env_option: EnvOptions = None,
    logdir: Annotated[str, Parameter(show=False)] = "logs",
    json: Json = False,
    settings: AgentOptions = _DEFAULTS,
) -> None:
    """Say which of Theorem 1's assumptions hold, and whether Q-learning is unstable."""
    from gq_agent.commands.check import check

    report = _call(check, env, env_arguments(env_option), **settings.single())
    verdicts = {"all_hold": report.all_hold, "q_learning_unstable": report.q_learning_unstable}
    print(to_json(verdicts | asdict(report)) if json else f"{summaries.of_settings(report.settings)}\n\n{report}")
