"""The C API's arrays, through tests/api/arrays.c, which is built with the build's sanitizers."""

import subprocess
from pathlib import Path

from harness import TSHELL
from onnx_tools import model_of, node, noise, saved


def test_arrays_from_c():
    build = Path(TSHELL).parent
    make = ["flock", build / "Makefile", "make", "-s", "-C", build, "tests/api_arrays"]
    done = subprocess.run(make, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    nodes = [
        node("MatMul", ["x", "w"], ["y"]),
        node("Neg", ["y"], ["inner"]),
        node("Abs", ["inner"], ["out"]),
        node("SplitToSequence", ["x"], ["parts"]),
    ]
    saved(model_of(nodes, {"x": noise(2, 2), "w": noise(2, 1)}, ["out"]))
    done = subprocess.run([build / "tests/api_arrays"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
