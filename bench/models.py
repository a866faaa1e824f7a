"""Models: warm beside ONNX Runtime and OpenVINO, from a cold start, and as they grow."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from engines import onnx_runtime, peers
from timing import TSHELL, Shell, duration, in_turn, python_timer, row, shell
from zoo import Case, cases, pretrained, quantised_cases

LOAD = (
    "m, given = ts.open('%s'), {}; "
    "for name, v in pairs(ts.open('%s')) do given[name] = v:read() end"
)

# Each prints its peak memory in kB. Python's own, once it has imported, is taken off.
FIRST_ANSWER = (
    LOAD
    + "; m:run(given); "
    + "return tonumber(io.open('/proc/self/status'):read('a'):match('VmHWM:%%s*(%%d+)'))"
)
PYTHON_ANSWER = """import re, sys, numpy, onnxruntime
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
options, before = onnxruntime.SessionOptions(), peak()
options.log_severity_level = 3
onnxruntime.InferenceSession(sys.argv[1], options).run(None, dict(numpy.load(sys.argv[2])))
print(peak() - before)"""

# ONNX Runtime's sigmoid is off by up to this much however small its result is.
SIGMOID_STEP = 2**-22


# A quantised model may stray from its float source this many times as far as in ONNX Runtime. One
# rounding that goes the other way spreads, so the two cannot be held to each other.
STRAYING = 1.15


def require_agreement(case: Case, ours: Shell, given: dict[str, Any], expected: list[Any]) -> None:
    exact = onnx_runtime(case.source(), 1)(given) if case.source else None
    for i, peer in enumerate(expected):
        if not isinstance(peer, np.ndarray):
            continue
        got = ours.value(f"m:run(given)[m.outputs[{i + 1}].name]")
        assert got.shape == peer.shape, f"{case.label} differs in shape"
        if exact:
            error, limit = (
                np.linalg.norm(got - exact[i]),
                STRAYING * np.linalg.norm(peer - exact[i]),
            )
        else:
            error, limit = (
                abs(got - peer).max(),
                max(case.tolerance * abs(peer).max(), SIGMOID_STEP),
            )
        assert error <= limit, f"{case.label} differs by {error}, and may by {limit}"


def warm_times(case: Case, threads: int) -> tuple[list[float], str]:
    """Ours and that of the faster peer, and its name."""
    with shell(threads) as ours:
        given = case.write_inputs(ours.folder / "in.npz")
        others = peers(case.find(), threads, given)
        ours.ask("do " + LOAD % (case.find(), "in.npz"))
        require_agreement(case, ours, given, others["ORT"](given))
        timers = [
            python_timer("run(given)", {"run": run, "given": given}) for run in others.values()
        ]
        own, *times = in_turn([ours.timer("m:run(given)"), *timers])
    best, name = min(zip(times, others, strict=True))
    return [own, best], name


def summarize(ratios: list[list[float]]) -> None:
    ways: dict[str, Any] = {"geometric mean": statistics.geometric_mean, "worst": max}
    for label, combine in ways.items():
        row(
            label,
            *(
                cell
                for column in zip(*ratios, strict=True)
                for cell in ["", "", f"{combine(column):.2f}"]
            ),
        )


def compared(label: str, pairs: list[list[float]], texts: list[Any]) -> list[float]:
    cells = [
        cell
        for (a, b), text in zip(pairs, texts, strict=True)
        for cell in [text(a), text(b), f"{a / b:.2f}"]
    ]
    row(label, *cells)
    return [a / b for a, b in pairs]


def compare_warm(title: str, chosen: Iterable[Case]) -> None:
    row(title, "1 thread", "faster peer", "ratio", "2 threads", "faster peer", "ratio")
    ratios = []
    for case in chosen:
        pairs, names = zip(*(warm_times(case, threads) for threads in (1, 2)), strict=True)
        ratios.append(compared(f"{case.label} ({'/'.join(names)})", list(pairs), [duration] * 2))
    summarize(ratios)


def models() -> None:
    compare_warm("Warm, floats", cases())


def int8() -> None:
    compare_warm("Warm, int8", quantised_cases())


def first_answer(command: list[Any]) -> list[float]:
    """The least of three, in seconds and in bytes."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        kilobytes = int(subprocess.check_output(command))
        runs.append([time.perf_counter() - start, 1024.0 * kilobytes])
    return [min(column) for column in zip(*runs, strict=True)]


def cold() -> None:
    row("To the first answer", "tshell", "Python", "ratio", "peak", "ORT's", "ratio")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for case in [*cases(), *quantised_cases()]:
            paths = case.find(), Path(folder, "in.npz")
            case.write_inputs(paths[1])
            ours = first_answer([TSHELL, "-e", FIRST_ANSWER % paths])
            theirs = first_answer([sys.executable, "-c", PYTHON_ANSWER, *paths])
            pairs = [list(pair) for pair in zip(ours, theirs, strict=True)]
            ratios.append(
                compared(case.label, pairs, [duration, lambda size: f"{size / 1e6:.0f} MB"])
            )
    summarize(ratios)


def long_model(path: Path, layers: int) -> None:
    make, nodes = onnx.helper.make_node, []
    for i in range(layers):
        nodes += [
            make("MatMul", [f"x{i}", "w"], [f"y{i}"]),
            make("Add", [f"y{i}", f"x{i}"], [f"z{i}"]),
            make("Tanh", [f"z{i}"], [f"x{i + 1}"]),
        ]
    ports = [
        [onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [4, 16])]
        for i in (0, layers)
    ]
    weights = [onnx.numpy_helper.from_array(np.eye(16, dtype="f4"), "w")]
    graph = onnx.helper.make_graph(nodes, "long", ports[0], ports[1], weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)


def scaling() -> None:
    row("Ten times the work, loading too", "once", "ten times", "ratio")
    with shell(2) as ours:
        for layers in (3_000, 30_000):
            long_model(ours.folder / f"{layers}.onnx", layers)
        run = (
            "(function() local m <close> = ts.open('%s'); return m:run(m:example_inputs{%s}) end)()"
        )
        for label, calls in {
            "9,000 nodes": [run % (f"{n}.onnx", "") for n in (3_000, 30_000)],
            "ResNet-50, a batch of 2": [
                run % (pretrained("resnet50"), f"batch = {n}") for n in (2, 20)
            ],
            "MiniLM, a batch of 8": [
                run % (pretrained("minilm"), f"batch = {n}, sequence_length = 128") for n in (8, 80)
            ],
        }.items():
            once, tenfold = in_turn([ours.timer(call) for call in calls])
            row(label, duration(once), duration(tenfold), f"{tenfold / once:.1f}")
