"""Variables in batches, through functions and models, and jobs that are broken off."""

import os
import resource
import signal
from pathlib import Path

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


def test_batches_are_read_ahead_by_another_process(source):
    code = """ts.memory_budget(2048)
      local own = io.open('/proc/self/stat'):read('n')
      local function children() return #io.open(('/proc/%d/task/%d/children'):format(own, own)):read('a') end
      for _, start in a.x:batches(7) do if start == 0 then print(children() > 0) end end
      print(children() > 0)"""
    assert output_of(code, "a.nc").split() == ["true", "false"]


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


def job(trouble="", options="batch = 10", variable="a.x"):
    """It prints the number of batches that it computed."""
    return f"""local calls = 0
      ts.map_batches({variable}, function(x)
        calls = calls + 1
        if calls == 12 then {trouble} end
        return {{more = x + 1}}
      end, {{to = 'out.nc', resume = true, {options}}})
      print(calls)"""


def stop_with(name):
    return f"io.popen('kill -{name} ' .. io.open('/proc/self/stat'):read('n')); while true do end"


@pytest.mark.parametrize(
    "trouble", [stop_with("KILL"), stop_with("TERM"), stop_with("INT"), "error('x')"]
)
def test_a_broken_job_is_resumed(source, trouble):
    assert tshell("-e", job(trouble), "a.nc").returncode != 0 and not Path("out.nc").exists()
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


def test_resuming_another_job_is_refused(source):
    assert tshell("-e", job("error(1)"), "a.nc").returncode == 1
    assert "the batch has changed" in error_of(job(options="batch = 5"), "a.nc")
    assert "the source has changed" in error_of(job(variable="a.x * 2"), "a.nc")
    source.x[100] = 0
    source.to_netcdf("a.nc")
    assert "the source has changed" in error_of(job(), "a.nc")
    assert output_of(job(options="batch = 10, resume = false"), "a.nc") == "21"


def test_a_folder_of_the_users_is_left_alone(source):
    Path("out.nc.parts").mkdir(), Path("out.nc.parts/notes").touch()
    assert "is in the way" in error_of(job(), "a.nc") and Path("out.nc.parts/notes").exists()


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
        ("a.x, ts.abs, {resume = true}", "resume needs a file"),
        ("a.x, ts.abs, {to = 'out.what'}", "out.what"),
    ],
)
def test_refusals(source, call, message):
    assert message in error_of(f"ts.map_batches({call})", "a.nc")
