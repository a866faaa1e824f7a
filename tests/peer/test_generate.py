"""ts.generate, against transformers and against probabilities that are known."""

import itertools
import json
from pathlib import Path

import hub
import numpy as np
import pytest
import scipy.stats
from harness import ROOT, error_of, lua, output_of, tshell

# The logits of the next token depend on the last one alone.
CHAIN = "local chain = ts.nn.Embedding(5, 5):load_state_dict{weight = ts.open('logits.npy')}; "


def generated(prepare, *calls):
    prints = "".join(
        f"print(require('tshell.base.json').encode{{ts.generate({call})}}); " for call in calls
    )
    return [json.loads(line) for line in output_of(prepare + prints).splitlines()]


@pytest.fixture
def chain():
    logits = np.random.default_rng(0).normal(size=(5, 5)).astype("f4")
    np.save("logits.npy", logits)
    return scipy.special.log_softmax(logits, 1)


@pytest.mark.parametrize(
    "options",
    [{"sample": True}, {"temperature": 0.5}, {"top_k": 2}, {"top_p": 0.7, "temperature": 2}],
)
def test_sampling(chain, options):
    call = (
        f"chain, ts.zeros({{4000, 1}}, 'int64'), {lua(options | {'max_new_tokens': 1, 'seed': 1})}"
    )
    (first,), (again,), (other,) = generated(
        CHAIN, call, call, call.replace('"seed"] = (1)', '"seed"] = 2')
    )
    assert first == again != other
    p, order = (
        scipy.special.softmax(chain[0].astype("f8") / options.get("temperature", 1)),
        np.argsort(-chain[0]),
    )
    kept = order[
        : options.get("top_k") or np.searchsorted(p[order].cumsum(), options.get("top_p", 2)) + 1
    ]
    counts = np.bincount(np.ravel(first), minlength=5)[kept]
    assert (
        counts.sum() == 4000
        and scipy.stats.chisquare(counts, 4000 * p[kept] / p[kept].sum()).pvalue > 1e-3
    )


def test_enough_beams_find_the_best(chain):
    paths = sorted(
        itertools.product(range(5), repeat=3), key=lambda path: -chain[(2, *path[:-1]), path].sum()
    )
    ((ids, scores),) = generated(CHAIN, "chain, {2}, {max_new_tokens = 3, beams = 25, n_best = 2}")
    assert ids == [list(path) for path in paths[:2]]
    np.testing.assert_allclose(scores, [chain[(2, *path[:-1]), path].mean() for path in ids], 1e-5)


def test_beams_reorder_a_state_that_is_a_table(chain):
    """The logits depend on the last token but one, which is all that the state holds."""
    prepare = """local Late = ts.nn.class("Late")
      function Late:init() self:register_state("cache"); self.chain = chain end
      function Late:forward(ids)
        local before = self.cache and self.cache.last or ids
        self.cache = {last = ids}
        return self.chain(before)
      end; """
    ((ids, scores),) = generated(
        CHAIN + prepare, "Late(), {2}, {max_new_tokens = 4, beams = 3, n_best = 3}"
    )
    np.testing.assert_allclose(
        scores, [chain[(2, 2, *path[:2]), path].mean() for path in ids], 1e-5
    )


def test_an_encoder_of_floats_gets_its_mask_and_each_prompt_its_start(chain):
    prepare = """local Encoder, Decoder = ts.nn.class("Encoder"), ts.nn.class("Decoder")
      function Encoder:forward(x, inputs) return x * inputs.attention_mask end
      function Decoder:forward(ids, inputs) return inputs.encoder_hidden_states + chain(ids[":, -1"]) end; """
    x, mask = np.float32([[90, 0, 0, 50, 0], [0] * 5]), [[0, 1, 1, 1, 1], [1] * 5]
    options = (
        f"encoder = Encoder(), start = {{{{0}}, {{4}}}}, mask = {lua(mask)}, max_new_tokens = 1"
    )
    ((ids,),) = generated(CHAIN + prepare, f"Decoder(), ts.tensor{lua(x.tolist())}, {{{options}}}")
    assert ids == (x * mask + chain[[0, 4]]).argmax(1, keepdims=True).tolist()


def test_no_new_tokens_have_the_usual_axes(chain):
    code = "local ids, scores = ts.generate(chain, {{0}, {1}}, {max_new_tokens = 0, beams = 3, n_best = 2}); "
    assert output_of(CHAIN + code + "return ids.shape, scores.shape") == "(2, 2, 0)\t(2, 2)"


def test_the_likeliest_token_may_have_an_infinite_logit(chain):
    forced = "ts.nn.Sequential(chain, function(x) return x + ts.tensor{0, 0, 0, 1 / 0, 0} end)"
    assert generated(CHAIN, forced + ", {0}, {max_new_tokens = 2}") == [[[3, 3]]]


