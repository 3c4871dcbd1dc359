"""Results in one SQLite file, kept by what was run, so that changed settings never meet old results."""

from __future__ import annotations

import contextlib
import json
import math
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent.experiments.trials import FAILED, Trial
from gq_agent.files import to_json

VERSION = 1
_APPLICATION = 0x47514147
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, description TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS runs (
    job TEXT NOT NULL REFERENCES jobs, seed INTEGER NOT NULL, status TEXT NOT NULL, seconds REAL, greedy_return REAL,
    error TEXT, metrics TEXT NOT NULL, curves BLOB NOT NULL, PRIMARY KEY (job, seed)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Store:
    """`metrics` is a comma-separated list, and `curves` their little-endian float64 values, one after another."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add_jobs(self, descriptions: dict[str, dict[str, Any]]) -> None:
        with self._connection:
            self._connection.executemany(
                "INSERT OR IGNORE INTO jobs VALUES (?, ?)", [(key, to_json(each)) for key, each in descriptions.items()]
            )

    def add_trials(self, key: str, trials: list[Trial]) -> None:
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
            for trial in trials
        ]
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def descriptions(self) -> dict[str, dict[str, Any]]:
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
