"""Lua functions as models. ONNX Runtime must give, on other inputs and at other sizes, what the function gives."""

import os
import random

import numpy as np
import onnx
import pytest
from harness import ROOT, error_of, lua, output_of
from model_tools import assert_close, checked, text_model
from onnx_tools import RANDOM, noise, openvino_core, reference

DIGITS = ROOT / "examples/digits.onnx"
PRELUDE = """ts.seed(1)
local linear, w = ts.nn.Linear(6, 3), ts.randn{2, 1, 3, 3}
local rnn = ts.nn.LSTM(6, 3)
local function changed(x, change) x = x:copy(); change(x); return x end
local function ints(x) return (x * 40):astype'int64' end
"""
FREE = "{dynamic = {input_0 = {[0] = 'n'}, input_1 = {[0] = 'n'}}}"


def export_all(bodies, options, inputs):
    """Exports each body at 4 rows, and compares at the inputs. One tshell does them all."""
    np.savez("in.npz", **inputs)
    code = PRELUDE + "local given = ts.open'in.npz'\n"
    for i, body in enumerate(bodies):
        code += f"""do local f = ts.compile(function(x, y) return {body} end)
        local done, problem = pcall(function()
          ts.save("{i}.onnx", f:to_model(ts.randn{{4, 6}}, ts.randn{{4, 6}}, {options}))
          local results = {{}}
          for k, z in ipairs{{f(given.input_0:read(), given.input_1:read())}} do results["output_" .. k - 1] = z end
          ts.save("{i}.npz", results)
        end)
        if not done then print({i}, problem) end end\n"""
    with open("all.lua", "w") as file:
        file.write(code)
    assert output_of("dofile'all.lua'") == ""
    for i, body in enumerate(bodies):
        expected = np.load(f"{i}.npz")
        got = checked(f"{i}.onnx", inputs)
        assert sorted(got) == sorted(expected.keys())
        for name, x in got.items():
            assert (x.dtype, x.shape) == (expected[name].dtype, expected[name].shape), body
            assert_close(x, expected[name], name=f"{name} of {body}")


