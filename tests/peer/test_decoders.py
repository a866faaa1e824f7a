"""ts.generate on decoders as exporters wire them. ONNX Runtime judges each row alone, and without a cache."""

import json

import numpy as np
import onnx
import pytest
from harness import error_of, lua, output_of
from model_tools import answer, script
from onnx import numpy_helper, parser
from onnx_tools import reference, saved
from onnxruntime.quantization import QuantType, quantize_dynamic

PROMPTS = [[3, 4], [5, 6, 7, 8, 9, 10], [11, 2], [7]]
STEPS = 6


def built(text, path="model.onnx"):
    """The graph may use any of these weights."""
    random = np.random.default_rng(0)
    model = parser.parse_model('<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>' + text)
    shapes = {"words": (40, 16), "places": (32, 16), "wo": (16, 40)}
    weights = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    weights |= {f"w{c}": random.normal(0, 0.3, (16, 16)).astype("f4") for c in "qkv"}
    weights |= {"i0": 0, "i1": 1, "one": [1], "end": [99], "low": np.float32(-1e4)}
    weights |= {"unit": np.float32(1)}
    for name, x in weights.items():
        if f"{name}," in text or f"{name})" in text:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
    return saved(model, path)


POSITIONS = {
    "none": "x = Identity(e)",
    "given": "p = Gather(places, position_ids) x = Add(e, p)",
    "counted": """s0 = Shape(past_key) n0 = Gather(s0, i1) s1 = Shape(attention_mask) n1 = Gather(s1, i1)
      r = Range(n0, n1, i1) p = Gather(places, r) x = Add(e, p)""",
}

MASKED = """present_key = Concat<axis = 1>(past_key, k) present_value = Concat<axis = 1>(past_value, v)
  kt = Transpose<perm = [0, 2, 1]>(present_key) scores = MatMul(q, kt)
  real = Cast<to = 1>(attention_mask) hidden = Sub(unit, real) bias = Mul(hidden, low) b = Unsqueeze(bias, one)
  masked = Add(scores, b) shares = Softmax(%s) a = MatMul(shares, present_value)"""

GROUPED = """n = ReduceSum<keepdims = 0>(attention_mask, one) last = Sub(n, one) lasts = Cast<to = 6>(last)
  s = Shape(attention_mask) t = Gather(s, i1) total = Cast<to = 6>(t)
  a, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>
    (q, k, v, past_key, past_value, lasts, total)"""


def decoder(attention, positions, cache="batch, past, 16", batch="batch", keeps=False):
    """One layer, so that its last logits are the same with or without a causal mask."""
    inputs = "int64[batch, new] position_ids," if positions == "given" else ""
    inputs += "int64 num_logits_to_keep," if keeps else ""
    head = "logits = MatMul(y, wo)"
    if keeps:
        head = """back = Neg(num_logits_to_keep) from = Reshape(back, one) z = Slice(y, from, end, one)
          logits = MatMul(z, wo)"""
    text = f"""g (int64[batch, new] input_ids, int64[batch, total] attention_mask, {inputs}
        float[{cache}] past_key, float[{cache}] past_value)
      => (float[batch, kept, 40] logits, float[] present_key, float[] present_value) {{
      e = Gather(words, input_ids) {POSITIONS[positions]}
      q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) {attention} y = Add(a, a) {head} }}"""
    return built(text.replace("batch", batch))


def quantised():
    path = decoder(MASKED % "masked", "given")
    quantize_dynamic(path, path, weight_type=QuantType.QUInt8, op_types_to_quantize=["MatMul"])
    return path


DECODERS = {
    "positions": lambda: decoder(MASKED % "masked", "given"),
    "no positions": lambda: decoder(MASKED % "masked", "counted"),
    "mask unused": lambda: decoder(MASKED % "scores", "given"),
    "grouped": lambda: decoder(GROUPED, "none", "batch, 2, past, 8"),
    "grouped with positions": lambda: decoder(GROUPED, "given", "batch, 2, past, 8"),
    "open width": lambda: decoder(GROUPED, "none", "batch, 2, past, kv_cache_dim"),
    "last logits": lambda: decoder(MASKED % "masked", "given", keeps=True),
    "one row": lambda: decoder(MASKED % "masked", "given", batch="1"),
}


