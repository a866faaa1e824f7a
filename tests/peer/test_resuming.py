"""A resumed job gives the results of one job, or is refused."""

import ctypes
import json
import os
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import xarray as xr
from harness import on_ranks, output_of, tshell
from onnx import helper, numpy_helper
from test_remote import server  # noqa: F401

X = np.arange(48, dtype="f4").reshape(12, 4)


@pytest.fixture(autouse=True)
def files():
    save_source(X)
    save_model("m.onnx", 1)
    save_model("other.onnx", 2)


def save_source(x, path="a.nc"):
    xr.Dataset({"x": (("t", "c"), x)}).to_netcdf(path)


def save_model(path, weight, **options):
    """y = relu(x * W), with every W the same."""
    ports = [[helper.make_tensor_value_info(name, 1, ["n", 4])] for name in "xy"]
    nodes = [helper.make_node("Mul", ["x", "W"], ["p"]), helper.make_node("Relu", ["p"], ["y"])]
    weights = [numpy_helper.from_array(np.full(4, weight, "f4"), "W")]
    graph = helper.make_graph(nodes, "g", *ports, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options
    )


def job(before="", source="a.x", f="function(x) return {y = x} end", options="resume = true"):
    """With $STOP, it fails as it is about to keep the rows from that one on."""
    return f"""local Parts = getmetatable(require('tshell.jobs.parts').new(''))
      local add = Parts.add
      function Parts:add(first, ...)
        assert(first < (tonumber(os.getenv('STOP')) or math.huge), 'stopped')
        print(first)
        return add(self, first, ...)
      end
      local a, m = ts.open('a.nc'), ts.open('m.onnx')
      {before}
      ts.map_batches({source}, {f}, {{batch = 2, to = 'out.h5', {options}}})"""


def break_off(code, row=8):
    assert "stopped" in tshell("-e", code, env={"STOP": str(row)}).stderr


def assert_refused(code, cause):
    kept = {path: path.read_bytes() for path in Path("out.h5.parts").iterdir()}
    done = tshell("-e", code)
    assert done.returncode == 1 and not done.stdout
    assert cause in done.stderr.splitlines()[-1] and 'resume = "force"' in done.stderr
    assert kept == {path: path.read_bytes() for path in Path("out.h5.parts").iterdir()}


def assert_resumed(code, expected, quietly=True):
    done = tshell("-e", code)
    assert done.stdout.split() == ["8", "10"], done.stderr
    assert not (quietly and done.stderr), done.stderr
    with h5py.File("out.h5") as file:
        np.testing.assert_allclose(file["y"], expected, rtol=1e-6)


