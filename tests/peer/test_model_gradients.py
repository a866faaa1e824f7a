"""Gradients through ONNX models, gradient graphs, adapters and saliency."""

import re

import numpy as np
import onnx
import pytest
import trainable
from harness import HERE, ROOT, error_of, output_of, tshell
from model_tools import answer, assert_close, checked, script, text_model
from onnx_tools import folder_of, model_of, node, noise, reference
from test_operators import DATA

DIGITS = ROOT / "examples/digits.onnx"
IMAGES = f"local ds = ts.open('{ROOT}/examples/digits.h5'); local images, labels = ds.images[':3'], ds.labels[':3']\n"

CONTROL = """
g (float[n] x, bool flag) => (float[n] y, float[n, 1] sums) <float[1] w = {1.5}, int64 rounds = {3}, float[1] zero = {0}, int64[1] one = {1}> {
  a = If (flag) <then_branch = t () => (float[n] o) { o = Mul(x, w) }, else_branch = e () => (float[n] o) { o = Sin(x) }>
  y = Loop (rounds, , a) <body = b (int64 i, bool on, float[n] v) => (bool still, float[n] next) {
    still = Identity(on)
    scaled = Mul(v, w)
    next = Tanh(scaled)
  }>
  column = Unsqueeze(x, one)
  last, sums = Scan (zero, column) <num_scan_inputs = 1, body = s (float[1] total, float[1] item) => (float[1] new, float[1] shown) {
    kept = Mul(total, w)
    new = Add(kept, item)
    shown = Identity(new)
  }>
}"""


@pytest.mark.parametrize("flag", [True, False])
def test_through_branches_loops_and_scans(flag):
    path, x = text_model(CONTROL), np.array([0.1, -0.2, 0.3])

    def loss(x, w):
        y, total, sums = x * w if flag else np.sin(x), 0, 0
        for item in x:
            y, total = np.tanh(y * w), total * w + item
            sums += total
        return y.sum() + sums

    of_x, of_w = answer(
        f"""local g = ts.grad(function(p) local y, sums = p.m(p.x, {str(flag).lower()}); return y:sum() + sums:sum() end)(
          {{m = m, x = ts.tensor({{0.1, -0.2, 0.3}})}})
        return g.x:totable(), g.m.w[0]""",
        path,
    )
    # A complex step has no rounding error.
    assert of_x == pytest.approx(
        [loss(x + 1e-20j * way, 1.5).imag * 1e20 for way in np.eye(3)], 1e-5
    )
    assert of_w == pytest.approx(loss(x, 1.5 + 1e-20j).imag * 1e20, 1e-5)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "q = QuantizeLinear(x, s)\n d = DequantizeLinear(q, s)\n y = Add(d, x)",
            "rounding to integers",
        ),
        ("y = RoiAlign <output_height = 1, output_width = 4> (picture, x, at)", "(RoiAlign)"),
    ],
)
def test_operators_without_a_derivative_raise(nodes, message):
    weights = "float s = {0.1}, float[1, 1, 2, 2] picture = {1, 2, 3, 4}, int64[1] at = {0}"
    path = text_model(
        f"g (float[1, 4] x) => (y) <{weights}> {{ {nodes} }}".replace("(y)", "(float[?] y)")
    )
    code = "ts.grad(function(x) return m(x):sum() end)(ts.tensor({{0.0, 0.0, 1.0, 1.0}}))"
    assert message in error_of(script(code, path))


def check_operator_slopes(folders):
    """At a kink, the rule's slope must be near one side's, or lie between them."""
    done = tshell(HERE / "operator_gradients.lua", *folders)
    assert done.returncode == 0, done.stderr
    wrong, refused, lines = [], set(), done.stdout.splitlines()
    for line in lines:
        name, port, *rest = line.split("\t")
        if len(rest) == 1:
            refused.add(f"{name.removeprefix('test_')} {port}: {rest[0]}")
            continue
        slope, *sides = map(float, rest)
        slack = 0.03 * max(1, *map(abs, sides))
        if not min(sides) - slack <= slope <= max(sides) + slack:
            wrong.append(line)
    assert not wrong, "\n".join(wrong)
    return len(lines), refused


SAMPLED = """lstm_with_peepholes gru_defaults convtranspose_pads convtranspose_output_shape gridsample scatternd_add lrn
    resize_upsample_scales_cubic resize_downsample_scales_linear_antialias attention_4d_gqa_causal sequence_insert_at_back
    averagepool_2d_same_lower maxpool_2d_ceil layer_normalization_3d_axis1_epsilon top_k dft col2im"""


