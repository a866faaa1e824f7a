"""Models as ONNX Runtime's optimiser and quantisers rewrite them, against it."""

import platform

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import tshell
from model_tools import CORPUS_MODELS, corpus_case
from onnx_tools import RANDOM, model_of, node, noise, reference, run, saved
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="blocks are made on x86-64")


def optimised(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = "optimised.onnx"
    onnxruntime.InferenceSession(str(path), options)
    return "optimised.onnx"


def operators_in(path):
    return {
        f"{n.domain}.{n.op_type}".split("com.microsoft.")[-1] for n in onnx.load(path).graph.node
    }


def typed(model):
    for port in model.graph.output:
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def statically(path, inputs, **options):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([inputs])

        def get_next(self):
            return next(self.samples, None)

    # Without VNNI, ONNX Runtime's products of full-range bytes saturate.
    quantization.quantize_static(path, "quantised.onnx", Reader(), reduce_range=True, **options)
    return "quantised.onnx"


ACTIVATIONS = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Elu": {"alpha": 0.4},
    "LeakyRelu": {"alpha": 0.3},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
    "HardSwish": {},
    "Selu": {"alpha": 1.2, "gamma": 0.7},
    "ThresholdedRelu": {"alpha": 0.5},
}


@pytest.mark.parametrize(
    ("layer", "x", "w", "fused"),
    [
        ("Gemm", (3, 5), (5, 4), "FusedGemm"),
        ("Conv", (1, 3, 7), (4, 3, 2), "FusedConv"),
        pytest.param("Conv", (1, 3, 5, 4), (8, 3, 2, 2), "nchwc.Conv", marks=on_x86),
    ],
)
def test_activations_in_layers(agrees, layer, x, w, fused):
    nodes, weights = [], {}
    for op, attributes in [*ACTIVATIONS.items(), ("Silu", None)]:
        weights |= {f"w{op}": noise(*w), f"b{op}": noise(w[layer == "Gemm"])}
        nodes.append(node(layer, ["x", f"w{op}", f"b{op}"], [f"y{op}"]))
        if op == "Silu":
            nodes += [node("Sigmoid", ["ySilu"], ["gate"]), node("Mul", ["ySilu", "gate"], [op])]
        else:
            nodes.append(node(op, [f"y{op}"], [op], **attributes))
    inputs = {"x": noise(*x)}
    path = optimised(saved(model_of(nodes, inputs, [*ACTIVATIONS, "Silu"], weights)))
    assert fused in operators_in(path)
    agrees(path, inputs)


