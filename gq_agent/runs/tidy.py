"""Results as tidy CSV: a row for each run, and a row for each point of its curves."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson

from gq_agent.support.files import replacing, to_json
from gq_agent.support.notation import to_text
from gq_agent.support.text import inert

_ROWS_AT_ONCE = 5_000


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = to_text(value)
    if isinstance(value, dict):
        value = " ".join(to_json(value).split()) if value else ""
    return inert(value)


def text_row(values: Iterable[object]) -> bytes:
    """Any values as one line of CSV, without its end."""
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue().removesuffix("\r\n").encode()


def number_rows(table: np.ndarray) -> list[bytes]:
    """Each row of floats as a line of CSV. orjson writes every digit twenty times as fast as Python does."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2]
    if np.isnan(table).any():
        text = text.replace(b"null", b"nan")
    rows = text.split(b"],[")
    for number in np.unique(np.nonzero(np.isinf(table))[0]):  # JSON has no infinity
        rows[number] = text_row(table[number].tolist())
    return rows


def point_lines(labels: bytes, seeds: Sequence[int], steps: np.ndarray, curves: np.ndarray) -> Iterator[bytes]:
    """For `curves` of shape (seeds, points, metrics): the lines "labels,seed,step,metrics", many at a time."""
    step_cells, size = [b"%d," % step for step in steps], max(_ROWS_AT_ONCE // len(steps), 1)
    for first in range(0, len(seeds), size):
        some = curves[first : first + size]
        parts = [b"\r\n"] * (4 * some.shape[0] * some.shape[1])
        starts = ([b"%b,%d," % (labels, seed)] * len(steps) for seed in seeds[first : first + size])
        parts[0::4] = itertools.chain.from_iterable(starts)
        parts[1::4] = step_cells * len(some)
        parts[2::4] = number_rows(some.reshape(-1, some.shape[2]))
        yield b"".join(parts)


def write_csv(path: Path, header: Sequence[str], lines: Iterable[bytes]) -> None:
    with replacing(path) as file:
        file.write(text_row(header) + b"\r\n")
        file.writelines(lines)