def switching(choice):
    """Its angles change after 7 tokens, as Phi-3's do after 4096."""
    tables = f"""seven = Constant<value = int64 {{7}}>() {choice} long = Greater(length, seven)
      slow = Constant<value = float[8] {{0.3, 0.2, 0.1, 0.1, 0.1, 0, 0, 0}}>()
      fast = Constant<value = float[8] {{3, 2, 2, 1, 1, 1, 0.7, 0.5}}>()
      rates = Where(long, slow, fast) most = Constant<value = int64 {{32}}>() all = Range(i0, most, i1)
      column = Unsqueeze(all, one) times = Cast<to = 1>(column) turns = Mul(times, rates) cos = Cos(turns) sin = Sin(turns)
    """
    grouped = GROUPED.replace("2, kv_num_heads = 2", "1, kv_num_heads = 1, do_rotary = 1")
    positions = "given" if "position_ids" in choice else "none"
    return decoder(
        tables + grouped.replace("total)", "total, cos, sin)"), positions, "batch, 1, past, 16"
    )


DECODERS["angles by length"] = lambda: switching(
    "both = Shape(attention_mask) length = Gather(both, i1)"
)
DECODERS["angles by position"] = lambda: switching(
    "top = ReduceMax<keepdims = 0>(position_ids) length = Add(top, i1)"
)


def alone(path, prompt):
    ports, ids = {port.name: port for port in onnx.load(path).graph.input}, list(prompt)
    dims = ports["past_key"].type.tensor_type.shape.dim
    heads = dims[1].dim_value
    empty = np.zeros((1, heads, 0, 16 // heads) if len(dims) == 4 else (1, 0, 16), "f4")
    for _ in range(STEPS):
        offered = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, len(ids)), "i8"),
            "position_ids": np.arange(len(ids))[None],
            "num_logits_to_keep": np.array(1),
            "past_key": empty,
            "past_value": empty,
        }
        logits = reference(path, {name: offered[name] for name in ports})["logits"]
        ids.append(int(logits[0, -1].argmax()))
    return ids[len(prompt) :]


def generate(prompts, options=""):
    return f"ts.generate(m, {prompts}, {{max_new_tokens = {STEPS}, {options}}})"


@pytest.mark.parametrize("kind", DECODERS)
def test_a_row_is_as_it_would_be_alone(device, kind):
    path = DECODERS[kind]()
    (got,) = answer("return " + generate(lua(PROMPTS)), device=device)
    assert got == [alone(path, prompt) for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("kind", "batches"), [("positions", [4]), ("no positions", [2, 1, 1]), ("one row", [1] * 4)]
)
def test_rows_share_a_batch_where_they_can(kind, batches):
    DECODERS[kind]()
    code = f"""local sizes = {{}}; m:hook("Softmax", function(_, x) table.insert(sizes, x[1].shape[0]) end)
      ts.generate(m, {lua(PROMPTS)}, {{max_new_tokens = 1}}); return sizes"""
    assert answer(code) == [batches]


@pytest.mark.parametrize("options", ["beams = 3", "temperature = 9, seed = 5"])
@pytest.mark.parametrize("make", [DECODERS["positions"], DECODERS["grouped"], quantised])
def test_so_are_its_beams_and_its_samples(make, options):
    make()
    calls = [f"{{{generate(lua(given), options)}}}" for given in [PROMPTS, *PROMPTS]]
    together, *apart = answer("return " + ", ".join(calls))
    assert together[0] == [each[0] for each in apart]
    if "beams" in options:
        np.testing.assert_allclose(together[1], [each[1] for each in apart], 1e-5, 1e-6)


def test_prompts_draw_independently():
    code = """local even = ts.nn.Sequential(function(ids) return ts.zeros{ids.shape[0], 4} end)
      return ts.json(ts.generate(even, ts.arange(400)[":, None"], {max_new_tokens = 1, sample = true, seed = 1}))"""
    assert np.bincount(np.ravel(json.loads(output_of(code))), minlength=4).min() > 70


