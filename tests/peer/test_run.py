"""The command `tshell run`."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from harness import output_of, tshell
from onnx import helper
from onnx_tools import folder_of, model_of, node, noise, port, reference, saved, write_tensor

X, Y = noise(2, 3), noise(2, 3)
SUBTRACT = model_of([node("Sub", ["x", "y"], ["z"], "minus")], {"x": X, "y": Y}, ["z"])


def run(*words, status=0):
    done = tshell("run", *words)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def changed(x, value):
    x = x.copy()
    x[1, 2] = value
    return x


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        (changed(X - Y, 50), r"1 of 6 wrong; the worst, at \[1, 2\], is \S+ and should be 50"),
        (changed(X - Y + 1, np.nan), r"6 of 6 wrong; the worst, at \[1, 2\], .* should be -?nan"),
        ((X - Y).reshape(3, 2), r"it is float32 \(2, 3\) and should be float32 \(3, 2\)"),
        ((X - Y)[None], r"should be float32 \(1, 2, 3\)"),
        ((X - Y).astype("f8"), r"should be float64"),
    ],
)
def test_a_wrong_output_fails(expected, message):
    folder_of("case", SUBTRACT, {"x": X, "y": Y}, {"z": expected})
    assert re.search("FAIL case: output 'z': .*" + message, run("case", status=1).stdout)
    np.savez("in.npz", x=X, y=Y), np.savez("z.npz", z=expected)
    assert re.search(
        message, run("case/model.onnx", "-i", "in.npz", "--expect", "z.npz", status=1).stdout
    )


def test_tolerances():
    folder_of("near", SUBTRACT, {"x": X, "y": Y}, {"z": (X - Y) * np.float32(1.0009)})
    folder_of("far", SUBTRACT, {"x": X, "y": Y}, {"z": (X - Y) * np.float32(1.0011)})
    assert run("near", "far", status=1).stdout.splitlines()[::2] == [
        "PASS near",
        "1 passed, 1 failed",
    ]
    run("far", "--rtol", "2e-3"), run("far", "--atol", "1"), run("near", "--rtol", "0", status=1)
    assert "near" not in run("far", "near", "--fail-fast", status=1).stdout


def test_every_data_set_is_checked():
    folder_of("case", SUBTRACT, {"x": X, "y": Y}, {"z": X - Y}, 2)
    folder_of("case", SUBTRACT, {"y": Y, "x": X}, {"z": X - Y}, 3)
    folder_of("case", SUBTRACT, {"": X, "other": Y}, {"": X - Y}, 4)
    run("case/")
    folder_of("case", SUBTRACT, {"x": X, "y": Y}, {"z": X}, 10)
    assert "case: test_data_set_10: output" in run("case", status=1).stdout


def test_a_folder_with_inputs_json():
    for name, x in {"x": X, "y": Y, "z": X - Y, "w": X}.items():
        write_tensor(f"models/named/data/{name}.pb", name, x)
    saved(SUBTRACT, "models/named/net.onnx")
    listing = {
        "modelpath": "net.onnx",
        "inputs": ["data/y.pb", "data/x.pb"],
        "outputs": ["data/z.pb"],
    }
    path = Path("models/named/inputs.json")
    path.write_text(json.dumps(listing))
    assert run("named").stdout == "PASS named\n"
    for text, message in [
        (json.dumps(listing | {"outputs": ["data/w.pb"]}), "nothing named 'w'"),
        (json.dumps(listing | {"outputs": []}), "no expected outputs"),
        (json.dumps(listing | {"inputs": "x"}), "a list of paths"),
        (json.dumps(listing | {"inputs": ["gone.pb"]}), "gone.pb"),
        (json.dumps(listing)[:-1], "ends too soon"),
        ("[]", "needs the keys"),
    ]:
        path.write_text(text)
        assert message in run("named", status=1).stdout


def test_dumps_stay_apart_and_inside():
    names = ["a/b", "a_b", "A_B", "../../up", "/top", ".", "x" * 400, "x" * 401, "index"]
    nodes = [node("Add", [last, "x"], [name]) for last, name in zip(["x", *names], names)]
    os.makedirs("deep/down"), os.chdir("deep/down")
    folder_of("case", model_of(nodes, {"x": X}, ["a_b"]), {"x": X}, {"a_b": X + X + X})
    lines = run("case", "-v", "2").stdout.splitlines()
    assert len(lines) == len(names) + 1
    assert re.fullmatch(
        r" *[\d.]+ ms  Add_0  Add\(float32 \(2, 3\), float32 \(2, 3\)\) -> float32 \(2, 3\)",
        lines[0],
    )
    index = json.loads(Path("outputs/case/index.json").read_text())
    assert [entry["value"] for entry in index] == names
    assert (
        len({entry["file"].lower() for entry in index})
        == len(list(Path("../..").rglob("*.npy")))
        == len(names)
    )
    for i, entry in enumerate(index):
        np.testing.assert_allclose(np.load("outputs/case/" + entry["file"]), X * (i + 2), 1e-6)


def test_level_four_looks_inside():
    true = np.array(True)
    body = helper.make_graph(
        [node("Neg", ["v"], ["w"], "inner")],
        "body",
        [port("i", np.int64(0)), port("c", true), port("v", X)],
        [port("c", true), port("w", X)],
    )
    saved(
        model_of(
            [node("Loop", ["n", "", "x"], ["y"], "outer", body=body)],
            {"x": X},
            ["y"],
            {"n": np.int64(3)},
        )
    )
    assert "inner" not in run("model.onnx", "-v", "2").stdout
    assert run("model.onnx", "-v", "4", "--dump", "here").stdout.count("outer/inner") == 3
    assert len(list(Path("here").glob("*.npy"))) == 4


def partly_supported():
    nodes = [
        node("First", ["x"], ["a"], "same", domain="mine", size=3),
        node("Second", ["a"], ["b"], domain="mine"),
        node("Neg", ["x"], ["same"], 'odd "name"'),
    ]
    np.save("x.npy", X)
    return saved(model_of(nodes, {"x": X}, ["b", "same"]))


def test_what_does_not_depend_on_a_missing_operator_runs():
    done = run(partly_supported(), "-i", "x.npy", "-o", "out.npz", status=1)
    assert "unsupported operators: mine.First, mine.Second" in done.stderr
    np.testing.assert_equal(dict(np.load("out.npz")), {"same": -X})
    done = run("model.onnx", "--fail-fast", "-v", "1", status=1)
    assert "mine.First, mine.Second" in done.stderr and not done.stdout
    assert "mine.Second" in tshell("-e", "ts.open('model.onnx', {fail_fast = true})").stderr


@pytest.mark.parametrize("flags", [[], ["--fail-fast"]])
def test_graphs(flags):
    graph = json.loads(run(partly_supported(), "--graph", "json", *flags, status=1).stdout)
    label = [(n["name"], n["node_type"][0]) for n in graph["nodes"]]
    edges = {(label[a], label[b], kind) for a, b, kind in graph["edges"]}
    assert (
        len(edges) == 6
        and {(("x", "I"), ("same", "O"), "input"), (('odd "name"', "O"), ("same", "I"), "output")}
        < edges
    )
    assert graph["nodes"][label.index(("same", "O"))]["attributes"] == {"size": 3}
    assert graph["nodes"][label.index(("x" if flags else "same", "I"))]["shape"] == [2, 3]
    dot = run("model.onnx", "--graph", "dot", *flags, status=1).stdout
    assert dot.startswith("digraph") and dot.count("->") == 6 and r"odd \"name\"" in dot


def test_results_as_json():
    report = json.loads(run(saved(SUBTRACT), "--json", "--bench", "3").stdout)
    (result,) = report["results"]
    assert report["passed"] == 1 and result["outputs"] == [
        {"name": "z", "dtype": "float32", "shape": [2, 3]}
    ]
    assert (
        result["bench"]["runs"] == 3 and 0 < result["bench"]["least"] <= result["bench"]["median"]
    )


def test_made_up_inputs():
    ids, cache = np.zeros((1, 1), "i8"), noise(1, 2, 1, 4)
    inputs = {
        "input_ids": ids,
        "attention_mask": ids,
        "position_ids": ids,
        "past_key_values.0.key": cache,
        "use_cache_branch": np.array([True]),
    }
    shapes = dict.fromkeys(list(inputs)[:3], ["batch_size", "sequence_length"])
    shapes |= {
        "attention_mask": ["batch_size", "past_sequence_length + 1"],
        "past_key_values.0.key": ["batch_size", 2, "past_sequence_length", 4],
    }
    saved(
        model_of(
            [node("Gather", ["table", "input_ids"], ["y"])],
            inputs,
            ["y"],
            {"table": noise(7, 2)},
            shapes=shapes,
        )
    )
    output_of(
        "ts.save('in.npz', ts.open('model.onnx'):example_inputs{batch = 3, sequence_length = 50})"
    )
    made = np.load("in.npz")
    assert {*made["input_ids"].ravel()} == {*range(7)} and made["past_key_values.0.key"].shape == (
        3,
        2,
        0,
        4,
    )
    assert (
        (made["attention_mask"] == np.ones((3, 50))).all()
        and (made["position_ids"] == np.arange(50)).all()
        and not made["use_cache_branch"]
    )
    run("model.onnx", "--dim", "batch_size=3", "--dim", "sequence_length=50", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), reference("model.onnx", dict(made)))
    assert "did you mean 'batch_size'" in run("model.onnx", "--dim", "batchsize=3", status=1).stderr


@pytest.mark.slow_to_simulate
def test_every_real_model_runs_without_inputs(corpus):
    assert run(*corpus.rglob("*.onnx")).stdout.endswith("14 passed, 0 failed\n")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["m", "-v", "3"],
        ["m", "--graph", "png"],
        ["m", "--rtol", "x"],
        ["m", "--bench", "0"],
        ["m", "--dim", "n"],
        ["m", "m", "-o", "o.npz"],
        [".", "-i", "x.npy"],
    ],
)
def test_wrong_usage(words):
    run(*words, status=2)


@pytest.mark.parametrize(
    "words",
    [
        ["run", "model.onnx", "--rtol", "1"],
        ["run", "model.onnx", "-v", "1", "--dump", "values"],
        ["-q", "info", "model.onnx"],
    ],
)
def test_flags_that_would_have_no_effect(words):
    Path("model.onnx").touch()
    done = tshell(*words)
    assert done.returncode == 2 and "no effect" in done.stderr
