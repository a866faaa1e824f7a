"""Whole models, against ONNX Runtime."""

import itertools
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import error_of, output_of, tshell
from onnx_tools import RANDOM, model_of, node, noise, port, reference, run, saved

SLOW = pytest.mark.slow_to_simulate


REAL_MODELS = [
    ("onnxruntime-inference-examples/mnist.onnx", "Input3", (1, 1, 28, 28)),
    ("rten/mnist.onnx", "input", (1, 1, 28, 28)),
    ("Ultra-Light-Fast-Generic-Face-Detector-1MB/version-RFB-320.onnx", "input", (1, 3, 240, 320)),
    ("libfacedetection.train/yunet_n_dynamic.onnx", "input", (1, 3, 320, 320)),
    ("libfacedetection.train/yunet_n_dynamic.onnx", "input", (3, 3, 96, 160)),
    ("onnxruntime-extensions/pytorch_super_resolution.onnx", "input", (2, 1, 224, 224)),
    ("OnnxOCR/cls.onnx", "x", (1, 3, 48, 192)),
    ("OnnxOCR/cls.onnx", "x", (5, 3, 48, 101)),
]


@pytest.mark.parametrize(
    ("name", "given", "shape"),
    [pytest.param(*row, marks=[] if "mnist" in row[0] else SLOW) for row in REAL_MODELS],
)
def test_real_model(agrees, corpus, name, given, shape):
    agrees(corpus / "models" / name, {given: noise(*shape)})


@SLOW
def test_real_model_of_integers(agrees, corpus):
    agrees(corpus / "models/magika/model.onnx", {"bytes": RANDOM.integers(0, 256, (2, 2048), "i4")})


@SLOW
def test_real_float16_model(agrees, corpus):
    path = corpus / "models/Windows-Machine-Learning/SqueezeNet_fp16.onnx"
    agrees(path, {"data_0": noise(1, 3, 224, 224).astype("f2")}, 1e-2)


WINDOWS = [
    {},
    {"strides": [2, 1], "pads": [1, 0, 2, 1]},
    {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
    {"auto_pad": "SAME_LOWER", "strides": [1, 2]},
    {"auto_pad": "VALID", "strides": [3, 2]},
]


@pytest.mark.parametrize("window", WINDOWS)
def test_windows(agrees, window):
    nodes, weights = [], {}
    for groups, filters in [(1, 5), (2, 20), (6, 6), (6, 12)]:
        weights |= {
            f"w{len(nodes)}": noise(filters, 6 // groups, 3, 2),
            f"b{len(nodes)}": noise(filters),
        }
        nodes.append(
            node(
                "Conv",
                ["x", f"w{len(nodes)}", f"b{len(nodes)}"],
                [f"y{len(nodes)}"],
                group=groups,
                **window,
            )
        )
    for ceil in [0] if "auto_pad" in window else [0, 1]:
        for op, more in [
            ("MaxPool", {}),
            ("AveragePool", {}),
            ("AveragePool", {"count_include_pad": 1}),
        ]:
            nodes.append(
                node(
                    op,
                    ["x"],
                    [f"y{len(nodes)}"],
                    kernel_shape=[3, 2],
                    ceil_mode=ceil,
                    **window,
                    **more,
                )
            )
    inputs = {"x": noise(2, 6, 12, 9)}
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes], weights, 19)), inputs, 1e-5)


def test_every_chain_after_a_convolution(agrees):
    """The planner merges some of these, and must not merge across a value that is also read."""
    weights = {
        "w": noise(4, 4, 3, 3),
        "b": noise(4),
        "v": abs(noise(4)),
        "c": noise(4, 1, 1),
        "row": noise(4),
    }
    steps = {
        "norm": lambda x, y: node("BatchNormalization", [x, "b", "v", "b", "v"], [y], epsilon=0.1),
        "shift": lambda x, y: node("Add", ["c", x], [y]),
        "scale": lambda x, y: node("Mul", [x, "c"], [y]),
        "row": lambda x, y: node("Add", [x, "row"], [y]),
        "skip": lambda x, y: node("Add", [x, "side"], [y]),
        "twice": lambda x, y: node("Sum", [x, x], [y]),
        "relu": lambda x, y: node("Relu", [x], [y]),
    }
    nodes, outputs = [node("Conv", ["x", "w"], ["side"], pads=[1] * 4)], ["side"]
    for number, chain in enumerate(itertools.product(steps, repeat=3)):
        names = [f"{number}_{i}" for i in range(4)]
        nodes.append(node("Conv", ["x", "w", "b"][: 2 + number % 2], names[:1], pads=[1] * 4))
        nodes += [steps[step](names[i], names[i + 1]) for i, step in enumerate(chain)]
        outputs += [names[3], names[1]][: 1 + (number % 5 == 0)]
    inputs = {"x": noise(2, 4, 4, 4)}
    agrees(saved(model_of(nodes, inputs, outputs, weights)), inputs, 1e-5)


