"""Variables in batches, through functions and models, and jobs that are broken off."""

import json
import os
import resource
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from harness import error_of, output_of, tshell
from model_tools import text_model


@pytest.fixture
def source():
    x = np.random.default_rng(0).normal(size=(203, 3, 4)).astype("f4")
    coords = {"time": xr.date_range("2000-01-01", periods=203), "y": [5, 6, 7]}
    ds = xr.Dataset({"x": (("time", "y", "z"), x), "k": ("time", np.arange(203))}, coords)
    ds.to_netcdf("a.nc", encoding={"x": {"zlib": True, "chunksizes": (7, 3, 4)}})
    return ds


@pytest.mark.parametrize("budget", [2048, 2**30])
def test_batches_cover_the_variable(source, budget):
    starts = output_of(
        f"""ts.memory_budget({budget})
        local all, k = {{}}, {{}}
        for batch, start in a.x:batches(50) do all[#all + 1] = batch; io.write(start, ' ') end
        for batch in a:batches(9, {{dim = 'time'}}) do k[#k + 1] = batch.k end
        for _ in a.x:batches(1) do break end
        ts.save('out.npz', {{x = ts.concat(all), k = ts.concat(k)}})""",
        "a.nc",
    )
    assert starts.split() == ["0", "50", "100", "150", "200"]
    assert all(np.array_equal(got, source[name]) for name, got in np.load("out.npz").items())


def test_batches_are_read_ahead_by_a_thread():
    with h5py.File("a.h5", "w") as file:
        x = np.random.default_rng(0).integers(0, 256, (6, 1 << 22), "u1")
        file.create_dataset(
            "x", data=x, chunks=(1, 1 << 22), compression="gzip", compression_opts=1
        )
    code = """local own, sums = io.open('/proc/self/stat'):read('n'), {}
      local function read_by_others()
        local bytes = 0
        for _, thread in ipairs(require('tshell.core').list_folder('/proc/self/task')) do
          local counts <close> = io.open(('/proc/self/task/%s/io'):format(thread))
          bytes = bytes + (tonumber(thread) == own and 0 or counts:read('a'):match('rchar: (%d+)'))
        end
        return bytes
      end
      for x, start in a.x:batches(1) do
        local wanted, limit = math.min(start + 2, 6) << 22, ts.now() + 60
        while read_by_others() < wanted do assert(ts.now() < limit, 'the next batch is not read') end
        sums[start + 1] = x:sum()
      end
      return ts.json(sums)"""
    done = tshell("--threads", 1, "-e", code, "a.h5")
    assert json.loads(done.stdout) == x.sum(1).tolist(), done.stderr


def test_a_damaged_chunk_is_reported_by_the_caller(source):
    import h5py

    with h5py.File("a.nc", "r+") as file:
        file["x"].id.write_direct_chunk((140, 0, 0), b"not deflated")
    assert "a.nc: /x" in error_of("ts.memory_budget(2048); for _ in a.x:batches(7) do end", "a.nc")


@pytest.mark.parametrize("path", ["out.h5", "out.nc", "out.zarr"])
def test_several_inputs_and_outputs_keep_the_coordinates(source, path):
    output_of(
        f"""ts.map_batches({{a.x, a.k}}, function(x, k) return {{twice = x * 2, total = x:sum({{1, 2}}) + k}} end,
          {{batch = 32, to = '{path}'}})""",
        "a.nc",
    )
    got = xr.load_dataset(path)
    xr.testing.assert_equal(got.twice, source.x * 2)
    xr.testing.assert_allclose(got.total, source.x.sum(["y", "z"]) + source.k, atol=1e-5)
    assert sorted(os.listdir()) == ["a.nc", path]


