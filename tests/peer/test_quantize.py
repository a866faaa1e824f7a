"""Quantised models. ONNX Runtime runs them, with its optimiser, and their error is measured from its results."""

import os

import h5py
import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ROOT, error_of, output_of, tshell
from model_tools import answer, checked, script
from onnx_tools import RANDOM, model_of, node, noise, openvino_core, port, reference, saved

DIGITS, DATA = ROOT / "examples/digits.onnx", ROOT / "examples/digits.h5"


def optimised(path, inputs):
    onnx.checker.check_model(str(path), full_check=True)
    return onnxruntime.InferenceSession(str(path)).run(None, inputs)[0]


def relative(got, expected):
    return float(np.sqrt(((got - expected) ** 2).sum() / (expected**2).sum()))


def operators(path):
    return [n.op_type for n in onnx.load(path).graph.node]


def images():
    with h5py.File(DATA) as file:
        return file["images"][:]


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
def test_static(method):
    done = tshell("quantize", DIGITS, "-o", "q.onnx", "-i", DATA, "--method", method)
    assert "3 of 3 layers quantised" in done.stdout, done.stderr
    inputs = {"images": images()}
    expected, got = optimised(DIGITS, inputs), optimised("q.onnx", inputs)
    assert 0 < relative(got, expected) < 0.02
    assert relative(checked("q.onnx", inputs)["probabilities"], got) < 3e-3
    reported = float(done.stdout.split("error is ")[1].split(",")[0])
    assert reported == pytest.approx(relative(got, expected), rel=0.15)
    assert os.path.getsize("q.onnx") < 0.5 * os.path.getsize(DIGITS)


def chain(scale=1.0, rows=2000):
    """Four products after a table. The third meets a feature that is `scale` times the others."""
    weights = {f"w{i}": noise(64, 64) / 8 for i in range(4)} | {
        "b": noise(64),
        "table": noise(rows, 64),
    }
    weights["big"] = np.float32([scale] + [1] * 63)
    weights["w2"][0] /= scale
    weights["w1"] = weights["w1"].T.copy()
    nodes = [
        node("Gather", ["table", "ids"], ["e"], "lookup"),
        node("MatMul", ["e", "w0"], ["p0"], "first"),
        node("Gemm", ["p0", "w1", "b"], ["p1"], "second", transB=1),
        node("Tanh", ["p1"], ["t"]),
        node("Mul", ["t", "big"], ["wide"]),
        node("MatMul", ["wide", "w2"], ["p2"], "third"),
        node("Transpose", ["w3"], ["w3t"]),
        node("MatMul", ["p2", "w3t"], ["y"], "fourth"),
    ]
    ids = RANDOM.integers(0, rows, 600)
    model = model_of(nodes, {"ids": ids}, ["y"], weights, shapes={"ids": ["n"]})
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["n", 64]))
    saved(model)
    np.savez("in.npz", ids=ids[:300])
    return {"ids": ids[300:]}


@pytest.mark.parametrize(
    ("options", "op", "most", "size"),
    [
        ("to = 'int8', calibration = given", "QuantizeLinear", 0.035, 0.3),
        ("to = 'int8_dynamic'", "MatMulInteger", 0.035, 0.3),
        ("to = 'int8_weights'", "MatMulNBits", 0.015, 0.3),
        ("to = 'int4'", "MatMulNBits", 0.18, 0.27),
        ("to = 'int4', calibration = given, block_size = 16", "MatMulNBits", 0.16, 0.28),
    ],
)
def test_schemes(options, op, most, size):
    inputs = chain()
    np.savez("held.npz", **inputs)
    code = f"""local q = m:quantize{{{options}}}; ts.save('q.onnx', q); ts.save('y.npy', q:run(ts.open'held.npz').y)
    ts.save('plot.svg', q.report:plot()); return q.report.layers"""
    (rows,) = answer(code)
    got = optimised("q.onnx", inputs)
    assert operators("q.onnx").count(op) == 4
    assert relative(got, reference("model.onnx", inputs)["y"]) < most
    assert relative(np.load("y.npy"), got) < 3e-3
    assert os.path.getsize("q.onnx") < size * os.path.getsize("model.onnx")
    assert [row["name"] for row in rows] == ["lookup", "first", "second", "third", "fourth"]
    assert all(0 < row["error"] < most and row["seconds"] > 0 for row in rows)


