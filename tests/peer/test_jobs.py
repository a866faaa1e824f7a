"""The examples that do a whole job, judged by ONNX Runtime."""

import re
from pathlib import Path

import hub
import numpy as np
import onnx
import pytest
import tokenizers
from harness import ROOT, tshell
from model_tools import assert_close, checked, inner_values
from onnx_tools import reference


def test_an_overflow_is_found_repaired_and_saved():
    done = tshell(ROOT / "examples/overflow.lua", "job")
    assert done.returncode == 0, done.stderr
    inputs = dict(np.load("job/input.npz"))
    values = inner_values("job/fp32.onnx", inputs)
    assert next(name for name in ["conv1", "conv2"] if abs(values[name]).max() > 65504) == "conv2"
    assert re.search(
        r"node 'Conv_5' \(Conv\) made \d+ Inf .* 'conv2': float16 overflows", done.stdout
    )
    assert "from Relu_4 (Relu)" in done.stdout and re.search(r"first +conv2 +Conv_5", done.stdout)
    for got in [np.load("job/repaired.npz"), checked("job/mixed.onnx", inputs)]:
        assert_close(got["probabilities"], values["probabilities"], 1e-2)
    given = onnx.load_tensor("job/reproducer/test_data_set_0/input_0.pb")
    part = checked("job/reproducer/model.onnx", {given.name: onnx.numpy_helper.to_array(given)})
    assert np.isinf(part["conv2"]).any() and tshell("run", "job/reproducer").returncode == 0


def recomputed(path, ids):
    """The next 32 tokens, each from the whole text with empty caches."""
    ports = onnx.load(path, load_external_data=False).graph.input
    for _ in range(32):
        given = {
            "input_ids": [ids],
            "attention_mask": [[1] * len(ids)],
            "position_ids": [range(len(ids))],
        }
        inputs = {}
        for port in ports:
            kind = port.type.tensor_type
            empty = [d.dim_value or int("batch" in d.dim_param) for d in kind.shape.dim]
            x = given.get(port.name, np.zeros(empty))
            inputs[port.name] = np.array(x, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        ids = [*ids, int(reference(path, inputs)["logits"][0, -1].argmax())]
    return ids[-32:]


def accept(path, tokenizer, prompt):
    done = tshell(ROOT / "examples/decoder.lua", path, tokenizer, prompt)
    assert done.returncode == 0, done.stderr
    expected = recomputed(path, tokenizers.Tokenizer.from_file(str(tokenizer)).encode(prompt).ids)
    assert f"tokens: {' '.join(map(str, expected))}\n" in done.stdout
    assert "  state " in done.stdout and done.stdout.count("GFLOP/s") == 2


def test_a_small_decoder_is_accepted(corpus):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(1000)}, "w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save("tokenizer.json")
    accept(
        corpus / "models/onnxruntime-genai/tiny-random-gpt2-fp32_past.onnx",
        "tokenizer.json",
        "w52 w195 w731",
    )


@pytest.mark.full
def test_distilgpt2_is_accepted():
    tokenizer = Path(hub.file_of("distilbert/distilgpt2", "tokenizer.json"))
    accept(hub.path_of("distilgpt2"), tokenizer, "The best way to learn is")
