"""Edited and simplified models, against ONNX Runtime on the original, or on one that the onnx package has changed."""

import random

import numpy as np
import onnx
import pytest
from harness import ROOT, error_of, output_of, tshell
from model_tools import (
    CORPUS_MODELS,
    assert_close,
    checked,
    corpus_case,
    inner_values,
    script,
    text_model,
)
from onnx_tools import RANDOM, model_of, node, noise, reference, saved

DIGITS = ROOT / "examples/digits.onnx"
IMAGES = {"images": RANDOM.integers(0, 17, (5, 8, 8), "u1")}


def save(expression, path=DIGITS):
    output_of(script(f"ts.save('saved.onnx', {expression})", path))
    return "saved.onnx"


def operators(path):
    def within(graph):
        for n in graph.node:
            yield n.op_type
            for attribute in n.attribute:
                yield from within(attribute.g)

    return list(within(onnx.load(path).graph))


def digits_with(name, op):
    model = onnx.load(DIGITS)
    for i, n in enumerate(model.graph.node):
        if name in (n.op_type, f"{n.op_type}_{i}"):
            n.op_type = op
            del n.attribute[:]
    return reference(saved(model, "peer.onnx"), IMAGES)["probabilities"]


@pytest.mark.parametrize(
    ("edit", "name", "op"),
    [
        ("replace('Relu_4', function(x) return x:sigmoid() end)", "Relu_4", "Sigmoid"),
        ("replace('Relu', ts.tanh)", "Relu", "Tanh"),
        ("remove('Relu')", "Relu", "Identity"),
        ("remove('Softmax')", "Softmax", "Identity"),
        ("remove('Relu'):insert('Conv', ts.abs)", "Relu", "Abs"),
        ("replace('Conv', function(x, w, b) return x:conv(w, b, {padding = 1}) end)", "", ""),
        (
            "replace('Relu_4', function(x) return x:reshape{#x, -1}:relu():reshape(x.shape) end)",
            "",
            "",
        ),
    ],
)
def test_edits(edit, name, op):
    assert_close(checked(save("m:" + edit), IMAGES)["probabilities"], digits_with(name, op))


def test_a_new_head_and_a_step_after_an_input():
    path = save(
        "m:replace('Softmax', function(x) return x[':, :3'] end):insert('images', function(x) return 16 - x end)"
    )
    expected = inner_values(DIGITS, {"images": 16 - IMAGES["images"]})["logits"][:, :3]
    assert_close(checked(path, IMAGES)["probabilities"], expected)
    dims = onnx.load(path).graph.output[0].type.tensor_type.shape.dim
    assert (dims[0].dim_param, dims[1].dim_value) == ("batch", 3)


def test_names_ports_and_metadata():
    renaming = "{images = 'probabilities', probabilities = 'images', batch = 'n', Conv_3 = 'first', ['0.bias'] = 'b'}"
    path = save(f"m:expose'conv1':rename{renaming}:with_metadata{{author = 'lab'}}:remove'conv1'")
    got = checked(path, {"probabilities": IMAGES["images"]})
    assert list(got) == ["images"]
    assert_close(got["images"], reference(DIGITS, IMAGES)["probabilities"])
    model = onnx.load(path)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    assert {p.key: p.value for p in model.metadata_props}["author"] == "lab"
    assert next(n for n in model.graph.node if n.name == "first").input[2] == "b"


def test_an_edit_gives_the_same_bytes_in_every_process():
    """A job that resumes knows its model by those."""
    code = """local changed = m:with_weights{['2.weight'] = m.weights['2.weight'] * 2}:simplify()
    local core = require'tshell.core'
    print(core.digest((core.model_bytes(require'tshell.onnx.private'.handle(changed)))))"""
    assert output_of(script(code, DIGITS)) == output_of(
        script("local _ = ts.ones(9999); " + code, DIGITS)
    )


BRANCHES = """g (float[n] x) => (float[n] y) <float[1] w = {300}, float zero = {0}> {
    s = ReduceSum <keepdims = 0> (x)   c = Greater (s, zero)
    y = If (c) <then_branch = t () => (float[n] r) { a = Mul (x, w)  b = Mul (a, w)  d = Div (b, w)  r = Sqrt (d) },
                else_branch = e () => (float[n] r) { a = Add (x, w)  r = Sin (a) }>
}"""


