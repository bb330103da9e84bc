"""Run docs/tutorial.ipynb in a Jupyter kernel. As a program, save it with the new outputs."""

import tempfile
from pathlib import Path

NOTEBOOK = Path(__file__).parents[1] / "docs/tutorial.ipynb"


def executed():
    """The notebook after a run in an empty folder. A cell that fails raises an error."""
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        return nbclient.execute(notebook, cwd=folder, record_timing=False, coalesce_streams=True)


def save(notebook):
    import nbformat

    for cell in notebook.cells:
        if "output-not-saved" in cell.metadata.get("tags", ()):  # large, and GitHub cannot show it
            cell.outputs = []
    nbformat.write(notebook, NOTEBOOK)


if __name__ == "__main__":
    save(executed())