def test_a_residual_overwrites_neither_an_input_nor_a_shared_value(agrees):
    nodes = [
        node("Conv", ["x", "w"], ["a"]),
        node("Add", ["a", "z"], ["b"]),
        node("Identity", ["b"], ["alias"]),
        node("Conv", ["x", "w"], ["c"]),
        node("Add", ["c", "b"], ["d"]),
        node("Mul", ["d", "alias"], ["y"]),
    ]
    inputs = {"x": noise(1, 3, 1, 1), "z": noise(1, 3, 1, 1)}
    agrees(saved(model_of(nodes, inputs, ["y"], {"w": noise(3, 3, 1, 1)})), inputs)
    code = "local x, z = ts.rand({1, 3, 1, 1}), ts.ones({1, 3, 1, 1}); model(x, z); return z:sum()"
    assert output_of(code, "model.onnx") == "3.0"


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
def test_meanings_that_changed_between_opsets(agrees, opset):
    def listed(op, inputs, output, since, **lists):
        if opset < since:
            return node(op, inputs, [output], **lists)
        weights.update({output + name: np.array(value) for name, value in lists.items()})
        return node(op, inputs + [output + name for name in lists], [output])

    weights = {}
    nodes = [
        node("Softmax", ["x"], ["softmax"], axis=1),
        node("LogSoftmax", ["x"], ["log"]),
        listed("Unsqueeze", ["x"], "wide", 13, axes=[0, 3]),
        listed("Squeeze", ["wide"], "narrow", 13, axes=[3]),
        listed("ReduceSum", ["x"], "sum", 13, axes=[1]),
        listed("ReduceMean", ["x"], "mean", 18, axes=[0, 2]),
        listed("Slice", ["x"], "part", 10, starts=[1, -3], ends=[99, -1], axes=[1, 2]),
        listed("Pad", ["x"], "padded", 11, pads=[0, 1, 0, 0, 0, 2]),
        listed("Clip", ["x"], "clipped", 11, min=np.float32(-0.5), max=np.float32(0.25)),
    ]
    inputs = {"x": noise(2, 3, 4)}
    agrees(
        saved(model_of(nodes, inputs, [n.output[0] for n in nodes], weights, opset)), inputs, 1e-6
    )


@pytest.mark.parametrize("scale", [2, 1.5, 3, 0.7, 0.5, 1 / 3])
def test_resizing(agrees, scale):
    weights, inputs = (
        {"s": np.float32([1, 1, scale, scale]), "none": np.zeros(0, "f4")},
        {"x": noise(1, 2, 10, 9)},
    )
    for op, opset in [("Resize", 10), ("Upsample", 9)][: 1 + (scale >= 1)]:
        nodes = [node(op, ["x", "s"], [mode], mode=mode) for mode in ("nearest", "linear")]
        agrees(saved(model_of(nodes, inputs, ["nearest", "linear"], weights, opset)), inputs)
    forms = [
        {"mode": "linear"},
        {"mode": "cubic"},
        {},
        {"nearest_mode": "floor"},
        {"nearest_mode": "ceil"},
        {"nearest_mode": "round_prefer_ceil"},
    ]
    nodes = [
        node(
            "Resize",
            ["x", "none", "s"],
            [f"{grid}{form}"],
            coordinate_transformation_mode=grid,
            **form,
        )
        for grid in ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
        for form in forms
    ]
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes], weights, 13)), inputs)


X = {"x": noise(2, 3)}


def small_model(**changes):
    nodes = [node("MatMul", ["x", "w"], ["product"], "first"), node("Relu", ["product"], ["y"])]
    parts = {
        "nodes": nodes,
        "inputs": X,
        "outputs": ["y"],
        "weights": {"w": np.arange(900, dtype="f4").reshape(3, 300)},
        "shapes": {"x": ["batch", 3]},
    }
    return model_of(**parts | changes)


def test_nodes_out_of_order_and_cycles():
    model = small_model()
    expected = reference(saved(model), X)["y"]
    model.graph.node.reverse()
    np.testing.assert_allclose(run(saved(model), X)["y"], expected, 1e-5, 1e-4)
    model.graph.node[1].input[0] = "y"
    assert "cycle" in error_of("1", saved(model))