def test_a_name_that_subgraphs_read():
    text_model(BRANCHES)
    x = np.float32([1, 2])
    got = checked(save("m:rename{x = 'input', a = 'inner'}", "model.onnx"), {"input": x})
    assert_close(got["y"], reference("model.onnx", {"x": x})["y"])


NESTED = """g (float[n, 2] x) => (float[n, 2] y) <float zero = {0}, int64 three = {3}> {
    s = ReduceSum <keepdims = 0> (x)   c = Greater (s, zero)   top = OP (x)
    y = If (c) <then_branch = t () => (float[n, 2] r) { a = OP (top)   r = mine.Twice (a) },
                else_branch = e () => (float[n, 2] r) {
        r = Loop (three, , top) <body = b (int64 i, bool on, float[n, 2] v) => (bool more, float[n, 2] next) {
            more = Identity (on)   a = Add (v, x)   next = OP (a) }> }>
}
<domain: "mine", opset_import: ["": 17]> Twice (p) => (q) { h = Add (p, p)   q = OP (h) }"""


@pytest.mark.parametrize(
    ("edit", "op"),
    [
        ("replace('Neg', function(x) return x:sin() * ts.ones(2) end)", "Sin"),
        ("remove('Neg')", "Identity"),
        ("insert('Neg', ts.abs)", "Abs"),
    ],
)
def test_edits_reach_into_subgraphs_and_functions(edit, op):
    text_model(NESTED.replace("OP", op), path="peer.onnx")
    path = save("m:" + edit, text_model(NESTED.replace("OP", "Neg")))
    for x in (noise(5, 2) + 1, noise(5, 2) - 1):
        assert_close(checked(path, {"x": x})["y"], reference("peer.onnx", {"x": x})["y"])


def test_branches_that_take_other_lengths_are_both_edited(corpus):
    path = corpus / "models/silero-vad/silero_vad.onnx"
    save("m:replace('Relu', function(x) return x:maximum(0) end)", path)
    assert "Relu" not in operators("saved.onnx")
    inputs = {"input": noise(2, 288), "state": noise(2, 2, 128), "sr": np.array(8000)}
    assert_close(checked("saved.onnx", inputs)["output"], reference(path, inputs)["output"])


def test_a_shape_inside_a_subgraph_must_stay():
    text_model(BRANCHES)
    code = "m:replace('Sin', function(x) return x[':1'] end)"
    assert "inside a subgraph that must not change" in error_of(script(code))


def test_float16_in_subgraphs_keeps_what_would_overflow():
    text_model(BRANCHES)
    x = np.float32([1, 2])
    path = save("m:to_float16{samples = {{x = ts.tensor{1.0, 3.0}}}}", "model.onnx")
    assert_close(checked(path, {"x": x})["y"], reference("model.onnx", {"x": x})["y"], 2e-3)
    assert np.isinf(answer_in_halves(x)).all()
    branches = next(n for n in onnx.load(path).graph.node if n.op_type == "If").attribute
    assert all(any(n.op_type == "Cast" for n in branch.g.node) for branch in branches)


def test_float16_without_samples_keeps_long_sums():
    text_model(
        "g (float[900] x) => (float y) <float n = {900}> { s = ReduceSum <keepdims = 0> (x)   y = Div (s, n) }"
    )
    assert answer_in_halves(np.full(900, 100, "f4")) == 100


def test_float16_without_samples_tells_of_an_overflow():
    done = tshell("-e", script("m:to_float16()", text_model(BRANCHES)))
    assert done.returncode == 0 and "overflows float16: give samples" in done.stderr


@pytest.mark.parametrize(("length", "rate"), [(576, 16000), (288, 8000)])
def test_sizes_that_one_branch_cannot_take(corpus, length, rate):
    path = corpus / "models/silero-vad/silero_vad.onnx"
    inputs = {"input": noise(1, length), "state": noise(2, 1, 128), "sr": np.array(rate)}
    got = checked(save(f"m:with_sizes{{batch = 1, ['input:1'] = {length}}}", path), inputs)
    assert_close(got["output"], reference(path, inputs)["output"])


