"""The host's kernels over packed weights, at the sizes where their tiles end, against ONNX Runtime.
Many layers share a model, which keeps this quick."""

import itertools

import numpy as np
import pytest
from onnx_tools import RANDOM, model_of, node, noise, reference, run, saved

pytestmark = pytest.mark.usefixtures("each_isa")


class Layers:
    def __init__(self):
        self.nodes, self.inputs, self.weights = [], {}, {}

    def add(self, op, x, *weights, **attributes):
        n = len(self.nodes)
        self.inputs[f"x{n}"] = x
        names = [f"w{n}_{i}" for i in range(len(weights))]
        self.weights |= dict(zip(names, weights))
        self.nodes.append(node(op, [f"x{n}", *names], [f"y{n}"], **attributes))

    def saved(self):
        outputs = [n.output[0] for n in self.nodes]
        return saved(model_of(self.nodes, self.inputs, outputs, self.weights)), self.inputs


def test_products(agrees):
    layers = Layers()
    for m, k, n in itertools.product([1, 2, 7, 13, 131], [1, 5, 800], [1, 9, 16, 67, 401]):
        layers.add("Gemm", noise(m, k), noise(k, n), noise(n))
    agrees(*layers.saved(), 1e-5)


def some(*choices):
    return choices[RANDOM.integers(len(choices))]


def some_window(rank):
    sizes = [some(1, 2, 3, 3, 5) for _ in range(rank)]
    return {
        "kernel_shape": sizes,
        "pads": [int(RANDOM.integers(n)) for n in sizes * 2],
        "strides": [some(1, 1, 2, 3) for _ in sizes],
    }, [some(9, 10, 23) if rank < 3 else 9 for _ in sizes]


def test_convolutions(agrees):
    layers = Layers()
    for _ in range(150):
        window, lengths = some_window(some(1, 2, 2, 2, 3))
        groups, channels, filters = some(
            (1, some(1, 3, 8, 21), some(1, 8, 20)),
            (3, 2, 5),
            (some(2, 8, 17, 70), 1, some(1, 1, 2)),
        )
        layers.add(
            "Conv",
            noise(some(1, 2), groups * channels, *lengths),
            noise(groups * filters, channels, *window["kernel_shape"]),
            noise(groups * filters),
            group=groups,
            dilations=[some(1, 1, 2) for _ in lengths],
            **window,
        )
    agrees(*layers.saved(), 1e-5)


def test_pooling(agrees):
    layers = Layers()
    for _ in range(100):
        window, lengths = some_window(some(1, 2, 2, 3))
        op, own = some(("MaxPool", {}), ("AveragePool", {"count_include_pad": some(0, 1)}))
        layers.add(op, noise(some(1, 2), some(1, 8, 19, 70), *lengths), **window, **own)
    agrees(*layers.saved(), 1e-6)


