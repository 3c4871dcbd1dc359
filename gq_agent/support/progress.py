"""The progress bar, on standard error."""

import contextlib
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(label: str, total: int, shown: bool = True, delay: float = 0.0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done. The bar appears once the work has taken `delay` seconds."""
    if not shown:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True), redirect_stdout=False
    )
    task, due = bar.add_task(label, total=total), None

    def show(done: int) -> None:
        nonlocal due
        due = due or time.monotonic() + delay  # from the first progress, so that compiling does not count
        bar.update(task, completed=done)
        if time.monotonic() >= due:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