def rewrite_unnoticed(path, old, new):
    """In place, with the same size and time of modification."""
    status, contents = os.stat(path), Path(path).read_bytes()
    assert old in contents
    with open(path, "r+b") as file:
        file.write(contents.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


# A change that only the second batch shows.
EARLY = "ts.where(x:equal(9), x * N, x)"
REACHED = "function(x) return {y = m(x)} end"


@pytest.mark.parametrize("f", ["m", REACHED])
@pytest.mark.parametrize(
    "change",
    [
        "m = m:with_weights{W = ts.full({4}, N + 0.0)}",
        "m = N == 1 and m or m:to_float16()",
        "m = m:extract{outputs = {N == 1 and 'y' or 'p'}}",
        "m = ts.open('m.onnx', {optimize = N == 1})",
        "m = ts.open{bytes = io.open(N == 1 and 'm.onnx' or 'other.onnx'):read('a')}",
    ],
)
def test_another_model_is_refused(change, f):
    first, second = (job(change.replace("N", n), f=f) for n in "12")
    break_off(first)
    assert_refused(second, "the model has changed")
    assert_resumed(first, X)


def test_external_weights_count_by_their_contents():
    save_model("m.onnx", 1, save_as_external_data=True, location="m.data", size_threshold=0)
    one, two = (np.full(4, n, "f4").tobytes() for n in (1, 2))
    break_off(job(f="m"))
    rewrite_unnoticed("m.data", one, two)
    assert_refused(job(f="m"), "the model has changed")
    Path("m.data").write_bytes(one)
    assert_resumed(job(f="m"), X)


@pytest.mark.parametrize(
    ("before", "f", "cause"),
    [
        (f"m:hook('Mul', function(_, given) local x = given[1]; return {EARLY} end)", "m", "hooks"),
        (f"ts.onnx.register('', 'Relu', function(_, x) return {EARLY} end)", "m", "operators"),
        (
            "local w = ts.ones({5, 1 << 20}); w[{4, 9}] = N",
            "function(x) return {y = x * w[4]:take(x:astype('int64'))} end",
            "weights",
        ),
        (
            """local C = ts.nn.class('C'); local c = C(); c.gain = N
            function C:forward(x) return {y = ts.where(x:equal(9), x * self.gain, x)} end""",
            "ts.compile(c)",
            "weights",
        ),
        (
            "local gain = a.x:isel{t = 0, c = {1}} * N",
            "function(x) return {y = ts.where(x:equal(9), x * gain:read(), x)} end",
            "datasets",
        ),
    ],
)
def test_a_change_that_spares_the_last_batch_is_refused(before, f, cause):
    first, second = (job(before.replace("N", n), f=f) for n in "12")
    break_off(first)
    assert_refused(second, cause)
    assert_resumed(first, X)


@pytest.mark.parametrize(
    ("before", "f"),
    [
        ("", f"function(x) return {{y = {EARLY}}} end"),
        ("local gain = N", "function(x) return {y = x[{0, 0}] == 8 and x * gain or x} end"),
        ("", "function(x) if x[{0, 0}] < 9 * (N - 1) then x = -x end return {y = x} end"),
    ],
)
def test_changed_code_that_spares_the_last_batch_is_refused(before, f):
    first, second = (job(before.replace("N", n), f=f.replace("N", n)) for n in "12")
    break_off(first)
    assert_refused(second, "the function, or values that it uses")
    assert_resumed(first, X)


def test_a_variable_of_the_environment_counts(monkeypatch):
    before = "local function gain() return os.getenv('GAIN') end"
    code = job(
        before, f="function(x) return {y = ts.where(x:equal(9), x * tonumber(gain()), x)} end"
    )
    monkeypatch.setenv("GAIN", "1")
    break_off(code)
    monkeypatch.setenv("GAIN", "2")
    assert_refused(code, "such as $GAIN")
    monkeypatch.setenv("GAIN", "1")
    assert_resumed(code, X)


def test_a_log_and_unrelated_globals_do_not_count():
    before = "began = ts.now(); local log = io.open('log', 'a')"
    f = "function(x) log:write('a'); io.open('more', 'a'):write('b'); return {y = x} end"
    break_off(job(before, f=f))
    assert_resumed(job(before, f=f), X)


@pytest.mark.parametrize(
    ("before", "step"),
    [("local sum = 0", "sum = sum + 1"), ("local sum = ts.zeros({1})", "sum:add_(1)")],
)
def test_values_that_are_carried_between_batches_are_not_lost_in_silence(before, step):
    code = job(before, f=f"function(x) {step}; return {{y = x + sum}} end")
    break_off(code)
    assert_refused(code, "carries values from batch to batch")


def test_a_part_of_a_model_counts():
    code = job("local w = m.weights", f="function(x) return {y = x * w.W} end")
    break_off(code)
    save_model("m.onnx", 2)
    assert_refused(code, "weights")


def test_a_seeded_job_goes_on_with_its_random_numbers():
    code = job("ts.seed(1)", f="function(x) return {y = ts.rand(x.shape)} end")
    output_of(code)
    with h5py.File("out.h5") as file:
        unbroken = file["y"][:]
    break_off(code)
    assert_resumed(code, unbroken)


def test_a_comment_changes_nothing():
    break_off(job())
    assert_resumed(job("-- a comment\n\n"), X)


@pytest.mark.parametrize("is_cut_off", [True, False])
def test_a_damaged_part_is_made_again(is_cut_off):
    break_off(job())
    if is_cut_off:
        os.truncate("out.h5.parts/2-4.npz", 100)
    else:
        rewrite_unnoticed("out.h5.parts/2-4.npz", X[2].tobytes(), X[3].tobytes())
    done = tshell("-e", job())
    assert done.stdout.split() == ["2", "8", "10"] and "is damaged" in done.stderr
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["y"], X)


@pytest.mark.parametrize("options", ["", "resume = true"])
def test_the_folder_of_another_programs_job_is_left_alone(options):
    Path("out.h5.parts").mkdir()
    for name in ("job.json", "2020-2021.npz"):
        Path("out.h5.parts", name).write_text("{}")
    assert "is in the way" in tshell("-e", job(options=options)).stderr
    assert len(os.listdir("out.h5.parts")) == 2


def test_a_hook_that_only_looks_may_come_and_go():
    break_off(job("m:hook('Mul', function() end)", f="m"))
    assert_resumed(job(f="m"), X, quietly=False)


def test_a_model_that_the_function_opens_counts():
    code = job(f="function(x) return {y = ts.open('m.onnx')(x)} end")
    break_off(code)
    save_model("m.onnx", 2)
    assert_refused(code, "such as m.onnx")


