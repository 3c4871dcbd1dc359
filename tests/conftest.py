import collections
import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the workers, of which there is one for each core
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

import gq_envs  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the long tests, and every case of the others")


def pytest_collection_modifyitems(config, items):
    """Each new shape of problem takes seconds to compile, so by default some tests run only their quick cases."""
    met, left_out = collections.Counter(), []
    for item in items:
        test = item.path, item.originalname
        quick = item.get_closest_marker("quick_cases")
        if item.get_closest_marker("long") or (quick and met[test] not in quick.args):
            left_out.append(item)
        met[test] += 1
    if not (config.getoption("--all") or any("::" in argument for argument in config.args)):
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """Agents without a seed still differ from each other, but a test gets the same ones each time that it runs."""
    monkeypatch.setattr("gq_agent.agents.base.secrets", SimpleNamespace(randbits=random.Random(0).getrandbits))


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, output (parsed, with --json) and errors."""
    from gq_agent.cli import run

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and out else out, err

    return call


@pytest.fixture
def examples():
    return Path(__file__).parents[1] / "examples"