def answer_in_halves(x):
    np.savez("in.npz", x=x)
    output_of(script("ts.save('half.npy', ts.tensor(m:to_float16():run(given).y))"))
    return np.load("half.npy")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            "replace('Relu_4', function(x) return x[':, :3'] end)",
            "node 'Relu_4' (Relu): 'edges' would be",
        ),
        ("replace('Relu_4', function(x) return x:greater(0) end)", "would be bool"),
        ("replace('Relu_4', function(x) return x + ts.ones(7) end)", "node 'Relu_4'"),
        ("replace('Relu_4', function(x) return x, x end)", "it has 1 output"),
        ("replace('Relu_44', ts.abs)", "did you mean 'Relu_4'"),
        ("replace('Relu', 3)", "expected a function"),
        ("remove('Conv_3')", "node 'Conv_3' (Conv)"),
        ("remove('images')", "reads it"),
        ("remove('probabilities')", "needs an output"),
        ("rename{imagse = 'x'}", "did you mean 'images'"),
        ("rename{images = 'conv1'}", "another value has that name"),
        ("with_metadata{a = 1}", "holds texts"),
    ],
)
def test_refusals(edit, message):
    assert message in error_of(script("m:" + edit, DIGITS))


# The nodes that onnxslim 0.1 leaves, with those of subgraphs.
SLIMMED = [37, 180, 125, 163, 93, 8, 37, 8, 11, 152, 76, 3, 2, 65]


@pytest.mark.parametrize(("name", "most"), list(zip(CORPUS_MODELS, SLIMMED)))
def test_real_models_simplified(corpus, name, most):
    path, inputs = corpus_case(corpus, name)
    assert tshell("simplify", path, "-o", "saved.onnx").returncode == 0
    assert len(operators("saved.onnx")) <= most
    got = checked("saved.onnx", inputs)
    for value, x in reference(path, inputs).items():
        if isinstance(x, np.ndarray):
            assert_close(got[value], x, 1e-2 if "fp16" in name else 1e-4, value)