FUNCTIONS = [
    "(x * y + 1):tanh(), x, x, ts.ones{2}",
    "ts.where(x:greater(0.1), ts.exp(x) / 2, -y ^ 2), x:less(y) & x:isfinite()",
    "(x - x:mean(-1, {keepdims = true})) / x:std(-1, {keepdims = true}), x:max(0), x:argmax(1), x:var(0, {ddof = 1})",
    "x:matmul(y.T):softmax():clip(0.1, 0.5):astype('float64') + ts.arange(#x)",
    "ts.concat({x['1:, ::-2'], y[{{0, 0}}][':, :3']}, 0):reshape{-1}, x:transpose{1, 0}:copy():add_(1)",
    "x:gelu() + x:silu() + x:gelu_tanh() + x:elu(2) + x:leaky_relu(0.1) + x:hardswish() + x:softplus() + x:hardsigmoid()",
    "linear(x:layer_norm()):relu(), x:rms_norm(w:ravel()[':6']), x:layer_norm{axis = 0}",
    "x:greater(0):logical_or(false), x:less(y):logical_xor(true), x:greater(0) + y:greater(0), x:greater(0):any(1), x:less(1):all(0)",
    "x:reshape{1, 1, -1, 6}:conv(w, {padding = 1}):max_pool(2):avg_pool(2, 1, 1), x[':, None, None']:conv(w, {padding = 'same', dilation = 2})",
    "x[{-1, ts.range(nil, nil, -1)}], x['..., None, 1:-1:2'], x[':, -100::-1'], x['-2, 3:'], x:flip(0), x:tile{2, 2, 1}",
    "y[{':', x:argmax(1)}], x[{{0, 1}, {2, 3}}], x:diagonal(1), x:diagonal(-1), x:split(2, 1)[2], ts.stack{x, y}.mT",
    "ts.compile(function(a) return (a * y + 1):sum(0) end)(x), ts.add(x, y, {out = ts.zeros{2, #x, 6}})",
    "x // y, x % y, x:fmod(y), x:trunc(), x:copysign(y), x:arctan2(y), x:hypot(y), x:logaddexp(y), x:cbrt(), x:expm1(), x:abs():log1p()",
    "ints(x) // ints(y), ints(x) % ints(y), ints(x) & ints(y), ~ints(x), ints(x) >> 2, ints(x) << 3, ints(x):astype'int8' * 7",
    "x:sort(0), x:argsort(1, true), x:cumsum(0), x:cumprod(1), x:log():nansum(1), x:log():nanmax(1), x:topk(2)",
    "x:pad{{1, 2}, {0, 3}}, x:pad(2, 'edge'), x:pad(7, 'reflect'), x:pad(7, 'symmetric'), x:pad(3, 'wrap'), x:roll(1, 1)",
    "x[x:greater(y)], x[x[':, 0']:greater(0)]:sum(0), x:greater(0):flatnonzero(), ts.arange(-2.0, 3):searchsorted(x)",
    "changed(x, function(z) z[':, ::2'] = y[':, 1::2'] end), changed(x, function(z) z[0]:add_(1); z.T[2]:multiply_(y[':, 0']) end)",
    "changed(x, function(z) z[y:less(0)] = 5 end), changed(x, function(z) z[{':', {1, 3}}] = 0 end), ts.zeros{#x, 6}:add_(x)",
    "x:take_along_axis(y:argsort(1), 1), x:scatter(y:argmax(1, true), 2.0, 1, 'add'), x:take_along_axis(ts.tensor{{1, 0}}, 1)",
    "x:reshape{-1, 2, 3}[{':', {0, 1}, {2, 0}}], x:reshape{-1, 2, 3}[{0, ':', {2, 0}}], ts.einsum('ij,kj->ik', x, y), x:triu(1)",
    "x:resize{3, 9}, x[':, None']:resize(4, 'nearest'), x:resize({2 * #x, 5}, 'cubic'), x:resize({2, 3}, {antialias = true})",
    "x:reshape{-1, 2, 3}:group_norm(2, w:ravel()[':2']), x:batch_norm(ts.ones(6), ts.ones(6) * 2)",
    "ts.attention(x, y, y, {causal = true}), ts.attention(x, y, y, x:matmul(y.T):greater(2)), ts.attention(x, y, y, x:matmul(y.T))",
    "ts.attention(x:tile{4, 1, 1}, ts.stack{x, y}, ts.stack{y, x})",
    "ts.fft.rfft(x):abs(), ts.fft.fft2(x):imag(), ts.fft.irfft(ts.fft.rfft(x, 8) * ts.fft.rfft(y, 8):conj()), ts.fft.irfft(ts.fft.rfft(x), 7)",
    "ts.fft.ifft(ts.fft.fft(x, nil, 0) / (ts.fft.fft(y, nil, 0) + 99), nil, 0, 'ortho')['1:']:real(), x:tile{1, 5}:resize(8, 'nearest')",
    "x:greater(y):argwhere(), ts.average(x, 1, y:abs()), ts.linalg.det(x:tile{1, 6}:reshape{-1, 6, 6} + ts.eye(6)), ts.linalg.slogdet(x[':, :4']:reshape{-1, 2, 2})",
    "x:sum(0) / #x, x * (2 * x.shape[0] + 1), x / math.sqrt(x.size), x + ts.tensor{#x, 1, 2, 3, 4, 5}, x * (#x / (#x + 1))",
    "x[('%d:'):format(#x // 2)], x + #x % 3, x:reshape{#x * 2, 3}, x[{ts.range(0, math.min(#x, 8))}], ts.eye(#x):matmul(x)",
    "x * ts.linspace(0, 1, #x + 1)['1:, None'], ts.zeros_like(x) + ts.arange(#x, 2 * #x):astype'float32'[':, None']",
]


def test_functions_at_fixed_sizes():
    export_all(FUNCTIONS, "{}", {"input_0": noise(4, 6), "input_1": noise(4, 6)})


def test_functions_at_free_sizes():
    export_all(FUNCTIONS, FREE, {"input_0": noise(45, 6), "input_1": noise(45, 6)})


