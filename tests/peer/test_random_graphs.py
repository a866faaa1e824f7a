"""Seeded random graphs, against ONNX Runtime. Every value is an output in one run, and only the last ones in another, so that the optimiser can merge the rest."""

import numpy as np
import pytest
from onnx_tools import RANDOM, model_of, node, noise, reference, saved


def pick(choices):
    return choices[RANDOM.integers(len(choices))]


class Graph:
    def __init__(self, opset):
        self.opset, self.nodes, self.weights = opset, [], {}
        self.inputs = {"x": noise(pick([1, 2]), pick([1, 3, 8]), pick([5, 8]), 6), "v": noise(4, 6)}
        self.values = dict(self.inputs)

    def constant(self, x):
        name = f"w{len(self.weights)}"
        self.weights[name] = x
        return name

    def model(self, outputs):
        return saved(model_of(self.nodes, self.inputs, outputs, self.weights, self.opset))

    def add(self, op, *inputs, moved=(), **attributes):
        """`moved` gives the opset in which some attributes became inputs, and then their names."""
        if moved and self.opset >= moved[0]:
            inputs += tuple(np.int64(attributes.pop(name)) for name in moved[1:])
        name = f"t{len(self.nodes)}"
        self.nodes.append(
            node(
                op,
                [x if isinstance(x, str) else self.constant(x) for x in inputs],
                [name],
                **attributes,
            )
        )
        self.values[name] = reference(self.model([name]), self.inputs)[name]
        return name


def elementwise(g, x, shape):
    g.add(
        pick(
            [
                "Relu",
                "Tanh",
                "Sigmoid",
                "Abs",
                "Neg",
                "Softsign",
                "LeakyRelu",
                "Elu",
                "HardSigmoid",
                "Identity",
                "Sin",
            ]
        ),
        x,
    )


def arithmetic(g, x, shape):
    twins = [name for name, value in g.values.items() if value.shape == shape]
    other = pick(
        [pick(twins), noise(*[pick([1, n]) for n in shape[RANDOM.integers(len(shape)) :]])]
    )
    g.add(pick(["Add", "Sub", "Mul", "Max", "Min"]), *pick([(x, other), (other, x)]))


def reduce(g, x, shape):
    op, axis = (
        pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"]),
        int(RANDOM.integers(len(shape))),
    )
    g.add(
        op,
        x,
        axes=[axis],
        keepdims=pick([1, int(len(shape) < 2)]),
        moved=(13 if op == "ReduceSum" else 18, "axes"),
    )


def rearrange(g, x, shape):
    axis = int(RANDOM.integers(len(shape)))
    pick(
        [
            lambda: g.add("Transpose", x, perm=RANDOM.permutation(len(shape)).tolist()),
            lambda: g.add("Reshape", x, np.int64(RANDOM.permutation(shape))),
            lambda: g.add("Flatten", x, axis=axis),
            lambda: g.add("Concat", x, x, axis=axis),
            lambda: g.add("Gather", x, RANDOM.integers(0, shape[axis], 3), axis=axis),
            lambda: g.add(
                "Slice",
                x,
                starts=[shape[axis] // 3],
                ends=[99],
                axes=[axis],
                moved=(10, "starts", "ends", "axes"),
            ),
            lambda: g.add(
                "Pad",
                x,
                pads=RANDOM.integers(0, 2, 2 * len(shape)).tolist(),
                mode=pick(["constant", "edge"]),
                moved=(11, "pads"),
            ),
            lambda: g.add("Softmax", x, axis=axis),
        ]
    )()


def multiply(g, x, shape):
    if len(shape) == 2 and RANDOM.random() < 0.5:
        g.add("Gemm", x, noise(5, shape[1]) / shape[1] ** 0.5, noise(5), transB=1, alpha=0.5)
    else:
        g.add("MatMul", x, noise(shape[-1], pick([1, 4, 9])) / shape[-1] ** 0.5)


def convolve(g, x, shape):
    if len(shape) != 4:
        return
    groups, size = pick([1, 1, shape[1]]), pick([1, 3])
    filters, window = (
        groups * pick([1, 2, 8]),
        {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "strides": [pick([1, 1, 2])] * 2},
    )
    if RANDOM.random() < 0.25:
        return g.add(pick(["MaxPool", "AveragePool"]), x, **window)
    y = g.add(
        "Conv",
        x,
        noise(filters, shape[1] // groups, size, size) / (size * shape[1] ** 0.5),
        noise(filters),
        group=groups,
        **window,
    )
    if RANDOM.random() < 0.5:
        y = g.add(
            "BatchNormalization",
            y,
            noise(filters),
            noise(filters),
            noise(filters),
            abs(noise(filters)) + 0.5,
        )
    if RANDOM.random() < 0.5:
        arithmetic(g, y, g.values[y].shape)


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(
            n, marks=[pytest.mark.full] * (n >= 30) + [pytest.mark.slow_to_simulate] * (n >= 2)
        )
        for n in range(200)
    ],
)
def test_random_graph(agrees, number):
    g = Graph(pick([8, 9, 11, 13, 17, 18, 21]))
    while len(g.nodes) < 20:
        small = [name for name, x in g.values.items() if x.size < 3000]
        x = pick(pick([small, small[-2:], small[-1:]]))
        pick([elementwise, arithmetic, reduce, rearrange, rearrange, multiply, convolve, convolve])(
            g, x, g.values[x].shape
        )
    read = {name for n in g.nodes for name in n.input}
    for outputs in (
        [n.output[0] for n in g.nodes],
        [n.output[0] for n in g.nodes if n.output[0] not in read],
    ):
        agrees(g.model(outputs), g.inputs)
