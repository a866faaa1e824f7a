"""Times the rows of gpu.lua in PyTorch and ONNX Runtime, where they can use a GPU, by its method.

python gpu_peers.py FILE writes a name and seconds on each line, and any model to FILE.onnx.
"""

import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SIDE = int(os.environ.get("SIDE", 8192))

Work = Callable[[], object]


def seconds_for(work: Work, wait: Work) -> float:
    work()
    best, count, deadline = float("inf"), 1, time.monotonic() + 1
    while best == float("inf") or time.monotonic() < deadline:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            work()
        wait()
        elapsed = time.perf_counter() - start
        best, count = min(best, elapsed / count), count * 2 if elapsed < 0.02 else count
    return best


def pytorch() -> Iterator[tuple[str, float]]:
    import torch

    if not torch.cuda.is_available():
        return
    x, y = torch.randn(2, SIDE, SIDE, device="cuda")
    half, row, small = x.half(), y[0].clone(), torch.ones(8, device="cuda")
    rows: dict[str, Work] = {
        "add": lambda: x + y,
        "multiply by a number": lambda: x * 2,
        "broadcast a row": lambda: x + row,
        "exp": x.exp,
        "add float16": lambda: half + 1,
        "cast to float16": x.half,
        "transposed copy": x.T.contiguous,
        "sum": x.sum,
        "sum on axis 0": lambda: x.sum(0),
        "sum on axis 1": lambda: x.sum(1),
        "max on axis 1": lambda: x.amax(1),
        "softmax": lambda: x.softmax(-1),
        "add 8 elements": lambda: small + small,
        "exp of 8 elements": small.exp,
    }
    for dtype in ("float32", "float16", "bfloat16"):
        a = x[: SIDE // 2, : SIDE // 2].to(getattr(torch, dtype)).contiguous()
        rows[f"matmul {dtype}"] = functools.partial(torch.matmul, a, a)
    for name, work in rows.items():
        yield name, seconds_for(work, torch.cuda.synchronize)


def onnx_runtime(path: str) -> Iterator[tuple[str, float]]:
    import numpy as np
    import onnx
    import onnxruntime
    from zoo import LIGHT, with_random_weights

    provider = "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return
    onnx.save(with_random_weights(LIGHT / "light_resnet50.onnx"), path)
    session = onnxruntime.InferenceSession(path, providers=[(provider, {"use_tf32": 0})])
    feed: dict[str, object] = {session.get_inputs()[0].name: np.ones((1, 3, 224, 224), np.float32)}
    if provider in session.get_providers():
        yield "ResNet-50", seconds_for(lambda: session.run(None, feed), lambda: None)


def main() -> None:
    path = sys.argv[1]
    rows = list(pytorch()) if importlib.util.find_spec("torch") else []
    if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
        rows += onnx_runtime(path + ".onnx")
    Path(path).write_text("".join(f"{name}\t{seconds}\n" for name, seconds in rows))


if __name__ == "__main__":
    main()