@pytest.mark.full
def test_openvino_gives_the_same():
    inputs = {"input_0": noise(45, 6), "input_1": noise(45, 6)}
    # OpenVINO has no Det, and its Resize ignores `antialias`.
    bodies = [body.replace(", {antialias = true}", "") for body in FUNCTIONS if "det(" not in body]
    bodies.append("rnn(x['None'])")
    export_all(bodies, FREE, inputs)
    for i, body in enumerate(bodies):
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        model = openvino_core().compile_model(f"{i}.onnx", "CPU", settings)
        got = model(list(inputs.values())[: len(model.inputs)])
        for name, x in np.load(f"{i}.npz").items():
            assert_close(got[int(name.split("_")[1])].astype(x.dtype), x, 1e-3, body)


# Each takes tensors of shape (n, 6), and gives one.
PIECES = [
    "(A + B)",
    "(A * B):tanh()",
    "A:softmax(0)",
    "A:flip(0)",
    "A:cumsum(0) / #x",
    "A:sort(1)",
    "ts.where(A:greater(B + 0.01), A, 1)",  # two ways to one sum would tie, but for rounding
    "(A - B:mean(0, true))",
    "A:matmul(B.T):softmax():matmul(x)",
    "A:reshape{-1, 2, 3}:swapaxes(1, 2):reshape{#x, 6}",
    "ts.concat({A['1:'], B[':1']})",
    "ts.concat({A[':, :2'], B[':, 2:']}, 1)",
    "changed(A, function(z) z['::2, 1'] = 3 end)",
    "changed(A, function(z) z[{ts.range(#x // 2)}]:negative_() end)",
    "(A * ts.arange(x.shape[0]):astype'float32':expand_dims(1):sin())",
    "A:pad{{2, 0}, {0, 0}}[':-2']",
    "A.T:reshape{-1}:reshape(x.shape)",
    "A:layer_norm()",
]


def random_body(generator, depth):
    if depth == 0:
        return generator.choice("xy")
    first, second = (random_body(generator, generator.randrange(depth)) for _ in range(2))
    piece = generator.choice(PIECES).replace("A", "@1").replace("B", "@2")
    return f"({piece.replace('@1', random_body(generator, depth - 1) if depth > 1 else first).replace('@2', second)})"


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))])
def test_random_functions(seed):
    generator = random.Random(seed)
    bodies = [random_body(generator, 4) for _ in range(40 if seed else 12)]
    rows = generator.randrange(13, 60)
    export_all(bodies, FREE, {"input_0": noise(rows, 6), "input_1": noise(rows, 6)})


def test_a_slice_is_exported_as_a_slice():
    code = "ts.save('a.onnx', ts.compile(function(x) return x['1:, ::2'] end), {inputs = {ts.ones{400, 600}}})"
    output_of(code)
    assert [node.op_type for node in onnx.load("a.onnx").graph.node] == ["Slice"]
    assert os.path.getsize("a.onnx") < 1000


def test_a_model_with_preprocessing_and_a_head():
    output_of(f"""ts.seed(0)
    local m, head = ts.open{lua(str(DIGITS))}, ts.nn.Linear(10, 2)
    local f = ts.compile(function(x) return head(m((x * 16):astype'uint8') + m(x:astype'uint8')) end)
    ts.save("a.onnx", f:to_model(ts.rand{{1, 8, 8}}, {{inputs = {{"image"}}, outputs = {{"scores"}}, dynamic = {{image = {{[0] = "batch"}}}}}}))
    ts.save("head.npz", head:state_dict())""")
    x, head = RANDOM.random((7, 8, 8), "f4"), np.load("head.npz")
    both = sum(reference(DIGITS, {"images": z.astype("u1")})["probabilities"] for z in (x * 16, x))
    assert_close(checked("a.onnx", {"image": x})["scores"], both @ head["weight"].T + head["bias"])
    graph = onnx.load("a.onnx").graph
    assert graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {"head.weight", "2.bias"} <= {w.name for w in graph.initializer}
    assert os.path.getsize("a.onnx") < 1.5 * os.path.getsize(DIGITS)  # the calls share weights