@pytest.mark.parametrize(
    ("reach", "cause"),
    [
        ("ts.open('w.npy')", "such as w.npy"),
        ("ts.open{bytes = io.open('w.npy'):read('a')}", "such as w.npy"),
        ("ts.open{bytes = open('w.npy'):read('a')}", "weights"),
        ("ts.open{bytes = file:seek('set') and file:read('a')}", "weights"),
        ("ts.open{bytes = io.popen('cat w.npy'):read('a')}", "such as a command"),
        ("_ENV['w' .. 1]", "weights"),
        ("(function() return _G['w' .. 1] end)()", "weights"),
        ("load('return w' .. 1)()", "weights"),
        ("math.my_weights", "weights"),
        ("(''):w()", "weights"),
        ("wrapped()", "weights"),
        ("rows()", "weights"),
        ("cells:mean():read()", "weights"),
        ("ts['my_' .. 'weights']", "weights"),
        ("require('settings')", "weights"),
        ("_G.w1", "weights"),
        ("select(2, coroutine.resume(source_of_w))", "weights"),
        ("ts.my_weights", "weights"),
    ],
)
def test_a_tensor_that_is_reached_in_a_roundabout_way(reach, cause):
    """Its change shows only in the first batch."""
    Path("settings.lua").write_text("return ts.open('w.npy')")
    before = """w1 = ts.open('w.npy')
      local open, file = io.open, io.open('w.npy')
      local source_of_w = coroutine.create(function() while true do coroutine.yield(w1) end end)"""
    before += """
      local wrapped = coroutine.wrap(function() while true do coroutine.yield(w1) end end)
      local rows = ts.dataset{w = ts.tile(w1, {20})}.w:batches(48)
      local cells = ts.dataset{w = {'c', w1}}.w:coarsen{c = 1}"""
    if ":w()" in reach:
        before += "; function string.w() return w1 end"
    if "my_" in reach:
        before += "; ts.my_weights = w1; math.my_weights = w1"
    code = job(before, f=f"function(x) return {{y = x + ({reach})[x:astype('int64')]}} end")
    np.save("w.npy", np.zeros(48, "f"))
    break_off(code)
    np.save("w.npy", np.float32(np.arange(48) == 0))
    assert_refused(code, cause)
    np.save("w.npy", np.zeros(48, "f"))
    assert_resumed(code, X, quietly=False)


# Each is X where N is 1.
SOURCES = [
    "a.x:where(a.x:not_equal(9), 9 * N)",
    "a.x * ts.where(ts.arange(12):equal(2), N, 1):astype('float32'):reshape({12, 1})",
    "a.x:isel{t = {0, 1, 1 + N, 3, 4, 5, 6, 7, 8, 9, 10, 11}}",
    "a.x:rolling({t = N}, {min_periods = 1}):min()",
    "ts.dataset{x = ts.pad(a.x:where(a.x:not_equal(9), 9 * N):read(), {{0, 0}, {0, 9000}})}.x:isel{dim_1 = ts.range(0, 4)}",
    "a.x - a.x:mean('t') * (N - 1)",
    "ts.open({'a.nc'}, {preprocess = function(d) return d:where(d.x:not_equal(9), 9 * N) end}).x",
    "ts.open{bytes = io.open(N == 1 and 'a.nc' or 'b.nc'):read('a')}.x",
    "a.x:maximum(ts.open(N == 1 and 'a.nc' or 'b.nc').x)",
    """ts.dataset{x = {dims = {'t', 'c'}, shape = {12, 4}, dtype = 'float32', read = function(start, count)
          return ts.open(N == 1 and 'a.nc' or 'b.nc').x[('%d:%d'):format(start[1], start[1] + count[1])]
        end}}.x""",
]


@pytest.mark.parametrize("source", SOURCES)
def test_another_source_is_refused(source):
    save_source(np.where(X == 9, 99, X), "b.nc")
    first, second = (job(source=source.replace("N", n)) for n in "12")
    break_off(first)
    assert_refused(second, "the source has changed")
    assert_resumed(first, X)


@pytest.mark.parametrize("source", SOURCES[:-1])
def test_a_lazy_source_is_known_again_without_reading_it(source):
    """So a job that is bound by reading gets further with each run."""
    save_source(X, "b.nc")
    marks = []
    for row in (4, 8):
        break_off(job(source=source.replace("N", "1")), row)
        marks.append(json.loads(Path("out.h5.parts/job.json").read_text())["source"])
    assert marks[0] == marks[1] != "unknown"


