"""Every model that is saved must pass onnx's checker, and give the right answers in ONNX Runtime."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import ROOT, error_of, lua, output_of, tshell
from model_tools import (
    CORPUS_MODELS,
    answer,
    assert_close,
    checked,
    corpus_case,
    inner_values,
    script,
    text_model,
)
from onnx import numpy_helper
from onnx_tools import RANDOM, model_of, node, noise, reference, saved
from test_models import nested_model

DIGITS = ROOT / "examples/digits.onnx"
F = np.float32


def save(expression, path=DIGITS, options="nil"):
    output_of(script(f"ts.save('saved.onnx', {expression}, {options})", path))
    return "saved.onnx"


def tensors(values):
    return {name: x for name, x in values.items() if isinstance(x, np.ndarray)}


@pytest.mark.parametrize("name", CORPUS_MODELS)
def test_real_models(corpus, name):
    path, inputs = corpus_case(corpus, name)
    expected, share = inner_values(path, inputs), 1e-2 if "fp16" in name else 1e-4
    if "rten" not in name:  # whose weights are external, and are brought inside
        assert Path(save("m", path)).read_bytes() == path.read_bytes()
    got = tensors(checked(save("m:expose()", path), inputs))
    assert got.keys() == expected.keys()
    names = [n.output[0] for n in onnx.load(path).graph.node if n.op_type != "Constant"]
    cut = [name for name in names if name in expected][len(names) // 3 :][:3]
    for part in [f"inputs = {lua(cut)}", f"outputs = {lua(cut)}"]:
        got |= tensors(checked(save(f"m:extract{{{part}}}", path), inputs | expected))
        for value, x in got.items():
            assert_close(x, expected[value], share, value)


@pytest.mark.parametrize("name", CORPUS_MODELS)
def test_real_models_in_float16(corpus, name):
    path, inputs = corpus_case(corpus, name)
    keep = "m:ranges(given).keep"
    got, expected = (
        checked(save(f"m:to_float16{{keep = {keep}}}", path), inputs),
        reference(path, inputs),
    )
    for value, x in tensors(expected).items():
        assert_close(got[value], x, 3e-2, value)
    if not name.startswith(("sklearn", "silero-vad/silero_vad", "rten")):
        assert "fp16" in name or Path("saved.onnx").stat().st_size < 0.8 * path.stat().st_size


def test_chosen_nodes_stay_in_float32():
    inputs = {"images": RANDOM.integers(0, 17, (2, 8, 8), "u1")}
    values = inner_values(save("m:to_float16{keep = {'Conv_5', 'Softmax'}}"), inputs)
    dtypes = [values[name].dtype.name for name in ["conv1", "conv2", "logits", "probabilities"]]
    assert dtypes == ["float16", "float32", "float16", "float32"]


def test_float16_around_subgraphs_and_masks():
    model, inputs = nested_model()
    got = checked(save("m:extract{}:to_float16()", saved(model)), inputs)
    assert_close(got["y"], reference("model.onnx", inputs)["y"], 1e-2)
    text_model("""g (float[2] x) => (float[2] y) <float[2] keep = {0, 1}, float low = {-3e38}, float tiny = {1e-12}> {
        m = Mul (keep, low)   s = Add (x, m)   p = Softmax (s)   d = Add (p, tiny)   y = Div (p, d)
    }""")
    assert answer("return m:to_float16()({1, 2})") == [[1, 0]]


def test_float16_leaves_casts_to_other_dtypes_exact():
    path = text_model("""g (float[2] x) => (int64[2] y, double[2] z, double[2] w) {
        y = Cast <to = 7> (x)   z = Cast <to = 11> (x)   w = CastLike (x, z)
    }""")
    got = checked(save("m:to_float16()", path), {"x": F([2049, 70000])})
    assert [x.tolist() for x in got.values()] == [[2049, 70000]] * 3


def test_float16_heeds_a_weight_that_is_fed():
    path = text_model("""g (float[2] x, float[2] w) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
        y = Add (x, w)   z = Atan (w)
    }""")
    inputs = {"x": F([0, 0]), "w": F([5, 6])}
    assert checked(save("m:to_float16()", path), inputs)["y"].tolist() == [5, 6]


UNKNOWN = b"\xc2\x3e\x05hello"  # field 1000


def test_unknown_fields_survive():
    model = onnx.load(DIGITS)
    for part in [
        model,
        model.graph,
        model.graph.node[5],
        model.graph.node[5].attribute[0],
        model.graph.input[0],
    ]:
        part.MergeFromString(UNKNOWN)
    model.graph.node[3].doc_string = "kept"
    changes = "m:with_sizes{batch = 2}:with_weights{['0.bias'] = ts.ones{16}}:to_float16():extract{outputs = 'conv2'}"
    assert Path(save(changes, saved(model))).read_bytes().count(UNKNOWN) == 5
    assert "kept" in [n.doc_string for n in onnx.load("saved.onnx").graph.node]


def test_sizes_and_weights():
    inputs, model = {"images": RANDOM.integers(0, 17, (3, 8, 8), "u1")}, onnx.load(DIGITS)
    bias = next(x for x in model.graph.initializer if x.name == "2.bias")
    bias.CopyFrom(numpy_helper.from_array(np.arange(32, dtype=F), bias.name))
    path = save(
        "m:with_sizes{batch = 3}:with_weights{['2.bias'] = ts.arange(32, {dtype = 'float64'})}"
    )
    assert_close(
        checked(path, inputs)["probabilities"], reference(saved(model), inputs)["probabilities"]
    )
    graph = onnx.load(path).graph
    assert [
        port.type.tensor_type.shape.dim[0].dim_value for port in [*graph.input, *graph.output]
    ] == [3, 3]


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint64",
        "float16",
        "complex64",
        "bfloat16",
        "int4",
        "uint2",
        "float8_e5m2",
        "string",
    ],
)
def test_weights_of_every_kind(dtype):
    kind = object if dtype == "string" else getattr(ml_dtypes, dtype, dtype)
    old, new = (
        np.array(list(map(str, x)) if dtype == "string" else x).astype(kind)
        for x in ([0] * 5, [1, 0, 1, 1, 0])
    )
    saved(model_of([node("Identity", ["w"], ["y"])], {}, ["y"], {"w": old}, opset=21))
    values = (
        lua(list("10110")) if dtype == "string" else f"ts.tensor{{1, 0, 1, 1, 0}}:astype'{dtype}'"
    )
    (stored,) = onnx.load(save(f"m:with_weights{{w = {values}}}", "model.onnx")).graph.initializer
    assert numpy_helper.to_array(stored).tolist() == new.tolist()


def test_cuts_through_a_split_a_weight_and_unknown_lengths():
    text_model("""g (float[4] x) => (float[2] y) <float[2] w = {1, 2}> {
        a, b = Split (x)   c = Add (a, b)   y = Mul (c, w)   u = Unique (x)
    }""")
    inputs = {"x": F([1, 2, 2, 4]), "a": F([10, 20]), "w": F([3, 3])}
    got = checked(
        save("m:extract{inputs = {'a', 'w'}, outputs = {'y', 'u'}}", "model.onnx"), inputs
    )
    assert (got["y"].tolist(), got["u"].tolist()) == ([36, 72], [1, 2, 4])


def test_external_weights(corpus):
    path, inputs = corpus_case(corpus, "rten/mnist")
    expected = reference(path, inputs)
    for source in [path, "saved.onnx"]:  # the second time over itself
        for name, x in checked(save("m:extract{}", source, "{external = true}"), inputs).items():
            assert_close(x, expected[name])
    assert 10 * Path("saved.onnx").stat().st_size < Path("saved.onnx.data").stat().st_size


@pytest.mark.full
def test_past_two_gigabytes():
    rows, last = 600_000, noise(1024)
    with open("weights.bin", "wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    inputs = {"ids": np.int64([5, rows - 1])}
    model = model_of([node("Gather", ["w", "ids"], ["y"])], inputs, ["y"])
    w = model.graph.initializer.add(name="w", dims=[rows, 1024], data_type=1, data_location=1)
    w.external_data.add(key="location", value="weights.bin")
    np.testing.assert_equal(
        checked(save("m:extract{}", saved(model)), inputs)["y"], [0 * last, last]
    )
    Path("saved.onnx.data").unlink()
    assert "must be external" in error_of(script("ts.save('b.onnx', m, {external = false})"))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("ts.save('a.npz', m)", "saved as .onnx"),
        ("ts.save('a.onnx', ts.ones(1))", "ONNX holds a model"),
        ("ts.save('no/such/a.onnx', m)", "no/such/a.onnx"),
        ("m:with_sizes{bach = 1}", "did you mean 'batch'"),
        ("m:with_weights{['0.bias'] = ts.ones{3}}", "is float32 (16), not float32 (3)"),
        ("m:save_reproducer('.', m:example_inputs())", "exists already"),
    ],
)
def test_refusals(code, message):
    Path("precious").touch()
    assert message in error_of(script(code, DIGITS))


def test_a_reproducer():
    inputs = {"images": RANDOM.integers(0, 17, (2, 8, 8), "u1")}
    np.savez("in.npz", **inputs)
    output_of(
        script("m:save_reproducer('part', given, {inputs = 'edges', outputs = 'pooled'})", DIGITS)
    )
    assert tshell("run", "part").stdout == "PASS part\n"
    stored = [
        numpy_helper.to_array(onnx.load_tensor(f"part/test_data_set_0/{kind}_0.pb"))
        for kind in ("input", "output")
    ]
    assert_close(stored[1], inner_values(DIGITS, inputs)["pooled"])
    assert_close(checked("part/model.onnx", {"edges": stored[0]})["pooled"], stored[1])