@pytest.mark.parametrize("batch", ["N", "1", "8"])
def test_models_with_a_free_or_a_fixed_batch(source, batch):
    text_model(
        f"g (float[{batch},3,4] x) => (float[{batch},3,4] y) {{ inner = Relu(x) y = Neg(inner) }}"
    )
    code = "ts.save('out.nc', ts.map_batches(a.x, model, {batch = 20, outputs = {'y', 'inner'}}))"
    output_of(code.replace("a.x", "a.x:rename{y = 'row'}"), "a.nc", "model.onnx")
    got = xr.load_dataset("out.nc")
    assert np.array_equal(got.inner, np.maximum(source.x, 0)) and np.array_equal(got.y, -got.inner)


def test_a_model_that_only_claims_a_free_batch(source):
    text_model(
        "g (float[N,3,4] x) => (float[N,12] flat) <int64[2] s = {1, 12}> { flat = Reshape(x, s) }"
    )
    output_of("ts.map_batches(a.x, model, {to = 'out.nc'})", "a.nc", "model.onnx")
    assert np.array_equal(xr.load_dataset("out.nc").flat, source.x.values.reshape(-1, 12))


def test_a_stateful_module_sees_the_batches_in_order(source):
    output_of(
        """local Total = ts.nn.class('Total')
        function Total:init() self:register_state('sum', ts.tensor(0)) end
        function Total:forward(k) local y = k:cumsum() + self.sum; self.sum = y['-1:']; return y end
        local total = Total()
        total:enable_statefulness(1)
        ts.map_batches(a.k, total, {batch = 10, to = 'out.nc', outputs = 'total'})""",
        "a.nc",
    )
    assert np.array_equal(xr.load_dataset("out.nc").total, source.k.cumsum())


def job(options="batch = 10", variable="a.x", before="step = 1", result="{more = x + step}"):
    """It prints the number of batches that it computed, and runs $TROUBLE in the twelfth."""
    return f"""{before}; local tally = io.open('tally', 'w'); os.remove('tally')
      ts.map_batches({variable}, function(x)
        if tally:write('.'):seek() == 12 then load(os.getenv('TROUBLE') or '')() end
        return {result}
      end, {{to = 'out.nc', resume = true, {options}}})
      print(tally:seek())"""


def break_off(code, trouble="error('x')"):
    assert tshell("-e", code, "a.nc", env={"TROUBLE": trouble}).returncode != 0
    assert list(Path("out.nc.parts").glob("*.npz")) and not Path("out.nc").exists()


def stop_with(name):
    """ThreadSanitizer holds a signal back until the next call of the C library."""
    wait = "while true do os.time() end"
    return f"io.popen('kill -{name} ' .. io.open('/proc/self/stat'):read('n')); {wait}"


@pytest.mark.parametrize(
    "trouble", [stop_with("KILL"), stop_with("TERM"), stop_with("INT"), "error('x')"]
)
def test_a_broken_job_is_resumed(source, trouble):
    break_off(job(), trouble)
    assert output_of(job(), "a.nc") == "10"
    xr.testing.assert_equal(xr.load_dataset("out.nc").more, source.x + 1)
    assert sorted(os.listdir()) == ["a.nc", "out.nc"]


@pytest.mark.parametrize("room", [500, 5000])
def test_a_job_is_resumed_after_a_full_disk(source, room):
    def fill():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "too large" in error_of(job(), "a.nc", preexec_fn=fill)
    assert output_of(job(), "a.nc") == ("21" if room == 500 else "0")
    xr.testing.assert_equal(xr.load_dataset("out.nc").more, source.x + 1)


def test_a_count_of_calls_costs_one_batch(source):
    code = job(
        before="local calls = 0; local function count() calls = calls + 1; return 1 end",
        result="{more = x + count()}",
    )
    break_off(code)
    assert output_of(code, "a.nc") == "11"
    xr.testing.assert_equal(xr.load_dataset("out.nc").more, source.x + 1)


