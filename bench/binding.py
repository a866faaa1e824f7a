"""What a call from Python costs, beside ONNX Runtime's binding."""

import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper
from timing import HERE, TSHELL, duration, in_turn, python_timer, require_agreement, row


def negations(path: Path, count: int) -> dict[str, Any]:
    """Saves a model that does next to nothing, and gives its inputs."""
    names = [f"x{i}" for i in range(count)]
    graph = helper.make_graph(
        [helper.make_node("Neg", [name], [f"minus_{name}"]) for name in names],
        "negations",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in names],
        [helper.make_tensor_value_info(f"minus_{name}", TensorProto.FLOAT, [4]) for name in names],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return {name: np.arange(4, dtype="f4") for name in names}


def compare(tshell: Any, label: str, path: Path, inputs: dict[str, Any]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    model = tshell.Model(path)
    outputs = [port.name for port in model.outputs]
    for ours, theirs in zip(model.run(inputs).values(), session.run(outputs, inputs), strict=True):
        require_agreement(label, ours, theirs)
    names = {"model": model, "session": session, "inputs": inputs, "outputs": outputs}
    calls = ["model.run(inputs, outputs)", "session.run(outputs, inputs)"]
    own, peer = in_turn([python_timer(call, names) for call in calls])
    row(label, duration(own), duration(peer), f"{own / peer:.2f}")


def binding() -> None:
    sys.path.insert(0, str(Path(TSHELL).parent / "site-packages"))
    tshell = importlib.import_module("tshell")
    tshell.set_threads(1)
    row("a run from Python, one thread", "tshell", "ONNX Runtime", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 16):
            path = Path(folder) / f"{count}.onnx"
            compare(tshell, f"{count} in, {count} out, 4 floats each", path, negations(path, count))
    digits = HERE.parent / "examples" / "digits.onnx"
    compare(tshell, "digits.onnx, one image", digits, {"images": np.ones((1, 8, 8), "u1")})
