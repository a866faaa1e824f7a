"""Each pass of the optimiser: that it finds what it should, leaves alone what it must, and that the
answers are ONNX Runtime's either way."""

import json

import numpy as np
import pytest
from harness import output_of
from ml_dtypes import bfloat16
from onnx import TensorProto, parser
from onnx_tools import model_of, noise, reference, run, saved
from scipy import special

F = np.float32
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "zero": 0, "tiny": 1e-5}


def written(text, inputs, weights=None, outputs="y", opset=17, shapes=None):
    """A model from nodes in ONNX's own notation. NUMBERS are there for them to use."""
    nodes = parser.parse_graph(f"g () => () {{ {text} }}").node
    read = {name for n in nodes for name in n.input}
    numbers = {name: F(x) for name, x in NUMBERS.items() if name in read}
    return saved(model_of(nodes, inputs, outputs.split(), numbers | (weights or {}), opset, shapes))


def steps_of(path, field="op"):
    code = f"""local list = require("tshell.base.json").list()
    for i, step in ipairs(files[1]:plan()) do list[i] = step.{field} end
    return require("tshell.base.json").encode(list)"""
    return json.loads(output_of(code, path))


@pytest.fixture
def check(agrees):
    """Gives the number of nodes in each step."""

    def check(text, inputs, *rest, **options):
        path = written(text, inputs, *rest, **options)
        agrees(path, inputs, 2e-5)
        return [op.count("+") + 1 for op in steps_of(path)]

    return check


def test_constants_are_folded_but_not_noise(check):
    text = "a = Mul(w, two) b = Transpose(a) y = Sub(x, b)"
    assert check(text, {"x": noise(3, 2)}, {"w": noise(2, 3)}) == [1]
    path = written("r = RandomUniformLike(w) y = Add(x, r)", {"x": noise(3)}, {"w": noise(3)})
    assert steps_of(path) == ["RandomUniformLike", "Add"]


def test_identities_are_bypassed(check):
    text = "a = Identity(x) b = Dropout(a) c = Identity(b) y = Max(c, a)"
    assert check(text, {"x": noise(3)}) == [1]
    assert check(text, {"x": noise(3)}, outputs="y b") == [1, 1]
    with_ratio = "r = Constant<value = float {0.5}>() b, mask = Dropout(x, r) y = Neg(b)"
    assert check(with_ratio, {"x": noise(3)}) == [1]


def layer_norm(axis):
    return f"""m = ReduceMean<axes=[{axis}]>(x) c = Sub(x, m) s = Pow(c, two)
    v = ReduceMean<axes=[{axis}]>(s) e = Add(v, tiny) r = Sqrt(e) n = Div(c, r)
    p = Mul(n, w) y = Add(p, b)"""


@pytest.mark.parametrize("axis", [-1, 2, 1])
@pytest.mark.parametrize("scale", [(6,), (6, 1)])
def test_layer_norm(check, axis, scale):
    """Whether the axis is the last, and the scale lies along it, is found out as it runs."""
    weights = {"w": noise(*scale), "b": noise(6)}
    assert check(layer_norm(axis), {"x": noise(2, 6, 6) + 3}, weights) == [9]


def test_a_norm_whose_mean_is_wanted(check):
    weights = {"w": noise(6), "b": noise(6)}
    assert check(layer_norm(-1), {"x": noise(2, 6)}, weights, outputs="y m")[:2] == [1, 1]


def test_rms_norm(check):
    text = """s = Mul(x, x) v = ReduceMean(s, last) e = Add(tiny, v) r = Sqrt(e) i = Reciprocal(r)
    n = Mul(i, x) y = Mul(w, n)"""
    weights = {"w": noise(9), "last": np.int64([-1])}
    assert check(text, {"x": noise(4, 9)}, weights, opset=18) == [7]


