"""Writing datasets, appending to them and changing parts, as other tools then read them."""

import io
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from data_tools import assert_same
from harness import NUMBERS, TSHELL, error_of, output_of, sanitizer_runtime
from test_files import limit_file_size

pytestmark = pytest.mark.filterwarnings("ignore")

TARGETS = {
    "netcdf4": ("a.nc", ""),
    "netcdf3": ("a.nc", "engine = 'netcdf3', "),
    "hdf5": ("a.h5", ""),
    "zarr3": ("a.zarr", ""),
    "zarr2": ("a.zarr", "zarr_format = 2, "),
}
each_target = pytest.mark.parametrize(("path", "options"), TARGETS.values(), ids=TARGETS)


def load(path):
    return xr.load_dataset(path, engine="zarr" if path.endswith(".zarr") else "netcdf4")


def contents(path):
    return {p: p.read_bytes() for p in [Path(path), *Path(path).rglob("*")] if p.is_file()}


@each_target
def test_a_dataset_from_tables(path, options):
    output_of(f"""ts.save('{path}', ts.dataset{{
      t = {{dims = {{"x", "y"}}, data = {{{{1, ts.missing}}, {{3, 4}}}}, attrs = {{units = "K"}}}},
      n = {{"x", {{1, 2}}}}, word = {{"x", {{"é", ts.missing}}}}, flag = {{"y", {{true, false}}}}, rate = 0.1,
      coords = {{x = {{10, 20}}, y = ts.tensor({{"2020-01-01", "2020-01-02T00:00:01"}}, "datetime"), lon = {{"x", {{1.5, 2.5}}}}}},
      attrs = {{title = "a test", version = 2}},
    }}, {{{options}}})""")
    expected = xr.Dataset(
        {
            "t": (("x", "y"), [[1, np.nan], [3, 4]], {"units": "K"}),
            "n": ("x", [1, 2]),
            "word": ("x", ["é", ""]),
            "flag": ("y", [True, False]),
            "rate": 0.1,
        },
        {
            "x": [10, 20],
            "y": np.array(["2020-01-01", "2020-01-02T00:00:01"], "M8[ns]"),
            "lon": ("x", [1.5, 2.5]),
        },
        {"title": "a test", "version": 2},
    )
    xr.testing.assert_identical(load(path), expected)
    if path != "a.zarr":
        assert "x = 10, 20 ;" in subprocess.check_output(["ncdump", path], text=True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("{odd = {1, 'a'}}", "/odd: it mixes numbers and strings"),
        ("{odd = {1, nil, 3}}", "/odd: the list has a hole"),
        ("{odd = {{1}, {1, 2}}}", "/odd: "),
        (
            "{a = {'x', {1}}, odd = {'x', {1, 2}}}",
            "/odd: its dimension 'x' has length 2, and 1 in /a",
        ),
        ("{odd = {dims = {'x', 'y'}, data = {1}}}", "/odd: it has 2 dimensions, and 1 axes"),
    ],
)
def test_tables_that_are_no_dataset(table, message):
    assert message in error_of(f"ts.save('a.nc', {table})")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "zarr_format = 2",
        "compress = 'gzip'",
        "compress = 'blosc'",
        "compress = 'blosc', zarr_format = 2",
        "compress = false",
    ],
)
def test_every_dtype_in_zarr(cases, options):
    arrays = {
        f"{dtype}_{len(shape)}": cases.values(dtype, shape)
        for dtype in NUMBERS
        for shape in [(), (0,), (5, 7)]
    }
    arrays["text"] = np.array([["é", ""], ["a", "😀"]])
    np.savez("in.npz", **arrays)
    output_of(
        f"for _, name in ipairs{{'a.zarr', 'a.zarr.zip'}} do ts.save(name, files[1], {{chunks = {{2, 3}}, {options}}}) end",
        "in.npz",
    )
    for store in ["a.zarr", zarr.storage.ZipStore("a.zarr.zip")]:
        root = zarr.open_consolidated(store, mode="r")
        assert root["int8_2"].chunks == (2, 3)
        for name, x in arrays.items():
            assert_same(
                np.asarray(root[name][...]), x, name
            ) if name != "text" else np.testing.assert_array_equal(root[name][...], x)


