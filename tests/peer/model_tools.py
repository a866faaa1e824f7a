"""What the tests of the debugger and of saved models share."""

import json

import numpy as np
import onnx
from harness import lua, output_of
from onnx import parser
from onnx_tools import reference, saved

# Each with sizes for its example inputs.
CORPUS_MODELS = {
    "DTLN/model_1": {},
    "OnnxOCR/cls": {"x:2": 48, "x:3": 64},
    "Ultra-Light-Fast-Generic-Face-Detector-1MB/version-RFB-320": {},
    "libfacedetection.train/yunet_n_dynamic": {"height": 64, "width": 96, "batch": 2},
    "magika/model": {},
    "onnxruntime-extensions/pytorch_super_resolution": {},
    "onnxruntime-genai/tiny-random-gpt2-fp32_past": {"batch": 2},
    "onnxruntime-inference-examples/mnist": {},
    "rten/mnist": {},
    "silero-vad/silero_vad": {},
    "silero-vad/silero_vad_16k_op15": {},
    "sklearn-onnx/logreg_iris": {},
    "sklearn-onnx/rf_iris": {},
    "Windows-Machine-Learning/SqueezeNet_fp16": {},
}


def corpus_case(corpus, name):
    """Its path, and inputs, which are also in in.npz."""
    path = corpus / "models" / f"{name}.onnx"
    output_of(f"ts.save('in.npz', files[1]:example_inputs{lua(CORPUS_MODELS[name])})", path)
    if "magika" in name:  # it normalises, so needs bytes that differ
        np.savez("in.npz", bytes=np.random.default_rng(0).integers(0, 256, (1, 2048), "i4"))
    return path, dict(np.load("in.npz"))


def text_model(text, opset=17, path="model.onnx"):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "mine": 1]>'
    return saved(parser.parse_model(header + text), path)


def script(code, path="model.onnx", device="cpu"):
    """The code sees the model as m, and in.npz as `given`."""
    start = f"local m = ts.open({lua(str(path))}, {{device = '{device}'}})\n"
    return start + "local given = io.open('in.npz') and ts.open('in.npz')\n" + code


def answer(code, *where, **options):
    """What the code returns, by way of JSON."""
    wrapped = f"print(require('tshell.base.json').encode({{(function() {code} end)()}}))"
    return json.loads(output_of(script(wrapped, *where, **options)).splitlines()[-1])


def checked(path, inputs):
    """ONNX Runtime's outputs for a saved model, which the checker must accept."""
    onnx.checker.check_model(str(path), full_check=True)
    wanted = {port.name for port in onnx.load(path, load_external_data=False).graph.input}
    return reference(path, {name: x for name, x in inputs.items() if name in wanted})


def inner_values(path, inputs):
    """Every value, from ONNX Runtime, by a model that the onnx package has changed."""
    model = onnx.load(path)
    known = {port.name for port in model.graph.output} | {""}
    for name in [name for n in model.graph.node for name in n.output if name not in known]:
        model.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    values = reference(saved(model, "peer.onnx"), inputs)
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}


def assert_close(got, expected, share=1e-4, name=""):
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(got, expected, name)
    limit = max(share * float(abs(expected[np.isfinite(expected)]).max(initial=0)), 1e-6)
    np.testing.assert_allclose(got, expected, 0, limit, err_msg=name, strict=True)