def test_winograd(agrees):
    layers = Layers()
    for side, channels, pad in itertools.product([7, 14, 29, 57], [16, 35, 64], [0, 1]):
        x = noise(2, channels, side, side + 1)
        layers.add("Conv", x, noise(40, channels, 3, 3), noise(40), pads=[pad] * 4)
    agrees(*layers.saved(), 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_winograd_spreads_no_nan(bad):
    layers = Layers()
    layers.add("Conv", noise(1, 32, 40, 40), noise(32, 32, 3, 3) / 9, pads=[1] * 4)
    layers.inputs["x0"][0, 3, 17, 18] = bad
    given = layers.saved()
    np.testing.assert_allclose(run(*given)["y0"], reference(*given)["y0"], 1e-5, 1e-4)


def test_products_of_bytes_are_exact():
    """Against NumPy, since ONNX Runtime's sums of unsigned by signed bytes saturate on AVX2."""
    layers, expected = Layers(), []
    for m, k, n, dtype in itertools.product([1, 7, 200], [1, 33, 64], [1, 16, 37], ["i1", "u1"]):
        x, w = RANDOM.integers(0, 256, (m, k), "u1"), RANDOM.integers(0, 256, (k, n), "u1")
        zero, zeros = np.uint8(some(0, 131)), some(0 * w[0], w[0]).view(dtype)
        layers.add("MatMulInteger", x, w.view(dtype), zero, zeros)
        expected.append((x.astype("i4") - zero) @ (w.view(dtype).astype("i4") - zeros))
    got = run(*layers.saved())
    for i, y in enumerate(expected):
        np.testing.assert_array_equal(got[f"y{i}"], y, strict=True)


def test_coded_weights(agrees):
    layers = Layers()
    for m, (k, block), n, bits in itertools.product(
        [1, 3, 20], [(16, 16), (72, 32), (256, 128)], [1, 16, 70], [4, 8]
    ):
        blocks = -(-k // block)
        weights = [RANDOM.integers(0, 256, (n, blocks, block * bits // 8), "u1"), noise(n, blocks)]
        weights += some([], [RANDOM.integers(0, 256, (n, -(-blocks * bits // 8)), "u1")])
        sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
        layers.add("MatMulNBits", noise(m, k), *weights, domain="com.microsoft", **sizes)
    agrees(*layers.saved(), 2e-5)


def test_quantised_convolutions(agrees):
    """Weights of 7 bits, on which ONNX Runtime's sums do not saturate."""
    layers = Layers()
    for (groups, channels, filters), dtype in itertools.product(
        [(1, 3, 5), (1, 16, 27), (19, 1, 19), (2, 4, 16)], ["u1", "i1"]
    ):
        x, zero = (
            RANDOM.integers(0, 256, (2, groups * channels, 9, 7), "u1").view(dtype),
            np.array(9, dtype),
        )
        w = RANDOM.integers(-64, 64, (filters, channels, 3, 3), "i1")
        scales = np.float32(2.0 ** RANDOM.integers(-9, -5, filters))
        one, bias = np.float32(1), RANDOM.integers(-999, 999, filters, "i4")
        layers.add(
            "QLinearConv",
            x,
            one,
            zero,
            w,
            scales,
            np.zeros(filters, "i1"),
            one,
            zero,
            bias,
            group=groups,
            pads=[1] * 4,
        )
    agrees(*layers.saved())


@pytest.mark.parametrize("residual", [False, True])
def test_relu_after_a_convolution_keeps_nan(residual):
    inputs = {"x": noise(2, 32, 8, 8), "z": noise(2, 32, 8, 8)}
    inputs["x"][1, 0, 4, 4] = inputs["z"][0, 5, 2, 2] = np.nan
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        node("Add", ["c", "z"], ["s"]),
        node("Relu", ["s" if residual else "c"], ["y"]),
    ]
    if not residual:
        del nodes[1]
    given = saved(model_of(nodes, inputs, ["y"], {"w": noise(32, 32, 3, 3) / 9})), inputs
    np.testing.assert_allclose(run(*given)["y"], reference(*given)["y"], 1e-5, 1e-4)


def test_windows_that_are_read_in_place(agrees):
    """Signals and wide images, whose lines hold whole blocks of windows."""
    layers = Layers()
    for channels, size, dilation, stride, groups in itertools.product(
        [16, 130], [1, 7], [1, 3], [1, 2], [1, 2]
    ):
        window = {"dilations": [dilation], "strides": [stride], "pads": [size // 2] * 2}
        x, w = noise(2, groups * channels, 700), noise(groups * 9, channels, size)
        layers.add("Conv", x, w, group=groups, **window)
    layers.add("Conv", noise(1, 20, 500, 1), noise(5, 20, 5, 1), pads=[2, 0, 2, 0])
    layers.add("Conv", noise(1, 3, 12, 900), noise(20, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    layers.add("Conv", noise(1, 16, 9, 400), noise(4, 16, 2, 3), dilations=[2, 1])
    layers.add("Conv", noise(1, 16, 9, 400), noise(4, 16, 2, 3), dilations=[1, 2])
    agrees(*layers.saved(), 1e-5)


def test_transposed_convolutions(agrees):
    layers = Layers()
    for _ in range(50):
        strides = [some(1, 2, 2, 4) for _ in range(some(1, 2))]
        sizes = [stride * some(1, 2, 3) + some(0, 0, 0, 1) for stride in strides]
        channels, filters = some(1, 5, 16), some(1, 6, 16)
        layers.add(
            "ConvTranspose",
            noise(some(1, 2), channels, *(some(4, 7) for _ in sizes)),
            noise(channels, filters, *sizes),
            *some([], [noise(filters)]),
            strides=strides,
            pads=[int(RANDOM.integers(n)) // 2 for n in sizes * 2],
            output_padding=[some(0, 0, stride - 1) for stride in strides],
        )
    agrees(*layers.saved(), 1e-5)


def test_weights_that_stay_halves():
    """Against float32 on the same numbers, so only the result's own rounding differs."""
    halves, singles = Layers(), Layers()
    for op, x, w in [
        *(("MatMul", noise(m, 900), noise(900, 130)) for m in [1, 2, 50]),
        ("Conv", noise(1, 90, 20, 20), noise(90, 90, 3, 3)),
        ("Conv", noise(1, 90, 4, 4), noise(90, 90, 3, 3)),
    ]:
        halves.add(op, x.astype("f2"), w.astype("f2"))
        singles.add(op, x.astype("f2").astype("f4"), w.astype("f2").astype("f4"))
    got = run(*halves.saved())
    for name, y in reference(*singles.saved()).items():
        assert got[name].dtype == "f2"
        np.testing.assert_allclose(got[name], y, 2**-11, 1e-3)
