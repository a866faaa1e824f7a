"""Simplifying, beside onnxslim; and quantising, beside ONNX Runtime's quantiser."""

import contextlib
import io
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, resources, util
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import zoo
from timing import HERE, TSHELL, duration, row, shell

Arrays = dict[str, Any]
CALIBRATED, HELD_OUT = 48, 32


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def tshell(*words: object) -> None:
    subprocess.run([TSHELL, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def count_nodes(graph: onnx.GraphProto) -> int:
    return sum(1 + sum(count_nodes(a.g) for a in node.attribute) for node in graph.node)


def nodes_in(path: Path) -> str:
    return str(count_nodes(onnx.load(path, load_external_data=False).graph))


def best_time(action: Callable[[], object]) -> float:
    """A quick action is repeated, since its first run also loads code."""
    times = [timed(action)]
    while sum(times) < 0.5 and len(times) < 5:
        times.append(timed(action))
    return min(times)


def simplifying() -> None:
    """Both read a file and write one, in a process that has started. The last column is the time
    of the whole command `tshell simplify`."""
    slim = import_module("onnxslim").slim
    row("Simplifying", "nodes", "tshell", "onnxslim", "tshell", "onnxslim", "ratio", "command")
    seen = set()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, shell(2) as running:
        ours, theirs = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        for case in zoo.cases():
            if os.environ.get("ONLY", "") not in case.label or case.find() in seen:
                continue
            path = case.find()
            seen.add(path)
            whole = timed(partial(tshell, "simplify", path, "-o", ours))
            code = f"do ts.save('{ours}', ts.open('{path}'):simplify())"
            own = best_time(partial(running.ask, code))
            with contextlib.redirect_stdout(io.StringIO()):
                peer = best_time(partial(slim, str(path), str(theirs)))
            counts = [nodes_in(file) for file in (path, ours, theirs)]
            times = [duration(own), duration(peer), f"{own / peer:.2f}", duration(whole)]
            row(case.label, *counts, *times)


def crops(count: int, size: tuple[int, int], seed: int) -> Any:
    """Parts of scikit-image's photographs, as (count, 3, height, width) from 0 to 1."""
    from PIL import Image

    package = util.find_spec("skimage")
    assert package and package.origin, "the photographs are scikit-image's"
    names = [
        "astronaut.png",
        "chelsea.png",
        "coffee.png",
        "rocket.jpg",
        "motorcycle_left.png",
        "camera.png",
    ]
    photos = [
        Image.open(Path(package.origin).parent / "data" / name).convert("RGB") for name in names
    ]
    random, parts = np.random.default_rng(seed), []
    for i in range(count):
        photo, share = photos[i % len(photos)], random.uniform(0.4, 1)
        x, y = (random.uniform(0, 1 - share) * length for length in photo.size)
        box = (x, y, x + share * photo.width, y + share * photo.height)
        parts.append(np.asarray(photo.resize(size, box=box), "f4") / 255)
    return np.ascontiguousarray(np.transpose(parts, (0, 3, 1, 2)))


def for_resnet(count: int, seed: int) -> Arrays:
    mean, spread = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f4")[..., None, None]
    return {"pixel_values": (crops(count, (224, 224), seed) - mean) / spread}


def for_detector(count: int, seed: int) -> Arrays:
    return {"input": crops(count, (320, 320), seed) * 255}


def with_faces(count: int, seed: int) -> Arrays:
    """The astronaut's face at all sizes and in all places, so that each of a detector's outputs
    has something to show."""
    from PIL import Image

    package = util.find_spec("skimage")
    assert package and package.origin, "the photograph is scikit-image's"
    photo = Image.open(Path(package.origin).parent / "data" / "astronaut.png").convert("RGB")
    random, parts = np.random.default_rng(seed), []
    for _ in range(count):
        side = 140 * 12 ** random.uniform()
        left, top = (int(centre - random.uniform(0.35, 0.65) * side) for centre in (225, 120))
        part = photo.crop((left, top, left + int(side), top + int(side))).resize((320, 320))
        parts.append(np.asarray(part, "f4"))
    return {"input": np.ascontiguousarray(np.transpose(parts, (0, 3, 1, 2)))}


def for_minilm(count: int, seed: int) -> Arrays:
    """Runs of 64 tokens from this manual."""
    tokenizer = import_module("tokenizers").Tokenizer.from_file(
        str(zoo.hub().file_of("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    )
    tokenizer.no_truncation()
    pages = [HERE.parent / "docs" / f"{name}.md" for name in ("storage", "architecture")]
    tokens = tokenizer.encode(pages[seed].read_text()).ids[1:-1]
    starts = np.random.default_rng(seed).integers(0, len(tokens) - 62, count)
    ids = np.array([[101, *tokens[start : start + 62], 102] for start in starts])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def one_by_one(samples: Arrays) -> Iterator[Arrays]:
    for i in range(len(next(iter(samples.values())))):
        yield {name: x[i : i + 1] for name, x in samples.items()}


def outputs_of(path: Path, samples: Arrays) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options)
    return [
        np.array(x)
        for x in zip(*(session.run(None, one) for one in one_by_one(samples)), strict=True)
    ]


def error_of(path: Path, samples: Arrays, expected: list[Any]) -> float:
    pairs = zip(outputs_of(path, samples), expected, strict=True)
    return max(float(np.linalg.norm(got - x) / np.linalg.norm(x)) for got, x in pairs)


def by_onnx_runtime(source: Path, target: Path, samples: Arrays, **settings: Any) -> None:
    quantization = import_module("onnxruntime.quantization")
    batches = one_by_one(samples)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc, name-defined]
        def get_next(self) -> Arrays | None:
            return next(batches, None)

    model = onnx.load(source)
    if model.opset_import[0].version < 13:  # which a scale for each channel needs
        model = import_module("onnx.version_converter").convert_version(model, 13)
    quantization.quantize_static(
        model,
        target,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        **settings,
    )


DETECTOR = zoo.CORPUS / "models/libfacedetection.train/yunet_n_dynamic.onnx"
CASES: list[tuple[str, Callable[[], Path], Callable[[int, int], Arrays]]] = [
    ("ResNet-50", partial(zoo.pretrained, "resnet50"), for_resnet),
    ("MiniLM", partial(zoo.pretrained, "minilm"), for_minilm),
    ("YuNet, a face detector", partial(Path, DETECTOR), for_detector),
    ("YuNet, on faces", partial(Path, DETECTOR), with_faces),
]


def budgets() -> None:
    """A budget of two thirds of plain int8's error, and the error on other inputs in ONNX Runtime.
    The search takes minutes for ResNet-50."""
    row("A budget", "plain int8", "budget", "held out", "in float", "time")
    for label, find, make in CASES:
        if os.environ.get("ONLY", "") not in label or not find().exists():
            continue
        held = make(HELD_OUT, 1)
        expected = outputs_of(find(), held)
        with shell(2) as running:
            np.savez(running.folder / "samples.npz", **make(CALIBRATED, 0))
            running.ask(f"do m, given = ts.open('{find()}'), ts.open('samples.npz')")
            running.ask("do ts.save('q.onnx', m:quantize{calibration = given})")
            plain = error_of(running.folder / "q.onnx", held, expected)
            budget = round(plain * 2 / 3, 3)
            code = f"do q = m:quantize{{calibration = given, max_error = {budget}}}"
            seconds = timed(partial(running.ask, code))
            running.ask("do ts.save('q.onnx', q)")
            error = error_of(running.folder / "q.onnx", held, expected)
            kept = running.ask("do return #q.report.kept .. ' of ' .. #q.report.layers").strip()
        row(label, f"{plain:.4f}", f"{budget}", f"{error:.4f}", kept, duration(seconds))


def quantising() -> None:
    """ONNX Runtime runs every file. Its quantiser gets the best of three settings."""
    logging.disable(logging.WARNING)
    import_module("onnxruntime.quantization")
    layers: Arrays = {"op_types_to_quantize": ["Conv", "MatMul", "Gemm"]}
    row("Static int8", "error", "ORT's", "time", "ORT's", "ratio")
    for label, find, make in CASES:
        if os.environ.get("ONLY", "") not in label or not find().exists():
            continue
        samples, held = make(CALIBRATED, 0), make(HELD_OUT, 1)
        expected = outputs_of(find(), held)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            file, out = Path(folder, "samples.npz"), Path(folder, "out.onnx")
            np.savez(file, **samples)
            own = timed(partial(tshell, "quantize", find(), "-i", file, "-o", out, "-q"))
            error, errors, times = error_of(out, held, expected), [], []
            for settings in [{}, layers, layers | {"reduce_range": True}]:
                times.append(timed(partial(by_onnx_runtime, find(), out, samples, **settings)))
                errors.append(error_of(out, held, expected))
        cells = [f"{error:.4f}", f"{min(errors):.4f}", duration(own), duration(min(times))]
        row(label, *cells, f"{own / min(times):.2f}")


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def perplexity_of(path: Path, runs: list[Any]) -> float:
    session, losses = onnxruntime.InferenceSession(str(path)), []
    for ids in runs:
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        known["position_ids"] = np.arange(ids.size)[None]
        empty: Any = np.zeros((1, 3, 0, 64), "f4")
        inputs = {port.name: known.get(port.name, empty) for port in session.get_inputs()}
        logits = session.run(["logits"], inputs)[0][0, :-1]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[0, 1:]])
    return float(np.exp(np.mean(losses)))


def perplexity() -> None:
    """Of 4-bit SmolLM2 in ONNX Runtime, on the descriptions of four of scikit-learn's data sets."""
    genai = Path(zoo.hub().FOLDER, "smollm2_genai_int4")
    if not (genai / "model.onnx").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOL]
        places = ["-o", str(genai), "-c", str(zoo.hub().FOLDER / "hub")]
        subprocess.run([*builder, *places, "-p", "int4", "-e", "cpu"], check=True)
    tokenizer = import_module("tokenizers").Tokenizer.from_file(str(genai / "tokenizer.json"))
    texts = resources.files("sklearn.datasets.descr")
    names = ["twenty_newsgroups", "lfw", "olivetti_faces", "california_housing"]
    runs = [np.array([tokenizer.encode((texts / f"{n}.rst").read_text()).ids[:256]]) for n in names]
    row("Perplexity, 4-bit SmolLM2-135M", "tshell", "genai")
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "model.onnx")
        tshell("quantize", f"hf://{SMOL}", "--to", "int4", "-o", ours, "-q")
        paths = [ours, genai / "model.onnx"]
        row("perplexity", *(f"{perplexity_of(path, runs):.2f}" for path in paths))
        sizes = [sum(x.stat().st_size for x in path.parent.glob("model.onnx*")) for path in paths]
        row("size", *(f"{size / 1e6:.0f} MB" for size in sizes))
