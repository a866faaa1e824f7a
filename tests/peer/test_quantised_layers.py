"""A real quantised model, layer by layer. Each layer is fed what ONNX Runtime gave the one before,
so that a rounding which goes the other way does not spread."""

import hub
import onnx
import pytest
from onnx_tools import noise, port, reference, run, saved

pytestmark = pytest.mark.full


def test_resnet_with_all_8_bits():
    from onnxruntime import quantization

    inputs = {"pixel_values": noise(1, 3, 224, 224)}
    samples = iter([inputs])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    quantization.quantize_static(hub.path_of("resnet50"), "q.onnx", reader, per_channel=True)
    model = onnx.load("q.onnx")
    graph = model.graph
    names = [node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    expected = reference(saved(model), inputs)
    for i, node in enumerate(graph.node):
        if node.op_type == "DequantizeLinear" and node.input[0] in names:
            inputs[f"fed{i}"] = expected[node.input[0]]
            graph.input.append(port(f"fed{i}", inputs[f"fed{i}"]))
            node.input[0] = f"fed{i}"
    got = run(saved(model), inputs)
    errors = [abs(got[name].astype(int) - expected[name]) for name in names]
    assert len(errors) > 70 and max(error.max() for error in errors) <= 1
    assert sum(error.sum() for error in errors) < 1e-4 * sum(error.size for error in errors)
