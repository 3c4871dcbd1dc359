"""Run tutorial.py as a notebook, and write it with its output as tutorial.ipynb and tutorial.md."""

import tempfile
from pathlib import Path

import jupytext
import nbformat
from nbclient import NotebookClient
from nbconvert import MarkdownExporter

DOCS = Path(__file__).parent


def executed():
    notebook = jupytext.read(DOCS / "tutorial.py")
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, kernel_name="python3", record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder)
    for number, cell in enumerate(notebook.cells):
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
    (DOCS / "tutorial.md").write_text(notice + page.replace("![png]", "![The picture that this code draws]"), "utf-8")
