"""Tensor operations, beside NumPy and PyTorch."""

import os
import statistics
from typing import Any

import numpy as np
import torch
from timing import Shell, duration, in_turn, python_timer, require_agreement, row, shell

THREADS = 2
SIDE = 4096

# Lua, NumPy and PyTorch, over 16M float32: x and y are (4096, 4096), and v is a row.
OPERATIONS = {
    "add": ("x + y", "x + y", "x + y"),
    "multiply by a number": ("x * 2", "x * 2", "x * 2"),
    "divide": ("x / p", "x / p", "x / p"),
    "add in place": ("z:add_(zero)", "np.add(z, zero, out=z)", "z.add_(zero)"),
    "broadcast a row": ("x + v", "x + v", "x + v"),
    "broadcast a column": ("x * column", "x * column", "x * column"),
    "compare": ("x:greater(y)", "x > y", "x > y"),
    "where": ("ts.where(mask, x, y)", "np.where(mask, x, y)", "torch.where(mask, x, y)"),
    "exp": ("x:exp()", "np.exp(x)", "x.exp()"),
    "log": ("p:log()", "np.log(p)", "p.log()"),
    "tanh": ("x:tanh()", "np.tanh(x)", "x.tanh()"),
    "sqrt": ("p:sqrt()", "np.sqrt(p)", "p.sqrt()"),
    "cast to float16": ("x:astype('float16')", "x.astype('f2')", "x.half()"),
    "cast to float64": ("x:astype('float64')", "x.astype('f8')", "x.double()"),
    "cast from uint8": ("b:astype('float32')", "b.astype('f4')", "b.float()"),
    "sum": ("p:sum()", "p.sum()", "p.sum()"),
    "sum on axis 0": ("x:sum(0)", "x.sum(0)", "x.sum(0)"),
    "sum on axis 1": ("x:sum(1)", "x.sum(1)", "x.sum(1)"),
    "max on axis 0": ("x:max(0)", "x.max(0)", "x.amax(0)"),
    "max on axis 1": ("x:max(1)", "x.max(1)", "x.amax(1)"),
    "argmax on axis 1": ("x:argmax(1)", "x.argmax(1)", "x.argmax(1)"),
    "std": ("x:std()", "x.std()", "x.std(correction=0)"),
    "cumsum on axis 1": ("x:cumsum(1)", "x.cumsum(1)", "x.cumsum(1)"),
    "transposed copy": ("x.T:copy()", "x.T.copy()", "x.T.contiguous()"),
    "concat": ("ts.concat({x, y}, 1)", "np.concat([x, y], 1)", "torch.cat([x, y], 1)"),
    "gather rows": ("x[rows]", "x[rows]", "x[rows]"),
    "gather elements": ("flat[picks]", "flat[picks]", "flat[picks]"),
    "select by a mask": ("x[mask]", "x[mask]", "x[mask]"),
    "sort rows": ("x:sort(1)", "np.sort(x, 1)", "x.sort(1)[0]"),
    "sort all": ("flat:sort()", "np.sort(flat)", "flat.sort()[0]"),
}

PRODUCTS = {
    "square": ((256, 256), (256, 256)),
    "square, large": ((2048, 2048), (2048, 2048)),
    "thin, few rows": ((16, 768), (768, 3072)),
    "thin, few columns": ((8192, 512), (512, 16)),
    "thin, short inner axis": ((2048, 32), (32, 2048)),
    "batched": ((96, 128, 64), (96, 64, 128)),
    "matrix-vector": ((4096, 4096), (4096,)),
    "vector-matrix": ((768,), (768, 3072)),
}


class Contest:
    """The same named arrays in all three libraries."""

    def __init__(self, ours: Shell, arrays: dict[str, Any]) -> None:
        torch.set_num_threads(THREADS)
        ours.define(arrays)
        self.ours = ours
        self.numpy = {"np": np, **arrays}
        self.torch = {"torch": torch, **{name: torch.tensor(x) for name, x in arrays.items()}}

    def run(self, name: str, lua: str, numpy: str, pytorch: str) -> list[float]:
        """Prints a row, and gives how many times faster tshell is than each peer."""
        require_agreement(name, self.ours.value(lua), eval(numpy, self.numpy))
        times = in_turn(
            [
                self.ours.timer(lua),
                python_timer(numpy, self.numpy),
                python_timer(pytorch, self.torch),
            ]
        )
        ratios = [peer / times[0] for peer in times[1:]]
        row(name, *map(duration, times), *(f"{ratio:.2f}x" for ratio in ratios))
        return ratios


def heading(title: str) -> None:
    row(title, "tshell", "NumPy", "PyTorch", "vs NumPy", "vs PyTorch")


def chosen(names: dict[str, Any]) -> list[str]:
    return [name for name in names if os.environ.get("ONLY", "") in name]


def operands() -> dict[str, Any]:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, SIDE, SIDE), np.float32)
    return {
        "x": x,
        "y": y,
        "z": x.copy(),
        "zero": x * 0,
        "p": abs(y) + 1,
        "flat": x.ravel(),
        "v": y[0],
        "column": y[:, :1].copy(),
        "mask": x > y,
        "small": y[0, :8],
        "b": random.integers(0, 256, x.shape, np.uint8),
        "rows": random.permutation(SIDE),
        "picks": random.integers(0, x.size, x.size),
    }


def tensors() -> None:
    with shell(THREADS) as ours:
        contest = Contest(ours, operands())
        heading("Tensors, 2 threads")
        contest.run("add 8 elements", *["small + small"] * 3)
        ratios = [contest.run(name, *OPERATIONS[name]) for name in chosen(OPERATIONS)]
    columns = list(zip(*ratios, strict=True))
    row(
        "geometric mean on 16M",
        "",
        "",
        "",
        *(f"{statistics.geometric_mean(x):.2f}x" for x in columns),
    )
    row("worst", "", "", "", *(f"{min(x):.2f}x" for x in columns))


def matmul() -> None:
    random = np.random.default_rng(0)
    heading("float32 matmul, 2 threads")
    with shell(THREADS) as ours:
        for name in chosen(PRODUCTS):
            a, b = (random.standard_normal(shape, np.float32) for shape in PRODUCTS[name])
            Contest(ours, {"a": a, "b": b}).run(name, "a:matmul(b)", "a @ b", "a @ b")