@pytest.mark.full
def test_preprocessing_of_images_and_sounds():
    image, sound = noise(3, 71, 37), noise(2345)
    np.savez("in.npz", image=image, sound=sound)
    output_of("""local f = ts.compile(function(image, sound)
      local h, w = image.shape[1], image.shape[2]
      local side = math.min(h, w)
      local top, left = (h - side) // 2, (w - side) // 2
      return {square = image[{':', ts.range(top, top + side), ts.range(left, left + side)}],
              small = image:resize{h * 16 // side, w * 16 // side},
              mel = ts.audio.mel_spectrogram(sound, {sample_rate = 8000, n_fft = 64, n_mels = 10})}
    end)
    ts.save('a.onnx', f:to_model(ts.randn{3, 20, 30}, ts.randn{400}, {inputs = {'image', 'sound'},
      dynamic = {image = {'h', 'w'}, sound = {[0] = 'n'}}}))
    local given = ts.open'in.npz'
    ts.save('out.npz', f(given.image:read(), given.sound:read()))""")
    got = checked("a.onnx", {"image": image, "sound": sound})
    for name, x in np.load("out.npz").items():
        assert_close(got[name], x, name=name)


OLD_FORMS = {
    9: """a = Slice <starts = [1], ends = [4], axes = [3]> (x)   b = Clip <min = -0.5, max = 0.7> (a)
        c = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 2.0> (b)   d = Upsample (c, twice)   e = Softmax <axis = 2> (d)
        f, i = TopK <k = 3> (e)   g = Dropout <ratio = 0.5> (f)   y = ReduceSum <axes = [1]> (g)""",
    11: """a, b = Split <axis = 3> (x)   c = Unsqueeze <axes = [0]> (a)   d = Squeeze <axes = [0]> (c)
        e = ReduceMean <axes = [2]> (d)   y = LogSoftmax (e)""",
    17: "a = ReduceMax <axes = [1]> (x)   y, b = Split <axis = 2> (a)",
    22: "y = Mish (x)",
}


@pytest.mark.parametrize("opset", OLD_FORMS)
def test_models_of_other_opsets(opset):
    signature = "g (float[n, 2, 4, 6] x) => (float[n, ?, ?, ?] y) <float[4] twice = {1, 1, 2, 2}>"
    text_model(f"{signature} {{ {OLD_FORMS[opset]} }}", opset)
    output_of("""local m = ts.open'model.onnx'
    ts.save('a.onnx', ts.compile(function(x) return m(x * 2):sum(0) end):to_model(ts.randn{2, 2, 4, 6}, {dynamic = {input_0 = {[0] = 'n'}}}))""")
    x = noise(5, 2, 4, 6)
    expected = reference("model.onnx", {"x": x * 2})["y"].sum(0)
    assert_close(checked("a.onnx", {"input_0": x})["output_0"], expected)


def test_functions_and_subgraphs_are_inlined():
    text_model("""g (float[n] x) => (float[n] y) { a = mine.Scale <by = 3.0> (x)   y = mine.Scale <by = 0.5> (a) }
    <domain: "mine", opset_import: ["": 17]> Scale <by> (p) => (q) {
        c = Constant <value_float: float = @by> ()   s = ReduceMax <axes = [0], keepdims = 0> (p)   big = Greater (s, c)
        q = If (big) <then_branch = t () => (float[n] r) { r = Mul (p, c) }, else_branch = e () => (float[n] r) { r = Sub (p, c) }>
    }""")
    output_of("""local m = ts.open'model.onnx'
    ts.save('a.onnx', ts.compile(function(x) return m(m(x)) end):to_model(ts.randn{3}, {inputs = 'x', dynamic = {x = {[0] = 'n'}}}))""")
    for x in (noise(5), noise(5) + 9):
        expected = reference("model.onnx", {"x": reference("model.onnx", {"x": x})["y"]})["y"]
        assert_close(checked("a.onnx", {"x": x})["output_0"], expected)


def test_branches_that_cannot_take_the_shapes_are_dropped(corpus):
    path = corpus / "models/silero-vad/silero_vad.onnx"
    output_of(f"""local m = ts.open{lua(str(path))}
    local f = ts.compile(function(x, state) return (m(x, state, ts.tensor(16000))) end)
    ts.save('a.onnx', f:to_model(ts.zeros{{1, 576}}, ts.zeros{{2, 1, 128}}, {{inputs = {{'input', 'state'}}}}))""")
    assert "If" not in [node.op_type for node in onnx.load("a.onnx").graph.node]
    inputs = {"input": noise(1, 576), "state": noise(2, 1, 128)}
    expected = reference(path, inputs | {"sr": np.array(16000)})["output"]
    assert_close(checked("a.onnx", inputs)["output_0"], expected, 1e-3)


