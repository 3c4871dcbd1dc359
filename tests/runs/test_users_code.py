"""Users' rules, policies, feature maps and functions: they run everywhere, and nothing stale stands in for them."""

import contextlib
import importlib
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, ROOT, random_mdp

from gq_agent import (
    Agent,
    FeatureMap,
    GreedyGQAgent,
    Policy,
    PolicyCode,
    Rule,
    check,
    compare,
    inline,
    load_results,
    sweep,
)
from gq_agent.features.encoder import Encoder
from gq_agent.features.grid import GridEncoder

PLUGIN = """
from gq_agent import Policy, PolicyCode, Rule, inline

SHARE, ACTION = 0.5, 0

class Slow(Rule):
    constants = {"extra": 0.0}

    @staticmethod
    def update(step, theta, alpha, extra):
        delta = step.reward + extra + step.discount * step.backup(theta).value - step.q
        theta.add(SHARE * alpha * delta, step.phi)
        return delta

class Fixed(Policy):
    name, cache_key = "fixed", "v1"

    @staticmethod
    def compile(n_actions, masked):
        @inline
        def pick(q, parameter, out):
            for action in range(n_actions):
                out[action] = action == ACTION
            return q[ACTION]

        return PolicyCode(pick, pick)

def features(state):
    return [1.0, SHARE * state / 4]
"""


