"""The command line, the prompt on a terminal, and the tour."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np
import pexpect
import pytest
from harness import ROOT, TSHELL, error_of, output_of, sanitizer_runtime, tshell
from onnx_tools import reference

EXAMPLES = ROOT / "examples"


def test_the_tour_gets_the_accuracy_of_onnx_runtime():
    with h5py.File(EXAMPLES / "digits.h5") as file:
        scores = reference(EXAMPLES / "digits.onnx", {"images": file["images"][:]})["probabilities"]
        right = scores.argmax(1) == file["labels"][:]
    done = tshell(EXAMPLES / "tour.lua")
    assert f"accuracy: {right.mean():.4f} ({right.sum()} of {right.size})" in done.stdout
    assert done.stderr.count("GPU functions run on the CPU") == (
        output_of("ts.gpu.available()") != "true"
    )
    suggested = done.stdout.split("To try at the prompt:")[1]
    assert tshell("-i", EXAMPLES / "tour.lua", stdin=suggested).returncode == 0


@pytest.mark.parametrize("start", ["", "\ufeff", "#!/usr/bin/env tshell\n"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_scripts(start, ending):
    code = (start + "-- a comment\nprint(arg[0], #arg, ...)\n").replace("\n", ending)
    Path("job.lua").write_text(code, newline="")
    assert tshell("job.lua", "a", "--threads").stdout == "job.lua\t2\ta\t--threads\n"
    assert tshell("-", "a", stdin=code).stdout == "-\t1\ta\n"


def test_exit_statuses():
    assert tshell("--version").stdout.startswith("tshell 0.")
    assert tshell("-e", "x = 1").returncode == tshell("--help").returncode == 0
    for words in (["--thread", "2"], ["-e"], ["--threads", "0"], ["--device", "tpu"]):
        assert tshell(*words).returncode == 2
    assert "on purpose" in error_of("error('on purpose')")
    assert tshell("missing.lua").returncode == 1


def test_files_become_globals():
    names = ["era5.npy", "my data-2.npy", "2020.npy", "ts.npy", "end.npy", "other/era5.npy"]
    os.mkdir("other")
    for number, name in enumerate(names):
        np.save(name, [number])
    code = "era5[0], my_data_2[0], f_2020[0], f_ts[0], f_end[0], f_era5[0], files[3][0], #files"
    assert output_of(code, *names).split() == ["0", "1", "2", "3", "4", "5", "2", "6"]


def test_entries_from_a_pipe():
    done = tshell(stdin="local n = 2\nfor _ = 1, 2 do\n n = n * 3\nend\nn\nnope()\n_ + 1\nn;\n")
    assert (done.stdout, done.returncode) == ("18\n19\n", 1) and "nope" in done.stderr


def test_start_up_loads_no_heavy_library():
    maps = output_of("io.open('/proc/self/maps'):read('a')")
    assert "liblua" in maps and not re.search("hdf5|dnnl|blas|gomp|libzip|cuda", maps)


def test_a_missing_module_names_its_package():
    assert "install libhdf5-dev" in error_of(
        "1", EXAMPLES / "digits.h5", env={"TSHELL_MODULE_DIR": "."}
    )


def test_ctrl_c_ends_a_script_with_130():
    code = "print('started'); io.stdout:flush(); while true do pcall(ts.rand, {1000}) end"
    with subprocess.Popen(
        [TSHELL, "-e", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130


class Terminal:
    def __init__(self, *arguments):
        self.child = pexpect.spawn(
            TSHELL,
            list(arguments),
            env=os.environ | {"TERM": "dumb"},
            encoding="utf-8",
            timeout=60,
            dimensions=(24, 200),
        )
        self.greeting = self.wait()

    def wait(self, prompt="ts> "):
        self.child.expect_exact(prompt)
        return self.child.before.replace("\r", "")

    def enter(self, line, prompt="ts> "):
        """What is printed after the line itself."""
        self.child.sendline(line)
        return self.wait(prompt).split("\n", 1)[1].strip()

    def leave(self):
        self.child.sendeof()
        self.child.expect(pexpect.EOF)
        self.child.close()
        assert self.child.exitstatus == 0


def test_the_prompt_and_its_history():
    prompt = Terminal()
    prompt.enter("function twice(x)", "..> ")
    prompt.enter("return 2 * x end")
    assert prompt.enter("twice(ts.arange(3))").endswith("[0, 2, 4]")
    assert prompt.enter("_:sum() + 100") == "106"
    assert "The sum" in prompt.enter("?sum")
    prompt.enter("40 + 2")
    prompt.leave()
    prompt = Terminal()
    assert prompt.enter("\x10") == "42"  # Ctrl-P
    prompt.leave()


@pytest.mark.parametrize(
    "work",
    [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "coroutine.wrap(function() while true do end end)()",
        "ts.ones(1):broadcast_to({1 << 44}):sum()",
        "ts.ones(1):broadcast_to({1000, 3000000}):matmul(ts.ones(1):broadcast_to({3000000, 4000}))",
    ],
)
def test_ctrl_c_stops_work_and_keeps_the_variables(work):
    prompt = Terminal()
    prompt.enter("local kept = ts.arange(5)")
    prompt.enter(f"print('GO' .. 'ING'); {work}", "GOING")
    time.sleep(0.3)
    prompt.child.sendintr()
    assert "interrupted" in prompt.wait()
    assert prompt.enter("kept:sum()") == "10"
    prompt.leave()


def test_ctrl_c_drops_an_unfinished_entry():
    prompt = Terminal()
    prompt.enter("if true then", "..> ")
    prompt.child.send("abc")
    prompt.wait("abc")
    prompt.child.sendintr()
    prompt.wait()
    assert prompt.enter("1 + 1") == "2"
    prompt.leave()


def test_the_prompt_outlives_bad_files_and_bad_shapes():
    Path("empty.h5").touch()
    Path("cut.onnx").write_bytes((EXAMPLES / "digits.onnx").read_bytes()[:999])
    prompt = Terminal("missing.h5", "empty.h5", "cut.onnx", str(EXAMPLES / "digits.onnx"))
    lines = prompt.greeting.splitlines()[1:]
    for line, part in zip(
        lines, ["no such file", "is empty", "cut off", "digits = ONNX model"], strict=True
    ):
        assert part in line
    assert prompt.enter("digits(ts.zeros({8, 8}, 'uint8'))").endswith(
        "takes uint8 (batch, 8, 8), not uint8 (8, 8)"
    )
    assert prompt.enter("digits(ts.zeros({1, 8, 8}, 'uint8')).shape") == "(1, 10)"
    prompt.leave()


def test_stock_lua_gets_the_same_library():
    build = Path(TSHELL).parent
    env = {
        "LUA_CPATH": f"{build}/.libs/?.so",
        "TSHELL_MODULE_DIR": f"{build}/modules/.libs",
        "LD_PRELOAD": sanitizer_runtime(),
    }
    code = f"local ts = require 'tshell'; print(ts.open('{EXAMPLES}/digits.h5').labels['0:3']:astype('float32'):exp().size)"
    assert subprocess.check_output(["lua5.4", "-e", code], env=os.environ | env, text=True) == "3\n"