@pytest.fixture
def node_tests():
    if not DATA.is_dir():
        pytest.skip("no test data of onnx 1.21: name its folder in TSHELL_ONNX_DATA")
    return DATA / "node"


def test_a_sample_of_operators_against_central_differences(node_tests):
    count, refused = check_operator_slopes(
        [node_tests / f"test_{name}" for name in SAMPLED.split()]
    )
    assert count > 25 and all(" scales: " in line for line in refused)


def test_the_fused_operators_of_transformers_against_central_differences():
    packed = np.random.default_rng(0).integers(0, 256, (3, 1, 8), "u1")
    past = {"past_k": noise(1, 1, 2, 16), "past_v": noise(1, 1, 2, 16)}
    lengths = {"seen": np.array([4], "i4"), "total": np.array(5, "i4")}
    grouped = {"q": noise(1, 3, 32), "k": noise(1, 3, 16), "v": noise(1, 3, 16), **past, **lengths}
    rotary = {
        "x": noise(1, 3, 16),
        "at": np.array([[0, 1, 2]]),
        "cos": noise(4, 4),
        "sin": noise(4, 4),
    }
    cases = [
        ("GroupQueryAttention", grouped, 3, {"num_heads": 2, "kv_num_heads": 1}),
        ("MultiHeadAttention", {name: noise(2, 3, 8) for name in "qkv"}, 1, {"num_heads": 2}),
        (
            "Attention",
            {"x": noise(2, 3, 4), "w": noise(4, 12), "b": noise(12)},
            1,
            {"num_heads": 2},
        ),
        (
            "SkipLayerNormalization",
            {"x": noise(1, 2, 8), "s": noise(1, 2, 8), "w": noise(8)},
            1,
            {},
        ),
        ("RotaryEmbedding", rotary, 1, {}),
        ("BiasGelu", {"x": noise(2, 8), "b": noise(8)}, 1, {}),
        (
            "MatMulNBits",
            {"x": noise(2, 16), "w": packed, "s": noise(3)},
            1,
            {"K": 16, "N": 3, "bits": 4, "block_size": 16},
        ),
    ]
    folders = []
    for op, inputs, count, attributes in cases:
        outputs = ["y", "present_k", "present_v"][:count]
        nodes = [node(op, list(inputs), outputs, domain="com.microsoft", **attributes)]
        folders.append(folder_of(op, model_of(nodes, inputs, outputs), inputs, {}))
    assert check_operator_slopes(folders) == (21, set())


@pytest.mark.full
def test_every_operator_against_central_differences(node_tests):
    # Differences cannot judge these: values too large for float32, a pole, near ties, and random masks.
    unfit = r"large_number|acosh_example|batchnorm_example$|maxpool_2d_default|training_dropout(_mask)?$"
    folders = [path for path in sorted(node_tests.iterdir()) if not re.search(unfit, path.name)]
    count, refused = check_operator_slopes(folders)
    reasons = "rounding to integers|has no derivative|out of tensors"
    assert [line for line in refused if not re.search(reasons, line)] == []
    assert count > 1500 and len(refused) < 150


def test_grid_sample_has_a_slope_on_a_cell():
    path = text_model(
        "g (float[1, 1, 1, 3] x, float[1, 1, 1, 2] at) => (float[1, 1, 1, 1] y) { y = GridSample <align_corners = 1> (x, at) }"
    )
    code = "return ts.grad(function(at) return m({{{{1.0, 2.0, 5.0}}}}, at):sum() end)(ts.zeros({1, 1, 1, 2})):ravel()[0]"
    assert answer(code, path) == [3]


def test_a_trained_model_is_the_same_everywhere():
    before, after, unchanged = answer(
        f"""{IMAGES} local function loss(net) return ts.cross_entropy(net:run({{images = images}}, {{outputs = {{'logits'}}}}).logits, (labels + 1) % 10) end
        m:freeze('0')
        local first, opt, stream = m.weights['0.weight']:copy(), ts.optim.SGD{{lr = 0.01}}, m:stream()
        local before = loss(m)
        for _ = 1, 3 do opt:step(m, ts.grad(loss)(m)) end
        ts.save('weights.npz', m:state_dict())
        ts.save('tuned.onnx', m)
        ts.save('in.npz', {{images = images}})
        ts.save('out.npz', {{plain = m(images), stream = stream(images), debugged = m:extract({{outputs = {{'probabilities'}}}})(images),
          loaded = ts.open(m.path):load_state_dict('weights.npz')(images)}})
        return before, loss(m), ts.array_equal(first, m.weights['0.weight'])""",
        DIGITS,
    )
    assert after < before - 1 and unchanged
    expected = checked("tuned.onnx", dict(np.load("in.npz")))["probabilities"]
    for name, x in np.load("out.npz").items():
        assert_close(x, expected, name=name)