def test_inner_values_and_optional_inputs():
    saved(small_model(inputs=X | {"w": np.zeros((3, 300), "f4")}))
    code = """local x = ts.ones({1, 3})
    return #model.inputs, model(x)[{0, 1}], model:run{x = x, w = ts.ones({3, 300})}.y[{0, 1}], model(x)[{0, 1}],
      model:run({x = -x}, {outputs = {"product"}}).product[{0, 0}], model:run{product = {-2.0, 5.0}}.y:sum()"""
    assert output_of(code, "model.onnx").split() == ["1", "903.0", "3.0", "903.0", "-900.0", "5.0"]


def test_a_result_is_the_callers_own():
    saved(
        model_of(
            [node("Identity", ["w"], ["a"]), node("Identity", ["x"], ["b"])],
            X,
            ["a", "b"],
            {"w": np.ones(2, "f4")},
        )
    )
    code = "local x = ts.ones({2, 3}); local a, b = model(x); a[0] = 9; b[0] = 9; return x:sum(), model(x):sum()"
    assert output_of(code, "model.onnx").split() == ["6.0", "2.0"]


def test_inputs_are_converted_only_without_loss():
    saved(
        model_of(
            [node("Neg", ["i"], ["a"]), node("Neg", ["f"], ["b"])],
            {"i": np.zeros(1, "i4"), "f": np.zeros(1, "f4")},
            ["a", "b"],
        )
    )
    assert output_of(
        "local a, b = model({7}, ts.tensor({0.5}, 'float64')); return a.dtype, b.dtype, a[0]",
        "model.onnx",
    ).split() == ["int32", "float32", "-7"]
    assert "input 'i' takes int32, and was given int64" in error_of(
        "model({1 << 40}, {1})", "model.onnx"
    )
    assert "input 'f' takes float32" in error_of(
        "model({1}, ts.tensor({1e300}, 'float64'))", "model.onnx"
    )
    assert "takes int32 (1), not float32 (1)" in error_of("model({0.5}, {1})", "model.onnx")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "model(ts.ones({2, 4}))",
            "model.onnx: input 'x' takes float32 (batch, 3), not float32 (2, 4)",
        ),
        ("model(ts.ones({3}))", "takes float32 (batch, 3), not float32 (3)"),
        ("model()", "takes 1 input (x), but got 0"),
        ("model:run{}", "input 'x' is missing"),
        ("model:run{z = 1}", "there is no input 'z'"),
        ("model:run({}, {outputs = {'prodcut'}})", "did you mean 'product'"),
        ("model:run(ts.ones({2, 3}))", "m(a, b) goes by position"),
        ("model:close(); model(ts.ones({2, 3}))", "the model has been closed"),
        (
            "model:run{x = ts.ones({2, 3}), w = ts.ones({4, 5})}",
            "node 'first' (MatMul of float32 (2, 3), float32 (4, 5))",
        ),
    ],
)
def test_bad_calls(code, message):
    assert message in error_of(code, saved(small_model()))


def test_what_is_not_understood_is_refused():
    model = small_model(nodes=[node("Relu", ["x"], ["y"], slope=0.5)])
    assert "the attribute 'slope' is not supported" in error_of(
        "model(ts.ones({2, 3}))", saved(model)
    )
    model = small_model(
        nodes=[node("Twist", ["x"], ["t"], domain="my.ops"), node("Spin", ["t"], ["y"])]
    )
    assert "unsupported operators: my.ops.Twist, Spin" in error_of(
        "model(ts.ones({2, 3}))", saved(model)
    )
    assert "unsupported operators: Spin, my.ops.Twist" in output_of("model", "model.onnx")


def test_a_reshape_that_fixes_the_batch_is_named():
    model = small_model(
        nodes=[node("Reshape", ["x", "flat"], ["y"])], weights={"flat": np.array([1, 3])}
    )
    assert "'flat' seems to fix the batch at 1" in error_of("model(ts.ones({2, 3}))", saved(model))


def test_a_newer_ir_version_gets_one_note():
    model = small_model()
    model.ir_version = 77
    done = tshell("-e", "model(ts.ones({1, 3})).shape", saved(model))
    assert (done.stdout, done.stderr.count("IR version 77")) == ("(1, 300)\n", 1)


def with_external_weights(folder):
    os.mkdir(folder)
    onnx.save(small_model(), f"{folder}/m.onnx", save_as_external_data=True, location="m.data")
    return f"{folder}/m.onnx"


