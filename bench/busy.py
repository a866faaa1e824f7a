"""The default threads beside other programs that want the cores."""

import os
import subprocess
import sys

from timing import TSHELL, row

SECONDS = 1.5
WORK = {
    "small operations": ("x = ts.randn({100000})", "ts.flatnonzero((x * 2):greater(3))"),
    "a product, 256 cubed": ("x = ts.randn({256, 256})", "ts.matmul(x, x)"),
    "exp of 3M": ("x = ts.randn({3000000})", "ts.exp(x)"),
    "ts.conv": ("x, w = ts.randn({1, 32, 28, 28}), ts.randn({32, 32, 3, 3})", "ts.conv(x, w)"),
    "solve, 256": ("x = ts.randn({256, 256})", "ts.linalg.solve(x, x)"),
    "solve, 1,024": ("x = ts.randn({1024, 1024})", "ts.linalg.solve(x, x)"),
}
LOOP = """{0}; local _ = {1}
local start, rounds = ts.now(), 0
repeat _ = {1}; rounds = rounds + 1 until ts.now() - start > {2}
print((ts.now() - start) / rounds)"""


def slowdown(setup: str, work: str, others: int) -> float:
    spin = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(spin) for _ in range(others)]
    try:
        code = ["-e", LOOP.format(setup, work, SECONDS)]
        one = float(subprocess.check_output([TSHELL, "--threads", "1", *code]))
        return float(subprocess.check_output([TSHELL, *code])) / one
    finally:
        for process in processes:
            process.kill()
            process.wait()


def busy() -> None:
    cores = len(os.sched_getaffinity(0))
    counts = [0, cores // 2, 3 * cores]
    row("Time over that of one thread", *(f"{count} busy" for count in counts))
    for name, (setup, work) in WORK.items():
        row(name, *(f"{slowdown(setup, work, count):.2f}" for count in counts))
