"""Which weights of a file are one parameter, which are several, and which are none; and batch norms in training."""

import numpy as np
import onnx
import pytest
from harness import error_of, output_of, tshell
from model_tools import answer, assert_close, checked, script, text_model
from onnx_tools import model_of, noise, reference, saved
from pretrained_tools import Llama
from safetensors.numpy import load_file
from test_fine_tuning import named as node
from test_fine_tuning import weights_in

SGD = "optimizer = ts.optim.SGD{lr = 0.25}, shuffle = false"
FIT = f"ts.fit(m, {{inputs = given.x, targets = given.y, loss = ts.mse_loss, {SGD}, %s}})"
COUNT = "local n = 0; for _ in m:trainable_parameters() do n = n + 1 end; print(n)"


@pytest.mark.parametrize("start", ["m", "m:simplify()"])
def test_layers_that_read_one_filled_weight_are_trained_apart(start):
    x = noise(4, 3)
    nodes = [node("Mul", "x a", "first"), node("Tanh", "first", "bent"), node("Mul", "bent a", "y")]
    saved(model_of(nodes, {"x": x}, ["y"], {"a": np.full(3, 2, "f4")}))
    np.savez("in.npz", x=x, y=x)
    done = tshell("-e", script(f"m = {start}; {FIT % ''}; ts.save('tuned.onnx', m)"))
    assert done.stderr.count("several layers read 'a'") == 1
    bent = np.tanh(2 * x)
    slope = 2 * (2 * bent - x) / x.size
    first = 2 - 0.25 * (slope * 2 * x * (1 - bent**2)).sum(0)
    second = 2 - 0.25 * (slope * bent).sum(0)
    assert_close(reference("tuned.onnx", {"x": x})["y"], np.tanh(x * first) * second)


@pytest.mark.parametrize(
    ("matrix", "name", "count"),
    [
        ("w", "/other/Gemm", 2),
        ("v", "/other/Gemm", 4),
        ("ones", "/fc_1/Gemm", 2),
        ("ones", "/other/Gemm", 4),
    ],
)
def test_a_layer_that_is_called_twice_keeps_its_zero_bias(matrix, name, count):
    first = "ones" if matrix == "ones" else "w"
    nodes = [
        node("Gemm", f"x {first} b", "p", "/fc/Gemm"),
        node("Gemm", f"p {matrix} b", "y", name),
    ]
    weights = {
        "w": noise(3, 3),
        "v": noise(3, 3),
        "ones": np.ones((3, 3), "f4"),
        "b": np.zeros(3, "f4"),
    }
    saved(model_of(nodes, {"x": noise(2, 3)}, ["y"], weights))
    assert int(tshell("-e", script(COUNT)).stdout) == count


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("ts.compile(function(x) return norm(norm(x):tanh()) end):to_model(ts.rand{2, 3})", 2),
        ("m:insert('Tanh', norm)", 2),
        ("m:insert('Tanh', function(x) return norm(norm(x):tanh()) end)", 2),
    ],
)
def test_a_module_that_is_used_twice_stays_one_in_a_file(start, count):
    text_model("g (float[2, 3] x) => (float[2, 3] y) { t = Tanh(x) y = Tanh(t) }")
    output_of(script(f"local norm = ts.nn.LayerNorm(3); ts.save('new.onnx', {start})"))
    checked("new.onnx", {"x": noise(2, 3), "input_0": noise(2, 3)})
    assert int(output_of(script(COUNT, "new.onnx"))) == count


def test_an_embedding_stays_tied_to_its_transpose():
    ids, table, y = np.array([0, 2]), noise(4, 3), noise(2, 4)
    nodes = [node("Gather", "table x", "rows"), node("MatMul", "rows head", "y")]
    saved(model_of(nodes, {"x": ids}, ["y"], {"table": table, "head": table.T.copy()}))
    np.savez("in.npz", x=ids, y=y)
    output_of(script(f"{FIT % ''}; ts.save('tuned.onnx', m)"))
    slope = 2 * (table[ids] @ table.T - y) / y.size
    gradient = slope.T @ table[ids]
    gradient[ids] += slope @ table
    tuned = weights_in("tuned.onnx")
    assert_close(tuned["table"], table - 0.25 * gradient)
    np.testing.assert_array_equal(tuned["head"], tuned["table"].T)


def trained_in(model):
    output_of(f"ts.save('new.onnx', {model})")
    return output_of(
        script("for name in m:trainable_parameters() do print(name) end", "new.onnx")
    ).split()


