"""How soon the prompt answers Tab and Ctrl-C, on a pseudo-terminal."""

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import netCDF4
import pexpect
from timing import TSHELL, duration, row

WORK = {
    "a Lua loop": "while true do end",
    "a matrix product": "x = ts.ones({9000, 9000}); print('GO' .. 'ING'); x:matmul(x)",
    "a sort": "x = ts.rand({60000000}); print('GO' .. 'ING'); x:sort()",
    "a lazy mean": "ts.dataset{v = ts.ones({1}):broadcast_to({100000, 1000000})}.v:mean()",
}


def started(folder: str, first: str) -> Any:
    env = {**os.environ, "TERM": "dumb", "HOME": folder}
    child = pexpect.spawn(TSHELL, ["-q"], env=env, cwd=folder, encoding="utf-8")
    child.delaybeforesend = None
    child.expect_exact("ts> ")
    child.sendline(first)
    return child


def time_to(child: Any, keys: str, answer: str) -> float:
    start = time.perf_counter()
    child.send(keys)
    child.expect_exact(answer)
    return time.perf_counter() - start


def tab(folder: str, keys: str, answer: str) -> float:
    """The first one after opening."""
    child = started(folder, "ds = ts.open('many.nc');")
    child.expect_exact("ts> ")
    return time_to(child, keys, answer)


def interrupt(folder: str, work: str) -> float:
    child = started(folder, work if "GO" in work else f"print('GO' .. 'ING'); {work}")
    child.expect_exact("GOING")
    time.sleep(0.2)
    return time_to(child, "\x03", "ts> ")


def prompt() -> None:
    row("The prompt", "median of 9", "worst")
    with tempfile.TemporaryDirectory() as folder:
        with netCDF4.Dataset(Path(folder, "many.nc"), "w") as file:
            file.createDimension("x", 2)
            for number in range(10_000):
                file.createVariable(f"field{number}_mean", "f4", "x")
        measures = {
            "Tab, one of 10,000 variables": lambda: tab(folder, "ds.field9876\t", "_mean"),
            "Tab, all of them": lambda: tab(folder, "ds.f\t", "ield"),
        } | {f"Ctrl-C, {name}": lambda w=work: interrupt(folder, w) for name, work in WORK.items()}
        for label, measure in measures.items():
            times = [measure() for _ in range(9)]
            row(label, duration(statistics.median(times)), duration(max(times)))
