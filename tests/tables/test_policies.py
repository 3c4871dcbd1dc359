"""What an agent learns from a table, and how it is used afterwards."""

import copy
import importlib.util
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import state_of

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline


def decisions(seed, size=4_000):
    """A loan pays more than nothing to those over 45."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(20, 70, size), "score": rng.uniform(500, 850, size)})
    table["town"], table["offer"] = rng.choice(["x", "y", "z"], size), rng.choice(["loan", "none"], size)
    return table.assign(pay=(table["offer"] == "loan") * np.sign(table["age"] - 45) + rng.normal(0, 0.5, size))


def fitted(table, columns=("age", "score", "town"), **options):
    return GreedyGQAgent().learn_offline(
        Transitions.from_table(table, columns, "offer", "pay", ends="terminated", **options)
    )


def accuracy(agent, rows, should_lend):
    return np.mean((agent.predict(rows)[0] == "loan") == should_lend)


CHANGES = {
    "sentinels": lambda age: age.mask(np.arange(len(age)) % 200 == 0, 9999),
    "skew": lambda age: np.exp(age / 3),
    "gaps": lambda age: age.mask(age.between(50, 60)),
    "times": lambda age: pd.Timestamp("2020-01-01") + pd.to_timedelta(age, "D"),
    "hours": lambda age: pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(len(age)) % 90 + (age - 20) / 50, "D"),
}


@pytest.mark.parametrize("has_trees", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_column_needs_no_cleaning(change, has_trees, monkeypatch):
    if not has_trees:
        monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    table, rows = decisions(0), decisions(1)
    agent = fitted(table.assign(age=CHANGES[change](table["age"])))
    assert accuracy(agent, rows.assign(age=CHANGES[change](rows["age"])), rows["age"] > 45) > (
        0.99 if has_trees else 0.96
    )
    assert ("trees" in agent.fit.chosen) <= has_trees


@pytest.mark.filterwarnings("ignore:Column 'shop'")
def test_trees_find_two_columns_among_forty_and_thousands_of_labels():
    def wide(seed):
        rng, table = np.random.default_rng(seed), decisions(seed, 8_000)
        table = table.assign(
            shop=[f"s{n}" for n in rng.integers(2_800, size=len(table))],
            **{f"n{n}": rng.random(len(table)) for n in range(36)},
        )
        return table.assign(pay=table["pay"] * np.sign(table["score"] - 600))

    table, rows = wide(0), wide(1)
    agent = fitted(table, table.columns.drop(["offer", "pay"]))
    assert agent.fit.chosen.endswith("trees for what each adds")
    assert accuracy(agent, rows, (rows["age"] > 45) == (rows["score"] > 600)) > 0.97
    np.testing.assert_array_equal(copy.deepcopy(agent).q_values(rows), agent.q_values(rows))


def test_a_log_with_no_context():
    agent = fitted(decisions(0).query("age > 45"), None)
    assert agent.predict({})[0] == "loan"
    assert agent.predict(decisions(0, 3))[0].tolist() == ["loan"] * 3
    np.testing.assert_allclose(agent.q_values({}), [1, 0], atol=0.05)
    assert pd.read_csv(agent.export("policy.csv"))["offer"].tolist() == ["loan"]


def with_rule(table):
    eligible = table["score"] >= 680
    return table.assign(eligible=eligible, offer=table["offer"].where(eligible, "none"), pay=table["pay"] * eligible)


@pytest.mark.parametrize("cautious", [True, False])
def test_an_action_is_taken_only_where_it_is_allowed(cautious):
    data = Transitions.from_table(
        with_rule(decisions(0)), ["age", "score"], "offer", "pay", ends="terminated", allowed={"loan": "eligible"}
    )
    agent, rows = copy.deepcopy(GreedyGQAgent().learn_offline(data, cautious=cautious)), with_rule(decisions(1))
    assert accuracy(agent, rows, rows["eligible"] & (rows["age"] > 45)) > 0.99
    assert agent.predict({"age": 60, "score": 800, "eligible": False})[0] == "none"
    assert evaluate_offline(agent, rows).value == pytest.approx(170 / 350 / 2, abs=0.04)


def test_the_fit_counts_only_on_actions_that_will_be_allowed():
    """A bonus pays 10 at the second step, but only after waiting. Taking pays 1."""
    rows, pay = [], {"wait": 0, "take": 1, "bonus": 10}
    for number, (first, second) in enumerate(list(itertools.product(["wait", "take"], pay)) * 20):
        if first == "wait" or second != "bonus":
            rows += [(number, 0, False, first, pay[first]), (number, 1, first == "wait", second, pay[second])]
    table = pd.DataFrame(rows, columns=["id", "step", "ok", "a", "r"])
    data = Transitions.from_table(table, "step", "a", "r", episode="id", ends="terminated", allowed={"bonus": "ok"})
    values = GreedyGQAgent(gamma=1.0).learn_offline(data, cautious=False).q_values({"step": 0, "ok": False})
    np.testing.assert_allclose(values[1:], [2, 10], atol=1e-6)


def test_allowed_is_checked():
    table = with_rule(decisions(0, 100))
    with pytest.raises(ValueError, match="allowed names the action 'lone'"):
        fitted(table, allowed={"lone": "eligible"})
    with pytest.raises(ValueError, match="whose rules cannot change"):
        evaluate_offline(fitted(table), table, allowed={"loan": "eligible"})
    with pytest.warns(UserWarning, match="yet 'loan' was taken"):
        fitted(table.assign(eligible=table["age"] > 30), allowed={"loan": "eligible"})


def test_duration_and_allowed_on_the_command_line(cli):
    with_rule(decisions(0, 600)).assign(id=np.arange(600) // 3, days=2).to_csv("log.csv", index=False)
    roles = "--observation", "age", "--action", "offer", "--reward", "pay", "--episode", "id", "--ends", "terminated"
    summary = cli(
        "train", "--dataset", "log.csv", *roles, "--duration", "days", "--allowed", "loan=eligible", "--json"
    )[1]
    assert summary["table"]["options"]["duration"] == "days"
    assert GreedyGQAgent.load(summary["model"]).predict({"age": 60, "eligible": False})[0] == "none"


def test_explain_names_the_column_that_decides():
    agent = fitted(decisions(0))
    explanation = agent.explain({"age": 60, "score": 700, "town": "x"})
    assert (explanation.action, explanation.runner_up) == ("loan", "none")
    assert explanation.lead == pytest.approx(1, abs=0.15)
    assert next(iter(explanation.columns)) == "age"
    assert explanation.columns == pytest.approx({"age": 1, "score": 0, "town": 0}, abs=0.25)
    assert str(agent.explain({"age": 30, "score": 700, "town": "x"})).startswith("'none' leads 'loan'")


def test_act_and_update_take_rows_and_labels():
    agent, row = fitted(with_rule(decisions(0)), allowed={"loan": "eligible"}), {"age": 60, "score": 800, "town": "x"}
    state = state_of(agent)
    rows = state.values.reader.rows(state.encoded(with_rule(decisions(1, 200)).assign(age=[np.nan, 50] * 100)))[0]
    step_by_step = state.values.basis.values(rows, agent.theta)  # by the code that `act` and `update` run
    np.testing.assert_allclose(step_by_step, state.values.action_values(rows), atol=1e-12)
    assert {agent.act(row | {"eligible": False}) for _ in range(50)} == {"none"}
    with pytest.warns(UserWarning, match="lifts the restriction"):
        for _ in range(50):
            agent.update(row | {"eligible": True}, "loan", -5.0, None, True)
    assert agent.q_values(row | {"eligible": True})[0] < -1
    with pytest.raises(ValueError, match="an action that the model has never seen"):
        agent.update(row | {"eligible": True}, "gift", 0.0, None, True)


def test_a_new_label_in_a_second_log_is_counted():
    agent, later = fitted(decisions(0)), decisions(1)
    later.loc[:9, "town"] = "new"
    with pytest.warns(UserWarning, match="10 of its cells count as unknown"):
        report = evaluate_offline(agent, later)
    assert "10 of its cells" in report.note
    assert report.interval[0] < 0.5 < report.interval[1]


@pytest.mark.filterwarnings("ignore:Column 'town'")
def test_an_update_keeps_what_it_knew_and_learns_what_has_changed():
    agent, rows, later = (
        fitted(decisions(0)),
        decisions(2),
        decisions(1, 2_000).query("town != 'z'").replace("y", "new"),
    )
    options = {"observation": ["age", "score", "town"], "action": "offer", "reward": "pay", "ends": "terminated"}
    agent.learn_offline(Transitions.from_table(later[:30], **options))
    assert accuracy(agent, rows, rows["age"] > 45) > 0.98
    later["pay"] -= 3 * (later["offer"] == "loan") * (later["score"] < 600)
    agent = copy.deepcopy(agent.learn_offline(Transitions.from_table(later, **options)))
    assert accuracy(agent, rows, (rows["age"] > 45) & (rows["score"] >= 600)) > 0.96


def test_one_row_is_read_as_the_table_was():
    table = decisions(0, 1_000)
    table = table.assign(
        age=pd.to_timedelta(table["age"], "D"), score=(table["score"] * 2).map("{:,.0f}".format).str.replace(",", ".")
    )
    agent = fitted(table, decimal=",")
    row = {"age": pd.Timedelta(days=60), "score": "1.250", "town": "x"}
    assert [codes.item() for codes in state_of(agent).encoded(row)] == [60, 1_250, 0]
    assert agent.predict(row)[0] == "loan"


@pytest.mark.parametrize("n_idle", [0, 200])
@pytest.mark.quick_cases(1)
def test_a_function_gets_a_tables_codes_with_no_gaps(n_idle):
    def features(codes):
        assert not np.isnan(codes).any()
        return [1.0, float(codes[0] > 45)]

    table = pd.concat([decisions(0, 400), pd.DataFrame(np.zeros((400, n_idle))).add_prefix("n")], axis=1)
    table.loc[0, "score"] = np.nan
    data = Transitions.from_table(table, table.columns.drop(["offer", "pay"]), "offer", "pay", ends="terminated")
    agent = copy.deepcopy(GreedyGQAgent(None, features).learn_offline(data))
    assert accuracy(agent, table, table["age"] > 45) == 1
