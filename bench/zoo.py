"""The models that are measured, and their inputs."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import kinds
import numpy as np
import onnx
from timing import HERE, TSHELL

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
CORPUS = Path(os.environ.get("TSHELL_CORPUS", HERE.parent.parent / "shared" / "corpus"))


def hub() -> Any:
    sys.path.append(str(HERE.parent / "tests" / "peer"))
    return import_module("hub")


def pretrained(name: str) -> Path:
    return Path(hub().path_of(name))


def with_random_weights(path: Path) -> onnx.ModelProto:
    """A light model makes its weights with ConstantOfShape nodes; this stores random ones."""
    model, random = onnx.load(path), np.random.default_rng(0)
    graph = model.graph
    stored = {x.name: x for x in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(stored[node.input[0]])
        x = (
            random.standard_normal(shape) / np.sqrt(shape[1:].prod())
            if len(shape) > 1
            else random.uniform(0.4, 0.6, shape)
        )
        graph.initializer.append(onnx.numpy_helper.from_array(x.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    for port in [port for port in graph.input if port.name in stored]:
        graph.input.remove(port)
    model.ir_version = 7
    return model


def made(name: str, make: Callable[[Path], None]) -> Callable[[], Path]:
    def find() -> Path:
        path = Path(hub().FOLDER, f"{name}.onnx")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path.with_suffix(".part.onnx"))
            path.with_suffix(".part.onnx").rename(path)
        return path

    return find


def light(name: str) -> Callable[[], Path]:
    source = LIGHT / f"light_{name}.onnx"
    return made(source.stem, lambda path: onnx.save(with_random_weights(source), path))


@dataclass
class Case:
    label: str
    find: Callable[[], Path]
    sizes: str = ""  # for example_inputs
    tolerance: float = 1e-4  # of each output's largest value
    source: Callable[[], Path] | None = None  # of a quantised model, which is held to that instead

    def write_inputs(self, path: Path) -> dict[str, Any]:
        code = f"ts.save('{path}', files[1]:example_inputs{{{self.sizes}}})"
        subprocess.run([TSHELL, "-e", code, self.find()], check=True)
        if "magika" in self.label:  # it normalises, so needs bytes that differ
            np.savez(path, bytes=np.random.default_rng(0).integers(0, 256, (1, 2048), "i4"))
        return dict(np.load(path))


DECODING = "sequence_length = 1, past_sequence_length = 64"

CASES = [
    Case("ResNet-50", light("resnet50")),
    Case("MobileNetV2", partial(pretrained, "mobilenet_v2")),
    Case("SqueezeNet", light("squeezenet")),
    Case("ShuffleNet", light("shufflenet")),
    Case("DenseNet-121", light("densenet121")),
    Case("ViT-base", partial(pretrained, "vit")),
    Case("MiniLM, 16 tokens", partial(pretrained, "minilm"), "sequence_length = 16"),
    Case("MiniLM, 128 tokens", partial(pretrained, "minilm"), "sequence_length = 128"),
    Case("distilgpt2, 64 tokens", partial(pretrained, "distilgpt2"), "sequence_length = 64"),
    Case("distilgpt2, 1 more", partial(pretrained, "distilgpt2"), DECODING),
    Case("4-bit Llama, 1 more", partial(pretrained, "llama_4bit"), DECODING),
    Case("whisper-tiny encoder", partial(pretrained, "whisper_encoder"), "", 1e-3),
]

MOBILE = partial(pretrained, "mobilenet_v2")
KINDS = [
    Case("Inception v1", light("inception_v1")),
    Case("ConvNeXt-tiny", made("convnext", kinds.family("ConvNext", 1, 3, 224, 224))),
    Case("Swin-tiny", made("swin", kinds.family("Swin", 1, 3, 224, 224))),
    Case(
        "wav2vec 2, 2 layers",
        made("wav2vec", kinds.family("Wav2Vec2", 1, 32000, num_hidden_layers=2)),
    ),
    Case("LSTM", made("lstm", kinds.lstm)),
    Case("an image generator", made("hourglass", kinds.hourglass)),
    Case("a detector", made("detector", kinds.detector)),
]


def without_softmax(path: Path) -> None:
    """Bytes of a thousand probabilities would be nearly all 0, and tell nothing."""
    model = onnx.load(light("squeezenet")())
    softmax = model.graph.node.pop()
    assert softmax.op_type == "Softmax"
    model.graph.output[0].name = softmax.input[0]
    onnx.save(model, path)


def int8_case(label: str, name: str, source: Callable[[], Path], **options: Any) -> Case:
    return Case(label, made(name, kinds.quantised(source, **options)), source=source)


RESNET, SQUEEZE = partial(pretrained, "resnet50"), made("squeezenet_logits", without_softmax)
QUANTISED = [
    int8_case("ResNet-50 QDQ", "resnet50_qdq", RESNET),
    int8_case("ResNet-50 QDQ, 8 bits", "resnet50_qdq8", RESNET, full_range=True),
    int8_case("SqueezeNet QDQ", "squeezenet_qdq", SQUEEZE),
    int8_case("MobileNetV2 QDQ", "mobilenet_int8", MOBILE),
    int8_case("MobileNetV2 QLinear", "mobilenet_qlinear", MOBILE, form="QOperator"),
    Case(
        "MiniLM dynamic",
        partial(pretrained, "minilm_int8"),
        "sequence_length = 128",
        source=partial(pretrained, "minilm"),
    ),
]

CORPUS_SIZES = {
    "cls": "['x:2'] = 48, ['x:3'] = 192",
    "yunet_n_dynamic": "height = 320, width = 320",
}


def cases() -> Iterator[Case]:
    found = sorted(CORPUS.glob("models/*/*.onnx"))
    if not found:
        print("skipped: the models under TSHELL_CORPUS")
    small = [
        Case(
            f"{path.parent.name[:10]}/{path.stem[:20]}",
            partial(Path, path),
            CORPUS_SIZES.get(path.stem, ""),
            1e-2 if "fp16" in path.stem else 1e-4,
        )
        for path in found
    ]
    return (case for case in CASES + small + KINDS if os.environ.get("ONLY", "") in case.label)


def quantised_cases() -> Iterator[Case]:
    return (case for case in QUANTISED if os.environ.get("ONLY", "") in case.label)
