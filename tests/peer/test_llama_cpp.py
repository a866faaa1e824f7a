"""GGUF models and their tokenizers, against llama.cpp."""

import json

import gguf
import gguf_tools
import numpy as np
import pytest
from harness import lua, output_of
from pretrained_tools import result_of
from test_tokenizers import TEXTS, trained

pytestmark = pytest.mark.full


@pytest.fixture
def llama_cpp():
    import llama_cpp

    return llama_cpp


def log_chances(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def logits_of_llama_cpp(llama_cpp, kind, ids):
    peer = llama_cpp.Llama(
        str(gguf_tools.smollm2(kind)),
        logits_all=True,
        verbose=False,
        n_threads=1,
        n_threads_batch=1,
    )
    peer.eval(ids)
    return peer.scores[: len(ids)].copy()


def divergence(logits, reference):
    ours, theirs = log_chances(logits), log_chances(reference)
    return (np.exp(theirs) * (theirs - ours)).sum(-1).mean()


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0", "q4_k_m"])
def test_logits(llama_cpp, kind):
    """Both round their activations, and one rounding that goes the other way spreads. So the bar for a quantised model
    is what quantising costs llama.cpp itself."""
    ids = result_of(f"""local m = ts.open({lua(gguf_tools.smollm2(kind))}):enable_statefulness(1)
      local ids = m.tokenizer:encode("The capital of France is Paris, and that of Japan is Tokyo. Rivers run to the sea.")
      ts.save("logits.npy", m:run{{input_ids = ids["None"]}}.logits[0]); return ids""")
    ours, theirs = np.load("logits.npy"), logits_of_llama_cpp(llama_cpp, kind, ids)
    if kind == "f16":
        assert divergence(ours, theirs) < 1e-4
        np.testing.assert_array_equal(ours.argmax(-1), theirs.argmax(-1))
    else:
        exact = logits_of_llama_cpp(llama_cpp, "f16", ids)
        assert divergence(ours, theirs) < divergence(theirs, exact)
        assert divergence(ours, exact) < 1.25 * divergence(theirs, exact)


def test_a_reply(llama_cpp):
    path, question = gguf_tools.smollm2("f16"), "What is the capital of France?"
    peer = llama_cpp.Llama(str(path), verbose=False, n_threads=1, n_threads_batch=1)
    expected = peer.create_chat_completion(
        [{"role": "user", "content": question}], temperature=0, max_tokens=20
    )
    got = result_of(
        f"return ts.chat(ts.open({lua(path)}))({lua(question)}, {{max_new_tokens = 20}})"
    )
    assert got == expected["choices"][0]["message"]["content"]


def assert_same_tokens(llama_cpp, writer, size):
    config = dict.fromkeys(["num_attention_heads", "num_key_value_heads"], 1)
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "max_position_embeddings"], 8)
    weights = {"model.embed_tokens.weight": np.zeros((size, 8)), "model.norm.weight": np.ones(8)}
    gguf_tools.add_model(writer, config | {"num_hidden_layers": 0}, weights, gguf_tools.F32)
    gguf_tools.finish(writer)
    peer = llama_cpp.Llama("a.gguf", vocab_only=True, verbose=False)
    texts = [*TEXTS, "<|im_start|>user\n12345 HelloWorld a/b\n/<|im_end|> x"]
    got = json.loads(output_of(f"ts.json(ts.open('a.gguf').tokenizer:encode{lua(texts)})"))
    for text, ids in zip(texts, got, strict=True):
        assert ids == peer.tokenize(text.encode(), special=True), ascii(text)


@pytest.mark.parametrize("pre", ["default", "gpt-2", "smollm", "qwen2", "llama-bpe", "tekken"])
def test_byte_pairs(llama_cpp, pre):
    writer = gguf.GGUFWriter("a.gguf", "llama")
    gguf_tools.add_byte_pairs(writer, gguf_tools.smol_json("tokenizer.json"), pre)
    writer.add_bos_token_id(1)
    assert_same_tokens(llama_cpp, writer, 49152)


def test_sentencepiece(llama_cpp):
    vocabulary = trained("llama").get_vocab(with_added_tokens=False)
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer = gguf.GGUFWriter("a.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (len(tokens) - 259))
    writer.add_token_scores([-float(i // 2) for i in range(len(tokens))])
    assert_same_tokens(llama_cpp, writer, len(tokens))
