"""Reading arrays, and writing a file so that a crash or a full disk leaves the earlier one whole."""

import contextlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np


@contextlib.contextmanager
def replacing(path: Path, text: bool = False) -> Iterator[IO[Any]]:
    """A file that takes `path`'s place once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8", newline="") if text else partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(value: object) -> str:
    """Strict JSON: NaN and infinities become null."""
    return json.dumps(_plain(value), indent=2, default=str)


def write_json(path: Path, value: object) -> None:
    with replacing(path, text=True) as file:
        file.write(to_json(value) + "\n")


def load_array(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # mapped, so its size is checked before it is read
    except ValueError as error:
        raise ValueError(f"{path} is not a NumPy .npy file of numbers: {error}") from error


def array_if_named(value: Any) -> Any:
    """The array in a .npy file, if `value` names one; else `value`."""
    return load_array(value) if isinstance(value, str | os.PathLike) and os.fspath(value).endswith(".npy") else value
