"""The docs' code and the examples run, and the docs' links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
import pytest
from helpers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RUN_APART = ("tutorial.md", "recipes.md")
NEEDS_MORE = ("--scheduler", "reproduce")  # a cluster or a minute; other tests run these


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:The weights are diverging")
@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in RUN_APART], ids=lambda page: page.name)
def test_page(page, cli):
    """A page's blocks run in order. A TOML block is saved under the name in its first line."""
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path(code.splitlines()[0].lstrip("# ")).write_text(code, encoding="utf-8")
        elif language == "sh":
            for line in code.replace("python train.py", "gq-agent train").splitlines():
                if line.startswith("gq-agent") and not any(word in line for word in NEEDS_MORE):
                    status, _, error = cli(*shlex.split(line, comments=True)[1:])
                    assert status == 0, f"{line}: {error}"


def test_links():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_the_tutorial_runs_and_shows_what_it_says():
    notebook = runpy.run_path(str(DOCS / "run_tutorial.py"))["executed"]()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 4
    assert float(re.search(r"exact/J .* → (\S+)", printed)[1]) < 0.02
    assert re.findall(r"diverged in (\d+) of 10", printed) == ["0", "10"]
    assert float(re.search(r"Mean return: (\S+),", printed)[1]) > -110
    assert abs(float(re.search(r"Q-learning − Greedy-GQ +\| (\S+)", printed)[1])) < 5


def test_the_tutorials_notebook_and_page_follow_its_source():
    """If not, run `make tutorial`."""
    source, notebook = (
        [cell.source for cell in jupytext.read(DOCS / name).cells] for name in ("tutorial.py", "tutorial.ipynb")
    )
    assert notebook == source
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    assert [cell for cell in source if cell not in page] == []


def run_python(*arguments):
    """In a process of its own, because these tools patch others, and with their reports home turned off."""
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "PYTHONUTF8": "1"}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", env=os.environ | quiet)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.long
def test_the_recipes_for_optuna_mlflow_and_wandb():
    checks = """
assert mean_return(study.best_params, range(100, 110)) > -170
client, run_id = mlflow.MlflowClient(), mlflow_run.info.run_id
assert [point.step for point in client.get_metric_history(run_id, "exact/J")] == list(range(0, 100_001, 5_000))
assert client.get_run(run_id).data.params["gamma"] == "0.95"
assert [each.path for each in client.list_artifacts(run_id)] == ["model.zip"]
"""
    code = "\n".join(code for language, code in blocks(DOCS / "recipes.md") if language == "python")
    run_python("-c", code + checks)
    (record,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert record.read_bytes().count(b"exact/J") >= 190


@pytest.mark.long
def test_the_recipe_for_rl_zoo():
    shutil.copytree(ROOT / "examples", "examples")
    (commands,) = (code for language, code in blocks(DOCS / "recipes.md") if language == "sh")
    _, played = (run_python(*shlex.split(line)[1:]) for line in commands.splitlines())
    assert float(re.search(r"Mean reward: (\S+)", played)[1]) > -140


def test_own_simulator(examples, capsys):
    runpy.run_path(str(examples / "own_simulator.py"))
    assert "[1 1 0 0]" in capsys.readouterr().out


def test_sb3_script(examples):
    assert runpy.run_path(str(examples / "sb3_script.py"))["mean"] > 400


def test_the_reference_names_everything_public():
    import gq_agent

    text = (DOCS / "api.md").read_text(encoding="utf-8")
    assert [name for name in gq_agent.__all__ if f":: gq_agent.{name}\n" not in text] == []