ATTENTION = "p = MatMul(q, k) s = Div(p, three) a = Add(s, m) w = Softmax(a) y = MatMul(w, v)"


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "mask"),
    [(3, 7, 70, (2, 1, 1, 70)), (3, 1, 5, (5,)), (1, 9, 9, (9, 9)), (3, 1, 4, (6, 4))],
)
def test_attention(check, heads, queries, keys, mask):
    """One head of keys for all, and a mask that adds rows, are left to the nodes."""
    inputs = {"q": noise(2, 3, queries, 8), "k": noise(2, heads, 8, keys)}
    inputs |= {"v": noise(2, heads, keys, 5), "m": noise(*mask)}
    inputs["m"][..., 1] = -np.inf
    assert check(ATTENTION, inputs) == [5]


@pytest.mark.parametrize("guarded", [False, True])
def test_attention_to_nothing(agrees, guarded):
    text = ATTENTION.replace(
        "y = MatMul(w, v)", "n = IsNaN(w) g = Where(n, zero, w) y = MatMul(g, v)"
    )
    inputs = {"q": noise(1, 4, 8), "k": noise(1, 8, 4), "v": noise(1, 4, 8), "m": noise(4, 4)}
    inputs["m"][2] = -np.inf
    path = written(text if guarded else ATTENTION, inputs)
    assert len(steps_of(path)) == 1 and np.isnan(reference(path, inputs)["y"]).any() != guarded
    agrees(path, inputs)


GELU = "d = Div(a, root) e = Erf(d) p = Add(e, one) t = Mul(a, p) y = Mul(t, half)"
ACTIVATIONS = [
    GELU,
    """c = Pow(a, three) k = Mul(c, cubic) s = Add(a, k) u = Mul(s, slope) t = Tanh(u)
    p = Add(t, one) h = Mul(a, half) y = Mul(h, p)""",
    "s = Sigmoid(a) y = Mul(s, a)",
    "p = Add(a, three) c = Clip(p, zero, six) t = Mul(a, c) y = Div(t, six)",
    "y = LeakyRelu<alpha=0.3>(a)",
    "y = HardSigmoid(a)",
    "y = Clip(a, , half)",
    "y = Elu(a)",
]
CONSTANTS = {"root": F(2**0.5), "cubic": F(0.044715), "slope": F((2 / np.pi) ** 0.5)}


@pytest.mark.parametrize("text", ACTIVATIONS, ids=range(len(ACTIVATIONS)))
def test_activations_alone_and_after_a_layer(check, text):
    assert len(check(text, {"a": 3 * noise(5, 7)}, CONSTANTS)) == 1
    weights = CONSTANTS | {"w": noise(7, 19)}
    assert len(check("a = MatMul(x, w) " + text, {"x": noise(5, 7)}, weights)) == 1


def test_a_formula_with_another_number_is_not_gelu(check):
    assert check(GELU, {"a": noise(9)}, {"root": F(1.4)}) == [1] * 5


def norm_weights(n):
    return {"s": noise(n), "t": noise(n), "u": noise(n), "v": abs(noise(n)) + 0.5}


def test_a_layer_takes_in_what_follows(check):
    text = """c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, s, t, u, v) m = Mul(n, f)
    a = Add(x, m) y = Relu(a)"""
    given = (
        {"x": noise(2, 4, 5, 5)},
        {"w": noise(4, 4, 3, 3), "f": noise(4, 1, 1)} | norm_weights(4),
    )
    assert check(text, *given) == [5]
    assert check(text, *given, outputs="y n") == [2, 1, 1, 1]


@pytest.mark.parametrize("shape", [(3, 1), (2, 3, 5), (1,)])
def test_an_addend_that_broadcasts(check, shape):
    text = "p = Gemm<transB=1>(x, w, b) a = Add(p, z) y = Tanh(a)"
    inputs = {"x": noise(3, 4), "z": noise(*shape)}
    assert check(text, inputs, {"w": noise(5, 4), "b": noise(5)}) == [3]


def test_layers_that_share_weights_keep_their_own_scales(check):
    text = "a = MatMul(x, w) b = Mul(a, two) c = MatMul(b, w) d = Gemm<transB=1>(c, w) y = MatMul(d, w)"
    assert check(text, {"x": noise(3, 6)}, {"w": noise(6, 6)}, outputs="y w") == [2, 1, 1, 1]


