"""Times tshell and its peers in turn, by one method."""

import os
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
TSHELL = os.environ.get("TSHELL", str(HERE.parent / "build" / "tshell"))
BATCH_SECONDS, TOTAL_SECONDS, ROUNDS = 0.005, 0.25, 3
SETTLE_SECONDS = 0.25  # an idle thread pool spins for a while, which would slow the next contender

Timer = Callable[[], float]


class Shell:
    """A running tshell."""

    def __init__(self, process: "subprocess.Popen[str]", folder: Path) -> None:
        self.process, self.folder = process, folder

    def ask(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"tshell failed on: {line}"
        return answer

    def define(self, arrays: Mapping[str, Any]) -> None:
        for name, x in arrays.items():
            np.save(self.folder / "given.npy", x)
            self.ask(f"do {name} = ts.open('given.npy')")

    def value(self, expression: str) -> Any:
        self.ask(f"do ts.save('result.npy', ({expression}))")
        return np.load(self.folder / "result.npy")

    def timer(self, expression: str) -> Timer:
        return lambda: float(self.ask(f"time {expression}"))


@contextmanager
def shell(threads: int, program: str = str(TSHELL)) -> Iterator[Shell]:
    command = [program, "--threads", str(threads), str(HERE / "timer.lua")]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder
        ) as process,
    ):
        yield Shell(process, Path(folder))


def python_timer(expression: str, names: dict[str, Any]) -> Timer:
    """The method of timer.lua."""

    def measure() -> float:
        loop, count = timeit.Timer(expression, globals=names), 1
        loop.timeit(2)
        while loop.timeit(count) < BATCH_SECONDS:
            count *= 2
        samples: list[float] = []
        deadline = time.monotonic() + TOTAL_SECONDS
        while len(samples) < 3 or time.monotonic() < deadline:
            samples.append(loop.timeit(count) / count)
        return statistics.median_high(samples)

    return measure


def in_turn(timers: Sequence[Timer]) -> list[float]:
    """Each one's best of several rounds."""
    best = [float("inf")] * len(timers)
    for _ in range(ROUNDS):
        for i, timer in enumerate(timers):
            time.sleep(SETTLE_SECONDS)
            best[i] = min(best[i], timer())
    return best


def require_agreement(name: str, got: Any, expected: Any) -> None:
    """A fast wrong answer is no result."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape, f"{name}: shape {got.shape}, not {expected.shape}"
    assert abs(got - expected).max() <= 1e-4 * abs(expected).max(), f"{name}: the results differ"


def duration(seconds: float) -> str:
    unit, scale = next(
        ((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("us", 1e-6)] if seconds >= s), ("ns", 1e-9)
    )
    return f"{seconds / scale:.4g} {unit}"


def row(label: str, *cells: str) -> None:
    print(f"{label:<34}" + "".join(f"{cell:>13}" for cell in cells), flush=True)
