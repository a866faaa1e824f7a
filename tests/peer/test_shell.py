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
        ("weights:sum", "x:sum()"),
        ("weights:shape()", "x.shape"),
        ("ts.zeros(3, 4)", "{3, 4}"),
        ("for i in range(3):", "do ... end"),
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


@pytest.mark.parametrize(
    ("entry", "then", "shown"),
    [
        ("local a = 1; local b = 2 error('x') local c = 3", "a, b, c", "1\t2\tnil"),
        ("local a = 0; local function f() a = a + 1 end; a = 5; nope()", "f(); a", "6"),
        ("local a = 1\nlocal a = nope()", "a", "1"),
        ("local a <const>, b = 1, 2 -- local c = (\nreturn", "a + b", "3"),
        ("do local a = 1; nope() end", "a", "nil"),
        ("local a = [[\nlocal b]] or 2 and 3 local c = #a nope()", "c", "7"),
        ("local a = {f = function() local b = 1 return b end} nope()", "a.f(), b", "1\tnil"),
        ("local a repeat local b = 1 until b a = 4 nope()", "a, b", "4\tnil"),
        ("local a = 1 goto last ::last:: local b = '\\z\n  x' nope()", "a, b", "1\tx"),
    ],
)
def test_locals_outlive_an_entry_that_ends_early(entry, then, shown):
    assert tshell(stdin=f"{entry}\n{then}\n").stdout == shown + "\n"


def test_an_open_string_does_not_swallow_the_next_line():
    done = tshell(stdin="print 'a\n1 + 1\n")
    assert (done.stdout, done.returncode) == ("2\n", 1)


def test_piped_code_breaks_its_lines_wherever_lua_may():
    done = tshell(
        stdin="x = ts.ones(2)\nx:sum\n()\nlocal y = x:\nsum()\nif x:\nall() then print(y) end\n"
    )
    assert done.stdout == "2.0\n2.0\n", done.stderr


def test_cd_is_said_not_to_last():
    done = tshell(stdin="!cd ..\n")
    assert "does not last" in done.stderr and done.returncode == 0


def test_a_mistake_in_a_function_is_the_one_named():
    assert "near 'y'" in error_of("function f() x y end")


def test_a_file_is_not_hidden_by_a_local():
    np.save("x.npy", [7])
    assert tshell(stdin="local x = 1\n.open x.npy\nx, f_x[0]\n").stdout.endswith("1\t7\n")


@pytest.mark.parametrize(
    ("entry", "part"),
    [
        ("help", "Arrays count from 0"),
        ("??sum", "ts.sum("),
        ("?x", "float32 (3, 3)\n  A tensor has"),
        ("?digits", "Model has:\n  classify close compare"),
        ("help(ts.fft)", "ts.fft has:\n  fft fft2"),
        ("help(ts.json)", "ts.json(value, options?)"),
        ("ts.linalg", "ts.linalg has:\n  cholesky det"),
        ("?string.format", "Lua's own"),
        ("ts.arange(90):totable()", "{\n  0, 1, 2, "),
    ],
)
def test_what_a_newcomer_asks(entry, part):
    shown = tshell(
        EXAMPLES / "digits.onnx", stdin=f"x = ts.eye(3)\n{entry}\n", env={"COLUMNS": "80"}
    ).stdout
    assert part in shown and (
        entry in ("?digits", "?string.format") or max(map(len, shown.splitlines())) <= 80
    )


def test_json_loses_nothing():
    code = "ts.json{{1, nil, 3, x = 2}, ts.zeros{2, 0}, ts.missing, ts.tensor{false, true}}"
    assert json.loads(output_of(code)) == [{"1": 1, "3": 3, "x": 2}, [[], []], None, [False, True]]
    assert "indent must be a whole number" in error_of("ts.json({}, {indent = true})")
