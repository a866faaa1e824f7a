"""Stopping, changing, judging and timing a run. Values are held against ONNX Runtime's."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, error_of, lua, output_of, tshell
from model_tools import (
    CORPUS_MODELS,
    answer,
    assert_close,
    corpus_case,
    inner_values,
    script,
    text_model,
)
from onnx_tools import RANDOM, model_of, node, noise, reference, saved
from test_models import graph_of, nested_model
from test_passes import ATTENTION, written

DIGITS = ROOT / "examples/digits.onnx"
F = np.float32


@pytest.fixture
def digits():
    """Every value of a run, whose input is in in.npz."""
    inputs = {"images": RANDOM.integers(0, 17, (2, 8, 8), "u1")}
    np.savez("in.npz", **inputs)
    return inner_values(DIGITS, inputs)


@pytest.mark.slow_to_simulate
@pytest.mark.parametrize("name", CORPUS_MODELS)
def test_inner_values_of_real_models(corpus, device, name):
    path, inputs = corpus_case(corpus, name)
    expected = inner_values(path, inputs)
    expected.pop("_fire9/concat_mask_1", None)  # Dropout's, which its opset leaves undefined
    code = f"""local all, d, kept = m:run(given, {{outputs = "*"}}), m:debug(given, {{quiet = true}}), {{}}
    d:finish()
    for i, name in ipairs({lua(list(expected))}) do kept["run" .. i], kept["step" .. i] = all[name], d:get(name) end
    ts.save("out.npz", kept)"""
    output_of(script(code, path, device))
    got = np.load("out.npz")
    for i, (value, x) in enumerate(expected.items(), 1):
        for way in ("run", "step"):
            assert_close(got[f"{way}{i}"], x, 1e-2 if "fp16" in name else 1e-4, value)


def test_patterns_and_inner_inputs(digits):
    (got,) = answer("return m:run(given, {outputs = {'conv*', '^str'}})", DIGITS)
    assert sorted(got) == ["conv1", "conv2", "strokes"]
    np.savez("in.npz", pooled=digits["pooled"])
    for run in ["m:run(given)", "m:debug(given, {quiet = true}):finish()"]:
        assert_close(F(answer(f"return {run}.probabilities", DIGITS)[0]), digits["probabilities"])


def test_breaking_and_stepping(digits, device):
    code = """local d, seen = m:debug(given, {quiet = true}), {}
    local function note() seen[#seen + 1] = d.node and d.node.name or "end" end
    d:break_at"Cast_0"; d:break_at"Conv"; d:break_at("pooled", {after = true})
    d:break_at(function(node, d) return node.op == "Softmax" and d:get"logits":max() > -1e9 end)
    for _, move in ipairs{"continue", "continue", "step", "continue", "continue", "step", "continue", "continue"} do
      d[move](d); note()
    end
    return seen, d.finished, d:get"edges", d.outputs.probabilities"""
    seen, finished, edges, result = answer(code, DIGITS, device)
    assert (
        seen
        == ["Cast_0", "Conv_3", "Relu_4", "Conv_5", "MaxPool_7", "Flatten_8", "Softmax_10", "end"]
        and finished
    )
    assert_close(F(edges), digits["edges"])
    assert_close(F(result), digits["probabilities"])


def test_what_a_stop_prints(digits):
    code = "local d = m:debug(given); d:break_at'Conv_5'; d:break_at('Conv_5', {after = true}); d:continue(); d:continue()"
    before, after = output_of(script(code, DIGITS)).split("after ")
    assert before.startswith("before Conv_5 (Conv), node 6 of 11\n  pads = {1, 1, 1, 1}\n")
    assert re.search(
        rf"in +edges +float32 \(2, 16, 8, 8\) +\[0, {digits['edges'].max():.4g}\].* from Relu_4",
        before,
    )
    assert "out" not in before and re.search(
        rf"out +conv2 .*mean {digits['conv2'].mean():.4g}", after
    )


@pytest.mark.parametrize("stop", ["'Flatten'", "'MaxPool', {after = true}", "'Conv_3'"])
def test_setting_a_value(digits, device, stop):
    code = f"""local d = m:debug(given, {{quiet = true}})
    d:break_at({stop}); d:continue(); d:set("pooled", ts.zeros{{2, 32, 4, 4}})
    return d:finish().logits or d:get"logits", m.weights["6.bias"]"""
    logits, bias = answer(code, DIGITS, device)
    assert_close(F(logits), F([bias, bias]))


def test_a_failed_node_can_be_put_right(device):
    text_model("""g (float[n] x, int64[1] shape) => (float[n] y) {
        a = Neg (x)   b = Reshape (a, shape)   c = mine.Unknown (b)   y = Abs (c)
    }""")
    code = """local d = m:debug({x = {1, 2, 3}, shape = {4}}, {quiet = true})
    local _, first = pcall(d.continue, d)
    local at, a = d.node.op, d:get"a"
    d:save"bad"
    d:set("shape", {3})
    local _, second = pcall(d.continue, d)
    d:set("c", d:get"b" * 2)
    return first, at, a, second, d:finish().y"""
    first, at, a, second, y = answer(code, device=device)
    assert "cannot reshape" in first and "mine.Unknown is not supported" in second
    assert (at, a, y) == ("Reshape", [-1, -2, -3], [2, 4, 6])
    assert "cannot reshape" in tshell("run", "bad").stdout


def test_stepping_inside_loops_and_branches(device):
    model, inputs = nested_model()
    np.savez("in.npz", **inputs)
    expected = reference(saved(model), inputs)
    code = """local d, seen, totals = m:debug(given, {quiet = true}), {}, {}
    while d:step() do seen[#seen + 1] = d.scope .. d.node.op end
    local over, e = m:debug(given, {quiet = true}), m:debug(given, {quiet = true})
    over:next(); over:next()
    e:break_at"Abs"
    while e:continue() do totals[#totals + 1] = e:get"next"; if #totals == 4 then e:set("next", 0) end end
    return seen, d.outputs, over.finished, totals, e.outputs.y"""
    seen, outputs, finished, totals, y = answer(code, device=device)
    assert seen[:7] == [
        "Loop",
        *(f"Loop_1/{op}" for op in ["Less", "If", "If_1/Add", "Less", "Abs", "Less"]),
    ]
    assert seen.count("Loop_1/If_1/Mul") == 3 and finished and y == [0, 0, 0]
    for name, x in expected.items():
        assert_close(F(outputs[name]), x)
    assert_close(abs(F(totals[:4])), expected["all"][:4])


def test_a_stateful_model_moves_on_only_when_it_finishes(corpus):
    path, x = corpus / "models/silero-vad/silero_vad.onnx", noise(1, 576)
    np.savez("in.npz", input=x, sr=16000)
    code = """m:enable_statefulness(1)
    m:profile(given); m:find_nonfinite(given); m:ranges(given); m:compare(m, given)
    m:debug(given, {quiet = true}):step()
    local d = m:debug(given, {quiet = true})
    d:break_at"LSTM"; d:continue()
    return d.node.op, d:finish().output, m:run(given).output"""
    op, *got = answer(code, path)
    state = np.zeros((2, 1, 128), F)
    for y in got:
        expected = reference(path, {"input": x, "sr": np.array(16000), "state": state})
        assert_close(F(y), expected["output"])
        state = expected["stateN"]
    assert op == "LSTM"


def test_hooks(digits, device):
    code = """local seen, zeroed = {}, nil
    do
      local _ <close> = m:hook("Relu", function(node, inputs, outputs) seen[node.outputs[1]] = outputs[1] end, {after = true})
      local _ <close> = m:hook("Gemm", function(_, inputs) return inputs[1] * 0 end)
      zeroed = m:run(given, {outputs = "logits"}).logits
    end
    return seen, zeroed[0], m.weights["6.bias"], m(given.images)"""
    seen, zeroed, bias, after = answer(code, DIGITS, device)
    assert sorted(seen) == ["edges", "strokes"] and zeroed == bias
    assert_close(F(seen["strokes"]), digits["strokes"])
    assert_close(F(after), digits["probabilities"])
    failing = "m:hook('Conv', function() error'oops' end); return pcall(m.run, m, given)"
    assert "oops" in answer(failing, DIGITS)[1]


def test_a_node_that_fails_in_a_loop_can_be_passed_over():
    number = np.array(0, "f4")
    body = graph_of(
        [node("Gather", ["x", "i"], ["item"]), node("Add", ["total", "item"], ["next"])],
        {"i": np.array(0), "go": np.array(True), "total": number},
        {"go": np.array(True), "next": number},
    )
    inputs = {"n": np.array(3), "start": number, "x": np.array([1, 2], "f4")}
    nodes = [
        node("Loop", ["n", "", "start"], ["sum"], body=body),
        node("Add", ["sum", "start"], ["y"]),
    ]
    np.savez("in.npz", **inputs)
    code = """local d, other = m:debug(given, {quiet = true}), m:debug(given, {quiet = true})
      local done = pcall(d.continue, d)
      local op, round = d.node.op, d:get("i"):item()
      d:set("item", 100)
      other:set("sum", 7)
      return done, op, round, d:finish().y:item(), other:finish().y:item()"""
    assert answer(code, saved(model_of(nodes, inputs, ["y"]))) == [False, "Gather", 2, 103, 7]


def test_a_hook_cannot_close_the_model_under_a_loop():
    model, inputs = nested_model()
    np.savez("in.npz", **inputs)
    assert "in the middle of a run" in error_of(
        script("m:hook('Abs', function() m:close() end); m:run(given)", saved(model))
    )


H = np.float16
MASKED = "s = Add(x, m) y = Softmax(s)"
NONFINITE = [
    ("a = Abs(x) y = Log(a)", {}, None),
    ("a = Relu(x) b = Log(a) y = Neg(b)", {}, "b"),
    ("a = Sqrt(x) y = Neg(a)", {}, "a"),
    ("a = Mul(x, big) b = Mul(a, a) y = Div(x, b)", {"big": F(1e30)}, "b"),
    (MASKED, {"m": F([0, -np.inf, 0])}, None),
    (MASKED, {"m": F([-np.inf] * 3)}, "y"),
    ("m = Add(low, low) " + MASKED, {"low": F([0, -3e38, 0])}, None),
    ("m = Add(low, low) y = Add(x, m)", {"low": F([0, -3e38, 0])}, "m"),
    ("m = Log(keep) " + MASKED, {"keep": F([1, 0, 1])}, None),
    ("p = MatMul(x, w) y = Softmax(p)", {"w": F(np.outer([-3e38, 3e38, 0], [1, 0, 0]))}, "p"),
    ("c = Less(x, zero) y = Where(c, low, x)", {"low": F(-np.inf)}, None),
    ("s = Add(x, m) y = Mul(s, zero)", {"m": F([0, -np.inf, 0])}, "y"),
    (
        "s = Add(x, m) w = Softmax(s) n = IsNaN(w) y = Where(n, zero, w)",
        {"m": F([-np.inf] * 3)},
        None,
    ),
    ("a = Neg(x) y = Add(a, w)", {"w": F([0, np.inf, 0])}, "y"),
]


@pytest.mark.parametrize(("text", "weights", "output"), NONFINITE, ids=range(len(NONFINITE)))
def test_a_fault_is_told_from_a_mask(device, text, weights, output):
    inputs = {"x": F([[1, -2, 3]])}
    np.savez("in.npz", **inputs)
    path = written(text, inputs, weights)
    assert answer("return (m:find_nonfinite(given) or {}).output or false", device=device) == [
        output or False
    ]
    done = tshell("run", path, "-i", "in.npz", "--check-finite")
    assert done.returncode == bool(output) and (not output or f"of '{output}'" in done.stderr)


def test_float16_rounds_at_each_node():
    inputs = {"x": H([300, 1])}
    np.savez("in.npz", **inputs)
    written("a = Mul(x, x) y = Div(a, x)", inputs)
    (found, y) = answer(
        "local f = m:find_nonfinite(given); return {f.node, f.op, f.cause}, m:run(given).y"
    )
    assert found[:2] == ["Mul_0", "Mul"] and "overflows" in found[2] and y == ["Infinity", 1]


def test_a_fault_inside_a_loop():
    model, inputs = nested_model()
    np.savez("in.npz", **inputs | {"x": F([1, 1e30, 1])})
    assert answer("return m:find_nonfinite(given).node", saved(model)) == ["Loop_1/If_1/Mul_0"]


def test_ranges_over_samples():
    samples = [{"x": noise(4) * scale} for scale in (1, 900, 3)]
    path = written(
        "a = Mul(x, x) b = Sqrt(a) y = Add(b, low)", samples[0], {"low": F([0, 0, 0, -3e38])}
    )
    squares = np.concatenate([inner_values(path, s)["a"] for s in samples])
    code = f"""local r = m:ranges{lua([{"x": s["x"].tolist()} for s in samples])}
    return #r.overflows, r.values.a.least, r.values.a.most, r.keep, tostring(r)"""
    count, least, most, keep, shown = answer(code)
    assert (count, F(least), F(most), keep) == (
        1,
        squares.min(),
        squares.max(),
        ["Mul_0", "Sqrt_1"],
    )
    assert shown.startswith("1 of 5 values would overflow float16, over 3 samples")


def test_comparing_with_saved_values(digits):
    spoilt = digits | {
        name: digits[name] + noise(*digits[name].shape) / n
        for name, n in [("conv2", 9), ("logits", 0.1)]
    }
    np.savez("theirs.npz", **spoilt)
    np.savez("same.npz", **digits)
    code = """local r = m:compare("theirs.npz", given)
    return r.first, r.worst[1].value, r.differing, #r.rows, m:compare(ts.open"same.npz", given).differing"""
    first, worst, differing, rows, none = answer(code, DIGITS)
    assert (first["node"], worst, differing, rows, none) == ("Conv_5", "logits", 2, 11, 0)
    a, b = digits["conv2"].ravel().astype("f8"), spoilt["conv2"].ravel().astype("f8")
    expected = [
        abs(a - b).max(),
        abs(a - b).max() / abs(b).max(),
        a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    ]
    np.testing.assert_allclose(
        [first[key] for key in ("absolute", "relative", "cosine")], expected, 1e-4
    )


def test_saved_values_whose_names_are_paths():
    inputs = {"/in/x": noise(3)}
    text_model(
        'g (float[3] "/in/x") => (float[3] y) { "/a/b_0" = Neg ("/in/x")  y = Abs ("/a/b_0") }'
    )
    np.savez("in.npz", **inputs)
    np.savez("theirs.npz", **inner_values("model.onnx", inputs))
    assert answer("local r = m:compare('theirs.npz', given); return #r.rows, r.differing") == [2, 0]


def test_comparing_ways_to_run(digits, device):
    code = f"""local plain, host = ts.open({lua(DIGITS)}, {{optimize = false}}), ts.open({lua(DIGITS)})
    local merged, apart = m:compare(plain, given), m:compare(host, given)
    local other = m:compare(host:with_weights{{["2.bias"] = host.weights["2.bias"] + 1}}, given)
    return #merged.rows, merged.differing, #apart.rows, apart.differing, other.first.node"""
    merged, *rest = answer(code, DIGITS, device)
    assert merged < 10 and rest == [0, 11, 0, "Conv_5"]


def test_comparing_with_a_quantised_model():
    from onnxruntime.quantization import quantize_dynamic

    inputs = {"x": noise(4, 32)}
    np.savez("in.npz", **inputs)
    written("a = Relu(x) b = MatMul(a, w) y = Tanh(b)", inputs, {"w": noise(32, 32)})
    output_of(script("ts.save('typed.onnx', m:extract{})"))
    quantize_dynamic("typed.onnx", "int8.onnx")
    assert answer("return m:compare('int8.onnx', given).first.op") == ["MatMul"]


def test_a_profile(digits, device):
    code = "local p = m:profile(given, {runs = 3}); p:trace'trace.json'; p:json'p.json'; return p:by'op', tostring(p:by'node')"
    rows, shown = answer(code, DIGITS, device)
    by_name = {row["name"]: row for row in rows}
    convolutions = by_name["Conv+Relu"]
    assert convolutions["calls"] == 2 and convolutions["multiply_adds"] == 2 * 64 * 9 * (
        16 + 16 * 32
    )
    assert by_name["Softmax"]["bytes"] == 2 * digits["logits"].nbytes and "Gemm_9" in shown
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    trace, facts = (json.loads(Path(name).read_text()) for name in ["trace.json", "p.json"])
    events = trace["traceEvents"]
    assert [event["args"]["node"] for event in events] == [step["name"] for step in facts["steps"]]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(1e6 * facts["seconds"])


def test_a_profile_counts_attention_and_looks_inside_loops():
    inputs = {"q": noise(2, 7, 8), "k": noise(2, 8, 9), "v": noise(2, 9, 5), "m": noise(9)}
    np.savez("in.npz", **inputs)
    done = tshell("run", written(ATTENTION, inputs), "-i", "in.npz", "--profile", "--json")
    (step,) = json.loads(done.stdout)["results"][0]["profile"]["steps"]
    assert (step["op"], step["multiply_adds"]) == ("(attention)", 2 * 7 * 9 * (8 + 5))
    model, inputs = nested_model()
    np.savez("in.npz", **inputs)
    (rows,) = answer("return m:profile(given):by'scope'", saved(model))
    assert {row["name"]: row["calls"] for row in rows} == {
        "(no scope)": 1,
        "Loop_1": 15,
        "Loop_1/If_1": 5,
    }


@pytest.mark.usefixtures("simulator")
def test_inside_a_gpu_function(digits):
    code = """local d, half = ts.gpu.fn(function()
      local d = m:debug(given, {quiet = true})
      d:break_at"Conv_5"; d:continue()
      assert(d:get"edges".device == "cuda:0" and not m:find_nonfinite(given))
      return d, m:to_float16()
    end)()
    return d:finish().probabilities, half:run(given).probabilities"""
    for got in answer(code, DIGITS):
        assert_close(F(got), digits["probabilities"], 1e-2)


def test_nodes_of_one_name_are_told_apart():
    text_model("""g (bool c, float[2] x) => (float[2] y) {
        y = If (c) <then_branch = a () => (float[2] p) { p = Neg (x) },
                    else_branch = b () => (float[2] q) { q = Neg (x) }>
    }""")
    code = """local seen, stops = {}, {}
    m:hook(m:node"p", function(node) table.insert(seen, node.outputs[1]) end)
    for i, c in ipairs{true, false} do
      local d = m:debug({c = c, x = {1, 2}}, {quiet = true})
      d:break_at"q"
      stops[i] = d:continue()
      m(c, {1, 2})
    end
    return seen, stops"""
    assert answer(code) == [["p"], [False, True]]


def test_a_hook_gives_a_number_for_an_input_that_is_left_out():
    text_model("g (float[2] x) => (float[2] y) <float top = {1}> { y = Clip (x, , top) }")
    assert "must give a tensor" in error_of(
        script("m:hook('Clip', function() return nil, 0 end); m{-1, 2}")
    )


TYPED = """g (double[2] x, int32[2] k, double[2] state) => (double[2] y, int32[2] j, double[2] stateN)
    <int32[2] w = {1, 2}> { y = Add (x, state)   j = Add (k, w)   stateN = Identity (y) }"""
ZEROS = "local x = {x = {0, 0}, k = {0, 0}, state = {0, 0}}; local d = m:debug(x, {quiet = true}); "


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("m:hook('y', function() return {0.1, 0.2} end); return m:run(x).y", [0.1, 0.2]),
        ("m:hook('j', function() return {3, 4} end); return m:run(x).j", [4, 6]),
        ("d:set('x', {0.1, 0.2}); return d:finish().y", [0.1, 0.2]),
        ("m:enable_statefulness().state = {0.1, 0.2}; return (m(x.x, x.k))", [0.1, 0.2]),
        ("x.x = {0.1, 0.2}; return m:compare({y = x.x}, x).rows[1].absolute", 0),
    ],
    ids=range(5),
)
def test_lua_values_take_the_dtype_of_what_they_replace(code, expected):
    text_model(TYPED)
    assert answer(ZEROS + code) == [expected]


@pytest.mark.parametrize(
    "code",
    [
        "d:set('k', {0.5, 1})",
        "d:set('k', 0.5)",
        "m:hook('j', function() return 0.5 end); m:run(x)",
        "m:with_weights{w = {1.5, 2}}",
    ],
    ids=range(4),
)
def test_fractions_do_not_become_integers(code):
    text_model(TYPED)
    assert "int32 holds only whole numbers" in error_of(script(ZEROS + code))
