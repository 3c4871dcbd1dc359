"""The columns of a frame, a CSV file or a Parquet file. DuckDB reads the files."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent.spaces.schema import Cells, find_column
from gq_agent.support import checks, limits
from gq_agent.support.aliases import PathLike

type Frame = Any  # pandas and Polars are optional, so their types are not imported
_PARQUET = (".parquet", ".pq")
_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", *_PARQUET)
# With BOOLEAN among them, the labels "yes" and "no" would be lost.
_TYPES = ["BIGINT", "DOUBLE", "TIMESTAMP", "DATE", "VARCHAR"]
_NO_HEADER = ". If those are not the header, remove any title rows above it, and any lines of notes or of spaces"


def names_a_table(source: object) -> bool:
    return isinstance(source, os.PathLike) or (isinstance(source, str) and source.lower().endswith(_SUFFIXES))


def _plain(values: np.ndarray) -> np.ndarray:
    """DuckDB masks the empty cells."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "fM":
        return np.ma.filled(values, values.dtype.type("nan" if values.dtype.kind == "f" else "NaT"))
    return np.where(np.ma.getmaskarray(values), None, np.ma.getdata(values))  # type: ignore[call-overload]


def _from_file(path: Path, names: Sequence[str], decimal: str, encoding: str) -> list[Cells]:
    try:
        import duckdb
    except ImportError as error:
        raise ImportError("Reading CSV and Parquet files needs the `offline` extra") from error
    if not path.is_file():  # which also keeps DuckDB from taking it for an address
        raise FileNotFoundError(f"There is no file {path}")
    pattern = glob.escape(str(path.resolve()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            if path.suffix.lower() in _PARQUET:
                table = database.read_parquet(pattern)
            else:
                table = database.read_csv(
                    pattern,
                    header=True,
                    sample_size=-1,
                    decimal=decimal,
                    encoding=encoding,
                    auto_type_candidates=_TYPES,
                )
            # Columns go by number, so that no name is ever part of a query.
            numbers = [find_column(name, table.columns, _NO_HEADER) + 1 for name in names]
            table.project(", ".join(f"#{number} AS c{at}" for at, number in enumerate(numbers))).create("chosen")
            rows = np.arange(1, len(database.table("chosen")) + 1)
            checks.within_limit("rows", len(rows), limits.TRANSITIONS)
            return [
                Cells(name, _plain(database.sql(f"SELECT c{at} FROM chosen").fetchnumpy()[f"c{at}"]), rows)
                for at, name in enumerate(names)
            ]
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0].partition("The search space")[0].strip(". \n")
        raise ValueError(
            f"Cannot read {path}: {cause}. Is it empty, of another encoding, or of mixed line ends?"
        ) from None


def read_columns(source: PathLike | Frame, names: Sequence[str], decimal: str, encoding: str) -> dict[str, Cells]:
    """The named columns, without the rows in which all of them are empty. Row 1 is the first below the header."""
    names = list(dict.fromkeys(names))
    if isinstance(source, str | os.PathLike):
        columns = _from_file(Path(source).expanduser(), names, decimal, encoding)
    elif hasattr(source, "columns"):
        theirs, rows = list(source.columns), np.arange(1, len(source) + 1)
        columns = [Cells(name, np.asarray(source[theirs[find_column(name, theirs)]]), rows) for name in names]
    else:
        raise TypeError(f"source must be a frame, or the path of a CSV or Parquet file, not {checks.brief(source)}")
    blank = np.logical_and.reduce([column.empty for column in columns])
    if blank.all():
        raise ValueError("The table has no rows")
    return {column.name: column.part(~blank) if blank.any() else column for column in columns}
