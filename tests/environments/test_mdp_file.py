import unicodedata
from pathlib import Path

import numpy as np
import pytest

from gq_agent import FiniteMDP, GreedyGQAgent, QLearningAgent, check, make_env
from gq_agent.support import limits

TEXT = """\
states = ["neuf", "usé", "fin"]
actions = ["garder", "jeter"]
terminal = ["fin"]
start = "neuf"
gamma = 0.9
behavior_policy = { garder = 0.75, jeter = "1/4" }
transitions = [
  { state = "neuf", action = "garder", next = "neuf", probability = 0.333, reward = 3 },
  { state = "neuf", action = "garder", next = "usé", probability = 0.333 },
  { state = "neuf", action = "garder", next = "fin", probability = 0.333 },
  { state = "usé", action = "garder", next = "usé", reward = -1 },
  { state = "*", action = "jeter", next = "fin", reward = 0.5 },
]
"""


def read(data):
    Path("problem.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return FiniteMDP.from_file("problem.toml")


def test_what_is_typed_is_what_is_modelled():
    mdp = read(TEXT)
    np.testing.assert_allclose(mdp.transitions[:2], [[[1 / 3] * 3, [0, 0, 1]], [[0, 1, 0], [0, 0, 1]]])
    np.testing.assert_allclose(mdp.rewards, [[1, 0.5], [-1, 0.5], [0, 0]])
    np.testing.assert_allclose(mdp.optimal_values(0.9), [1.15 / 0.7, 0.5, 0])
    settings = GreedyGQAgent("problem.toml").settings
    assert mdp.initial.tolist() == [1, 0, 0]
    assert mdp.state_names[1] == "usé"
    assert settings["gamma"] == 0.9
    assert settings["behavior_policy"] == "0.75,0.25"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace('next = "usé"', unicodedata.normalize("NFD", 'next = "usé"')),
        TEXT.replace("0.333", '"1/3"'),
    ],
    ids=["Notepad", "PowerShell", "decomposed accents", "fractions"],
)
def test_files_as_people_save_them(data):
    mdp, clean = read(data), read(TEXT)
    np.testing.assert_allclose(mdp.transitions, clean.transitions, atol=1e-15)
    assert mdp.state_names == clean.state_names


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.333, reward", "0.2, reward", "State 'neuf', action 'garder': the probabilities sum to 0.866"),
        (
            'next = "usé", reward',
            'next = "use", reward',
            r"Row 4 .*state 'usé', action 'garder'.* unknown state 'use'. Did you mean 'usé'",
        ),
        ("reward = 3", "rewrd = 3", "unknown key 'rewrd'. Did you mean 'reward'"),
        ("gamma", "gama", "unknown key 'gama'. Did you mean 'gamma'"),
        ('"*"', '"neuf"', "State 'usé', action 'jeter' has no transitions"),
        ("reward = -1", "reward = nan", "Row 4 .*reward.* nan"),
        ("reward = -1", "probability = -1", "Row 4 .*probability.* -1"),
        ('"usé", "fin"]', '"usé", "usé", "fin"]', "'usé' is listed twice"),
        ('start = "neuf"', 'start = "fin"', "not terminal"),
        ("0.9", "0,9", "line 5.*gamma = 0,9"),
        ('"*", action = "jeter"', '"fin", action = "jeter"', "Row 5 .*leaves a terminal state"),
        ("0.75", "0.5", "behavior_policy sum to 0.75"),
        (
            "gamma = 0.9",
            'features = [{ state = "*", action = "garder", values = [1] }]',
            "action 'jeter' has no features",
        ),
    ],
)
def test_errors_name_the_place_and_the_value(old, new, message):
    with pytest.raises(ValueError, match=f"problem.toml: .*{message}"):
        read(TEXT.replace(old, new, 1))


def test_other_encodings_and_huge_files_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"line 1 .*Save the file as UTF-8"):
        read(TEXT.encode("cp1252"))
    monkeypatch.setattr(limits, "MDP_FILE_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        read(TEXT)


@pytest.mark.parametrize(("name", "best"), [("machine_replacement", [0, 0, 1, 1]), ("river_swim", [1] * 6)])
def test_the_examples_are_learnt(examples, name, best):
    agent = GreedyGQAgent(examples / f"{name}.toml", seed=0).learn(100_000)
    assert agent.predict(np.arange(len(best)))[0].tolist() == best
    assert agent.objective().regret(agent.theta) == 0 < agent.objective().regret(0 * agent.theta)


@pytest.mark.filterwarnings("ignore:The weights are diverging")
def test_theta_to_two_theta(examples):
    path = examples / "theta_to_2theta.toml"
    assert abs(GreedyGQAgent(path, seed=0).learn(100_000).theta[0]) < 1e-3
    assert QLearningAgent(path, seed=0).learn(100_000).theta[0] > 1e6
    assert check(path).q_learning_unstable


def test_check_on_the_papers_problems():
    mdp3, baird = check("MDP3"), check("Baird")
    assert mdp3.all_hold
    assert mdp3.q_learning_unstable is False
    assert "All four" in str(mdp3)
    features = make_env("MDP3").unwrapped.agent_defaults["features"].reshape(8, 2)
    figures = {name: value for finding in mdp3.assumptions for name, value in finding.figures.items()}
    assert figures["smallest_eigenvalue"] == pytest.approx(np.linalg.eigvalsh(features.T @ features / 8)[0], rel=1e-2)
    assert (figures["mixing_rate"], figures["k1"], figures["k2"]) == pytest.approx((0.5, 2, 8))
    assert [finding.holds for finding in baird.assumptions] == [False, False, True, False]
    assert baird.q_learning_unstable
    assert baird.assumptions[0].figures["rank"] == 14
    assert "unstable" in str(baird)


def test_check_finds_cycles_gaps_and_what_it_cannot_know():
    cycle = FiniteMDP(np.eye(2)[::-1, None].repeat(2, axis=1), np.zeros((2, 2)))
    mixing = check(cycle, behavior_policy=[1, 0]).assumptions[2]
    assert not mixing.holds
    assert mixing.figures["unvisited_pairs"] == 2
    assert "periodic" in mixing.explanation
    assert [finding.holds for finding in check("MountainCar-v0").assumptions] == [None, True, None, False]
    assert check("Taxi-v4", behavior_policy="uniform").assumptions[2].figures["unvisited_pairs"] == 0
    large = check("Garnet", {"states": 2500, "branching": 20}, behavior_policy="uniform")
    assert large.assumptions[2].holds
    assert large.q_learning_unstable is False


@pytest.mark.parametrize("name", ["Baird", "theta_to_2theta.toml"])
def test_default_step_sizes_are_stable_on_a_users_counterexample(examples, name):
    known = make_env(examples / name if "." in name else name).unwrapped.mdp
    given = {key: known.defaults[key] for key in ("features", "behavior_policy", "theta0")}
    agent = GreedyGQAgent(FiniteMDP(known.transitions, known.rewards), seed=0, **given).learn(50_000)
    assert agent.objective().value(agent.theta) < 0.01
    assert not agent.diverged
