"""ts.fit on files and labels as they really come: merged parameters, ignored labels, Dropout, states, coordinates."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
import xarray
from harness import error_of, on_ranks, output_of, tshell
from model_tools import answer, assert_close, checked, script, text_model
from onnx import helper
from onnx_tools import model_of, noise, port, reference, saved
from pretrained_tools import END, Llama, result_of, write_json

SGD = "optimizer = ts.optim.SGD{lr = 0.5}, shuffle = false"


def named(op, inputs, output, name=None, **attributes):
    return helper.make_node(op, inputs.split(), [output], name or output, **attributes)


def weights_in(path):
    return {w.name: onnx.numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}


@pytest.mark.parametrize("start", ["m", "m:simplify()"])
def test_merged_parameters_are_trained_apart_and_shared_ones_together(start):
    x = noise(4, 3)
    nodes = [
        named("Identity", "a", "b"),
        named("Mul", "x a", "first"),
        named("Tanh", "first", "bent"),
        named("Mul", "bent b", "second"),
        named("Add", "second a", "y"),
    ]
    saved(model_of(nodes, {"x": x}, ["y"], {"a": np.full(3, 2, "f4")}))
    np.savez("in.npz", x=x)
    fit = f"ts.fit(m, {{inputs = given.x, targets = given.x, loss = ts.mse_loss, {SGD}}})"
    output_of(script(f"m = {start}; {fit}; ts.save('tuned.onnx', m)"))
    bent = np.tanh(2 * x)
    slope = 2 * (2 * bent + 2 - x) / x.size
    tuned = weights_in("tuned.onnx")
    assert_close(tuned["a"], 2 - 0.5 * (slope * (1 + 2 * x * (1 - bent**2))).sum(0))
    assert_close(tuned["b"], 2 - 0.5 * (slope * bent).sum(0))


@pytest.mark.parametrize(
    ("second", "bias", "count"),
    [("/fc_1/MatMul", None, 1), ("/other/MatMul", None, 2), ("n", "b", 2), ("n", "c", 4)],
)
def test_a_layer_that_is_called_twice_stays_one(second, bias, count):
    x = noise(2, 3)
    nodes = [
        named("Identity", "onnx::MatMul_1", "onnx::MatMul_2"),
        named("MatMul", "x onnx::MatMul_1", "p", "/fc/MatMul"),
        named("Add", "b p", "q") if bias else named("Relu", "p", "q"),
        named("MatMul", "q onnx::MatMul_2", "r", second),
        named("Add", f"{bias} r", "y") if bias else named("Relu", "r", "y"),
    ]
    weights = {"onnx::MatMul_1": noise(3, 3), "b": noise(3), "c": noise(3)}
    saved(model_of(nodes, {"x": x}, ["y"], weights))
    code = "local n = 0; for _ in m:trainable_parameters() do n = n + 1 end; print(n)"
    assert int(output_of(script(code))) == count


@pytest.mark.parametrize("statistics", ["mean variance", "bias scale"])
def test_statistics_that_were_merged_with_parameters_stay(statistics):
    x = noise(4, 3)
    nodes = [named("Identity", "bias", "mean"), named("Identity", "scale", "variance")]
    nodes = nodes if statistics == "mean variance" else []
    nodes.append(named("BatchNormalization", f"x scale bias {statistics}", "y", epsilon=0.0))
    weights = {"scale": np.ones(3, "f4"), "bias": np.zeros(3, "f4")}
    saved(model_of(nodes, {"x": x}, ["y"], weights))
    np.savez("in.npz", x=x, y=x * 2 + 1)
    fit = f"ts.fit(m, {{inputs = given.x, targets = given.y, loss = ts.mse_loss, {SGD}}})"
    output_of(script(f"{fit}; ts.save('tuned.onnx', m)"))
    slope = 2 * (-x - 1) / x.size
    expected = x * (1 - 0.5 * (slope * x).sum(0)) - 0.5 * slope.sum(0)
    assert_close(reference("tuned.onnx", {"x": x})["y"], expected)


def labelled_samples():
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(12, 3)), random.integers(0, 3, 12)
    labels[[0, 1, 2, 3, 5, 10]] = -100
    np.savez("in.npz", x=x, labels=labels)
    return x, labels


def cross_entropy(logits, labels, weights=(1,)):
    shares = np.where(labels >= 0, np.take(weights, labels.clip(0), mode="clip"), 0)
    log_p = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    return -(log_p[np.arange(len(labels)), labels.clip(0)] * shares).sum() / shares.sum()


LOSSES = {
    "ts.cross_entropy": cross_entropy,
    "function(y, t) return ts.cross_entropy(y, t, ts.tensor({1, 2, 5}, 'float64')) end": lambda y, t: (
        cross_entropy(y, t, (1, 2, 5))
    ),
    "function(y, t) return ts.cross_entropy(y, t) ^ 2 + (y * y):mean() end": lambda y, t: (
        cross_entropy(y, t) ** 2 + (y * y).mean()
    ),
}

SHIFT = """local given = ts.open('in.npz')
  local Shift = ts.nn.class('Shift')
  function Shift:init() self.by = ts.zeros({3}, 'float64') end
  function Shift:forward(x) return x + self.by end
  local net, data = Shift(), {inputs = given.x, targets = given.labels}
  local h = ts.fit(net, {inputs = data.inputs, targets = data.targets, validation = data, loss = %s, %s})
  if ts.dist.rank() == 0 then ts.save('out.npz', {by = net.by, loss = ts.tensor(h.loss, 'float64'),
    val_loss = ts.tensor(h.val_loss, 'float64'), accuracy = ts.tensor(h.val_accuracy or {0}, 'float64')}) end"""


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("loss", LOSSES, ids=["plain", "weighted", "compound"])
def test_pieces_count_by_their_labels(loss, ranks):
    x, labels = labelled_samples()
    code = SHIFT % (loss, f"micro_batch = 4, {SGD}")
    done = on_ranks(ranks, "-e", code) if ranks > 1 else tshell("-e", code)
    assert done.returncode == 0, done.stderr
    got, f = np.load("out.npz"), LOSSES[loss]
    by = [-0.5 * (f(x + d, labels) - f(x - d, labels)) / 2e-6 for d in np.eye(3) * 1e-6]
    np.testing.assert_allclose(got["by"], by, atol=1e-7)
    np.testing.assert_allclose(got["loss"], f(x, labels), atol=1e-7)
    np.testing.assert_allclose(got["val_loss"], f(x + by, labels), atol=1e-6)
    if f is cross_entropy:
        is_right = (x + by).argmax(1) == labels
        np.testing.assert_allclose(got["accuracy"], is_right[labels >= 0].mean())


def test_a_batch_may_have_no_label():
    x, labels = labelled_samples()
    output_of(SHIFT % ("ts.cross_entropy", "batch = 4, lr = 0, shuffle = false"))
    got = np.load("out.npz")
    np.testing.assert_allclose([got["loss"], got["val_loss"]], cross_entropy(x, labels), atol=1e-7)


def test_accuracy_leaves_out_ignored_labels():
    scores = "{{9.0, 0}, {0, 9}, {9, 0}, {9, 0}}"
    code = f"return {{ts.accuracy({scores}, {{0, 1, -100, -100}}), ts.accuracy({scores}, {{0, 7, 1, 7}}, 1, 7)}}"
    assert result_of(code) == [1, 0.5]


SCALED = "g (float[n, 500] x) => (float[n, 500] y) <float[1] w = {1}> { %s }"


@pytest.mark.parametrize(
    ("body", "opset", "start"),
    [
        ("y = Mul(x, w)", 17, "m:insert('Mul', ts.nn.Dropout(0.75))"),
        ("t = Mul(x, w) y = Dropout<ratio = 0.75>(t)", 9, "m"),
    ],
)
def test_dropout_in_a_model_drops_only_in_training(body, opset, start):
    text_model(SCALED % body, opset)
    loss, validated, modes = answer(f"""m = {start}
      local x, modes = ts.ones({{32, 500}}), {{}}
      local function note(inputs, is_training) table.insert(modes, is_training); return inputs end
      local h = ts.fit(m, {{inputs = x, targets = x, validation = {{inputs = x, targets = x}}, loss = ts.mse_loss,
        lr = 0, seed = 0, transform = note}})
      ts.save('tuned.onnx', m)
      return h.loss[1], h.val_loss[1], modes""")
    assert loss == pytest.approx(0.75 / 0.25, rel=0.05)  # the variance of what is kept and scaled
    assert (validated, modes) == (0, [True, False])
    x = noise(2, 500)
    np.testing.assert_array_equal(checked("tuned.onnx", {"x": x})["y"], x)


@pytest.mark.parametrize("start", ["m:enable_statefulness(1)", "m"])
def test_no_batch_of_a_decoder_sees_an_earlier_one(start):
    llama, ids = Llama(), np.arange(15).reshape(3, 5) * 7
    np.savez("in.npz", ids=ids)
    losses, is_clean = result_of(f"""local m, ids = ts.open('llama'), ts.open('in.npz').ids
      local function loss(y, t) return ts.cross_entropy(y, t, {{axis = -1}}) end
      local h = ts.fit({start}, {{inputs = ids, targets = ids, loss = loss, epochs = 2, batch = 2, lr = 0}})
      return {{h.loss, not m.is_stateful or m['past_key_values.0.key'].size == 0}}""")
    expected = cross_entropy(np.concatenate([llama.logits(row) for row in ids]), ids.ravel())
    np.testing.assert_allclose(losses, [expected] * 2, rtol=1e-4)
    assert is_clean


def scene():
    values = np.arange(18, dtype="f4").reshape(2, 3, 3)
    coords = {"time": [1, 2], "y": [30, 20, 10], "x": [1, 2, 3]}
    xarray.DataArray(values, coords, name="v").to_netcdf("scene.nc")


SCENE = """local v = ts.open('scene.nc').v
  local Scale = ts.nn.class('Scale')
  function Scale:init() self.by = ts.ones({1}) end
  function Scale:forward(x) return x * self.by end
  print(ts.fit(Scale(), {inputs = v, targets = %s, loss = ts.l1_loss}).loss[1])"""


@pytest.mark.parametrize(
    ("targets", "loss"),
    [
        ("v:transpose{'time', 'x', 'y'}", 0),
        ("v:transpose{'y', 'x', 'time'}", 0),
        ("v:isel{time = {1, 0}}:drop_vars('time')", 9),
    ],
)
def test_targets_are_paired_by_their_dimensions(targets, loss):
    scene()
    assert float(output_of(SCENE % targets)) == loss


@pytest.mark.parametrize(
    ("targets", "dim"),
    [("v:sortby('y')", "y"), ("v:isel{time = {1, 0}}", "time"), ("v:isel{y = {2, 0}}", "y")],
)
def test_targets_with_other_labels_are_refused(targets, dim):
    scene()
    assert f"the coordinates '{dim}' disagree" in error_of(SCENE % targets)


def test_run_starts_from_the_default_states_and_says_so():
    llama = Llama()
    done = tshell("-e", "ts.save('y.npy', ts.open('llama'):run{input_ids = {{5, 6, 7}}}.logits)")
    assert "starts from its default states" in done.stderr
    assert_close(np.load("y.npy")[0], llama.logits([5, 6, 7]).astype("f4"))
    output_of("m = ts.open('llama'); m:run(m.tokenizer:batch{'ab', 'cd'})")
    assert "call m:run" in error_of("ts.open('llama'){input_ids = {{5}}}")


def test_a_tuned_model_opens_from_a_copy_of_its_folder():
    llama = Llama()
    output_of("""local m = ts.open('llama')
      ts.save('llama/model.onnx', m:with_weights{['lm_head.weight'] = -m.weights['lm_head.weight']})""")
    made = result_of("return ts.generate(ts.open('llama'), {5, 6}, {max_new_tokens = 1}):totable()")
    assert made == [llama.logits([5, 6])[-1].argmin()]


def test_a_pretrained_model_is_saved_as_a_folder():
    llama = Llama()
    output_of("""local m = ts.open('llama')
      ts.save('tuned-1.5', m)
      ts.save('tuned-1.5/', m:with_weights{['lm_head.weight'] = -m.weights['lm_head.weight']})""")
    made, ids = result_of("""local m = ts.open('tuned-1.5')
      return {ts.generate(m, {5, 6}, {max_new_tokens = 1}):totable(), m.tokenizer:encode('ab'):totable()}""")
    assert made == [llama.logits([5, 6])[-1].argmin()]
    assert ids == tokenizers.Tokenizer.from_file("tuned-1.5/tokenizer.json").encode("ab").ids
    assert Path("tuned-1.5/config.json").read_bytes() == Path("llama/config.json").read_bytes()
    onnx.checker.check_model("tuned-1.5/model.onnx")


def test_a_model_is_not_saved_over_something_else_or_without_a_format():
    Llama()
    Path("other").mkdir()
    Path("other/config.json").write_text("{}")
    Path("file").write_text("mine")
    assert "name a new folder" in error_of("ts.save('other', ts.open('llama'))")
    assert "is left as it is" in error_of("ts.save('file', ts.open('llama'))")
    assert [path.name for path in Path("other").iterdir()] == ["config.json"]
    assert Path("file").read_text() == "mine"
    text_model(SCALED % "y = Mul(x, w)")
    assert "a model is saved as .onnx" in error_of(script("ts.save('bare', m)"))
    output_of(script("ts.save('bare', m, {engine = 'onnx'})"))
    onnx.checker.check_model(onnx.load("bare", format="protobuf"))


TINY_FIT = "ts.fit(%s, {inputs = ts.ones{4, 1}, targets = ts.ones{4, 1}, loss = ts.mse_loss, %s})"


@pytest.mark.parametrize(
    ("net", "options", "is_idle"),
    [
        ("ts.nn.Linear(1, 1)", "seed = 1, shuffle = false", True),
        ("ts.nn.Linear(1, 1)", "seed = 1", False),
        ("ts.nn.Linear(1, 1)", "shuffle = false", False),
        (
            "ts.nn.Sequential{ts.nn.Linear(1, 1), ts.nn.Dropout()}",
            "seed = 1, shuffle = false",
            False,
        ),
    ],
)
def test_a_seed_that_nothing_uses_gets_a_notice(net, options, is_idle):
    done = tshell("-e", TINY_FIT % (net, options))
    assert (done.returncode, "seed had no effect" in done.stderr) == (0, is_idle)


@pytest.mark.parametrize("kept", [0, 5, -5])
def test_a_cut_off_checkpoint_says_how_to_go_on(kept):
    fit, path = (
        TINY_FIT % ("ts.nn.Linear(1, 1)", "checkpoint = 'run.safetensors', %s"),
        Path("run.safetensors"),
    )
    output_of(fit % "")
    path.write_bytes(path.read_bytes()[:kept])
    assert "resume = false starts it afresh" in error_of(fit % "")
    output_of(fit % "resume = false")


TO_EPOCH = TINY_FIT % ("net", "checkpoint = 'run.safetensors', epochs = %d")
LINEAR = "ts.nn.Linear(1, 1)"


@pytest.fixture
def two_starts():
    for number in (1, 2):
        text_model(f"""g (float[n, 1] x) => (float[n, 1] y) <float[1, 1] w = {{{number + 1}}}> {{
          p = MatMul(x, w)  y = Tanh(p) }}""")
        Path("model.onnx").rename(f"{number}.onnx")
        np.savez(f"{number}.npz", weight=np.full((1, 1), number, "f4"), bias=np.ones(1, "f4"))


@pytest.mark.parametrize(
    "net",
    [
        "net = ts.open('#.onnx')",
        "net = ts.open('#.onnx'):lora{rank = 1}",
        f"net = ts.open('#.onnx'):insert('Tanh', {LINEAR})",
        f"net = ts.nn.Sequential{{ts.open('#.onnx'):freeze(), {LINEAR}}}",
        f"net = {LINEAR}; net:load_state_dict('#.npz')",
        f"net = {LINEAR}:freeze('weight'); net.weight['...'] = #",
    ],
)
def test_a_checkpoint_goes_on_only_from_the_same_weights(two_starts, net):
    same, other = (net.replace("#", number) + ";" for number in "12")
    output_of(same + TO_EPOCH % 1 + TO_EPOCH % 2)
    kept = Path("run.safetensors").read_bytes()
    assert "other values of the weight" in error_of(other + TO_EPOCH % 3)
    assert Path("run.safetensors").read_bytes() == kept
    assert output_of(f"{same} return #{TO_EPOCH % 3}.loss") == "3"


@pytest.mark.parametrize(
    ("net", "then"),
    [
        (LINEAR, ""),
        (f"ts.compile({LINEAR}):to_model(ts.ones{{4, 1}})", ""),
        ("ts.open('1.onnx')", "ts.save('1.onnx', net)"),
    ],
)
def test_a_checkpoint_goes_on_with_a_new_net_or_its_own_result(two_starts, net, then):
    output_of(f"net = {net}; {TO_EPOCH % 1} {then}")
    done = tshell("-e", f"net = {net}; {TO_EPOCH % 2}")
    assert done.returncode == 0 and "after step 1" in done.stderr, done.stderr


def test_max_length_counts_the_prompt():
    llama = Llama()
    write_json(llama.folder / "generation_config.json", max_length=6, eos_token_id=END)
    rows, longer = result_of("""local m = ts.open('llama')
      return {ts.generate(m, {{5, 6, 7, 8}, {9, 10}}):totable(), #ts.generate(m, {5, 6}, {max_new_tokens = 7})}""")
    assert rows == [llama.greedy([5, 6, 7, 8], 2) + [END] * 2, llama.greedy([9, 10], 4)]
    assert longer == 7
    assert "max_length of 6" in error_of("ts.generate(ts.open('llama'), ts.arange(6))")


def test_compare_pairs_outputs_of_other_names():
    text_model("g (float[2] x) => (float[2] y) <float[2] b = {0, 0}> { t = Relu(x) y = Add(t, b) }")
    got = answer("""local other = m:rename{y = 'z'}:with_weights{b = ts.tensor({0, 3}, 'float32')}
      local report = m:compare(other, {x = ts.ones(2)})
      return report.differing, report.first.value, report.first.absolute""")
    assert got == [1, "y", 3]
    more = "m:replace('Add', function(t) return t * 2 end):expose{'t'}:rename{y = 'z', t = 'u'}"
    done = tshell("-e", script(f"pcall(m.compare, m, {more}, {{x = ts.ones(2)}})"))
    assert "'y' is not compared" in done.stderr


def test_an_old_model_that_lists_its_weights_is_quantised():
    x, weights = noise(16, 8), {name: noise(8, 8) for name in "abcd"}
    nodes = [named("MatMul", "x a", "xa")]
    nodes += [named("MatMul", f"x{old} {new}", f"x{new}") for old, new in ("ab", "bc", "cd")]
    nodes.append(named("Slice", "xd", "y", starts=[0], ends=[4], axes=[1]))
    model = model_of(nodes, {"x": x} | weights, ["y"], weights, opset=9)
    saved(model)
    np.savez("in.npz", x=x)
    output_of(script("ts.save('q.onnx', m:quantize{to = 'int8_dynamic'})"))
    assert sum(w.dtype.itemsize == 1 and w.size == 64 for w in weights_in("q.onnx").values()) == 4
    assert_close(reference("q.onnx", {"x": x})["y"], reference("model.onnx", {"x": x})["y"], 0.1)


@pytest.mark.parametrize("padding", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}])
def test_a_gradient_model_takes_any_height_and_width(padding):
    x = noise(1, 1, 8, 8)
    nodes = [
        named("Conv", "x w", "a", strides=[2, 2], **padding),
        named("MaxPool", "a", "b", strides=[2, 2], kernel_shape=[2, 2]),
        named("Conv", "b w", "c", strides=[2, 2], **padding),
        named("Conv", "c w", "d", strides=[2, 2], **padding),
        named("Shape", "x", "size"),
        helper.make_node("Resize", ["d", "", "", "size"], ["y"], mode="linear"),
    ]
    shapes = {"x": [1, 1, "h", "w"], "y": [1, 1, "h", "w"]}
    weights = {"w": np.arange(1, 10, dtype="f4").reshape(1, 1, 3, 3) / 9}
    model = model_of(nodes, {"x": x}, ["y"], weights, shapes=shapes)
    model.graph.output[0].CopyFrom(port("y", x, shapes["y"]))
    saved(model)
    output_of(script("ts.save('gradient.onnx', m:grad{})"))
    for size in [(37, 50), (64, 23), (19, 301)]:
        # The net is linear but for the choices of its pool, which these peaks settle.
        x, seed, step = np.zeros((1, 1, *size), "f4"), noise(1, 1, *size), noise(1, 1, *size)
        x[..., ::4, ::4] = 300
        (slope,) = checked("gradient.onnx", {"x": x, "y_grad": seed}).values()
        above, below = (reference("model.onnx", {"x": x + d})["y"] for d in (step, -step))
        assert (slope * step).sum() == pytest.approx(((above - below) / 2 * seed).sum(), abs=0.03)


@pytest.mark.full
def test_new_nets_follow_the_losses_of_pytorch():
    import torch
    from torch import nn

    torch.manual_seed(0)
    shared = nn.Linear(8, 8)
    net = nn.Sequential(
        nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2),
        *[shared, nn.BatchNorm1d(5), shared, nn.LayerNorm(8)],
    ).eval()
    x, y = torch.randn(2, 4, 5, 8)
    np.savez("in.npz", x=x.numpy(), y=y.numpy())
    torch.onnx.export(net, x, "model.onnx", dynamo=False, opset_version=17)
    optimiser, expected = torch.optim.SGD(net.parameters(), 0.5), []
    for _ in range(6):
        optimiser.zero_grad()
        loss = ((net(x) - y) ** 2).mean()
        loss.backward()
        optimiser.step()
        expected.append(loss.item())
    options = f"inputs = given.x, targets = given.y, loss = ts.mse_loss, epochs = 6, {SGD}"
    np.testing.assert_allclose(answer(f"return ts.fit(m, {{{options}}}).loss")[0], expected, 1e-4)
