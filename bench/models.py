"""Warm runs of a model, beside ONNX Runtime with all its optimisations."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from timing import duration, in_turn, python_timer, require_agreement, row, shell

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def with_random_weights(path: Path) -> onnx.ModelProto:
    """A light model makes its weights with ConstantOfShape nodes; this stores random ones."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    stored = {x.name: x for x in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(stored[node.input[0]])
        x = (
            random.standard_normal(shape) / np.sqrt(shape[1:].prod())
            if len(shape) > 1
            else random.uniform(0.4, 0.6, shape)
        )
        graph.initializer.append(onnx.numpy_helper.from_array(x.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    for port in [port for port in graph.input if port.name in stored]:
        graph.input.remove(port)
    model.ir_version = 7
    return model


def compare(name: str, model: onnx.ModelProto, threads: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    port = session.get_inputs()[0]
    x = np.random.default_rng(1).standard_normal(port.shape, np.float32)
    names = {"session": session, "feed": {port.name: x}}
    with shell(threads) as ours:
        onnx.save(model, ours.folder / "model.onnx")
        ours.define({"x": x})
        ours.ask("do model = ts.open('model.onnx')")
        require_agreement(name, ours.value("model(x)"), session.run(None, names["feed"])[0])
        times = in_turn([ours.timer("model(x)"), python_timer("session.run(None, feed)", names)])
    row(
        f"{name}, {threads} thread{'s' * (threads > 1)}",
        *map(duration, times),
        f"{times[0] / times[1]:.2f}",
    )


def models() -> None:
    row("Models", "tshell", "ORT", "time ratio")
    model = with_random_weights(LIGHT / "light_resnet50.onnx")
    for threads in (1, 2):
        compare("ResNet-50", model, threads)
