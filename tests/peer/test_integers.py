"""Quantised layers on bytes, to the last bit.

The judge is ONNX Runtime with its optimiser off, which runs a QDQ model in float32 as ONNX defines
it. Scales are powers of two, so that float32 is exact, and ties must go the same way too. Its own
integer kernels cannot judge: on AVX2 their sums saturate."""

import itertools

import numpy as np
import pytest
from onnx_tools import RANDOM, model_of, node, noise, reference, run, saved
from test_passes import steps_of

pytestmark = pytest.mark.usefixtures("each_isa", "agrees", "runs_on_device")
F = np.float32


def some(*choices):
    return choices[RANDOM.integers(len(choices))]


def any_bytes(dtype, *shape):
    return RANDOM.integers(0, 256, shape, "u1").view(dtype)


def some_weights(dtype, *shape):
    """From those that never overflow 16 bits to those that always do."""
    spread = some(8, 20, 40, 1000)
    steps = np.clip(np.round(spread * noise(*shape)), -128, 127)
    return (steps + (128 if dtype == "u1" else 0)).astype(dtype)


class Graph:
    """Many small cases in one model."""

    def __init__(self):
        self.nodes, self.inputs, self.weights, self.outputs = [], {}, {}, []

    def name(self, x, kept):
        if isinstance(x, str):
            return x
        name = f"v{len(self.inputs) + len(self.weights)}"
        kept[name] = np.asarray(x)
        return name

    def given(self, x):
        return self.name(x, self.inputs)

    def op(self, kind, *operands, **attributes):
        result = f"y{len(self.nodes)}"
        names = [self.name(x, self.weights) for x in operands]
        self.nodes.append(node(kind, names, [result], **attributes))
        return result

    def floats(self, *shape, scale=0.5, dtype=None):
        """A dequantised input."""
        dtype = dtype or some("u1", "i1")
        x = self.given(any_bytes(dtype, *shape))
        return self.op("DequantizeLinear", x, F(scale), any_bytes(dtype))

    def quantized(self, x, scale):
        """Its bytes, and those dequantised."""
        zero = some(np.uint8(121), np.uint8(90), np.int8(-7))
        steps = self.op("QuantizeLinear", x, F(scale), zero)
        return steps, lambda: self.op("DequantizeLinear", steps, F(scale), zero)

    def dequantized_weights(self, axis, *shape):
        dtype, count = some("u1", "i1", "i1"), some((), (shape[axis],))
        middle = 128 if dtype == "u1" else 0
        zero = (middle + some(0, 1) * RANDOM.integers(-9, 9, count)).astype(dtype)
        scale = F(2.0 ** RANDOM.integers(-7, -5, count))
        return self.op("DequantizeLinear", some_weights(dtype, *shape), scale, zero, axis=axis)

    def saved(self, path="model.onnx"):
        return saved(model_of(self.nodes, self.inputs, self.outputs, self.weights), path)

    def check(self):
        """Gives the operators of each step."""
        expected, got = reference(self.saved(), self.inputs), run("model.onnx", self.inputs)
        for name, y in expected.items():
            np.testing.assert_array_equal(got[name], y, name, strict=True)
        return steps_of("model.onnx")


def some_convolution():
    """The shapes of its input and weights, and its attributes."""
    rank = some(1, 2, 2, 2, 3)
    sizes = [some(1, 2, 3, 3, 5 if rank < 3 else 1) for _ in range(rank)]
    groups, channels, filters = some(
        (1, some(1, 3, 8, 13), some(1, 8, 16, 24, 41, 64, 133)),
        (1, 4, some(32, 50)),
        (3, some(2, 4), some(5, 17)),
        (some(2, 5, 16, 64, 70), 1, some(1, 1, 1, 2)),
    )
    attributes = {
        "group": groups,
        "pads": [int(RANDOM.integers(n)) * some(0, 1) for n in sizes * 2],
        "strides": [some(1, 1, 2) for _ in sizes],
        "dilations": [some(1, 1, 2) for _ in sizes],
    }
    lengths = [some(9, 10, 14) if rank < 3 else 6 for _ in sizes]
    return (
        (some(1, 2), groups * channels, *lengths),
        (groups * filters, channels, *sizes),
        attributes,
    )


def test_convolutions_between_conversions():
    g = Graph()
    for _ in range(120):
        x_shape, w_shape, attributes = some_convolution()
        operands = [g.floats(*x_shape), g.dequantized_weights(0, *w_shape)]
        operands += some([], [np.round(99 * noise(w_shape[0])) / 4])
        y = g.op("Conv", *operands, **attributes)
        y = some(lambda y: y, lambda y: g.op("Relu", y), lambda y: g.op("Clip", y, F(-21), F(50)))(
            y
        )
        g.outputs.append(g.quantized(y, some(1, 4))[0] if some(0, 1, 1) else y)
    assert len(g.check()) == len(g.outputs)


def test_products_between_conversions():
    g = Graph()
    for m, k, n in itertools.product([1, 5, 67], [1, 7, 96], [1, 24, 100]):
        if some(0, 1):
            y = g.op("MatMul", g.floats(2, m, k), g.dequantized_weights(1, k, n))
            y = g.op("Add", y, np.round(9 * noise(n)))
        else:
            y = g.op("Gemm", g.floats(m, k), g.dequantized_weights(0, n, k), transB=1)
        g.outputs.append(g.quantized(y, 2)[0])
    assert len(g.check()) == len(g.outputs)


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_sums(weight):
    g, depth = Graph(), 1 << 15
    x, w = np.full((2, depth), 255, "u1"), np.full((depth, 3), weight, "i1")
    g.outputs = [g.op("MatMulInteger", g.given(x), w)]
    (got,) = run(g.saved(), g.inputs).values()
    np.testing.assert_array_equal(got, np.full((2, 3), 255 * weight * depth))


