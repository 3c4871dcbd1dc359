"""The folder of one `train` run."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from gq_agent import checks, limits
from gq_agent.environments.lookup import names_a_file
from gq_agent.files import replacing, write_json

_MDP_COPY = "mdp.toml"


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

    def write_settings(self, settings: dict[str, Any], copy_mdp: bool) -> None:
        """An MDP file is copied in, so that the run outlives edits to it."""
        env = settings.get("env")
        if copy_mdp and isinstance(env, str) and names_a_file(env):
            text = Path(env).expanduser().read_bytes()
            with replacing(self.path / _MDP_COPY) as copy:
                copy.write(text)
        write_json(self._settings, settings)

    def write_curves(self, curves: dict[str, Any]) -> None:
        with replacing(self._curves, text=True) as file:
            file.write(json.dumps(curves))

    def env(self) -> tuple[Any, dict[str, Any]]:
        """What the run's environment is made from, or None if it had none."""
        settings = self.settings()
        env = settings.get("env")
        if isinstance(env, str) and names_a_file(env):
            env = self.path / _MDP_COPY
        elif env is not None and (not isinstance(env, str) or ":" in env):
            raise ValueError(
                f"Making {checks.brief(env)} imports a module, "
                "which a file may not do. If you trust it, pass it as --env."
            )
        return env, dict(settings.get("env_options") or {})
