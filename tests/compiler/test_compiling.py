"""The cache of compiled code is used, is never stale, and is never needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from helpers import ROOT, stream_of

from gq_agent import Agent
from gq_agent.compiler.pipeline import require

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


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


@pytest.mark.long
def test_only_an_edit_to_a_kernels_own_code_is_compiled(run):
    first, compiled = run()
    assert compiled
    assert run() == (first, False)
    edit("gq_agent/reporting/plots.py", "figure, all_axes = panels(", "figure, all_axes = (panels)(")
    edit("gq_agent/rules/sarsa.py", "delta = step.reward", "delta = 2 * step.reward")
    edit("gq_agent/loops/kernels.py", "@once", "# A comment, which moves every line.\n@once")
    assert run() == (first, False)
    edit("gq_agent/rules/q_learning.py", "delta = step.reward", "delta = 2 * step.reward")
    last, _ = run()
    assert last != first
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


NAME = """
import gq_agent
from gq_agent.compiler.jit import Kernel
from gq_agent.runs.library import library_digest
Kernel.entry = lambda kernel, *_: (names.append(kernel._dispatcher.__qualname__), lambda *_: (0.0, False))[1]
names = []
try:
    gq_agent.Agent("Garnet").learn(0)
finally:
    print(names[-1], library_digest())
"""


def identities(**variables):
    """The name of the fused loop's cache entry, and the library's part of a stored run's key. Nothing is compiled."""
    done = subprocess.run([sys.executable, "-c", NAME], capture_output=True, text=True, env=os.environ | variables)
    return done.stdout.split()


@pytest.mark.parametrize(
    ("path", "old", "new", "kernel_changes", "runs_change"),
    [
        ("gq_agent/engine/step_sizes.py", "_DRIFT_GAIN = 2.0", "_DRIFT_GAIN = 3.0", True, True),
        ("gq_agent/engine/guard.py", "_IDLING_COST = 0.01", "_IDLING_COST = 0.02", True, True),
        ("gq_agent/loops/moves.py", "values.write_values if spec", "values.write_taken if spec", True, True),
        ("gq_agent/engine/vectors.py", "return total * head_share", "return total", True, True),
        ("gq_agent/compiler/simd.py", "builder.fadd", "builder.fsub", True, True),
        ("gq_envs/finite.py", "return outcome.reward", "return -outcome.reward", True, False),
        ("gq_agent/settings.py", "_WIDE_REPLAY = 2.0", "_WIDE_REPLAY = 3.0", False, True),
        ("gq_agent/engine/guard.py", "@inline", "# A comment.\n@inline", False, False),
        ("gq_agent/reporting/plots.py", "import math", "import math, os", False, False),
    ],
)
@pytest.mark.quick_cases(0, 4, 6, 8)
def test_what_an_edit_makes_stale(run, original_identities, path, old, new, kernel_changes, runs_change):
    edit(path, old, new)
    kernel, runs = identities()
    assert (kernel != original_identities[0]) is kernel_changes
    assert (runs != original_identities[1]) is runs_change


@pytest.fixture(scope="module")
def original_identities():
    return identities()


def test_another_processor_has_entries_of_its_own(original_identities):
    assert identities(NUMBA_CPU_NAME="generic")[0] != original_identities[0]


def test_a_private_name_that_numba_lacks_is_an_error():
    with pytest.raises(ImportError, match="needs a numba that has _renamed"):
        require(numba.core.codegen.JITCodeLibrary, "_renamed")


@pytest.mark.parametrize("name", ["MDP3", "Garnet", "gq/MountainCar-v0"])
@pytest.mark.parametrize(
    "settings", [{"alpha": 0.02}, {"radius": 5}, {"textbook": True}, {"textbook": False}, {"regularization": 1}]
)
def test_other_settings_run_the_same_machine_code(name, settings):
    assert stream_of(Agent(name, **settings)).actors.spec == stream_of(Agent(name)).actors.spec


def test_centring_and_the_explorer_run_the_same_machine_code_too():
    plain = Agent("Garnet", centering=False, behavior_policy="epsilon-greedy:0.1", alpha="normalized:0.5")
    assert stream_of(plain).actors.spec == stream_of(Agent("Garnet")).actors.spec