@pytest.fixture
def plugin(monkeypatch):
    """Writes the module with some edits, and imports it afresh."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for family in (Rule, Policy):
        monkeypatch.setattr(family, "kinds", dict(family.kinds))

    def load(old="", new=""):
        Path("plugin.py").write_text(PLUGIN.replace(old, new) if old else PLUGIN)
        sys.modules.pop("plugin", None)
        importlib.invalidate_caches()
        return importlib.import_module("plugin")

    yield load
    sys.modules.pop("plugin", None)


def test_the_example_rule_is_greedy_gq_when_it_has_no_momentum(examples):
    rule = runpy.run_path(str(examples / "own_rule.py"))["MomentumGreedyGQ"]
    each = compare("MDP3", ["greedy-gq", rule], 2, 2000, momentum=0.0, workers=1).results.arrays()["theta"]
    np.testing.assert_allclose(each[1], each[0], atol=1e-12)


def test_a_rules_declaration_gives_its_options_logs_and_storage(plugin, cli):
    module = plugin()
    arguments = [
        "train",
        "--env",
        "MDP3",
        "--algo",
        "plugin:Slow",
        "--rule-option",
        "extra=2",
        "--steps",
        500,
        "--seed",
        0,
        "--json",
    ]
    summary = cli(*arguments)[1]
    assert summary["settings"]["extra"] == 2
    expected = Agent("MDP3", algorithm=module.Slow, extra=2, seed=0).learn(500).theta
    np.testing.assert_array_equal(Agent.load(summary["model"]).theta, expected)
    del Rule.kinds["slow"]
    with pytest.raises(ValueError, match=r"load\(path, algorithm=...\)"):
        Agent.load(summary["model"])
    assert Agent.load(summary["model"], algorithm=module.Slow).num_timesteps == 500


def test_a_wrong_declaration_is_named(plugin):
    with pytest.raises(TypeError, match=r"update\(step, theta, alpha, extra\)"):
        Agent("MDP3", algorithm=plugin("alpha, extra):", "alpha):").Slow)


def test_a_sweep_runs_again_exactly_when_the_users_code_has_changed(plugin):
    def run(module, workers=1):
        grid = {"algorithm": [module.Slow], "features": [module.features]}
        report = sweep("MDP3", grid, 2, 50, target_policy="fixed", workers=workers)
        return report.summary["new_runs"], report.results.arrays()["theta"][0, 0, -1].tolist()

    new, theta = run(plugin())
    assert new == 2
    assert run(plugin("SHARE, ACTION =", "# a comment\nSHARE, ACTION =")) == (0, theta)
    changed = run(plugin("= 0.5, 0", "= 0.5, 1"), workers=2)
    module = plugin()
    module.SHARE = 0.25  # as in a notebook: no file changes
    in_place = run(module)
    assert changed[0] == in_place[0] == 2
    assert len({tuple(each) for each in (theta, changed[1], in_place[1])}) == 3
    assert len(load_results("logs/sweep_MDP3").jobs) == 3


def test_a_sweep_runs_again_when_a_named_file_or_the_library_has_changed(examples, monkeypatch):
    def new_runs():
        return sweep("FiniteMDP", seeds=1, steps=100, env_options={"path": "my.toml"}).summary["new_runs"]

    text = (examples / "river_swim.toml").read_text()
    Path("my.toml").write_text(text)
    assert [new_runs(), new_runs()] == [1, 0]
    Path("my.toml").write_text(text.replace("0.005", "0.5"))
    assert new_runs() == 1
    monkeypatch.setattr("gq_agent.runs.jobs.library_digest", lambda: "a later release")
    assert new_runs() == 1


def test_a_sweep_adds_to_a_store_of_format_1_and_keeps_what_it_held():
    Path("logs/sweep_MDP3").mkdir(parents=True)
    shutil.copy(DATA / "format_1" / "results.sqlite", "logs/sweep_MDP3")
    earlier = load_results("logs/sweep_MDP3").jobs
    sweep("MDP3", seeds=1, steps=100)
    *kept, added = load_results("logs/sweep_MDP3").jobs
    np.testing.assert_array_equal([job.curves("J") for job in kept], [job.curves("J") for job in earlier])
    assert added.thetas.shape == (1, 51, 2)


def test_machine_code_is_kept_under_a_cache_key_and_never_stale(plugin):
    program = "import logging, plugin, gq_agent as gq; logging.basicConfig(level='INFO'); print(gq.QLearningAgent('MDP1', target_policy='fixed', seed=0).learn(50).theta)"  # fmt: skip # noqa: E501

    def run(*edit):
        plugin(*edit)
        done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True, check=True)
        return done.stdout, "Compiling" in done.stderr

    first = run()[0]
    assert run() == (first, False)
    assert run('"v1"', f'"{Path.cwd().as_posix()}"') == (first, True)
    assert run("= 0.5, 0", "= 0.5, 1")[0] != first


def test_a_policy_is_one_class_and_check_does_not_guess_about_it():
    class Last(Policy):
        @staticmethod
        def compile(n_actions, masked):
            @inline
            def last(q, _, out):
                for action in range(n_actions):
                    out[action] = action == n_actions - 1
                return q[n_actions - 1]

            return PolicyCode(last, last)

    mdp = random_mdp(0)
    agent = GreedyGQAgent(mdp, target_policy=Last(), gamma=0.5, behavior_policy="uniform", seed=0).learn(200_000)
    np.testing.assert_allclose(agent.q_values(np.arange(4))[:, 1], mdp.policy_values(np.ones(4), 0.5), atol=0.1)
    assert check("MDP3", target_policy=Last()).assumptions[3].holds is None


@dataclass(frozen=True)
class Powers(FeatureMap):
    degree: int = 2

    def compile(self, n_values):
        size = self.degree + 1

        @inline
        def write(observation, out):
            for power in range(size):
                out[power] = observation[0] ** power

        return size, write


@pytest.mark.long
def test_a_feature_map_is_one_class():
    mdp = random_mdp(0)
    agent = GreedyGQAgent(mdp, Powers(3), gamma=0.5, alpha=1e-4, beta=1e-4, seed=0).learn(500)
    by_function = GreedyGQAgent(
        mdp, lambda state: state ** np.arange(4), gamma=0.5, alpha=1e-4, beta=1e-4, seed=0
    ).learn(500)
    np.testing.assert_allclose(agent.theta, by_function.theta, atol=1e-12)
    agent.save("model")
    np.testing.assert_array_equal(GreedyGQAgent.load("model", features=Powers(3)).q_values(2), agent.q_values(2))
    assert [sweep(mdp, {"features": [Powers(degree)]}, 1, 50).summary["new_runs"] for degree in (3, 3, 1)] == [1, 0, 1]


def test_an_encoder_subclass_never_replaces_its_parent():
    class Mine(GridEncoder):
        pass

    assert Encoder.kinds["grid"] is GridEncoder


@contextlib.contextmanager
def cluster(n_workers, worker_path=None):
    """Yields the address of a scheduler that cannot import gq-agent. Its workers run in an empty folder."""
    from distributed import Client

    for name in ("gq_agent", "elsewhere"):
        Path("blocked", name).mkdir(parents=True)
    Path("blocked/gq_agent/__init__.py").write_text("raise ImportError('not installed')")
    dask, quiet = [sys.executable, "-m", "dask"], {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        str(Path("scheduler.json").absolute()),
    ]
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *local], cwd="blocked", **quiet)]
    variables = os.environ | ({"PYTHONPATH": str(worker_path)} if worker_path else {})
    worker = [*dask, "worker", "--no-nanny", "--nthreads", "1", *local]
    processes += [subprocess.Popen(worker, cwd="blocked/elsewhere", env=variables, **quiet) for _ in range(n_workers)]
    try:
        with Client(scheduler_file="scheduler.json", timeout=60) as client:
            if n_workers:
                client.wait_for_workers(n_workers, timeout=60)
            yield client.scheduler.address
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.long
def test_users_code_travels_to_dask_workers(plugin):
    module = plugin()
    settings = {
        "algorithm": module.Slow,
        "features": module.features,
        "target_policy": "fixed",
        "seeds": 2,
        "steps": 50,
    }
    with cluster(1) as address:
        there = sweep("MDP3", scheduler=address, logdir="there", **settings).results.arrays()
    np.testing.assert_array_equal(there["theta"], sweep("MDP3", **settings).results.arrays()["theta"])


def test_a_dask_worker_with_another_library_is_refused():
    shutil.copytree(ROOT / "gq_agent", "other/gq_agent", ignore=shutil.ignore_patterns("__pycache__"))
    Path("other/gq_agent/engine/addition.py").write_text("CHANGE = 1")
    with cluster(1, Path("other").absolute()) as address, pytest.raises(ImportError, match=r"refused.*differs"):
        sweep("MDP3", seeds=1, steps=50, scheduler=address)
    assert not load_results("logs/sweep_MDP3").jobs[0].trials


def test_a_scheduler_with_no_workers_gets_one_line(cli, monkeypatch):
    monkeypatch.setattr("gq_agent.runs.cluster._PATIENCE", 2)
    with cluster(0) as address:
        status, _, error = cli("sweep", "--env", "MDP3", "--scheduler", address)
    assert status == 1
    assert "has no workers" in error


class NoReturn(Rule):
    @staticmethod
    def update(step, theta, alpha):
        theta.add(alpha, step.phi)


class ArrayArithmetic(Rule):
    @staticmethod
    def update(step, theta, alpha):
        theta += alpha * step.phi
        return 0.0


@pytest.mark.parametrize(
    ("rule", "said"), [(NoReturn, "must return the TD error"), (ArrayArithmetic, "at `theta += alpha * step.phi`")]
)
def test_a_mistake_in_a_rule_is_told_in_one_line(rule, said):
    with pytest.raises(TypeError) as raised:
        Agent("MDP3", algorithm=rule).learn(1)
    assert said in str(raised.value)
    assert "\n" not in str(raised.value)


def test_compare_says_which_defaults_differ():
    report = compare("gq/MountainCar-v0", ["q-learning", "double-q"], seeds=1, steps=100, workers=1)
    assert "trace_decay is 0.8 for Q-learning; 0.0 for Double Q. Set it, to compare the rules alone." in report.notes