def test_chunks_compression_and_unlimited_dimensions():
    output_of("""ts.save('a.nc', {u = {{"t", "x"}, ts.ones{4, 100}}, v = {"x", ts.ones(100)}},
      {unlimited = "t", chunks = {x = 30}, compress = true, level = 7, encoding = {v = {chunks = {9}, dtype = "int16", scale_factor = 0.5}}})
      ts.save('b.nc', ts.open('a.nc'))""")
    for path in ["a.nc", "b.nc"]:
        with netCDF4.Dataset(path) as file:
            assert file.dimensions["t"].isunlimited() and not file.dimensions["x"].isunlimited()
            assert (file["u"].chunking(), file["u"].filters()["complevel"]) == ([4, 30], 7)
            assert (file["v"].dtype, file["v"][0], file["v"].chunking()) == ("i2", 1, [9])
    assert "no dimension named 'y'" in error_of(
        "ts.save('a.nc', {u = {'x', {1}}}, {unlimited = 'y'})"
    )


STEP = """local function step(day, t, name)
  return {t = {dims = {"time", "x"}, data = {t}, encoding = {dtype = "int16", scale_factor = 0.5, _FillValue = -1}},
    name = {dims = {"time"}, data = {name or "ab"}}, coords = {x = {10, 20}, time = ts.tensor({day}, "datetime")}}
end;"""


@each_target
def test_appending(path, options):
    output_of(
        f"""{STEP} for i = 1, 5 do ts.save('{path}', step('2020-01-0' .. i, {{i, ts.missing}}), {{{options} append = 'time'}}) end"""
    )
    ds = load(path)
    assert_same(ds.t.values, [[i, np.nan] for i in range(1, 6)])
    assert list(ds.time.dt.day) == [1, 2, 3, 4, 5] and list(ds.name) == ["ab"] * 5
    assert ds.t.encoding["dtype"] == "int16"
    before = contents(path)
    for change, message in {
        "s.t.data = {{1, 1e9}}": "does not fit in int16",
        "s.t.data, s.coords.x = {{1, 2, 3}}, nil": "has length 3, and in the file 2",
        "s.t.dims, s.t.data = {'x', 'time'}, {{1}, {2}}": "its dimensions are (x, time)",
        "s.coords.x = {10, 30}": "/x: it differs",
        "s.name = nil": "/name: it lies along 'time' too",
        "s.other = {'time', {1}}": "/other: the file has no such variable",
        "s.name.data = {1}": "cannot be stored as string",
    }.items():
        assert message in error_of(
            f"{STEP} local s = step('2020-02-01', {{1, 2}}); {change}; ts.save('{path}', s, {{append = 'time'}})"
        )
        assert contents(path) == before
    late = "2020-02-01T00:00:00.5"
    output_of(f"{STEP} ts.save('{path}', step('{late}', {{1, 2}}), {{append = 'time'}})")
    assert load(path).time.dt.round("us").values[-1] == np.datetime64(late)


@pytest.mark.parametrize("how", ["NETCDF4", "NETCDF3_CLASSIC", 2, 3])
def test_changing_what_xarray_wrote(how):
    ds = xr.Dataset(
        {"t": (("time", "x"), np.arange(15.0).reshape(5, 3)), "n": ("time", np.int16(range(5)))}
    )
    ds["time"] = xr.date_range("2000-02-26", periods=5, calendar="360_day", use_cftime=True)
    path = "a.zarr" if how in (2, 3) else "a.nc"
    if how in (2, 3):
        ds.to_zarr(path, zarr_format=how, encoding={"t": {"chunks": (2, 2)}})
    else:
        ds.to_netcdf(path, format=how, unlimited_dims=["time"])
    output_of(f"""ts.save('{path}', {{t = {{{{"time", "x"}}, {{{{-1, -2, -3}}}}}}, n = {{"time", {{9}}}}, coords = {{time = {{"2000-03-01"}}}}}}, {{append = "time"}})
      ts.save('{path}', {{t = {{{{"time", "x"}}, {{{{100}}, {{200}}}}}}}}, {{region = {{time = ts.range(1, 3), x = ts.range(1, 2)}}}})""")
    expected = np.vstack([ds.t, [-1, -2, -3]])
    expected[1:3, 1] = [100, 200]
    got = load(path)
    assert_same(got.t.values, expected)
    assert list(got.n) == [0, 1, 2, 3, 4, 9] and str(got.time.values[-1]) == "2000-03-01 00:00:00"
    assert "do not fit the region 5:7 of 6" in error_of(
        f"ts.save('{path}', {{n = {{'time', {{1, 2}}}}}}, {{region = {{time = ts.range(5, 7)}}}})"
    )