def test_batch_norm_with_no_layer_before_it(check):
    text = "n = BatchNormalization(x, s, t, u, v) m = Mul(n, f) a = Add(m, g) y = Relu(a)"
    weights = norm_weights(19) | {"f": noise(19, 1, 1), "g": noise(19, 1, 1)}
    assert check(text, {"x": noise(2, 19, 3, 5)}, weights) == [4]


def test_only_constant_weights_are_packed():
    inputs = {"x": noise(3, 4), "z": noise(4, 4)}
    path = written("a = MatMul(x, w) y = MatMul(a, z)", inputs, {"w": noise(4, 4)})
    assert steps_of(path, "packed") == [True, False]


def test_work_on_shapes_is_done_again_when_one_changes(device):
    text = f"""s = Shape(x) n = Gather(s, last) r = Range(first, n, step)
    f = Cast<to={TensorProto.FLOAT}>(r) y = Add(x, f)"""
    weights = {"last": np.int64(-1), "first": np.int64(0), "step": np.int64(1)}
    path = written(text, {"x": noise(2, 3)}, weights, "y f", shapes={"x": ["a", "b"]})
    assert steps_of(path, "remembered") == [True] * 4 + [False]
    shapes = [(2, 3), (2, 3), (4, 3), (4, 5), (2, 3), (2, 3)]
    code = f"""local m, sums = files[1]:to("{device}"), {{}}
    for i, shape in ipairs{{ {",".join(f"{{{a}, {b}}}" for a, b in shapes)} }} do
      local y, f = m(ts.ones(shape))
      f[":"] = 99
      sums[i] = y:sum()
    end
    return table.unpack(sums)"""
    expected = [reference(path, {"x": np.ones(shape, F)})["y"].sum() for shape in shapes]
    assert list(map(float, output_of(code, path).split())) == expected


def test_elementwise_chains(agrees):
    text = "a = Sub(x, z) b = Abs(a) c = Mul(b, b) d = Sqrt(c) e = Less(d, one) y = Where(e, d, z)"
    inputs = {"x": noise(70, 300), "z": noise(300)}
    path = written(text, inputs)
    assert steps_of(path, "chained") == [True, True, True, False, True, False]
    agrees(path, inputs)


def test_a_shuffle_of_channels(agrees):
    text = """c = Conv(x, w) a = Reshape(c, apart) t = Transpose<perm=[0,2,1,3,4]>(a)
    j = Reshape(t, joined) y = Conv(j, w)"""
    shapes = {"apart": np.int64([2, 3, 4, 5, 7]), "joined": np.int64([2, 12, 5, 7])}
    inputs = {"x": noise(2, 12, 5, 7)}
    agrees(written(text, inputs, shapes | {"w": noise(12, 12, 1, 1)}, "y j"), inputs)


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(100), np.int8(-7)], ids=str)
def test_quantising_and_back_is_rounding(check, zero):
    """Whole numbers and halves keep the product exact, so that no tie can fall the other way."""
    text = "q = QuantizeLinear(a, s, z) y = DequantizeLinear(q, t, z)"
    weights = {"s": F(2), "t": F(2), "z": zero, "w": np.round(20 * noise(7, 19))}
    assert check(text, {"a": 200 * noise(5, 7)}, weights) == [2]
    assert check("a = MatMul(x, w) " + text, {"x": np.round(9 * noise(5, 7)) / 2}, weights) == [3]
    assert check(text, {"a": 200 * noise(5, 7)}, weights | {"t": F(3)}) == [1, 1]


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize("text", [GELU, "s = Sigmoid(a) y = Mul(s, a)"], ids=["gelu", "silu"])
def test_activations_over_the_whole_range(device, text):
    a = np.concatenate([np.linspace(-12, 12, 999), [1e-30, 1e30, -1e30, np.inf, np.nan]], dtype=F)
    got = run(written(text, {"a": a}, CONSTANTS), {"a": a}, "--device", device)["y"]
    share = special.ndtr if text == GELU else special.expit
    np.testing.assert_allclose(got, a * share(a.astype("f8")), 3e-7, 4e-7)


