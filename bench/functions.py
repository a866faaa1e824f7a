"""Compiled functions beside NumPy, and what a GPU function adds to a call."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from timing import TSHELL, duration, in_turn, python_timer, require_agreement, row, shell

# Each has six elementwise operations.
CHAINS = {
    "arithmetic": ("((x * y + 1) * x - y) * 0.5 + x",) * 2,
    "with tanh and exp": ("((x * y + 1):tanh() * 2 - y):exp()", "exp(tanh(x * y + 1) * 2 - y)"),
    "arithmetic, then a sum": (
        "(((x * y + 1) * x - y) * 0.5 + x):sum(1)",
        "(((x * y + 1) * x - y) * 0.5 + x).sum(1)",
    ),
}


def fused() -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 4096, 4096), np.float32)
    names = {"x": x, "y": y, "exp": np.exp, "tanh": np.tanh}
    row("Six operations on 16M", "compiled", "uncompiled", "NumPy", "over NumPy")
    with shell(2) as ours:
        ours.define({"x": x, "y": y})
        for label, (lua, python) in CHAINS.items():
            ours.ask(f"do c = ts.compile(function(x, y) return {lua} end)")
            require_agreement(label, ours.value("c(x, y)"), eval(python, names))
            times = in_turn([ours.timer("c(x, y)"), ours.timer(lua), python_timer(python, names)])
            row(label, *map(duration, times), f"{times[2] / times[0]:.2f}x")


def lease() -> None:
    """The simulator's driver calls cost next to nothing, so this is tshell's own share."""
    simulator = Path(TSHELL).parent / "sim" / ".libs"
    if not (simulator / "libcuda.so.1").exists():
        print("skipped: the cost of a GPU function needs the simulator; see ./dev sim")
        return
    row("A warm call, simulated driver", "decorated", "plain", "added")
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, LD_LIBRARY_PATH=str(simulator), TSHELL_LEASE_DIR=folder),
        shell(2) as ours,
    ):
        ours.ask("do w = ts.ones(1 << 20)")
        for label, body in {
            "nothing": "",
            "4 MB of weights in, a copy out": "w.T[':4']:copy()",
        }.items():
            ours.ask(f"do f = function() return {body} end; g = ts.gpu.fn(f)")
            times = in_turn([ours.timer("g()"), ours.timer("f()")])
            row(label, *map(duration, [*times, times[0] - times[1]]))