def test_resuming_another_job_is_refused(source):
    break_off(job())
    assert "the batch has changed" in error_of(job(options="batch = 5"), "a.nc")
    assert "the source has changed" in error_of(job(variable="a.x * 2"), "a.nc")
    source.x[100] = 0
    source.to_netcdf("a.nc")
    assert "the source has changed" in error_of(job(), "a.nc")
    assert output_of(job(options="batch = 10, resume = false"), "a.nc") == "21"


@pytest.mark.parametrize(
    ("before", "result"),
    [
        ("", "{more = x + N}"),
        ("step = N", "{more = x + step}"),
        ("local step = N", "{more = x + step}"),
        ("local t = {w = ts.full({4}, N)}; t.t = t", "{more = x + t.w:astype('float32')}"),
        ("local g = ts.gpu.fn(ts.compile(function(x) return x + N end))", "{more = g(x)}"),
        ("g = ts.gpu.fn(function(x) return x + N end)", "{more = g(x)}"),
        ("ts.seed(N); local net = ts.nn.Sequential(ts.nn.Linear(4, 4))", "{more = net(x)}"),
        ("local g = ({ts.abs, ts.negative})[N]", "{more = g(x)}"),
        ("", "{more = x, other = N == 2 and x or nil}"),
        (
            "local C = ts.nn.class('C'); function C:forward(x) return x + N end; local c = C()",
            "{more = c(x)}",
        ),
        (
            "local t = setmetatable({step = N}, setmetatable({__name = 'own'}, {__index = error}))",
            "{more = x + t.step}",
        ),
    ],
)
def test_a_function_that_gives_other_results_is_not_resumed(source, before, result):
    first, second = (job(before=before, result=result).replace("N", n) for n in "12")
    break_off(first)
    assert "changed since it was begun" in tshell("-e", second, "a.nc").stderr
    assert output_of(first, "a.nc") == "10"


def test_a_mended_function_is_resumed_once_the_finished_batches_agree(source):
    break_off(job(result="{more = x + 1 or 'a fault'}"))
    done = tshell("-e", job(), "a.nc")
    assert done.stdout == "21\n" and "computing the finished batches again" in done.stderr
    xr.testing.assert_equal(xr.load_dataset("out.nc").more, source.x + 1)


def test_the_function_that_made_the_parts_is_the_one_that_counts(source):
    failing = job(result="{more = x + tonumber(os.getenv('STEP'))}")
    assert tshell("-e", failing, "a.nc").returncode == 1
    break_off(job())
    assert "other results" in tshell("-e", failing, "a.nc", env={"STEP": "2"}).stderr