@pytest.mark.full
def test_four_bits_lose_less_than_in_onnx_runtime():
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    inputs = {"x": np.eye(100, dtype="f4")}  # which ends in a part of a block
    weights = {"w": RANDOM.standard_t(5, (100, 300)).astype("f4")}
    saved(model_of([node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], weights))
    output_of(script("ts.save('q.onnx', m:quantize{to = 'int4'})"))
    ours = relative(reference("q.onnx", inputs)["y"], weights["w"])
    for symmetric in (True, False):
        peer = MatMulNBitsQuantizer(onnx.load("model.onnx"), block_size=32, is_symmetric=symmetric)
        peer.process()
        assert ours < relative(
            reference(saved(peer.model.model, "peer.onnx"), inputs)["y"], weights["w"]
        )


def test_weights_that_are_reshaped(corpus):
    path = corpus / "models/onnxruntime-inference-examples/mnist.onnx"
    assert tshell("quantize", path, "-o", "q.onnx", "--to", "int8_dynamic").returncode == 0
    inputs = {"Input3": abs(noise(1, 1, 28, 28))}
    assert "MatMulInteger" in operators("q.onnx")
    assert relative(optimised("q.onnx", inputs), optimised(path, inputs)) < 0.03


def test_static_inside_branches():
    def branch(name):
        nodes = [node("MatMul", ["x", name], [f"{name}_out"], f"by_{name}")]
        return onnx.helper.make_graph(nodes, name, [], [port(f"{name}_out", noise(1), ["n", 16])])

    nodes = [
        node("ReduceMean", ["x"], ["mean"], keepdims=0),
        node("Greater", ["mean", "low"], ["c"]),
        node("If", ["c"], ["y"], then_branch=branch("v"), else_branch=branch("w")),
    ]
    inputs, weights = {"x": noise(64, 16)}, {"v": noise(16, 16), "w": noise(16, 16)}
    model = model_of(
        nodes, inputs, ["y"], weights | {"low": np.float32(-3)}, shapes={"x": ["n", 16]}
    )
    model.graph.output[0].CopyFrom(port("y", noise(1), ["n", 16]))
    saved(model)
    np.savez("in.npz", **inputs)
    (rows,) = answer(
        "local q = m:quantize{calibration = given}; ts.save('q.onnx', q); return q.report.layers"
    )
    assert [row.get("reason") for row in rows] == [None, "no sample reaches it"]
    assert 0 < rows[0]["error"] < 0.02
    assert 1e-3 < relative(optimised("q.onnx", inputs), inputs["x"] @ weights["v"]) < 0.02


def test_a_tied_table_is_stored_once():
    inputs, weights = {"ids": RANDOM.integers(0, 2000, (3, 5))}, {"table": noise(2000, 64)}
    nodes = [
        node("Gather", ["table", "ids"], ["e"]),
        node("Transpose", ["table"], ["t"]),
        node("MatMul", ["e", "t"], ["y"]),
    ]
    saved(model_of(nodes, inputs, ["y"], weights))
    output_of(
        script(
            "local q = m:quantize{to = 'int4'}; ts.save('q.onnx', q); assert(q.report.bytes < 160000)"
        )
    )
    assert relative(reference("q.onnx", inputs)["y"], reference("model.onnx", inputs)["y"]) < 0.01
    assert os.path.getsize("q.onnx") < 0.31 * os.path.getsize("model.onnx")


def test_products_of_bytes_do_not_saturate():
    """Large weights side by side, and inputs at the top of their range."""
    inputs = {"x": RANDOM.uniform(0.9, 1, (16, 32, 4, 4)).astype("f4")}
    weights = {"w": np.ones((8, 32, 3, 3), "f4"), "v": np.ones((8, 8, 1, 1), "f4")}
    nodes = [node("Conv", ["x", "w"], ["a"]), node("Conv", ["a", "v"], ["y"])]
    saved(model_of(nodes, inputs, ["y"], weights))
    np.savez("in.npz", **inputs)
    output_of(script("ts.save('q.onnx', m:quantize{calibration = given})"))
    got = onnxruntime.InferenceSession("q.onnx").run(None, inputs)[0]
    assert relative(got, reference("model.onnx", inputs)["y"]) < 0.02


@pytest.mark.parametrize("to", ["int8", "int8_dynamic"])
def test_a_budget_leaves_the_harmful_layer_in_float(to):
    inputs = chain(scale=300)
    expected = reference("model.onnx", inputs)["y"]
    code = f"""ts.save('plain.onnx', m:quantize{{to = '{to}', calibration = given}})
    local q = m:quantize{{to = '{to}', calibration = given, max_error = 0.04}}
    ts.save('q.onnx', q); return q.report.kept, tostring(q.report)"""
    kept, shown = answer(code)
    assert kept == ["third"] and "alone it makes an error of" in shown
    assert relative(optimised("q.onnx", inputs), expected) < 0.04
    assert relative(optimised("plain.onnx", inputs), expected) > 0.2


