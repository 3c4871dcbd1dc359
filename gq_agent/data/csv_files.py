"""The columns of a CSV file. Python decodes it and finds its header, and DuckDB parses the rest."""

import codecs
import csv
import gzip
import itertools
import shutil
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from gq_agent.spaces.cells import find_column, matching_columns
from gq_agent.spaces.numerals import MISSING
from gq_agent.support import checks, limits

type Database = Any  # DuckDB is optional, so its types are not imported
_SEPARATORS = ",;\t|"
_TITLE_LINES = 100


def _header(file: TextIO, names: Sequence[str]) -> tuple[list[str], str]:
    """The first line that has all the `names`, with its separator. If none has, the error is about the nearest."""
    nearest: tuple[int, list[str]] = (-1, [])
    for line in itertools.islice(file, _TITLE_LINES):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line.lstrip("\ufeff")], delimiter=separator, skipinitialspace=True), [])
            n_found = sum(bool(matching_columns(name, cells)) for name in names)
            if n_found == len(names):
                return cells, separator
            nearest = max(nearest, (n_found, cells), key=lambda each: (each[0], len(each[1])))
    if not nearest[1]:
        raise ValueError("The table has no rows")
    return nearest[1], ","


def _copy_rows(path: Path, encoding: str, names: Sequence[str], copy: Path) -> tuple[list[str], str]:
    """What lies below the header, in UTF-8 and with one kind of line end. Returns the header and its separator."""
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16, cp1252 or latin-1.") from None
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file, copy.open("w", encoding="utf-8", newline="\n") as rows:
            found = _header(file, names)
            shutil.copyfileobj(file, rows)
    except UnicodeError:
        raise ValueError(
            f"{path} is not in {encoding}. Name its encoding, as in encoding='cp1252' (--encoding)."
        ) from None
    except (csv.Error, gzip.BadGzipFile, EOFError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    return found


def _refuse_broken_rows(database: Database, path: Path, n_columns: int) -> None:
    """Blank lines are no rows, and nor is a remark: a line that starts with # and has too few cells."""
    broken = database.sql(
        "SELECT DISTINCT line, csv_line, error_type::VARCHAR FROM reject_errors ORDER BY line"
    ).fetchall()
    for line, text, fault in broken:
        if not (fault == "MISSING COLUMNS" and text.strip(f" \n{_SEPARATORS}")[:1] in ("", "#")):
            cause = {"MISSING COLUMNS": "has too few cells", "TOO MANY COLUMNS": "has too many cells"}
            raise ValueError(
                f"Row {line:,} of {path} {cause.get(fault, 'has a quotation mark out of place')}, where the header "
                f"has {n_columns}: {checks.brief(text.strip())}"
            )


def _as_number(cell: str, exact: bool, decimal: str) -> tuple[str, str]:
    """SQL for a cell's number, and for whether that is all there is to it. Python reads the other columns."""
    cell = f"trim({cell})"  # DuckDB would hand the cast of a bare cell to its parser, which drops the rows that fail
    if exact:
        return f"TRY_CAST({cell} AS BIGINT)", f"TRY_CAST({cell} AS BIGINT)::VARCHAR IS NOT DISTINCT FROM {cell}"
    with_point = cell if decimal == "." else f"translate({cell}, ',.', '.x')"
    number, has_leading_zero = f"TRY_CAST({with_point} AS DOUBLE)", f"({cell} >= '00' AND {cell} < '0:')"
    is_missing = f"coalesce(lower({cell}), '') IN {MISSING}"
    return number, f"CASE WHEN {number} IS NULL THEN {is_missing} ELSE NOT {has_leading_zero} END"


def read_csv(
    database: Database,
    path: Path,
    names: Sequence[str],
    labels: Collection[str],
    decimal: str,
    encoding: str,
    copy: Path,
) -> list[np.ndarray]:
    """The `labels` are kept as they are written. `copy` is a path to work in."""
    header, separator = _copy_rows(path, encoding, names, copy)
    # Columns go by number, so that no text of the user's is ever part of a query.
    cells = [f"c{find_column(name, header)}" for name in names]
    columns = {f"c{number}": "VARCHAR" for number in range(len(header))}
    source = (
        f"read_csv($path, columns={columns}, delim=$separator, header=false, auto_detect=false, quote='\"', "
        "escape='\"', comment='', new_line='\\n', hive_partitioning=false, store_rejects=true)"
    )
    parameters = {"path": str(copy), "separator": separator}
    numbers, plain = zip(
        *(_as_number(cell, name in labels, decimal) for cell, name in zip(cells, names, strict=True)), strict=True
    )
    # A column with no number at all may hold the label "none".
    tests = ", ".join(f"bool_and({test}) AND count({number}) > 0" for number, test in zip(numbers, plain, strict=True))
    like_rows = f"CASE WHEN contains(cell, chr(10)) AND len(split(cell, $separator)) >= {len(header)} THEN cell END"
    swallowing = f"min(coalesce({', '.join(like_rows.replace('cell', each) for each in columns)}))"
    survey = database.execute(f"SELECT count(*), {swallowing}, {tests} FROM {source}", parameters)
    n_rows, swallowed, *are_plain = survey.fetchall()[0]
    if swallowed:
        message = f"A quoted cell of {path} spans lines that look like rows. Is a quotation mark out of place?"
        warnings.warn(f"{message} It holds {checks.brief(swallowed)}", stacklevel=6)
    checks.within_limit("rows", n_rows, limits.TRANSITIONS)
    _refuse_broken_rows(database, path, len(header))
    chosen = [number if is_plain else cell for number, is_plain, cell in zip(numbers, are_plain, cells, strict=True)]
    wanted = ", ".join(f"{each} AS x{at}" for at, each in enumerate(chosen))
    arrays = list(database.execute(f"SELECT {wanted} FROM {source}", parameters).fetchnumpy().values())
    if len(arrays[0]) != n_rows:
        raise ValueError(f"DuckDB read only {len(arrays[0]):,} of the {n_rows:,} rows of {path}. Pass it as a frame.")
    return arrays
