"""The columns of a Parquet file, or of a folder of them."""

import glob
import urllib.parse
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gq_agent.data.csv_files import Database
from gq_agent.spaces.cells import find_column
from gq_agent.support import checks, limits

SUFFIXES = (".parquet", ".pq")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _own_names(database: Database, pattern: str) -> list[str]:
    """As the file has them. DuckDB renames those that differ only in letter case."""
    names, n_nested = [], 0
    for name, n_children in database.execute("SELECT name, num_children FROM parquet_schema(?)", [pattern]).fetchall()[
        1:
    ]:
        names += [] if n_nested else [name]
        n_nested = max(n_nested - 1, 0) + (n_children or 0)
    return names


def _read_file(
    database: Database, path: Path, partitions: dict[str, str], names: Sequence[str], labels: Collection[str]
) -> list[np.ndarray]:
    pattern = glob.escape(str(path.resolve()))
    table, own = database.read_parquet(pattern, hive_partitioning=False), _own_names(database, pattern)
    checks.within_limit("rows", n_rows := len(table), limits.TRANSITIONS)
    known, columns = own + [name for name in partitions if name not in own], []
    for name in names:
        if (at := find_column(name, known)) >= len(own):
            columns.append(np.full(n_rows, partitions[known[at]].replace(_NO_PARTITION, ""), object))
        else:
            as_written = name in labels and table.types[at].id == "decimal"  # a float may merge two
            columns.append(table.project(f"#{at + 1}{'::VARCHAR' * as_written} AS x").fetchnumpy()["x"])
    return columns


def read_parquet(database: Database, path: Path, names: Sequence[str], labels: Collection[str]) -> list[np.ndarray]:
    """Within a folder, a folder such as `plan=basic` stands for a column."""
    if path.is_file():
        return _read_file(database, path, {}, names, labels)
    parts = []
    for file in sorted(each for each in path.rglob("*") if each.suffix.lower() in SUFFIXES and each.is_file()):
        folders = file.relative_to(path).parts
        if not any(folder.startswith(("_", ".")) for folder in folders):  # as Spark's unfinished ones do
            partitions = dict(urllib.parse.unquote(each).split("=", 1) for each in folders[:-1] if "=" in each)
            parts.append(_read_file(database, file, partitions, names, labels))
    if not parts:
        raise ValueError(f"The folder {path} holds no Parquet files")
    return list(map(np.ma.concatenate, zip(*parts, strict=True)))
