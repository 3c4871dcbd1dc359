"""A logger with Stable-Baselines3's methods, which writes TensorBoard's files without importing torch."""

from __future__ import annotations

import io
import itertools
import numbers
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

_FLOAT32_MAX = 3.4028234e38


def new_folder(parent: str | os.PathLike[str], name: str) -> Path:
    """Make `parent/name_N`, with the first N past those that exist. Two processes never get the same one."""
    parent = Path(parent).expanduser()
    parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(_last_number(parent, name) + 1):
        try:
            (parent / f"{name}_{number}").mkdir(parents=True)
        except FileExistsError:
            continue
        return parent / f"{name}_{number}"
    raise AssertionError


def _last_number(parent: Path, name: str) -> int:
    prefix = parent / f"{name}_"
    entries = prefix.parent.iterdir() if prefix.parent.is_dir() else ()
    suffixes = (entry.name.removeprefix(prefix.name) for entry in entries if entry.name.startswith(prefix.name))
    return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)


class EventFile:
    """Scalars in a TensorBoard event file. Each write is on disk when it returns."""

    def __init__(self, folder: Path) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event, self._records = Event, RecordWriter
        folder.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads files in order of name
        self.path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}.{os.getpid()}"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def _append(self, event: Any) -> None:
        record = io.BytesIO()
        self._records(record).write(event.SerializeToString())
        with self.path.open("ab") as file:
            file.write(record.getvalue())

    def write(self, step: int, scalars: dict[str, float]) -> None:
        event = self._event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value if abs(value) < _FLOAT32_MAX else value * float("inf"))
        self._append(event)


class Logger:
    """Numbers go to `folder`, if there is one, and with `verbose` to standard output.

    For images, videos and other formats, give the agent one of Stable-Baselines3's with `set_logger`.
    """

    def __init__(self, folder: Path | None = None, verbose: int = 0) -> None:
        self.dir, self._verbose = folder and str(folder), verbose
        self._events = EventFile(folder) if folder else None
        self.name_to_value: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)
        self._excluded: dict[str, Any] = {}

    def get_dir(self) -> str | None:
        return self.dir or None

    def record(self, key: str, value: Any, exclude: str | tuple[str, ...] | None = None) -> None:
        self.name_to_value[key], self._excluded[key] = value, exclude or ()

    def record_mean(self, key: str, value: float | None, exclude: str | tuple[str, ...] | None = None) -> None:
        if value is not None:
            self._counts[key] += 1
            mean = self.name_to_value[key]
            self.record(key, mean + (value - mean) / self._counts[key], exclude)

    def scalars(self, output: str) -> dict[str, float]:
        scalars = {
            key: value.item() if getattr(value, "shape", None) == () else value
            for key, value in self.name_to_value.items()
            if output not in self._excluded.get(key, ())
        }
        return {key: float(value) for key, value in scalars.items() if isinstance(value, numbers.Real)}

    def dump(self, step: int = 0) -> None:
        if self._events and (scalars := self.scalars("tensorboard")):
            self._events.write(step, scalars)
        if self._verbose and self.name_to_value:
            self.info(f"step {step:,}:", *(f" {key} {value:.4g}" for key, value in self.scalars("stdout").items()))
        for pending in (self.name_to_value, self._counts, self._excluded):
            pending.clear()

    def info(self, *words: Any) -> None:
        if self._verbose:
            print(*words)

    log = warn = error = info

    def debug(self, *words: Any) -> None:
        if self._verbose > 1:
            print(*words)