def test_a_convolution_takes_in_zero_padding(check):
    text = "p = Pad(x, pads) c = Conv<pads = [1, 0, 0, 1], strides = [2, 1]>(p, w) y = Relu(c)"
    inputs = {"x": noise(2, 3, 6, 5)}
    weights = {"w": noise(4, 3, 3, 3), "pads": np.int64([0, 0, 0, 2, 0, 0, 4, 1])}
    assert check(text, inputs, weights) == [3]
    assert check(text, {"x": noise(2, 3, 0, 5)}, weights) == [3]
    assert check(text, inputs, weights, "y p") == [1, 2]
    assert check(text.replace("x, pads", "x, pads, one"), inputs, weights) == [1, 2]
    assert check(text.replace("Pad", 'Pad<mode = "edge">'), inputs, weights) == [1, 2]
    for pads in [0, 0, -1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0, 0]:
        assert check(text, inputs, weights | {"pads": np.int64(pads)}) == [1, 2]


@pytest.mark.parametrize("choice", ["Where(seen, s, fill)", "Where(seen, fill, s)"])
def test_attention_that_masks_with_where(check, choice):
    text = f"a = MatMul(q, k) s = Div(a, two) m = {choice} p = Softmax(m) y = MatMul(p, v)"
    seen = noise(2, 1, 5, 7) > 0
    seen[0, 0, 0], seen[0, 0, 1] = False, True
    inputs = {"q": noise(2, 3, 5, 4), "k": noise(2, 3, 4, 7), "v": noise(2, 3, 7, 6), "seen": seen}
    lowest = {"fill": np.finfo(F).min}
    assert check(text, inputs, lowest) == [5]
    assert len(check(text, inputs, {"fill": F(-9)})) > 1
    seen[..., 3] = choice.endswith("s)")
    inputs["k"][..., 3] = np.nan  # which no query sees
    assert check(text, inputs, lowest) == [5]


def test_group_norm_as_pytorch_exports_it(check):
    """After a convolution, which leaves its channels last."""
    text = """c = Conv(x, k) r = Reshape(c, groups) n = InstanceNormalization(r, ones, zeros)
    s = Shape(c) g = Reshape(n, s) m = Mul(g, w) a = Add(m, b) y = Pad<mode = "reflect">(a, pads)"""
    weights = {"k": noise(32, 3, 1, 1), "w": noise(32, 1, 1), "b": noise(32, 1, 1)}
    weights |= {"groups": np.int64([0, 4, -1]), "pads": np.int64([0, 0, 1, 2, 0, 0, 3, 0])}
    weights |= {"ones": np.ones(4, F), "zeros": np.zeros(4, F)}
    inputs = {"x": noise(2, 3, 24, 25) + 9}
    assert check(text, inputs, weights) == [1, 1, 5, 1]
    assert len(check(text, inputs, weights | {"ones": noise(4)})) > 4


def test_a_branch_packs_the_weights_that_it_captures(agrees):
    text = """y = If(c) <then_branch = a () => (float[3, 4] p) { t = Transpose(w) p = MatMul(x, t) },
    else_branch = b () => (float[3, 4] q) { q = MatMul(x, w) }>"""
    x, w = noise(3, 4), noise(4, 4)
    for condition in True, False:
        inputs = {"x": x, "c": np.array(condition)}
        agrees(written(text, inputs, {"w": w}), inputs)
    code = """local m, x = files[1], ts.eye(4)["0:3"]
    local given = {x = x, c = ts.tensor(true)}
    local profile = tostring(m:profile(given))
    given.w = ts.ones({4, 4})
    print(profile:find("Transpose"), m:run(given).y:sum())"""
    assert output_of(code, "model.onnx").split() == ["nil", "12.0"]


@pytest.mark.usefixtures("each_isa")
@pytest.mark.parametrize(("rows", "dtype"), [(1, "f2"), (1, bfloat16), (20, bfloat16)])
def test_halves_that_are_cast_for_a_product(check, rows, dtype):
    text = "f = Cast<to = 1>(w) p = MatMul(x, f) q = Add(p, b) y = Mul(q, b)"
    inputs = {"x": noise(rows, 600)}
    weights = {"w": noise(600, 130).astype(dtype), "b": noise(130)}
    assert check(text, inputs, weights, "q") == [2]
    assert check(text, inputs, weights, "y f") == [3]
    assert check(text, inputs, weights) == [3]