def test_an_exported_embedding_runs_and_trains_all_rows_but_that_of_padding():
    ids, y = np.array([[0, 2, 3], [3, 0, 1]]), noise(2, 3, 4)
    np.savez("in.npz", x=ids, y=y)
    output_of("""local table = ts.nn.Embedding(5, 4, {padding_idx = 0})
      local options = {inputs = {'x'}, outputs = {'y'}, dynamic = {x = {[0] = 'batch', 'length'}}}
      ts.save('model.onnx', ts.compile(function(x) return table(x) end):to_model(ts.tensor{{1, 2}}, options))""")
    rows = weights_in("model.onnx")["table.weight"].copy()
    np.testing.assert_array_equal(checked("model.onnx", {"x": ids})["y"], rows[ids])
    output_of(script(f"{FIT % ''}; ts.save('tuned.onnx', m)"))
    np.subtract.at(rows, ids, 0.25 * 2 * (rows[ids] - y) / y.size * (ids != 0)[..., None])
    assert_close(checked("tuned.onnx", {"x": ids})["y"], rows[ids])


def test_an_export_trains_parameters_but_no_buffers_or_plain_tensors():
    export = """(function()
      local Net = ts.nn.class('Net')
      function Net:init() self.gain = ts.rand{3}; self:register_buffer('shift', ts.rand{3}) end
      function Net:forward(x) return (x + self.shift):tanh() * self.gain end
      local net, hidden, mean, named = Net(), {Net()}, ts.rand{3}, ts.rand{3}
      local function f(x) return hidden[1](net((x - mean) / ts.tensor{0.5, 2, 3})) + named end
      return ts.compile(f):to_model(ts.rand{2, 3}, {weights = {named = named}})
    end)()"""
    first, _, last = trained_in(export)
    assert (first, last) == ("net.gain", "named")


