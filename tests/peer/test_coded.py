"""Products with block-quantised weights, against ONNX Runtime and llama.cpp's gguf package."""

import itertools
import platform
import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from harness import ROOT, tshell
from onnx_tools import model_of, node, reference, run, saved
from test_gguf import blocks

PACKED = [Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0]
PACKED += [Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K]
RUNS_OF_16 = [Type.Q2_K, Type.Q3_K, Type.Q6_K]


def rounded(x, length):
    """Each run as whole multiples of its largest size over 127."""
    k = x.shape[-1]
    runs = np.pad(x, [(0, 0), (0, -k % length)]).reshape(len(x), -1, length).astype("f8")
    step = abs(runs).max(-1, keepdims=True) / 127
    return (np.rint(runs / np.where(step, step, 1)) * step).reshape(len(x), -1)[:, :k]


def rows(random, m, k, length):
    """Rows that rounding moves by up to 0.4 of a step, so that no tie could go either way."""
    x = rounded(random.standard_normal((m, k)), length)
    runs = np.pad(x, [(0, 0), (0, -k % length)]).reshape(m, -1, length)
    largest = abs(runs).max(-1, keepdims=True)
    runs += random.uniform(-0.4, 0.4, runs.shape) * largest / 127 * (abs(runs) < largest)
    return runs.reshape(m, -1)[:, :k].astype("f4")


def assert_close(got, expected, tolerance, name):
    np.testing.assert_allclose(got, expected, 0, tolerance * abs(expected).max(), err_msg=name)