def test_the_users_own_metric():
    chain(scale=300)
    code = """local expected = m:run(given).y:argmax(1)
    local function agreement(model) return model:run(given).y:argmax(1):equal(expected):mean() end
    local q = m:quantize{to = 'int8_dynamic', metric = agreement, max_drop = 0.1}
    return q.report.kept, agreement(q), agreement(m:quantize{to = 'int8_dynamic', keep = 'first'})"""
    kept, score, plain = answer(code)
    assert kept == ["third"] and score >= 0.9 > plain


def test_clipping_methods_pass_over_an_outlier():
    inputs = {"x": noise(4000, 64)}
    saved(model_of([node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], {"w": noise(64, 8)}))
    planted = inputs["x"].copy()
    planted[7, 3] = 60
    np.savez("in.npz", x=planted)
    errors = {}
    for method in ["minmax", "percentile", "entropy"]:
        output_of(
            script(f"ts.save('q.onnx', m:quantize{{calibration = given, method = '{method}'}})")
        )
        errors[method] = relative(
            reference("q.onnx", inputs)["y"], reference("model.onnx", inputs)["y"]
        )
    assert max(errors["percentile"], errors["entropy"]) < errors["minmax"] / 3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("m:quantize{calibration = given, max_error = 1e-9}", "cannot be met"),
        ("m:quantize{calibration = {x = x[':1']}}", "too few samples"),
        ("m:quantize{calibration = {x = x[':0']}}", "too few samples"),
        ("x['21, 2'] = ts.nan; m:quantize{calibration = {x = x}}", "sample 21 of 'x' holds NaN"),
        ("m:quantize{calibration = {x = x * 1e37 + 1e38}, max_error = 1}", "an infinity"),
        ("m:quantize{to = 'int4'}:quantize{to = 'int8_dynamic'}", "already quantised"),
        ("m:quantize{calibration = x}:quantize{calibration = x}", "already quantised"),
        ("m:quantize{}", "needs samples"),
        ("m:quantize{to = 'int3'}", "int4"),
        ("m:quantize{calibration = {y = x}}", "have no 'x'"),
        ("m:quantize{calibration = {x = x[':, :3']}}", "samples of 'x' are float32 (40, 3)"),
        ("m:quantize{to = 'int4', max_error = 0.1}", "needs samples"),
        ("m:quantize{to = 'int4', max_drop = 0.1}", "go together"),
        ("m:quantize{to = 'int4', method = 'entropy'}", "no effect"),
        ("m:quantize{to = 'int4', keep = 'MatMul'}", "none of its layers"),
    ],
)
def test_refusals(code, message):
    inputs = {"x": noise(40, 16)}
    weights = {"w": abs(noise(16, 16))}
    saved(
        model_of(
            [node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], weights, shapes={"x": ["n", 16]}
        )
    )
    np.savez("in.npz", **inputs)
    assert message in error_of(script("local x = given.x:read(); " + code))


def test_shipping_a_smaller_model():
    done = tshell(ROOT / "examples/shrink.lua")
    assert "alone it makes an error of" in done.stdout, done.stdout + done.stderr
    cells = images()[1::2]
    scans = (255 - cells.repeat(4, 1).repeat(4, 2).astype("f4") * 255 / 16).astype("u1")
    assert "DequantizeLinear" in operators("small.onnx")
    assert (
        relative(optimised("small.onnx", {"scan": scans}), optimised(DIGITS, {"images": cells}))
        < 0.004
    )


@pytest.mark.full
@pytest.mark.parametrize("to", ["int8", "int8_dynamic", "int8_weights", "int4"])
def test_openvino_agrees(to):
    def run(path, inputs):
        model = openvino_core().compile_model(
            path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        )
        return model(inputs)[0]

    inputs = chain()
    output_of(script(f"ts.save('q.onnx', m:quantize{{to = '{to}', calibration = given}})"))
    assert relative(run("q.onnx", inputs), optimised("q.onnx", inputs)) < 5e-3
    if to == "int8":
        assert tshell(ROOT / "examples/shrink.lua", "small.onnx", "1").returncode == 0
        inputs = {"scan": 255 - images().repeat(4, 1).repeat(4, 2) * 15}
        assert relative(run("small.onnx", inputs), optimised("small.onnx", inputs)) < 5e-3
