"""From a table to transitions, and from rows to labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import logged

from gq_agent import GreedyGQAgent, Transitions

CLEAN = """id,day,plan,usage,vip,offer,profit
a,1,basic,1.5,true,yes,10.25
a,2,plus,2.5,true,no,-1.5
b,1,"=SUM(A1), ""x""; DROP",0.25,false,no,3.0
b,2,,4.0,false,yes,4.5
b,3,basic,5.5,false,no,0.5
"""
OPTIONS = {
    "observation": ["plan", "usage", "vip"],
    "action": "offer",
    "reward": "profit",
    "episode": "id",
    "step": "day",
}
ODD = '=SUM(A1), "x"; DROP'


def read(text=CLEAN, **changes):
    Path("log[1].csv").write_bytes(text.encode())
    return Transitions.from_table("log[1].csv", **OPTIONS | {"ends": "terminated"} | changes)


def frame():
    read()
    return pd.read_csv("log[1].csv")


def assert_clean(data):
    assert [column.labels for column in data.schema.columns] == [["", ODD, "basic", "plus"], None, [0, 1]]
    assert data.schema.action.labels == ["no", "yes"]
    np.testing.assert_array_equal(data.observations, [[2, 3, 1, 0, 2], [1.5, 2.5, 0.25, 4, 5.5], [1, 1, 0, 0, 0]])
    assert data.next_observations[1][~data.terminated].tolist() == [2.5, 4, 5.5]
    assert data.actions.tolist() == [1, 0, 0, 1, 0]
    assert data.rewards.tolist() == [10.25, -1.5, 3, 4.5, 0.5]
    assert data.terminated.tolist() == [False, True, False, False, True]
    assert not data.truncated.any()


def test_every_source_gives_the_same_transitions_in_any_row_order():
    shuffled = frame().iloc[[3, 0, 4, 2, 1]]
    shuffled.to_csv("shuffled.csv", index=False)
    pl.read_csv("shuffled.csv").write_parquet("log.parquet")
    timed = shuffled.assign(day=pd.to_datetime("2024-01-01") + pd.to_timedelta(shuffled["day"], "D"))
    timed.to_csv("timed.csv", index=False)
    sources = shuffled, shuffled.convert_dtypes(), pl.read_csv("shuffled.csv"), Path("log.parquet"), timed, "timed.csv"
    for source in sources:
        assert_clean(Transitions.from_table(source, **OPTIONS, ends="terminated"))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Offers, by day\n" + text,
        lambda text: "Offers,,,,,,\n\n" + text + "# end\n   \n",
        lambda text: text.replace("\n", "\r\n", 2),
        lambda text: text.replace("\nb,1", "\n\n,,,,,,\nb,1") + "\n\n",
        lambda text: text.replace("plan,usage", "PLAN, Usage ").replace("true", "TRUE"),
        lambda text: frame().to_csv(sep=";", index=False),
    ],
)
def test_a_file_as_people_save_it(change):
    assert_clean(read(change(CLEAN)))


def test_decimal_commas_are_named_and_then_read():
    text = frame().to_csv(sep=";", decimal=",", index=False)
    with pytest.raises(ValueError, match=r"'profit' holds '10,25' in row 1.*decimal"):
        read(text)
    assert_clean(read(text, decimal=","))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "2.5x", "'usage' holds '2.5x' in row 2"),
        ("2.5", "inf", "'usage' holds inf in row 2"),
        ("plus,2.5,", "plus,", "Row 2 of .* too few cells"),
        ("plus,2.5,", "plus,2,5,", "Row 2 of .* too many cells"),
        ("4.5", "", "'profit' is empty in row 4"),
        ("true,no", "true,", "'offer' is empty in row 2"),
        ("b,3", "b,2", "'day' holds 2 in row 5, as another row"),
        ("b,3", ",3", "'id' is empty in row 5"),
        ("true,yes", "true,Yes", "'offer' holds 'Yes' in row 1.*almost the same"),
        ("vip,offer", "usage,offer", "More than one column is called 'usage'"),
        ("usage", "use", "no column 'usage'"),
    ],
)
def test_a_fault_is_named_by_its_column_and_row(old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new))


def test_the_last_row_is_never_guessed():
    with pytest.raises(ValueError, match="last row"):
        read(ends=None)
    cut = read(ends="truncated")
    assert cut.rewards.tolist() == [10.25, 3, 4.5]
    assert cut.truncated.tolist() == [True, False, True]
    flagged = Transitions.from_table(frame().assign(left=[0, 1, 0, 0, 0]), **OPTIONS, terminated="left")
    assert flagged.terminated.tolist() == [0, 1, 0, 0]
    assert flagged.truncated.tolist() == [0, 0, 0, 1]


def test_rows_that_name_their_next_state_give_the_arrays_values():
    data = logged("FrozenLake-v1", 30_000)
    table = pd.DataFrame({"s": data.observations, "a": data.actions, "r": data.rewards, "end": data.terminated})
    table["next"] = np.where(data.terminated, np.nan, data.next_observations)
    from_table = Transitions.from_table(table, "s", "a", "r", "next", terminated="end")
    states, expected = np.unique(data.observations), GreedyGQAgent().learn_offline(data)
    found = GreedyGQAgent().learn_offline(from_table).q_values({"s": states})
    np.testing.assert_allclose(found, expected.q_values(states), atol=1e-6)
    with_env = GreedyGQAgent("FrozenLake-v1").learn_offline(from_table)
    np.testing.assert_allclose(with_env.q_values(states), found, atol=1e-6)


def test_a_saved_model_takes_rows_and_gives_labels():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": range(3000), "kind": rng.choice(["x", "y"], 3000), "size": rng.choice([10, 20, 40], 3000)}
    )
    table["act"] = rng.choice(["go", "stop"], 3000)
    table["pay"] = (table["act"] == "go") * np.where(table["kind"] == "x", 1, -1) + rng.normal(size=3000)
    data = Transitions.from_table(table, ["kind", "size"], "act", "pay", episode="id", ends="terminated")
    GreedyGQAgent().learn_offline(data).save("model")
    agent, rows = GreedyGQAgent.load("model"), {"Size": [10, 37], "kind": ["x", "y"], "other": [0, 0]}
    for form in (rows, pd.DataFrame(rows), pl.DataFrame(rows), pd.DataFrame(rows).to_dict("records")):
        assert agent.predict(form)[0].tolist() == ["go", "stop"]
    assert agent.predict({"kind": "y", "size": 20})[0] == agent.predict(pd.DataFrame(rows).iloc[1])[0] == "stop"
    assert agent.action_labels == ["go", "stop"]
    np.testing.assert_allclose(agent.q_values(rows), [[1, 0], [-1, 0]], atol=0.2)
    with pytest.warns(UserWarning, match="'kind' holds 'z' in row 2, which the model has never seen. In all, 2 of"):
        values = agent.q_values({"kind": ["x", "z", "w"], "size": [10, 10, 10]})
    np.testing.assert_allclose(values, [[1, 0], [0, 0], [0, 0]], atol=0.25)