@pytest.mark.parametrize(
    ("module", "free"),
    [
        ("ts.nn.LSTM(8, 5)", "[0] = 'batch', 'time'"),
        ("ts.nn.MultiheadAttention(8, 2, {causal = true, rotary = true})", "[0] = 'batch', 'time'"),
    ],
)
def test_states_become_ports(module, free):
    x = noise(3, 4, 8)
    np.save("x.npy", x)
    output_of(f"""local net, x = {module}, ts.tensor(ts.open'x.npy')
    local f = ts.compile(function(x) return (net(x)) end)
    ts.save('whole.npy', f(x))
    net:enable_statefulness(1)
    ts.save('a.onnx', f:to_model(ts.randn{{1, 2, 8}}, {{inputs = {{'x'}}, dynamic = {{x = {{{free}}}}}}}))
    for name, value in net:states() do assert(not value or ts.all(value:equal(0)), name) end
    local m = ts.open'a.onnx':enable_statefulness(3)
    ts.save('steps.npy', ts.concat({{m(x[':, :2']), m(x[':, 2:'])}}, 1))""")
    ports = onnx.load("a.onnx").graph.input[1:]
    states = [
        np.zeros([3, *(d.dim_value for d in port.type.tensor_type.shape.dim[1:])], "f4")
        for port in ports
    ]
    assert len(states) == 2
    steps = []
    for part in (x[:, :2], x[:, 2:]):
        y, *states = checked(
            "a.onnx", {"x": part} | {p.name: s for p, s in zip(ports, states)}
        ).values()
        steps.append(y)
    assert_close(np.concatenate(steps, 1), np.load("whole.npy"))
    assert_close(np.load("steps.npy"), np.load("whole.npy"))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("options", ["num_layers = 2, bidirectional = true", "bias = false"])
def test_recurrent_layers_keep_their_time_free(kind, options):
    x = noise(3, 11, 4)
    np.save("x.npy", x)
    output_of(f"""local net = ts.nn.{kind}(4, 5, {{{options}}})
    local f = ts.compile(function(x) local y, h = net(x); return {{y = y, h = h}} end)
    ts.save('a.onnx', f:to_model(ts.randn{{1, 2, 4}}, {{inputs = 'x', dynamic = {{x = {{[0] = 'batch', 'time'}}}}}}))
    ts.save('out.npz', f(ts.tensor(ts.open'x.npy')))""")
    assert kind in [node.op_type for node in onnx.load("a.onnx").graph.node]
    for name, y in checked("a.onnx", {"x": x}).items():
        assert_close(y, np.load("out.npz")[name])


HIDDEN = """local limits = setmetatable({}, {__index = function() return tonumber'77' end})
local function export(f)
  return pcall(function() return ts.compile(f):to_model(ts.randn{4, 6}, {dynamic = {input_0 = {[0] = 'h', 'w'}}}) end)
end
"""


def test_a_branch_on_any_length_is_found():
    """None of these lengths stands in the code."""
    cases = {
        "h * 3 + 1 == 334": "h = 111, w = 6",
        "h == limits.height": "h = 77, w = 6",
        "h * h == 1369": "h = 37, w = 6",
        "h + 1 == 100 and w * 2 == 110": "h = 99, w = 55",
        "x.shape == {limits.h, limits.w}": "h = 77, w = 77",
        "(h - 1 == 40 and 1 or 0) + (w - 1 == 50 and 1 or 0) == 2": "h = 41, w = 51",
        "h % 500 == 499": "h = 499, w = 6",
        "h / 2 > 9000.5": "w = 6 result 1 would differ",
        "h > 300 and h < 303": "h = 30",
        "({[70 + w] = true})[h]": "h = 76, w = 6",
        "tostring(h) == '83'": "h = 83, w = 6",
        "h * w == 9973": "no length was found",
        "h > 1e9": "too large to try",
        "ts.tensor(h):equal(90):item()": "a boolean tensor",
    }
    code = HIDDEN
    for test in cases:
        code += f"print(export(function(x) local h, w = #x, x.shape[1]; if {test} then return x * 2 end return x end))\n"
    for line, message in zip(output_of(code).splitlines(), cases.values(), strict=True):
        assert line.startswith("false") and message in line


