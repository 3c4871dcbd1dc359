"""Trials as arrays, and the files that they are exported to."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gq_agent.runs.jobs import FINISHED, Trial, step_grid
from gq_agent.runs.store import Store, open_store
from gq_agent.runs.tidy import number_rows, point_lines, text_row, write_csv
from gq_agent.support.aliases import Json
from gq_agent.support.files import replacing, to_json
from gq_agent.support.notation import to_text

LOWER_IS_BETTER = {"J": True, "value_error": True, "regret": True, "return": False}
_COLUMNS = ("job", "seed", "seeds", "status", "seconds", "error", "step", "settings", "theta")
_INTERNAL = ("env_options", "fingerprint", "fixed_behavior", "interval", "library")


@dataclass
class JobResults:
    """One algorithm and set of settings, over seeds. A metric that a run lacks is NaN."""

    settings: Json
    trials: list[Trial]
    _curves: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    @property
    def steps(self) -> np.ndarray:
        return step_grid(self.settings["steps"], self.settings["interval"])

    @functools.cached_property
    def metrics(self) -> list[str]:
        names = dict.fromkeys(name for trial in self.trials for name in trial.curves)
        return [name for name in names if not np.isnan(self.curves(name)).all()]

    def count(self, status: str) -> int:
        return sum(trial.status == status for trial in self.trials)

    def curves(self, metric: str) -> np.ndarray:
        """Shape (seeds, points)."""
        if metric not in self._curves:
            missing = np.full(len(self.steps), np.nan)
            rows = [trial.curves.get(metric, missing) for trial in self.trials]
            self._curves[metric] = np.array(rows).reshape(-1, len(missing))
        return self._curves[metric].copy()

    @property
    def thetas(self) -> np.ndarray | None:
        """θ at each point, of shape (seeds, points, weights), if it was kept."""
        kept = [trial.thetas for trial in self.trials if trial.thetas is not None]
        if not kept:
            return None
        return np.array([kept[0] * np.nan if trial.thetas is None else trial.thetas for trial in self.trials])

    @property
    def flat_settings(self) -> Json:
        """The settings for a table, with each of the environment's options as one of its own."""
        options = self.settings.get("env_options") or {}
        named = {
            f"env_{name}" if name in self.settings or name in _COLUMNS else name: value
            for name, value in options.items()
        }
        return {
            name: value
            for name, value in (self.settings | named).items()
            if name not in _INTERNAL and value is not None
        }

    def final(self, metric: str) -> np.ndarray:
        """Each seed's last value; for "return", that of its greedy policy at the end."""
        return (
            np.array([trial.greedy_return for trial in self.trials])
            if metric == "return"
            else self.curves(metric)[:, -1]
        )

    def area(self, metric: str) -> np.ndarray:
        """Each seed's area under the curve, divided by the run's length."""
        curves = self.curves(metric)
        return (curves[:, 1:] + curves[:, :-1]) @ np.diff(self.steps) / (2 * self.steps[-1])

    def loss(self, metric: str) -> tuple[int, float]:
        """What ranking minimises: the runs that went wrong, then the mean area.

        A fixed behaviour policy's return says nothing about learning, so there the final return stands in.
        """
        by_area = metric in self.metrics and not (metric == "return" and self.settings["fixed_behavior"])
        value = float((self.area if by_area else self.final)(metric).mean())
        wrong = len(self.trials) - self.count(FINISHED)
        return wrong, np.inf if np.isnan(value) else value if LOWER_IS_BETTER[metric] else -value


