"""The C API from many threads, through tests/api/threads.c. `./dev test races` runs these under
ThreadSanitizer, whose reports fail that program."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, TSHELL, sanitizer_runtime
from model_tools import CORPUS_MODELS, assert_close, corpus_case
from onnx import helper
from onnx_tools import folder_of, model_of, node, noise, reference, saved

RUNS_IN_A_WAVE = 7  # of each case by each thread

# These take minutes under ThreadSanitizer.
LARGE = [name for name in CORPUS_MODELS if re.search("RFB|magika|resolution|SqueezeNet", name)]


@pytest.fixture(scope="module")
def program():
    build = Path(TSHELL).parent
    make = ["flock", build / "Makefile", "make", "-s", "-C", build, "tests/api_threads"]
    done = subprocess.run(make, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    def run(cases, device="cpu", threads=6, waves=1, mood="calm"):
        words = [device, str(threads), str(waves), mood, *(case.folder for case in cases)]
        done = subprocess.run(
            [build / "tests/api_threads", *words],
            capture_output=True,
            text=True,
            timeout=3000,
            env=os.environ | {"OMP_NUM_THREADS": "3"},
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


class Case:
    """A model with two sets of inputs, as the program reads them, and ONNX Runtime's outputs."""

    def __init__(self, name, path, inputs, share=1e-4):
        self.folder, self.share = Path(name), share
        self.folder.mkdir()
        self.expected = []
        for number, given in enumerate([inputs, {k: other(x) for k, x in inputs.items()}]):
            packed = b"".join(x.tobytes() for x in given.values())
            (self.folder / f"inputs.{number}").write_bytes(packed)
            outputs = reference(path, given)
            self.expected.append({k: x for k, x in outputs.items() if isinstance(x, np.ndarray)})
        with open(self.folder / "ports.txt", "w") as ports:
            print(path, file=ports)
            for key, x in inputs.items():
                dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
                print("in", key, x.nbytes, dtype, x.ndim, *x.shape, file=ports)
            for key, x in self.expected[0].items():
                print("out", key, x.nbytes, file=ports)

    def take_results(self, number):
        """A record for each run on that set of inputs."""
        layout = np.dtype([(key, x.dtype, x.shape) for key, x in self.expected[number].items()])
        paths = list(self.folder.glob(f"outputs.{number}.*"))
        results = np.concatenate([np.fromfile(path, layout) for path in paths])
        for path in paths:
            path.unlink()
        return results

    def take_judged(self, runs):
        """The results for each set of inputs, once they agree with ONNX Runtime."""
        taken = [self.take_results(number) for number in (0, 1)]
        assert len(taken[0]) + len(taken[1]) == runs
        for results, expected in zip(taken, self.expected):
            for result in results:
                for key, x in expected.items():
                    assert_close(result[key], x, self.share, f"{self.folder}: {key}")
        return taken


def other(x):
    """Other values of the same kind, so that one thread's result cannot pass for another's."""
    return x[..., ::-1].copy() if x.ndim else x


def made(name, nodes, x, weights=None):
    model = model_of(nodes, {"x": x}, ["y"], weights)
    return Case(name, saved(model, f"{name}.onnx"), {"x": x})


def chain(size):
    steps = zip(["Neg", "Abs", "Tanh", "Neg", "Exp"], "xabcd", "abcdy")
    return made("chain", [node(op, [x], [y]) for op, x, y in steps], noise(size))


def digits(images):
    path = ROOT / "examples/digits.onnx"
    pixels = np.random.default_rng(0).integers(0, 17, (images, 8, 8), "u1")
    return Case("digits", path, {"images": pixels})