def test_tests_of_lengths_that_change_nothing_are_allowed():
    output_of(f"""{HIDDEN} local _, m = assert(export(function(x)
      local h, w = #x, x.shape[1]
      assert(h > 0 and x.size == h * w and w <= 2048, "too wide")
      for _, scale in ipairs{{2, 3}} do x = x * scale end
      return x[{{ts.range(0, math.min(h, 10))}}] + h % 4
    end)); ts.save('a.onnx', m)""")
    x = noise(23, 9)
    assert_close(checked("a.onnx", {"input_0": x})["output_0"], x[:10] * 6 + 3)


def test_weights_are_named_and_left_where_they_are():
    weight, x = noise(600, 500), noise(3, 500)
    np.save("w.npy", weight)
    output_of("""local export = require'tshell.onnx.export.export'
    local w = export.weight('big', ts.tensor(ts.open'w.npy'))
    local m = export.to_model(function(x)
      local _ <close> = export.scope'layer'
      local y = x:matmul(w.T) + ts.arange(#x, {device = x.device, dtype = 'float32'})[':, None']
      return export.node({op = 'Gelu', domain = 'com.microsoft'}, {y}, {y})
    end, {ts.zeros({1, 500}, {device = 'meta'})}, {inputs = {'x'}, dynamic = {x = {[0] = 'n'}}})
    assert(#require'tshell.core'.model_bytes(require'tshell.onnx.private'.handle(m)) < 3000)
    assert(m:node'Gelu'.name == 'layer/Gelu' and m.weights.big.shape == {600, 500})
    ts.save('a.onnx', m)""")
    from scipy.special import erf

    y = x @ weight.T + np.arange(3, dtype="f4")[:, None]
    assert_close(checked("a.onnx", {"x": x})["output_0"], y * (1 + erf(y / 2**0.5)) / 2)


def test_a_model_keeps_the_weights_that_it_was_made_with():
    code = """local w = ts.ones(5000)
    local m = ts.compile(function(x) return x * w end):to_model(ts.ones(5000))
    w:add_(1); print(m(ts.ones(5000)):max())"""
    assert output_of(code) == "1.0"


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("pcall(ts.totable, x) or y", "{}", "totable hands values"),
        ("coroutine.wrap(function() return x / x:max() end)()", "{}", "max hands values"),
        ("ts.tensor{x, y}", "{}", "ts.stack"),
        ("x / x:sum()", "{}", "sum hands values to Lua"),
        ("x['0, 0'] > 0 and x or y", "{}", "indexing"),
        ("x + ts.rand{6}", "{}", "random numbers"),
        ("x:nextafter(y)", "{}", "nextafter of float32 has no ONNX form"),
        ("w:add_(x[0][':3'])", "{}", "outside it"),
        ("x * #x[x:greater(0)]", "{}", "length depends on the values"),
        ("#x > 1000 and x or x * 2", FREE, "another path"),
        ("#x == 50 and x or x * 2", FREE, "at n = 50 result 1 would differ"),
        ("ts.fft.fft(x)", "{}", "a result is complex"),
        ("#x == 1 and x or x * 2", FREE, "at n = 1 result 1 would differ"),
        ("ts.stack(x:unstack())", FREE, "another path"),
        ("x * math.sin(#x)", FREE, "by no formula"),
        ("x + ts.ones{4, 6}", FREE, "'n' cannot be free"),
        ("x", "{dynamic = {image = {[0] = 'n'}}}", "no input or output is called 'image'"),
        ("x", "{dynamic = {input_0 = {[2] = 'n'}}}", "no axis 2"),
        ("x", "{dynamic = {input_0 = {[0] = 'n', 'n'}}}", "has length 6"),
        ("x", "{inputs = {'a'}, outputs = {'a'}}", "two ports"),
        ("x", "{dinamic = {}}", "did you mean 'dynamic'"),
    ],
)
def test_refusals(body, options, message):
    call = f"ts.compile(function(x, y) return {body} end):to_model(ts.randn{{4, 6}}, ts.randn{{4, 6}}, {options})"
    assert message in error_of(PRELUDE + call)