def test_end_tokens_and_callbacks(chain):
    first = int(chain[0].argmax())
    assert generated(
        CHAIN, f"chain, {{0}}, {{eos = {{{first}, 99}}}}", "chain, {0}, {max_new_tokens = 0}"
    ) == [[[first]], [[]]]
    code = "local n = 0; local ids = ts.generate(chain, {0}, {on_token = function(id) n = n + 1; return n < 3 end}); return n, #ids"
    assert output_of(CHAIN + code) == "3\t3"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("chain, {}", "one or more token ids"),
        ("chain, {0}, {top_p = 2}", "top_p must be a number, from 0 to 1"),
        ("chain, {0}, {beam = 2}", "did you mean 'beams'"),
        ("chain, {0}, {beams = 2, top_k = 3}", "does not sample"),
        ("chain, {0}, {inputs = {bias = 1}}", "needs a second argument"),
        ("ts.nn.Sequential(chain, ts.log), {0}", "NaN"),
        ("ts.nn.Sequential(chain, function(x) return x:abs() / 0 end), {0}, {top_k = 2}", "Inf"),
        ("ts.nn.Sequential(chain, function(x) return x - 1 / 0 end), {0}, {beams = 2}", "-Inf"),
        ("chain, {0}, {eos = 1.5}", "eos must be token ids"),
        ("chain, {0}, {on_token = 3}", "on_token must be a function"),
    ],
)
def test_refusals(chain, call, message):
    assert message in error_of(f"{CHAIN} ts.generate({call})")


def test_caches_on_another_axis(corpus):
    """Beams over cached steps score as each whole sequence does by itself."""
    path = corpus / "models" / "onnxruntime-genai" / "tiny-random-gpt2-fp32_past.onnx"
    code = """local m, prompts = files[1], {{5, 6, 7}, {9}}
      local ids, scores = ts.generate(m, prompts, {beams = 3, n_best = 3, max_new_tokens = 6})
      for i, prompt in ipairs(prompts) do for n = 0, 2 do
        local new = ids[{i - 1, n}]
        local logits = m(ts.concat{ts.tensor(prompt), new}["None"])["0, -7:-1"]:log_softmax()
        print(scores[{i - 1, n}] - logits[{ts.arange(6), new}]:mean())
      end end"""
    differences = [float(line) for line in output_of(code, path).splitlines()]
    assert len(differences) == 6 and np.abs(differences).max() < 1e-5


def assert_as_transformers(prepare, model, tok, prompts, settings, **common):
    names = {
        "beams": "num_beams",
        "n_best": "num_return_sequences",
        "eos": "eos_token_id",
        "pad": "pad_token_id",
    }
    cases = [
        (texts, {"max_new_tokens": 16} | common | options)
        for texts in (prompts[:1], prompts)
        for options in settings
    ]
    calls = [f"m, tok:encode({lua(texts)}), with({lua(options)})" for texts, options in cases]
    for (texts, options), got in zip(cases, generated(prepare, *calls), strict=True):
        inputs = tok(texts, return_tensors="pt", padding=True)
        out = model.generate(
            **inputs,
            **{names.get(k, k): v for k, v in options.items()},
            do_sample=False,
            return_dict_in_generate=True,
            output_scores=True,
        )
        expected = out.sequences[
            :, 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1] :
        ]
        assert np.reshape(got[0], (len(expected), -1)).tolist() == expected.tolist(), options
        if "beams" in options:
            np.testing.assert_allclose(np.ravel(got[1]), out.sequences_scores, 1e-3)


SETTINGS = [
    {},
    {"beams": 4},
    {"beams": 4, "n_best": 3, "length_penalty": 2.0, "early_stopping": True},
    {"beams": 3, "length_penalty": 0.5, "early_stopping": "never"},
]


@pytest.mark.full
@pytest.mark.parametrize("form", ["onnx", "lua"])
def test_distilgpt2(form):
    model, tok = (
        hub.pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"),
        hub.tokenizer("distilbert/distilgpt2"),
    )
    tok.pad_token, tok.padding_side = tok.eos_token, "left"
    folder, example = (
        Path(hub.file_of("distilbert/distilgpt2", "tokenizer.json")).parent,
        ROOT / "examples" / "gpt2.lua",
    )
    m = (
        f"ts.open({lua(hub.path_of('distilgpt2'))})"
        if form == "onnx"
        else f"loadfile({lua(example)})({lua(folder)})"
    )
    prepare = f"local m, tok, with = {m}, ts.open({lua(folder / 'tokenizer.json')}), function(t) return t end; "
    prompts = ["The best way to learn is", "In 1969, after a long and hard journey, they"]
    assert_as_transformers(
        prepare,
        model,
        tok,
        prompts,
        [*SETTINGS, {"beams": 4, "eos": [50256]}],
        eos=[13, 198],
        pad=50256,
    )
    if form == "lua":
        expected = tok.decode(
            model.generate(**tok(prompts[0], return_tensors="pt"), max_new_tokens=32)[0]
        )
        assert tshell(example, folder, prompts[0]).stdout == expected + "\n"


@pytest.mark.full
def test_t5():
    prepare = f"""local m, encoder = ts.open({lua(hub.path_of("t5_merged_decoder"))}), ts.open({lua(hub.path_of("t5_encoder"))})
      local tok = ts.open({lua(hub.file_of("google-t5/t5-small", "tokenizer.json"))})
      local function with(t) t.encoder, t.start = encoder, 0; return t end; """
    prompts = [
        "translate English to German: The house is small.",
        "translate English to French: I would like to buy three red apples today.",
    ]
    assert_as_transformers(
        prepare, hub.t5(), hub.tokenizer("google-t5/t5-small"), prompts, SETTINGS, eos=1, pad=1
    )
