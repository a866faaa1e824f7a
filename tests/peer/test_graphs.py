"""Functions, values that are not tensors, operators in Lua, and models that are large or damaged."""

import os

import numpy as np
import onnx
import pytest
from harness import ROOT, error_of, output_of, tshell
from onnx import TensorProto, helper, numpy_helper, parser
from onnx_tools import RANDOM, model_of, node, noise, run, saved


def parsed(text):
    header = '<ir_version: 10, opset_import: ["": 18, "mine": 1, "ai.onnx.ml": 3]>'
    return saved(
        parser.parse_model(
            header + text.replace("FUNCTION", '<domain: "mine", opset_import: ["": 18, "mine": 1]>')
        )
    )


def test_functions(agrees):
    path = parsed("""
        g (float[3] x, bool flag) => (float[3] a, float[3] b, float[3] c, float[3] d) {
            a = mine.Leak <slope: float = 0.5> (x)
            b = mine.Leak (x)
            low = Constant <value = float {0.1}> ()
            c, d = mine.Outer <slope: float = 0.25> (x, flag, low)
        }
        FUNCTION Leak <slope: float = 0.75> (x, low) => (y) {
            a = LeakyRelu <alpha: float = @slope> (x)
            y = Clip (a, low)
        }
        FUNCTION Outer <slope> (a, flag, low) => (x, y) {
            x = If (flag) <then_branch = t () => (float[3] r) { r = mine.Leak <slope: float = @slope> (a) },
                           else_branch = e () => (float[3] r) { r = mine.Leak (a, low) }>
            y = Neg (x)
        }""")
    for flag in True, False:
        agrees(path, {"x": np.float32([-2, 0, 3]), "flag": np.array(flag)})


def test_functions_that_never_end():
    parsed(
        "g (float[1] x) => (float[1] y) { y = mine.F (x) } FUNCTION F (x) => (y) { y = mine.F (x) }"
    )
    assert "nested over 100 deep" in error_of("ts.open('model.onnx')")


def test_collections_are_lua_values():
    parsed("""
        g (seq(float[2]) s, optional(float[2]) o, map(string, float) m) => (seq(float[2]) more, bool has, optional(float[2]) same, float[1, 3] row) {
            first = Constant <value = int64 {0}> ()
            x = SequenceAt (s, first)
            more = SequenceInsert (s, x)
            has = OptionalHasElement (o)
            same = Identity (o)
            row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b", "c"]> (m)
        }""")
    code = """m = ts.open('model.onnx'); given = ts.tensor({1.0, 2.0})
        local more, has, same, row = m({given, {3, 4}}, nil, {c = 5, a = 0.5, z = 1})
        more[1][0] = 9
        print(#more, more[2], more[3], given, has:item(), same, row)
        print(m:run({s = {given}, o = {7, 8}, m = {}}).same, m:run({s = {given}, m = {}}).has:item())"""
    assert output_of(code).split("\n") == [
        "3\t[3., 4.]\t[1., 2.]\t[1., 2.]\tfalse\tnil\t[[0.5, 0.0, 5.0]]",
        "[7., 8.]\tfalse",
    ]
    assert "takes sequence of float32 (2), not float32 (2)" in error_of(
        "ts.open('model.onnx')(ts.ones({2}), nil, {})"
    )
    assert "position 0 is outside a sequence of 0" in error_of("ts.open('model.onnx')({}, nil, {})")
    parsed("g (seq(float[2]) s) => (float[2] y) { y = Relu (s) }")
    assert "(Relu of a sequence of 1): input 0 must be a tensor" in error_of(
        "ts.open('model.onnx')({{1, 2}})"
    )


def test_an_operator_from_lua():
    parsed(
        'g (float[2] x) => (float[2] y, float[2] z) { n = Neg (x) \n a, y = mine.Scale <by = 3.0, names = ["p", "q"]> (n) \n z = Add (a, n) }'
    )
    code = """m = ts.open('model.onnx'); print(m.unsupported[1])
        ts.onnx.register('mine', 'Scale', function(attributes, x) return x:multiply_(attributes.by), {#attributes.names, 0.5} end)
        print(#m.unsupported, m({1, 2}))"""
    assert output_of(code) == "mine.Scale\n0\t[2.0, 0.5]\t[-4., -8.]"
    for body, message in [
        ("error('no luck')", "(Scale of float32 (2)): -e:1: no luck"),
        ("return x", "gave 1 output, and it has 2"),
        ("m:close()", "in the middle of a run"),
        ("return m(x)", "in the middle of a run"),
    ]:
        assert message in error_of(
            f"m = ts.open('model.onnx'); ts.onnx.register('mine', 'Scale', function(_, x) {body} end); m({{1, 2}})"
        )


def test_a_merged_decoder_takes_either_branch(agrees):
    path = parsed("""
        g (float[1, N] x, float[1, P] past, bool[1] use_cache_branch) => (float[1, T] present) {
            present = If (use_cache_branch) <then_branch = t () => (float[1, T] r) { r = Concat <axis = 1> (past, x) },
                                             else_branch = e () => (float[1, T] r) { r = Identity (x) }>
        }""")
    for past in 0, 3:
        agrees(
            path,
            {"x": noise(1, 2), "past": noise(1, past), "use_cache_branch": np.array([past > 0])},
        )


