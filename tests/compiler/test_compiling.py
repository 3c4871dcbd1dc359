"""The cache of compiled code is used, is never stale, and is never needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

PROGRAM = """
import logging, gq_agent
logging.basicConfig(level="INFO")
print(gq_agent.__file__, *gq_agent.QLearningAgent("MDP1", target_policy="greedy", seed=0).learn(100).theta)
"""


@pytest.fixture
def run():
    for source, name in (("gq_agent", "gq_agent"), ("envs", "gq_envs")):
        shutil.copytree(ROOT / source, name, ignore=shutil.ignore_patterns("__pycache__"))

    def run(**variables):
        environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True, env=environment
        )
        assert done.stdout.startswith(str(Path.cwd()))
        return done.stdout, "Compiling" in done.stderr

    return run


def test_an_edit_in_any_file_is_compiled(run):
    first, compiled = run()
    assert compiled and run() == (first, False)
    seen = {first}
    for path, old, new in (
        ("gq_agent/rules/q_learning.py", "delta = step.reward", "delta = 2 * step.reward"),
        ("gq_envs/finite.py", "return outcome.reward", "return -outcome.reward"),
    ):
        Path(path).write_text(Path(path).read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        seen.add(last := run()[0])
    assert len(seen) == 3
    for entry in Path().rglob("*.nbc"):
        entry.write_bytes(b"damaged")
    assert run() == (last, True)


def test_no_writable_cache_folder(run):
    """A file in each folder's place blocks even root."""
    for folder in [path for path in Path().rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    Path("home").touch()
    run(HOME=str(Path("home").absolute()), XDG_CACHE_HOME=str(Path("home/cache").absolute()))
    assert not list(Path().rglob("*.nbi"))
