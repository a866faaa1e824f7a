"""Assigning to what a model tells of itself, and comparing it with what a quantiser made of it."""

import numpy as np
import onnx
import pytest
from harness import error_of, output_of
from model_tools import answer, inner_values, script
from onnx import helper
from onnx_tools import model_of, node, noise, saved
from onnxruntime import quantization


@pytest.fixture
def model():
    nodes = [
        node("Transpose", ["x"], ["t"], "turn", perm=[1, 0]),
        node("Constant", [], ["c"], "fixed", value=onnx.numpy_helper.from_array(noise(2))),
        node("Sum", ["t", "w", "c"], ["y"], "add"),
    ]
    made = model_of(nodes, {"x": noise(2, 3)}, ["y"], {"w": noise(2)})
    helper.set_model_props(made, {"z": "last", "author": "someone", "gone": "soon"})
    return saved(made)


@pytest.mark.parametrize(
    "edit",
    [
        "m.nodes[1].op = 'Relu'",
        "m.nodes[1].inputs[1] = 'w'",
        "m.nodes[1].attributes.perm[1] = 0",
        "m.nodes[1].attributes.axis = 0",
        "m.nodes[2].attributes.value[0] = 0",
        "m.nodes[4] = m.nodes[1]",
        "table.remove(m.nodes)",
        "for _, n in pairs(m.nodes) do n.name = 'n' end",
        "m:node('add').op = 'Mean'",
        "m:find('Sum')[1].outputs[1] = 'z'",
        "m:find(function(n) n.op = 'Relu' end)",
        "m:producer_of('t').name = 'n'",
        "m:consumers_of('t')[1].name = 'n'",
        "m:plan()[1].nodes[1].op = 'Relu'",
        "m:hook('turn', function(n) n.attributes.perm = {0, 1} end); m(ts.ones{2, 3})",
        "m:debug(m:example_inputs(), {quiet = true}).node.op = 'Relu'",
        "m:debug(m:example_inputs(), {quiet = true}).node = m.nodes[3]",
        "m.inputs.x.dtype = 'float64'",
        "m.inputs[1].shape[0] = 5",
        "m.outputs[1].name = 'z'",
        "table.insert(m.outputs, {name = 't'})",
        "m.optional_inputs.w = m.inputs.x",
        "m.weights.w = ts.zeros(2)",
        "m.weights.w[0] = 1",
        "m.opsets[''] = 20",
        "m.state_pairs[1] = {input = 'x', output = 'y'}",
        *(
            f"m.{key} = 1"
            for key in ["inputs", "outputs", "nodes", "opset", "producer", "path", "optimize"]
        ),
    ],
)
def test_an_edit_that_would_be_lost_raises(model, edit):
    message = output_of(script(f"return select(2, pcall(function() {edit} end))"))
    assert any(words in message for words in ["cannot be set", "read-only", "cannot be changed"])


def test_facts_read_as_tables_do(model):
    code = """local turn = m:node("turn")
      return turn.attributes, turn.inputs, #m.nodes, turn == m:producer_of("t"), table.concat(m.nodes[3].inputs),
        ts.zeros{2, 3}:transpose(turn.attributes.perm).shape, ts.tensor(turn.attributes.perm), m:node(turn).name"""
    assert answer(code) == [{"perm": [1, 0]}, ["x"], 3, True, "twc", [3, 2], [1, 0], "turn"]
    assert output_of("model.nodes[1].attributes", model) == "{perm = {1, 0}}"


def test_facts_serve_as_options_indices_and_weights():
    nodes = [
        node("Transpose", ["x"], ["t"], "turn", perm=[1, 0]),
        node("Softmax", ["t"], ["s"], "soft", axis=0),
        node("Add", ["s", "weight"], ["y"], "add"),
    ]
    weight = noise(2, 2)
    saved(model_of(nodes, {"x": noise(2, 2)}, ["y"], {"weight": weight}))
    code = """local x, options, perm = ts.tensor{{1, 2}, {3, 4}}, m:node("soft").attributes, m:node("turn").attributes.perm
      ts.save("w.npz", m.weights)
      local layer = ts.nn.Linear(2, 2, {bias = false}):load_state_dict(m.weights)
      return x:sum(options), x:flip(options), x[perm], ts.dist.broadcast({perm})[1],
        ts.dataset{attrs = {kept = options}}.attrs.kept, ts.array_equal(layer.weight, m.weights.weight)"""
    assert answer(code) == [[4, 6], [[3, 4], [1, 2]], 3, [1, 0], {"axis": 0}, True]
    assert (np.load("w.npz")["weight"] == weight).all()


def test_metadata_is_saved(model):
    def saved_after(edit):
        output_of(script(edit + "; ts.save('out.onnx', m:with_weights{w = {1, 2}})"))
        return [(entry.key, entry.value) for entry in onnx.load("out.onnx").metadata_props]

    edit = "m.metadata.author, m.metadata.gone, m.metadata.added = 'another', nil, 'new'"
    assert saved_after(edit) == [("z", "last"), ("author", "another"), ("added", "new")]
    assert saved_after("m.metadata = {only = 'this'}") == [("only", "this")]
    assert "its 'n' is" in error_of(script("m.metadata.n = 1; ts.save('out.onnx', m)"))


def quantised(path, inputs, **options):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([inputs])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static("model.onnx", path, Reader(), **options)
    return path


@pytest.mark.parametrize("activation", [("Relu", []), ("Clip", ["least", "most"])])
def test_a_name_that_a_quantiser_has_reused(activation):
    nodes = [
        node("Conv", ["x", "w1"], ["c"], "first"),
        node(activation[0], ["c", *activation[1]], ["r"], "activation"),
        node("Conv", ["r", "w2"], ["y"], "second"),
    ]
    inputs = {"x": noise(1, 4, 8, 8)}
    weights = {"w1": noise(4, 4, 1, 1), "w2": noise(4, 4, 1, 1)}
    saved(model_of(nodes, inputs, ["y"], weights | {"least": np.float32(0), "most": np.float32(2)}))
    np.savez("in.npz", **inputs)
    np.savez("plain.npz", **inner_values("model.onnx", inputs))
    np.savez("rounded.npz", **inner_values(quantised("q.onnx", inputs), inputs))
    quantised("kept.onnx", inputs, extra_options={"QDQKeepRemovableActivations": True})
    code = """local q, all = ts.open("q.onnx"), {}
      for i, pair in ipairs{{q, m}, {m, q}, {q, "plain.npz"}, {m, "rounded.npz"}, {q, "rounded.npz"}, {q, "kept.onnx"}} do
        all[i] = {}
        for _, row in ipairs(pair[1]:compare(pair[2], given).rows) do all[i][row.value] = row.cosine end
      end
      return all"""
    (reports,) = answer(code)
    assert all(min(cosines.values()) > 0.99 for cosines in reports)
    assert all("r" in cosines for cosines in reports[:-1])
