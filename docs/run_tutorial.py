"""Run tutorial.py as a notebook, and write it with its output as tutorial.ipynb and tutorial.md."""

import tempfile
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient
from nbconvert import MarkdownExporter

DOCS = Path(__file__).parent
CAPTIONS = (
    "On MDP3, J falls a hundredfold while the TD error levels off",
    "On Baird's problem, Q-learning's J and weights grow without bound, and Greedy-GQ's J falls",
    "Mountain Car's values and greedy actions, over position and speed",
    "The returns of three algorithms rise from −200 to about −100",
)


def executed():
    notebook = jupytext.read(DOCS / "tutorial.py")
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, kernel_name="python3", record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder)
    for number, cell in enumerate(notebook.cells):
        if "outputs" in cell:  # a progress bar leaves empty HTML behind
            cell.outputs = [output for output in cell.outputs if "text/html" not in output.get("data", ())]
        cell.id = f"cell-{number}"  # else they are random, and every line of the file changes
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook.metadata["language_info"] = {"name": "python"}
    return notebook


if __name__ == "__main__":
    notebook = executed()
    nbformat.write(notebook, DOCS / "tutorial.ipynb")
    page, files = MarkdownExporter().from_notebook_node(
        notebook, {"output_files_dir": "images", "unique_key": "tutorial"}
    )
    for old in DOCS.glob("images/tutorial_*.png"):
        old.unlink()
    for name, picture in files["outputs"].items():
        (DOCS / name).write_bytes(picture)
    notice = "<!-- Written by `make tutorial`. Edit tutorial.py. -->\n\n"
    for caption in CAPTIONS:
        page = page.replace("![png]", f"![{caption}]", 1)
    (DOCS / "tutorial.md").write_text(notice + page, "utf-8")
