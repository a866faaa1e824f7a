"""Models with random weights, for kinds of work that the pretrained ones lack."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np


def export(path: Path, model: Any, *shape: int) -> None:
    import torch

    torch.onnx.export(model.eval(), (torch.randn(shape),), path, dynamo=False, opset_version=17)


def family(name: str, *shape: int, **settings: Any) -> Callable[[Path], None]:
    def make(path: Path) -> None:
        import transformers

        config = getattr(transformers, name + "Config")(**settings)
        export(path, getattr(transformers, name + "Model")(config), *shape)

    return make


def lstm(path: Path) -> None:
    from torch import nn

    export(path, nn.LSTM(128, 256, 2, bidirectional=True), 100, 1, 128)


def hourglass(path: Path) -> None:
    """The layers of image generators."""
    from torch import nn

    def block(a: int, b: int, stride: int = 1) -> list[Any]:
        return [
            nn.Conv2d(a, b, 3, stride, 1, padding_mode="reflect"),
            nn.GroupNorm(8, b),
            nn.SiLU(),
        ]

    down = [*block(3, 32), *block(32, 64, 2), *block(64, 128, 2), *block(128, 128)]
    up = [nn.ConvTranspose2d(128, 64, 4, 2, 1), nn.InstanceNorm2d(64), nn.PReLU(64)]
    up += [nn.Upsample(scale_factor=2, mode="bilinear"), *block(64, 32), nn.Conv2d(32, 3, 1)]
    export(path, nn.Sequential(*down, *up), 1, 3, 128, 128)


def detector(path: Path) -> None:
    """Splits and joins its channels, as YOLO's later versions do."""
    import torch
    from torch import nn

    def conv(a: int, b: int, size: int, stride: int = 1) -> Any:
        return nn.Sequential(nn.Conv2d(a, b, size, stride, size // 2), nn.SiLU())

    class Stage(nn.Module):  # type: ignore[misc]
        def __init__(self, a: int, b: int) -> None:
            super().__init__()
            self.first = nn.Sequential(conv(a, b, 3, 2), conv(b, b, 1))
            self.inner = nn.Sequential(conv(b // 2, b // 2, 3), conv(b // 2, b // 2, 3))
            self.last = conv(3 * b // 2, b, 1)

        def forward(self, x: Any) -> Any:
            left, right = self.first(x).chunk(2, 1)
            return self.last(torch.cat([left, right, right + self.inner(right)], 1))

    stages = [conv(3, 16, 3, 2), *(Stage(n, 2 * n) for n in [16, 32, 64, 128])]
    head = [nn.MaxPool2d(5, 1, 2), nn.Upsample(scale_factor=2), conv(256, 84, 1), nn.Flatten(2)]
    export(path, nn.Sequential(*stages, *head), 1, 3, 640, 640)


def quantised(
    source: Callable[[], Path], form: str = "QDQ", full_range: bool = False
) -> Callable[[Path], None]:
    """By ONNX Runtime's static quantiser. The other form is "QOperator".

    Unless `full_range`, which is the quantiser's default, weights have 7 bits and activations are
    unsigned. On AVX2, ONNX Runtime is then at its fastest, and its sums do not saturate."""

    def make(path: Path) -> None:
        import onnx
        from onnxruntime import quantization

        model = onnx.version_converter.convert_version(onnx.load(source()), 17)
        x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f4")
        samples: Iterator[Any] = iter([{model.graph.input[0].name: x}])
        reader: Any = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        quantization.quantize_static(
            model,
            path,
            reader,
            activation_type=quantization.QuantType["QInt8" if full_range else "QUInt8"],
            reduce_range=not full_range,
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
        )

    return make