def _as_array(values: list[object]) -> np.ndarray:
    """Numbers where all are, with NaN for none; else text."""
    if all(value is None or isinstance(value, int | float) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([to_text(value) for value in values])


@dataclass
class Results:
    """The runs of an experiment. `jobs` has an entry for each combination of settings."""

    path: Path
    jobs: list[JobResults]
    n_new: int = 0  # runs that this call made, and did not find stored

    @classmethod
    def read(
        cls, store: Store, path: Path, keys: list[str] | None = None, seeds: Sequence[int] | None = None, n_new: int = 0
    ) -> Results:
        descriptions, jobs = store.descriptions(), []
        for key in descriptions if keys is None else keys:
            trials = store.trials(key)
            jobs.append(JobResults(descriptions[key], [trials[seed] for seed in (trials if seeds is None else seeds)]))
        return cls(path, jobs, n_new)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for job in self.jobs for name in job.metrics))

    def varies(self, metric: str) -> bool:
        values = np.concatenate([np.append(job.curves(metric), job.final(metric)) for job in self.jobs])
        return len(np.unique(values[~np.isnan(values)])) > 1

    def agree(self, *settings: str) -> bool:
        return len({tuple(str(job.settings.get(name)) for name in settings) for job in self.jobs}) <= 1

    @property
    def share_objective(self) -> bool:
        fixed = all(job.settings["fixed_behavior"] for job in self.jobs)
        return fixed and self.agree("env", "env_options", "fingerprint", "gamma", "target_policy", "behavior_policy")

    @functools.cached_property
    def main_metric(self) -> str:
        """The first of value error, J, regret and return that means the same for all jobs, and tells them apart."""
        shared = [name for name in self.metrics if all(name in job.metrics for job in self.jobs if job.metrics)]
        if "value_error" in shared and self.agree("gamma", "target_policy", "behavior_policy"):
            return "value_error"
        if "J" in shared and self.share_objective:
            return "J"
        if "regret" in shared and self.agree("gamma") and self.varies("regret"):
            return "regret"
        return "J" if "J" in shared and not self.varies("return") else "return"

    def arrays(self) -> dict[str, np.ndarray]:
        """Each metric with shape (jobs, seeds, points), with `seeds`, `steps` and `status` to index by.

        Each setting is there too, with a value for each job, and `settings` holds each job's whole record as JSON.
        `theta` has shape (jobs, seeds, points, weights), where it was kept.
        """
        seeds = sorted({trial.seed for job in self.jobs for trial in job.trials})
        shape = len(self.jobs), len(seeds), max((len(job.steps) for job in self.jobs), default=0)
        arrays = {name: np.full(shape, np.nan) for name in self.metrics}
        steps, status = np.full(shape[::2], np.nan), np.full(shape[:2], "missing", "U8")
        greedy_return, thetas = np.full(shape[:2], np.nan), [job.thetas for job in self.jobs]
        if n_weights := max((each.shape[2] for each in thetas if each is not None), default=0):
            arrays["theta"] = np.full((*shape, n_weights), np.nan)
        for number, job in enumerate(self.jobs):
            places, n_points = np.searchsorted(seeds, [trial.seed for trial in job.trials]), len(job.steps)
            steps[number, :n_points] = job.steps
            status[number, places] = [trial.status for trial in job.trials]
            greedy_return[number, places] = job.final("return")
            for name in job.metrics:
                arrays[name][number, places, :n_points] = job.curves(name)
            if (kept := thetas[number]) is not None:
                arrays["theta"][number, places, :n_points, : kept.shape[2]] = kept
        flat = [job.flat_settings for job in self.jobs]
        by_name = {name: _as_array([each.get(name) for each in flat]) for name in self._setting_names()}
        settings = np.array([to_json(job.settings) for job in self.jobs])
        return (
            by_name
            | arrays
            | {
                "greedy_return": greedy_return,
                "settings": settings,
                "seeds": np.array(seeds),
                "steps": steps,
                "status": status,
            }
        )

    def _setting_names(self) -> list[str]:
        return list(dict.fromkeys(name for job in self.jobs for name in job.flat_settings))

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write `runs.csv` (a row for each run), `curves.csv` (one for each run and step) and `results.npz`."""
        folder, metrics = Path(folder), self.metrics
        names, flat = self._setting_names(), [job.flat_settings for job in self.jobs]
        varied = [name for name in names if name == "algorithm" or len({str(each.get(name)) for each in flat}) > 1]

        def runs() -> Iterator[bytes]:
            for number, job in enumerate(self.jobs):
                labels = text_row([number, *(flat[number].get(name) for name in names)])
                seconds = [trial.seconds for trial in job.trials]
                table = np.transpose(
                    [seconds, *(score(metric) for metric in metrics for score in (job.final, job.area))]
                )
                for trial, values in zip(job.trials, number_rows(table), strict=False):
                    error = text_row([trial.error]) if trial.error else b""
                    yield b"%b,%d,%b,%b,%b\r\n" % (labels, trial.seed, trial.status.encode(), values, error)

        def points() -> Iterator[bytes]:
            for number, job in enumerate(self.jobs):
                if ran := [place for place, trial in enumerate(job.trials) if trial.curves]:
                    labels = text_row([number, *(flat[number].get(name) for name in varied)])
                    curves = np.stack([job.curves(metric)[ran] for metric in metrics], axis=2)
                    yield from point_lines(labels, [job.trials[place].seed for place in ran], job.steps, curves)

        scores = [f"{kind}_{metric}" for metric in metrics for kind in ("final", "area")]
        write_csv(folder / "runs.csv", ["job", *names, "seed", "status", "seconds", *scores, "error"], runs())
        write_csv(folder / "curves.csv", ["job", *varied, "seed", "step", *metrics], points())
        with replacing(folder / "results.npz") as file:
            np.savez(file, **self.arrays())  # type: ignore[arg-type]


def load_results(path: str | os.PathLike[str]) -> Results:
    """Everything in a results file, or in the one in a folder."""
    path = Path(path) / "results.sqlite" if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There are no results at {path}")
    with open_store(path) as store:
        return Results.read(store, path)
