"""Stopping a run on Ctrl-C or SIGTERM without losing it."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_PATIENCE = 0.25  # seconds


def _interrupt() -> None:
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:  # a real signal also wakes a blocked call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


class Signals:
    """A signal asks the run to stop between chunks, from where it resumes exactly.

    A run that does not get there soon is interrupted, but only while `interruptible`: never as it saves.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.interruptible = False
        self._deadline = threading.Timer(_PATIENCE, _interrupt)

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = number
            self._deadline.start()
        elif self.interruptible:
            self.interruptible = False
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            self._deadline.cancel()
            for number, handler in earlier.items():
                signal.signal(number, handler)
