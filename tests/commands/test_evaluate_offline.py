"""Estimates from logs, against simulators whose truth is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import logged, random_mdp
from simulators import Machines

from gq_agent import GreedyGQAgent, Transitions, evaluate_offline
from logs import data_of, true_value


def bandit(seed, effect=0.0, size=600, explores=True):
    """Episodes of one step. Action 1 pays `effect` more than action 0."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(20, size=size), rng.integers(2, size=size) * explores
    chances = np.full(size, 0.5 if explores else 1.0)
    rewards = effect * actions + rng.normal(size=size)
    return Transitions(states, actions, rewards, states, states >= 0, action_probabilities=chances)


def test_a_better_policy_is_found_valued_and_called_better():
    simulator = Machines()
    agent = GreedyGQAgent().learn_offline(data_of(simulator, 2_000, 1.0, 0))
    report, truth = evaluate_offline(agent, data_of(simulator, 4_000, 1.0, 1)), true_value(simulator, agent)
    logging = simulator.value(simulator.logging(1.0))
    assert truth - logging > 0.7 * (simulator.value(simulator.best) - logging)
    assert report.value == pytest.approx(truth, rel=0.1)
    assert report.logged_value == pytest.approx(logging, rel=0.05)
    assert report.interval[0] < truth < report.interval[1]
    assert report.verdict == "better"
    assert report.note is None


@pytest.mark.parametrize("time_limit", [-1, 3])
def test_all_three_estimates_match_a_known_model(time_limit):
    mdp = random_mdp(0, 5, 2, ending=0.4)
    agent = GreedyGQAgent(mdp, gamma=0.9, seed=0).learn(50_000)
    data = logged(mdp, 60_000, max_episode_steps=time_limit)
    data.action_probabilities = np.full(len(data), 0.5)
    report = evaluate_offline(agent, data)
    for name in ("fitted", "importance_sampling", "doubly_robust"):
        mean, low, high = report.estimates[name]
        assert abs(mean - mdp.initial @ mdp.optimal_values(0.9)) < high - low < (0.3 if name == "fitted" else 1.0), name


def test_training_rows_do_not_flatter_a_policy_that_fitted_noise():
    reports = []
    for seed in range(40):
        agent = GreedyGQAgent().learn_offline(data := bandit(seed), cautious=False)
        reports.append(evaluate_offline(agent, data))
    assert all("trained on these" in report.note for report in reports)
    assert abs(np.mean([report.value for report in reports])) < 0.04  # scored naively, it is 0.15
    assert sum(report.verdict == "better" for report in reports) <= 3
    assert sum(low < 0 < high for low, high in (report.interval for report in reports)) >= 33


def test_episodes_that_trained_it_are_left_out_of_a_larger_log():
    data = bandit(0, size=2_000)
    report = evaluate_offline(GreedyGQAgent().learn_offline(data.part(np.arange(2_000) % 4 == 0)), data)
    assert report.episodes == 1_500
    assert "500 of these" in report.note


def test_worse_and_cannot_tell():
    agent = GreedyGQAgent().learn_offline(bandit(0, effect=2.0))
    assert evaluate_offline(agent, bandit(1, effect=-2.0)).verdict == "worse"
    uncovered = evaluate_offline(agent, bandit(1, explores=False))
    assert uncovered.verdict == "cannot tell"
    assert "never tried" in uncovered.reason


def test_another_file_may_lack_a_category():
    simulator = Machines()
    table = simulator.log(600, 1.0, 0)
    agent, other = GreedyGQAgent().learn_offline(data_of(simulator, 600, 1.0, 1)), table[table["model"] == "B-7"]
    assert (
        evaluate_offline(agent, other).value
        == evaluate_offline(agent, Transitions.from_table(other, **simulator.options)).value
    )
    assert evaluate_offline(agent, other).logged_value < evaluate_offline(agent, table).logged_value


def test_three_commands(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": range(900), "kind $x$": rng.choice(["=a", "$b^$"], 900), "act": rng.choice(["-5%", "_no"], 900)}
    )
    table.assign(pay=(table["act"] == "-5%") + rng.normal(size=900)).to_csv("log.csv", index=False)
    roles = "--action", "act", "--reward", "pay", "--episode", "id"
    assert "last row" in cli("train", "--dataset", "log.csv", "--observation", "kind $x$", *roles)[2]
    assert (
        "least-squares"
        in cli("train", "--dataset", "log.csv", "--observation", "kind $x$", *roles, "--ends", "terminated")[1]
    )
    report = cli("evaluate", "log_greedy-gq_1", "--dataset", "log.csv", "--json")[1]
    assert report["verdict"] == "better"
    assert Path(report["picture"]).exists()
    assert "Choose another name" in cli("export", "log_greedy-gq_1", "log.csv")[2]
    assert cli("export", "log_greedy-gq_1", "policy.csv")[0] == 0
    assert pd.read_csv("policy.csv").iloc[:, :2].values.tolist() == [["$b^$", "'-5%"], ["'=a", "'-5%"]]


@pytest.mark.parametrize("online", [False, True])
def test_the_training_log_cannot_judge_an_agent_that_has_learnt_more(online):
    data = logged("MDP3", 3_000, max_episode_steps=20)
    agent = GreedyGQAgent("MDP3", seed=0).learn_offline(data, 1, cautious=False)
    agent.learn(10) if online else agent.learn_offline(logged("MDP3", 3_000, seed=1, max_episode_steps=20), 1)
    with pytest.raises(ValueError, match="from more besides"):
        evaluate_offline(agent, data)


def test_training_episodes_are_known_though_they_repeat():
    def clicks(seed):
        data = bandit(seed, size=2_000)
        return Transitions(data.observations, data.actions, data.rewards > 1, data.observations, data.terminated)

    agent, later = GreedyGQAgent().learn_offline(clicks(0)), np.arange(2_000) >= 100
    assert "trained on these" in evaluate_offline(agent, clicks(0).part(later)).note
    assert evaluate_offline(agent, clicks(1)).note is None
    with pytest.raises(ValueError, match="from more besides"):
        evaluate_offline(agent.learn_offline(clicks(1)), clicks(1))
