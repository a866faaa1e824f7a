"""Builds small ONNX models, and runs them in tshell and in ONNX Runtime."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from harness import tshell
from onnx import helper, numpy_helper

node = helper.make_node
RANDOM = np.random.default_rng(0)

# ONNX Runtime's sigmoid is off by up to this much however small its result is.
SIGMOID_STEP = 2**-22


# For every `run`: see the fixture `runs_on_device`.
DEFAULT_FLAGS = []


def noise(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def port(name, x, shape=None):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(x.dtype), shape or x.shape
    )


def model_of(nodes, inputs, outputs, weights=None, opset=17, shapes=None):
    graph = helper.make_graph(
        nodes,
        "graph",
        [port(name, x, (shapes or {}).get(name)) for name, x in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    return helper.make_model(
        graph,
        opset_imports=[
            helper.make_opsetid("", opset),
            *(helper.make_opsetid(name, 1) for name in {n.domain for n in nodes} - {""}),
        ],
        ir_version=8,
    )


def saved(model, path="model.onnx"):
    onnx.save(model, path)
    return path


def reference(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def run(path, inputs, *flags, on_host=False):
    np.savez("in.npz", **inputs)
    done = tshell("run", path, "-i", "in.npz", "-o", "out.npz", *DEFAULT_FLAGS, *flags)
    assert done.returncode == 0 and (on_host or "runs on the CPU" not in done.stderr), done.stderr
    return dict(np.load("out.npz"))


def assert_agrees(path, inputs, tolerance=1e-4, device="cpu", on_host=False):
    """Optimised and not, each output is within a share of its largest value."""
    expected = reference(path, inputs)
    for flags in ([], ["--no-optimize"]):
        got = run(path, inputs, "--device", device, *flags, on_host=on_host)
        assert got.keys() == expected.keys()
        for name, x in expected.items():
            if x.dtype == object:
                assert got[name].tolist() == x.tolist(), name
                continue
            largest = abs(x[np.isfinite(x)]).max(initial=0) if x.dtype.kind == "f" else None
            limit = 0 if largest is None else max(tolerance * largest, SIGMOID_STEP)
            np.testing.assert_allclose(
                got[name], x, 0, limit, err_msg=f"{name} {flags}", strict=True
            )


def write_tensor(path, name, x):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(np.asarray(x), name), path)


def folder_of(name, model, inputs, outputs, number=0):
    """A folder in the layout of ONNX's test data."""
    for kind, arrays in [("input", inputs), ("output", outputs)]:
        for i, (key, x) in enumerate(arrays.items()):
            write_tensor(f"{name}/test_data_set_{number}/{kind}_{i}.pb", key, x)
    saved(model, f"{name}/model.onnx")
    return name


@functools.cache
def openvino_core():
    """Kept for good: once a core has unloaded its plugins, any child of a fork crashes."""
    import openvino

    return openvino.Core()
