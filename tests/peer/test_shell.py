"""The command line, and the tour."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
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


def test_stock_lua_gets_the_same_library():
    build = Path(TSHELL).parent
    env = {
        "LUA_CPATH": f"{build}/.libs/?.so",
        "TSHELL_MODULE_DIR": f"{build}/modules/.libs",
        "LD_PRELOAD": sanitizer_runtime(),
    }
    code = f"local ts = require 'tshell'; print(ts.open('{EXAMPLES}/digits.h5').labels['0:3']:astype('float32'):exp().size)"
    assert subprocess.check_output(["lua5.4", "-e", code], env=os.environ | env, text=True) == "3\n"


def test_a_closed_pipe_is_quiet():
    command = f"trap '' PIPE; {TSHELL} -e 'while true do print(1) end' | head -n 1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_json_is_what_python_reads():
    code = "ts.json{x = ts.tensor{{0.1, 2}}, s = ts.ones({2}).shape, n = ts.nan, t = {'a\\n', true}, v = ts.dataset{v = {1}}}"
    assert json.loads(output_of(code)) == {
        "x": [[0.1, 2]],
        "s": [2],
        "n": "NaN",
        "t": ["a\n", True],
        "v": {"v": [1]},
    }
    assert output_of("ts.json.decode(ts.json.encode{a = {1, 2}}).a[2]") == "2"


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("pritn(1)", "did you mean 'print'"),
        ("zeros({2})", "did you mean 'ts.zeros'"),
        ("ts.zeors({2})", "did you mean 'zeros'"),
        ("ts.linalg.sovle", "did you mean 'solve'"),
        ("weigths:sum()", "did you mean 'weights'"),
        ("weights:summ()", "did you mean 'sum'"),
        ("weights[1:3]", 'x["1:3"]'),
        ("weights[:, 0]", 'x[":, 0"]'),
        ("weights[0, 1]", "x[{0, 1}]"),
        ("weights != 1", "~="),
        ("weights:sum(axis=0)", "{axis=0}"),
        ("weights.sum()", "weights:sum"),
        ("np.zeros(3)", "use ts"),
        ("weights ** 2", "a ^ b"),
        ("ts.tensor([1, 2])", "in braces"),
    ],
)
def test_mistakes_get_hints(entry, hint):
    assert hint in tshell(stdin=f"local weights = ts.ones({{3, 3}})\n{entry}\n").stderr


def test_errors_show_the_users_lines():
    Path("job.lua").write_text(
        "local function f(x)\n  local y = x:reshape({5})\n  return y\nend\nf(ts.ones(4))\n"
    )
    first, *frames = tshell("job.lua").stderr.splitlines()
    assert first.startswith("tshell: job.lua:2: reshape")
    assert frames == [
        "  at job.lua:2, in f: local y = x:reshape({5})",
        "  at job.lua:5: f(ts.ones(4))",
    ]


def test_nothing_runs_twice():
    done = tshell(stdin="n = 0\nfunction f() n = n + 1; error('x') end\nf()\nf(); f()\nn\n")
    assert done.stdout == "2\n"
