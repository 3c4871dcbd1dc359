"""Logs on which an estimate is easily wrong."""

import numpy as np
import pytest
from verdicts import drawn

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline


def episodes_of(states, actions, rewards, ends, chances=None):
    return Transitions(states, actions, rewards, np.roll(states, -1), ends, action_probabilities=chances)


def paid_at_the_end(seed, episodes, habits):
    """Nothing matters. A step ends with chance 0.1, and then pays 1 with chance 0.8."""
    rng = np.random.default_rng(seed)
    ends = np.zeros((lasts := rng.geometric(0.1, episodes).cumsum())[-1], bool)
    ends[lasts - 1] = True
    states = rng.integers(len(habits), size=len(ends))
    actions = (habits[states].cumsum(axis=1)[:, :-1] < rng.random((len(ends), 1))).sum(axis=1)
    return episodes_of(states, actions, ends * (rng.random(len(ends)) < 0.8), ends, habits[states, actions])


PAID_AT_THE_END = 0.08 / (1 - 0.99 * 0.9)


@pytest.mark.parametrize("cautious", [True, False])
@pytest.mark.parametrize("judging_seed", [0, 1])
def test_a_pair_that_is_missing_is_not_worth_0(cautious, judging_seed):
    habits = np.random.default_rng(0).dirichlet([0.3] * 20, 600)
    agent = GreedyGQAgent().learn_offline(paid_at_the_end(0, 2_000, habits), cautious=cautious)
    report = evaluate_offline(agent, paid_at_the_end(judging_seed, 2_000, habits))
    assert 0 <= report.interval[0] < PAID_AT_THE_END < report.interval[1] <= 1
    assert report.value == pytest.approx(PAID_AT_THE_END, abs=0.15)
    assert report.verdict == "cannot tell"


def test_importance_sampling_gives_no_interval_where_long_episodes_are_lost():
    habits = np.full((5, 25), 1 / 25)
    report = evaluate_offline(
        GreedyGQAgent().learn_offline(paid_at_the_end(0, 500, habits)), paid_at_the_end(1, 17_000, habits)
    )
    assert np.isnan(report.estimates["importance_sampling"].low)
    assert report.interval[0] < PAID_AT_THE_END < report.interval[1]


def clicks(seed):
    rng = np.random.default_rng(seed)
    nowhere, actions = np.zeros(10_000, int), rng.integers(30, size=10_000)
    return episodes_of(nowhere, actions, rng.random(10_000) < 0.004, nowhere == 0, np.full(10_000, 1 / 30))


@pytest.mark.parametrize("offset", [0, 100])
def test_shuffled_clicks_get_no_verdict(offset):
    reports = [
        evaluate_offline(GreedyGQAgent().learn_offline(clicks(seed)), clicks(seed + offset)) for seed in range(20)
    ]
    assert sum(report.verdict == "cannot tell" for report in reports) >= 19
    assert sum(low <= 0.004 <= high for low, high in (report.interval for report in reports)) >= 19


def four_episodes(seed, n_states):
    """The two rarer actions always pay 100, and the usual ones 50."""
    rng = np.random.default_rng(seed)
    actions = rng.choice(4, 400, p=[0.37, 0.37, 0.13, 0.13])
    states = rng.integers(n_states, size=400) if n_states else rng.random(400)
    return episodes_of(states, actions, np.where(actions < 2, 50.0, 100.0), np.arange(400) % 100 == 99)


def test_four_episodes_are_four_and_their_mean_is_plain():
    data = four_episodes(0, 3)
    report = evaluate_offline(GreedyGQAgent().learn_offline(data), data)
    assert report.episodes == 4
    assert report.logged_value == pytest.approx((data.rewards.reshape(4, 100) @ 0.99 ** np.arange(100)).mean())
    assert report.interval[0] < 100 * (1 - 0.99**100) / 0.01 < report.interval[1]


@pytest.mark.parametrize("n_states", [1, 5, None])
def test_caution_never_overrides_a_certain_gain(n_states):
    for seed in range(10):
        data = four_episodes(seed, n_states)
        assert (GreedyGQAgent().learn_offline(data).predict(data.observations)[0] >= 2).all(), seed


def chain(seed, episodes=2_000):
    """One action of 20 moves on, and the fifth move pays 1. Step 60 ends it with −1, which no column shows."""
    rng, rows = np.random.default_rng(seed), []
    for actions in rng.integers(20, size=(episodes, 60)):
        after = np.cumsum(actions == 0)
        length = min(np.searchsorted(after, 5) + 1, 60)
        last = np.arange(length) == length - 1
        rows.append(
            (np.append(0, after)[:length], actions[:length], last * (1.0 if after[length - 1] == 5 else -1.0), last)
        )
    return episodes_of(*map(np.concatenate, zip(*rows, strict=True)))


@pytest.mark.long
def test_a_time_limit_that_no_column_shows():
    report = evaluate_offline(GreedyGQAgent().learn_offline(chain(0, 500)), chain(1, 1_000))
    assert report.interval[0] < 0.99**4 < report.interval[1] <= 1
    assert report.value == pytest.approx(0.99**4, abs=0.05)
    assert report.verdict == "better"


def test_one_episode_or_equal_rewards_give_no_interval():
    data = four_episodes(0, 3)
    agent, one = GreedyGQAgent().learn_offline(data), four_episodes(1, 3).part(np.arange(400) < 100)
    unpaid = episodes_of(data.observations, data.actions, 0 * data.rewards, data.terminated)
    for report in (evaluate_offline(agent, one), evaluate_offline(agent, unpaid)):
        assert np.isnan(report.interval).all()
        assert report.reason.startswith("No interval can be given")


def test_a_fit_that_feeds_on_itself_is_doubted():
    """In the second log, a loop of well-paid states happens never to end."""
    world, episodes = drawn("Sparse tables", 20)
    training, second = (Transitions.from_table(world.log(episodes, seed), **world.options) for seed in (0, 1))
    agent = GreedyGQAgent().learn_offline(training)
    report = evaluate_offline(agent, second)
    assert report.interval[0] < world.truth(lambda rows: agent.predict(rows)[0], 30_000)[0] < report.interval[1]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_large_log_of_nothing_gets_no_verdict_from_itself(seed):
    log = paid_at_the_end(seed, 17_000, np.full((5, 25), 1 / 25))
    report = evaluate_offline(GreedyGQAgent().learn_offline(log), log)
    low, high = report.interval
    assert PAID_AT_THE_END - 0.08 < low < PAID_AT_THE_END < high < PAID_AT_THE_END + 0.08
    assert report.verdict == "cannot tell"
    assert "More episodes would narrow that" in report.reason
