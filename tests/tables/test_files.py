"""Files, as they come."""

import gzip
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gq_agent import Transitions


def one_step(source, observation="x", **options):
    return Transitions.from_table(source, observation, "a", "r", ends="terminated", **options)


def written(cells, name="log.csv", separator=",", encoding="utf-8"):
    """A file whose column x holds these, as they are."""
    lines = [separator.join(("x", "a", "r")), *(separator.join((cell, "go", "1")) for cell in cells)]
    Path(name).write_text("\n".join(lines) + "\n", encoding)
    return name


def column(data):
    return data.schema.columns[0].decode(data.observations[0]).tolist()


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-8-sig"])
def test_an_encoding_is_read_once_it_is_named(encoding):
    path = written(["Zürich", "Besançon"], encoding=encoding)
    assert column(one_step(path, encoding=encoding)) == ["Zürich", "Besançon"]
    if encoding != "utf-8-sig":
        with pytest.raises(ValueError, match="Name its encoding"):
            one_step(path)


def test_a_compressed_file():
    Path("log.csv.gz").write_bytes(gzip.compress(Path(written(["p", "q"])).read_bytes()))
    assert column(one_step("log.csv.gz")) == ["p", "q"]


@pytest.mark.parametrize(
    "cells",
    [
        ["Bonn", "'s-Hertogenbosch", *["Bonn"] * 50, "St James'", "Bonn"],
        ["offer #1", "offer #2", "#3", "# four"],
        ["007", "07", "7"],
        ["NA", "EU", "None"],
        ["10 mg", "20 mg"],
        ["none", "none"],
        ['5" disk', "tape"],
    ],
)
def test_labels_are_kept_and_no_row_is_lost(cells):
    Path(path := written(cells)).write_text(Path(path).read_text() + "# end\n")
    assert column(one_step(path)) == cells


@pytest.mark.filterwarnings("ignore:A quoted cell")
@given(st.lists(st.text("ab ,;'\"#\n\\é", min_size=1, max_size=5).map("x{}x".format), min_size=1, max_size=8))
def test_any_text_survives_a_round_trip(cells):
    pd.DataFrame({"x": cells, "a": "go", "r": 1}).to_csv("log.csv", index=False)
    assert column(one_step("log.csv", categories="x")) == cells


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["950", "1.250", "0,5"], ",", [950, 1_250, 0.5]),
        (["950", "1.250"], ",", [950, 1_250]),
        (["1,250.5", "2,000", "−3"], ".", [1_250.5, 2_000, -3]),
        (["NA", "0.5", "NA", "", "n/a", "2.5", "NULL"], ".", [np.nan, 0.5, np.nan, np.nan, np.nan, 2.5, np.nan]),
        (["", ""], ".", [np.nan, np.nan]),
    ],
)
def test_numbers(cells, decimal, expected):
    np.testing.assert_array_equal(column(one_step(written(cells, separator=";"), decimal=decimal)), expected)


@pytest.mark.parametrize(
    ("cells", "decimal"),
    [
        ([f"¥0.{n}" for n in range(10, 40)], "."),
        ([f"0.{n}kg" for n in range(10, 40)], "."),
        (["950", "1,250"], "."),
        (["0,5", "1.25"], ","),
    ],
)
def test_amounts_that_are_not_plain_numbers_are_refused(cells, decimal):
    with pytest.raises(ValueError, match=r"'x' holds .* in row \d, where a finite number is needed"):
        one_step(written(cells, separator=";"), decimal=decimal)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0%", "10%"], ["0%", "10%"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["10", "2.5"], [2.5, 10]),
        (["10", "2", "2.0"], [2, 10]),
        (["none", "5"], ["5", "none"]),
    ],
)
def test_actions_are_labels(cells, labels):
    assert Transitions.from_table(written(cells), None, "x", "r", ends="terminated").schema.action.labels == labels


