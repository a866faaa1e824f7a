"""The other engines that run ONNX models, each at its best settings for float32 answers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import openvino

Runner = Callable[[dict[str, Any]], list[Any]]


def onnx_runtime(path: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    return lambda given: list(session.run(None, given))


def open_vino(path: Path, threads: int) -> Runner | None:
    """None for a model that it cannot load. Left alone, it would round to bfloat16 where it can."""
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    try:
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    except RuntimeError:
        return None
    return lambda given: list(request.infer(given, share_inputs=True, share_outputs=True).values())


def peers(path: Path, threads: int, given: dict[str, Any]) -> dict[str, Runner]:
    """Those that can run the model on that input, by a short name."""
    found = {"ORT": onnx_runtime(path, threads)}
    second = open_vino(path, threads)
    try:
        if second and second(given):
            found["OV"] = second
    except RuntimeError:
        pass
    return found