def test_external_weights(agrees):
    path = with_external_weights("elsewhere")
    agrees(path, X)
    os.makedirs("cache/snapshot")
    for name, blob in [("m.onnx", "1f"), ("m.data", "2e")]:
        os.rename(f"elsewhere/{name}", f"cache/{blob}")
        os.symlink(f"../{blob}", f"cache/snapshot/{name}")
    assert output_of("m(ts.ones({1, 3}))[{0, 1}]", "cache/snapshot/m.onnx") == "903.0"


def test_external_weights_that_are_missing_or_cut():
    path = with_external_weights("folder")
    os.truncate("folder/m.data", 100)
    assert "m.data: the file is cut off" in error_of("m(ts.ones({1, 3}))", path)
    os.remove("folder/m.data")
    assert output_of("m.nodes[1].op", path) == "MatMul"
    assert "m.data: no such file" in error_of("m(ts.ones({1, 3}))", path)


@pytest.mark.parametrize("location", ["../m.data", "a/../../m.data", "ABSOLUTE"])
def test_external_weights_outside_the_folder(location):
    path = with_external_weights("folder")
    os.rename("folder/m.data", "m.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace(
        "ABSOLUTE", os.path.abspath("m.data")
    )
    Path(path).write_bytes(model.SerializeToString())
    assert "m.data' is outside the model's folder" in error_of("m(ts.ones({1, 3}))", path)


def test_run_takes_inputs_in_each_form():
    path = saved(small_model())
    np.save("x.npy", X["x"])
    np.savez("unnamed.npz", X["x"])
    np.savez("several.npz", other=1, x=X["x"])
    for word in ["x.npy", "x=x.npy", "unnamed.npz", "x=several.npz"]:
        assert tshell("run", path, "-i", word, "-o", "y.npz").stdout.startswith(
            "y  float32 (2, 300)"
        )
        np.testing.assert_allclose(np.load("y.npz")["y"], reference(path, X)["y"], 1e-5, 1e-4)
    assert "there is no input 'other'" in tshell("run", path, "-i", "several.npz").stderr
    assert "given twice" in tshell("run", path, "-i", "x=x.npy", "-i", "x=x.npy").stderr
    assert "not a model" in tshell("run", "x.npy").stderr
    assert tshell("run").returncode == 2


@pytest.mark.parametrize("name", ["silero_vad.onnx", "silero_vad_16k_op15.onnx"])
def test_real_model_with_branches(agrees, corpus, name):
    for rate, length in [(16000, 576), (8000, 288)][: 1 + ("16k" not in name)]:
        inputs = {"input": noise(2, length), "state": noise(2, 2, 128), "sr": np.array(rate)}
        agrees(corpus / "models/silero-vad" / name, inputs)


def test_real_recurrent_model(agrees, corpus):
    agrees(
        corpus / "models/DTLN/model_1.onnx",
        {"input_2": abs(noise(1, 1, 257)), "input_3": noise(1, 2, 128, 2)},
    )


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_options(agrees, op, gates):
    options = {
        "RNN": [{"activations": ["Relu", "Softsign"]}],
        "GRU": [{"linear_before_reset": 1}],
        "LSTM": [
            {"input_forget": 1},
            {
                "activations": ["HardSigmoid", "LeakyRelu", "Tanh"] * 2,
                "activation_alpha": [0.3, 0.1, 0.2, 0.5],
                "activation_beta": [0.4, 0.6],
            },
        ],
    }
    weights = {
        "w": noise(2, gates * 4, 3),
        "r": noise(2, gates * 4, 4) / 2,
        "b": noise(2, gates * 8),
        "n": np.int32([5, 2, 4]),
        "h": noise(2, 3, 4),
    }
    weights |= {"c": noise(2, 3, 4), "p": noise(2, 12)} if op == "LSTM" else {}
    nodes = [
        node(
            op,
            ["x", *weights],
            [f"{name}{i}" for name in "yst"[: 2 + (op == "LSTM")]],
            hidden_size=4,
            direction="bidirectional",
            **more,
        )
        for i, more in enumerate([{}, {"clip": 0.7}, *options[op]])
    ]
    inputs = {"x": noise(5, 3, 3)}
    agrees(
        saved(model_of(nodes, inputs, [name for n in nodes for name in n.output], weights)),
        inputs,
        1e-5,
    )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_a_transposed_kernel_shorter_than_its_stride(device, auto_pad):
    """ONNX Runtime gives a shorter result than is specified, so ONNX's own evaluator is the judge."""
    from onnx.reference import ReferenceEvaluator

    forms = [
        {"strides": [3, 4]},
        {"strides": [2, 5]},
        {"strides": [4, 3], "output_padding": [1, 2]},
    ]
    nodes = [
        node("ConvTranspose", ["x", "w", "b"], [f"y{i}"], auto_pad=auto_pad, **form)
        for i, form in enumerate(forms)
    ]
    inputs, names = {"x": noise(2, 2, 3, 4)}, [n.output[0] for n in nodes]
    model = model_of(nodes, inputs, names, {"w": noise(2, 3, 1, 2), "b": noise(3)})
    got = run(saved(model), inputs, "--device", device)
    for name, expected in zip(names, ReferenceEvaluator(model).run(None, inputs)):
        np.testing.assert_allclose(got[name], expected, 0, 1e-5, strict=True)


