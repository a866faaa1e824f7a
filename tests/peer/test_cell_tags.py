"""Tags that change how a notebook's cell is run, with nbclient's meanings."""

import nbformat
import pytest
from harness import tshell
from nbformat.v4 import new_code_cell, new_notebook, new_output


@pytest.fixture(autouse=True)
def notebook():
    stored = [new_output("stream", text="earlier\n")]
    cells = [
        new_code_cell("a = 1; error('expected')", metadata={"tags": ["raises-exception"]}),
        new_code_cell("a = 2", metadata={"tags": ["slow", "skip-execution"]}, outputs=stored),
        new_code_cell("a = a + 10", metadata={"tags": ["raises-exception"]}),
        new_code_cell("print(a)"),
    ]
    nbformat.write(new_notebook(cells=cells), "a.ipynb")


def test_skipping_and_going_on():
    done = tshell("notebook", "a.ipynb", "-o", "b.ipynb")
    assert (done.returncode, done.stdout) == (0, "11\n")
    cells = nbformat.read("b.ipynb", 4).cells
    assert [cell.execution_count for cell in cells] == [1, None, 2, 3]
    assert cells[0].outputs[0].output_type == "error"
    assert cells[1].outputs[0].text == "earlier\n"
    assert tshell("notebook", "b.ipynb", "--check").returncode == 0


def test_tags_last_through_a_lua_file():
    tshell("notebook", "a.ipynb", "-o", "a.lua")
    done = tshell("notebook", "a.lua", "-o", "b.ipynb")
    assert (done.returncode, done.stdout) == (0, "11\n")
    assert nbformat.read("b.ipynb", 4).cells[1].metadata.tags == ["skip-execution"]