def test_a_fixed_dimension_cannot_grow():
    assert 'unlimited = "x"' in error_of(
        "local t = {v = {'x', {1}}}; ts.save('a.nc', t); ts.save('a.nc', t, {append = 'x'})"
    )


def test_writing_to_a_string():
    for engine in ["netcdf4", "netcdf3", "hdf5", "npz", "zarr", "safetensors", "csv"]:
        code = f"local s = ts.save(nil, {{v = {{1, 2}}}}, {{engine = '{engine}'}}); io.open('{engine}', 'w'):write(s):close(); return ts.open({{bytes = s}}, {{engine = '{engine}'}}).v[1]"
        assert output_of(code) == "2"
    assert h5py.File(io.BytesIO(Path("hdf5").read_bytes()))["v"][1] == np.load("npz")["v"][1] == 2
    assert list(netCDF4.Dataset("netcdf3")["v"][:]) == [1, 2]


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "a.safetensors", "a.csv", "a.png", "a.wav"])
def test_a_full_disk_leaves_the_old_file(name):
    save = f"ts.save('{name}', ts.rand{{%d, 8}}, {{{'sample_rate = 8000' * (name == 'a.wav')}}})"
    output_of(save % 2)
    before = contents(name)
    assert "too large" in error_of(save % 100_000, preexec_fn=limit_file_size).lower()
    assert (contents(name), os.listdir()) == (before, [name])


@each_target
def test_a_full_disk_during_an_append(path, options):
    save = f"ts.save('{path}', {{v = {{{{'t', 'x'}}, ts.rand{{%d, 20000}}}}}}, {{{options} append = 't'}})"
    output_of(save % 1)
    before = load(path)
    if path == "a.zarr":
        os.makedirs("a.zarr/v/3.0" if "2" in options else "a.zarr/v/c/3/0/in the way")
    error_of(save % 10, preexec_fn=limit_file_size)
    xr.testing.assert_identical(load(path), before)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_kill_leaves_the_old_file(name):
    output_of(f"ts.save('{name}', {{v = {{1}}}})")
    before = contents(name)
    code = f"ts.save('{name}', {{a = {{1}}, v = {{dims = {{'x'}}, shape = {{2}}, dtype = 'int8', read = function() io.open('waiting', 'w'):close(); io.read() end}}}})"
    with subprocess.Popen([TSHELL, "-e", code], stdin=subprocess.PIPE) as process:
        while not Path("waiting").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL and contents(name) == before


def test_a_folder_that_is_no_store_is_not_replaced():
    os.mkdir("a.zarr")
    shutil.copy(__file__, "a.zarr")
    assert "left as it is" in error_of("ts.save('a.zarr', {v = 1})")


@pytest.mark.parametrize("name", ["b.nc", "b.zarr", "b.npy", "b.safetensors"])
@pytest.mark.slow_to_sanitize
def test_a_large_variable_is_copied_in_parts(name):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (400, 500, 500), "f4", chunks=(1, 500, 500), fillvalue=1)[
            -1, -1, -1
        ] = 5
    code = f"ts.save('{name}', a.x); return require('tshell.dataset.open').describe('{name}')['{'__values__' if name == 'b.npy' else 'x'}']['-1, -1, -2:']:sum(), io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)')"
    total, kilobytes = output_of(code, "a.h5").split()
    assert total == "6.0" and (int(kilobytes) < 200_000 or sanitizer_runtime())
    shutil.rmtree(name) if name == "b.zarr" else os.remove(name)
