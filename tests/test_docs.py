"""The docs' code and the examples run, and the docs' links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = ("--scheduler", "reproduce")  # a cluster or a minute; other tests run these


@pytest.mark.filterwarnings("ignore:The weights are diverging")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, cli):
    """A page's blocks run in order. A TOML block is saved under the name in its first line."""
    shutil.copytree(ROOT / "examples", "examples")
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path(code.splitlines()[0].lstrip("# ")).write_text(code, encoding="utf-8")
        elif language == "sh":
            for line in code.replace("python train.py", "gq-agent train").splitlines():
                if line.startswith("gq-agent") and not any(word in line for word in NEEDS_MORE):
                    status, _, error = cli(*shlex.split(line, comments=True)[1:])
                    assert status == 0, f"{line}: {error}"
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_own_simulator(examples, capsys):
    runpy.run_path(str(examples / "own_simulator.py"))
    assert "[1 1 0 0]" in capsys.readouterr().out


def test_sb3_script(examples):
    assert runpy.run_path(str(examples / "sb3_script.py"))["mean"] > 400


def test_the_reference_names_everything_public():
    import gq_agent

    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [name for name in gq_agent.__all__ if f"`{name}" not in text] == []
