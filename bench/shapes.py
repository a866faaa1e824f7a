"""Models as people run them: every input has a shape that has not been seen before."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import Runner, onnx_runtime, peers
from models import STRAYING
from timing import ROUNDS, SETTLE_SECONDS, Shell, duration, row, shell
from zoo import CORPUS, hub, made, pretrained

INPUTS_PER_ROUND = 6
WAKING_SECONDS = 0.1
RANDOM = np.random.default_rng(0)
Inputs = dict[str, Any]


def one_layer(op: str, shape: tuple[int, ...], **attributes: Any) -> Callable[[], Path]:
    def make(path: Path) -> None:
        ports = [
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "c", name])]
            for name in "xy"
        ]
        ports[0][0].type.tensor_type.shape.dim[1].dim_value = shape[op == "Conv"]
        weights = [onnx.numpy_helper.from_array(RANDOM.standard_normal(shape, "f4"), "w")]
        nodes = [onnx.helper.make_node(op, ["x", "w"], ["y"], **attributes)]
        graph = onnx.helper.make_graph(nodes, op, ports[0], ports[1], weights)
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)

    return made(f"one_{op}", make)


def signal(channels: int, index: int) -> Inputs:
    return {"x": RANDOM.standard_normal((1, channels, 20_000 + index), "f4")}


def sentence(index: int) -> Inputs:
    ids = RANDOM.integers(1000, 9000, (1, 40 + index))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def phonemes(index: int) -> Inputs:
    """Without noise, so that each engine makes the same sound."""
    ids = RANDOM.integers(1, 60, (1, 50 + index))
    return {
        "input": ids,
        "input_lengths": np.array([ids.size]),
        "scales": np.array([0, 1, 0], "f4"),
    }


def picture(index: int) -> Inputs:
    height, width = 256 + 32 * (index // 5), 256 + 32 * (index % 5)
    return {"input": 255 * RANDOM.random((1, 3, height, width), "f4")}


def piper() -> Path:
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hub().file_of("rhasspy/piper-voices", name))


CASES: dict[str, tuple[Callable[[], Path], Callable[[int], Inputs]]] = {
    "a dilated convolution": (
        one_layer("Conv", (32, 32, 7), dilations=[3], pads=[9, 9]),
        partial(signal, 32),
    ),
    "a transposed convolution": (
        one_layer("ConvTranspose", (64, 32, 8), strides=[4], pads=[2, 2]),
        partial(signal, 64),
    ),
    "MiniLM": (partial(pretrained, "minilm"), sentence),
    "MiniLM int8": (partial(pretrained, "minilm_int8"), sentence),
    "a Piper voice": (piper, phonemes),
    "YuNet": (lambda: CORPUS / "models/libfacedetection.train/yunet_n_dynamic.onnx", picture),
}

FLOAT_SOURCES = {"MiniLM int8": partial(pretrained, "minilm")}

# The seconds for each input when its shape is new, and when it comes again at once. Before that,
# every engine runs a shape that it knows for a while, so that its threads are awake.
TWICE = """do local new, again, awake = 0, 0, ts.now() + %g
repeat m:run(known) until ts.now() > awake
for _, given in ipairs(inputs) do
local start = ts.now(); m:run(given); local middle = ts.now(); m:run(given)
new, again = new + middle - start, again + ts.now() - middle
end
return new / #inputs .. ' ' .. again / #inputs""".replace("\n", " ")


def hand_over(ours: Shell, inputs: list[Inputs]) -> None:
    ours.ask("do inputs = {}")
    for given in inputs:
        ours.define(given)
        fields = ", ".join(f"{name} = {name}:copy()" for name in given)
        ours.ask(f"do table.insert(inputs, {{{fields}}})")


def mean_time(run: Runner, known: Inputs, inputs: list[Inputs]) -> float:
    time.sleep(SETTLE_SECONDS)
    awake = time.perf_counter() + WAKING_SECONDS
    while time.perf_counter() < awake:
        run(known)
    start = time.perf_counter()
    for given in inputs:
        run(given)
    return (time.perf_counter() - start) / len(inputs)


def compare(label: str, path: Path, make: Callable[[int], Inputs]) -> float:
    """Of several rounds, each with shapes of its own, it shows the one with the median ratio."""
    first = make(ROUNDS * INPUTS_PER_ROUND)
    others = peers(path, 2, first)
    with shell(2) as ours:
        ours.ask(f"do m = ts.open('{path}')")
        hand_over(ours, [first])
        ours.ask("do known = inputs[1]")
        got, expected = ours.value("m:run(known)[m.outputs[1].name]"), others["ORT"](first)[0]
        limit = 1e-3 * np.linalg.norm(expected)
        if label in FLOAT_SOURCES:
            exact = onnx_runtime(FLOAT_SOURCES[label](), 2)(first)[0]
            limit = STRAYING * np.linalg.norm(expected - exact)
            expected = exact
        error = np.linalg.norm(got - expected)
        assert error <= limit, f"{label} differs by {error}, and may by {limit}"
        rounds = []
        for start in range(ROUNDS):
            inputs = [make(start + ROUNDS * i) for i in range(INPUTS_PER_ROUND)]
            hand_over(ours, inputs)
            time.sleep(SETTLE_SECONDS)
            new, again = map(float, ours.ask(TWICE % WAKING_SECONDS).split())
            best, name = min((mean_time(run, first, inputs), name) for name, run in others.items())
            rounds.append((new / best, new, again, best, name))
    ratio, new, again, best, name = sorted(rounds)[ROUNDS // 2]
    row(label, duration(new), f"{new / again:.2f}", f"{duration(best)} {name}", f"{ratio:.2f}")
    return ratio


def shapes() -> None:
    row("A new shape each time, 2 threads", "tshell", "over warm", "fastest peer", "ratio")
    ratios = []
    for label, (find, make) in CASES.items():
        if os.environ.get("ONLY", "") not in label:
            continue
        if find().exists():
            ratios.append(compare(label, find(), make))
        else:
            print(f"skipped: {label}, which is under TSHELL_CORPUS")
    if ratios:
        row("geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}")