@pytest.mark.parametrize("kind", ["positions", "no positions", "open width", "last logits"])
def test_going_on_from_the_cache(device, kind):
    path, firsts, rests = DECODERS[kind](), [[5, 6, 7], [9, 1, 2]], [[3], [4, 8]]
    code = f"""m:enable_statefulness(2):run{{input_ids = {lua(firsts)}}}
      local each, again = {generate(lua(rests))}, {generate(lua(rests))}
      m:enable_statefulness(1):run{{input_ids = {lua(firsts[:1])}}}
      return each, again, {generate(lua(rests))}, {generate("{3}", "beams = 2")},
        ts.generate(m:stream(), {{5, 6, 7, 3}}, {{max_new_tokens = {STEPS}, beams = 2}})"""
    each, again, shared, beams, whole, _ = answer(code, device=device)
    assert each == again == [alone(path, a + b) for a, b in zip(firsts, rests)]
    assert shared == [alone(path, firsts[0] + rest) for rest in rests]
    assert beams == whole


def test_a_cache_that_is_shorter_than_the_mask_is_refused():
    DECODERS["grouped"]()
    cut = "m:apply_to_states(function(v) return v.ndim == 4 and v[':, :, :2'] or v end)"
    start = "m = ts.open('model.onnx'):enable_statefulness(); m:run{input_ids = {{1, 2, 3}}}"
    message = error_of(f"{start}; {cut}; m:run{{input_ids = {{{{3}}}}}}")
    assert "count 3 earlier tokens, but its cache has 2" in message


def test_what_a_cache_cannot_serve():
    path = DECODERS["grouped"]()
    assert "states of 2 rows, and got 3 prompts" in error_of(
        "ts.generate(model:enable_statefulness(2), {{1}, {2}, {3}})", path
    )
    run = (
        "model:enable_statefulness(2):run{input_ids = {{3, 4, 0}, {5, 6, 7}}, attention_mask = %s}"
    )
    assert "only on the right" in error_of(run % "{{0, 1, 1}, {1, 1, 1}}", path)
    code = f"local m = model; {run % '{{1, 1, 0}, {1, 1, 1}}'}; return ts.json({generate('{{8}, {9}}')})"
    assert json.loads(output_of(code, path)) == [alone(path, [3, 4, 8]), alone(path, [5, 6, 7, 9])]


SUMMING = """local Sum = ts.nn.class("Sum")
  function Sum:init() self:register_state("sum", ts.tensor(0)) end
  function Sum:forward(ids%s)
    self.sum = self.sum + ids:sum(1) + ids.shape[1] + %s
    return ts.eye(11):take(self.sum %% 11, 0)
  end
  local m = Sum(); """


def summed(prompt, extra=0):
    total, ids = sum(prompt) + len(prompt) + extra, []
    for _ in range(STEPS):
        ids.append(total % 11)
        total += ids[-1] + 1 + extra
    return ids


def test_a_module_is_not_padded_unless_it_takes_the_mask():
    def result(code, argument="", extra="0"):
        return json.loads(output_of(SUMMING % (argument, extra) + code))

    noted = "on_token = function(id, row) table.insert(seen[row + 1], id) end"
    code = f"local seen = {{{{}}, {{}}, {{}}, {{}}}}; return ts.json{{{generate(lua(PROMPTS), noted)}, seen}}"
    assert result(code) == [[summed(prompt) for prompt in PROMPTS]] * 2
    code = f"return ts.json({generate(lua(PROMPTS), 'inputs = {extra = ts.arange(4)}')})"
    assert result(code, ", inputs", "inputs.extra") == [summed(p, i) for i, p in enumerate(PROMPTS)]
    code = f"m:enable_statefulness()(ts.tensor{{{{1, 2}}}}); return ts.json({generate('{4}')})"
    assert result(code) == summed([1, 2, 4])


@pytest.mark.parametrize(("bonus", "firsts"), [(0.5, [0, 1, 2]), (1.5, [2, 2, 2])])
def test_more_inputs_of_a_model_are_split_only_along_its_batch(bonus, firsts):
    built(
        """g (int64[batch, new] input_ids, float[batch, 3] own, float[3] shared) => (float[batch, 1, 3] logits) {
          sum = Add(own, shared) logits = Unsqueeze(sum, one) }"""
    )
    inputs = f"inputs = {{own = ts.eye(3), shared = {{0, 0, {bonus}}}}}"
    (ids,) = answer("return " + generate("{{1}, {1, 2}, {1}}", inputs))
    assert [row[0] for row in ids] == firsts


