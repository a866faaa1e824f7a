"""Lines that are pasted at the prompt, against the same lines read one by one."""

import subprocess

import pytest
from harness import TSHELL
from terminal import Terminal


def one_by_one(block):
    done = subprocess.run(
        [TSHELL], input=block, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.stdout.strip()


@pytest.mark.parametrize(
    "block",
    [
        "y = ts.ones{2, 21}\ny.shape\ny:sum()\n1 + 1\n",
        "local a = 2\na\n-a\n(a + 1)\n{a}\n'text'\n_ .. '!';\n_",
        "a = 1\n.vars\n?relu\n!echo hello\na",
        "a = 1\nerror('halfway')\na + 1\nb = = 2\na + 2",
        "x = ts.ones(3)\nx[1:3]\nx.sum(0)\nimport numpy\nx:sum()",
        "function f(x)\n\n  -- twice\n  return 2 * x\nend\n\n-- a remark\nf(1)\nf(2)",
        "s = [[\n.vars\n\n-- kept\n]]\n#s\n--[[\nerror()\n]]\nt = {\n  1,\n}\n#t",
        "  a = 5\n  a\n  -a",
    ],
)
def test_pasted_lines_are_as_typed(block):
    prompt = Terminal(term="xterm")
    assert prompt.paste(block).split() == one_by_one(block).split() != []
    prompt.leave()


def test_an_expression_may_be_broken_over_lines():
    prompt = Terminal(term="xterm")
    block = "n = ts.ones(3)\n  -- all of them\n  :sum()\n  + 2\n  - 1\nn\nts.ones(2)\n  .dtype"
    assert prompt.paste(block).split() == ["4.0", "float32"]


def test_an_open_block_awaits_its_end_and_ctrl_c_drops_the_rest():
    prompt = Terminal(term="xterm")
    prompt.child.sendline("\x1b[200~a = 1\na\nif a then\x1b[201~")
    prompt.wait("..> ")
    assert prompt.enter("a = 7 end").split() == ["1"]
    prompt.child.sendline("\x1b[200~print('go' .. 'ing')\nwhile true do end\na = 8\x1b[201~")
    prompt.wait("going")
    prompt.child.sendintr()
    prompt.wait("interrupted")
    prompt.wait()
    assert prompt.enter("a") == "7"
