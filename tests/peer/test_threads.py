"""The pool of threads."""

import os
import subprocess

import numpy as np
from harness import TSHELL, output_of, tshell

LOOPS = """local x, total = ts.open('x.npy'), 0
for round = 1, 300 do
  ts.threads(1 + round % 7)
  total = total + (x * round):sum()
end
print(total)"""


def test_every_piece_is_done_once_however_many_threads_come():
    x = np.arange(200_003, dtype="i8")
    np.save("x.npy", x)
    expected = str(x.sum() * sum(range(301)))
    assert output_of(LOOPS) == expected
    core = min(os.sched_getaffinity(0))
    assert output_of(LOOPS, preexec_fn=lambda: os.sched_setaffinity(0, [core])) == expected


def test_idle_workers_sleep():
    code = """ts.rand({1000000}):exp():sum()
    os.execute('sleep 0.5')
    os.execute('cat /proc/$PPID/task/*/stat')"""
    lines = tshell("--threads", 4, "-e", code).stdout.splitlines()
    states = [line.rsplit(")", 1)[1].split()[0] for line in lines]
    assert len(states) == 4 and states.count("S") >= 3  # the caller may not be waiting yet


def test_the_setting_for_openmp_reaches_no_other_program():
    code = "ts.linalg.solve(ts.eye(3), ts.eye(3)); os.execute('echo [$GOMP_SPINCOUNT]')"
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    done = subprocess.run(
        [TSHELL, "-e", code],
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "GOMP_SPINCOUNT = '3000'" in done.stderr and done.stdout == "[]\n"