def onnx_weights(random, bits, k, block, n, form):
    """The inputs of a MatMulNBits node, and the matrix that they stand for."""
    count = -(-k // block)
    codes = random.integers(0, 256, (n, count, block * bits // 8), "u1")
    scales = random.standard_normal((n, count)).astype("f4" if form % 2 else "f2").astype("f4")

    def unpacked(x):
        return (x[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1).reshape(*x.shape[:-1], -1)

    given, zeros = [codes, scales], np.full((n, count), 1 << bits - 1)
    if form % 3 == 1:
        given.append(random.integers(0, 256, (n, -(-count * bits // 8)), "u1"))
        zeros = unpacked(given[2])[:, :count]
    elif form % 3 == 2:
        zeros = random.uniform(0, 1 << bits, (n, count)).astype("f4")
        given.append(zeros)
    matrix = (unpacked(codes) - zeros[..., None].astype("f8")) * scales[..., None]
    return given, matrix.reshape(n, -1)[:, :k].T


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("level", [0, 4])
def test_accuracy_level_4_rounds_the_input_and_others_do_not(level):
    random = np.random.default_rng(0)
    nodes, inputs, weights, expected = [], {}, {}, {}
    sizes = [(16, 16), (48, 16), (72, 32), (320, 128)]
    cases = itertools.product([2, 4, 8], sizes, [(1, 70), (2, 1), (7, 16), (197, 67), (3, 130)])
    for i, (bits, (k, block), (m, n)) in enumerate(cases):
        given, matrix = onnx_weights(random, bits, k, block, n, i)
        x = inputs[f"x{i}"] = rows(random, m, k, min(block, 32))
        named = {f"w{i}_{j}": w for j, w in enumerate(given)}
        weights |= named
        form = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
        nodes += [node("MatMulNBits", [f"x{i}", *named], [f"y{i}"], domain="com.microsoft", **form)]
        expected[f"y{i}"] = (rounded(x, min(block, 32)) if level else x) @ matrix
    got = run(saved(model_of(nodes, inputs, expected, weights)), inputs)
    for name, y in expected.items():
        assert_close(got[name], y, 2e-5, name)


def nbits_model(x, given, bits):
    named = dict(zip("abc", given))
    form = {"K": x.shape[1], "N": len(given[0]), "bits": bits, "block_size": 32}
    product = node(
        "MatMulNBits", ["x", *named], ["y"], domain="com.microsoft", accuracy_level=4, **form
    )
    return saved(model_of([product], {"x": x}, ["y"], named, shapes={"x": ["m", x.shape[1]]}))


def test_onnx_runtime_rounds_alike():
    random = np.random.default_rng(1)
    given, matrix = onnx_weights(random, 4, 256, 32, 48, 0)
    x = rows(random, 9, 256, 32)
    path = nbits_model(x, given, 4)
    got, theirs = run(path, {"x": x})["y"], reference(path, {"x": x})["y"]
    assert abs(got - x @ matrix).max() > 1e-3 * abs(got).max()
    assert_close(got, theirs, 2e-5, "y")


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("bits", [4, 8])
def test_extreme_inputs(bits):
    """The largest sums do not saturate, a NaN is not lost, and a row is the same in any batch."""
    codes = np.repeat(np.array([255, 0], "u1"), 8 * bits).reshape(2, 2, 4 * bits)
    x = np.array([1, -1, 0, 1, 1, 0.3], "f4")[:, None] * np.ones(64, "f4")
    x[3, 5], x[4, 40] = np.nan, np.inf
    x[5] = np.sin(np.arange(64))
    path = nbits_model(x, [codes, np.ones((2, 2), "f4")], bits)
    y, middle = run(path, {"x": x})["y"], 1 << bits - 1
    np.testing.assert_allclose(y[:3], np.outer([64, -64, 0], [middle - 1, -middle]), 1e-6)
    assert np.isnan(y[3]).all() and not np.isfinite(y[4]).any()
    np.testing.assert_array_equal(run(path, {"x": x[5:]})["y"], y[5:])


def gguf_node(op, inputs, output, kind, **attributes):
    return node(
        op, inputs, [output], domain="tshell", format="gguf:" + kind.name.lower(), **attributes
    )


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("flags", [[], ["--no-optimize"]])
def test_gguf_matrices(flags):
    random = np.random.default_rng(2)
    inputs = {"ids": np.array([[4, 69], [0, 4]])}
    nodes, weights, expected = [], {"bias": random.standard_normal(70).astype("f4")}, {}
    for kind in [*PACKED, Type.IQ4_NL]:
        weights[kind.name] = blocks(kind, 70)
        matrix = gguf.dequantize(weights[kind.name], kind)
        nodes.append(gguf_node("GatherPacked", [kind.name, "ids"], f"rows_{kind.name}", kind))
        expected[f"rows_{kind.name}"] = matrix[inputs["ids"]]
        length = 16 if kind in RUNS_OF_16 else 32
        for m, level in itertools.product([1, 9], [0, 4]):
            name = f"{kind.name}_{m}_{level}"
            x = inputs["x" + name] = rows(random, m, 512, length)
            operands = ["x" + name, kind.name, "bias"]
            nodes.append(gguf_node("MatMulPacked", operands, name, kind, accuracy_level=level))
            rounds = level and kind in PACKED and not flags
            expected[name] = (rounded(x, length) if rounds else x) @ matrix.T + weights["bias"]
    got = run(saved(model_of(nodes, inputs, expected, weights)), inputs, *flags, on_host=True)
    for name, y in expected.items():
        assert_close(got[name], y, 2e-5, name)


@pytest.mark.parametrize(
    "op, operands, matrix, words",
    [
        ("MatMulPacked", "xw", np.zeros((2, 17), "u1"), "blocks of 18 bytes"),
        ("MatMulPacked", "xw", np.zeros((2, 36), "u1"), "inner lengths differ"),
        ("GatherPacked", "wi", np.zeros((2, 18), "u1"), "out of"),
        ("GatherPacked", "wi", np.zeros(18, "u1"), "blocks of 18 bytes"),
    ],
)
def test_gguf_matrices_that_do_not_fit(op, operands, matrix, words):
    inputs = {"x": np.ones((1, 32), "f4"), "i": np.array([2])}
    np.savez("in.npz", **inputs)
    model = model_of([gguf_node(op, list(operands), "y", Type.Q4_0)], inputs, ["y"], {"w": matrix})
    done = tshell("run", saved(model), "-i", "in.npz")
    assert done.returncode == 1 and words in done.stdout + done.stderr


AVX2 = ["gcc", "-mavx2", "-mfma", "-mf16c", "-Wno-psabi"]
ARM = ["aarch64-linux-gnu-gcc", "-O2", "-static"]


@pytest.mark.full
@pytest.mark.parametrize(
    "compiler, runner, size",
    [
        ([*AVX2, "-DSIMULATED=32", "-DDOT_PRODUCTS"], [], 32),
        ([*AVX2, "-DSIMULATED=64", "-DDOT_PRODUCTS"], [], 64),
        ([*AVX2, "-DSIMULATED=64"], [], 64),
        ([*ARM, "-DDOT_PRODUCTS"], ["qemu-aarch64", "-cpu", "max"], 16),
        (ARM, ["qemu-aarch64", "-cpu", "cortex-a53"], 16),
    ],
    ids=["avx-vnni", "avx512-vnni", "avx512", "neon-dot", "neon"],
)
def test_instructions_that_the_machine_may_lack(compiler, runner, size):
    if platform.machine() != "x86_64":
        pytest.skip("they are emulated on x86-64")
    flags = ["-std=c11", "-D_GNU_SOURCE", "-fwrapv", "-ffp-contract=fast", f"-I{ROOT}"]
    subprocess.run([*compiler, *flags, ROOT / "tests/isa/coded.c", "-lm"], check=True)
    done = subprocess.run([*runner, "./a.out"], capture_output=True, text=True, check=False)
    assert done.stdout == f"{size} bytes: 0 wrong in 32 cases\n"
