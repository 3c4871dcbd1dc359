"""The command line. Each command is a thin layer over one function in `gq_agent.experiments`."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from gq_agent.cli.commands import app


class _SayOnce(logging.Handler):
    said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.said:
            print(record.getMessage(), file=sys.stderr, flush=True)
        self.said = True


def _fail(message: object, status: int) -> int:
    print("Error:", " ".join(str(message).split()), file=sys.stderr)
    return status


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    compiling, handler = logging.getLogger("gq_agent.compile"), _SayOnce()
    compiling.setLevel(logging.INFO)
    compiling.addHandler(handler)
    try:
        return app(arguments, exit_on_error=False, print_error=False, result_action="return_value") or 0
    except CycloptsError as error:
        return _fail(error, 2)
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        return _fail(error or "out of memory", 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        compiling.removeHandler(handler)


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # Greek letters must not fail a finished run
    sys.exit(run(arguments))
