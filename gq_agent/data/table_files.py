"""The columns of a frame or of a file."""

import os
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gq_agent.data import parquet_files
from gq_agent.data.csv_files import read_csv
from gq_agent.spaces.cells import Cells
from gq_agent.spaces.schema import column_names, column_values
from gq_agent.support import checks
from gq_agent.support.aliases import PathLike

type Frame = Any  # pandas, Polars and Arrow are optional, so their types are not imported
_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", *parquet_files.SUFFIXES)


def names_a_table(source: object) -> bool:
    if isinstance(source, str):
        return source.lower().endswith(_SUFFIXES) or Path(source).is_dir()
    return isinstance(source, os.PathLike)


def _plain(values: np.ndarray) -> np.ndarray:
    """DuckDB masks the empty cells."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind in "fMm":
        gap = np.array("nan" if values.dtype.kind == "f" else "NaT", values.dtype)
        return np.where(np.ma.getmaskarray(values), gap, np.ma.getdata(values))
    return np.where(np.ma.getmaskarray(values), None, np.ma.getdata(values))  # type: ignore[call-overload]


def _from_file(
    path: Path, names: Sequence[str], labels: Collection[str], decimal: str, encoding: str
) -> list[np.ndarray]:
    try:
        import duckdb
    except ImportError as error:
        raise ImportError("Reading CSV and Parquet files needs the `offline` extra") from error
    if not path.exists():  # which also keeps DuckDB from taking it for an address
        raise FileNotFoundError(f"There is no file {path}")
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            duckdb.connect(config={"autoinstall_known_extensions": False}) as database,
        ):
            database.execute("SET enable_progress_bar = false")
            if path.is_dir() or path.suffix.lower() in parquet_files.SUFFIXES:
                return parquet_files.read_parquet(database, path, names, labels)
            return read_csv(database, path, names, labels, decimal, encoding, Path(folder) / "rows.csv")
    except duckdb.Error as error:
        raise ValueError(f"Cannot read {path}: {str(error).partition('\n')[0]}") from None


def read_columns(
    source: PathLike | Frame, names: Sequence[str], labels: Collection[str], decimal: str, encoding: str
) -> dict[str, Cells]:
    """The named columns, without the rows in which all of them are empty. Row 1 is the first below the header.

    The cells of those that are `labels` are kept as they are written.
    """
    names = list(dict.fromkeys(names))
    if isinstance(source, str | os.PathLike):
        arrays = list(map(_plain, _from_file(Path(source).expanduser(), names, labels, decimal, encoding)))
    elif (theirs := column_names(source)) is not None:
        arrays = [column_values(source, theirs, name) for name in names]
    else:
        raise TypeError(f"source must be a frame, or the path of a CSV or Parquet file, not {checks.brief(source)}")
    rows = np.arange(1, arrays[0].size + 1)
    if uneven := [name for name, array in zip(names, arrays, strict=True) if array.shape != rows.shape]:
        raise ValueError(f"Column {uneven[0]!r} must have one value in each of the {len(rows):,} rows")
    columns = [Cells(name, array, rows, decimal=decimal) for name, array in zip(names, arrays, strict=True)]
    blank = np.logical_and.reduce([column.empty for column in columns])
    if blank.all():
        raise ValueError("The table has no rows")
    return {column.name: column.part(~blank) if blank.any() else column for column in columns}