def test_a_random_function_that_has_changed_is_resumed_only_by_force(source):
    code = """local began = ts.now(); ts.seed(math.floor(began * 1e6) % (1 << 30))
      ts.map_batches(a.k, function(k)
        if k[0] == 110 and began then load(os.getenv('TROUBLE') or '')() end
        return k + ts.rand(k.shape) / 2
      end, {batch = 10, to = 'out.nc', resume = true, outputs = 'noisy'})"""
    break_off(code)
    assert "now give other results" in tshell("-e", code, "a.nc").stderr
    output_of(code.replace("resume = true", "resume = 'force'"), "a.nc")
    assert np.array_equal(xr.load_dataset("out.nc").noisy // 1, source.k)


def running_total(f, before=""):
    return f"""local Total = ts.nn.class('Total')
      function Total:init() self:register_state('sum', ts.tensor(0)) end
      function Total:forward(k)
        if k[0] == 110 then load(os.getenv('TROUBLE') or '')() end
        local y = k:cumsum() + self.sum; self.sum = y['-1:']; return y
      end
      local total = Total():enable_statefulness(1); {before}
      ts.map_batches(a.k, {f}, {{batch = 10, to = 'out.nc', resume = true, outputs = 'y'}})"""


@pytest.mark.parametrize("f", ["total", "ts.gpu.fn(total)", "function(k) return total(k) end"])
def test_a_stateful_module_is_resumed_only_with_its_states_restored(source, f):
    break_off(running_total(f))
    assert "its states were not kept" in tshell("-e", running_total(f), "a.nc").stderr
    wrong = running_total(f, "total.sum = ts.tensor({7})")
    assert "its states were not kept" in tshell("-e", wrong, "a.nc").stderr
    output_of(running_total(f, "total.sum = ts.tensor({109 * 110 // 2})"), "a.nc")
    assert np.array_equal(xr.load_dataset("out.nc").y, source.k.cumsum())


def test_states_that_are_reset_for_each_batch_need_no_restoring(source):
    code = running_total("function(k) return total:reset_states()(k) end")
    break_off(code)
    output_of(code, "a.nc")
    assert np.array_equal(xr.load_dataset("out.nc").y[200:], [200, 401, 603])


def test_a_function_may_use_its_table_again(source):
    code = """local kept = {}
      local out = ts.map_batches(a.x, function(x) kept.u = x[':, 0']; return kept end,
        {batch = 1, dims = {u = 'depth', v = {'p'}}})
      ts.save('out.nc', out)"""
    assert "dims has 'v'" in tshell("-e", code, "a.nc").stderr
    got = xr.load_dataset("out.nc")
    assert got.u.dims == ("time", "depth") and np.array_equal(got.u, source.x[:, 0])


def test_results_keep_the_bounds_of_their_coordinates():
    ds = xr.Dataset(
        {"x": ("t", [1.0, 2]), "edges": (("t", "b"), [[0, 1], [1, 2]])}, {"t": [0.5, 1.5]}
    )
    ds.t.attrs["bounds"] = "edges"
    ds.to_netcdf("a.nc")
    output_of("ts.map_batches(a.x, function(x) return {y = x} end, {to = 'out.nc'})", "a.nc")
    got = xr.load_dataset("out.nc")
    xr.testing.assert_equal(got[got.t.attrs["bounds"]], ds.edges)


def test_a_folder_of_the_users_is_left_alone(source):
    Path("out.nc.parts").mkdir(), Path("out.nc.parts/notes").touch()
    assert "is in the way" in error_of(job(), "a.nc") and Path("out.nc.parts/notes").exists()


def test_a_link_among_the_parts_is_not_followed(source):
    code = running_total("ts.abs")
    Path("kept").mkdir(), Path("kept/notes").touch()
    (
        Path("out.nc.parts").mkdir(),
        Path("out.nc.parts/job.json").write_text('{"format": 2, "list of outputs": ""}'),
    )
    Path("out.nc.parts/link").symlink_to("../kept")
    output_of(code.replace("resume = true", "resume = false"), "a.nc")
    assert Path("kept/notes").exists() and not Path("out.nc.parts").exists()


def test_progress_has_the_shares(source):
    shown = tshell("-e", job(options="progress = true"), "a.nc").stderr
    assert "203 of 203" in shown and all(s in shown for s in ["reading", "computing", "writing"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("a.x, function(x) return x:sum() end", "must have a first axis of 64"),
        ("a.x, function(x) return ts.zeros({#x, #x}) end", "same dtype and shape in every batch"),
        ("{a.x, a.k:isel{time = {0}}}, ts.add", "'time' has length"),
        ("a.x, 3", "expected a model, a module or a function"),
        ("a.x, ts.abs, {batch = 0}", "positive integer"),
        ("a.x, ts.abs, {to = 'o.h5', resume = 'yes'}", 'resume must be true, false or "force"'),
        ("a.x, ts.abs, {resume = true}", "resume needs a file"),
        ("a.x, function(x) return x, nil, x end", "gave nothing for the result 'output_1'"),
        ("a.x, function(x) return {u_v = x, ['u/v'] = x} end", "would both be called 'u_v'"),
        ("a.x, ts.abs, {to = 'out.what'}", "out.what"),
    ],
)
def test_refusals(source, call, message):
    assert message in error_of(f"ts.map_batches({call})", "a.nc")
