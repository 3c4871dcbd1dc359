"""Which rows are decisions, and how long each takes."""

import numpy as np
import pandas as pd
import pytest

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline


def read(rows, columns="id x a r end", **options):
    return Transitions.from_table(
        pd.DataFrame(rows, columns=columns.split()), "x", "a", "r", **{"episode": "id"} | options
    )


@pytest.mark.parametrize("filler", [(0.0, 0, 0.0, 1), (2.5, 1, -1.0, 1), (np.nan, None, np.nan, None)])
def test_padding_is_dropped(filler):
    rows = [(1, 1.5, 0, 0.0, 0), (1, 2.5, 1, -1.0, 1), (1, *filler), (1, *filler)]
    rows += [(2, step + 0.5, 0, 1.0, step == 3) for step in range(4)]
    with pytest.warns(UserWarning, match="pad episodes that have ended"):
        data = read(rows, terminated="end")
    assert data.rewards.tolist() == [0, -1, 1, 1, 1, 1]
    assert data.terminated.tolist() == [0, 1, 0, 0, 0, 1]


@pytest.mark.parametrize(("rewards", "ends"), [([1, 0, 0], [1, 1, 1]), ([0, 1, 2], [0, 1, 1])])
def test_a_customers_later_episodes_are_no_padding(rewards, ends):
    assert (
        len(read([(1, 0.5, 0, reward, end) for reward, end in zip(rewards, ends, strict=True)], terminated="end")) == 3
    )


@pytest.mark.parametrize(
    ("options", "terminated"),
    [({"terminated": "end"}, [0, 1, 0]), ({"ends": "truncated"}, [0, 0, 0]), ({"ends": "terminated"}, [0, 1, 1])],
)
def test_a_last_row_may_hold_only_the_final_observation(options, terminated):
    rows = [
        (1, 1.5, 0, 1.0, 0),
        (1, 2.5, 1, 2.0, 0),
        (1, 3.5, None, None, 1),
        (2, 4.5, 0, 3.0, 0),
        (2, 5.5, None, None, None),
    ]
    data = read(rows, **options)
    assert data.rewards.tolist() == [1, 2, 3]
    assert data.terminated.tolist() == terminated
    np.testing.assert_array_equal(data.next_observations[0], data.observations[0] + ~data.terminated)
    assert data.schema.action.labels == [0, 1]


def test_rows_that_are_no_transitions_are_counted():
    assert (
        "2 rows lie where the log cuts"
        in read([(1, 0.5, 0, 1, 0), (1, 0.5, 0, 1, 0), (2, 0.5, 0, 1, 0)], ends="truncated").notes[0]
    )


def test_a_gap_in_the_steps_is_told():
    with pytest.warns(UserWarning, match="'day' holds 1 in row 2, and the next row comes 49 later.*duration='day'"):
        read([(1, 0.5, 0, 1, day) for day in (0, 1, 50)], "id x a r day", step="day", ends="terminated")


@pytest.mark.filterwarnings("error")
def test_months_are_even():
    rows = [(1, 0.5, 0, 1, month) for month in pd.date_range("2024-01-01", periods=5, freq="MS")]
    assert not read(rows, "id x a r day", step="day", ends="terminated").notes


def quick_or_slow(seed):
    """One action pays 1 in 2 days, and the other 3 in 20."""
    slow = np.random.default_rng(seed).random((60, 30)) < 0.5
    days = np.where(slow, 20, 2)
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta((days.cumsum(axis=1) - days).ravel(), "D")
    table = {
        "id": np.arange(60).repeat(30),
        "when": when,
        "days": days.ravel(),
        "a": np.where(slow, "slow", "quick").ravel(),
    }
    return pd.DataFrame(table | {"r": np.where(slow, 3.0, 1.0).ravel()})


TIMED = {"observation": None, "action": "a", "reward": "r", "episode": "id", "step": "when", "ends": "truncated"}


@pytest.mark.parametrize("duration", ["days", "when"])
def test_gamma_is_for_one_unit_of_duration(duration):
    agent = GreedyGQAgent().learn_offline(Transitions.from_table(quick_or_slow(0), **TIMED, duration=duration))
    best = 1 / (1 - 0.99**2)
    assert agent.predict({})[0] == "quick"
    np.testing.assert_allclose(agent.q_values({}), [best, 3 + 0.99**20 * best], rtol=1e-6)
    report = evaluate_offline(agent, quick_or_slow(1))
    assert report.value == pytest.approx(best, rel=0.02)
    assert report.logged_value == pytest.approx(2 / (1 - (0.99**2 + 0.99**20) / 2), rel=0.03)
    assert report.verdict == "better"


def test_uneven_times_are_never_ignored_silently():
    with pytest.warns(UserWarning, match="a slow action looks as good as a quick one"):
        data = Transitions.from_table(quick_or_slow(0), **TIMED)
    assert "uneven gaps" in str(evaluate_offline(GreedyGQAgent().learn_offline(data), data))


def test_durations_are_checked_and_need_the_fit():
    with pytest.raises(ValueError, match="'days' holds -2 in row"):
        Transitions.from_table(quick_or_slow(0).replace({"days": {2: -2}}), **TIMED, duration="days")
    with pytest.raises(ValueError, match="needs the least-squares fit"):
        GreedyGQAgent().learn_offline(Transitions.from_table(quick_or_slow(0), **TIMED, duration="days"), epochs=1)


@pytest.mark.parametrize("longest", [lambda rng: 3, lambda rng: rng.integers(2, 6)], ids=["fixed", "random"])
def test_a_cut_does_not_make_ends_look_likelier(longest):
    """Being pushy pays 1.5 and loses the customer with chance 0.3. Being gentle pays 1, with chance 0.05."""
    rng, rows = np.random.default_rng(0), []
    for customer in range(6_000):
        for _ in range(longest(rng)):
            pushy = rng.random() < 0.5
            rows.append((customer, 0, pushy, 1.5 if pushy else 1.0, rng.random() < (0.3 if pushy else 0.05)))
            if rows[-1][-1]:
                break
    data = read(rows, terminated="end")
    report = evaluate_offline(GreedyGQAgent(gamma=0.95).learn_offline(data), data)
    assert report.value == pytest.approx(1 / (1 - 0.95 * 0.95), rel=0.08)
    assert report.logged_value == pytest.approx(1.25 / (1 - 0.95 * 0.825), rel=0.04)
    assert report.verdict == "better"


def test_a_final_row_as_r_writes_it():
    data = read(
        [(1, 1.5, "0", "1", 0), (1, 2.5, "NA", "NA", 0), (2, 1.5, "1", "1", 0), (2, 2.5, "NA", "0", 0)],
        ends="truncated",
    )
    assert data.schema.action.labels == [0, 1]
    assert len(data) == 2