@pytest.mark.parametrize("side", ["Left", "Right"])
def test_the_padding_of_a_tokenizer_is_no_part_of_a_prompt(side):
    path = DECODERS["positions"]()
    vocabulary = {"type": "WordLevel", "vocab": {str(i): i for i in range(40)}, "unk_token": "0"}
    padding = {"strategy": {"Fixed": 8}, "direction": side, "pad_id": 1}
    with open("tokenizer.json", "w") as file:
        json.dump(
            {"pre_tokenizer": {"type": "Whitespace"}, "padding": padding, "model": vocabulary}, file
        )
    code = f"""local tok, texts = ts.open("tokenizer.json"), {{"3 4", "5 6 7"}}
      return {generate("tok:encode(texts)")}, {generate("tok:batch(texts)")}, {generate("tok:encode('3 4')")}"""
    expected = [alone(path, [3, 4]), alone(path, [5, 6, 7])]
    assert answer(code) == [expected, expected, expected[0]]
    start = 'local tok = ts.open("tokenizer.json"); local ids = tok:encode("3 4"); '
    assert answer(start + "return " + generate("tok:batch{'3 4', '5 6 7'}.input_ids")) == [expected]
    edit = f"ids[{2 if side == 'Right' else 5}] = 9; "
    for before, prompt in [
        ("", "ids.T"),
        ("", "ids['None']"),
        ("", "ids:totable()"),
        (edit, "ids"),
    ]:
        code = f"{start}{before}return {generate(prompt)}"
        assert "may hold a tokenizer's padding" in error_of(script(code))


def test_an_encoder_and_a_decoder_as_sherpa_onnx_has_them():
    """The encoder has no mask, and gives an input with its batch second. The cache is written at an offset."""
    encoder = built(
        """g (int64[n_audio, T] source) => (float[1, n_audio, T, 16] n_layer_cross_k) {
          e = Gather(words, source) zero = Sub(one, one) n_layer_cross_k = Unsqueeze(e, zero) }""",
        "encoder.onnx",
    )
    path = built(
        """g (int64[n_audio, n_tokens] tokens, float[1, n_audio, 16] in_n_layer_self_k_cache,
            float[1, n_audio, T, 16] n_layer_cross_k, int64[1] offset)
          => (float[n_audio, 1, 40] logits, float[1, n_audio, 16] out_n_layer_self_k_cache) {
          e = Gather(words, tokens) seen = ReduceMean<axes = [1], keepdims = 0>(e) p = Gather(places, offset)
          heard = ReduceMean<axes = [2], keepdims = 0>(n_layer_cross_k) x = Sum(seen, p, heard)
          out_n_layer_self_k_cache = Add(in_n_layer_self_k_cache, x) bent = Sin(out_n_layer_self_k_cache)
          y = Transpose<perm = [1, 0, 2]>(bent) logits = MatMul(y, wo) }"""
    )

    def by_hand(source):
        inputs = reference(encoder, {"source": np.array([source])})
        cache, tokens, offset, ids = np.zeros((1, 1, 16), "f4"), [1, 2], 0, []
        for _ in range(STEPS):
            inputs |= {"tokens": np.array([tokens]), "offset": np.array([offset])}
            logits, cache = reference(path, inputs | {"in_n_layer_self_k_cache": cache}).values()
            offset, tokens = offset + len(tokens), [int(logits.argmax())]
            ids += tokens
        return ids

    options = "encoder = ts.open('encoder.onnx'), start = {1, 2}"
    calls = [generate(lua(PROMPTS), options)]
    calls += [f"({generate(lua(p), options + ', beams = 2')})" for p in [PROMPTS, *PROMPTS]]
    greedy, beams, *apart = answer("return " + ", ".join(calls))
    assert greedy == [by_hand(source) for source in PROMPTS] and beams == apart


def test_a_call_that_passes_the_switch_of_angles(device):
    path, ids = DECODERS["angles by length"](), [3, 4, 5, 6, 7, 8, 9, 10, 11]
    empty = np.zeros((1, 1, 0, 16), "f4")
    inputs = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), "i8")}
    expected = reference(path, inputs | {"past_key": empty, "past_value": empty})["logits"][:, 6:]
    code = f"m:enable_statefulness(1); m({lua([ids[:6]])}); return (m({lua([ids[6:]])}))"
    np.testing.assert_allclose(answer(code, device=device)[0], expected, 1e-3, 1e-3)
