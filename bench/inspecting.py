"""Looking at large models, beside onnx.load."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from process import time_to_exit
from timing import TSHELL, duration, row

PEAK = "; return tonumber(io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)'))"


def layered(path: Path, layers: int, width: int) -> None:
    """Four nodes to a layer, under scopes as PyTorch names them."""
    nodes, weights = [], []
    for i in range(layers):
        weights.append(numpy_helper.from_array(np.full((width, width), i, "f4"), f"w{i}"))
        steps = [
            ("MatMul", [f"x{i}", f"w{i}"], f"p{i}"),
            ("Relu", [f"p{i}"], f"r{i}"),
            ("Add", [f"r{i}", f"x{i}"], f"s{i}"),
            ("Softmax", [f"s{i}"], f"x{i + 1}"),
        ]
        for op, inputs, output in steps:
            name = f"/net/block.{i // 50}/layer.{i % 50}/{op}"
            nodes.append(helper.make_node(op, inputs, [output], name))
    ports = [
        helper.make_tensor_value_info(f"x{i}", 1, ["batch", "length", width]) for i in (0, layers)
    ]
    model = helper.make_model(helper.make_graph(nodes, "layers", ports[:1], ports[1:]))
    model.graph.initializer.extend(weights)
    onnx.save(model, path, save_as_external_data=width > 1000, location="weights")


def load_time(path: Path) -> float:
    start = time.perf_counter()
    onnx.load(path)
    return time.perf_counter() - start


def inspecting() -> None:
    row("Looking at a model", "tshell", "onnx.load", "ratio", "peak")
    for label, layers, width, code in [
        ("m:summary(), 10,000 nodes", 2500, 16, "files[1]:summary()"),
        ("tshell info, 3 GB", 45, 4096, "local _ = tostring(files[1])"),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            layered(path, layers, width)
            words = ["info"] if "info" in label else ["-e", code]
            ours = statistics.median(time_to_exit([TSHELL, *words, str(path)]) for _ in range(21))
            peak = 1024 * int(subprocess.check_output([TSHELL, "-e", code + PEAK, path]))
            peer = statistics.median(load_time(path) for _ in range(3))
            row(label, duration(ours), duration(peer), f"{ours / peer:.3f}", f"{peak / 1e6:.0f} MB")
