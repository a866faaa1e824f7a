"""Models as stateful modules, against ONNX Runtime fed by hand."""

import numpy as np
import onnxruntime
import pytest
import soundfile
from harness import error_of, lua, output_of, tshell
from onnx import helper, numpy_helper
from onnx_tools import model_of, node, noise, port, saved


def session(path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options)


def streamed(path, prepare, call, steps, device="cpu"):
    np.save("steps.npy", steps)
    output_of(f"""local m, ys = ts.open({lua(path)}, {{device = "{device}"}}), {{}}; {prepare}
      for i, x in pairs(ts.open("steps.npy")) do ys[i + 1] = {call} end
      ts.save("out.npy", ts.stack(ys))""")
    return np.load("out.npy")


@pytest.mark.parametrize("name", ["silero_vad.onnx", "silero_vad_16k_op15.onnx"])
@pytest.mark.parametrize("batch", [1, 3])
def test_silero(corpus, device, name, batch):
    folder = corpus / "models" / "silero-vad"
    speech = soundfile.read(folder / "test.wav", dtype="float32")[0]
    steps = (
        speech[: len(speech) // (576 * batch) * 576 * batch].reshape(batch, -1, 576).swapaxes(0, 1)
    )
    steps = steps if device == "cpu" else steps[:2]
    peer, state, expected = session(folder / name), np.zeros((2, batch, 128), "f4"), []
    for x in steps:
        y, state = peer.run(None, {"input": x, "state": state, "sr": np.array(16000)})
        expected.append(y)
    got = streamed(folder / name, f"m:enable_statefulness({batch})", "m(x, 16000)", steps, device)
    np.testing.assert_allclose(got, expected, 0, 1e-4)


def test_dtln(corpus):
    path, steps = corpus / "models" / "DTLN" / "model_1.onnx", abs(noise(50, 1, 1, 257))
    peer, state, expected = session(path), np.zeros((1, 2, 128, 2), "f4"), []
    for x in steps:
        y, state = peer.run(None, {"input_2": x, "input_3": state})
        expected.append(y)
    declare = 'm:register_state{input = "input_3", output = "tf_op_layer_stack_2"}'
    assert declare in error_of("files[1]:enable_statefulness()", path)
    np.testing.assert_allclose(
        streamed(path, declare + ":enable_statefulness()", "m(x)", steps), expected, 0, 1e-4
    )
    assert "no batch of 3" in error_of(
        f"local m = files[1]; {declare}:enable_statefulness(3)", path
    )


def total(state="state", renewed="stateN", shape=(2, "batch", 1), x_shape=("batch", 1)):
    """Adds its input to its state, and gives the first row of that."""
    x = np.zeros((1, 1), "f4")
    nodes = [node("Add", ["x", state], [renewed]), node("Gather", [renewed, "zero"], ["y"])]
    model = model_of(
        nodes, {"x": x, state: x}, [], {"zero": 0}, shapes={"x": x_shape, state: shape}
    )
    model.graph.output.extend([port("y", x, x_shape), port(renewed, x, shape)])
    return saved(model, "m.onnx")


@pytest.mark.parametrize(
    ("state", "renewed"),
    [("state", "stateN"), ("h", "hn"), ("c0", "cn"), ("state_in", "state_out")],
)
def test_the_usual_pairs(state, renewed):
    assert f"{state} <- {renewed}, batch axis 1" in output_of("m", total(state, renewed))
    code = f"m:enable_statefulness(3); m{{{{1}}, {{2}}, {{3}}}}; return select('#', m{{{{1}}}}), m['{state}'].shape, m:run{{x = {{{{0}}}}}}.y:sum()"
    assert output_of(code, "m.onnx") == "1\t(2, 3, 1)\t9.0"


@pytest.mark.parametrize(
    ("options", "message", "cure"),
    [
        (
            {"shape": (None, None, 1)},
            "its batch axis cannot be told",
            "output = 'stateN', batch_axis = 1, default = ts.zeros{2, 1}",
        ),
        (
            {"shape": ("layers", "batch", 1)},
            "the length of axis 0 is not declared",
            "output = 'stateN', default = ts.zeros{2, 1}",
        ),
        ({"renewed": "other"}, "'state' may be a state", "output = 'other'"),
    ],
)
def test_an_unsure_guess_asks(options, message, cure):
    error = error_of("m:enable_statefulness(2)", total(**options))
    assert message in error and "register_state" in error
    assert (
        output_of(
            f"m:register_state{{input = 'state', {cure}}}:enable_statefulness(2); m{{{{1}}}}; return m{{{{1}}}}:sum(), m.state.shape",
            "m.onnx",
        )
        == "4.0\t(2, 2, 1)"
    )


def counting(pairs, metadata=None):
    """Adds 1 to each state. `pairs` has the output, the dtype and the declared shape of each."""
    x = np.zeros((1, 2), "f4")
    model = model_of([node("Neg", ["x"], ["x_out"])], {"x": x}, [], shapes={"x": ("N", 2)})
    model.graph.output.append(port("x_out", x, ("N", 2)))
    for name, (renewed, dtype, shape) in pairs.items():
        one = numpy_helper.from_array(np.ones((), dtype), f"{name} one")
        model.graph.initializer.append(one)
        model.graph.node.append(node("Add", [name, one.name], [renewed]))
        model.graph.input.append(port(name, x.astype(dtype), shape))
        model.graph.output.append(port(renewed, x.astype(dtype), shape))
    helper.set_model_props(model, metadata or {})
    return saved(model, "m.onnx")


def nemo(name, *lengths):
    return [f"{name}_dynamic_axes_{i + 1}" if n is None else n for i, n in enumerate(lengths)]


@pytest.mark.parametrize(
    ("pairs", "metadata", "shapes"),
    [
        (
            {
                "cached_key_0": ("new_cached_key_0", "f4", (5, "N", 2)),
                "cached_len_0": ("new_cached_len_0", "i8", (2, "N")),
                "embed_states": ("new_embed_states", "f4", ("N", 4)),
                "processed_lens": ("new_processed_lens", "i8", ("N",)),
            },
            {},
            [(5, 3, 2), (2, 3), (3, 4), (3,)],
        ),
        (
            {
                name: (renewed, dtype, nemo(name, *lengths))
                for name, renewed, dtype, lengths in [
                    ("cache_last_channel", "cache_last_channel_next", "f4", (None, 2, None, 4)),
                    ("cache_last_time", "cache_last_time_next", "f4", (None, 2, 4, None)),
                    ("cache_last_channel_len", "cache_last_channel_next_len", "i8", (None,)),
                ]
            },
            {"cache_last_channel_dim2": "7", "cache_last_time_dim3": "8"},
            [(3, 2, 7, 4), (3, 2, 4, 8), (3,)],
        ),
    ],
    ids=["zipformer", "nemo"],
)
def test_the_states_of_speech_models(pairs, metadata, shapes):
    code = "m:enable_statefulness(3); m(ts.ones{3, 2}); m(ts.ones{3, 2}); ts.save('s.npz', m:snapshot())"
    output_of(code, counting(pairs, metadata))
    states = np.load("s.npz")
    for (name, (_, dtype, _)), shape in zip(pairs.items(), shapes, strict=True):
        np.testing.assert_array_equal(states[name], np.full(shape, 2, dtype), strict=True)


def test_lengths_that_pass_through_are_no_state():
    pairs = {"state": ("state_out", "f4", ("N", 2)), "lengths": ("lengths_out", "i8", ("N",))}
    assert output_of("#m.state_pairs, m.state_pairs[1].input", counting(pairs)) == "1\tstate"


def test_switched_off():
    done = tshell(
        "-e",
        "m{{1}, {2}}; return m{{1}, {2}}:sum(), select('#', m({{1}}, ts.zeros{2, 1, 1})), m.is_stateful",
        total(),
    )
    assert done.stdout == "3.0\t2\tfalse\n" and done.stderr.count("is not stateful") == 1


def test_streams_snapshots_and_failures():
    code = """local a, b = m:enable_statefulness(), m:stream():enable_statefulness()
      a{{1}}; ts.save("s.npz", a:snapshot()); b{{10}}
      local parent = ts.nn.Sequential(a, error)
      assert(not pcall(parent, {{5}}) and not pcall(a, {{1, 2, 3}}))
      print(a{{1}}:item(), b{{1}}:item(), b:restore("s.npz"){{0}}:item(), parent:states()())
      b:close(); a.state = ts.full({2, 1, 1}, 7.0); return a{{1}}:item()"""
    words = output_of(code, total()).split()
    assert words[:4] == ["2.0", "11.0", "1.0", "0.state"] and words[-1] == "8.0"


def test_an_output_that_feeds_the_only_input():
    x = np.zeros((1, 2), "f4")
    model = model_of([node("Add", ["x", "x"], ["y"])], {"x": x}, [])
    model.graph.output.append(port("y", x))
    code = "m:register_state{input = 'x', output = 'y', default = {{1, 2}}}:enable_statefulness(); m(); m(); return m.x:sum()"
    assert output_of(code, saved(model, "m.onnx")) == "12.0"


def test_a_merged_decoder():
    """Its logits tell what it was fed."""

    def branch(*nodes):
        names = [n.output[0] for n in nodes]
        return helper.make_graph(
            nodes, "branch", [], [helper.make_empty_tensor_value_info(n) for n in names]
        )

    own, heard = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
    first = branch(
        node("Identity", ["new"], ["a"]),
        node("Identity", ["encoder_hidden_states"], ["b"]),
        node("Neg", ["new"], ["c"]),
    )
    later = branch(
        node("Concat", [own, "new"], ["d"], axis=1),
        node("Identity", ["nothing"], ["e"]),
        node("Mul", [heard, "new"], ["f"]),
    )
    nodes = [
        node("Cast", ["input_ids"], ["new"], to=1),
        node(
            "If",
            ["use_cache_branch"],
            ["present.0.decoder.key", "present.0.encoder.key", "logits"],
            then_branch=later,
            else_branch=first,
        ),
    ]
    x = np.zeros((1, 1), "f4")
    inputs = {
        "input_ids": x.astype("i8"),
        "encoder_hidden_states": x,
        own: x,
        heard: x,
        "use_cache_branch": np.array([True]),
    }
    model = model_of(
        nodes,
        inputs,
        [],
        {"nothing": x[:0]},
        shapes={own: ("batch", "past"), heard: ("batch", "encoder_length")},
    )
    model.graph.output.extend(port(name, x, ("a", "b")) for name in nodes[1].output)
    code = f"m:enable_statefulness(); for i = 2, 4 do print(m({{{{i}}}}, {{{{10 * i}}}}):item()) end; return m['{own}']:sum()"
    assert output_of(code, saved(model, "m.onnx")).split() == ["-2.0", "60.0", "80.0", "9.0"]


def test_masks_and_positions_advance(corpus):
    path = corpus / "models" / "onnxruntime-genai" / "tiny-random-gpt2-fp32_past.onnx"
    ids, mask = (
        np.int32([[0, 0, 5, 6, 7, 8], [1, 2, 3, 4, 9, 10]]),
        np.int32([[0, 0, 1, 1, 1, 1], [1] * 6]),
    )
    inputs = {
        "input_ids": ids,
        "attention_mask": mask,
        "position_ids": np.maximum(mask.cumsum(1, "i4") - 1, 0),
    }
    expected = session(path).run(
        ["logits"], inputs | {f"past_{i}": np.zeros((2, 2, 4, 0, 8), "f4") for i in range(5)}
    )[0]
    prepare = f"m:enable_statefulness(2):run{{input_ids = {lua(ids[:, :4].tolist())}, attention_mask = {lua(mask[:, :4].tolist())}}}"
    got = streamed(path, prepare, "m(x)", ids[:, 4:].T[..., None])
    np.testing.assert_allclose(got[:, :, 0].swapaxes(0, 1), expected[:, 4:], 0, 1e-5)
