"""Quantised weights on the simulated card, in every form, against NumPy and llama.cpp's gguf."""

import itertools

import gguf
import numpy as np
import pytest
from onnx_tools import model_of, node, run, saved
from test_coded import PACKED, assert_close, gguf_node, onnx_weights
from test_gguf import blocks

pytestmark = [pytest.mark.usefixtures("simulator"), pytest.mark.full]

# One kernel, the same with several rows at once, and cuBLAS.
ROWS = [1, 6, 17]


def check(nodes, inputs, expected, weights):
    got = run(saved(model_of(nodes, inputs, expected, weights)), inputs, "--device", "cuda")
    for name, y in expected.items():
        assert_close(got[name], y, 2e-5, name)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_blocks_of_every_length_and_zero_points_of_every_kind(bits):
    random = np.random.default_rng(0)
    nodes, inputs, weights, expected = [], {}, {}, {}
    sizes = [(16, 16), (48, 16), (72, 32), (90, 128), (144, 48), (2100, 64)]
    for i, (m, (k, block)) in enumerate(itertools.product(ROWS, sizes)):
        n = [1, 5, 35][i % 3]
        given, matrix = onnx_weights(random, bits, k, block, n, i // 2)
        x = inputs[f"x{i}"] = random.standard_normal((m, k)).astype("f4")
        named = {f"w{i}_{j}": w for j, w in enumerate(given)}
        weights |= named
        form = {"K": k, "N": n, "bits": bits, "block_size": block}
        nodes += [node("MatMulNBits", [f"x{i}", *named], [f"y{i}"], domain="com.microsoft", **form)]
        expected[f"y{i}"] = x @ matrix
    check(nodes, inputs, expected, weights)


@pytest.mark.parametrize("kind", PACKED, ids=lambda kind: kind.name)
def test_gguf_matrices_with_a_bias_and_a_residual(kind):
    random = np.random.default_rng(2)
    weights = {"w": blocks(kind, 10), "bias": random.standard_normal(10).astype("f4")}
    matrix = gguf.dequantize(weights["w"], kind)
    nodes, inputs, expected = [], {}, {}
    for m in (1, 17):
        x = inputs[f"x{m}"] = random.standard_normal((m, 512)).astype("f4")
        residual = inputs[f"r{m}"] = random.standard_normal((m, 10)).astype("f4")
        nodes.append(gguf_node("MatMulPacked", [f"x{m}", "w", "bias"], f"p{m}", kind))
        nodes.append(node("Add", [f"p{m}", f"r{m}"], [f"y{m}"]))
        expected[f"y{m}"] = x @ matrix.T + weights["bias"] + residual
    check(nodes, inputs, expected, weights)