def test_integer_convolutions_are_exact():
    g, floats = Graph(), Graph()
    for _ in range(40):
        x_shape, w_shape, attributes = some_convolution()
        dtype, w_dtype = some("u1", "i1"), some("u1", "i1")
        x, zero = any_bytes(dtype, *x_shape), any_bytes(dtype)
        w, w_zero = some_weights(w_dtype, *w_shape), any_bytes(w_dtype)
        g.outputs.append(g.op("ConvInteger", g.given(x), w, zero, w_zero, **attributes))
        centred = floats.given(F(x) - F(zero)), F(w) - F(w_zero)
        floats.outputs.append(floats.op("Conv", *centred, **attributes))
    got = run(g.saved(), g.inputs)
    for name, y in reference(floats.saved(), floats.inputs).items():
        np.testing.assert_array_equal(got[name], y.astype("i4"), name, strict=True)


def test_residuals_join_their_layer():
    g = Graph()
    for channels, op, other_shape in itertools.product([3, 40], ["Add", "Mul"], [None, (1, 1)]):
        x = g.floats(2, channels, 7, 9)  # the layer and the residual both read it
        y = g.op("Conv", x, g.dequantized_weights(0, channels, channels, 3, 3), pads=[1] * 4)
        operands = [g.quantized(y, 4)[1](), g.floats(channels, *other_shape) if other_shape else x]
        y = g.op("Relu", g.op(op, *operands[:: some(1, -1)]))
        g.outputs.append(g.quantized(y, 2 if op == "Add" else 128)[0])
    assert len(g.check()) == len(g.outputs)


def test_work_between_layers_stays_in_bytes():
    g = Graph()
    for channels in [3, 16, 85]:
        shape = 2, channels, 9, 8
        x = g.floats(*shape)
        results = [g.op("Add", x, x), g.op("Mul", x, g.floats(channels, 1, 1, scale=1 / 64))]
        results += [g.op("Concat", x, g.floats(*shape, scale=2), axis=axis) for axis in (0, 1, -1)]
        results += [g.op("LeakyRelu", x, alpha=0.25), g.op("Relu", x)]
        g.outputs += [g.quantized(y, 1)[0] for y in results]
        for dtype in ["u1", "i1"]:
            same = F(0.5), any_bytes(dtype)
            x = g.op("DequantizeLinear", g.given(any_bytes(dtype, *shape)), *same)
            pooled = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 1], pads=[1] * 4)
            g.outputs += [g.op("QuantizeLinear", y, *same) for y in (pooled, g.op("Flatten", x))]
    assert len(g.check()) == len(g.outputs)


def test_values_that_are_asked_for_are_kept():
    g = Graph()
    x = g.floats(1, 8, 5, 5)
    y = g.op("Conv", x, g.dequantized_weights(0, 8, 8, 1, 1))
    steps, floats = g.quantized(y, 2)
    g.outputs = [x, y, steps, g.quantized(g.op("Add", floats(), x), 2)[0]]
    g.check()


def test_scales_along_the_inputs_make_no_integer_layer():
    g = Graph()
    scales = F([0.5, 1, 2, 4])
    w = g.op("DequantizeLinear", some_weights("i1", 4, 4), scales, np.zeros(4, "i1"), axis=0)
    g.outputs = [g.quantized(g.op("MatMul", g.floats(3, 4), w), 256)[0]]
    assert len(g.check()) > 1


def test_conversions_at_their_limits():
    g = Graph()
    x = np.concatenate([np.arange(-300, 300) / 2, [1e30, -1e30, np.inf, -np.inf]], dtype=F)
    for scale in [1, 0.1, 0.37]:
        steps, floats = g.quantized(g.given(x * F(scale)), scale)
        g.outputs += [steps, floats()]
    g.check()


def test_dynamic_layers():
    """A range of 255/16 makes the scale a power of two. Weights of 7 bits spare the judge."""
    g = Graph()
    for shape, w_shape in [((2, 35, 48), (48, 70)), ((1, 5), (5, 3)), ((1, 6, 7, 7), (9, 6, 3, 3))]:
        x = np.clip(3 * noise(*shape), -6, 159 / 16)
        x.flat[:2] = -6, 159 / 16
        steps, scale, zero = (f"{name}{len(g.nodes)}" for name in "qsz")
        g.nodes.append(node("DynamicQuantizeLinear", [g.given(x)], [steps, scale, zero]))
        is_matrix = len(w_shape) == 2
        columns = w_shape[1:] if is_matrix else (1, w_shape[0], 1, 1)
        w = RANDOM.integers(-64, 64, w_shape, "i1")
        y = g.op("MatMulInteger" if is_matrix else "ConvInteger", steps, w, zero, np.int8(0))
        scales = g.op("Mul", scale, F(2.0 ** RANDOM.integers(-7, -5, columns)))
        y = g.op("Add", np.round(9 * noise(*columns)), g.op("Mul", g.op("Cast", y, to=1), scales))
        addend = np.round(noise(*shape[:-1], w_shape[1])) if is_matrix else F([1])
        g.outputs.append(g.op("Relu", g.op("Add", y, g.given(addend))))
    assert len(g.check()) == 3 * len(g.outputs)
