"""A logger with Stable-Baselines3's methods, which writes TensorBoard's files without importing torch."""

import itertools
import numbers
import time
import weakref
from collections import defaultdict
from pathlib import Path

from gq_agent.support.aliases import SB3, Options, PathLike

_FLOAT32_MAX = 3.4028234e38


def new_folder(parent: PathLike, name: str) -> Path:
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
    """Scalars in a TensorBoard event file, which is opened at the first write."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: SB3 = None

    def write(self, step: int, scalars: dict[str, float]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step)
        for tag, value in scalars.items():
            event.summary.value.add(tag=tag, simple_value=value if abs(value) < _FLOAT32_MAX else value * float("inf"))
        self._add(event)

    def forget_after(self, step: int) -> None:
        """Have TensorBoard drop the later points, which a killed run logged after its last checkpoint."""
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        for _ in range(2):  # its Python loader takes a folder's first START for the run's own
            self._add(Event(wall_time=time.time(), step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def _add(self, event: object) -> None:
        from tensorboard.summary.writer import event_file_writer  # by its module, where Weights & Biases hooks in

        if self._writer is None:
            self._writer = event_file_writer.EventFileWriter(str(self._folder), max_queue_size=1_000, flush_secs=1)
            weakref.finalize(self, self._writer.close)
        self._writer.add_event(event)

    def flush(self) -> None:
        if self._writer is not None:
            self._writer.flush()


class Logger:
    """Numbers go to `folder`, if there is one, and with `verbose` to standard output.

    For images, videos and other formats, give the agent one of Stable-Baselines3's with `set_logger`.
    """

    def __init__(self, folder: Path | None = None, verbose: int = 0) -> None:
        self.dir, self.verbose = folder and str(folder), verbose
        self.events = EventFile(folder) if folder else None
        self.name_to_value: Options = defaultdict(float)
        self.output_formats: list[SB3] = []  # Stable-Baselines3's writers, each of which gets every dump too
        self._counts: dict[str, int] = defaultdict(int)
        self._excluded: dict[str, str | tuple[str, ...]] = {}

    def get_dir(self) -> str | None:
        return self.dir or None

    def record(self, key: str, value: object, exclude: str | tuple[str, ...] | None = None) -> None:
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
        if self.events and (scalars := self.scalars("tensorboard")):
            self.events.write(step, scalars)
        excluded = {key: (names,) if isinstance(names, str) else names for key, names in self._excluded.items()}
        for output in self.output_formats:
            output.write(dict(self.name_to_value), excluded, step)
        if self.verbose and self.name_to_value:
            self.info(f"step {step:,}:", *(f" {key} {value:.4g}" for key, value in self.scalars("stdout").items()))
        for pending in (self.name_to_value, self._counts, self._excluded):
            pending.clear()

    def flush(self) -> None:
        """Put all that has been dumped on disk."""
        if self.events:
            self.events.flush()

    close = flush

    def info(self, *words: object) -> None:
        if self.verbose:
            print(*words)

    log = warn = error = info

    def debug(self, *words: object) -> None:
        if self.verbose > 1:
            print(*words)


type AnyLogger = Logger | SB3