def test_decoding_counts():
    packing = {"dtype": "int16", "scale_factor": np.float32(0.5), "_FillValue": -1}
    xr.Dataset({"x": (("t", "c"), X)}).to_netcdf("a.nc", encoding={"x": packing})
    source = "ts.open('a.nc', {decode = DECODE}).x:astype('float32')"
    break_off(job(source=source.replace("DECODE", "true")))
    assert_refused(job(source=source.replace("DECODE", "false")), "the source has changed")


@pytest.mark.parametrize("source", ["a.x", "a.x * 1"])
def test_a_file_that_keeps_its_size_and_time(source):
    code, row = job(source=source), X[2].tobytes()
    break_off(code)
    rewrite_unnoticed("a.nc", row, (-X[2]).tobytes())
    assert_refused(code, "in rows 2 to 3")
    rewrite_unnoticed("a.nc", (-X[2]).tobytes(), row)
    assert_resumed(code, X)


def test_the_files_behind_a_virtual_dataset_count():
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("a.nc", "x", X.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    code = job(source="ts.open('virtual.h5').x")
    break_off(code)
    save_source(np.where(X == 9, 99, X))
    assert_refused(code, "the source has changed")


def test_a_url_counts_by_what_it_gives(server):  # noqa: F811
    code = job(source=f"ts.open('{server.url}a.nc').x * 1")
    break_off(code)
    save_source(np.where(X == 9, 99, X))
    assert_refused(code, "the source has changed")
    save_source(X)
    assert_resumed(code, X)


def test_a_draft_in_a_store_is_no_part_of_it():
    output_of("ts.save('a.zarr', ts.open('a.nc'))")
    code, marks = job(source="ts.open('a.zarr').x"), []
    for row in (4, 8):
        break_off(code, row)
        marks.append(json.loads(Path("out.h5.parts/job.json").read_text())["source"])
        Path("a.zarr/x/.tshell-draft").touch()
    assert marks[0] == marks[1] != "unknown"


def test_force_keeps_the_finished_rows():
    break_off(job(f="m"))
    forced = job("m = ts.open('other.onnx')", f="m", options="resume = 'force'")
    assert_resumed(forced, np.concatenate([X[:8], X[8:] * 2]))


def test_ranks_resume_the_same_job_only():
    code = job(f="m", source="a.x * 1", options="resume = true, distributed = true")
    break_off(code)
    other = on_ranks(2, "-e", code.replace("m.onnx", "other.onnx"))
    assert other.returncode != 0 and "the model has changed" in other.stderr
    assert sorted(map(int, on_ranks(2, "-e", code).stdout.split())) == [8, 10]
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["y"], X)


def fnv(data):
    """FNV-1a without its lowest bit, as format 1 has it."""
    state = 14695981039346656037
    for byte in data:
        state = (state ^ byte) * 1099511628211 % 2**64
    return str(state >> 1)


def write_format_1():
    def stamp(path):
        status = os.stat(path)
        return "{}:{}.{}".format(status.st_size, *divmod(status.st_mtime_ns, 10**9))

    marks = ["x float32 12x4", stamp("a.nc"), fnv(X[0].tobytes()), fnv(X[-1].tobytes())]
    description = {"format": 1, "batch": "2", "list of outputs": "", "model": stamp("m.onnx")}
    description["source"] = fnv("\n".join(marks).encode())
    Path("out.h5.parts").mkdir()
    Path("out.h5.parts/job.json").write_text(json.dumps(description))
    np.savez("out.h5.parts/0-6.npz", names=["y"], **{"1": X[:6]})


def test_parts_of_format_1_are_checked_and_resumed():
    write_format_1()
    assert_refused(job(source="a.x * 2", f="m"), "the source has changed")
    hook = "m:hook('Relu', function(_, given) return given[1] * 2 end)"
    assert_refused(job(hook, f="m"), "gives other results")
    break_off(job(f="m"))
    assert json.loads(Path("out.h5.parts/job.json").read_text())["format"] == 2
    assert_resumed(job(f="m"), X)


def test_the_digest_is_xxh64():
    library = ctypes.CDLL("libxxhash.so.0")
    library.XXH64.restype = ctypes.c_uint64
    library.XXH64.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    data = np.random.default_rng(0).bytes(200)
    Path("data").write_bytes(data)
    got = output_of(
        """local data = io.open('data'):read('a')
        for size = 0, 200 do print(require('tshell.core').digest(data:sub(1, size))) end"""
    )
    assert got.split() == [f"{library.XXH64(data, size, 0):016x}" for size in range(201)]