CASES = {
    "shapes": (
        """(float[n, t, 6] x) => (float[n, t, 2, 3] y) <int64 one = {1}, int64[1] first = {0}, int64[2] rest = {2, 3}> {
        s = Shape (x)   n = Gather (s, first)   t0 = Gather (s, one)   t = Unsqueeze (t0, first)
        shape = Concat <axis = 0> (n, t, rest)   y = Reshape (x, shape) }""",
        ["Reshape"],
    ),
    "swapped lengths": (
        """(float[n, t, 6] x) => (float[t, n, 6] y) <int64[3] order = {1, 0, 2}> {
        s = Shape (x)   shape = Gather (s, order)   y = Reshape (x, shape) }""",
        ["Shape", "Gather", "Reshape"],
    ),
    "a length that is fixed only for small inputs": (
        """(float[n, t, 6] x) => (int64[3] y) <int64[1] a = {0}, int64[1] b = {99999}, int64[1] c = {1}, int64[1] d = {40}> {
        cut = Slice (x, a, b, c, d)   y = Shape (cut) }""",
        ["Slice", "Shape"],
    ),
    "repeated and dead": (
        """(float[n, t, 6] x) => (float[n, t, 6] y, float[n, t, 6] z) <float one = {1}> {
        a = Exp (x)   b = Exp (x)   dead = Sin (a)   c = Mul (b, one)   d = Cast <to = 1> (c)   y = Add (a, d)   z = Identity (y) }""",
        ["Exp", "Add", "Identity"],
    ),
    "rounding casts": (
        "(float[n, t, 6] x) => (float[n, t, 6] y) { a = Cast <to = 6> (x)   y = Cast <to = 1> (a) }",
        ["Cast", "Cast"],
    ),
    "a branch that is always taken": (
        """(float[n, t, 6] x) => (float[n, t, 6] y) <int64[1] six = {6}> { s = Shape <start = 2> (x)   c = Equal (s, six)
        y = If (c) <then_branch = a () => (float[n, t, 6] r) { r = Neg (x) }, else_branch = b () => (float[n, t, 6] r) { r = Abs (x) }> }""",
        ["Neg"],
    ),
    "a weight that may be fed": (
        "(float[n, t, 6] x, float w) => (float[n, t, 6] y) <float w = {1}> { y = Mul (x, w) }",
        ["Mul"],
    ),
    "a layer norm": (
        """(float[n, t, 6] x) => (float[n, t, 6] y) <float two = {2}, float e = {0.01}, float[6] w = {1, 2, 3, 4, 5, 6}> {
        m = ReduceMean <axes = [-1]> (x)   c = Sub (x, m)   p = Pow (c, two)   v = ReduceMean <axes = [2]> (p)
        a = Add (v, e)   s = Sqrt (a)   d = Div (c, s)   u = Mul (w, d)   y = Add (u, w) }""",
        ["LayerNormalization"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    text, left = CASES[name]
    text_model("g " + text)
    assert operators(save("m:simplify()", "model.onnx")) == left
    inputs = {"x": noise(3, 90, 6) * 3, "w": np.array(2, "f4")}
    got = checked("saved.onnx", inputs)
    for value, x in checked("model.onnx", inputs).items():
        assert_close(got[value], x)


def test_random_numbers_are_drawn_at_each_run():
    text_model(
        "g () => (float[2] y) { a = RandomNormal <shape = [2]> ()   b = RandomNormal <shape = [2]> ()   y = Sub (a, b) }"
    )
    assert operators(save("m:simplify()", "model.onnx")).count("RandomNormal") == 2


def random_graph(generator):
    """A chain over (n, 4, 6, 6), of steps that can often be merged, some of whose values are read twice."""
    nodes, weights, names = [], {}, ["x"]

    def add(op, *inputs, **attributes):
        for x in inputs:
            if not isinstance(x, str):
                weights[f"w{len(weights)}"] = x
        given = iter(list(weights)[len(weights) - sum(not isinstance(x, str) for x in inputs) :])
        inputs = [x if isinstance(x, str) else next(given) for x in inputs]
        nodes.append(node(op, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def ints(*numbers):
        return np.int64(numbers)

    def norm(x):
        return add("BatchNormalization", x, noise(4), noise(4), noise(4), abs(noise(4)) + 0.5)

    def by_shape(x):
        count = add("Gather", add("Shape", generator.choice(names)), ints(0))
        flat = add("Reshape", x, add("Concat", count, ints(-1), axis=0))
        return add("Reshape", add("Tanh", flat), add("Shape", x))

    def halves(x):
        first = add("Slice", add("Slice", x, ints(0), ints(2), ints(1)), ints(0), ints(9), ints(3))
        return add("Concat", add("Slice", x, ints(2), ints(9), ints(-3)), first, axis=1)

    steps = [
        lambda x: add("Conv", x, noise(4, 4, 3, 3) / 6, pads=[1] * 4),
        lambda x: norm(add("Conv", add("Pad", x, ints(0, 0, 2, 0, 0, 0, 0, 2)), noise(4, 2, 3, 3) / 4, noise(4), group=2)),
        lambda x: add("ConvTranspose", x, noise(4, 4, 1, 1) / 2),
        norm,
        lambda x: add(generator.choice(["Add", "Sub", "Mul", "Div"]), x, abs(noise(*generator.choice([(4, 1, 1), (1,), (6,)]))) + 0.5),
        lambda x: add("Sub", noise(4, 1, 1), x),
        lambda x: add("Add", x, generator.choice(names)),
        lambda x: add("Transpose", x, perm=[0, 1, 3, 2]),
        lambda x: add("Squeeze", add("Squeeze", add("Abs", add("Unsqueeze", add("Unsqueeze", x, ints(1)), ints(-2))), ints(4)), ints(1)),
        lambda x: add("Mul", x, add("Unsqueeze", add("ReduceMean", x, axes=[2], keepdims=0), ints(generator.choice([2, 3])))),
        lambda x: add("Relu", x),
        lambda x: add("Identity", x),
        by_shape,
        halves,
    ]  # fmt: skip
    for _ in range(14):
        names.append(generator.choice(steps)(names[-1]))
    outputs = list(dict.fromkeys([generator.choice(names[1:]), names[-1]]))
    model = model_of(
        nodes, {"x": noise(1, 4, 6, 6)}, outputs, weights, shapes={"x": ["n", 4, 6, 6]}
    )
    for port in model.graph.output:
        port.type.CopyFrom(model.graph.input[0].type)
    return model


@pytest.mark.parametrize("count", [20, pytest.param(400, marks=pytest.mark.full)])
def test_random_graphs(count):
    for seed in range(count):
        saved(random_graph(random.Random(seed)), f"{seed}.onnx")
    output_of(
        f"for i = 0, {count - 1} do ts.save(i .. 's.onnx', ts.open(i .. '.onnx'):simplify()) end"
    )
    inputs = {"x": noise(3, 4, 6, 6)}
    for seed in range(count):
        got = checked(f"{seed}s.onnx", inputs)
        for name, x in reference(f"{seed}.onnx", inputs).items():
            assert_close(got[name], x, 1e-4, f"{name} of {seed}")
