from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def plots(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.notebooks
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_what_it_was_saved_with(path):
    notebook = nbformat.read(path, as_version=4)
    saved = plots(notebook)
    nbclient.execute(notebook, cwd=path.parent, timeout=600)
    assert plots(notebook) == saved > 0