def test_an_edit_trains_the_weights_that_it_is_given_but_not_its_constants():
    text_model("g (float[2, 2] x) => (float[2, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    replaced = "replace('Mul', function(x, w) return (x - ts.tensor{0.5, 3}) * w end)"
    (name,) = trained_in(f"ts.open('model.onnx'):{replaced}")
    np.testing.assert_array_equal(weights_in("new.onnx")[name], [1, 2])


@pytest.mark.parametrize("then", ["", ":simplify()"])
def test_weights_in_constant_nodes_are_trained_under_a_new_head(then):
    text_model("""g (float[2, 3] x) => (float[2, 3] y) {
      w = Constant<value = float[3, 3] {1, 2, 3, 4, 5, 6, 7, 8, 9}>()  p = MatMul(x, w)  y = Tanh(p) }""")
    names = trained_in(f"ts.open('model.onnx'):insert('Tanh', ts.nn.Linear(3, 1)){then}")
    assert (names[0], len(names)) == ("w", 3)


def test_the_frequencies_of_a_decoder_are_not_trained():
    llama = Llama()
    assert set(trained_in("ts.open('llama')")) == set(load_file(llama.folder / "model.safetensors"))


def test_simplifying_makes_no_constant_a_parameter():
    text_model("""g (float[2, 3] x) => (float[2, 3] y) <float[3] w = {1, 2, 3}> {
      c = Constant<value = float[3] {4, 5, 6}>()  d = Sqrt(c)  v = Neg(w)  p = Mul(x, d)  t = Tanh(p)  y = Mul(t, v) }""")
    output_of(script("ts.save('simple.onnx', m:simplify())"))
    checked("simple.onnx", {"x": noise(2, 3)})
    assert output_of(
        script("for name in m:trainable_parameters() do print(name) end", "simple.onnx")
    ).split() == ["v"]


def test_simplifying_keeps_a_matrix_that_is_transposed_twice_one():
    text_model("""g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
      a = Transpose(w)  p = MatMul(x, a)  t = Tanh(p)  b = Transpose(w)  y = MatMul(t, b) }""")
    assert output_of(script(f"m = m:simplify(); {COUNT}; ts.save('simple.onnx', m)")) == "1"
    x = {"x": noise(2, 2)}
    assert_close(checked("simple.onnx", x)["y"], reference("model.onnx", x)["y"])


NORMED = "m = m:insert('Relu', ts.nn.BatchNorm(3, {momentum = 0.25}));"
BRANCH = """c = Constant<value = bool {1}>()
  y = If(c) <then_branch = a () => (float[n, 3] p) { p = Relu(x) }, else_branch = b () => (float[n, 3] q) { q = Neg(x) }>"""


@pytest.mark.parametrize("body", ["y = Relu(x)", BRANCH], ids=["plain", "branch"])
def test_an_inserted_batch_norm_follows_the_batches(body):
    text_model("g (float[n, 3] x) => (float[n, 3] y) { %s }" % body)  # noqa: UP031
    x, y = abs(noise(8, 3)) + 1, noise(8, 3)
    np.savez("in.npz", x=x, y=y)
    output_of(script(NORMED + "ts.save('normed.onnx', m)"))
    (loss,) = answer(
        f"local h = {FIT % ''}; ts.save('tuned.onnx', m); return h.loss[1]", "normed.onnx"
    )
    normal = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
    assert loss == pytest.approx(((normal - y) ** 2).mean(), 1e-5)
    slope = 2 * (normal - y) / y.size
    scale, shift = 1 - 0.25 * (slope * normal).sum(0), -0.25 * slope.sum(0)
    mean, variance = 0.25 * x.mean(0), 0.75 + 0.25 * x.var(0, ddof=1)
    assert_close(
        checked("tuned.onnx", {"x": x})["y"], (x - mean) / np.sqrt(variance + 1e-5) * scale + shift
    )


def test_an_inserted_batch_norm_inside_a_gpu_function(simulator):
    text_model("g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }")
    x = abs(noise(8, 3))
    np.savez("in.npz", x=x, y=noise(8, 3))
    (got,) = answer(f"""{NORMED} local x = given.x:read()
      return ts.gpu.fn(function() {FIT.replace("0.25", "0") % ""}; return m(x) end)():totable()""")
    expected = (x - 0.25 * x.mean(0)) / np.sqrt(0.75 + 0.25 * x.var(0, ddof=1) + 1e-5)
    assert_close(np.float32(got), expected)


def test_a_batch_norm_in_training_mode_is_not_exported():
    text_model("g (float[4, 3] x) => (float[4, 3] y) { y = Relu(x) }")
    problem, count = answer("""local norm = ts.nn.BatchNorm(3):train()
      return select(2, pcall(m.insert, m, 'Relu', norm)), norm.num_batches_tracked:item()""")
    assert "call :eval() first" in problem and count == 0


def test_a_checkpoint_keeps_the_statistics_of_a_batch_norm():
    text_model("g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }")
    x = noise(8, 3)
    np.savez("in.npz", x=x, y=noise(8, 3))
    output_of(script(NORMED + FIT % "epochs = 2" + "ts.save('unbroken.onnx', m)"))
    for epochs in (1, 2):
        fit = FIT % f"epochs = {epochs}, checkpoint = 'run.safetensors'"
        tshell("-e", script(NORMED + fit + "ts.save('resumed.onnx', m)"))
    np.testing.assert_array_equal(
        reference("resumed.onnx", {"x": x})["y"], reference("unbroken.onnx", {"x": x})["y"]
    )
    assert "try drop_last" in error_of(script(NORMED + FIT % "batch = 7"))


def losses_in_pytorch(net, x, y, steps=5):
    import torch

    optimiser, losses = torch.optim.SGD(net.parameters(), 0.25), []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = ((net(x) - y) ** 2).mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def new_nets():
    import torch
    from torch import nn

    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(7, 8), nn.Linear(8, 7, bias=False)
            self.head.weight = self.embedding.weight
            self.twice, self.once = nn.LayerNorm(8), nn.LayerNorm(8)
            self.first, self.second = nn.RMSNorm(8), nn.RMSNorm(8)
            self.register_buffer("places", torch.randn(1, 9, 8))
            self.register_buffer("scale", torch.ones(8) / 4)

        def forward(self, ids):
            x = self.twice(self.embedding(ids) + self.places[:, :5])
            x = self.twice(self.first(x.tanh()).tanh())
            return self.head(self.second(self.once(x.tanh()).tanh()) * self.scale)

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.norm = nn.LSTM(3, 4, batch_first=True), nn.LayerNorm(4)

        def forward(self, x):
            return self.norm(self.lstm(x)[0])

    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), 2)
    for layer in encoder.layers:
        nn.init.constant_(layer.self_attn.out_proj.bias, 0.125)  # the exporter would drop zeros
    norms = [
        nn.BatchNorm2d(4),
        nn.PReLU(4),
        nn.GroupNorm(2, 4),
        nn.PReLU(4),
        nn.GroupNorm(2, 4),
        nn.Tanh(),
    ]
    pictures = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.Tanh(), *norms, nn.InstanceNorm2d(4), nn.Conv2d(4, 1, 1)
    )
    return {
        "tied": (Tied(), torch.randint(0, 7, (4, 5))),
        "encoder": (encoder, torch.randn(4, 5, 8)),
        "pictures": (pictures, torch.randn(4, 1, 6, 6)),
        "recurrent": (Recurrent(), torch.randn(4, 5, 3)),
    }