@pytest.mark.parametrize(
    ("net", "notice"),
    [
        ("m:to_float16()", "so the loss is taken of"),
        ("ts.nn.Sequential{m}", "takes the softmax itself"),
    ],
)
def test_a_second_softmax_is_not_taken_in_silence(net, notice):
    code = f"{IMAGES} ts.fit({net}, {{inputs = images, targets = labels, loss = ts.cross_entropy, epochs = 2}})"
    done = tshell("-e", script(code, DIGITS))
    assert done.returncode == 0 and done.stderr.count(notice) == 1, done.stderr


@pytest.mark.parametrize("train", ["ts.gpu.fn(train)()", "m:to('cuda'); train()"])
def test_a_model_is_trained_on_the_simulated_gpu(simulator, train):
    code = """local x = ts.arange(600):reshape({4, 50, 3}):astype('float32'):sin()
      local function train()
        ts.fit(m, {inputs = x, targets = ts.ones({4, 2}), loss = ts.mse_loss, epochs = 2, seed = 0, lr = 0.1})
      end
      %s
      return m.weights.w:totable(), m(x):totable()"""
    path = text_model(LAYERS)
    for got, expected in zip(
        answer(code % train, path), answer(code % "train()", path), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def test_an_edit_keeps_weights_frozen():
    code = """local names = {}
      for name in m:freeze():replace('Gemm', ts.nn.Linear(512, 10)):trainable_parameters() do table.insert(names, name) end
      return names"""
    (names,) = answer(code, DIGITS)
    assert len(names) == 2 and not any(name[0] in "02" for name in names)


def test_frozen_weights_stay_so_under_other_names():
    text_model("""g (float[n, 1, 2, 2] x) => (float[n, 1, 2, 2] y)
      <float[1, 1, 1, 1] w = {2}, float[1] a = {3}, float[1] b = {4}, float[1] p = {1}, float[1] q = {2},
       float[2, 2] v = {1, 2, 3, 4}, float[2] free = {5, 6}> {
      c = Conv (x, w)   d = BatchNormalization (c, a, b, p, q)   t = Transpose (v)   e = MatMul (d, t)   y = Mul (e, free) }
    """)
    edits = [
        "m:rename{w = 'kernel', v = 'w'}",
        "m:simplify()",
        "m:to_float16()",
        "m:replace('Conv', function(x, w) return x:conv(w * 2) end)",
        "ts.compile(function(x) return m(layer(x)) end):to_model(ts.ones{1, 1, 2, 2})",
    ]
    found = answer(f"""local layer, found = ts.nn.Linear(2, 2):freeze(), {{}}
      m:freeze():unfreeze('free')
      for i, edited in ipairs{{{", ".join(edits)}}} do
        found[i] = {{}}
        for name in edited:trainable_parameters() do table.insert(found[i], name) end
      end
      return table.unpack(found)""")
    assert found == [["free"]] * len(edits)


def test_weights_in_constant_nodes_are_trained():
    path = text_model(
        "g (float[2] x) => (float[2] y) { w = Constant <value = float[2] {1, 2}> ()\n y = Mul(x, w) }"
    )
    code = """ts.optim.SGD{lr = 0.5}:step(m, ts.grad(function() return m(ts.ones(2)):sum() end)(m))
      ts.save('tuned.onnx', m)"""
    output_of(script(code, path))
    assert checked("tuned.onnx", {"x": np.ones(2, "f4")})["y"].tolist() == [0.5, 1.5]


def test_weights_inside_subgraphs_are_trained():
    path = text_model("""g (float[2] x, bool c) => (float[2] y) {
      y = If (c) <then_branch = t () => (float[2] r) <float[2] w = {1, 2}> { r = Mul (x, w) },
                  else_branch = e () => (float[2] r) { w = Constant <value = float[2] {3, 4}> ()   r = Mul (x, w) }> }""")
    code = """local function loss() return (m(ts.ones(2), true) + 2 * m(ts.ones(2), false)):sum() end
      ts.optim.SGD{lr = 0.5}:step(m, ts.grad(loss)(m))
      ts.save('tuned.onnx', m)"""
    output_of(script(code, path))
    for c, expected in [(True, [0.5, 1.5]), (False, [2, 3])]:
        got = checked("tuned.onnx", {"x": np.ones(2, "f4"), "c": np.array(c)})
        assert got["y"].tolist() == expected


def test_a_frozen_model_under_a_new_head():
    names, losses = answer(
        f"""{IMAGES} local net = ts.nn.Sequential{{m:extract({{outputs = {{'features'}}}}):freeze(), ts.nn.Linear(512, 10)}}
        local losses = ts.fit(net, {{inputs = images, targets = labels, loss = ts.cross_entropy, epochs = 9, lr = 0.01}}).loss
        return require('tshell.base.text').sorted_keys(net:state_dict()), losses""",
        DIGITS,
    )
    assert names == ["1.bias", "1.weight"] and losses[-1] < losses[0] / 10


LAYERS = """
g (float[batch, time, 3] x) => (float[batch, 2] y)
  <float[3, 3] w = {1, 2, 0, -1, 1, 0.5, 0, 1, -2}, float[2, 3] v = {1, 0, -1, 2, 1, 0}, float[2] b = {1, 2}> {
  [first] h = MatMul(x, w)
  t = Tanh(h)
  turned = Transpose(w)
  [second] k = MatMul(t, turned)
  pooled = ReduceMean <axes = [1], keepdims = 0> (k)
  [third] y = Gemm <transB = 1> (pooled, v, b)
}"""


def test_a_gradient_graph_runs_elsewhere_at_any_size():
    path, random = text_model(LAYERS), np.random.default_rng(0)
    output_of(script("ts.save('gradient.onnx', m:grad{of = 'y', wrt = {'x', 'v'}})", path))
    w, v = (onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer[:2])
    for batch, time in [(1, 1), (5, 9)]:
        x, g = (
            random.standard_normal((batch, time, 3), "f4"),
            random.standard_normal((batch, 2), "f4"),
        )
        got, t = checked("gradient.onnx", {"x": x, "y_grad": g}), np.tanh(x @ w)
        assert_close(got["v_grad"], g.T @ (t @ w.T).mean(1))
        assert_close(got["x_grad"], ((g @ v @ w)[:, None] / time * (1 - t * t)) @ w.T)


def test_the_gradient_graph_of_a_convolutional_network():
    output_of(
        script(
            f"""{IMAGES} local seed = ts.randn({{3, 10}})
            ts.save('gradient.onnx', m:grad{{of = 'logits', wrt = {{'0.weight', '2.bias'}}}})
            ts.save('in.npz', {{images = images, logits_grad = seed}})
            ts.save('out.npz', ts.grad(function() return (m:run({{images = images}}, {{outputs = {{'logits'}}}}).logits * seed):sum() end)(m))""",
            DIGITS,
        )
    )
    for name, x in checked("gradient.onnx", dict(np.load("in.npz"))).items():
        assert_close(x, np.load("out.npz")[name.removesuffix("_grad")], name=name)


def test_adapters_start_as_nothing_and_merge():
    path, x = text_model(LAYERS), np.random.default_rng(0).standard_normal((4, 5, 3), "f4")
    np.savez("in.npz", x=x)
    names, losses = answer(
        """local tuned, x, names = m:lora{rank = 2, alpha = 6}, given.x:read(), {}
        ts.save('start.onnx', tuned)
        local losses = ts.fit(tuned, {inputs = x, targets = ts.ones({4, 2}), loss = ts.mse_loss, epochs = 20, lr = 0.02}).loss
        ts.save('tuned.onnx', tuned)
        ts.save('merged.onnx', ts.open('tuned.onnx'):merge())
        for name in ts.open('tuned.onnx'):trainable_parameters() do table.insert(names, name) end
        return names, losses""",
        path,
    )
    assert sorted(names) == [f"{stem}.lora_{side}" for stem in ["v", "w", "w_2"] for side in "AB"]
    assert_close(checked("start.onnx", {"x": x})["y"], reference(path, {"x": x})["y"])
    tuned = checked("tuned.onnx", {"x": x})["y"]
    assert ((tuned - 1) ** 2).mean() < losses[0] / 2
    assert_close(checked("merged.onnx", {"x": x})["y"], tuned)
    assert [n.op_type for n in onnx.load("merged.onnx").graph.node] == [
        "MatMul",
        "Tanh",
        "MatMul",
        "ReduceMean",
        "Gemm",
    ]


def test_saliency():
    gradient, by_differences, total, rise, cam, edges, weights = answer(
        f"""{IMAGES} ts.seed(0); local x = images:astype('float32') + ts.rand({{3, 8, 8}})
        local function score(levels) return m:run({{levels = levels}}, {{outputs = {{'logits'}}}}).logits[':, 4'] end
        local function ask(options, given) options.of, options.index = 'logits', 4; return m:saliency(given or images, options) end
        local nudge = ts.zeros({{8, 8}}); nudge[{{3, 4}}] = 0.02
        return ask({{input = 'levels'}}, {{levels = x}})[':, 3, 4']:totable(), ((score(x + nudge) - score(x - nudge)) / 0.04):totable(),
          ask{{method = 'integrated_gradients', baseline = 2}}:sum({{1, 2}}):totable(), (score(images:astype('float32')) - score(x * 0 + 2)):totable(),
          ask{{method = 'gradcam'}}:totable(), m:run({{images = images}}, {{outputs = {{'strokes'}}}}).strokes:totable(), m.weights['6.weight'][4]:totable()""",
        DIGITS,
    )
    np.testing.assert_allclose(gradient, np.abs(by_differences), atol=2e-3)
    np.testing.assert_allclose(total, rise, atol=0.1)
    # Each weight of the last layer reaches one of the 64 places of its channel.
    means = np.reshape(weights, (32, 16)).sum(1) / 64
    np.testing.assert_allclose(cam, np.einsum("c,bchw->bhw", means, edges).clip(0), atol=1e-5)


def test_saliency_keeps_labels():
    dims, north = answer(
        f"""{IMAGES} local v = ts.dataset{{v = {{dims = {{'case', 'lat', 'lon'}}, data = images[':1']}}, coords = {{lat = ts.arange(8) * 5, lon = ts.arange(8)}}}}.v
        local map = m:saliency({{images = v}}, {{method = 'gradcam'}})
        ts.save('why.svg', m:plot_saliency(v))
        return map.dims:totable(), map.coords.lat[7]""",
        DIGITS,
    )
    assert (dims, north) == (["case", "lat", "lon"], 35)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("m:grad{wrt = 'images'}", "'images' is uint8, and has no gradient"),
        ("m:grad{wrt = {'edges', '0.bias'}}", "must be the only one"),
        ("m:grad{of = 'logit', wrt = '0.bias'}", "no value 'logit'"),
        ("m:lora{nodes = {'Conv', 'Gemm'}}", "is a Conv, and only MatMul"),
        ("m:merge()", "no adapters"),
        ("m:saliency(images, {index = 10})", "from 0 to 9"),
        ("m:saliency(images, {steps = 10})", "steps has no effect"),
        ("m:hook('Relu', print); m:saliency(images, {index = '0, 0'})", "hooks cannot take part"),
    ],
)
def test_mistakes_are_named(code, message):
    assert message in error_of(script(IMAGES + code.replace("print", "function() end"), DIGITS))


