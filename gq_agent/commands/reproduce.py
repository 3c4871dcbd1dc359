"""Published results, reproduced."""

from gq_agent.commands.compare import compare
from gq_agent.commands.published import figure1, rate, successors, textbook
from gq_agent.commands.published.study import Study
from gq_agent.reporting.report import Report
from gq_agent.runs.runner import seed_list
from gq_agent.support import checks
from gq_agent.support.aliases import PathLike
from gq_agent.training.logger import new_folder

_RESULTS = {  # the function, and the default numbers of draws and of seeds
    "figure1": (figure1.figure1, 100, 8),
    "rate": (rate.rate, 32, 4),
    "successors": (successors.successors, 20, 4),
    "figure11.2": (textbook.figure11_2, None, 30),
    "figure11.5": (textbook.figure11_5, None, 30),
    "example6.6": (textbook.example6_6, None, 100),
    "baird": (None, None, 30),
}


def reproduce(
    result: str,
    logdir: PathLike = "logs",
    draws: int | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> Report:
    """Run the experiment behind a published result, and report whether it holds.

    `result` is "figure1" or "rate" (Wang and Zou); "figure11.2", "figure11.5" or "example6.6" (Sutton and Barto);
    "baird"; or "successors". `draws` counts draws of random features, and `seeds` the trajectories of each.
    """
    if result not in _RESULTS:
        raise ValueError(f"Unknown result {result!r}. {checks.suggestion(result, _RESULTS)}")
    experiment, default_draws, default_seeds = _RESULTS[result]
    if draws is not None and default_draws is None:
        raise ValueError(f"The features of {result} are fixed, so there is nothing to draw")
    trajectories = seed_list(default_seeds if seeds is None else seeds)
    if experiment is None:
        return compare(
            "Baird", ("greedy-gq", "q-learning", "qrc"), trajectories, logdir=logdir, workers=workers, progress=progress
        )
    draws = checks.count("draws", (default_draws or 1) if draws is None else draws, high=5_000)
    return experiment(Study(new_folder(logdir, f"reproduce_{result}"), draws, trajectories, workers, progress))