def network(channels):
    pads, scales = [1] * 4, np.float32([1, 1, 2, 3])
    nodes = [
        node("Conv", ["x", "w1", "b"], ["c1"], pads=pads),
        node("Relu", ["c1"], ["r"]),
        node("MaxPool", ["r"], ["p"], kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        node("Conv", ["p", "depthwise"], ["c2"], pads=pads, group=channels),
        node("Conv", ["c2", "w2", "b"], ["c3"]),
        node("Add", ["c3", "p"], ["sum"]),
        node("GlobalAveragePool", ["sum"], ["mean"]),
        node("Add", ["sum", "mean"], ["shifted"]),
        node("GlobalMaxPool", ["sum"], ["most"]),
        node("Mul", ["shifted", "most"], ["scaled"]),
        node("Concat", ["scaled", "c2"], ["both"], axis=1),
        node("Conv", ["both", "grouped"], ["c4"], group=2),
        node("AveragePool", ["c4"], ["a"], kernel_shape=[3, 3], pads=pads, count_include_pad=1),
        node("Resize", ["a", "", "scales"], ["smooth"], mode="linear"),
        node(
            "Resize",
            ["a", "", "scales"],
            ["coarse"],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        node("Transpose", ["last"], ["first"], perm=[0, 3, 1, 2]),
        node("Conv", ["first", "w3"], ["c5"]),
        node("Transpose", ["c5"], ["turned"], perm=[0, 2, 3, 1]),
    ]
    weights = {
        "w1": noise(channels, 3, 3, 3),
        "b": noise(channels),
        "depthwise": noise(channels, 1, 3, 3),
        "w2": noise(channels, channels, 1, 1),
        "grouped": noise(2 * channels, channels, 1, 1),
        "w3": noise(channels, 20, 1, 1),
        "scales": scales,
    }
    inputs = {"x": noise(2, 3, 5, 6), "last": noise(1, 3, 2, 20)}
    return saved(typed(model_of(nodes, inputs, ["smooth", "coarse", "turned"], weights))), inputs


@on_x86
@pytest.mark.parametrize("channels", [16, 24, 20])
def test_channels_in_blocks(agrees, channels):
    path, inputs = network(channels)
    path = optimised(path)
    if channels == 16:
        names = "Conv MaxPool AveragePool GlobalAveragePool GlobalMaxPool Upsample ReorderInput ReorderOutput"
        assert {f"nchwc.{name}" for name in names.split()} <= operators_in(path)
    agrees(path, inputs)


@pytest.mark.parametrize(("block", "filters"), [(8, 20), (16, 20), (8, 16), (16, 16)])
def test_blocks_of_another_processor(block, filters):
    """Where the number of filters does not show the block, the doubt is named."""
    x, w = noise(1, 3, 4, 4), noise(filters, 3, 2, 2)
    plain = saved(
        model_of([node("Conv", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w}), "plain.onnx"
    )
    filled = np.pad(w, [(0, -filters % block), (0, 0), (0, 0), (0, 0)])
    stored = np.moveaxis(filled.reshape(-1, block, 3, 2, 2), 1, -1).reshape(filled.shape)
    nodes = [
        node("Conv", ["x", "w"], ["c"], domain="com.microsoft.nchwc"),
        node("ReorderOutput", ["c"], ["y"], domain="com.microsoft.nchwc", channels=filters),
    ]
    path = saved(model_of(nodes, {"x": x}, ["y"], {"w": stored}))
    done, flags = tshell("run", path), []
    if filters == 16:
        assert done.stderr.count("give channel_block") == 1
        flags = ["--channel-block", block]
    else:
        assert f"blocks of {block} " in tshell("run", path, "--channel-block", 24 - block).stderr
    got = run(path, {"x": x}, *flags)
    np.testing.assert_allclose(got["y"], reference(plain, {"x": x})["y"], 0, 1e-5)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("steps", ["QUInt8", "QInt8"])
def test_quantised_and_then_optimised(agrees, form, steps):
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], pads=[1] * 4),
        node("MaxPool", ["c"], ["p"], kernel_shape=[2, 2]),
        node("Conv", ["p", "w2"], ["d"], group=2),
        node("Conv", ["x", "w3"], ["e"], pads=[0, 0, 1, 1]),
        node("Where", ["which", "e", "d"], ["either"]),
        node("GlobalAveragePool", ["either"], ["y"]),
    ]
    inputs = {"x": noise(2, 3, 5, 6), "which": noise(2, 4, 4, 5) > 0}
    weights = {
        "w": noise(4, 3, 3, 3),
        "b": noise(4),
        "w2": noise(4, 2, 1, 1),
        "w3": noise(4, 3, 3, 3),
    }
    path = statically(
        saved(typed(model_of(nodes, inputs, ["y", "either"], weights))),
        inputs,
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[steps],
        per_channel=True,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    path = optimised(path)
    if (form, steps) == ("QDQ", "QUInt8"):
        assert {"QLinearConv", "NhwcMaxPool", "QLinearWhere"} <= operators_in(path)
    agrees(path, inputs)


@pytest.mark.parametrize("segments", [True, False])
@pytest.mark.parametrize("per_channel", [True, False])
def test_a_quantised_bert(agrees, segments, per_channel):
    tables = ["words", "places", "kinds" * segments, "gain", "shift"]
    nodes = [
        node(
            "EmbedLayerNormalization",
            ["ids", "types" * segments, *tables, "mask"],
            ["x", "lengths"],
            "embed",
            domain="com.microsoft",
        ),
        node(
            "Attention",
            ["x", "w", "b", "lengths"],
            ["y"],
            "attend",
            domain="com.microsoft",
            num_heads=2,
        ),
    ]
    inputs = {
        "ids": RANDOM.integers(0, 9, (2, 4), "i4"),
        "types": RANDOM.integers(0, 2, (2, 4), "i4"),
        "mask": np.int32([[1, 1, 1, 1], [1, 1, 0, 0]]),
    }
    shapes = {"words": (9, 8), "places": (6, 8), "kinds": (2, 8), "gain": (8,), "shift": (8,)}
    weights = {name: noise(*shape) for name, shape in (shapes | {"w": (8, 24), "b": (24,)}).items()}
    path = saved(typed(model_of(nodes, inputs, ["y"], weights)))
    quantization.quantize_dynamic(
        path,
        path,
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    assert "QAttention" in operators_in(path)
    assert "QEmbedLayerNormalization" in operators_in(path) or not segments
    agrees(path, inputs)


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
@pytest.mark.parametrize(("k", "n", "block"), [(64, 6, 64), (37, 5, 16), (3, 3, 32)])
def test_bitsandbytes(agrees, kind, k, n, block):
    inputs = {"x": noise(2, 3, k)}
    model = model_of([node("MatMul", ["x", "w"], ["y"], "m")], inputs, ["y"], {"w": noise(k, n)})
    quantizer = MatMulBnb4Quantizer(model, kind, block)
    quantizer.process()
    assert operators_in(saved(quantizer.model.model)) == {"MatMulBnb4"}
    agrees("model.onnx", inputs, 1e-5)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis", "blocked"),
    [((40, 6), 0, 0), ((6, 40), 1, 1), ((4, 40, 6), 2, 1), ((4, 6, 40), 0, 2)],
)
def test_tables_in_blocks_along_any_axis(agrees, symmetric, shape, axis, blocked):
    inputs = {"ids": np.array([[0, -1, 2], [shape[axis] - 2, 1, 1]])}
    nodes = [node("Gather", ["table", "ids"], ["y"], "g", axis=axis)]
    quantizer = MatMulNBitsQuantizer(
        model_of(nodes, inputs, ["y"], {"table": noise(*shape)}, 21),
        block_size=16,
        is_symmetric=symmetric,
        op_types_to_quantize=("Gather",),
        quant_axes=(("Gather", blocked),),
    )
    quantizer.process()
    assert operators_in(saved(quantizer.model.model)) == {"GatherBlockQuantized"}
    agrees("model.onnx", inputs, 1e-6)


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CORPUS_MODELS if "sklearn" not in name])
def test_real_models(agrees, corpus, name):
    path, inputs = corpus_case(corpus, name)
    # ONNX Runtime names the external weights of a model that it saves, and does not copy them.
    path = saved(onnx.load(path))
    agrees(optimised(path), inputs, 1e-2 if "fp16" in name else 1e-4)
