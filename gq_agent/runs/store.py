"""Results in one SQLite file, kept by what was run, so that changed settings never meet old results."""

import contextlib
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from gq_agent.runs.jobs import FAILED, Trial
from gq_agent.support.aliases import Json
from gq_agent.support.files import to_json

VERSION = 2
_APPLICATION = 0x47514147
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS runs (
    job TEXT NOT NULL REFERENCES jobs, seed INTEGER NOT NULL, status TEXT NOT NULL, seconds REAL, greedy_return REAL,
    error TEXT, metrics TEXT NOT NULL, curves BLOB NOT NULL, PRIMARY KEY (job, seed)
);
CREATE TABLE IF NOT EXISTS snapshots (
    job TEXT NOT NULL, seed INTEGER NOT NULL, thetas BLOB NOT NULL, PRIMARY KEY (job, seed)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """`metrics` is a comma-separated list, and `curves` their little-endian float64 values, one after another.

    `thetas` holds θ at each point likewise. Version 1 lacks that table, and gains it when it is next written to.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add_jobs(self, descriptions: dict[str, Json]) -> None:
        self._connection.executescript(_SCHEMA)
        with self._connection:
            self._connection.executemany(
                "INSERT OR IGNORE INTO jobs VALUES (?, ?)", [(key, to_json(each)) for key, each in descriptions.items()]
            )

    def add_trials(self, by_job: Iterable[tuple[str, list[Trial]]]) -> None:
        keyed = [(key, trial) for key, trials in by_job for trial in trials]
        rows = [
            (
                key,
                trial.seed,
                trial.status,
                trial.seconds,
                trial.greedy_return,
                trial.error,
                ",".join(trial.curves),
                np.array(list(trial.curves.values()), "<f8").tobytes(),
            )
            for key, trial in keyed
        ]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            self._connection.executemany(
                "INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)",
                [
                    (key, trial.seed, trial.thetas.astype("<f8").tobytes())
                    for key, trial in keyed
                    if trial.thetas is not None
                ],
            )

    def descriptions(self) -> dict[str, Json]:
        return {key: json.loads(text) for key, text in self._connection.execute("SELECT * FROM jobs ORDER BY rowid")}

    def done(self, key: str) -> set[int]:
        """The seeds that need no further run. Failed ones are tried again."""
        return {
            seed
            for (seed,) in self._connection.execute(
                "SELECT seed FROM runs WHERE job = ? AND status != ?", (key, FAILED)
            )
        }

    def trials(self, key: str) -> dict[int, Trial]:
        trials = {}
        for _, seed, status, seconds, score, error, metrics, blob in self._connection.execute(
            "SELECT * FROM runs WHERE job = ? ORDER BY seed", (key,)
        ):
            names = metrics.split(",") if metrics else []
            curves = dict(zip(names, np.frombuffer(blob, "<f8").reshape(len(names), -1) if names else (), strict=True))
            trials[seed] = Trial(seed, status, seconds, math.nan if score is None else score, curves, error)
        if self._connection.execute("PRAGMA user_version").fetchone()[0] > 1:
            for seed, blob in self._connection.execute("SELECT seed, thetas FROM snapshots WHERE job = ?", (key,)):
                trials[seed].thetas = np.frombuffer(blob, "<f8").reshape(len(trials[seed].curves["theta_norm"]), -1)
        return trials


@contextlib.contextmanager
def open_store(path: Path) -> Iterator[Store]:
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
            application, version, n_tables = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not n_tables:
                connection.executescript(_SCHEMA)
            elif application != _APPLICATION:
                raise ValueError(f"{path} is a database, but not of gq-agent's results")
            elif version > VERSION:
                raise ValueError(
                    f"{path} has format version {version}, newer than this release's {VERSION}. Upgrade gq-agent."
                )
            yield Store(connection)
    except sqlite3.Error as error:
        raise OSError(f"Cannot use the results in {path}: {error}") from error