@pytest.mark.full
@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", ["tied", "encoder", "pictures", "recurrent"])
def test_exports_by_dynamo_follow_the_losses_of_pytorch(name, optimize):
    import torch

    net, x = new_nets()[name]
    y = torch.randn_like(net.eval()(x))
    np.savez("in.npz", x=x.numpy(), y=y.numpy())
    torch.onnx.export(net, (x,), "model.onnx", optimize=optimize, verbose=False)
    expected = losses_in_pytorch(net, x, y)
    inlined = "ts.compile(function(x) return m(x) end):to_model(given.x:read())"
    for start in ["m", "m:with_metadata{a = 'b'}", inlined]:
        losses = answer(f"m = {start}; return {FIT % 'epochs = 5'}.loss")[0]
        np.testing.assert_allclose(losses, expected, 1e-4, err_msg=start)


@pytest.mark.full
def test_parameters_that_dynamo_has_dropped_are_named():
    import torch
    from torch import nn

    net = nn.Sequential(
        nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.LayerNorm(3), nn.LayerNorm(3)
    )
    torch.onnx.export(net.eval(), (torch.randn(2, 3),), "model.onnx", verbose=False)
    done = tshell("-e", script("for name in m:trainable_parameters() do print(name) end"))
    assert done.stdout.split() == ["0.weight", "0.bias", "3.weight", "3.bias", "4.weight", "4.bias"]
    assert "'1.bias', '1.weight' have been dropped" in done.stderr


@pytest.mark.full
def test_parameters_that_dynamo_has_computed_with_are_named_but_not_those_it_rearranged():
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.log, self.gain = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))
            self.token, self.scale = (
                nn.Parameter(torch.randn(1, 1, 4)),
                nn.Parameter(torch.rand(())),
            )
            self.matrix = nn.Parameter(torch.randn(4, 4))
            self.lstm = nn.LSTM(4, 4, batch_first=True)
            self.attention = nn.MultiheadAttention(4, 2, bias=False, batch_first=True)
            self.n = nn.utils.weight_norm(nn.Linear(4, 2))

        def forward(self, x):
            x = torch.cat([self.token.expand(2, -1, -1), x * self.log.exp().view(1, 1, 4)], 1)
            x = self.lstm((x @ self.matrix.T).tanh() * self.gain[None, None])[0]
            return self.n(self.attention(x.tanh(), x, x)[0]) * self.scale.exp()

    torch.onnx.export(Net().eval(), (torch.randn(2, 3, 4),), "model.onnx", verbose=False)
    named = "'log', 'n.weight_g', 'n.weight_v', 'scale', 'token'"
    assert f"the parameters {named} have been dropped" in tshell("-e", script(COUNT)).stderr


@pytest.mark.full
def test_an_inserted_batch_norm_trains_as_in_pytorch():
    import torch
    from torch import nn

    torch.manual_seed(0)
    net, x, y = (
        nn.Sequential(nn.Conv2d(2, 3, 3), nn.ReLU(), nn.Conv2d(3, 1, 1)),
        torch.randn(4, 2, 5, 5),
        torch.randn(4, 1, 3, 3),
    )
    np.savez("in.npz", x=x.numpy(), y=y.numpy())
    torch.onnx.export(net, x, "model.onnx", dynamo=False, opset_version=17)
    net.insert(2, nn.BatchNorm2d(3, momentum=0.25))
    expected = losses_in_pytorch(net.train(), x, y)
    (losses,) = answer(
        f"{NORMED} local h = {FIT % 'epochs = 5'}; ts.save('tuned.onnx', m); return h.loss"
    )
    np.testing.assert_allclose(losses, expected, 1e-4)
    (got,) = checked(
        "tuned.onnx", {onnx.load("tuned.onnx").graph.input[0].name: x.numpy()}
    ).values()
    assert_close(got, net.eval()(x).detach().numpy())