def test_scan_of_opset_8(agrees):
    body = parser.parse_graph(
        "b (float[2] s, float[2] x) => (float[2] t, float[2] y) { t = Add (s, x) \n y = Neg (t) }"
    )
    inputs = {"n": np.int64([3, 1, 4]), "s": noise(3, 2), "x": noise(3, 4, 2)}
    for direction in 0, 1:
        nodes = [
            node(
                "Scan",
                list(inputs),
                ["t", "y"],
                body=body,
                num_scan_inputs=1,
                directions=[direction],
            )
        ]
        agrees(saved(model_of(nodes, inputs, ["t", "y"], opset=8)), inputs)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(agrees, indices):
    inputs = {"x": noise(2, 3)}
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(noise(2), "w"), numpy_helper.from_array(np.int64(indices)), [2, 3]
    )
    model = model_of(
        [node("Constant", [], ["c"], sparse_value=sparse), node("Sum", ["x", "w", "c"], ["y"])],
        inputs,
        ["y"],
    )
    model.graph.sparse_initializer.append(sparse)
    agrees(saved(model), inputs)


def test_random_operators(device):
    chances = np.float32([[0.1, 0.2, 0.7]])
    nodes = [
        node("RandomNormal", [], ["normal"], shape=[20000], mean=3.0, scale=2.0),
        node("RandomUniformLike", ["normal"], ["uniform"], low=-1.0, high=3.0, seed=1.0),
        node("Multinomial", ["x"], ["classes"], sample_size=20000),
        node("Bernoulli", ["p"], ["coins"]),
        node("Dropout", ["p", "ratio", "true"], ["dropped", "kept"]),
    ]
    weights = {"p": np.full(20000, 0.3, "f4"), "ratio": np.float32(0.25), "true": np.array(True)}
    inputs = {"x": np.log(chances)}
    saved(model_of(nodes, inputs, [name for n in nodes for name in n.output], weights))
    a, b = (run("model.onnx", inputs, "--device", device) for _ in range(2))
    # Each bound is over seven standard errors.
    np.testing.assert_allclose(
        [
            a["normal"].mean(),
            a["normal"].std(),
            a["uniform"].mean(),
            a["uniform"].min(),
            a["uniform"].max(),
        ],
        [3, 2, 1, -1, 3],
        atol=0.1,
    )
    np.testing.assert_allclose(
        [*np.bincount(a["classes"][0]) / 20000, a["coins"].mean(), a["kept"].mean()],
        [*chances[0], 0.3, 0.75],
        atol=0.025,
    )
    np.testing.assert_allclose(a["dropped"], a["kept"] * 0.4, 1e-6)
    assert (a["uniform"] == b["uniform"]).all() and (a["normal"] != b["normal"]).any()
    assert (
        output_of(
            "m = ts.open('model.onnx'); return ts.array_equal(m({{0, 0, 0}}), (m({{0, 0, 0}})))"
        )
        == "false"
    )


def test_weights_past_four_gigabytes():
    rows, last = 1_200_000, noise(1024)
    with open("weights.bin", "wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    model = model_of([node("Gather", ["w", "ids"], ["y"])], {"ids": np.int64([0, 0])}, ["y"])
    w = model.graph.initializer.add(
        name="w", dims=[rows, 1024], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    w.external_data.add(key="location", value="weights.bin")
    np.testing.assert_equal(
        run(saved(model), {"ids": np.int64([5, rows - 1])})["y"], [0 * last, last]
    )


def damaged(model):
    """A copy with one number or name changed, which leaves the file well formed."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    wild = int(RANDOM.choice([-(2**63), -7, -1, 0, 1, 2, 3, 17, 2**31, 2**40, 2**63 - 1]))
    n = model.graph.node[RANDOM.integers(len(model.graph.node))]
    a = n.attribute[RANDOM.integers(len(n.attribute))] if n.attribute else None
    dims = [d for port in model.graph.input for d in port.type.tensor_type.shape.dim]
    kind = RANDOM.integers(5)
    if kind < 2 and a and a.ints:
        a.ints[RANDOM.integers(len(a.ints))] = wild
    elif kind < 2 and a:
        a.i, a.f = wild, wild
    elif kind == 2 and n.input:
        n.input[RANDOM.integers(len(n.input))] = RANDOM.choice([*n.input, ""])
    elif kind == 3 and a:
        n.attribute.remove(a)
    elif dims and RANDOM.random() < 0.7:
        dims[RANDOM.integers(len(dims))].dim_value = RANDOM.integers(4)
    elif model.graph.input:
        type = model.graph.input[RANDOM.integers(len(model.graph.input))].type.tensor_type
        type.elem_type = RANDOM.integers(1, 17)
        del type.shape.dim[RANDOM.integers(3) :]
    return model


def test_damaged_models_never_crash(agrees):
    from test_operators import DATA

    sources = [
        p
        for p in DATA.glob("node/*/model.onnx")
        if not any(word in str(p) for word in ("expanded", "loop"))
    ]
    sources = [onnx.load(path) for path in [*sorted(sources), ROOT / "examples/digits.onnx"]]
    paths = [
        saved(damaged(model), f"{i}.onnx")
        for i, model in enumerate(sources * int(os.environ.get("TSHELL_DAMAGE_ROUNDS", 2)))
    ]
    done = tshell("run", *paths)
    assert done.returncode in (0, 1) and len(done.stdout.splitlines()) == len(paths) + 1, (
        done.stdout[-300:] + done.stderr[-3000:]
    )
