"""The command line. Each command is a thin layer over one function in `gq_agent.commands`."""

import codecs
import io
import logging
import os
import sys
import unicodedata
from collections.abc import Sequence

from cyclopts import CycloptsError

from gq_agent.cli.commands import app
from gq_agent.support.text import printable

_SYMBOLS = {"‖": "||", "∇": "grad ", "−": "-", "≤": "<=", "→": "->", "λ": "lambda", "ᵀ": "'", "²": "^2", "½": "1/2"}


class _SayOnce(logging.Handler):
    said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.said:
            print(record.getMessage(), file=sys.stderr, flush=True)
        self.said = True


def _fail(message: object, status: int) -> int:
    print("Error:", printable(" ".join(str(message).split())), file=sys.stderr)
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
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        return _fail(error or "out of memory", 1)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    finally:
        compiling.removeHandler(handler)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """For a console that lacks our symbols."""
    assert isinstance(error, UnicodeEncodeError)
    letter = error.object[error.start]
    name = unicodedata.name(letter, "")
    plain = unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode() or "?"
    return _SYMBOLS.get(letter) or (name.split()[-1].lower() if "GREEK" in name else plain), error.start + 1


def main(arguments: Sequence[str] | None = None) -> None:
    codecs.register_error("spell-out", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell-out")
    sys.path.append("")  # so that module:Name finds the user's files, as it does under `python -m`
    try:
        status = run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)
