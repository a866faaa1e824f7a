"""The process as a whole: how soon it starts, and how much memory a loop takes."""

import os
import shutil
import statistics
import subprocess
import time

from timing import TSHELL, duration, row

LOOP = """local x = ts.rand({1 << 20})
for _ = 1, 2000 do y = x * 2 + 1 end
print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))"""


def time_to_exit(command: list[str]) -> float:
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
    assert status == 0, command
    return time.perf_counter() - start


def startup() -> None:
    commands = [[TSHELL, "-e", "1"], [shutil.which("lua5.4") or "lua5.4", "-e", "x=1"]]
    samples = [[time_to_exit(command) for command in commands] for _ in range(500)]
    ours, lua = map(statistics.median, zip(*samples, strict=True))
    row("Start-up", "tshell", "lua5.4", "time ratio")
    row("-e 1", duration(ours), duration(lua), f"{ours / lua:.2f}")


def memory() -> None:
    kilobytes = int(subprocess.check_output([TSHELL, "-e", LOOP]))
    row("Memory", "peak")
    row("2000 x (y = x * 2 + 1) on 4 MB", f"{kilobytes * 1024 / 1e6:.0f} MB")