@pytest.mark.parametrize(
    "ids", [["1.1", "1.10"], [str(2**64 - 1), str(2**64 - 2)], [str(10**20), str(10**20 + 1)], ["07", "7"]]
)
def test_ids_are_kept_as_written(ids):
    assert one_step(written(ids), None, episode="x").terminated.tolist() == [True, True]


def test_long_ids_in_parquet():
    rows = f"({10**20}::DECIMAL(25, 0), 'go', 1), ({10**20 + 1}, 'go', 1)"
    duckdb.sql(f"SELECT * FROM (VALUES {rows}) AS log(x, a, r)").write_parquet("log.parquet")
    assert one_step("log.parquet", None, episode="x").terminated.tolist() == [True, True]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_exact_name_wins_and_the_path_is_no_column(suffix):
    Path("r=1").mkdir()
    table = pd.DataFrame({"R": [7.0, 8.0], "nested": [[1], [2]], "r": [2.0, 3.0], "a": "go"})
    table.to_csv("r=1/log.csv") if suffix == ".csv" else table.to_parquet("r=1/log.parquet")
    assert one_step(f"r=1/log{suffix}", None).rewards.tolist() == [2, 3]


def test_a_parquet_folder_an_arrow_table_and_a_dict():
    columns = {"x": ["p q", "p q", "z"], "a": ["go", "stop", "go"], "r": [1.0, 2.0, 3.0]}
    pd.DataFrame(columns).to_parquet("r=9/log", partition_cols=["x"])
    for source in ("r=9/log", pa.table(columns), columns):
        data = one_step(source)
        assert column(data) == columns["x"]
        assert data.rewards.tolist() == columns["r"]


def in_order(source):
    data = Transitions.from_table(source, None, "a", "r", episode="a", step="x", ends="terminated", duration=1)
    return data.row_numbers.tolist()


@pytest.mark.parametrize(
    "steps",
    [
        ["01/02/23", "30/01/23", "31/01/23"],
        ["02/01/2023", "01/30/2023", "01/31/2023"],
        ["01.02.2023", "30.01.2023", "31.01.2023"],
        ["2023-01-01T09:30:00+00:00", "2023-01-01T10:00:00+02:00", "2023-01-01T09:00Z"],
        ["2024-01", "2023-08", "2023-12"],
        ["01-Dec-23", "01-Aug-23", "01-Sep-23"],
        ["1/13/2023 1:00 PM", "1/13/2023 12:30 AM", "1/13/2023 11:00 AM"],
        ["10", "2", "9.5"],
    ],
)
def test_steps_as_text(steps):
    assert in_order(written(steps)) == [2, 3, 1]


def test_dates_that_could_be_either_are_refused():
    with pytest.raises(ValueError, match="'01/02/23' in row 1, which may have the day or the month first"):
        in_order(written(["01/02/23", "02/01/23"]))


TIMES = pd.to_datetime(["2024-03-01", "2023-01-30", "2023-11-05"])


@pytest.mark.parametrize(
    "steps",
    [TIMES.tz_localize("Europe/Paris"), TIMES.date, *(TIMES.to_period(unit) for unit in "DWMQ"), TIMES - TIMES[1]],
)
def test_steps_in_a_frame(steps):
    assert in_order(pd.DataFrame({"x": steps, "a": "go", "r": 1})) == [2, 3, 1]


def test_zoned_times_in_polars_and_parquet():
    table = pl.from_pandas(pd.DataFrame({"x": TIMES.tz_localize("Europe/Paris"), "a": 0, "r": 1}))
    table.write_parquet("log.parquet")
    assert in_order(table) == in_order("log.parquet") == [2, 3, 1]


def test_a_quotation_mark_that_swallows_rows_is_told():
    Path("log.csv").write_text('note,a,r\n"call back,go,1\nfine,go,2\nscreen 15",go,3\nfine,go,4\n')
    with pytest.warns(UserWarning, match="spans lines that look like rows.*call back"):
        one_step("log.csv", None)