def through_libraries(side):
    """FFTW, LAPACK and oneDNN. On a card, the first two are visits to the host."""
    matrices = np.eye(side, dtype="f4") + noise(2, side, side) / side
    convolution = [  # constant weights would be packed for tshell's own loops
        node("ReduceMax", ["x"], ["most"], keepdims=0),
        node("Mul", ["w", "most"], ["scaled"]),
        node("Conv", ["x", "scaled"], ["y"]),
    ]
    return [
        made("dft", [node("DFT", ["x"], ["y"], axis=1)], noise(side, 64, 2)),
        made("det", [node("Det", ["x"], ["y"])], matrices),
        made("conv", convolution, noise(1, 8, side // 2, side // 2), {"w": noise(8, 8, 3, 3)}),
    ]


def mapped():
    """Its file is large enough to be mapped, and so is on the list of watched files."""
    nodes = [node("Gather", ["w", "x"], ["y"])]
    return made("mapped", nodes, np.arange(100), {"w": noise(70_000, 4)})


def assert_as_alone(program, cases, device="cpu", threads=6, waves=2):
    program(cases, device, threads, waves)
    together = [case.take_judged(threads * waves * RUNS_IN_A_WAVE) for case in cases]
    program(cases, device, threads=1)
    for case, taken in zip(cases, together):
        for results, alone in zip(taken, case.take_judged(RUNS_IN_A_WAVE)):
            assert {x.tobytes() for x in results} <= {x.tobytes() for x in alone}, case.folder


def assert_bears_changes(program, cases, device, threads):
    x = noise(20_000)
    nodes = [node("Neg", ["x"], ["a"]), node("Abs", ["a"], ["y"])]
    folder_of("checked", model_of(nodes, {"x": x}, ["y"]), {"x": x}, {"y": abs(x)})
    printed = program(cases, device, threads, mood="restless")
    for case in cases:
        case.take_judged(threads * RUNS_IN_A_WAVE)
    assert len(re.findall(r"^.*Neg.*\n.*Abs.*\nPASS checked$", printed, re.M)) == threads, printed


def test_threads_get_what_one_thread_gets(program):
    assert_as_alone(program, [chain(200_000), digits(64), mapped(), *through_libraries(128)])


def test_workers_and_folders_change_meanwhile(program):
    cases = [chain(200_000), digits(64), *through_libraries(128)]
    assert_bears_changes(program, cases, "cpu", threads=6)


def of_corpus(corpus, names):
    return [
        Case(f"case{number}", *corpus_case(corpus, name), 2e-2 if "fp16" in name else 1e-3)
        for number, name in enumerate(names)
    ]


def test_models_of_the_corpus(program, corpus):
    names = [name for name in CORPUS_MODELS if name not in LARGE]
    assert_as_alone(program, of_corpus(corpus, names), threads=4, waves=1)


@pytest.mark.full
def test_large_models_of_the_corpus(program, corpus):
    assert_as_alone(program, of_corpus(corpus, LARGE), threads=4, waves=1)


@pytest.mark.usefixtures("simulator")
def test_models_of_the_corpus_on_a_simulated_card(program, corpus):
    names = ["onnxruntime-inference-examples/mnist", "sklearn-onnx/logreg_iris"]
    assert_as_alone(program, of_corpus(corpus, names), "cuda", threads=3, waves=1)


@pytest.mark.usefixtures("simulator")
def test_threads_share_a_simulated_card(program):
    assert_as_alone(program, [chain(300), digits(1), *through_libraries(12)], "cuda", threads=4)


@pytest.mark.usefixtures("simulator")
def test_models_move_to_and_from_a_simulated_card(program):
    assert_bears_changes(program, [chain(300), digits(1)], "cuda", threads=4)


def test_no_two_threads_draw_the_same_numbers(program):
    case = made("random", [node("RandomUniformLike", ["x"], ["y"])], noise(100_000))
    program([case])
    drawn = np.concatenate([case.take_results(number)["y"] for number in (0, 1)])
    assert len(np.unique(drawn[:, :8], axis=0)) == len(drawn) == 6 * RUNS_IN_A_WAVE
    assert abs(drawn.mean() - 0.5) < 0.01


def test_a_thread_that_ends_leaves_no_memory_behind(program):
    if sanitizer_runtime():
        pytest.skip("a sanitised build recycles no blocks, and has an allocator of its own")
    names = [f"v{i}" for i in range(500)]
    nodes = [node("Add", ["x", "w" + name], [name]) for name in names]
    weights = {"w" + name: noise(2) for name in names}
    case = made("wide", [*nodes, node("Concat", names, ["y"], axis=0)], noise(2), weights)
    heap = [int(n) for n in re.findall(r"heap (\d+)", program([case], threads=4, waves=20))]
    assert heap[-1] - heap[4] < 200_000  # 60 threads, each of which recycles 500 kB
