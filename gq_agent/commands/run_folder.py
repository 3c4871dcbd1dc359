"""The folder of one `train` run."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from gq_agent.data.transitions import load_minari
from gq_agent.environments.lookup import find_id, names_a_file
from gq_agent.environments.making import EnvLike
from gq_agent.storage.model import SavedModel
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Json, Options, PathLike
from gq_agent.support.files import replacing, write_json
from gq_agent.training.logger import new_folder

_MDP_COPY = "mdp.toml"


def describe_env(env: object) -> str | None:
    """The name that a run's settings hold, or None for an environment that was passed as an object."""
    if isinstance(env, str | os.PathLike):
        return os.fspath(env) if names_a_file(env) else find_id(str(env)).removeprefix("gq_envs:")
    return None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.zip"
        self.picture = path / "curves.png"
        self._settings, self._curves = path / "settings.json", path / "curves.json"

    @classmethod
    def find(cls, run: PathLike, logdir: PathLike) -> RunFolder:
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
    def _read(path: Path) -> Json:
        if not path.exists():
            return {}
        checks.within_limit(f"bytes in {path}", path.stat().st_size, 64 * limits.MODEL_JSON_BYTES)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None

    def settings(self) -> Json:
        return self._read(self._settings)

    def curves(self) -> Json:
        return self._read(self._curves)

    def write_settings(self, settings: Json) -> None:
        """An MDP file is copied in once, so that the run outlives edits to it."""
        env = settings.get("env")
        if isinstance(env, str) and names_a_file(env) and not (self.path / _MDP_COPY).exists():
            text = Path(env).expanduser().read_bytes()
            with replacing(self.path / _MDP_COPY) as copy:
                copy.write(text)
        write_json(self._settings, settings)

    def for_evaluation(self, logdir: PathLike | None) -> Path:
        """Where an evaluation's picture goes: beside the model, or else in a new folder under `logdir`."""
        return self.path if logdir is None else new_folder(logdir, f"evaluate_{self.path.resolve().name}")

    def keep_model(self) -> None:
        """Copy the model aside, so that resuming badly loses nothing. An earlier copy is never replaced."""
        if not self.model.exists():
            return
        steps = SavedModel(self.model).steps
        endings = (f"_{number}" if number > 1 else "" for number in itertools.count(1))
        paths = (self.path / f"model_{steps}_steps{ending}.zip" for ending in endings)
        with self.model.open("rb") as model, replacing(next(path for path in paths if not path.exists())) as copy:
            shutil.copyfileobj(model, copy)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from training in this folder. The lock dies with its process."""
        try:
            held = filelock.FileLock(self.path / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise OSError(f"{self.path} is being trained already") from None
        with held:
            yield

    def write_curves(self, curves: Json) -> None:
        with replacing(self._curves, text=True) as file:
            file.write(json.dumps(curves))

    def env(self, given: EnvLike | None, options: Options | None) -> tuple[EnvLike | None, Options]:
        """What to make the environment from: the run's own, unless another is `given`; and the options."""
        settings = self.settings()
        own = settings.get("env")
        if given is not None and describe_env(given) != own:
            return given, options or {}
        if given is None and settings.get("env_has_wrappers"):  # only the dataset can say how to make them
            if not isinstance(settings.get("dataset"), str):
                raise ValueError("The data came from an environment with wrappers. Pass that environment as --env.")
            return load_minari(settings["dataset"]).env_spec, options or {}
        if isinstance(own, str) and names_a_file(own):
            own = self.path / _MDP_COPY
        elif given is None and own is not None and (not isinstance(own, str) or ":" in own):
            raise ValueError(
                f"Making {checks.brief(own)} imports a module, which a file may not do. "
                "If you trust it, pass it as --env."
            )
        return given if own is None else own, dict(settings.get("env_options") or {}) | (options or {})