def test_transposed_convolutions_and_other_layers(agrees):
    forms = [
        {},
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 2]},
        {"dilations": [2, 1], "group": 2},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [10, 11]},
    ]
    nodes = [
        node("ConvTranspose", ["x", "w", f"b{form.get('group', 1)}"], [f"y{i}"], **form)
        for i, form in enumerate(forms)
    ]
    nodes += [
        node("GlobalLpPool", ["x"], ["pooled"], p=3),
        node("SimplifiedLayerNormalization", ["x", "b2"], ["normed"], epsilon=0.1),
    ]
    inputs, weights = (
        {"x": noise(2, 4, 5, 6)},
        {"w": noise(4, 3, 3, 3), "b1": noise(3), "b2": noise(6)},
    )
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes], weights)), inputs, 1e-5)


def graph_of(nodes, inputs, outputs):
    return onnx.helper.make_graph(
        nodes, "inner", [port(*x) for x in inputs.items()], [port(*x) for x in outputs.items()]
    )


def nested_model():
    """A loop that stops itself, whose body has a branch that reads values from two graphs out."""
    vector, truth = np.zeros(3, "f4"), np.array(True)
    doubled = graph_of([node("Add", ["total", "negated"], ["a"])], {}, {"a": vector})
    halved = graph_of([node("Mul", ["total", "x"], ["b"])], {}, {"b": vector})
    body = [
        node("Less", ["i", "two"], ["early"]),
        node("If", ["early"], ["next"], then_branch=doubled, else_branch=halved),
        node("Less", ["i", "last"], ["more"]),
        node("Abs", ["next"], ["seen"]),
    ]
    body = graph_of(
        body,
        {"i": np.array(0), "go": truth, "total": vector},
        {"more": truth, "next": vector, "seen": vector},
    )
    nodes = [
        node("Neg", ["x"], ["negated"]),
        node("Loop", ["rounds", "start", "x"], ["y", "all"], body=body),
    ]
    inputs = {"x": noise(3), "rounds": np.array(9), "start": truth}
    return model_of(nodes, inputs, ["y", "all"], {"two": np.array(2), "last": np.array(4)}), inputs


def test_graphs_inside_graphs(agrees):
    model, inputs = nested_model()
    for rounds in (9, 3):
        agrees(saved(model), inputs | {"rounds": np.array(rounds)}, 1e-6)
    expected = reference("model.onnx", inputs)["y"]
    assert run("model.onnx", inputs | {"start": np.array(False)})["all"].shape == (0, 3)
    model.graph.node.reverse()
    np.testing.assert_allclose(run(saved(model), inputs)["y"], expected, 1e-6)


@pytest.mark.parametrize("static", [False, True])
def test_a_model_that_onnx_runtime_has_quantised(agrees, static):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = 3

        def get_next(self):
            self.left -= 1
            return inputs if self.left else None

    nodes = [node("Conv", ["x", "w", "b"], ["c"], pads=[1] * 4), node("MatMul", ["c", "m"], ["y"])]
    inputs = {"x": noise(1, 3, 5, 300)}
    model = onnx.shape_inference.infer_shapes(
        model_of(nodes, inputs, ["y"], {"w": noise(4, 3, 3, 3), "b": noise(4), "m": noise(300, 7)})
    )
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    if static:
        quantization.quantize_static(
            saved(model),
            "q.onnx",
            Samples(),
            quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=True,  # else its own 16-bit sums overflow on AVX2
            activation_type=unsigned["weight_type"],
            **unsigned,
        )
    else:
        quantization.quantize_dynamic(saved(model), "q.onnx", **unsigned)
    agrees("q.onnx", inputs)


@SLOW
def test_a_residual_over_a_long_dilated_convolution(agrees):
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], dilations=[2], pads=[2, 2]),
        node("Add", ["c", "x"], ["y"]),
    ]
    inputs = {"x": noise(1, 32, 29440)}
    agrees(saved(model_of(nodes, inputs, ["y"], {"w": noise(32, 32, 3), "b": noise(32)})), inputs)