@pytest.mark.full
@pytest.mark.parametrize("name", trainable.NETWORKS)
def test_real_networks_have_the_gradients_of_pytorch(name):
    import torch

    make, call, _, _ = trainable.NETWORKS[name]
    net, (inputs, labels) = make(), trainable.batch_for(name, 3, 11)
    scores = call(net, *map(torch.from_numpy, inputs.values()))
    scores.retain_grad()
    torch.nn.functional.cross_entropy(scores, torch.from_numpy(labels)).backward()
    expected = {
        f"model.{key}": x.grad.numpy()
        for key, x in net.named_parameters(remove_duplicate=False)
        if x.grad is not None
    }
    np.savez("in.npz", **inputs, labels=labels)
    (early,) = answer(
        """local inputs = {}
        for _, port in ipairs(m.inputs) do inputs[port.name] = given[port.name]:read() end
        ts.save('out.npz', ts.grad(function() return ts.cross_entropy(m:run(inputs).scores, given.labels:read()) end)(m))
        local early = m:trainable_parameters()()
        ts.save('gradient.onnx', m:grad{of = 'scores', wrt = early})
        return early""",
        trainable.path_of(name),
    )
    got = np.load("out.npz")
    assert len(got) >= len(expected) - 1  # a tied weight has one name
    largest = max(abs(g).max() for g in expected.values())
    for key, g in got.items():
        assert abs(g - expected[key]).max() <= 2e-3 * abs(expected[key]).max() + 1e-6 * largest, key
    (elsewhere,) = reference(
        "gradient.onnx", inputs | {"scores_grad": scores.grad.numpy()}
    ).values()
    assert_close(elsewhere, expected[early], 2e-3)
