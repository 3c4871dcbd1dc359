"""The folder of one `train` run."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gq_agent import checks, limits
from gq_agent.environments.lookup import find_id, names_a_file
from gq_agent.files import replacing, write_json

_MDP_COPY = "mdp.toml"


def describe_env(env: Any) -> str | None:
    """The name that a run's settings hold, or None for an environment that was passed as an object."""
    if isinstance(env, str | os.PathLike):
        return os.fspath(env) if names_a_file(env) else find_id(str(env)).removeprefix("gq_envs:")
    return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.picture = path, path / "model.zip", path / "curves.png"
        self._settings, self._curves = path / "settings.json", path / "curves.json"

    @classmethod
    def find(cls, run: str | os.PathLike[str], logdir: str | os.PathLike[str]) -> RunFolder:
        """From a run's folder, its name in `logdir`, or a model file."""
        path = Path(run).expanduser()
        path = path if path.exists() or not (Path(logdir) / path).exists() else Path(logdir) / path
        folder = cls(path if path.is_dir() else path.parent)
        folder.model = folder.model if path.is_dir() else path
        if not folder.model.is_file():
            raise ValueError(
                f"There is no model at {folder.model}. Give a run's folder, such as logs/MDP3_greedy-gq_1."
            )
        return folder

    @staticmethod
    def _read(path: Path) -> dict[str, Any]:
        if not path.exists():
            return {}
        checks.within_limit(f"bytes in {path}", path.stat().st_size, 64 * limits.MODEL_JSON_BYTES)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    def settings(self) -> dict[str, Any]:
        return self._read(self._settings)

    def curves(self) -> dict[str, Any]:
        return self._read(self._curves)

    def write_settings(self, settings: dict[str, Any]) -> None:
        """An MDP file is copied in once, so that the run outlives edits to it."""
        env = settings.get("env")
        if isinstance(env, str) and names_a_file(env) and not (self.path / _MDP_COPY).exists():
            text = Path(env).expanduser().read_bytes()
            with replacing(self.path / _MDP_COPY) as copy:
                copy.write(text)
        write_json(self._settings, settings)

    def keep_model(self, steps: int) -> None:
        """Copy the model aside, so that resuming badly loses nothing. An earlier copy is never replaced."""
        paths = (self.path / f"model_{steps}_steps{f'_{n}' * (n > 1)}.zip" for n in itertools.count(1))
        with self.model.open("rb") as model, replacing(next(path for path in paths if not path.exists())) as copy:
            shutil.copyfileobj(model, copy)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """SQLite's lock works on every system, and dies with its process."""
        with contextlib.ExitStack() as stack:
            try:
                lock = stack.enter_context(contextlib.closing(sqlite3.connect(self.path / "lock", timeout=0)))
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                raise OSError(f"{self.path} is being trained already, or cannot be written: {error}") from error
            yield

    def write_curves(self, curves: dict[str, Any]) -> None:
        with replacing(self._curves, text=True) as file:
            file.write(json.dumps(curves))

    def env(self, given: Any, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        """What to make the environment from: the run's own, unless another is `given`; and the options."""
        settings = self.settings()
        own = settings.get("env")
        if given is not None and describe_env(given) != own:
            return given, options or {}
        if isinstance(own, str) and names_a_file(own):
            own = self.path / _MDP_COPY
        elif given is None and own is not None and (not isinstance(own, str) or ":" in own):
            raise ValueError(
                f"Making {checks.brief(own)} imports a module, which a file may not do. "
                "If you trust it, pass it as --env."
            )
        return given if own is None else own, dict(settings.get("env_options") or {}) | (options or {})
